/* No library multiplies matrices of int32, but those that come from 8-bit values are small enough
 * for float32, which is exact while every sum stays within 2^24. The depth is cut into parts that
 * do. */
#include "compiler/passes.h"
#include <math.h>

/* TF32 holds whole numbers up to MOST_OPERAND. */
enum { MOST_OPERAND = 2048, MOST_PARTS = 64, PART_MULTIPLE = 64, MOST_STEPS_BACK = 6 };

typedef struct {
    double low, high;
} interval;

static interval interval_of(nb_value value, int steps) {
    if (value->primitive == NB_CONSTANT) {
        interval found = {INFINITY, -INFINITY};
        for (size_t i = 0; i < nb_node_size(value) / nb_type_size(value->type); i++) {
            double element = nb_scalar_to_double(
                value->type, nb_scalar_load(value->type, nb_node_read(value)->data, i));
            found.low = element < found.low ? element : found.low;
            found.high = element > found.high ? element : found.high;
        }
        return found;
    }
    if (value->type == NB_INT8 || value->type == NB_UINT8)
        return value->type == NB_INT8 ? (interval){-128, 127} : (interval){0, 255};
    bool widens = nb_node_is_map(value, NB_CAST) && nb_type_size(value->inputs[0]->type) == 1;
    if (steps > 0 && (widens || nb_is_plain_reindex(value)))
        return interval_of(value->inputs[0], steps - 1);
    if (steps == 0 || !nb_node_is_map(value, NB_SUB))
        return (interval){-INFINITY, INFINITY};
    interval a = interval_of(value->inputs[0], steps - 1),
             b = interval_of(value->inputs[1], steps - 1);
    return (interval){a.low - b.high, a.high - b.low};
}

static double largest_in(nb_value operand) {
    interval range = interval_of(operand, MOST_STEPS_BACK);
    return fmax(fmax(fabs(range.low), fabs(range.high)), 1);
}

static nb_value part_of(nb_graph *graph, nb_value operand, int axis, int64_t start, int64_t end) {
    nb_expr_pool *pool = &graph->pool;
    return nb_slice_axis(graph, nb_cast(graph, operand, NB_FLOAT32), axis,
                         nb_expr_number(pool, start), nb_expr_number(pool, end - start));
}

static nb_value multiply_as_floats(nb_graph *graph, nb_value node, void *state) {
    (void)state;
    if (node->primitive != NB_MATMUL || node->type != NB_INT32)
        return node;
    nb_value a = node->inputs[0], b = node->inputs[1], sum = NULL;
    int64_t depth = nb_shape_to_dims(&graph->pool, &a->shape).d[2];
    double largest[] = {largest_in(a), largest_in(b)};
    if (depth <= 0 || fmax(largest[0], largest[1]) > MOST_OPERAND)
        return node;
    int64_t most = (int64_t)(0x1p24 / largest[0] / largest[1]) / PART_MULTIPLE * PART_MULTIPLE;
    if (depth > most * MOST_PARTS)
        return node;
    for (int64_t start = 0; start < depth; start += most) {
        int64_t end = nb_smaller(start + most, depth);
        nb_node draft = *node;
        draft.type = NB_FLOAT32;
        draft.attributes.in_float32 = 1;
        nb_value parts[] = {part_of(graph, a, 2, start, end), part_of(graph, b, 1, start, end)};
        nb_value product = nb_cast(graph, nb_with_inputs(graph, &draft, parts), NB_INT32);
        sum = start ? nb_add(graph, sum, product) : product;
    }
    return sum;
}

nb_status nb_multiply_integers_as_floats(nb_graph *graph) {
    return nb_graph_rewrite(graph, multiply_as_floats, NULL);
}
