#include "compiler/passes/attention_heads.h"

/* The number that `e` divides the variable of axis 0 by, or 1. */
static nb_expr batch_divisor(const nb_expr_pool *pool, nb_expr e) {
    const nb_expr_node *node = nb_expr_at(pool, e);
    if (!(node->variables & 1) || node->kind == NB_EXPR_VARIABLE)
        return NB_ONE;
    if ((node->kind == NB_EXPR_DIVIDE || node->kind == NB_EXPR_MODULO) &&
        nb_expr_at(pool, node->terms[0].expr)->kind == NB_EXPR_VARIABLE &&
        nb_expr_is_number(pool, node->terms[1].expr))
        return node->terms[1].expr;
    nb_expr divisor = NB_ONE;
    for (int i = 0; divisor == NB_ONE && i < node->count; i++)
        divisor = batch_divisor(pool, node->terms[i].expr);
    return divisor;
}

/* At rank 3 the heads show only in how q was cut from its source. */
nb_expr nb_likely_heads(const nb_expr_pool *pool, nb_value node, nb_value q) {
    const nb_shape *shape = node->shape.rank > 3 ? &node->shape : &q->shape;
    if (shape->rank > 3)
        return shape->d[shape->rank - 3];
    bool is_inside_rows = false;
    for (int axis = 0; q->shape.rank == 3 && nb_is_plain_reindex(q) && axis < NB_MAX_RANK; axis++) {
        nb_expr at = q->attributes.coordinates[axis];
        if (batch_divisor(pool, at) != NB_ONE)
            return batch_divisor(pool, at);
        if (is_inside_rows && nb_expr_variables(pool, at) & 1)
            return q->shape.d[0];
        is_inside_rows |= nb_expr_variables(pool, at) >> 1 & 1;
    }
    return NB_ONE;
}

/* Whether each `group` heads in a row of a [batch, heads, ...] are the same elements. */
static bool repeats_heads(nb_expr_pool *pool, nb_value x, int64_t group) {
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(pool, &x->shape, at);
    at[1] = nb_expr_times(pool, nb_expr_div(pool, at[1], nb_expr_number(pool, group)), group);
    bool repeats = nb_is_plain_reindex(x);
    for (int axis = 0; repeats && axis < NB_MAX_RANK; axis++)
        repeats =
            nb_expr_same(pool, x->attributes.coordinates[axis],
                         nb_expr_substitute(pool, x->attributes.coordinates[axis], UINT8_MAX, at));
    return repeats || !(x->varying & 2);
}

/* `x` from the one part of a concatenation that it reads, if that is known; else `x`. */
static nb_value from_its_part(nb_graph *graph, nb_value x) {
    nb_expr_pool *pool = &graph->pool;
    if (!nb_is_plain_reindex(x) || x->inputs[0]->primitive != NB_CONCAT)
        return x;
    nb_value whole = x->inputs[0];
    nb_expr at[NB_MAX_RANK], *place = &at[whole->attributes.axis];
    memcpy(at, x->attributes.coordinates, sizeof at);
    for (int i = 0; i < whole->input_count && nb_expr_is_number(pool, *place); i++) {
        nb_expr extent = whole->inputs[i]->shape.d[whole->attributes.axis];
        if (nb_expr_less(pool, *place, extent) == NB_ONE)
            return from_its_part(graph, nb_reindex(graph, whole->inputs[i], x->shape, at));
        *place = nb_expr_sub(pool, *place, extent);
    }
    return x;
}

static nb_value head_of(nb_graph *graph, nb_value x, int64_t head) {
    return from_its_part(graph,
                         nb_slice_axis(graph, x, 1, nb_expr_number(&graph->pool, head), NB_ONE));
}

/* An equal value that repeats_heads can see through, if a concatenation or a table of indices
 * repeats the heads of x. Each head alone is then a plain part of the source. */
static nb_value with_plain_repeats(nb_graph *graph, nb_value x, int64_t heads) {
    nb_expr_pool *pool = &graph->pool;
    nb_value first = head_of(graph, x, 0), next = first;
    int64_t group = 1;
    while (group < heads && (next = head_of(graph, x, group)) == first)
        group++;
    if (group == 1 || !first || !next)
        return x;
    if (group == heads) {
        nb_value all = nb_broadcast(graph, first, x->shape);
        return all ? all : x;
    }
    if (!nb_is_plain_reindex(first) || !nb_is_plain_reindex(next) ||
        first->inputs[0] != next->inputs[0])
        return x;
    nb_expr at[NB_MAX_RANK] = {0};
    nb_expr own =
        nb_expr_div(pool, nb_expr_variable(pool, 1, x->shape.d[1]), nb_expr_number(pool, group));
    for (int axis = 0; axis < first->inputs[0]->shape.rank; axis++) {
        nb_expr start = first->attributes.coordinates[axis];
        at[axis] = nb_expr_add(
            pool, start,
            nb_expr_mul(pool, own, nb_expr_sub(pool, next->attributes.coordinates[axis], start)));
    }
    nb_value plain = nb_reindex(graph, first->inputs[0], x->shape, at);
    for (int64_t head = group; plain && head < heads; head++)
        if (head_of(graph, plain, head) != head_of(graph, x, head))
            return x;
    return plain ? plain : x;
}

void nb_share_heads(nb_graph *graph, nb_value *k_and_v, int64_t heads) {
    nb_expr_pool *pool = &graph->pool;
    for (int i = 0; i < 2; i++)
        k_and_v[i] = with_plain_repeats(graph, k_and_v[i], heads);
    int64_t group = 1;
    for (int64_t size = heads; size > 1 && group == 1; size--)
        if (heads % size == 0 && repeats_heads(pool, k_and_v[0], size) &&
            repeats_heads(pool, k_and_v[1], size))
            group = size;
    for (int i = 0; i < 2; i++) {
        nb_shape shape = k_and_v[i]->shape;
        nb_expr at[NB_MAX_RANK] = {0};
        shape.d[1] = nb_expr_number(pool, heads / group);
        nb_shape_variables(pool, &shape, at);
        at[1] = nb_expr_times(pool, at[1], group);
        k_and_v[i] = nb_reindex(graph, k_and_v[i], shape, at);
    }
}
