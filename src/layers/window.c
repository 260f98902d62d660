#include "layers/window.h"

static nb_status check_list(nb_dims list, const char *what, int spatial, int64_t least) {
    NB_TRY(nb_dims_check(list, what, least));
    if (list.rank != 0 && list.rank != spatial)
        return NB_INVALID("%s is %s, but there are %d spatial axes", what, nb_dims_label(list).text,
                          spatial);
    for (int axis = 0; axis < list.rank; axis++)
        if (list.d[axis] > INT32_MAX)
            return NB_INVALID("%s is %s, which is too large", what, nb_dims_label(list).text);
    return NB_OK;
}

static nb_status check_options(const nb_window_options *options, int spatial) {
    NB_TRY(check_list(options->stride, "the stride", spatial, 0));
    NB_TRY(check_list(options->dilation, "the dilation", spatial, 0));
    NB_TRY(check_list(options->padding, "the padding", spatial, 0));
    NB_TRY(check_list(options->post_padding, "the post-padding", spatial, 0));
    if ((unsigned)options->padding_mode > NB_PADDING_SAME_LOWER)
        return NB_INVALID("%d is not a padding mode", (int)options->padding_mode);
    if (options->padding_mode && (options->padding.rank || options->post_padding.rank))
        return NB_INVALID("there is both a padding mode and explicit padding; give one of them");
    return NB_OK;
}

static int64_t entry(nb_dims list, int axis, int64_t otherwise) {
    return list.rank ? list.d[axis] : otherwise;
}

bool nb_slide_window(nb_graph *graph, const nb_shape *input, const nb_expr *taps,
                     const nb_window_options *options, nb_window_axis *axes) {
    nb_expr_pool *pool = &graph->pool;
    bool ok = nb_layer_check(graph, check_options(options, input->rank - 2));
    for (int axis = 0; ok && axis < input->rank - 2; axis++) {
        nb_window_axis *along = &axes[axis];
        along->stride = nb_larger(entry(options->stride, axis, 1), 1);
        along->dilation = nb_larger(entry(options->dilation, axis, 1), 1);
        nb_expr extent = input->d[2 + axis], stride = nb_expr_number(pool, along->stride);
        nb_expr span = nb_expr_plus(pool, nb_expr_times(pool, taps[axis], along->dilation),
                                    1 - along->dilation);
        if (options->padding_mode) {
            along->output = nb_expr_div_up(pool, extent, stride);
            nb_expr reach = nb_expr_add(
                pool, nb_expr_mul(pool, nb_expr_plus(pool, along->output, -1), stride), span);
            nb_expr total = nb_expr_max(pool, nb_expr_sub(pool, reach, extent), NB_ZERO);
            nb_expr half = nb_expr_div(pool, total, nb_expr_number(pool, 2));
            along->before = options->padding_mode == NB_PADDING_SAME_UPPER
                                ? half
                                : nb_expr_sub(pool, total, half);
            along->after = nb_expr_sub(pool, total, along->before);
            continue;
        }
        int64_t before = entry(options->padding, axis, 0);
        along->before = nb_expr_number(pool, before);
        along->after = nb_expr_number(pool, entry(options->post_padding, axis, before));
        nb_expr padded = nb_expr_add(pool, extent, nb_expr_add(pool, along->before, along->after));
        nb_expr room = nb_expr_plus(pool, nb_expr_sub(pool, padded, span),
                                    options->round_up ? along->stride - 1 : 0);
        ok = nb_graph_require(graph, nb_expr_less_equal(pool, NB_ZERO, room), span, padded,
                              "the window is larger than the padded input; their extents are");
        along->output = nb_expr_plus(pool, nb_expr_div(pool, room, stride), 1);
        if (options->round_up) /* no window starts in the padding at the end */
            along->output =
                nb_expr_min(pool, along->output,
                            nb_expr_div_up(pool, nb_expr_add(pool, extent, along->before), stride));
    }
    return ok;
}

static nb_status check_spreading(const nb_deconvolution_options *options, int spatial) {
    nb_window_options window = {options->stride,   options->padding,      options->post_padding,
                                options->dilation, options->padding_mode, false};
    NB_TRY(check_options(&window, spatial));
    NB_TRY(check_list(options->output_padding, "the output padding", spatial, 0));
    return check_list(options->output_extents, "the list of output extents", spatial, 1);
}

bool nb_spread_window(nb_graph *graph, const nb_shape *input, const nb_expr *taps,
                      const nb_deconvolution_options *options, nb_window_axis *axes) {
    nb_expr_pool *pool = &graph->pool;
    bool ok = nb_layer_check(graph, check_spreading(options, input->rank - 2));
    for (int axis = 0; ok && axis < input->rank - 2; axis++) {
        nb_window_axis *along = &axes[axis];
        along->stride = nb_larger(entry(options->stride, axis, 1), 1);
        along->dilation = nb_larger(entry(options->dilation, axis, 1), 1);
        nb_expr strided = nb_expr_times(pool, input->d[2 + axis], along->stride);
        nb_expr full = nb_expr_plus(
            pool, nb_expr_add(pool, strided, nb_expr_times(pool, taps[axis], along->dilation)),
            1 + entry(options->output_padding, axis, 0) - along->stride - along->dilation);
        int64_t before = entry(options->padding, axis, 0);
        along->before = nb_expr_number(pool, before);
        along->output =
            nb_expr_plus(pool, full, -before - entry(options->post_padding, axis, before));
        if (options->output_extents.rank || options->padding_mode) {
            along->output = options->output_extents.rank
                                ? nb_expr_number(pool, options->output_extents.d[axis])
                                : strided;
            nb_expr total = nb_expr_max(pool, nb_expr_sub(pool, full, along->output), NB_ZERO);
            along->before = nb_expr_div(
                pool, nb_expr_plus(pool, total, options->padding_mode != NB_PADDING_SAME_UPPER),
                nb_expr_number(pool, 2));
        }
        ok = nb_graph_require(
            graph, nb_expr_less_equal(pool, NB_ZERO, along->output), full, along->output,
            "the padding passes the output, whose extents before and after it are");
    }
    return ok;
}
