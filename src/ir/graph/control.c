#include "ir/graph/control.h"
#include "ir/graph/measures.h"
#include "ir/graph/ops.h"

bool nb_scope_holds(nb_value outer, nb_value inner) {
    while (inner && inner != outer)
        inner = nb_scope_parent(inner);
    return inner == outer;
}

/* Of its inputs, and of its symbols. The bound of a measure may come from a body that has ended. */
static nb_value innermost_scope(const nb_graph *graph, const nb_node *node, bool *are_nested) {
    nb_value scope = NULL;
    int exprs = graph->symbol_scopes.count && node->primitive != NB_MEASURE
                    ? node->shape.rank + NB_ATTRIBUTE_EXPRS
                    : 0;
    const nb_expr *attributes = nb_attribute_exprs((nb_attributes *)&node->attributes);
    *are_nested = true;
    for (int i = -node->input_count; i < exprs; i++) {
        nb_value own = i < 0 ? node->inputs[node->input_count + i]->scope
                       : i < node->shape.rank
                           ? nb_scope_of_expr(graph, node->shape.d[i])
                           : nb_scope_of_expr(graph, attributes[i - node->shape.rank]);
        scope = nb_inner_scope(scope, own);
        *are_nested &= nb_scope_holds(own, scope);
    }
    return scope;
}

nb_value nb_find_scope(const nb_graph *graph, nb_value node) {
    switch (node->primitive) {
    case NB_SCOPE: return node;
    case NB_LOOP: return nb_scope_parent(node->inputs[0]->scope);
    case NB_EXIT:
    case NB_REMAINS: return node->inputs[1]->scope;
    default: return innermost_scope(graph, node, &(bool){true});
    }
}

/* Whether a control node's own extents are known in the body that its inputs put it in. */
static bool knows_extents(const nb_graph *graph, const nb_node *draft) {
    nb_value where = draft->primitive == NB_SCOPE   ? nb_scope_parent((nb_value)draft)
                     : draft->primitive == NB_LOOP  ? NULL
                     : draft->primitive == NB_STACK ? nb_scope_parent(draft->inputs[1]->scope)
                                                    : draft->inputs[1]->scope;
    return nb_scope_holds(nb_scope_of_shape(graph, &draft->shape), where) &&
           nb_scope_holds(nb_scope_of_expr(graph, draft->attributes.value), where);
}

nb_status nb_check_scopes(const nb_graph *graph, const nb_node *draft) {
    bool are_nested;
    innermost_scope(graph, draft, &are_nested);
    return are_nested && (!nb_node_is_control(draft) || knows_extents(graph, draft))
               ? NB_OK
               : NB_INVALID("a %s reads from two different bodies", nb_node_name(draft));
}

/* ---- Verifying ---- */

const char *nb_control_name(nb_primitive primitive) {
    static const char *const names[] = {"scope", "entry", "carried value", "next value",
                                        "stack", "loop",  "exit"};
    return primitive == NB_REMAINS ? "remains" : names[primitive - NB_SCOPE];
}

static bool is_link(nb_value node) {
    return node->primitive == NB_SCOPE || node->primitive == NB_NEXT || node->primitive == NB_STACK;
}

static bool is_like(const nb_node *a, const nb_node *b) {
    return a->type == b->type && nb_shape_identical(&a->shape, &b->shape);
}

/* Likewise, but for their lengths if `node` varies. */
static bool may_hold(const nb_node *node, const nb_node *x) {
    return node->attributes.code ? node->type == x->type && node->shape.rank == 1
                                 : is_like(node, x);
}

static nb_expr row_length(nb_expr_pool *pool, nb_value x) {
    int64_t unit = NB_ROW_ALIGNMENT / (int64_t)nb_type_size(x->type);
    nb_expr volume = nb_expr_max(pool, nb_shape_volume(pool, &x->shape), NB_ZERO);
    return nb_expr_times(pool, nb_expr_div_up(pool, volume, nb_expr_number(pool, unit)), unit);
}

static bool scope_is_sound(const nb_expr_pool *pool, const nb_node *node) {
    if (node->input_count > 1 || (node->input_count && node->inputs[0]->primitive != NB_SCOPE))
        return false;
    int depth = 1;
    for (nb_value outer = nb_scope_parent((nb_value)node); outer; outer = nb_scope_parent(outer))
        depth++;
    return depth <= NB_MAX_NESTING && node->attributes.port > 0 &&
           node->attributes.port <= INT32_MAX && node->shape.rank == 0 &&
           nb_expr_high(pool, node->attributes.value) >= 0;
}

static bool may_equal(const nb_expr_pool *pool, nb_expr a, nb_expr b) {
    return a == b || !nb_expr_is_number(pool, a) || !nb_expr_is_number(pool, b);
}

static bool stack_is_sound(nb_expr_pool *pool, const nb_node *node) {
    nb_value x = node->inputs[0], link = node->inputs[1];
    return is_link(link) && nb_scope_holds(x->scope, link->scope) && node->type == x->type &&
           node->shape.rank == 2 && node->attributes.code != NB_GROWS &&
           node->shape.d[0] == (node->attributes.code ? NB_ONE : link->scope->attributes.value) &&
           may_equal(pool, node->shape.d[1], row_length(pool, x));
}

static bool loop_is_sound(const nb_node *node) {
    if (node->input_count < 1 || node->input_count > 2 || !is_link(node->inputs[0]))
        return false;
    nb_value condition = node->input_count == 2 ? node->inputs[1] : NULL;
    return node->shape.rank == 0 &&
           (!condition || (condition->primitive == NB_CARRIED && condition->type == NB_BOOL &&
                           !condition->shape.rank && condition->scope == node->inputs[0]->scope));
}

bool nb_control_is_sound(const nb_graph *graph, const nb_node *draft) {
    nb_expr_pool *pool = (nb_expr_pool *)&graph->pool;
    if (draft->primitive == NB_SCOPE || draft->primitive == NB_LOOP)
        return draft->primitive == NB_SCOPE ? scope_is_sound(pool, draft) : loop_is_sound(draft);
    if (draft->input_count != (draft->primitive == NB_NEXT ? 3 : 2))
        return false;
    nb_value x = draft->inputs[0], second = draft->inputs[1];
    bool leaves = (x->primitive == NB_CARRIED || x->primitive == NB_STACK) &&
                  second->primitive == NB_LOOP && nb_scope_of_loop(second) == x->scope;
    if (draft->attributes.code < NB_KEEPS_SHAPE || draft->attributes.code > NB_GROWS)
        return false;
    switch (draft->primitive) {
    case NB_STACK: return stack_is_sound(pool, draft);
    case NB_NEXT:
        return may_hold(draft, x) && may_hold(draft, second) && second->primitive == NB_CARRIED &&
               (!draft->attributes.code ||
                may_equal(pool, draft->shape.d[0], nb_shape_volume(pool, &x->shape))) &&
               draft->attributes.code == second->attributes.code && is_link(draft->inputs[2]) &&
               draft->inputs[2]->scope == second->scope && nb_scope_holds(x->scope, second->scope);
    case NB_EXIT: return leaves && !x->attributes.code && is_like(draft, x);
    case NB_REMAINS:
        return leaves && x->attributes.code && draft->type == x->type &&
               draft->shape.rank == x->shape.rank && draft->shape.d[1] == x->shape.d[1];
    default:
        return (draft->primitive == NB_CARRIED ? may_hold(draft, x) : is_like(draft, x)) &&
               second->primitive == NB_SCOPE && nb_scope_holds(x->scope, nb_scope_parent(second));
    }
}

/* ---- Adding ---- */

static nb_value add_like(nb_graph *graph, nb_node draft, nb_value *inputs, int count) {
    if (!inputs[0])
        return NULL;
    draft.type = inputs[0]->type;
    draft.shape = inputs[0]->shape;
    draft.inputs = inputs;
    draft.input_count = count;
    return nb_graph_add(graph, &draft);
}

nb_value nb_scope(nb_graph *graph, nb_value parent, int64_t number, nb_expr trips) {
    return nb_graph_add(graph, &(nb_node){.primitive = NB_SCOPE,
                                          .type = NB_BOOL,
                                          .attributes = {.port = number, .value = trips},
                                          .input_count = parent != NULL,
                                          .inputs = &parent});
}

nb_value nb_enter(nb_graph *graph, nb_value x, nb_value scope) {
    return add_like(graph, (nb_node){.primitive = NB_ENTER}, (nb_value[]){x, scope}, 2);
}

nb_value nb_carried(nb_graph *graph, nb_value initial, nb_value scope, int64_t number) {
    return add_like(graph, (nb_node){.primitive = NB_CARRIED, .attributes.port = number},
                    (nb_value[]){initial, scope}, 2);
}

nb_value nb_next(nb_graph *graph, nb_value x, nb_value carried, nb_value link) {
    if (!x || !carried)
        return NULL;
    nb_node draft = {.primitive = NB_NEXT,
                     .type = x->type,
                     .shape = x->shape,
                     .attributes.code = carried->attributes.code,
                     .input_count = 3,
                     .inputs = (nb_value[]){x, carried, link}};
    if (draft.attributes.code)
        draft.shape = (nb_shape){1, {nb_shape_volume(&graph->pool, &x->shape)}};
    return nb_graph_add(graph, &draft);
}

nb_value nb_carried_vector(nb_graph *graph, nb_value initial, nb_value scope, int64_t number,
                           nb_holding holding, nb_expr length) {
    return nb_graph_add(graph, &(nb_node){.primitive = NB_CARRIED,
                                          .type = initial ? initial->type : NB_TYPE_NONE,
                                          .shape = {1, {length}},
                                          .attributes = {.port = number, .code = holding},
                                          .input_count = 2,
                                          .inputs = (nb_value[]){initial, scope}});
}

static nb_value add_stack(nb_graph *graph, nb_value x, nb_value link, nb_holding holding) {
    if (!x || !link)
        return NULL;
    return nb_graph_add(graph,
                        &(nb_node){.primitive = NB_STACK,
                                   .type = x->type,
                                   .shape = {2,
                                             {holding ? NB_ONE : link->scope->attributes.value,
                                              row_length(&graph->pool, x)}},
                                   .attributes.code = holding,
                                   .input_count = 2,
                                   .inputs = (nb_value[]){x, link}});
}

nb_value nb_stack(nb_graph *graph, nb_value x, nb_value link) {
    return add_stack(graph, x, link, NB_KEEPS_SHAPE);
}

nb_value nb_endless_stack(nb_graph *graph, nb_value x, nb_value link) {
    return add_stack(graph, x, link, NB_VARIES);
}

nb_value nb_close_scope(nb_graph *graph, nb_value link, nb_value condition) {
    return nb_graph_add(graph, &(nb_node){.primitive = NB_LOOP,
                                          .type = NB_BOOL,
                                          .input_count = condition ? 2 : 1,
                                          .inputs = (nb_value[]){link, condition}});
}

nb_value nb_exit(nb_graph *graph, nb_value held, nb_value loop) {
    return add_like(graph, (nb_node){.primitive = NB_EXIT}, (nb_value[]){held, loop}, 2);
}

nb_value nb_remains(nb_graph *graph, nb_value held, nb_value loop, nb_expr length) {
    if (!held)
        return NULL;
    return nb_graph_add(graph, &(nb_node){.primitive = NB_REMAINS,
                                          .type = held->type,
                                          .shape = {held->shape.rank, {length, held->shape.d[1]}},
                                          .input_count = 2,
                                          .inputs = (nb_value[]){held, loop}});
}

nb_value nb_stacked_result(nb_graph *graph, nb_value stack, nb_value loop, nb_expr rows) {
    if (!stack)
        return NULL;
    const nb_shape *row = &stack->inputs[0]->shape;
    if (row->rank == NB_MAX_RANK)
        return nb_graph_fail(graph, NB_ERROR_UNSUPPORTED,
                             "a tensor of rank %d cannot be stacked, since that is the limit",
                             NB_MAX_RANK);
    nb_shape shape = {row->rank + 1, {rows}};
    nb_expr at[NB_MAX_RANK] = {0};
    memcpy(shape.d + 1, row->d, (size_t)row->rank * sizeof *row->d);
    nb_shape_variables(&graph->pool, &shape, at);
    at[1] =
        nb_dense_address(&graph->pool, row, nb_layout_order(NB_LAYOUT_LINEAR, row->rank), at + 1);
    return nb_reindex(graph,
                      stack->attributes.code ? nb_remains(graph, stack, loop, rows)
                                             : nb_exit(graph, stack, loop),
                      shape, at);
}

/* Weights and shape tensors cost nothing, and have to be recognised inside a branch too. */
nb_value nb_simplify_enter(nb_graph *graph, const nb_node *draft) {
    nb_value x = draft->inputs[0];
    nb_expr known;
    bool is_fixed = nb_shape_fixed_volume(&graph->pool, &x->shape) >= 0;
    return is_fixed && (x->constant || nb_as_expression(graph, x, &known)) ? x : NULL;
}
