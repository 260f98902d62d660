/* The geometry that convolutions and pooling share. */
#ifndef NB_LAYERS_WINDOW_H
#define NB_LAYERS_WINDOW_H

#include "layers/network.h"

/* As the user gave them: each list has an entry for every spatial axis, or none. */
typedef struct nb_window_options {
    nb_dims stride, padding, post_padding, dilation;
    nb_padding_mode padding_mode;
    bool round_up;
} nb_window_options;

typedef struct nb_window_axis {
    int64_t stride, dilation;
    nb_expr before, after, output;
} nb_window_axis;

/* Slides a window of `taps` over the axes of `input` from 2 on. False on failure. */
bool nb_slide_window(nb_graph *graph, const nb_shape *input, const nb_expr *taps,
                     const nb_window_options *options, nb_window_axis *axes);

/* The same for a transposed convolution, whose window slides over the output. */
bool nb_spread_window(nb_graph *graph, const nb_shape *input, const nb_expr *taps,
                      const nb_deconvolution_options *options, nb_window_axis *axes);

#endif
