/* Launching a plan's steps. */
#include "context/context.h"
#include "context/debug/nvtx.h"

/* A plan that needs no scratch memory may have been given none. */
static void *scratch_at(const nb_context *context, size_t offset) {
    return context->memory ? context->memory + offset : NULL;
}

static void *address_of(const nb_run *r, const nb_plan *plan, const nb_buffer *buffer,
                        nb_value writer) {
    switch (buffer->kind) {
    case NB_BUFFER_INPUT: return r->addresses[buffer->port];
    case NB_BUFFER_OUTPUT: return r->addresses[plan->graph->inputs.count + buffer->port];
    case NB_BUFFER_WEIGHTS: return buffer->address;
    default:
        return scratch_at(r->context, buffer->offset + nb_loop_offset(r->context, buffer, writer));
    }
}

/* A step keeps to its slots' elements, which only a file that was made to could put past their
 * buffers. */
static nb_status check_bounds(const nb_context *context, const nb_plan *plan, const nb_step *step,
                              int slot) {
    const nb_slot *own = &step->slots[slot];
    const nb_buffer *buffer = &plan->buffers.items[own->buffer];
    size_t port = buffer->port + (buffer->kind == NB_BUFFER_OUTPUT ? plan->graph->inputs.count : 0);
    size_t room = buffer->size, start = 0;
    if (buffer->kind == NB_BUFFER_ARENA)
        start = nb_loop_offset(context, buffer, slot ? NULL : step->node);
    else if (buffer->kind != NB_BUFFER_WEIGHTS)
        room = context->current->bytes[port];
    int64_t elements = nb_larger(nb_evaluate(&context->latest->sizes, own->elements), 0);
    if (start > room || (size_t)elements > (room - start) / nb_type_size(own->type))
        return NB_INVALID("at these shapes it would reach outside its tensors");
    return NB_OK;
}

/* Calls the allocator of an output that a step is about to write, unless it has an address. */
static nb_status provide_output(const nb_run *r, const nb_plan *plan, const nb_slot *slot) {
    const nb_buffer *buffer = &plan->buffers.items[slot->buffer];
    size_t index = plan->graph->inputs.count + buffer->port;
    if (buffer->kind != NB_BUFFER_OUTPUT || r->addresses[index] ||
        r->addresses != r->context->addresses || !nb_context_allocates_late(r->context, index))
        return NB_OK;
    size_t size = nb_context_known_bytes(r->context, index);
    if (size == 0)
        return NB_OK;
    NB_TRY(nb_context_allocate_output(r->context, index, size));
    return r->context->queue ? nb_context_check_device_address(r->context, index) : NB_OK;
}

/* A vendor's library may refuse a call that it had an algorithm for. */
static nb_status launch_step(nb_context *context, size_t index, const nb_bound_tactic *bound,
                             nb_launch *launch) {
    for (;;) {
        nb_status status = context->figures
                               ? nb_context_time_step(context, index, bound->tactic, launch)
                               : bound->tactic->methods->launch(bound->tactic, launch);
        if (status != NB_ERROR_UNSUPPORTED)
            return status;
        NB_TRY(nb_context_bind_fallback(context, index));
        context->launched = bound->tactic;
        launch->binding = bound->binding;
        launch->pdl_independent = false;
    }
}

static nb_status enqueue_step(const nb_run *r, const nb_plan *plan, size_t index,
                              nb_stream stream) {
    nb_context *context = r->context;
    const nb_step *step = &plan->steps.items[index];
    if (nb_step_measures(step)) {
        const void *found = address_of(r, plan, &plan->buffers.items[step->slots[1].buffer], NULL);
        int64_t count;
        NB_TRY(nb_device_read(context->engine->device, &count, found, sizeof count, stream));
        return nb_context_advance(context, step->node, count);
    }
    void *slots[NB_MAX_SLOTS];
    for (int slot = 0; slot < step->slot_count; slot++) {
        NB_TRY(check_bounds(context, plan, step, slot));
        if (nb_step_writes(step, slot))
            NB_TRY(provide_output(r, plan, &step->slots[slot]));
        slots[slot] = address_of(r, plan, &plan->buffers.items[step->slots[slot].buffer],
                                 slot ? NULL : step->node);
    }
    const nb_bound_tactic *bound;
    NB_TRY(nb_context_bind_step(context, index, &bound));
    nb_launch launch = {&context->latest->sizes,
                        bound->binding,
                        slots,
                        scratch_at(context, plan->arena_size),
                        stream,
                        step->pdl_independent && context->launched &&
                            context->launched->pdl_triggers_late,
                        context->fault,
                        step->first_check};
    context->launched = bound->tactic;
    if (!bound->tactic)
        return NB_OK;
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
