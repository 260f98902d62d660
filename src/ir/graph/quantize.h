/* Linear quantization to 8 bits, in the form that the compiler recognises.
 *
 * Quantized values are int8, uint8 or NB_FLOAT8_E4M3FN, whose values are uint8 nodes here. A scale
 * and a zero point are float32, and broadcast to the tensor; the zero point may be NULL. */
#ifndef NB_IR_GRAPH_QUANTIZE_H
#define NB_IR_GRAPH_QUANTIZE_H

#include "ir/graph/ops.h"

static inline bool nb_type_is_quantized(nb_type type) {
    return type == NB_INT8 || type == NB_UINT8 || type == NB_FLOAT8_E4M3FN;
}

/* The nearest quantized value to x / scale + zero_point, for a float32 x. It saturates. */
nb_value nb_quantize(nb_graph *graph, nb_value x, nb_value scale, nb_value zero_point,
                     nb_type type);

/* (quantized - zero_point) * scale, as float32, for values of `type`. */
nb_value nb_dequantize(nb_graph *graph, nb_value quantized, nb_value scale, nb_value zero_point,
                       nb_type type);

/* The type of the quantized values that a node makes or reads, or NB_TYPE_NONE if it does not. It
 * is never NB_UINT8: those values, and their zero point, become int8 by losing 128. */
nb_type nb_quantizes_to(const nb_node *node);
nb_type nb_dequantizes_from(const nb_node *node);

/* `value` as a node that dequantizes, if it is one or only moves the elements of one; else NULL. */
nb_value nb_as_dequantized(nb_graph *graph, nb_value value);

/* Whether any node quantizes or dequantizes. */
bool nb_graph_is_quantized(const nb_graph *graph);

#endif
