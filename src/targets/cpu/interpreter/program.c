/* Prepares a region for the interpreter: which way its tiles lie, and what runs when. */
#include "targets/cpu/interpreter/channels.h"
#include <math.h>

/* A transposing tile touches a cache line with each lane, and all have to stay for the next. Where
 * they crowd into few sets of the cache, the tile is narrower. */
enum { TRANSPOSING_WIDTH = 64, LINE_ELEMENTS = 16 };

/* Rough nanoseconds: to start a loop, to total a row's lanes, and for each lane of an access. */
static const double loop_cost = 8, total_cost = 50;
static const double dense_cost = 0.1, near_cost = 0.5, far_cost = 1, irregular_cost = 4;
/* With channels: for each point, of an instruction that they share, and of moving its channels. */
static const double shared_cost = 0.3, point_cost = 2;

/* ---- Tiles ---- */

/* What is learned by laying the tiles along one axis. The masks have a bit for each of the first
 * accesses. */
typedef struct {
    double cost; /* for each point of the region */
    uint64_t dense, strided;
    int width, crowding;
    bool keeps_lanes; /* of an irregular load, all along the repeating axis */
} trial;

static double access_cost(const nb_cursor *cursor, nb_addressing access, size_t number,
                          trial *found) {
    const nb_formula *formulas = cursor->indices->formulas.items;
    nb_course index = formulas[access.index].course, guard = formulas[access.guard].course;
    if (index > NB_SLOPED || guard == NB_SLOPED || guard == NB_IRREGULAR)
        return irregular_cost;
    double stride = fabs((double)cursor->values[access.index].slope);
    uint64_t bit = number < 64 ? (uint64_t)1 << number : 0;
    found->dense |= stride == 1 ? bit : 0;
    found->strided |= stride > 1 ? bit : 0;
    if (stride < LINE_ELEMENTS)
        return stride <= 1 ? dense_cost : near_cost;
    /* The higher the power of two in a stride, the fewer sets of the cache its lines share. */
    int crowding = __builtin_ctzll((uint64_t)cursor->values[access.index].slope) - 6;
    found->crowding = (int)nb_larger(found->crowding, crowding);
    return far_cost * (1 + 0.25 * (double)nb_larger(crowding, 0));
}

static double bound_of(const nb_region *region, int axis) {
    return fmax(1, fmin((double)nb_expr_high(region->pool, region->extents[axis]), 1e9));
}

double nb_most_points(const nb_region *region) {
    double points = 1;
    for (int axis = 0; axis < region->axis_count; axis++)
        points *= bound_of(region, axis);
    return points;
}

static double most_of(const nb_interpreter *self, int axis) {
    return self->typical[axis] > 0 ? self->typical[axis] : bound_of(self->region, axis);
}

static double most_in_row(const nb_interpreter *self) {
    const nb_region *region = self->region;
    double row = 1;
    for (int inner = region->outer_count; inner < region->axis_count; inner++)
        row *= most_of(self, inner);
    return row;
}

/* Of an instruction, or a store. */
static bool runs_in_rows(const nb_interpreter *self, const nb_instruction *at) {
    return at ? at->kind == NB_ACCUMULATE || at->axes & nb_region_inner_axes(self->region)
              : self->stores_inner;
}

/* An axis that is not the last of its kind is often a batch, and far below its bound. */
static double lanes_along(const nb_interpreter *self, int axis, int width) {
    const nb_region *region = self->region;
    bool is_last = axis == region->outer_count - 1 || axis == region->axis_count - 1;
    double least = fmax(1, (double)nb_expr_low(region->pool, region->extents[axis]));
    double extent = is_last || self->typical[axis] > 0 ? most_of(self, axis) : least;
    return extent / ceil(extent / width);
}

/* The outer axis that can move fastest beside the tiles' own, if the region has no rows; or -1. */
static int repeating_axis(const nb_region *region, int tile_axis) {
    int last = region->axis_count - 1;
    return region->outer_count < region->axis_count ? -1 : last - (tile_axis == last);
}

static trial try_tiles(nb_interpreter *self, nb_cursor *cursor, int axis, int width) {
    const nb_region *region = self->region;
    nb_indices_orient(&self->indices, region, axis, width);
    nb_cursor_start(cursor, NULL);
    double row = most_in_row(self), lanes = lanes_along(self, axis, width);
    bool along_rows = axis >= region->outer_count;
    size_t count = region->instructions.count;
    int repeating = repeating_axis(region, axis);
    trial found = {.width = width};
    for (size_t i = 0; i < count + (size_t)region->store_count; i++) {
        const nb_instruction *at = i < count ? &region->instructions.items[i] : NULL;
        bool reduces = at && at->kind == NB_ACCUMULATE, is_inner = runs_in_rows(self, at);
        double cost = is_inner || !along_rows ? loop_cost / lanes : loop_cost;
        if (!at || at->kind == NB_LOAD || at->kind == NB_POSITION)
            cost += (at ? 1 : 1.25) * access_cost(cursor, self->accesses[i], i, &found);
        if (at && repeating >= 0 && !(at->axes >> repeating & 1) &&
            self->indices.formulas.items[self->accesses[i].index].course == NB_IRREGULAR) {
            cost /= fmin(most_of(self, repeating), NB_TILE);
            found.keeps_lanes = true;
        }
        if (!at || at->kind != NB_LITERAL)
            found.cost += (is_inner ? cost : cost / row) + reduces * along_rows * total_cost / row;
    }
    return found;
}

static trial try_axis(nb_interpreter *self, nb_cursor *cursor, int axis) {
    trial widest = try_tiles(self, cursor, axis, NB_TILE);
    int64_t period = nb_indices_period(&self->indices, axis);
    int width = NB_TILE;
    while (period % width)
        width--;
    trial aligned = width < NB_TILE ? try_tiles(self, cursor, axis, width) : widest;
    return aligned.cost < widest.cost ? aligned : widest;
}

/* ---- Tiles of points with channels ---- */

static int points_beside(int channels) {
    return (int)nb_smaller(NB_TILE, NB_CHANNEL_LANES / channels);
}

static int channels_along(const nb_interpreter *self, int axis) {
    return (int)fmin(NB_TILE, most_of(self, axis));
}

/* The accesses that depend on the channel, for each lane. The formulas are oriented along that. */
static double cost_of_strides(const nb_interpreter *self, const nb_cursor *cursor, int axis) {
    const nb_region *region = self->region;
    size_t count = region->instructions.count;
    double cost = 0;
    for (size_t i = 0; i < count + (size_t)region->store_count; i++) {
        const nb_instruction *at = i < count ? &region->instructions.items[i] : NULL;
        if (!at || (at->kind == NB_LOAD && at->axes >> axis & 1))
            cost += (at ? 1 : 1.25) * access_cost(cursor, self->accesses[i], i, &(trial){0}) /
                    (runs_in_rows(self, at) ? 1 : most_in_row(self));
    }
    return cost;
}

/* All the rest, for each lane. */
static double cost_of_points(nb_interpreter *self, nb_cursor *cursor, int axis, int channel_axis) {
    const nb_region *region = self->region;
    const nb_instruction *all = region->instructions.items;
    int width = points_beside(channels_along(self, channel_axis));
    nb_indices_orient(&self->indices, region, axis, width);
    nb_cursor_start(cursor, NULL);
    double points = lanes_along(self, axis, width);
    double channels = lanes_along(self, channel_axis, NB_TILE), total = 0;
    double block_cost = loop_cost / fmin(points, floor(NB_TILE / channels));
    size_t count = region->instructions.count;
    for (size_t i = 0; i < count + (size_t)region->store_count; i++) {
        const nb_instruction *at = i < count ? &all[i] : NULL;
        bool has_channels = !at || at->axes >> channel_axis & 1;
        double cost = has_channels ? block_cost : loop_cost / points + shared_cost;
        if (!at || at->kind == NB_LOAD || at->kind == NB_POSITION)
            cost += access_cost(cursor, self->accesses[i], i, &(trial){0}) +
                    has_channels * (point_cost + 2 * loop_cost / points);
        for (int k = 0; at && has_channels && k < nb_instruction_arity(at); k++)
            if (all[at->operands[k]].axes >> axis & 1 && at->code != NB_SELECT &&
                !(all[at->operands[k]].axes >> channel_axis & 1))
                cost += block_cost + point_cost;
        if (!at || at->kind != NB_LITERAL)
            total += runs_in_rows(self, at) ? cost : cost / most_in_row(self);
    }
    return total / channels;
}

/* Takes the best pair of outer axes for points and channels, if that is clearly quicker. */
static void try_channels(nb_interpreter *self, nb_cursor *cursor) {
    const nb_region *region = self->region;
    int best = self->indices.tile_axis, width = self->indices.width;
    double least = NB_CLEAR_GAIN * self->cost;
    for (int channels = 0; channels < region->outer_count; channels++) {
        nb_indices_orient(&self->indices, region, channels, NB_TILE);
        if (!nb_channels_suit(self, channels))
            continue;
        nb_cursor_start(cursor, NULL);
        double strides = cost_of_strides(self, cursor, channels);
        for (int axis = 0; strides < least && axis < region->outer_count; axis++) {
            double cost = axis == channels ? INFINITY
                                           : strides + cost_of_points(self, cursor, axis, channels);
            if (cost > least)
                continue;
            self->cost = least = cost;
            self->channel_axis = channels;
            self->channel_width = channels_along(self, channels);
            best = axis;
            width = points_beside(self->channel_width);
        }
    }
    nb_indices_orient(&self->indices, region, best, width);
    for (int axis = 0; self->channel_width && axis < region->axis_count; axis++)
        self->order[axis] = axis;
}

/* ---- Choosing ---- */

static void move_last(nb_interpreter *self, int axis) {
    int place = 0;
    while (self->order[place] != axis)
        place++;
    for (; place + 1 < self->region->outer_count; place++)
        self->order[place] = self->order[place + 1];
    self->order[place] = axis;
}

/* Where tiles cut across memory, the axis that runs along it moves fastest. */
static void order_axes(nb_interpreter *self, trial *trials, int tile_axis) {
    const nb_region *region = self->region;
    for (int axis = 0; axis < region->axis_count; axis++)
        self->order[axis] = axis;
    if (trials[tile_axis].keeps_lanes) {
        move_last(self, repeating_axis(region, tile_axis));
        return;
    }
    for (int axis = region->outer_count - 1; tile_axis < region->outer_count && axis >= 0; axis--) {
        if (!(trials[axis].dense & trials[tile_axis].strided))
            continue;
        move_last(self, tile_axis);
        move_last(self, axis);
        if (trials[tile_axis].crowding > 2 && trials[tile_axis].width == NB_TILE)
            trials[tile_axis].width = TRANSPOSING_WIDTH;
        return;
    }
}

static bool lay_tiles(nb_interpreter *self) {
    nb_cursor cursor = {.indices = &self->indices,
                        .values = NB_NEW(nb_index, self->indices.formulas.count)};
    if (!cursor.values)
        return false;
    trial trials[NB_MAX_AXES] = {{0}};
    int best = 0;
    for (int axis = 0; axis < self->region->axis_count; axis++) {
        trials[axis] = try_axis(self, &cursor, axis);
        best = trials[axis].cost <= trials[best].cost ? axis : best;
    }
    order_axes(self, trials, best);
    nb_indices_orient(&self->indices, self->region, best, trials[best].width);
    self->cost = trials[best].cost;
    self->is_strided = nb_region_is_strided(self);
    if (!self->is_strided && self->region->outer_count > 1)
        try_channels(self, &cursor);
    nb_free(cursor.values);
    return true;
}

/* ---- Phases ---- */

static bool add_phase(nb_interpreter *self, int reduction, bool *needed, bool *done) {
    const nb_region *region = self->region;
    size_t count = region->instructions.count;
    memset(needed, 0, count);
    if (reduction < 0)
        nb_region_mark_stored(region, needed);
    else
        nb_region_mark_needed(region, region->instructions.items[reduction].operands[0], needed);
    nb_phase next = {.reduction = reduction, .first = self->tasks.count};
    for (int inner = 0; inner < 2; inner++) {
        next.first_inner = self->tasks.count;
        for (size_t i = 0; i < count; i++) {
            const nb_instruction *at = &region->instructions.items[i];
            if (!needed[i] || (done[i] && !inner) || at->kind == NB_ACCUMULATE ||
                at->kind == NB_LITERAL || nb_has_channels(self, at) ||
                inner != ((at->axes & nb_region_inner_axes(region)) != 0))
                continue;
            if (!NB_APPEND(&self->tasks, (nb_task){(int)i, nb_instruction_arity(at), done[i]}))
                return false;
            done[i] = true;
        }
    }
    next.end = self->tasks.count;
    return NB_APPEND(&self->phases, next);
}

static bool add_access(nb_interpreter *self, size_t number, nb_expr index, nb_expr guard) {
    nb_addressing *access = &self->accesses[number];
    access->index = nb_indices_add(&self->indices, self->region->pool, index);
    access->guard = nb_indices_add(&self->indices, self->region->pool, guard);
    return access->index >= 0 && access->guard >= 0;
}

static bool prepare(nb_interpreter *self) {
    const nb_region *region = self->region;
    size_t count = region->instructions.count;
    self->stores_inner = nb_region_stores_inner(region);
    self->accesses = NB_NEW(nb_addressing, count + NB_MAX_STORES);
    bool *flags = NB_NEW(bool, 2 * count);
    bool ok = self->accesses && flags && nb_indices_add(&self->indices, region->pool, NB_ONE) == 0;
    const nb_instruction *all = region->instructions.items;
    for (size_t i = 0; ok && i < count; i++)
        ok = add_access(self, i, all[i].index, all[i].guard);
    for (int i = 0; ok && i < region->store_count; i++)
        ok = add_access(self, count + (size_t)i, region->stores[i].index, NB_ONE);
    ok = ok && lay_tiles(self);
    for (size_t i = 0; ok && i < count; i++)
        ok = all[i].kind != NB_ACCUMULATE || add_phase(self, (int)i, flags, flags + count);
    ok = ok && add_phase(self, -1, flags, flags + count);
    nb_free(flags);
    return ok;
}

nb_status nb_interpreter_create_for(const nb_region *region, int threads, const double *typical,
                                    nb_interpreter **interpreter) {
    *interpreter = NB_NEW(nb_interpreter, 1);
    if (!*interpreter)
        return NB_ERROR_OUT_OF_MEMORY;
    **interpreter = (nb_interpreter){.region = region, .threads = threads};
    memcpy((*interpreter)->typical, typical, sizeof(*interpreter)->typical);
    if (prepare(*interpreter))
        return NB_OK;
    nb_interpreter_destroy(*interpreter);
    *interpreter = NULL;
    return NB_ERROR_OUT_OF_MEMORY;
}

nb_status nb_interpreter_create(const nb_region *region, int threads,
                                nb_interpreter **interpreter) {
    return nb_interpreter_create_for(region, threads, (double[NB_MAX_AXES]){0}, interpreter);
}

void nb_interpreter_destroy(nb_interpreter *interpreter) {
    if (!interpreter)
        return;
    nb_variants_destroy(interpreter->variants);
    nb_indices_release(&interpreter->indices);
    if (interpreter->own_region)
        nb_region_release(interpreter->own_region);
    nb_free(interpreter->own_region);
    nb_free(interpreter->accesses);
    nb_free(interpreter->phases.items);
    nb_free(interpreter->tasks.items);
    nb_free(interpreter);
}
