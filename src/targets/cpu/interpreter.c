/* Runs a region a tile at a time: each instruction is one vector loop along one axis.
 *
 * That axis is the last outer one, or the last inner one where rows are long and contiguous. */
#include "targets/cpu/cpu.h"
#include "targets/cpu/loops.h"
#include <omp.h>

/* Below this many scalar operations, waking other threads costs more than it saves. */
enum { PARALLEL_WORK = 1 << 15 };

typedef struct {
    bool is_affine; /* its index steps by `stride` along the tile's axis, and its guard does not */
    nb_expr stride;
} access;

/* A reduction, or the store: the instructions to run once, then those to run for each inner point.
 */
typedef struct {
    int reduction; /* -1 for the store */
    size_t first, first_inner, end;
} phase;

struct nb_interpreter {
    const nb_region *region;
    int threads, tile_axis;
    access *accesses; /* for each instruction, then for the store */
    NB_VECTOR(phase) phases;
    NB_VECTOR(int) schedule;
};

/* ---- Preparing ---- */

static access access_along(const nb_region *region, int axis, nb_expr index, nb_expr guard) {
    nb_pool *pool = region->pool;
    access found = {false, NB_ZERO};
    uint32_t data =
        (nb_expr_variables(pool, index) | nb_expr_variables(pool, guard)) & NB_DATA_VARIABLES;
    found.is_affine = !data && !(nb_expr_variables(pool, guard) >> axis & 1) &&
                      nb_expr_stride(pool, index, axis, region->extents[axis], &found.stride);
    return found;
}

static int choose_tile_axis(const nb_region *region) {
    int outer = region->outer_count - 1, inner = region->axis_count - 1;
    int64_t columns = nb_expr_high(region->pool, region->extents[outer]);
    int64_t row = nb_expr_high(region->pool, region->extents[inner]);
    bool contiguous = columns < 8 && row > columns;
    for (size_t i = 0; row >= 16 && i < region->instructions.count; i++) {
        const nb_instruction *at = &region->instructions.items[i];
        access along = access_along(region, inner, at->index, NB_ONE);
        contiguous |= at->kind == NB_LOAD && along.is_affine && along.stride == NB_ONE;
    }
    return contiguous ? inner : outer;
}

static bool add_phase(nb_interpreter *self, int reduction, int value, bool *needed, bool *done) {
    const nb_region *region = self->region;
    size_t count = region->instructions.count;
    memset(needed, 0, count);
    nb_region_mark_needed(region, value, needed);
    phase next = {.reduction = reduction, .first = self->schedule.count};
    for (int inner = 0; inner < 2; inner++) {
        next.first_inner = self->schedule.count;
        for (size_t i = 0; i < count; i++) {
            const nb_instruction *at = &region->instructions.items[i];
            if (!needed[i] || done[i] || at->kind == NB_ACCUMULATE || at->kind == NB_LITERAL ||
                inner != ((at->axes & nb_region_inner_axes(region)) != 0))
                continue;
            done[i] = !inner;
            if (!NB_APPEND(&self->schedule, (int)i))
                return false;
        }
    }
    next.end = self->schedule.count;
    return NB_APPEND(&self->phases, next);
}

static bool prepare(nb_interpreter *self) {
    const nb_region *region = self->region;
    size_t count = region->instructions.count;
    self->tile_axis = choose_tile_axis(region);
    self->accesses = NB_NEW(access, count + 1);
    bool *flags = NB_NEW(bool, 2 * count), ok = self->accesses && flags;
    for (size_t i = 0; ok && i < count; i++) {
        const nb_instruction *at = &region->instructions.items[i];
        self->accesses[i] = access_along(region, self->tile_axis, at->index, at->guard);
        if (at->kind == NB_ACCUMULATE)
            ok = add_phase(self, (int)i, at->operands[0], flags, flags + count);
    }
    if (ok)
        self->accesses[count] = access_along(region, self->tile_axis, region->store.index, NB_ONE);
    ok = ok && add_phase(self, -1, region->store.value, flags, flags + count);
    nb_free(flags);
    return ok && !region->pool->failed;
}

nb_status nb_interpreter_create(const nb_region *region, int threads,
                                nb_interpreter **interpreter) {
    *interpreter = NB_NEW(nb_interpreter, 1);
    if (!*interpreter)
        return NB_ERROR_OUT_OF_MEMORY;
    **interpreter = (nb_interpreter){.region = region, .threads = threads};
    if (prepare(*interpreter))
        return NB_OK;
    nb_interpreter_destroy(*interpreter);
    *interpreter = NULL;
    return NB_NO_MEMORY;
}

void nb_interpreter_destroy(nb_interpreter *interpreter) {
    if (!interpreter)
        return;
    nb_free(interpreter->accesses);
    nb_free(interpreter->phases.items);
    nb_free(interpreter->schedule.items);
    nb_free(interpreter);
}

size_t nb_interpreter_workspace(const nb_interpreter *interpreter) {
    return (size_t)interpreter->threads * interpreter->region->instructions.count * sizeof(nb_tile);
}

/* ---- Running ---- */

/* One thread's state. */
typedef struct {
    const nb_interpreter *self;
    const nb_sizes *sizes;
    void *const *slots;
    nb_tile *tiles;
    int64_t extents[NB_MAX_AXES], at[NB_MAX_AXES];
    int width; /* the most lanes that a tile has in this run */
} machine;

static void evaluate_lanes(const machine *m, nb_expr e, int count, int64_t *lanes) {
    const nb_expr_node *node = nb_expr_at(m->sizes->pool, e);
    if (!(node->variables & (NB_DATA_VARIABLES | 1U << m->self->tile_axis))) {
        int64_t value = nb_evaluate_at(m->sizes, e, m->at);
        for (int i = 0; i < count; i++)
            lanes[i] = value;
        return;
    }
    if (node->kind == NB_EXPR_VARIABLE) {
        for (int i = 0; i < count; i++)
            lanes[i] = node->number < NB_MAX_AXES ? m->at[node->number] + i
                                                  : m->tiles[node->number - NB_MAX_AXES].i64[i];
        return;
    }
    int64_t operand[NB_TILE], condition[NB_TILE];
    evaluate_lanes(m, node->terms[0].expr, count, node->kind == NB_EXPR_SELECT ? condition : lanes);
    for (int i = 0; node->kind == NB_EXPR_SUM && i < count; i++)
        lanes[i] = (int64_t)((uint64_t)lanes[i] * (uint64_t)node->terms[0].factor +
                             (uint64_t)node->number);
    for (int k = 1; k < node->count; k++) {
        uint64_t factor = (uint64_t)node->terms[k].factor;
        evaluate_lanes(m, node->terms[k].expr, count, operand);
        for (int i = 0; i < count; i++) {
            if (node->kind == NB_EXPR_SUM)
                lanes[i] = (int64_t)((uint64_t)lanes[i] + (uint64_t)operand[i] * factor);
            else if (node->kind != NB_EXPR_SELECT)
                lanes[i] = nb_expr_apply(node->kind, lanes[i], operand[i]);
            else if (k == 1 || !condition[i])
                lanes[i] = operand[i];
        }
    }
}

static void load(const machine *m, int index, int count) {
    const nb_instruction *at = &m->self->region->instructions.items[index];
    const access *how = &m->self->accesses[index];
    if (!how->is_affine) {
        int64_t indices[NB_TILE], guards[NB_TILE];
        evaluate_lanes(m, at->index, count, indices);
        evaluate_lanes(m, at->guard, count, guards);
        nb_tile_gather(&m->tiles[index], at->type, m->slots[at->slot], indices, guards, count);
    } else if (nb_evaluate_at(m->sizes, at->guard, m->at)) {
        nb_tile_load(&m->tiles[index], at->type, m->slots[at->slot],
                     nb_evaluate_at(m->sizes, at->index, m->at),
                     nb_evaluate_at(m->sizes, how->stride, m->at), count);
    } else {
        nb_tile_fill(&m->tiles[index], at->type, (nb_scalar){0}, count);
    }
}

static void spread(const machine *m, nb_tile *tile, nb_type type) {
    nb_tile_fill(tile, type, nb_tile_lane(tile, type, 0), m->width);
}

static void execute(const machine *m, size_t first, size_t end, int lanes) {
    const nb_instruction *all = m->self->region->instructions.items;
    for (size_t step = first; step < end; step++) {
        int index = m->self->schedule.items[step];
        const nb_instruction *at = &all[index];
        bool varies = at->axes >> m->self->tile_axis & 1;
        int count = varies ? lanes : 1;
        nb_tile *result = &m->tiles[index], *a = &m->tiles[at->operands[0]];
        if (at->kind == NB_LOAD) {
            load(m, index, count);
        } else if (at->kind == NB_POSITION) {
            evaluate_lanes(m, at->index, count, result->i64);
            if (at->type != NB_INT64)
                nb_tile_cast(result, at->type, result, NB_INT64, count);
        } else if (at->code == NB_CAST) {
            nb_tile_cast(result, at->type, a, all[at->operands[0]].type, count);
        } else {
            int last = at->operands[nb_opcode_arity(at->code) - 1];
            nb_tile_apply(result, at->code, all[last].type, a,
                          &m->tiles[at->code == NB_SELECT ? at->operands[1] : last],
                          &m->tiles[last], count);
        }
        if (!varies)
            spread(m, result, at->type);
    }
}

static void store(const machine *m, int count) {
    const nb_region *region = m->self->region;
    const access *how = &m->self->accesses[region->instructions.count];
    nb_tile_store(&m->tiles[region->store.value], region->store.type, m->slots[region->store.slot],
                  nb_evaluate_at(m->sizes, region->store.index, m->at),
                  nb_evaluate_at(m->sizes, how->stride, m->at), count);
}

static int lanes_here(const machine *m) {
    int axis = m->self->tile_axis;
    return (int)nb_smaller(NB_TILE, m->extents[axis] - m->at[axis]);
}

/* Steps the axes from `first` to below `end` to their next point; false after the last. */
static bool advance(machine *m, int first, int end) {
    for (int axis = end - 1; axis >= first; axis--) {
        m->at[axis] += axis == m->self->tile_axis ? NB_TILE : 1;
        if (m->at[axis] < m->extents[axis])
            return true;
        m->at[axis] = 0;
    }
    return false;
}

static void run_phase(machine *m, const phase *now, bool has_inner_points) {
    const nb_region *region = m->self->region;
    bool along_rows = m->self->tile_axis >= region->outer_count;
    execute(m, now->first, now->first_inner, lanes_here(m));
    if (now->reduction < 0 && !nb_region_stores_inner(region)) {
        store(m, along_rows ? 1 : lanes_here(m));
        return;
    }
    const nb_instruction *sum =
        now->reduction < 0 ? NULL : &region->instructions.items[now->reduction];
    nb_tile *total = sum ? &m->tiles[now->reduction] : NULL;
    if (sum)
        nb_tile_fill(total, sum->type, nb_opcode_identity(sum->code, sum->type), m->width);
    for (bool more = has_inner_points; more;
         more = advance(m, region->outer_count, region->axis_count)) {
        int lanes = lanes_here(m);
        execute(m, now->first_inner, now->end, lanes);
        if (sum)
            nb_tile_apply(total, sum->code, sum->type, total, &m->tiles[sum->operands[0]], total,
                          lanes);
        else
            store(m, lanes);
    }
    if (sum && along_rows)
        nb_tile_total(total, sum->code, sum->type, m->width);
    if (sum && !(sum->axes >> m->self->tile_axis & 1))
        spread(m, total, sum->type);
}

static int64_t steps_along(const machine *m, int axis) {
    return axis == m->self->tile_axis ? nb_divide_up(m->extents[axis], NB_TILE) : m->extents[axis];
}

static void run_items(machine *m, int64_t first, int64_t end, bool has_inner_points) {
    const nb_region *region = m->self->region;
    for (size_t i = 0; i < region->instructions.count; i++) {
        const nb_instruction *at = &region->instructions.items[i];
        if (at->kind == NB_LITERAL)
            nb_tile_fill(&m->tiles[i], at->type, at->literal, m->width);
    }
    int64_t rest = first;
    for (int axis = region->outer_count - 1; axis >= 0; axis--) {
        m->at[axis] = rest % steps_along(m, axis) * (axis == m->self->tile_axis ? NB_TILE : 1);
        rest /= steps_along(m, axis);
    }
    for (int64_t item = first; item < end; item++) {
        for (size_t i = 0; i < m->self->phases.count; i++)
            run_phase(m, &m->self->phases.items[i], has_inner_points);
        advance(m, 0, region->outer_count);
    }
}

void nb_interpreter_run(const nb_interpreter *interpreter, const nb_sizes *sizes,
                        void *const *slots, void *workspace) {
    const nb_region *region = interpreter->region;
    machine start = {.self = interpreter, .sizes = sizes, .slots = slots};
    int64_t items = 1;
    double work = (double)region->instructions.count;
    for (int axis = 0; axis < region->axis_count; axis++) {
        start.extents[axis] = nb_evaluate(sizes, region->extents[axis]);
        items *= axis < region->outer_count ? steps_along(&start, axis) : 1;
        work *= (double)start.extents[axis];
    }
    start.width = (int)nb_larger(1, lanes_here(&start));
    int threads = work < PARALLEL_WORK ? 1 : (int)nb_smaller(interpreter->threads, items);
    if (items == 0)
        return;
#pragma omp parallel num_threads(threads) if (threads > 1)
    {
        int64_t thread = omp_get_thread_num(), share = nb_divide_up(items, omp_get_num_threads());
        machine own = start;
        own.tiles = (nb_tile *)workspace + (size_t)thread * region->instructions.count;
        run_items(&own, thread * share, nb_smaller(items, (thread + 1) * share), work > 0);
    }
}
