#include "compiler/passes/attention_bounds.h"
#include "compiler/passes/attention_masks.h"

enum { ROW_AXIS = 2, KEY_AXIS = 3, MAX_DEPTH = 3 };

/* Terms are held to this, so that no sum of them overflows. No axis is nearly as long. */
static const double largest_term = 0x1p58;

/* Integers that are slope * key + rest. */
typedef struct {
    int64_t slope;
    nb_value rest;
} line;

static nb_value for_each_row(const nb_key_bounds *b, nb_expr value) {
    nb_shape shape = b->shape;
    shape.d[KEY_AXIS] = NB_ONE;
    return nb_iota(b->graph, NB_INT64, shape, value);
}

static nb_value limited(nb_graph *graph, nb_value x) {
    x = nb_with_number(graph, NB_MAX, nb_cast(graph, x, NB_INT64), -largest_term);
    return nb_with_number(graph, NB_MIN, x, largest_term);
}

/* Whether `value` reads a constant vector that counts up, as exporters fold a range. */
static bool as_range(nb_expr_pool *pool, nb_value value, nb_expr *result) {
    nb_value table = nb_is_plain_reindex(value) ? value->inputs[0] : value;
    uint32_t axes = nb_shape_long_axes(&table->shape);
    if (table->primitive != NB_CONSTANT || __builtin_popcount(axes) != 1)
        return false;
    int axis = __builtin_ctz(axes);
    int64_t count = nb_shape_fixed_volume(pool, &table->shape), start = 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t element = nb_scalar_load(table->type, nb_node_read(table)->data, (size_t)i).integer;
        start = i ? start : element;
        if (start < INT32_MIN || start > INT32_MAX || element != start + i)
            return false;
    }
    *result = nb_expr_plus(pool,
                           table == value ? nb_expr_variable(pool, axis, table->shape.d[axis])
                                          : value->attributes.coordinates[axis],
                           start);
    return true;
}

static bool expression_as_line(const nb_key_bounds *b, nb_expr value, line *result) {
    nb_expr_pool *pool = &b->graph->pool;
    nb_expr key = nb_expr_variable(pool, KEY_AXIS, b->shape.d[KEY_AXIS]);
    for (int64_t slope = -1; slope <= 1; slope += 2) {
        nb_expr rest = nb_expr_sub(pool, value, nb_expr_times(pool, key, slope));
        if (key != NB_ZERO && !(nb_expr_variables(pool, rest) >> KEY_AXIS & 1)) {
            *result = (line){slope, limited(b->graph, for_each_row(b, rest))};
            return true;
        }
    }
    return false;
}

static bool as_line(const nb_key_bounds *b, nb_value value, int depth, line *result) {
    nb_graph *graph = b->graph;
    nb_expr expression;
    if (value->type != NB_INT64 && value->type != NB_INT32)
        return false;
    if (!(value->varying >> KEY_AXIS & 1)) {
        *result = (line){0, limited(graph, nb_shrink(graph, value, 1U << KEY_AXIS))};
        return true;
    }
    if (as_range(&graph->pool, value, &expression) || nb_as_expression(graph, value, &expression))
        return expression_as_line(b, expression, result);
    nb_value map = nb_opened_map(graph, value);
    if (map->type != NB_INT64 || depth == MAX_DEPTH) /* int32 may wrap */
        return false;
    if (nb_node_is_map(map, NB_CAST))
        return as_line(b, map->inputs[0], depth + 1, result);
    bool adds = nb_node_is_map(map, NB_ADD);
    line other;
    if ((!adds && !nb_node_is_map(map, NB_SUB)) || !as_line(b, map->inputs[0], depth + 1, result) ||
        !as_line(b, map->inputs[1], depth + 1, &other))
        return false;
    result->slope += adds ? other.slope : -other.slope;
    result->rest = nb_binary(graph, adds ? NB_ADD : NB_SUB, result->rest, other.rest);
    return true;
}

/* Keeps the keys at which the line is not negative. Its slope is 1 or -1. */
static void narrow(nb_key_bounds *b, line margin) {
    nb_graph *graph = b->graph;
    nb_value *bound = margin.slope > 0 ? &b->first : &b->end;
    nb_value own = margin.slope > 0 ? nb_with_number(graph, NB_MUL, margin.rest, -1)
                                    : nb_with_number(graph, NB_ADD, margin.rest, 1);
    *bound = *bound ? nb_binary(graph, margin.slope > 0 ? NB_MAX : NB_MIN, *bound, own) : own;
}

bool nb_bound_by_comparison(nb_key_bounds *b, nb_value condition, bool keeps_when) {
    bool is_less = nb_node_is_map(condition, NB_LESS);
    line lower, upper;
    if ((!is_less && !nb_node_is_map(condition, NB_LESS_EQUAL)) ||
        !as_line(b, condition->inputs[!keeps_when], 0, &lower) ||
        !as_line(b, condition->inputs[keeps_when], 0, &upper))
        return false;
    line margin = {upper.slope - lower.slope, nb_sub(b->graph, upper.rest, lower.rest)};
    if (margin.slope != 1 && margin.slope != -1)
        return false;
    margin.rest = nb_with_number(b->graph, NB_SUB, margin.rest, is_less == keeps_when);
    narrow(b, margin);
    return true;
}

bool nb_bound_by_margin(nb_key_bounds *b, nb_expr margin) {
    line own;
    if (!expression_as_line(b, margin, &own) || own.slope != 1)
        return false;
    narrow(b, own);
    return true;
}

nb_value nb_bounds_input(nb_key_bounds *b, nb_attributes *attributes) {
    nb_graph *graph = b->graph;
    nb_expr_pool *pool = &graph->pool;
    if (!b->first && !b->end)
        return NULL;
    nb_expr row = nb_expr_variable(pool, ROW_AXIS, b->shape.d[ROW_AXIS]);
    if (attributes->causal)
        narrow(b, (line){-1, limited(graph,
                                     for_each_row(b, nb_expr_add(pool, row, attributes->value)))});
    attributes->causal = 0;
    attributes->value = NB_ZERO;
    nb_shape shape = b->shape;
    shape.d[KEY_AXIS] = nb_expr_number(pool, 2);
    nb_value keys = for_each_row(b, b->shape.d[KEY_AXIS]);
    nb_value is_end =
        nb_iota(graph, NB_BOOL, shape, nb_expr_variable(pool, KEY_AXIS, shape.d[KEY_AXIS]));
    nb_value both = nb_select(graph, is_end, b->end ? b->end : keys,
                              b->first ? b->first : for_each_row(b, NB_ZERO));
    return nb_cast(graph, nb_binary(graph, NB_MIN, nb_with_number(graph, NB_MAX, both, 0), keys),
                   NB_INT32);
}
