#include "compiler/passes/attention_scores.h"
#include "compiler/passes/attention_masks.h"

/* ---- Reindexings ---- */

/* The one axis of a reindexing's input that depends on its own `axis`; else -1. */
static int source_of(const nb_expr_pool *pool, nb_value move, int axis) {
    int source = -1, count = 0;
    for (int i = 0; i < move->inputs[0]->shape.rank; i++)
        if (nb_expr_variables(pool, move->attributes.coordinates[i]) >> axis & 1) {
            source = i;
            count++;
        }
    return count == 1 ? source : -1;
}

int nb_source_of_last_axis(nb_expr_pool *pool, nb_value move) {
    int last = move->shape.rank - 1, source = source_of(pool, move, last);
    nb_expr extent = move->shape.d[last];
    return source >= 0 &&
                   move->attributes.coordinates[source] == nb_expr_variable(pool, last, extent) &&
                   nb_expr_same(pool, move->inputs[0]->shape.d[source], extent)
               ? source
               : -1;
}

/* One factor of the matmul that `move` reads, as factor `position` of a matmul with its shape. */
static nb_value moved_factor(nb_graph *graph, nb_value move, int side, int position) {
    nb_value factor = move->inputs[0]->inputs[side];
    int depth = factor->shape.rank - 1 - side, moved_depth = move->shape.rank - 1 - position;
    nb_shape shape = move->shape;
    nb_expr at[NB_MAX_RANK];
    memcpy(at, move->attributes.coordinates, sizeof at);
    shape.d[moved_depth] = factor->shape.d[depth];
    at[depth] = nb_expr_variable(&graph->pool, moved_depth, shape.d[moved_depth]);
    return nb_reindex(graph, factor, shape, at);
}

/* That works if the keys come from one factor alone, and the rows from the other. A product that
 * only repeats along the keys is rather a bias. */
static nb_value sink_into_matmul(nb_graph *graph, nb_value move) {
    nb_expr_pool *pool = &graph->pool;
    nb_node draft = *move->inputs[0];
    int last = move->shape.rank - 1, first = draft.shape.rank - 2;
    int keys = source_of(pool, move, last), rows = source_of(pool, move, last - 1);
    nb_expr stride;
    if (keys < first || rows == keys || (rows < first && move->shape.d[last - 1] != NB_ONE) ||
        !nb_expr_stride(pool, move->attributes.coordinates[keys], last, move->shape.d[last],
                        &stride))
        return move;
    nb_value factors[] = {moved_factor(graph, move, 1 - (keys - first), 0),
                          moved_factor(graph, move, keys - first, 1)};
    draft.shape = move->shape;
    return nb_with_inputs(graph, &draft, factors);
}

static bool may_scale_or_mask(nb_value map) {
    int64_t code = map->attributes.code;
    return map->primitive == NB_MAP && (code == NB_CAST || code == NB_ADD || code == NB_SUB ||
                                        code == NB_MUL || code == NB_DIV || code == NB_SELECT);
}

/* ---- Cosines with a temperature ---- */

/* Whether it is x over at least its L2 norm, so that no element is above 1. */
static bool is_normalized(nb_graph *graph, nb_value value) {
    value = nb_is_plain_reindex(value) ? value->inputs[0] : value;
    if (!nb_node_is_map(value, NB_DIV) || !nb_is_plain_reindex(value->inputs[1]))
        return false;
    nb_value x = value->inputs[0], norm = value->inputs[1]->inputs[0];
    if (nb_broadcast(graph, norm, x->shape) != value->inputs[1])
        return false;
    norm = nb_node_is_map(norm, NB_MAX) ? norm->inputs[0] : norm;
    nb_value sum = nb_node_is_map(norm, NB_SQRT) ? norm->inputs[0] : NULL;
    return sum && sum->primitive == NB_REDUCE && sum->attributes.code == NB_ADD &&
           sum->inputs[0] == nb_mul(graph, x, x);
}

/* q takes the factor only if that is sure not to overflow 16 bits. */
static nb_value sink_temperature(nb_graph *graph, nb_value scaled, int position) {
    nb_value product = scaled->inputs[position], factor = scaled->inputs[1 - position];
    uint32_t keys = 1U << (scaled->shape.rank - 1);
    double number;
    bool finite;
    if (product->primitive != NB_MATMUL || factor->varying & keys ||
        nb_uniform(graph, factor, &number) || !nb_underlying_constant(factor) ||
        !is_normalized(graph, product->inputs[0]) ||
        nb_constant_magnitude(nb_underlying_constant(factor), &finite) >
            nb_type_limit(NB_FLOAT16) / 2 ||
        !finite)
        return scaled;
    nb_value q = product->inputs[0];
    graph->origin = scaled->origin;
    graph->pin = scaled->pin;
    q = nb_mul(graph, q, nb_shrink(graph, factor, keys));
    graph->origin = NULL;
    graph->pin = NB_PRECISION_DEFAULT;
    return nb_with_inputs(graph, product, (nb_value[]){q, product->inputs[1]});
}

nb_value nb_sink_into_scores(nb_graph *graph, nb_value scores) {
    nb_value sunk = scores;
    if (scores->shape.rank < 2)
        return scores;
    if (nb_is_plain_reindex(scores) && scores->inputs[0]->primitive == NB_MATMUL)
        sunk = sink_into_matmul(graph, scores);
    else if (nb_is_plain_reindex(scores) && may_scale_or_mask(scores->inputs[0]))
        sunk = nb_opened_map(graph, scores);
    for (int i = 0; i < 2 && sunk == scores && nb_node_is_map(scores, NB_MUL); i++)
        sunk = sink_temperature(graph, scores, i);
    return sunk ? sunk : scores;
}
