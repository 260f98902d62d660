/* Gives library calls the shapes that targets take: matmuls of rank 3, and convolutions with two
 * or three spatial axes. The reshapes around a call come from no layer, since other calls may
 * share them. */
#include "compiler/passes.h"

static nb_value shape_matmul(nb_graph *graph, nb_value node) {
    nb_expr_pool *pool = &graph->pool;
    nb_shape batch = node->shape;
    batch.rank -= 2;
    uint32_t batch_axes = (1U << batch.rank) - 1;
    nb_value a = node->inputs[0], b = node->inputs[1];
    nb_expr count = nb_shape_volume(pool, &batch), rows = a->shape.d[batch.rank];
    nb_expr depth = a->shape.d[batch.rank + 1], columns = b->shape.d[batch.rank + 1];
    if (!(b->varying & batch_axes) &&
        count != NB_ZERO) { /* one matrix: its batches are more rows */
        b = nb_shrink(graph, b, batch_axes);
        rows = nb_expr_mul(pool, count, rows);
        count = NB_ONE;
    }
    if (!b)
        return NULL;
    nb_value inputs[] = {
        nb_reshape(graph, a, (nb_shape){3, {count, rows, depth}}),
        nb_reshape(graph, b, (nb_shape){3, {count, b->shape.d[batch.rank], columns}})};
    nb_node draft = *node;
    draft.shape = (nb_shape){3, {count, rows, columns}};
    graph->origin = node->origin;
    return nb_with_inputs(graph, &draft, inputs);
}

static nb_value shape_convolution(nb_graph *graph, nb_value node) {
    nb_value inputs[] = {nb_unsqueeze(graph, node->inputs[0], 1U << 2),
                         nb_unsqueeze(graph, node->inputs[1], 1U << 2)};
    nb_node draft = *node;
    draft.shape = (nb_shape){4, {node->shape.d[0], node->shape.d[1], NB_ONE, node->shape.d[2]}};
    draft.attributes = (nb_attributes){.groups = node->attributes.groups,
                                       .transposed = node->attributes.transposed,
                                       .stride = {1, node->attributes.stride[0]},
                                       .dilation = {1, node->attributes.dilation[0]},
                                       .padding = {NB_ZERO, node->attributes.padding[0]}};
    graph->origin = node->origin;
    return nb_with_inputs(graph, &draft, inputs);
}

static nb_value shape_call(nb_graph *graph, nb_value node, void *state) {
    (void)state;
    nb_value call = node;
    graph->origin = NULL;
    if (node->primitive == NB_MATMUL)
        call = shape_matmul(graph, node);
    else if (node->primitive == NB_CONV && node->shape.rank == 3)
        call = shape_convolution(graph, node);
    graph->origin = NULL;
    return nb_reshape(graph, call, node->shape);
}

nb_status nb_shape_library_calls(nb_graph *graph) {
    return nb_graph_rewrite(graph, shape_call, NULL);
}
