/* Reading ONNX models. Include netbuild.h. docs/operators.md lists the operators.
 *
 * An import adds the model's inputs, layers and outputs to a network, which can then be extended:
 * nb_network_find_tensor finds any of the model's tensors by its name. Layers, or another
 * model, may also come before it; see nb_onnx_binding. A failure sticks to the
 * network, and what was imported up to then stays in it. */
#ifndef NETBUILD_ONNX_H
#define NETBUILD_ONNX_H

#include "network.h"

/* A frozen input becomes a constant, and so is no input of the network. */
typedef enum nb_freezing {
    NB_FREEZE_ALWAYS = 0,
    NB_FREEZE_IF_NEEDED = 1, /* if its values decide a rank, an axis, a shape or a branch */
    /* Likewise, but only if it is one number, or at most 64 from which nothing else is computed, as
     * with the scales of a Resize. An image, say, is never frozen, and the work on it stays. */
    NB_FREEZE_IF_SETTING = 2
} nb_freezing;

/* Values for one of the model's inputs. They also give it a rank if the model states none. */
typedef struct nb_onnx_sample {
    const char *name; /* NULL for the input at `position` in nb_onnx_list_inputs */
    int32_t position;
    nb_type type;
    nb_dims shape;
    const void *values; /* row-major, copied if used; unless ALWAYS, NULL gives only the shape */
    nb_freezing freezing;
    uint64_t reserved[4];
} nb_onnx_sample;

/* A fixed extent for every axis of an input that has this name. */
typedef struct nb_onnx_dimension {
    const char *name;
    int64_t extent;
} nb_onnx_dimension;

/* A tensor of the network that takes the place of one of the model's inputs. It has that input's
 * type and rank. Where the model states an extent and the tensor's is dynamic, each run checks it.
 * An input that is not bound or frozen is refused if the network has its name already, for an
 * input, an output or a tensor. */
typedef struct nb_onnx_binding {
    const char *name;
    nb_tensor *tensor;
    uint64_t reserved[4];
} nb_onnx_binding;

typedef struct nb_onnx_options {
    const nb_onnx_sample *samples;
    size_t sample_count;
    bool use_sample_shapes; /* an input that is not frozen takes its sample's shape for good */
    const nb_onnx_dimension *dimensions;
    size_t dimension_count;
    /* External data is read from inside this folder only. The default is the model file's; for a
     * model in memory there is none, and external data is refused. */
    const char *data_folder;
    /* Map the files of external data rather than copy them. A write into them then changes
     * the network and the engines built from it, or raises SIGBUS. */
    bool map_external_data;
    const nb_onnx_binding *bindings;
    size_t binding_count;
    /* Unless this is NULL, it gets the model's outputs in their order, and none is marked as an
     * output of the network. `output_count` has to be their number. */
    nb_tensor **outputs;
    size_t output_count;
    /* What the profiles will be: for each input, its range in each of them, in their order. An
     * extent that has one value in all becomes that number, axes of one name are not tied if their
     * ranges differ, and a rank that follows from extents is the one that the ranges give it. */
    const nb_shape_range *ranges;
    size_t range_count;
    bool keep_extents_dynamic; /* also those that have one value in the ranges */
    uint64_t reserved[8];
} nb_onnx_options;

/* Imports a model file. Neither it nor its external data is needed after the call. */
NB_API nb_status nb_network_import_onnx(nb_network *network, const char *path,
                                        const nb_onnx_options *options);

/* The same from memory, which is not needed after the call. */
NB_API nb_status nb_network_import_onnx_memory(nb_network *network, const void *data, size_t size,
                                               const nb_onnx_options *options);

typedef struct nb_onnx_input {
    const char *name;
    nb_type type;
    nb_dims shape;                       /* of rank -1 if the model states none */
    const char *axis_names[NB_MAX_RANK]; /* of the named dynamic extents, else NULL */
    uint64_t reserved[8];
} nb_onnx_input;

/* The inputs that a model needs, in its order, without those that it has weights for. One nb_free
 * releases the list and its names. */
NB_API nb_status nb_onnx_list_inputs(const char *path, nb_onnx_input **inputs, size_t *count);

#endif
