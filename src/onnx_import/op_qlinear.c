/* Operators that take and give integers, as ONNX Runtime's quantizer writes them. Each is spelled
 * as dequantize, the float operator and quantize, which is what the compiler fuses. */
#include "onnx_import/op_fused.h"

static bool has_bytes(const nb_tensor *x) {
    return nb_tensor_type(x) == NB_INT8 || nb_tensor_type(x) == NB_UINT8;
}

/* The input at `position`, by the scale and the zero point that follow it. */
static nb_tensor *real(nb_onnx_node *node, int position, int32_t axis) {
    nb_tensor *codes = node->in[position], *scale = node->in[position + 1];
    nb_type type = nb_tensor_type(codes);
    if (!codes || !scale)
        return NB_ONNX_INVALID(node, "its input %d is missing", codes ? position + 1 : position);
    if (!has_bytes(codes))
        return NB_ONNX_INVALID(node, "its input %d is %s, but has to be int8 or uint8", position,
                               nb_type_name(type));
    return nb_network_add_dequantize(node->network, codes, scale, node->in[position + 2],
                                     &(nb_quantization_options){.axis = axis, .type = NB_FLOAT32});
}

static void check_one_scale(nb_onnx_node *node, int position) {
    for (int i = position; i < position + 2; i++)
        if (node->in[i] && nb_dims_volume(nb_tensor_shape(node->in[i])) != 1)
            NB_ONNX_INVALID(node, "its input %d, a %s, is %s, but needs one element", i,
                            i == position ? "scale" : "zero point",
                            nb_dims_label(nb_tensor_shape(node->in[i])).text);
}

static nb_tensor *activations(nb_onnx_node *node, int position) {
    check_one_scale(node, position + 1);
    return real(node, position, 0);
}

/* By the scale at `position` and the zero point after it. With none, y takes the type of `like`. */
static nb_tensor *quantized(nb_onnx_node *node, nb_tensor *y, int position, const nb_tensor *like) {
    nb_tensor *zero_point = node->in[position + 1];
    if (!node->in[position])
        return NB_ONNX_INVALID(node, "its input %d, the result's scale, is missing", position);
    check_one_scale(node, position);
    return nb_network_add_quantize(
        node->network, y, node->in[position], zero_point,
        &(nb_quantization_options){.type = nb_tensor_type(zero_point ? zero_point : like)});
}

static nb_tensor *to_channels_first(nb_onnx_node *node, nb_tensor *x, bool are_last) {
    if (!are_last || !nb_onnx_check_rank(node, x, "the input", 3, NB_MAX_RANK))
        return x;
    nb_dims order = nb_onnx_axes_between(-1, nb_onnx_rank(x) - 1);
    order.d[0] = 0;
    order.d[1] = order.rank - 1;
    return nb_onnx_transpose(node, x, order);
}

static nb_tensor *from_channels_first(nb_onnx_node *node, nb_tensor *y, bool are_last) {
    if (!are_last || !y)
        return y;
    nb_dims order = nb_onnx_axes_between(1, nb_onnx_rank(y) + 1);
    order.d[0] = 0;
    order.d[order.rank - 1] = 1;
    return nb_onnx_transpose(node, y, order);
}

/* ---- Products ---- */

enum { A, A_SCALE, A_ZERO, B, B_SCALE, B_ZERO, Y_SCALE, Y_ZERO };

/* A bias counts in steps of the product of the two scales. */
static nb_tensor *real_bias(nb_onnx_node *node, nb_tensor *bias) {
    if (!bias)
        return NULL;
    if (nb_tensor_type(bias) != NB_INT32)
        return NB_ONNX_INVALID(node, "the bias is %s, but has to be int32",
                               nb_type_name(nb_tensor_type(bias)));
    nb_tensor *step = NB_ONNX_APPLY(node, MUL, nb_onnx_widen(node, node->in[A_SCALE]),
                                    nb_onnx_widen(node, node->in[B_SCALE]));
    return NB_ONNX_APPLY(node, MUL, nb_onnx_cast(node, bias, NB_FLOAT32), step);
}

bool nb_onnx_has_plain_scales(const nb_onnx_node *node) {
    for (int i = A_SCALE; i <= Y_ZERO; i++) {
        nb_dims shape = nb_tensor_shape(node->in[i]);
        bool may_vary = (i == B_SCALE || i == B_ZERO) && shape.rank == 1;
        if (i != B && !(nb_tensor_is_constant(node->in[i]) && shape.rank <= 1 &&
                        (may_vary || nb_dims_volume(shape) == 1)))
            return false;
    }
    return has_bytes(node->in[A]) && has_bytes(node->in[B]) && has_bytes(node->in[Y_ZERO]);
}

nb_tensor *nb_onnx_dequantized_conv(nb_onnx_node *node) {
    enum { BIAS = Y_ZERO + 1 };
    bool are_last = node->variant && nb_onnx_int(node, "channels_last", 0);
    nb_tensor *x = to_channels_first(node, activations(node, A), are_last);
    nb_tensor *kernel = real(node, B, 0);
    nb_tensor *y = NB_ONNX_AS(node, "Conv", x, kernel, real_bias(node, node->in[BIAS]));
    return from_channels_first(node, quantized(node, y, Y_SCALE, node->in[A]), are_last);
}

nb_tensor *nb_onnx_dequantized_matmul(nb_onnx_node *node) {
    nb_tensor *a = activations(node, A), *b = real(node, B, -1);
    return quantized(node, NB_ONNX_AS(node, "MatMul", a, b), Y_SCALE, node->in[A]);
}

/* Alpha scales the bias too. With no scale for it, the result stays float32. */
static nb_tensor *gemm(nb_onnx_node *node) {
    enum { BIAS = B_ZERO + 1, SCALE };
    nb_tensor *a = activations(node, A), *b = real(node, B, !nb_onnx_int(node, "transB", 0));
    nb_tensor *bias = real_bias(node, node->in[BIAS]);
    if (bias)
        bias = NB_ONNX_WITH(node, MUL, bias, nb_onnx_float(node, "alpha", 1));
    nb_tensor *y = NB_ONNX_AS(node, "Gemm", a, b, bias);
    return node->in[SCALE] || node->in[SCALE + 1] ? quantized(node, y, SCALE, node->in[A]) : y;
}

/* ---- The others ---- */

static nb_tensor *binary(nb_onnx_node *node) {
    nb_tensor *a = activations(node, A), *b = activations(node, B);
    nb_tensor *y =
        nb_network_add_elementwise(node->network, a, b, (nb_elementwise_operation)node->variant);
    return quantized(node, y, Y_SCALE, node->in[A]);
}

/* ONNX's operator whose name follows "QLinear". */
static nb_tensor *plain_form(nb_onnx_node *node, nb_tensor *x) {
    const char *name = strstr(nb_onnx_text(node->proto->op_type), "QLinear") + strlen("QLinear");
    return quantized(node, NB_ONNX_AS(node, name, x), 3, node->in[0]);
}

static nb_tensor *unary(nb_onnx_node *node) {
    return plain_form(node, activations(node, 0));
}

static nb_tensor *pool(nb_onnx_node *node) {
    bool are_last = nb_onnx_int(node, "channels_last", 0) != 0;
    nb_tensor *x = to_channels_first(node, activations(node, 0), are_last);
    return from_channels_first(node, plain_form(node, x), are_last);
}

static nb_tensor *max_pool_of_channels_last(nb_onnx_node *node) {
    nb_tensor *x = to_channels_first(node, node->in[0], true);
    return from_channels_first(node, NB_ONNX_AS(node, "MaxPool", x), true);
}

/* Before opset 13, a softmax spans all axes from its own on. */
static nb_tensor *softmax(nb_onnx_node *node) {
    nb_tensor *x = activations(node, 0);
    nb_onnx_require(node, "opset");
    int32_t axis = nb_onnx_axis(node, "axis", -1, nb_onnx_rank(x));
    nb_tensor *rows = nb_onnx_int(node, "opset", 0) < 13 ? nb_onnx_flatten(node, x, axis) : x;
    nb_tensor *y = nb_network_add_softmax(node->network, rows, rows == x ? axis : 1);
    return quantized(node, nb_onnx_reshape_like(node, y, x), 3, node->in[0]);
}

static nb_tensor *where(nb_onnx_node *node) {
    nb_tensor *yes = activations(node, 1), *no = activations(node, 4);
    return quantized(node, nb_network_add_select(node->network, node->in[0], yes, no), 7,
                     node->in[1]);
}

static nb_tensor *concat(nb_onnx_node *node) {
    int count = (node->input_count - 2) / 3;
    if (node->input_count != 2 + 3 * count)
        return NB_ONNX_INVALID(node, "each tensor needs its scale and its zero point");
    nb_tensor **parts = (nb_tensor **)nb_onnx_scratch(node, (size_t)count, sizeof(nb_tensor *));
    if (!parts || !nb_onnx_require(node, "axis"))
        return NULL;
    for (int i = 0; i < count; i++)
        parts[i] = activations(node, 2 + 3 * i);
    int32_t axis = nb_onnx_axis(node, "axis", 0, nb_onnx_rank(parts[0]));
    return quantized(node, nb_network_add_concatenation(node->network, parts, count, axis), 0,
                     node->in[2]);
}

static const nb_onnx_operator rows[] = {
    {"com.microsoft.NhwcMaxPool", 1, 1, 1, .parse = max_pool_of_channels_last},
    {"com.microsoft.QGemm", 1, 5, 9, .parse = gemm},
    {"com.microsoft.QLinearAdd", 1, 2, 8, binary, .variant = NB_ELEMENTWISE_ADD},
    {"com.microsoft.QLinearAveragePool", 1, 2, 5, .parse = pool},
    {"com.microsoft.QLinearConcat", 1, 3, NB_ONNX_ANY_NUMBER, .parse = concat},
    {"com.microsoft.QLinearConv", 1, 8, 9, nb_onnx_dequantized_conv, .variant = true},
    {"com.microsoft.QLinearGlobalAveragePool", 1, 2, 5, .parse = pool},
    {"com.microsoft.QLinearLeakyRelu", 1, 2, 5, .parse = unary},
    {"com.microsoft.QLinearMul", 1, 2, 8, binary, .variant = NB_ELEMENTWISE_MUL},
    {"com.microsoft.QLinearReduceMean", 1, 2, 5, .parse = unary},
    {"com.microsoft.QLinearSigmoid", 1, 2, 5, .parse = unary},
    {"com.microsoft.QLinearSoftmax", 1, 2, 5, .parse = softmax},
    {"com.microsoft.QLinearWhere", 1, 3, 9, .parse = where},
};
NB_ONNX_FAMILY(qlinear, rows);
