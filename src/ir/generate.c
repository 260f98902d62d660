/* Library steps, and their parts, as regions. These define what a tactic has to compute. */
#include "ir/step.h"
#include <math.h>

/* Adds an outer axis for each axis of `view`, in `order`. */
static void add_outer_axes(nb_region *region, const nb_view *view, nb_order order, nb_expr *at) {
    for (int place = 0; place < view->shape.rank; place++)
        at[order.axis[place]] = nb_region_add_axis(region, view->shape.d[order.axis[place]], false);
}

static nb_order order_in_memory(nb_pool *pool, const nb_view *view) {
    nb_order last = nb_layout_order(NB_LAYOUT_CHANNELS_LAST, view->shape.rank);
    return nb_view_is_dense(pool, view, last) ? last
                                              : nb_layout_order(NB_LAYOUT_LINEAR, view->shape.rank);
}

static int load_as(nb_region *region, nb_type type, const nb_view *view, const nb_expr *at,
                   nb_expr guard) {
    int value = nb_region_load(region, view->type, view->slot,
                               nb_view_address(region->pool, view, at), guard);
    return nb_region_apply(region, NB_CAST, type, value, 0, 0);
}

static nb_status store(nb_region *region, int value, const nb_view *view, const nb_expr *at) {
    region->store.value = value;
    region->store.slot = view->slot;
    region->store.type = view->type;
    region->store.index = nb_view_address(region->pool, view, at);
    return nb_region_finish(region);
}

static int with_number(nb_region *region, nb_opcode code, nb_type type, int value, double number) {
    int literal = nb_region_literal(region, type, nb_scalar_of(type, number));
    return nb_region_apply(region, code, type, value, literal, 0);
}

static nb_status finish(nb_region *region, const nb_step *step, const nb_epilogue *epilogue,
                        int value, const nb_expr *at) {
    nb_type type = nb_compute_type(step->x.type);
    const nb_expr *channel = &at[step->kind == NB_STEP_CONV ? 1 : 2];
    if (epilogue->has_bias)
        value = nb_region_apply(region, NB_ADD, type, value,
                                load_as(region, type, &step->bias, channel, NB_ONE), 0);
    if (epilogue->has_residual)
        value = nb_region_apply(region, NB_ADD, type, value,
                                load_as(region, type, &step->residual, at, NB_ONE), 0);
    if (epilogue->activation)
        value = nb_region_apply(region, (nb_opcode)epilogue->activation, type, value, 0, 0);
    if (epilogue->clamps && epilogue->low != -INFINITY)
        value = with_number(region, NB_MAX, type, value, epilogue->low);
    if (epilogue->clamps && epilogue->high != INFINITY)
        value = with_number(region, NB_MIN, type, value, epilogue->high);
    return store(region, value, &step->result, at);
}

/* The input position that a tap reads for output position `at`. Narrows `inside` to where it does.
 */
static nb_expr tapped(const nb_step *step, int axis, nb_expr at, nb_expr tap, nb_expr *inside) {
    nb_pool *pool = step->pool;
    nb_expr stride = nb_expr_number(pool, step->is.stride[axis]);
    nb_expr shift = nb_expr_sub(pool, nb_expr_times(pool, tap, step->is.dilation[axis]),
                                step->is.padding[axis]);
    nb_expr position = nb_expr_add(pool, nb_expr_mul(pool, at, stride), shift);
    if (step->is.transposed) {
        nb_expr distance = nb_expr_sub(pool, at, shift);
        position = nb_expr_div(pool, distance, stride);
        *inside = nb_expr_min(pool, *inside,
                              nb_expr_equal(pool, nb_expr_mod(pool, distance, stride), NB_ZERO));
    }
    *inside = nb_expr_min(pool, *inside, nb_expr_within(pool, position, step->x.shape.d[2 + axis]));
    return position;
}

nb_status nb_step_generate(nb_step *step) {
    nb_pool *pool = step->pool;
    nb_region *region = &step->region;
    nb_expr at[NB_MAX_RANK] = {0}, x_at[NB_MAX_RANK] = {0}, w_at[NB_MAX_RANK] = {0},
            inside = NB_ONE;
    *region = (nb_region){.pool = pool};
    add_outer_axes(region, &step->result, nb_step_library_order(step), at);
    x_at[0] = at[0];
    if (step->kind == NB_STEP_MATMUL) {
        w_at[0] = at[0];
        x_at[1] = at[1];
        w_at[2] = at[2];
        x_at[2] = w_at[1] = nb_region_add_axis(region, step->x.shape.d[2], true);
    } else {
        for (int axis = 2; axis < step->x.shape.rank; axis++) {
            w_at[axis] = nb_region_add_axis(region, step->w.shape.d[axis], true);
            x_at[axis] = tapped(step, axis - 2, at[axis], w_at[axis], &inside);
        }
        nb_expr maps = nb_expr_div(pool, step->w.shape.d[0], nb_expr_number(pool, step->is.groups));
        nb_expr group = step->is.groups == 1 ? NB_ZERO : nb_expr_div(pool, at[1], maps);
        w_at[0] = at[1];
        w_at[1] = nb_region_add_axis(region, step->w.shape.d[1], true);
        x_at[1] = nb_expr_add(pool, nb_expr_mul(pool, group, step->w.shape.d[1]), w_at[1]);
    }
    nb_type type = nb_compute_type(step->x.type);
    int x = load_as(region, type, &step->x, x_at, inside);
    int w = load_as(region, type, &step->w, w_at, NB_ONE);
    int sum =
        nb_region_accumulate(region, NB_ADD, type, nb_region_apply(region, NB_MUL, type, x, w, 0));
    return finish(region, step, &step->is.epilogue, sum, at);
}

nb_status nb_step_finishing_region(const nb_step *step, const nb_view *sums,
                                   const nb_epilogue *rest, nb_region *region) {
    nb_expr at[NB_MAX_RANK] = {0};
    *region = (nb_region){.pool = step->pool};
    add_outer_axes(region, &step->result,
                   step->kind == NB_STEP_CONV ? order_in_memory(step->pool, &step->result)
                                              : nb_step_library_order(step),
                   at);
    return finish(region, step, rest,
                  load_as(region, nb_compute_type(step->x.type), sums, at, NB_ONE), at);
}

nb_status nb_copying_region(nb_pool *pool, const nb_view *from, const nb_view *to,
                            nb_region *region) {
    nb_expr at[NB_MAX_RANK] = {0};
    *region = (nb_region){.pool = pool};
    add_outer_axes(region, to, order_in_memory(pool, to), at);
    return store(region, load_as(region, nb_compute_type(from->type), from, at, NB_ONE), to, at);
}
