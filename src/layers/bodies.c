#include "layers/bodies.h"

nb_value nb_layer_admit(nb_network *network, nb_value value, const char *what) {
    nb_body *body = network->body;
    if (!nb_scope_holds(value->scope, body ? body->scope : NULL))
        return NB_REFUSE(network->graph,
                         "%s belongs to a loop or a branch that has ended; use one of its results",
                         what);
    for (; body && body->scope != value->scope; body = body->outer)
        if (body->kind != NB_BODY_LOOP)
            return nb_enter(network->graph, value, body->scope);
    return value;
}

void nb_note_reading(nb_network *network, nb_value value, const nb_body *body) {
    if (value->primitive != NB_INPUT)
        return;
    nb_port *port = &network->graph->inputs.items[value->attributes.port];
    nb_tensor *input = network->inputs.items[value->attributes.port];
    nb_branch kept = {0};
    for (; body; body = body->outer)
        if (body->branch.chooser &&
            (!input->is_read || (body->branch.chooser == port->branch.chooser &&
                                 body->branch.value == port->branch.value)))
            kept = body->branch;
    port->branch = port->decides_shape ? (nb_branch){0} : kept;
    input->is_read = true;
}

nb_body *nb_body_create(nb_network *network, nb_body_kind kind, nb_body *outer, nb_expr trips) {
    nb_graph *graph = network->graph;
    int depth = 1;
    for (const nb_body *around = outer; around; around = around->outer)
        depth++;
    if (depth > NB_MAX_NESTING)
        nb_graph_fail(graph, NB_ERROR_UNSUPPORTED, "loops and branches nest at most %d deep",
                      NB_MAX_NESTING);
    nb_value scope =
        nb_scope(graph, outer ? outer->scope : NULL, (int64_t)graph->nodes.count + 1, trips);
    nb_body *body = scope ? nb_bump_allocate(&graph->bump, sizeof *body) : NULL;
    if (!scope || !nb_graph_allocated(graph, body))
        return NULL;
    *body = (nb_body){kind, outer, scope, .first_guard = graph->guards.count};
    return body;
}

nb_body *nb_body_expect(nb_network *network, nb_body_kind kind) {
    static const char *const names[] = {"a loop", "the first branch of a conditional",
                                        "the second branch of a conditional"};
    nb_body *body = network->body;
    if (body && body->kind == kind)
        return body;
    NB_REFUSE(network->graph, "this belongs in %s, but %s is open", names[kind],
              body ? names[body->kind] : "none");
    return NULL;
}

void nb_body_confine(nb_graph *graph, const nb_body *body, nb_guard *guard) {
    if (nb_expr_is_inside(graph, guard->condition, body->scope)) /* it is checked only there */
        return;
    nb_expr skipped = nb_expr_less(&graph->pool, body->scope->attributes.value, NB_ONE);
    guard->condition = nb_expr_max(&graph->pool, guard->condition, skipped);
    if (body->condition && !guard->scope)
        guard->scope = (int32_t)body->scope->attributes.port;
}

nb_value nb_body_carry(nb_graph *graph, nb_value initial, nb_value scope) {
    return nb_carried(graph, initial, scope, (int64_t)graph->nodes.count);
}

nb_value nb_body_carry_vector(nb_graph *graph, nb_value initial, nb_value scope, nb_holding holding,
                              nb_expr length) {
    return nb_carried_vector(graph, initial, scope, (int64_t)graph->nodes.count, holding, length);
}

nb_value nb_body_collect(nb_graph *graph, nb_type type, nb_value scope, nb_expr length) {
    nb_value none = nb_broadcast(graph, nb_scalar_constant(graph, type, (nb_scalar){0}),
                                 (nb_shape){1, {NB_ZERO}});
    return nb_body_carry_vector(graph, none, scope, NB_GROWS, length);
}

bool nb_are_meant_equal(nb_graph *graph, nb_expr a, nb_expr b) {
    enum { ANY_EXTENT = 960 }; /* which strides and groups divide */
    nb_expr_pool *pool = &graph->pool;
    if (nb_expr_same(pool, a, b))
        return true;
    int64_t *symbols = NB_NEW(int64_t, pool->symbols.count);
    for (size_t i = 0; symbols && i < pool->symbols.count; i++) {
        const nb_symbol *own = &pool->symbols.items[i];
        int64_t value = own->is_measured ? ANY_EXTENT / 2 - 1 - (int64_t)i % 256 : ANY_EXTENT;
        symbols[i] = nb_larger(nb_smaller(value, own->high), own->low);
    }
    nb_sizes sizes = {0};
    bool are_equal =
        nb_graph_allocated(graph, symbols && nb_sizes_init(&sizes, pool, symbols) == NB_OK) &&
        nb_evaluate(&sizes, a) == nb_evaluate(&sizes, b);
    nb_sizes_release(&sizes);
    nb_free(symbols);
    return are_equal;
}

nb_value nb_body_condition(nb_graph *graph, nb_value condition, nb_expr *known) {
    *known = NB_ONE;
    if (condition && condition->type != NB_BOOL)
        return NB_REFUSE(graph, "the condition is %s, but has to be bool",
                         nb_type_name(condition->type));
    nb_value scalar = condition ? nb_check_scalar(graph, condition, "the condition") : NULL;
    return nb_as_elements(graph, scalar, known) == 1 ? NULL : scalar;
}

nb_value nb_with_shape(nb_graph *graph, nb_value x, nb_shape shape, const char *text) {
    nb_expr_pool *pool = &graph->pool;
    nb_expr at[NB_MAX_RANK] = {0};
    bool may_fit = x && x->shape.rank == shape.rank;
    for (int axis = 0; may_fit && axis < shape.rank; axis++)
        may_fit = nb_expr_equal(pool, shape.d[axis], x->shape.d[axis]) != NB_ZERO;
    if (!may_fit)
        return x ? nb_graph_fail(graph, NB_ERROR_UNSUPPORTED, "%s: %s and %s", text,
                                 nb_shape_label(pool, &shape).text,
                                 nb_shape_label(pool, &x->shape).text)
                 : NULL;
    for (int axis = 0; axis < shape.rank; axis++)
        nb_check_equal(graph, shape.d[axis], x->shape.d[axis], text);
    nb_shape_variables(pool, &shape, at);
    return nb_reindex(graph, x, shape, at);
}

nb_status nb_body_end_layer(nb_network *network, const nb_value *values, int count,
                            nb_tensor **results) {
    for (int i = 0; values && i + 1 < count; i++)
        results[i] = nb_layer_output(network, values[i]);
    nb_tensor *last = nb_layer_end(network, values ? values[count - 1] : NULL);
    for (int i = 0; results && i < count; i++)
        results[i] = last && i + 1 < count ? results[i] : last;
    return nb_network_status(network);
}

nb_value nb_slice_at(nb_graph *graph, nb_value x, int axis, nb_value index) {
    if (!x)
        return NULL;
    nb_shape shape = {0};
    nb_expr at[NB_MAX_RANK] = {0};
    for (int from = 0; from < x->shape.rank; from++)
        if (from != axis) {
            at[from] = nb_expr_variable(&graph->pool, shape.rank, x->shape.d[from]);
            shape.d[shape.rank++] = x->shape.d[from];
        }
    return nb_gather(graph, x, shape, at, 1U << axis, &index);
}
