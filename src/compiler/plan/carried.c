/* Spares a loop's iterations the steps that only serve its carried values.
 *
 * A product may need a copy of one, in 16 bits. That copy is carried too, so the kernel that
 * computes the next value also writes its copy. What nothing reads any more is no longer carried.
 */
#include "compiler/passes.h"
#include "ir/graph/measures.h"

typedef struct {
    nb_value next;        /* of a carried value */
    nb_value loop;        /* of a scope */
    nb_value replacement; /* of a copy */
    bool has_rows;        /* an NB_ROW reads it, and an operand can move with only one loop */
} facts;

static nb_value *link_of(nb_value node) {
    return node->primitive == NB_NEXT    ? &node->inputs[2]
           : node->primitive == NB_STACK ? &node->inputs[1]
           : node->primitive == NB_LOOP  ? &node->inputs[0]
                                         : NULL;
}

/* What the copy would read if its carried value were x. */
static nb_value as_copied(nb_graph *graph, nb_value copy, nb_value x) {
    size_t count = graph->nodes.count;
    nb_value read = copy->inputs[0];
    nb_value value = read->primitive == NB_CARRIED ? x : nb_with_inputs(graph, read, &x);
    for (size_t i = count; i < graph->nodes.count; i++)
        graph->nodes.items[i]->place =
            (nb_place){.type = x->type, .order = nb_natural_order(graph, graph->nodes.items[i])};
    return value;
}

static void carry_copy(nb_graph *graph, facts *known, nb_value copy) {
    nb_value read = copy->inputs[0], carried = nb_is_plain_reindex(read) ? read->inputs[0] : read;
    if (carried->primitive != NB_CARRIED || carried->attributes.code || !known[carried->id].next ||
        copy->place.output || nb_node_mentions_body(graph, read, carried->scope) ||
        known[copy->id].has_rows || !known[carried->scope->id].loop)
        return;
    nb_value loop = known[carried->scope->id].loop;
    graph->origin = carried->origin;
    nb_value twin = nb_carried(graph, as_copied(graph, copy, carried->inputs[0]), carried->scope,
                               -1 - (int64_t)copy->id);
    nb_value next = nb_next(graph, as_copied(graph, copy, known[carried->id].next->inputs[0]), twin,
                            loop->inputs[0]);
    if (!next)
        return;
    twin->place = next->place = copy->place;
    loop->inputs[0] = next;
    known[copy->id].replacement = twin;
}

static nb_status carry_copies(nb_graph *graph) {
    size_t count = graph->nodes.count;
    facts *known = NB_NEW(facts, count);
    if (!known)
        return NB_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < count; i++) {
        nb_value node = graph->nodes.items[i];
        if (node->primitive == NB_NEXT)
            known[node->inputs[1]->id].next = node;
        if (node->primitive == NB_ROW)
            known[nb_stored_base(node->inputs[0])->id].has_rows = true;
        if (node->primitive == NB_LOOP &&
            nb_expr_high(&graph->pool, node->inputs[0]->scope->attributes.value) > 1)
            known[node->inputs[0]->scope->id].loop = node;
    }
    for (size_t i = 0; i < count; i++)
        if (graph->nodes.items[i]->primitive == NB_COPY)
            carry_copy(graph, known, graph->nodes.items[i]);
    for (size_t i = 0; i < graph->nodes.count; i++)
        for (int k = 0; k < graph->nodes.items[i]->input_count; k++) {
            nb_value *input = &graph->nodes.items[i]->inputs[k];
            if ((*input)->id < count && known[(*input)->id].replacement)
                *input = known[(*input)->id].replacement;
        }
    nb_free(known);
    return nb_graph_sweep(graph);
}

/* Whether nothing reads the carried value but this, and perhaps the one operation that gives it. */
static bool is_idle(nb_value next) {
    nb_value x = next->inputs[0], carried = next->inputs[1];
    bool steps_itself = x->primitive == NB_MAP && x->uses == 1 && x->inputs[0] == carried;
    return carried->uses == 1 + steps_itself;
}

nb_status nb_trim_carried_values(nb_plan *plan) {
    nb_graph *graph = plan->graph;
    if (!nb_graph_has(graph, NB_NEXT))
        return NB_OK;
    NB_TRY(carry_copies(graph));
    for (size_t i = 0; i < graph->nodes.count; i++) {
        nb_value *link = link_of(graph->nodes.items[i]);
        if (link && (*link)->primitive == NB_NEXT && is_idle(*link))
            *link = *link_of(*link);
    }
    return nb_graph_sweep(graph);
}
