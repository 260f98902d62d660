/* excitation.cu from the host's side. */
#ifndef NB_TARGETS_CUDA_KERNELS_FUSED_EXCITATION_H
#define NB_TARGETS_CUDA_KERNELS_FUSED_EXCITATION_H

#include "targets/cuda/kernels/fused/means.h"

typedef struct nb_excitation {
    nb_product squeeze, excite;
    bool pools;
    nb_mean mean; /* that gives the first product's x. Unless it pools, that x is the input. */
} nb_excitation;

/* Whether these parts are two products, after a mean or alone. */
bool nb_parts_as_excitation(const nb_step *parts, int count, nb_excitation *excitation);

/* The threads of a block: for `rank` 0 the likeliest to be fast, and so on; 0 after the last. */
int nb_excitation_threads(const nb_cuda_device *device, const nb_problem *problem,
                          const nb_excitation *excitation, int rank);

bool nb_excitation_is_possible(const nb_cuda_device *device, const nb_excitation *excitation,
                               int threads);

nb_status nb_excitation_call(nb_cuda_device *device, const nb_problem *problem,
                             const nb_excitation *excitation, int threads, nb_kernel_call *call);

#endif
