/* Tensors that a loop has collected, and whose shapes may differ. Their elements lie one tensor
 * after another in a vector, each with the axis outermost along which they are joined later. */
#ifndef NB_ONNX_IMPORT_RAGGED_H
#define NB_ONNX_IMPORT_RAGGED_H

#include "onnx_import/node.h"

typedef struct nb_onnx_ragged {
    int rank, axis;
    nb_tensor *known[NB_MAX_RANK]; /* the extents that all share, as shape tensors; else NULL */
    nb_tensor *elements, *shapes;  /* the second is int64 [tensors, rank] */
} nb_onnx_ragged;

/* In a loop's body: sets the two outputs that collect `count` tensors of each iteration. Their
 * results are the elements and the shapes. `name` is that of the sequence, or "". */
nb_onnx_ragged *nb_onnx_collect_ragged(nb_onnx_node *node, const char *name,
                                       nb_tensor *const *items, size_t count,
                                       nb_loop_output *outputs);

nb_tensor *nb_onnx_ragged_item(nb_onnx_node *node, const nb_onnx_ragged *all, nb_tensor *position);

/* Along `axis`; the run fails unless their other extents agree. */
nb_tensor *nb_onnx_ragged_joined(nb_onnx_node *node, const nb_onnx_ragged *all, int axis);

/* Along a new first axis; likewise, unless all of them do. */
nb_tensor *nb_onnx_ragged_stacked(nb_onnx_node *node, const nb_onnx_ragged *all);

#endif
