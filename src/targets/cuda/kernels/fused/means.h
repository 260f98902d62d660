/* Recognising the mean over the pixels of channels-last images, among a chain's parts. */
#ifndef NB_TARGETS_CUDA_KERNELS_FUSED_MEANS_H
#define NB_TARGETS_CUDA_KERNELS_FUSED_MEANS_H

#include "targets/cuda/kernels/fused/chain_parts.h"

/* result[image][channel] = the sum of input[image][row][channel] over the rows, divided by
 * `pixels`. Both are dense. A row is a pixel, or else the sum of several. */
typedef struct nb_mean {
    int input_slot, result_slot;
    nb_type input_type, result_type;
    nb_expr images, rows, pixels;
    int64_t channels;
} nb_mean;

/* Whether these parts are that: one region, or the two of a reduction in stages. */
bool nb_parts_as_mean(const nb_step *parts, int count, nb_mean *mean);

#endif
