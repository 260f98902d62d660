/* ROI align: a routine, for boxes in pixels. */
#include "layers/ranges.h"
#include <float.h>
#include <math.h>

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

static nb_value pooled(nb_graph *graph, nb_value x, nb_value boxes, nb_value items, nb_dims size,
                       const nb_roi_align_options *options) {
    nb_expr_pool *pool = &graph->pool;
    nb_value inputs[] = {nb_widened(graph, x), spans_of(graph, boxes, options), items};
    nb_shape shape = {4,
                      {items->shape.d[0], x->shape.d[1], nb_expr_number(pool, size.d[0]),
                       nb_expr_number(pool, size.d[1])}};
    return nb_graph_add(graph,
                        &(nb_node){.primitive = NB_ROI_ALIGN,
                                   .type = nb_compute_type(x->type),
                                   .shape = shape,
                                   .attributes.code = options->takes_maximum ? NB_MAX : NB_ADD,
                                   .attributes.value = nb_expr_number(pool, options->samples),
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
    return nb_cast(graph, pooled(graph, x, boxes, items, size, options), x->type);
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
