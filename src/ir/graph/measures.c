#include "ir/graph/measures.h"
#include "ir/expr/expr_walk.h"

static bool is_count(const nb_node *node) {
    return node->type == NB_INT64 && node->shape.rank == 0;
}

bool nb_measure_is_sound(const nb_graph *graph, const nb_node *draft) {
    const nb_expr_pool *pool = &graph->pool;
    const nb_attributes *own = &draft->attributes;
    bool is_kept = draft->input_count == 2 && draft->inputs[1]->primitive == NB_SCOPE;
    if ((draft->input_count != 1 && !is_kept) || !is_count(draft) ||
        (uint64_t)own->port >= pool->symbols.count || !pool->symbols.items[own->port].is_measured ||
        nb_expr_at(pool, own->value)->stage > own->port)
        return false;
    switch (own->code) {
    case NB_MEASURE_DATA: return is_count(draft->inputs[0]);
    case NB_MEASURE_ITERATION: return draft->inputs[0]->primitive == NB_SCOPE;
    case NB_MEASURE_TRIPS:
    case NB_MEASURE_LAST: return draft->inputs[0]->primitive == NB_LOOP && !is_kept;
    default: return false;
    }
}

/* ---- Adding ---- */

/* Whether two values are computed alike, as far as `*budget` nodes show. */
static bool are_alike(nb_value a, nb_value b, int *budget) {
    if (a == b)
        return true;
    bool alike = --*budget >= 0 && nb_node_is_like(a, b);
    for (int i = 0; alike && i < a->input_count; i++)
        alike = are_alike(a->inputs[i], b->inputs[i], budget);
    return alike;
}

static nb_value latest_scope(const nb_graph *graph) {
    return graph->measures.count ? graph->measures.items[graph->measures.count - 1]->scope : NULL;
}

/* Exporters repeat a NonZero for each tensor that a mask selects from. With one symbol, those
 * tensors have one shape, and a run waits once. */
static nb_value earlier_measure(const nb_graph *graph, const nb_node *draft, nb_value scope,
                                int64_t low) {
    enum { COMPARED_NODES = 64 };
    for (size_t i = 0; i < graph->measures.count; i++) {
        nb_value measure = graph->measures.items[i];
        if (measure->attributes.code == draft->attributes.code &&
            measure->attributes.value == draft->attributes.value &&
            graph->pool.symbols.items[measure->attributes.port].low == low &&
            nb_scope_holds(measure->scope, scope) &&
            are_alike(measure->inputs[0], draft->inputs[0], &(int){COMPARED_NODES}))
            return measure;
    }
    return NULL;
}

static nb_expr add_measure(nb_graph *graph, nb_measure_kind kind, nb_value x, int64_t low,
                           nb_expr most) {
    nb_expr_pool *pool = &graph->pool;
    int64_t high = nb_smaller(nb_expr_high(pool, most), INT32_MAX);
    if (!x || high <= low)
        return x ? nb_expr_number(pool, low) : NB_ZERO;
    nb_value scope =
        kind >= NB_MEASURE_TRIPS ? x->scope : nb_inner_scope(x->scope, latest_scope(graph));
    nb_node draft = {
        .primitive = NB_MEASURE,
        .type = NB_INT64,
        .attributes = {.port = (int64_t)pool->symbols.count, .code = kind, .value = most},
        .input_count = scope && kind < NB_MEASURE_TRIPS ? 2 : 1,
        .inputs = (nb_value[]){x, scope}};
    nb_value earlier = earlier_measure(graph, &draft, scope, low);
    if (earlier)
        return nb_expr_symbol(pool, (size_t)earlier->attributes.port);
    nb_label name = {""};
    nb_label_append(&name, "count%zu", graph->measures.count);
    nb_expr symbol = nb_expr_pool_add(pool, (nb_symbol){name.text, low, high, .is_measured = true});
    nb_value measure = nb_graph_add(graph, &draft);
    return measure && nb_graph_allocated(graph, NB_APPEND(&graph->measures, measure)) ? symbol
                                                                                      : NB_ZERO;
}

nb_expr nb_measure(nb_graph *graph, nb_value count, nb_expr most) {
    return add_measure(graph, NB_MEASURE_DATA, count, 0, most);
}

nb_expr nb_measure_signed(nb_graph *graph, nb_value number, nb_expr most) {
    return add_measure(graph, NB_MEASURE_DATA, number, INT32_MIN, most);
}

nb_expr nb_measure_iteration(nb_graph *graph, nb_value scope) {
    return add_measure(graph, NB_MEASURE_ITERATION, scope, 0,
                       nb_expr_plus(&graph->pool, scope->attributes.value, -1));
}

nb_expr nb_measure_trips(nb_graph *graph, nb_value loop, nb_expr most) {
    return add_measure(graph, NB_MEASURE_TRIPS, loop, 0, most);
}

nb_expr nb_measure_last(nb_graph *graph, nb_value loop, nb_expr extent) {
    return loop && nb_expr_is_inside(graph, extent, nb_scope_of_loop(loop))
               ? add_measure(graph, NB_MEASURE_LAST, loop, 0, extent)
               : extent;
}

/* A body that never runs has no trips to count, but has to be left all the same. */
void nb_end_measures(nb_graph *graph, nb_value loop, nb_expr most_trips) {
    if (loop && nb_scope_holds(nb_scope_of_loop(loop), latest_scope(graph)))
        nb_measure_trips(graph, loop,
                         nb_expr_high(&graph->pool, most_trips) > 0 ? most_trips : NB_ONE);
}

/* ---- Where extents are known ---- */

void nb_note_measure(nb_graph *graph, nb_value measure) {
    size_t symbol = (size_t)measure->attributes.port;
    while (measure->scope && graph->symbol_scopes.count <= symbol)
        if (!nb_graph_allocated(graph, NB_APPEND(&graph->symbol_scopes, (nb_value)NULL)))
            return;
    if (symbol < graph->symbol_scopes.count)
        graph->symbol_scopes.items[symbol] = measure->scope;
}

static nb_value scope_of_stage(const nb_graph *graph, int32_t stage) {
    return stage && (size_t)stage <= graph->symbol_scopes.count
               ? graph->symbol_scopes.items[stage - 1]
               : NULL;
}

nb_value nb_scope_of_expr(const nb_graph *graph, nb_expr e) {
    return scope_of_stage(graph, nb_expr_at(&graph->pool, e)->stage);
}

nb_value nb_scope_of_shape(const nb_graph *graph, const nb_shape *shape) {
    return scope_of_stage(graph, nb_shape_stage(&graph->pool, shape));
}

bool nb_node_mentions_body(const nb_graph *graph, nb_value node, nb_value scope) {
    bool mentions = nb_scope_holds(scope, nb_scope_of_shape(graph, &node->shape));
    for (int i = 0; i < NB_ATTRIBUTE_EXPRS; i++)
        mentions |= nb_expr_is_inside(graph, nb_attribute_exprs(&node->attributes)[i], scope);
    return mentions;
}

int32_t nb_shape_stage(const nb_expr_pool *pool, const nb_shape *shape) {
    int64_t stage = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        stage = nb_larger(stage, nb_expr_at(pool, shape->d[axis])->stage);
    return (int32_t)stage;
}

/* ---- Bounds ---- */

const char *nb_advice_on_bound(const nb_expr_pool *pool, nb_expr size) {
    if (nb_expr_is_number(pool, size))
        return "make the tensor smaller";
    return nb_data_can_reach(pool, &(nb_shape){1, {size}}, NB_NO_BOUND)
               ? "declare a bound for the sizes that data decides"
               : "lower the profile's maximum";
}

static bool is_bounded(void *state, nb_expr e) {
    return ((const nb_bounds *)state)->is_known[e];
}

static bool bound_node(void *state, const nb_expr_node *node) {
    nb_bounds *bounds = state;
    bounds->exprs[node->id] = node->kind == NB_EXPR_SYMBOL
                                  ? bounds->symbols[node->number]
                                  : nb_expr_interval(bounds->pool, node, bounds->exprs);
    bounds->is_known[node->id] = true;
    return true;
}

nb_status nb_bounds_high(nb_bounds *bounds, nb_expr e, int64_t *high) {
    if (!nb_expr_walk(bounds->pool, e, &(nb_expr_visitor){is_bounded, bound_node}, bounds))
        return NB_ERROR_OUT_OF_MEMORY;
    *high = nb_larger(bounds->exprs[e].high, 0);
    return NB_OK;
}

/* A `limit` of 0 keeps the symbol's own range. */
static nb_interval range_of(const nb_symbol *symbol, int64_t most, int64_t limit, int64_t from) {
    nb_interval range = {symbol->low, nb_larger(nb_smaller(most, symbol->high), symbol->low)};
    if (limit && most >= from)
        range.high = limit == INT64_MAX ? limit : nb_smaller(limit, symbol->high);
    if (limit && symbol->low < 0)
        range.low =
            limit == INT64_MAX ? INT64_MIN : nb_smaller(nb_larger(-limit, symbol->low), range.high);
    return range;
}

nb_status nb_bounds_init_limited(nb_bounds *bounds, const nb_graph *graph, const int64_t *low,
                                 const int64_t *high, int64_t limit, int64_t from) {
    const nb_expr_pool *pool = &graph->pool;
    *bounds = (nb_bounds){pool, NB_NEW(nb_interval, pool->symbols.count),
                          NB_NEW(nb_interval, pool->nodes.count), NB_NEW(bool, pool->nodes.count)};
    if (!bounds->symbols || !bounds->exprs || !bounds->is_known) {
        nb_bounds_release(bounds);
        return NB_ERROR_OUT_OF_MEMORY;
    }
    for (size_t i = 0; i < pool->symbols.count; i++)
        if (!pool->symbols.items[i].is_measured)
            bounds->symbols[i] = (nb_interval){low[i], high[i]};
    for (size_t i = 0; i < graph->measures.count; i++) {
        const nb_attributes *attributes = &graph->measures.items[i]->attributes;
        int64_t most = 0;
        if (nb_bounds_high(bounds, attributes->value, &most) != NB_OK) {
            nb_bounds_release(bounds);
            return NB_ERROR_OUT_OF_MEMORY;
        }
        bounds->symbols[attributes->port] =
            range_of(&pool->symbols.items[attributes->port], most, limit, from);
    }
    return NB_OK;
}

nb_status nb_bounds_init(nb_bounds *bounds, const nb_graph *graph, const int64_t *low,
                         const int64_t *high) {
    return nb_bounds_init_limited(bounds, graph, low, high, 0, 0);
}

void nb_bounds_release(nb_bounds *bounds) {
    nb_free(bounds->symbols);
    nb_free(bounds->exprs);
    nb_free(bounds->is_known);
    *bounds = (nb_bounds){0};
}
