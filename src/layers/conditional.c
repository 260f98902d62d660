/* A conditional is two loops, of which one runs once, and a choice between what they left. */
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

static nb_value hold(nb_graph *graph, nb_branch_result *result, nb_value link) {
    nb_value x = result->value;
    if (!x || !link || !nb_scope_holds(link->scope, nb_scope_of_shape(graph, &x->shape)))
        return result->holder = nb_stack(graph, x, link);
    result->holder = nb_body_collect(graph, x->type, link->scope, NB_ZERO);
    return nb_next(graph, x, result->holder, link);
}

static void close_branch(nb_network *network, nb_body *body, nb_tensor *const *values, int count) {
    nb_graph *graph = network->graph;
    if (!values || count < 1) {
        NB_REFUSE(graph, "a branch has to give a value");
        return;
    }
    body->results = nb_bump_allocate(&graph->bump, (size_t)count * sizeof *body->results);
    if (!nb_graph_allocated(graph, body->results))
        return;
    body->count = count;
    nb_value link = body->scope;
    for (int i = 0; i < count; i++) {
        body->results[i].value = nb_layer_operand(network, values[i], "a value of the branch");
        link = hold(graph, &body->results[i], link);
    }
    nb_value condition =
        body->condition ? nb_body_carry(graph, body->condition, body->scope) : NULL;
    body->loop = nb_close_scope(graph, link, condition);
    nb_end_measures(graph, body->loop, NB_ONE);
    for (nb_branch_result *own = body->results; body->loop && own < body->results + count; own++) {
        own->shape = own->value->shape;
        for (int axis = 0; axis < own->shape.rank; axis++)
            own->shape.d[axis] = nb_measure_last(graph, body->loop, own->shape.d[axis]);
    }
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
    if (nb_layer_end(network, body ? then->results[0].value : NULL) && body) {
        confine_guards(graph, then, graph->guards.count);
        body->condition = opposite;
        body->branch = (nb_branch){then->branch.chooser, !then->branch.value};
        body->then = then;
        network->body = body;
    }
    return nb_network_status(network);
}

/* What a branch has left, where `mask` holds, as a value of `shape` with zeros around it. */
static nb_value left_by(nb_graph *graph, const nb_body *body, int index, nb_shape shape,
                        nb_expr mask) {
    nb_expr_pool *pool = &graph->pool;
    const nb_branch_result *own = &body->results[index];
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(pool, &shape, at);
    nb_expr address[] = {
        NB_ZERO,
        nb_dense_address(pool, &own->shape, nb_layout_order(NB_LAYOUT_LINEAR, shape.rank), at)};
    bool is_stack = own->holder->primitive == NB_STACK;
    nb_value held =
        is_stack ? nb_exit(graph, own->holder, body->loop)
                 : nb_remains(graph, own->holder, body->loop, nb_shape_volume(pool, &own->shape));
    return nb_reindex_masked(graph, held, shape, address + !is_stack, mask, (nb_scalar){0});
}

/* `taken` says whether the first branch was, and so chooses between their extents too. */
static nb_value choose_by_shapes(nb_graph *graph, const nb_body *body, int index, nb_expr taken) {
    const nb_body *then = body->then;
    nb_value yes = then->results[index].value, no = body->results[index].value;
    nb_shape shape = then->results[index].shape;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.d[axis] =
            nb_expr_select(&graph->pool, taken, shape.d[axis], body->results[index].shape.d[axis]);
    if (yes->scope == then->scope || no->scope == body->scope ||
        !nb_shape_identical(&yes->shape, &no->shape)) {
        yes = left_by(graph, then, index, shape, taken);
        no = left_by(graph, body, index, shape, nb_expr_not(&graph->pool, taken));
    }
    return nb_select(graph, nb_iota(graph, NB_BOOL, (nb_shape){0}, taken), yes, no);
}

/* Where the shapes may differ, the condition becomes a symbol. Inside another body, that would make
 * them vary with each iteration, so those that are meant to be equal have to be. */
static nb_value choose_by_data(nb_graph *graph, const nb_body *body, int index) {
    const nb_body *then = body->then;
    nb_shape shape = then->results[index].shape, other = body->results[index].shape;
    bool agree = true;
    for (int axis = 0; axis < shape.rank; axis++)
        agree &= then->condition->scope ? nb_are_meant_equal(graph, shape.d[axis], other.d[axis])
                                        : nb_expr_same(&graph->pool, shape.d[axis], other.d[axis]);
    if (!agree || then->results[index].holder->primitive != NB_STACK ||
        body->results[index].holder->primitive != NB_STACK)
        return choose_by_shapes(graph, body, index, nb_measure_trips(graph, then->loop, NB_ONE));
    for (int axis = 0; axis < shape.rank; axis++)
        nb_check_equal(graph, shape.d[axis], other.d[axis],
                       "data decides the condition inside a loop or a branch, so both branches "
                       "have to give one shape");
    return nb_select(graph, then->condition, left_by(graph, then, index, shape, NB_ONE),
                     left_by(graph, body, index, shape, NB_ONE));
}

static nb_value choose(nb_graph *graph, const nb_body *body, int index) {
    nb_value yes = body->then->results[index].value, no = body->results[index].value;
    if (yes->type != no->type || yes->shape.rank != no->shape.rank)
        return nb_graph_fail(
            graph, yes->type == no->type ? NB_ERROR_UNSUPPORTED : NB_ERROR_INVALID_ARGUMENT,
            "value %d is %s%s in one branch and %s%s in the other, but a type and a rank cannot "
            "depend on a condition",
            index, nb_type_name(yes->type), nb_shape_label(&graph->pool, &yes->shape).text,
            nb_type_name(no->type), nb_shape_label(&graph->pool, &no->shape).text);
    return body->condition
               ? choose_by_data(graph, body, index)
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
    for (int i = 0; nb_graph_allocated(graph, chosen) && i < count; i++)
        chosen[i] = choose(graph, body, i);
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
