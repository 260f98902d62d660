/* Reductions and softmax. */
#include "layers/checks.h"
#include <math.h>

/* x's shape with an extent of 1 along all but `axes`. */
static nb_shape reduced_part(nb_value x, uint32_t axes) {
    nb_shape part = x->shape;
    for (int axis = 0; axis < part.rank; axis++)
        if (!(axes >> axis & 1))
            part.d[axis] = NB_ONE;
    return part;
}

nb_value nb_mean(nb_graph *graph, nb_value x, uint32_t axes) {
    if (!x)
        return NULL;
    nb_shape part = reduced_part(x, axes);
    nb_expr count = nb_shape_volume(&graph->pool, &part);
    return nb_div(graph, nb_reduce(graph, NB_ADD, x, axes),
                  nb_from_expression(graph, x->type, (nb_shape){0}, count));
}

nb_value nb_position_of(nb_graph *graph, nb_value x, nb_value peak, nb_expr positions, nb_expr end,
                        uint32_t axes, bool last) {
    if (!x)
        return NULL;
    nb_value found = nb_is_extreme(graph, x, peak);
    nb_value candidates = nb_select(graph, found, nb_iota(graph, NB_INT64, x->shape, positions),
                                    nb_iota(graph, NB_INT64, x->shape, last ? NB_ZERO : end));
    return nb_reduce(graph, last ? NB_MAX : NB_MIN, candidates, axes);
}

static nb_value position_of_extreme(nb_graph *graph, nb_value x, nb_opcode code, uint32_t axes,
                                    bool last) {
    nb_expr_pool *pool = &graph->pool;
    nb_shape part = reduced_part(x, axes);
    nb_expr at[NB_MAX_RANK] = {0}, count = nb_shape_volume(pool, &part);
    if (count == NB_ZERO)
        return NB_REFUSE(graph, "%s has no element to pick along these axes",
                         nb_shape_label(pool, &x->shape).text);
    nb_shape_variables(pool, &part, at);
    nb_expr flat = nb_dense_address(pool, &part, nb_layout_order(NB_LAYOUT_LINEAR, part.rank), at);
    return nb_position_of(graph, x, nb_reduce(graph, code, x, axes), flat, count, axes, last);
}

static nb_value log_sum_exp(nb_graph *graph, nb_value x, uint32_t axes) {
    nb_value peak = nb_reduce(graph, NB_MAX, x, axes);
    nb_value endless = nb_with_number(graph, NB_EQUAL, nb_unary(graph, NB_ABS, peak), INFINITY);
    peak = nb_select(graph, endless, nb_full_like(graph, peak, 0), peak);
    nb_value sum = nb_reduce(graph, NB_ADD, nb_unary(graph, NB_EXP, nb_sub(graph, x, peak)), axes);
    return nb_add(graph, nb_unary(graph, NB_LOG, sum), peak);
}

static nb_value accumulate(nb_graph *graph, nb_value x, nb_reduction reduction, uint32_t axes) {
    switch (reduction) {
    case NB_REDUCTION_SUM: return nb_reduce(graph, NB_ADD, x, axes);
    case NB_REDUCTION_MEAN: return nb_mean(graph, x, axes);
    case NB_REDUCTION_PRODUCT: return nb_reduce(graph, NB_MUL, x, axes);
    case NB_REDUCTION_L1: return nb_reduce(graph, NB_ADD, nb_unary(graph, NB_ABS, x), axes);
    case NB_REDUCTION_SUM_SQUARE: return nb_reduce(graph, NB_ADD, nb_mul(graph, x, x), axes);
    case NB_REDUCTION_L2:
        return nb_unary(graph, NB_SQRT, nb_reduce(graph, NB_ADD, nb_mul(graph, x, x), axes));
    case NB_REDUCTION_LOG_SUM: return nb_unary(graph, NB_LOG, nb_reduce(graph, NB_ADD, x, axes));
    case NB_REDUCTION_LOG_SUM_EXP: return log_sum_exp(graph, x, axes);
    default: return NB_REFUSE(graph, "%d is not a reduction", (int)reduction);
    }
}

static nb_type accumulating_type(nb_type type, nb_reduction reduction) {
    if (nb_type_is_float(type))
        return nb_compute_type(type);
    if (reduction == NB_REDUCTION_MEAN && type != NB_UINT64)
        return NB_INT64;
    bool is_real = reduction == NB_REDUCTION_L2 || reduction == NB_REDUCTION_LOG_SUM ||
                   reduction == NB_REDUCTION_LOG_SUM_EXP;
    return is_real ? NB_FLOAT64 : type;
}

static nb_value lower_reduce(nb_graph *graph, nb_value x, nb_reduction reduction, uint32_t axes) {
    switch (reduction) {
    case NB_REDUCTION_MAX: return nb_reduce(graph, NB_MAX, x, axes);
    case NB_REDUCTION_MIN: return nb_reduce(graph, NB_MIN, x, axes);
    case NB_REDUCTION_ARGMAX: return position_of_extreme(graph, x, NB_MAX, axes, false);
    case NB_REDUCTION_ARGMIN: return position_of_extreme(graph, x, NB_MIN, axes, false);
    case NB_REDUCTION_LAST_ARGMAX: return position_of_extreme(graph, x, NB_MAX, axes, true);
    case NB_REDUCTION_LAST_ARGMIN: return position_of_extreme(graph, x, NB_MIN, axes, true);
    default: break;
    }
    if (!nb_check_numbers(graph, x, "the input"))
        return NULL;
    nb_value wide = nb_cast(graph, x, accumulating_type(x->type, reduction));
    return nb_cast(graph, accumulate(graph, wide, reduction, axes), x->type);
}

nb_tensor *nb_network_add_reduce(nb_network *network, nb_tensor *input, nb_reduction reduction,
                                 nb_dims axes, bool keep_axes) {
    nb_graph *graph = nb_layer_begin(network, "reduce");
    nb_value x = nb_layer_operand(network, input, "the input"), y = NULL;
    uint32_t bits = 0;
    if (x && nb_check_axes(graph, axes, x->shape.rank, &bits))
        y = lower_reduce(graph, x, reduction, bits);
    return nb_layer_end(network, keep_axes ? y : nb_squeeze(graph, y, bits));
}

/* ---- Softmax ---- */

static nb_value below_peak(nb_graph *graph, nb_value x, int axis) {
    return nb_sub(graph, x, nb_reduce(graph, NB_MAX, x, 1U << axis));
}

nb_value nb_softmax(nb_graph *graph, nb_value x, int axis) {
    nb_value powers = nb_unary(graph, NB_EXP, below_peak(graph, x, axis));
    return nb_div(graph, powers, nb_reduce(graph, NB_ADD, powers, 1U << axis));
}

/* The peak's own power is 1. It is kept out of the sum, where it would round away the others, which
 * are all that the logarithm of a near certainty consists of. */
static nb_value log_softmax(nb_graph *graph, nb_value x, int axis) {
    nb_value shifted = below_peak(graph, x, axis);
    nb_value is_peak = nb_with_number(graph, NB_EQUAL, shifted, 0);
    nb_value powers = nb_select(graph, is_peak, nb_full_like(graph, shifted, 0),
                                nb_unary(graph, NB_EXP, shifted));
    nb_value peaks =
        nb_select(graph, is_peak, nb_full_like(graph, shifted, 1), nb_full_like(graph, shifted, 0));
    nb_value ties = nb_with_number(graph, NB_SUB, nb_reduce(graph, NB_ADD, peaks, 1U << axis), 1);
    nb_value others = nb_add(graph, nb_reduce(graph, NB_ADD, powers, 1U << axis), ties);
    return nb_sub(graph, shifted, nb_unary(graph, NB_LOG1P, others));
}

static nb_tensor *add_softmax(nb_network *network, const char *kind, nb_tensor *input, int32_t axis,
                              nb_value (*lower)(nb_graph *, nb_value, int)) {
    nb_graph *graph = nb_layer_begin(network, kind);
    nb_value x = nb_layer_operand(network, input, "the input"), y = NULL;
    int along = x ? nb_check_axis(graph, axis, x->shape.rank) : -1;
    if (along >= 0 && nb_check_floats(graph, x, "the input"))
        y = nb_cast(graph, lower(graph, nb_widened(graph, x), along), x->type);
    return nb_layer_end(network, y);
}

nb_tensor *nb_network_add_softmax(nb_network *network, nb_tensor *input, int32_t axis) {
    return add_softmax(network, "softmax", input, axis, nb_softmax);
}

nb_tensor *nb_network_add_log_softmax(nb_network *network, nb_tensor *input, int32_t axis) {
    return add_softmax(network, "log_softmax", input, axis, log_softmax);
}
