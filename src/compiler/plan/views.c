/* Where stored values lie, and reading a library call's operands there, through strides. */
#include "compiler/passes.h"
#include "ir/graph/codes.h"

nb_value nb_view_base(nb_value operand, nb_type type) {
    while (!operand->place.stored) {
        bool changes_nothing =
            nb_node_is_map(operand, NB_CAST) && nb_type_is_float(operand->inputs[0]->type) &&
            (operand->type == type || (operand->type == NB_FLOAT32 && nb_type_is_half(type)));
        if (!changes_nothing && !nb_node_is_passage(operand) && !nb_is_plain_reindex(operand))
            break;
        operand = operand->inputs[0];
    }
    return operand;
}

nb_view nb_view_in_buffer(nb_expr_pool *pool, nb_value node) {
    nb_view view = nb_dense_view(pool, 0, node->place.type, node->shape, node->place.order);
    if (node->place.whole) {
        view.offset = node->place.offset;
        memcpy(view.strides, node->place.strides, sizeof view.strides);
    }
    return view;
}

nb_expr nb_take_start(nb_expr_pool *pool, nb_view *view) {
    nb_expr start = view->offset;
    if (!nb_expr_is_multiple(pool, start, NB_SLOT_ALIGNMENT / (int64_t)nb_type_size(view->type)))
        return NB_ZERO;
    view->offset = NB_ZERO;
    return start;
}

nb_view nb_stored_view(nb_expr_pool *pool, nb_value node) {
    nb_view view = nb_view_in_buffer(pool, node);
    nb_take_start(pool, &view);
    return view;
}

nb_value nb_stored_base(nb_value operand) {
    while (!operand->place.stored)
        operand = operand->inputs[0];
    return operand;
}

bool nb_find_view(nb_graph *graph, nb_value operand, nb_value base, nb_order order, nb_view *view) {
    nb_expr_pool *pool = &graph->pool;
    nb_expr at[NB_MAX_RANK] = {0};
    *view = nb_dense_view(pool, 0, base->place.type, operand->shape, order);
    nb_shape_variables(pool, &operand->shape, at);
    for (; operand != base; operand = operand->inputs[0]) {
        nb_expr below[NB_MAX_RANK] = {0};
        for (int axis = 0; operand->primitive == NB_REINDEX && axis < NB_MAX_RANK; axis++)
            below[axis] =
                nb_expr_substitute(pool, operand->attributes.coordinates[axis], UINT8_MAX, at);
        if (operand->primitive == NB_REINDEX)
            memcpy(at, below, sizeof at);
    }
    nb_view stored = nb_stored_view(pool, base);
    bool ok = nb_view_from_address(pool, nb_view_address(pool, &stored, at), view);
    /* A copy is read forwards, though its extents, and so its strides, may have no proved sign. */
    bool is_own_copy =
        (base->primitive == NB_COPY && !base->place.output) ||
        (base->primitive == NB_CARRIED && base->attributes.port < 0); /* see carried.c */
    for (int axis = 0; ok && !is_own_copy && axis < view->shape.rank; axis++)
        ok = view->shape.d[axis] == NB_ONE || nb_expr_never_negative(pool, view->strides[axis]);
    return ok;
}

bool nb_call_reads_in_place(nb_graph *graph, const nb_abilities *abilities, nb_value call,
                            int input, nb_value base) {
    nb_order order = nb_operand_order(call, input);
    nb_view view;
    if (!nb_find_view(graph, call->inputs[input], base, order, &view))
        return false;
    if (view.offset == NB_ZERO && nb_view_is_dense(&graph->pool, &view, order))
        return true;
    if (nb_node_has_codes(call) && (input > 0 || view.strides[2] != NB_ONE))
        return false;
    return (input < 2 || call->primitive == NB_ATTENTION) &&
           abilities->reads(&graph->pool, call, input, &view);
}

nb_order nb_operand_order(nb_value node, int index) {
    int rank = node->inputs[index]->shape.rank;
    if (node->primitive == NB_MATMUL &&
        (index == 1 || (index > 1 && rank == 3 && nb_node_has_codes(node))))
        return (nb_order){{0, 2, 1}};
    return nb_layout_order(node->primitive == NB_CONV ? NB_LAYOUT_CHANNELS_LAST : NB_LAYOUT_LINEAR,
                           rank);
}
