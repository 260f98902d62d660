/* What the ways to compute LinearAttention share.
 *
 * With G groups of keys, each with R states, each of which Q queries read, all tensors have the
 * axes [batch, token, G, R, Q, key's depth, value's depth], or 1 where they do not vary. So sharing
 * heads is broadcasting. All are float32. */
#ifndef NB_ONNX_IMPORT_OP_LINEAR_ATTENTION_H
#define NB_ONNX_IMPORT_OP_LINEAR_ATTENTION_H

#include "onnx_import/node.h"

enum { TOKEN_AXIS = 1, KEY_AXIS = 5, VALUE_AXIS = 6 };

/* The operator's inputs, of which the decay and beta may be NULL, and its outputs. */
enum { QUERY, KEY, VALUE, PAST, DECAY, BETA, INPUT_COUNT };
enum { OUTPUT, LAST_STATE, ALL_STATES, RESULT_COUNT };

/* Sets the output, which is not yet scaled, and the last state, by matmuls over many tokens. */
void nb_onnx_run_chunks(nb_onnx_node *node, nb_tensor *const *inputs, nb_tensor **results);

#endif
