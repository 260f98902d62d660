/* Running a plan's loops. The host writes out their iterations, so a recording holds them all. */
#include "context/context.h"
#include "ir/graph/measures.h"
#include <inttypes.h>

typedef struct {
    const nb_context *context;
    const nb_plan *plan;
    const nb_run *run;
    nb_stream stream;
} walker;

static nb_status wants_more(const walker *w, size_t index, bool *yes) {
    const nb_context *context = w->context;
    const nb_span *span = &w->plan->spans.items[index];
    const nb_sizes *sizes = &context->latest->sizes;
    *yes = context->iterations[index] < nb_evaluate(sizes, span->trips);
    if (!*yes || !nb_span_waits(span))
        return NB_OK;
    uint8_t condition = 0;
    void *address;
    NB_TRY(nb_locate_operand(w->run, &span->condition, &address));
    NB_TRY(
        nb_device_read(context->engine->device, &condition, address, sizeof condition, w->stream));
    *yes = condition != 0;
    const nb_guard *broken = *yes && context->iterations[index] == 0
                                 ? nb_graph_broken_guard(w->plan->graph, sizes, span->number)
                                 : NULL;
    return broken ? nb_guard_failure(w->plan->graph, broken, sizes) : NB_OK;
}

/* A declared bound on a loop's trips is one on the rows of its stacks. */
static nb_status goes_on(const walker *w, size_t index, bool *yes) {
    NB_TRY(wants_more(w, index, yes));
    const nb_context *context = w->context;
    const nb_span *span = &w->plan->spans.items[index];
    const int64_t *most = context->engine->profiles.items[context->profile].max;
    int64_t done = context->iterations[index];
    NB_TRY(*yes && !done ? nb_check_shapes_of_body(w->plan, &context->latest->sizes, span) : NB_OK);
    nb_status status = NB_OK;
    if (*yes && done && done == context->iteration_limit)
        status = NB_FAIL_WITH(NB_ERROR_CANCELLED, NB_DETAIL_ITERATION_LIMIT,
                              "the loop has reached the context's limit of %" PRId64 " iterations",
                              done);
    else if (*yes && span->counter && done == most[span->counter->attributes.port])
        status = NB_INVALID(
            "data gives more than %" PRId64 " iterations, which is the engine's bound", done);
    if (status != NB_OK)
        nb_prefix_layer(w->plan->graph, span->origin);
    return status;
}

nb_status nb_context_set_iteration_limit(nb_context *context, int64_t count) {
    NB_REQUIRE(context);
    if (count < 0)
        return NB_INVALID("the limit on iterations is %" PRId64 ", but cannot be negative", count);
    context->iteration_limit = count;
    nb_context_outdate_replays(context);
    return NB_OK;
}

int64_t nb_measure_of_loop(const nb_context *context, nb_value measure) {
    const nb_plan *plan = nb_context_plan(context);
    size_t index = 0;
    while (plan->spans.items[index].number != nb_measured_scope(measure)->attributes.port)
        index++;
    if (!nb_node_measures(measure, NB_MEASURE_LAST) || context->iterations[index] == 0)
        return context->iterations[index];
    return nb_larger(nb_evaluate(&context->latest->sizes, measure->attributes.value), 0);
}

/* Enqueues the steps of `body`, whose own loops are among the spans from `index` to its `next`. */
static nb_status walk(const walker *w, const nb_span *body, size_t index) {
    size_t step = body->first;
    for (; index < body->next; index = w->plan->spans.items[index].next) {
        const nb_span *span = &w->plan->spans.items[index];
        NB_TRY(nb_enqueue_steps(w->run, step, span->first, w->stream));
        for (w->context->iterations[index] = 0;; w->context->iterations[index]++) {
            bool again;
            NB_TRY(goes_on(w, index, &again));
            if (!again)
                break;
            NB_TRY(walk(w, span, index + 1));
        }
        step = span->end;
    }
    return nb_enqueue_steps(w->run, step, body->end, w->stream);
}

nb_status nb_enqueue_run(void *run, nb_stream stream) {
    const nb_run *own = run;
    nb_span body = {.first = own->part.first, .end = own->part.end, .next = own->part.end_span};
    own->context->launched = NULL;
    return walk(&(walker){own->context, nb_context_plan(own->context), own, stream}, &body,
                own->part.first_span);
}

/* ---- Runs in which the host waits ---- */

static bool waits_inside(const nb_plan *plan, size_t index) {
    const nb_span *span = &plan->spans.items[index];
    bool waits = false;
    for (size_t i = index; i < span->next; i++)
        waits |= nb_span_waits(&plan->spans.items[i]);
    for (size_t i = span->first; i < span->end; i++)
        waits |= plan->steps.items[i].synchronizes;
    return waits;
}

static nb_status walk_between_waits(const walker *w, nb_part body);

static nb_status repeat_with_waits(const walker *w, size_t index) {
    const nb_span *span = &w->plan->spans.items[index];
    for (w->context->iterations[index] = 0;; w->context->iterations[index]++) {
        bool again;
        NB_TRY(goes_on(w, index, &again));
        if (!again)
            return NB_OK;
        NB_TRY(walk_between_waits(w, (nb_part){span->first, span->end, index + 1, span->next}));
    }
}

static nb_status walk_between_waits(const walker *w, nb_part body) {
    nb_run ahead = {w->run->context, w->run->addresses,
                    (nb_part){body.first, body.first, body.first_span, body.first_span}};
    nb_part *part = &ahead.part;
    while (part->end < body.end || part->end_span < body.end_span) {
        size_t index = part->end_span;
        bool is_loop = index < body.end_span && w->plan->spans.items[index].first == part->end;
        size_t end = is_loop ? w->plan->spans.items[index].end : part->end + 1;
        size_t end_span = is_loop ? w->plan->spans.items[index].next : index;
        if (is_loop ? waits_inside(w->plan, index) : w->plan->steps.items[part->end].synchronizes) {
            NB_TRY(nb_submit_between_waits(&ahead, w->stream));
            NB_TRY(is_loop ? repeat_with_waits(w, index)
                           : nb_enqueue_steps(w->run, part->end, end, w->stream));
            part->first = end;
            part->first_span = end_span;
        }
        part->end = end;
        part->end_span = end_span;
    }
    return nb_submit_between_waits(&ahead, w->stream);
}

nb_status nb_enqueue_waiting_run(void *run, nb_stream stream) {
    const nb_run *own = run;
    own->context->launched = NULL;
    return walk_between_waits(&(walker){own->context, nb_context_plan(own->context), own, stream},
                              own->part);
}

nb_part nb_part_reading_inputs(const nb_plan *plan) {
    nb_part part = {0};
    for (size_t i = 0; i < plan->steps.count; i++)
        for (int slot = 0; slot < plan->steps.items[i].operand_count; slot++)
            if (plan->steps.items[i].operands[slot].access == NB_READ &&
                plan->buffers.items[plan->steps.items[i].operands[slot].buffer].kind ==
                    NB_BUFFER_INPUT)
                part.end = i + 1;
    while (part.end_span < plan->spans.count && plan->spans.items[part.end_span].first < part.end) {
        const nb_span *loop = &plan->spans.items[part.end_span];
        part.end = loop->end > part.end ? loop->end : part.end;
        part.end_span = loop->next;
    }
    return part;
}
