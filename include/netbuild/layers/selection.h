/* Layers that accumulate, order, transform, scatter and select elements. Include netbuild.h;
 * layers.h defines shape tensors. All of them give the same result in every run. */
#ifndef NETBUILD_LAYERS_SELECTION_H
#define NETBUILD_LAYERS_SELECTION_H

#include "arithmetic.h"
#include "spatial.h"

/* ---- Along an axis ---- */

typedef struct nb_cumulative_options {
    bool exclusive; /* each result leaves its own element out */
    bool reverse;   /* from the end of the axis */
    uint64_t reserved[8];
} nb_cumulative_options;

/* Running totals, for NB_REDUCTION_SUM or NB_REDUCTION_PRODUCT. Integers wrap. */
NB_API nb_tensor *nb_network_add_cumulative(nb_network *network, nb_tensor *input,
                                            nb_reduction reduction, int32_t axis,
                                            const nb_cumulative_options *options);

/* The k greatest (NB_REDUCTION_MAX) or least (NB_REDUCTION_MIN) elements along an axis, in that
 * order. Equal ones keep their order, and a NaN is greater than any number. `k` is a shape tensor
 * of one element, or NULL to sort all. `indices` may be NULL, and gets their int64 positions. */
NB_API nb_tensor *nb_network_add_top_k(nb_network *network, nb_tensor *input,
                                       nb_reduction reduction, nb_tensor *k, int32_t axis,
                                       nb_tensor **indices);

typedef struct nb_dft_options {
    bool inverse; /* which also divides by the length */
    /* Only the first length / 2 + 1 bins. An inverse takes those, and gives real values. */
    bool onesided;
    uint64_t reserved[8];
} nb_dft_options;

/* The discrete Fourier transform along any axis but the last, which has an extent of 1 for real
 * values, or 2 for their real and imaginary parts. The input is cut or padded with zeros to
 * `length`, a shape tensor of one element. NULL is the axis's extent, or 2 * (extent - 1) for a
 * one-sided inverse. */
NB_API nb_tensor *nb_network_add_dft(nb_network *network, nb_tensor *input, int32_t axis,
                                     nb_tensor *length, const nb_dft_options *options);

/* ---- Scattering ---- */

typedef enum nb_scatter_mode {
    NB_SCATTER_REPLACE = 0,
    NB_SCATTER_SUM = 1,
    NB_SCATTER_PRODUCT = 2,
    NB_SCATTER_MIN = 3,
    NB_SCATTER_MAX = 4
} nb_scatter_mode;

/* These two give `data` with the updates applied in row-major order, so the last replacement of an
 * element stays. A negative index counts from the end, and one outside its axis is an error.
 *
 * `updates` has the shape of `indices`, each of which replaces its own coordinate along `axis`. */
NB_API nb_tensor *nb_network_add_scatter_elements(nb_network *network, nb_tensor *data,
                                                  nb_tensor *indices, nb_tensor *updates,
                                                  int32_t axis, nb_scatter_mode mode);

/* The last axis of `indices` holds the leading coordinates of a part of `data`. */
NB_API nb_tensor *nb_network_add_scatter_nd(nb_network *network, nb_tensor *data,
                                            nb_tensor *indices, nb_tensor *updates,
                                            nb_scatter_mode mode);

/* `cache` [batch, ...] with `update` written along `axis`, from each sample's entry of `starts`
 * [batch], or from 0 if that is NULL. An update that does not fit the axis from there is an error,
 * or if `circular` wraps round. */
NB_API nb_tensor *nb_network_add_kv_cache_update(nb_network *network, nb_tensor *cache,
                                                 nb_tensor *update, nb_tensor *starts, int32_t axis,
                                                 bool circular);

/* Adds columns [N, C * the window's volume, positions] up into an image [N, C, spatial...], each
 * where a convolution would have read it. `image` and `window` are shape tensors with an element
 * for each spatial axis. The options have no groups. */
NB_API nb_tensor *nb_network_add_col2im(nb_network *network, nb_tensor *input, nb_tensor *image,
                                        nb_tensor *window, const nb_convolution_options *options);

/* ---- Detections ---- */

typedef struct nb_fixed_nms_options {
    float iou_threshold;   /* a box goes if it overlaps a kept one by more */
    float score_threshold; /* lower scores do not count, nor does a NaN */
    /* Only so many of an image's best scores count. Default: 4096, or `max_results` if more. */
    int32_t max_candidates;
    int32_t background_class;
    bool has_background;  /* the scores of that class do not count */
    bool applies_sigmoid; /* to the scores, before their threshold */
    bool class_agnostic;  /* a box also goes for one of another class */
    bool centered;        /* a box or anchor is its center and its size, not two opposite corners */
    /* [1 or batch, boxes, 4], or NULL. The boxes are then added to these; but if `centered`, a
     * center is the anchor's + the box's * the anchor's size, and a size is the anchor's * exp(the
     * box's). */
    nb_tensor *anchors;
    uint64_t reserved[8];
} nb_fixed_nms_options;

/* Non-maximum suppression with a fixed number of results, for which the host waits for nothing. It
 * takes boxes [batch, boxes, 4] or [batch, boxes, classes, 4] and scores [batch, boxes, classes],
 * and works in float32. Gives each image's kept boxes [batch, max_results, 4] by falling score, as
 * their lower and upper corners. Equal scores keep their order. The further outputs may be NULL:
 * the scores and int32 classes [batch, max_results], and the int32 count [batch], past which all is
 * 0. */
NB_API nb_tensor *nb_network_add_fixed_nms(nb_network *network, nb_tensor *boxes, nb_tensor *scores,
                                           int32_t max_results, const nb_fixed_nms_options *options,
                                           nb_tensor **kept_scores, nb_tensor **classes,
                                           nb_tensor **count);

/* ---- With an extent that the data decides; context.h says how to receive such outputs ---- */

/* The int64 coordinates [rank, count] of the elements that are not zero, in row-major order. */
NB_API nb_tensor *nb_network_add_non_zero(nb_network *network, nb_tensor *input);

/* Each tensor has one element, and may be computed during the run. */
typedef struct nb_nms_options {
    nb_tensor *max_per_class;   /* an integer; default: no limit */
    nb_tensor *iou_threshold;   /* a box goes if it overlaps a kept one by more; default 0 */
    nb_tensor *score_threshold; /* only greater scores count; default: all do */
    bool centered; /* a box is its center and its size, rather than two opposite corners */
    uint64_t reserved[8];
} nb_nms_options;

/* Non-maximum suppression of boxes [batch, boxes, 4] by scores [batch, classes, boxes], in float32.
 * Gives int64 rows [count, 3] of sample, class and box, by sample, class and falling score. */
NB_API nb_tensor *nb_network_add_nms(nb_network *network, nb_tensor *boxes, nb_tensor *scores,
                                     const nb_nms_options *options);

/* The distinct slices of the input along an axis: ascending if `sorted`, else as they first occur.
 * The other axes are fixed, and have at most 64 elements together. The int64 vectors, of which each
 * may be NULL, get each one's first position, which one each slice is, and how often each occurs.
 */
NB_API nb_tensor *nb_network_add_unique(nb_network *network, nb_tensor *input, int32_t axis,
                                        bool sorted, nb_tensor **indices, nb_tensor **inverse,
                                        nb_tensor **counts);

#endif
