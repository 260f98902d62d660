#include "layers/window.h"
#include <inttypes.h>

static bool check_operands(nb_graph *graph, nb_value x, nb_value w, nb_value bias, int64_t groups) {
    nb_expr_pool *pool = &graph->pool;
    nb_label input = nb_shape_label(pool, &x->shape), kernel = nb_shape_label(pool, &w->shape),
             text = {""};
    if (x->shape.rank < 3 || x->shape.rank > 2 + NB_MAX_SPATIAL || w->shape.rank != x->shape.rank)
        return NB_REFUSE(
            graph, "the input is %s and the kernel %s, but they need the same rank, from 3 to 5",
            input.text, kernel.text);
    if (!nb_type_is_float(x->type) || w->type != x->type || (bias && bias->type != x->type))
        return NB_REFUSE(
            graph,
            "the input is %s, the kernel %s and the bias %s, but they need one floating-point type",
            nb_type_name(x->type), nb_type_name(w->type),
            bias ? nb_type_name(bias->type) : "absent");
    if (groups < 1 || groups > INT32_MAX)
        return NB_REFUSE(graph, "there cannot be %" PRId64 " groups", groups);
    if (bias && bias->shape.rank != 1)
        return NB_REFUSE(graph, "the bias is %s, but needs rank 1",
                         nb_shape_label(pool, &bias->shape).text);
    nb_expr maps = w->shape.d[0], channels = nb_expr_times(pool, w->shape.d[1], groups),
            count = nb_expr_number(pool, groups);
    nb_label_append(&text,
                    "the input %s and the kernel %s in %" PRId64 " group%s differ in channels",
                    input.text, kernel.text, groups, groups == 1 ? "" : "s");
    return nb_graph_require(graph, nb_expr_equal(pool, x->shape.d[1], channels), x->shape.d[1],
                            channels, text.text) &&
           nb_graph_require(graph, nb_expr_equal(pool, nb_expr_mod(pool, maps, count), NB_ZERO),
                            maps, count, "the kernel's maps are not a multiple of the groups") &&
           (!bias ||
            nb_graph_require(graph, nb_expr_equal(pool, bias->shape.d[0], maps), bias->shape.d[0],
                             maps, "the bias and the kernel differ in their number of maps"));
}

static nb_value convolve(nb_graph *graph, nb_value x, nb_value w, nb_value bias, int64_t groups,
                         const nb_window_axis *axes, bool transposed) {
    nb_node draft = {.primitive = NB_CONV,
                     .type = x->type,
                     .shape = {x->shape.rank, {x->shape.d[0], w->shape.d[0]}},
                     .attributes = {.groups = groups, .transposed = transposed},
                     .input_count = 2,
                     .inputs = (nb_value[]){x, w}};
    for (int axis = 0; axis < x->shape.rank - 2; axis++) {
        draft.shape.d[2 + axis] = axes[axis].output;
        draft.attributes.stride[axis] = axes[axis].stride;
        draft.attributes.dilation[axis] = axes[axis].dilation;
        draft.attributes.padding[axis] = axes[axis].before;
    }
    nb_value y = nb_graph_add(graph, &draft);
    nb_expr channel = nb_expr_variable(&graph->pool, 1, draft.shape.d[1]);
    return bias ? nb_add(graph, y, nb_reindex(graph, bias, draft.shape, &channel)) : y;
}

static nb_value lower_convolution(nb_graph *graph, nb_value x, nb_value w, nb_value bias,
                                  const nb_convolution_options *options) {
    int64_t groups = options->groups ? options->groups : 1;
    nb_window_options window = {options->stride,   options->padding,      options->post_padding,
                                options->dilation, options->padding_mode, false};
    nb_window_axis axes[NB_MAX_SPATIAL];
    if (!nb_layer_check(graph, NB_CHECK_RESERVED(options)) ||
        !check_operands(graph, x, w, bias, groups) ||
        !nb_slide_window(graph, &x->shape, &w->shape.d[2], &window, axes))
        return NULL;
    return convolve(graph, x, w, bias, groups, axes, false);
}

nb_tensor *nb_network_add_convolution_nd(nb_network *network, nb_tensor *input, nb_tensor *kernel,
                                         nb_tensor *bias, const nb_convolution_options *options) {
    static const nb_convolution_options usual;
    nb_graph *graph = nb_layer_begin(network, "convolution");
    nb_value x = nb_layer_operand(network, input, "the input");
    nb_value w = nb_layer_operand(network, kernel, "the kernel");
    nb_value b = bias ? nb_layer_operand(network, bias, "the bias") : NULL;
    return nb_layer_end(
        network, x && w ? lower_convolution(graph, x, w, b, options ? options : &usual) : NULL);
}

/* ---- Deconvolution ---- */

/* A kernel [C, maps / groups, window...] as [maps, C / groups, window...]. */
static nb_value by_output_map(nb_graph *graph, nb_value w, int64_t groups) {
    nb_expr_pool *pool = &graph->pool;
    if (w->shape.rank < 2 || groups < 1 || groups > INT32_MAX)
        return w; /* which check_operands refuses */
    nb_expr count = nb_expr_number(pool, groups), channels = w->shape.d[0], maps = w->shape.d[1];
    if (!nb_graph_require(graph, nb_expr_equal(pool, nb_expr_mod(pool, channels, count), NB_ZERO),
                          channels, count,
                          "the kernel's channels are not a multiple of the groups"))
        return NULL;
    nb_shape shape = w->shape;
    nb_expr at[NB_MAX_RANK] = {0};
    shape.d[0] = nb_expr_times(pool, maps, groups);
    shape.d[1] = nb_expr_div(pool, channels, count);
    nb_shape_variables(pool, &shape, at);
    nb_expr map = at[0];
    at[0] = nb_expr_add(pool, nb_expr_mul(pool, nb_expr_div(pool, map, maps), shape.d[1]), at[1]);
    at[1] = nb_expr_mod(pool, map, maps);
    return nb_reindex(graph, w, shape, at);
}

static nb_value lower_deconvolution(nb_graph *graph, nb_value x, nb_value w, nb_value bias,
                                    const nb_deconvolution_options *options) {
    int64_t groups = options->groups ? options->groups : 1;
    nb_window_axis axes[NB_MAX_SPATIAL] = {0};
    w = by_output_map(graph, w, groups);
    if (!w || !nb_layer_check(graph, NB_CHECK_RESERVED(options)) ||
        !check_operands(graph, x, w, bias, groups) ||
        !nb_spread_window(graph, &x->shape, &w->shape.d[2], options, axes))
        return NULL;
    return convolve(graph, x, w, bias, groups, axes, true);
}

nb_tensor *nb_network_add_deconvolution_nd(nb_network *network, nb_tensor *input, nb_tensor *kernel,
                                           nb_tensor *bias,
                                           const nb_deconvolution_options *options) {
    static const nb_deconvolution_options usual;
    nb_graph *graph = nb_layer_begin(network, "deconvolution");
    nb_value x = nb_layer_operand(network, input, "the input");
    nb_value w = nb_layer_operand(network, kernel, "the kernel");
    nb_value b = bias ? nb_layer_operand(network, bias, "the bias") : NULL;
    return nb_layer_end(
        network, x && w ? lower_deconvolution(graph, x, w, b, options ? options : &usual) : NULL);
}
