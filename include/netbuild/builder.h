/* Turning a network into an engine. Include netbuild.h.
 *
 * A builder holds settings and profiles, belongs to one thread at a time, and can build any number
 * of engines. It remembers the tactics that it has timed. */
#ifndef NETBUILD_BUILDER_H
#define NETBUILD_BUILDER_H

#include "base.h"

/* A builder starts with the defaults below. Its profiles end with it; its engines do not. */
NB_API nb_status nb_builder_create(nb_builder **builder);
NB_API void nb_builder_destroy(nb_builder *builder);

/* The default is the current GPU, or the CPU, with a logged warning, where there is none. If CUDA
 * is asked for and there is no GPU, the engine is built untuned: it can be described and saved,
 * and runs once it is loaded on a machine that has one. */
NB_API nb_status nb_builder_set_target(nb_builder *builder, nb_target target);
NB_API nb_status nb_builder_set_device(nb_builder *builder, int32_t device);

/* Copies the allocator of the builder's tuning, and of its engines with their contexts and refits.
 * Its `user` has to outlive them. NULL, the default, means nb_set_device_allocator's. The CPU
 * target does not use it. */
NB_API nb_status nb_builder_set_device_allocator(nb_builder *builder,
                                                 const nb_device_allocator *allocator);

/* Plans for the usual card of a compute capability, 89 for 8.9, and uses no GPU even if there is
 * one. The engine is an untuned CUDA engine, as above; wherever it is loaded to run, it is planned
 * for the GPU there. The default, 0, is the device's own, or 9.0 where there is none. One that
 * netbuild does not know is NB_ERROR_UNSUPPORTED, and with NB_TARGET_CPU the build fails. */
NB_API nb_status nb_builder_set_compute_capability(nb_builder *builder, int32_t capability);

/* Has such a plan take the fused steps that a tuner would try, as if each had won, so that they can
 * be counted. A GPU that loads the engine takes none of them. A build that names no compute
 * capability fails. */
NB_API nb_status nb_builder_assume_fusions(nb_builder *builder, bool assumes);

/* The threads of the CPU target. 0, the default, is one for each core. */
NB_API nb_status nb_builder_set_threads(nb_builder *builder, int32_t threads);

/* How float32 tensors are stored and multiplied in layers with no pin. The default is TF32. */
NB_API nb_status nb_builder_set_precision(nb_builder *builder, nb_precision precision);

/* The most scratch memory that a vendor library may use for one step. The default is 1 GiB. */
NB_API nb_status nb_builder_set_workspace_limit(nb_builder *builder, size_t bytes);

/* 0 times nothing and takes each step's likeliest tactic; 1 to 5 time ever more candidates. The
 * default is 3. */
NB_API nb_status nb_builder_set_optimization_level(nb_builder *builder, int32_t level);

/* Leaves out families of CUDA tactics, such as "cudnn,cublaslt", in place of those named before.
 * The others are cudnn_attention, which cudnn includes, gemm, depthwise, direct, planar, stem,
 * attention, widened, fused_gemm, excitation, bottleneck, squeeze and gemv. The default is "". The
 * engine keeps to this on any GPU. */
NB_API nb_status nb_builder_exclude_tactics(nb_builder *builder, const char *families);

/* Called on the building thread as a phase goes from 0 to `total`. Return false to cancel the
 * build, which then fails with NB_ERROR_CANCELLED. */
typedef bool (*nb_progress_callback)(void *user, const char *phase, int64_t done, int64_t total);
NB_API nb_status nb_builder_set_progress_callback(nb_builder *builder,
                                                  nb_progress_callback callback, void *user);

/* Has a build show the graph, or once there are steps the plan, after some of the compiler's
 * passes: their names with commas between them, or "all". A name that is unknown is refused with
 * the list. The text is for people, and may change with any release; names in it are escaped as in
 * messages. A NULL `callback` shows nothing. */
typedef void (*nb_pass_callback)(void *user, const char *pass, const char *text);
NB_API nb_status nb_builder_set_pass_callback(nb_builder *builder, const char *passes,
                                              nb_pass_callback callback, void *user);

/* Adds an optimization profile, which the builder owns. A network with dynamic inputs needs one at
 * least. Profiles are numbered from 0. */
NB_API nb_status nb_builder_add_profile(nb_builder *builder, nb_profile **profile);

/* The engine serves every shape from `min` to `max`, and is tuned for `opt`. An input with no
 * dynamic extent, or with only named ones that other inputs settle, may be left out. */
NB_API nb_status nb_profile_set_shape(nb_profile *profile, const char *input, nb_dims min,
                                      nb_dims opt, nb_dims max);

/* Likewise for the `count` values of an input that decides a shape. */
NB_API nb_status nb_profile_set_values(nb_profile *profile, const char *input, const int64_t *min,
                                       const int64_t *opt, const int64_t *max, size_t count);

/* Declares that each number which a shape takes from data lies from -`most` to `most`, unless the
 * network bounds it already. Memory is then planned ahead, and outputs have bounds; a run that
 * meets another number fails. 0, the default, declares no bound. */
NB_API nb_status nb_profile_set_data_bound(nb_profile *profile, int64_t most);

/* ---- The timing cache ---- */

/* A builder keeps the tactics that it has chosen, for each GPU model with its library versions,
 * optimization level, workspace limit and excluded tactics. With them a build times nothing, and
 * gives the same bytes as the one that chose them. They are saved as JSON; release the text with
 * nb_free. */
NB_API nb_status nb_builder_save_timing_cache(const nb_builder *builder, const char *path);
NB_API nb_status nb_builder_serialize_timing_cache(const nb_builder *builder, char **text);

/* Adds a saved cache's tactics to the builder's own, which take precedence. A damaged cache fails
 * with NB_ERROR_INVALID_FILE, and adds nothing. */
NB_API nb_status nb_builder_load_timing_cache(nb_builder *builder, const char *path);
NB_API nb_status nb_builder_merge_timing_cache(nb_builder *builder, const char *text, size_t size);

/* ---- Building ---- */

/* The network is unchanged, and the engine needs neither it nor the builder afterwards. */
NB_API nb_status nb_builder_build(nb_builder *builder, const nb_network *network,
                                  nb_engine **engine);

/* Makes a new engine from one that exists, tuned for the builder's device; no network is needed. It
 * keeps the graph, precision, profiles, named weights and, unless the builder has one, self-test.
 * The target, workspace limit and excluded tactics stay too, unless they were set. `old` is
 * unchanged, and may have been loaded with `inspect_only`. */
NB_API nb_status nb_builder_retune(nb_builder *builder, const nb_engine *old, nb_engine **engine);

#endif
