/* Sequences of a dynamic length whose tensors may differ in shape. Their elements lie one tensor
 * after another in a vector. Each function that takes a sequence leaves out its head. */
#ifndef NB_ONNX_IMPORT_RAGGED_H
#define NB_ONNX_IMPORT_RAGGED_H

#include "onnx_import/node.h"

typedef struct nb_onnx_ragged {
    int rank;
    nb_tensor *known[NB_MAX_RANK]; /* the extents that all share, as shape tensors; else NULL */
    nb_tensor *elements, *shapes;  /* the second is int64 [tensors, rank] */
} nb_onnx_ragged;

static inline bool nb_onnx_is_empty(const nb_onnx_value *list) {
    return !list->length && !list->tail;
}

int nb_onnx_item_rank(const nb_onnx_value *list); /* which is not empty */

/* Whether its tensors may differ in shape, from each other or between a loop's iterations. */
bool nb_onnx_shapes_vary(nb_onnx_node *node, const nb_onnx_value *list);

/* Of a sequence that is not empty. What is known of it holds after the open body too. */
nb_onnx_ragged nb_onnx_pack(nb_onnx_node *node, const nb_onnx_value *list);

/* No tensors, of the type and the rank of those in `like`, and no known extent. */
nb_onnx_ragged nb_onnx_pack_none(nb_onnx_node *node, const nb_onnx_value *like);

/* Forgets the extents that `other` does not share. */
void nb_onnx_share_extents(nb_onnx_node *node, nb_onnx_ragged *all, const nb_onnx_ragged *other);

/* The sequence that is only a tail. It is not ragged if all extents are known. */
nb_onnx_value nb_onnx_unpack(nb_onnx_node *node, nb_onnx_ragged all);

/* `list`, and then `more`. One of them has a tail, and the second nothing else if it has. */
nb_onnx_value nb_onnx_extended(nb_onnx_node *node, nb_onnx_value list, nb_onnx_value more);

/* The elements as a matrix, whose columns the known extents account for. A declared bound on sizes
 * from data then applies to its rows. */
nb_tensor *nb_onnx_in_blocks(nb_onnx_node *node, const nb_onnx_ragged *all);

nb_tensor *nb_onnx_ragged_item(nb_onnx_node *node, const nb_onnx_ragged *all, nb_tensor *position);

/* Along `axis`; the run fails unless their other extents agree. */
nb_tensor *nb_onnx_ragged_joined(nb_onnx_node *node, const nb_onnx_ragged *all, int axis);

/* Along a new first axis; likewise, unless all of them do. */
nb_tensor *nb_onnx_ragged_stacked(nb_onnx_node *node, const nb_onnx_ragged *all);

#endif
