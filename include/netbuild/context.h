/* Running an engine. Include netbuild.h.
 *
 * A context holds what changes between runs: a profile, shapes, addresses, and the memory for
 * intermediate tensors. It belongs to one thread at a time, and its runs happen one after another.
 * For runs that overlap, make a context for each. */
#ifndef NETBUILD_CONTEXT_H
#define NETBUILD_CONTEXT_H

#include "arrays.h"

typedef struct nb_context_options {
    int32_t profile; /* the one to start with */
    bool no_graphs; /* on CUDA, launch each step by itself, for tools that cannot see into graphs */
    bool user_memory; /* allocate no scratch memory: nb_context_set_device_memory gives it */
    /* Wait for every step, and fail with NB_ERROR_WRONG_RESULT at the first that turns finite
     * values into NaN or infinity. The message names its layers. Such a run refuses a capture. */
    bool check_finite;
    uint64_t reserved[15];
    /* The sizes of its caches, up to 4096 each; see nb_context_get_cache_counts. */
    int32_t cached_shapes;    /* default: 32. At least 3 are kept where data decides an extent. */
    int32_t cached_addresses; /* for each of those; default: 8 */
} nb_context_options;

/* Allocates the scratch memory, unless the caller supplies it. The context keeps the engine alive.
 */
NB_API nb_status nb_context_create(nb_engine *engine, const nb_context_options *options,
                                   nb_context **context);

/* Waits for the context's runs to end. */
NB_API void nb_context_destroy(nb_context *context);

/* Changes to another profile. Input shapes and values have to be set again; addresses stay. */
NB_API nb_status nb_context_set_profile(nb_context *context, int32_t profile);

/* Needed for each input whose shape the profile leaves open. */
NB_API nb_status nb_context_set_input_shape(nb_context *context, const char *name, nb_dims shape);

/* Copies the values of an input that decides a shape, or chooses a branch. The latter may have an
 * address instead, whichever was given last. A run on a GPU then waits to read it, and until that
 * run the extents that follow from it are like those that data decides.
 *
 * An input that only the other branch reads needs no shape and no address. */
NB_API nb_status nb_context_set_input_values(nb_context *context, const char *name,
                                             const int64_t *values, size_t count);

/* The shape of an input or output. For an output, all input shapes have to be set. An extent that
 * data decides is that of the latest run, or -1 if there was none since a shape changed. Likewise,
 * one that a state decides is that of the latest run, until a shape or a state is set, or the next
 * run is prepared or asked for the room of such an output. */
NB_API nb_status nb_context_get_tensor_shape(nb_context *context, const char *name, nb_dims *shape);

/* Likewise, with each extent that data decides at its upper bound for the current input shapes.
 * The address of such an output needs room for this shape. A run fills it from the start, with no
 * gaps. An extent with no bound is -1, and that output needs an allocator instead. */
NB_API nb_status nb_context_get_max_shape(nb_context *context, const char *name, nb_dims *shape);

/* The bytes of that shape: the room that the tensor's address needs. It fails if there is no bound.
 */
NB_API nb_status nb_context_get_tensor_size(nb_context *context, const char *name, size_t *size);

/* Needed for each input and output that has elements. An output must not overlap another tensor,
 * but it may have the very address of the input that it `updates`; see nb_io_info. The engine
 * writes to no other input. */
NB_API nb_status nb_context_set_tensor_address(nb_context *context, const char *name,
                                               const void *address);

/* Returns room for `size` bytes of an output, where the run's other addresses lie, or NULL to fail
 * the run. The memory stays the caller's. It must not call the context. */
typedef void *(*nb_output_allocator)(void *user, const char *name, size_t size);

/* Takes the place of an output's address, until another is set or `allocator` is NULL. Each run
 * calls it once, on the caller's thread, when the size is known; not at all if that is 0. */
NB_API nb_status nb_context_set_output_allocator(nb_context *context, const char *name,
                                                 nb_output_allocator allocator, void *user);

/* An allocator of host memory, for a `user` that is an nb_array from nb_array_create. It replaces
 * the array's data; set its shape from nb_context_get_tensor_shape after the run. */
NB_API void *nb_allocate_in_array(void *user, const char *name, size_t size);

/* Tensors whose sizes come from data with no bound, or one of 2^31 elements or more, get their
 * memory during a run, and the context keeps it for later ones, also with `user_memory`. A run
 * fails with NB_ERROR_OUT_OF_MEMORY before those and such outputs would together take more than
 * `bytes`: 4 GiB by default. The call waits for the context's runs, and frees what was kept. */
NB_API nb_status nb_context_set_memory_limit(nb_context *context, size_t bytes);

/* A run fails with NB_ERROR_CANCELLED when one of its loops would go on for more than `count`
 * iterations. That includes the time steps of a recurrent layer. 0, the default, is no limit. */
NB_API nb_status nb_context_set_iteration_limit(nb_context *context, int64_t count);

/* Lends scratch memory to a context that was made with `user_memory`, for its next runs. It lies in
 * the target's own memory, starts at a multiple of NB_MEMORY_ALIGNMENT, and has at least
 * nb_engine_profile_memory_size bytes. Nothing in it has to last from one run to the next, so
 * contexts of any engines may share it if their runs never overlap, as on one stream. NULL takes it
 * back; runs that are in flight still use it. */
NB_API nb_status nb_context_set_device_memory(nb_context *context, void *memory, size_t size);

/* On CUDA, each run records `event` on its stream after the last step that reads an input, so that
 * the inputs can be refilled while the rest runs. Under a capture, each launch of the caller's
 * graph records it. It has to belong to the engine's GPU. NULL, the default, records none. */
NB_API nb_status nb_context_set_input_consumed_event(nb_context *context, nb_event event);

/* Starts the values of the engine's random layers anew, from this seed. A new context has the seed
 * 0, so contexts that are to draw different values need different seeds. It waits for the context's
 * runs, unless there is no such layer. For a graph that you have captured, wait for its launches
 * first. */
NB_API nb_status nb_context_set_seed(nb_context *context, uint64_t seed);

/* Does the host's work for the current shapes ahead of their first run. On CUDA, once every tensor
 * has its address and none an allocator, that includes recording the run's graph for those
 * addresses. Nothing runs, and no tensor is read or written. */
NB_API nb_status nb_context_prepare(nb_context *context);

/* Enqueues one inference on `stream`, with addresses in the target's own memory, and returns.
 * Shapes, addresses and the stream may change at once for the next call: a run on another stream
 * waits for the one before it. While the caller is capturing `stream`, the steps go into that
 * capture; the caller then keeps the graph's launches apart from the context's other runs.
 *
 * `stream` belongs to the engine's GPU, whichever is the thread's current one. After one run with
 * the same shapes and addresses, the call allocates nothing and waits for nothing.
 *
 * Where data decides an extent, the call waits for the GPU to find it, and so refuses a capture.
 *
 * On the CPU target `stream` has to be NULL, and the call returns when the outputs are written. */
NB_API nb_status nb_context_execute_async(nb_context *context, nb_stream stream);

/* Waits for the context's runs, and fails with NB_ERROR_INVALID_ARGUMENT if one of them has met an
 * index or a length out of range. The message has the layer, the value and the range. A run that
 * waits reports that itself. Otherwise, if this call does not, the first run to be started after it
 * was met fails with it instead. Either way it is reported once. For a graph that you have
 * captured, wait for its launches first. */
NB_API nb_status nb_context_synchronize(nb_context *context);

/* Runs one inference, with the addresses of nb_context_execute_async, and waits for it. The inputs
 * have to be there already. Each step is repeated and timed alone. The JSON gives its time, share,
 * bandwidth, arithmetic rate, tactic and layers; release it with nb_free. States stay
 * as they were, and so do the values that random layers draw next. */
NB_API nb_status nb_context_time_steps(nb_context *context, char **json);

/* Runs one inference with addresses in host memory, on any target, and waits for the outputs. */
NB_API nb_status nb_context_execute_host(nb_context *context);

/* ---- The caches ---- */

/* A context keeps its work for the latest sets of input shapes, and on CUDA a graph for each of the
 * latest sets of addresses at those shapes. A miss does that work anew. If the cache is full, it
 * evicts the entry that was used longest ago, so evictions that go on show a cache that is too
 * small. Each extent that data decides takes a further entry of shapes. A decoder's lengths that
 * grow update their entry, and count as neither. */
typedef struct nb_cache_counts {
    uint64_t shape_misses, shape_evictions;
    uint64_t address_misses, address_evictions; /* 0 on the CPU */
    uint64_t reserved[12];
} nb_cache_counts;

/* Since the context was made. */
NB_API nb_status nb_context_get_cache_counts(const nb_context *context, nb_cache_counts *counts);

/* ---- Looking inside a run ---- */

/* A tensor that a step has just stored. All of it is valid only until the observer returns. */
typedef struct nb_observation {
    int32_t step;   /* its position among the steps of nb_engine_describe */
    int32_t result; /* 0, but for the further results of a step that has several */
    const char *operation;
    const char *tactic;
    const char *const *layers; /* the names of those that were fused into the step, in order */
    int32_t layer_count;
    const char *name; /* an output's, or one given by nb_tensor_add_name or by ONNX; else NULL */
    nb_array values;  /* on the host, row-major, as stored: a compact type's bits are uint8 */
    uint64_t reserved[8];
} nb_observation;

/* Called on the thread of the run. Return false to end the run with NB_ERROR_CANCELLED. It must not
 * call the context. */
typedef bool (*nb_observer)(void *user, const nb_observation *tensor);

/* Until `observer` is NULL again, each run waits for every step and shows what it has stored: in a
 * loop once for each iteration, and never a tensor with no elements. The steps, their tactics and
 * the results are those of any other run. Such a run is slow, and refuses a capture. */
NB_API nb_status nb_context_set_observer(nb_context *context, nb_observer observer, void *user);

#endif
