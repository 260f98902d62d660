/* Runs a region whose loads and stores are all plain strides, as most epilogues and copies are. It
 * needs no formulas, checks its bounds once, and fills a tile with several rows if they are short.
 */
#include "targets/cpu/interpreter/program.h"
#include <math.h>

enum { MOST_INSTRUCTIONS = 128, MOST_ACCESSES = 24 };

/* Below this many points, finding the strides costs more than it saves. */
enum { LEAST_POINTS = 1 << 10 };

/* ---- Which regions ---- */

static bool is_linear(const nb_indices *indices, int number) {
    const nb_formula *formula = &indices->formulas.items[number];
    nb_expr_kind kind = formula->node->kind;
    if (!formula->variables || kind == NB_EXPR_VARIABLE)
        return !(formula->variables & NB_DATA_VARIABLES);
    int varying = 0;
    for (int i = 0; i < formula->count; i++) {
        int operand = indices->terms.items[formula->first + i].expr;
        if (!is_linear(indices, operand))
            return false;
        varying += indices->formulas.items[operand].variables != 0;
    }
    return kind == NB_EXPR_SUM || (kind == NB_EXPR_PRODUCT && varying == 1);
}

/* An operation that is the same along a row is left to the general way, which does it in one lane.
 */
bool nb_region_is_strided(const nb_interpreter *self) {
    const nb_region *region = self->region;
    size_t count = region->instructions.count;
    int accesses = region->store_count;
    bool ok = region->axis_count == region->outer_count && count <= MOST_INSTRUCTIONS;
    for (size_t i = 0; ok && i < count; i++) {
        const nb_instruction *at = &region->instructions.items[i];
        accesses += at->kind == NB_LOAD;
        if (at->kind == NB_LOAD)
            ok = at->guard == NB_ONE && is_linear(&self->indices, self->accesses[i].index);
        else if (at->kind == NB_APPLY)
            ok = !at->axes || at->axes >> self->indices.tile_axis & 1;
        else
            ok = at->kind == NB_LITERAL;
    }
    for (int i = 0; ok && i < region->store_count; i++)
        ok = is_linear(&self->indices, self->accesses[count + (size_t)i].index);
    return ok && accesses <= MOST_ACCESSES;
}

/* ---- One run ---- */

typedef struct {
    char *origin;
    nb_type type;
    int64_t size;                 /* of an element */
    int64_t strides[NB_MAX_AXES]; /* in the order of the walk */
} access;

/* The axes are numbered by their places in the interpreter's order. A tile has up to `width` points
 * of `lane_axis`, for each of up to `rows` points of `row_axis`. */
typedef struct {
    const nb_interpreter *self;
    int axis_count, lane_axis, row_axis, width, rows;
    bool only_copies; /* each row as it is, which takes no lanes */
    int64_t extents[NB_MAX_AXES], steps[NB_MAX_AXES];
    access accesses[MOST_ACCESSES];   /* the stores, then the loads */
    uint8_t loads[MOST_INSTRUCTIONS]; /* each one's place among those */
} walk;

/* False if it reaches outside its slot. A double is exact for any size that memory has. */
static bool find_access(const walk *w, const nb_launch *launch, const size_t *room, int slot,
                        nb_type type, nb_expr index, access *found) {
    int64_t at[NB_MAX_AXES] = {0}, start = nb_evaluate_at(launch->sizes, index, at);
    double low = (double)start, high = low;
    *found = (access){.type = type, .size = (int64_t)nb_type_size(type)};
    for (int place = 0; place < w->axis_count; place++) {
        if (w->extents[place] == 1)
            continue;
        at[w->self->order[place]] = 1;
        double stride = (double)nb_evaluate_at(launch->sizes, index, at) - (double)start;
        at[w->self->order[place]] = 0;
        *(stride < 0 ? &low : &high) += stride * (double)(w->extents[place] - 1);
        if (fabs(stride) > 0x1p48)
            return false;
        found->strides[place] = (int64_t)stride;
    }
    if (low < 0 || (high + 1) * (double)found->size > fmin((double)room[slot], 0x1p52))
        return false;
    found->origin = (char *)launch->slots[slot] + start * found->size;
    return true;
}

static bool find_accesses(walk *w, const nb_launch *launch, const size_t *room) {
    const nb_region *region = w->self->region;
    access *next = w->accesses;
    bool ok = true;
    for (const nb_store *at = region->stores; at < region->stores + region->store_count; at++)
        ok = ok && find_access(w, launch, room, at->slot, at->type, at->index, next++);
    for (size_t i = 0; ok && i < region->instructions.count; i++) {
        const nb_instruction *at = &region->instructions.items[i];
        w->loads[i] = (uint8_t)(next - w->accesses);
        if (at->kind == NB_LOAD)
            ok = find_access(w, launch, room, at->slot, at->type, at->index, next++);
    }
    return ok;
}

/* A bool is left out, since a load makes it 0 or 1. */
static bool only_copies(const walk *w) {
    const nb_region *region = w->self->region;
    const access *to = w->accesses, *from = to + 1;
    return region->store_count == 1 && region->instructions.count == 1 && to->type == from->type &&
           to->type != NB_BOOL && to->strides[w->lane_axis] == 1 &&
           from->strides[w->lane_axis] == 1;
}

/* ---- One thread ---- */

/* What a load's tile holds, so that one that repeats is done once. */
typedef struct {
    const char *address;
    int count;
} contents;

typedef struct {
    const walk *walk;
    nb_spaced_tile *tiles;
    int64_t at[NB_MAX_AXES];
    int width, rows; /* of this tile */
    const void *lanes[MOST_INSTRUCTIONS];
    contents loaded[MOST_ACCESSES];
} walker;

static char *address_of(const walker *m, const access *a) {
    int64_t index = 0;
    for (int place = 0; place < m->walk->axis_count; place++)
        index += m->at[place] * a->strides[place];
    return a->origin + index * a->size;
}

static bool is_one_line(const walker *m, const access *a) {
    return m->rows == 1 ||
           a->strides[m->walk->row_axis] == a->strides[m->walk->lane_axis] * m->width;
}

static bool holds_lanes(const walker *m, const access *a) {
    return a->strides[m->walk->lane_axis] == 1 && nb_is_lane_type(a->type) && is_one_line(m, a);
}

static void load_line(char *lanes, const access *a, const char *from, int64_t stride, int count) {
    if (stride == 1 && nb_is_lane_type(a->type)) {
        memmove(lanes, from, (size_t)(count * a->size));
        return;
    }
    nb_lanes_load(lanes, a->type, from, 0, stride, stride ? count : 1);
    if (!stride)
        nb_lanes_fill(lanes, a->type, lanes, count);
}

/* The lanes go to `target` unless that is NULL, or memory has them as they are. */
static const void *load(walker *m, int instruction, char *target) {
    const walk *w = m->walk;
    const access *a = &w->accesses[w->loads[instruction]];
    const char *from = address_of(m, a);
    if (holds_lanes(m, a))
        return from;
    char *lanes = target ? target : (char *)&m->tiles[instruction].tile;
    contents *last = &m->loaded[w->loads[instruction]];
    int count = m->rows * m->width, length = is_one_line(m, a) ? count : m->width;
    if (!target && last->address == from && last->count >= count)
        return lanes;
    if (!target)
        *last = (contents){from, count};
    for (int first = 0, row = 0; first < count; first += length, row++)
        load_line(lanes + (size_t)first * nb_lane_size(a->type), a,
                  from + row * a->strides[w->row_axis] * a->size, a->strides[w->lane_axis], length);
    return lanes;
}

static const void *apply(const walker *m, const nb_task *task, void *target) {
    const nb_instruction *all = m->walk->self->region->instructions.items,
                         *at = &all[task->instruction];
    int last = at->operands[task->arity - 1], count = m->rows * m->width;
    const void *operands[3];
    for (int k = 0; k < 3; k++)
        operands[k] = m->lanes[k < task->arity ? at->operands[k] : last];
    void *result = target ? target : &m->tiles[task->instruction].tile;
    if (at->code == NB_CAST)
        nb_lanes_cast(result, at->type, operands[0], all[last].type, count);
    else
        nb_lanes_apply(result, at->code, all[last].type, operands, count);
    return result;
}

static void store(const walker *m, int number) {
    const walk *w = m->walk;
    const nb_region *region = w->self->region;
    const nb_store *own = &region->stores[number];
    const access *a = &w->accesses[number];
    const char *lanes = m->lanes[own->value];
    char *to = address_of(m, a);
    int count = m->rows * m->width, length = is_one_line(m, a) ? count : m->width;
    if (lanes == to && holds_lanes(m, a))
        return;
    if (nb_store_converts(region, own)) {
        nb_tile *spare = &m->tiles[region->instructions.count].tile;
        nb_lanes_cast(spare, own->type, lanes, region->instructions.items[own->value].type, count);
        lanes = (const char *)spare;
    }
    for (int first = 0, row = 0; first < count; first += length, row++) {
        const char *line = lanes + (size_t)first * nb_lane_size(a->type);
        char *start = to + row * a->strides[w->row_axis] * a->size;
        if (a->strides[w->lane_axis] == 1 && nb_is_lane_type(a->type))
            memmove(start, line, (size_t)(length * a->size));
        else
            nb_lanes_store(line, a->type, start, 0, a->strides[w->lane_axis], length);
    }
}

/* Runs the tasks that depend on an axis, or else the others. */
static void execute(walker *m, bool varying, char *target) {
    const nb_interpreter *self = m->walk->self;
    for (size_t i = 0; i < self->tasks.count; i++) {
        const nb_task *task = &self->tasks.items[i];
        const nb_instruction *at = &self->region->instructions.items[task->instruction];
        char *own = task->instruction == self->region->stores[0].value ? target : NULL;
        if ((at->axes != 0) == varying)
            m->lanes[task->instruction] =
                at->kind == NB_LOAD ? load(m, task->instruction, own) : apply(m, task, own);
    }
}

static void copy_rows(const walker *m) {
    const access *to = m->walk->accesses, *from = to + 1;
    char *result = address_of(m, to);
    const char *source = address_of(m, from);
    for (int64_t row = 0, axis = m->walk->row_axis; row < m->rows; row++)
        memmove(result + row * to->strides[axis] * to->size,
                source + row * from->strides[axis] * to->size, (size_t)(m->width * to->size));
}

/* As in the general way, the first store comes last. */
static void run_tile(walker *m) {
    const walk *w = m->walk;
    const nb_region *region = w->self->region;
    m->width = (int)nb_smaller(w->width, w->extents[w->lane_axis] - m->at[w->lane_axis]);
    m->rows = (int)nb_smaller(w->rows, w->extents[w->row_axis] - m->at[w->row_axis]);
    if (w->only_copies) {
        copy_rows(m);
        return;
    }
    bool is_direct = region->store_count == 1 && holds_lanes(m, w->accesses) &&
                     !nb_store_converts(region, region->stores);
    execute(m, true, is_direct ? address_of(m, w->accesses) : NULL);
    for (int i = region->store_count - 1; i >= 0; i--)
        store(m, i);
}

static void fill_constants(walker *m) {
    const nb_region *region = m->walk->self->region;
    m->width = m->walk->width;
    m->rows = m->walk->rows;
    for (size_t i = 0; i < region->instructions.count; i++) {
        const nb_instruction *at = &region->instructions.items[i];
        nb_tile *tile = &m->tiles[i].tile;
        if (at->kind != NB_LITERAL)
            continue;
        nb_lane_set(tile, at->type, at->literal);
        nb_lanes_fill(tile, at->type, tile, m->rows * m->width);
        m->lanes[i] = tile;
    }
    execute(m, false, NULL);
}

static void run_tiles(const void *state, char *workspace, int64_t first, int64_t end) {
    const walk *w = state;
    walker m = {.walk = w, .tiles = (nb_spaced_tile *)workspace};
    fill_constants(&m);
    int64_t rest = first;
    for (int place = w->axis_count - 1; place >= 0; place--) {
        int64_t tiles = nb_divide_up(w->extents[place], w->steps[place]);
        m.at[place] = rest % tiles * w->steps[place];
        rest /= tiles;
    }
    for (int64_t tile = first; tile < end; tile++) {
        run_tile(&m);
        for (int place = w->axis_count - 1;
             place >= 0 && (m.at[place] += w->steps[place]) >= w->extents[place]; place--)
            m.at[place] = 0;
    }
}

bool nb_run_strided(const nb_interpreter *self, const nb_launch *launch, const size_t *room,
                    const int64_t *extents, double work) {
    if (work < (double)LEAST_POINTS * (double)self->region->instructions.count)
        return false;
    walk w = {.self = self, .axis_count = self->region->axis_count};
    for (int place = 0; place < w.axis_count; place++) {
        w.extents[place] = extents[self->order[place]];
        w.steps[place] = 1;
        w.lane_axis = self->order[place] == self->indices.tile_axis ? place : w.lane_axis;
    }
    w.width = (int)nb_smaller(self->indices.width, w.extents[w.lane_axis]);
    bool has_rows = w.lane_axis > 0 && w.lane_axis == w.axis_count - 1;
    w.row_axis = w.lane_axis - has_rows;
    w.rows = has_rows ? self->indices.width / w.width : 1;
    if (!find_accesses(&w, launch, room))
        return false;
    w.only_copies = only_copies(&w);
    if (w.only_copies && w.rows == 1) { /* the C library copies a long run best in one call */
        int64_t share = nb_divide_up(w.extents[w.lane_axis], self->threads);
        w.width = (int)nb_smaller(nb_larger(share, w.width), INT32_MAX);
    }
    w.steps[w.row_axis] = w.rows;
    w.steps[w.lane_axis] = w.width;
    int64_t tiles = 1;
    for (int place = 0; place < w.axis_count; place++)
        tiles *= nb_divide_up(w.extents[place], w.steps[place]);
    nb_share_out(self, launch, work, tiles, run_tiles, &w);
    return true;
}
