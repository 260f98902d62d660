/* gemv.cu from the host's side: its problems, and its tilings. */
#ifndef NB_TARGETS_CUDA_KERNELS_GEMV_GEMV_H
#define NB_TARGETS_CUDA_KERNELS_GEMV_GEMV_H

#include "targets/cuda/codegen/codes.h"
#include "targets/cuda/kernels/fused/fused_gemm.h"

/* The rows of x that one block can take: the N of mma.sync. */
enum { NB_GEMV_ROWS = 8 };

/* ---- gemv_problem.c ---- */

/* A matmul by constant weights, or a chain of one with a norm before it, a gate after it, or both.
 * A gate is a second such matmul of the same x, whose epilogue reads the first one's result; or a
 * region that joins the two halves of that result, element by element. */
typedef struct nb_gemv {
    const nb_step *norm, *first, *gate; /* the first and the last may be NULL */
    nb_expr m;
    int64_t k, n;  /* of the sums, and of the result */
    int bits;      /* of a weight */
    int64_t pitch; /* the bytes from one channel of the weights to the next */
    int size;      /* of an element of x */
    bool uses_mma;
    bool has_many_rows; /* enough to fill the GPU; it matters only to what is proposed */
} nb_gemv;

/* False if the kernel cannot do the step. */
bool nb_step_as_gemv(const nb_cuda_device *device, const nb_step *step, nb_gemv *gemv);

/* The epilogue over [1, m, n], which has two accumulators if there is a gate. False if there is no
 * such epilogue. Release it either way. */
bool nb_gemv_epilogue(const nb_gemv *gemv, nb_region *epilogue);

/* The norm, as fused_rows.c takes it. */
static inline nb_fused_gemm nb_gemv_norm(const nb_gemv *gemv) {
    return (nb_fused_gemm){gemv->norm, {gemv->first, gemv->m, gemv->k, gemv->n, gemv->size}};
}

/* ---- gemv_tilings.c ---- */

typedef struct nb_gemv_tiling {
    /* What a spec says. */
    int channels; /* of a tile */
    int warps, stages;
    int blocks; /* for each multiprocessor */

    int rows;
} nb_gemv_tiling;

/* A line's scales or zero points in a stage; see gemv_loads.cuh. */
typedef struct nb_gemv_window {
    int alignment, bytes;
} nb_gemv_window;

/* What follows from a tiling. The names are those of the kernel's parameters. */
typedef struct nb_gemv_layout {
    int64_t tiles, blocks, group;
    nb_gemv_window scales, zero_points;
    int64_t stage_bytes, x_pitch;
    int team, trips;
    size_t shared;
} nb_gemv_layout;

nb_gemv_layout nb_gemv_lay_out(const nb_cuda_device *device, const nb_gemv *gemv,
                               const nb_gemv_tiling *tiling);

/* The tiling for up to `rows` rows at a time: as many as shared memory has room for, with fewer
 * stages if need be. False if not even one row fits. */
bool nb_gemv_fit(const nb_cuda_device *device, const nb_gemv *gemv, int64_t rows,
                 nb_gemv_tiling *tiling);

/* Up to how many rows it is quicker than a kernel for many; 0 if it is for none. */
int64_t nb_gemv_most_rows(const nb_cuda_device *device, const nb_gemv *gemv);

/* Appends "gemv channels=16 warps=8 stages=3 blocks=2" and the like, the likeliest first. */
nb_status nb_gemv_propose(const nb_cuda_device *device, const nb_gemv *gemv, int level,
                          nb_specs *specs);

/* False if the spec is no tiling. It has no rows yet. */
bool nb_gemv_parse(const nb_gemv *gemv, const char *spec, nb_gemv_tiling *tiling);

/* ---- gemv_source.c. Release the call after a failure as well. ---- */

nb_status nb_gemv_call(nb_cuda_device *device, const nb_step *step, const nb_gemv *gemv,
                       const nb_gemv_tiling *tiling, nb_kernel_call *call);

/* ---- gemv.c ---- */

/* The target's `chain_pays`. */
nb_expr nb_gemv_pays(const nb_device *device, const nb_step *chain, const nb_sizes *opt);

#endif
