/* A network under definition: inputs, constants, outputs and names. Include netbuild.h.
 *
 * A network owns its tensors and layers, and belongs to one thread at a time.
 *
 * Each nb_network_add_* returns its output tensor, with the shape already inferred. One that fails
 * returns NULL and adds nothing, and the error sticks: later additions return NULL too, and
 * nb_network_mark_output and nb_builder_build report it. So a chain of layers is checked once. */
#ifndef NETBUILD_NETWORK_H
#define NETBUILD_NETWORK_H

#include "base.h"

/* A network starts empty. Its tensors and layers end with it; engines built from it do not. */
NB_API nb_status nb_network_create(nb_network **network);
NB_API void nb_network_destroy(nb_network *network);

/* The error that has stuck, or NB_OK. It sets nb_last_error() and nb_last_detail(). */
NB_API nb_status nb_network_status(const nb_network *network);
NB_API void nb_network_clear_error(nb_network *network);

/* Sticks the caller's own failure to the network, as an importer or a composite layer needs to.
 * It replaces one that has stuck. If `message` is nb_last_error(), it keeps its detail. */
NB_API void nb_network_set_error(nb_network *network, nb_status status, const char *message);

/* By default an index or a length outside its range is an error: at the build or when shapes are
 * set if it follows from those, and else of the run; see nb_context_synchronize. Layers that are
 * added or imported while this `allows` it raise none: a gather gives zeros, a scatter or a cache
 * update drops what lies outside, a sequence ends with its axis, and an integer over 0 is 0. */
NB_API nb_status nb_network_allow_out_of_range(nb_network *network, bool allows);

/* ---- Inputs, constants and outputs ---- */

/* An extent of -1 is dynamic: a profile gives its range. */
NB_API nb_tensor *nb_network_add_input(nb_network *network, const char *name, nb_type type,
                                       nb_dims shape);

/* As above, with a name or NULL for each axis. Dynamic extents of one name, on any inputs, have to
 * agree at run time, and the builder relies on that. Names of fixed extents are ignored. */
NB_API nb_tensor *nb_network_add_input_with_names(nb_network *network, const char *name,
                                                  nb_type type, nb_dims shape,
                                                  const char *const *axis_names);

/* Copies `values`, which are row-major and need not be aligned. */
NB_API nb_tensor *nb_network_add_constant(nb_network *network, nb_type type, nb_dims shape,
                                          const void *values);

/* Borrows `values`, which have to be aligned to their type and stay unchanged until
 * `release(user)` is called: once, when neither the network nor an engine built from it needs
 * them, or at once if this call fails. `release` may be NULL. */
NB_API nb_tensor *nb_network_add_lent_constant(nb_network *network, nb_type type, nb_dims shape,
                                               const void *values, void (*release)(void *user),
                                               void *user);

/* Any tensor can be an output, under several names too. Names of inputs and outputs are unique. */
NB_API nb_status nb_network_mark_output(nb_network *network, nb_tensor *tensor, const char *name);

/* Gives the caller's buffer for an input or output another type or layout than the network's
 * tensor has; the engine converts. NB_TYPE_NONE keeps the type. */
NB_API nb_status nb_network_set_io_format(nb_network *network, const char *name, nb_type type,
                                          nb_layout layout);

/* Inputs and outputs in the order of their definition. An index out of range gives NULL. */
NB_API int32_t nb_network_input_count(const nb_network *network);
NB_API nb_tensor *nb_network_input(const nb_network *network, int32_t index);
NB_API const char *nb_network_input_name(const nb_network *network, int32_t index);
NB_API int32_t nb_network_output_count(const nb_network *network);
NB_API nb_tensor *nb_network_output(const nb_network *network, int32_t index);
NB_API const char *nb_network_output_name(const nb_network *network, int32_t index);

/* Whether a layer takes a shape from the values of this integer input. Such an input has no
 * address: see nb_profile_set_values and nb_context_set_input_values. */
NB_API bool nb_network_input_decides_shape(const nb_network *network, int32_t index);

/* Whether a conditional's condition follows from this input, which is one bool. A profile may give
 * its values a range, and else has both. nb_context_set_input_values gives one with no wait. */
NB_API bool nb_network_input_chooses_branch(const nb_network *network, int32_t index);

/* ---- Tensors ---- */

/* For a NULL tensor the rank is -1, the type NB_TYPE_NONE, and the layer NULL. */
NB_API nb_dims nb_tensor_shape(const nb_tensor *tensor);
NB_API nb_type nb_tensor_type(const nb_tensor *tensor);
NB_API nb_layer *nb_tensor_layer(const nb_tensor *tensor);

/* How many operands of the network's layers this tensor is; 0 for NULL. */
NB_API size_t nb_tensor_use_count(const nb_tensor *tensor);

/* Whether the shape and the values are known already: neither depends on an input. */
NB_API bool nb_tensor_is_constant(const nb_tensor *tensor);

/* The shapes that a profile gives an input; see nb_profile_set_shape. */
typedef struct nb_shape_range {
    const char *name;
    nb_dims min, opt, max;
    uint64_t reserved[4];
} nb_shape_range;

/* Bounds on the one element of an integer or bool tensor, while each input that has ranges stays in
 * one of them. They need not be tight. NB_ERROR_UNSUPPORTED if the element is data, rather than
 * following from shapes. No failure sticks to the network. */
NB_API nb_status nb_tensor_get_bounds(const nb_tensor *tensor, const nb_shape_range *ranges,
                                      size_t range_count, int64_t *low, int64_t *high);

/* Computes a constant tensor into `values`, row-major. `size` has to be its size in bytes. */
NB_API nb_status nb_tensor_get_values(const nb_tensor *tensor, void *values, size_t size);

/* A tensor can have several names; of the tensors of one name, the latest is found. An unknown name
 * gives NULL and a message, but no error that sticks. */
NB_API nb_status nb_tensor_add_name(nb_tensor *tensor, const char *name);
NB_API nb_tensor *nb_network_find_tensor(const nb_network *network, const char *name);

/* ---- Layers ---- */

/* Names appear in messages and in an engine's description, and need not be unique. A constant is
 * named through its layer too. */
NB_API nb_status nb_layer_set_name(nb_layer *layer, const char *name);
NB_API const char *nb_layer_name(const nb_layer *layer);

/* Names all layers that are added from now on, so that their own failures carry the name too.
 * NULL returns to the default, a kind and a number: "convolution_3". */
NB_API nb_status nb_network_name_next_layers(nb_network *network, const char *name);

/* Pins the precision of a layer's arithmetic and of its output, whatever the builder's is. Of the
 * pins of layers that are fused into one operation, the widest holds. */
NB_API nb_status nb_layer_set_precision(nb_layer *layer, nb_precision precision);

/* Pins every layer whose name matches `pattern`, in which `*` stands for any text. Fails if there
 * is none. */
NB_API nb_status nb_network_set_layer_precision(nb_network *network, const char *pattern,
                                                nb_precision precision);

/* Describes the inputs, outputs and layers as JSON. Release the text with nb_free. */
NB_API nb_status nb_network_describe(const nb_network *network, char **json);

#endif
