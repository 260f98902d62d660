/* LinearAttention over a prompt, a chunk of tokens at a time.
 *
 * Let S be the state before a chunk, g the running sums of its decays, and a row of Q, K or V a
 * token's. <a, b> is the matrix of a_i . (b_j exp(g_i - g_j)). The rows U that the tokens add solve
 *
 *     (I + beta (<K, K> below its diagonal)) U = beta (V - (K exp g) S),
 *
 * or are V if there is no beta. The output is (Q exp g) S + (<Q, K> up to its diagonal) U, and the
 * next state is S exp(last g) + (K exp(last g - g))^T U. All that does not depend on S is computed
 * for all chunks at once, on the axes [batch, chunk, G, R, Q, token, depth]. */
#include "onnx_import/op_linear_attention.h"
#include <math.h>

enum { LONGEST_CHUNK = 64, ROWS = 5, COLUMNS = 6 };

/* A decay below this forgets all, as -inf does, which differences of sums could not tell. */
#define LEAST_DECAY (-1e4)

typedef struct {
    nb_onnx_node *node;
    int64_t length;             /* of a chunk: a power of two */
    nb_tensor *count;           /* of chunks */
    nb_tensor *row, *column;    /* the coordinates in a square matrix of tokens */
    nb_tensor *of[INPUT_COUNT]; /* but the decay is g, in float64 so that differences keep digits */
} chunks;

/* The operator computes in float32 whatever its types are, so the builder may narrow nothing. */
static nb_tensor *pinned(nb_onnx_node *node, nb_tensor *x) {
    if (x)
        nb_onnx_check(node, nb_layer_set_precision(nb_tensor_layer(x), NB_PRECISION_FP32));
    return x;
}

static nb_tensor *product(nb_onnx_node *node, nb_tensor *a, nb_tensor *b) {
    return pinned(node, nb_network_add_matrix_multiply(node->network, a, b, NULL));
}

static nb_tensor *transposed(nb_onnx_node *node, nb_tensor *x) {
    return nb_onnx_transpose(node, x, NB_DIMS(0, 1, 2, 3, 4, COLUMNS, ROWS));
}

static nb_tensor *only_where(nb_onnx_node *node, nb_tensor *condition, nb_tensor *x) {
    return nb_network_add_select(node->network, condition, x, nb_onnx_number(node, x, 0));
}

/* x exp(g) */
static nb_tensor *decayed(nb_onnx_node *node, nb_tensor *x, nb_tensor *g) {
    if (!g)
        return x;
    g = nb_onnx_cast(node, g, nb_tensor_type(x));
    return NB_ONNX_APPLY(node, MUL, x, NB_ONNX_UNARY(node, EXP, g));
}

/* Tokens of zeros fill the last chunk, and change no state. */
static nb_tensor *in_chunks(const chunks *c, nb_tensor *x) {
    nb_onnx_node *node = c->node;
    nb_tensor *length = nb_onnx_list(node, NB_DIMS(c->length));
    nb_tensor *lacking = NB_ONNX_APPLY(node, SUB, NB_ONNX_APPLY(node, MUL, c->count, length),
                                       nb_onnx_extent(node, x, TOKEN_AXIS));
    x = nb_network_add_padding(node->network, x, nb_onnx_list(node, NB_DIMS(0)), lacking,
                               &(nb_padding_options){.axes = NB_DIMS(TOKEN_AXIS)});
    nb_tensor *shape = NB_ONNX_JOIN(node, nb_onnx_extent(node, x, 0), c->count, length,
                                    nb_onnx_extents(node, x, 2, KEY_AXIS),
                                    nb_onnx_volume(node, x, KEY_AXIS, VALUE_AXIS + 1));
    return nb_onnx_transpose(node, nb_onnx_reshape(node, x, shape), NB_DIMS(0, 1, 3, 4, 5, 2, 6));
}

/* The stacked rows [batch, chunk, 1, G, R, Q, token, depth] of the real tokens. */
static nb_tensor *in_tokens(const chunks *c, nb_tensor *y, nb_tensor *tokens) {
    nb_onnx_node *node = c->node;
    y = nb_onnx_transpose(node, y, NB_DIMS(0, 1, 6, 3, 4, 5, 2, 7));
    nb_tensor *all = NB_ONNX_WITH(node, MUL, c->count, (double)c->length);
    y = nb_onnx_reshape(
        node, y,
        NB_ONNX_JOIN(node, nb_onnx_extent(node, y, 0), all, nb_onnx_extents(node, y, 3, 8)));
    nb_tensor *zero = nb_onnx_list(node, NB_DIMS(0));
    return nb_network_add_padding(node->network, y, zero, NB_ONNX_APPLY(node, SUB, tokens, all),
                                  &(nb_padding_options){.axes = NB_DIMS(TOKEN_AXIS)});
}

/* <a, K>. Above the diagonal it may overflow. It is a matmul unless each depth has its decay. */
static nb_tensor *against_keys(const chunks *c, nb_tensor *a) {
    nb_onnx_node *node = c->node;
    nb_network *network = node->network;
    nb_tensor *g = c->of[DECAY], *keys = c->of[KEY];
    if (!g || nb_tensor_shape(g).d[COLUMNS] == 1)
        return decayed(node, product(node, a, transposed(node, keys)),
                       g ? NB_ONNX_APPLY(node, SUB, g, transposed(node, g)) : NULL);
    nb_tensor *gaps =
        NB_ONNX_APPLY(node, SUB, nb_network_add_unsqueeze(network, g, NB_DIMS(COLUMNS)),
                      nb_network_add_unsqueeze(network, g, NB_DIMS(ROWS)));
    nb_tensor *terms =
        NB_ONNX_APPLY(node, MUL, nb_network_add_unsqueeze(network, a, NB_DIMS(COLUMNS)),
                      nb_network_add_unsqueeze(network, keys, NB_DIMS(ROWS)));
    return nb_network_add_reduce(network, decayed(node, terms, gaps), NB_REDUCTION_SUM,
                                 NB_DIMS(COLUMNS + 1), false);
}

/* The inverse of I + what `lower` has below its diagonal. Each round doubles the blocks along the
 * diagonal that are inverted: that of [A 0; B C] has -C^-1 B A^-1 in the place of B. */
static nb_tensor *inverse(const chunks *c, nb_tensor *lower) {
    nb_onnx_node *node = c->node;
    nb_tensor *x =
        nb_onnx_cast(node, NB_ONNX_APPLY(node, EQUAL, c->row, c->column), nb_tensor_type(lower));
    for (int64_t size = 1; size < c->length; size *= 2) {
        nb_tensor *row = NB_ONNX_WITH(node, DIV, c->row, (double)size);
        nb_tensor *column = NB_ONNX_WITH(node, DIV, c->column, (double)size);
        nb_tensor *is_b = NB_ONNX_APPLY(
            node, AND, NB_ONNX_APPLY(node, EQUAL, row, NB_ONNX_WITH(node, ADD, column, 1)),
            NB_ONNX_WITH(node, EQUAL, NB_ONNX_WITH(node, REM, row, 2), 1));
        nb_tensor *b = only_where(node, is_b, lower);
        b = size == 1 ? b : product(node, product(node, x, b), x);
        x = pinned(node, NB_ONNX_APPLY(node, SUB, x, b));
    }
    return x;
}

/* What an iteration reads. U = NEWS - RECALLS S. RECALLS and FADING may be NULL. */
enum { NEWS, RECALLS, QUERIES, SCORES, KEYS, FADING, PART_COUNT };

static void prepare(const chunks *c, nb_tensor **parts) {
    nb_onnx_node *node = c->node;
    nb_tensor *const *of = c->of, *g = of[DECAY], *remaining = NULL;
    parts[NEWS] = of[VALUE];
    if (of[BETA]) {
        nb_tensor *solver =
            inverse(c, NB_ONNX_APPLY(node, MUL, of[BETA], against_keys(c, of[KEY])));
        solver = NB_ONNX_APPLY(node, MUL, solver, transposed(node, of[BETA]));
        parts[NEWS] = product(node, solver, of[VALUE]);
        parts[RECALLS] = product(node, solver, decayed(node, of[KEY], g));
    }
    parts[QUERIES] = decayed(node, of[QUERY], g);
    parts[SCORES] = only_where(node, NB_ONNX_APPLY(node, LESS_EQUAL, c->column, c->row),
                               against_keys(c, of[QUERY]));
    if (g) {
        nb_tensor *last = nb_onnx_slice(node, g, ROWS, c->length - 1, c->length);
        remaining = NB_ONNX_APPLY(node, SUB, last, g);
        parts[FADING] = decayed(node, nb_onnx_number(node, of[KEY], 1), transposed(node, last));
    }
    parts[KEYS] = transposed(node, decayed(node, of[KEY], remaining));
}

static void run(const chunks *c, nb_tensor **parts, nb_tensor **results) {
    nb_onnx_node *node = c->node;
    nb_network *network = node->network;
    nb_network_begin_loop(network, &(nb_loop_options){.length = c->count});
    for (int i = 0; i < PART_COUNT; i++)
        if (parts[i])
            parts[i] = nb_network_add_unsqueeze(
                network, nb_network_add_iterator(network, parts[i], 1, false), NB_DIMS(1));
    nb_tensor *state = nb_network_add_carried(network, c->of[PAST]), *news = parts[NEWS];
    if (parts[RECALLS])
        news = pinned(node, NB_ONNX_APPLY(node, SUB, news, product(node, parts[RECALLS], state)));
    nb_tensor *y = product(node, parts[QUERIES], state);
    y = pinned(node, NB_ONNX_APPLY(node, ADD, y, product(node, parts[SCORES], news)));
    nb_tensor *next = parts[FADING] ? NB_ONNX_APPLY(node, MUL, state, parts[FADING]) : state;
    next = pinned(node, NB_ONNX_APPLY(node, ADD, next, product(node, parts[KEYS], news)));
    nb_loop_output outputs[] = {[OUTPUT] = {y, .axis = 1}, [LAST_STATE] = {next, .carried = state}};
    nb_network_end_loop(network, NULL, outputs, LAST_STATE + 1, results);
}

static void run_finite_tokens(nb_onnx_node *node, nb_tensor *const *inputs, nb_tensor **results) {
    chunks c = {node, LONGEST_CHUNK, .of[PAST] = inputs[PAST]};
    int64_t fixed = nb_tensor_shape(inputs[QUERY]).d[TOKEN_AXIS];
    while (fixed >= 0 && c.length > 2 && c.length / 2 >= fixed)
        c.length /= 2;
    nb_tensor *tokens = nb_onnx_extent(node, inputs[QUERY], TOKEN_AXIS), *parts[PART_COUNT] = {0};
    c.count = NB_ONNX_WITH(node, DIV, NB_ONNX_WITH(node, ADD, tokens, (double)(c.length - 1)),
                           (double)c.length);
    c.column = nb_onnx_count_to(node, nb_onnx_list(node, NB_DIMS(c.length)));
    c.row = nb_onnx_align(node, c.column, 0, 2);
    for (int i = 0; i < INPUT_COUNT; i++)
        if (inputs[i] && i != PAST)
            c.of[i] = in_chunks(&c, inputs[i]);
    if (c.of[DECAY]) {
        nb_tensor *decays = NB_ONNX_WITH(node, MAX, c.of[DECAY], LEAST_DECAY);
        c.of[DECAY] = nb_network_add_cumulative(
            node->network, nb_onnx_cast(node, decays, NB_FLOAT64), NB_REDUCTION_SUM, ROWS, NULL);
    }
    prepare(&c, parts);
    run(&c, parts, results);
    results[OUTPUT] = in_tokens(&c, results[OUTPUT], tokens);
}

/* A matmul would carry a NaN or an infinity to the earlier tokens of its chunk, through the zeros
 * of a triangle. So zeros take their place, and each column of a state and of its outputs is made
 * NaN from the first token that spoils it. */
void nb_onnx_run_chunks(nb_onnx_node *node, nb_tensor *const *inputs, nb_tensor **results) {
    nb_tensor *finite[INPUT_COUNT] = {[QUERY] = inputs[QUERY], [PAST] = inputs[PAST]};
    nb_tensor *tokens = nb_onnx_coordinates(node, inputs[QUERY], TOKEN_AXIS);
    tokens = nb_onnx_cast(node, tokens, NB_INT32);
    nb_tensor *never = nb_onnx_number(node, tokens, INT32_MAX), *first = never;
    for (int i = 0; i < INPUT_COUNT; i++) {
        if (!inputs[i] || finite[i])
            continue;
        nb_tensor *size = i == DECAY ? inputs[i] : NB_ONNX_UNARY(node, ABS, inputs[i]);
        nb_tensor *is_sound = NB_ONNX_WITH(node, LESS, size, INFINITY);
        finite[i] = only_where(node, is_sound, inputs[i]);
        nb_tensor *spoilers = nb_network_add_select(node->network, is_sound, never, tokens);
        spoilers = nb_network_add_reduce(node->network, spoilers, NB_REDUCTION_MIN,
                                         NB_DIMS(TOKEN_AXIS, KEY_AXIS), true);
        first = NB_ONNX_APPLY(node, MIN, first, spoilers);
    }
    run_finite_tokens(node, finite, results);
    nb_tensor *nan = nb_onnx_number(node, inputs[QUERY], NAN);
    results[OUTPUT] = nb_network_add_select(node->network, NB_ONNX_APPLY(node, LESS, tokens, first),
                                            results[OUTPUT], nan);
    results[LAST_STATE] = nb_network_add_select(
        node->network, NB_ONNX_APPLY(node, EQUAL, first, never), results[LAST_STATE], nan);
}
