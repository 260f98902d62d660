/* LinearAttention, in which a matrix for each head stands for all earlier tokens. */
#include "onnx_import/op_linear_attention.h"

typedef struct {
    nb_onnx_node *node;
    int64_t groups, states, queries; /* G, R and Q */
    nb_tensor *of[INPUT_COUNT];
} recurrence;

/* An input [batch, tokens, heads * depth] on the common axes, with its depth on `axis`. */
static nb_tensor *spread(nb_onnx_node *node, nb_tensor *x, nb_dims heads, int axis) {
    nb_tensor *count = nb_onnx_list(node, NB_DIMS(nb_dims_volume(heads)));
    nb_tensor *width = nb_onnx_extent(node, x, 2), *one = nb_onnx_list(node, NB_DIMS(1));
    nb_tensor *depth = NB_ONNX_APPLY(node, DIV, width, count);
    nb_network_add_assertion(node->network, width, NB_ONNX_APPLY(node, MUL, depth, count),
                             "an input's last extent is no multiple of its heads; it and the "
                             "multiple below it are");
    nb_tensor *outer = nb_network_add_assertion(node->network, nb_onnx_extents(node, x, 0, 2),
                                                nb_onnx_extents(node, node->in[QUERY], 0, 2),
                                                "the inputs differ in their batch or length");
    nb_tensor *shape = NB_ONNX_JOIN(node, outer, nb_onnx_list(node, heads),
                                    axis == KEY_AXIS ? depth : one, axis == KEY_AXIS ? one : depth);
    return nb_onnx_reshape(node, nb_onnx_widen(node, x), shape);
}

static bool count_heads(recurrence *r) {
    nb_onnx_node *node = r->node;
    nb_onnx_require(node, "q_num_heads");
    nb_onnx_require(node, "kv_num_heads");
    int64_t queries = nb_onnx_int(node, "q_num_heads", 1);
    int64_t keys = nb_onnx_int(node, "kv_num_heads", 1);
    int64_t values = node->opset < 29 ? 0 : nb_onnx_int(node, "v_num_heads", 0);
    if (keys < 1 || queries < 1 || values < 0 || nb_larger(queries, values) > INT32_MAX ||
        queries % keys || values % keys || (values && queries != keys))
        return NB_ONNX_INVALID(node, "q_num_heads has to be a multiple of kv_num_heads, or else "
                                     "equal to it and v_num_heads a multiple");
    r->groups = keys;
    r->states = values ? values / keys : 1;
    r->queries = queries / keys;
    return nb_onnx_ok(node);
}

static bool read_tokens(recurrence *r) {
    nb_onnx_node *node = r->node;
    nb_tensor **in = node->in;
    int rule = nb_onnx_choice(node, "update_rule", "gated_delta|gated|delta|linear");
    if (!in[DECAY] != (rule >= 2) || !in[BETA] != (rule % 2 == 1))
        return NB_ONNX_INVALID(node, "update_rule \"gated\" takes a decay, \"delta\" a beta, "
                                     "\"gated_delta\" both, and \"linear\" neither");
    for (int i = 0; i < INPUT_COUNT; i++)
        if (in[i] && i != PAST)
            nb_onnx_check_rank(node, in[i], "an input", 3, 3);
    nb_dims states = NB_DIMS(r->groups, r->states, 1);
    r->of[QUERY] = spread(node, in[QUERY], NB_DIMS(r->groups, 1, r->queries), KEY_AXIS);
    r->of[KEY] = spread(node, in[KEY], NB_DIMS(r->groups, 1, 1), KEY_AXIS);
    r->of[VALUE] = spread(node, in[VALUE], states, VALUE_AXIS);
    nb_network_add_assertion(node->network, nb_onnx_extent(node, r->of[QUERY], KEY_AXIS),
                             nb_onnx_extent(node, r->of[KEY], KEY_AXIS),
                             "the heads of the query and the key differ in depth");
    if (in[DECAY])
        r->of[DECAY] = spread(node, in[DECAY], states, KEY_AXIS);
    if (in[BETA]) { /* one rate for all heads is broadcast */
        nb_tensor *heads = nb_onnx_list(node, NB_DIMS(r->groups * r->states));
        nb_tensor *rates = nb_network_add_expand(node->network, in[BETA], heads);
        nb_network_add_assertion(node->network, nb_onnx_extent(node, rates, 2), heads,
                                 "the rates of beta and the heads differ in number");
        r->of[BETA] = spread(node, rates, states, KEY_AXIS);
    }
    return nb_onnx_ok(node);
}

/* vector^T state. As a sum of products, and no matmul, it keeps the state in float32. */
static nb_tensor *recall(nb_onnx_node *node, nb_tensor *vector, nb_tensor *state) {
    return nb_network_add_reduce(node->network, NB_ONNX_APPLY(node, MUL, vector, state),
                                 NB_REDUCTION_SUM, NB_DIMS(KEY_AXIS), true);
}

/* The state after the one token of `of`. */
static nb_tensor *update(nb_onnx_node *node, nb_tensor *const *of, nb_tensor *state) {
    nb_tensor *news = of[VALUE];
    if (of[DECAY])
        state = NB_ONNX_APPLY(node, MUL, state, NB_ONNX_UNARY(node, EXP, of[DECAY]));
    if (of[BETA])
        news = NB_ONNX_APPLY(node, MUL, of[BETA],
                             NB_ONNX_APPLY(node, SUB, news, recall(node, of[KEY], state)));
    return NB_ONNX_APPLY(node, ADD, state, NB_ONNX_APPLY(node, MUL, of[KEY], news));
}

/* x with `count` tokens. In a branch, that may be known where x's own extent is not. */
static nb_tensor *with_tokens(nb_onnx_node *node, nb_tensor *x, nb_tensor *count) {
    nb_tensor *rest = nb_onnx_extents(node, x, TOKEN_AXIS + 1, nb_onnx_rank(x));
    return nb_onnx_reshape(node, x, NB_ONNX_JOIN(node, nb_onnx_extent(node, x, 0), count, rest));
}

static void run_one_token_or_chunks(const void *context, bool is_one, nb_tensor **results) {
    const recurrence *r = context;
    nb_onnx_node *node = r->node;
    if (!is_one) {
        nb_onnx_run_chunks(node, r->of, results);
        return;
    }
    nb_tensor *token[INPUT_COUNT] = {0};
    for (int i = 0; i < INPUT_COUNT; i++)
        if (r->of[i])
            token[i] = with_tokens(node, r->of[i], nb_onnx_list(node, NB_DIMS(1)));
    results[LAST_STATE] = update(node, token, token[PAST]);
    results[OUTPUT] = with_tokens(node, recall(node, token[QUERY], results[LAST_STATE]),
                                  nb_onnx_extent(node, r->of[QUERY], TOKEN_AXIS));
}

/* The only way that has every state. A stacked result has a further axis of 1. */
static void run_token_by_token(const recurrence *r, nb_tensor **results) {
    nb_onnx_node *node = r->node;
    nb_network *network = node->network;
    nb_tensor *token[INPUT_COUNT] = {0}, *length = nb_onnx_extent(node, r->of[QUERY], TOKEN_AXIS);
    nb_network_begin_loop(network, &(nb_loop_options){.length = length});
    for (int i = 0; i < INPUT_COUNT; i++)
        if (r->of[i] && i != PAST)
            token[i] = nb_network_add_unsqueeze(
                network, nb_network_add_iterator(network, r->of[i], TOKEN_AXIS, false),
                NB_DIMS(TOKEN_AXIS));
    nb_tensor *state = nb_network_add_carried(network, r->of[PAST]);
    nb_tensor *next = update(node, token, state);
    nb_loop_output outputs[] = {[OUTPUT] = {recall(node, token[QUERY], next), .axis = TOKEN_AXIS},
                                [LAST_STATE] = {next, .carried = state},
                                [ALL_STATES] = {next, .axis = TOKEN_AXIS}};
    nb_network_end_loop(network, NULL, outputs, RESULT_COUNT, results);
}

static nb_tensor *scaled_output(nb_onnx_node *node, nb_tensor *y, nb_tensor *depth) {
    double scale = nb_onnx_float(node, "scale", 0);
    if (scale != 0)
        return NB_ONNX_WITH(node, MUL, y, scale);
    depth = nb_onnx_cast(node, depth, nb_tensor_type(y));
    return NB_ONNX_APPLY(node, DIV, y, NB_ONNX_UNARY(node, SQRT, depth));
}

static nb_tensor *linear_attention(nb_onnx_node *node) {
    recurrence r = {.node = node};
    if (!count_heads(&r) || !read_tokens(&r))
        return NULL;
    nb_tensor *query = node->in[QUERY], *past = node->in[PAST], *results[RESULT_COUNT] = {0};
    nb_tensor *batch = nb_onnx_extent(node, query, 0), *outer = nb_onnx_extents(node, query, 0, 2);
    nb_tensor *depth = nb_onnx_extent(node, r.of[KEY], KEY_AXIS);
    nb_tensor *width = nb_onnx_extent(node, r.of[VALUE], VALUE_AXIS);
    nb_tensor *heads = nb_onnx_list(node, NB_DIMS(r.groups * r.states));
    nb_tensor *shape = NB_ONNX_JOIN(node, batch, heads, depth, width);
    past = past ? past : nb_network_add_fill(node->network, shape, nb_onnx_number(node, query, 0));
    nb_onnx_check_shape(node, past, "the past state", shape);
    nb_tensor *middle = nb_onnx_list(node, NB_DIMS(1, r.groups, r.states, 1));
    r.of[PAST] = nb_onnx_reshape(node, nb_onnx_widen(node, past),
                                 NB_ONNX_JOIN(node, batch, middle, depth, width));
    bool gives_all = nb_onnx_wants(node, ALL_STATES) && node->opset >= 29;
    if (gives_all)
        run_token_by_token(&r, results);
    else
        nb_onnx_either(node, NB_ONNX_WITH(node, EQUAL, nb_onnx_extent(node, query, 1), 1),
                       run_one_token_or_chunks, &r, results, LAST_STATE + 1);
    node->out[LAST_STATE].tensor =
        nb_onnx_reshape(node, nb_onnx_cast(node, results[LAST_STATE], nb_tensor_type(past)), shape);
    if (gives_all)
        node->out[ALL_STATES].tensor =
            nb_onnx_reshape(node, nb_onnx_cast(node, results[ALL_STATES], nb_tensor_type(past)),
                            NB_ONNX_JOIN(node, outer, heads, depth, width));
    width = NB_ONNX_WITH(node, MUL, width, (double)(r.groups * r.states * r.queries));
    nb_tensor *y = nb_onnx_reshape(node, results[OUTPUT], NB_ONNX_JOIN(node, outer, width));
    return nb_onnx_cast(node, scaled_output(node, y, depth), nb_tensor_type(query));
}

static const nb_onnx_operator rows[] = {
    {"LinearAttention", 27, 3, 6, .parse = linear_attention},
};
NB_ONNX_FAMILY(linear_attention, rows);
