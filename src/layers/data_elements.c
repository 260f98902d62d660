#include "layers/data_elements.h"
#include "ir/graph/measures.h"
#include <math.h>

/* How far a value is followed back. What lies beyond is measured as a whole. */
enum { MOST_NODES = 256, MOST_DEPTH = 16 };

/* ---- One element ---- */

static nb_value element_at(nb_graph *graph, nb_value x, const nb_expr *at, int *budget);

static nb_value element_of_map(nb_graph *graph, nb_value x, const nb_expr *at, int *budget) {
    nb_value inputs[3] = {0};
    for (int i = 0; i < x->input_count; i++)
        inputs[i] = element_at(graph, x->inputs[i], at, budget);
    return nb_graph_add(graph, &(nb_node){.primitive = NB_MAP,
                                          .type = x->type,
                                          .attributes = x->attributes,
                                          .input_count = x->input_count,
                                          .inputs = inputs});
}

static nb_value element_of_concat(nb_graph *graph, nb_value x, const nb_expr *at, int *budget) {
    nb_expr_pool *pool = &graph->pool;
    int axis = (int)x->attributes.axis;
    nb_expr own[NB_MAX_RANK];
    memcpy(own, at, sizeof own);
    for (int i = 0; i < x->input_count; i++) {
        nb_expr extent = x->inputs[i]->shape.d[axis];
        if (nb_expr_within(pool, own[axis], extent) == NB_ONE)
            return element_at(graph, x->inputs[i], own, budget);
        own[axis] = nb_expr_sub(pool, own[axis], extent);
    }
    return nb_reindex(graph, x, (nb_shape){0}, at);
}

static nb_value element_at(nb_graph *graph, nb_value x, const nb_expr *at, int *budget) {
    nb_expr_pool *pool = &graph->pool;
    int64_t volume = nb_shape_fixed_volume(pool, &x->shape);
    bool descends = --*budget > 0 && volume > 0 && volume <= NB_MAX_ELEMENTS;
    if (descends && x->primitive == NB_MAP && (x->shape.rank || !nb_type_is_float(x->type)))
        return element_of_map(graph, x, at, budget);
    if (descends && x->primitive == NB_CONCAT)
        return element_of_concat(graph, x, at, budget);
    if (!descends || x->primitive != NB_REINDEX ||
        nb_expr_substitute(pool, x->attributes.mask, UINT8_MAX, at) != NB_ONE)
        return x->shape.rank ? nb_reindex(graph, x, (nb_shape){0}, at) : x;
    nb_expr below[NB_MAX_RANK] = {0};
    for (int axis = 0; axis < x->inputs[0]->shape.rank; axis++)
        below[axis] = nb_expr_substitute(pool, x->attributes.coordinates[axis], UINT8_MAX, at);
    return element_at(graph, x->inputs[0], below, budget);
}

nb_value nb_one_element(nb_graph *graph, nb_value x, int64_t position) {
    nb_expr at[NB_MAX_RANK] = {0};
    for (int axis = x->shape.rank - 1; axis >= 0; axis--) {
        int64_t extent = nb_expr_low(&graph->pool, x->shape.d[axis]);
        at[axis] = nb_expr_number(&graph->pool, position % extent);
        position /= extent;
    }
    return element_at(graph, x, at, &(int){MOST_NODES});
}

/* ---- Bounds that the network itself sets ---- */

static double highest(const nb_graph *graph, nb_value x, int depth) {
    double value;
    if (nb_uniform(graph, x, &value))
        return value;
    if (x->type == NB_BOOL || x->type == NB_UINT8)
        return x->type == NB_BOOL ? 1 : UINT8_MAX;
    bool is_peak = x->primitive == NB_REDUCE && x->attributes.code == NB_MAX;
    bool rounds = nb_node_is_map(x, NB_FLOOR) || nb_node_is_map(x, NB_CEIL) ||
                  nb_node_is_map(x, NB_ROUND) ||
                  (nb_node_is_map(x, NB_CAST) && !nb_type_is_half(x->type) &&
                   nb_type_size(x->type) >= sizeof(int32_t));
    if (depth && (is_peak || rounds || nb_is_plain_reindex(x)))
        return ceil(highest(graph, x->inputs[0], depth - 1));
    if (!depth || !(nb_node_is_map(x, NB_MIN) || nb_node_is_map(x, NB_MAX)))
        return INFINITY;
    double a = highest(graph, x->inputs[0], depth / 2), b = highest(graph, x->inputs[1], depth / 2);
    return x->attributes.code == NB_MIN ? fmin(a, b) : fmax(a, b);
}

static nb_expr bound_of(nb_graph *graph, nb_value x) {
    double most = highest(graph, x, 2 * MOST_DEPTH);
    return most < INT32_MAX ? nb_expr_number(&graph->pool, (int64_t)fmax(most, 0))
                            : nb_no_bound(graph);
}

/* ---- Measuring ---- */

static bool is_index_type(nb_type type) {
    return type == NB_INT64 || type == NB_INT32;
}

static bool maps_indices(nb_value x) {
    return x->primitive == NB_MAP && is_index_type(x->inputs[0]->type);
}

/* The scope whose iterations it numbers, or NULL; see nb_network_begin_loop. */
static nb_value counted_scope(nb_value x) {
    while (x->primitive == NB_ENTER)
        x = x->inputs[0];
    return x->primitive == NB_CARRIED && x->attributes.port == 0 ? x->scope : NULL;
}

static nb_expr measured(nb_graph *graph, nb_value x, nb_expr most, nb_data_use use) {
    x = nb_cast(graph, x, NB_INT64);
    if (use == NB_SATURATES_DATA)
        x = nb_with_number(graph, NB_MAX, nb_with_number(graph, NB_MIN, x, INT32_MAX), INT32_MIN);
    return nb_measure_signed(graph, x, most);
}

/* An operand of a maximum may lie any way below the other, as the peak of no values does. */
static nb_expr measured_above(nb_graph *graph, nb_value x, nb_expr other, nb_data_use use) {
    int64_t least = nb_smaller(nb_expr_low(&graph->pool, other), 0);
    x = least < INT32_MIN ? x : nb_with_number(graph, NB_MAX, x, (double)least);
    return x ? measured(graph, x, bound_of(graph, x), use) : NB_ZERO;
}

/* Arithmetic with what is known stays an expression, so that the ends of a window, say, are known
 * to be its width apart, and take one wait. */
static nb_expr follow(nb_graph *graph, nb_value x, nb_data_use use, int depth) {
    nb_expr known[2] = {0};
    if (!x || nb_element_on_host(graph, x, known))
        return known[0];
    if (counted_scope(x))
        return nb_measure_iteration(graph, counted_scope(x));
    nb_opcode code =
        maps_indices(x) && depth < MOST_DEPTH ? (nb_opcode)x->attributes.code : NB_NO_OPCODE;
    bool is_linear = code == NB_ADD || code == NB_SUB || code == NB_MUL || code == NB_NEG;
    int unknown = 0, last = 0;
    for (int i = 0;
         (is_linear || code == NB_CAST || code == NB_MAX || code == NB_MIN) && i < x->input_count;
         i++)
        if (!nb_element_on_host(graph, x->inputs[i], &known[i]))
            unknown++, last = i;
    if (unknown != 1 || (code == NB_CAST && x->type == NB_INT32 && !counted_scope(x->inputs[0])))
        return measured(graph, x, bound_of(graph, x), use);
    if (code == NB_MIN)
        return measured(graph, x, known[1 - last], use);
    nb_value operand = x->inputs[last];
    known[last] = code == NB_MAX && !maps_indices(operand) && !counted_scope(operand)
                      ? measured_above(graph, operand, known[1 - last], use)
                      : follow(graph, operand,
                               code == NB_CAST || code == NB_MAX ? use : NB_TAKES_DATA, depth + 1);
    nb_value inputs[2] = {0};
    for (int i = 0; i < x->input_count; i++)
        inputs[i] = nb_iota(graph, x->inputs[i]->type, (nb_shape){0}, known[i]);
    return nb_as_elements(graph, nb_with_inputs(graph, x, inputs), known) == 1
               ? known[0]
               : measured(graph, x, nb_no_bound(graph), use);
}

nb_expr nb_element_from_data(nb_graph *graph, nb_value scalar, nb_data_use use) {
    return follow(graph, scalar, use, 0);
}

nb_expr nb_real_from_data(nb_graph *graph, nb_value scalar) {
    nb_value is_positive = nb_binary(graph, NB_LESS, nb_full_like(graph, scalar, 0), scalar);
    nb_value bits = nb_unary(graph, NB_TO_BITS,
                             nb_select(graph, is_positive, scalar, nb_full_like(graph, scalar, 0)));
    return nb_measure(graph, nb_cast(graph, bits, NB_INT64),
                      nb_expr_real_number(&graph->pool, INFINITY));
}
