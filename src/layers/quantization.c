#include "ir/graph/quantize.h"
#include "ir/graph/small_types.h"
#include "layers/checks.h"
#include <inttypes.h>

static nb_value by_block(nb_graph *graph, nb_value values, const char *what, nb_shape shape,
                         int axis, int64_t block_size) {
    nb_expr_pool *pool = &graph->pool;
    nb_expr block = nb_expr_number(pool, block_size), at[NB_MAX_RANK] = {0};
    nb_shape blocks = shape;
    blocks.d[axis] = nb_expr_div_up(pool, shape.d[axis], block);
    nb_shape_variables(pool, &shape, at);
    at[axis] = nb_expr_div(pool, at[axis], block);
    return nb_check_rank(graph, values, what, shape.rank, shape.rank)
               ? nb_reindex(graph, nb_broadcast_to(graph, values, what, blocks), shape, at)
               : NULL;
}

/* The scale or zero point of each element of a tensor of `shape`, as `type`. */
static nb_value spread(nb_graph *graph, nb_value values, const char *what, nb_type type,
                       nb_shape shape, const nb_quantization_options *options) {
    values = nb_cast(graph, values, type);
    if (!values || nb_shape_fixed_volume(&graph->pool, &values->shape) == 1)
        return nb_reshape(graph, values, (nb_shape){0});
    int axis = nb_check_axis(graph, options->axis, shape.rank);
    if (axis < 0)
        return NULL;
    return options->block_size ? by_block(graph, values, what, shape, axis, options->block_size)
                               : nb_along_axis(graph, values, what, shape, axis);
}

static bool counts_in_whole_steps(nb_type type) {
    return nb_type_is_integer(type) || (nb_type_is_packed(type) && !nb_type_is_compact_float(type));
}

static nb_value lower_quantize(nb_graph *graph, nb_value x, nb_value scale, nb_value zero_point,
                               const nb_quantization_options *options) {
    nb_type type = options->type ? options->type : zero_point ? zero_point->type : NB_INT8;
    if ((!nb_type_is_integer(type) && !nb_type_is_compact(type)) ||
        (zero_point && zero_point->type != type))
        return NB_REFUSE(graph, "the result and the zero point need one integer or compact type");
    nb_type wide = nb_type_size(type) > 2 || x->type == NB_FLOAT64 ? NB_FLOAT64 : NB_FLOAT32;
    scale = spread(graph, scale, "the scale", wide, x->shape, options);
    if (zero_point)
        zero_point = spread(graph, zero_point, "the zero point", wide, x->shape, options);
    x = nb_cast(graph, x, wide);
    if (wide == NB_FLOAT32 && nb_type_is_quantized(type) &&
        (nb_type_is_integer(type) || !options->overflows))
        return nb_relabel(graph, nb_quantize(graph, x, scale, zero_point, type), type);
    nb_value steps = nb_div(graph, x, scale);
    if (counts_in_whole_steps(type))
        steps = nb_unary(graph, NB_ROUND, steps);
    if (zero_point)
        steps = nb_add(graph, steps, zero_point);
    if (counts_in_whole_steps(type) || !steps)
        return nb_saturated(graph, steps, type);
    return nb_cast_with_options(graph, steps, type,
                                &(nb_cast_options){.overflows = options->overflows});
}

static nb_value looked_up(nb_graph *graph, nb_value x, nb_value table, nb_type type) {
    if (x->type != NB_UINT4 || !nb_type_is_float(table->type) || table->shape.rank != 1 ||
        nb_shape_fixed_volume(&graph->pool, &table->shape) != 16)
        return NB_REFUSE(graph,
                         "a table has 16 floats for an input of uint4, but is %s%s for one of %s",
                         nb_type_name(table->type),
                         nb_shape_label(&graph->pool, &table->shape).text, nb_type_name(x->type));
    nb_value indices = nb_cast(graph, nb_relabel(graph, x, NB_UINT8), NB_INT64);
    return nb_gather(graph, nb_cast(graph, table, type), x->shape, (nb_expr[NB_MAX_RANK]){0}, 1,
                     &indices);
}

static nb_value lower_dequantize(nb_graph *graph, nb_value x, nb_value scale, nb_value zero_point,
                                 nb_value table, const nb_quantization_options *options) {
    nb_type usual = nb_type_is_compact(scale->type) ? NB_FLOAT32 : scale->type;
    nb_type type = options->type ? options->type : usual, wide = nb_compute_type(type);
    if (!nb_type_is_float(type))
        return NB_REFUSE(graph, "the result needs a floating-point type");
    bool is_real = zero_point && zero_point->type == scale->type && zero_point->type != x->type &&
                   nb_type_is_float(scale->type);
    if (zero_point && (is_real || nb_check_same_type(graph, x, zero_point)))
        zero_point = spread(graph, zero_point, "the zero point", wide, x->shape, options);
    scale = spread(graph, scale, "the scale", wide, x->shape, options);
    if (wide == NB_FLOAT32 && nb_type_is_quantized(x->type) && !is_real && !table) {
        nb_value quantized = nb_relabel(graph, x, nb_storage_type(x->type));
        return nb_cast(graph, nb_dequantize(graph, quantized, scale, zero_point, x->type), type);
    }
    nb_value steps = table ? looked_up(graph, x, table, wide) : nb_cast(graph, x, wide);
    if (zero_point)
        steps = nb_sub(graph, steps, zero_point);
    return nb_cast(graph, nb_mul(graph, steps, scale), type);
}

/* The largest magnitude in each block, or in all of x. */
static nb_value peaks_of(nb_graph *graph, nb_value x, const nb_quantization_options *options) {
    nb_expr_pool *pool = &graph->pool;
    int rank = x->shape.rank;
    nb_value magnitudes = nb_unary(graph, NB_ABS, nb_widened(graph, x));
    if (!options->block_size)
        return nb_squeeze(graph, nb_reduce(graph, NB_MAX, magnitudes, (1U << rank) - 1),
                          (1U << rank) - 1);
    int axis = nb_check_axis(graph, options->axis, rank);
    if (axis < 0 || !nb_check_rank(graph, x, "the input", 1, NB_MAX_RANK - 1))
        return NULL;
    nb_shape blocks = x->shape;
    nb_expr at[NB_MAX_RANK] = {0}, size = nb_expr_number(pool, options->block_size);
    blocks.d[axis] = nb_expr_div_up(pool, x->shape.d[axis], size);
    blocks.d[blocks.rank++] = size;
    nb_shape_variables(pool, &blocks, at);
    at[axis] = nb_expr_add(pool, nb_expr_mul(pool, at[axis], size), at[rank]);
    magnitudes = nb_reindex_masked(graph, magnitudes, blocks, at,
                                   nb_expr_less(pool, at[axis], x->shape.d[axis]), (nb_scalar){0});
    return nb_squeeze(graph, nb_reduce(graph, NB_MAX, magnitudes, 1U << rank), 1U << rank);
}

static nb_value find_scales(nb_graph *graph, nb_value x, nb_type scale_type,
                            const nb_quantization_options *options) {
    if (!nb_type_is_float(nb_expanded_type(scale_type)))
        return NB_REFUSE(graph, "the scales need a floating-point type");
    nb_type type = options->type ? options->type : NB_INT8;
    double largest = nb_scalar_to_double(type, nb_scalar_of(type, 0x1p127));
    nb_value scales = nb_cast(
        graph, nb_with_number(graph, NB_DIV, peaks_of(graph, x, options), largest), scale_type);
    nb_value is_zero = nb_with_number(graph, NB_EQUAL, nb_cast(graph, scales, NB_FLOAT32), 0);
    return nb_select(graph, is_zero, nb_full_like(graph, scales, 1), scales);
}

static bool check_options(nb_graph *graph, const nb_quantization_options *options, bool quantizes) {
    if (quantizes && options->table)
        NB_REFUSE(graph, "a table is only for dequantizing");
    if (options->block_size < 0 || options->block_size > INT32_MAX)
        NB_REFUSE(graph, "a block cannot have %" PRId64 " elements", options->block_size);
    return nb_layer_check(graph, NB_CHECK_RESERVED(options));
}

static const nb_quantization_options usual_options;

nb_tensor *nb_network_add_dynamic_quantize(nb_network *network, nb_tensor *input,
                                           nb_type scale_type, nb_tensor **scales,
                                           const nb_quantization_options *options) {
    options = options ? options : &usual_options;
    nb_graph *graph = nb_layer_begin(network, "dynamic_quantize");
    nb_value x = nb_layer_operand(network, input, "the input");
    bool ok = x && check_options(graph, options, true) && nb_check_floats(graph, x, "the input");
    nb_value found = ok ? find_scales(graph, x, scale_type, options) : NULL;
    nb_tensor *further = nb_layer_output(network, found);
    nb_tensor *result =
        nb_layer_end(network, found ? lower_quantize(graph, x, found, NULL, options) : NULL);
    if (scales)
        *scales = result ? further : NULL;
    return result;
}

static nb_tensor *add(nb_network *network, bool quantizes, nb_tensor *input, nb_tensor *scale,
                      nb_tensor *zero_point, const nb_quantization_options *options) {
    options = options ? options : &usual_options;
    nb_graph *graph = nb_layer_begin(network, quantizes ? "quantize" : "dequantize");
    nb_value x = nb_layer_operand(network, input, "the input");
    nb_value step = nb_layer_operand(network, scale, "the scale");
    nb_value zero = nb_layer_optional(network, zero_point, "the zero point");
    nb_value table = nb_layer_optional(network, options->table, "the table");
    if (!x || !step || !check_options(graph, options, quantizes) ||
        !nb_check_numbers(graph, x, "the input") ||
        !(nb_type_is_compact(step->type) || nb_check_floats(graph, step, "the scale")))
        return nb_layer_end(network, NULL);
    return nb_layer_end(network, quantizes
                                     ? lower_quantize(graph, x, step, zero, options)
                                     : lower_dequantize(graph, x, step, zero, table, options));
}

nb_tensor *nb_network_add_quantize(nb_network *network, nb_tensor *input, nb_tensor *scale,
                                   nb_tensor *zero_point, const nb_quantization_options *options) {
    return add(network, true, input, scale, zero_point, options);
}

nb_tensor *nb_network_add_dequantize(nb_network *network, nb_tensor *input, nb_tensor *scale,
                                     nb_tensor *zero_point,
                                     const nb_quantization_options *options) {
    return add(network, false, input, scale, zero_point, options);
}

static nb_value lower_unpack(nb_graph *graph, nb_value bytes, nb_type type) {
    if (bytes->type != NB_UINT8 || !nb_type_is_packed(type) || nb_type_straddles_bytes(type))
        return NB_REFUSE(graph, "it takes uint8 to a type of 4 or 2 bits, not %s to %s",
                         nb_type_name(bytes->type),
                         nb_type_size(type) ? nb_type_name(type) : "an unknown one");
    if (!nb_check_rank(graph, bytes, "the input", 1, NB_MAX_RANK))
        return NULL;
    nb_shape shape = bytes->shape, flat = {1, {nb_shape_volume(&graph->pool, &shape)}};
    nb_expr *last = &shape.d[shape.rank - 1];
    *last = nb_expr_times(&graph->pool, *last, 8 / nb_type_bits(type));
    return nb_relabel(graph, nb_unpack(graph, nb_reshape(graph, bytes, flat), type, shape), type);
}

nb_tensor *nb_network_add_unpack(nb_network *network, nb_tensor *bytes, nb_type type) {
    nb_graph *graph = nb_layer_begin(network, "unpack");
    nb_value x = nb_layer_operand(network, bytes, "the input");
    return nb_layer_end(network, x ? lower_unpack(graph, x, type) : NULL);
}
