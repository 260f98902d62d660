/* Padding and resizing. */
#include "onnx_import/node.h"
#include <math.h>

static nb_tensor *pad(nb_onnx_node *node) {
    nb_tensor *x = node->in[0], *pads = nb_onnx_list_argument(node, "pads", 1);
    nb_padding_options options = {
        .border = (nb_border)nb_onnx_choice(node, "mode", "constant|edge|reflect|wrap"),
        .value = node->opset < 11 ? nb_onnx_number(node, x, nb_onnx_float(node, "value", 0))
                                  : node->in[2],
        .axes = nb_onnx_constant_dims(node, node->in[3], "the list of axes")};
    if (options.value && nb_dims_volume(nb_tensor_shape(options.value)) == 0)
        options.value = NULL;
    if (!nb_onnx_check_rank(node, pads, "the list of pads", 1, 2))
        return NULL;
    int count = options.axes.rank ? options.axes.rank : nb_onnx_rank(x);
    pads = nb_onnx_reshape(node, pads, nb_onnx_list(node, NB_DIMS(-1)));
    nb_tensor *before = nb_onnx_slice(node, pads, 0, 0, count);
    nb_tensor *after = nb_onnx_slice(node, pads, 0, count, INT64_MAX);
    return nb_network_add_padding(node->network, x, before, after, &options);
}

/* The axes that the attribute `axes` names, counted from the start; else all of them. */
static nb_dims listed_axes(nb_onnx_node *node) {
    int rank = nb_onnx_rank(node->in[0]);
    nb_dims axes = nb_onnx_dims(node, "axes");
    for (int i = 0; i < axes.rank; i++)
        axes.d[i] = nb_onnx_wrap_axis(node, axes.d[i], rank);
    return axes.rank ? axes : nb_onnx_axes_between(0, rank);
}

static nb_tensor *extents_along(nb_onnx_node *node, nb_tensor *x, nb_dims axes) {
    nb_tensor *shape = nb_network_add_shape(node->network, x);
    return nb_network_add_gather(node->network, shape, nb_onnx_list(node, axes), 0);
}

static nb_tensor *center_crop_pad(nb_onnx_node *node) {
    nb_padding_options options = {.axes = listed_axes(node)};
    nb_tensor *x = node->in[0], *wanted = nb_onnx_cast(node, node->in[1], NB_INT64);
    nb_tensor *growth = NB_ONNX_APPLY(node, SUB, wanted, extents_along(node, x, options.axes));
    nb_tensor *before = NB_ONNX_WITH(node, DIV, growth, 2);
    return nb_network_add_padding(node->network, x, before,
                                  NB_ONNX_APPLY(node, SUB, growth, before), &options);
}

/* ---- Resizing ---- */

/* Older opsets leave an input out by giving an empty tensor. */
static nb_tensor *unless_empty(nb_tensor *tensor) {
    return nb_dims_volume(nb_tensor_shape(tensor)) == 0 ? NULL : tensor;
}

/* Stores the `part`th of `parts` runs of the tensor's values at their axes. */
static void read_by_axis(nb_onnx_node *node, nb_tensor *tensor, const char *what, nb_dims axes,
                         int part, int parts, double *by_axis) {
    size_t count = 0;
    const double *values = nb_onnx_constant(node, tensor, what, NB_FLOAT64, &count);
    if (!values || count != (size_t)axes.rank * (size_t)parts) {
        NB_ONNX_INVALID(node, "%s has %zu values, but needs %d", what, count, axes.rank * parts);
        return;
    }
    for (int i = 0; i < axes.rank; i++)
        by_axis[axes.d[i]] = values[part * axes.rank + i];
}

/* The `part`th of `parts` runs of the values at their axes, as a float32 vector that has `usual` at
 * the other axes. */
static nb_tensor *spread_by_axis(nb_onnx_node *node, nb_tensor *tensor, const char *what,
                                 nb_dims axes, int part, int parts, float usual) {
    nb_tensor *by_axis[NB_MAX_RANK] = {0};
    int rank = nb_onnx_rank(node->in[0]), count = axes.rank * parts;
    tensor = nb_onnx_with_count(node, tensor, count);
    if (nb_dims_volume(nb_tensor_shape(tensor)) != count)
        return NB_ONNX_INVALID(node, "%s needs %d values", what, count);
    tensor = nb_onnx_reshape(node, nb_onnx_cast(node, tensor, NB_FLOAT32),
                             nb_onnx_list(node, NB_DIMS(count)));
    for (int i = 0, at = part * axes.rank; i < axes.rank; i++, at++)
        by_axis[axes.d[i]] = nb_onnx_slice(node, tensor, 0, at, at + 1);
    for (int axis = 0; axis < rank; axis++)
        if (!by_axis[axis])
            by_axis[axis] = nb_onnx_reshape(node, nb_onnx_number(node, tensor, usual),
                                            nb_onnx_list(node, NB_DIMS(1)));
    return nb_network_add_concatenation(node->network, by_axis, rank, 0);
}

static bool varies(const nb_tensor *tensor) {
    return tensor && !nb_tensor_is_constant(tensor);
}

static void read_region(nb_onnx_node *node, nb_tensor *roi, nb_dims axes,
                        nb_resize_options *options) {
    if (varies(roi)) {
        nb_tensor *starts = spread_by_axis(node, roi, "roi", axes, 0, 2, 0);
        options->crop_tensor =
            NB_ONNX_JOIN(node, starts, spread_by_axis(node, roi, "roi", axes, 1, 2, 1));
        return;
    }
    for (int axis = 0; axis < NB_MAX_RANK; axis++)
        options->crop_end[axis] = 1;
    read_by_axis(node, roi, "roi", axes, 0, 2, options->crop_start);
    read_by_axis(node, roi, "roi", axes, 1, 2, options->crop_end);
}

static nb_tensor *resize_by(nb_onnx_node *node, nb_tensor *scales, nb_dims axes,
                            nb_resize_options *options) {
    if (varies(scales)) {
        options->scale_tensor = spread_by_axis(node, scales, "the list of scales", axes, 0, 1, 1);
        return nb_network_add_resize(node->network, node->in[0], NULL, options);
    }
    read_by_axis(node, scales, "the list of scales", axes, 0, 1, options->scales);
    for (int i = 0; i < axes.rank; i++)
        if (options->scales[axes.d[i]] == 0)
            NB_ONNX_INVALID(node, "a scale is 0");
    return nb_network_add_resize(node->network, node->in[0], NULL, options);
}

/* One scale for all the axes: the largest that fits inside `sizes`, or the least that covers it. */
static nb_tensor *resize_keeping_aspect(nb_onnx_node *node, nb_tensor *sizes, nb_dims axes,
                                        bool covers, nb_resize_options *options) {
    nb_tensor *x = node->in[0], *parts[NB_MAX_RANK] = {0};
    double from[NB_MAX_RANK] = {0}, to[NB_MAX_RANK] = {0}, scale = covers ? 0 : INFINITY;
    read_by_axis(node, sizes, "with keep_aspect_ratio_policy, the size", axes, 0, 1, to);
    read_by_axis(node, extents_along(node, x, axes),
                 "with keep_aspect_ratio_policy, the input's size", axes, 0, 1, from);
    for (int i = 0; i < axes.rank; i++)
        scale = (covers ? fmax : fmin)(scale, to[axes.d[i]] / from[axes.d[i]]);
    for (int axis = 0; axis < nb_onnx_rank(x); axis++)
        parts[axis] = nb_onnx_extent(node, x, axis);
    for (int i = 0; i < axes.rank; i++) {
        int64_t extent =
            nb_scalar_of(NB_INT64, roundf((float)scale * (float)from[axes.d[i]])).integer;
        parts[axes.d[i]] = nb_onnx_list(node, NB_DIMS(extent));
        options->scales[axes.d[i]] = scale;
    }
    nb_tensor *shape = nb_network_add_concatenation(node->network, parts, nb_onnx_rank(x), 0);
    return nb_network_add_resize(node->network, x, shape, options);
}

/* The same where only a run tells, in float32 as ONNX Runtime does it. Gives the sizes. */
static nb_tensor *sizes_keeping_aspect(nb_onnx_node *node, nb_tensor *sizes, nb_dims axes,
                                       bool covers, nb_resize_options *options) {
    nb_tensor *from = nb_onnx_cast(node, extents_along(node, node->in[0], axes), NB_FLOAT32);
    nb_tensor *each = NB_ONNX_APPLY(node, DIV, nb_onnx_cast(node, sizes, NB_FLOAT32), from);
    nb_tensor *scale = nb_network_add_reduce(
        node->network, each, covers ? NB_REDUCTION_MAX : NB_REDUCTION_MIN, NB_DIMS(0), true);
    nb_tensor *scales = nb_network_add_gather(node->network, scale,
                                              nb_onnx_list(node, (nb_dims){.rank = axes.rank}), 0);
    options->scale_tensor = spread_by_axis(node, scales, "the list of scales", axes, 0, 1, 1);
    return nb_onnx_cast(node, NB_ONNX_WITH(node, ADD, NB_ONNX_APPLY(node, MUL, from, scale), 0.5),
                        NB_INT64);
}

static nb_tensor *resize_to(nb_onnx_node *node, nb_tensor *sizes, nb_dims axes,
                            nb_resize_options *options) {
    nb_tensor *x = node->in[0], *parts[NB_MAX_RANK] = {0};
    int policy = nb_onnx_choice(node, "keep_aspect_ratio_policy", "stretch|not_larger|not_smaller");
    sizes = nb_onnx_with_count(node, sizes, axes.rank);
    if (nb_dims_volume(nb_tensor_shape(sizes)) != axes.rank)
        return NB_ONNX_INVALID(node, "the sizes need an entry for each of %d axes", axes.rank);
    bool is_fixed = !varies(sizes);
    for (int i = 0; i < axes.rank; i++)
        is_fixed &= nb_tensor_shape(x).d[axes.d[i]] >= 0;
    if (policy && is_fixed)
        return resize_keeping_aspect(node, sizes, axes, policy == 2, options);
    if (policy)
        sizes = sizes_keeping_aspect(node, sizes, axes, policy == 2, options);
    for (int axis = 0; axis < nb_onnx_rank(x); axis++)
        parts[axis] = nb_onnx_extent(node, x, axis);
    for (int i = 0; i < axes.rank; i++)
        parts[axes.d[i]] = nb_onnx_slice(node, sizes, 0, i, i + 1);
    nb_tensor *shape = nb_network_add_concatenation(node->network, parts, nb_onnx_rank(x), 0);
    return nb_network_add_resize(node->network, x, shape, options);
}

static nb_interpolation interpolation_of(nb_onnx_node *node) {
    int mode = nb_onnx_choice(node, "mode", "nearest|linear|cubic|bilinear");
    return mode > NB_INTERPOLATION_CUBIC ? NB_INTERPOLATION_LINEAR : (nb_interpolation)mode;
}

/* Upsample, and Resize in opset 10. These leave the rounding open; it is ONNX Runtime's. */
static nb_tensor *upsample(nb_onnx_node *node) {
    nb_resize_options options = {.interpolation = interpolation_of(node),
                                 .coordinates = NB_COORDINATES_ASYMMETRIC,
                                 .rounding = NB_NEAREST_UP_IF_SHRINKING};
    const Nbonnx__Attribute *given = nb_onnx_read(node, "scales", NB_ONNX_FLOATS);
    nb_tensor *scales =
        given ? nb_network_add_constant(node->network, NB_FLOAT32, NB_DIMS((int64_t)given->n_reals),
                                        given->reals)
              : node->in[1];
    return resize_by(node, scales, listed_axes(node), &options);
}

static nb_resize_coordinates coordinates_of(nb_onnx_node *node) {
    static const nb_resize_coordinates kinds[] = {NB_COORDINATES_HALF_PIXEL,
                                                  NB_COORDINATES_PYTORCH_HALF_PIXEL,
                                                  NB_COORDINATES_HALF_PIXEL_SYMMETRIC,
                                                  NB_COORDINATES_ALIGN_CORNERS,
                                                  NB_COORDINATES_ASYMMETRIC,
                                                  NB_COORDINATES_ASYMMETRIC_CENTERS,
                                                  NB_COORDINATES_CROP};
    return kinds[nb_onnx_choice(node, "coordinate_transformation_mode",
                                "half_pixel|pytorch_half_pixel|half_pixel_symmetric|align_corners|"
                                "asymmetric|tf_half_pixel_for_nn|tf_crop_and_resize")];
}

static nb_tensor *resize(nb_onnx_node *node) {
    if (node->opset < 11)
        return upsample(node);
    nb_resize_options options = {
        .interpolation = interpolation_of(node),
        .coordinates = coordinates_of(node),
        .rounding = (nb_nearest)nb_onnx_choice(node, "nearest_mode",
                                               "round_prefer_floor|round_prefer_ceil|floor|ceil"),
        .cubic_coefficient = nb_onnx_float(node, "cubic_coeff_a", -0.75),
        .exclude_outside = nb_onnx_int(node, "exclude_outside", 0) != 0,
        .antialias = nb_onnx_int(node, "antialias", 0) != 0,
        .outside_value = nb_onnx_float(node, "extrapolation_value", 0)};
    if (options.cubic_coefficient == 0 && options.interpolation == NB_INTERPOLATION_CUBIC)
        return NB_ONNX_UNSUPPORTED(node, "a cubic_coeff_a of 0 is not supported");
    nb_dims axes = listed_axes(node);
    if (options.coordinates == NB_COORDINATES_CROP)
        read_region(node, node->in[1], axes, &options);
    nb_tensor *scales = unless_empty(node->in[2]), *sizes = unless_empty(node->in[3]);
    if (!scales == !sizes)
        return NB_ONNX_INVALID(node, "it needs either scales or sizes");
    return sizes ? resize_to(node, sizes, axes, &options) : resize_by(node, scales, axes, &options);
}

static const nb_onnx_operator rows[] = {
    {"CenterCropPad", 18, 2, 2, center_crop_pad, .needs = NB_NEEDS(1)},
    {"Pad", 2, 1, 4, pad, .needs = NB_NEEDS(1) | NB_NEEDS(3)},
    {"Resize", 10, 1, 4, resize, .needs = NB_NEEDS(1) | NB_NEEDS(2) | NB_NEEDS(3)},
    {"Upsample", 7, 1, 2, upsample, .needs = NB_NEEDS(1)},
};
NB_ONNX_FAMILY(images, rows);
