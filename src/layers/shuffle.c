/* Transposing, reshaping, squeezing and expanding. */
#include "layers/checks.h"

static nb_value transposed(nb_graph *graph, nb_value x, nb_dims order) {
    uint32_t axes = 0;
    if (!x || order.rank == 0)
        return x;
    if (!nb_check_axes(graph, order, x->shape.rank, &axes))
        return NULL;
    if (order.rank != x->shape.rank)
        return NB_REFUSE(graph, "the transpose %s has to name every axis of %s",
                         nb_dims_label(order).text, nb_shape_label(&graph->pool, &x->shape).text);
    int permutation[NB_MAX_RANK] = {0};
    for (int axis = 0; axis < order.rank; axis++)
        permutation[axis] = nb_check_axis(graph, order.d[axis], order.rank);
    return nb_transpose(graph, x, permutation);
}

/* Only the symbols of an input's values can be negative. */
static bool has_values(const nb_expr_pool *pool) {
    for (size_t i = 0; i < pool->symbols.count; i++)
        if (pool->symbols.items[i].low < 0)
            return true;
    return false;
}

/* Whether `e` depends on the values of an input. A very deep expression is taken to, which is safe.
 */
static bool depends_on_values(const nb_expr_pool *pool, nb_expr e, int *budget) {
    const nb_expr_node *node = nb_expr_at(pool, e);
    bool depends = node->kind == NB_EXPR_SYMBOL ? node->low < 0 : --*budget < 0;
    for (int i = 0; !depends && i < node->count; i++)
        depends = depends_on_values(pool, node->terms[i].expr, budget);
    return depends;
}

/* An entry that is worked out from extents stands for itself, so that extents stay simple. Only a
 * number, or the value of an input, is a 0 or a -1 with a meaning; but see below. */
static bool may_be_placeholder(const nb_expr_pool *pool, nb_expr entry) {
    int budget = 1024;
    return nb_expr_is_number(pool, entry) ||
           (depends_on_values(pool, entry, &budget) && has_values(pool));
}

/* Whether the entry may be `number` by design: comparisons choose it from a few, or it cannot be
 * positive. */
static bool may_choose(const nb_expr_pool *pool, nb_expr entry, int64_t number, int *budget) {
    const nb_expr_node *node = nb_expr_at(pool, entry);
    if (node->low > number || --*budget < 0)
        return false;
    if (node->high <= 0)
        return true;
    /* A slice's length is a max with 0, and stands for itself. */
    if (node->kind == NB_EXPR_SELECT ||
        (number < 0 && (node->kind == NB_EXPR_MIN || node->kind == NB_EXPR_MAX)))
        return may_choose(pool, node->terms[node->count - 2].expr, number, budget) ||
               may_choose(pool, node->terms[node->count - 1].expr, number, budget);
    bool is_chosen = node->kind == NB_EXPR_NUMBER || node->kind == NB_EXPR_SUM;
    for (int i = 0; is_chosen && i < node->count; i++)
        is_chosen = nb_expr_low(pool, node->terms[i].expr) >= 0 &&
                    nb_expr_high(pool, node->terms[i].expr) <= 1;
    return is_chosen;
}

static bool keep_extents(nb_graph *graph, const nb_shape *from, nb_shape *shape) {
    nb_expr_pool *pool = &graph->pool;
    for (int axis = 0; axis < shape->rank; axis++) {
        nb_expr entry = shape->d[axis], is_zero = nb_expr_equal(pool, entry, NB_ZERO);
        if (axis >= from->rank && entry == NB_ZERO)
            return NB_REFUSE(graph, "entry %d of the new shape is 0, but %s has no such axis", axis,
                             nb_shape_label(pool, from).text);
        if (axis >= from->rank || nb_expr_same(pool, entry, from->d[axis]))
            continue;
        if (may_be_placeholder(pool, entry) || may_choose(pool, entry, 0, &(int){1024})) {
            shape->d[axis] = nb_expr_select(pool, is_zero, from->d[axis], entry);
            continue;
        }
        nb_expr harmless = nb_expr_max(pool, nb_expr_not(pool, is_zero),
                                       nb_expr_equal(pool, from->d[axis], NB_ZERO));
        if (!nb_graph_require(graph, harmless, entry, from->d[axis],
                              "an entry of the new shape came out as 0, which stands for the old "
                              "extent; they are"))
            return false;
    }
    return true;
}

static bool infer_extent(nb_graph *graph, nb_expr volume, nb_shape *shape) {
    nb_expr_pool *pool = &graph->pool;
    nb_expr open[NB_MAX_RANK] = {0}, count = NB_ZERO, known = NB_ONE;
    for (int axis = 0; axis < shape->rank; axis++) {
        nb_expr entry = shape->d[axis];
        bool is_plain = may_be_placeholder(pool, entry);
        bool is_chosen = !is_plain && may_choose(pool, entry, -1, &(int){1024});
        if (is_plain || is_chosen)
            open[axis] = nb_expr_equal(pool, entry, nb_expr_number(pool, -1));
        count = nb_expr_add(pool, count, open[axis]);
        /* A divisor that cannot be negative leaves the quotient bounded. */
        nb_expr factor = is_chosen ? nb_expr_max(pool, entry, NB_ZERO) : entry;
        known = nb_expr_mul(pool, known, nb_expr_select(pool, open[axis], NB_ONE, factor));
    }
    if (count == NB_ONE && known == NB_ZERO)
        return NB_REFUSE(graph, "the -1 in the new shape %s could stand for any extent",
                         nb_shape_label(pool, shape).text);
    nb_expr rest = count == NB_ZERO ? NB_ZERO : nb_expr_div(pool, volume, known);
    for (int axis = 0; axis < shape->rank; axis++)
        shape->d[axis] = nb_expr_select(pool, open[axis], rest, shape->d[axis]);
    return nb_check_at_most(graph, count, NB_ONE,
                            "too many entries of the new shape are -1; they and the limit are");
}

static nb_value reshaped(nb_graph *graph, nb_value x, nb_shape shape, bool zero_is_empty) {
    nb_expr_pool *pool = &graph->pool;
    nb_label text = {""};
    nb_label_append(&text, "cannot reshape %s to %s, since the numbers of elements differ",
                    nb_shape_label(pool, &x->shape).text, nb_shape_label(pool, &shape).text);
    nb_expr volume = nb_shape_volume(pool, &x->shape);
    bool ok = (zero_is_empty || keep_extents(graph, &x->shape, &shape)) &&
              infer_extent(graph, volume, &shape) && nb_check_shape(graph, &shape) &&
              nb_check_equal(graph, volume, nb_shape_volume(pool, &shape), text.text);
    return ok ? nb_reshape(graph, x, shape) : NULL;
}

static nb_value lower_shuffle(nb_network *network, nb_value x, const nb_shuffle_options *options) {
    nb_graph *graph = network->graph;
    if (!nb_layer_check(graph, NB_CHECK_RESERVED(options)) ||
        !nb_layer_check(graph, nb_dims_check(options->reshape, "the new shape", -1)))
        return NULL;
    if (options->reshape_tensor && options->reshape.rank)
        return NB_REFUSE(graph, "there is both `reshape` and `reshape_tensor`; give one of them");
    nb_shape shape = nb_shape_from_dims(&graph->pool, options->reshape);
    nb_value entries = nb_layer_optional(network, options->reshape_tensor, "the new shape");
    if (entries && !nb_check_list(graph, entries, "the new shape", &shape))
        return NULL;
    x = transposed(graph, x, options->first_transpose);
    if (x && (entries || shape.rank))
        x = reshaped(graph, x, shape, options->zero_is_empty);
    return transposed(graph, x, options->second_transpose);
}

nb_tensor *nb_network_add_shuffle(nb_network *network, nb_tensor *input,
                                  const nb_shuffle_options *options) {
    nb_layer_begin(network, "shuffle");
    nb_value x = nb_layer_operand(network, input, "the input");
    return nb_layer_end(network, x && options ? lower_shuffle(network, x, options) : x);
}

nb_tensor *nb_network_add_squeeze(nb_network *network, nb_tensor *input, nb_dims axes) {
    nb_graph *graph = nb_layer_begin(network, "squeeze");
    nb_value x = nb_layer_operand(network, input, "the input");
    uint32_t bits = 0;
    bool ok = x && nb_check_axes(graph, axes, x->shape.rank, &bits);
    for (int axis = 0; ok && axis < x->shape.rank; axis++) {
        nb_label text = {""};
        nb_label_append(&text, "cannot squeeze axis %d of %s, since these differ", axis,
                        nb_shape_label(&graph->pool, &x->shape).text);
        ok = !(bits >> axis & 1) || nb_check_equal(graph, x->shape.d[axis], NB_ONE, text.text);
    }
    return nb_layer_end(network, ok ? nb_squeeze(graph, x, bits) : NULL);
}

nb_tensor *nb_network_add_unsqueeze(nb_network *network, nb_tensor *input, nb_dims axes) {
    nb_graph *graph = nb_layer_begin(network, "unsqueeze");
    nb_value x = nb_layer_operand(network, input, "the input");
    uint32_t bits = 0;
    bool ok = x && nb_layer_check(graph, nb_dims_check(axes, "the list of axes", INT64_MIN)) &&
              nb_check_axes(graph, axes, x->shape.rank + axes.rank, &bits);
    return nb_layer_end(network, ok ? nb_unsqueeze(graph, x, bits) : NULL);
}

nb_tensor *nb_network_add_identity(nb_network *network, nb_tensor *input) {
    nb_layer_begin(network, "identity");
    return nb_layer_end(network, nb_layer_operand(network, input, "the input"));
}

nb_tensor *nb_network_add_expand(nb_network *network, nb_tensor *input, nb_tensor *shape) {
    nb_graph *graph = nb_layer_begin(network, "expand");
    nb_value x = nb_layer_operand(network, input, "the input");
    nb_value entries = nb_layer_operand(network, shape, "the shape");
    nb_shape wanted = {0};
    bool ok = x && entries && nb_check_list(graph, entries, "the shape", &wanted) &&
              nb_broadcast_shapes(graph, &x->shape, &wanted, &wanted) &&
              nb_check_shape(graph, &wanted);
    return nb_layer_end(network, ok ? nb_broadcast(graph, x, wanted) : NULL);
}
