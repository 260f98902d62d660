/* What the parsers of attention and its kin share. */
#ifndef NB_ONNX_IMPORT_OP_ATTENTION_H
#define NB_ONNX_IMPORT_OP_ATTENTION_H

#include "onnx_import/node.h"

/* [batch, length, heads * depth] as [batch, heads, length, depth], and back. `heads` is a shape
 * tensor of one element. */
nb_tensor *nb_onnx_split_heads(nb_onnx_node *node, nb_tensor *x, nb_tensor *heads);
nb_tensor *nb_onnx_merge_heads(nb_onnx_node *node, nb_tensor *x);

/* A mask or a bias, lengthened to the `keys` of a cache. It has to reach the end of the filled
 * rows, so `*lengths` gets a check of that. */
nb_tensor *nb_onnx_cache_mask(nb_onnx_node *node, nb_tensor *mask, nb_tensor *keys,
                              nb_tensor **lengths);

#endif
