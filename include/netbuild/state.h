/* State: tensors that a context keeps from one run to the next. Include netbuild.h.
 *
 * A state is an output that feeds an input, such as a decoder's cache or a stream's hidden values.
 * It goes by the name of either. Neither is among the engine's inputs and outputs any more, and
 * neither takes a shape or an address. Each context has states of its own, which all profiles
 * share. A call or a run that is refused leaves them as they were. A run that fails once it has
 * started, as on an index out of range, may have changed them: reset or write them then. */
#ifndef NETBUILD_STATE_H
#define NETBUILD_STATE_H

#include "base.h"

/* Has an output that was marked feed an input. Each name may have one `*`, which stands for the
 * same text in both: every output that matches then needs its input. The two have one type and
 * rank, and the profiles give the input's range as usual. */
NB_API nb_status nb_network_declare_state(nb_network *network, const char *output,
                                          const char *input);

typedef struct nb_state_info {
    const char *input, *output;    /* these live as long as the engine */
    nb_type type;                  /* the network's, in which it is read and written */
    nb_type storage_type;          /* 16 bits where the engine's products would round it anyway */
    nb_dims capacity;              /* the profiles' maximum, or more if a run at `opt` needs it */
    int32_t growing_axis;          /* the one axis whose extent a run changes, or -1 */
    bool is_updated_in_place;      /* a run writes only what is new, in every profile */
    const char *const *axis_names; /* of the input, as in nb_io_info */
    uint64_t reserved[7];
} nb_state_info;

/* In the order of their inputs. */
NB_API int32_t nb_engine_state_count(const nb_engine *engine);
NB_API nb_status nb_engine_get_state_info(const nb_engine *engine, int32_t index,
                                          nb_state_info *info);

/* Makes a state, or with NULL all of them, as it is in a new context: zeros, with the extents that
 * the next run's other inputs demand, and else the profile's least. It waits only in a context that
 * the caller has captured, whose graph has to have ended by then. */
NB_API nb_status nb_context_reset_state(nb_context *context, const char *name);

/* Waits for the context's runs, and copies a state to `size` bytes of host memory, row-major.
 * nb_context_get_tensor_shape gives its shape, under the name of its input. */
NB_API nb_status nb_context_read_state(nb_context *context, const char *name, void *data,
                                       size_t size);

/* Likewise, from host memory. NULL gives zeros of this shape. */
NB_API nb_status nb_context_write_state(nb_context *context, const char *name, nb_dims shape,
                                        const void *data);

/* Keeps the first `length` positions along the growing axis of a state, or with NULL of all that
 * have one. It moves nothing, and does not wait. */
NB_API nb_status nb_context_truncate_state(nb_context *context, const char *name, int64_t length);

/* Item i along `axis` of a state, or with NULL of all, becomes what item order[i] was, and that
 * axis gets `count` items. `order` is host memory, and is free on return. The copies are enqueued
 * on `stream` as a run is; on the CPU that has to be NULL. They cannot be captured. */
NB_API nb_status nb_context_reorder_state(nb_context *context, const char *name, int32_t axis,
                                          const int64_t *order, size_t count, nb_stream stream);

#endif
