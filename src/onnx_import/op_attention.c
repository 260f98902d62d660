/* Attention and rotary embedding: ONNX's own, and the fused forms of ONNX Runtime. */
#include "onnx_import/op_attention.h"
#include "onnx_import/op_fused.h"
#include <inttypes.h>
#include <math.h>

nb_tensor *nb_onnx_split_heads(nb_onnx_node *node, nb_tensor *x, nb_tensor *heads) {
    nb_tensor *depth = NB_ONNX_APPLY(node, DIV, nb_onnx_extent(node, x, 2), heads);
    x = nb_onnx_reshape(node, x, NB_ONNX_JOIN(node, nb_onnx_extents(node, x, 0, 2), heads, depth));
    return nb_onnx_transpose(node, x, NB_DIMS(0, 2, 1, 3));
}

/* An operand of rank 4 is in heads already. */
static nb_tensor *split_heads(nb_onnx_node *node, nb_tensor *x, const char *attribute) {
    if (!nb_onnx_check_rank(node, x, "an operand", 3, 4) || nb_onnx_rank(x) == 4)
        return x;
    int64_t heads = nb_onnx_int(node, attribute, 0);
    if (heads < 1)
        return NB_ONNX_INVALID(node, "an operand of rank 3 needs the attribute \"%s\"", attribute);
    return nb_onnx_split_heads(node, x, nb_onnx_list(node, NB_DIMS(heads)));
}

nb_tensor *nb_onnx_merge_heads(nb_onnx_node *node, nb_tensor *x) {
    x = nb_onnx_transpose(node, x, NB_DIMS(0, 2, 1, 3));
    nb_tensor *width = nb_onnx_volume(node, x, 2, 4);
    return nb_onnx_reshape(node, x, NB_ONNX_JOIN(node, nb_onnx_extents(node, x, 0, 2), width));
}

static nb_tensor *pad_keys(nb_onnx_node *node, nb_tensor *mask, nb_tensor *keys, double value) {
    int last = nb_onnx_rank(mask) - 1;
    nb_tensor *missing = NB_ONNX_APPLY(node, SUB, keys, nb_onnx_extent(node, mask, last));
    nb_padding_options options = {.value = nb_onnx_number(node, mask, value),
                                  .axes = NB_DIMS(last)};
    return nb_network_add_padding(node->network, mask, nb_onnx_list(node, NB_DIMS(0)),
                                  NB_ONNX_WITH(node, MAX, missing, 0), &options);
}

nb_tensor *nb_onnx_cache_mask(nb_onnx_node *node, nb_tensor *mask, nb_tensor *keys,
                              nb_tensor **lengths) {
    *lengths = nb_onnx_lengths(node, *lengths, nb_onnx_extent(node, mask, nb_onnx_rank(mask) - 1));
    return pad_keys(node, mask, keys, 0);
}

static nb_tensor *key_count(nb_onnx_node *node, nb_tensor *key, nb_tensor *past_key) {
    nb_tensor *past = past_key ? nb_onnx_extent(node, past_key, 2) : NULL;
    return nb_onnx_add_bias(node, nb_onnx_extent(node, key, 2), past);
}

/* From opset 24 on, a mask may stop short of the last keys, even after the first. */
static nb_tensor *standard_mask(nb_onnx_node *node, nb_tensor *keys) {
    nb_tensor *mask = node->in[3];
    if (mask && nb_type_is_integer(nb_tensor_type(mask)))
        mask = nb_onnx_cast(node, mask, nb_tensor_type(node->in[0]));
    if (node->opset < 24 || nb_onnx_rank(mask) < 1)
        return mask;
    return pad_keys(node, mask, keys, nb_tensor_type(mask) == NB_BOOL ? 0 : -INFINITY);
}

/* ONNX does not count the query's own position, and has -1 for no bound. */
static int64_t window(nb_onnx_node *node, const char *attribute) {
    int64_t size = nb_onnx_int(node, attribute, -1);
    if (size < -1)
        NB_ONNX_INVALID(node, "%s is %" PRId64 ", but has to be -1 or more", attribute, size);
    return size < INT64_MAX ? size + 1 : size;
}

/* An operand that comes in heads has to have as many as the attribute says, if that is given. */
static nb_tensor *standard_heads(nb_onnx_node *node, nb_tensor *x, const char *attribute) {
    int64_t heads = nb_onnx_int(node, attribute, 0);
    if (heads && nb_onnx_rank(x) == 4) {
        nb_label text = {""};
        nb_label_append(&text, "%s differs from axis 1 of an operand of rank 4", attribute);
        nb_network_add_assertion(node->network, nb_onnx_list(node, NB_DIMS(heads)),
                                 nb_onnx_extent(node, x, 1), text.text);
    }
    return split_heads(node, x, attribute);
}

static nb_tensor **if_wanted(nb_onnx_node *node, int output) {
    return nb_onnx_wants(node, output) ? &node->out[output].tensor : NULL;
}

static nb_tensor *attention(nb_onnx_node *node) {
    static const nb_scores points[] = {NB_SCORES_SCALED, NB_SCORES_CAPPED, NB_SCORES_MASKED,
                                       NB_SCORES_SOFTMAX};
    int64_t point = nb_onnx_int(node, "qk_matmul_output_mode", 0);
    if (point < 0 || point >= (int64_t)NB_COUNT(points))
        return NB_ONNX_INVALID(node, "qk_matmul_output_mode has to be from 0 to 3");
    if (node->in[6] && (node->in[4] || node->in[5]))
        return NB_ONNX_INVALID(node, "nonpad_kv_seqlen cannot go with past_key or past_value");
    nb_tensor *query = standard_heads(node, node->in[0], "q_num_heads");
    nb_tensor *key = standard_heads(node, node->in[1], "kv_num_heads");
    nb_tensor *value = standard_heads(node, node->in[2], "kv_num_heads");
    if (nb_onnx_float(node, "scale", 1) == 0) /* which the layer would take for its default */
        query = NB_ONNX_WITH(node, MUL, query, 0);
    nb_attention_options options = {.mask = standard_mask(node, key_count(node, key, node->in[4])),
                                    .causal = nb_onnx_int(node, "is_causal", 0) != 0,
                                    .scale = nb_onnx_float(node, "scale", 0),
                                    .cap = fmax(nb_onnx_float(node, "softcap", 0), 0),
                                    .left_window = window(node, "left_window_size"),
                                    .right_window = window(node, "right_window_size"),
                                    .key_lengths = node->in[6],
                                    .past_key = node->in[4],
                                    .past_value = node->in[5],
                                    .present_key = if_wanted(node, 1),
                                    .present_value = if_wanted(node, 2),
                                    .scores = if_wanted(node, 3),
                                    .scores_at = points[point]};
    nb_tensor *y = nb_network_add_attention(node->network, query, key, value, &options);
    return nb_onnx_rank(node->in[0]) == 3 ? nb_onnx_merge_heads(node, y) : y;
}

static nb_tensor *rotary_embedding(nb_onnx_node *node) {
    nb_tensor *x = split_heads(node, node->in[0], "num_heads");
    int64_t rotated = nb_onnx_int(node, "rotary_embedding_dim", 0);
    nb_tensor *width = rotated ? nb_onnx_list(node, NB_DIMS(rotated)) : nb_onnx_extent(node, x, 3);
    nb_tensor *pairs = NB_ONNX_WITH(node, DIV, width, 2), *used[2];
    nb_network_add_assertion(node->network, width, NB_ONNX_WITH(node, MUL, pairs, 2),
                             "rotary_embedding_dim, which is by default the head size, is odd");
    for (int i = 0; i < 2; i++)
        used[i] = nb_network_add_slice(node->network, node->in[1 + i],
                                       nb_onnx_list(node, NB_DIMS(0)), pairs, NULL, NB_DIMS(-1));
    nb_network_add_assertion(node->network,
                             nb_onnx_extent(node, used[0], nb_onnx_rank(used[0]) - 1), pairs,
                             "the tables have fewer pairs than are rotated");
    nb_rotary_options options = {.positions = node->in[3],
                                 .interleaved = nb_onnx_int(node, "interleaved", 0) != 0};
    nb_tensor *y = nb_network_add_rotary_embedding(node->network, x, used[0], used[1], &options);
    return nb_onnx_rank(node->in[0]) == 3 ? nb_onnx_merge_heads(node, y) : y;
}

/* ---- ONNX Runtime's ---- */

/* [batch, 1, 1, keys]: whether a key lies before its item's entry in `ends`. */
static nb_tensor *keys_before(nb_onnx_node *node, nb_tensor *ends, nb_tensor *keys) {
    ends = nb_onnx_align(node, nb_onnx_lengths(node, ends, keys), 0, 4);
    return NB_ONNX_APPLY(node, LESS, nb_onnx_count_to(node, keys), ends);
}

/* Each item's end comes first. Then may follow each one's start, or else two lists of where the
 * items lie in memory, which the shapes say already. */
static nb_tensor *keys_between(nb_onnx_node *node, nb_tensor *mask, nb_tensor *batch,
                               nb_tensor *keys) {
    nb_network *network = node->network;
    nb_tensor *length = nb_onnx_extent(node, mask, 0);
    nb_tensor *further = NB_ONNX_APPLY(node, SUB, length, batch);
    if (nb_tensor_is_constant(further) && nb_onnx_constant_number(node, further, "a length") == 0)
        return keys_before(node, mask, keys);
    nb_tensor *has_starts = NB_ONNX_APPLY(node, EQUAL, further, batch);
    nb_tensor *offsets = NB_ONNX_WITH(node, ADD, NB_ONNX_WITH(node, MUL, batch, 2), 2);
    nb_tensor *is_known = NB_ONNX_APPLY(node, EQUAL, further, offsets);
    is_known = NB_ONNX_APPLY(node, OR, is_known, has_starts);
    nb_network_add_assertion(network, length,
                             nb_network_add_select(network, is_known, length, batch),
                             "a mask of rank 1 needs batch, 2 * batch or 3 * batch + 2 entries");
    nb_tensor *items = nb_onnx_count_to(node, batch), *zero = nb_onnx_number(node, batch, 0);
    mask = nb_onnx_cast(node, mask, NB_INT64);
    nb_tensor *present = keys_before(node, nb_network_add_gather(network, mask, items, 0), keys);
    items =
        NB_ONNX_APPLY(node, ADD, items, nb_network_add_select(network, has_starts, batch, zero));
    nb_tensor *starts = nb_network_add_gather(network, mask, items, 0);
    starts = nb_network_add_select(network, has_starts, starts, zero);
    return NB_ONNX_APPLY(node, AND, present,
                         NB_ONNX_UNARY(node, NOT, keys_before(node, starts, keys)));
}

/* The part of a mask [batch, 1, most, most] for these queries, which are the last of the keys. */
static nb_tensor *corner_of(nb_onnx_node *node, nb_tensor *mask, nb_tensor *queries,
                            nb_tensor *keys) {
    nb_tensor *past = NB_ONNX_APPLY(node, SUB, keys, queries);
    mask = nb_network_add_slice(node->network, mask,
                                NB_ONNX_JOIN(node, past, nb_onnx_list(node, NB_DIMS(0))),
                                NB_ONNX_JOIN(node, keys, keys), NULL, NB_DIMS(2, 3));
    nb_network_add_assertion(node->network, nb_onnx_extents(node, mask, 2, 4),
                             NB_ONNX_JOIN(node, queries, keys),
                             "a mask of rank 4 needs a row and a column for each key");
    return mask;
}

/* A mask holds each item's range of keys, or is 0 where a key is left out. */
static nb_tensor *padding_bias(nb_onnx_node *node, nb_tensor *mask, nb_tensor *query,
                               nb_tensor *keys) {
    int rank = nb_onnx_rank(mask);
    nb_tensor *present = NULL;
    if (rank == 1) {
        present = keys_between(node, mask, nb_onnx_extent(node, query, 0), keys);
    } else if (rank == 4) {
        mask = corner_of(node, mask, nb_onnx_extent(node, query, 2), keys);
        present = NB_ONNX_WITH(node, GREATER, mask, 0);
    } else if (nb_onnx_check_rank(node, mask, "the mask", 1, 4)) {
        present = nb_network_add_unsqueeze(node->network, NB_ONNX_WITH(node, GREATER, mask, 0),
                                           nb_onnx_axes_between(1, 5 - rank));
    }
    nb_tensor *zero = nb_network_add_scalar(node->network, NB_FLOAT32, 0);
    return nb_network_add_select(
        node->network, present, zero,
        nb_onnx_number(node, zero, nb_onnx_float(node, "mask_filter_value", -10000)));
}

/* `options` has the past, and the model's own bias as its mask. If the keys are a cache of fixed
 * capacity, `fresh` of them are new, and masks may stop short of its end. */
static nb_tensor *fused_attention(nb_onnx_node *node, nb_tensor **operands, nb_tensor *mask,
                                  nb_tensor *fresh, nb_attention_options *options) {
    if (nb_onnx_int(node, "do_rotary", 0) || nb_onnx_int(node, "past_present_share_buffer", 0))
        return NB_ONNX_UNSUPPORTED(node,
                                   "do_rotary and past_present_share_buffer are not supported");
    for (int i = 0; i < 3; i++)
        operands[i] = split_heads(node, operands[i], "num_heads");
    nb_tensor *keys = key_count(node, operands[1], options->past_key);
    if (fresh && options->mask)
        options->mask = nb_onnx_cache_mask(node, options->mask, keys, &options->key_lengths);
    if (fresh && nb_onnx_rank(mask) > 1)
        mask = nb_onnx_cache_mask(node, mask, keys, &options->key_lengths);
    if (mask)
        options->mask = nb_onnx_add_bias(node, padding_bias(node, mask, operands[0], keys),
                                         nb_onnx_widen(node, options->mask));
    options->causal = nb_onnx_int(node, "unidirectional", 0) != 0;
    if (options->causal) /* ONNX Runtime does not define where the queries would lie otherwise */
        nb_network_add_assertion(node->network, nb_onnx_extent(node, operands[0], 2),
                                 fresh ? fresh : nb_onnx_extent(node, operands[1], 2),
                                 "unidirectional needs as many queries as new keys");
    options->scale = nb_onnx_float(node, "scale", 0);
    return nb_onnx_merge_heads(node, nb_network_add_attention(node->network, operands[0],
                                                              operands[1], operands[2], options));
}

nb_tensor *nb_onnx_attend_projected(nb_onnx_node *node, nb_tensor *all, nb_tensor *mask,
                                    nb_tensor *past, nb_tensor *bias) {
    nb_network *network = node->network;
    nb_tensor *operands[3], *pair[2] = {0};
    nb_dims widths = nb_onnx_dims(node, "qkv_hidden_sizes");
    if (widths.rank == 0 && nb_onnx_check_rank(node, all, "the projection", 3, 3)) {
        int64_t third = nb_tensor_shape(all).d[2] / 3;
        widths = NB_DIMS(third, third, third);
    }
    if (widths.rank != 3 || (uint64_t)nb_dims_volume(widths) - 1 >= INT64_MAX / 4)
        return NB_ONNX_INVALID(node, "the query, the key and the value need fixed widths");
    for (int64_t i = 0, start = 0; i < 3; start += widths.d[i++])
        operands[i] = nb_onnx_slice(node, all, 2, start, start + widths.d[i]);
    for (int i = 0; past && i < 2; i++)
        pair[i] =
            nb_network_add_squeeze(network, nb_onnx_slice(node, past, 0, i, i + 1), NB_DIMS(0));
    bool gives_present = nb_onnx_wants(node, 1);
    nb_attention_options options = {.mask = bias,
                                    .past_key = pair[0],
                                    .past_value = pair[1],
                                    .present_key = gives_present ? &pair[0] : NULL,
                                    .present_value = gives_present ? &pair[1] : NULL};
    nb_tensor *y = fused_attention(node, operands, mask, NULL, &options);
    for (int i = 0; gives_present && i < 2; i++)
        pair[i] = nb_network_add_unsqueeze(network, pair[i], NB_DIMS(0));
    if (gives_present)
        node->out[1].tensor = NB_ONNX_JOIN(node, pair[0], pair[1]);
    return y;
}

static nb_tensor *packed_attention(nb_onnx_node *node) {
    enum { INPUT, WEIGHTS, BIAS, MASK, PAST, ATTENTION_BIAS };
    nb_tensor **in = node->in;
    nb_tensor *all = nb_network_add_matrix_multiply(node->network, in[INPUT], in[WEIGHTS], NULL);
    return nb_onnx_attend_projected(node, nb_onnx_add_bias(node, all, in[BIAS]), in[MASK], in[PAST],
                                    in[ATTENTION_BIAS]);
}

/* Part `index` of [batch, length, heads, parts, depth], as [batch, length, heads * depth]. */
static nb_tensor *unpacked(nb_onnx_node *node, nb_tensor *packed, int64_t index, int64_t parts) {
    nb_network_add_assertion(
        node->network, nb_onnx_extents(node, packed, 2, 4),
        nb_onnx_list(node, NB_DIMS(nb_onnx_int(node, "num_heads", 0), parts)),
        "axes 2 and 3 of a packed operand are not num_heads and the number of its parts");
    nb_tensor *part = nb_onnx_slice(node, packed, 3, index, index + 1);
    return nb_onnx_reshape(
        node, part,
        NB_ONNX_JOIN(node, nb_onnx_extents(node, part, 0, 2), nb_onnx_volume(node, part, 2, 5)));
}

/* Sets the query, the key and the value, with their bias. */
static bool read_projections(nb_onnx_node *node, nb_tensor *bias, nb_tensor **operands) {
    int last = node->in[2] ? 2 : node->in[1] != NULL;
    if (!nb_onnx_check_rank(node, node->in[0], "the query", last ? 3 : 5, last ? 3 : 5) ||
        (last == 1 && !nb_onnx_check_rank(node, node->in[1], "a key with no value", 5, 5)))
        return false;
    if (last == 2 && !node->in[1])
        return NB_ONNX_INVALID(node, "a value needs a key") != NULL;
    for (int i = 0; i < 3; i++)
        operands[i] = i < last || last == 2 ? node->in[i]
                                            : unpacked(node, node->in[last], i - last, 3 - last);
    nb_tensor *start = nb_onnx_list(node, NB_DIMS(0));
    /* Keys and values that come in heads have had their bias. */
    for (int i = 0; bias && i < 3 && nb_onnx_rank(operands[i]) == 3; i++) {
        nb_tensor *end = NB_ONNX_APPLY(node, ADD, start, nb_onnx_extent(node, operands[i], 2));
        operands[i] = nb_onnx_add_bias(
            node, operands[i],
            nb_network_add_slice(node->network, bias, start, end, NULL, NB_SCALAR));
        start = end;
    }
    return nb_onnx_ok(node);
}

/* The cache as each beam sees it. `origins` [batch, beams, capacity] names the beam that holds each
 * row before `past`. With one beam, that is the cache itself. */
static nb_tensor *through_beams(nb_onnx_node *node, nb_tensor *cache, nb_tensor *origins,
                                nb_tensor *past) {
    nb_network *network = node->network;
    if (!nb_onnx_check_rank(node, origins, "cache_indirection", 3, 3))
        return NULL;
    nb_tensor *beams = nb_onnx_extent(node, origins, 1);
    nb_tensor *is_past = NB_ONNX_APPLY(node, LESS, nb_onnx_coordinates(node, origins, 2), past);
    nb_tensor *sources =
        nb_network_add_select(network, is_past, nb_onnx_cast(node, origins, NB_INT64),
                              nb_onnx_coordinates(node, origins, 1));
    sources = nb_network_add_index_check(network, sources, beams);
    nb_tensor *shape = NB_ONNX_JOIN(node, nb_onnx_extents(node, origins, 0, 2),
                                    nb_onnx_extents(node, cache, 1, 4));
    sources = nb_network_add_expand(
        network, nb_network_add_unsqueeze(network, sources, NB_DIMS(2, 4)), shape);
    nb_tensor *gathered =
        nb_network_add_gather_elements(network, nb_onnx_reshape(node, cache, shape), sources, 1);
    return nb_network_add_select(network, NB_ONNX_WITH(node, EQUAL, beams, 1), cache,
                                 nb_onnx_reshape_like(node, gathered, cache));
}

/* With past_sequence_length, the past is a cache of fixed capacity that is filled up to there. */
static nb_tensor *multi_head_attention(nb_onnx_node *node) {
    enum { BIAS = 3, MASK, ATTENTION_BIAS, PAST_KEY, PAST_VALUE, PAST_LENGTH, ORIGINS };
    nb_tensor **in = node->in, *operands[3] = {0};
    if (!read_projections(node, in[BIAS], operands))
        return NULL;
    nb_attention_options options = {.mask = in[ATTENTION_BIAS]};
    if (!in[PAST_LENGTH] || !in[PAST_KEY] || !in[PAST_VALUE]) {
        options.past_key = in[PAST_KEY];
        options.past_value = in[PAST_VALUE];
        options.present_key = if_wanted(node, 1);
        options.present_value = if_wanted(node, 2);
        return fused_attention(node, operands, in[MASK], NULL, &options);
    }
    nb_tensor *past = nb_onnx_reshape(node, nb_onnx_cast(node, in[PAST_LENGTH], NB_INT64),
                                      nb_onnx_list(node, NB_DIMS(1)));
    nb_tensor *starts =
        nb_network_add_expand(node->network, past, nb_onnx_extent(node, operands[0], 0));
    nb_tensor *fresh = NULL;
    for (int i = 1; i < 3; i++) {
        nb_tensor *rows = split_heads(node, operands[i], "num_heads");
        fresh = nb_onnx_extent(node, rows, 2);
        operands[i] = node->out[i].tensor = nb_network_add_kv_cache_update(
            node->network, in[PAST_KEY + i - 1], rows, starts, 2, false);
        if (in[ORIGINS])
            operands[i] = through_beams(node, operands[i], in[ORIGINS], past);
    }
    options.key_lengths = NB_ONNX_APPLY(node, ADD, starts, fresh);
    return fused_attention(node, operands, in[MASK], fresh, &options);
}

static const nb_onnx_operator rows[] = {
    {"Attention", 23, 3, 7, .parse = attention},
    {"RotaryEmbedding", 23, 3, 4, .parse = rotary_embedding},
    {"com.microsoft.Attention", 1, 2, 7, .parse = packed_attention},
    {"com.microsoft.MultiHeadAttention", 1, 1, 10, .parse = multi_head_attention},
};
NB_ONNX_FAMILY(attention, rows);
