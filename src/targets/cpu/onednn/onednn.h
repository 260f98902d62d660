/* What the files behind the oneDNN tactic share. */
#ifndef NB_TARGETS_CPU_ONEDNN_ONEDNN_H
#define NB_TARGETS_CPU_ONEDNN_ONEDNN_H

#include "targets/cpu/cpu.h"
#include "targets/cpu/onednn/adapter.h"
#include <pthread.h>

/* The weights of one shape, type and layout, by their address, each packed into another layout. */
typedef struct nb_packing nb_packing;

/* A device's share of the library. */
typedef struct nb_onednn {
    nb_onednn_engine engine;
    pthread_rwlock_t lock; /* held while a packing's weights are looked up or added */
    nb_packing *packings;
    /* For each function, and at NB_NO_OPCODE the leaky ReLU: 1 if it has passed its trial, -1 if it
     * has failed, and 0 before that. */
    int8_t verdicts[NB_OPCODE_END];
} nb_onednn;

nb_status nb_onednn_open(nb_cpu_device *device);

/* ---- Calls ---- */

/* A view at these sizes, without its offset. */
nb_onednn_tensor nb_onednn_tensor_of(const nb_view *view, const nb_sizes *sizes);

static inline int64_t nb_onednn_volume(const nb_view *view, const nb_sizes *sizes) {
    return nb_dims_volume(nb_shape_evaluate(sizes, &view->shape));
}

/* The call that writes a float32 step's sums to `result` at these sizes. A convolution's images are
 * dense and channels-last. With `as_convolution`, a matmul of one dense matrix by another is posed
 * as a 1x1 convolution. */
nb_status nb_onednn_describe(const nb_step *step, const nb_view *result, const nb_sizes *sizes,
                             bool as_convolution, nb_onednn_call *call);

/* ---- Post-ops ---- */

/* The start of a step's epilogue, as far as oneDNN gives what the generated form gives. */
typedef struct nb_post_ops {
    nb_view bias; /* of rank 1, or absent */
    int count;
    nb_onednn_post_op items[NB_MAX_POST_OPS];
    nb_view operands[NB_MAX_POST_OPS]; /* a sum's, or the float32 one of a binary operation */
    int values[NB_MAX_POST_OPS + 1];   /* the instruction that the bias and so many of them give */
} nb_post_ops;

/* Only while the engine is being made. `is_dense` says whether oneDNN's result is. */
nb_status nb_find_post_ops(nb_onednn *onednn, const nb_step *step, bool is_dense,
                           nb_post_ops *found);

/* Whether all that follows `instruction` in the epilogue is to bound it and store that, once. */
bool nb_epilogue_only_bounds(const nb_step *step, int instruction, float *low, float *high);

/* Whether a function or a leaky ReLU gives on this machine what the interpreter gives, for NaNs,
 * infinities and numbers of every size. The first call for each tries it. */
nb_status nb_onednn_is_faithful(nb_onednn *onednn, const nb_onednn_post_op *op, bool *is_faithful);

/* ---- Images. Each region copies a convolution's to a dense, channels-last view. ---- */

/* As much of the padded image as the windows reach. */
nb_status nb_padding_region(const nb_step *step, const nb_view *padded, nb_region *region);

/* Each window as the channels of one point, tap after tap. */
nb_status nb_unfolding_region(const nb_step *step, const nb_view *rows, nb_region *region);

/* ---- Packed weights ---- */

/* Finds or adds the packing from `source` to the layout that `reader` wants. Only while the engine
 * is being made. */
nb_status nb_packing_acquire(nb_onednn *onednn, nb_type type, const nb_onednn_tensor *source,
                             const nb_onednn_method *reader, nb_packing **packing);
void nb_packing_release(nb_packing *packing);

typedef nb_status (*nb_packer)(const void *state, void *packed);

/* The packed form of the weights at `address`, which `pack` writes if no call did before. It may be
 * called from several threads at once. */
nb_status nb_packing_find(nb_packing *packing, const void *address, nb_packer pack,
                          const void *state, void **packed);

/* On aarch64, oneDNN 2's kernels for SVE accept a hard swish and leave it out, while its trial
 * runs on another kernel and passes. So there the interpreter does all that follows the bias. */
#ifdef __x86_64__
enum { NB_TRUSTS_POST_OPS = true };
#else
enum { NB_TRUSTS_POST_OPS = false };
#endif

#endif
