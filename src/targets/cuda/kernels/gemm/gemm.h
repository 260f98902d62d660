/* gemm.cu from the host's side: its problems, and its tilings. */
#ifndef NB_TARGETS_CUDA_KERNELS_GEMM_GEMM_H
#define NB_TARGETS_CUDA_KERNELS_GEMM_GEMM_H

#include "targets/cuda/codegen/render_epilogue.h"
#include "targets/cuda/kernels/gemm/row_norm.h"

extern const char nb_source_gemm_tiling[], nb_source_gemm_loads[], nb_source_gemm_products[],
    nb_source_gemm_finish[], nb_source_gemm_parts[], nb_source_gemm_total[],
    nb_source_gemm_further[], nb_source_gemm_norm[], nb_source_gemm_codes[];

#define NB_GEMM_FORM ((nb_epilogue_form){.lanes = 8, .has_groups = true})

/* ---- gemm_problem.c ---- */

/* A second pair of factors, whose products go into the same sums. */
typedef struct nb_gemm_further {
    const nb_step *step; /* that has them as its x and w */
    int64_t k;           /* 0 if there are none */
    nb_expr w_row;
    nb_expr height, width, x_strides[3]; /* along M as [images, height, width] */
} nb_gemm_further;

/* A matmul or convolution as [batch, M, K] by [batch, N, K]. A convolution's groups are its batch.
 * Strides are in elements. */
typedef struct nb_gemm {
    bool windowed;
    nb_expr batch, m;
    int64_t n, k, channels; /* K is taps times input channels */
    nb_expr x_row, x_batch, w_row, w_batch;
    nb_type type;  /* of x and w */
    int size;      /* of that type */
    int code_bits; /* unless 0, w is bytes of such codes, which the kernel decodes to that type */
    int access;    /* the bytes of x or w that are known to be aligned and contiguous, up to 16 */
    int staged_words; /* of shared memory for the epilogue's weights, for each eight along N */
    /* The rest is for chains. */
    nb_gemm_further further;
    const nb_row_norm *norm_before, *norm_after; /* at most one of them */
} nb_gemm;

/* With a norm before it: the words that its packed weights take, ahead of their vectors. */
static inline int64_t nb_gemm_packed_words(const nb_gemm *gemm) {
    return gemm->n * gemm->k * gemm->size / 4;
}

/* False if the kernel cannot do the step on this device. */
bool nb_step_as_gemm(const nb_cuda_device *device, const nb_step *step, nb_gemm *gemm);

/* What may differ from run to run. Neither is less than 1. */
typedef struct nb_gemm_size {
    int64_t batch, m;
} nb_gemm_size;

static inline nb_gemm_size nb_gemm_size_at(const nb_gemm *gemm, const nb_sizes *sizes) {
    return (nb_gemm_size){nb_larger(nb_evaluate(sizes, gemm->batch), 1),
                          nb_larger(nb_evaluate(sizes, gemm->m), 1)};
}

/* The size that a spec is for: `opt`'s, unless that has so few rows that the step is left out. */
static inline nb_gemm_size nb_gemm_usual_size(const nb_gemm *gemm, const nb_problem *problem) {
    enum { SHORT_PROMPT = 32 };
    nb_gemm_size size = nb_gemm_size_at(gemm, problem->opt);
    if (nb_evaluate(problem->opt, problem->step->idle_if))
        size.m = nb_smaller(SHORT_PROMPT, nb_expr_high(problem->step->pool, gemm->m));
    return size;
}

static inline int64_t nb_gemm_rows(nb_gemm_size size) {
    return size.batch * size.m;
}

/* ---- gemm_tilings.c ---- */

typedef struct nb_gemm_tiling {
    int m, n;
    int warps_m, warps_n;
    int stages, split;
    bool warpgroups;
    /* These follow from the device, and are not in a spec. */
    bool through_registers;
    bool
        stores_parts; /* a split with no cluster: its sums go to the workspace, for gemm_total.cu */
} nb_gemm_tiling;

static inline bool nb_gemm_is_clustered(const nb_gemm_tiling *tiling) {
    return tiling->split > 1 && !tiling->stores_parts;
}

size_t nb_gemm_shared_bytes(const nb_gemm *gemm, const nb_gemm_tiling *tiling);

/* The workspace that it needs. */
size_t nb_gemm_part_bytes(const nb_gemm *gemm, nb_gemm_size size, const nb_gemm_tiling *tiling);

/* How many blocks fit one multiprocessor's registers. */
int nb_gemm_blocks_at_once(const nb_gemm_tiling *tiling);

/* A rough estimate of its time. */
double nb_gemm_cycles(const nb_cuda_device *device, const nb_gemm *gemm, nb_gemm_size size,
                      const nb_gemm_tiling *tiling);

typedef struct nb_gemm_limits {
    size_t workspace;
    bool is_checked; /* the tuner will compare the results */
} nb_gemm_limits;

/* Gives up to `most` tilings, the likeliest to be fast first, and returns how many. */
size_t nb_gemm_rank(const nb_cuda_device *device, const nb_gemm *gemm, nb_gemm_size size,
                    nb_gemm_limits limits, nb_gemm_tiling *tilings, size_t most);

/* Appends the specs of those for `opt`. */
nb_status nb_gemm_propose(const nb_cuda_device *device, const nb_problem *problem,
                          const nb_gemm *gemm, nb_specs *specs);

/* "gemm rows=64 columns=64 down=4 across=1 stages=3 split=2 wgmma=1" */
nb_label nb_gemm_spec(const nb_gemm_tiling *tiling);

/* False if the spec is no tiling that the kernel and the device can do. */
bool nb_gemm_parse(const nb_cuda_device *device, const nb_gemm *gemm, const char *spec,
                   nb_gemm_tiling *tiling);

/* ---- gemm_source.c. Release a call after a failure as well. ---- */

nb_status nb_gemm_call(nb_cuda_device *device, const nb_step *step, const nb_gemm *gemm,
                       const nb_gemm_tiling *tiling, nb_kernel_call *call);

/* What follows that, where the tiling stores parts. */
nb_status nb_gemm_total_call(nb_cuda_device *device, const nb_step *step, const nb_gemm *gemm,
                             int split, nb_kernel_call *call);

/* ---- Chains: gemm_shortcut.c and gemm_norm.c. These are as a family's functions. ---- */

nb_status nb_gemm_propose_with_shortcut(nb_cuda_device *device, const nb_problem *problem,
                                        nb_specs *specs);
nb_status nb_gemm_make_with_shortcut(nb_cuda_device *device, const nb_problem *problem,
                                     const char *spec, nb_tactic **tactic);
nb_status nb_gemm_propose_with_norm(nb_cuda_device *device, const nb_problem *problem,
                                    nb_specs *specs);
nb_status nb_gemm_make_with_norm(nb_cuda_device *device, const nb_problem *problem,
                                 const char *spec, nb_tactic **tactic);

#endif
