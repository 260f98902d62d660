/* Recognises softmax(q k^T) v and makes it one NB_ATTENTION, whose scores are never stored.
 *
 * Between the two matmuls there may be scales, a soft cap, masks, casts, reshapes that keep the
 * last axis, transpositions and broadcasts, and after the softmax a selection that puts 0 for NaN,
 * or for the rows that the masks leave no key. Scales may be on q and k too, and the weights may be
 * the last matmul's second factor. The softmax may have sinks. Anything else, such as a second
 * reader of the weights, stays as it is written. */
#include "compiler/passes/attention_heads.h"
#include "compiler/passes/attention_masks.h"
#include "compiler/passes/attention_scores.h"
#include <math.h>

enum { MAX_DEPTH = 12 };

typedef struct {
    nb_graph *graph;
    const nb_origin *origin; /* of what the attention replaces */
    nb_precision pin;        /* likewise */
    nb_value product;        /* q by k */
    double scale, cap;       /* as NB_ATTENTION has them */
    nb_value sinks;          /* with an element for each row, or NULL */
    nb_zeroed_rows zeroed_rows;
    nb_value zeroed; /* for NB_MASKED_ROWS: true where the model puts 0 for a weight */
    nb_maskings maskings;
} pattern;

static void claim(pattern *p, nb_value value) {
    p->origin = nb_origin_union(p->graph, p->origin, value->origin);
    p->pin = nb_wider_pin(p->pin, value->pin);
}

static nb_expr from_end(nb_value value, int place) {
    return value->shape.d[value->shape.rank - place];
}

static bool has_float32_arithmetic(nb_value value) {
    return nb_compute_type(value->type) == NB_FLOAT32;
}

/* Skips casts and, if the rows are `along_last` axis, reshapes that leave each as it is. */
static nb_value past_moves(pattern *p, nb_value value, bool along_last) {
    for (;; value = value->inputs[0]) {
        bool casts = nb_node_is_map(value, NB_CAST) && has_float32_arithmetic(value->inputs[0]);
        bool reshapes =
            along_last && nb_is_plain_reindex(value) && value->inputs[0]->shape.rank > 0 &&
            nb_expr_same(&p->graph->pool, from_end(value, 1), from_end(value->inputs[0], 1)) &&
            nb_is_reshape(p->graph, value);
        if (!casts && !reshapes)
            return value;
        claim(p, value);
    }
}

/* The other operand, if `value` multiplies or divides it by a positive number; else NULL. */
static nb_value under_scale(const nb_graph *graph, nb_value value, double *factor) {
    bool divides = nb_node_is_map(value, NB_DIV);
    for (int i = divides; (divides || nb_node_is_map(value, NB_MUL)) && i < 2; i++)
        if (nb_uniform(graph, value->inputs[i], factor) && *factor > 0 && isfinite(*factor)) {
            *factor = divides ? 1 / *factor : *factor;
            return value->inputs[1 - i];
        }
    return NULL;
}

/* ---- From the weights down to the product ---- */

/* Whether `total` is `code` over each row of `rows`, repeated along the row. */
static bool is_row_total(pattern *p, nb_value total, nb_opcode code, nb_value rows, int axis) {
    nb_value reduced = nb_reduce(p->graph, code, rows, 1U << axis);
    return reduced && reduced->primitive == NB_REDUCE &&
           total == nb_broadcast(p->graph, reduced, rows->shape);
}

/* The sinks, if `total` is the sum over each row of exp(scores - peak) and exp(sink - peak). */
static nb_value sinks_in(pattern *p, nb_value total, nb_value powers, nb_value scores) {
    uint32_t keys = 1U << (scores->shape.rank - 1);
    nb_value sum = nb_is_plain_reindex(total) ? total->inputs[0] : total;
    if (!nb_node_is_map(sum, NB_ADD) || nb_broadcast(p->graph, sum, powers->shape) != total)
        return NULL;
    for (int i = 0; i < 2; i++) {
        nb_value power = sum->inputs[i];
        if (!nb_node_is_map(power, NB_EXP) || !nb_node_is_map(power->inputs[0], NB_SUB) ||
            sum->inputs[1 - i] != nb_reduce(p->graph, NB_ADD, powers, keys) ||
            power->inputs[0]->inputs[1] != nb_reduce(p->graph, NB_MAX, scores, keys))
            continue;
        claim(p, sum);
        claim(p, power);
        claim(p, power->inputs[0]);
        return power->inputs[0]->inputs[0];
    }
    return NULL;
}

/* The scores that `weights` is the softmax of along `axis`, or NULL. */
static nb_value under_softmax(pattern *p, nb_value weights, int axis) {
    if (!nb_node_is_map(weights, NB_DIV) || !nb_node_is_map(weights->inputs[0], NB_EXP))
        return NULL;
    nb_value powers = weights->inputs[0], shifted = powers->inputs[0];
    if (!nb_node_is_map(shifted, NB_SUB) ||
        !is_row_total(p, shifted->inputs[1], NB_MAX, shifted->inputs[0], axis))
        return NULL;
    if (axis == weights->shape.rank - 1)
        p->sinks = sinks_in(p, weights->inputs[1], powers, shifted->inputs[0]);
    if (!p->sinks && !is_row_total(p, weights->inputs[1], NB_ADD, powers, axis))
        return NULL;
    nb_value parts[] = {weights, weights->inputs[1], powers, shifted, shifted->inputs[1]};
    for (size_t i = 0; i < NB_COUNT(parts); i++)
        claim(p, parts[i]);
    return shifted->inputs[0];
}

/* x, if `value` is x with 0 for each NaN; else `value`. */
static nb_value under_nan_guard(pattern *p, nb_value value) {
    if (!nb_node_is_map(value, NB_SELECT))
        return value;
    bool negated = nb_node_is_map(value->inputs[0], NB_NOT);
    nb_value test = negated ? value->inputs[0]->inputs[0] : value->inputs[0];
    nb_value x = value->inputs[1 + negated];
    double zero;
    if (!nb_node_is_map(test, NB_EQUAL) || test->inputs[0] != x || test->inputs[1] != x ||
        !nb_uniform(p->graph, value->inputs[2 - negated], &zero) || zero != 0)
        return value;
    claim(p, value);
    claim(p, test);
    p->zeroed_rows = NB_NAN_ROWS;
    return x;
}

/* x, if `value` is x with 0 for some rows; else `value`. Which rows is checked later. */
static nb_value under_row_guard(pattern *p, nb_value value) {
    double zero;
    if (p->zeroed_rows || !nb_node_is_map(value, NB_SELECT) ||
        !nb_uniform(p->graph, value->inputs[1], &zero) || zero != 0)
        return value;
    claim(p, value);
    p->zeroed_rows = NB_MASKED_ROWS;
    p->zeroed = value->inputs[0];
    return value->inputs[2];
}

/* The scores that give `weights`, with the keys along their last axis; or NULL. */
static nb_value find_scores(pattern *p, nb_value weights) {
    weights = past_moves(p, weights, true);
    nb_value move = nb_is_plain_reindex(weights) ? weights : NULL;
    int axis = move ? nb_source_of_last_axis(&p->graph->pool, move) : weights->shape.rank - 1;
    if (axis < 0 || (move && move->inputs[0]->uses > 1))
        return NULL;
    if (move) {
        claim(p, move);
        weights = move->inputs[0];
    }
    bool along_last = axis == weights->shape.rank - 1;
    weights = under_nan_guard(p, past_moves(p, weights, along_last));
    weights = past_moves(p, move ? weights : under_row_guard(p, weights), along_last);
    nb_value scores = under_softmax(p, weights, along_last ? weights->shape.rank - 1 : axis);
    if (!scores || !move)
        return scores;
    if (p->sinks)
        return NULL;
    scores = nb_reshape(p->graph, scores, move->inputs[0]->shape);
    return nb_reindex(p->graph, scores, move->shape, move->attributes.coordinates);
}

/* The next thing down from `scores` that is neither skipped nor sunk. */
static nb_value unwrapped(pattern *p, nb_value scores) {
    for (;;) {
        scores = past_moves(p, scores, true);
        claim(p, scores);
        nb_value sunk = nb_sink_into_scores(p->graph, scores);
        if (sunk == scores)
            return scores;
        for (int i = 0; i < scores->input_count; i++)
            if (!scores->inputs[i]->constant)
                claim(p, scores->inputs[i]);
        scores = sunk;
    }
}

/* What `value` does to its input `position`, if that is to mask it. */
static bool as_masking(const nb_graph *graph, nb_value value, int position, nb_masking *masking) {
    if (nb_node_is_map(value, NB_SELECT)) {
        *masking = (nb_masking){value->inputs[0], 1, .keeps_when = position == 1};
        return position > 0 && nb_uniform(graph, value->inputs[3 - position], &masking->fill) &&
               masking->fill < INFINITY;
    }
    bool subtracts = nb_node_is_map(value, NB_SUB) && position == 0;
    if (!subtracts && !nb_node_is_map(value, NB_ADD))
        return false;
    *masking = (nb_masking){.value = value->inputs[1 - position], .factor = subtracts ? -1 : 1};
    return true;
}

/* Changes `p` only if it finds a matmul. */
static bool find_product(pattern *p, nb_value scores, int depth) {
    pattern found = *p;
    nb_maskings *maskings = &found.maskings;
    scores = unwrapped(&found, scores);
    double factor;
    nb_value unscaled = under_scale(p->graph, scores, &factor);
    if (scores->primitive == NB_MATMUL) {
        found.product = scores;
    } else if (depth == MAX_DEPTH) {
        return false;
    } else if (nb_node_is_map(scores, NB_TANH)) {
        if (!find_product(&found, scores->inputs[0], depth + 1) || maskings->count ||
            found.cap != 0)
            return false;
        found.cap = 1;
    } else if (unscaled && find_product(&found, unscaled, depth + 1)) {
        *(found.cap != 0 ? &found.cap : &found.scale) *= factor;
        for (int i = 0; i < maskings->count; i++)
            maskings->items[i].factor *= factor;
    }
    for (int i = 0; !found.product && i < scores->input_count; i++) {
        nb_masking masking;
        if (!as_masking(p->graph, scores, i, &masking) ||
            !find_product(&found, scores->inputs[i], depth + 1))
            continue;
        if (maskings->count == NB_MAX_MASKINGS)
            return false;
        maskings->items[maskings->count++] = masking;
    }
    if (found.product)
        *p = found;
    return found.product;
}

/* ---- Operands ---- */

static nb_value without_scale(pattern *p, nb_value operand, int depth) {
    double factor;
    nb_value unscaled = under_scale(p->graph, operand, &factor);
    if (unscaled && depth < MAX_DEPTH) {
        claim(p, operand);
        p->scale *= factor;
        return without_scale(p, unscaled, depth + 1);
    }
    if (!nb_is_plain_reindex(operand) || depth == MAX_DEPTH)
        return operand;
    nb_value source = without_scale(p, operand->inputs[0], depth + 1);
    p->graph->origin = operand->origin;
    operand = nb_with_inputs(p->graph, operand, &source);
    p->graph->origin = NULL;
    return operand;
}

/* ---- The replacement ---- */

static nb_expr matrix_count(nb_expr_pool *pool, nb_value matmul) {
    nb_shape batch = matmul->shape;
    batch.rank -= 2;
    return nb_shape_volume(pool, &batch);
}

static bool is_head_size(const nb_expr_pool *pool, nb_expr extent) {
    return nb_expr_is_number(pool, extent) && nb_expr_low(pool, extent) >= 1;
}

static bool fits_kernels(nb_expr_pool *pool, nb_value node, nb_value product) {
    return is_head_size(pool, from_end(product->inputs[0], 1)) &&
           is_head_size(pool, from_end(node, 1)) &&
           nb_expr_same(pool, from_end(product, 2), from_end(node, 2)) &&
           nb_expr_same(pool, matrix_count(pool, product), matrix_count(pool, node));
}

/* With `at_any_cost`, whether the target can do it at all: it is asked about a single score. */
static bool suits_target(const nb_plan *plan, const pattern *p, nb_value node, bool at_any_cost) {
    const nb_expr_pool *pool = &p->graph->pool;
    nb_node call = {.pin = p->pin};
    nb_attention_sizes sizes = {
        .type = nb_type_is_half(node->type) && p->product->type == node->type
                    ? node->type
                    : nb_narrow_type(p->graph, &call),
        .allows_tf32 = nb_node_precision(p->graph, &call) == NB_PRECISION_TF32,
        .head_size = nb_expr_low(pool, from_end(p->product->inputs[0], 1)),
        .value_head_size = nb_expr_low(pool, from_end(node, 1)),
        .most_rows = at_any_cost ? 1 : nb_expr_high(pool, from_end(node, 2)),
        .most_keys = nb_expr_high(pool, from_end(p->product, 1)),
        .most_scores = 1};
    for (int axis = 0; !at_any_cost && axis < p->product->shape.rank; axis++)
        sizes.most_scores *= (double)nb_expr_high(pool, p->product->shape.d[axis]);
    return nb_abilities_of(plan)->fuses_attention(plan->device, &sizes);
}

static nb_value with_heads(nb_graph *graph, nb_value x, nb_shape scores, nb_type type) {
    if (!x)
        return NULL;
    nb_shape shape = {4, {scores.d[0], scores.d[1], from_end(x, 2), from_end(x, 1)}};
    return nb_cast(graph, nb_reshape(graph, x, shape), type);
}

/* NULL if the masks or the scale are more than NB_ATTENTION can say. Where two matmuls would be
 * quicker, it is taken only for its bounds, since they would read the rows past those. */
static nb_value replace(pattern *p, nb_value node, bool is_quicker) {
    nb_graph *graph = p->graph;
    nb_expr_pool *pool = &graph->pool;
    nb_value q = without_scale(p, p->product->inputs[0], 0);
    nb_value k = without_scale(p, p->product->inputs[1], 0), v = node->inputs[1];
    if (!q || !k || !(p->scale > 1e-30 && p->scale < 1e30) ||
        !(p->cap == 0 || (p->cap > 1e-30 && p->cap < 1e20)))
        return NULL;
    nb_expr count = matrix_count(pool, node), heads = nb_likely_heads(pool, node, q);
    if (!nb_expr_is_number(pool, heads) || nb_expr_low(pool, heads) < 1 ||
        nb_expr_low(pool, heads) > UINT16_MAX || nb_expr_mod(pool, count, heads) != NB_ZERO)
        heads = NB_ONE;
    nb_shape scores = {
        4, {nb_expr_div(pool, count, heads), heads, from_end(node, 2), from_end(p->product, 1)}};
    nb_node draft = {
        .primitive = NB_ATTENTION,
        .type = q->type == v->type ? v->type : NB_FLOAT32,
        .shape = {4, {scores.d[0], scores.d[2], heads, from_end(node, 1)}},
        .attributes = {.scale = p->scale, .cap = p->cap, .zeroed_rows = p->zeroed_rows}};
    nb_value bounds;
    nb_value mask = nb_combine_maskings(graph, &p->maskings, scores, &draft.attributes, &bounds);
    if (p->zeroed &&
        draft.attributes.fill.real != -INFINITY) /* then no row is left without a key */
        draft.attributes.zeroed_rows = NB_NO_ROWS;
    graph->origin = NULL;
    nb_value inputs[NB_MAX_CALL_INPUTS] = {
        with_heads(graph, q, scores, draft.type),
        nb_transpose(graph, with_heads(graph, k, scores, draft.type), (int[]){0, 1, 3, 2}),
        with_heads(graph, v, scores, draft.type), mask};
    if (!mask || !inputs[1] || !inputs[2] || (!is_quicker && !bounds))
        return NULL;
    nb_share_heads(graph, &inputs[1], nb_expr_low(pool, heads));
    double everywhere;
    draft.input_count = nb_uniform(graph, mask, &everywhere) && everywhere == 0 ? 3 : 4;
    if ((draft.attributes.has_bounds = bounds != NULL))
        inputs[draft.input_count++] = bounds;
    if ((draft.attributes.has_sinks = p->sinks != NULL))
        inputs[draft.input_count++] = nb_cast(
            graph,
            nb_reshape(graph, p->sinks, (nb_shape){4, {scores.d[0], heads, scores.d[2], NB_ONE}}),
            NB_FLOAT32);
    graph->origin = p->origin;
    graph->pin = p->pin;
    nb_value result = nb_with_inputs(graph, &draft, inputs);
    graph->origin = NULL;
    result = nb_transpose(graph, result, (int[]){0, 2, 1, 3});
    return nb_cast(graph, nb_reshape(graph, result, node->shape), node->type);
}

/* The attention that equals the matmul `node`, whose first factor may be its weights; or NULL. */
static nb_value fuse(const nb_plan *plan, pattern p, nb_value node) {
    nb_value scores = find_scores(&p, node->inputs[0]);
    if (!scores || !find_product(&p, scores, 0) || !fits_kernels(&p.graph->pool, node, p.product) ||
        (p.zeroed && !nb_marks_masked_rows(p.graph, p.zeroed, &p.maskings)) ||
        !suits_target(plan, &p, node, true))
        return NULL;
    return replace(&p, node, suits_target(plan, &p, node, false));
}

static nb_value transposed(nb_graph *graph, nb_value x) {
    int axes[NB_MAX_RANK], rank = x ? x->shape.rank : 0;
    for (int axis = 0; axis < rank; axis++)
        axes[axis] = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
    return nb_transpose(graph, x, axes);
}

/* Where channels come first, the product is (weights v)^T, written as v^T weights^T. */
static nb_value fuse_transposed(const nb_plan *plan, pattern p, nb_value node) {
    nb_value factors[] = {transposed(p.graph, node->inputs[1]),
                          transposed(p.graph, node->inputs[0])};
    nb_value product = transposed(p.graph, node);
    if (!product)
        return NULL;
    nb_node draft = *node;
    draft.shape = product->shape;
    product = nb_with_inputs(p.graph, &draft, factors);
    claim(&p, node->inputs[1]);
    return product && product->primitive == NB_MATMUL && factors[0]->uses <= 1
               ? transposed(p.graph, fuse(plan, p, product))
               : NULL;
}

/* A quick test, which adds nothing to the graph. */
static bool may_be_weights(nb_value factor) {
    nb_value source = factor;
    while (nb_is_plain_reindex(source) || nb_node_is_map(source, NB_CAST))
        source = source->inputs[0];
    return factor->uses <= 1 &&
           (nb_node_is_map(source, NB_DIV) || nb_node_is_map(source, NB_SELECT));
}

static nb_value match(nb_graph *graph, nb_value node, void *plan) {
    if (node->primitive != NB_MATMUL || !has_float32_arithmetic(node))
        return node;
    pattern p = {.graph = graph, .origin = node->origin, .pin = node->pin, .scale = 1};
    graph->origin = NULL; /* matching finds nodes by adding their equals */
    graph->pin = NB_PRECISION_DEFAULT;
    nb_value result = may_be_weights(node->inputs[0]) ? fuse(plan, p, node) : NULL;
    if (!result && may_be_weights(node->inputs[1]))
        result = fuse_transposed(plan, p, node);
    return result ? result : node;
}

nb_status nb_match_attention(nb_plan *plan) {
    return nb_graph_rewrite(plan->graph, match, plan);
}
