/* How direct.cu can share out a convolution, and which ways are worth timing. */
#include "targets/cuda/kernels/conv/direct.h"
#include "targets/cuda/kernels/conv/lattice.h"
#include <stdlib.h>

enum { MOST_LANES = 8, MOST_COLUMNS = 16, MOST_TAPS_AT_ONCE = 16, MOST_CHANNELS_AT_ONCE = 4 };
enum { MOST_REGISTERS = 112, MOST_UNROLLED = 1024, MOST_STEP = 1024, MOST_REACH = 1 << 20 };

bool nb_has_thin_sums(const nb_expr_pool *pool, const nb_shape *filter, int64_t groups) {
    enum { FEW_CHANNELS = 8, FEW_MAPS = 16, FEW_PRODUCTS = 64 };
    nb_dims w = nb_shape_to_dims(pool, filter);
    if (nb_dims_volume(w) <= 0)
        return false;
    if (groups > 1)
        return w.d[1] == 1 || (w.d[1] <= FEW_CHANNELS && w.d[0] / groups <= FEW_MAPS);
    return w.rank == 5 && w.d[1] < FEW_CHANNELS && nb_dims_volume(w) / w.d[0] <= FEW_PRODUCTS;
}

bool nb_direct_applies(const nb_step *step) {
    nb_expr_pool *pool = step->pool;
    if (step->kind != NB_STEP_CONV || nb_step_is_quantized(step) ||
        !nb_step_suits_own_kernels(step) || nb_step_reads_planar(step) ||
        nb_shape_fixed_volume(pool, &step->w.shape) <= 0 ||
        !nb_view_is_whole(pool, &step->w, NB_LAYOUT_CHANNELS_LAST))
        return false;
    for (int axis = 0; axis < step->shape.rank - 2; axis++) {
        const nb_attributes *window = &step->attributes;
        if (window->stride[axis] > MOST_STEP || window->dilation[axis] > MOST_STEP ||
            window->stride[axis] * window->dilation[axis] * MOST_COLUMNS > MOST_REACH ||
            nb_fixed_extent(step, step->w.shape.d[2 + axis]) * window->dilation[axis] >
                MOST_REACH ||
            nb_expr_high(pool, window->padding[axis]) > MOST_REACH ||
            nb_expr_low(pool, window->padding[axis]) < -MOST_REACH)
            return false;
    }
    return true;
}

/* Those along an axis that one output has, at most. */
static int64_t taps_along(const nb_step *step, int axis) {
    return nb_divide_up(nb_fixed_extent(step, step->w.shape.d[2 + axis]),
                        step->attributes.transposed ? nb_lattice_of(step, axis).stride : 1);
}

static int64_t power_of_two_in(int64_t count, int64_t most) {
    return nb_smaller(count & -count, most);
}

static void choose_channels(const nb_step *step, nb_direct_tiling *t) {
    int64_t maps = nb_expr_low(step->pool, step->w.shape.d[0]), vectors = maps / t->lanes;
    int64_t channels = nb_fixed_extent(step, step->w.shape.d[1]);
    int64_t groups = nb_divide_up(t->lanes, nb_larger(maps / step->attributes.groups, 1));
    t->channels_at_once = groups > 1 || channels <= MOST_CHANNELS_AT_ONCE
                              ? channels
                              : power_of_two_in(channels, MOST_CHANNELS_AT_ONCE);
    t->held = groups * t->channels_at_once;
    t->access = power_of_two_in(t->held, nb_view_alignment(step->pool, &step->x) /
                                             (int64_t)nb_type_size(step->x.type));
    t->across = vectors % 8 ? vectors : power_of_two_in(vectors, 16);
}

bool nb_direct_tile(const nb_step *step, int64_t lanes, int64_t columns, nb_direct_tiling *t) {
    int64_t maps = nb_fixed_extent(step, step->w.shape.d[0]), own = maps / step->attributes.groups;
    if (lanes < 1 || lanes > MOST_LANES || lanes & (lanes - 1) || maps % lanes ||
        (own % lanes && lanes % own) || columns < 1 || columns > MOST_COLUMNS)
        return false;
    int last = step->shape.rank - 3;
    bool is_transposed = step->attributes.transposed;
    nb_lattice lattice = nb_lattice_of(step, last);
    int64_t taps = taps_along(step, last);
    *t = (nb_direct_tiling){lanes, .columns = columns};
    choose_channels(step, t);
    t->taps_at_once = nb_divide_up(taps, nb_larger(nb_divide_up(taps, MOST_TAPS_AT_ONCE), 1));
    t->spacing = lattice.dilation * (is_transposed ? step->attributes.stride[last] : 1);
    t->span = (columns - 1) * (is_transposed ? 1 : lattice.stride) + t->taps_at_once;
    nb_expr threads = nb_expr_times(step->pool, nb_direct_patches(step, t), maps / lanes);
    return t->span * t->held + (columns + 1) * lanes <= MOST_REGISTERS &&
           t->taps_at_once * t->channels_at_once * columns * lanes <= MOST_UNROLLED &&
           nb_expr_most(step->pool, threads) <= INT32_MAX;
}

nb_expr nb_direct_patches(const nb_step *step, const nb_direct_tiling *t) {
    nb_expr_pool *pool = step->pool;
    nb_shape patches = step->shape;
    nb_expr *width = &patches.d[patches.rank - 1];
    patches.d[1] = nb_expr_number(pool, t->spacing);
    *width = nb_expr_div_up(pool, *width, nb_expr_number(pool, t->spacing * t->columns));
    return nb_shape_volume(pool, &patches);
}

/* ---- Ranking ---- */

typedef struct {
    nb_direct_tiling tiling;
    double cost;
} estimate;

/* In the time of one instruction: a warp's access keeps L1 for that of four, for each 128 bytes. */
static double cost_of_access(int64_t bytes) {
    return 2 + (double)nb_larger(bytes, 4);
}

/* A thread's instructions times the threads, of which too few take as long as enough would. */
static double cost_of(const nb_cuda_device *device, const nb_problem *problem,
                      const nb_direct_tiling *t) {
    enum { FOR_A_THREAD = 100, FOR_A_TURN = 20, ENOUGH_THREADS = 384 };
    const nb_step *step = problem->step;
    nb_dims w = nb_shape_to_dims(step->pool, &step->w.shape);
    int64_t size = (int64_t)nb_type_size(step->x.type);
    double turns = (double)w.d[1] / (double)t->channels_at_once;
    for (int axis = 0; axis < w.rank - 2; axis++)
        turns *= (double)taps_along(step, axis);
    turns /= (double)t->taps_at_once;
    double inputs =
        (double)(t->span * t->held) * (1 + cost_of_access(t->access * size) / (double)t->access);
    double products = (double)(t->taps_at_once * t->channels_at_once) *
                      ((double)(t->columns * t->lanes) + cost_of_access(2 * t->lanes));
    double stores =
        (double)t->columns * (4 * cost_of_access(t->lanes * size) + 2 * (double)t->lanes);
    int64_t threads = nb_evaluate(problem->opt, nb_direct_patches(step, t)) * (w.d[0] / t->lanes);
    return (FOR_A_THREAD + turns * (FOR_A_TURN + inputs + products) + stores) *
           (double)nb_larger(threads, (int64_t)device->base.info.processors * ENOUGH_THREADS);
}

static int cheaper_first(const void *left, const void *right) {
    const estimate *a = left, *b = right;
    if (a->cost != b->cost)
        return a->cost < b->cost ? -1 : 1;
    return memcmp(&a->tiling, &b->tiling, sizeof a->tiling);
}

nb_status nb_direct_propose(const nb_cuda_device *device, const nb_problem *problem,
                            nb_specs *specs) {
    static const int columns[] = {1, 2, 4, 7, 8, 14, 16};
    estimate all[4 * NB_COUNT(columns)];
    size_t count = 0;
    for (int lanes = 1; lanes <= MOST_LANES; lanes *= 2)
        for (size_t i = 0; i < NB_COUNT(columns); i++)
            if (nb_direct_tile(problem->step, lanes, columns[i], &all[count].tiling)) {
                all[count].cost = cost_of(device, problem, &all[count].tiling);
                count++;
            }
    qsort(all, count, sizeof *all, cheaper_first);
    for (size_t i = 0; i < count && i <= 2 * (size_t)problem->level; i++)
        NB_TRY(nb_specs_add(specs, "direct lanes=%d columns=%d", (int)all[i].tiling.lanes,
                            (int)all[i].tiling.columns));
    return NB_OK;
}
