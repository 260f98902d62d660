/* depthwise_patch.cuh from the host's side. */
#ifndef NB_TARGETS_CUDA_KERNELS_CONV_DEPTHWISE_H
#define NB_TARGETS_CUDA_KERNELS_CONV_DEPTHWISE_H

#include "targets/cuda/codegen/render_epilogue.h"

extern const char nb_source_depthwise_patch[];

enum { NB_MAX_DEPTHWISE_TAPS = 81 };

/* One thread's channels, and the height and width of its outputs. */
typedef struct nb_patch {
    int64_t lanes, height, width;
} nb_patch;

/* Whether the step is a depthwise convolution that can be computed in such patches. */
bool nb_depthwise_applies(const nb_step *step, nb_patch patch);

/* Defines the step's factors, window and epilogue, and appends depthwise_patch.cuh. */
void nb_depthwise_define(nb_kernel_source *source, const nb_step *step, nb_patch patch,
                         bool stays_on_chip);

#endif
