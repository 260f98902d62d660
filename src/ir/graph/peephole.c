#include "ir/graph/peephole.h"
#include "ir/graph/check.h"
#include "ir/graph/control.h"
#include "ir/graph/ops.h"

/* Two reindexings stay apart if their composition would be a larger expression than this. */
enum { MAX_COMPOSED_SIZE = 256 };

/* x as a value of `shape`, whose extents are equal to x's but may be spelled otherwise. */
static nb_value respelled(nb_graph *graph, nb_value x, nb_shape shape) {
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(&graph->pool, &shape, at);
    return nb_reindex(graph, x, shape, at);
}

static nb_value compose(nb_graph *graph, const nb_node *outer, nb_value inner) {
    nb_expr_pool *pool = &graph->pool;
    bool both_masked = outer->attributes.mask != NB_ONE && inner->attributes.mask != NB_ONE;
    if (both_masked && outer->attributes.fill.integer != inner->attributes.fill.integer)
        return NULL;
    nb_expr at[NB_MAX_RANK] = {0};
    nb_expr mask =
        nb_expr_substitute(pool, inner->attributes.mask, UINT8_MAX, outer->attributes.coordinates);
    uint64_t size = nb_expr_at(pool, mask)->size;
    for (int axis = 0; axis < inner->inputs[0]->shape.rank; axis++) {
        at[axis] =
            nb_expr_recombine(pool, nb_expr_substitute(pool, inner->attributes.coordinates[axis],
                                                       UINT8_MAX, outer->attributes.coordinates));
        size += nb_expr_at(pool, at[axis])->size;
    }
    if (size > MAX_COMPOSED_SIZE)
        return NULL;
    nb_graph_absorb(graph, inner);
    return nb_reindex_masked(
        graph, inner->inputs[0], outer->shape, at, nb_expr_min(pool, outer->attributes.mask, mask),
        inner->attributes.mask == NB_ONE ? outer->attributes.fill : inner->attributes.fill);
}

static nb_value simplify_reindex(nb_graph *graph, const nb_node *draft) {
    nb_value x = draft->inputs[0];
    if (draft->attributes.mask == NB_ZERO)
        return nb_broadcast(graph, nb_scalar_constant(graph, draft->type, draft->attributes.fill),
                            draft->shape);
    nb_expr own[NB_MAX_RANK] = {0};
    nb_shape_variables(&graph->pool, &draft->shape, own);
    if (draft->attributes.mask == NB_ONE && nb_shape_identical(&x->shape, &draft->shape) &&
        memcmp(own, draft->attributes.coordinates, sizeof own) == 0)
        return x;
    return x->primitive == NB_REINDEX ? compose(graph, draft, x) : NULL;
}

/* Whether a value of type `from` survives being cast to `to`. */
static bool holds_exactly(nb_type to, nb_type from) {
    return nb_type_is_float(from) && nb_type_is_float(to) && nb_type_size(to) > nb_type_size(from);
}

/* Whether `code` leaves its other operand as it is, given `value` at `position`. */
static bool is_neutral(nb_opcode code, nb_type type, int position, double value) {
    switch (code) {
    case NB_ADD:
    case NB_OR:
    case NB_XOR: return value == 0;
    case NB_SUB: return value == 0 && position == 1;
    case NB_MUL: return value == 1;
    case NB_DIV:
    case NB_POW: return value == 1 && position == 1;
    case NB_AND: return value == 1 && type == NB_BOOL;
    default: return false;
    }
}

static nb_value simplify_map(nb_graph *graph, const nb_node *draft) {
    nb_opcode code = (nb_opcode)draft->attributes.code;
    nb_value x = draft->inputs[0];
    double value;
    if (code == NB_CAST && x->type == draft->type)
        return x;
    if (code == NB_CAST && nb_node_is_map(x, NB_CAST) && holds_exactly(x->type, x->inputs[0]->type))
        return nb_cast(graph, x->inputs[0], draft->type);
    if (code == NB_SELECT && nb_uniform(graph, x, &value))
        return draft->inputs[value != 0 ? 1 : 2];
    if (code == NB_POW && nb_uniform(graph, draft->inputs[1], &value) && (value == 2 || value == 3))
        return nb_mul(graph, value == 2 ? x : nb_mul(graph, x, x), x);
    for (int i = 0; draft->input_count == 2 && i < 2; i++)
        if (nb_uniform(graph, draft->inputs[i], &value) && is_neutral(code, draft->type, i, value))
            return draft->inputs[1 - i];
    return NULL;
}

static nb_value simplify_concat(nb_graph *graph, const nb_node *draft) {
    nb_value parts[NB_MAX_CONCAT];
    nb_node rest = *draft;
    rest.inputs = parts;
    rest.input_count = 0;
    for (int i = 0; i < draft->input_count; i++)
        if (draft->inputs[i]->shape.d[draft->attributes.axis] != NB_ZERO)
            parts[rest.input_count++] = draft->inputs[i];
    if (rest.input_count <= 1)
        return respelled(graph, rest.input_count ? parts[0] : draft->inputs[0], draft->shape);
    return rest.input_count < draft->input_count ? nb_graph_add(graph, &rest) : NULL;
}

/* A sum of one product needs no matrix unit, and so escapes its rounding. That is how positions are
 * multiplied into the angles of a rotary embedding, which 10 bits of fraction cannot hold. */
static nb_value simplify_matmul(nb_graph *graph, const nb_node *draft) {
    nb_value a = draft->inputs[0], b = draft->inputs[1];
    int last = draft->shape.rank - 1;
    if (a->shape.d[last] != NB_ONE || b->shape.d[last - 1] != NB_ONE || draft->input_count != 2 ||
        draft->type != a->type)
        return NULL;
    return nb_mul(graph, nb_broadcast(graph, a, draft->shape),
                  nb_broadcast(graph, b, draft->shape));
}

nb_value nb_simplify_draft(nb_graph *graph, const nb_node *draft) {
    switch (draft->primitive) {
    case NB_REINDEX: return simplify_reindex(graph, draft);
    case NB_ENTER: return nb_simplify_enter(graph, draft);
    case NB_CHECK: return nb_simplify_check(graph, draft);
    case NB_MAP: return simplify_map(graph, draft);
    case NB_CONCAT: return simplify_concat(graph, draft);
    case NB_MATMUL: return simplify_matmul(graph, draft);
    case NB_REDUCE:
        return nb_shape_long_axes(&draft->inputs[0]->shape) & draft->attributes.axes
                   ? NULL
                   : respelled(graph, draft->inputs[0], draft->shape);
    default: return NULL;
    }
}
