/* Det, by Gaussian elimination with partial pivoting: a loop over the columns of all matrices. */
#include "onnx_import/node.h"

/* Clears column k of matrices [count, n, n] below the diagonal. Gives the matrices, of which only
 * the rows and columns past k mean anything from then on, and the `factor` that their determinants
 * have lost. */
static nb_tensor *eliminate(nb_onnx_node *node, nb_tensor *x, nb_tensor *k, nb_tensor **factor) {
    nb_network *network = node->network;
    nb_tensor *rows = nb_onnx_coordinates(node, x, 1);
    nb_tensor *at = nb_network_add_unsqueeze(network, k, NB_DIMS(0));
    nb_tensor *sizes = NB_ONNX_UNARY(node, ABS, nb_network_add_gather(network, x, at, 2));
    sizes = nb_network_add_select(network, NB_ONNX_APPLY(node, LESS, rows, k),
                                  nb_onnx_number(node, x, -1), sizes);
    nb_tensor *best = nb_network_add_reduce(network, sizes, NB_REDUCTION_ARGMAX, NB_DIMS(1), true);
    nb_tensor *pivot_row = nb_network_add_gather_nd(network, x, best, 1);
    nb_tensor *pivot = nb_network_add_gather(network, pivot_row, at, 2);
    *factor = nb_network_add_select(network, NB_ONNX_APPLY(node, EQUAL, best, k), pivot,
                                    NB_ONNX_UNARY(node, NEG, pivot));
    x = nb_network_add_select(network, NB_ONNX_APPLY(node, EQUAL, rows, best),
                              nb_network_add_gather(network, x, at, 1), x);
    /* Under a pivot of 0 the column is clear already. */
    pivot = nb_network_add_select(network, NB_ONNX_WITH(node, EQUAL, pivot, 0),
                                  nb_onnx_number(node, x, 1), pivot);
    nb_tensor *ratios = NB_ONNX_APPLY(node, DIV, nb_network_add_gather(network, x, at, 2), pivot);
    return NB_ONNX_APPLY(node, SUB, x, NB_ONNX_APPLY(node, MUL, ratios, pivot_row));
}

/* The determinants of matrices [count, n, n]. The pivots are multiplied by adding their logarithms,
 * since the product may leave every type's range on its way. */
static nb_tensor *product_of_pivots(nb_onnx_node *node, nb_tensor *x) {
    nb_network *network = node->network;
    nb_loop_output outputs[2] = {0};
    nb_tensor *results[2] = {0};
    nb_tensor *k =
        nb_network_begin_loop(network, &(nb_loop_options){.length = nb_onnx_extent(node, x, 1)});
    outputs[1].carried = nb_network_add_carried(network, x);
    outputs[1].value = eliminate(node, outputs[1].carried, k, &outputs[0].value);
    nb_network_end_loop(network, NULL, outputs, 2, results);
    nb_tensor *signs = NB_ONNX_UNARY(node, SIGN, results[0]);
    nb_tensor *logs = NB_ONNX_UNARY(node, LOG, NB_ONNX_UNARY(node, ABS, results[0]));
    signs = nb_network_add_reduce(network, signs, NB_REDUCTION_PRODUCT, NB_DIMS(0), false);
    logs = nb_network_add_reduce(network, logs, NB_REDUCTION_SUM, NB_DIMS(0), false);
    return NB_ONNX_APPLY(node, MUL, signs, NB_ONNX_UNARY(node, EXP, logs));
}

static nb_tensor *determinant(nb_onnx_node *node) {
    nb_network *network = node->network;
    nb_tensor *x = node->in[0];
    int rank = nb_onnx_rank(x);
    if (!nb_onnx_check_rank(node, x, "the input", 2, NB_MAX_RANK))
        return NULL;
    if (!nb_type_is_float(nb_tensor_type(x)))
        return NB_ONNX_INVALID(node, "the input is %s, but has to be floating-point",
                               nb_type_name(nb_tensor_type(x)));
    nb_tensor *count = nb_onnx_volume(node, x, 0, rank - 2);
    nb_tensor *batch = nb_onnx_extents(node, x, 0, rank - 2);
    nb_tensor *n = nb_network_add_assertion(network, nb_onnx_extent(node, x, rank - 2),
                                            nb_onnx_extent(node, x, rank - 1),
                                            "a matrix has to be square; its extents are");
    if (nb_tensor_shape(x).d[rank - 1] == 0 || nb_tensor_shape(x).d[rank - 2] == 0)
        return nb_network_add_fill(network, batch, nb_onnx_number(node, x, 1));
    nb_tensor *y = product_of_pivots(node, nb_onnx_reshape(node, nb_onnx_cast(node, x, NB_FLOAT64),
                                                           NB_ONNX_JOIN(node, count, n, n)));
    return nb_onnx_reshape(node, nb_onnx_cast(node, y, nb_tensor_type(x)), batch);
}

static const nb_onnx_operator rows[] = {{"Det", 11, 1, 1, .parse = determinant}};
NB_ONNX_FAMILY(determinant, rows);
