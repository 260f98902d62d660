/* The discrete Fourier transform. An inverse one is the forward one, read backwards. */
#include "layers/ordering.h"

/* x [rows, extent, parts] with its first `taken` elements, and zeros up to `length`. */
static nb_value padded(nb_graph *graph, nb_value x, nb_expr taken, nb_expr length) {
    if (!x)
        return NULL;
    nb_expr_pool *pool = &graph->pool;
    nb_shape shape = {3, {x->shape.d[0], length, x->shape.d[2]}};
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(pool, &shape, at);
    nb_expr exists = nb_expr_less(pool, at[1], nb_expr_min(pool, taken, x->shape.d[1]));
    return nb_reindex_masked(graph, x, shape, at, exists, (nb_scalar){0});
}

/* In half a spectrum, each bin but the first and the middle one stands for two. */
static nb_value bin_weights(nb_graph *graph, nb_type type, nb_expr length) {
    nb_expr_pool *pool = &graph->pool;
    nb_expr bin = nb_expr_variable(pool, 0, length);
    nb_expr is_single = nb_expr_max(pool, nb_expr_equal(pool, bin, NB_ZERO),
                                    nb_expr_equal(pool, nb_expr_times(pool, bin, 2), length));
    return nb_from_expression(graph, type, (nb_shape){2, {length, NB_ONE}},
                              nb_expr_sub(pool, nb_expr_number(pool, 2), is_single));
}

static nb_value transform_rows(nb_graph *graph, nb_value x, nb_expr length,
                               const nb_dft_options *options) {
    nb_expr_pool *pool = &graph->pool;
    nb_expr two = nb_expr_number(pool, 2);
    nb_expr bins =
        options->onesided ? nb_expr_plus(pool, nb_expr_div(pool, length, two), 1) : length;
    if (!options->inverse)
        return nb_dft(graph, padded(graph, x, length, length), bins);
    nb_shape shape = {3, {x->shape.d[0], length, options->onesided ? NB_ONE : two}};
    nb_value spectrum = padded(graph, x, bins, length);
    if (options->onesided)
        spectrum = nb_mul(graph, spectrum, bin_weights(graph, x->type, length));
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(pool, &shape, at);
    at[1] = nb_expr_mod(pool, nb_expr_sub(pool, length, at[1]), length);
    return nb_div(graph, nb_reindex(graph, nb_dft(graph, spectrum, length), shape, at),
                  nb_from_expression(graph, x->type, (nb_shape){0}, length));
}

static nb_value lower_dft(nb_graph *graph, nb_value x, int axis, nb_value given,
                          const nb_dft_options *options) {
    nb_expr_pool *pool = &graph->pool;
    int last = x->shape.rank - 1, swap[NB_MAX_RANK];
    nb_expr parts = x->shape.d[last], extent = x->shape.d[axis], length = extent;
    if (axis == last)
        return NB_REFUSE(graph, "it cannot run along the last axis, which holds the parts");
    if (parts != NB_ONE && parts != nb_expr_number(pool, 2))
        return NB_REFUSE(graph, "the last axis of a signal needs an extent of 1 or 2");
    if (options->inverse && options->onesided)
        length = nb_expr_times(pool, nb_expr_plus(pool, extent, -1), 2);
    if (!nb_layer_check(graph, NB_CHECK_RESERVED(options)) ||
        !nb_check_floats(graph, x, "the input") ||
        (given && !nb_check_elements(graph, given, "the length", 1, &length)) ||
        !nb_check_at_most(graph, NB_ONE, length,
                          "the length is too small; the least allowed and it are"))
        return NULL;
    nb_shape shape = x->shape;
    for (int k = 0; k <= last; k++)
        swap[k] = k == axis ? last - 1 : k == last - 1 ? axis : k;
    shape.d[axis] = shape.d[last - 1];
    shape.d[last - 1] = shape.d[last] = NB_ONE;
    nb_value rows = nb_reshape(graph, nb_transpose(graph, nb_widened(graph, x), swap),
                               (nb_shape){3, {nb_shape_volume(pool, &shape), extent, parts}});
    if (!rows || !(rows = transform_rows(graph, rows, length, options)))
        return NULL;
    shape.d[last - 1] = rows->shape.d[1];
    shape.d[last] = rows->shape.d[2];
    return nb_cast(graph, nb_transpose(graph, nb_reshape(graph, rows, shape), swap), x->type);
}

nb_tensor *nb_network_add_dft(nb_network *network, nb_tensor *input, int32_t axis,
                              nb_tensor *length, const nb_dft_options *options) {
    nb_graph *graph = nb_layer_begin(network, "dft");
    nb_value x = nb_layer_operand(network, input, "the input");
    nb_value count = nb_layer_optional(network, length, "the length");
    nb_dft_options given = options ? *options : (nb_dft_options){0};
    int along = x ? nb_check_axis(graph, axis, x->shape.rank) : -1;
    return nb_layer_end(network, along < 0 ? NULL : lower_dft(graph, x, along, count, &given));
}
