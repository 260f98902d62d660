/* Operators that pick elements. */
#include "onnx_import/node.h"

static nb_tensor *slice(nb_onnx_node *node) {
    nb_tensor *starts = nb_onnx_list_argument(node, "starts", 1);
    nb_tensor *ends = nb_onnx_list_argument(node, "ends", 2);
    nb_tensor *axes = nb_onnx_list_argument(node, "axes", 3);
    if (!starts || !ends)
        return NB_ONNX_INVALID(node, "the starts or the ends are missing");
    return nb_network_add_slice(node->network, node->in[0], starts, ends, node->in[4],
                                nb_onnx_constant_dims(node, axes, "the list of axes"));
}

static int32_t data_axis(nb_onnx_node *node) {
    return nb_onnx_axis(node, "axis", 0, nb_onnx_rank(node->in[0]));
}

static nb_tensor *gather(nb_onnx_node *node) {
    return nb_network_add_gather(node->network, node->in[0], node->in[1], data_axis(node));
}

static nb_tensor *gather_elements(nb_onnx_node *node) {
    return nb_network_add_gather_elements(node->network, node->in[0], node->in[1], data_axis(node));
}

static nb_tensor *gather_nd(nb_onnx_node *node) {
    int32_t batch_axes = nb_onnx_axis(node, "batch_dims", 0, nb_onnx_rank(node->in[0]));
    return nb_network_add_gather_nd(node->network, node->in[0], node->in[1], batch_axes);
}

static nb_tensor *trilu(nb_onnx_node *node) {
    nb_tensor *x = node->in[0];
    int rank = nb_onnx_rank(x);
    if (!nb_onnx_check_rank(node, x, "the input", 2, NB_MAX_RANK))
        return NULL;
    nb_tensor *row = nb_onnx_coordinates(node, x, rank - 2);
    nb_tensor *column = nb_onnx_coordinates(node, x, rank - 1);
    nb_tensor *diagonal = nb_onnx_add_bias(node, row, node->in[1]);
    nb_tensor *kept = nb_onnx_int(node, "upper", 1)
                          ? NB_ONNX_APPLY(node, GREATER_EQUAL, column, diagonal)
                          : NB_ONNX_APPLY(node, LESS_EQUAL, column, diagonal);
    return nb_network_add_select(node->network, kept, x, nb_onnx_number(node, x, 0));
}

static nb_tensor *one_hot(nb_onnx_node *node) {
    nb_tensor *indices = nb_onnx_cast(node, node->in[0], NB_INT64);
    nb_tensor *depth = nb_onnx_cast(node, node->in[1], NB_INT64);
    if (node->opset < 11) /* a negative index was out of range */
        indices = nb_network_add_select(node->network, NB_ONNX_WITH(node, LESS, indices, 0),
                                        nb_onnx_number(node, indices, INT32_MAX), indices);
    return nb_network_add_one_hot(node->network, indices, depth, node->in[2],
                                  nb_onnx_axis(node, "axis", -1, nb_onnx_rank(indices) + 1));
}

static nb_tensor *reverse_sequence(nb_onnx_node *node) {
    int rank = nb_onnx_rank(node->in[0]);
    int32_t batch = nb_onnx_axis(node, "batch_axis", 1, rank);
    return nb_network_add_reverse_sequence(node->network, node->in[0], node->in[1], batch,
                                           nb_onnx_axis(node, "time_axis", 0, rank));
}

static const nb_onnx_operator rows[] = {
    {"OneHot", 9, 3, 3, one_hot, .needs = NB_NEEDS(1)},
    {"ReverseSequence", 10, 2, 2, .parse = reverse_sequence},
    {"Gather", 1, 2, 2, .parse = gather},
    {"GatherElements", 11, 2, 2, .parse = gather_elements},
    {"GatherND", 11, 2, 2, .parse = gather_nd},
    {"Slice", 1, 1, 5, slice, .needs = NB_NEEDS(1) | NB_NEEDS(2) | NB_NEEDS(3) | NB_NEEDS(4)},
    {"Trilu", 14, 1, 2, .parse = trilu},
};
NB_ONNX_FAMILY(indexing, rows);
