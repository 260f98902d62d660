/* What ONNX Runtime's fused operators share with their quantized forms. Optional operands are NULL
 * where they are absent. */
#ifndef NB_ONNX_IMPORT_OP_FUSED_H
#define NB_ONNX_IMPORT_OP_FUSED_H

#include "onnx_import/node.h"

/* All of com.microsoft.Attention that follows its projection to `all` of q, k and v. */
nb_tensor *nb_onnx_attend_projected(nb_onnx_node *node, nb_tensor *all, nb_tensor *mask,
                                    nb_tensor *past, nb_tensor *bias);

/* EmbedLayerNormalization of these nine inputs, in place of the node's own. */
nb_tensor *nb_onnx_embed_and_normalize(nb_onnx_node *node, nb_tensor *const *in);

/* The uint8 codes of DynamicQuantizeLinear, and its other two results. */
nb_tensor *nb_onnx_quantize_dynamically(nb_onnx_node *node, nb_tensor *x, nb_tensor **scale,
                                        nb_tensor **zero_point);

/* MatMulInteger. */
nb_tensor *nb_onnx_integer_matmul(nb_onnx_node *node, nb_tensor *a, nb_tensor *a_zero, nb_tensor *b,
                                  nb_tensor *b_zero);

/* QLinearConv and QLinearMatMul in their Q/DQ form. That takes bytes whose scales and zero points
 * are constant, with one for each tensor or for each of the weights' output channels. */
bool nb_onnx_has_plain_scales(const nb_onnx_node *node);
nb_tensor *nb_onnx_dequantized_conv(nb_onnx_node *node);
nb_tensor *nb_onnx_dequantized_matmul(nb_onnx_node *node);

/* NB_ONNX_AS(node, "Gemm", a, b) applies that operator of ONNX's opset 13 to these inputs, with the
 * node's attributes and its further outputs. */
#define NB_ONNX_AS(node, name, ...)                                                                \
    nb_onnx_as(node, name, (nb_tensor *[NB_ONNX_SLOTS]){__VA_ARGS__})
nb_tensor *nb_onnx_as(nb_onnx_node *node, const char *name, nb_tensor **inputs);

#endif
