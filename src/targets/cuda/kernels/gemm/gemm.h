/* gemm.cu from the host's side: its problems, and its tilings. */
#ifndef NB_TARGETS_CUDA_KERNELS_GEMM_GEMM_H
#define NB_TARGETS_CUDA_KERNELS_GEMM_GEMM_H

#include "targets/cuda/codegen/render_epilogue.h"

extern const char nb_source_gemm_tiling[], nb_source_gemm_loads[], nb_source_gemm_products[],
    nb_source_gemm_finish[];

/* A matmul or convolution as [batch, M, K] by [batch, N, K]. A convolution's groups are its batch.
 * Strides are in elements. */
typedef struct nb_gemm {
    bool windowed;
    nb_expr batch, m;
    int64_t n, k, channels; /* K is taps times input channels */
    nb_expr x_row, x_batch, w_row, w_batch;
    nb_type type; /* of x and w */
    int size;     /* of that type */
    int access;   /* the bytes of x or w that are known to be aligned and contiguous, up to 16 */
    int staged_words; /* of shared memory for the epilogue's weights, for each eight along N */
} nb_gemm;

typedef struct nb_gemm_tiling {
    int m, n;
    int warps_m, warps_n;
    int stages, split;
    bool warpgroups;
} nb_gemm_tiling;

/* The slices of 128 bytes along K that one block multiplies. */
static inline int64_t nb_gemm_slices(const nb_gemm *gemm, int split) {
    return nb_divide_up(nb_divide_up(gemm->k * gemm->size, 128), split);
}

size_t nb_gemm_shared_bytes(const nb_gemm *gemm, const nb_gemm_tiling *tiling);

/* How many blocks fit one multiprocessor's registers. */
int nb_gemm_blocks_at_once(const nb_gemm_tiling *tiling);

/* Appends the specs of the tilings that are likeliest to be fast. */
nb_status nb_gemm_propose(const nb_cuda_device *device, const nb_problem *problem,
                          const nb_gemm *gemm, nb_specs *specs);

/* False if the spec is no tiling that the kernel and the device can do. */
bool nb_gemm_parse(const nb_cuda_device *device, const nb_gemm *gemm, const char *spec,
                   nb_gemm_tiling *tiling);

#endif
