/* What the parsers of attention and its kin share. */
#ifndef NB_ONNX_IMPORT_OP_ATTENTION_H
#define NB_ONNX_IMPORT_OP_ATTENTION_H

#include "onnx_import/node.h"

/* [batch, length, heads * depth] as [batch, heads, length, depth], and back. `heads` is a shape
 * tensor of one element. */
nb_tensor *nb_onnx_split_heads(nb_onnx_node *node, nb_tensor *x, nb_tensor *heads);
nb_tensor *nb_onnx_merge_heads(nb_onnx_node *node, nb_tensor *x);

/* A mask or a bias whose last axis is lengthened to `keys`, with `value`. */
nb_tensor *nb_onnx_pad_keys(nb_onnx_node *node, nb_tensor *mask, nb_tensor *keys, double value);

/* x [batch, heads, length, depth] after a rotary embedding of its first `width` elements. The
 * tables may have further pairs. */
nb_tensor *nb_onnx_rotate(nb_onnx_node *node, nb_tensor *x, nb_tensor *const *tables,
                          nb_tensor *width, const nb_rotary_options *options);

#endif
