#include "targets/cuda/codegen/packed_scales.h"
#include "ir/step/generate.h"

/* The axis of w that counts output channels. */
static int channel_axis(const nb_step *step) {
    return step->kind == NB_STEP_CONV ? 0 : 2;
}

static bool is_constant_but_along(const nb_step *step, const nb_view *view, uint32_t axes) {
    return view->type && step->operands[view->slot].constant &&
           !(nb_shape_long_axes(&view->shape) & ~axes);
}

bool nb_step_can_pack_scales(const nb_step *step) {
    const nb_quantization *x = &step->x_quantization, *w = &step->w_quantization;
    if (!is_constant_but_along(step, &x->scales, 0) ||
        !is_constant_but_along(step, &w->scales, 1U << channel_axis(step)) ||
        step->x.type != step->w.type || w->zero_points.type || w->block ||
        !nb_fixed_extent(step, step->w.shape.d[channel_axis(step)]))
        return false;
    bool is_shared =
        step->kind == NB_STEP_CONV || step->w.shape.d[0] == NB_ONE || step->w.strides[0] == NB_ZERO;
    return !x->zero_points.type || (is_constant_but_along(step, &x->zero_points, 0) &&
                                    step->operands[step->w.slot].constant && is_shared);
}

static int load_first(nb_region *region, const nb_view *view) {
    return nb_load_view(region, NB_FLOAT32, view, (const nb_expr[NB_MAX_RANK]){0}, NB_ONE);
}

/* Adds the inner axes. */
static int load_offset(nb_region *region, const nb_step *step, nb_expr channel) {
    nb_expr at[NB_MAX_RANK] = {0};
    for (int axis = 1; axis < step->w.shape.rank; axis++)
        if (axis != channel_axis(step))
            at[axis] = nb_region_add_axis(region, step->w.shape.d[axis], true);
    at[channel_axis(step)] = channel;
    int weight = nb_load_centered(region, step, &step->w, &step->w_quantization, at, NB_ONE);
    int sum = nb_region_accumulate(region, NB_ADD, NB_FLOAT32, weight);
    int zero_point = load_first(region, &step->x_quantization.zero_points);
    return nb_region_apply(region, NB_MUL, NB_FLOAT32, sum,
                           nb_region_apply(region, NB_NEG, NB_FLOAT32, zero_point, 0, 0), 0);
}

static size_t vector_bytes(const nb_step *step) {
    size_t count = (size_t)nb_fixed_extent(step, step->w.shape.d[channel_axis(step)]);
    return nb_round_up(count * sizeof(float), NB_SLOT_ALIGNMENT);
}

nb_view nb_packed_vector(const nb_step *step, int number) {
    nb_expr start =
        nb_expr_number(step->pool, number * (int64_t)(vector_bytes(step) / sizeof(float)));
    return (nb_view){
        NB_PACKED_SLOT, NB_FLOAT32, {1, {step->w.shape.d[channel_axis(step)]}}, start, {NB_ONE}};
}

/* Stores `value` in a further vector. */
static nb_view add_vector(nb_region *region, const nb_step *step, int value, nb_expr channel) {
    nb_view view = nb_packed_vector(step, region->store_count);
    nb_store_view(region, value, &view, &channel);
    return view;
}

nb_status nb_packed_scales_make(nb_cuda_device *device, const nb_problem *problem,
                                const nb_view *divisor, nb_packed_scales *scales) {
    const nb_step *step = problem->step;
    nb_region region = {.pool = step->pool};
    nb_expr at[NB_MAX_RANK] = {0};
    nb_expr channel = nb_region_add_axis(&region, step->w.shape.d[channel_axis(step)], false);
    at[nb_step_channel_axis(step)] = channel;
    *scales = (nb_packed_scales){0};
    scales->factors = add_vector(&region, step, nb_load_sum_scale(&region, step, at), channel);
    if (step->x_quantization.zero_points.type)
        scales->offsets = add_vector(&region, step, load_offset(&region, step, channel), channel);
    if (divisor) {
        int one = nb_region_literal(&region, NB_FLOAT32, (nb_scalar){.real = 1});
        int inverse =
            nb_region_apply(&region, NB_DIV, NB_FLOAT32, one, load_first(&region, divisor), 0);
        scales->inverses = add_vector(&region, step, inverse, channel);
    }
    scales->size = (size_t)region.store_count * vector_bytes(step);
    nb_status status = nb_region_finish(&region);
    if (status == NB_OK)
        status = nb_region_call(device, problem, &region, &scales->call);
    nb_region_release(&region);
    return status;
}
