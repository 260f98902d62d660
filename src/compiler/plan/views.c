/* Reading a library call's operands in place, through strides. */
#include "compiler/passes.h"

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

bool nb_find_view(nb_graph *graph, nb_value operand, nb_value base, nb_order order, nb_view *view) {
    nb_expr_pool *pool = &graph->pool;
    nb_expr at[NB_MAX_RANK] = {0}, origin[NB_MAX_RANK] = {0};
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
    nb_expr address = nb_dense_address(pool, &base->shape, base->place.order, at);
    view->offset = nb_expr_substitute(pool, address, UINT8_MAX, origin);
    /* A copy is read forwards, though its extents, and so its strides, may have no proved sign. */
    bool is_own_copy = base->primitive == NB_COPY && !base->place.output;
    for (int axis = 0; axis < view->shape.rank; axis++) {
        nb_expr *stride = &view->strides[axis];
        if (view->shape.d[axis] != NB_ONE &&
            (!nb_expr_stride(pool, address, axis, view->shape.d[axis], stride) ||
             nb_expr_variables(pool, *stride) ||
             !(is_own_copy || nb_expr_never_negative(pool, *stride))))
            return false;
    }
    return true;
}

nb_order nb_operand_order(nb_value node, int index) {
    int rank = node->inputs[index]->shape.rank;
    if (node->primitive == NB_MATMUL && index == 1)
        return (nb_order){{0, 2, 1}};
    return nb_layout_order(node->primitive == NB_CONV ? NB_LAYOUT_CHANNELS_LAST : NB_LAYOUT_LINEAR,
                           rank);
}
