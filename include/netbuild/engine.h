/* A built network. Include netbuild.h.
 *
 * An engine never changes, so any number of threads may use it at once. It lives until it and all
 * its contexts are destroyed. */
#ifndef NETBUILD_ENGINE_H
#define NETBUILD_ENGINE_H

#include "base.h"

/* Gives up the caller's hold on the engine. Its contexts and refitters keep it alive. */
NB_API void nb_engine_destroy(nb_engine *engine);

/* ---- Saving and loading ---- */

/* Replaces the file in one step: after a failure or a kill, an earlier file is still whole. A link
 * is followed. A device, a pipe or a descriptor such as /dev/stdout is written to directly. */
NB_API nb_status nb_engine_save(const nb_engine *engine, const char *path);

/* Gives the bytes that nb_engine_save would write. Release them with nb_free. */
NB_API nb_status nb_engine_serialize(const nb_engine *engine, void **data, size_t *size);

typedef struct nb_load_options {
    nb_target target; /* default: the one that the engine was built for */
    bool use_device;  /* load on `device` rather than on the current GPU */
    int32_t device;
    int32_t threads;   /* of the CPU target; default: one for each core */
    bool strict;       /* refuse another target, and tactics other than the saved ones */
    bool ignore_code;  /* compile the kernels rather than trust the machine code in the file */
    bool inspect_only; /* touch no device: the engine can be described, but has no contexts */
    uint64_t reserved[14];
    /* For this engine, its contexts and its refits, in place of nb_set_device_allocator's. It is
     * copied, and its `user` has to outlive them. The CPU target does not use it. */
    const nb_device_allocator *allocator;
    /* Map the file rather than copy it, so that processes share its pages. Then replace it
     * only by renaming, as nb_engine_save does: a write into it changes results, or raises SIGBUS.
     */
    bool map_file;
} nb_load_options;

/* On the GPU model and library versions that it was built with, an engine loads with its tactics,
 * and under the same release of netbuild with no compiling. Elsewhere it takes each step's
 * likeliest tactic, and logs a warning; see nb_builder_retune. The file is not needed after the
 * call. */
NB_API nb_status nb_engine_load(const char *path, const nb_load_options *options,
                                nb_engine **engine);

/* The same from memory, which is copied. */
NB_API nb_status nb_engine_deserialize(const void *data, size_t size,
                                       const nb_load_options *options, nb_engine **engine);

/* Memory that is lent to an engine starts at a multiple of this, as nb_engine_serialize's does. */
#define NB_ENGINE_ALIGNMENT 64

/* The same with no copy. Borrows `data`, which is only read, and has to stay unchanged until
 * `release(user)` is called: once, on any thread, when neither the engine nor a refit of it needs
 * the bytes, or at once if this call fails. `release` may be NULL. */
NB_API nb_status nb_engine_deserialize_lent(const void *data, size_t size,
                                            void (*release)(void *user), void *user,
                                            const nb_load_options *options, nb_engine **engine);

/* ---- Inputs and outputs ---- */

typedef struct nb_io_info {
    const char *name; /* lives as long as the engine */
    bool is_input;
    bool decides_shape;   /* it has no address; nb_context_set_input_values gives its values */
    bool depends_on_data; /* an output whose shape is known only after a run */
    nb_type type;
    nb_layout layout;
    nb_dims shape;                       /* -1 where the extent varies in or between profiles */
    const char *axis_names[NB_MAX_RANK]; /* of an input's named dynamic extents, else NULL */
    bool chooses_branch; /* a bool that takes either an address or nb_context_set_input_values */
    uint64_t reserved[6];
    /* The input that an output is a changed copy of, and whose address it may be given: a run then
     * writes only the changes. Else NULL. */
    const char *updates;
} nb_io_info;

/* The inputs come first, then the outputs, each in the order of their definition. States are not
 * among them. */
NB_API int32_t nb_engine_io_count(const nb_engine *engine);
NB_API nb_status nb_engine_get_io_info(const nb_engine *engine, int32_t index, nb_io_info *info);
NB_API nb_status nb_engine_find_io(const nb_engine *engine, const char *name, int32_t *index);

/* At least 1: an engine that was built with no profile has one for its fixed shapes. */
NB_API int32_t nb_engine_profile_count(const nb_engine *engine);

/* An input's range in a profile, also of one that is a state. For an output: bounds on its extents,
 * and its shape at `opt`. Any of the three may be NULL. */
NB_API nb_status nb_engine_get_profile_shape(const nb_engine *engine, int32_t profile,
                                             const char *name, nb_dims *min, nb_dims *opt,
                                             nb_dims *max);

/* The range of the `count` values of an input that decides a shape. */
NB_API nb_status nb_engine_get_profile_values(const nb_engine *engine, int32_t profile,
                                              const char *name, int64_t *min, int64_t *opt,
                                              int64_t *max, size_t count);

/* ---- Inspection ---- */

/* NB_TARGET_CPU or NB_TARGET_CUDA: where the engine runs, and so what an address means. */
NB_API nb_target nb_engine_target(const nb_engine *engine);

/* The number of the GPU that the engine and its contexts run on; 0 on the CPU. */
NB_API int32_t nb_engine_device(const nb_engine *engine);

/* The bytes of scratch memory that a context needs, in the target's own memory: for all profiles,
 * and for one. The latter is 0 if there is no such profile. */
NB_API size_t nb_engine_context_memory_size(const nb_engine *engine);
NB_API size_t nb_engine_profile_memory_size(const nb_engine *engine, int32_t profile);

/* Describes the inputs, outputs, profiles, steps, tactics, launches and memory as JSON, whose keys
 * docs/debugging.md lists. Release the text with nb_free. */
NB_API nb_status nb_engine_describe(const nb_engine *engine, char **json);

#endif
