/* Layers that compare coordinates with data: one-hot vectors, and sequences of several lengths. */
#include "layers/ranges.h"
#include <math.h>

static nb_value coordinates_along(nb_graph *graph, nb_shape shape, int axis) {
    return nb_iota(graph, NB_INT64, shape, nb_expr_variable(&graph->pool, axis, shape.d[axis]));
}

static nb_value lower_one_hot(nb_graph *graph, nb_value indices, nb_value depth, nb_value values,
                              int32_t given) {
    nb_expr classes = NB_ZERO;
    int axis = nb_check_axis(graph, given, indices->shape.rank + 1);
    if (axis < 0 || !nb_check_elements(graph, depth, "the depth", 1, &classes) ||
        !nb_check_rank(graph, values, "the pair of values", 1, 1) ||
        !nb_check_equal(graph, values->shape.d[0], nb_expr_number(&graph->pool, 2),
                        "the values are not a pair; their number and a pair's are"))
        return NULL;
    indices = nb_unsqueeze(graph, nb_wrapped_indices(graph, indices, classes), 1U << axis);
    if (!indices)
        return NULL;
    nb_shape shape = indices->shape;
    shape.d[axis] = classes;
    if (!nb_check_shape(graph, &shape))
        return NULL;
    nb_value is_hot = nb_binary(graph, NB_EQUAL, indices, coordinates_along(graph, shape, axis));
    return nb_select(graph, is_hot, nb_slice_axis(graph, values, 0, NB_ONE, NB_ONE),
                     nb_slice_axis(graph, values, 0, NB_ZERO, NB_ONE));
}

nb_tensor *nb_network_add_one_hot(nb_network *network, nb_tensor *indices, nb_tensor *depth,
                                  nb_tensor *values, int32_t axis) {
    nb_graph *graph = nb_layer_begin(network, "one_hot");
    nb_value x = nb_layer_operand(network, indices, "the tensor of indices");
    nb_value classes = nb_layer_operand(network, depth, "the depth");
    nb_value pair = nb_layer_operand(network, values, "the pair of values");
    return nb_layer_end(network,
                        x && classes && pair ? lower_one_hot(graph, x, classes, pair, axis) : NULL);
}

static nb_value lower_reverse_sequence(nb_network *network, nb_value x, nb_value lengths, int batch,
                                       int time) {
    nb_graph *graph = network->graph;
    if (batch < 0 || time < 0)
        return NULL;
    if (batch == time)
        return NB_REFUSE(graph, "the batch and the sequence both lie along axis %d", time);
    lengths =
        nb_along_axis(graph, nb_within_range(network, lengths, NB_CHECK_LENGTH, x->shape.d[time]),
                      "the list of lengths", x->shape, batch);
    nb_value own = coordinates_along(graph, x->shape, time);
    nb_value mirrored = nb_sub(graph, nb_with_number(graph, NB_SUB, lengths, 1), own);
    nb_value index = nb_select(graph, nb_binary(graph, NB_LESS, own, lengths), mirrored, own);
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(&graph->pool, &x->shape, at);
    return nb_checked_gather(network, x, x->shape, at, 1U << time, &index);
}

nb_tensor *nb_network_add_reverse_sequence(nb_network *network, nb_tensor *input,
                                           nb_tensor *lengths, int32_t batch_axis,
                                           int32_t sequence_axis) {
    nb_graph *graph = nb_layer_begin(network, "reverse_sequence");
    nb_value x = nb_layer_operand(network, input, "the input");
    nb_value counts = nb_layer_operand(network, lengths, "the list of lengths");
    if (!x || !counts)
        return nb_layer_end(network, NULL);
    int batch = nb_check_axis(graph, batch_axis, x->shape.rank);
    int time = nb_check_axis(graph, sequence_axis, x->shape.rank);
    return nb_layer_end(network, lower_reverse_sequence(network, x, counts, batch, time));
}

static nb_value lower_ragged_softmax(nb_network *network, nb_value x, nb_value lengths) {
    nb_graph *graph = network->graph;
    if (!nb_check_floats(graph, x, "the input") ||
        !nb_check_rank(graph, x, "the input", 1, NB_MAX_RANK))
        return NULL;
    int last = x->shape.rank - 1;
    nb_shape rows = x->shape;
    rows.d[last] = NB_ONE;
    lengths =
        nb_broadcast_to(graph, nb_within_range(network, lengths, NB_CHECK_LENGTH, x->shape.d[last]),
                        "the tensor of lengths", rows);
    nb_value counts = nb_binary(graph, NB_LESS, coordinates_along(graph, x->shape, last), lengths);
    nb_value wide = nb_widened(graph, x);
    nb_value y = nb_softmax(
        graph, nb_select(graph, counts, wide, nb_full_like(graph, wide, -INFINITY)), last);
    return nb_cast(graph, nb_select(graph, counts, y, nb_full_like(graph, y, 0)), x->type);
}

nb_tensor *nb_network_add_ragged_softmax(nb_network *network, nb_tensor *input,
                                         nb_tensor *lengths) {
    nb_layer_begin(network, "ragged_softmax");
    nb_value x = nb_layer_operand(network, input, "the input");
    nb_value counts = nb_layer_operand(network, lengths, "the tensor of lengths");
    return nb_layer_end(network, x && counts ? lower_ragged_softmax(network, x, counts) : NULL);
}
