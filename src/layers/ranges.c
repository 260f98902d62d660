/* Holding a layer's indices and lengths to their range. */
#include "layers/ranges.h"
#include "layers/bodies.h"
#include <math.h>

nb_status nb_network_allow_out_of_range(nb_network *network, bool allows) {
    NB_REQUIRE(network);
    network->allows_out_of_range = allows;
    return NB_OK;
}

/* Makes the guards from `first` on apply only if the open bodies run. */
static void confine_guards(nb_network *network, size_t first) {
    nb_graph *graph = network->graph;
    for (size_t i = first; i < graph->guards.count; i++)
        for (const nb_body *body = network->body; body; body = body->outer)
            nb_body_confine(graph, body, &graph->guards.items[i]);
}

nb_value nb_within_range(nb_network *network, nb_value x, nb_check_kind kind, nb_expr count) {
    nb_graph *graph = network->graph;
    bool is_index = kind == NB_CHECK_SIGNED_INDEX || kind == NB_CHECK_INDEX;
    if (x && !nb_type_is_integer(x->type))
        return NB_REFUSE(graph, "the %s are %s, but have to be integers",
                         is_index                  ? "indices"
                         : kind == NB_CHECK_LENGTH ? "lengths"
                                                   : "starts",
                         nb_type_name(x->type));
    x = nb_cast(graph, x, NB_INT64);
    if (!x || network->allows_out_of_range)
        return x;
    nb_expr highest = nb_expr_plus(&graph->pool, count, -is_index);
    size_t first = graph->guards.count;
    /* A check inside a body is no constant, and these may yet have to decide a shape. */
    int64_t volume = nb_shape_fixed_volume(&graph->pool, &x->shape);
    bool computes = network->body && x->constant && volume >= 0 && volume <= NB_MAX_ELEMENTS;
    if (!nb_check_by_guards(graph, computes ? nb_computed(graph, x) : x, kind, highest))
        return nb_check_in_run(graph, x, kind, highest,
                               network->body ? network->body->scope : NULL);
    confine_guards(network, first);
    return x;
}

nb_value nb_wrapped_indices(nb_graph *graph, nb_value indices, nb_expr extent) {
    if (indices && !nb_type_is_integer(indices->type))
        return NB_REFUSE(graph, "the indices are %s, but have to be integers",
                         nb_type_name(indices->type));
    indices = nb_cast(graph, indices, NB_INT64);
    nb_value from_end = nb_add(graph, indices, nb_iota(graph, NB_INT64, (nb_shape){0}, extent));
    return nb_select(graph, nb_with_number(graph, NB_LESS, indices, 0), from_end, indices);
}

nb_value nb_checked_indices(nb_network *network, nb_value indices, nb_expr extent) {
    return nb_wrapped_indices(
        network->graph, nb_within_range(network, indices, NB_CHECK_SIGNED_INDEX, extent), extent);
}

nb_value nb_checked_gather(nb_network *network, nb_value data, nb_shape shape,
                           const nb_expr *coordinates, uint32_t axes, const nb_value *indices) {
    bool marks = data && nb_type_is_float(data->type) && !nb_type_is_compact(data->type) &&
                 !network->allows_out_of_range;
    return nb_gather_filled(network->graph, data, shape, coordinates, axes, indices,
                            marks ? (nb_scalar){.real = NAN} : (nb_scalar){0});
}

nb_value nb_checked_quotient(nb_network *network, nb_value quotient, nb_value dividend,
                             nb_value divisor) {
    nb_graph *graph = network->graph;
    nb_expr elements[NB_MAX_ELEMENTS];
    double number = 0;
    if (!quotient || !nb_type_is_integer(quotient->type) ||
        (nb_uniform(graph, divisor, &number) && number != 0))
        return quotient;
    nb_value zeros = nb_with_number(graph, NB_EQUAL, divisor, 0);
    if (nb_as_elements(graph, dividend, elements) >= 0 &&
        nb_as_elements(graph, divisor, elements) >= 0)
        zeros = nb_binary(graph, NB_AND, zeros,
                          nb_unary(graph, NB_NOT, nb_with_number(graph, NB_EQUAL, dividend, 0)));
    zeros = nb_cast(graph, zeros, NB_INT64);
    zeros = nb_broadcast_to(graph, zeros, "the divisor", quotient->shape);
    nb_value checked = nb_within_range(network, zeros, NB_CHECK_DIVISOR, NB_ZERO);
    return checked == zeros ? quotient
                            : nb_select(graph, nb_with_number(graph, NB_EQUAL, checked, 0),
                                        quotient, nb_full_like(graph, quotient, 0));
}

nb_tensor *nb_network_add_index_check(nb_network *network, nb_tensor *indices, nb_tensor *count) {
    nb_graph *graph = nb_layer_begin(network, "index_check");
    nb_value x = nb_layer_operand(network, indices, "the tensor of indices");
    nb_value limit = nb_layer_operand(network, count, "the count");
    nb_expr extent = NB_ZERO;
    bool ok = x && limit && nb_check_elements(graph, limit, "the count", 1, &extent);
    return nb_layer_end(network, ok ? nb_within_range(network, x, NB_CHECK_INDEX, extent) : NULL);
}
