/* Scanning, sorting, scattering, compacting and suppressing boxes. None needs a workspace. */
#include "targets/cpu/routines.h"
#include "targets/cpu/bounds.h"
#include "targets/cpu/roi_align.h"
#include <math.h>

/* Less work than this many elements is not worth waking threads for. */
enum { PARALLEL_WORK = 1 << 14 };

typedef struct {
    nb_value node;
    nb_dims shape, first; /* of the result, and of input 0 */
    void *result;
    void *const *inputs;
    const nb_sizes *sizes;
} job;

/* ---- Scan ---- */

#define SCAN_ROW(name, Stored, Running)                                                            \
    static void name(const void *from, void *to, int64_t start, int64_t end, bool adds) {          \
        Running total = 0;                                                                         \
        for (int64_t i = start; i < end; i++) {                                                    \
            Running x = ((const Stored *)from)[i];                                                 \
            total = i == start ? x : adds ? total + x : total * x;                                 \
            ((Stored *)to)[i] = (Stored)total;                                                     \
        }                                                                                          \
    }
SCAN_ROW(scan_floats, float, double)
SCAN_ROW(scan_doubles, double, double)
SCAN_ROW(scan_integers, uint64_t, uint64_t)

static void scan_row(const job *j, int64_t row) {
    nb_type type = j->node->type;
    int64_t length = j->shape.d[1];
    (type == NB_FLOAT32   ? scan_floats
     : type == NB_FLOAT64 ? scan_doubles
                          : scan_integers)(j->inputs[0], j->result, row * length,
                                           (row + 1) * length, j->node->attributes.code == NB_ADD);
}

/* ---- Sort ---- */

typedef struct {
    const void *values;
    nb_type type;
    bool descends;
} sort_keys;

static inline bool comes_after(const sort_keys *keys, int64_t a, int64_t b) {
    bool less, greater;
    if (keys->type == NB_INT64) {
        const int64_t *values = keys->values;
        less = values[a] < values[b];
        greater = values[a] > values[b];
    } else {
        const float *floats = keys->values;
        const double *doubles = keys->values;
        double x = keys->type == NB_FLOAT32 ? floats[a] : doubles[a];
        double y = keys->type == NB_FLOAT32 ? floats[b] : doubles[b];
        less = x < y || (isnan(y) && !isnan(x));
        greater = x > y || (isnan(x) && !isnan(y));
    }
    return less == greater ? a > b : less == keys->descends;
}

/* Puts `item` in the hole at `at`, in a heap whose root comes last. */
static void sink(const sort_keys *keys, int64_t *bump, int64_t count, int64_t at, int64_t item) {
    for (int64_t child = 2 * at + 1; child < count; child = 2 * at + 1) {
        child += child + 1 < count && comes_after(keys, bump[child + 1], bump[child]);
        if (!comes_after(keys, bump[child], item))
            break;
        bump[at] = bump[child];
        at = child;
    }
    bump[at] = item;
}

static void sort_row(const job *j, int64_t row) {
    nb_type type = j->node->inputs[0]->type;
    int64_t length = j->first.d[1], count = nb_smaller(j->shape.d[1], length);
    sort_keys keys = {(const char *)j->inputs[0] + (size_t)(row * length) * nb_type_size(type),
                      type, j->node->attributes.code == NB_MAX};
    int64_t *bump = (int64_t *)j->result + row * j->shape.d[1];
    for (int64_t i = count; i-- > 0;)
        sink(&keys, bump, count, i, i);
    for (int64_t i = count; i < length; i++)
        if (comes_after(&keys, bump[0], i))
            sink(&keys, bump, count, 0, i);
    while (--count > 0) {
        int64_t item = bump[count];
        bump[count] = bump[0];
        sink(&keys, bump, count, 0, item);
    }
}

/* ---- Scatter ---- */

#define NEVER(x) false
#define COMBINE_ROW(name, Ordered, Wrapping, is_nan)                                               \
    static void name(nb_opcode code, void *to, const void *from, int64_t width) {                  \
        for (int64_t i = 0; i < width; i++) {                                                      \
            Ordered a = ((Ordered *)to)[i], b = ((const Ordered *)from)[i];                        \
            bool stays = is_nan(a) || (code == NB_MIN ? a < b : a > b);                            \
            ((Ordered *)to)[i] = code == NB_ADD   ? (Ordered)((Wrapping)a + (Wrapping)b)           \
                                 : code == NB_MUL ? (Ordered)((Wrapping)a * (Wrapping)b)           \
                                 : stays          ? a                                              \
                                                  : b;                                                      \
        }                                                                                          \
    }
COMBINE_ROW(combine_floats, float, float, isnan)
COMBINE_ROW(combine_doubles, double, double, isnan)
COMBINE_ROW(combine_signed, int64_t, uint64_t, NEVER)
COMBINE_ROW(combine_unsigned, uint64_t, uint64_t, NEVER)

static void scatter(const job *j) {
    nb_type type = j->node->type;
    nb_opcode code = (nb_opcode)j->node->attributes.code;
    void (*combine)(nb_opcode, void *, const void *, int64_t) =
        type == NB_FLOAT32   ? combine_floats
        : type == NB_FLOAT64 ? combine_doubles
        : type == NB_INT64   ? combine_signed
                             : combine_unsigned;
    int64_t rows = j->shape.d[0], count = nb_evaluate(j->sizes, j->node->inputs[1]->shape.d[0]);
    size_t row_bytes = (size_t)j->shape.d[1] * nb_type_size(type);
    const int64_t *targets = j->inputs[1];
    for (int64_t i = 0; i < count; i++) {
        if (targets[i] < 0 || targets[i] >= rows)
            continue;
        char *to = (char *)j->result + (size_t)targets[i] * row_bytes;
        const char *from = (const char *)j->inputs[2] + (size_t)i * row_bytes;
        if (code)
            combine(code, to, from, j->shape.d[1]);
        else
            memcpy(to, from, row_bytes);
    }
}

/* ---- Compact ---- */

static void compact(const job *j) {
    const int64_t *running = j->inputs[0];
    for (int64_t i = 0; i < j->first.d[0]; i++)
        if (running[i] != (i ? running[i - 1] : 0) && running[i] > 0 && running[i] <= j->shape.d[0])
            ((int64_t *)j->result)[running[i] - 1] = i;
}

/* ---- Non-maximum suppression ---- */

static float shared_length(const float *a, const float *b) {
    return (a[2] < b[2] ? a[2] : b[2]) - (a[0] > b[0] ? a[0] : b[0]);
}

static bool overlaps(const float *a, const float *b, float threshold) {
    float height = shared_length(a, b), width = shared_length(a + 1, b + 1);
    if (!(height > 0 && width > 0))
        return false;
    /* Volatile, so that no product is fused into a sum: a ratio at the threshold would move. */
    volatile float both = height * width, area_a = (a[2] - a[0]) * (a[3] - a[1]),
                   area_b = (b[2] - b[0]) * (b[3] - b[1]);
    return both / (area_a + area_b - both) > threshold;
}

static void suppress_row(const job *j, int64_t row) {
    int64_t length = j->shape.d[2], room = *(const int64_t *)j->inputs[3], end = 0;
    const float *boxes = (const float *)j->inputs[0] + row / j->shape.d[1] * length * 4;
    const int64_t *order = (const int64_t *)j->inputs[1] + row * length;
    float threshold = *(const float *)j->inputs[2];
    uint8_t *kept = (uint8_t *)j->result + row * length;
    for (int64_t i = 0; i < length; i++) {
        kept[i] = order[i] >= 0 && order[i] < length;
        end = kept[i] ? i + 1 : end;
    }
    for (int64_t i = 0; i < end; i++) {
        kept[i] = kept[i] && room > 0;
        room -= kept[i];
        for (int64_t k = i + 1; kept[i] && room > 0 && k < end; k++)
            kept[k] = kept[k] && !overlaps(boxes + 4 * order[i], boxes + 4 * order[k], threshold);
    }
}

/* ---- The tactic ---- */

static int threads_for(const nb_tactic *tactic, const job *j) {
    int64_t elements = nb_larger(nb_dims_volume(j->first), nb_dims_volume(j->shape));
    return elements >= PARALLEL_WORK ? tactic->device->info.processors : 1;
}

static void for_each_row(const nb_tactic *tactic, const job *j, int64_t rows,
                         void (*work)(const job *, int64_t)) {
    int threads = rows > 1 ? threads_for(tactic, j) : 1;
#pragma omp parallel for num_threads(threads) if (threads > 1)
    for (int64_t row = 0; row < rows; row++)
        work(j, row);
}

static nb_status launch(const nb_tactic *tactic, const nb_launch *launch) {
    nb_value node = tactic->problem.step->node;
    int first = nb_step_input_slot(tactic->problem.step, 0);
    job j = {node,
             nb_shape_evaluate(launch->sizes, &node->shape),
             nb_shape_evaluate(launch->sizes, &node->inputs[0]->shape),
             launch->slots[0],
             launch->slots + first,
             launch->sizes};
    if (nb_dims_volume(j.shape) <= 0)
        return NB_OK;
    size_t room[NB_MAX_SLOTS];
    nb_step_bounds(tactic->problem.step, launch->sizes, room);
    NB_TRY(nb_check_dense(node, launch->sizes, room[0]));
    for (int i = 0; i < node->input_count; i++)
        NB_TRY(nb_check_dense(node->inputs[i], launch->sizes, room[first + i]));
    switch (node->primitive) {
    case NB_SCAN: for_each_row(tactic, &j, j.shape.d[0], scan_row); break;
    case NB_SORT: for_each_row(tactic, &j, j.first.d[1] ? j.shape.d[0] : 0, sort_row); break;
    case NB_SCATTER: scatter(&j); break;
    case NB_COMPACT: compact(&j); break;
    case NB_NMS: for_each_row(tactic, &j, j.shape.d[0] * j.shape.d[1], suppress_row); break;
    case NB_ROI_ALIGN:
        nb_cpu_roi_align(node, j.shape, j.first, j.result, j.inputs,
                         nb_evaluate(j.sizes, node->attributes.value), threads_for(tactic, &j));
        break;
    default: break; /* the context reads a measure's input */
    }
    return NB_OK;
}

static void destroy(nb_tactic *tactic) {
    nb_free(tactic);
}

nb_status nb_cpu_make_routine(nb_device *device, const nb_problem *problem, nb_tactic **tactic) {
    static const nb_tactic_methods methods = {.launch = launch, .destroy = destroy};
    *tactic = nb_tactic_create(sizeof **tactic, &methods, device, problem, NB_GENERATED);
    return *tactic ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
}
