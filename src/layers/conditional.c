/* A conditional is two loops, of which one runs once, and a choice between what they left. */
#include "ir/graph/routines.h"
#include "layers/bodies.h"

/* The input and the value that `taken` is a test for, if it is one. */
static nb_branch branch_of(nb_graph *graph, nb_expr taken) {
    for (size_t i = 0; i < graph->inputs.count; i++) {
        if (!graph->inputs.items[i].chooses_branch)
            continue;
        nb_expr value = nb_expr_symbol(&graph->pool, graph->inputs.items[i].first_symbol);
        if (taken == value || taken == nb_expr_not(&graph->pool, value))
            return (nb_branch){i + 1, taken == value};
    }
    return (nb_branch){0};
}

nb_status nb_network_begin_if(nb_network *network, nb_tensor *condition) {
    nb_graph *graph = nb_layer_begin(network, "if");
    if (!graph)
        return nb_network_status(network);
    nb_expr known;
    nb_value given = nb_layer_operand(network, condition, "the condition");
    nb_value data = nb_body_condition(graph, nb_condition_on_host(graph, given), &known);
    nb_body *body = nb_body_create(network, NB_BODY_THEN, network->body, known);
    if (nb_layer_end(network, body ? condition->value : NULL) && body) {
        body->condition = data;
        body->branch = branch_of(graph, known);
        network->body = body;
    }
    return nb_network_status(network);
}

static void close_branch(nb_network *network, nb_body *body, nb_tensor *const *values, int count) {
    nb_graph *graph = network->graph;
    if (!values || count < 1) {
        NB_REFUSE(graph, "a branch has to give a value");
        return;
    }
    body->values = nb_bump_allocate(&graph->bump, 2 * (size_t)count * sizeof(nb_value));
    if (!nb_graph_allocated(graph, body->values))
        return;
    body->stacks = body->values + count;
    body->count = count;
    nb_value link = body->scope;
    for (int i = 0; i < count; i++) {
        body->values[i] = nb_layer_operand(network, values[i], "a value of the branch");
        link = body->stacks[i] = nb_stack(graph, body->values[i], link);
    }
    nb_value condition =
        body->condition ? nb_body_carry(graph, body->condition, body->scope) : NULL;
    body->loop = nb_close_scope(graph, link, condition);
}

/* Makes the guards of a branch, which end at `end`, apply only when it is taken. */
static void confine_guards(nb_graph *graph, const nb_body *body, size_t end) {
    for (size_t i = body->first_guard; i < end; i++)
        nb_body_confine(graph, body, &graph->guards.items[i]);
}

nb_status nb_network_begin_else(nb_network *network, nb_tensor *const *values, int32_t count) {
    nb_graph *graph = nb_layer_begin(network, "else");
    if (!graph)
        return nb_network_status(network);
    nb_body *then = nb_body_expect(network, NB_BODY_THEN), *body = NULL;
    nb_value opposite = NULL;
    if (then) {
        close_branch(network, then, values, count);
        opposite = nb_unary(graph, NB_NOT, then->condition);
        body = nb_body_create(network, NB_BODY_ELSE, then->outer,
                              opposite ? NB_ONE
                                       : nb_expr_not(&graph->pool, then->scope->attributes.value));
    }
    if (nb_layer_end(network, body ? then->values[0] : NULL) && body) {
        confine_guards(graph, then, graph->guards.count);
        body->condition = opposite;
        body->branch = (nb_branch){then->branch.chooser, !then->branch.value};
        body->then = then;
        network->body = body;
    }
    return nb_network_status(network);
}

/* `taken` says whether the first branch was, and so chooses between their extents too. */
static nb_value choose_by_shapes(nb_graph *graph, const nb_body *body, int index, nb_expr taken) {
    const nb_body *then = body->then;
    nb_value yes = then->values[index], no = body->values[index];
    nb_shape shape = yes->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.d[axis] = nb_expr_select(&graph->pool, taken, shape.d[axis], no->shape.d[axis]);
    if (yes->scope == then->scope || no->scope == body->scope ||
        !nb_shape_identical(&yes->shape, &no->shape)) {
        yes = nb_first_row(graph, then->stacks[index], then->loop, shape, taken);
        no = nb_first_row(graph, body->stacks[index], body->loop, shape,
                          nb_expr_not(&graph->pool, taken));
    }
    return nb_select(graph, nb_iota(graph, NB_BOOL, (nb_shape){0}, taken), yes, no);
}

/* Where the shapes may differ, the condition becomes a symbol, which only one outside all bodies
 * can. `*measured` is that symbol, or NB_ZERO until there is one. */
static nb_value choose_by_data(nb_graph *graph, const nb_body *body, int index, nb_expr *measured) {
    const nb_body *then = body->then;
    nb_shape shape = then->values[index]->shape;
    bool agree = true;
    for (int axis = 0; axis < shape.rank; axis++)
        agree &= nb_expr_same(&graph->pool, shape.d[axis], body->values[index]->shape.d[axis]);
    if (!agree && !then->condition->scope) {
        if (*measured == NB_ZERO)
            *measured = nb_measure(graph, nb_cast(graph, then->condition, NB_INT64), NB_ONE);
        return choose_by_shapes(graph, body, index, *measured);
    }
    if (!nb_with_shape(graph, body->values[index], shape,
                       "data decides the condition inside a loop or a branch, so both branches "
                       "have to give one shape"))
        return NULL;
    return nb_select(graph, then->condition,
                     nb_first_row(graph, then->stacks[index], then->loop, shape, NB_ONE),
                     nb_first_row(graph, body->stacks[index], body->loop, shape, NB_ONE));
}

static nb_value choose(nb_graph *graph, const nb_body *body, int index, nb_expr *measured) {
    nb_value yes = body->then->values[index], no = body->values[index];
    if (yes->type != no->type || yes->shape.rank != no->shape.rank)
        return nb_graph_fail(
            graph, yes->type == no->type ? NB_ERROR_UNSUPPORTED : NB_ERROR_INVALID_ARGUMENT,
            "value %d is %s%s in one branch and %s%s in the other, but a type and a rank cannot "
            "depend on a condition",
            index, nb_type_name(yes->type), nb_shape_label(&graph->pool, &yes->shape).text,
            nb_type_name(no->type), nb_shape_label(&graph->pool, &no->shape).text);
    return body->condition
               ? choose_by_data(graph, body, index, measured)
               : choose_by_shapes(graph, body, index, body->then->scope->attributes.value);
}

static nb_value *join_branches(nb_network *network, nb_body *body, nb_tensor *const *values,
                               int count) {
    nb_graph *graph = network->graph;
    if (count != body->then->count)
        NB_REFUSE(graph, "the first branch gives %d values, and the second %d", body->then->count,
                  count);
    else
        close_branch(network, body, values, count);
    if (nb_graph_status(graph) != NB_OK)
        return NULL;
    nb_value *chosen = nb_bump_allocate(&graph->bump, (size_t)count * sizeof(nb_value));
    nb_expr measured = NB_ZERO;
    for (int i = 0; nb_graph_allocated(graph, chosen) && i < count; i++)
        chosen[i] = choose(graph, body, i, &measured);
    return chosen;
}

nb_status nb_network_end_if(nb_network *network, nb_tensor *const *values, int32_t count,
                            nb_tensor **results) {
    nb_graph *graph = nb_layer_begin(network, "end_if");
    if (!graph)
        return nb_body_end_layer(network, NULL, count, results);
    size_t guard_count = graph->guards.count;
    nb_body *body = nb_body_expect(network, NB_BODY_ELSE);
    if (!results)
        NB_REFUSE(graph, "the results are NULL");
    nb_value *chosen = body && results ? join_branches(network, body, values, count) : NULL;
    if (nb_body_end_layer(network, chosen, count, results) == NB_OK && body) {
        confine_guards(graph, body, guard_count);
        network->body = body->outer;
    }
    return nb_network_status(network);
}
