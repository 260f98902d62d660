/* Recognising a region as a layer norm or an RMS norm. */
#ifndef NB_TARGETS_CUDA_KERNELS_GEMM_ROW_NORM_H
#define NB_TARGETS_CUDA_KERNELS_GEMM_ROW_NORM_H

#include "ir/step/step.h"

/* (x - mean) / sqrt(variance + epsilon) * gain + shift, along each row. The views are dense, from
 * their slots' addresses on, and have no shapes. */
typedef struct nb_row_norm {
    nb_view input, result;
    nb_view gain, shift; /* constant vectors, or absent */
    nb_expr rows;
    int64_t width;
    float epsilon;
    bool centers; /* false for an RMS norm, whose mean counts as 0 */
    bool is_kept; /* its result is wanted in memory */
} nb_row_norm;

bool nb_step_as_row_norm(const nb_step *step, nb_row_norm *norm);

#endif
