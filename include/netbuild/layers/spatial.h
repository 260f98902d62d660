/* Layers over images and other [N, C, spatial...] tensors. Include netbuild.h. */
#ifndef NETBUILD_LAYERS_SPATIAL_H
#define NETBUILD_LAYERS_SPATIAL_H

#include "../base.h"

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

/* ---- Pooling ---- */

typedef enum nb_pooling {
    NB_POOLING_MAX = 0,
    NB_POOLING_AVERAGE = 1,
    NB_POOLING_SUM = 2,
    NB_POOLING_ARGMAX = 3 /* int64: where the first maximum lies in its channel, row-major */
} nb_pooling;

/* The lists are as for a convolution. */
typedef struct nb_pooling_options {
    nb_dims stride; /* default 1 */
    nb_dims padding;
    nb_dims post_padding;
    nb_dims dilation;
    nb_padding_mode padding_mode;
    bool round_up;      /* keep a last window that overhangs, if it starts before the padding */
    bool count_padding; /* an average counts the padding as zeros */
    uint64_t reserved[16];
} nb_pooling_options;

/* `window` has an entry for each of 1 to 3 spatial axes. For global pooling, reduce. */
NB_API nb_tensor *nb_network_add_pooling_nd(nb_network *network, nb_tensor *input,
                                            nb_pooling pooling, nb_dims window,
                                            const nb_pooling_options *options);

#endif
