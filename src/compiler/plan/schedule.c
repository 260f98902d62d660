/* Decides which values get a buffer, and makes a step for each.
 *
 * A value that one kernel needs is computed inside it. One that several need is stored, unless it
 * is no dearer to compute again than to load. Building a region can show that more has to be
 * stored, and then all is decided again. */
#include "compiler/plan/fusion.h"

enum { MAX_FUSED_NODES = 192, MAX_FUSED_READS = NB_MAX_SLOTS - 12, MAX_RECOMPUTED = 4 };
enum { UNNEEDED = 0, SHARED = -1 };

typedef struct {
    ptrdiff_t owner;  /* 1 + the root whose kernel computes it, or UNNEEDED or SHARED */
    int nodes, reads; /* of a root: how large its kernel has grown */
    int depth;        /* the cheap operations between it and a buffer */
    int buffer;       /* 1 + its number, or 0 */
    nb_value result;  /* of a routine, its first further result; of one of those, the next */
} facts;

typedef struct {
    nb_plan *plan;
    nb_graph *graph;
    bool precomputes, *stored;
    facts *facts;
} scheduler;

static bool is_weights(const scheduler *s, nb_value node) {
    return node->primitive == NB_CONSTANT ||
           (s->precomputes && node->primitive == NB_COPY && node->constant && !node->place.output &&
            nb_shape_fixed_volume(&s->graph->pool, &node->shape) >= 0);
}

static int depth_of(const scheduler *s, nb_value node) {
    if (s->stored[node->id] || node->primitive == NB_IOTA)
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

/* The stored value that a library call or routine reads as an operand. */
static nb_value base_of(nb_value operand) {
    while (!operand->place.stored)
        operand = operand->inputs[0];
    return operand;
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
        bool is_wanted =
            node->place.output || node->primitive == NB_MEASURE || node->primitive == NB_LOOP;
        s->facts[i] = (facts){.owner = is_wanted ? SHARED : UNNEEDED, .depth = depth_of(s, node)};
    }
    for (size_t i = graph->nodes.count; i-- > 0;) {
        nb_value node = graph->nodes.items[i];
        if (node->primitive == NB_RESULT) {
            s->facts[i].result = s->facts[node->inputs[0]->id].result;
            s->facts[node->inputs[0]->id].result = node;
        }
        if (s->facts[i].owner == UNNEEDED || is_weights(s, node))
            continue;
        s->stored[i] = s->stored[i] || !joins_kernel(s, node);
        bool reads_in_place = nb_node_is_library(node) || nb_node_is_routine(node);
        for (int k = 0; k < node->input_count; k++)
            need(s, reads_in_place ? base_of(node->inputs[k]) : node->inputs[k],
                 s->stored[i] ? (ptrdiff_t)i + 1 : s->facts[i].owner);
    }
}

/* ---- Steps ---- */

static bool find_buffer(scheduler *s, nb_value node, nb_slot *slot) {
    node = node->primitive == NB_NEXT ? node->inputs[1] : node;
    int *number = &s->facts[node->id].buffer;
    nb_buffer buffer = {.kind = is_weights(s, node) ? NB_BUFFER_WEIGHTS : NB_BUFFER_ARENA,
                        .node = node};
    if (node->primitive == NB_INPUT || node->place.output) {
        buffer.kind = node->place.output ? NB_BUFFER_OUTPUT : NB_BUFFER_INPUT;
        buffer.port = (size_t)(node->place.output ? node->place.output - 1 : node->attributes.port);
    }
    if (!*number && NB_APPEND(&s->plan->buffers, buffer))
        *number = (int)s->plan->buffers.count;
    *slot = (nb_slot){.buffer = *number - 1,
                      .type = node->place.type,
                      .elements = nb_shape_volume(&s->graph->pool, &node->shape),
                      .constant = buffer.kind == NB_BUFFER_WEIGHTS};
    return *number != 0;
}

static nb_status describe_call(nb_graph *graph, nb_value call, nb_step *step,
                               nb_operands *operands) {
    const nb_epilogue *epilogue = &call->attributes.epilogue;
    nb_view *views[NB_MAX_CALL_INPUTS] = {&step->x, &step->w, &step->bias};
    views[2 + epilogue->has_bias] = &step->residual;
    views[2 + epilogue->has_bias + epilogue->has_residual] = &step->scales;
    step->kind = call->primitive == NB_CONV ? NB_STEP_CONV : NB_STEP_MATMUL;
    if (call->primitive == NB_ATTENTION) {
        step->kind = NB_STEP_ATTENTION;
        views[2] = &step->v;
        views[3] = &step->mask;
    }
    step->attributes = call->attributes;
    step->allows_tf32 = nb_node_precision(graph, call) == NB_PRECISION_TF32;
    step->result = nb_dense_view(step->pool, 0, call->place.type, call->shape, call->place.order);
    for (int i = 0; i < call->input_count && i < (int)NB_COUNT(views); i++) {
        nb_value operand = call->inputs[i], base = base_of(operand);
        if (!nb_find_view(graph, operand, base, nb_operand_order(call, i), views[i]))
            return NB_FAIL(NB_ERROR_INTERNAL, "operand %d of a %s, %s%s from %s%s, has no strides",
                           i, nb_node_name(call), nb_node_name(operand),
                           nb_shape_label(step->pool, &operand->shape).text, nb_node_name(base),
                           nb_shape_label(step->pool, &base->shape).text);
        views[i]->slot = nb_operands_slot(operands, base);
        for (; operand != base && !operand->constant; operand = operand->inputs[0])
            step->origin = nb_origin_union(graph, step->origin, operand->origin);
    }
    return step->kind == NB_STEP_ATTENTION ? NB_OK : nb_step_generate(step);
}

static nb_status describe_routine(const scheduler *s, nb_value routine, nb_step *step,
                                  nb_operands *operands) {
    step->kind = NB_STEP_ROUTINE;
    step->synchronizes = nb_routine_synchronizes(routine);
    bool fits = routine->input_count < NB_MAX_SLOTS;
    for (int i = 0; fits && i < routine->input_count; i++)
        operands->values[operands->count++] = base_of(routine->inputs[i]);
    for (nb_value node = routine; fits && (node = s->facts[node->id].result);)
        fits = nb_operands_slot(operands, node) >= 0;
    return fits ? NB_OK
                : NB_FAIL(NB_ERROR_UNSUPPORTED, "a %s has more than %d inputs and results",
                          nb_node_name(routine), NB_MAX_SLOTS);
}

/* A stack's step writes one row, and is given the address of that. */
static nb_status describe_region(scheduler *s, nb_value node, nb_step *step, bool *changed,
                                 nb_operands *operands) {
    nb_node row = *node;
    row.shape = node->primitive == NB_STACK ? node->inputs[0]->shape : node->shape;
    row.place.order = nb_layout_order(NB_LAYOUT_LINEAR, row.shape.rank);
    return nb_fuse_region(s->graph, node->primitive == NB_STACK ? &row : node, s->stored, changed,
                          step, operands);
}

static nb_status fill_step(scheduler *s, nb_value node, nb_step *step, bool *changed) {
    nb_operands operands = {1, {node}};
    *step = (nb_step){.pool = &s->graph->pool, .origin = node->origin, .node = node};
    NB_TRY(nb_node_is_routine(node)   ? describe_routine(s, node, step, &operands)
           : nb_node_is_library(node) ? describe_call(s->graph, node, step, &operands)
                                      : describe_region(s, node, step, changed, &operands));
    step->slot_count = operands.count;
    step->slots = NB_NEW(nb_slot, (size_t)operands.count);
    bool ok = step->slots;
    for (int slot = 0; ok && slot < operands.count; slot++)
        ok = find_buffer(s, operands.values[slot], &step->slots[slot]);
    for (int slot = 1 + node->input_count; ok && nb_node_is_routine(node) && slot < operands.count;
         slot++)
        step->slots[slot].result = (int)operands.values[slot]->attributes.port;
    if (ok && node->primitive == NB_STACK)
        step->slots[0].elements = nb_shape_volume(step->pool, &node->inputs[0]->shape);
    s->plan->synchronizes |= step->synchronizes;
    return ok ? nb_graph_status(s->graph) : NB_ERROR_OUT_OF_MEMORY;
}

/* From the last to the first, so that only what a later step reads gets one. */
static nb_status make_steps(scheduler *s, bool *changed) {
    nb_plan *plan = s->plan;
    for (size_t i = s->graph->nodes.count; i-- > 0;) {
        nb_value node = s->graph->nodes.items[i];
        bool is_read = node->place.output || s->facts[i].buffer ||
                       (nb_node_is_routine(node) && s->facts[i].owner != UNNEEDED) ||
                       nb_node_is_loop_state(node) || (*changed && s->stored[i]);
        if (!is_read || node->primitive == NB_INPUT || node->primitive == NB_RESULT ||
            node->primitive == NB_SCOPE || node->primitive == NB_LOOP || is_weights(s, node))
            continue;
        if (!NB_APPEND(&plan->steps, (nb_step){0}))
            return NB_ERROR_OUT_OF_MEMORY;
        NB_TRY(fill_step(s, node, &plan->steps.items[plan->steps.count - 1], changed));
    }
    for (size_t first = 0, end = plan->steps.count; first + 1 < end; first++, end--) {
        nb_step step = plan->steps.items[first];
        plan->steps.items[first] = plan->steps.items[end - 1];
        plan->steps.items[end - 1] = step;
    }
    return NB_OK;
}

nb_status nb_schedule(nb_plan *plan, bool precomputes) {
    size_t count = plan->graph->nodes.count;
    scheduler s = {plan, plan->graph, precomputes, NB_NEW(bool, count), NB_NEW(facts, count)};
    nb_status status = s.stored && s.facts ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; status == NB_OK && i < count; i++)
        s.stored[i] = s.graph->nodes.items[i]->place.stored;
    for (bool changed = true; status == NB_OK && changed;) {
        for (; plan->steps.count; plan->steps.count--)
            nb_step_release(&plan->steps.items[plan->steps.count - 1]);
        plan->buffers.count = 0;
        changed = false;
        choose_stored(&s);
        status = make_steps(&s, &changed);
    }
    nb_free(s.stored);
    nb_free(s.facts);
    return status;
}
