#include "layers/checks.h"

nb_expr nb_position_inside(nb_expr_pool *pool, nb_expr position, nb_expr extent, nb_border border) {
    nb_expr last = nb_expr_plus(pool, extent, -1);
    if (border == NB_BORDER_EDGE)
        return nb_expr_min(pool, nb_expr_max(pool, position, NB_ZERO), last);
    if (border == NB_BORDER_WRAP)
        return nb_expr_mod(pool, position, extent);
    nb_expr period = nb_expr_max(pool, nb_expr_times(pool, last, 2), NB_ONE);
    nb_expr phase = nb_expr_mod(pool, position, period);
    return nb_expr_min(pool, phase, nb_expr_sub(pool, period, phase));
}

/* Pads one axis of `shape` and of `at`. Returns where a coordinate lies inside the input. */
static nb_expr pad_axis(nb_graph *graph, nb_shape *shape, nb_expr *at, int axis, nb_expr before,
                        nb_expr after, nb_border border) {
    nb_expr_pool *pool = &graph->pool;
    nb_expr extent = shape->d[axis];
    if (before == NB_ZERO && after == NB_ZERO)
        return NB_ONE;
    shape->d[axis] = nb_expr_add(pool, extent, nb_expr_add(pool, before, after));
    at[axis] = nb_expr_sub(pool, nb_expr_variable(pool, axis, shape->d[axis]), before);
    if (border == NB_BORDER_CONSTANT)
        return nb_expr_within(pool, at[axis], extent);
    /* What a negative amount removes is not repeated. */
    nb_expr first = nb_expr_max(pool, nb_expr_times(pool, before, -1), NB_ZERO);
    nb_expr kept =
        nb_expr_add(pool, nb_expr_sub(pool, extent, first), nb_expr_min(pool, after, NB_ZERO));
    nb_check_at_most(graph, nb_expr_min(pool, shape->d[axis], NB_ONE), kept,
                     "there is nothing to repeat; the elements needed and left are");
    at[axis] = nb_expr_add(
        pool, nb_position_inside(pool, nb_expr_sub(pool, at[axis], first), kept, border), first);
    return NB_ONE;
}

static nb_value filled(nb_graph *graph, nb_value x, nb_shape shape, const nb_expr *at,
                       nb_expr inside, nb_value value) {
    nb_scalar fill = {0};
    if (value && value->constant)
        value = nb_computed(graph, value);
    if (!value || nb_uniform_scalar(graph, value, &fill))
        return nb_reindex_masked(graph, x, shape, at, inside, fill);
    return nb_select(graph, nb_iota(graph, NB_BOOL, shape, inside),
                     nb_reindex_masked(graph, x, shape, at, inside, fill), value);
}

static nb_value lower_padding(nb_network *network, nb_value x, nb_value befores, nb_value afters,
                              const nb_padding_options *options) {
    nb_graph *graph = network->graph;
    nb_shape shape = x->shape, before = {0}, after = {0};
    nb_dims axes = options->axes;
    uint32_t bits = 0;
    if ((unsigned)options->border > NB_BORDER_WRAP)
        return NB_REFUSE(graph, "%d is not a kind of border", (int)options->border);
    if (axes.rank == 0)
        for (; axes.rank < shape.rank; axes.rank++)
            axes.d[axes.rank] = axes.rank;
    nb_value value = nb_layer_optional(network, options->value, "the value");
    value = nb_check_scalar(graph, value, "the value");
    if (!nb_layer_check(graph, NB_CHECK_RESERVED(options)) ||
        !nb_check_axes(graph, axes, shape.rank, &bits) ||
        (value && !nb_check_same_type(graph, x, value)) ||
        !nb_check_elements(graph, befores, "the padding before", axes.rank, before.d) ||
        !nb_check_elements(graph, afters, "the padding after", axes.rank, after.d))
        return NULL;
    nb_expr at[NB_MAX_RANK] = {0}, inside = NB_ONE;
    nb_shape_variables(&graph->pool, &shape, at);
    for (int i = 0; i < axes.rank; i++)
        inside =
            nb_expr_min(&graph->pool, inside,
                        pad_axis(graph, &shape, at, nb_check_axis(graph, axes.d[i], shape.rank),
                                 before.d[i], after.d[i], options->border));
    return nb_check_shape(graph, &shape) ? filled(graph, x, shape, at, inside, value) : NULL;
}

nb_tensor *nb_network_add_padding(nb_network *network, nb_tensor *input, nb_tensor *before,
                                  nb_tensor *after, const nb_padding_options *options) {
    static const nb_padding_options usual;
    nb_layer_begin(network, "padding");
    nb_value x = nb_layer_operand(network, input, "the input");
    nb_value a = nb_layer_operand(network, before, "the padding before");
    nb_value b = nb_layer_operand(network, after, "the padding after");
    return nb_layer_end(
        network, x && a && b ? lower_padding(network, x, a, b, options ? options : &usual) : NULL);
}
