/* A product's generated form as format version 1 had it, to the order of its instructions. */
#include "tuning/first_format.h"
#include <math.h>

static nb_expr address_of(nb_expr_pool *pool, const nb_view *view, const nb_expr *at) {
    nb_expr address = view->offset;
    for (int axis = 0; axis < view->shape.rank; axis++)
        address = nb_expr_add(pool, address, nb_expr_mul(pool, at[axis], view->strides[axis]));
    return address;
}

static int load(nb_region *region, nb_type type, const nb_view *view, const nb_expr *at,
                nb_expr guard) {
    int value =
        nb_region_load(region, view->type, view->slot, address_of(region->pool, view, at), guard);
    return nb_region_apply(region, NB_CAST, type, value, 0, 0);
}

static int number(nb_region *region, nb_type type, double value) {
    return nb_region_literal(region, type, nb_scalar_of(type, value));
}

static nb_type real_type(const nb_first_step *step) {
    return step->epilogue.factors ? NB_FLOAT32 : nb_compute_type(step->x.type);
}

/* ---- Quantized values ---- */

static int load_scale(nb_first_step *step, int position, nb_expr index) {
    nb_expr at = nb_expr_plus(step->region.pool, index, position);
    return load(&step->region, NB_FLOAT32, &step->scales, &at, NB_ONE);
}

static int apply_group(nb_first_step *step, nb_opcode code, int group, int value) {
    int scale = load_scale(step, group + NB_FIRST_SCALE, NB_ZERO);
    int zero_point = load_scale(step, group + NB_FIRST_ZERO_POINT, NB_ZERO);
    nb_type type = nb_opcode_quantizes(code) ? nb_opcode_result(code, NB_FLOAT32) : NB_FLOAT32;
    return nb_region_apply(&step->region, code, type, value, scale, zero_point);
}

static nb_opcode quantizing(nb_type type) {
    return type == NB_INT8 ? NB_QUANTIZE : NB_QUANTIZE_E4M3;
}

static nb_opcode dequantizing(nb_type type) {
    return type == NB_INT8 ? NB_DEQUANTIZE : NB_DEQUANTIZE_E4M3;
}

/* ---- Sums ---- */

static int load_factor(nb_first_step *step, const nb_view *view, const nb_expr *at,
                       nb_expr inside) {
    nb_region *region = &step->region;
    if (!step->epilogue.factors)
        return load(region, real_type(step), view, at, inside);
    int zero = number(region, NB_FLOAT32, 0), zero_point = zero;
    int element = load(region, view->type, view, at, inside);
    int one = number(region, NB_FLOAT32, 1);
    if (view == &step->x && step->epilogue.has_zero_point)
        zero_point = load_scale(step, NB_FIRST_X_GROUP + NB_FIRST_ZERO_POINT, NB_ZERO);
    int value = nb_region_apply(region, dequantizing(step->epilogue.factors), NB_FLOAT32, element,
                                one, zero_point);
    if (zero_point == zero || inside == NB_ONE)
        return value;
    int is_inside = nb_region_position(region, NB_BOOL, inside);
    return nb_region_apply(region, NB_SELECT, NB_FLOAT32, is_inside, value, zero);
}

static nb_expr tapped(const nb_step *conv, int axis, nb_expr at, nb_expr tap, nb_expr *inside) {
    nb_expr_pool *pool = conv->pool;
    nb_expr stride = nb_expr_number(pool, conv->attributes.stride[axis]);
    nb_expr shift = nb_expr_sub(pool, nb_expr_times(pool, tap, conv->attributes.dilation[axis]),
                                conv->attributes.padding[axis]);
    nb_expr position = nb_expr_add(pool, nb_expr_mul(pool, at, stride), shift);
    if (conv->attributes.transposed) {
        nb_expr distance = nb_expr_sub(pool, at, shift);
        position = nb_expr_div(pool, distance, stride);
        *inside = nb_expr_min(pool, *inside,
                              nb_expr_equal(pool, nb_expr_mod(pool, distance, stride), NB_ZERO));
    }
    *inside = nb_expr_min(pool, *inside, nb_expr_within(pool, position, conv->x.shape.d[2 + axis]));
    return position;
}

static int sum_products(nb_first_step *step, const nb_expr *at) {
    const nb_step *today = step->today;
    nb_region *region = &step->region;
    nb_expr_pool *pool = region->pool;
    const nb_expr *w = step->w.shape.d;
    nb_expr x_at[NB_MAX_RANK] = {at[0], at[1]}, w_at[NB_MAX_RANK] = {at[0], 0, at[2]},
            inside = NB_ONE;
    if (today->kind == NB_STEP_MATMUL) {
        x_at[2] = w_at[1] = nb_region_add_axis(region, step->x.shape.d[2], true);
    } else {
        for (int axis = 2; axis < step->x.shape.rank; axis++) {
            w_at[axis] = nb_region_add_axis(region, w[axis], true);
            x_at[axis] = tapped(today, axis - 2, at[axis], w_at[axis], &inside);
        }
        int64_t groups = today->attributes.groups;
        nb_expr per_group = nb_expr_div(pool, w[0], nb_expr_number(pool, groups));
        nb_expr group = groups == 1 ? NB_ZERO : nb_expr_div(pool, at[1], per_group);
        w_at[0] = at[1];
        w_at[1] = nb_region_add_axis(region, w[1], true);
        x_at[1] = nb_expr_add(pool, nb_expr_mul(pool, group, w[1]), w_at[1]);
    }
    nb_type type = real_type(step);
    int first = load_factor(step, &step->x, x_at, inside);
    int second = load_factor(step, &step->w, w_at, NB_ONE);
    return nb_region_accumulate(region, NB_ADD, type,
                                nb_region_apply(region, NB_MUL, type, first, second, 0));
}

/* ---- What follows them ---- */

static int apply(nb_first_step *step, nb_opcode code, int value, int other) {
    return nb_region_apply(&step->region, code, real_type(step), value, other, 0);
}

static int load_residual(nb_first_step *step, const nb_expr *at) {
    nb_type quantized = step->epilogue.residual;
    int value = load(&step->region, quantized ? step->residual.type : real_type(step),
                     &step->residual, at, NB_ONE);
    return quantized ? apply_group(step, dequantizing(quantized), NB_FIRST_RESIDUAL_GROUP, value)
                     : value;
}

static int finish(nb_first_step *step, int value, const nb_expr *at) {
    const nb_first_epilogue *e = &step->epilogue;
    nb_region *region = &step->region;
    nb_type type = real_type(step);
    const nb_expr *channel = &at[nb_step_channel_axis(step->today)];
    if (e->factors)
        value = apply(step, NB_MUL, value,
                      load_scale(step, NB_FIRST_FACTORS, e->has_one_factor ? NB_ZERO : *channel));
    if (step->bias.type)
        value = apply(step, NB_ADD, value, load(region, type, &step->bias, channel, NB_ONE));
    if (e->rounded_sums) {
        value = apply_group(step, quantizing(e->rounded_sums), NB_FIRST_SUM_GROUP, value);
        value = apply_group(step, dequantizing(e->rounded_sums), NB_FIRST_ROUNDED_SUM_GROUP, value);
    }
    if (step->residual.type)
        value = apply(step, NB_ADD, value, load_residual(step, at));
    if (e->activation)
        value = apply(step, e->activation, value, 0);
    if (e->low != -INFINITY)
        value = apply(step, NB_MAX, value, number(region, type, e->low));
    if (e->high != INFINITY)
        value = apply(step, NB_MIN, value, number(region, type, e->high));
    return e->result ? apply_group(step, quantizing(e->result), NB_FIRST_RESULT_GROUP, value)
                     : value;
}

nb_status nb_first_step_generate(nb_first_step *step) {
    nb_region *region = &step->region;
    const nb_view *result = &step->result;
    nb_order order = nb_step_library_order(step->today);
    nb_expr at[NB_MAX_RANK] = {0};
    *region = (nb_region){.pool = step->today->pool};
    for (int place = 0; place < result->shape.rank; place++)
        at[order.axis[place]] =
            nb_region_add_axis(region, result->shape.d[order.axis[place]], false);
    int value = finish(step, sum_products(step, at), at);
    nb_region_store(region, value, result->type, result->slot,
                    address_of(region->pool, result, at));
    return nb_region_finish(region);
}
