/* Layers with an extent that the data decides. */
#include "compiler/plan/plan.h"
#include "layers/ordering.h"

enum { MAX_UNIQUE_WIDTH = 64 };

nb_expr nb_extent_from(nb_graph *graph, nb_value count, nb_expr most) {
    if (!count || !count->constant)
        return nb_measure(graph, count, most);
    nb_blob *blob = NULL;
    nb_layer_check(graph, nb_compute_constant(graph, count, NB_INT64, (nb_order){{0}}, &blob));
    nb_expr extent = blob ? nb_expr_number(&graph->pool, *(const int64_t *)blob->data) : NB_ZERO;
    nb_blob_release(blob);
    return extent;
}

/* The int64 row-major positions of the elements that are true, of which there are `most` at most.
 */
static nb_value positions_where(nb_graph *graph, nb_value flags, nb_expr most) {
    nb_expr_pool *pool = &graph->pool;
    nb_value all = nb_flattened(graph, flags);
    if (!all)
        return NULL;
    nb_expr length = all->shape.d[0], last = nb_expr_plus(pool, length, -1);
    double everywhere = 0;
    if (length == NB_ZERO || nb_uniform(graph, all, &everywhere)) {
        nb_shape shape = {1, {everywhere != 0 ? length : NB_ZERO}};
        return nb_iota(graph, NB_INT64, shape, nb_expr_variable(pool, 0, shape.d[0]));
    }
    nb_value running = nb_scan(graph, NB_ADD, nb_cast(graph, all, NB_INT64), 0);
    nb_value count = nb_reindex_masked(graph, running, (nb_shape){0}, &last,
                                       nb_expr_less(pool, NB_ZERO, length), (nb_scalar){0});
    return nb_graph_add(graph, &(nb_node){.primitive = NB_COMPACT,
                                          .type = NB_INT64,
                                          .shape = {1, {nb_extent_from(graph, count, most)}},
                                          .input_count = 1,
                                          .inputs = &running});
}

/* Row-major positions in `shape`, as their coordinates along one axis. */
static nb_value coordinate_of(nb_graph *graph, nb_value positions, const nb_shape *shape,
                              int axis) {
    nb_expr strides[NB_MAX_RANK] = {0};
    nb_dense_strides(&graph->pool, shape, nb_layout_order(NB_LAYOUT_LINEAR, shape->rank), strides);
    nb_value steps =
        nb_div(graph, positions, nb_iota(graph, NB_INT64, (nb_shape){0}, strides[axis]));
    return axis == 0 ? steps
                     : nb_binary(graph, NB_REM, steps,
                                 nb_iota(graph, NB_INT64, (nb_shape){0}, shape->d[axis]));
}

/* ---- Non-zero ---- */

static nb_value lower_non_zero(nb_graph *graph, nb_value x) {
    nb_value positions = positions_where(graph, nb_cast(graph, x, NB_BOOL),
                                         nb_shape_volume(&graph->pool, &x->shape));
    if (!positions)
        return NULL;
    if (x->shape.rank == 0)
        return nb_iota(graph, NB_INT64, (nb_shape){2, {NB_ZERO, positions->shape.d[0]}}, NB_ZERO);
    nb_value rows[NB_MAX_RANK];
    for (int axis = 0; axis < x->shape.rank; axis++)
        rows[axis] = nb_unsqueeze(graph, coordinate_of(graph, positions, &x->shape, axis), 1);
    return nb_concat(graph, rows, x->shape.rank, 0);
}

nb_tensor *nb_network_add_non_zero(nb_network *network, nb_tensor *input) {
    nb_graph *graph = nb_layer_begin(network, "non_zero");
    nb_value x = nb_layer_operand(network, input, "the input");
    return nb_layer_end(network, x ? lower_non_zero(graph, x) : NULL);
}

/* ---- Unique ---- */

enum { FIRSTS, INVERSE, COUNTS, FURTHER_OUTPUTS };

static nb_value take(nb_graph *graph, nb_value vector, nb_value positions) {
    return nb_take_along(graph, vector, positions, 0);
}

/* x's slices along an axis, at a vector of positions. */
static nb_value take_slices(nb_graph *graph, nb_value x, nb_value positions, int axis) {
    if (!x || !positions)
        return NULL;
    nb_shape shape = x->shape;
    shape.d[axis] = positions->shape.d[0];
    return nb_take_along(graph, x, nb_along_axis(graph, positions, "positions", shape, axis), axis);
}

static nb_value ascending(nb_graph *graph, nb_value vector) {
    return vector ? nb_sort(graph, NB_MIN, vector, 0, vector->shape.d[0]) : NULL;
}

/* The order of a matrix's rows, by stable sorts from its last column to its first. */
static nb_value order_of_rows(nb_graph *graph, nb_value matrix, int64_t width) {
    nb_expr_pool *pool = &graph->pool;
    nb_expr length = matrix->shape.d[0];
    nb_value order =
        nb_iota(graph, NB_INT64, (nb_shape){1, {length}}, nb_expr_variable(pool, 0, length));
    for (int64_t i = width - 1; i >= 0; i--) {
        nb_value column = nb_slice_axis(graph, matrix, 1, nb_expr_number(pool, i), NB_ONE);
        order =
            take(graph, order, ascending(graph, take(graph, nb_flattened(graph, column), order)));
    }
    return order;
}

/* Whether each of the sorted rows differs from the one before it. */
static nb_value starts_of_runs(nb_graph *graph, nb_value rows) {
    if (!rows)
        return NULL;
    nb_expr_pool *pool = &graph->pool;
    nb_value same =
        nb_binary(graph, NB_EQUAL, rows, nb_shifted(graph, rows, 0, -1, (nb_scalar){0}));
    nb_value differences = nb_cast(graph, nb_unary(graph, NB_NOT, same), NB_INT32);
    nb_value differs = nb_cast(graph, nb_reduce(graph, NB_ADD, differences, 1U << 1), NB_BOOL);
    nb_expr length = rows->shape.d[0];
    nb_value is_first = nb_iota(graph, NB_BOOL, (nb_shape){1, {length}},
                                nb_expr_equal(pool, nb_expr_variable(pool, 0, length), NB_ZERO));
    return nb_binary(graph, NB_OR, nb_flattened(graph, differs), is_first);
}

static void find_sorted_unique(nb_graph *graph, nb_value matrix, int64_t width, nb_value *found) {
    nb_expr length = matrix->shape.d[0];
    nb_value order = order_of_rows(graph, matrix, width);
    nb_value is_start = starts_of_runs(graph, take_slices(graph, matrix, order, 0));
    nb_value starts = positions_where(graph, is_start, length);
    nb_value running = nb_scan(graph, NB_ADD, nb_cast(graph, is_start, NB_INT64), 0);
    nb_value next = nb_shifted(graph, starts, 0, 1, (nb_scalar){.integer = -1});
    nb_value ends = nb_select(graph, nb_with_number(graph, NB_LESS, next, 0),
                              nb_iota(graph, NB_INT64, (nb_shape){0}, length), next);
    found[FIRSTS] = take(graph, order, starts);
    found[INVERSE] =
        nb_with_number(graph, NB_SUB, take(graph, running, ascending(graph, order)), 1);
    found[COUNTS] = nb_sub(graph, ends, starts);
}

static nb_value lower_unique(nb_graph *graph, nb_value x, int axis, bool sorted, nb_value *found) {
    nb_expr_pool *pool = &graph->pool;
    nb_shape slice = x->shape;
    slice.d[axis] = NB_ONE;
    int64_t width = nb_shape_fixed_volume(pool, &slice);
    if (width < 0 || width > MAX_UNIQUE_WIDTH)
        return nb_graph_fail(graph, NB_ERROR_UNSUPPORTED,
                             "a slice is %s, but needs a fixed number of elements up to %d",
                             nb_shape_label(pool, &slice).text, MAX_UNIQUE_WIDTH);
    int axes[NB_MAX_RANK] = {axis};
    for (int k = 1; k < x->shape.rank; k++)
        axes[k] = k <= axis ? k - 1 : k;
    nb_value matrix = nb_reshape(graph, nb_transpose(graph, x, axes),
                                 (nb_shape){2, {x->shape.d[axis], nb_expr_number(pool, width)}});
    if (!matrix)
        return NULL;
    find_sorted_unique(graph, matrix, width, found);
    if (!sorted) {
        nb_value order = ascending(graph, found[FIRSTS]);
        found[FIRSTS] = take(graph, found[FIRSTS], order);
        found[COUNTS] = take(graph, found[COUNTS], order);
        found[INVERSE] = take(graph, ascending(graph, order), found[INVERSE]);
    }
    return take_slices(graph, x, found[FIRSTS], axis);
}

nb_tensor *nb_network_add_unique(nb_network *network, nb_tensor *input, int32_t axis, bool sorted,
                                 nb_tensor **indices, nb_tensor **inverse, nb_tensor **counts) {
    nb_graph *graph = nb_layer_begin(network, "unique");
    nb_value x = nb_layer_operand(network, input, "the input"), found[FURTHER_OUTPUTS] = {0};
    int along = x ? nb_check_axis(graph, axis, x->shape.rank) : -1;
    nb_value distinct = along < 0 ? NULL : lower_unique(graph, x, along, sorted, found);
    return nb_layer_end_with(network, distinct, found, (nb_tensor * *[]){indices, inverse, counts},
                             FURTHER_OUTPUTS);
}
