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
     * attend; a floating-point one is added to the scores. A row with no key left gives NaN. */
    nb_tensor *mask;
    bool causal;  /* query i attends to the past and to keys 0 to i only */
    double scale; /* of the scores; default 1 / sqrt(depth) */
    double cap;   /* scores become cap * tanh(score / cap) before the mask; default: no cap */
    bool cap_after_mask; /* as in ONNX, where a key that is masked out then still counts a little */
    nb_tensor *past_key, *past_value; /* go before `key` and `value` along axis 2 */

    /* Further outputs, each made only if it is not NULL. */
    nb_tensor **present_key, **present_value; /* the past and the new ones together */
    nb_tensor **scores;                       /* [batch, heads, queries, past + keys] */
    nb_scores scores_at;
    uint64_t reserved[16];
} nb_attention_options;

/* softmax(scale * query key^T + mask) value, for query [batch, heads, queries, depth], key
 * [batch, groups, keys, depth] and value [batch, groups, keys, width]. Each group serves
 * heads / groups heads in a row. The result is [batch, heads, queries, width]. */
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
