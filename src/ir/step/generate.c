#include "ir/step/generate.h"
#include "base/small_types.h"

void nb_region_over(nb_expr_pool *pool, const nb_shape *shape, nb_order order, nb_region *region,
                    nb_expr *at) {
    *region = (nb_region){.pool = pool};
    for (int place = 0; place < shape->rank; place++)
        at[order.axis[place]] = nb_region_add_axis(region, shape->d[order.axis[place]], false);
}

nb_order nb_step_result_order(const nb_step *step) {
    nb_view result;
    return nb_epilogue_store_view(step, 0, &result) ? nb_view_order(step->pool, &result)
                                                    : nb_step_library_order(step);
}

int nb_load_view(nb_region *region, nb_type type, const nb_view *view, const nb_expr *at,
                 nb_expr guard) {
    int value = nb_region_load(region, nb_storage_type(view->type), view->slot,
                               nb_view_address(region->pool, view, at), guard);
    return nb_region_apply(region, NB_CAST, nb_storage_type(type), value, 0, 0);
}

void nb_store_view(nb_region *region, int value, const nb_view *view, const nb_expr *at) {
    nb_region_store(region, value, nb_storage_type(view->type), view->slot,
                    nb_view_address(region->pool, view, at));
}

void nb_append_epilogue(nb_region *region, const nb_step *step, int instruction, int value,
                        const nb_expr *at) {
    nb_expr axes[NB_MAX_AXES] = {0};
    memcpy(axes, at, (size_t)step->shape.rank * sizeof *at);
    nb_splice splice = nb_splice_begin(&step->epilogue, axes, NULL);
    splice.values[instruction] = value;
    for (int i = 0; i < step->epilogue.store_count; i++)
        nb_splice_store(&splice, region, i);
}

/* ---- Quantized factors ---- */

/* The scale or the zero point of the factor's element at `at`. */
static int load_parameter(nb_region *region, const nb_quantization *quantization,
                          const nb_view *parameters, const nb_expr *at, nb_expr inside) {
    nb_expr own[NB_MAX_RANK] = {0};
    for (int axis = 0; axis < parameters->shape.rank; axis++)
        own[axis] = parameters->shape.d[axis] == NB_ONE ? NB_ZERO : at[axis];
    if (quantization->block)
        own[quantization->block_axis] =
            nb_expr_div(region->pool, own[quantization->block_axis],
                        nb_expr_number(region->pool, quantization->block));
    return nb_load_view(region, NB_FLOAT32, parameters, own,
                        nb_shape_long_axes(&parameters->shape) ? inside : NB_ONE);
}

static int number(nb_region *region, double value) {
    return nb_region_literal(region, NB_FLOAT32, (nb_scalar){.real = value});
}

int nb_load_centered(nb_region *region, const nb_step *step, const nb_view *factor,
                     const nb_quantization *quantization, const nb_expr *at, nb_expr inside) {
    if (!quantization->scales.type)
        return nb_load_view(region, nb_step_accumulator_type(step), factor, at, inside);
    bool has_zero_points = quantization->zero_points.type;
    int element = nb_load_view(region, factor->type, factor, at, inside);
    int zero_point = has_zero_points ? load_parameter(region, quantization,
                                                      &quantization->zero_points, at, inside)
                                     : number(region, 0);
    int value =
        nb_region_apply(region, factor->type == NB_INT8 ? NB_DEQUANTIZE : NB_DEQUANTIZE_E4M3,
                        NB_FLOAT32, element, number(region, 1), zero_point);
    if (!has_zero_points || inside == NB_ONE)
        return value;
    int is_inside = nb_region_position(region, NB_BOOL, inside);
    return nb_region_apply(region, NB_SELECT, NB_FLOAT32, is_inside, value, number(region, 0));
}

bool nb_step_scales_sums(const nb_step *step) {
    bool is_matmul = step->kind == NB_STEP_MATMUL;
    uint32_t x_summed = is_matmul ? 1U << 2 : ~1U, w_summed = is_matmul ? 1U << 1 : ~1U;
    return !(nb_shape_long_axes(&step->x_quantization.scales.shape) & x_summed) &&
           !(nb_shape_long_axes(&step->w_quantization.scales.shape) & w_summed);
}

/* `value` times a factor's scale, if it has one. A `value` of -1 stands for 1. */
static int scaled(nb_region *region, int value, const nb_quantization *quantization,
                  const nb_expr *at, nb_expr inside) {
    if (!quantization->scales.type)
        return value;
    int scale = load_parameter(region, quantization, &quantization->scales, at, inside);
    return value < 0 ? scale : nb_region_apply(region, NB_MUL, NB_FLOAT32, value, scale, 0);
}

int nb_load_sum_scale(nb_region *region, const nb_step *step, const nb_expr *at) {
    const nb_expr channel[NB_MAX_RANK] = {at[1]};
    return scaled(region, scaled(region, -1, &step->x_quantization, at, NB_ONE),
                  &step->w_quantization, step->kind == NB_STEP_CONV ? channel : at, NB_ONE);
}

/* ---- Weights as codes ---- */

static int with_byte(nb_region *region, nb_opcode code, int value, int byte) {
    int literal = nb_region_literal(region, NB_UINT8, (nb_scalar){.integer = byte});
    return nb_region_apply(region, code, nb_opcode_result(code, NB_UINT8), value, literal, 0);
}

static int widened(nb_region *region, int value) {
    return nb_region_apply(region, NB_CAST, NB_FLOAT32, value, 0, 0);
}

/* A choice for each bit of the code, since an index that depends on data cannot be spliced. */
static int look_up(nb_region *region, const int *table, int count, int code) {
    if (count == 1)
        return *table;
    int half = count / 2;
    int is_clear = with_byte(region, NB_EQUAL, with_byte(region, NB_AND, code, half), 0);
    int lower = look_up(region, table, half, code);
    int upper = look_up(region, table + half, half, code);
    return nb_region_apply(region, NB_SELECT, NB_FLOAT32, is_clear, lower, upper);
}

int nb_decode_weight(nb_region *region, const nb_code_values *values, nb_expr k) {
    nb_expr_pool *pool = region->pool;
    int bits = values->bits, code = values->byte, value;
    if (bits < 8) {
        nb_expr place = nb_expr_mod(pool, k, nb_expr_number(pool, 8 / bits));
        int shift = nb_region_position(region, NB_UINT8, nb_expr_times(pool, place, bits));
        code = nb_region_apply(region, NB_SHIFT_RIGHT, NB_UINT8, code, shift, 0);
        code = with_byte(region, NB_AND, code, (1 << bits) - 1);
    }
    if (values->has_table) {
        value = look_up(region, values->table, NB_COUNT(values->table), code);
    } else {
        value = widened(region, code);
        value = nb_region_apply(region, NB_SUB, NB_FLOAT32, value,
                                widened(region, values->zero_point), 0);
    }
    return nb_region_apply(region, NB_MUL, NB_FLOAT32, value, widened(region, values->scale), 0);
}

/* Of a view [1, along K, N], where `run` neighbours share an element. */
static int load_for_weight(nb_region *region, const nb_view *view, int64_t run, nb_expr k,
                           nb_expr n) {
    nb_expr place = nb_expr_div(region->pool, k, nb_expr_number(region->pool, run));
    return nb_load_view(region, view->type, view, (nb_expr[NB_MAX_RANK]){NB_ZERO, place, n},
                        NB_ONE);
}

int nb_load_coded_weight(nb_region *region, const nb_step *step, nb_expr k, nb_expr n) {
    const nb_weight_codes *codes = &step->codes;
    nb_code_values values = {codes->bits, .has_table = codes->table.type != NB_TYPE_NONE};
    values.byte = load_for_weight(region, &step->w, 8 / codes->bits, k, n);
    values.scale = load_for_weight(region, &codes->scales, codes->block, k, n);
    for (int i = 0; values.has_table && i < (int)NB_COUNT(values.table); i++)
        values.table[i] =
            nb_load_view(region, NB_FLOAT32, &codes->table,
                         (nb_expr[NB_MAX_RANK]){nb_expr_number(region->pool, i)}, NB_ONE);
    if (!values.has_table)
        values.zero_point = codes->zero_points.type
                                ? load_for_weight(region, &codes->zero_points, codes->block, k, n)
                                : number(region, codes->zero_point);
    return nb_decode_weight(region, &values, k);
}

/* ---- Whole steps ---- */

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

/* Adds the inner axes, and gives the sum along them. */
static int sum_products(nb_region *region, const nb_step *step, const nb_expr *at) {
    nb_expr_pool *pool = step->pool;
    nb_expr x_at[NB_MAX_RANK] = {at[0]}, w_at[NB_MAX_RANK] = {0}, inside = NB_ONE;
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
        int64_t groups = step->attributes.groups;
        nb_expr per_group = nb_expr_div(pool, step->w.shape.d[0], nb_expr_number(pool, groups));
        nb_expr group = groups == 1 ? NB_ZERO : nb_expr_div(pool, at[1], per_group);
        w_at[0] = at[1];
        w_at[1] = nb_region_add_axis(region, step->w.shape.d[1], true);
        x_at[1] = nb_expr_add(pool, nb_expr_mul(pool, group, step->w.shape.d[1]), w_at[1]);
    }
    /* An address without the summed axes is read ahead of the sum, even if that has no terms. */
    nb_expr has_terms = NB_ONE;
    for (int axis = region->outer_count; axis < region->axis_count; axis++)
        has_terms =
            nb_expr_min(pool, has_terms, nb_expr_less(pool, NB_ZERO, region->extents[axis]));
    inside = nb_expr_min(pool, inside, has_terms);
    nb_type type = nb_step_accumulator_type(step);
    int x = nb_load_centered(region, step, &step->x, &step->x_quantization, x_at, inside);
    int w = nb_step_has_codes(step)
                ? nb_load_coded_weight(region, step, w_at[1], w_at[2])
                : nb_load_centered(region, step, &step->w, &step->w_quantization, w_at, has_terms);
    if (!nb_step_scales_sums(step)) {
        x = scaled(region, x, &step->x_quantization, x_at, inside);
        w = scaled(region, w, &step->w_quantization, w_at, has_terms);
    }
    int sum =
        nb_region_accumulate(region, NB_ADD, type, nb_region_apply(region, NB_MUL, type, x, w, 0));
    return nb_step_is_quantized(step) && nb_step_scales_sums(step)
               ? nb_region_apply(region, NB_MUL, type, sum, nb_load_sum_scale(region, step, at), 0)
               : sum;
}

nb_status nb_step_generate(nb_step *step) {
    nb_expr at[NB_MAX_RANK] = {0};
    nb_region_release(&step->region);
    NB_TRY(step->pool->failed ? NB_NO_MEMORY : NB_OK);
    step->epilogue_label = (nb_label){""};
    nb_epilogue_label(step, &step->epilogue_label);
    nb_region_over(step->pool, &step->shape, nb_step_library_order(step), &step->region, at);
    nb_append_epilogue(&step->region, step, 0, sum_products(&step->region, step, at), at);
    return nb_region_finish(&step->region);
}

/* ---- Parts of steps ---- */

nb_status nb_finishing_region(const nb_step *step, int instruction, const nb_view *given,
                              nb_region *region) {
    nb_expr at[NB_MAX_RANK] = {0};
    nb_type type = nb_compute_type(step->epilogue.instructions.items[instruction].type);
    nb_region_over(step->pool, &step->shape, nb_step_result_order(step), region, at);
    nb_append_epilogue(region, step, instruction, nb_load_view(region, type, given, at, NB_ONE),
                       at);
    return nb_region_finish(region);
}

nb_status nb_copying_region(nb_expr_pool *pool, const nb_view *from, const nb_view *to,
                            nb_region *region) {
    nb_expr at[NB_MAX_RANK] = {0};
    nb_region_over(pool, &to->shape, nb_view_order(pool, to), region, at);
    nb_store_view(region, nb_load_view(region, nb_compute_type(from->type), from, at, NB_ONE), to,
                  at);
    return nb_region_finish(region);
}
