/* direct.cu from the host's side: its problems, and the shares of a thread. */
#ifndef NB_TARGETS_CUDA_KERNELS_CONV_DIRECT_H
#define NB_TARGETS_CUDA_KERNELS_CONV_DIRECT_H

#include "targets/cuda/codegen/render_epilogue.h"

enum { NB_DIRECT_THREADS = 128, NB_DIRECT_BLOCKS_AT_ONCE = 3 };

/* The fields are direct.cu's parameters. */
typedef struct nb_direct_tiling {
    int64_t lanes, columns; /* the rest follows from these */
    int64_t across, channels_at_once, access, taps_at_once;
    int64_t spacing, span, held;
} nb_direct_tiling;

/* Whether a convolution with this filter sums so few channels that tensor cores would mostly
 * multiply zeros. Two axes and one group have kernels of their own for that. */
bool nb_has_thin_sums(const nb_expr_pool *pool, const nb_shape *filter, int64_t groups);

/* Whether the kernel can do the step at all. */
bool nb_direct_applies(const nb_step *step);

/* For such a step. False if it cannot do it with these lanes and columns. */
bool nb_direct_tile(const nb_step *step, int64_t lanes, int64_t columns, nb_direct_tiling *tiling);

/* The threads that have one vector of output channels. */
nb_expr nb_direct_patches(const nb_step *step, const nb_direct_tiling *tiling);

/* Appends the specs of the tilings that are likeliest to be fast. */
nb_status nb_direct_propose(const nb_cuda_device *device, const nb_problem *problem,
                            nb_specs *specs);

#endif
