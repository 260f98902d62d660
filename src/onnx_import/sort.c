/* Putting nodes in an order that they can be imported in. Graph editors leave them in any. */
#include "onnx_import/import.h"
#include <string.h>

typedef struct {
    const char *name;
    size_t node;
} producer;

typedef struct {
    size_t node;
    bool is_certain; /* a name inside a subgraph may be that subgraph's own */
} edge;

typedef struct {
    enum { UNSEEN, OPEN, PLACED } state;
    size_t next, end; /* of its edges that are yet to be followed */
    size_t reader;    /* the node to go back to */
} visit;

typedef struct {
    nb_table producers;
    NB_VECTOR(edge) edges;
    visit *visits;
} sorter;

static bool produces(const void *item, const void *name) {
    return strcmp(((const producer *)item)->name, name) == 0;
}

static bool add_edge(sorter *s, const char *name, bool is_certain) {
    const producer *from = nb_table_find(&s->producers, nb_hash_string(name), produces, name);
    return !from || NB_APPEND(&s->edges, (edge){from->node, is_certain});
}

static bool add_edges(sorter *s, const Nbonnx__Node *node, bool is_certain) {
    bool ok = true;
    for (size_t i = 0; ok && i < node->n_inputs; i++)
        ok = add_edge(s, node->inputs[i], is_certain);
    for (size_t i = 0; i < node->n_attributes; i++) {
        const Nbonnx__Graph *graph = node->attributes[i]->graph;
        for (size_t k = 0; ok && graph && k < graph->n_nodes; k++)
            ok = add_edges(s, graph->nodes[k], false);
        for (size_t k = 0; ok && graph && k < graph->n_outputs; k++)
            ok = add_edge(s, nb_onnx_text(graph->outputs[k]->name), false);
    }
    return ok;
}

static bool link_nodes(sorter *s, nb_onnx_import *import, Nbonnx__Node *const *nodes,
                       size_t count) {
    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; k < nodes[i]->n_outputs; k++) {
            const char *name = nodes[i]->outputs[k];
            producer *made = nb_onnx_allocate(import, 1, sizeof *made);
            if (!made || (name[0] && !nb_table_insert(&s->producers, nb_hash_string(name), made)))
                return false;
            *made = (producer){name, i};
        }
    for (size_t i = 0; i < count; i++) {
        s->visits[i].next = s->edges.count;
        if (!add_edges(s, nodes[i], true))
            return false;
        s->visits[i].end = s->edges.count;
    }
    return true;
}

/* Places `root` after all that it reads. A chain can be too long for recursion. */
static nb_status place(sorter *s, Nbonnx__Node *const *nodes, size_t root, size_t **next) {
    for (size_t at = root; s->visits[root].state != PLACED;) {
        visit *here = &s->visits[at];
        here->state = OPEN;
        if (here->next == here->end || !s->edges.items) {
            here->state = PLACED;
            *(*next)++ = at;
            at = here->reader;
            continue;
        }
        edge to = s->edges.items[here->next++];
        if (s->visits[to.node].state == OPEN && to.is_certain)
            return NB_DAMAGED("the graph has a cycle: node \"%s\" depends on its own result",
                              nb_onnx_node_name(nodes[to.node]));
        if (s->visits[to.node].state == UNSEEN) {
            s->visits[to.node].reader = at;
            at = to.node;
        }
    }
    return NB_OK;
}

nb_status nb_onnx_sort(nb_onnx_import *import, Nbonnx__Node *const *nodes, size_t count,
                       size_t **order) {
    sorter s = {.visits = NB_NEW(visit, count)};
    size_t *next = *order = nb_onnx_allocate(import, count, sizeof **order);
    nb_status status =
        s.visits && next && link_nodes(&s, import, nodes, count) ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; status == NB_OK && i < count; i++)
        status = place(&s, nodes, i, &next);
    nb_table_release(&s.producers);
    nb_free(s.edges.items);
    nb_free(s.visits);
    return status;
}
