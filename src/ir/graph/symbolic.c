/* Integer tensors as expressions. This is what lets Shape, Gather, Concat and Reshape chains, and
 * masks made of ranges, launch nothing. */
#include "ir/graph/int32.h"
#include "ir/graph/ops.h"
#include "ir/graph/peephole.h"

/* A large tensor becomes an expression only if that is no larger than this. */
enum { MAX_EXPRESSION_SIZE = 48 };

static bool is_followed(nb_type type) {
    return type == NB_INT64 || type == NB_INT32 || type == NB_BOOL;
}

/* The number of elements, if they are few enough to follow one by one; else -1. */
static int few_elements(const nb_expr_pool *pool, const nb_shape *shape) {
    int64_t volume = nb_shape_fixed_volume(pool, shape);
    return volume <= NB_MAX_ELEMENTS ? (int)volume : -1;
}

static nb_expr choose(nb_expr_pool *pool, nb_expr position, const nb_expr *elements, int first,
                      int end) {
    if (end - first <= 1)
        return end > first ? elements[first] : NB_ZERO;
    int middle = (first + end) / 2;
    return nb_expr_select(pool, nb_expr_less(pool, position, nb_expr_number(pool, middle)),
                          choose(pool, position, elements, first, middle),
                          choose(pool, position, elements, middle, end));
}

static nb_expr table_of(nb_expr_pool *pool, const nb_shape *shape, const nb_expr *elements,
                        int count) {
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(pool, shape, at);
    nb_order order = nb_layout_order(NB_LAYOUT_LINEAR, shape->rank);
    return choose(pool, nb_dense_address(pool, shape, order, at), elements, 0, count);
}

static nb_expr element_of(nb_expr_pool *pool, const nb_shape *shape, nb_expr value,
                          int64_t position) {
    nb_expr at[NB_MAX_RANK] = {0};
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        int64_t extent = nb_larger(nb_expr_low(pool, shape->d[axis]), 1);
        at[axis] = nb_expr_number(pool, position % extent);
        position /= extent;
    }
    return nb_expr_substitute(pool, value, UINT8_MAX, at);
}

nb_value nb_from_elements(nb_graph *graph, nb_type type, nb_shape shape, const nb_expr *elements) {
    nb_expr_pool *pool = &graph->pool;
    int count = (int)nb_shape_fixed_volume(pool, &shape);
    /* As a table, one value would seem to vary along every axis, and so would all that reads it. */
    if (count > 1 && !memcmp(elements, elements + 1, (size_t)(count - 1) * sizeof *elements))
        return nb_iota(graph, type, shape, elements[0]);
    for (int i = 0; i < count; i++)
        if (!nb_expr_is_number(pool, elements[i]))
            return nb_iota(graph, type, shape, table_of(pool, &shape, elements, count));
    nb_blob *blob = nb_blob_create((size_t)count * nb_type_size(type));
    for (int i = 0; blob && i < count; i++)
        nb_scalar_store(type, blob->data, (size_t)i,
                        (nb_scalar){.integer = nb_expr_low(pool, elements[i])});
    nb_value constant = nb_constant(graph, type, shape, blob);
    nb_blob_release(blob);
    return constant;
}

static bool read_through(nb_graph *graph, const nb_node *reindex, nb_expr *value) {
    nb_expr_pool *pool = &graph->pool;
    if (reindex->inputs[0]->primitive == NB_REINDEX ||
        !nb_as_expression(graph, reindex->inputs[0], value))
        return false;
    *value =
        nb_expr_select(pool, reindex->attributes.mask,
                       nb_expr_substitute(pool, *value, UINT8_MAX, reindex->attributes.coordinates),
                       nb_expr_number(pool, reindex->attributes.fill.integer));
    return true;
}

bool nb_as_expression(nb_graph *graph, nb_value x, nb_expr *value) {
    nb_expr_pool *pool = &graph->pool;
    if (!x || !is_followed(x->type))
        return false;
    if (x->primitive == NB_IOTA) {
        *value = x->attributes.value;
        return true;
    }
    if (x->primitive == NB_REINDEX)
        return read_through(graph, x, value);
    int count = x->primitive == NB_CONSTANT ? few_elements(pool, &x->shape) : -1;
    if (count < 0 || !nb_constant_may_be_read(graph, x))
        return false;
    nb_expr elements[NB_MAX_ELEMENTS];
    for (int i = 0; i < count; i++)
        elements[i] =
            nb_expr_number(pool, nb_scalar_load(x->type, nb_node_read(x)->data, (size_t)i).integer);
    *value = table_of(pool, &x->shape, elements, count);
    return true;
}

int nb_as_elements(nb_graph *graph, nb_value x, nb_expr *elements) {
    nb_expr value;
    int count = x ? few_elements(&graph->pool, &x->shape) : -1;
    if (count < 0 || !nb_as_expression(graph, x, &value))
        return -1;
    for (int i = 0; i < count; i++)
        elements[i] = element_of(&graph->pool, &x->shape, value, i);
    return count;
}

/* ---- Scalar operations ---- */

static nb_expr truncating_quotient(nb_expr_pool *pool, nb_expr a, nb_expr b) {
    nb_expr inexact = nb_expr_not(pool, nb_expr_equal(pool, nb_expr_mod(pool, a, b), NB_ZERO));
    nb_expr same_sign =
        nb_expr_equal(pool, nb_expr_less(pool, a, NB_ZERO), nb_expr_less(pool, b, NB_ZERO));
    return nb_expr_add(pool, nb_expr_div(pool, a, b),
                       nb_expr_min(pool, inexact, nb_expr_not(pool, same_sign)));
}

static bool apply(nb_expr_pool *pool, nb_opcode code, nb_type type, const nb_expr *operands,
                  nb_expr *result) {
    nb_expr a = operands[0], b = operands[1];
    switch (code) {
    case NB_CAST:
        *result = type == NB_BOOL ? nb_expr_not(pool, nb_expr_equal(pool, a, NB_ZERO)) : a;
        return true;
    case NB_NEG: *result = nb_expr_times(pool, a, -1); return true;
    case NB_ABS: *result = nb_expr_max(pool, a, nb_expr_times(pool, a, -1)); return true;
    case NB_ADD: *result = nb_expr_add(pool, a, b); return true;
    case NB_SUB: *result = nb_expr_sub(pool, a, b); return true;
    case NB_MUL: *result = nb_expr_mul(pool, a, b); return true;
    case NB_DIV: *result = truncating_quotient(pool, a, b); return b != NB_ZERO;
    case NB_REM:
        *result = nb_expr_low(pool, a) >= 0 && nb_expr_low(pool, b) >= 0
                      ? nb_expr_mod(pool, a, b)
                      : nb_expr_sub(pool, a, nb_expr_mul(pool, truncating_quotient(pool, a, b), b));
        return b != NB_ZERO;
    case NB_MIN: *result = nb_expr_min(pool, a, b); return true;
    case NB_MAX: *result = nb_expr_max(pool, a, b); return true;
    case NB_NOT: *result = nb_expr_not(pool, a); return type == NB_BOOL;
    case NB_AND: *result = nb_expr_min(pool, a, b); return type == NB_BOOL;
    case NB_OR: *result = nb_expr_max(pool, a, b); return type == NB_BOOL;
    case NB_XOR: *result = nb_expr_not(pool, nb_expr_equal(pool, a, b)); return type == NB_BOOL;
    case NB_EQUAL: *result = nb_expr_equal(pool, a, b); return true;
    case NB_LESS: *result = nb_expr_less(pool, a, b); return true;
    case NB_LESS_EQUAL: *result = nb_expr_less_equal(pool, a, b); return true;
    case NB_SELECT: *result = nb_expr_select(pool, a, b, operands[2]); return true;
    default: return false;
    }
}

/* Expressions reason as if nothing wrapped. In int64, arithmetic on extents and small numbers is
 * taken not to, though its interval may say otherwise, since the tensors that it measures fit in
 * memory. */
static bool cannot_wrap(const nb_expr_pool *pool, const nb_expr *operands, nb_expr result) {
    const nb_expr_node *node = nb_expr_at(pool, result);
    if ((node->low >= -INT64_MAX / 4 && node->high <= INT64_MAX / 4) || result == operands[0] ||
        result == operands[1] || result == operands[2] || node->kind == NB_EXPR_NUMBER)
        return true;
    for (int i = 0; i < 3; i++)
        if (nb_expr_low(pool, operands[i]) > 1 << 24 ||
            nb_expr_high(pool, operands[i]) < -(1 << 24))
            return false;
    return !node->variables && !nb_has_number_above(pool, result, INT32_MAX);
}

static bool may_leave_range(const nb_expr_pool *pool, nb_opcode code, const nb_expr *operands) {
    return code != NB_MIN && code != NB_MAX && code != NB_SELECT && code != NB_REM &&
           (code != NB_DIV || nb_expr_low(pool, operands[1]) < 0);
}

/* apply(), as the draft's type would. */
static bool compute(nb_expr_pool *pool, const nb_node *draft, const nb_expr *operands,
                    nb_expr *result) {
    nb_opcode code = (nb_opcode)draft->attributes.code;
    if (!apply(pool, code, draft->type, operands, result))
        return false;
    if (draft->type != NB_INT32)
        return cannot_wrap(pool, operands, *result);
    nb_expr exact = *result;
    if (may_leave_range(pool, code, operands))
        *result = nb_wrapped_to_int32(pool, exact);
    return *result == exact || !nb_expr_variables(pool, exact);
}

/* ---- Nodes ---- */

static nb_value from_expression(nb_graph *graph, const nb_node *draft, nb_expr value) {
    nb_expr_pool *pool = &graph->pool;
    int count = few_elements(pool, &draft->shape);
    if (count < 0)
        return nb_expr_at(pool, value)->size <= MAX_EXPRESSION_SIZE
                   ? nb_iota(graph, draft->type, draft->shape, value)
                   : NULL;
    nb_expr elements[NB_MAX_ELEMENTS] = {0};
    for (int i = 0; i < count; i++)
        elements[i] = element_of(pool, &draft->shape, value, i);
    return nb_from_elements(graph, draft->type, draft->shape, elements);
}

static nb_value fold_map(nb_graph *graph, const nb_node *draft, const nb_expr *inputs) {
    nb_expr_pool *pool = &graph->pool;
    int count = few_elements(pool, &draft->shape);
    nb_expr results[NB_MAX_ELEMENTS] = {0};
    for (int i = 0; i < (count < 0 ? 1 : count); i++) {
        nb_expr operands[3] = {0};
        for (int k = 0; k < draft->input_count; k++)
            operands[k] = count < 0 ? inputs[k] : element_of(pool, &draft->shape, inputs[k], i);
        if (!compute(pool, draft, operands, &results[i]))
            return NULL;
    }
    return count < 0 ? from_expression(graph, draft, results[0])
                     : nb_from_elements(graph, draft->type, draft->shape, results);
}

static nb_value fold_concat(nb_graph *graph, const nb_node *draft, const nb_expr *inputs) {
    nb_expr_pool *pool = &graph->pool;
    int axis = (int)draft->attributes.axis;
    nb_expr at[NB_MAX_RANK] = {0}, value = NB_ZERO, start = NB_ZERO;
    nb_shape_variables(pool, &draft->shape, at);
    nb_expr position = at[axis];
    for (int i = 0; i < draft->input_count; i++) {
        at[axis] = nb_expr_sub(pool, position, start);
        value = nb_expr_select(pool, nb_expr_less(pool, position, start), value,
                               nb_expr_substitute(pool, inputs[i], UINT8_MAX, at));
        start = nb_expr_add(pool, start, draft->inputs[i]->shape.d[axis]);
    }
    return from_expression(graph, draft, value);
}

static nb_value fold_total(nb_graph *graph, const nb_node *draft) {
    nb_expr elements[NB_MAX_ELEMENTS] = {0};
    int count = nb_as_elements(graph, draft->inputs[0], elements);
    if (count < 1 || few_elements(&graph->pool, &draft->shape) != 1)
        return NULL;
    for (int i = 1; i < count; i++) {
        nb_expr operands[3] = {elements[0], elements[i]};
        if (!compute(&graph->pool, draft, operands, elements))
            return NULL;
    }
    return nb_from_elements(graph, draft->type, draft->shape, elements);
}

/* A gather whose indices are expressions is a reindexing. */
static nb_value fold_gather(nb_graph *graph, const nb_node *draft) {
    nb_expr_pool *pool = &graph->pool;
    nb_value data = draft->inputs[0];
    nb_expr at[NB_MAX_RANK] = {0}, mask = NB_ONE, contents;
    bool is_shape =
        few_elements(pool, &draft->shape) >= 0 && nb_as_expression(graph, data, &contents);
    for (int axis = 0, next = 1; axis < data->shape.rank; axis++) {
        at[axis] = draft->attributes.coordinates[axis];
        if (!(draft->attributes.axes >> axis & 1))
            continue;
        if (!nb_as_expression(graph, draft->inputs[next++], &at[axis]) ||
            (!is_shape && nb_expr_at(pool, at[axis])->size > MAX_EXPRESSION_SIZE / 2))
            return NULL;
        mask = nb_expr_min(pool, mask, nb_expr_within(pool, at[axis], data->shape.d[axis]));
    }
    return nb_reindex_masked(graph, data, draft->shape, at, mask, (nb_scalar){0});
}

nb_value nb_fold_symbolic(nb_graph *graph, const nb_node *draft) {
    nb_expr inputs[NB_MAX_CONCAT] = {0};
    if (draft->primitive == NB_GATHER)
        return fold_gather(graph, draft);
    if (!is_followed(draft->type))
        return NULL;
    if (draft->primitive == NB_REDUCE)
        return fold_total(graph, draft);
    if (draft->primitive == NB_REINDEX) {
        bool pays = draft->inputs[0]->primitive == NB_IOTA ||
                    few_elements(&graph->pool, &draft->shape) >= 0;
        return pays && read_through(graph, draft, inputs) ? from_expression(graph, draft, inputs[0])
                                                          : NULL;
    }
    if (draft->primitive != NB_MAP && draft->primitive != NB_CONCAT)
        return NULL;
    for (int i = 0; i < draft->input_count; i++)
        if (!nb_as_expression(graph, draft->inputs[i], &inputs[i]))
            return NULL;
    return draft->primitive == NB_MAP ? fold_map(graph, draft, inputs)
                                      : fold_concat(graph, draft, inputs);
}
