/* Running a plan's steps. */
#include "context/context.h"
#include "context/ranges.h"

typedef struct {
    nb_context *context;
    void *const *addresses;
} run;

static void *address_of(const run *r, const nb_plan *plan, const nb_buffer *buffer,
                        nb_value writer) {
    switch (buffer->kind) {
    case NB_BUFFER_INPUT: return r->addresses[buffer->port];
    case NB_BUFFER_OUTPUT: return r->addresses[plan->graph->inputs.count + buffer->port];
    case NB_BUFFER_WEIGHTS: return buffer->address;
    default:
        return r->context->memory + buffer->offset + nb_loop_offset(r->context, buffer, writer);
    }
}

static nb_status check_device_address(const nb_context *context, size_t index) {
    const nb_graph *graph = context->engine->graph;
    const char *name = nb_port_at(graph, index)->name,
               *kind = index < graph->inputs.count ? "input" : "output";
    if ((uintptr_t)context->addresses[index] % NB_DEVICE_ALIGNMENT != 0)
        return NB_INVALID(
            "%s \"%s\": the address %p is misaligned; on the GPU it has to be a multiple of %d",
            kind, name, context->addresses[index], NB_DEVICE_ALIGNMENT);
    nb_device *device = context->engine->device;
    nb_status status = device->backend->check_address(device, context->addresses[index]);
    if (status != NB_OK)
        nb_prefix_error("%s \"%s\"", kind, name);
    return status;
}

/* Calls the allocator of an output that a step is about to write, unless it has an address. */
static nb_status provide_output(const run *r, const nb_plan *plan, const nb_slot *slot) {
    const nb_buffer *buffer = &plan->buffers.items[slot->buffer];
    size_t index = plan->graph->inputs.count + buffer->port;
    if (buffer->kind != NB_BUFFER_OUTPUT || r->addresses[index] ||
        r->addresses != r->context->addresses || !nb_context_allocates_late(r->context, index))
        return NB_OK;
    size_t size = nb_context_known_bytes(r->context, index);
    if (size == 0)
        return NB_OK;
    NB_TRY(nb_context_allocate_output(r->context, index, size));
    return r->context->queue ? check_device_address(r->context, index) : NB_OK;
}

static nb_status enqueue_step(const run *r, const nb_plan *plan, size_t index, nb_stream stream) {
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
                        context->memory + plan->arena_size,
                        stream,
                        step->beside_previous && context->launched &&
                            context->launched->hands_over_late};
    context->launched = bound->tactic;
    if (!bound->tactic)
        return NB_OK;
    const nb_origin *origin = step->origin;
    NB_RANGE_BEGIN(origin ? plan->graph->layers.items[origin->layers[origin->count - 1]].name
                          : "step");
    nb_status status = context->figures
                           ? nb_context_time_step(context, index, bound->tactic, &launch)
                           : bound->tactic->methods->launch(bound->tactic, &launch);
    NB_RANGE_END();
    if (status == NB_OK && context->observer.show)
        status = nb_context_show_step(context, index, bound->tactic, &launch);
    return status;
}

static nb_status enqueue_range(void *state, size_t first, size_t end, nb_stream stream) {
    const run *r = state;
    const nb_plan *plan = r->context->engine->plans.items[r->context->profile];
    for (size_t i = first; i < end; i++) {
        nb_status status = enqueue_step(r, plan, i, stream);
        if (status != NB_OK) {
            nb_prefix_error("step %zu (%s)", i, nb_step_label(&plan->steps.items[i]).text);
            return status;
        }
    }
    return NB_OK;
}

static nb_status enqueue_steps(void *state, nb_stream stream) {
    return nb_walk_steps(((const run *)state)->context, enqueue_range, state, stream);
}

static nb_status check_address(const nb_context *context, size_t index, bool on_device) {
    const nb_graph *graph = context->engine->graph;
    const size_t *bytes = context->current->bytes;
    const char *name = nb_port_at(graph, index)->name,
               *kind = index < graph->inputs.count ? "input" : "output";
    uintptr_t start = (uintptr_t)context->addresses[index];
    if (!start)
        return NB_INVALID("%s \"%s\" has no address; call nb_context_set_tensor_address", kind,
                          name);
    for (size_t other = 0; index >= graph->inputs.count && other < index; other++) {
        uintptr_t other_start = (uintptr_t)context->addresses[other];
        if (bytes[other] && other_start && start < other_start + bytes[other] &&
            other_start < start + bytes[index])
            return NB_INVALID("output \"%s\" overlaps \"%s\"; give it memory of its own", name,
                              nb_port_at(graph, other)->name);
    }
    return on_device ? check_device_address(context, index) : NB_OK;
}

static nb_status check_addresses(const nb_context *context, bool on_device) {
    for (size_t i = 0; i < nb_port_count(context->engine->graph); i++)
        if (context->current->bytes[i] && !nb_context_allocates_late(context, i))
            NB_TRY(check_address(context, i, on_device));
    return NB_OK;
}

/* The recording for these addresses, or else the one to make it in. */
static nb_replay *find_replay(nb_context *context, void *const *addresses, bool *found) {
    size_t size = nb_port_count(context->engine->graph) * sizeof *addresses;
    nb_replay *replays = context->current->replays, *oldest = replays;
    for (nb_replay *replay = replays; replay < replays + NB_CACHED_RECORDINGS; replay++) {
        *found = replay->addresses &&
                 !memcmp((const void *)replay->addresses, (const void *)addresses, size);
        if (*found)
            return replay;
        oldest = replay->last_use < oldest->last_use ? replay : oldest;
    }
    return oldest;
}

static nb_status submit(nb_context *context, void *const *addresses, nb_stream stream) {
    const nb_backend *backend = context->engine->device->backend;
    run r = {context, addresses};
    if (nb_context_plan(context)->synchronizes || context->figures || context->observer.show) {
        if (addresses == context->addresses)
            NB_TRY(check_addresses(context, true));
        return backend->submit_stepwise(context->queue, enqueue_steps, &r, stream);
    }
    size_t count = nb_port_count(context->engine->graph);
    bool found;
    nb_replay *replay = find_replay(context, addresses, &found);
    if (!found) {
        if (addresses == context->addresses)
            NB_TRY(check_addresses(context, true));
        if (!replay->addresses && !(replay->addresses = NB_NEW(void *, count)))
            return NB_ERROR_OUT_OF_MEMORY;
        memcpy((void *)replay->addresses, (const void *)addresses, count * sizeof *addresses);
        replay->is_current = false;
    }
    replay->last_use = ++context->clock;
    return backend->submit(context->queue, enqueue_steps, &r,
                           context->no_graphs ? NULL : &replay->recording, &replay->is_current,
                           stream);
}

static nb_status execute_async(nb_context *context, nb_stream stream) {
    if (context->queue)
        return submit(context, context->addresses, stream);
    if (stream)
        return NB_INVALID("the engine runs on the CPU, so the stream has to be NULL and the "
                          "addresses host memory");
    NB_TRY(check_addresses(context, false));
    return enqueue_steps(&(run){context, context->addresses}, NULL);
}

static nb_status stage(nb_context *context, size_t index) {
    nb_device *device = context->engine->device;
    size_t bytes = context->current->bytes[index], *room = &context->staging.sizes[index];
    void **address = &context->staging.addresses[index];
    if (bytes > *room) {
        nb_device_release(device, *address);
        *address = NULL;
        *room = 0;
        NB_TRY(nb_device_allocate(device, bytes, address));
        *room = bytes;
    }
    if (bytes && index < context->engine->graph->inputs.count)
        return device->backend->copy(device, *address, context->addresses[index], bytes);
    return NB_OK;
}

static nb_status fetch_output(nb_context *context, size_t index) {
    nb_device *device = context->engine->device;
    size_t size = nb_context_known_bytes(context, index);
    if (size == 0)
        return NB_OK;
    if (nb_context_allocates_late(context, index))
        NB_TRY(nb_context_allocate_output(context, index, size));
    return device->backend->copy(device, context->addresses[index],
                                 context->staging.addresses[index], size);
}

static nb_status execute_host(nb_context *context, nb_stream stream) {
    if (!context->queue)
        return execute_async(context, stream);
    const nb_graph *graph = context->engine->graph;
    nb_device *device = context->engine->device;
    NB_TRY(check_addresses(context, false));
    for (size_t i = 0; i < nb_port_count(graph); i++)
        NB_TRY(stage(context, i));
    NB_TRY(
        submit(context, context->staging.addresses, device->backend->own_stream(context->queue)));
    NB_TRY(device->backend->wait(context->queue));
    for (size_t i = graph->inputs.count; i < nb_port_count(graph); i++)
        NB_TRY(fetch_output(context, i));
    return NB_OK;
}

/* Binds the current shapes' tactics, then does `action`, if there is one, on the engine's device.
 */
static nb_status prepared_then(nb_context *context, nb_status (*action)(nb_context *, nb_stream),
                               nb_stream stream) {
    int previous;
    NB_TRY(nb_device_enter(context->engine->device, &previous));
    nb_status status = nb_context_bind_tactics(context);
    if (status == NB_OK && action)
        status = nb_context_begin_run(context);
    NB_RANGE_BEGIN("netbuild");
    if (status == NB_OK && action)
        status = action(context, stream);
    NB_RANGE_END();
    nb_device_leave(context->engine->device, previous);
    return status;
}

nb_status nb_context_prepare(nb_context *context) {
    NB_REQUIRE(context);
    return prepared_then(context, NULL, NULL);
}

nb_status nb_context_execute_async(nb_context *context, nb_stream stream) {
    NB_REQUIRE(context);
    return prepared_then(context, execute_async, stream);
}

nb_status nb_context_execute_host(nb_context *context) {
    NB_REQUIRE(context);
    return prepared_then(context, execute_host, NULL);
}
