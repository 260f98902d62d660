/* A transposed convolution whose window is its stride gives each input pixel a tile of outputs of
 * its own. That is a 1x1 convolution to all of a tile's channels, and a move of those into place.
 */
#include "compiler/passes.h"

static bool makes_tiles(nb_expr_pool *pool, nb_value node) {
    if (node->primitive != NB_CONV || !node->attributes.transposed || node->input_count > 2 ||
        node->attributes.groups != 1 || nb_shape_fixed_volume(pool, &node->inputs[1]->shape) <= 0)
        return false;
    for (int axis = 2; axis < node->shape.rank; axis++) {
        nb_expr stride = nb_expr_number(pool, node->attributes.stride[axis - 2]);
        if (node->inputs[1]->shape.d[axis] != stride || node->attributes.dilation[axis - 2] != 1 ||
            node->attributes.padding[axis - 2] != NB_ZERO ||
            node->shape.d[axis] != nb_expr_mul(pool, node->inputs[0]->shape.d[axis], stride))
            return false;
    }
    return true;
}

/* [maps, channels, window...] as [window... times maps, channels, 1...]. */
static nb_value by_tap(nb_graph *graph, nb_value w) {
    int permutation[NB_MAX_RANK] = {0}, rank = w->shape.rank;
    nb_shape shape = {rank, {w->shape.d[0], w->shape.d[1]}};
    for (int axis = 2; axis < rank; axis++) {
        permutation[axis - 2] = axis;
        shape.d[0] = nb_expr_mul(&graph->pool, shape.d[0], w->shape.d[axis]);
        shape.d[axis] = NB_ONE;
    }
    permutation[rank - 1] = 1;
    return nb_reshape(graph, nb_transpose(graph, w, permutation), shape);
}

static nb_value split_tiles(nb_graph *graph, nb_value node, void *target) {
    const nb_abilities *abilities = target;
    nb_expr_pool *pool = &graph->pool;
    if (!makes_tiles(pool, node) ||
        nb_expr_low(pool, node->inputs[1]->shape.d[1]) < abilities->least_tile_channels)
        return node;
    nb_value w = node->inputs[1], inputs[] = {node->inputs[0], by_tap(graph, w)};
    if (!inputs[1])
        return NULL;
    nb_node draft = *node;
    nb_expr at[NB_MAX_RANK] = {0}, tap = NB_ZERO;
    nb_shape_variables(pool, &node->shape, at);
    draft.attributes.transposed = false;
    draft.shape.d[1] = inputs[1]->shape.d[0];
    for (int axis = 2; axis < node->shape.rank; axis++) {
        draft.attributes.stride[axis - 2] = 1;
        draft.shape.d[axis] = inputs[0]->shape.d[axis];
        tap = nb_expr_add(pool, nb_expr_mul(pool, tap, w->shape.d[axis]),
                          nb_expr_mod(pool, at[axis], w->shape.d[axis]));
        at[axis] = nb_expr_div(pool, at[axis], w->shape.d[axis]);
    }
    at[1] = nb_expr_add(pool, at[1], nb_expr_mul(pool, tap, w->shape.d[0]));
    return nb_reindex(graph, nb_with_inputs(graph, &draft, inputs), node->shape, at);
}

nb_status nb_split_tiles(nb_plan *plan) {
    const nb_abilities *abilities = nb_abilities_of(plan);
    return abilities->least_tile_channels
               ? nb_graph_rewrite(plan->graph, split_tiles, (void *)abilities)
               : NB_OK;
}
