/* Attention and rotary embedding. Include netbuild.h. */
#ifndef NETBUILD_LAYERS_ATTENTION_H
#define NETBUILD_LAYERS_ATTENTION_H

#include "../base.h"

/* The points at which attention can give its scores. */
typedef enum nb_scores {
    NB_SCORES_SCALED = 0,
    NB_SCORES_CAPPED = 1,
    NB_SCORES_MASKED = 2,
    NB_SCORES_SOFTMAX = 3
} nb_scores;

typedef struct nb_attention_options {
    /* Broadcasts to [batch, heads, queries, past + keys]. A bool mask is true where a query may
     * attend; a floating-point one is added to the scores. */
    nb_tensor *mask;
    bool causal;  /* a query attends to no key after its own position */
    double scale; /* of the scores; default 1 / sqrt(depth) */
    double cap;   /* scores become cap * tanh(score / cap) before the mask; default: no cap */
    bool cap_after_mask;              /* a key that is masked out then still counts a little */
    nb_tensor *past_key, *past_value; /* go before `key` and `value` along axis 2 */

    /* Further outputs, each made only if it is not NULL. */
    nb_tensor **present_key, **present_value; /* the past and the new ones together */
    nb_tensor **scores;                       /* [batch, heads, queries, past + keys] */
    nb_scores scores_at;

    /* How many keys a query attends to on each side, counting the one at its own position; default:
     * all. So a `left_window` of 3 reaches two keys back. */
    int64_t left_window, right_window;
    /* Integers [batch]: how many of each item's keys, those of the past included, are real: from 0
     * to all. The rest are padding, and are masked out. */
    nb_tensor *key_lengths;
    nb_tensor *query_starts; /* integers [batch]: the position of each item's first query */
    /* Floats [heads]: for each head a further score, which joins the softmax but has no value. */
    nb_tensor *sinks;
    uint64_t reserved[11];
} nb_attention_options;

/* softmax(scale * query key^T + mask) value, for query [batch, heads, queries, depth], key
 * [batch, groups, keys, depth] and value [batch, groups, keys, width]. Each group serves
 * heads / groups heads in a row. The result is [batch, heads, queries, width].
 *
 * Query i has the position of key past + i; with `key_lengths` that of key length - queries + i;
 * and with `query_starts` that of key start + i, or of the last real key if that is earlier. A
 * query for which every key is masked out, or has a mask of -inf, gives zeros. */
NB_API nb_tensor *nb_network_add_attention(nb_network *network, nb_tensor *query, nb_tensor *key,
                                           nb_tensor *value, const nb_attention_options *options);

typedef struct nb_rotary_options {
    nb_tensor *positions; /* integers [batch, length]: the tables are then [positions, pairs] */
    bool interleaved;     /* a pair is two neighbours, rather than elements i and i + pairs */
    uint64_t reserved[8];
} nb_rotary_options;

/* Rotates pairs among the first 2 * pairs elements along the last axis of the input
 * [batch, heads, length, depth], by tables [batch or 1, length, pairs]. */
NB_API nb_tensor *nb_network_add_rotary_embedding(nb_network *network, nb_tensor *input,
                                                  nb_tensor *cosines, nb_tensor *sines,
                                                  const nb_rotary_options *options);

#endif
