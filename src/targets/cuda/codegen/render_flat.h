/* A region that runs inside a product's kernel, over the axes (batch, m, n).
 *
 * A thread has LANES neighbours along n, from a multiple of LANES on. Its loads are apart from its
 * arithmetic, so that the kernel can start them when it suits. These are written for it:
 *
 *     Weights     the loads of constants that are the same for all m
 *     Operands    all other loads
 *     WEIGHT_WORDS, OPERAND_WORDS                 the registers that those take
 *     LOADS_ONLY_CONSTANTS                        whether it could run before the wait for inputs
 *     Weights load_weights(arguments, batch, n)   may come before that wait
 *     void prepare(Weights &)                     has to follow, and waits for them if PREPARES
 *     Operands load_operands(arguments, batch, m, n)
 *
 * The m and the first n that a function is given have to exist. It sees to the other lanes. */
#ifndef NB_TARGETS_CUDA_CODEGEN_RENDER_FLAT_H
#define NB_TARGETS_CUDA_CODEGEN_RENDER_FLAT_H

#include "targets/cuda/codegen/render.h"

enum { NB_FLAT_BATCH, NB_FLAT_M, NB_FLAT_N, NB_FLAT_AXES };

/* Which of a region's axes become which. All others become m, in their order. */
typedef struct nb_flattening {
    int batch_axis; /* or -1 */
    int n_axis;
    int64_t groups; /* if there is no batch axis, the n axis is this many batches */
} nb_flattening;

/* For a region that can be spliced. Afterwards all its axes are outer, or all but n. Running out of
 * memory sticks to the pool. */
void nb_region_flatten(nb_region *region, nb_flattening how, bool n_is_inner);

/* nb_source_begin, and then epilogue.cuh. */
nb_kernel_source nb_flat_source_begin(const nb_step *step, nb_kernel_call *call);

/* `source` may be NULL for nb_flat_measure. Release it with nb_flat_renderer_release. */
nb_renderer nb_flat_renderer(nb_kernel_source *source, const nb_step *step, const nb_region *region,
                             int lanes);
void nb_flat_renderer_release(nb_renderer *r);

typedef struct nb_flat_needs {
    int weight_words, operand_words;
    bool prepares;
} nb_flat_needs;

nb_flat_needs nb_flat_measure(nb_renderer *r);

/* Writes all that is listed above. */
void nb_flat_render_loads(nb_renderer *r);

/* Opens a scope, in which the axes are declared from these texts. Closing it forgets its names. */
void nb_flat_open(nb_renderer *r, const char *batch, const char *m, const char *n);
void nb_flat_close(nb_renderer *r);

/* nb_render_instruction, but loads come from `weights` and `operands`. If the schedule has trips,
 * those are arrays over them. */
void nb_flat_render_instruction(nb_renderer *r, int instruction);

#endif
