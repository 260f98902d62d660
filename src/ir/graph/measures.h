/* The extents that data decides.
 *
 * Such an extent follows from a measured symbol, which an NB_MEASURE sets during a run. No edge
 * leads from that node to those that mention its symbol. Instead the graph lists its measures, and
 * a walk takes them first, in the order of their symbols.
 *
 * A run meets them in that order too, but for going round a loop. Two rules see to that. A measure
 * lies in the body of the one before it, or deeper, unless it is of a loop that has ended. And each
 * body with a measure is followed by that of its trips. So an expression is known in the body that
 * measures its last symbol. */
#ifndef NB_IR_GRAPH_MEASURES_H
#define NB_IR_GRAPH_MEASURES_H

#include "ir/graph/control.h"

/* The `code` of an NB_MEASURE. Only the first reads the device. With the first two, a further input
 * is the scope that it lies in, if any. Engine files hold these numbers. */
typedef enum nb_measure_kind {
    NB_MEASURE_DATA,      /* input 0, an int64 scalar */
    NB_MEASURE_ITERATION, /* the number of the current one, in the scope that is input 0 */
    NB_MEASURE_TRIPS,     /* how many the loop that is input 0 has run */
    NB_MEASURE_LAST       /* what `value` was in the last of those; 0 if there was none */
} nb_measure_kind;

static inline bool nb_node_measures(const nb_node *node, nb_measure_kind kind) {
    return node->primitive == NB_MEASURE && node->attributes.code == kind;
}

/* The body whose iterations a measure is of, if it is not of data. */
static inline nb_value nb_measured_scope(nb_value measure) {
    nb_value x = measure->inputs[0];
    return x->primitive == NB_LOOP ? nb_scope_of_loop(x) : x;
}

bool nb_measure_is_sound(const nb_graph *graph, const nb_node *draft);

/* ---- Adding. Each gives a symbol, which fits an int32, or NB_ZERO after a failure. ---- */

/* As `most`, it says that there is none. */
static inline nb_expr nb_no_bound(nb_graph *graph) {
    return nb_expr_number(&graph->pool, INT64_MAX);
}

/* For the int64 scalar `count`, which lies in 0 to `most`. */
nb_expr nb_measure(nb_graph *graph, nb_value count, nb_expr most);

/* Likewise, for a number of either sign. */
nb_expr nb_measure_signed(nb_graph *graph, nb_value number, nb_expr most);

nb_expr nb_measure_iteration(nb_graph *graph, nb_value scope);
nb_expr nb_measure_trips(nb_graph *graph, nb_value loop, nb_expr most);

/* An extent of a body, for use after it. One that is known outside is returned as it is. */
nb_expr nb_measure_last(nb_graph *graph, nb_value loop, nb_expr extent);

/* What has to follow each NB_LOOP. */
void nb_end_measures(nb_graph *graph, nb_value loop, nb_expr most_trips);

/* ---- Where extents are known ---- */

void nb_note_measure(nb_graph *graph, nb_value measure);

/* The body that an expression or a shape is known in, or NULL for the whole graph. */
nb_value nb_scope_of_expr(const nb_graph *graph, nb_expr e);
nb_value nb_scope_of_shape(const nb_graph *graph, const nb_shape *shape);

/* Whether it is known only inside this body, and so may differ from one iteration to the next. */
static inline bool nb_expr_is_inside(const nb_graph *graph, nb_expr e, nb_value scope) {
    return nb_scope_holds(scope, nb_scope_of_expr(graph, e));
}

/* Whether any extent or attribute of a node is. */
bool nb_node_mentions_body(const nb_graph *graph, nb_value node, nb_value scope);

/* The last stage among a shape's extents; see nb_expr_node. */
int32_t nb_shape_stage(const nb_expr_pool *pool, const nb_shape *shape);

/* ---- Bounds ---- */

/* How to bring down a size that can be too large. */
const char *nb_advice_on_bound(const nb_expr_pool *pool, nb_expr size);

/* The intervals of a graph's expressions when the inputs' symbols are confined. */
typedef struct nb_bounds {
    const nb_expr_pool *pool;
    nb_interval *symbols, *exprs;
    bool *is_known;
} nb_bounds;

/* `low` and `high` have an entry for each symbol. Those of measured symbols are worked out. */
nb_status nb_bounds_init(nb_bounds *bounds, const nb_graph *graph, const int64_t *low,
                         const int64_t *high);

/* Likewise, but a measured symbol whose bound is `from` or more lies within `limit` of 0, and not
 * in its own range. INT64_MAX is no limit, and then no lower one either. */
nb_status nb_bounds_init_limited(nb_bounds *bounds, const nb_graph *graph, const int64_t *low,
                                 const int64_t *high, int64_t limit, int64_t from);
void nb_bounds_release(nb_bounds *bounds);

/* The most that an extent can be, and at least 0. */
nb_status nb_bounds_high(nb_bounds *bounds, nb_expr e, int64_t *high);

#endif
