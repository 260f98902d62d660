/* Launching a plan's steps. */
#include "context/context.h"
#include "context/debug/nvtx.h"
#include "ir/graph/measures.h"

/* Where an operand's buffer lies, and the bytes that it has there. */
typedef struct {
    char *address;
    size_t room;
} place;

static place place_of(const nb_run *r, const nb_plan *plan, const nb_operand *operand) {
    const nb_context *context = r->context;
    const nb_buffer *buffer = &plan->buffers.items[operand->buffer];
    size_t port = buffer->port + (buffer->kind == NB_BUFFER_OUTPUT ? plan->graph->inputs.count : 0);
    switch (buffer->kind) {
    case NB_BUFFER_INPUT:
    case NB_BUFFER_OUTPUT:
        return (place){r->addresses[port], context->sources[port].unbounded_bytes
                                               ? context->sources[port].unbounded_bytes
                                               : context->current->bytes[port]};
    case NB_BUFFER_STATE: return (place){context->states[buffer->port], buffer->size};
    case NB_BUFFER_WEIGHTS: return (place){buffer->address, buffer->size};
    default: break;
    }
    if (!buffer->is_unbounded) /* a plan that needs no scratch memory may have been given none */
        return (place){context->memory ? context->memory + buffer->offset : NULL, buffer->size};
    const nb_allocation *own = &context->allocations[buffer->allocation];
    own += buffer->alternates ? nb_operand_moves(operand, context->iterations) : 0;
    return (place){own->address, own->used};
}

nb_status nb_locate_operand(const nb_run *run, const nb_operand *operand, void **address) {
    const nb_context *context = run->context;
    const nb_sizes *sizes = &context->latest->sizes;
    place own = place_of(run, nb_context_plan(context), operand);
    size_t elements = (size_t)nb_larger(nb_evaluate(sizes, operand->elements), 0);
    size_t start = elements ? (size_t)nb_operand_offset(operand, sizes, context->iterations) : 0;
    /* Only a file that was made to could put an operand past its buffer. */
    if (start > own.room || elements > (own.room - start) / nb_type_size(operand->view.type))
        return NB_INVALID("at these shapes it would reach outside its tensors");
    *address = own.address ? own.address + start : NULL;
    return NB_OK;
}

/* Calls the allocator of an output that a step is about to write, unless it has an address. The
 * copy on the device that a run on host memory needs is made here too, if it has no bound. */
static nb_status provide_output(const nb_run *r, size_t index) {
    nb_context *context = r->context;
    if (!nb_context_allocates_late(context, index))
        return NB_OK;
    bool grows = nb_context_output_grows(context, index);
    NB_TRY(grows ? nb_context_admit_output(context, index) : NB_OK);
    size_t size = nb_context_known_bytes(context, index);
    if (r->addresses != context->addresses)
        return grows ? nb_context_reserve_staging(context, index, size) : NB_OK;
    if (size == 0 || r->addresses[index])
        return NB_OK;
    NB_TRY(nb_context_allocate_output(context, index, size));
    return context->queue ? nb_context_check_device_address(context, index) : NB_OK;
}

static nb_status provide_for_results(const nb_run *r, const nb_step *step, nb_stream stream) {
    const nb_plan *plan = nb_context_plan(r->context);
    for (int slot = 0; slot < step->operand_count; slot++) {
        /* The result of a branch that was not taken is read, though not used. */
        if (!nb_step_writes(step, slot) && step->operands[slot].value->primitive != NB_STACK)
            continue;
        const nb_buffer *buffer = &plan->buffers.items[step->operands[slot].buffer];
        NB_TRY(buffer->kind == NB_BUFFER_OUTPUT
                   ? provide_output(r, plan->graph->inputs.count + buffer->port)
                   : nb_context_make_room(r->context, &step->operands[slot], stream));
    }
    return NB_OK;
}

/* Any of this may move other allocations, so it comes before the operands are located. */
static nb_status provide_for_step(const nb_run *run, size_t index, nb_stream stream) {
    const nb_step *step = &nb_context_plan(run->context)->steps.items[index];
    NB_TRY(provide_for_results(run, step, stream));
    if (!nb_step_is_unbounded(step))
        return NB_OK;
    const nb_bound_tactic *bound;
    NB_TRY(nb_context_bind_step(run->context, index, &bound));
    return nb_context_find_workspace(run->context, bound, stream, &(void *){NULL});
}

nb_status nb_provide_for_part(const nb_run *run, nb_stream stream) {
    const nb_plan *plan = nb_context_plan(run->context);
    size_t span = run->part.first_span;
    for (size_t i = run->part.first; i < run->part.end;) {
        const nb_span *next = span < run->part.end_span ? &plan->spans.items[span] : NULL;
        if (next && next->first <= i) {
            bool runs = nb_span_may_run(plan, next, &run->context->latest->sizes);
            i = runs ? i : next->end;
            span = runs ? span + 1 : next->next;
            continue;
        }
        nb_status status = provide_for_step(run, i, stream);
        if (status != NB_OK) {
            nb_prefix_step(plan, i);
            return status;
        }
        i++;
    }
    return NB_OK;
}

static nb_status measure(nb_context *context, const nb_step *step, void *const *slots,
                         nb_stream stream) {
    int64_t count = 0;
    if (nb_node_measures(step->node, NB_MEASURE_DATA))
        NB_TRY(nb_device_read(context->engine->device, &count, slots[nb_step_input_slot(step, 0)],
                              sizeof count, stream));
    else
        count = nb_measure_of_loop(context, step->node);
    return nb_context_advance(context, step->node, count);
}

/* A vendor's library may refuse a call that it had an algorithm for. */
static nb_status launch_step(nb_context *context, size_t index, const nb_bound_tactic *bound,
                             nb_launch *launch) {
    for (;;) {
        NB_TRY(nb_context_find_workspace(context, bound, launch->stream, &launch->workspace));
        nb_status status =
            context->figures ? nb_context_time_step(context, index, bound->tactic, launch)
            : context->queue ? context->engine->device->backend->launch(bound->tactic, launch)
                             : bound->tactic->methods->launch(bound->tactic, launch);
        if (status != NB_ERROR_UNSUPPORTED)
            return status;
        NB_TRY(nb_context_bind_fallback(context, index));
        context->launched = bound->tactic;
        launch->binding = bound->binding;
        launch->packed = nb_plan_packed(nb_context_plan(context), index, bound->tactic);
        launch->pdl_independent = false;
    }
}

static nb_status enqueue_step(const nb_run *r, const nb_plan *plan, size_t index,
                              nb_stream stream) {
    nb_context *context = r->context;
    const nb_step *step = &plan->steps.items[index];
    void *slots[NB_MAX_SLOTS] = {0};
    NB_TRY(plan->synchronizes ? provide_for_step(r, index, stream) : NB_OK);
    for (int slot = 0; slot < step->operand_count; slot++)
        if (step->operands[slot].buffer != NB_NO_BUFFER)
            NB_TRY(nb_locate_operand(r, &step->operands[slot], &slots[slot]));
    if (step->only_copies && slots[0] == slots[1]) {
        context->launched = NULL;
        return NB_OK;
    }
    if (nb_step_measures(step))
        return measure(context, step, slots, stream);
    const nb_bound_tactic *bound;
    NB_TRY(nb_context_bind_step(context, index, &bound));
    nb_launch launch = {&context->latest->sizes,
                        bound->binding,
                        slots,
                        NULL,
                        stream,
                        step->pdl_independent && context->launched &&
                            context->launched->pdl_triggers_late,
                        context->fault,
                        step->first_check,
                        nb_plan_packed(plan, index, bound->tactic)};
    context->launched = bound->tactic;
    if (!bound->tactic)
        return NB_OK;
    if (context->finite)
        NB_TRY(nb_context_check_before_step(context, step, &launch));
    const nb_origin *origin = step->origin;
    nb_nvtx_begin(origin ? plan->graph->layers.items[origin->layers[origin->count - 1]].name
                         : "step");
    nb_status status = launch_step(context, index, bound, &launch);
    nb_nvtx_end();
    if (status == NB_OK && context->observer.show)
        status = nb_context_show_step(context, index, bound->tactic, &launch);
    if (status == NB_OK && context->finite)
        status = nb_context_check_step(context, step, &launch);
    return status;
}

void nb_prefix_step(const nb_plan *plan, size_t index) {
    nb_prefix_error("step %zu (%s)", index, nb_step_label(&plan->steps.items[index]).text);
}

nb_status nb_enqueue_steps(const nb_run *run, size_t first, size_t end, nb_stream stream) {
    const nb_plan *plan = nb_context_plan(run->context);
    for (size_t i = first; i < end; i++) {
        nb_status status = enqueue_step(run, plan, i, stream);
        if (status != NB_OK) {
            nb_prefix_step(plan, i);
            return status;
        }
    }
    return NB_OK;
}
