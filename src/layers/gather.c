#include "layers/ranges.h"

static bool check_result_rank(nb_graph *graph, int rank) {
    if (rank > NB_MAX_RANK)
        nb_graph_fail(graph, NB_ERROR_UNSUPPORTED,
                      "the result would have rank %d, and ranks go up to %d", rank, NB_MAX_RANK);
    return rank <= NB_MAX_RANK;
}

static nb_value lower_gather(nb_network *network, nb_value data, nb_value indices, int32_t given) {
    nb_graph *graph = network->graph;
    int axis = nb_check_axis(graph, given, data->shape.rank), added = indices->shape.rank;
    nb_shape shape = {.rank = data->shape.rank - 1 + added};
    if (axis < 0 || !check_result_rank(graph, shape.rank))
        return NULL;
    for (int k = 0; k < shape.rank; k++)
        shape.d[k] = k < axis           ? data->shape.d[k]
                     : k < axis + added ? indices->shape.d[k - axis]
                                        : data->shape.d[k - added + 1];
    nb_expr own[NB_MAX_RANK] = {0}, at[NB_MAX_RANK] = {0};
    nb_shape_variables(&graph->pool, &shape, own);
    for (int k = 0; k < data->shape.rank; k++)
        if (k != axis)
            at[k] = own[k < axis ? k : k + added - 1];
    indices = nb_checked_indices(network, indices, data->shape.d[axis]);
    indices = nb_reindex(graph, indices, shape, own + axis);
    return nb_checked_gather(network, data, shape, at, 1U << axis, &indices);
}

static nb_value lower_gather_elements(nb_network *network, nb_value data, nb_value indices,
                                      int32_t given) {
    nb_graph *graph = network->graph;
    int rank = data->shape.rank, axis = nb_check_axis(graph, given, rank);
    if (axis < 0 || !nb_check_rank(graph, indices, "the tensor of indices", rank, rank))
        return NULL;
    nb_shape shape = indices->shape;
    for (int k = 0; k < rank; k++)
        if (k != axis && !nb_check_at_most(graph, shape.d[k], data->shape.d[k],
                                           "the indices are longer than the data along an axis"))
            return NULL;
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(&graph->pool, &shape, at);
    indices = nb_checked_indices(network, indices, data->shape.d[axis]);
    return nb_checked_gather(network, data, shape, at, 1U << axis, &indices);
}

/* How many coordinates the last axis of `indices` holds, or -1. */
static int check_tuples(nb_graph *graph, nb_value data, nb_value indices, int batch) {
    nb_expr_pool *pool = &graph->pool;
    int outer = indices->shape.rank - 1;
    bool ok = batch >= 0 && batch <= outer && nb_expr_is_number(pool, indices->shape.d[outer]);
    int64_t depth = ok ? nb_expr_low(pool, indices->shape.d[outer]) : 0;
    if (depth < 1 || depth > data->shape.rank - batch) {
        NB_REFUSE(graph, "the indices %s do not hold coordinates in %s after %d batch axes",
                  nb_shape_label(pool, &indices->shape).text,
                  nb_shape_label(pool, &data->shape).text, batch);
        return -1;
    }
    for (int axis = 0; axis < batch; axis++)
        if (!nb_check_equal(graph, data->shape.d[axis], indices->shape.d[axis],
                            "the data and the indices differ along a batch axis"))
            return -1;
    return (int)depth;
}

static nb_value lower_gather_nd(nb_network *network, nb_value data, nb_value indices,
                                int32_t batch) {
    nb_graph *graph = network->graph;
    nb_expr_pool *pool = &graph->pool;
    int outer = indices->shape.rank - 1, depth = check_tuples(graph, data, indices, batch);
    if (depth < 0 || !check_result_rank(graph, outer + data->shape.rank - batch - depth))
        return NULL;
    int rest = batch + depth;
    nb_shape shape = {.rank = outer + data->shape.rank - rest};
    for (int k = 0; k < shape.rank; k++)
        shape.d[k] = k < outer ? indices->shape.d[k] : data->shape.d[k - outer + rest];
    nb_expr own[NB_MAX_RANK] = {0}, at[NB_MAX_RANK] = {0};
    nb_shape_variables(pool, &shape, own);
    for (int k = 0; k < data->shape.rank; k++)
        at[k] = k < batch ? own[k] : k < rest ? NB_ZERO : own[k - rest + outer];
    nb_value coordinates[NB_MAX_RANK] = {0};
    for (int i = 0; i < depth; i++) {
        nb_value column = nb_slice_axis(graph, indices, outer, nb_expr_number(pool, i), NB_ONE);
        /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): a rank is small */
        column = nb_squeeze(graph, column, 1U << outer);
        column = nb_checked_indices(network, column, data->shape.d[batch + i]);
        coordinates[i] = nb_reindex(graph, column, shape, own);
    }
    return nb_checked_gather(network, data, shape, at, (1U << rest) - (1U << batch), coordinates);
}

static nb_tensor *add_gather(nb_network *network, const char *kind, nb_tensor *data,
                             nb_tensor *indices, int32_t argument,
                             nb_value (*lower)(nb_network *, nb_value, nb_value, int32_t)) {
    nb_layer_begin(network, kind);
    nb_value table = nb_layer_operand(network, data, "the data");
    nb_value where = nb_layer_operand(network, indices, "the tensor of indices");
    return nb_layer_end(network, table && where ? lower(network, table, where, argument) : NULL);
}

nb_tensor *nb_network_add_gather(nb_network *network, nb_tensor *data, nb_tensor *indices,
                                 int32_t axis) {
    return add_gather(network, "gather", data, indices, axis, lower_gather);
}

nb_tensor *nb_network_add_gather_elements(nb_network *network, nb_tensor *data, nb_tensor *indices,
                                          int32_t axis) {
    return add_gather(network, "gather_elements", data, indices, axis, lower_gather_elements);
}

nb_tensor *nb_network_add_gather_nd(nb_network *network, nb_tensor *data, nb_tensor *indices,
                                    int32_t batch_axes) {
    return add_gather(network, "gather_nd", data, indices, batch_axes, lower_gather_nd);
}
