/* A convolution's stride and dilation, without their common factor. */
#ifndef NB_TARGETS_CUDA_KERNELS_CONV_LATTICE_H
#define NB_TARGETS_CUDA_KERNELS_CONV_LATTICE_H

#include "ir/step/step.h"

/* `dilation` strides go as far as `stride` taps, and no fewer do. */
typedef struct nb_lattice {
    int64_t stride, dilation;
} nb_lattice;

static inline nb_lattice nb_lattice_of(const nb_step *conv, int axis) {
    int64_t stride = conv->attributes.stride[axis], dilation = conv->attributes.dilation[axis];
    int64_t common = nb_common_divisor(stride, dilation);
    return (nb_lattice){stride / common, dilation / common};
}

#endif
