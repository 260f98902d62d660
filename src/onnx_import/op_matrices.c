/* Products of matrices. */
#include "onnx_import/node.h"

static nb_tensor *matmul(nb_onnx_node *node) {
    return nb_network_add_matrix_multiply(node->network, node->in[0], node->in[1], NULL);
}

static nb_tensor *times(nb_onnx_node *node, nb_tensor *x, double factor) {
    nb_type type = nb_tensor_type(x);
    if (factor == 1)
        return x;
    if (nb_type_is_float(type))
        return NB_ONNX_WITH(node, MUL, x, factor);
    return nb_onnx_cast(node, NB_ONNX_WITH(node, MUL, nb_onnx_cast(node, x, NB_FLOAT64), factor),
                        type);
}

static nb_tensor *scaled_product(nb_onnx_node *node) {
    nb_matrix_multiply_options options = {.transpose_a = nb_onnx_int(node, "transA", 0) != 0,
                                          .transpose_b = nb_onnx_int(node, "transB", 0) != 0};
    nb_tensor *y =
        nb_network_add_matrix_multiply(node->network, node->in[0], node->in[1], &options);
    return times(node, y, nb_onnx_float(node, "alpha", 1));
}

static nb_tensor *gemm(nb_onnx_node *node) {
    bool takes_any_rank = node->opset >= 29;
    nb_onnx_check_rank(node, node->in[0], "A", takes_any_rank ? 1 : 2,
                       takes_any_rank ? NB_MAX_RANK : 2);
    nb_onnx_check_rank(node, node->in[1], "B", 2, 2);
    nb_tensor *y = scaled_product(node), *bias = node->in[2];
    double beta = nb_onnx_float(node, "beta", 1);
    if (!bias || beta == 0 || !nb_onnx_check_rank(node, bias, "C", 0, nb_onnx_rank(y)))
        return y;
    return NB_ONNX_APPLY(node, ADD, y, times(node, bias, beta));
}

/* If the attribute is set, x's rows are its first axis, and go after the batch. */
static nb_tensor *batch_first(nb_onnx_node *node, nb_tensor *x, const char *attribute) {
    if (!nb_onnx_int(node, attribute, 0) ||
        !nb_onnx_check_rank(node, x, "an operand with transBatchA or transBatchB", 3, NB_MAX_RANK))
        return x;
    nb_dims order = nb_onnx_axes_between(1, nb_onnx_rank(x) + 1);
    order.d[order.rank - 2] = 0;
    order.d[order.rank - 1] = order.rank - 1;
    return nb_onnx_transpose(node, x, order);
}

static nb_tensor *fused_matmul(nb_onnx_node *node) {
    node->in[0] = batch_first(node, node->in[0], "transBatchA");
    node->in[1] = batch_first(node, node->in[1], "transBatchB");
    return scaled_product(node);
}

static nb_tensor *einsum(nb_onnx_node *node) {
    nb_onnx_require(node, "equation");
    return nb_network_add_einsum(node->network, node->in, node->input_count,
                                 nb_onnx_string(node, "equation", "").text);
}

static const nb_onnx_operator rows[] = {
    {"Einsum", 12, 1, NB_ONNX_ANY_NUMBER, .parse = einsum},
    {"Gemm", 1, 2, 3, .parse = gemm},
    {"MatMul", 1, 2, 2, .parse = matmul},
    {"com.microsoft.FusedMatMul", 1, 2, 2, .parse = fused_matmul},
};
NB_ONNX_FAMILY(matrices, rows);
