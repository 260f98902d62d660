/* Reading ONNX's tensor message. Messages speak of "it": the caller prefixes the tensor's name. */
#ifndef NB_ARRAYS_ONNX_TENSOR_H
#define NB_ARRAYS_ONNX_TENSOR_H

#include "base/status.h"
#include "onnx_tensor.pb-c.h"

typedef Nbonnx__Tensor nb_onnx_tensor;

/* The type that ONNX numbers `code`. One that netbuild lacks is refused by its name. */
nb_status nb_onnx_type(int64_t code, nb_type *type);

/* Whether the values are in another file, which `external_data` names. */
bool nb_onnx_tensor_is_external(const nb_onnx_tensor *tensor);

/* Gives the checked type, shape and size in bytes. Unless the tensor is external, it also checks
 * that the message holds exactly that many values, so `size` is safe to allocate. */
nb_status nb_onnx_tensor_measure(const nb_onnx_tensor *tensor, nb_type *type, nb_dims *shape,
                                 size_t *size);

/* Writes the values of a tensor that is not external into `values`, of the measured size. */
nb_status nb_onnx_tensor_decode(const nb_onnx_tensor *tensor, void *values);

#endif
