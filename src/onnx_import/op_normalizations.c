#include "onnx_import/node.h"

static double epsilon(nb_onnx_node *node) {
    return nb_onnx_float(node, "epsilon", 1e-5F);
}

typedef struct {
    nb_tensor *mean, *centered, *variance;
} moments;

static moments moments_of(nb_onnx_node *node, nb_tensor *x, nb_dims axes) {
    moments of;
    x = nb_onnx_widen(node, x);
    of.mean = nb_network_add_reduce(node->network, x, NB_REDUCTION_MEAN, axes, true);
    of.centered = NB_ONNX_APPLY(node, SUB, x, of.mean);
    nb_tensor *squares = NB_ONNX_APPLY(node, MUL, of.centered, of.centered);
    of.variance = nb_network_add_reduce(node->network, squares, NB_REDUCTION_MEAN, axes, true);
    return of;
}

/* Replaces each running statistic by the batch's own, and gives the updated one as an output. */
static void use_batch_statistics(nb_onnx_node *node, nb_tensor **statistics) {
    nb_dims axes = nb_onnx_axes_between(1, nb_onnx_rank(node->in[0]));
    axes.d[0] = 0;
    moments of = moments_of(node, node->in[0], axes);
    double momentum = nb_onnx_float(node, "momentum", 0.9F);
    for (int i = 0; i < 2; i++) {
        nb_tensor *running = statistics[i];
        statistics[i] = nb_network_add_squeeze(node->network, i ? of.variance : of.mean, axes);
        nb_tensor *fresh = nb_onnx_cast(node, NB_ONNX_WITH(node, MUL, statistics[i], 1 - momentum),
                                        nb_tensor_type(running));
        node->out[1 + i].tensor =
            NB_ONNX_APPLY(node, ADD, NB_ONNX_WITH(node, MUL, running, momentum), fresh);
    }
}

static nb_tensor *batch_normalization(nb_onnx_node *node) {
    nb_tensor *x = node->in[0], *of[4] = {node->in[1], node->in[2], node->in[3], node->in[4]};
    if (!nb_onnx_int(node, "is_test", 1))
        return NB_ONNX_UNSUPPORTED(node, "is_test is 0, and training mode needs opset 14");
    if (nb_onnx_int(node, "training_mode", 0))
        use_batch_statistics(node, of + 2);
    /* A vector is one channel; without `spatial`, each position of an item is a channel. */
    bool is_flat = !nb_onnx_int(node, "spatial", 1) || nb_onnx_rank(x) == 1;
    for (int i = 0; is_flat && i < 4; i++)
        of[i] = nb_onnx_reshape(node, of[i], nb_onnx_list(node, NB_DIMS(-1)));
    nb_tensor *y =
        nb_network_add_batch_normalization(node->network, is_flat ? nb_onnx_flatten(node, x, 1) : x,
                                           of[0], of[1], of[2], of[3], epsilon(node));
    return is_flat ? nb_onnx_reshape_like(node, y, x) : y;
}

static nb_dims trailing_axes(nb_onnx_node *node) {
    int rank = nb_onnx_rank(node->in[0]);
    return nb_onnx_axes_between(nb_onnx_axis(node, "axis", -1, rank), rank);
}

/* Statistics are float32 at least, so of the stash types only float64 asks for more. Makes the
 * inputs that, and gives the type to return to; otherwise NB_TYPE_NONE. */
static nb_type stash(nb_onnx_node *node) {
    nb_type own = nb_tensor_type(node->in[0]);
    if (nb_onnx_type_attribute(node, "stash_type", NB_FLOAT32) != NB_FLOAT64 || own == NB_FLOAT64)
        return NB_TYPE_NONE;
    for (int i = 0; i < node->input_count; i++)
        node->in[i] = node->in[i] ? nb_onnx_cast(node, node->in[i], NB_FLOAT64) : NULL;
    return own;
}

static nb_tensor *unstash(nb_onnx_node *node, nb_tensor *y, nb_type type) {
    return type ? nb_onnx_cast(node, y, type) : y;
}

static nb_tensor *layer_normalization(nb_onnx_node *node) {
    nb_dims axes = trailing_axes(node);
    nb_type own = stash(node);
    if (nb_onnx_wants(node, 1) || nb_onnx_wants(node, 2)) {
        nb_type type = nb_onnx_type_attribute(node, "stash_type", NB_FLOAT32);
        moments of = moments_of(node, node->in[0], axes);
        nb_tensor *deviation =
            NB_ONNX_UNARY(node, SQRT, NB_ONNX_WITH(node, ADD, of.variance, epsilon(node)));
        node->out[1].tensor = nb_onnx_cast(node, of.mean, type);
        node->out[2].tensor = nb_onnx_cast(node, NB_ONNX_UNARY(node, RECIPROCAL, deviation), type);
    }
    nb_tensor *y = nb_network_add_layer_normalization(node->network, node->in[0], node->in[1],
                                                      node->in[2], axes, epsilon(node));
    return unstash(node, y, own);
}

static nb_tensor *rms_normalization(nb_onnx_node *node) {
    nb_type type = nb_tensor_type(node->in[1]);
    stash(node);
    nb_tensor *y = nb_network_add_rms_normalization(node->network, node->in[0], node->in[1],
                                                    trailing_axes(node), epsilon(node));
    return nb_onnx_cast(node, y, type);
}

static nb_tensor *instance_normalization(nb_onnx_node *node) {
    return nb_network_add_instance_normalization(node->network, node->in[0], node->in[1],
                                                 node->in[2], epsilon(node));
}

/* Before opset 21 the scale and the bias have a value for each group. */
static nb_tensor *for_each_channel(nb_onnx_node *node, nb_tensor *values) {
    if (node->opset >= 21)
        return values;
    nb_tensor *channels = nb_onnx_extent(node, node->in[0], 1);
    nb_tensor *each = NB_ONNX_APPLY(node, DIV, channels, nb_onnx_extent(node, values, 0));
    nb_tensor *group = NB_ONNX_APPLY(node, DIV, nb_onnx_count_to(node, channels), each);
    return nb_network_add_gather(node->network, values, group, 0);
}

static nb_tensor *group_normalization(nb_onnx_node *node) {
    nb_onnx_require(node, "num_groups");
    nb_type own = stash(node);
    nb_tensor *scale = for_each_channel(node, node->in[1]);
    nb_tensor *bias = for_each_channel(node, node->in[2]);
    nb_tensor *y = nb_network_add_group_normalization(
        node->network, node->in[0], scale, bias, nb_onnx_int(node, "num_groups", 1), epsilon(node));
    return unstash(node, y, own);
}

static nb_tensor *lp_normalization(nb_onnx_node *node) {
    int64_t p = nb_onnx_int(node, "p", 2);
    if (p != 1 && p != 2)
        return NB_ONNX_INVALID(node, "p has to be 1 or 2");
    nb_tensor *x = nb_onnx_widen(node, node->in[0]);
    nb_tensor *norm =
        nb_network_add_reduce(node->network, x, p == 1 ? NB_REDUCTION_L1 : NB_REDUCTION_L2,
                              NB_DIMS(nb_onnx_int(node, "axis", -1)), true);
    nb_tensor *is_zero = NB_ONNX_WITH(node, EQUAL, norm, 0);
    norm = nb_network_add_select(node->network, is_zero, nb_onnx_number(node, norm, 1), norm);
    return nb_onnx_cast(node, NB_ONNX_APPLY(node, DIV, x, norm), nb_tensor_type(node->in[0]));
}

static nb_tensor *mean_variance_normalization(nb_onnx_node *node) {
    nb_dims axes = nb_onnx_attribute(node, "axes") ? nb_onnx_dims(node, "axes") : NB_DIMS(0, 2, 3);
    if (axes.rank == 0)
        axes = nb_onnx_axes_between(0, nb_onnx_rank(node->in[0]));
    moments of = moments_of(node, node->in[0], axes);
    nb_tensor *deviation =
        NB_ONNX_WITH(node, ADD, NB_ONNX_UNARY(node, SQRT, of.variance),
                     node->opset < 29 ? 1e-9 : nb_onnx_float(node, "epsilon", 1e-9F));
    return nb_onnx_cast(node, NB_ONNX_APPLY(node, DIV, of.centered, deviation),
                        nb_tensor_type(node->in[0]));
}

static nb_tensor *lrn(nb_onnx_node *node) {
    nb_onnx_require(node, "size");
    return nb_network_add_lrn(node->network, node->in[0], nb_onnx_int(node, "size", 1),
                              nb_onnx_float(node, "alpha", 1e-4F),
                              nb_onnx_float(node, "beta", 0.75), nb_onnx_float(node, "bias", 1));
}

/* ONNX Runtime's optimizer writes the layer norms into models of any opset. */
static const nb_onnx_operator rows[] = {
    {"BatchNormalization", 1, 5, 5, .parse = batch_normalization},
    {"GroupNormalization", 18, 3, 3, .parse = group_normalization},
    {"InstanceNormalization", 1, 3, 3, .parse = instance_normalization},
    {"LayerNormalization", 1, 2, 3, .parse = layer_normalization},
    {"LpNormalization", 1, 1, 1, .parse = lp_normalization},
    {"LRN", 1, 1, 1, .parse = lrn},
    {"MeanVarianceNormalization", 9, 1, 1, .parse = mean_variance_normalization},
    {"RMSNormalization", 23, 2, 2, .parse = rms_normalization},
    {"SimplifiedLayerNormalization", 1, 2, 2, .parse = rms_normalization},
};
NB_ONNX_FAMILY(normalizations, rows);
