/* Operators that ONNX once had as experiments. Old converters wrote them, and ONNX Runtime still
 * runs them. */
#include "onnx_import/node.h"

static nb_tensor *activation(nb_onnx_node *node) {
    if (node->variant != NB_ACTIVATION_AFFINE &&
        !(nb_onnx_require(node, "alpha") && nb_onnx_require(node, "beta")))
        return NULL;
    nb_activation_options options = {.alpha = nb_onnx_float(node, "alpha", 1),
                                     .beta = nb_onnx_float(node, "beta", 0)};
    return nb_network_add_activation(node->network, node->in[0], (nb_activation)node->variant,
                                     &options);
}

static nb_tensor *scale(nb_onnx_node *node) {
    return NB_ONNX_WITH(node, MUL, node->in[0], nb_onnx_float(node, "scale", 1));
}

static nb_tensor *image_scaler(nb_onnx_node *node) {
    const Nbonnx__Attribute *bias = nb_onnx_read(node, "bias", NB_ONNX_FLOATS);
    nb_tensor *y = scale(node);
    if (!nb_onnx_check_rank(node, y, "the input", 4, 4) || !bias || !bias->n_reals)
        return y;
    nb_dims count = NB_DIMS((int64_t)bias->n_reals);
    nb_network_add_assertion(node->network, nb_onnx_list(node, count), nb_onnx_extent(node, y, 1),
                             "bias needs a value for each channel");
    nb_tensor *shift = nb_network_add_constant(node->network, NB_FLOAT32, count, bias->reals);
    return nb_network_add_scale(node->network, y, NULL, shift, NULL, 1);
}

/* `scale` is the result's height and width, and then overrules the right and bottom borders. */
static nb_tensor *crop(nb_onnx_node *node) {
    enum { LEFT, TOP, RIGHT, BOTTOM };
    nb_tensor *x = node->in[0];
    nb_dims border = nb_onnx_dims(node, "border"), size = nb_onnx_dims(node, "scale");
    if (border.rank != 4 || (size.rank != 0 && size.rank != 2))
        return NB_ONNX_INVALID(node, "border needs four entries, and scale two or none");
    nb_onnx_check(node, nb_dims_check(border, "border", 0));
    nb_onnx_check(node, nb_dims_check(size, "scale", 0));
    nb_onnx_check_rank(node, x, "the input", 4, 4);
    nb_tensor *start = nb_onnx_list(node, NB_DIMS(border.d[TOP], border.d[LEFT]));
    nb_tensor *cut = nb_onnx_list(node, NB_DIMS(border.d[BOTTOM], border.d[RIGHT]));
    nb_tensor *end = size.rank ? NB_ONNX_APPLY(node, ADD, start, nb_onnx_list(node, size))
                               : NB_ONNX_APPLY(node, SUB, nb_onnx_extents(node, x, 2, 4), cut);
    nb_tensor *y = nb_network_add_slice(node->network, x, start, end, NULL, NB_DIMS(2, 3));
    nb_network_add_assertion(node->network, NB_ONNX_APPLY(node, SUB, end, start),
                             nb_onnx_extents(node, y, 2, 4),
                             "border and scale do not fit the image");
    return y;
}

static nb_tensor *dynamic_slice(nb_onnx_node *node) {
    return nb_network_add_slice(node->network, node->in[0], node->in[1], node->in[2], NULL,
                                nb_onnx_constant_dims(node, node->in[3], "axes"));
}

static const nb_onnx_operator rows[] = {
    {"Affine", 1, 1, 1, activation, .variant = NB_ACTIVATION_AFFINE},
    {"Crop", 1, 1, 1, .parse = crop},
    {"DynamicSlice", 1, 3, 4, dynamic_slice, .needs = NB_NEEDS(1) | NB_NEEDS(2) | NB_NEEDS(3)},
    {"ImageScaler", 1, 1, 1, .parse = image_scaler},
    {"ParametricSoftplus", 1, 1, 1, activation, .variant = NB_ACTIVATION_SOFTPLUS},
    {"Scale", 1, 1, 1, .parse = scale},
    {"ScaledTanh", 1, 1, 1, activation, .variant = NB_ACTIVATION_SCALED_TANH},
};
NB_ONNX_FAMILY(retired, rows);
