/* ONNX Runtime's fused operators of dynamically quantized models. Their products are spelled as
 * ONNX's own operators spell them, which is what the compiler recognises. */
#include "onnx_import/op_fused.h"

typedef struct {
    nb_tensor *codes, *scale, *zero_point;
} quantized;

static void check_codes(nb_onnx_node *node, nb_tensor *codes, nb_tensor *zero_point,
                        const char *what) {
    nb_type type = nb_tensor_type(codes);
    if (codes && type != NB_INT8 && type != NB_UINT8)
        NB_ONNX_INVALID(node, "%s has to be int8 or uint8, not %s", what, nb_type_name(type));
    else if (zero_point && nb_tensor_type(zero_point) != type)
        NB_ONNX_INVALID(node, "%s and its zero point differ in type", what);
}

/* The scales broadcast against the result, so they may come in either order, as they do from
 * ONNX Runtime's optimizer. */
static nb_tensor *product(nb_onnx_node *node, quantized a, quantized b, nb_tensor *bias) {
    check_codes(node, a.codes, a.zero_point, "the first factor");
    check_codes(node, b.codes, b.zero_point, "the second factor");
    nb_type type = nb_tensor_type(b.scale);
    if (nb_compute_type(type) != NB_FLOAT32)
        return NB_ONNX_INVALID(node, "the scales have to be float32 or 16-bit floats");
    nb_tensor *sums = nb_onnx_integer_matmul(node, a.codes, a.zero_point, b.codes, b.zero_point);
    nb_tensor *scale =
        NB_ONNX_APPLY(node, MUL, nb_onnx_widen(node, a.scale), nb_onnx_widen(node, b.scale));
    nb_tensor *y = NB_ONNX_APPLY(node, MUL, nb_onnx_cast(node, sums, NB_FLOAT32), scale);
    return nb_onnx_add_bias(node, nb_onnx_cast(node, y, type), bias);
}

static nb_tensor *dynamic_quantize_matmul(nb_onnx_node *node) {
    enum { A, B, B_SCALE, B_ZERO, BIAS };
    nb_tensor **in = node->in;
    quantized a;
    a.codes = nb_onnx_quantize_dynamically(node, in[A], &a.scale, &a.zero_point);
    return product(node, a, (quantized){in[B], in[B_SCALE], in[B_ZERO]}, in[BIAS]);
}

static nb_tensor *matmul_integer_to_float(nb_onnx_node *node) {
    enum { A, B, A_SCALE, B_SCALE, A_ZERO, B_ZERO, BIAS };
    nb_tensor **in = node->in;
    return product(node, (quantized){in[A], in[A_SCALE], in[A_ZERO]},
                   (quantized){in[B], in[B_SCALE], in[B_ZERO]}, in[BIAS]);
}

static nb_tensor *attention(nb_onnx_node *node) {
    enum { INPUT, WEIGHTS, BIAS, INPUT_SCALE, WEIGHT_SCALE, MASK, INPUT_ZERO, WEIGHT_ZERO, PAST };
    nb_tensor **in = node->in;
    nb_tensor *all = product(node, (quantized){in[INPUT], in[INPUT_SCALE], in[INPUT_ZERO]},
                             (quantized){in[WEIGHTS], in[WEIGHT_SCALE], in[WEIGHT_ZERO]}, in[BIAS]);
    return nb_onnx_attend_projected(node, all, in[MASK], in[PAST], NULL);
}

/* Three tables, the gain and the bias each have one scale and one zero point. */
static nb_tensor *embed_layer_normalization(nb_onnx_node *node) {
    enum { FIRST = 2, MASK = 7, SCALES, ZERO_POINTS = 13, COUNT = 5 };
    static const char *const names[COUNT] = {"word_embedding", "position_embedding",
                                             "segment_embedding", "gamma", "beta"};
    nb_tensor **in = node->in, *plain[9] = {in[0], in[1], [MASK] = in[MASK]};
    for (int i = 0; i < COUNT; i++) {
        quantized own = {in[FIRST + i], in[SCALES + i], in[ZERO_POINTS + i]};
        if (i == 2 && !in[1] && !own.codes)
            continue;
        if (!own.codes || nb_dims_volume(nb_tensor_shape(own.scale)) != 1 || !own.scale ||
            !own.zero_point || nb_dims_volume(nb_tensor_shape(own.zero_point)) != 1)
            return NB_ONNX_INVALID(node, "it needs %s, with one scale and one zero point",
                                   names[i]);
        check_codes(node, own.codes, own.zero_point, names[i]);
        plain[FIRST + i] =
            nb_network_add_dequantize(node->network, own.codes, own.scale, own.zero_point, NULL);
    }
    return nb_onnx_embed_and_normalize(node, plain);
}

/* Weights [directions, width, rows] as LSTM takes them. Each direction has one scale and zero
 * point, or one for each row. */
static nb_tensor *recurrent_weights(nb_onnx_node *node, quantized w, const char *what) {
    check_codes(node, w.codes, w.zero_point, what);
    nb_onnx_check_rank(node, w.codes, what, 3, 3);
    nb_tensor *parameters[] = {w.zero_point, w.scale};
    for (int i = 0; i < 2; i++) {
        nb_onnx_check_rank(node, parameters[i], "a scale or zero point of the weights", 1, 2);
        nb_dims axes = nb_onnx_axes_between(1, 4 - nb_onnx_rank(parameters[i]));
        parameters[i] = nb_network_add_unsqueeze(
            node->network, nb_onnx_cast(node, parameters[i], NB_FLOAT32), axes);
    }
    nb_tensor *steps =
        NB_ONNX_APPLY(node, SUB, nb_onnx_cast(node, w.codes, NB_FLOAT32), parameters[0]);
    return nb_onnx_transpose(node, NB_ONNX_APPLY(node, MUL, steps, parameters[1]),
                             NB_DIMS(0, 2, 1));
}

/* Only the weights are rounded. ONNX Runtime rounds the input and each step's state too. */
static nb_tensor *lstm(nb_onnx_node *node) {
    enum { X, W, R, W_SCALE = 8, W_ZERO, R_SCALE, R_ZERO };
    nb_tensor **in = node->in;
    nb_tensor *w = recurrent_weights(node, (quantized){in[W], in[W_SCALE], in[W_ZERO]}, "W");
    nb_tensor *r = recurrent_weights(node, (quantized){in[R], in[R_SCALE], in[R_ZERO]}, "R");
    return NB_ONNX_AS(node, "LSTM", in[X], w, r, in[3], in[4], in[5], in[6], in[7]);
}

static const nb_onnx_operator rows[] = {
    {"com.microsoft.DynamicQuantizeLSTM", 1, 3, 12, .parse = lstm},
    {"com.microsoft.DynamicQuantizeMatMul", 1, 3, 5, .parse = dynamic_quantize_matmul},
    {"com.microsoft.MatMulIntegerToFloat", 1, 4, 7, .parse = matmul_integer_to_float},
    {"com.microsoft.QAttention", 1, 5, 9, .parse = attention},
    {"com.microsoft.QEmbedLayerNormalization", 1, 1, 18, .parse = embed_layer_normalization},
};
NB_ONNX_FAMILY(fused_integers, rows);
