/* The network, and what every layer's definition uses.
 *
 * A layer is written between nb_layer_begin and nb_layer_end. Failures stick to the graph, so the
 * code between them needs no checks but those that guard its own reads:
 *
 *     nb_graph *graph = nb_layer_begin(network, "softmax");
 *     nb_value x = nb_layer_operand(network, input, "the input");
 *     return nb_layer_end(network, x ? lower_softmax(graph, x, axis) : NULL);
 */
#ifndef NB_LAYERS_NETWORK_H
#define NB_LAYERS_NETWORK_H

#include "base/metadata.h"
#include "ir/graph/ops.h"
#include "netbuild/layers.h"
#include "netbuild/network.h"

struct nb_tensor {
    nb_network *network;
    nb_value value;
    nb_layer *layer;
    size_t use_count;
    bool is_read; /* of an input: by a layer, or as an output */
};

/* Its name, kind and pin are the graph's layer `index`. */
struct nb_layer {
    nb_network *network;
    int32_t index;
    NB_VECTOR(nb_tensor *) inputs, outputs;
    bool is_named;    /* by nb_layer_set_name */
    nb_value weights; /* of a constant layer: the caller's bytes, numbered 1 + `index` */
};

typedef struct nb_named_tensor {
    const char *name;
    nb_tensor *tensor;
} nb_named_tensor;

struct nb_network {
    nb_graph *graph;
    NB_VECTOR(nb_layer *) layers;
    NB_VECTOR(nb_tensor *) inputs, outputs;
    NB_VECTOR(nb_named_tensor) names;
    nb_table latest;  /* a copy of the last of those for each name */
    nb_table extents; /* the named ones of the inputs */
    nb_metadata metadata;
    const char *next_name;
    bool allows_out_of_range;
    uint64_t random_streams; /* how many random layers have no key */
    struct nb_body *body;    /* the innermost loop or branch that is open, or NULL */

    /* The layer being added, and what to go back to if it fails. */
    nb_layer *open;
    size_t guard_count, symbol_count;
};

/* NULL if `network` is, or if an error has stuck. The functions below then do nothing. */
nb_graph *nb_layer_begin(nb_network *network, const char *kind);

/* The value of an argument that `what` names ("the kernel"). Fails if it is NULL or foreign. */
nb_value nb_layer_operand(nb_network *network, nb_tensor *tensor, const char *what);

/* A value as the open body has to read it. Fails if it belongs to a body that has ended. */
nb_value nb_layer_admit(nb_network *network, nb_value value, const char *what);

/* If `value` is an input, keeps its port's `branch` right, now that it is read in `body`. */
void nb_note_reading(nb_network *network, nb_value value, const struct nb_body *body);

/* A further output of the open layer. It is of no use unless nb_layer_end succeeds. */
nb_tensor *nb_layer_output(nb_network *network, nb_value value);

/* The layer's first output; or NULL, with the layer gone and its name put before the message. */
nb_tensor *nb_layer_end(nb_network *network, nb_value value);

#define NB_REFUSE(graph, ...) nb_graph_fail(graph, NB_ERROR_INVALID_ARGUMENT, __VA_ARGS__)

/* Sticks a failed check to the graph. Returns whether there has been no failure. */
bool nb_layer_check(nb_graph *graph, nb_status status);

/* What becomes of an element that only a run can tell. */
typedef enum nb_data_use {
    NB_TAKES_DATA,     /* the host waits for it, and it has to fit an int32 */
    NB_SATURATES_DATA, /* likewise, but any larger one means the same as the greatest that fits */
    NB_REFUSES_DATA
} nb_data_use;

/* The elements of an integer tensor that decides a shape, at most NB_MAX_ELEMENTS; -1 on failure.
 * If they depend on no other data, an input that they depend on becomes one that decides a shape.
 */
int nb_layer_elements(nb_graph *graph, nb_value value, const char *what, nb_data_use use,
                      nb_expr *elements);

/* A condition that follows from bool inputs, shapes and constants, as a shape tensor; those inputs
 * then choose a branch. Any other is returned as it is. */
nb_value nb_condition_on_host(nb_graph *graph, nb_value condition);

/* Makes data again of the inputs whose values have become the symbols from `first` on. */
void nb_forget_input_symbols(nb_graph *graph, size_t first);

/* The value of an NB_INPUT node whose port decides a shape. */
nb_value nb_input_as_symbols(nb_graph *graph, nb_value input);

#endif
