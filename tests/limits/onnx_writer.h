/* Writing ONNX models that are too large, or too strange, to keep as files. */
#ifndef NB_TESTS_LIMITS_ONNX_WRITER_H
#define NB_TESTS_LIMITS_ONNX_WRITER_H

#include "base/memory.h"

/* A protobuf message, empty when zeroed. A function that takes one by value releases it. */
typedef NB_VECTOR(char) message;

/* The numbers of the fields that the tests fill in themselves. */
enum {
    MODEL_METADATA = 14,
    GRAPH_NODE = 1,
    GRAPH_INITIALIZER = 5,
    GRAPH_INPUT = 11,
    GRAPH_SPARSE_INITIALIZER = 15,
    NODE_INPUT = 1,
    NODE_OUTPUT = 2,
    NODE_NAME = 3,
    NODE_OPERATOR = 4,
    NODE_DOMAIN = 7
};

void put_number(message *to, int field, int64_t value);
void put_bytes(message *to, int field, const void *data, size_t size);
void put_text(message *to, int field, const char *format, ...) NB_PRINTF(3);
void put_message(message *to, int field, message child);

/* From words: "Transpose x > y perm=1,0 axis=1 mode:edge". A list of one number ends in a comma,
 * `_` is an absent input, and an operator "local.F" is the function F. */
message make_node(const char *format, ...) NB_PRINTF(1);
void put_subgraph(message *node, const char *attribute, message graph);
#define ADD_NODE(graph, ...) put_message(graph, GRAPH_NODE, make_node(__VA_ARGS__))

/* `shape` is like "batch,4", and "" for a scalar. */
void add_input(message *graph, nb_type type, const char *shape, const char *name, ...) NB_PRINTF(4);
void add_output(message *graph, const char *name, ...) NB_PRINTF(2);

/* A tensor with no values yet, if `values` is NULL. */
message make_tensor(nb_type type, nb_dims shape, const void *values, const char *name);
void put_external(message *tensor, const char *location, uint64_t offset);
void add_constant(message *graph, nb_type type, nb_dims shape, const void *values, const char *name,
                  ...) NB_PRINTF(5);

/* Adds the function `name` of the domain "local", from x to y, with the nodes of `graph`. */
void add_function(message *model, const char *name, message graph);

void put_metadata(message *model, const char *key, const char *value);

/* Completes a model, which may have functions already. */
void put_graph(message *model, message graph);

#endif
