/* Giving an engine other weights, without tuning it again. Include netbuild.h. docs/deployment.md
 * explains it.
 *
 * Named weights are an ONNX model's initializers and Constant nodes, and the constants that were
 * named by nb_layer_set_name or, failing that, by nb_tensor_add_name. */
#ifndef NETBUILD_REFIT_H
#define NETBUILD_REFIT_H

#include "base.h"

/* A refittable engine runs the same steps as any other. It also keeps its named weights as they
 * were given, where they differ from those that it runs with. A build refuses this together
 * with calibration or an error budget, which hold only for the weights that they measured. The
 * default is false. */
NB_API nb_status nb_builder_set_refittable(nb_builder *builder, bool refittable);

/* False for NULL. */
NB_API bool nb_engine_is_refittable(const nb_engine *engine);

typedef struct nb_weights_info {
    const char *name; /* lives as long as the engine */
    nb_type type;
    nb_dims shape;
    const char *why_fixed; /* NULL if a refit can change the values; else why it cannot */
    uint64_t reserved[8];
} nb_weights_info;

/* The named weights, in the order of their definition; none unless the engine is refittable. */
NB_API int32_t nb_engine_weights_count(const nb_engine *engine);
NB_API nb_status nb_engine_get_weights_info(const nb_engine *engine, int32_t index,
                                            nb_weights_info *info);
NB_API nb_status nb_engine_find_weights(const nb_engine *engine, const char *name, int32_t *index);

/* Gathers new values for one engine, which it keeps alive. It belongs to one thread at a time. */
typedef struct nb_refitter nb_refitter;

/* Refuses an engine that is not refittable. */
NB_API nb_status nb_refitter_create(nb_engine *engine, nb_refitter **refitter);
NB_API void nb_refitter_destroy(nb_refitter *refitter);

/* Copies `values`, which are row-major. The type and shape have to be those of nb_weights_info.
 * Fixed weights are refused, unless these are the values that they have. */
NB_API nb_status nb_refitter_set_named_weights(nb_refitter *refitter, const char *name,
                                               nb_type type, nb_dims shape, const void *values);

/* Sets all weights to the network's of the same names. Sets none, and fails with the first
 * difference, if either side has weights that the other lacks, or the network computes anything
 * else than the engine would with them. Values that were lent to the network stay
 * lent, now to the refitter and its engines too. */
NB_API nb_status nb_refitter_set_from_network(nb_refitter *refitter, const nb_network *network);

/* Copies the values that were set, or else the engine's, as they were before any folding. `size`
 * has to be their size in bytes. Fixed weights are refused. */
NB_API nb_status nb_refitter_get_named_weights(const nb_refitter *refitter, const char *name,
                                               void *values, size_t size);

/* Makes a new, refittable engine on the same device, with the values that were set in place of the
 * old ones. It keeps the tactics, and times nothing. A self-test gets the new outputs. The old
 * engine and its contexts are unaffected, and may run meanwhile. */
NB_API nb_status nb_refitter_refit(const nb_refitter *refitter, nb_engine **engine);

#endif
