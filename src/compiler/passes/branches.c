/* Takes away the body around a branch that a profile always takes, so that the later passes see
 * through it, and its results are not copied out. */
#include "base/id_map.h"
#include "compiler/passes.h"
#include "ir/graph/check.h"
#include "ir/graph/measures.h"

/* An inner one lies in no other once the rewriting has reached it. `carrying` has the numbers of
 * the scopes that carry a value, as a loop does, and a branch that data chooses; and of those that
 * measures lie in or are of. */
static bool always_runs_once(const nb_id_map *carrying, nb_value scope) {
    return scope && scope->attributes.value == NB_ONE && !nb_scope_parent(scope) &&
           !nb_id_map_get(carrying, (size_t)scope->attributes.port);
}

/* What `reader` finds in the one row of a stack of x. */
static nb_value read_directly(nb_graph *graph, nb_value reader, nb_value x) {
    nb_expr_pool *pool = &graph->pool;
    const nb_attributes *how = &reader->attributes;
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(pool, &x->shape, at);
    nb_order order = nb_layout_order(NB_LAYOUT_LINEAR, x->shape.rank);
    if (how->mask == NB_ONE && nb_shape_identical(&reader->shape, &x->shape) &&
        how->coordinates[1] == nb_dense_address(pool, &x->shape, order, at))
        return x;
    nb_value row = nb_reshape(graph, x, (nb_shape){1, {nb_shape_volume(pool, &x->shape)}});
    return nb_reindex_masked(graph, row, reader->shape, how->coordinates + 1, how->mask, how->fill);
}

static nb_value dissolve(nb_graph *graph, nb_value node, void *carrying) {
    const nb_attributes *own = &node->attributes;
    nb_value first = node->input_count ? node->inputs[0] : NULL;
    nb_value last = node->input_count ? node->inputs[node->input_count - 1] : NULL;
    if (!first)
        return node;
    if (last->primitive == NB_SCOPE && always_runs_once(carrying, last)) {
        if (node->primitive == NB_ENTER)
            return first;
        if (node->primitive == NB_SCOPE)
            return nb_scope(graph, NULL, own->port, own->value);
        if (node->primitive == NB_CHECK)
            return nb_check_in_run(graph, first, (nb_check_kind)own->code, own->value, NULL);
    }
    nb_value stack =
        node->primitive == NB_REINDEX && first->primitive == NB_EXIT ? first->inputs[0] : NULL;
    if (stack && stack->primitive == NB_STACK && always_runs_once(carrying, stack->scope) &&
        !stack->inputs[0]->scope)
        return read_directly(graph, node, stack->inputs[0]);
    return node;
}

nb_status nb_dissolve_branches(nb_graph *graph) {
    if (!nb_graph_has(graph, NB_SCOPE))
        return NB_OK;
    nb_id_map carrying = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < graph->nodes.count; i++) {
        nb_value node = graph->nodes.items[i];
        if (node->primitive == NB_CARRIED)
            ok = nb_id_map_set(&carrying, (size_t)node->scope->attributes.port, graph);
        nb_value scope = node->primitive != NB_MEASURE               ? NULL
                         : node->attributes.code >= NB_MEASURE_TRIPS ? nb_measured_scope(node)
                                                                     : node->scope;
        for (; ok && scope; scope = nb_scope_parent(scope))
            ok = nb_id_map_set(&carrying, (size_t)scope->attributes.port, graph);
    }
    nb_status status = ok ? nb_graph_rewrite(graph, dissolve, &carrying) : NB_ERROR_OUT_OF_MEMORY;
    nb_id_map_release(&carrying);
    return status;
}
