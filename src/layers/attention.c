/* Attention and rotary embedding, spelled out. The compiler recognises attention in this form. */
#include "layers/ranges.h"
#include <inttypes.h>
#include <math.h>

enum { BATCH, HEADS, LENGTH, DEPTH, RANK, KEYS = DEPTH /* the last axis of the scores */ };

/* No axis is this long, so a wider window is the same, and positions cannot overflow. */
static const int64_t widest_window = INT64_C(1) << 60;

typedef struct {
    nb_value query, key, value, mask, lengths, starts, sinks;
    nb_expr past;
    nb_value scores[NB_SCORES_SOFTMAX + 1];
} attention;

static nb_value heads_operand(nb_network *network, nb_tensor *tensor, const char *what) {
    nb_value x = nb_layer_operand(network, tensor, what);
    bool ok = x && nb_check_floats(network->graph, x, what) &&
              nb_check_rank(network->graph, x, what, RANK, RANK);
    return ok ? x : NULL;
}

static bool check_operands(nb_graph *graph, const attention *a) {
    nb_expr_pool *pool = &graph->pool;
    const nb_expr *q = a->query->shape.d, *k = a->key->shape.d, *v = a->value->shape.d;
    nb_expr left_over = nb_expr_mod(pool, q[HEADS], k[HEADS]);
    return nb_check_same_type(graph, a->query, a->key) &&
           nb_check_equal(graph, q[BATCH], k[BATCH], "the query and the key differ in batch") &&
           nb_check_equal(graph, k[BATCH], v[BATCH], "the key and the value differ in batch") &&
           nb_check_equal(graph, k[HEADS], v[HEADS], "the key and the value differ in heads") &&
           nb_check_equal(graph, k[LENGTH], v[LENGTH], "the key and the value differ in length") &&
           nb_check_equal(graph, q[DEPTH], k[DEPTH], "the query and the key differ in depth") &&
           nb_check_at_most(graph, NB_ONE, k[HEADS], "the key has too few heads") &&
           nb_graph_require(graph, nb_expr_equal(pool, left_over, NB_ZERO), q[HEADS], k[HEADS],
                            "the query's heads are not a multiple of the key's");
}

/* A key or value with each of its heads repeated for the query's heads that share it. */
static nb_value for_each_head(nb_graph *graph, nb_value x, nb_value query) {
    nb_expr_pool *pool = &graph->pool;
    nb_shape shape = x->shape;
    nb_expr at[NB_MAX_RANK] = {0};
    shape.d[BATCH] = query->shape.d[BATCH];
    shape.d[HEADS] = query->shape.d[HEADS];
    nb_shape_variables(pool, &shape, at);
    at[HEADS] = nb_expr_div(pool, at[HEADS], nb_expr_div(pool, shape.d[HEADS], x->shape.d[HEADS]));
    return nb_reindex(graph, x, shape, at);
}

static nb_value scaled(nb_graph *graph, nb_value x, nb_expr depth, double scale) {
    if (scale == 0 && nb_expr_is_number(&graph->pool, depth))
        scale = 1 / sqrt((double)nb_larger(nb_expr_low(&graph->pool, depth), 1));
    if (scale != 0 || !x)
        return nb_with_number(graph, NB_MUL, x, scale);
    nb_value count = nb_from_expression(graph, x->type, (nb_shape){0}, depth);
    return nb_div(graph, x, nb_unary(graph, NB_SQRT, count));
}

static nb_value scaled_scores(nb_graph *graph, const attention *a, double scale) {
    nb_value keys = nb_transpose_matrices(graph, for_each_head(graph, a->key, a->query));
    nb_expr depth = a->query->shape.d[DEPTH];
    if (nb_type_is_half(a->query->type)) /* the product could overflow before it is scaled */
        return nb_widened(graph, nb_matmul(graph, scaled(graph, a->query, depth, scale), keys));
    return scaled(graph, nb_matmul(graph, a->query, keys), depth, scale);
}

static nb_value where_allowed(nb_graph *graph, nb_value allowed, nb_value scores) {
    return nb_select(graph, allowed, scores, nb_full_like(graph, scores, -INFINITY));
}

/* Each item's count of real keys, repeated to the scores' shape. */
static nb_value key_lengths(nb_graph *graph, const attention *a, nb_shape shape) {
    return nb_along_axis(graph, a->lengths, "the key lengths", shape, BATCH);
}

static nb_value coordinates(nb_graph *graph, nb_shape shape, int axis) {
    return nb_iota(graph, NB_INT64, shape, nb_expr_variable(&graph->pool, axis, shape.d[axis]));
}

/* Each query's position, given its item's start. */
static nb_value positions(nb_graph *graph, const attention *a, nb_shape shape) {
    nb_value own = nb_add(graph, nb_along_axis(graph, a->starts, "the query starts", shape, BATCH),
                          coordinates(graph, shape, LENGTH));
    if (!a->lengths)
        return own;
    return nb_binary(graph, NB_MIN, own,
                     nb_with_number(graph, NB_SUB, key_lengths(graph, a, shape), 1));
}

/* Whether a key is among the first `count` from its query's own position, or lies the other way.
 * `direction` is 1 for later keys, and -1 for earlier ones. */
static nb_value within_window(nb_graph *graph, const attention *a, nb_shape shape, int direction,
                              int64_t count) {
    nb_expr_pool *pool = &graph->pool;
    nb_expr at[NB_MAX_RANK] = {0}, reach = nb_expr_number(pool, nb_smaller(count, widest_window));
    nb_shape_variables(pool, &shape, at);
    nb_expr ahead = nb_expr_sub(pool, at[KEYS], at[LENGTH]);
    if (!a->lengths && !a->starts) {
        nb_expr distance = nb_expr_times(pool, nb_expr_sub(pool, ahead, a->past), direction);
        return nb_iota(graph, NB_BOOL, shape, nb_expr_less(pool, distance, reach));
    }
    ahead = nb_expr_sub(pool, a->starts ? at[KEYS] : nb_expr_add(pool, ahead, shape.d[LENGTH]),
                        nb_expr_times(pool, reach, direction));
    nb_value sides[] = {nb_iota(graph, NB_INT64, shape, ahead),
                        a->starts ? positions(graph, a, shape) : key_lengths(graph, a, shape)};
    return nb_binary(graph, NB_LESS, sides[direction < 0], sides[direction > 0]);
}

static nb_value masked(nb_graph *graph, const attention *a, nb_value scores,
                       const nb_attention_options *options) {
    if (!scores)
        return NULL;
    nb_shape shape = scores->shape;
    if (a->mask && a->mask->type == NB_BOOL) {
        scores = where_allowed(graph, nb_broadcast_to(graph, a->mask, "the mask", shape), scores);
    } else if (a->mask && nb_check_floats(graph, a->mask, "a mask that is not bool")) {
        nb_value bias = nb_cast(graph, a->mask, scores->type);
        scores = nb_add(graph, scores, nb_broadcast_to(graph, bias, "the mask", shape));
    }
    int64_t right = options->causal ? 1 : options->right_window;
    if (right)
        scores = where_allowed(graph, within_window(graph, a, shape, 1, right), scores);
    if (options->left_window)
        scores =
            where_allowed(graph, within_window(graph, a, shape, -1, options->left_window), scores);
    if (!a->lengths || right == 1) /* no query lies past the last real key */
        return scores;
    nb_value keys = coordinates(graph, shape, KEYS);
    return where_allowed(graph, nb_binary(graph, NB_LESS, keys, key_lengths(graph, a, shape)),
                         scores);
}

/* By position alone, a query loses every key only if its window starts past the last. */
static bool may_leave_no_key(nb_expr_pool *pool, const attention *a,
                             const nb_attention_options *options) {
    nb_expr spare = nb_expr_sub(pool, a->key->shape.d[LENGTH],
                                nb_expr_add(pool, a->past, a->query->shape.d[LENGTH]));
    return a->mask || a->lengths || a->starts ||
           (options->left_window && !nb_expr_never_negative(pool, spare));
}

/* Whether each row has no key. The masks alone decide that, so a NaN or an overflow in any other
 * row shows. They are applied to a 0 or a 1 that comes from the scores: applied to a number, a
 * fixed mask would be folded as a constant, at the cost of its whole square. */
static nb_value has_no_key(nb_graph *graph, const attention *a, nb_value scores,
                           const nb_attention_options *options) {
    nb_value peaks = nb_reduce(graph, NB_MAX, scores, 1U << KEYS);
    nb_value finite = nb_cast(graph, nb_with_number(graph, NB_EQUAL, peaks, 0), scores->type);
    nb_value probe = masked(graph, a, nb_broadcast(graph, finite, scores->shape), options);
    return nb_with_number(graph, NB_EQUAL, nb_reduce(graph, NB_MAX, probe, 1U << KEYS), -INFINITY);
}

static nb_value capped(nb_graph *graph, nb_value scores, double cap) {
    if (cap == 0)
        return scores;
    scores = nb_unary(graph, NB_TANH, nb_with_number(graph, NB_DIV, scores, cap));
    return nb_with_number(graph, NB_MUL, scores, cap);
}

/* A sink far above the peak overflows the total, and leaves weights of 0, as it should. */
static nb_value weights_of(nb_graph *graph, nb_value scores, nb_value sinks) {
    if (!sinks)
        return nb_softmax(graph, scores, KEYS);
    nb_value peaks = nb_reduce(graph, NB_MAX, scores, 1U << KEYS);
    if (!peaks)
        return NULL;
    sinks =
        nb_along_axis(graph, nb_cast(graph, sinks, peaks->type), "the sinks", peaks->shape, HEADS);
    nb_value powers = nb_unary(graph, NB_EXP, nb_sub(graph, scores, peaks));
    return nb_div(graph, powers,
                  nb_add(graph, nb_reduce(graph, NB_ADD, powers, 1U << KEYS),
                         nb_unary(graph, NB_EXP, nb_sub(graph, sinks, peaks))));
}

static nb_value lower_attention(nb_graph *graph, attention *a,
                                const nb_attention_options *options) {
    bool caps_late = options->cap_after_mask && options->cap != 0;
    nb_value scores = a->scores[NB_SCORES_SCALED] = scaled_scores(graph, a, options->scale);
    if (!options->cap_after_mask)
        scores = a->scores[NB_SCORES_CAPPED] = capped(graph, scores, options->cap);
    if (!scores)
        return NULL;
    scores = a->scores[NB_SCORES_MASKED] = masked(graph, a, scores, options);
    if (options->cap_after_mask)
        scores = a->scores[NB_SCORES_CAPPED] = capped(graph, scores, options->cap);
    if (!scores)
        return NULL;
    nb_value weights = weights_of(graph, scores, a->sinks);
    if (!caps_late && may_leave_no_key(&graph->pool, a, options))
        weights = nb_select(graph, has_no_key(graph, a, scores, options),
                            nb_full_like(graph, weights, 0), weights);
    a->scores[NB_SCORES_SOFTMAX] = weights;
    weights = nb_cast(graph, weights, a->value->type);
    nb_value y = nb_matmul(graph, weights, for_each_head(graph, a->value, a->query));
    return nb_cast(graph, y, a->query->type);
}

static bool read_operands(nb_network *network, const nb_attention_options *options, attention *a) {
    nb_graph *graph = network->graph;
    if (!nb_layer_check(graph, NB_CHECK_RESERVED(options)))
        return false;
    if ((unsigned)options->scores_at > NB_SCORES_SOFTMAX)
        return NB_REFUSE(graph, "%d is not a point to give scores at", (int)options->scores_at);
    if (options->left_window < 0 || options->right_window < 0)
        return NB_REFUSE(graph,
                         "the windows are %" PRId64 " and %" PRId64 ", but cannot be negative",
                         options->left_window, options->right_window);
    a->mask = nb_layer_optional(network, options->mask, "the mask");
    a->lengths = nb_layer_optional(network, options->key_lengths, "the tensor of key lengths");
    if (a->lengths && !nb_type_is_integer(a->lengths->type))
        return NB_REFUSE(graph, "the key lengths are %s, but have to be integers",
                         nb_type_name(a->lengths->type));
    a->starts = nb_layer_optional(network, options->query_starts, "the tensor of query starts");
    if (a->starts && !nb_type_is_integer(a->starts->type))
        return NB_REFUSE(graph, "the query starts are %s, but have to be integers",
                         nb_type_name(a->starts->type));
    a->starts = nb_cast(graph, a->starts, NB_INT64);
    a->sinks = nb_layer_optional(network, options->sinks, "the tensor of sinks");
    if (a->sinks && !nb_check_floats(graph, a->sinks, "the tensor of sinks"))
        return false;
    if (options->past_key || options->past_value) {
        nb_value keys = heads_operand(network, options->past_key, "the past key");
        nb_value values = heads_operand(network, options->past_value, "the past value");
        a->past = keys ? keys->shape.d[LENGTH] : NB_ZERO;
        a->key = nb_join(graph, (nb_value[]){keys, a->key}, 2, LENGTH);
        a->value = nb_join(graph, (nb_value[]){values, a->value}, 2, LENGTH);
    }
    if (!a->key || !a->value || !check_operands(graph, a))
        return false;
    if (!a->lengths)
        return true;
    a->lengths = nb_within_range(network, a->lengths, NB_CHECK_LENGTH, a->key->shape.d[LENGTH]);
    return a->lengths != NULL;
}

nb_tensor *nb_network_add_attention(nb_network *network, nb_tensor *query, nb_tensor *key,
                                    nb_tensor *value, const nb_attention_options *options) {
    static const nb_attention_options usual;
    options = options ? options : &usual;
    nb_graph *graph = nb_layer_begin(network, "attention");
    attention a = {.query = heads_operand(network, query, "the query")};
    a.key = heads_operand(network, key, "the key");
    a.value = heads_operand(network, value, "the value");
    bool ok = a.query && a.key && a.value && read_operands(network, options, &a);
    nb_value y = ok ? lower_attention(graph, &a, options) : NULL;

    nb_tensor **wanted[] = {options->present_key, options->present_value, options->scores};
    nb_value further[] = {a.key, a.value, NULL};
    nb_tensor *made[NB_COUNT(wanted)] = {0};
    if (y && options->scores)
        further[2] = nb_cast(graph, a.scores[options->scores_at], y->type);
    for (size_t i = 0; y && i < NB_COUNT(wanted); i++)
        made[i] = wanted[i] ? nb_layer_output(network, further[i]) : NULL;
    nb_tensor *output = nb_layer_end(network, y);
    for (size_t i = 0; i < NB_COUNT(wanted); i++)
        if (wanted[i])
            *wanted[i] = output ? made[i] : NULL;
    return output;
}

/* ---- Rotary embedding ---- */

/* The table's entry for each element of `shape`, which has two elements a pair. */
static nb_value angles(nb_network *network, nb_value table, nb_value positions, nb_shape shape,
                       nb_expr pair) {
    nb_graph *graph = network->graph;
    nb_expr_pool *pool = &graph->pool;
    nb_shape rows = {3, {shape.d[BATCH], shape.d[LENGTH], table->shape.d[table->shape.rank - 1]}};
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(pool, &shape, at);
    if (!positions) {
        table = nb_broadcast_to(graph, table, "a table", rows);
        return nb_reindex(graph, table, shape, (nb_expr[]){at[BATCH], at[LENGTH], pair});
    }
    positions = nb_broadcast_to(graph, nb_checked_indices(network, positions, table->shape.d[0]),
                                "the tensor of positions", (nb_shape){2, {rows.d[0], rows.d[1]}});
    positions = nb_reindex(graph, positions, shape, (nb_expr[]){at[BATCH], at[LENGTH]});
    return nb_checked_gather(network, table, shape, (nb_expr[]){NB_ZERO, pair}, 1U << 0,
                             &positions);
}

static nb_value lower_rotary(nb_network *network, nb_value x, nb_value cosines, nb_value sines,
                             nb_value positions, bool interleaved) {
    nb_graph *graph = network->graph;
    nb_expr_pool *pool = &graph->pool;
    int rank = positions ? 2 : 3;
    if (!nb_check_same_type(graph, x, cosines) || !nb_check_same_type(graph, x, sines) ||
        !nb_check_rank(graph, cosines, "the table of cosines", rank, rank) ||
        !nb_check_rank(graph, sines, "the table of sines", rank, rank))
        return NULL;
    nb_shape shape = x->shape;
    nb_expr pairs = cosines->shape.d[rank - 1], at[NB_MAX_RANK] = {0};
    shape.d[DEPTH] = nb_expr_times(pool, pairs, 2);
    if (!nb_check_equal(graph, pairs, sines->shape.d[rank - 1], "the tables differ in pairs") ||
        !nb_check_at_most(graph, shape.d[DEPTH], x->shape.d[DEPTH],
                          "the tables rotate more elements than a head has"))
        return NULL;
    nb_shape_variables(pool, &shape, at);
    nb_expr distance = interleaved ? NB_ONE : pairs, two = nb_expr_number(pool, 2);
    nb_expr second = nb_expr_mod(pool, nb_expr_div(pool, at[DEPTH], distance), two);
    nb_expr pair =
        interleaved ? nb_expr_div(pool, at[DEPTH], two) : nb_expr_mod(pool, at[DEPTH], pairs);
    nb_expr sign = nb_expr_plus(pool, nb_expr_times(pool, second, 2), -1);
    nb_value own = nb_reindex(graph, x, shape, at);
    at[DEPTH] = nb_expr_sub(pool, at[DEPTH], nb_expr_mul(pool, sign, distance));
    nb_value partner = nb_mul(graph, nb_reindex(graph, x, shape, at),
                              nb_from_expression(graph, x->type, shape, sign));
    nb_value along = nb_mul(graph, own, angles(network, cosines, positions, shape, pair));
    nb_value across = nb_mul(graph, partner, angles(network, sines, positions, shape, pair));
    nb_value rest = nb_slice_axis(graph, x, DEPTH, shape.d[DEPTH],
                                  nb_expr_sub(pool, x->shape.d[DEPTH], shape.d[DEPTH]));
    return nb_concat(graph, (nb_value[]){nb_add(graph, along, across), rest}, 2, DEPTH);
}

nb_tensor *nb_network_add_rotary_embedding(nb_network *network, nb_tensor *input,
                                           nb_tensor *cosines, nb_tensor *sines,
                                           const nb_rotary_options *options) {
    static const nb_rotary_options usual;
    options = options ? options : &usual;
    nb_graph *graph = nb_layer_begin(network, "rotary_embedding");
    nb_value x = heads_operand(network, input, "the input");
    nb_value c = nb_layer_operand(network, cosines, "the table of cosines");
    nb_value s = nb_layer_operand(network, sines, "the table of sines");
    nb_value positions = nb_layer_optional(network, options->positions, "the tensor of positions");
    bool ok = x && c && s && nb_layer_check(graph, NB_CHECK_RESERVED(options));
    return nb_layer_end(
        network, ok ? lower_rotary(network, x, c, s, positions, options->interleaved) : NULL);
}
