/* squeeze.cu from the host's side: a depthwise convolution and the mean of its result, with the two
 * products of an excitation after that or without. */
#ifndef NB_TARGETS_CUDA_KERNELS_FUSED_SQUEEZE_H
#define NB_TARGETS_CUDA_KERNELS_FUSED_SQUEEZE_H

#include "targets/cuda/kernels/conv/depthwise.h"
#include "targets/cuda/kernels/fused/excitation.h"

typedef struct nb_squeeze {
    const nb_step *depthwise;
    bool excites;
    nb_excitation tail; /* only its mean, unless it excites */
} nb_squeeze;

/* squeeze.cu says what each is. */
typedef struct nb_squeeze_tiling {
    nb_patch patch;
    int team, ways, passes;
    int tail_threads; /* of the excitation's blocks */
} nb_squeeze_tiling;

static inline int nb_squeeze_threads(const nb_squeeze_tiling *tiling) {
    return (int)nb_round_up((size_t)tiling->team * (size_t)tiling->ways, 32);
}

/* Of one image. */
nb_expr nb_squeeze_patches(const nb_squeeze *squeeze, nb_patch patch);

/* The tail as it reads the workspace, where a row is the sums of one part. */
nb_excitation nb_squeeze_tail(const nb_squeeze *squeeze, const nb_squeeze_tiling *tiling);

/* The bytes of the workspace. */
nb_expr nb_squeeze_workspace(const nb_squeeze *squeeze, const nb_squeeze_tiling *tiling);

/* Appends the specs of the tilings that are likeliest to be fast. */
nb_status nb_squeeze_propose(const nb_cuda_device *device, const nb_problem *problem,
                             const nb_squeeze *squeeze, nb_specs *specs);

/* False if the spec is no tiling that the kernels, the device and the workspace allow. */
bool nb_squeeze_parse(const nb_cuda_device *device, const nb_problem *problem,
                      const nb_squeeze *squeeze, const char *spec, nb_squeeze_tiling *tiling);

#endif
