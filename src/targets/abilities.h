/* What the compiler asks a target, so that it repeats none of the target's limits. A call is a
 * convolution, a matmul or an attention, as a node of a plan's graph. */
#ifndef NB_TARGETS_ABILITIES_H
#define NB_TARGETS_ABILITIES_H

#include "ir/graph/codes.h"
#include "ir/step/step.h"

struct nb_device;

typedef enum nb_quantized_use {
    NB_DEQUANTIZED, /* it takes the factors as floats, in the layer's precision */
    NB_EMULATED,    /* likewise, but in float32, to give what a GPU gives from 8 bits */
    NB_QUANTIZED    /* it multiplies them as they are */
} nb_quantized_use;

typedef struct nb_attention_sizes {
    nb_type type; /* that q, k and v are likely to be stored in */
    bool allows_tf32;
    int64_t head_size, value_head_size;
    int64_t most_rows, most_keys; /* of one head, in the profile */
    double most_scores;           /* of all heads and the whole batch, likewise */
} nb_attention_sizes;

typedef struct nb_abilities {
    /* Whether neighbours that share no memory may run side by side. */
    bool uses_pdl;
    /* From how many input channels on a transposed convolution whose windows do not overlap is
     * quicker as a 1x1 one and a copy; 0 if it never is. */
    int64_t least_tile_channels;

    /* Whether attention is to be one step, rather than two matmuls and a softmax. */
    bool (*fuses_attention)(const struct nb_device *device, const nb_attention_sizes *sizes);
    /* For a draft of a product with a quantized factor, or with codes for its weights. */
    nb_quantized_use (*quantized_use)(const struct nb_device *device, const nb_expr_pool *pool,
                                      const nb_node *call);
    /* Whether it reads a call's factor, value or mask through this view, as fast as it would a
     * copy. */
    bool (*reads)(nb_expr_pool *pool, const nb_node *call, int input, const nb_view *view);
    /* Whether a convolution reads a float32 image as it is, though its precision is narrow. */
    bool (*reads_wide_image)(const nb_expr_pool *pool, const nb_node *conv);
    /* What a product's channels of `type` should be a multiple of; 1 if any will do. */
    int64_t (*channel_multiple)(const nb_expr_pool *pool, const nb_node *call, nb_type type);
    /* For a reduction of `length` elements to each of `results`: how many of them a first stage
     * should take together, or 0 if one stage keeps the device busy. */
    int64_t (*part_length)(const struct nb_device *device, int64_t results, int64_t length,
                           bool runs_along_memory);

    /* The condition on the sizes under which a chain is sure to be quicker than its steps, with
     * nothing timed. With NULL, it is false for all. */
    nb_expr (*chain_pays)(const struct nb_device *device, const nb_step *chain,
                          const nb_sizes *opt);

    /* For an input of a built-in routine, or its NB_ROUTINE_RESULT: the layout that it is to have,
     * and whether it may be stored as `type`, which is narrower than its own. With NULL, all are
     * row-major and have their own types. A result that is an output keeps both. */
    nb_layout (*routine_layout)(const nb_node *routine, int input);
    bool (*routine_takes)(const nb_node *routine, int input, nb_type type);
} nb_abilities;

enum { NB_ROUTINE_RESULT = -1 };

/* ---- For the targets' answers ---- */

/* Whether a product is quantized as models for 8-bit matrix units are: both factors to one type,
 * with constant scales, one for x and at most one for each output channel of w. w has no zero
 * point. x may have one if it is int8, and w is constant and the same for the whole batch. The sum
 * runs in multiples of 8, unless the convolution is depthwise. */
bool nb_suits_matrix_units(const nb_expr_pool *pool, const nb_node *call);

/* Whether a matrix has a stride of 1 along `minor`, and no overlap along `major`. */
bool nb_view_is_matrix(nb_expr_pool *pool, const nb_view *view, int minor, int major);

/* Whether it starts at its slot's address, and is dense in this layout. */
bool nb_view_is_whole(nb_expr_pool *pool, const nb_view *view, nb_layout layout);

/* Whether a convolution's input is channels-last with a pitch, and no worse aligned than a copy. */
bool nb_view_is_pitched_image(nb_expr_pool *pool, const nb_view *view);

#endif
