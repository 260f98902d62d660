/* What ranges of the inputs' shapes say about a value that follows from shapes. */
#include "base/types.h"
#include "ir/expr/expr_walk.h"
#include "ir/graph/ports.h"
#include "ir/graph/routines.h"
#include "layers/network.h"

/* Widens the symbols of one input. Those that have no range yet have `low` above `high`. */
static nb_status admit(const nb_graph *graph, const nb_shape_range *range, int64_t *low,
                       int64_t *high) {
    size_t index;
    NB_TRY(NB_CHECK_RESERVED(range));
    NB_REQUIRE(range->name);
    NB_TRY(nb_port_find(graph, range->name, &index));
    const nb_port *port = nb_port_at(graph, index);
    if (port->value)
        return NB_INVALID("\"%s\" is an output, and only inputs have ranges", port->name);
    if (range->min.rank != port->shape.rank || range->max.rank != port->shape.rank)
        return NB_INVALID("input \"%s\" has rank %d, but its range has another", port->name,
                          port->shape.rank);
    for (int axis = 0; axis < port->shape.rank; axis++) {
        int64_t symbol = nb_input_symbol(graph, port, axis);
        int64_t min = range->min.d[axis], max = range->max.d[axis];
        if (min < 0 || min > max || max > INT32_MAX)
            return NB_INVALID("input \"%s\" cannot go from %s to %s", port->name,
                              nb_dims_label(range->min).text, nb_dims_label(range->max).text);
        if (symbol >= 0) {
            low[symbol] = nb_smaller(low[symbol], min);
            high[symbol] = nb_larger(high[symbol], max);
        }
    }
    return NB_OK;
}

static nb_status confine(const nb_graph *graph, const nb_shape_range *ranges, size_t range_count,
                         int64_t *low, int64_t *high) {
    for (size_t i = 0; i < graph->pool.symbols.count; i++) {
        low[i] = INT64_MAX;
        high[i] = INT64_MIN;
    }
    for (size_t i = 0; i < range_count; i++)
        NB_TRY(admit(graph, &ranges[i], low, high));
    for (size_t i = 0; i < graph->pool.symbols.count; i++)
        if (low[i] > high[i]) {
            low[i] = graph->pool.symbols.items[i].low;
            high[i] = graph->pool.symbols.items[i].high;
        }
    return NB_OK;
}

/* As nb_expr_interval, but comparisons, choices and remainders are decided where their operands
 * allow it. */
static nb_interval interval_of(const nb_bounds *bounds, const nb_expr_node *node) {
    if (node->kind == NB_EXPR_SYMBOL)
        return bounds->symbols[node->number];
    if (node->kind != NB_EXPR_LESS && node->kind != NB_EXPR_EQUAL && node->kind != NB_EXPR_SELECT &&
        node->kind != NB_EXPR_MODULO)
        return nb_expr_interval(bounds->pool, node, bounds->exprs);
    nb_interval a = bounds->exprs[node->terms[0].expr], b = bounds->exprs[node->terms[1].expr];
    if (node->kind == NB_EXPR_MODULO)
        return a.low == a.high && b.low == b.high && a.low >= 0 && b.low > 0
                   ? (nb_interval){a.low % b.low, a.low % b.low}
                   : nb_expr_interval(bounds->pool, node, bounds->exprs);
    if (node->kind == NB_EXPR_LESS)
        return (nb_interval){a.high < b.low, a.low < b.high};
    if (node->kind == NB_EXPR_EQUAL)
        return (nb_interval){a.low == b.high && a.high == b.low,
                             a.low <= b.high && b.low <= a.high};
    return a.low == a.high ? bounds->exprs[node->terms[a.low ? 1 : 2].expr]
                           : nb_expr_interval(bounds->pool, node, bounds->exprs);
}

static bool is_bounded(void *bounds, nb_expr e) {
    return ((const nb_bounds *)bounds)->is_known[e];
}

static bool bound(void *state, const nb_expr_node *node) {
    nb_bounds *bounds = state;
    bounds->exprs[node->id] = interval_of(bounds, node);
    bounds->is_known[node->id] = true;
    return true;
}

nb_status nb_tensor_get_bounds(const nb_tensor *tensor, const nb_shape_range *ranges,
                               size_t range_count, int64_t *low, int64_t *high) {
    NB_REQUIRE(tensor);
    NB_REQUIRE(low);
    NB_REQUIRE(high);
    if (range_count)
        NB_REQUIRE(ranges);
    nb_graph *graph = tensor->network->graph;
    if (nb_type_is_float(tensor->value->type) ||
        nb_shape_fixed_volume(&graph->pool, &tensor->value->shape) != 1)
        return NB_INVALID("only a tensor of one integer or bool has bounds");
    nb_expr element[NB_MAX_ELEMENTS];
    bool follows_shapes = nb_as_elements(graph, tensor->value, element) == 1;
    NB_TRY(nb_graph_status(graph));
    if (!follows_shapes)
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "the tensor holds data, which has no bounds");
    size_t count = graph->pool.symbols.count;
    int64_t *ends = NB_NEW(int64_t, 2 * count + 1);
    nb_bounds bounds = {0};
    nb_status status =
        ends ? confine(graph, ranges, range_count, ends, ends + count) : NB_ERROR_OUT_OF_MEMORY;
    if (status == NB_OK)
        status = nb_bounds_init(&bounds, graph, ends, ends + count);
    if (status == NB_OK) /* what bounds the measured symbols was worked out more loosely */
        memset(bounds.is_known, 0, graph->pool.nodes.count * sizeof *bounds.is_known);
    if (status == NB_OK &&
        !nb_expr_walk(&graph->pool, element[0], &(nb_expr_visitor){is_bounded, bound}, &bounds))
        status = NB_ERROR_OUT_OF_MEMORY;
    if (status == NB_OK) {
        *low = bounds.exprs[element[0]].low;
        *high = bounds.exprs[element[0]].high;
    }
    nb_bounds_release(&bounds);
    nb_free(ends);
    return status;
}
