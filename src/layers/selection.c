/* Layers with an extent that the data decides. */
#include "compiler/plan/plan.h"
#include "layers/ordering.h"

enum { MAX_UNIQUE_WIDTH = 64 };

static nb_value vector_of(nb_graph *graph, nb_value x) {
    return x ? nb_reshape(graph, x, (nb_shape){1, {nb_shape_volume(&graph->pool, &x->shape)}})
             : NULL;
}

/* The value of an int64 scalar, which costs a run no wait if it is a constant. */
static nb_expr extent_from(nb_graph *graph, nb_value count, nb_expr most) {
    if (!count || !count->constant)
        return nb_measure(graph, count, most);
    nb_blob *blob = NULL;
    nb_layer_check(graph, nb_compute_constant(graph, count, NB_INT64, (nb_order){{0}}, &blob));
    nb_expr extent = blob ? nb_expr_number(&graph->pool, *(const int64_t *)blob->data) : NB_ZERO;
    nb_blob_release(blob);
    return extent;
}

nb_value nb_positions_where(nb_graph *graph, nb_value flags, nb_expr most) {
    nb_expr_pool *pool = &graph->pool;
    nb_value all = vector_of(graph, flags);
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
                                          .shape = {1, {extent_from(graph, count, most)}},
                                          .input_count = 1,
                                          .inputs = &running});
}

nb_value nb_coordinate_of(nb_graph *graph, nb_value positions, const nb_shape *shape, int axis) {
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
    nb_value positions = nb_positions_where(graph, nb_cast(graph, x, NB_BOOL),
                                            nb_shape_volume(&graph->pool, &x->shape));
    if (!positions)
        return NULL;
    if (x->shape.rank == 0)
        return nb_iota(graph, NB_INT64, (nb_shape){2, {NB_ZERO, positions->shape.d[0]}}, NB_ZERO);
    nb_value rows[NB_MAX_RANK];
    for (int axis = 0; axis < x->shape.rank; axis++)
        rows[axis] = nb_unsqueeze(graph, nb_coordinate_of(graph, positions, &x->shape, axis), 1);
    return nb_concat(graph, rows, x->shape.rank, 0);
}

nb_tensor *nb_network_add_non_zero(nb_network *network, nb_tensor *input) {
    nb_graph *graph = nb_layer_begin(network, "non_zero");
    nb_value x = nb_layer_operand(network, input, "the input");
    return nb_layer_end(network, x ? lower_non_zero(graph, x) : NULL);
}

/* ---- Non-maximum suppression ---- */

typedef struct {
    nb_value boxes, scores, limit, overlap, least_score;
    bool centered;
} suppression;

/* Each box as its lower corner, then its upper one. */
static nb_value corners_of(nb_graph *graph, nb_value boxes, bool centered) {
    nb_expr two = nb_expr_number(&graph->pool, 2);
    boxes = nb_cast(graph, boxes, NB_FLOAT32);
    nb_value a = nb_slice_axis(graph, boxes, 2, NB_ZERO, two),
             b = nb_slice_axis(graph, boxes, 2, two, two);
    nb_value half = nb_with_number(graph, NB_MUL, b, 0.5);
    nb_value corners[] = {centered ? nb_sub(graph, a, half) : nb_binary(graph, NB_MIN, a, b),
                          centered ? nb_add(graph, a, half) : nb_binary(graph, NB_MAX, a, b)};
    return nb_concat(graph, corners, 2, 2);
}

static nb_value setting(nb_graph *graph, nb_value given, const char *what, nb_type type,
                        double otherwise) {
    return given ? nb_cast(graph, nb_check_scalar(graph, given, what), type)
                 : nb_scalar_constant(graph, type, nb_scalar_of(type, otherwise));
}

static bool check_boxes(nb_graph *graph, const suppression *s) {
    const nb_expr *boxes = s->boxes->shape.d, *scores = s->scores->shape.d;
    return nb_check_rank(graph, s->boxes, "the tensor of boxes", 3, 3) &&
           nb_check_rank(graph, s->scores, "the tensor of scores", 3, 3) &&
           nb_check_floats(graph, s->boxes, "the tensor of boxes") &&
           nb_check_floats(graph, s->scores, "the tensor of scores") &&
           nb_check_equal(graph, boxes[2], nb_expr_number(&graph->pool, 4),
                          "the numbers that a box has and needs differ") &&
           nb_check_equal(graph, boxes[0], scores[0], "the boxes and scores differ in batch") &&
           nb_check_equal(graph, boxes[1], scores[2], "the boxes and scores differ in number");
}

/* Each class's boxes by falling score, with -1 for those whose score does not count. */
static nb_value candidates_of(nb_graph *graph, const suppression *s) {
    nb_value scores = nb_cast(graph, s->scores, NB_FLOAT32);
    nb_value order = nb_sort(graph, NB_MAX, scores, 2, s->scores->shape.d[2]);
    if (!s->least_score)
        return order;
    nb_value least = setting(graph, s->least_score, "the score threshold", NB_FLOAT32, 0);
    nb_value counts = nb_binary(graph, NB_LESS, least, nb_take_along(graph, scores, order, 2));
    return nb_select(graph, counts, order, nb_full_like(graph, order, -1));
}

static nb_value lower_nms(nb_graph *graph, const suppression *s) {
    nb_expr_pool *pool = &graph->pool;
    if (!check_boxes(graph, s))
        return NULL;
    nb_shape shape = s->scores->shape, most = shape;
    nb_shape boxes = {3, {shape.d[0], shape.d[2], nb_expr_number(pool, 4)}};
    nb_value order = candidates_of(graph, s);
    nb_value inputs[] = {nb_reshape(graph, corners_of(graph, s->boxes, s->centered), boxes), order,
                         setting(graph, s->overlap, "the IoU threshold", NB_FLOAT32, 0),
                         setting(graph, s->limit, "the limit", NB_INT64, INT32_MAX)};
    nb_value kept = nb_graph_add(graph, &(nb_node){.primitive = NB_NMS,
                                                   .type = NB_BOOL,
                                                   .shape = shape,
                                                   .input_count = NB_COUNT(inputs),
                                                   .inputs = inputs});
    nb_expr limit;
    if (kept && nb_as_expression(graph, inputs[3], &limit))
        most.d[2] = nb_expr_min(pool, most.d[2], nb_expr_max(pool, limit, NB_ZERO));
    nb_value positions = nb_positions_where(graph, kept, nb_shape_volume(pool, &most));
    nb_value columns[] = {nb_coordinate_of(graph, positions, &shape, 0),
                          nb_coordinate_of(graph, positions, &shape, 1),
                          nb_take_along(graph, vector_of(graph, order), positions, 0)};
    for (size_t i = 0; i < NB_COUNT(columns); i++)
        columns[i] = nb_unsqueeze(graph, columns[i], 1U << 1);
    return nb_concat(graph, columns, NB_COUNT(columns), 1);
}

nb_tensor *nb_network_add_nms(nb_network *network, nb_tensor *boxes, nb_tensor *scores,
                              const nb_nms_options *options) {
    nb_graph *graph = nb_layer_begin(network, "nms");
    nb_nms_options given = options ? *options : (nb_nms_options){0};
    suppression s = {.centered = given.centered};
    s.boxes = nb_layer_operand(network, boxes, "the tensor of boxes");
    s.scores = nb_layer_operand(network, scores, "the tensor of scores");
    s.limit = nb_layer_optional(network, given.max_per_class, "the limit");
    s.overlap = nb_layer_optional(network, given.iou_threshold, "the IoU threshold");
    s.least_score = nb_layer_optional(network, given.score_threshold, "the score threshold");
    bool ok = s.boxes && s.scores && nb_layer_check(graph, NB_CHECK_RESERVED(&given));
    return nb_layer_end(network, ok ? lower_nms(graph, &s) : NULL);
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
        order = take(graph, order, ascending(graph, take(graph, vector_of(graph, column), order)));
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
    return nb_binary(graph, NB_OR, vector_of(graph, differs), is_first);
}

static void find_sorted_unique(nb_graph *graph, nb_value matrix, int64_t width, nb_value *found) {
    nb_expr length = matrix->shape.d[0];
    nb_value order = order_of_rows(graph, matrix, width);
    nb_value is_start = starts_of_runs(graph, take_slices(graph, matrix, order, 0));
    nb_value starts = nb_positions_where(graph, is_start, length);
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
