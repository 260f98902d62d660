/* Running totals and top-k. */
#include "layers/ordering.h"

nb_value nb_take_along(nb_graph *graph, nb_value x, nb_value positions, int axis) {
    if (!x || !positions)
        return NULL;
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(&graph->pool, &positions->shape, at);
    return nb_gather(graph, x, positions->shape, at, 1U << axis, &positions);
}

nb_value nb_shifted(nb_graph *graph, nb_value x, int axis, int distance, nb_scalar fill) {
    if (!x)
        return NULL;
    nb_expr_pool *pool = &graph->pool;
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(pool, &x->shape, at);
    at[axis] = nb_expr_plus(pool, at[axis], distance);
    return nb_reindex_masked(graph, x, x->shape, at,
                             nb_expr_within(pool, at[axis], x->shape.d[axis]), fill);
}

nb_tensor *nb_layer_end_with(nb_network *network, nb_value first, const nb_value *others,
                             nb_tensor **const *wanted, int count) {
    for (int i = 0; i < count; i++)
        if (wanted[i])
            *wanted[i] = first ? nb_layer_output(network, others[i]) : NULL;
    nb_tensor *result = nb_layer_end(network, first);
    for (int i = 0; !result && i < count; i++)
        if (wanted[i])
            *wanted[i] = NULL;
    return result;
}

static nb_value lower_cumulative(nb_graph *graph, nb_value x, nb_reduction reduction, int32_t given,
                                 const nb_cumulative_options *options) {
    int axis = nb_check_axis(graph, given, x->shape.rank);
    if (axis < 0 || !nb_check_numbers(graph, x, "the input") ||
        !nb_layer_check(graph, NB_CHECK_RESERVED(options)))
        return NULL;
    if (reduction != NB_REDUCTION_SUM && reduction != NB_REDUCTION_PRODUCT)
        return NB_REFUSE(graph, "the reduction has to be NB_REDUCTION_SUM or NB_REDUCTION_PRODUCT");
    bool adds = reduction == NB_REDUCTION_SUM;
    nb_scalar identity = nb_scalar_of(x->type, adds ? 0 : 1);
    x = nb_scan(graph, adds ? NB_ADD : NB_MUL, options->reverse ? nb_reverse(graph, x, axis) : x,
                axis);
    x = options->exclusive ? nb_shifted(graph, x, axis, -1, identity) : x;
    return options->reverse ? nb_reverse(graph, x, axis) : x;
}

nb_tensor *nb_network_add_cumulative(nb_network *network, nb_tensor *input, nb_reduction reduction,
                                     int32_t axis, const nb_cumulative_options *options) {
    nb_graph *graph = nb_layer_begin(network, "cumulative");
    nb_value x = nb_layer_operand(network, input, "the input");
    nb_cumulative_options given = options ? *options : (nb_cumulative_options){0};
    return nb_layer_end(network, x ? lower_cumulative(graph, x, reduction, axis, &given) : NULL);
}

static nb_value top_positions(nb_graph *graph, nb_value x, nb_reduction reduction, nb_value k,
                              int axis) {
    if (reduction != NB_REDUCTION_MAX && reduction != NB_REDUCTION_MIN)
        return NB_REFUSE(graph, "the reduction has to be NB_REDUCTION_MAX or NB_REDUCTION_MIN");
    nb_expr length = x->shape.d[axis], count = length;
    if ((k && !nb_check_elements(graph, k, "k", 1, &count)) ||
        !nb_check_at_most(graph, NB_ZERO, count, "k is negative; the least allowed and k are") ||
        !nb_check_at_most(graph, count, length, "k is larger than the axis; they are"))
        return NULL;
    return nb_sort(graph, reduction == NB_REDUCTION_MAX ? NB_MAX : NB_MIN, x, axis, count);
}

nb_tensor *nb_network_add_top_k(nb_network *network, nb_tensor *input, nb_reduction reduction,
                                nb_tensor *k, int32_t axis, nb_tensor **indices) {
    nb_graph *graph = nb_layer_begin(network, "top_k");
    nb_value x = nb_layer_operand(network, input, "the input");
    nb_value count = nb_layer_optional(network, k, "k");
    int along = x ? nb_check_axis(graph, axis, x->shape.rank) : -1;
    nb_value positions = along < 0 ? NULL : top_positions(graph, x, reduction, count, along);
    return nb_layer_end_with(network, nb_take_along(graph, x, positions, along), &positions,
                             &indices, 1);
}
