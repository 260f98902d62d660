/* A scatter of single elements whose indices repeat along a row becomes one of rows. One that only
 * replaces elements of a 16-bit tensor does so in 16 bits, where that changes nothing. */
#include "compiler/passes.h"
#include "ir/graph/routines.h"

/* ---- Rows ---- */

/* Targets that are a reshape of select(is_valid, index * stride + place, a negative number). */
typedef struct {
    nb_value is_valid, index;
    nb_expr stride, place;
} targets;

static bool match_targets(nb_graph *graph, nb_value value, targets *t) {
    double none;
    if (!nb_is_reshape(graph, value) || !nb_node_is_map(value->inputs[0], NB_SELECT))
        return false;
    nb_value choice = value->inputs[0], sum = choice->inputs[1];
    if (!nb_uniform(graph, choice->inputs[2], &none) || none >= 0 || !nb_node_is_map(sum, NB_ADD) ||
        !nb_node_is_map(sum->inputs[0], NB_MUL))
        return false;
    t->is_valid = choice->inputs[0];
    t->index = sum->inputs[0]->inputs[0];
    return nb_as_expression(graph, sum->inputs[1], &t->place) &&
           nb_as_expression(graph, sum->inputs[0]->inputs[1], &t->stride) &&
           !nb_expr_variables(&graph->pool, t->stride);
}

static bool divides(nb_expr_pool *pool, nb_expr divisor, nb_expr e) {
    return nb_expr_same(pool, nb_expr_mul(pool, nb_expr_div(pool, e, divisor), divisor), e);
}

static nb_value in_rows(nb_graph *graph, nb_value node) {
    nb_expr_pool *pool = &graph->pool;
    targets t;
    if (node->shape.d[1] != NB_ONE || !match_targets(graph, node->inputs[1], &t))
        return node;
    nb_shape shape = t.index->shape;
    nb_expr width = NB_ONE;
    uint32_t axes = 0, varying = t.is_valid->varying | t.index->varying;
    for (int axis = shape.rank - 1; axis >= 0 && !(varying >> axis & 1); axis--) {
        nb_expr wider = nb_expr_mul(pool, width, shape.d[axis]);
        nb_expr column = nb_expr_mul(pool, nb_expr_variable(pool, axis, shape.d[axis]), width);
        nb_expr start = nb_expr_sub(pool, t.place, column);
        if (wider == NB_ZERO || nb_expr_variables(pool, start) >> axis ||
            !divides(pool, wider, start) || !divides(pool, wider, t.stride) ||
            !divides(pool, wider, node->shape.d[0]))
            break;
        axes |= 1U << axis;
        shape.d[axis] = NB_ONE;
        width = wider;
        t.place = start;
    }
    if (width == NB_ONE)
        return node;
    nb_value rows = nb_mul(graph, nb_shrink(graph, t.index, axes),
                           nb_iota(graph, NB_INT64, shape, nb_expr_div(pool, t.stride, width)));
    rows = nb_add(graph, rows, nb_iota(graph, NB_INT64, shape, nb_expr_div(pool, t.place, width)));
    rows =
        nb_select(graph, nb_shrink(graph, t.is_valid, axes), rows, nb_full_like(graph, rows, -1));
    return nb_scatter(graph, (nb_opcode)node->attributes.code, node->inputs[0], rows,
                      node->inputs[2], nb_expr_div(pool, node->shape.d[0], width), width);
}

/* ---- Types ---- */

static nb_value unmoved(nb_value value) {
    return nb_is_plain_reindex(value) ? value->inputs[0] : value;
}

/* The 16-bit value that a float32 one only widens, and perhaps moves; or NULL. */
static nb_value half_beneath(nb_value value) {
    value = unmoved(value);
    return value->type == NB_FLOAT32 && nb_node_is_map(value, NB_CAST) &&
                   nb_type_is_half(value->inputs[0]->type)
               ? value->inputs[0]
               : NULL;
}

static nb_value narrowed(nb_graph *graph, nb_value value, nb_type type) {
    nb_value half = half_beneath(value);
    return half && half->type == type && nb_is_plain_reindex(value)
               ? nb_reindex(graph, half, value->shape, value->attributes.coordinates)
               : nb_cast(graph, value, type);
}

/* `wanted` is the type that the result may be rounded to, if any. */
static nb_value in_halves(nb_graph *graph, nb_value node, nb_type wanted) {
    nb_value data = half_beneath(node->inputs[0]), updates = half_beneath(node->inputs[2]);
    if (node->attributes.code || !data ||
        (wanted != data->type && (!updates || updates->type != data->type)))
        return node;
    nb_value result = nb_scatter(graph, NB_NO_OPCODE, narrowed(graph, node->inputs[0], data->type),
                                 node->inputs[1], narrowed(graph, node->inputs[2], data->type),
                                 node->shape.d[0], node->shape.d[1]);
    return nb_cast(graph, result, node->type);
}

/* A scatter may be rounded as a cast of it is, if nothing else reads it or its precision allows. */
static void find_wanted_types(const nb_graph *graph, nb_type *wanted) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        nb_value node = graph->nodes.items[i];
        if (!nb_node_is_map(node, NB_CAST) || !nb_type_is_half(node->type))
            continue;
        nb_value source = unmoved(node->inputs[0]);
        if ((source->uses == 1 && node->inputs[0]->uses == 1) ||
            nb_narrow_type(graph, source) == node->type)
            wanted[source->id] = node->type;
    }
}

/* `state` moves through the wanted types, which are in the order of the nodes. */
static nb_value narrow_scatter(nb_graph *graph, nb_value node, void *state) {
    nb_type wanted = *(*(const nb_type **)state)++;
    if (node->primitive == NB_SCATTER)
        return in_halves(graph, node, wanted);
    nb_value half = nb_node_is_map(node, NB_CAST) ? half_beneath(node->inputs[0]) : NULL;
    return half && half->primitive == NB_SCATTER && half->type == node->type
               ? narrowed(graph, node->inputs[0], node->type)
               : node;
}

static nb_value join_rows(nb_graph *graph, nb_value node, void *state) {
    (void)state;
    return node->primitive == NB_SCATTER ? in_rows(graph, node) : node;
}

nb_status nb_shape_scatters(nb_graph *graph) {
    if (!nb_graph_has(graph, NB_SCATTER))
        return nb_graph_status(graph);
    NB_TRY(nb_graph_rewrite(graph, join_rows, NULL));
    nb_type *wanted = NB_NEW(nb_type, graph->nodes.count);
    if (!wanted)
        return NB_ERROR_OUT_OF_MEMORY;
    find_wanted_types(graph, wanted);
    const nb_type *next = wanted;
    nb_status status = nb_graph_rewrite(graph, narrow_scatter, (void *)&next);
    nb_free(wanted);
    return status;
}
