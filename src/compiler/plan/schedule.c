/* Decides which values get a buffer, and has a step made for each.
 *
 * A value that one kernel needs is computed inside it. One that several need is stored, unless it
 * is no dearer to compute again than to load. Building a region can show that more has to be
 * stored, and then all is decided again. */
#include "compiler/plan/steps.h"

enum { MAX_FUSED_NODES = 192, MAX_FUSED_READS = NB_MAX_SLOTS - 12, MAX_RECOMPUTED = 4 };
enum { UNNEEDED = 0, SHARED = -1 };

typedef struct {
    ptrdiff_t owner;  /* 1 + the root whose kernel computes it, or UNNEEDED or SHARED */
    int nodes, reads; /* of a root: how large its kernel has grown */
    int depth;        /* the cheap operations between it and a buffer */
} facts;

typedef struct {
    nb_plan *plan;
    nb_graph *graph;
    bool *stored;
    facts *facts;
} scheduler;

static int depth_of(const scheduler *s, nb_value node) {
    if (s->stored[node->id] || node->primitive == NB_IOTA)
        return 0;
    if (node->primitive == NB_DECODE) /* however many gather from it, it is not to be stored */
        return 0;
    if (nb_node_is_passage(node) || node->primitive == NB_CHECK)
        return s->facts[node->inputs[0]->id].depth;
    int depth = 0, full_inputs = 0;
    for (int i = 0; i < node->input_count; i++) {
        nb_value input = node->inputs[i];
        if (node->primitive == NB_MAP && input->varying != node->varying)
            continue;
        full_inputs++;
        depth = (int)nb_larger(depth, s->facts[input->id].depth);
    }
    if (node->primitive == NB_REINDEX) /* if its input is not cheap, that is what gets stored */
        return depth > MAX_RECOMPUTED && node->inputs[0]->primitive != NB_REINDEX ? 1 : depth + 1;
    bool is_cheap = node->primitive == NB_MAP && full_inputs <= 1 &&
                    !nb_opcode_is_costly((nb_opcode)node->attributes.code);
    return is_cheap ? depth + 1 : MAX_RECOMPUTED + 1;
}

static void need(scheduler *s, nb_value node, ptrdiff_t owner) {
    ptrdiff_t *so_far = &s->facts[node->id].owner;
    *so_far = *so_far == UNNEEDED || *so_far == owner ? owner : SHARED;
}

static bool joins_kernel(scheduler *s, nb_value node) {
    const facts *own = &s->facts[node->id];
    if (own->owner == SHARED)
        return own->depth <= MAX_RECOMPUTED + (node->primitive == NB_REINDEX);
    facts *root = &s->facts[own->owner - 1];
    int reads = -1;
    for (int i = 0; i < node->input_count; i++)
        reads += node->inputs[i]->varying || !node->inputs[i]->constant;
    if (own->depth > 1 && (root->nodes >= MAX_FUSED_NODES || root->reads + reads > MAX_FUSED_READS))
        return false;
    root->nodes++;
    root->reads += (int)nb_larger(reads, 0);
    return true;
}

static void choose_stored(scheduler *s) {
    nb_graph *graph = s->graph;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        nb_value node = graph->nodes.items[i];
        bool is_wanted = node->place.output || nb_node_holds_state(node) ||
                         node->primitive == NB_MEASURE || node->primitive == NB_LOOP;
        s->facts[i] = (facts){.owner = is_wanted ? SHARED : UNNEEDED, .depth = depth_of(s, node)};
    }
    for (size_t i = graph->nodes.count; i-- > 0;) {
        nb_value node = graph->nodes.items[i];
        if (s->facts[i].owner == UNNEEDED || nb_is_weights(s->plan, node))
            continue;
        s->stored[i] = s->stored[i] || !joins_kernel(s, node);
        for (int k = 0; k < node->input_count; k++)
            need(s, nb_reads_in_place(node, k) ? nb_stored_base(node->inputs[k]) : node->inputs[k],
                 s->stored[i] ? (ptrdiff_t)i + 1 : s->facts[i].owner);
    }
}

/* A kernel may have asked for a reshape, before another had the value beneath it stored. */
static bool drop_stored_reshapes(scheduler *s) {
    bool drops = false;
    for (size_t i = 0; i < s->graph->nodes.count; i++) {
        nb_value node = s->graph->nodes.items[i];
        if (s->stored[i] && !node->place.stored && nb_is_plain_reindex(node) &&
            s->stored[node->inputs[0]->id] && nb_is_reshape(s->graph, node))
            s->stored[i] = false, drops = true;
    }
    return drops;
}

static bool may_assemble(const nb_graph *graph) {
    return nb_graph_has(graph, NB_CONCAT) || nb_graph_has(graph, NB_SCATTER);
}

static nb_status settle(scheduler *s, nb_parts *parts, bool assembles) {
    for (bool changed = true; changed;) {
        changed = false;
        choose_stored(s);
        NB_TRY(nb_find_parts(s->plan, s->stored, assembles, parts));
        NB_TRY(nb_make_steps(s->plan, parts, s->stored, &changed));
    }
    return NB_OK;
}

static bool waits_for_the_end(nb_value node) {
    return node->primitive == NB_INSERT && node->attributes.variant == NB_AT_THE_END;
}

/* Steps follow the order of the nodes. No node reads those that move. */
static nb_status put_insertions_last(nb_graph *graph) {
    nb_values last = {0};
    if (!NB_RESERVE(&last, graph->outputs.count))
        return NB_ERROR_OUT_OF_MEMORY;
    size_t count = 0;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        nb_value node = graph->nodes.items[i];
        if (waits_for_the_end(node))
            last.items[last.count++] = node;
        else
            graph->nodes.items[node->id = count++] = node;
    }
    for (size_t i = 0; i < last.count; i++)
        graph->nodes.items[last.items[i]->id = count++] = last.items[i];
    nb_free((void *)last.items);
    return NB_OK;
}

/* Only once it is known what has to be stored can values be laid into one another. */
nb_status nb_schedule(nb_plan *plan) {
    NB_TRY(put_insertions_last(plan->graph));
    size_t count = plan->graph->nodes.count;
    scheduler s = {plan, plan->graph, NB_NEW(bool, count), NB_NEW(facts, count)};
    nb_parts parts = {0};
    nb_status status = s.stored && s.facts ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; status == NB_OK && i < count; i++)
        s.stored[i] = s.graph->nodes.items[i]->place.stored;
    if (status == NB_OK)
        status = settle(&s, &parts, false);
    if (status == NB_OK && (drop_stored_reshapes(&s) || may_assemble(s.graph)))
        status = settle(&s, &parts, true);
    nb_parts_release(&parts);
    nb_free(s.stored);
    nb_free(s.facts);
    return status;
}
