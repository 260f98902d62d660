/* Drops the measures whose symbols nothing needs, since each one makes a run wait. */
#include "ir/graph/measures.h"
#include "compiler/passes.h"
#include "ir/expr/expr_walk.h"

typedef struct {
    const nb_graph *graph;
    bool *nodes, *exprs, *symbols; /* whether each is needed */
    bool failed;
} marks;

static bool is_marked(void *state, nb_expr e) {
    const marks *m = state;
    return !nb_expr_at(&m->graph->pool, e)->stage || m->exprs[e];
}

static bool mark_node(void *state, const nb_expr_node *node) {
    marks *m = state;
    m->exprs[node->id] = true;
    if (node->kind == NB_EXPR_SYMBOL)
        m->symbols[node->number] = true;
    return true;
}

static void mark_expr(marks *m, nb_expr e) {
    m->failed |= !nb_expr_walk(&m->graph->pool, e, &(nb_expr_visitor){is_marked, mark_node}, m);
}

/* Those that are checked once this symbol is known. */
static void mark_guards(marks *m, int64_t symbol) {
    for (size_t i = 0; i < m->graph->guards.count; i++) {
        nb_expr condition = m->graph->guards.items[i].condition;
        if (nb_expr_at(&m->graph->pool, condition)->stage == symbol + 1)
            mark_expr(m, condition);
    }
}

/* Whatever mentions a symbol comes after its measure. */
static void mark_all(marks *m) {
    const nb_graph *graph = m->graph;
    for (size_t i = 0; i < graph->outputs.count; i++)
        m->nodes[graph->outputs.items[i].value->id] = true;
    for (size_t i = graph->nodes.count; i-- > 0;) {
        nb_value node = graph->nodes.items[i];
        if (node->primitive == NB_MEASURE && m->symbols[node->attributes.port]) {
            m->nodes[i] = true;
            mark_guards(m, node->attributes.port);
        }
        if (!m->nodes[i])
            continue;
        for (int k = 0; k < node->input_count; k++)
            m->nodes[node->inputs[k]->id] = true;
        for (int axis = 0; axis < node->shape.rank; axis++)
            mark_expr(m, node->shape.d[axis]);
        for (int k = 0; k < NB_ATTRIBUTE_EXPRS; k++)
            mark_expr(m, nb_attribute_exprs(&node->attributes)[k]);
    }
}

/* A body with a measure keeps that of its trips; see measures.h. */
static void mark_ends(marks *m) {
    nb_value latest = NULL;
    for (size_t i = 0; i < m->graph->measures.count; i++) {
        nb_value measure = m->graph->measures.items[i];
        m->nodes[measure->id] |= nb_node_measures(measure, NB_MEASURE_TRIPS) &&
                                 nb_scope_holds(nb_measured_scope(measure), latest);
        latest = m->nodes[measure->id] ? measure->scope : latest;
    }
}

nb_status nb_drop_unused_measures(nb_graph *graph) {
    if (graph->measures.count == 0)
        return NB_OK;
    marks m = {graph, NB_NEW(bool, graph->nodes.count), NB_NEW(bool, graph->pool.nodes.count),
               NB_NEW(bool, graph->pool.symbols.count), false};
    bool ok = m.nodes && m.exprs && m.symbols;
    if (ok) {
        mark_all(&m);
        mark_ends(&m);
    }
    ok = ok && !m.failed;
    if (ok) {
        size_t kept = 0;
        for (size_t i = 0; i < graph->measures.count; i++)
            if (m.nodes[graph->measures.items[i]->id])
                graph->measures.items[kept++] = graph->measures.items[i];
        graph->measures.count = kept;
    }
    nb_free(m.nodes);
    nb_free(m.exprs);
    nb_free(m.symbols);
    return ok ? nb_graph_sweep(graph) : NB_ERROR_OUT_OF_MEMORY;
}
