/* A slice at a loop's own count becomes an NB_ROW. That needs no counter on the device and no
 * gather, since the host moves the operand's address from one iteration to the next. */
#include "compiler/passes.h"

/* A rewriting replaces nodes, so a carried value is known by its number and its scope's. */
typedef struct {
    int64_t scope, number;
} counter;

typedef NB_VECTOR(counter) counters;

static counter counter_of(nb_value carried) {
    return (counter){carried->scope->attributes.port, carried->attributes.port};
}

static bool counts_iterations(const nb_graph *graph, nb_value next) {
    nb_value sum = next->inputs[0], carried = next->inputs[1];
    double start, step;
    return carried->type == NB_INT64 && nb_uniform(graph, carried->inputs[0], &start) &&
           start == 0 && nb_node_is_map(sum, NB_ADD) && sum->inputs[0] == carried &&
           nb_uniform(graph, sum->inputs[1], &step) && step == 1;
}

/* The scope whose iterations an index counts, or NULL. */
static nb_value counted_scope(const counters *known, nb_value index) {
    index = nb_is_plain_reindex(index) ? index->inputs[0] : index;
    for (size_t i = 0; index->primitive == NB_CARRIED && i < known->count; i++)
        if (known->items[i].scope == counter_of(index).scope &&
            known->items[i].number == counter_of(index).number)
            return index->scope;
    return NULL;
}

/* x as [its slices along an axis, the rest], padded so that each row is aligned in any type that it
 * may be stored in. */
static nb_value as_rows(nb_graph *graph, nb_value x, int axis) {
    nb_expr_pool *pool = &graph->pool;
    int permutation[NB_MAX_RANK] = {axis};
    nb_shape slice = x->shape;
    slice.d[axis] = NB_ONE;
    for (int from = 0, to = 1; from < x->shape.rank; from++)
        if (from != axis)
            permutation[to++] = from;
    nb_expr length = nb_shape_volume(pool, &slice), at[NB_MAX_RANK] = {0};
    nb_shape shape = {2, {x->shape.d[axis], length}};
    nb_value rows = nb_reshape(graph, nb_transpose(graph, x, permutation), shape);
    int64_t unit =
        NB_ROW_ALIGNMENT / (int64_t)nb_type_size(x->type == NB_FLOAT32 ? NB_FLOAT16 : x->type);
    if (nb_expr_is_multiple(pool, length, unit))
        return rows;
    shape.d[1] =
        nb_expr_times(pool, nb_expr_div_up(pool, length, nb_expr_number(pool, unit)), unit);
    nb_shape_variables(pool, &shape, at);
    return nb_reindex_masked(graph, rows, shape, at, nb_expr_less(pool, at[1], length),
                             (nb_scalar){0});
}

static nb_value take_row(nb_graph *graph, nb_value node, void *known) {
    nb_expr_pool *pool = &graph->pool;
    if (node->primitive != NB_GATHER || node->input_count != 2)
        return node;
    int axis = __builtin_ctz((unsigned)node->attributes.axes);
    nb_value scope = counted_scope(known, node->inputs[1]), x = node->inputs[0];
    if (!scope || x->constant || nb_shape_is_unbounded(pool, &node->shape) ||
        !nb_scope_holds(x->scope, nb_scope_parent(scope)) ||
        !nb_expr_never_negative(pool, nb_expr_sub(pool, x->shape.d[axis], scope->attributes.value)))
        return node;
    if (!(x = nb_shrink(graph, x, ~(1U << axis))))
        return NULL;
    nb_shape slice = x->shape;
    nb_expr at[NB_MAX_RANK] = {0};
    slice.d[axis] = NB_ONE;
    if (nb_expr_high(pool, nb_shape_volume(pool, &slice)) >
        nb_expr_high(pool, nb_shape_volume(pool, &node->shape)))
        return node;
    for (int k = 0; k < slice.rank; k++)
        at[k] = slice.d[k] == NB_ONE ? NB_ZERO : node->attributes.coordinates[k];
    nb_value rows = as_rows(graph, x, axis);
    nb_value row = nb_graph_add(graph, &(nb_node){.primitive = NB_ROW,
                                                  .type = node->type,
                                                  .shape = {1, {rows ? rows->shape.d[1] : NB_ONE}},
                                                  .input_count = 2,
                                                  .inputs = (nb_value[]){rows, scope}});
    nb_expr address =
        nb_dense_address(pool, &slice, nb_layout_order(NB_LAYOUT_LINEAR, slice.rank), at);
    return nb_reindex(graph, row, node->shape, &address);
}

nb_status nb_take_rows(nb_graph *graph) {
    counters known = {0};
    for (size_t i = 0; i < graph->nodes.count; i++) {
        nb_value node = graph->nodes.items[i];
        if (node->primitive == NB_NEXT && counts_iterations(graph, node))
            nb_graph_allocated(graph, NB_APPEND(&known, counter_of(node->inputs[1])));
    }
    nb_status status =
        known.count ? nb_graph_rewrite(graph, take_row, &known) : nb_graph_status(graph);
    nb_free(known.items);
    return status;
}
