/* What the operators that slide a window share. */
#ifndef NB_ONNX_IMPORT_OP_WINDOWS_H
#define NB_ONNX_IMPORT_OP_WINDOWS_H

#include "onnx_import/node.h"

/* From the attributes strides, dilations, pads, auto_pad and group. */
nb_convolution_options nb_onnx_window_options(nb_onnx_node *node);

/* A convolution by the node's attributes. `bias` may be NULL. */
nb_tensor *nb_onnx_convolve(nb_onnx_node *node, nb_tensor *x, nb_tensor *kernel, nb_tensor *bias);

#endif
