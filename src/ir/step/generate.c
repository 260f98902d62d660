/* Library steps, and their parts, as regions. These define what a tactic has to compute. */
#include "ir/step/step.h"
#include <math.h>

/* Adds an outer axis for each axis of `view`, in `order`. */
static void add_outer_axes(nb_region *region, const nb_view *view, nb_order order, nb_expr *at) {
    for (int place = 0; place < view->shape.rank; place++)
        at[order.axis[place]] = nb_region_add_axis(region, view->shape.d[order.axis[place]], false);
}

static nb_order order_in_memory(nb_expr_pool *pool, const nb_view *view) {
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

/* ---- Codes ---- */

/* The type that a step's epilogue is computed in. */
static nb_type real_type(const nb_step *step) {
    return step->attributes.epilogue.quantized.operands ? NB_FLOAT32
                                                        : nb_compute_type(step->x.type);
}

static int load_scale(nb_region *region, const nb_step *step, int position, nb_expr index) {
    nb_expr at[NB_MAX_RANK] = {nb_expr_plus(region->pool, index, position)};
    return load_as(region, NB_FLOAT32, &step->scales, at, NB_ONE);
}

static int quantize(nb_region *region, const nb_step *step, int64_t quantized, int group,
                    int value) {
    nb_opcode code = quantized == NB_INT8 ? NB_QUANTIZE : NB_QUANTIZE_E4M3;
    int scale = load_scale(region, step, group + NB_SCALE, NB_ZERO);
    return nb_region_apply(region, code, nb_opcode_result(code, NB_FLOAT32), value, scale,
                           load_scale(region, step, group + NB_ZERO_POINT, NB_ZERO));
}

static int dequantize_with(nb_region *region, int64_t quantized, int value, int scale,
                           int zero_point) {
    return nb_region_apply(region, quantized == NB_INT8 ? NB_DEQUANTIZE : NB_DEQUANTIZE_E4M3,
                           NB_FLOAT32, value, scale, zero_point);
}

static int dequantize(nb_region *region, const nb_step *step, int64_t quantized, int group,
                      int value) {
    int scale = load_scale(region, step, group + NB_SCALE, NB_ZERO);
    return dequantize_with(region, quantized, value, scale,
                           load_scale(region, step, group + NB_ZERO_POINT, NB_ZERO));
}

/* An element of x or w, less its zero point if it is a code; 0 unless `inside`. */
static int load_operand(nb_region *region, const nb_step *step, const nb_view *view,
                        const nb_expr *at, nb_expr inside) {
    const nb_quantization *quantized = &step->attributes.epilogue.quantized;
    if (!quantized->operands)
        return load_as(region, real_type(step), view, at, inside);
    int zero = nb_region_literal(region, NB_FLOAT32, (nb_scalar){.real = 0}), zero_point = zero;
    int code = load_as(region, view->type, view, at, inside);
    int scale = nb_region_literal(region, NB_FLOAT32, (nb_scalar){.real = 1});
    if (view == &step->x && quantized->has_zero_point)
        zero_point = load_scale(region, step, NB_X_SCALE + NB_ZERO_POINT, NB_ZERO);
    int value = dequantize_with(region, quantized->operands, code, scale, zero_point);
    if (zero_point == zero || inside == NB_ONE)
        return value;
    return nb_region_apply(region, NB_SELECT, NB_FLOAT32,
                           nb_region_position(region, NB_BOOL, inside), value, zero);
}

/* ---- Whole steps ---- */

static nb_status finish(nb_region *region, const nb_step *step, const nb_epilogue *epilogue,
                        int value, const nb_expr *at) {
    nb_type type = real_type(step);
    const nb_quantization *quantized = &epilogue->quantized;
    int axis = step->kind == NB_STEP_CONV ? 1 : 2;
    const nb_expr *channel = &at[axis];
    if (quantized->has_zero_point) {
        nb_expr offset = nb_expr_add(region->pool, step->result.shape.d[axis], *channel);
        value = nb_region_apply(region, NB_ADD, type, value,
                                load_scale(region, step, NB_FACTORS, offset), 0);
    }
    if (quantized->operands)
        value = nb_region_apply(
            region, NB_MUL, type, value,
            load_scale(region, step, NB_FACTORS, quantized->has_one_factor ? NB_ZERO : *channel),
            0);
    if (epilogue->has_bias)
        value = nb_region_apply(region, NB_ADD, type, value,
                                load_as(region, type, &step->bias, channel, NB_ONE), 0);
    if (quantized->sums)
        value = dequantize(region, step, quantized->sums, NB_ROUNDED_SUM_SCALE,
                           quantize(region, step, quantized->sums, NB_SUM_SCALE, value));
    if (epilogue->has_residual) {
        int residual = load_as(region, quantized->residual ? step->residual.type : type,
                               &step->residual, at, NB_ONE);
        if (quantized->residual)
            residual = dequantize(region, step, quantized->residual, NB_RESIDUAL_SCALE, residual);
        value = nb_region_apply(region, NB_ADD, type, value, residual, 0);
    }
    if (epilogue->activation)
        value = nb_region_apply(region, (nb_opcode)epilogue->activation, type, value, 0, 0);
    if (epilogue->clamps && epilogue->low != -INFINITY)
        value = with_number(region, NB_MAX, type, value, epilogue->low);
    if (epilogue->clamps && epilogue->high != INFINITY)
        value = with_number(region, NB_MIN, type, value, epilogue->high);
    if (quantized->result)
        value = quantize(region, step, quantized->result, NB_RESULT_SCALE, value);
    return store(region, value, &step->result, at);
}

/* A step's epilogue, for sums of operands that have lost their zero point. */
static nb_epilogue without_offsets(const nb_step *step) {
    nb_epilogue epilogue = step->attributes.epilogue;
    epilogue.quantized.has_zero_point = 0;
    return epilogue;
}

/* The input position that a tap reads for output position `at`. Narrows `inside` to where it does.
 */
static nb_expr tapped(const nb_step *step, int axis, nb_expr at, nb_expr tap, nb_expr *inside) {
    nb_expr_pool *pool = step->pool;
    nb_expr stride = nb_expr_number(pool, step->attributes.stride[axis]);
    nb_expr shift = nb_expr_sub(pool, nb_expr_times(pool, tap, step->attributes.dilation[axis]),
                                step->attributes.padding[axis]);
    nb_expr position = nb_expr_add(pool, nb_expr_mul(pool, at, stride), shift);
    if (step->attributes.transposed) {
        nb_expr distance = nb_expr_sub(pool, at, shift);
        position = nb_expr_div(pool, distance, stride);
        *inside = nb_expr_min(pool, *inside,
                              nb_expr_equal(pool, nb_expr_mod(pool, distance, stride), NB_ZERO));
    }
    *inside = nb_expr_min(pool, *inside, nb_expr_within(pool, position, step->x.shape.d[2 + axis]));
    return position;
}

nb_status nb_step_generate(nb_step *step) {
    nb_expr_pool *pool = step->pool;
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
        nb_expr maps =
            nb_expr_div(pool, step->w.shape.d[0], nb_expr_number(pool, step->attributes.groups));
        nb_expr group = step->attributes.groups == 1 ? NB_ZERO : nb_expr_div(pool, at[1], maps);
        w_at[0] = at[1];
        w_at[1] = nb_region_add_axis(region, step->w.shape.d[1], true);
        x_at[1] = nb_expr_add(pool, nb_expr_mul(pool, group, step->w.shape.d[1]), w_at[1]);
    }
    nb_type type = real_type(step);
    int x = load_operand(region, step, &step->x, x_at, inside);
    int w = load_operand(region, step, &step->w, w_at, NB_ONE);
    int sum =
        nb_region_accumulate(region, NB_ADD, type, nb_region_apply(region, NB_MUL, type, x, w, 0));
    nb_epilogue epilogue = without_offsets(step);
    return finish(region, step, &epilogue, sum, at);
}

/* ---- Parts of steps ---- */

nb_status nb_step_finishing_region(const nb_step *step, const nb_view *sums,
                                   const nb_epilogue *rest, nb_region *region) {
    nb_expr at[NB_MAX_RANK] = {0};
    *region = (nb_region){.pool = step->pool};
    add_outer_axes(region, &step->result,
                   step->kind == NB_STEP_CONV ? order_in_memory(step->pool, &step->result)
                                              : nb_step_library_order(step),
                   at);
    return finish(region, step, rest, load_as(region, real_type(step), sums, at, NB_ONE), at);
}

nb_status nb_step_widening_regions(const nb_step *step, const nb_view *x, const nb_view *w,
                                   const nb_view *sums, nb_region regions[3]) {
    for (int i = 0; i < 2; i++) {
        const nb_view *to = i ? w : x;
        nb_expr at[NB_MAX_RANK] = {0};
        regions[i] = (nb_region){.pool = step->pool};
        add_outer_axes(&regions[i], to, order_in_memory(step->pool, to), at);
        int value = load_operand(&regions[i], step, i ? &step->w : &step->x, at, NB_ONE);
        NB_TRY(store(&regions[i], value, to, at));
    }
    nb_epilogue epilogue = without_offsets(step);
    return nb_step_finishing_region(step, sums, &epilogue, &regions[2]);
}

nb_status nb_copying_region(nb_expr_pool *pool, const nb_view *from, const nb_view *to,
                            nb_region *region) {
    nb_expr at[NB_MAX_RANK] = {0};
    *region = (nb_region){.pool = pool};
    add_outer_axes(region, to, order_in_memory(pool, to), at);
    return store(region, load_as(region, nb_compute_type(from->type), from, at, NB_ONE), to, at);
}
