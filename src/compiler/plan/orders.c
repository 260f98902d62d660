/* The order of a value's axes in memory. Convolutions are channels-last, and what is computed from
 * a value keeps its order. */
#include "compiler/passes.h"

static nb_order order_through(const nb_expr_pool *pool, nb_value node) {
    nb_value source = node->inputs[0];
    nb_order order = {{0}};
    int count = node->shape.rank;
    uint32_t placed = 0;
    for (int place = source->shape.rank; place >= 0; place--) {
        /* Outermost come the axes that index no axis of the source. */
        uint32_t axes = UINT32_MAX;
        if (place > 0)
            axes = nb_expr_variables(
                pool, node->attributes.coordinates[source->place.order.axis[place - 1]]);
        for (int axis = node->shape.rank - 1; axis >= 0; axis--)
            if ((axes & ~placed) >> axis & 1)
                order.axis[--count] = (int8_t)axis;
        placed |= axes;
    }
    return order;
}

/* The first input that is a whole tensor, and so decides the order; or NULL. */
static nb_value leading_input(nb_value node) {
    for (int i = 0; i < node->input_count; i++) {
        nb_value input = node->inputs[i];
        if (!input->constant && input->varying == nb_shape_long_axes(&input->shape))
            return input;
    }
    return NULL;
}

nb_value nb_reshape_beneath(nb_graph *graph, nb_value value) {
    enum { MOST_DEPTH = 16 };
    for (int depth = 0; value && value->primitive == NB_MAP && depth < MOST_DEPTH; depth++)
        value = leading_input(value);
    return nb_is_plain_reindex(value) && nb_is_reshape(graph, value) ? value : NULL;
}

/* A reshape that undoes an earlier one gets the order from before that. */
static nb_order order_of_reindex(nb_graph *graph, nb_value node) {
    nb_value earlier = nb_reshape_beneath(graph, node->inputs[0]);
    return earlier && nb_shape_identical(&earlier->inputs[0]->shape, &node->shape) &&
                   nb_is_reshape(graph, node)
               ? earlier->inputs[0]->place.order
               : order_through(&graph->pool, node);
}

nb_order nb_natural_order(nb_graph *graph, nb_value node) {
    nb_order linear = nb_layout_order(NB_LAYOUT_LINEAR, node->shape.rank);
    if (node->place.product && node->primitive == NB_MAP)
        return node->inputs[nb_epilogue_input(node)]->place.order;
    switch (node->primitive) {
    case NB_INPUT:
        return nb_layout_order(graph->inputs.items[node->attributes.port].layout, node->shape.rank);
    case NB_CONV: return nb_layout_order(NB_LAYOUT_CHANNELS_LAST, node->shape.rank);
    case NB_REINDEX: return node->constant ? linear : order_of_reindex(graph, node);
    case NB_CHECK:
    case NB_ENTER:
    case NB_EXIT: return node->inputs[0]->place.order;
    case NB_MAP:
    case NB_CONCAT:
    case NB_REDUCE: return leading_input(node) ? leading_input(node)->place.order : linear;
    default: return linear;
    }
}
