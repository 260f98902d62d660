/* Reductions, and the softmax family. */
#include "onnx_import/node.h"

static nb_tensor *reduce(nb_onnx_node *node) {
    nb_dims axes =
        nb_onnx_constant_dims(node, nb_onnx_list_argument(node, "axes", 1), "the list of axes");
    if (!nb_onnx_int(node, "noop_with_empty_axes", 0) && axes.rank == 0)
        axes = nb_onnx_axes_between(0, nb_onnx_rank(node->in[0]));
    return nb_network_add_reduce(node->network, node->in[0], (nb_reduction)node->variant, axes,
                                 nb_onnx_int(node, "keepdims", 1) != 0);
}

static nb_tensor *position_of_extreme(nb_onnx_node *node) {
    nb_reduction reduction = (nb_reduction)node->variant;
    if (nb_onnx_int(node, "select_last_index", 0))
        reduction =
            reduction == NB_REDUCTION_ARGMAX ? NB_REDUCTION_LAST_ARGMAX : NB_REDUCTION_LAST_ARGMIN;
    return nb_network_add_reduce(node->network, node->in[0], reduction,
                                 NB_DIMS(nb_onnx_int(node, "axis", 0)),
                                 nb_onnx_int(node, "keepdims", 1) != 0);
}

enum { SOFTMAX, LOG_SOFTMAX, HARDMAX };

static nb_tensor *along_axis(nb_onnx_node *node, nb_tensor *x, int32_t axis) {
    if (node->variant == SOFTMAX)
        return nb_network_add_softmax(node->network, x, axis);
    if (node->variant == LOG_SOFTMAX)
        return nb_network_add_log_softmax(node->network, x, axis);
    nb_tensor *peak =
        nb_network_add_reduce(node->network, x, NB_REDUCTION_ARGMAX, NB_DIMS(axis), true);
    nb_tensor *at_peak = NB_ONNX_APPLY(node, EQUAL, peak, nb_onnx_coordinates(node, x, axis));
    return nb_onnx_cast(node, at_peak, nb_tensor_type(x));
}

/* Before opset 13 these work on all axes from `axis` on together. */
static nb_tensor *softmax(nb_onnx_node *node) {
    nb_tensor *x = node->in[0];
    int rank = nb_onnx_rank(x);
    int32_t axis = nb_onnx_axis(node, "axis", node->opset < 13 && rank > 1 ? 1 : -1, rank);
    if (node->opset >= 13 || axis == rank - 1)
        return along_axis(node, x, axis);
    return nb_onnx_reshape_like(node, along_axis(node, nb_onnx_flatten(node, x, axis), 1), x);
}

/* log(exp a + exp b) */
static nb_tensor *log_add_exp(nb_onnx_node *node, nb_tensor *a, nb_tensor *b) {
    nb_tensor *high = NB_ONNX_APPLY(node, MAX, a, b);
    nb_tensor *gap = NB_ONNX_APPLY(node, SUB, NB_ONNX_APPLY(node, MIN, a, b), high);
    nb_tensor *sum =
        NB_ONNX_APPLY(node, ADD, high, NB_ONNX_UNARY(node, LOG1P, NB_ONNX_UNARY(node, EXP, gap)));
    return nb_network_add_select(node->network, NB_ONNX_UNARY(node, IS_INF, high), high, sum);
}

/* No one shift keeps the exponentials of all prefixes in range. So a loop doubles the number of
 * elements that each result covers, and runs once for each power of two below the extent. */
static nb_tensor *log_cum_sum_exp(nb_onnx_node *node) {
    nb_network *network = node->network;
    nb_tensor *x = nb_onnx_widen(node, node->in[0]), *result = NULL;
    int32_t axis = nb_onnx_axis(node, "axis", 0, nb_onnx_rank(x));
    int64_t powers[40];
    for (size_t i = 0; i < NB_COUNT(powers); i++)
        powers[i] = (int64_t)1 << i;
    nb_tensor *reaches =
        nb_network_add_constant(network, NB_INT64, NB_DIMS(NB_COUNT(powers)), powers);
    nb_tensor *extent = nb_onnx_extent(node, x, axis), *all = nb_onnx_count_to(node, extent);
    nb_tensor *is_below = nb_onnx_cast(node, NB_ONNX_APPLY(node, LESS, reaches, extent), NB_INT64);
    nb_loop_options options = {
        .length = nb_network_add_reduce(network, is_below, NB_REDUCTION_SUM, NB_DIMS(0), true)};
    nb_network_begin_loop(network, &options);
    nb_tensor *sums = nb_network_add_carried(network, x);
    nb_tensor *from =
        NB_ONNX_APPLY(node, SUB, all, nb_network_add_iterator(network, reaches, 0, false));
    nb_tensor *earlier =
        nb_network_add_gather(network, sums, NB_ONNX_WITH(node, MAX, from, 0), axis);
    nb_tensor *is_done =
        nb_onnx_align(node, NB_ONNX_WITH(node, LESS, from, 0), axis, nb_onnx_rank(x));
    nb_loop_output next = {
        nb_network_add_select(network, is_done, sums, log_add_exp(node, earlier, sums)),
        .carried = sums};
    nb_network_end_loop(network, NULL, &next, 1, &result);
    return nb_onnx_cast(node, result, nb_tensor_type(node->in[0]));
}

#define REDUCE(name, kind)                                                                         \
    { name, 1, 1, 2, reduce, .variant = NB_REDUCTION_##kind, .needs = NB_NEEDS(1) }

static const nb_onnx_operator rows[] = {
    REDUCE("ReduceL1", L1),
    REDUCE("ReduceL2", L2),
    REDUCE("ReduceLogSum", LOG_SUM),
    REDUCE("ReduceLogSumExp", LOG_SUM_EXP),
    REDUCE("ReduceMax", MAX),
    REDUCE("ReduceMean", MEAN),
    REDUCE("ReduceMin", MIN),
    REDUCE("ReduceProd", PRODUCT),
    REDUCE("ReduceSum", SUM),
    REDUCE("ReduceSumSquare", SUM_SQUARE),
    {"ArgMax", 1, 1, 1, position_of_extreme, .variant = NB_REDUCTION_ARGMAX},
    {"ArgMin", 1, 1, 1, position_of_extreme, .variant = NB_REDUCTION_ARGMIN},
    {"LogCumSumExp", 29, 1, 1, .parse = log_cum_sum_exp},
    {"Softmax", 1, 1, 1, softmax, .variant = SOFTMAX},
    {"LogSoftmax", 1, 1, 1, softmax, .variant = LOG_SOFTMAX},
    {"Hardmax", 1, 1, 1, softmax, .variant = HARDMAX},
};
NB_ONNX_FAMILY(reductions, rows);
