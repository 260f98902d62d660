/* Short chains of layers that many operators use. */
#include "onnx_import/node.h"

nb_dims nb_onnx_axes_between(int first, int end) {
    nb_dims axes = {0};
    for (int axis = first; axis < end && axes.rank < NB_MAX_RANK; axis++)
        axes.d[axes.rank++] = axis;
    return axes;
}

nb_tensor *nb_onnx_with_number(nb_onnx_node *node, nb_elementwise_operation operation, nb_tensor *a,
                               double number) {
    return nb_network_add_elementwise(node->network, a, nb_onnx_number(node, a, number), operation);
}

nb_tensor *nb_onnx_widen(nb_onnx_node *node, nb_tensor *x) {
    return nb_type_is_half(nb_tensor_type(x)) ? nb_onnx_cast(node, x, NB_FLOAT32) : x;
}

nb_tensor *nb_onnx_add_bias(nb_onnx_node *node, nb_tensor *x, nb_tensor *bias) {
    return bias ? NB_ONNX_APPLY(node, ADD, x, bias) : x;
}

nb_tensor *nb_onnx_with_count(nb_onnx_node *node, nb_tensor *x, int count) {
    return x && nb_dims_volume(nb_tensor_shape(x)) < 0
               ? nb_onnx_reshape(node, x, nb_onnx_list(node, NB_DIMS(count)))
               : x;
}

nb_tensor *nb_onnx_slice(nb_onnx_node *node, nb_tensor *x, int axis, int64_t start, int64_t end) {
    nb_tensor *first = nb_onnx_list(node, NB_DIMS(start));
    return nb_network_add_slice(node->network, x, first, nb_onnx_list(node, NB_DIMS(end)), NULL,
                                NB_DIMS(axis));
}

nb_tensor *nb_onnx_extents(nb_onnx_node *node, nb_tensor *x, int first, int end) {
    return nb_onnx_slice(node, nb_network_add_shape(node->network, x), 0, first, end);
}

nb_tensor *nb_onnx_extent(nb_onnx_node *node, nb_tensor *x, int axis) {
    return nb_onnx_extents(node, x, axis, axis + 1);
}

nb_tensor *nb_onnx_volume(nb_onnx_node *node, nb_tensor *x, int first, int end) {
    if (end <= first)
        return nb_onnx_list(node, NB_DIMS(1));
    return nb_network_add_reduce(node->network, nb_onnx_extents(node, x, first, end),
                                 NB_REDUCTION_PRODUCT, NB_DIMS(0), true);
}

nb_tensor *nb_onnx_reshape(nb_onnx_node *node, nb_tensor *x, nb_tensor *shape) {
    return nb_network_add_shuffle(
        node->network, x, &(nb_shuffle_options){.reshape_tensor = shape, .zero_is_empty = true});
}

nb_tensor *nb_onnx_move_axis(nb_onnx_node *node, nb_tensor *x, int from, int to) {
    nb_dims order = {.rank = (int32_t)nb_larger(nb_onnx_rank(x), 0)};
    for (int place = 0, next = 0; place < order.rank; place++) {
        next += place != to && next == from;
        order.d[place] = place == to ? from : next++;
    }
    return nb_onnx_transpose(node, x, order);
}

nb_tensor *nb_onnx_on_host(nb_onnx_node *node, nb_tensor *x) {
    if (!x || !nb_onnx_ok(node))
        return NULL;
    x = nb_network_add_assertion(node->network, x, x, NULL);
    if (!x && nb_last_detail() == NB_DETAIL_SHAPE_FROM_DATA)
        nb_network_clear_error(node->network);
    return x;
}

nb_tensor *nb_onnx_reshape_like(nb_onnx_node *node, nb_tensor *x, nb_tensor *like) {
    return nb_onnx_reshape(node, x, nb_network_add_shape(node->network, like));
}

nb_tensor *nb_onnx_transpose(nb_onnx_node *node, nb_tensor *x, nb_dims order) {
    return nb_network_add_shuffle(node->network, x,
                                  &(nb_shuffle_options){.first_transpose = order});
}

nb_tensor *nb_onnx_flatten(nb_onnx_node *node, nb_tensor *x, int axis) {
    nb_tensor *rows = nb_onnx_volume(node, x, 0, axis);
    nb_tensor *columns = nb_onnx_volume(node, x, axis, nb_onnx_rank(x));
    return nb_onnx_reshape(node, x, NB_ONNX_JOIN(node, rows, columns));
}

nb_tensor *nb_onnx_align(nb_onnx_node *node, nb_tensor *x, int axis, int rank) {
    return nb_network_add_unsqueeze(node->network, x,
                                    nb_onnx_axes_between(nb_onnx_rank(x), rank - axis));
}

nb_tensor *nb_onnx_count_to(nb_onnx_node *node, nb_tensor *count) {
    nb_tensor *start = nb_network_add_scalar(node->network, NB_INT64, 0);
    return nb_network_add_range(node->network, start, count, nb_onnx_number(node, start, 1));
}

nb_tensor *nb_onnx_coordinates(nb_onnx_node *node, nb_tensor *x, int axis) {
    return nb_onnx_align(node, nb_onnx_count_to(node, nb_onnx_extent(node, x, axis)), axis,
                         nb_onnx_rank(x));
}

void nb_onnx_either(nb_onnx_node *node, nb_tensor *condition,
                    void (*way)(const void *context, bool holds, nb_tensor **results),
                    const void *context, nb_tensor **results, int count) {
    if (nb_tensor_is_constant(condition)) {
        way(context, nb_onnx_constant_number(node, condition, "the condition") != 0, results);
        return;
    }
    nb_tensor **values = nb_onnx_scratch(node, (size_t)count, sizeof(nb_tensor *));
    if (!nb_onnx_ok(node))
        return;
    nb_network_begin_if(node->network, condition);
    way(context, true, values);
    nb_network_begin_else(node->network, values, count);
    way(context, false, values);
    nb_network_end_if(node->network, values, count, results);
}

nb_tensor *nb_onnx_lengths(nb_onnx_node *node, nb_tensor *lengths, nb_tensor *extent) {
    return nb_network_add_index_check(node->network, lengths, NB_ONNX_WITH(node, ADD, extent, 1));
}
