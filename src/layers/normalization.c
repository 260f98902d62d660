#include "layers/checks.h"
#include <inttypes.h>

/* An optional scale or bias in the type that it is applied in. */
static nb_value parameter(nb_network *network, nb_tensor *tensor, const char *what, nb_type type) {
    nb_value value = nb_layer_optional(network, tensor, what);
    return value && nb_check_floats(network->graph, value, what)
               ? nb_cast(network->graph, value, type)
               : NULL;
}

static nb_value affine(nb_graph *graph, nb_value x, nb_value scale, nb_value bias) {
    x = scale ? nb_mul(graph, x, scale) : x;
    return bias ? nb_add(graph, x, bias) : x;
}

static nb_value floats_of_rank(nb_network *network, nb_tensor *input, int least) {
    nb_value x = nb_layer_operand(network, input, "the input");
    bool ok = x && nb_check_floats(network->graph, x, "the input") &&
              nb_check_rank(network->graph, x, "the input", least, NB_MAX_RANK);
    return ok ? x : NULL;
}

/* ---- With given statistics ---- */

static nb_value from_axis(nb_network *network, nb_tensor *tensor, const char *what, nb_value x,
                          int axis) {
    nb_graph *graph = network->graph;
    nb_value value = parameter(network, tensor, what, x->type);
    if (!value || nb_shape_fixed_volume(&graph->pool, &value->shape) == 1)
        return nb_reshape(graph, value, (nb_shape){0});
    if (value->shape.rank == 1)
        return nb_along_axis(graph, value, what, x->shape, axis);
    int rank = x->shape.rank - axis;
    return nb_check_rank(graph, value, what, rank, rank)
               ? nb_broadcast_to(graph, value, what, x->shape)
               : NULL;
}

nb_tensor *nb_network_add_scale(nb_network *network, nb_tensor *input, nb_tensor *scale,
                                nb_tensor *shift, nb_tensor *power, int32_t axis) {
    nb_graph *graph = nb_layer_begin(network, "scale");
    nb_value x = floats_of_rank(network, input, 1);
    int first = x ? nb_check_axis(graph, axis, x->shape.rank) : -1;
    if (first < 0)
        return nb_layer_end(network, NULL);
    nb_value factor = from_axis(network, scale, "the scale", x, first);
    nb_value y = affine(graph, x, factor, from_axis(network, shift, "the shift", x, first));
    nb_value exponent = from_axis(network, power, "the power", x, first);
    return nb_layer_end(network, exponent ? nb_binary(graph, NB_POW, y, exponent) : y);
}

static nb_value deviation(nb_graph *graph, nb_value variance, double epsilon) {
    return nb_unary(graph, NB_SQRT, nb_with_number(graph, NB_ADD, variance, epsilon));
}

nb_tensor *nb_network_add_batch_normalization(nb_network *network, nb_tensor *input,
                                              nb_tensor *scale, nb_tensor *bias, nb_tensor *mean,
                                              nb_tensor *variance, double epsilon) {
    nb_graph *graph = nb_layer_begin(network, "batch_normalization");
    nb_value x = floats_of_rank(network, input, 2);
    if (x && (!mean || !variance))
        NB_REFUSE(graph, "the %s is NULL", mean ? "variance" : "mean");
    if (!x)
        return nb_layer_end(network, NULL);
    nb_type wide = nb_compute_type(x->type);
    nb_value gain = parameter(network, scale, "the scale", wide);
    nb_value shift = parameter(network, bias, "the bias", wide);
    nb_value center = parameter(network, mean, "the mean", wide);
    nb_value spread = deviation(graph, parameter(network, variance, "the variance", wide), epsilon);
    /* The factor is worked out on the vectors, which leaves the input one multiplication. */
    nb_shape channels = {1, {x->shape.d[1]}};
    spread = nb_along_axis(graph, spread, "the variance", channels, 0);
    gain = gain ? nb_along_axis(graph, gain, "the scale", channels, 0)
                : nb_full_like(graph, spread, 1);
    nb_value factor = nb_div(graph, gain, spread);
    center = nb_along_axis(graph, center, "the mean", x->shape, 1);
    nb_value centered = nb_sub(graph, nb_widened(graph, x), center);
    factor = nb_along_axis(graph, factor, "the scale", x->shape, 1);
    shift = nb_along_axis(graph, shift, "the bias", x->shape, 1);
    return nb_layer_end(network, nb_cast(graph, affine(graph, centered, factor, shift), x->type));
}

/* ---- With the input's own statistics ---- */

static nb_value unit_square_mean(nb_graph *graph, nb_value x, uint32_t axes, double epsilon) {
    return nb_div(graph, x, deviation(graph, nb_mean(graph, nb_mul(graph, x, x), axes), epsilon));
}

static nb_value standardized(nb_graph *graph, nb_value x, uint32_t axes, double epsilon) {
    return unit_square_mean(graph, nb_sub(graph, x, nb_mean(graph, x, axes)), axes, epsilon);
}

static nb_tensor *add_over_axes(nb_network *network, bool centers, nb_tensor *input,
                                nb_tensor *scale, nb_tensor *bias, nb_dims axes, double epsilon) {
    nb_graph *graph =
        nb_layer_begin(network, centers ? "layer_normalization" : "rms_normalization");
    nb_value x = floats_of_rank(network, input, 1);
    uint32_t bits = 0;
    if (!x || !nb_check_axes(graph, axes, x->shape.rank, &bits))
        return nb_layer_end(network, NULL);
    nb_type wide = nb_compute_type(x->type);
    nb_value gain = parameter(network, scale, "the scale", wide);
    nb_value shift = parameter(network, bias, "the bias", wide);
    gain = nb_broadcast_to(graph, gain, "the scale", x->shape);
    shift = nb_broadcast_to(graph, shift, "the bias", x->shape);
    nb_value y =
        (centers ? standardized : unit_square_mean)(graph, nb_widened(graph, x), bits, epsilon);
    return nb_layer_end(network, nb_cast(graph, affine(graph, y, gain, shift), x->type));
}

nb_tensor *nb_network_add_layer_normalization(nb_network *network, nb_tensor *input,
                                              nb_tensor *scale, nb_tensor *bias, nb_dims axes,
                                              double epsilon) {
    return add_over_axes(network, true, input, scale, bias, axes, epsilon);
}

nb_tensor *nb_network_add_rms_normalization(nb_network *network, nb_tensor *input, nb_tensor *scale,
                                            nb_dims axes, double epsilon) {
    return add_over_axes(network, false, input, scale, NULL, axes, epsilon);
}

/* Normalizes over the axes from 2 on of `grouped`, a reshaping of x, then scales each channel. */
static nb_value by_channel(nb_network *network, nb_value x, nb_shape grouped, nb_tensor *scale,
                           nb_tensor *bias, double epsilon) {
    nb_graph *graph = network->graph;
    nb_type wide = nb_compute_type(x->type);
    nb_value gain = parameter(network, scale, "the scale", wide);
    nb_value shift = parameter(network, bias, "the bias", wide);
    gain = nb_along_axis(graph, gain, "the scale", x->shape, 1);
    shift = nb_along_axis(graph, shift, "the bias", x->shape, 1);
    nb_value y = nb_reshape(graph, nb_widened(graph, x), grouped);
    y = standardized(graph, y, (1U << grouped.rank) - 4, epsilon);
    return nb_cast(graph, affine(graph, nb_reshape(graph, y, x->shape), gain, shift), x->type);
}

static bool split_channels(nb_graph *graph, nb_value x, int64_t groups, nb_shape *grouped) {
    nb_expr_pool *pool = &graph->pool;
    nb_expr count = nb_expr_number(pool, groups), channels = x->shape.d[1];
    if (groups < 1)
        return NB_REFUSE(graph, "there cannot be %" PRId64 " groups", groups);
    if (!nb_check_rank(graph, x, "the input", 2, NB_MAX_RANK - 1))
        return false;
    *grouped =
        (nb_shape){x->shape.rank + 1, {x->shape.d[0], count, nb_expr_div(pool, channels, count)}};
    for (int axis = 2; axis < x->shape.rank; axis++)
        grouped->d[axis + 1] = x->shape.d[axis];
    return nb_graph_require(graph, nb_expr_equal(pool, nb_expr_mod(pool, channels, count), NB_ZERO),
                            channels, count, "the channels are not a multiple of the groups");
}

nb_tensor *nb_network_add_group_normalization(nb_network *network, nb_tensor *input,
                                              nb_tensor *scale, nb_tensor *bias, int64_t groups,
                                              double epsilon) {
    nb_graph *graph = nb_layer_begin(network, "group_normalization");
    nb_value x = floats_of_rank(network, input, 2);
    nb_shape grouped = {.rank = 2};
    bool ok = x && split_channels(graph, x, groups, &grouped);
    return nb_layer_end(network, ok ? by_channel(network, x, grouped, scale, bias, epsilon) : NULL);
}

nb_tensor *nb_network_add_instance_normalization(nb_network *network, nb_tensor *input,
                                                 nb_tensor *scale, nb_tensor *bias,
                                                 double epsilon) {
    nb_layer_begin(network, "instance_normalization");
    nb_value x = floats_of_rank(network, input, 3);
    return nb_layer_end(network, x ? by_channel(network, x, x->shape, scale, bias, epsilon) : NULL);
}

static nb_value lower_lrn(nb_graph *graph, nb_value x, int64_t window, double alpha, double beta,
                          double bias) {
    nb_expr_pool *pool = &graph->pool;
    if (window < 1 || window > INT32_MAX)
        return NB_REFUSE(graph, "there cannot be a window of %" PRId64 " channels", window);
    if (!nb_check_rank(graph, x, "the input", 2, NB_MAX_RANK - 1))
        return NULL;
    int taps = x->shape.rank;
    nb_shape shape = x->shape;
    nb_expr at[NB_MAX_RANK] = {0};
    shape.d[shape.rank++] = nb_expr_number(pool, window);
    nb_shape_variables(pool, &shape, at);
    at[1] = nb_expr_plus(pool, nb_expr_add(pool, at[1], at[taps]), -((window - 1) / 2));
    nb_value wide = nb_widened(graph, x);
    nb_value near = nb_reindex_masked(graph, wide, shape, at,
                                      nb_expr_within(pool, at[1], shape.d[1]), (nb_scalar){0});
    nb_value energy =
        nb_squeeze(graph, nb_mean(graph, nb_mul(graph, near, near), 1U << taps), 1U << taps);
    nb_value base =
        nb_with_number(graph, NB_ADD, nb_with_number(graph, NB_MUL, energy, alpha), bias);
    return nb_cast(graph, nb_div(graph, wide, nb_with_number(graph, NB_POW, base, beta)), x->type);
}

nb_tensor *nb_network_add_lrn(nb_network *network, nb_tensor *input, int64_t window, double alpha,
                              double beta, double bias) {
    nb_graph *graph = nb_layer_begin(network, "lrn");
    nb_value x = floats_of_rank(network, input, 2);
    return nb_layer_end(network, x ? lower_lrn(graph, x, window, alpha, beta, bias) : NULL);
}
