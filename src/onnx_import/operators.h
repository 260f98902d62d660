/* The table of operators. Each family's file has its own rows, and operators.c lists the files. */
#ifndef NB_ONNX_IMPORT_OPERATORS_H
#define NB_ONNX_IMPORT_OPERATORS_H

#include "base/text.h"
#include "onnx_import/import.h"

enum { NB_ONNX_ANY_NUMBER = INT32_MAX };

/* For `needs`: the values of input `index` decide a rank, an axis, a shape or a branch. */
#define NB_NEEDS(index) (1U << (index))

typedef enum nb_onnx_trait {
    NB_ONNX_READS_NO_VALUES = 1,       /* only the shapes of its inputs matter */
    NB_ONNX_TAKES_SEQUENCES = 2,       /* and optionals: it reads `values` rather than `in` */
    NB_ONNX_SUBGRAPH_GIVES_OUTPUTS = 4 /* any of which may be an empty optional */
} nb_onnx_trait;

typedef struct nb_onnx_operator {
    const char *name; /* outside ONNX's own domain, "domain.Name" */
    int since;        /* the first opset that is supported */
    int least_inputs, most_inputs;
    /* Gives the first output, and sets the others in `node`. A failure sticks to the network. */
    nb_tensor *(*parse)(nb_onnx_node *node);
    int variant; /* tells apart the operators of one parser */
    uint32_t needs;
    uint32_t traits;
} nb_onnx_operator;

typedef struct nb_onnx_family {
    const nb_onnx_operator *rows;
    size_t count;
} nb_onnx_family;

#define NB_ONNX_FAMILY(name, rows) const nb_onnx_family nb_onnx_##name = {rows, NB_COUNT(rows)}

/* The rows of all families, from 0 on; NULL past the last. */
const nb_onnx_operator *nb_onnx_operator_at(size_t index);

/* Stands for any operator that has no row, but a registered plugin. */
extern const nb_onnx_operator nb_onnx_plugin;

/* The registered plugin that would serve a node; empty if there is none. */
nb_label nb_onnx_plugin_name(const Nbonnx__Node *node);

/* As a row has it. */
nb_label nb_onnx_operator_name(const Nbonnx__Node *node);

/* What a node that calls no function of the model does, or NULL. */
const nb_onnx_operator *nb_onnx_find_operator(const Nbonnx__Node *node);

/* The version of the node's domain that `scope` uses. */
nb_status nb_onnx_find_opset(const nb_onnx_scope *scope, const Nbonnx__Node *node, int *opset);

/* If any of `nodes` is unsupported, fails with a list of all such operators in the model. */
nb_status nb_onnx_check_operators(const nb_onnx_model *model, Nbonnx__Node *const *nodes,
                                  size_t count);

#endif
