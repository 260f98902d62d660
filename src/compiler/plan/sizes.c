/* The most bytes that each buffer can need, or that it has no bound. */
#include "compiler/passes.h"

/* No machine holds a tensor of this size, and sums of such sizes cannot overflow. */
static const int64_t max_bytes = (int64_t)1 << 44;

static nb_status refuse_size(const nb_graph *graph, nb_value node) {
    bool is_fixed = true;
    for (int axis = 0; axis < node->shape.rank; axis++)
        is_fixed &= nb_expr_is_number(&graph->pool, node->shape.d[axis]);
    nb_set_error("a tensor of shape %s %s too large to store: the limit is 16 TiB%s",
                 nb_shape_label(&graph->pool, &node->shape).text, is_fixed ? "is" : "can be",
                 is_fixed ? "" : "; lower the profile's maximum");
    nb_prefix_layer(graph, node->origin);
    return NB_ERROR_UNSUPPORTED;
}

static nb_status make_room(nb_graph *graph, nb_buffer *buffer, nb_expr elements) {
    int64_t most = nb_larger(nb_expr_high(&graph->pool, elements), 0);
    int64_t size = (int64_t)nb_type_size(buffer->node->place.type);
    buffer->is_unbounded |= nb_expr_is_unbounded(&graph->pool, elements);
    if (buffer->is_unbounded)
        buffer->size = 0;
    else if (most > max_bytes / size)
        return refuse_size(graph, buffer->node);
    else
        buffer->size = (size_t)nb_larger((int64_t)buffer->size, most * size);
    return NB_OK;
}

/* What a loop holds in a varying shape needs room for each of its operands. A stack needs a row for
 * each iteration that is allowed. */
static nb_status hold(nb_plan *plan, const nb_operand *operand) {
    nb_expr_pool *pool = &plan->graph->pool;
    nb_buffer *buffer = &plan->buffers.items[operand->buffer];
    nb_value node = buffer->node;
    if (!nb_node_is_loop_state(node) || node->attributes.code == NB_KEEPS_SHAPE)
        return NB_OK;
    if (node->primitive != NB_STACK)
        return make_room(plan->graph, buffer, nb_expr_add(pool, operand->start, operand->elements));
    const nb_span *span = plan->spans.items;
    while (span->number != node->scope->attributes.port)
        span++;
    buffer->is_unbounded |= !span->counter;
    nb_expr rows =
        span->counter ? nb_expr_symbol(pool, (size_t)span->counter->attributes.port) : NB_ONE;
    return make_room(plan->graph, buffer, nb_expr_mul(pool, rows, node->shape.d[1]));
}

static nb_status list_unbounded(nb_plan *plan) {
    const nb_graph *graph = plan->graph;
    plan->unbounded.count = 0;
    for (size_t i = 0; graph->measures.count && i < graph->nodes.count; i++)
        if (nb_shape_is_unbounded(&graph->pool, &graph->nodes.items[i]->shape) &&
            !NB_APPEND(&plan->unbounded, graph->nodes.items[i]))
            return NB_ERROR_OUT_OF_MEMORY;
    return NB_OK;
}

nb_status nb_size_buffers(nb_plan *plan) {
    nb_buffer *buffers = plan->buffers.items;
    for (size_t i = 0; i < plan->buffers.count; i++) {
        buffers[i].size = 0;
        buffers[i].is_unbounded =
            nb_shape_is_unbounded(&plan->graph->pool, &buffers[i].node->shape);
        NB_TRY(make_room(plan->graph, &buffers[i],
                         nb_shape_volume(&plan->graph->pool, &buffers[i].node->shape)));
    }
    for (size_t i = 0; plan->spans.count && i < plan->steps.count; i++)
        for (int slot = 0; slot < plan->steps.items[i].operand_count; slot++)
            if (plan->steps.items[i].operands[slot].buffer != NB_NO_BUFFER)
                NB_TRY(hold(plan, &plan->steps.items[i].operands[slot]));
    for (size_t i = 0; i < plan->buffers.count; i++)
        if (buffers[i].alternates)
            buffers[i].size = 2 * nb_round_up(buffers[i].size, NB_BUFFER_ALIGNMENT);
    return list_unbounded(plan);
}
