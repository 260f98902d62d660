/* Listing nodes so that each comes after its inputs. None of it recurses as deep as a graph. */
#include "base/id_map.h"
#include "ir/graph/graph.h"

static nb_status ended(bool ok, nb_values *order) {
    if (ok)
        return NB_OK;
    nb_free((void *)order->items);
    *order = (nb_values){0};
    return NB_ERROR_OUT_OF_MEMORY;
}

typedef struct {
    nb_value node;
    int next_input;
} frame;

nb_status nb_graph_walk(nb_value root, nb_values *order) {
    NB_VECTOR(frame) stack = {0};
    nb_id_map seen = {0};
    bool ok = NB_APPEND(&stack, (frame){root, 0});
    while (ok && stack.count) {
        frame *top = &stack.items[stack.count - 1];
        if (top->next_input == top->node->input_count) {
            ok = NB_APPEND(order, top->node);
            stack.count--;
            continue;
        }
        nb_value next = top->node->inputs[top->next_input++];
        if (!nb_id_map_get(&seen, next->id))
            ok = nb_id_map_set(&seen, next->id, next) && NB_APPEND(&stack, (frame){next, 0});
    }
    nb_free(stack.items);
    nb_id_map_release(&seen);
    return ended(ok, order);
}

/* A node's edges by number. Following the nodes themselves would miss the cache at every one of a
 * large graph, and each miss would wait for the one before it. */
typedef struct {
    uint32_t next, end; /* of its edges that are yet to be followed */
    uint32_t reader;    /* 1 + the node to go back to; 0 until it is seen */
} visit;

typedef NB_VECTOR(uint32_t) edges;

/* The last visit is of no node: its edges lead to the measures and the outputs. */
static bool list_edges(const nb_graph *graph, visit *visits, edges *all) {
    bool ok = true;
    for (size_t i = 0; ok && i < graph->nodes.count; i++) {
        nb_value node = graph->nodes.items[i];
        for (int k = 0; ok && k < node->input_count; k++)
            ok = NB_APPEND(all, (uint32_t)node->inputs[k]->id);
        visits[i].end = visits[i + 1].next = (uint32_t)all->count;
    }
    for (size_t i = 0; ok && i < graph->measures.count; i++)
        ok = NB_APPEND(all, (uint32_t)graph->measures.items[i]->id);
    for (size_t i = 0; ok && i < graph->outputs.count; i++)
        ok = NB_APPEND(all, (uint32_t)graph->outputs.items[i].value->id);
    visits[graph->nodes.count].end = (uint32_t)all->count;
    return ok;
}

nb_status nb_graph_walk_outputs(const nb_graph *graph, nb_values *order) {
    size_t count = graph->nodes.count;
    visit *visits = NB_NEW(visit, count + 1);
    edges all = {0};
    bool ok = visits && list_edges(graph, visits, &all) && NB_RESERVE(order, count);
    for (size_t at = count; ok && all.items && (at < count || visits[at].next < visits[at].end);) {
        if (visits[at].next == visits[at].end) {
            ok = NB_APPEND(order, graph->nodes.items[at]);
            at = visits[at].reader - 1;
            continue;
        }
        uint32_t next = all.items[visits[at].next++];
        if (!visits[next].reader) {
            visits[next].reader = (uint32_t)at + 1;
            at = next;
        }
    }
    nb_free(visits);
    nb_free(all.items);
    return ended(ok, order);
}
