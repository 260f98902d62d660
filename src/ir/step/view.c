#include "ir/step/view.h"
#include "base/types.h"

nb_view nb_dense_view(nb_expr_pool *pool, int slot, nb_type type, nb_shape shape, nb_order order) {
    nb_view view = {.slot = slot, .type = type, .shape = shape};
    nb_dense_strides(pool, &shape, order, view.strides);
    return view;
}

nb_expr nb_view_address(nb_expr_pool *pool, const nb_view *view, const nb_expr *coordinates) {
    nb_expr address = view->offset;
    for (int axis = 0; axis < view->shape.rank; axis++)
        address =
            nb_expr_add(pool, address, nb_expr_mul(pool, coordinates[axis], view->strides[axis]));
    return nb_expr_recombine(pool, address);
}

bool nb_view_from_address(nb_expr_pool *pool, nb_expr address, nb_view *view) {
    const nb_expr origin[NB_MAX_AXES] = {0};
    view->offset = nb_expr_substitute(pool, address, NB_DATA_VARIABLES - 1, origin);
    for (int axis = 0; axis < view->shape.rank; axis++) {
        nb_expr *stride = &view->strides[axis];
        if (view->shape.d[axis] != NB_ONE &&
            (!nb_expr_stride(pool, address, axis, view->shape.d[axis], stride) ||
             nb_expr_variables(pool, *stride)))
            return false;
    }
    return !nb_expr_variables(pool, view->offset);
}

bool nb_view_reshape(nb_expr_pool *pool, const nb_view *view, nb_shape shape, nb_view *reshaped) {
    nb_expr at[NB_MAX_RANK] = {0};
    nb_reshaped_coordinates(pool, &view->shape, &shape, at);
    nb_expr address = nb_view_address(pool, view, at);
    *reshaped = nb_dense_view(pool, view->slot, view->type, shape,
                              nb_layout_order(NB_LAYOUT_LINEAR, shape.rank));
    return nb_view_from_address(pool, address, reshaped);
}

/* Whether the axes from the innermost of `places` outwards follow each other from `stride` on. */
static bool is_nested(nb_expr_pool *pool, const nb_view *view, nb_order order, int places,
                      nb_expr stride) {
    while (places-- > 0) {
        int axis = (int)order.axis[places];
        if (view->shape.d[axis] != NB_ONE && !nb_expr_same(pool, stride, view->strides[axis]))
            return false;
        stride = nb_expr_mul(pool, stride, view->shape.d[axis]);
    }
    return true;
}

bool nb_view_is_dense(nb_expr_pool *pool, const nb_view *view, nb_order order) {
    return is_nested(pool, view, order, view->shape.rank, NB_ONE);
}

bool nb_view_has_pitch(nb_expr_pool *pool, const nb_view *view, nb_order order, nb_expr *pitch) {
    int last = view->shape.rank - 1, minor = (int)order.axis[last], place = last - 1;
    while (place >= 0 && view->shape.d[order.axis[place]] == NB_ONE)
        place--;
    *pitch = place >= 0 ? view->strides[order.axis[place]] : view->shape.d[minor];
    return (view->shape.d[minor] == NB_ONE || view->strides[minor] == NB_ONE) &&
           nb_expr_never_negative(pool, nb_expr_sub(pool, *pitch, view->shape.d[minor])) &&
           is_nested(pool, view, order, last, *pitch);
}

static int64_t rank_of_stride(const nb_expr_pool *pool, const nb_view *view, int axis) {
    return view->shape.d[axis] == NB_ONE ? INT64_MAX : nb_expr_high(pool, view->strides[axis]);
}

nb_order nb_view_order(const nb_expr_pool *pool, const nb_view *view) {
    nb_order order = nb_layout_order(NB_LAYOUT_LINEAR, view->shape.rank);
    for (int axis = 1; axis < view->shape.rank; axis++) {
        int place = axis;
        for (; place > 0 && rank_of_stride(pool, view, (int)order.axis[place - 1]) <
                                rank_of_stride(pool, view, axis);
             place--)
            order.axis[place] = order.axis[place - 1];
        order.axis[place] = (int8_t)axis;
    }
    return order;
}

nb_expr nb_view_reach(nb_expr_pool *pool, const nb_view *view) {
    nb_expr volume = nb_shape_volume(pool, &view->shape), last[NB_MAX_RANK] = {0};
    if (view->offset == NB_ZERO && nb_view_is_dense(pool, view, nb_view_order(pool, view)))
        return volume;
    for (int axis = 0; axis < view->shape.rank; axis++)
        last[axis] = nb_expr_plus(pool, view->shape.d[axis], -1);
    return nb_expr_select(pool, nb_expr_less(pool, NB_ZERO, volume),
                          nb_expr_plus(pool, nb_view_address(pool, view, last), 1), NB_ZERO);
}

int nb_view_alignment(nb_expr_pool *pool, const nb_view *view) {
    int size = (int)nb_type_size(view->type), elements = NB_SLOT_ALIGNMENT / size;
    for (int axis = -1; axis < view->shape.rank; axis++) {
        bool counts = axis < 0 || (view->shape.d[axis] != NB_ONE && view->strides[axis] != NB_ONE);
        while (counts && elements > 1 &&
               !nb_expr_is_multiple(pool, axis < 0 ? view->offset : view->strides[axis], elements))
            elements /= 2;
    }
    return elements * size;
}
