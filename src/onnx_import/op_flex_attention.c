/* FlexAttention, whose subgraphs change the scores before and after the softmax. */
#include "onnx_import/node.h"

/* x [batch, groups, length, depth] with each group repeated for the heads that it serves. */
static nb_tensor *for_each_head(nb_onnx_node *node, nb_tensor *x) {
    nb_tensor *heads = nb_onnx_extent(node, node->in[0], 1), *groups = nb_onnx_extent(node, x, 1);
    nb_tensor *batch = nb_onnx_extent(node, x, 0), *rest = nb_onnx_extents(node, x, 2, 4);
    nb_tensor *each = NB_ONNX_APPLY(node, DIV, heads, groups);
    nb_network_add_assertion(node->network, heads, NB_ONNX_APPLY(node, MUL, each, groups),
                             "the query's heads are no multiple of the key's and the value's; "
                             "their number and the multiple below it are");
    x = nb_network_add_unsqueeze(node->network, x, NB_DIMS(2));
    x = nb_network_add_expand(node->network, x, NB_ONNX_JOIN(node, batch, groups, each, rest));
    return nb_onnx_reshape(node, x, NB_ONNX_JOIN(node, batch, heads, rest));
}

static nb_tensor *modified(nb_onnx_node *node, const char *name, nb_tensor *x) {
    if (!nb_onnx_attribute(node, name))
        return x;
    const Nbonnx__Graph *graph = nb_onnx_graph(node, name);
    nb_onnx_value given = {.tensor = x}, made = {0};
    if (!nb_onnx_ok(node) ||
        !nb_onnx_check(node, nb_onnx_import_subgraph(node, graph, &given, 1, &made, 1)))
        return NULL;
    nb_onnx_check_shape(node, made.tensor, "its subgraph's result",
                        nb_network_add_shape(node->network, x));
    return made.tensor;
}

/* The query takes the scale, since its products with the keys may pass 65504 without it. */
static nb_tensor *scaled_query(nb_onnx_node *node) {
    nb_tensor *query = nb_onnx_widen(node, node->in[0]);
    nb_tensor *depth = nb_onnx_cast(node, nb_onnx_extent(node, query, 3), NB_FLOAT64);
    nb_tensor *scale = nb_onnx_attribute(node, "scale")
                           ? nb_onnx_number(node, depth, nb_onnx_float(node, "scale", 1))
                           : NB_ONNX_UNARY(node, RECIPROCAL, NB_ONNX_UNARY(node, SQRT, depth));
    query = NB_ONNX_APPLY(node, MUL, query, nb_onnx_cast(node, scale, nb_tensor_type(query)));
    return nb_onnx_cast(node, query, nb_tensor_type(node->in[0]));
}

/* It is spelled out, and the compiler makes one step of what it recognises as attention. */
static nb_tensor *flex_attention(nb_onnx_node *node) {
    static const char *const names[] = {"Q", "K", "V"};
    nb_network *network = node->network;
    for (int i = 0; i < 3; i++)
        nb_onnx_check_rank(node, node->in[i], names[i], 4, 4);
    nb_network_add_assertion(network, nb_onnx_extents(node, node->in[1], 0, 3),
                             nb_onnx_extents(node, node->in[2], 0, 3),
                             "K and V differ in their batch, heads or length");
    nb_type own = nb_tensor_type(node->in[0]);
    nb_type wide = nb_onnx_type_attribute(node, "softmax_precision", nb_compute_type(own));
    nb_tensor *scores = nb_network_add_matrix_multiply(
        network, scaled_query(node), for_each_head(node, node->in[1]),
        &(nb_matrix_multiply_options){.transpose_b = true});
    scores = nb_onnx_cast(node, scores, wide);
    nb_tensor *weights = nb_network_add_softmax(network, modified(node, "score_mod", scores), 3);
    weights = nb_onnx_cast(node, modified(node, "prob_mod", weights), own);
    return nb_network_add_matrix_multiply(network, weights, for_each_head(node, node->in[2]), NULL);
}

static const nb_onnx_operator rows[] = {
    {"ai.onnx.preview.FlexAttention", 1, 3, 3, .parse = flex_attention},
};
NB_ONNX_FAMILY(flex_attention, rows);
