/* Linear quantization, and products of quantized tensors, whose sums are exact. */
#include "onnx_import/op_fused.h"
#include "onnx_import/op_windows.h"

static nb_quantization_options options_of(nb_onnx_node *node) {
    int64_t axis = nb_onnx_int(node, "axis", 1);
    return (nb_quantization_options){
        .axis = (int32_t)nb_larger(nb_smaller(axis, INT32_MAX), INT32_MIN),
        .block_size = nb_onnx_int(node, "block_size", 0),
        .type = nb_onnx_type_attribute(node, "output_dtype", NB_TYPE_NONE)};
}

/* The layer divides in float32 at least, which stands for the scale's own type too. */
static nb_tensor *dividend(nb_onnx_node *node) {
    nb_type usual = nb_tensor_type(node->in[1]);
    nb_type precision = nb_onnx_type_attribute(node, "precision", usual);
    if (precision == usual || precision == NB_FLOAT32)
        return node->in[0];
    if (precision == NB_FLOAT64)
        return nb_onnx_cast(node, node->in[0], precision);
    return NB_ONNX_UNSUPPORTED(node, "a precision of %s is not supported for a scale of %s",
                               nb_type_name(precision), nb_type_name(usual));
}

static nb_tensor *quantize(nb_onnx_node *node) {
    nb_quantization_options options = options_of(node);
    options.overflows = !nb_onnx_int(node, "saturate", 1);
    if (!options.type && !node->in[2])
        options.type = NB_UINT8;
    return nb_network_add_quantize(node->network, dividend(node), node->in[1], node->in[2],
                                   &options);
}

static nb_tensor *dequantize(nb_onnx_node *node) {
    nb_quantization_options options = options_of(node);
    return nb_network_add_dequantize(node->network, node->in[0], node->in[1], node->in[2],
                                     &options);
}

/* To uint8, over the input's own range, which is made to include 0. */
nb_tensor *nb_onnx_quantize_dynamically(nb_onnx_node *node, nb_tensor *x, nb_tensor **scale,
                                        nb_tensor **zero_point) {
    nb_network *network = node->network;
    nb_dims axes = nb_onnx_axes_between(0, nb_onnx_rank(x));
    nb_tensor *low = nb_network_add_reduce(network, x, NB_REDUCTION_MIN, axes, false);
    nb_tensor *high = nb_network_add_reduce(network, x, NB_REDUCTION_MAX, axes, false);
    low = NB_ONNX_WITH(node, MIN, low, 0);
    nb_tensor *range = NB_ONNX_APPLY(node, SUB, NB_ONNX_WITH(node, MAX, high, 0), low);
    nb_tensor *is_flat = NB_ONNX_WITH(node, EQUAL, range, 0), *one = nb_onnx_number(node, x, 1);
    *scale = nb_network_add_select(network, is_flat, one, NB_ONNX_WITH(node, DIV, range, 255));
    *zero_point = nb_network_add_quantize(network, NB_ONNX_UNARY(node, NEG, low), *scale, NULL,
                                          &(nb_quantization_options){.type = NB_UINT8});
    return nb_network_add_quantize(network, x, *scale, *zero_point, NULL);
}

static nb_tensor *dynamic_quantize(nb_onnx_node *node) {
    return nb_onnx_quantize_dynamically(node, node->in[0], &node->out[1].tensor,
                                        &node->out[2].tensor);
}

/* ---- Products ---- */

/* A vector of parameters, lined up with `axis` of a tensor of this rank. */
static nb_tensor *per_axis(nb_onnx_node *node, nb_tensor *values, int axis, int rank) {
    return nb_onnx_rank(values) == 1 && axis >= 0 ? nb_onnx_align(node, values, axis, rank)
                                                  : values;
}

static nb_tensor *centered(nb_onnx_node *node, nb_tensor *x, nb_tensor *zero_point, int axis,
                           nb_type type) {
    x = nb_onnx_cast(node, x, type);
    if (!zero_point)
        return x;
    zero_point = per_axis(node, nb_onnx_cast(node, zero_point, type), axis, nb_onnx_rank(x));
    return NB_ONNX_APPLY(node, SUB, x, zero_point);
}

nb_tensor *nb_onnx_integer_matmul(nb_onnx_node *node, nb_tensor *a, nb_tensor *a_zero, nb_tensor *b,
                                  nb_tensor *b_zero) {
    a = centered(node, a, a_zero, nb_onnx_rank(a) - 2, NB_INT32);
    b = centered(node, b, b_zero, nb_onnx_rank(b) - 1, NB_INT32);
    return nb_network_add_matrix_multiply(node->network, a, b, NULL);
}

/* Convolutions take floats, and float64 holds every such sum. */
static nb_tensor *integer_conv(nb_onnx_node *node, nb_tensor *x, nb_tensor *x_zero, nb_tensor *w,
                               nb_tensor *w_zero, nb_tensor *bias) {
    x = centered(node, x, x_zero, 1, NB_FLOAT64);
    w = centered(node, w, w_zero, 0, NB_FLOAT64);
    bias = bias ? nb_onnx_cast(node, bias, NB_FLOAT64) : NULL;
    return nb_onnx_cast(node, nb_onnx_convolve(node, x, w, bias), NB_INT32);
}

static nb_tensor *matmul_integer(nb_onnx_node *node) {
    return nb_onnx_integer_matmul(node, node->in[0], node->in[2], node->in[1], node->in[3]);
}

static nb_tensor *conv_integer(nb_onnx_node *node) {
    return integer_conv(node, node->in[0], node->in[2], node->in[1], node->in[3], NULL);
}

enum { A, A_SCALE, A_ZERO, B, B_SCALE, B_ZERO, Y_SCALE, Y_ZERO, BIAS };

/* The scales of the two operands lie along these axes of `sums`. */
static nb_tensor *requantize(nb_onnx_node *node, nb_tensor *sums, int a_axis, int b_axis) {
    int rank = nb_onnx_rank(sums);
    nb_tensor *a = per_axis(node, nb_onnx_widen(node, node->in[A_SCALE]), a_axis, rank);
    nb_tensor *b = per_axis(node, nb_onnx_widen(node, node->in[B_SCALE]), b_axis, rank);
    nb_tensor *factor = NB_ONNX_APPLY(node, MUL, a, b);
    factor = NB_ONNX_APPLY(node, DIV, factor, nb_onnx_widen(node, node->in[Y_SCALE]));
    nb_tensor *steps = NB_ONNX_APPLY(node, MUL, nb_onnx_cast(node, sums, NB_FLOAT32), factor);
    return nb_network_add_quantize(node->network, steps, nb_onnx_number(node, steps, 1),
                                   node->in[Y_ZERO], NULL);
}

static nb_tensor *quantized_matmul(nb_onnx_node *node) {
    if (nb_onnx_has_plain_scales(node))
        return nb_onnx_dequantized_matmul(node);
    nb_tensor **in = node->in,
              *sums = nb_onnx_integer_matmul(node, in[A], in[A_ZERO], in[B], in[B_ZERO]);
    return requantize(node, sums, nb_onnx_rank(sums) - 2, nb_onnx_rank(sums) - 1);
}

static nb_tensor *quantized_conv(nb_onnx_node *node) {
    if (nb_onnx_has_plain_scales(node))
        return nb_onnx_dequantized_conv(node);
    nb_tensor **in = node->in;
    return requantize(node, integer_conv(node, in[A], in[A_ZERO], in[B], in[B_ZERO], in[BIAS]), 1,
                      1);
}

static const nb_onnx_operator rows[] = {
    {"ConvInteger", 10, 2, 4, .parse = conv_integer},
    {"DequantizeLinear", 10, 2, 3, .parse = dequantize},
    {"DynamicQuantizeLinear", 11, 1, 1, .parse = dynamic_quantize},
    {"MatMulInteger", 10, 2, 4, .parse = matmul_integer},
    {"QLinearConv", 10, 8, 9, .parse = quantized_conv},
    {"QLinearMatMul", 10, 8, 8, .parse = quantized_matmul},
    {"QuantizeLinear", 10, 2, 3, .parse = quantize},
    {"com.microsoft.DequantizeLinear", 1, 2, 3, .parse = dequantize},
    {"com.microsoft.QuantizeLinear", 1, 2, 3, .parse = quantize},
};
NB_ONNX_FAMILY(quantization, rows);
