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

/* input [N, C, spatial...], kernel [M, C / groups, window...] for M output channels, and bias [M]
 * or NULL, all of one floating-point type, with 1 to 3 spatial axes. */
NB_API nb_tensor *nb_network_add_convolution_nd(nb_network *network, nb_tensor *input,
                                                nb_tensor *kernel, nb_tensor *bias,
                                                const nb_convolution_options *options);

/* The lists are as for a convolution, but padding is cut from the output. With a padding mode, the
 * output is input * stride. */
typedef struct nb_deconvolution_options {
    nb_dims stride;
    nb_dims padding;
    nb_dims post_padding;
    nb_dims dilation;
    nb_dims output_padding; /* further positions at the end of each axis */
    nb_dims output_extents; /* decide the padding; an odd pixel goes first, but for SAME_UPPER */
    int64_t groups;
    nb_padding_mode padding_mode;
    uint64_t reserved[16];
} nb_deconvolution_options;

/* The transposed convolution. Its kernel is [C, M / groups, window...]. */
NB_API nb_tensor *nb_network_add_deconvolution_nd(nb_network *network, nb_tensor *input,
                                                  nb_tensor *kernel, nb_tensor *bias,
                                                  const nb_deconvolution_options *options);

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

/* ---- Padding ---- */

/* What lies outside "abc". */
typedef enum nb_border {
    NB_BORDER_CONSTANT = 0, /* 00abc00 */
    NB_BORDER_EDGE = 1,     /* aaabccc */
    NB_BORDER_REFLECT = 2,  /* cbabcba */
    NB_BORDER_WRAP = 3      /* bcabcab */
} nb_border;

typedef struct nb_padding_options {
    nb_border border;
    nb_tensor *value; /* of a constant border: one element; default 0 */
    nb_dims axes;     /* default: all */
    uint64_t reserved[8];
} nb_padding_options;

/* `before` and `after` are shape tensors with an amount for each axis. A negative one cuts. */
NB_API nb_tensor *nb_network_add_padding(nb_network *network, nb_tensor *input, nb_tensor *before,
                                         nb_tensor *after, const nb_padding_options *options);

/* ---- Resizing and sampling ---- */

typedef enum nb_interpolation {
    NB_INTERPOLATION_NEAREST = 0,
    NB_INTERPOLATION_LINEAR = 1,
    NB_INTERPOLATION_CUBIC = 2
} nb_interpolation;

/* Where position p of an axis of `to` elements lies in the input's axis of `from` elements. */
typedef enum nb_resize_coordinates {
    NB_COORDINATES_HALF_PIXEL = 0,           /* (p + 1/2) / scale - 1/2 */
    NB_COORDINATES_PYTORCH_HALF_PIXEL = 1,   /* likewise, but 0 if `to` is 1 */
    NB_COORDINATES_HALF_PIXEL_SYMMETRIC = 2, /* likewise, and moved so that the centers agree */
    NB_COORDINATES_ALIGN_CORNERS = 3,        /* p (from - 1) / (to - 1) */
    NB_COORDINATES_ALIGN_SCALED_CORNERS = 4, /* p (from - 1) / (from * scale - 1) */
    NB_COORDINATES_ASYMMETRIC = 5,           /* p / scale */
    NB_COORDINATES_ASYMMETRIC_CENTERS = 6,   /* (p + 1/2) / scale */
    NB_COORDINATES_CROP = 7                  /* with its corners at crop_start and crop_end */
} nb_resize_coordinates;

typedef enum nb_nearest {
    NB_NEAREST_HALF_DOWN = 0, /* to the nearest, and down from halfway */
    NB_NEAREST_HALF_UP = 1,
    NB_NEAREST_DOWN = 2,
    NB_NEAREST_UP = 3,
    NB_NEAREST_UP_IF_SHRINKING = 4 /* up along an axis whose scale is below 1, and else down */
} nb_nearest;

typedef struct nb_resize_options {
    double scales[NB_MAX_RANK]; /* for each axis; default: the ratio of the extents */
    nb_interpolation interpolation;
    nb_resize_coordinates coordinates;
    nb_nearest rounding;      /* to the nearest neighbour */
    double cubic_coefficient; /* default -0.75 */
    bool exclude_outside;     /* pixels outside get no weight, rather than the edge's value */
    bool antialias;           /* widens the filter along axes that shrink */
    double crop_start[NB_MAX_RANK], crop_end[NB_MAX_RANK]; /* 0 and 1 are the outermost pixels */
    double outside_value;                                  /* where a crop leaves the input */
    /* In place of `scales`: a float32 vector that follows from what a shape tensor may. */
    nb_tensor *scale_tensor;
    /* In place of the two crop arrays: a vector of any floats, all starts and then all ends. */
    nb_tensor *crop_tensor;
    uint64_t reserved[14];
} nb_resize_options;

/* `shape` is a shape tensor with every extent of the result. If it is NULL, each is the input's
 * times its scale, in float32, rounded down. */
NB_API nb_tensor *nb_network_add_resize(nb_network *network, nb_tensor *input, nb_tensor *shape,
                                        const nb_resize_options *options);

typedef struct nb_grid_sample_options {
    nb_interpolation interpolation; /* with NULL options, linear */
    nb_border border;               /* a constant one is 0 */
    bool align_corners; /* -1 and 1 are the outermost pixels' centers, rather than their edges */
    uint64_t reserved[8];
} nb_grid_sample_options;

/* Samples the input at the points of `grid` [N, output extents..., 1 to 3]. A point's coordinates
 * run from -1 to 1, and the first is along the input's last axis. */
NB_API nb_tensor *nb_network_add_grid_sample(nb_network *network, nb_tensor *input, nb_tensor *grid,
                                             const nb_grid_sample_options *options);

typedef struct nb_roi_align_options {
    double scale; /* from the boxes' coordinates to the input's pixels; default 1 */
    /* Along each side of a bin. The default is one for each pixel that the bin covers, so that an
     * empty, inverted or infinite box gives 0. */
    int32_t samples;
    bool takes_maximum; /* of the samples' weighted corners, rather than the samples' mean */
    bool unaligned;     /* boxes are not moved back by half a pixel, and are 1 wide at least */
    uint64_t reserved[8];
} nb_roi_align_options;

/* Pools each of `boxes` [regions, 4], which are x1, y1, x2, y2, into `size`, a height and a width.
 * The integers `items` [regions] say which image of the batch each is in, as a gather's indices do.
 * A sample more than a pixel outside the image counts as 0, and a box with a NaN gives NaN. */
NB_API nb_tensor *nb_network_add_roi_align(nb_network *network, nb_tensor *input, nb_tensor *boxes,
                                           nb_tensor *items, nb_dims size,
                                           const nb_roi_align_options *options);

#endif
