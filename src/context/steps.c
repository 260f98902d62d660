/* Launching a plan's steps. */
#include "context/context.h"
#include "context/debug/nvtx.h"

/* A plan that needs no scratch memory may have been given none. */
static void *scratch_at(const nb_context *context, size_t offset) {
    return context->memory ? context->memory + offset : NULL;
}

static char *buffer_address(const nb_run *r, const nb_plan *plan, const nb_buffer *buffer) {
    switch (buffer->kind) {
    case NB_BUFFER_INPUT: return r->addresses[buffer->port];
    case NB_BUFFER_OUTPUT: return r->addresses[plan->graph->inputs.count + buffer->port];
    case NB_BUFFER_STATE: return r->context->states[buffer->port];
    case NB_BUFFER_WEIGHTS: return buffer->address;
    default: return scratch_at(r->context, buffer->offset);
    }
}

nb_status nb_locate_operand(const nb_run *run, const nb_operand *operand, void **address) {
    const nb_context *context = run->context;
    const nb_plan *plan = nb_context_plan(context);
    const nb_buffer *buffer = &plan->buffers.items[operand->buffer];
    const nb_sizes *sizes = &context->latest->sizes;
    size_t port = buffer->port + (buffer->kind == NB_BUFFER_OUTPUT ? plan->graph->inputs.count : 0);
    size_t room = buffer->kind == NB_BUFFER_INPUT || buffer->kind == NB_BUFFER_OUTPUT
                      ? context->current->bytes[port]
                      : buffer->size;
    size_t elements = (size_t)nb_larger(nb_evaluate(sizes, operand->elements), 0);
    size_t start = elements ? (size_t)nb_operand_offset(operand, sizes, context->iterations) : 0;
    /* Only a file that was made to could put an operand past its buffer. */
    if (start > room || elements > (room - start) / nb_type_size(operand->view.type))
        return NB_INVALID("at these shapes it would reach outside its tensors");
    char *base = buffer_address(run, plan, buffer);
    *address = base ? base + start : NULL;
    return NB_OK;
}

/* Calls the allocator of an output that a step is about to write, unless it has an address. */
static nb_status provide_output(const nb_run *r, const nb_plan *plan, const nb_operand *slot) {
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

nb_status nb_provide_outputs(const nb_run *run) {
    const nb_plan *plan = nb_context_plan(run->context);
    for (size_t i = run->part.first; i < run->part.end; i++) {
        const nb_step *step = &plan->steps.items[i];
        for (int slot = 0; slot < step->operand_count; slot++) {
            nb_status status = nb_step_writes(step, slot)
                                   ? provide_output(run, plan, &step->operands[slot])
                                   : NB_OK;
            if (status != NB_OK) {
                nb_prefix_step(plan, i);
                return status;
            }
        }
    }
    return NB_OK;
}

/* A vendor's library may refuse a call that it had an algorithm for. */
static nb_status launch_step(nb_context *context, size_t index, const nb_bound_tactic *bound,
                             nb_launch *launch) {
    for (;;) {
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
    for (int slot = 0; slot < step->operand_count; slot++) {
        if (nb_step_writes(step, slot))
            NB_TRY(provide_output(r, plan, &step->operands[slot]));
        if (step->operands[slot].buffer != NB_NO_BUFFER)
            NB_TRY(nb_locate_operand(r, &step->operands[slot], &slots[slot]));
    }
    if (step->only_copies && slots[0] == slots[1]) {
        context->launched = NULL;
        return NB_OK;
    }
    if (nb_step_measures(step)) {
        int64_t count;
        NB_TRY(nb_device_read(context->engine->device, &count, slots[nb_step_input_slot(step, 0)],
                              sizeof count, stream));
        return nb_context_advance(context, step->node, count);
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
