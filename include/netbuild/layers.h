/* The layers. Include netbuild.h; network.h says how failures are reported.
 *
 * In an options struct, a list of rank 0 or a zero means "the default" only where zero is no legal
 * value (a stride, a number of groups). A negative axis counts from the end. */
#ifndef NETBUILD_LAYERS_H
#define NETBUILD_LAYERS_H

#include "base.h"

/* ---- Convolution ---- */

typedef enum nb_padding_mode {
    NB_PADDING_EXPLICIT = 0,
    NB_PADDING_SAME_UPPER = 1, /* output = ceil(input / stride); an odd pixel goes at the end */
    NB_PADDING_SAME_LOWER = 2  /* likewise, with the odd pixel at the start */
} nb_padding_mode;

/* Each list has an entry for every spatial axis, or none. */
typedef struct nb_convolution_options {
    nb_dims stride;       /* default 1 */
    nb_dims padding;      /* zeros before each axis, and after it unless post_padding is given */
    nb_dims post_padding; /* zeros after each axis */
    nb_dims dilation;     /* default 1 */
    int64_t groups;       /* default 1 */
    nb_padding_mode padding_mode;
    uint64_t reserved[16];
} nb_convolution_options;

/* input [N, C, spatial...], kernel [maps, C / groups, window...] and bias [maps] or NULL, all of
 * one floating-point type, with 1 to 3 spatial axes. */
NB_API nb_tensor *nb_network_add_convolution_nd(nb_network *network, nb_tensor *input,
                                                nb_tensor *kernel, nb_tensor *bias,
                                                const nb_convolution_options *options);

/* ---- Activation ---- */

typedef enum nb_activation {
    NB_ACTIVATION_RELU = 0,
    NB_ACTIVATION_SIGMOID = 1,
    NB_ACTIVATION_TANH = 2
} nb_activation;

typedef struct nb_activation_options {
    double alpha;
    double beta;
    uint64_t reserved[4];
} nb_activation_options;

NB_API nb_tensor *nb_network_add_activation(nb_network *network, nb_tensor *input,
                                            nb_activation activation,
                                            const nb_activation_options *options);

#endif
