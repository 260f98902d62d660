#include "ir/expr/shape.h"
#include <string.h>

nb_shape nb_shape_from_dims(nb_expr_pool *pool, nb_dims dims) {
    nb_shape shape = {.rank = dims.rank};
    for (int axis = 0; axis < dims.rank; axis++)
        shape.d[axis] = nb_expr_number(pool, dims.d[axis]);
    return shape;
}

nb_dims nb_shape_to_dims(const nb_expr_pool *pool, const nb_shape *shape) {
    nb_dims dims = {.rank = shape->rank};
    for (int axis = 0; axis < shape->rank; axis++)
        dims.d[axis] =
            nb_expr_is_number(pool, shape->d[axis]) ? nb_expr_low(pool, shape->d[axis]) : -1;
    return dims;
}

nb_dims nb_shape_evaluate(const nb_sizes *sizes, const nb_shape *shape) {
    nb_dims dims = {.rank = shape->rank};
    for (int axis = 0; axis < shape->rank; axis++)
        dims.d[axis] = nb_evaluate(sizes, shape->d[axis]);
    return dims;
}

bool nb_shape_identical(const nb_shape *a, const nb_shape *b) {
    return a->rank == b->rank && memcmp(a->d, b->d, (size_t)a->rank * sizeof *a->d) == 0;
}

nb_expr nb_shape_volume(nb_expr_pool *pool, const nb_shape *shape) {
    nb_expr volume = NB_ONE;
    for (int axis = 0; axis < shape->rank; axis++)
        volume = nb_expr_mul(pool, volume, shape->d[axis]);
    return volume;
}

int64_t nb_shape_fixed_volume(const nb_expr_pool *pool, const nb_shape *shape) {
    return nb_dims_volume(nb_shape_to_dims(pool, shape));
}

bool nb_data_can_reach(const nb_expr_pool *pool, const nb_shape *shape, int64_t elements) {
    double most = 1;
    bool is_measured = false;
    for (int axis = 0; axis < shape->rank; axis++) {
        most *= (double)nb_larger(nb_expr_high(pool, shape->d[axis]), 1);
        is_measured |= nb_expr_at(pool, shape->d[axis])->stage > 0;
    }
    return is_measured && most >= (double)elements;
}

uint32_t nb_shape_long_axes(const nb_shape *shape) {
    uint32_t axes = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        axes |= (uint32_t)(shape->d[axis] != NB_ONE) << axis;
    return axes;
}

void nb_shape_variables(nb_expr_pool *pool, const nb_shape *shape, nb_expr *coordinates) {
    for (int axis = 0; axis < shape->rank; axis++)
        coordinates[axis] = nb_expr_variable(pool, axis, shape->d[axis]);
}

nb_label nb_shape_label(const nb_expr_pool *pool, const nb_shape *shape) {
    nb_label label = {"["};
    for (int axis = 0; axis < shape->rank; axis++)
        nb_label_append(&label, "%s%s", axis ? "," : "", nb_expr_label(pool, shape->d[axis]).text);
    nb_label_append(&label, "]");
    return label;
}

nb_order nb_layout_order(nb_layout layout, int rank) {
    nb_order order = {{0}};
    for (int place = 1; place < rank; place++)
        order.axis[place] = (int8_t)(layout == NB_LAYOUT_LINEAR ? place
                                     : place + 1 < rank         ? place + 1
                                                                : 1);
    return order;
}

void nb_dense_strides(nb_expr_pool *pool, const nb_shape *shape, nb_order order, nb_expr *strides) {
    nb_expr stride = NB_ONE;
    for (int place = shape->rank - 1; place >= 0; place--) {
        strides[order.axis[place]] = stride;
        stride = nb_expr_mul(pool, stride, shape->d[order.axis[place]]);
    }
}

nb_expr nb_dense_address(nb_expr_pool *pool, const nb_shape *shape, nb_order order,
                         const nb_expr *coordinates) {
    nb_expr strides[NB_MAX_RANK] = {0}, address = NB_ZERO;
    nb_dense_strides(pool, shape, order, strides);
    for (int axis = 0; axis < shape->rank; axis++)
        address = nb_expr_add(pool, address, nb_expr_mul(pool, coordinates[axis], strides[axis]));
    return nb_expr_recombine(pool, address);
}

void nb_reshaped_coordinates(nb_expr_pool *pool, const nb_shape *from, const nb_shape *to,
                             nb_expr *at) {
    nb_expr strides[NB_MAX_RANK] = {0};
    nb_shape_variables(pool, to, at);
    nb_expr flat = nb_dense_address(pool, to, nb_layout_order(NB_LAYOUT_LINEAR, to->rank), at);
    nb_dense_strides(pool, from, nb_layout_order(NB_LAYOUT_LINEAR, from->rank), strides);
    bool outermost = true;
    for (int axis = 0; axis < from->rank; axis++) {
        nb_expr extent = from->d[axis], quotient = nb_expr_div(pool, flat, strides[axis]);
        outermost = outermost && (axis == 0 || from->d[axis - 1] == NB_ONE);
        at[axis] = outermost && extent != NB_ONE ? quotient : nb_expr_mod(pool, quotient, extent);
    }
}
