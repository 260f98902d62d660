/* Non-maximum suppression. Only the scores that pass the threshold enter a heap, and they leave it
 * only until enough boxes are kept. */
#include "targets/cpu/interpreter/clones.h"
#include "targets/cpu/routines/job.h"

enum { LANES = 16, RUN = 32 };

/* ---- The boxes that are kept ---- */

/* Lanes that hold no box have zeros, which overlap nothing. */
typedef struct {
    float sides[4][LANES], areas[LANES];
    int32_t labels[LANES];
} box_group;

static inline float shared_length(float low, float high, float other_low, float other_high) {
    return (high < other_high ? high : other_high) - (low > other_low ? low : other_low);
}

/* Each product has a use that is no sum, so none is fused: a ratio at the threshold would move. */
static bool overlaps_any(const box_group *g, const float *box, float area, int32_t label,
                         float threshold) {
    int32_t found = 0;
    for (int i = 0; i < LANES; i++) {
        float height = shared_length(g->sides[0][i], g->sides[2][i], box[0], box[2]);
        float width = shared_length(g->sides[1][i], g->sides[3][i], box[1], box[3]);
        float both = height * width;
        found |= (height > 0) & (width > 0) & (g->labels[i] == label) &
                 (both / (g->areas[i] + area - both) > threshold);
    }
    return found;
}

/* Adds a box to the `count` that are kept, unless it overlaps one with its label. */
static bool keeps(box_group *groups, int64_t count, const float *box, int32_t label,
                  float threshold) {
    float area = (box[2] - box[0]) * (box[3] - box[1]);
    for (int64_t i = 0; i * LANES < count; i++)
        if (overlaps_any(&groups[i], box, area, label, threshold))
            return false;
    box_group *last = &groups[count / LANES];
    int64_t lane = count % LANES;
    if (lane == 0)
        *last = (box_group){0};
    for (int side = 0; side < 4; side++)
        last->sides[side][lane] = box[side];
    last->areas[lane] = area;
    last->labels[lane] = label;
    return true;
}

/* ---- Candidates: a score's key above its position, so that the least comes first ---- */

static void sink(uint64_t *heap, int64_t count, int64_t at, uint64_t candidate) {
    for (int64_t child = 2 * at + 1; child < count; child = 2 * at + 1) {
        child += child + 1 < count && heap[child + 1] < heap[child];
        if (candidate < heap[child])
            break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = candidate;
}

/* Moves `*first` past the runs whose scores are all too low. */
NB_INLINE void nb_cpu_skip_low_scores_body(const float *scores, int64_t length, float least,
                                           int64_t *first) {
    int64_t at = *first;
    for (; at + RUN <= length; at += RUN) {
        int32_t are_low = -1;
#pragma omp simd reduction(& : are_low)
        for (int i = 0; i < RUN; i++)
            are_low &= -(scores[at + i] < least);
        if (!are_low)
            break;
    }
    *first = at;
}
void nb_cpu_skip_low_scores(const float *scores, int64_t length, float least, int64_t *first);
NB_CLONE(nb_cpu_skip_low_scores, (const float *scores, int64_t length, float least, int64_t *first),
         (scores, length, least, first))

static int64_t make_heap(const nb_cpu_job *j, const float *scores, int64_t length, uint64_t *heap) {
    int64_t code = j->node->attributes.code, count = 0;
    float least = code ? *(const float *)j->inputs[4] : -INFINITY;
    for (int64_t first = 0; first < length; first += RUN) {
        nb_cpu_skip_low_scores(scores, length, least, &first);
        for (int64_t i = first, end = nb_smaller(first + RUN, length); i < end; i++)
            if (!code || least < scores[i] || (code == NB_LESS_EQUAL && least == scores[i]))
                heap[count++] = (uint64_t)~nb_key_of_float(scores[i]) << 32 | (uint64_t)i;
    }
    for (int64_t i = count / 2; i-- > 0;)
        sink(heap, count, i, heap[i]);
    return count;
}

/* ---- NB_SUPPRESS ---- */

typedef struct {
    nb_dims scores;
    int64_t length, row_lists, share;
} lists;

static lists lists_of(const nb_cpu_job *j) {
    lists l = {.scores = nb_shape_evaluate(j->sizes, &j->node->inputs[1]->shape)};
    l.length = l.scores.d[2] * l.scores.d[3];
    l.row_lists = l.scores.d[0] * l.scores.d[1] / j->shape.d[0];
    l.share = l.row_lists > 0 ? (j->shape.d[1] - 1) / l.row_lists : 0;
    return l;
}

/* Writes to the list's own share of the result, and ends with -1 unless that is full. */
static void suppress_list(const nb_cpu_job *j, int64_t list, void *scratch) {
    lists l = lists_of(j);
    uint32_t classes = (uint32_t)l.scores.d[3];
    const float *boxes =
        (const float *)j->inputs[0] + list / l.scores.d[1] * j->first.d[1] * j->first.d[2] * 4;
    int64_t *kept = (int64_t *)j->result + list / l.row_lists * j->shape.d[1] + 1 +
                    list % l.row_lists * l.share;
    int64_t room = nb_smaller(l.share, *(const int64_t *)j->inputs[3]), count = 0;
    uint64_t *heap = scratch;
    int64_t left = make_heap(j, (const float *)j->inputs[1] + list * l.length, l.length, heap);
    int64_t passed_over =
        left - nb_smaller(left, nb_larger(nb_evaluate(j->sizes, j->node->attributes.value), 0));
    while (left > passed_over && count < room) {
        uint32_t position = (uint32_t)heap[0];
        left--;
        sink(heap, left, 0, heap[left]);
        size_t box = j->first.d[2] == 1 ? position / classes : position;
        if (keeps((box_group *)(heap + l.length), count, boxes + 4 * box,
                  j->node->attributes.groups ? (int32_t)(position % classes) : 0,
                  *(const float *)j->inputs[2]))
            kept[count++] = list % l.row_lists * l.length + position;
    }
    if (count < l.share)
        kept[count] = -1;
}

void nb_cpu_suppress(const nb_cpu_job *j) {
    lists l = lists_of(j);
    nb_cpu_for_each(j, l.share > 0 ? j->shape.d[0] * l.row_lists : 0, suppress_list);
    for (int64_t row = 0; row < j->shape.d[0]; row++) {
        int64_t *kept = (int64_t *)j->result + row * j->shape.d[1] + 1, count = 0;
        for (int64_t list = 0; list < l.row_lists; list++)
            for (int64_t i = list * l.share; i < (list + 1) * l.share && kept[i] >= 0; i++)
                kept[count++] = kept[i];
        kept[-1] = count;
        if (j->node->constant) /* and so may be saved */
            memset(kept + count, 0, (size_t)(j->shape.d[1] - 1 - count) * sizeof *kept);
    }
}

double nb_cpu_suppress_scratch(const nb_expr_pool *pool, const nb_sizes *sizes, nb_value node) {
    const nb_expr *d = node->inputs[node->primitive == NB_SUPPRESS]->shape.d;
    double length = node->primitive == NB_NMS ? (double)nb_cpu_extent(pool, sizes, d[1])
                                              : (double)nb_cpu_extent(pool, sizes, d[2]) *
                                                    (double)nb_cpu_extent(pool, sizes, d[3]);
    double kept =
        fmin(length, (double)nb_cpu_extent(pool, sizes, node->shape.d[node->shape.rank - 1]));
    return length * sizeof(uint64_t) + (kept / LANES + 1) * sizeof(box_group);
}

/* ---- NB_NMS ---- */

static void mark_kept(const nb_cpu_job *j, int64_t row, void *scratch) {
    int64_t length = j->shape.d[2], room = *(const int64_t *)j->inputs[3], count = 0;
    const float *boxes = (const float *)j->inputs[0] + row / j->shape.d[1] * length * 4;
    const int64_t *order = (const int64_t *)j->inputs[1] + row * length;
    uint8_t *kept = (uint8_t *)j->result + row * length;
    for (int64_t i = 0; i < length; i++) {
        kept[i] = count < room && order[i] >= 0 && order[i] < length &&
                  keeps(scratch, count, boxes + 4 * order[i], 0, *(const float *)j->inputs[2]);
        count += kept[i];
    }
}

void nb_cpu_nms(const nb_cpu_job *j) {
    nb_cpu_for_each(j, j->shape.d[0] * j->shape.d[1], mark_kept);
}
