/* Scaling and normalization. Include netbuild.h.
 *
 * A scale, shift or bias may be NULL, and of any floating-point type. Statistics of float16 and
 * bfloat16 are computed in float32. */
#ifndef NETBUILD_LAYERS_NORMALIZATION_H
#define NETBUILD_LAYERS_NORMALIZATION_H

#include "../base.h"

/* (input * scale + shift) ^ power. Each of the three is NULL, has one element, is a vector with a
 * value for each position along `axis`, or has the input's axes from `axis` on. */
NB_API nb_tensor *nb_network_add_scale(nb_network *network, nb_tensor *input, nb_tensor *scale,
                                       nb_tensor *shift, nb_tensor *power, int32_t axis);

/* (input - mean) / sqrt(variance + epsilon) * scale + bias, each with a value for each channel. */
NB_API nb_tensor *nb_network_add_batch_normalization(nb_network *network, nb_tensor *input,
                                                     nb_tensor *scale, nb_tensor *bias,
                                                     nb_tensor *mean, nb_tensor *variance,
                                                     double epsilon);

/* The same with the mean and variance over `axes`. `scale` and `bias` broadcast to the input. */
NB_API nb_tensor *nb_network_add_layer_normalization(nb_network *network, nb_tensor *input,
                                                     nb_tensor *scale, nb_tensor *bias,
                                                     nb_dims axes, double epsilon);

/* input / sqrt(mean of its squares over `axes` + epsilon) * scale */
NB_API nb_tensor *nb_network_add_rms_normalization(nb_network *network, nb_tensor *input,
                                                   nb_tensor *scale, nb_dims axes, double epsilon);

/* Normalizes each group of channels of each [C, spatial...] item. `scale` and `bias` are [C]. */
NB_API nb_tensor *nb_network_add_group_normalization(nb_network *network, nb_tensor *input,
                                                     nb_tensor *scale, nb_tensor *bias,
                                                     int64_t groups, double epsilon);

/* The same with a group for each channel. */
NB_API nb_tensor *nb_network_add_instance_normalization(nb_network *network, nb_tensor *input,
                                                        nb_tensor *scale, nb_tensor *bias,
                                                        double epsilon);

/* input / (bias + alpha * mean of the squares in a window of channels) ^ beta */
NB_API nb_tensor *nb_network_add_lrn(nb_network *network, nb_tensor *input, int64_t window,
                                     double alpha, double beta, double bias);

#endif
