/* Runs a prepared region: shares its tiles among threads, and walks their rows. */
#include "targets/cpu/interpreter/machine.h"
#include <omp.h>

/* Below this many scalar operations, waking other threads costs more than it saves. */
enum { PARALLEL_WORK = 1 << 15 };

static size_t workspace_of_tasks(const nb_interpreter *self) {
    size_t count = self->region->instructions.count;
    return nb_round_up((count + 1) * sizeof(nb_spaced_tile) + count * sizeof(nb_lanes) +
                           self->indices.formulas.count * sizeof(nb_index),
                       NB_CACHE_LINE);
}

static size_t workspace_of_thread(const nb_interpreter *self) {
    return workspace_of_tasks(self) + (self->channel_width ? nb_channels_workspace(self) : 0);
}

size_t nb_interpreter_workspace(const nb_interpreter *interpreter) {
    size_t own = (size_t)interpreter->threads * workspace_of_thread(interpreter);
    size_t others = nb_variants_workspace(interpreter->variants);
    return own > others ? own : others;
}

/* ---- Loops ---- */

static int step_along(const machine *m, int axis) {
    const nb_interpreter *self = m->self;
    if (self->channel_width && axis == self->channel_axis)
        return self->channel_width;
    return axis == self->indices.tile_axis ? self->indices.width : 1;
}

static int channels_here(const machine *m) {
    int axis = m->self->channel_axis;
    return (int)nb_smaller(m->self->channel_width, m->extents[axis] - m->cursor.at[axis]);
}

static int lanes_here(const machine *m) {
    int axis = m->self->indices.tile_axis;
    return (int)nb_smaller(m->self->indices.width, m->extents[axis] - m->cursor.at[axis]);
}

/* Moves the axes in these places of the order to their next point; after the last, back to their
 * first, and gives false. */
static bool advance(machine *m, int first, int end) {
    uint32_t moved = 0;
    bool wrapped = true;
    for (int place = end - 1; wrapped && place >= first; place--) {
        int axis = m->self->order[place];
        int64_t before = m->cursor.at[axis], next = before + step_along(m, axis);
        wrapped = next >= m->extents[axis];
        m->cursor.at[axis] = wrapped ? 0 : next;
        moved |= (uint32_t)(!wrapped || before) << axis;
    }
    if (m->self->region->outer_count == m->self->region->axis_count)
        m->moved = moved;
    if (moved)
        nb_cursor_update(&m->cursor, moved);
    return !wrapped;
}

static bool next_inner_point(machine *m) {
    return advance(m, m->self->region->outer_count, m->self->region->axis_count);
}

static bool tiles_lie_along_rows(const machine *m) {
    return m->self->indices.tile_axis >= m->self->region->outer_count;
}

static void reduce(machine *m, const nb_phase *phase) {
    const nb_instruction *at = &m->instructions[phase->reduction];
    nb_lanes *total = &m->cursor.lanes[phase->reduction];
    nb_tile *sums = tile_of(m, phase->reduction);
    nb_execute(m, phase->first, phase->first_inner, tiles_lie_along_rows(m) ? 1 : lanes_here(m),
               NULL);
    *total = constant(m, phase->reduction, nb_opcode_identity(at->code, at->type));
    spread(m, phase->reduction);
    for (bool more = m->row_tiles > 0; more; more = next_inner_point(m)) {
        int count = lanes_here(m);
        nb_execute(m, phase->first_inner, phase->end, count, NULL);
        const void *terms = spread(m, at->operands[0]);
        nb_lanes_apply(sums, at->code, at->type, (const void *[]){sums, terms, terms}, count);
    }
    *total = (nb_lanes){.data = sums, .alike = tiles_lie_along_rows(m)};
    if (total->alike)
        nb_lanes_total(sums, at->code, at->type, m->width);
}

static void reduce_channels(machine *m, const nb_phase *phase) {
    int points = lanes_here(m), width = channels_here(m);
    nb_execute(m, phase->first, phase->first_inner, points, NULL);
    nb_channels_clear(&m->channels, phase->reduction, points, width);
    for (bool more = m->row_tiles > 0; more; more = next_inner_point(m)) {
        nb_execute(m, phase->first_inner, phase->end, points, NULL);
        nb_channels_accumulate(&m->channels, phase->reduction, points, width);
    }
}

static void store_channels(machine *m, const nb_phase *phase) {
    int points = lanes_here(m), width = channels_here(m);
    bool is_inner = m->self->stores_inner;
    nb_execute(m, phase->first, phase->first_inner, points, NULL);
    for (bool more = !is_inner || m->row_tiles > 0; more; more = is_inner && next_inner_point(m)) {
        nb_execute(m, phase->first_inner, phase->end, points, NULL);
        nb_channels_store(&m->channels, points, width);
    }
}

static void store(machine *m, const nb_phase *phase) {
    int count = tiles_lie_along_rows(m) ? 1 : lanes_here(m);
    if (!m->self->stores_inner) {
        nb_execute_and_store(m, phase->first, phase->first_inner, count);
        return;
    }
    nb_execute(m, phase->first, phase->first_inner, count, NULL);
    for (bool more = m->row_tiles > 0; more; more = next_inner_point(m))
        nb_execute_and_store(m, phase->first_inner, phase->end, lanes_here(m));
}

static int64_t steps_along(const machine *m, int axis) {
    return nb_divide_up(m->extents[axis], step_along(m, axis));
}

/* An item is a point of the outer axes, or a tile of such points. */
static void run_items(machine *m, const nb_sizes *sizes, int64_t first, int64_t end) {
    const nb_interpreter *self = m->self;
    const nb_region *region = self->region;
    for (int i = 0; i < (int)region->instructions.count; i++)
        m->cursor.lanes[i] = constant(m, i, m->instructions[i].literal);
    int64_t rest = first;
    for (int place = region->outer_count - 1; place >= 0; place--) {
        int axis = self->order[place];
        m->cursor.at[axis] = rest % steps_along(m, axis) * step_along(m, axis);
        rest /= steps_along(m, axis);
    }
    nb_cursor_start(&m->cursor, sizes);
    for (int64_t item = first; item < end; item++) {
        const nb_phase *phase = self->phases.items;
        for (; phase->reduction >= 0; phase++)
            (nb_has_channels(self, &m->instructions[phase->reduction]) ? reduce_channels
                                                                       : reduce)(m, phase);
        (self->channel_width ? store_channels : store)(m, phase);
        advance(m, 0, region->outer_count);
    }
}

static void run_share(const void *state, char *workspace, int64_t first, int64_t end) {
    machine m = *(const machine *)state;
    size_t count = m.self->region->instructions.count;
    nb_division divisions[2];
    divisions[0].divisor = divisions[1].divisor = 0;
    m.cursor.divisions = divisions;
    m.tiles = (nb_spaced_tile *)workspace;
    m.cursor.lanes = (nb_lanes *)(m.tiles + count + 1);
    m.cursor.values = (nb_index *)(m.cursor.lanes + count);
    if (m.self->channel_width) {
        m.channels = (nb_channels){m.self, &m.cursor, m.slots, m.room, .tiles = m.tiles};
        nb_channels_start(&m.channels, workspace + workspace_of_tasks(m.self));
    }
    run_items(&m, m.launch->sizes, first, end);
}

void nb_share_out(const nb_interpreter *self, const nb_launch *launch, double work, int64_t items,
                  nb_share run, const void *state) {
    char *workspace = launch->workspace;
    int threads = (int)nb_smaller(work < PARALLEL_WORK ? 1 : self->threads, items);
    if (threads == 1)
        run(state, workspace, 0, items);
    if (threads <= 1)
        return;
        /* A smaller team would end OpenMP's spare threads, and the next step start them again. */
#pragma omp parallel num_threads(self->threads)
    {
        int busy = (int)nb_smaller(threads, omp_get_num_threads()), own = omp_get_thread_num();
        if (own < busy)
            run(state, workspace + (size_t)own * workspace_of_thread(self), items * own / busy,
                items * (own + 1) / busy);
    }
}

void nb_interpreter_run(const nb_interpreter *interpreter, const nb_launch *launch,
                        const size_t *room) {
    interpreter = nb_interpreter_for(interpreter, launch->sizes);
    const nb_region *region = interpreter->region;
    const nb_sizes *sizes = launch->sizes;
    machine m = {interpreter,    region->instructions.items,
                 launch->slots,  room,
                 launch,         .cursor.indices = &interpreter->indices,
                 .row_tiles = 1, .moved = UINT32_MAX};
    int64_t items = 1;
    double work = (double)region->instructions.count, points = 1;
    for (int axis = 0; axis < region->axis_count; axis++) {
        m.extents[axis] = nb_larger(0, nb_evaluate(sizes, region->extents[axis]));
        points *= (double)nb_larger(m.extents[axis], 1);
        if (points > 0x1p56) /* it would never end, and the counts below would wrap */
            return;
        *(axis < region->outer_count ? &items : &m.row_tiles) *= steps_along(&m, axis);
        work *= (double)m.extents[axis];
    }
    m.width = (int)nb_larger(1, lanes_here(&m));
    if (!interpreter->is_strided || !nb_run_strided(interpreter, launch, room, m.extents, work))
        nb_share_out(interpreter, launch, work, items, run_share, &m);
}
