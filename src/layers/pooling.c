/* Pooling reduces a view of the input that has an axis for each axis of the window. */
#include "layers/checks.h"
#include "layers/window.h"

typedef struct {
    int spatial;
    nb_window_axis axes[NB_MAX_SPATIAL];
    nb_shape shape;          /* [N, C, output..., window...] */
    nb_expr at[NB_MAX_RANK]; /* where each of its elements lies in the input */
    nb_expr inside;
    uint32_t taps;
} windows;

/* Has one axis of a view go from window to window, and another through each. */
static void slide(nb_expr_pool *pool, nb_value x, const nb_window_axis *along, bool may_overhang,
                  int axis, int taps, windows *view) {
    nb_expr reach = nb_expr_add(pool, nb_expr_times(pool, view->at[axis], along->stride),
                                nb_expr_times(pool, view->at[taps], along->dilation));
    view->at[axis] = nb_expr_sub(pool, reach, along->before);
    if (may_overhang)
        view->inside =
            nb_expr_min(pool, view->inside, nb_expr_within(pool, view->at[axis], x->shape.d[axis]));
}

static bool make_windows(nb_graph *graph, nb_value x, nb_dims window,
                         const nb_pooling_options *options, windows *view) {
    nb_expr_pool *pool = &graph->pool;
    int rank = x->shape.rank;
    if (!nb_layer_check(graph, nb_dims_check(window, "the window", 1)))
        return false;
    if (window.rank != rank - 2 || (uint64_t)nb_dims_volume(window) > INT32_MAX)
        return NB_REFUSE(graph, "the window %s does not suit the spatial axes of the input %s",
                         nb_dims_label(window).text, nb_shape_label(pool, &x->shape).text);
    nb_shape taps = nb_shape_from_dims(pool, window);
    nb_window_options geometry = {options->stride,   options->padding,      options->post_padding,
                                  options->dilation, options->padding_mode, options->round_up};
    *view = (windows){.spatial = window.rank, .shape = x->shape, .inside = NB_ONE};
    if (!nb_slide_window(graph, &x->shape, taps.d, &geometry, view->axes))
        return false;
    for (int axis = 0; axis < window.rank; axis++) {
        view->shape.d[2 + axis] = view->axes[axis].output;
        view->taps |= 1U << view->shape.rank;
        view->shape.d[view->shape.rank++] = taps.d[axis];
    }
    nb_shape_variables(pool, &view->shape, view->at);
    for (int axis = 0; axis < window.rank; axis++) {
        const nb_window_axis *along = &view->axes[axis];
        bool overhangs = along->before != NB_ZERO || along->after != NB_ZERO || options->round_up;
        slide(pool, x, along, overhangs, 2 + axis, rank + axis, view);
    }
    return true;
}

/* How many of each window's taps an average counts. */
static nb_expr counted_taps(nb_expr_pool *pool, nb_value x, const windows *view,
                            const nb_pooling_options *options) {
    nb_expr count = NB_ONE;
    for (int axis = 0; axis < view->spatial; axis++) {
        const nb_window_axis *along = &view->axes[axis];
        nb_expr taps = view->shape.d[x->shape.rank + axis];
        nb_expr dilation = nb_expr_number(pool, along->dilation);
        nb_expr start =
            nb_expr_times(pool, nb_expr_variable(pool, 2 + axis, along->output), along->stride);
        nb_expr to_input = nb_expr_sub(pool, along->before, start);
        nb_expr to_end = nb_expr_add(pool, to_input, x->shape.d[2 + axis]);
        if (options->count_padding)
            to_end = nb_expr_add(pool, to_end, along->after);
        if (options->round_up || (!options->count_padding && along->after != NB_ZERO))
            taps = nb_expr_min(pool, taps, nb_expr_div_up(pool, to_end, dilation));
        if (!options->count_padding)
            taps = nb_expr_sub(
                pool, taps, nb_expr_max(pool, nb_expr_div_up(pool, to_input, dilation), NB_ZERO));
        count = nb_expr_mul(pool, count, taps);
    }
    return count;
}

static nb_value tapped(nb_graph *graph, nb_value x, const windows *view, nb_opcode code) {
    return x ? nb_reindex_masked(graph, x, view->shape, view->at, view->inside,
                                 nb_opcode_identity(code, x->type))
             : NULL;
}

static nb_value position_of_maximum(nb_graph *graph, nb_value x, const windows *view) {
    nb_expr_pool *pool = &graph->pool;
    nb_expr flat = NB_ZERO, end = NB_ONE;
    for (int axis = 2; axis < x->shape.rank; axis++) {
        flat = nb_expr_add(pool, nb_expr_mul(pool, flat, x->shape.d[axis]), view->at[axis]);
        end = nb_expr_mul(pool, end, x->shape.d[axis]);
    }
    nb_value values = tapped(graph, x, view, NB_MAX);
    return nb_position_of(graph, values, nb_reduce(graph, NB_MAX, values, view->taps),
                          nb_expr_select(pool, view->inside, flat, end), end, view->taps, false);
}

/* Whether pooling along one axis after another takes fewer taps, by more than its passes cost. */
static bool is_better_separated(const nb_expr_pool *pool, const windows *view) {
    enum { TAPS_A_PASS = 16 };
    double together = 1, apart = -TAPS_A_PASS, rows = 1;
    for (int axis = 0; axis < view->spatial; axis++) {
        double taps = (double)nb_expr_low(pool, view->shape.d[2 + view->spatial + axis]);
        together *= taps;
        apart += rows * taps + TAPS_A_PASS;
        rows *= view->axes[axis].output == NB_ONE ? taps : (double)view->axes[axis].stride;
    }
    return apart < together;
}

static nb_value reduce_windows(nb_graph *graph, nb_value x, const windows *view, nb_opcode code) {
    nb_value values = tapped(graph, x, view, code);
    values = code == NB_ADD ? nb_widened(graph, values) : values;
    return nb_squeeze(graph, nb_reduce(graph, code, values, view->taps), view->taps);
}

static nb_value reduce_separately(nb_graph *graph, nb_value x, const windows *view,
                                  nb_opcode code) {
    for (int axis = view->spatial; x && axis-- > 0;) {
        windows line = {.shape = x->shape, .inside = NB_ONE, .taps = 1U << x->shape.rank};
        line.shape.d[2 + axis] = view->axes[axis].output;
        line.shape.d[line.shape.rank++] = view->shape.d[x->shape.rank + axis];
        nb_shape_variables(&graph->pool, &line.shape, line.at);
        slide(&graph->pool, x, &view->axes[axis], true, 2 + axis, x->shape.rank, &line);
        x = reduce_windows(graph, x, &line, code);
    }
    return x;
}

static nb_value lower_pooling(nb_graph *graph, nb_value x, nb_pooling pooling, nb_dims window,
                              const nb_pooling_options *options) {
    windows view = {0};
    if ((unsigned)pooling > NB_POOLING_ARGMAX)
        return NB_REFUSE(graph, "%d is not a kind of pooling", (int)pooling);
    if (!nb_layer_check(graph, NB_CHECK_RESERVED(options)) ||
        !nb_check_numbers(graph, x, "the input") ||
        (pooling == NB_POOLING_AVERAGE && !nb_check_floats(graph, x, "the input")) ||
        !nb_check_rank(graph, x, "the input", 3, 2 + NB_MAX_SPATIAL) ||
        !make_windows(graph, x, window, options, &view))
        return NULL;
    if (pooling == NB_POOLING_ARGMAX)
        return nb_squeeze(graph, position_of_maximum(graph, x, &view), view.taps);
    nb_opcode code = pooling == NB_POOLING_MAX ? NB_MAX : NB_ADD;
    nb_value y = is_better_separated(&graph->pool, &view) ? reduce_separately(graph, x, &view, code)
                                                          : reduce_windows(graph, x, &view, code);
    if (y && pooling == NB_POOLING_AVERAGE) {
        nb_expr count = counted_taps(&graph->pool, x, &view, options);
        y = nb_div(graph, y, nb_from_expression(graph, y->type, y->shape, count));
    }
    return nb_cast(graph, y, x->type);
}

nb_tensor *nb_network_add_pooling_nd(nb_network *network, nb_tensor *input, nb_pooling pooling,
                                     nb_dims window, const nb_pooling_options *options) {
    static const nb_pooling_options usual;
    nb_graph *graph = nb_layer_begin(network, "pooling");
    nb_value x = nb_layer_operand(network, input, "the input");
    return nb_layer_end(
        network, x ? lower_pooling(graph, x, pooling, window, options ? options : &usual) : NULL);
}
