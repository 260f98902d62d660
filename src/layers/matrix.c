#include "layers/checks.h"

nb_value nb_transpose_matrices(nb_graph *graph, nb_value x) {
    if (!x || x->shape.rank < 2)
        return x;
    int order[NB_MAX_RANK] = {0}, last = x->shape.rank - 1;
    for (int axis = 0; axis < last - 1; axis++)
        order[axis] = axis;
    order[last - 1] = last;
    order[last] = last - 1;
    return nb_transpose(graph, x, order);
}

static nb_value lower_matrix_multiply(nb_graph *graph, nb_value a, nb_value b,
                                      const nb_matrix_multiply_options *options) {
    if (!nb_layer_check(graph, NB_CHECK_RESERVED(options)) || !nb_check_same_type(graph, a, b) ||
        !nb_check_numbers(graph, a, "the first operand") ||
        !nb_check_rank(graph, a, "the first operand", 1, NB_MAX_RANK) ||
        !nb_check_rank(graph, b, "the second operand", 1, NB_MAX_RANK))
        return NULL;
    bool is_row = a->shape.rank == 1, is_column = b->shape.rank == 1;
    a = options->transpose_a ? nb_transpose_matrices(graph, a) : a;
    b = options->transpose_b ? nb_transpose_matrices(graph, b) : b;
    nb_value product = nb_matmul(graph, is_row ? nb_unsqueeze(graph, a, 1U << 0) : a,
                                 is_column ? nb_unsqueeze(graph, b, 1U << 1) : b);
    if (!product)
        return NULL;
    uint32_t added = (is_row ? 1U : 0) | (is_column ? 2U : 0);
    return nb_squeeze(graph, product, added << (product->shape.rank - 2));
}

nb_tensor *nb_network_add_matrix_multiply(nb_network *network, nb_tensor *a, nb_tensor *b,
                                          const nb_matrix_multiply_options *options) {
    static const nb_matrix_multiply_options usual;
    nb_graph *graph = nb_layer_begin(network, "matrix_multiply");
    nb_value x = nb_layer_operand(network, a, "the first operand");
    nb_value y = nb_layer_operand(network, b, "the second operand");
    return nb_layer_end(
        network, x && y ? lower_matrix_multiply(graph, x, y, options ? options : &usual) : NULL);
}
