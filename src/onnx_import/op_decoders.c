/* ONNX Runtime's operators for decoders: attention on a cache, and its rotary embedding. */
#include "onnx_import/op_attention.h"
#include <inttypes.h>
#include <math.h>

enum { BATCH, HEADS, LENGTH, DEPTH };

/* ---- Rotary embedding ---- */

/* [items, length]: for each of `starts`, the positions from there on. */
static nb_tensor *positions_from(nb_onnx_node *node, nb_tensor *starts, nb_tensor *length) {
    return NB_ONNX_APPLY(node, ADD, nb_onnx_align(node, starts, 0, 2),
                         nb_onnx_count_to(node, length));
}

/* The layer would give one position to all of an item's rows. */
static nb_tensor *given_positions(nb_onnx_node *node, nb_tensor *positions, nb_tensor *length) {
    if (nb_onnx_check_rank(node, positions, "position_ids", 2, 2))
        nb_network_add_assertion(node->network, nb_onnx_extent(node, positions, 1), length,
                                 "position_ids and the input differ in length");
    return positions;
}

/* The tables' rows are gathered apart from the rotation, so that all layers and heads share them.
 * Unlike ONNX's own operator, these take no position that counts from the end. */
static nb_tensor *rotated(nb_onnx_node *node, nb_tensor *x, nb_tensor *const *tables,
                          nb_tensor *positions, const char *pairing) {
    nb_tensor *rows[2];
    for (int i = 0; i < 2; i++) {
        nb_onnx_check_rank(node, tables[i], i ? "sin_cache" : "cos_cache", 2, 2);
        nb_tensor *count = nb_onnx_extent(node, tables[i], 0);
        rows[i] =
            nb_network_add_gather(node->network, tables[i],
                                  nb_network_add_index_check(node->network, positions, count), 0);
    }
    nb_rotary_options options = {.interleaved = nb_onnx_int(node, pairing, 0) != 0};
    return nb_network_add_rotary_embedding(node->network, x, rows[0], rows[1], &options);
}

/* ONNX Runtime takes tables that are wider than rotary_embedding_dim, but reads them as if they
 * were not, so its rows are not theirs. Such tables are refused. */
static nb_tensor *rotary_embedding(nb_onnx_node *node) {
    enum { INPUT, POSITIONS, COSINES };
    nb_tensor *x = node->in[INPUT], *positions = node->in[POSITIONS];
    int64_t heads = nb_onnx_int(node, "num_heads", 0);
    int64_t part = nb_onnx_int(node, "rotary_embedding_dim", 0);
    if (nb_onnx_int(node, "is_packed_batching", 0) || nb_onnx_float(node, "scale", 1) != 1)
        return NB_ONNX_UNSUPPORTED(node, "is_packed_batching and a scale are not supported");
    if (!nb_onnx_check_rank(node, x, "the input", 3, 4) ||
        !nb_onnx_check_rank(node, node->in[COSINES], "cos_cache", 2, 2))
        return NULL;
    bool is_merged = nb_onnx_rank(x) == 3;
    if (heads < 0 || part < 0 || (part && is_merged && !heads))
        return NB_ONNX_INVALID(node, "rotary_embedding_dim needs num_heads, and neither of them "
                                     "can be negative");
    nb_tensor *width = NB_ONNX_WITH(node, MUL, nb_onnx_extent(node, node->in[COSINES], 1), 2);
    if (is_merged)
        x = nb_onnx_split_heads(node, x,
                                heads
                                    ? nb_onnx_list(node, NB_DIMS(heads))
                                    : NB_ONNX_APPLY(node, DIV, nb_onnx_extent(node, x, 2), width));
    nb_network_add_assertion(node->network, width,
                             part ? nb_onnx_list(node, NB_DIMS(part))
                                  : nb_onnx_extent(node, x, DEPTH),
                             "twice the width of cos_cache differs from rotary_embedding_dim, "
                             "which is by default the head size");
    nb_tensor *length = nb_onnx_extent(node, x, LENGTH);
    if (nb_onnx_rank(positions) < 2) {
        nb_tensor *start = nb_onnx_reshape(node, positions, nb_onnx_list(node, NB_DIMS(1)));
        positions = positions_from(node, nb_onnx_cast(node, start, NB_INT64), length);
    }
    x = rotated(node, x, &node->in[COSINES], given_positions(node, positions, length),
                "interleaved");
    return is_merged ? nb_onnx_merge_heads(node, x) : x;
}

/* ---- GroupQueryAttention ---- */

enum {
    QUERY,
    KEY,
    VALUE,
    PAST_KEY,
    PAST_VALUE,
    LAST_KEYS,
    TOTAL_LENGTH,
    COSINES,
    SINES,
    POSITION_IDS,
    BIAS,
    SINKS,
    KEY_SCALE,
    VALUE_SCALE,
    QUERY_GAIN,
    KEY_GAIN,
    QUERY_LENGTHS,
    INPUT_COUNT
};

static bool check_support(nb_onnx_node *node) {
    nb_tensor **in = node->in;
    bool is_quantized = in[KEY_SCALE] || in[VALUE_SCALE] ||
                        strcmp(nb_onnx_string(node, "k_quant_type", "NONE").text, "NONE") != 0 ||
                        strcmp(nb_onnx_string(node, "v_quant_type", "NONE").text, "NONE") != 0;
    if (is_quantized)
        NB_ONNX_UNSUPPORTED(node, "a quantized cache (k_quant_type, v_quant_type, k_scale and "
                                  "v_scale) is not supported");
    if (nb_onnx_int(node, "sliding_window_cache", 0))
        NB_ONNX_UNSUPPORTED(node, "sliding_window_cache is not supported; export the model with a "
                                  "cache of full length");
    if (nb_onnx_int(node, "local_window_size", -1) == 0)
        NB_ONNX_INVALID(node, "a local_window_size of 0 leaves no key; -1 stands for no window");
    if (nb_onnx_int(node, "qk_output", 0))
        NB_ONNX_UNSUPPORTED(node, "qk_output is not supported");
    if (!in[LAST_KEYS] || !in[TOTAL_LENGTH])
        NB_ONNX_INVALID(node, "it needs seqlens_k and total_sequence_length");
    if (!in[KEY] != !in[VALUE] || !in[PAST_KEY] != !in[PAST_VALUE] ||
        !in[QUERY_GAIN] != !in[KEY_GAIN])
        NB_ONNX_INVALID(node, "key and value, their pasts, and the two norms' weights each have to "
                              "be given both or not at all");
    if (nb_onnx_int(node, "do_rotary", 0) && (!in[COSINES] || !in[SINES]))
        NB_ONNX_INVALID(node, "do_rotary needs cos_cache and sin_cache");
    return nb_onnx_ok(node);
}

/* Sets the query, the key and the value, each in heads. */
static bool read_operands(nb_onnx_node *node, nb_tensor **operands) {
    int64_t heads = nb_onnx_int(node, "num_heads", 0);
    int64_t groups = nb_onnx_int(node, "kv_num_heads", 0), counts[] = {heads, groups, groups};
    if (heads < 1 || groups < 1 || heads > INT32_MAX || heads % groups)
        NB_ONNX_INVALID(node,
                        "num_heads is %" PRId64 ", but has to be a positive multiple of "
                        "kv_num_heads, which is %" PRId64,
                        heads, groups);
    for (int i = QUERY; i <= VALUE && node->in[i]; i++)
        nb_onnx_check_rank(node, node->in[i], "an operand", 3, 3);
    if (!nb_onnx_ok(node))
        return false;
    nb_tensor *packed = node->in[KEY]
                            ? NULL
                            : nb_onnx_split_heads(node, node->in[QUERY],
                                                  nb_onnx_list(node, NB_DIMS(heads + 2 * groups)));
    for (int64_t i = QUERY, first = 0; i <= VALUE; first += counts[i++])
        operands[i] =
            packed ? nb_onnx_slice(node, packed, HEADS, first, first + counts[i])
                   : nb_onnx_split_heads(node, node->in[i], nb_onnx_list(node, NB_DIMS(counts[i])));
    for (int i = KEY; i <= VALUE; i++)
        nb_network_add_assertion(node->network, nb_onnx_extent(node, operands[QUERY], LENGTH),
                                 nb_onnx_extent(node, operands[i], LENGTH),
                                 "the query, the key and the value differ in length");
    return nb_onnx_ok(node);
}

/* total_sequence_length as a shape tensor; NULL if only the device knows it. The cache then keeps
 * its size, since the host would have to wait to let it grow. */
static nb_tensor *total_length(nb_onnx_node *node) {
    nb_tensor *total = nb_onnx_reshape(node, nb_onnx_cast(node, node->in[TOTAL_LENGTH], NB_INT64),
                                       nb_onnx_list(node, NB_DIMS(1)));
    return nb_onnx_on_host(node, total);
}

/* Nothing else reads the past's elements, so the update can run in place. */
static nb_tensor *updated_cache(nb_onnx_node *node, nb_tensor *past, nb_tensor *rows,
                                nb_tensor *total, nb_tensor *starts) {
    nb_network *network = node->network;
    if (!past) {
        total = total ? total : nb_onnx_extent(node, rows, LENGTH);
        past = nb_onnx_slice(node, rows, LENGTH, 0, 0);
    }
    if (nb_onnx_check_rank(node, past, "a past", 4, 4) && total) {
        nb_tensor *missing = NB_ONNX_APPLY(node, SUB, total, nb_onnx_extent(node, past, LENGTH));
        nb_tensor *shape =
            NB_ONNX_JOIN(node, nb_onnx_extents(node, past, BATCH, LENGTH),
                         NB_ONNX_WITH(node, MAX, missing, 0), nb_onnx_extent(node, past, DEPTH));
        nb_tensor *parts[] = {past,
                              nb_network_add_fill(network, shape, nb_onnx_number(node, past, 0))};
        past = nb_network_add_concatenation(network, parts, 2, LENGTH);
    }
    return nb_network_add_kv_cache_update(network, past, rows, starts, LENGTH, false);
}

static nb_tensor *query_lengths(const nb_onnx_node *node) {
    return node->input_count > QUERY_LENGTHS ? node->in[QUERY_LENGTHS] : NULL;
}

/* Of position_ids, a first prompt takes only the first element, as its start. */
static nb_tensor *rotary_positions(nb_onnx_node *node, nb_tensor *starts, nb_tensor *total) {
    nb_tensor *given = node->in[POSITION_IDS], *length = nb_onnx_extent(node, node->in[QUERY], 1);
    if (!given)
        return positions_from(node, starts, length);
    given = nb_onnx_cast(node, given_positions(node, given, length), NB_INT64);
    if (query_lengths(node))
        return given;
    nb_tensor *first = nb_onnx_slice(node, nb_onnx_slice(node, given, 0, 0, 1), 1, 0, 1);
    total = total ? total : nb_onnx_cast(node, node->in[TOTAL_LENGTH], NB_INT64);
    return nb_network_add_select(node->network, NB_ONNX_APPLY(node, EQUAL, total, length),
                                 NB_ONNX_APPLY(node, ADD, first, nb_onnx_count_to(node, length)),
                                 given);
}

static void prepare_queries_and_keys(nb_onnx_node *node, nb_tensor **operands, nb_tensor *starts,
                                     nb_tensor *total) {
    static const char *const epsilons[] = {"q_norm_epsilon", "k_norm_epsilon"};
    nb_tensor **in = node->in;
    for (int i = QUERY; in[QUERY_GAIN] && i <= KEY; i++)
        operands[i] = nb_network_add_rms_normalization(
            node->network, operands[i], in[QUERY_GAIN + i], NB_DIMS(-1),
            nb_onnx_float(node, epsilons[i], nb_onnx_float(node, "qk_norm_epsilon", 1e-6F)));
    if (!nb_onnx_int(node, "do_rotary", 0))
        return;
    nb_tensor *positions = rotary_positions(node, starts, total);
    for (int i = QUERY; i <= KEY; i++)
        operands[i] = rotated(node, operands[i], &in[COSINES], positions, "rotary_interleaved");
}

static nb_tensor *for_each_item(nb_onnx_node *node, nb_tensor *counts) {
    return nb_onnx_reshape(node, nb_onnx_cast(node, counts, NB_INT64),
                           nb_onnx_extent(node, node->in[QUERY], BATCH));
}

static nb_tensor *sinks(nb_onnx_node *node) {
    bool is_smooth = nb_onnx_int(node, "smooth_softmax", 0) == 1;
    if (node->in[SINKS] || !is_smooth)
        return node->in[SINKS];
    return nb_network_add_fill(node->network,
                               nb_onnx_list(node, NB_DIMS(nb_onnx_int(node, "num_heads", 0))),
                               nb_onnx_number(node, node->in[QUERY], 0));
}

/* The new rows end at each item's length, but a first prompt that is padded on the right has more
 * rows than that, and starts at 0. */
static nb_tensor *group_query_attention(nb_onnx_node *node) {
    nb_tensor **in = node->in, *operands[3];
    if (!check_support(node) || !read_operands(node, operands))
        return NULL;
    nb_tensor *total = total_length(node);
    nb_tensor *lengths = NB_ONNX_WITH(node, ADD, for_each_item(node, in[LAST_KEYS]), 1);
    nb_tensor *fresh = nb_onnx_extent(node, operands[QUERY], LENGTH);
    if (query_lengths(node))
        fresh = nb_onnx_lengths(node, for_each_item(node, in[QUERY_LENGTHS]), fresh);
    nb_tensor *starts = NB_ONNX_WITH(node, MAX, NB_ONNX_APPLY(node, SUB, lengths, fresh), 0);
    prepare_queries_and_keys(node, operands, starts, total);
    for (int i = KEY; i <= VALUE; i++)
        operands[i] = node->out[i].tensor =
            updated_cache(node, in[PAST_KEY + i - KEY], operands[i], total, starts);
    nb_attention_options options = {.causal = nb_onnx_int(node, "causal", 1) != 0,
                                    .scale = nb_onnx_float(node, "scale", 0),
                                    .cap = fmax(nb_onnx_float(node, "softcap", 0), 0),
                                    .left_window =
                                        nb_larger(nb_onnx_int(node, "local_window_size", -1), 0),
                                    .key_lengths = lengths,
                                    .query_starts = starts,
                                    .sinks = sinks(node)};
    if (!options.causal && options.left_window)
        return NB_ONNX_INVALID(node, "local_window_size needs causal attention");
    if (in[BIAS] && nb_onnx_check_rank(node, in[BIAS], "attention_bias", 4, 4))
        options.mask = nb_onnx_cache_mask(
            node, in[BIAS], nb_onnx_extent(node, operands[KEY], LENGTH), &options.key_lengths);
    return nb_onnx_merge_heads(node,
                               nb_network_add_attention(node->network, operands[QUERY],
                                                        operands[KEY], operands[VALUE], &options));
}

static const nb_onnx_operator rows[] = {
    {"com.microsoft.GroupQueryAttention", 1, 1, INPUT_COUNT, group_query_attention,
     .needs = NB_NEEDS(TOTAL_LENGTH)},
    {"com.microsoft.RotaryEmbedding", 1, 4, 4, .parse = rotary_embedding},
};
NB_ONNX_FAMILY(decoders, rows);
