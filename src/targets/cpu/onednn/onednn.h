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
} nb_onednn;

nb_status nb_onednn_open(nb_cpu_device *device);

/* ---- Calls ---- */

/* A view at these sizes, without its offset. */
nb_onednn_tensor nb_onednn_tensor_of(const nb_view *view, const nb_sizes *sizes);

/* The call that does a float32 step at these sizes. With `as_convolution`, a matmul of one dense
 * matrix by another is posed as a 1x1 convolution. */
nb_status nb_onednn_describe(const nb_step *step, const nb_sizes *sizes, bool as_convolution,
                             nb_onednn_call *call);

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

#endif
