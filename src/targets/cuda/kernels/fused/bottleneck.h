/* bottleneck.cu from the host's side. */
#ifndef NB_TARGETS_CUDA_KERNELS_FUSED_BOTTLENECK_H
#define NB_TARGETS_CUDA_KERNELS_FUSED_BOTTLENECK_H

#include "targets/cuda/kernels/fused/chain_parts.h"

/* Pairs are the height, then the width. */
typedef struct nb_bottleneck {
    nb_product expansion, projection;
    const nb_step *depthwise;
    int filter[2], stride[2], dilation[2];
    int most_input[2]; /* of any image of the profile */
} nb_bottleneck;

/* bottleneck_tile.cuh says what each is. */
typedef struct nb_bottleneck_tiling {
    /* What a spec says. */
    int threads, tile[2], patch[2], groups, stages, split;

    /* What follows from that. */
    int inside[2], expand_blocks, wide_pitch, apart, warps_m, warps_n, blocks_at_once;
    size_t shared;
} nb_bottleneck_tiling;

/* Appends the specs of the tilings that are likeliest to be fast. */
nb_status nb_bottleneck_propose(const nb_cuda_device *device, const nb_problem *problem,
                                const nb_bottleneck *bottleneck, nb_specs *specs);

/* False if the spec is no tiling that the kernel and the device can do. */
bool nb_bottleneck_parse(const nb_cuda_device *device, const nb_bottleneck *bottleneck,
                         const char *spec, nb_bottleneck_tiling *tiling);

#endif
