/* Non-maximum suppression: of each class, with as many results as the data decides; and of all
 * classes together, with a fixed number. */
#include "layers/ordering.h"
#include <math.h>

enum { USUAL_CANDIDATES = 4096 };

/* The first two or the last two of each box's numbers, in float32. */
static nb_value pair_of(nb_graph *graph, nb_value boxes, int which) {
    nb_expr_pool *pool = &graph->pool;
    return boxes ? nb_slice_axis(graph, nb_cast(graph, boxes, NB_FLOAT32), boxes->shape.rank - 1,
                                 nb_expr_number(pool, which ? 2 : 0), nb_expr_number(pool, 2))
                 : NULL;
}

/* Boxes as their lower corners, then their upper ones. */
static nb_value corners_of(nb_graph *graph, nb_value a, nb_value b, bool centered) {
    nb_value half = nb_with_number(graph, NB_MUL, b, 0.5);
    nb_value corners[] = {centered ? nb_sub(graph, a, half) : nb_binary(graph, NB_MIN, a, b),
                          centered ? nb_add(graph, a, half) : nb_binary(graph, NB_MAX, a, b)};
    return a ? nb_concat(graph, corners, 2, a->shape.rank - 1) : NULL;
}

static nb_value number_of(nb_graph *graph, nb_type type, double value) {
    return nb_scalar_constant(graph, type, nb_scalar_of(type, value));
}

/* `count` is the scores' axis that runs over the boxes. */
static bool check_boxes(nb_graph *graph, nb_value boxes, int most_rank, nb_value scores,
                        int count) {
    const nb_expr *own = boxes->shape.d;
    return nb_check_rank(graph, boxes, "the tensor of boxes", 3, most_rank) &&
           nb_check_rank(graph, scores, "the tensor of scores", 3, 3) &&
           nb_check_floats(graph, boxes, "the tensor of boxes") &&
           nb_check_floats(graph, scores, "the tensor of scores") &&
           nb_check_equal(graph, own[boxes->shape.rank - 1], nb_expr_number(&graph->pool, 4),
                          "the numbers that a box has and needs differ") &&
           nb_check_equal(graph, own[0], scores->shape.d[0],
                          "the boxes and scores differ in batch") &&
           nb_check_equal(graph, own[1], scores->shape.d[count],
                          "the boxes and scores differ in number");
}

/* ---- Each class on its own ---- */

typedef struct {
    nb_value boxes, scores, limit, overlap, least_score;
    bool centered;
} suppression;

static nb_value setting(nb_graph *graph, nb_value given, const char *what, nb_type type,
                        double otherwise) {
    return given ? nb_cast(graph, nb_check_scalar(graph, given, what), type)
                 : number_of(graph, type, otherwise);
}

static nb_value lower_nms(nb_graph *graph, const suppression *s) {
    nb_expr_pool *pool = &graph->pool;
    if (!check_boxes(graph, s->boxes, 3, s->scores, 2))
        return NULL;
    nb_shape shape = s->scores->shape, most = shape;
    nb_shape boxes = {4, {shape.d[0], shape.d[2], NB_ONE, nb_expr_number(pool, 4)}};
    nb_value corners =
        corners_of(graph, pair_of(graph, s->boxes, 0), pair_of(graph, s->boxes, 1), s->centered);
    nb_value inputs[] = {nb_reshape(graph, corners, boxes),
                         nb_unsqueeze(graph, nb_cast(graph, s->scores, NB_FLOAT32), 1U << 3),
                         setting(graph, s->overlap, "the IoU threshold", NB_FLOAT32, 0),
                         setting(graph, s->limit, "the limit", NB_INT64, INT32_MAX),
                         setting(graph, s->least_score, "the score threshold", NB_FLOAT32, 0)};
    nb_expr limit;
    if (nb_as_expression(graph, inputs[3], &limit))
        most.d[2] = nb_expr_min(pool, most.d[2], nb_expr_max(pool, limit, NB_ZERO));
    nb_expr room = nb_shape_volume(pool, &most);
    nb_value kept =
        nb_graph_add(graph, &(nb_node){.primitive = NB_SUPPRESS,
                                       .type = NB_INT64,
                                       .shape = {2, {NB_ONE, nb_expr_plus(pool, room, 1)}},
                                       .attributes.code = s->least_score ? NB_LESS : NB_NO_OPCODE,
                                       .attributes.value = shape.d[2],
                                       .input_count = s->least_score ? 5 : 4,
                                       .inputs = inputs});
    nb_value count = nb_reindex(graph, kept, (nb_shape){0}, (nb_expr[]){NB_ZERO, NB_ZERO});
    nb_expr rows = nb_extent_from(graph, count, room);
    nb_value positions =
        nb_reindex(graph, kept, (nb_shape){2, {rows, NB_ONE}},
                   (nb_expr[]){NB_ZERO, nb_expr_plus(pool, nb_expr_variable(pool, 0, rows), 1)});
    nb_shape row = {1, {nb_expr_number(pool, 3)}};
    nb_expr strides[] = {nb_expr_mul(pool, shape.d[1], shape.d[2]), shape.d[2], NB_ONE};
    return nb_binary(graph, NB_REM,
                     nb_div(graph, positions, nb_from_elements(graph, NB_INT64, row, strides)),
                     nb_from_elements(graph, NB_INT64, row, shape.d));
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

/* ---- A fixed number of results ---- */

enum { SCORES, CLASSES, COUNT, FURTHER_OUTPUTS };

typedef struct {
    nb_value boxes, scores, anchors;
    int32_t results;
    nb_fixed_nms_options options;
} detection;

static bool check_detection(nb_graph *graph, const detection *d) {
    const nb_fixed_nms_options *options = &d->options;
    if (d->results < 1 || options->max_candidates < 0)
        return NB_REFUSE(graph, "it needs at least 1 result and candidate, but has %d and %d",
                         (int)d->results, (int)options->max_candidates);
    if (isnan(options->iou_threshold) || isnan(options->score_threshold))
        return NB_REFUSE(graph, "a threshold is NaN");
    const nb_expr *scores = d->scores->shape.d;
    if (!nb_layer_check(graph, NB_CHECK_RESERVED(options)) ||
        !check_boxes(graph, d->boxes, 4, d->scores, 1) ||
        (d->boxes->shape.rank == 4 && d->boxes->shape.d[2] != NB_ONE &&
         !nb_check_equal(graph, d->boxes->shape.d[2], scores[2],
                         "the boxes and scores differ in classes")))
        return false;
    return !d->anchors ||
           (nb_check_rank(graph, d->anchors, "the tensor of anchors", 3, 3) &&
            nb_check_floats(graph, d->anchors, "the tensor of anchors") &&
            nb_check_equal(graph, d->anchors->shape.d[1], scores[1],
                           "the anchors and scores differ in number") &&
            nb_check_equal(graph, d->anchors->shape.d[2], nb_expr_number(&graph->pool, 4),
                           "the numbers that an anchor has and needs differ"));
}

/* As NB_SUPPRESS takes them. */
static nb_value decoded_boxes(nb_graph *graph, const detection *d) {
    const nb_expr *scores = d->scores->shape.d;
    bool are_shared = d->boxes->shape.rank == 3 || d->boxes->shape.d[2] == NB_ONE;
    nb_shape shape = {
        4,
        {scores[0], scores[1], are_shared ? NB_ONE : scores[2], nb_expr_number(&graph->pool, 4)}};
    nb_value boxes = nb_reshape(graph, d->boxes, shape);
    nb_value a = pair_of(graph, boxes, 0), b = pair_of(graph, boxes, 1);
    if (d->anchors) {
        nb_value anchors = nb_unsqueeze(graph, d->anchors, 1U << 2);
        anchors = anchors ? nb_broadcast_to(graph, anchors, "the tensor of anchors", shape) : NULL;
        nb_value first = pair_of(graph, anchors, 0), second = pair_of(graph, anchors, 1);
        a = nb_add(graph, d->options.centered ? nb_mul(graph, a, second) : a, first);
        b = d->options.centered ? nb_mul(graph, nb_unary(graph, NB_EXP, b), second)
                                : nb_add(graph, b, second);
    }
    return corners_of(graph, a, b, d->options.centered);
}

/* Likewise. The background's are NaNs, which reach no threshold. */
static nb_value competing_scores(nb_graph *graph, const detection *d) {
    nb_expr_pool *pool = &graph->pool;
    nb_shape shape = d->scores->shape;
    nb_value scores = nb_cast(graph, d->scores, NB_FLOAT32);
    if (d->options.has_background) {
        nb_expr is_background = nb_expr_equal(pool, nb_expr_variable(pool, 2, shape.d[2]),
                                              nb_expr_number(pool, d->options.background_class));
        scores = nb_select(graph, nb_iota(graph, NB_BOOL, shape, is_background),
                           nb_full_like(graph, scores, NAN), scores);
    }
    return nb_unsqueeze(graph, scores, 1U << 1);
}

/* Only the scores that are kept go through the sigmoid, so the threshold goes through its inverse.
 */
static double least_score_of(const nb_fixed_nms_options *options) {
    double least = options->score_threshold;
    return !options->applies_sigmoid ? least
           : least <= 0              ? -INFINITY
           : least >= 1              ? INFINITY
                                     : log(least / (1 - least));
}

static nb_value lower_fixed_nms(nb_graph *graph, const detection *d, nb_value *others) {
    nb_expr_pool *pool = &graph->pool;
    const nb_fixed_nms_options *options = &d->options;
    const nb_expr *extents = d->scores->shape.d;
    nb_value inputs[] = {decoded_boxes(graph, d), competing_scores(graph, d),
                         number_of(graph, NB_FLOAT32, options->iou_threshold),
                         number_of(graph, NB_INT64, d->results),
                         number_of(graph, NB_FLOAT32, least_score_of(options))};
    int64_t candidates =
        options->max_candidates ? options->max_candidates : nb_larger(USUAL_CANDIDATES, d->results);
    nb_shape shape = {2, {extents[0], nb_expr_number(pool, d->results)}};
    nb_value kept = nb_graph_add(
        graph, &(nb_node){.primitive = NB_SUPPRESS,
                          .type = NB_INT64,
                          .shape = {2, {shape.d[0], nb_expr_plus(pool, shape.d[1], 1)}},
                          .attributes.code = NB_LESS_EQUAL,
                          .attributes.groups = !options->class_agnostic,
                          .attributes.value = nb_expr_number(pool, candidates),
                          .input_count = NB_COUNT(inputs),
                          .inputs = inputs});
    nb_value count = nb_slice_axis(graph, kept, 1, NB_ZERO, NB_ONE);
    if (!(kept = nb_slice_axis(graph, kept, 1, NB_ONE, shape.d[1])))
        return NULL;
    nb_value exists =
        nb_binary(graph, NB_LESS,
                  nb_iota(graph, NB_INT64, shape, nb_expr_variable(pool, 1, shape.d[1])), count);
    nb_value classes = nb_iota(graph, NB_INT64, (nb_shape){0}, extents[2]);
    nb_value box =
        nb_select(graph, exists, nb_div(graph, kept, classes), nb_full_like(graph, kept, -1));
    nb_value label = nb_select(graph, exists, nb_binary(graph, NB_REM, kept, classes),
                               nb_full_like(graph, kept, 0));
    nb_expr at[NB_MAX_RANK] = {nb_expr_variable(pool, 0, extents[0])};
    nb_value scores = nb_gather(graph, nb_cast(graph, d->scores, NB_FLOAT32), shape, at, 6,
                                (nb_value[]){box, label});
    if (options->applies_sigmoid)
        scores = nb_select(graph, exists, nb_unary(graph, NB_SIGMOID, scores), scores);
    others[SCORES] = nb_cast(graph, scores, d->scores->type);
    others[CLASSES] = nb_cast(graph, label, NB_INT32);
    others[COUNT] = nb_squeeze(graph, nb_cast(graph, count, NB_INT32), 1U << 1);

    shape.d[shape.rank++] = inputs[0]->shape.d[3];
    at[3] = nb_expr_variable(pool, 2, shape.d[2]);
    nb_value indices[] = {nb_unsqueeze(graph, box, 1U << 2), nb_unsqueeze(graph, label, 1U << 2)};
    uint32_t axes = inputs[0]->shape.d[2] == NB_ONE ? 2 : 6;
    return nb_cast(graph, nb_gather(graph, inputs[0], shape, at, axes, indices), d->boxes->type);
}

nb_tensor *nb_network_add_fixed_nms(nb_network *network, nb_tensor *boxes, nb_tensor *scores,
                                    int32_t max_results, const nb_fixed_nms_options *options,
                                    nb_tensor **kept_scores, nb_tensor **classes,
                                    nb_tensor **count) {
    nb_graph *graph = nb_layer_begin(network, "fixed_nms");
    detection d = {.results = max_results,
                   .options = options ? *options : (nb_fixed_nms_options){0}};
    d.boxes = nb_layer_operand(network, boxes, "the tensor of boxes");
    d.scores = nb_layer_operand(network, scores, "the tensor of scores");
    d.anchors = nb_layer_optional(network, d.options.anchors, "the tensor of anchors");
    nb_value others[FURTHER_OUTPUTS] = {0};
    nb_value kept = d.boxes && d.scores && check_detection(graph, &d)
                        ? lower_fixed_nms(graph, &d, others)
                        : NULL;
    return nb_layer_end_with(network, kept, others, (nb_tensor * *[]){kept_scores, classes, count},
                             FURTHER_OUTPUTS);
}
