/* fused_gemm.cu from the host's side: a product whose rows the same kernel computes, by a
 * depthwise convolution or by a region. */
#ifndef NB_TARGETS_CUDA_KERNELS_FUSED_FUSED_GEMM_H
#define NB_TARGETS_CUDA_KERNELS_FUSED_FUSED_GEMM_H

#include "targets/cuda/kernels/conv/depthwise.h"
#include "targets/cuda/kernels/fused/chain_parts.h"

extern const char nb_source_fused_gemm[], nb_source_fused_depthwise[], nb_source_fused_rows[];

typedef struct nb_fused_gemm {
    const nb_step *producer;
    nb_product product;
} nb_fused_gemm;

/* An item is a row, or a depthwise convolution's patch of them. A team of threads computes one. */
typedef struct nb_fused_tiling {
    /* What a spec says. */
    int threads, passes; /* of a block; the items of each team */
    int n;
    nb_patch patch;

    /* What follows from that. */
    int team, items, m;
    int warps_m, warps_n, warps_k;
    int blocks_at_once;
    size_t shared;
} nb_fused_tiling;

/* What one item asks of each thread of its team, as an estimate. */
typedef struct nb_item_cost {
    int64_t team, registers, instructions;
    int64_t bytes; /* that the whole team loads */
} nb_item_cost;

/* ---- fused_tilings.c ---- */

/* Appends the specs of the tilings that are likeliest to be fast. */
nb_status nb_fused_propose(const nb_cuda_device *device, const nb_problem *problem,
                           const nb_fused_gemm *gemm, nb_specs *specs);

/* False if the spec is no tiling that the kernel and the device can do. */
bool nb_fused_parse(const nb_cuda_device *device, const nb_fused_gemm *gemm, const char *spec,
                    nb_fused_tiling *tiling);

/* The blocks along M. */
nb_expr nb_fused_m_tiles(const nb_fused_gemm *gemm, const nb_fused_tiling *tiling);

/* ---- fused_rows.c: a region as the producer ---- */

bool nb_rows_apply(const nb_fused_gemm *gemm);
nb_item_cost nb_rows_cost(const nb_fused_gemm *gemm, int threads, int passes);

/* Renders the region as the Row of fused_rows.cuh, for teams of so many threads. */
void nb_rows_define_row(nb_kernel_source *source, const nb_fused_gemm *gemm, int team);

/* Likewise, and appends fused_rows.cuh. */
void nb_rows_define(nb_kernel_source *source, const nb_fused_gemm *gemm,
                    const nb_fused_tiling *tiling);

#endif
