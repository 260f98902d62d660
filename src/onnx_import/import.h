/* The state of one import: scopes of names, and the walk over nodes. */
#ifndef NB_ONNX_IMPORT_IMPORT_H
#define NB_ONNX_IMPORT_IMPORT_H

#include "onnx_import/model.h"

enum { NB_ONNX_LATEST_OPSET = 29 };

typedef struct nb_onnx_node nb_onnx_node;

/* What a name stands for: a tensor, a sequence of tensors, or neither, for an absent optional. */
typedef struct nb_onnx_value {
    nb_tensor *tensor;
    bool is_sequence;
    size_t length;
    nb_tensor **items;
    /* Where the length is dynamic: before the items comes a sequence that a loop carries, as its
     * body was given it, or after them come the slices of a tensor along its first axis. */
    const struct nb_onnx_value *head;
    nb_tensor *tail;
    const struct nb_onnx_ragged
        *ragged; /* if they may differ in shape; `tail` is then their shapes */
    /* Where the rank varies, the tensor has the highest, with extents of 1 for the axes that it
     * lacks. This bool then says whether it lacks none. See nb_onnx_rank_may_vary. */
    nb_tensor *has_all_axes;
} nb_onnx_value;

typedef struct nb_onnx_import {
    nb_network *network;
    nb_onnx_model model;
    nb_table weights;       /* the constants made of initializers, by their messages' addresses */
    nb_table seeded_nodes;  /* how often each random node with a seed has been imported */
    int depth;              /* of subgraphs and calls */
    int open_branches;      /* of which a run may take either */
    nb_shape_range *ranges; /* the caller's, of those inputs that the network has */
    size_t range_count;
    size_t node_count;
    size_t unrolling_since; /* 1 + that count when the outermost unrolling began, or 0 */
} nb_onnx_import;

/* The names of a graph, or of one call of a function. Release it with nb_onnx_scope_release. */
typedef struct nb_onnx_scope {
    nb_onnx_import *import;
    const struct nb_onnx_scope *outer; /* whose names are visible too */
    const Nbonnx__Function *function;  /* that the nodes are part of, if any */
    const nb_onnx_node *call;          /* of that function */
    const char *prefix;                /* of its layers' names; may be NULL */
    const Nbonnx__Graph *graph;        /* whose names these are; NULL for a function's */
    nb_table names;
} nb_onnx_scope;

void nb_onnx_scope_release(nb_onnx_scope *scope);

/* Zeroed memory that lasts as long as the import. */
void *nb_onnx_allocate(nb_onnx_import *import, size_t count, size_t size);

/* A name can be defined once in a scope. An initializer gives way to an earlier definition. */
nb_status nb_onnx_define(nb_onnx_scope *scope, const char *name, nb_onnx_value value);
nb_status nb_onnx_define_weights(nb_onnx_scope *scope, const Nbonnx__Graph *graph);
bool nb_onnx_is_defined(const nb_onnx_scope *scope, const char *name); /* in this very scope */

/* Its rank is -1 unless this very scope has defined a tensor of one rank. It adds no layer. */
nb_dims nb_onnx_known_shape(const nb_onnx_scope *scope, const char *name);

/* An initializer becomes a constant when it is first looked up. */
nb_status nb_onnx_look_up(const nb_onnx_scope *scope, const char *name, nb_onnx_value *value);

/* The positions of `nodes` in an order in which each follows those that it reads. */
nb_status nb_onnx_sort(nb_onnx_import *import, Nbonnx__Node *const *nodes, size_t count,
                       size_t **order);

nb_status nb_onnx_import_nodes(nb_onnx_scope *scope, Nbonnx__Node *const *nodes, size_t count);

/* Imports a subgraph of `node` once, for these values of its inputs. */
nb_status nb_onnx_import_subgraph(const nb_onnx_node *node, const Nbonnx__Graph *graph,
                                  const nb_onnx_value *inputs, size_t input_count,
                                  nb_onnx_value *outputs, size_t output_count);

/* The node's name, or else its first output's. */
const char *nb_onnx_node_name(const Nbonnx__Node *node);

/* Adds the model's inputs to the network and to `scope`, which has the weights already. */
nb_status nb_onnx_define_inputs(nb_onnx_scope *scope, const nb_onnx_options *options);
nb_status nb_onnx_describe_inputs(const nb_onnx_scope *scope, nb_onnx_input **inputs,
                                  size_t *count);

/* `count` if there is none. Names mostly come in order, so the search goes round from `start`. */
size_t nb_onnx_find_input(const nb_onnx_input *inputs, size_t count, const char *name,
                          size_t start);

/* Whether only the first branches of the model read a tensor, or only the second. */
bool nb_onnx_is_of_one_branch(const nb_onnx_import *import, const char *name);

/* Whether a node, or any subgraph of it, reads a tensor. */
bool nb_onnx_node_reads(const Nbonnx__Node *node, const char *name);

/* Unties the axes of `inputs` whose ranges differ, and fixes the extents that have one value. */
nb_status nb_onnx_apply_ranges(nb_onnx_import *import, nb_onnx_input *inputs, size_t count,
                               const nb_onnx_options *options);

/* Whether each input of a dynamic shape has a range. */
bool nb_onnx_has_all_ranges(const nb_onnx_import *import);

/* bound[i] becomes the caller's tensor for inputs[i], if there is one. */
nb_status nb_onnx_match_bindings(const nb_onnx_input *inputs, size_t count,
                                 const nb_onnx_options *options, nb_tensor **bound);
nb_status nb_onnx_bind_input(nb_onnx_scope *scope, const nb_onnx_input *input, nb_tensor *tensor);

/* Refuses the name of a new input if the network has it for anything. */
nb_status nb_onnx_check_name_is_free(const nb_network *network, const char *name);

/* The names in the main graph whose values an operator needs while it is imported. */
nb_status nb_onnx_find_needed(nb_onnx_import *import, nb_table *needed);
/* Those whose values reach an output, or an operator that does more than arrange settings. */
nb_status nb_onnx_find_data(nb_onnx_import *import, nb_table *data);
bool nb_onnx_is_needed(const nb_table *needed, const char *name);

#endif
