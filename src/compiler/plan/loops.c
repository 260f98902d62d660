/* Lays out loops: each body's steps come together, where the loop ends in the graph's order. */
#include "compiler/passes.h"
#include "ir/graph/measures.h"

/* A carried value is given its initial one ahead of its loop. */
static nb_value scope_of_step(nb_value node) {
    return node->primitive == NB_CARRIED ? nb_scope_parent(node->scope) : node->scope;
}

typedef struct {
    nb_plan *plan;
    nb_step *steps;  /* in the graph's order */
    size_t *step_of; /* 1 + the first step of each node, or 0 */
    size_t *span_of; /* 1 + the span of each scope, or 0 */
    size_t placed;
} arranger;

/* The result of the step that gives a carried value its first one. */
static nb_operand operand_of(const arranger *a, nb_value carried) {
    return a->steps[a->step_of[carried->id] - 1].operands[0];
}

static nb_status arrange_body(arranger *a, nb_value scope, size_t first, size_t end);

static nb_status arrange_loop(arranger *a, nb_value loop) {
    nb_value scope = nb_scope_of_loop(loop);
    nb_span span = {.first = a->placed,
                    .trips = scope->attributes.value,
                    .number = (int32_t)scope->attributes.port,
                    .condition.buffer = NB_NO_BUFFER,
                    .origin = scope->origin};
    if (loop->input_count > 1) {
        span.condition = operand_of(a, loop->inputs[1]);
        span.condition.access = NB_READ;
    }
    if (a->span_of[scope->id])
        return NB_INVALID("a body ends twice");
    if (!NB_APPEND(&a->plan->spans, span))
        return NB_ERROR_OUT_OF_MEMORY;
    a->plan->synchronizes |= nb_span_waits(&span);
    size_t index = a->plan->spans.count - 1;
    a->span_of[scope->id] = index + 1;
    NB_TRY(arrange_body(a, scope, scope->id, loop->id));
    a->plan->spans.items[index].end = a->placed;
    a->plan->spans.items[index].next = a->plan->spans.count;
    return NB_OK;
}

/* Recurses no deeper than NB_MAX_NESTING. */
static nb_status arrange_body(arranger *a, nb_value scope, size_t first, size_t end) {
    for (size_t id = first; id < end; id++) {
        nb_value node = a->plan->graph->nodes.items[id];
        if (scope_of_step(node) != scope)
            continue;
        if (node->primitive == NB_LOOP)
            NB_TRY(arrange_loop(a, node));
        for (size_t i = a->step_of[id];
             i && i <= a->plan->steps.count && a->steps[i - 1].node == node; i++)
            a->plan->steps.items[a->placed++] = a->steps[i - 1];
    }
    return NB_OK;
}

/* Whether all that a body computes is done by the time that it ends. */
static bool bodies_are_closed(const arranger *a) {
    const nb_graph *graph = a->plan->graph;
    for (size_t i = 0; i < graph->outputs.count; i++)
        if (graph->outputs.items[i].value->scope)
            return false;
    for (size_t id = 0; id < graph->nodes.count; id++) {
        nb_value node = graph->nodes.items[id];
        if ((node->primitive == NB_EXIT || node->primitive == NB_REMAINS) &&
            node->inputs[0]->id > node->inputs[1]->id)
            return false;
    }
    return true;
}

/* Each iteration takes the next NB_ROW, and writes the next row of a stack. It reads one half of a
 * carried value's buffer, and writes the other for the next. */
static void set_motion(const arranger *a, nb_operand *operand) {
    nb_expr_pool *pool = &a->plan->graph->pool;
    nb_value value = operand->value, row = operand->access == NB_READ ? operand->source : NULL;
    if (row)
        operand->motion = (nb_motion){
            a->span_of[row->scope->id] - 1,
            .bytes = nb_expr_times(pool, row->shape.d[0], (int64_t)nb_type_size(row->place.type))};
    if (!nb_node_is_loop_state(value))
        return;
    const nb_buffer *buffer = &a->plan->buffers.items[operand->buffer];
    size_t span = a->span_of[nb_holder_of(value)->scope->id] - 1;
    if (value->primitive == NB_STACK && operand->access == NB_WRITE)
        operand->motion =
            (nb_motion){span, .bytes = nb_expr_times(pool, value->shape.d[1],
                                                     (int64_t)nb_type_size(value->type))};
    else if (buffer->alternates && (operand->access == NB_READ || value->primitive == NB_NEXT))
        operand->motion = (nb_motion){span, value->primitive == NB_NEXT, 2,
                                      nb_expr_number(pool, (int64_t)buffer->size / 2)};
}

static nb_status set_motions(const arranger *a) {
    nb_plan *plan = a->plan;
    for (size_t i = 0; i < plan->steps.count; i++) {
        nb_value node = plan->steps.items[i].node;
        if (node->primitive == NB_NEXT && node->attributes.code != NB_GROWS)
            plan->buffers.items[plan->steps.items[i].operands[0].buffer].alternates = true;
        if (nb_node_measures(node, NB_MEASURE_TRIPS))
            plan->spans.items[a->span_of[nb_measured_scope(node)->id] - 1].counter = node;
    }
    NB_TRY(nb_size_buffers(plan));
    for (size_t i = 0; i < plan->steps.count; i++)
        for (int slot = 0; slot < plan->steps.items[i].operand_count; slot++)
            set_motion(a, &plan->steps.items[i].operands[slot]);
    for (size_t i = 0; i < plan->spans.count; i++)
        if (nb_span_waits(&plan->spans.items[i]))
            set_motion(a, &plan->spans.items[i].condition);
    return NB_OK;
}

static nb_status arrange(arranger *a) {
    nb_plan *plan = a->plan;
    if (!bodies_are_closed(a))
        return NB_INVALID("a value leaves a loop or a branch without being one of its results");
    memcpy(a->steps, plan->steps.items, plan->steps.count * sizeof *a->steps);
    for (size_t i = plan->steps.count; i-- > 0;)
        a->step_of[a->steps[i].node->id] = i + 1;
    nb_status status = arrange_body(a, NULL, 0, plan->graph->nodes.count);
    if (status == NB_OK && a->placed != plan->steps.count)
        status = NB_INVALID("a body does not end");
    if (status != NB_OK) { /* so that each step is released once */
        memcpy(plan->steps.items, a->steps, plan->steps.count * sizeof *a->steps);
        return status;
    }
    return set_motions(a);
}

nb_status nb_arrange_loops(nb_plan *plan) {
    size_t count = plan->graph->nodes.count;
    bool has_loops = false;
    for (size_t id = 0; id < count; id++)
        has_loops |= plan->graph->nodes.items[id]->scope != NULL;
    if (!has_loops)
        return NB_OK;
    arranger a = {plan, NB_NEW(nb_step, plan->steps.count), NB_NEW(size_t, count),
                  NB_NEW(size_t, count), 0};
    nb_status status = a.steps && a.step_of && a.span_of ? arrange(&a) : NB_ERROR_OUT_OF_MEMORY;
    nb_free(a.steps);
    nb_free(a.step_of);
    nb_free(a.span_of);
    return status;
}

bool nb_span_may_run(const nb_plan *plan, const nb_span *span, const nb_sizes *sizes) {
    return nb_evaluate(sizes, span->trips) > 0 &&
           !(nb_span_waits(span) && nb_graph_broken_guard(plan->graph, sizes, span->number));
}

static bool step_may_run(const nb_plan *plan, size_t step, const nb_sizes *sizes) {
    for (size_t i = 0; i < plan->spans.count; i++) {
        const nb_span *span = &plan->spans.items[i];
        if (span->first <= step && step < span->end && !nb_span_may_run(plan, span, sizes))
            return false;
    }
    return true;
}

bool nb_choice_may_run(const nb_plan *plan, size_t choice, const nb_sizes *sizes) {
    for (size_t step = plan->choices.items[choice].step; step < plan->steps.count; step++)
        if (plan->choice_of_step[step] == choice && step_may_run(plan, step, sizes))
            return true;
    return false;
}
