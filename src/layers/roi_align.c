/* With a given number of samples, ROI align reduces a tensor of them: [regions, C, rows, columns,
 * samples down, across]. Where each box decides its own number, it is a routine. */
#include "layers/ranges.h"
#include <float.h>
#include <math.h>

enum { REGION, CHANNEL, ROW, COLUMN, DOWN, ACROSS, RANK };

/* The samples along one axis of the image. */
typedef struct {
    nb_value index[2], weight[2];
} sample_axis;

static nb_shape along(int axis, nb_expr extent) {
    nb_shape shape = {RANK, {NB_ONE, NB_ONE, NB_ONE, NB_ONE, NB_ONE, NB_ONE}};
    shape.d[axis] = extent;
    return shape;
}

static nb_value counting(nb_graph *graph, nb_type type, int axis, nb_expr extent) {
    return nb_from_expression(graph, type, along(axis, extent),
                              nb_expr_variable(&graph->pool, axis, extent));
}

static nb_value in_pixels(nb_graph *graph, nb_value edges, const nb_roi_align_options *options) {
    double scale = options->scale ? options->scale : 1;
    edges = nb_with_number(graph, NB_MUL, nb_widened(graph, edges), scale);
    return nb_with_number(graph, NB_SUB, edges, options->unaligned ? 0 : 0.5);
}

static nb_value length_between(nb_graph *graph, nb_value start, nb_value end,
                               const nb_roi_align_options *options) {
    nb_value length = nb_sub(graph, end, start);
    return options->unaligned ? nb_with_number(graph, NB_MAX, length, 1) : length;
}

static nb_value box_edge(nb_graph *graph, nb_value boxes, int column,
                         const nb_roi_align_options *options) {
    nb_expr regions = boxes->shape.d[0];
    nb_expr at[] = {nb_expr_variable(&graph->pool, REGION, regions),
                    nb_expr_number(&graph->pool, column)};
    return in_pixels(graph, nb_reindex(graph, boxes, along(REGION, regions), at), options);
}

/* A sample more than a pixel outside the image is 0; a nearer one is the edge's value. */
static void find_neighbours(nb_graph *graph, nb_value at, nb_value extent, sample_axis *samples) {
    nb_value is_far = nb_binary(graph, NB_OR, nb_with_number(graph, NB_LESS, at, -1),
                                nb_binary(graph, NB_LESS, extent, at));
    at = nb_binary(graph, NB_MIN, nb_with_number(graph, NB_MAX, at, 0),
                   nb_with_number(graph, NB_SUB, extent, 1));
    nb_value base = nb_unary(graph, NB_FLOOR, at), fraction = nb_sub(graph, at, base);
    for (int tap = 0; tap < 2; tap++) {
        nb_value weight = tap ? fraction : nb_sub(graph, nb_full_like(graph, at, 1), fraction);
        samples->index[tap] = nb_with_number(graph, NB_ADD, nb_cast(graph, base, NB_INT64), tap);
        samples->weight[tap] = nb_select(graph, is_far, nb_full_like(graph, at, 0), weight);
    }
}

static sample_axis sample_along(nb_graph *graph, nb_value x, nb_value boxes, int axis, int64_t bins,
                                const nb_roi_align_options *options) {
    nb_expr_pool *pool = &graph->pool;
    nb_type type = nb_compute_type(x->type);
    int32_t count = options->samples;
    nb_value start = box_edge(graph, boxes, COLUMN - axis, options);
    nb_value end = box_edge(graph, boxes, COLUMN - axis + 2, options);
    nb_value bin =
        nb_with_number(graph, NB_DIV, length_between(graph, start, end, options), (double)bins);
    nb_value sample = counting(graph, type, axis + 2, nb_expr_number(pool, count));
    nb_value offset = nb_mul(graph, nb_with_number(graph, NB_ADD, sample, 0.5), bin);
    offset = nb_with_number(graph, NB_DIV, offset, count);
    nb_value corner = nb_mul(graph, counting(graph, type, axis, nb_expr_number(pool, bins)), bin);
    sample_axis samples;
    find_neighbours(graph, nb_add(graph, nb_add(graph, start, corner), offset),
                    nb_from_expression(graph, type, (nb_shape){0}, x->shape.d[axis]), &samples);
    return samples;
}

static bool check_operands(nb_graph *graph, nb_value x, nb_value boxes, nb_value items,
                           nb_dims size, const nb_roi_align_options *options) {
    if (size.rank != 2 || size.d[0] < 1 || size.d[1] < 1 || size.d[0] > INT16_MAX ||
        size.d[1] > INT16_MAX || options->samples < 0 || options->samples > INT16_MAX)
        return NB_REFUSE(graph, "it needs a height and a width, and a number of samples, in range");
    return nb_layer_check(graph, NB_CHECK_RESERVED(options)) &&
           nb_check_floats(graph, x, "the input") && nb_check_same_type(graph, x, boxes) &&
           nb_check_rank(graph, x, "the input", 4, 4) &&
           nb_check_rank(graph, boxes, "the tensor of boxes", 2, 2) &&
           nb_check_equal(graph, boxes->shape.d[1], nb_expr_number(&graph->pool, 4),
                          "a box has too many or too few coordinates") &&
           nb_check_rank(graph, items, "the list of items", 1, 1);
}

static nb_opcode combining(const nb_roi_align_options *options) {
    return options->takes_maximum ? NB_MAX : NB_ADD;
}

static nb_value with_given_samples(nb_graph *graph, nb_value x, nb_value boxes, nb_value items,
                                   nb_dims size, const nb_roi_align_options *options) {
    nb_expr_pool *pool = &graph->pool;
    nb_opcode code = combining(options);
    int32_t count = options->samples;
    sample_axis down = sample_along(graph, x, boxes, ROW, size.d[0], options);
    sample_axis across = sample_along(graph, x, boxes, COLUMN, size.d[1], options);
    nb_expr side = nb_expr_number(pool, count), at[NB_MAX_RANK] = {0};
    nb_shape shape = {RANK,
                      {items->shape.d[0], x->shape.d[1], nb_expr_number(pool, size.d[0]),
                       nb_expr_number(pool, size.d[1]), side, side}};
    nb_shape_variables(pool, &shape, at);
    items = nb_reindex(graph, items, shape, at);
    nb_value value = NULL;
    for (int corner = 0; corner < 4; corner++) {
        nb_value indices[] = {items, down.index[corner / 2], across.index[corner % 2]};
        nb_value pixel = nb_gather(graph, x, shape, at, 0xF & ~(1U << CHANNEL), indices);
        nb_value part = nb_mul(graph, nb_widened(graph, pixel),
                               nb_mul(graph, down.weight[corner / 2], across.weight[corner % 2]));
        value = corner ? nb_binary(graph, code, value, part) : part;
    }
    uint32_t axes = 1U << DOWN | 1U << ACROSS;
    nb_value y = nb_reduce(graph, code, value, axes);
    y = code == NB_MAX ? y : nb_with_number(graph, NB_DIV, y, (double)count * count);
    return nb_squeeze(graph, y, axes);
}

/* Each box's first corner and its lengths, which are finite unless it has a NaN. */
static nb_value spans_of(nb_graph *graph, nb_value boxes, const nb_roi_align_options *options) {
    nb_expr two = nb_expr_number(&graph->pool, 2);
    double most = (boxes->type == NB_FLOAT64 ? DBL_MAX : FLT_MAX) / 2;
    nb_value edges = nb_with_number(graph, NB_MAX, in_pixels(graph, boxes, options), -most);
    edges = nb_with_number(graph, NB_MIN, edges, most);
    nb_value starts = nb_slice_axis(graph, edges, 1, NB_ZERO, two);
    nb_value lengths =
        length_between(graph, starts, nb_slice_axis(graph, edges, 1, two, two), options);
    return nb_concat(graph, (nb_value[]){starts, lengths}, 2, 1);
}

static nb_value with_own_samples(nb_graph *graph, nb_value x, nb_value boxes, nb_value items,
                                 nb_dims size, const nb_roi_align_options *options) {
    nb_expr_pool *pool = &graph->pool;
    nb_value inputs[] = {nb_widened(graph, x), spans_of(graph, boxes, options), items};
    nb_shape shape = {4,
                      {items->shape.d[0], x->shape.d[1], nb_expr_number(pool, size.d[0]),
                       nb_expr_number(pool, size.d[1])}};
    return nb_graph_add(graph, &(nb_node){.primitive = NB_ROI_ALIGN,
                                          .type = nb_compute_type(x->type),
                                          .shape = shape,
                                          .attributes.code = combining(options),
                                          .input_count = NB_COUNT(inputs),
                                          .inputs = inputs});
}

/* A box in no image of the batch becomes a NaN, and so does its result. */
static nb_value marked_boxes(nb_graph *graph, nb_value boxes, nb_value items, nb_expr images) {
    nb_value count = nb_iota(graph, NB_INT64, (nb_shape){0}, images);
    nb_value has_image = nb_along_axis(graph, nb_binary(graph, NB_LESS, items, count),
                                       "the list of items", boxes->shape, 0);
    return nb_select(graph, has_image, boxes, nb_full_like(graph, boxes, NAN));
}

static nb_value lower_roi_align(nb_network *network, nb_value x, nb_value boxes, nb_value items,
                                nb_dims size, const nb_roi_align_options *options) {
    nb_graph *graph = network->graph;
    items = nb_along_axis(graph, nb_checked_indices(network, items, x->shape.d[0]),
                          "the list of items", (nb_shape){1, {boxes->shape.d[0]}}, 0);
    if (items && !network->allows_out_of_range)
        boxes = marked_boxes(graph, boxes, items, x->shape.d[0]);
    if (!items || !boxes)
        return NULL;
    nb_value y = options->samples ? with_given_samples(graph, x, boxes, items, size, options)
                                  : with_own_samples(graph, x, boxes, items, size, options);
    return nb_cast(graph, y, x->type);
}

nb_tensor *nb_network_add_roi_align(nb_network *network, nb_tensor *input, nb_tensor *boxes,
                                    nb_tensor *items, nb_dims size,
                                    const nb_roi_align_options *options) {
    static const nb_roi_align_options usual;
    options = options ? options : &usual;
    nb_graph *graph = nb_layer_begin(network, "roi_align");
    nb_value x = nb_layer_operand(network, input, "the input");
    nb_value regions = nb_layer_operand(network, boxes, "the tensor of boxes");
    nb_value owners = nb_layer_operand(network, items, "the list of items");
    bool ok = x && regions && owners && check_operands(graph, x, regions, owners, size, options);
    return nb_layer_end(network,
                        ok ? lower_roi_align(network, x, regions, owners, size, options) : NULL);
}
