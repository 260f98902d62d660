/* Layers that make a tensor out of shapes and numbers, and the assertion on them. */
#include "layers/checks.h"

static nb_value vector_of(nb_graph *graph, const nb_shape *entries) {
    nb_shape shape = {1, {nb_expr_number(&graph->pool, entries->rank)}};
    return nb_from_elements(graph, NB_INT64, shape, entries->d);
}

nb_tensor *nb_network_add_shape(nb_network *network, nb_tensor *input) {
    nb_graph *graph = nb_layer_begin(network, "shape");
    nb_value x = nb_layer_operand(network, input, "the input");
    return nb_layer_end(network, x ? vector_of(graph, &x->shape) : NULL);
}

nb_tensor *nb_network_add_list(nb_network *network, nb_dims list) {
    nb_graph *graph = nb_layer_begin(network, "constant");
    if (!graph || !nb_layer_check(graph, nb_dims_check(list, "the list", INT64_MIN)))
        return nb_layer_end(network, NULL);
    nb_shape entries = nb_shape_from_dims(&graph->pool, list);
    return nb_layer_end(network, vector_of(graph, &entries));
}

nb_value nb_check_scalar(nb_graph *graph, nb_value x, const char *what) {
    x = nb_with_count(graph, x, what, 1);
    if (x && nb_shape_fixed_volume(&graph->pool, &x->shape) != 1)
        return NB_REFUSE(graph, "%s is %s, but needs one element", what,
                         nb_shape_label(&graph->pool, &x->shape).text);
    return nb_reshape(graph, x, (nb_shape){0});
}

nb_tensor *nb_network_add_fill(nb_network *network, nb_tensor *shape, nb_tensor *value) {
    nb_graph *graph = nb_layer_begin(network, "fill");
    nb_value entries = nb_layer_operand(network, shape, "the shape");
    nb_value x = nb_check_scalar(graph, nb_layer_operand(network, value, "the value"), "the value");
    nb_shape extents = {0};
    bool ok = x && entries && nb_check_list(graph, entries, "the shape", &extents) &&
              nb_check_shape(graph, &extents);
    return nb_layer_end(network, ok ? nb_broadcast(graph, x, extents) : NULL);
}

/* ---- Ranges ---- */

static nb_value integer_range(nb_graph *graph, const nb_value *bounds) {
    static const char *const names[] = {"the start", "the limit", "the step"};
    nb_expr_pool *pool = &graph->pool;
    nb_expr of[3] = {0};
    for (int i = 0; i < 3; i++)
        if (!nb_check_elements(graph, nb_cast(graph, bounds[i], NB_INT64), names[i], 1, &of[i]))
            return NULL;
    nb_expr start = of[0], step = of[2];
    if (!nb_graph_require(graph, nb_expr_not(pool, nb_expr_equal(pool, step, NB_ZERO)), start, step,
                          "the step cannot be 0; the start and the step are"))
        return NULL;
    nb_expr sign =
        nb_expr_select(pool, nb_expr_less(pool, step, NB_ZERO), nb_expr_number(pool, -1), NB_ONE);
    nb_expr length = nb_expr_mul(pool, nb_expr_sub(pool, of[1], start), sign);
    nb_shape shape = {1,
                      {nb_expr_div_up(pool, nb_expr_max(pool, length, NB_ZERO),
                                      nb_expr_max(pool, nb_expr_mul(pool, step, sign), NB_ONE))}};
    nb_expr offset = nb_expr_mul(pool, nb_expr_variable(pool, 0, shape.d[0]), step);
    return nb_check_shape(graph, &shape)
               ? nb_from_expression(graph, bounds[0]->type, shape, nb_expr_add(pool, start, offset))
               : NULL;
}

static nb_value real_range(nb_graph *graph, const nb_value *bounds) {
    nb_expr_pool *pool = &graph->pool;
    nb_value start = nb_widened(graph, bounds[0]), step = nb_widened(graph, bounds[2]);
    nb_value steps = nb_div(graph, nb_sub(graph, nb_widened(graph, bounds[1]), start), step);
    nb_value count = nb_cast(graph, nb_unary(graph, NB_CEIL, steps), NB_INT64);
    nb_shape shape = {.rank = 1};
    if (!count || !nb_check_elements(graph, count, "the length of the range", 1, shape.d))
        return NULL;
    shape.d[0] = nb_expr_max(pool, shape.d[0], NB_ZERO);
    if (!nb_check_shape(graph, &shape))
        return NULL;
    nb_value positions = nb_from_expression(graph, nb_compute_type(bounds[0]->type), shape,
                                            nb_expr_variable(pool, 0, shape.d[0]));
    return nb_cast(graph, nb_add(graph, nb_mul(graph, positions, step), start), bounds[0]->type);
}

nb_tensor *nb_network_add_range(nb_network *network, nb_tensor *start, nb_tensor *limit,
                                nb_tensor *step) {
    nb_graph *graph = nb_layer_begin(network, "range");
    nb_value bounds[3];
    bounds[0] = nb_check_scalar(graph, nb_layer_operand(network, start, "the start"), "the start");
    bounds[1] = nb_check_scalar(graph, nb_layer_operand(network, limit, "the limit"), "the limit");
    bounds[2] = nb_check_scalar(graph, nb_layer_operand(network, step, "the step"), "the step");
    if (!bounds[0] || !bounds[1] || !bounds[2] ||
        !nb_check_same_type(graph, bounds[0], bounds[1]) ||
        !nb_check_same_type(graph, bounds[0], bounds[2]) ||
        !nb_check_numbers(graph, bounds[0], "the start"))
        return nb_layer_end(network, NULL);
    return nb_layer_end(network, nb_type_is_float(bounds[0]->type) ? real_range(graph, bounds)
                                                                   : integer_range(graph, bounds));
}

/* ---- Assertions ---- */

nb_tensor *nb_network_add_assertion(nb_network *network, nb_tensor *a, nb_tensor *b,
                                    const char *message) {
    nb_graph *graph = nb_layer_begin(network, "assertion");
    nb_value x = nb_layer_operand(network, a, "the first operand");
    nb_value y = nb_layer_operand(network, b, "the second operand");
    nb_expr left[NB_MAX_ELEMENTS] = {0}, right[NB_MAX_ELEMENTS] = {0};
    int count =
        x && y ? nb_layer_elements(graph, x, "the first operand", NB_REFUSES_DATA, left) : -1;
    int other =
        count >= 0 ? nb_layer_elements(graph, y, "the second operand", NB_REFUSES_DATA, right) : -1;
    bool ok = other >= 0 &&
              (other == count ||
               NB_REFUSE(graph, "the second operand has %d elements, but needs %d", other, count));
    for (int i = 0; ok && i < count; i++)
        ok = nb_check_equal(graph, left[i], right[i], message ? message : "these have to be equal");
    return nb_layer_end(network, ok ? x : NULL);
}
