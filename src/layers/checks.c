#include "layers/checks.h"
#include <inttypes.h>
#include <math.h>

nb_value nb_layer_optional(nb_network *network, nb_tensor *tensor, const char *what) {
    return tensor ? nb_layer_operand(network, tensor, what) : NULL;
}

int nb_check_axis(nb_graph *graph, int64_t axis, int rank) {
    if (axis >= -rank && axis < rank)
        return (int)(axis < 0 ? axis + rank : axis);
    NB_REFUSE(graph, "there is no axis %" PRId64 " in a tensor of rank %d", axis, rank);
    return -1;
}

bool nb_check_axes(nb_graph *graph, nb_dims list, int rank, uint32_t *axes) {
    *axes = 0;
    if (!nb_layer_check(graph, nb_dims_check(list, "the list of axes", INT64_MIN)))
        return false;
    for (int i = 0; i < list.rank; i++) {
        int axis = nb_check_axis(graph, list.d[i], rank);
        if (axis < 0)
            return false;
        if (*axes >> axis & 1)
            return NB_REFUSE(graph, "%s names axis %d twice", nb_dims_label(list).text, axis);
        *axes |= 1U << axis;
    }
    return true;
}

bool nb_check_rank(nb_graph *graph, nb_value x, const char *what, int least, int most) {
    if (x->shape.rank >= least && x->shape.rank <= most)
        return true;
    nb_label shape = nb_shape_label(&graph->pool, &x->shape);
    if (least == most)
        NB_REFUSE(graph, "%s is %s, but needs rank %d", what, shape.text, least);
    else
        NB_REFUSE(graph, "%s is %s, but needs a rank from %d to %d", what, shape.text, least, most);
    return false;
}

bool nb_check_floats(nb_graph *graph, nb_value x, const char *what) {
    return nb_type_is_float(x->type) ||
           NB_REFUSE(graph, "%s is %s, but needs a floating-point type", what,
                     nb_type_name(x->type));
}

bool nb_check_numbers(nb_graph *graph, nb_value x, const char *what) {
    return x->type != NB_BOOL || NB_REFUSE(graph, "%s is bool, but needs a type of numbers", what);
}

bool nb_check_same_type(nb_graph *graph, nb_value a, nb_value b) {
    return a->type == b->type ||
           NB_REFUSE(graph, "the operands are %s and %s, but need one type; cast one of them",
                     nb_type_name(a->type), nb_type_name(b->type));
}

bool nb_check_equal(nb_graph *graph, nb_expr a, nb_expr b, const char *text) {
    return nb_graph_require(graph, nb_expr_equal(&graph->pool, a, b), a, b, text);
}

bool nb_check_at_most(nb_graph *graph, nb_expr a, nb_expr b, const char *text) {
    return nb_graph_require(graph, nb_expr_less_equal(&graph->pool, a, b), a, b, text);
}

nb_value nb_with_count(nb_graph *graph, nb_value x, const char *what, int count) {
    if (!x) /* there may be no graph either */
        return NULL;
    nb_expr_pool *pool = &graph->pool;
    nb_expr volume = nb_shape_volume(pool, &x->shape);
    if (nb_expr_is_number(pool, volume))
        return x;
    nb_shape vector = {1, {nb_expr_number(pool, count)}};
    nb_label text = {""};
    nb_label_append(&text, "%s has the wrong number of elements; it and the one needed are", what);
    return nb_check_equal(graph, volume, vector.d[0], text.text) ? nb_reshape(graph, x, vector)
                                                                 : NULL;
}

bool nb_check_elements_as(nb_graph *graph, nb_value x, const char *what, nb_data_use use, int count,
                          nb_expr *elements) {
    nb_expr all[NB_MAX_ELEMENTS] = {0};
    int found = nb_layer_elements(graph, nb_with_count(graph, x, what, count), what, use, all);
    if (found != count) {
        NB_REFUSE(graph, "%s has %d elements, but needs %d", what, found, count);
        return false;
    }
    memcpy(elements, all, (size_t)count * sizeof *all);
    return true;
}

bool nb_check_list_as(nb_graph *graph, nb_value x, const char *what, nb_data_use use,
                      nb_shape *list) {
    nb_expr all[NB_MAX_ELEMENTS] = {0};
    int count = nb_layer_elements(graph, x, what, use, all);
    if (count > NB_MAX_RANK)
        nb_graph_fail(graph, NB_ERROR_UNSUPPORTED, "%s has %d entries, and ranks go up to %d", what,
                      count, NB_MAX_RANK);
    if (count < 0 || count > NB_MAX_RANK)
        return false;
    *list = (nb_shape){.rank = count};
    memcpy(list->d, all, (size_t)count * sizeof *all);
    return true;
}

bool nb_check_shape(nb_graph *graph, const nb_shape *shape) {
    nb_dims least = {.rank = shape->rank};
    for (int axis = 0; axis < shape->rank; axis++) {
        least.d[axis] = nb_larger(nb_expr_low(&graph->pool, shape->d[axis]), 1);
        if (!nb_check_at_most(graph, NB_ZERO, shape->d[axis],
                              "an extent is negative; the least allowed and the extent are"))
            return false;
    }
    return (uint64_t)nb_dims_volume(least) <= INT64_MAX / 16 ||
           NB_REFUSE(graph, "the shape %s is too large", nb_shape_label(&graph->pool, shape).text);
}

nb_value nb_broadcast_to(nb_graph *graph, nb_value x, const char *what, nb_shape shape) {
    nb_expr_pool *pool = &graph->pool;
    if (!x || !nb_check_rank(graph, x, what, 0, shape.rank))
        return NULL;
    nb_label text = {""};
    nb_label_append(&text, "%s is %s, which does not broadcast to %s, since these differ", what,
                    nb_shape_label(pool, &x->shape).text, nb_shape_label(pool, &shape).text);
    for (int axis = 0; axis < x->shape.rank; axis++) {
        nb_expr from = x->shape.d[axis], to = shape.d[axis + shape.rank - x->shape.rank];
        nb_expr fits =
            nb_expr_max(pool, nb_expr_equal(pool, from, to), nb_expr_equal(pool, from, NB_ONE));
        if (!nb_graph_require(graph, fits, from, to, text.text))
            return NULL;
    }
    return nb_broadcast(graph, x, shape);
}

nb_value nb_along_axis(nb_graph *graph, nb_value vector, const char *what, nb_shape shape,
                       int axis) {
    nb_label text = {""};
    nb_label_append(&text, "%s and axis %d of %s differ in length", what, axis,
                    nb_shape_label(&graph->pool, &shape).text);
    if (!vector || !nb_check_rank(graph, vector, what, 1, 1) ||
        !nb_check_equal(graph, vector->shape.d[0], shape.d[axis], text.text))
        return NULL;
    nb_expr at = nb_expr_variable(&graph->pool, axis, shape.d[axis]);
    return nb_reindex(graph, vector, shape, &at);
}

nb_value nb_from_expression(nb_graph *graph, nb_type type, nb_shape shape, nb_expr value) {
    nb_expr_pool *pool = &graph->pool;
    if (nb_expr_is_number(pool, value) && nb_type_is_float(type)) {
        nb_scalar number = {.real = (double)nb_expr_low(pool, value)};
        return nb_broadcast(graph, nb_scalar_constant(graph, type, number), shape);
    }
    if (type == NB_BOOL)
        return nb_iota(graph, type, shape, value);
    return nb_cast(graph, nb_iota(graph, NB_INT64, shape, value), type);
}

nb_value nb_saturated(nb_graph *graph, nb_value x, nb_type type) {
    bool is_signed = nb_type_is_signed(type) || type == NB_INT4 || type == NB_INT2;
    double end = ldexp(1, nb_type_bits(type) - is_signed);
    x = nb_with_number(graph, NB_MAX, x, is_signed ? -end : 0);
    return nb_cast(graph, nb_with_number(graph, NB_MIN, x, end - 1), type);
}
