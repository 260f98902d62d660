#include "targets/abilities.h"

/* Matrix units read 8-bit values in runs along the summed axis. */
enum { LEAST_RUN = 8 };

static bool sums_in_runs(const nb_expr_pool *pool, const nb_node *call) {
    nb_dims w = nb_shape_to_dims(pool, &call->inputs[1]->shape);
    if (call->primitive == NB_MATMUL)
        return w.d[1] > 0 && w.d[1] % LEAST_RUN == 0 && w.d[2] > 0;
    bool is_depthwise = w.d[1] == 1 && w.d[0] == call->attributes.groups && w.d[0] > 1;
    return w.rank == 4 && nb_dims_volume(w) > 0 &&
           (w.d[1] % LEAST_RUN == 0 || (is_depthwise && !call->attributes.transposed));
}

bool nb_suits_matrix_units(const nb_expr_pool *pool, const nb_node *call) {
    const nb_quantized_factor *x = &call->attributes.quantized[0], *w = x + 1;
    if (!x->type || x->type != w->type || w->has_zero_points || w->block ||
        call->inputs[0]->constant)
        return false;
    bool is_conv = call->primitive == NB_CONV;
    int last = call->input_count - 1;
    for (int i = 2; i <= last; i++)
        if (!call->inputs[i]->constant ||
            nb_shape_long_axes(&call->inputs[i]->shape) & ~(i < last  ? 0U
                                                            : is_conv ? 1U
                                                                      : 1U << 2))
            return false;
    nb_value weights = call->inputs[1];
    return (!x->has_zero_points ||
            (x->type == NB_INT8 && weights->constant && (is_conv || !(weights->varying & 1)))) &&
           sums_in_runs(pool, call);
}

bool nb_view_is_matrix(nb_expr_pool *pool, const nb_view *view, int minor, int major) {
    return view->strides[minor] == NB_ONE &&
           nb_expr_never_negative(pool,
                                  nb_expr_sub(pool, view->strides[major], view->shape.d[minor]));
}

bool nb_view_is_whole(nb_expr_pool *pool, const nb_view *view, nb_layout layout) {
    return view->offset == NB_ZERO &&
           nb_view_is_dense(pool, view, nb_layout_order(layout, view->shape.rank));
}

bool nb_view_is_pitched_image(nb_expr_pool *pool, const nb_view *view) {
    nb_order order = nb_layout_order(NB_LAYOUT_CHANNELS_LAST, view->shape.rank);
    nb_view copy = nb_dense_view(pool, 0, view->type, view->shape, order);
    nb_expr pitch;
    return nb_view_has_pitch(pool, view, order, &pitch) && nb_expr_is_number(pool, pitch) &&
           view->shape.d[1] != NB_ONE &&
           nb_view_alignment(pool, view) >= nb_view_alignment(pool, &copy);
}
