/* Your own text in an engine, such as class names or a version. Include netbuild.h.
 *
 * Metadata is a list of keys, each with a value. Both are strings of any length, which are copied,
 * and a key is not empty. Setting a key again replaces its value, and a NULL value leaves it out.
 * netbuild gives no key a meaning. An engine keeps its metadata when it is saved, refitted or tuned
 * again. */
#ifndef NETBUILD_METADATA_H
#define NETBUILD_METADATA_H

#include "refit.h"

/* For the engines that are built from the network. An import sets the `metadata_props` of its ONNX
 * model in this way. */
NB_API nb_status nb_network_set_metadata(nb_network *network, const char *key, const char *value);

/* For the builder's engines, in place of what the network, or the engine that is tuned again, has
 * for that key. */
NB_API nb_status nb_builder_set_metadata(nb_builder *builder, const char *key, const char *value);

/* Likewise for the refitter's engines. Besides, a key that the old engine had from its network
 * takes the value of the network given to nb_refitter_set_from_network, if that has one: class
 * names belong with the weights. */
NB_API nb_status nb_refitter_set_metadata(nb_refitter *refitter, const char *key,
                                          const char *value);

/* The keys, in the order in which they were first set. An index out of range gives NULL. */
NB_API int32_t nb_engine_metadata_count(const nb_engine *engine);
NB_API const char *nb_engine_metadata_key(const nb_engine *engine, int32_t index);

/* NULL if the engine has no such key. Keys and values live as long as the engine. */
NB_API const char *nb_engine_get_metadata(const nb_engine *engine, const char *key);

#endif
