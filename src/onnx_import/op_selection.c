/* Operators that accumulate, order, scatter and select elements. */
#include "onnx_import/op_windows.h"
#include <math.h>

static int32_t data_axis(nb_onnx_node *node, int64_t otherwise) {
    return nb_onnx_axis(node, "axis", otherwise, nb_onnx_rank(node->in[0]));
}

static nb_tensor *as_vector(nb_onnx_node *node, nb_tensor *x) {
    return nb_onnx_reshape(node, x, nb_onnx_volume(node, x, 0, nb_onnx_rank(x)));
}

static nb_tensor *cumulative(nb_onnx_node *node) {
    nb_dims axis = nb_onnx_constant_dims(node, node->in[1], "the axis");
    if (axis.rank != 1)
        return NB_ONNX_INVALID(node, "the axis has %d elements, but needs 1", axis.rank);
    nb_cumulative_options options = {.exclusive = nb_onnx_int(node, "exclusive", 0) != 0,
                                     .reverse = nb_onnx_int(node, "reverse", 0) != 0};
    return nb_network_add_cumulative(node->network, node->in[0], (nb_reduction)node->variant,
                                     nb_onnx_wrap_axis(node, axis.d[0], nb_onnx_rank(node->in[0])),
                                     &options);
}

/* With sorted=0 any order will do. */
static nb_tensor *top_k(nb_onnx_node *node) {
    nb_tensor *k = node->in[1];
    if (node->opset < 10 && nb_onnx_require(node, "k"))
        k = nb_onnx_list(node, NB_DIMS(nb_onnx_int(node, "k", 0)));
    if (!k)
        return NB_ONNX_INVALID(node, "K is missing");
    nb_reduction which = nb_onnx_int(node, "largest", 1) ? NB_REDUCTION_MAX : NB_REDUCTION_MIN;
    return nb_network_add_top_k(node->network, node->in[0], which, k, data_axis(node, -1),
                                &node->out[1].tensor);
}

/* ---- Scattering ---- */

enum { BY_ELEMENTS, BY_TUPLES };

static nb_tensor *scatter_into(nb_onnx_node *node, nb_tensor *data, nb_tensor *updates,
                               nb_scatter_mode mode) {
    if (node->variant == BY_TUPLES)
        return nb_network_add_scatter_nd(node->network, data, node->in[1], updates, mode);
    return nb_network_add_scatter_elements(node->network, data, node->in[1], updates,
                                           data_axis(node, 0), mode);
}

/* The sums of the data and the updates in `type`, after an operation with a number on each. */
static nb_tensor *sums_of(nb_onnx_node *node, nb_type type, nb_elementwise_operation operation,
                          double number) {
    nb_tensor *data = nb_onnx_with_number(node, operation, node->in[0], number);
    nb_tensor *updates = nb_onnx_with_number(node, operation, node->in[2], number);
    data = nb_onnx_cast(node, data, type);
    return scatter_into(node, data, nb_onnx_cast(node, updates, type), NB_SCATTER_SUM);
}

/* A sum of such integers may need more than 64 bits, so this is a long division of their halves. */
static nb_tensor *mean_of_long_integers(nb_onnx_node *node, nb_tensor *counts) {
    nb_tensor *high = sums_of(node, NB_INT64, NB_ELEMENTWISE_SHIFT_RIGHT, 32);
    nb_tensor *low = sums_of(node, NB_INT64, NB_ELEMENTWISE_AND, UINT32_MAX);
    nb_tensor *carry = NB_ONNX_WITH(node, SHIFT_LEFT, NB_ONNX_APPLY(node, MOD, high, counts), 32);
    low = NB_ONNX_APPLY(node, DIV, NB_ONNX_APPLY(node, ADD, carry, low), counts);
    high = NB_ONNX_WITH(node, SHIFT_LEFT, NB_ONNX_APPLY(node, FLOOR_DIV, high, counts), 32);
    return NB_ONNX_APPLY(node, ADD, high, low);
}

/* The data counts as one of the values, and a mean of integers is rounded down. */
static nb_tensor *scatter_mean(nb_onnx_node *node) {
    nb_type own = nb_tensor_type(node->in[0]);
    if (own == NB_BOOL || own != nb_tensor_type(node->in[2]))
        return NB_ONNX_INVALID(node, "a mean needs data and updates of one numeric type");
    bool is_float = nb_type_is_float(own);
    nb_type wide = is_float ? NB_FLOAT64 : NB_INT64;
    nb_tensor *one = nb_network_add_scalar(node->network, NB_INT32, 1), *ones[2];
    for (int i = 0; i < 2; i++)
        ones[i] = nb_network_add_fill(
            node->network, nb_network_add_shape(node->network, node->in[i ? 2 : 0]), one);
    nb_tensor *counts =
        nb_onnx_cast(node, scatter_into(node, ones[0], ones[1], NB_SCATTER_SUM), wide);
    if (!is_float && nb_type_size(own) == sizeof(int64_t))
        return nb_onnx_cast(node, mean_of_long_integers(node, counts), own);
    nb_tensor *sums = sums_of(node, wide, NB_ELEMENTWISE_MUL, 1);
    nb_tensor *means = nb_network_add_elementwise(
        node->network, sums, counts, is_float ? NB_ELEMENTWISE_DIV : NB_ELEMENTWISE_FLOOR_DIV);
    if (own == NB_FLOAT64) { /* whose sum may overflow where its mean does not */
        nb_tensor *small =
            NB_ONNX_APPLY(node, DIV, sums_of(node, wide, NB_ELEMENTWISE_MUL, 0x1p-32), counts);
        means = nb_network_add_select(
            node->network, NB_ONNX_WITH(node, LESS, NB_ONNX_UNARY(node, ABS, means), INFINITY),
            means, NB_ONNX_WITH(node, MUL, small, 0x1p32));
    }
    return nb_onnx_cast(node, means, own);
}

static nb_tensor *scatter(nb_onnx_node *node) {
    int mode = nb_onnx_choice(
        node, "reduction", node->opset < 29 ? "none|add|mul|min|max" : "none|add|mul|min|max|mean");
    return mode > NB_SCATTER_MAX
               ? scatter_mean(node)
               : scatter_into(node, node->in[0], node->in[2], (nb_scatter_mode)mode);
}

static nb_tensor *tensor_scatter(nb_onnx_node *node) {
    return nb_network_add_kv_cache_update(node->network, node->in[0], node->in[1], node->in[2],
                                          data_axis(node, -2),
                                          nb_onnx_choice(node, "mode", "linear|circular") == 1);
}

static nb_tensor *col2im(nb_onnx_node *node) {
    nb_convolution_options options = nb_onnx_window_options(node, NB_ONNX_DILATIONS);
    return nb_network_add_col2im(node->network, node->in[0], node->in[1], node->in[2], &options);
}

/* The least input that pooling by the node's attributes turns into x. */
static nb_tensor *unpooled_shape(nb_onnx_node *node, nb_tensor *x) {
    nb_convolution_options options = nb_onnx_window_options(node, 0);
    nb_dims window = nb_onnx_dims(node, "kernel_shape");
    int rank = nb_onnx_rank(x);
    if (rank < 3 || window.rank != rank - 2 ||
        (options.stride.rank && options.stride.rank != window.rank) ||
        (options.padding.rank && options.padding.rank != window.rank))
        return NB_ONNX_INVALID(
            node, "kernel_shape, strides and pads do not fit an input of rank %d", rank);
    nb_dims factors = {rank, {1, 1}}, terms = {rank, {0, 0}};
    for (int axis = 0; axis < window.rank; axis++) {
        int64_t parts[] = {window.d[axis], options.stride.rank ? options.stride.d[axis] : 1,
                           options.padding.d[axis], options.post_padding.d[axis]};
        for (size_t i = 0; i < NB_COUNT(parts); i++)
            if (parts[i] < 0 || parts[i] > INT32_MAX)
                return NB_ONNX_INVALID(node, "kernel_shape, strides or pads are out of range");
        factors.d[2 + axis] = parts[1];
        terms.d[2 + axis] = parts[0] - parts[1] - parts[2] - parts[3];
    }
    nb_tensor *shape = nb_network_add_shape(node->network, x);
    return NB_ONNX_APPLY(node, ADD, NB_ONNX_APPLY(node, MUL, shape, nb_onnx_list(node, factors)),
                         nb_onnx_list(node, terms));
}

/* The indices count through the whole output, whose shape is that least one unless it is given. */
static nb_tensor *max_unpool(nb_onnx_node *node) {
    nb_network *network = node->network;
    nb_tensor *x = node->in[0], *least = unpooled_shape(node, x);
    nb_tensor *zeros =
        nb_network_add_fill(network, node->in[2] ? node->in[2] : least, nb_onnx_number(node, x, 0));
    nb_onnx_check_rank(node, zeros, "the output", nb_onnx_rank(x), nb_onnx_rank(x));
    nb_tensor *flat = as_vector(node, zeros);
    nb_tensor *at = nb_network_add_index_check(network, as_vector(node, node->in[1]),
                                               nb_network_add_shape(network, flat));
    flat = nb_network_add_scatter_elements(network, flat, at, as_vector(node, x), 0,
                                           NB_SCATTER_REPLACE);
    return nb_onnx_reshape_like(node, flat, zeros);
}

/* ---- Selecting ---- */

static nb_tensor *non_zero(nb_onnx_node *node) {
    return nb_network_add_non_zero(node->network, node->in[0]);
}

/* Without an axis, these two work on the flattened input. */
static nb_tensor *along_axis(nb_onnx_node *node, int32_t *axis) {
    bool has_axis = nb_onnx_attribute(node, "axis");
    *axis = has_axis ? data_axis(node, 0) : 0;
    return has_axis ? node->in[0] : as_vector(node, node->in[0]);
}

static nb_tensor *compress(nb_onnx_node *node) {
    int32_t axis;
    nb_tensor *x = along_axis(node, &axis), *condition = node->in[1];
    nb_onnx_check_rank(node, condition, "the condition", 1, 1);
    condition = nb_network_add_slice(node->network, condition, nb_onnx_list(node, NB_DIMS(0)),
                                     nb_onnx_extent(node, x, axis), NULL, NB_DIMS(0));
    nb_tensor *positions = as_vector(node, nb_network_add_non_zero(node->network, condition));
    return nb_network_add_gather(node->network, x, positions, axis);
}

static nb_tensor *unique(nb_onnx_node *node) {
    int32_t axis;
    nb_tensor *x = along_axis(node, &axis);
    return nb_network_add_unique(node->network, x, axis, nb_onnx_int(node, "sorted", 1) != 0,
                                 &node->out[1].tensor, &node->out[2].tensor, &node->out[3].tensor);
}

static nb_tensor *non_max_suppression(nb_onnx_node *node) {
    nb_nms_options options = {.max_per_class =
                                  node->in[2] ? node->in[2]
                                              : nb_network_add_scalar(node->network, NB_INT64, 0),
                              .iou_threshold = node->in[3],
                              .score_threshold = node->in[4],
                              .centered = nb_onnx_int(node, "center_point_box", 0) != 0};
    return nb_network_add_nms(node->network, node->in[0], node->in[1], &options);
}

/* To TensorRT a number is a list of one, and YOLOv7's exporter and its heirs write some so. */
static const Nbonnx__Attribute *list_of_one(nb_onnx_node *node, const char *name,
                                            nb_onnx_kind kind) {
    const Nbonnx__Attribute *attribute = nb_onnx_attribute(node, name);
    bool is_one = attribute && attribute->kind == (int32_t)kind &&
                  (kind == NB_ONNX_INTS ? attribute->n_integers : attribute->n_reals) == 1;
    return is_one ? nb_onnx_read(node, name, kind) : NULL;
}

static float float_field(nb_onnx_node *node, const char *name, float otherwise) {
    const Nbonnx__Attribute *list = list_of_one(node, name, NB_ONNX_FLOATS);
    return list ? list->reals[0] : (float)nb_onnx_float(node, name, otherwise);
}

static int32_t int_field(nb_onnx_node *node, const char *name, int32_t otherwise) {
    const Nbonnx__Attribute *list = list_of_one(node, name, NB_ONNX_INTS);
    int64_t value = list ? list->integers[0] : nb_onnx_int(node, name, otherwise);
    if (value == (int32_t)value)
        return (int32_t)value;
    NB_ONNX_INVALID(node, "\"%s\" is out of range", name);
    return 0;
}

/* TensorRT's plugin, with its defaults. TensorRT's parser reads the version and the namespace. */
static nb_tensor *efficient_nms(nb_onnx_node *node) {
    int32_t coding = int_field(node, "box_coding", 0);
    int32_t background = int_field(node, "background_class", -1);
    nb_fixed_nms_options options = {.iou_threshold = float_field(node, "iou_threshold", 0.5F),
                                    .score_threshold = float_field(node, "score_threshold", 0.5F),
                                    .background_class = background,
                                    .has_background = background >= 0,
                                    .applies_sigmoid = int_field(node, "score_activation", 0) != 0,
                                    .class_agnostic = int_field(node, "class_agnostic", 0) != 0,
                                    .centered = coding == 1,
                                    .anchors = node->in[2]};
    if (coding != 0 && coding != 1)
        return NB_ONNX_INVALID(node, "box_coding is %d, but has to be 0 or 1", (int)coding);
    nb_label version = nb_onnx_string(node, "plugin_version", "1");
    if (strcmp(version.text, "1") != 0 || nb_onnx_string(node, "plugin_namespace", "").text[0])
        return NB_ONNX_UNSUPPORTED(
            node, "only plugin_version \"1\" is supported, with no plugin_namespace");
    nb_tensor *count = NULL, *scores = node->in[1];
    if (nb_onnx_rank(scores) == 4) /* the plugin also takes a last axis of 1 */
        scores = nb_network_add_squeeze(node->network, scores, NB_DIMS(3));
    node->out[1].tensor = nb_network_add_fixed_nms(
        node->network, node->in[0], scores, int_field(node, "max_output_boxes", 100), &options,
        &node->out[2].tensor, &node->out[3].tensor, &count);
    return nb_network_add_unsqueeze(node->network, count, NB_DIMS(1));
}

static const nb_onnx_operator rows[] = {
    {"Col2Im", 18, 3, 3, col2im, .needs = NB_NEEDS(1) | NB_NEEDS(2)},
    {"Compress", 9, 2, 2, compress, .needs = 0},
    {"CumProd", 26, 2, 2, cumulative, NB_REDUCTION_PRODUCT, .needs = NB_NEEDS(1)},
    {"CumSum", 11, 2, 2, cumulative, NB_REDUCTION_SUM, .needs = NB_NEEDS(1)},
    {"EfficientNMS_TRT", 1, 2, 3, .parse = efficient_nms},
    {"MaxUnpool", 9, 2, 3, max_unpool, .needs = NB_NEEDS(2)},
    {"NonMaxSuppression", 10, 2, 5, non_max_suppression, .needs = 0},
    {"NonZero", 9, 1, 1, non_zero, .needs = 0},
    {"Scatter", 9, 3, 3, scatter, .variant = BY_ELEMENTS},
    {"ScatterElements", 11, 3, 3, scatter, .variant = BY_ELEMENTS},
    {"ScatterND", 11, 3, 3, scatter, .variant = BY_TUPLES},
    {"TensorScatter", 24, 2, 3, .parse = tensor_scatter},
    {"TopK", 1, 1, 2, top_k, .needs = NB_NEEDS(1)},
    {"Unique", 11, 1, 1, unique, .needs = 0},
};
NB_ONNX_FAMILY(selection, rows);
