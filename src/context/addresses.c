/* The caller's memory: the addresses of tensors, and scratch memory. */
#include "context/context.h"

nb_status nb_context_check_alignment(const nb_context *context, size_t index, const void *address) {
    const nb_port *port = nb_port_at(context->engine->graph, index);
    if ((uintptr_t)address % nb_type_size(port->type) != 0)
        return NB_INVALID(
            "\"%s\": the address %p is misaligned for %s, which needs a multiple of %zu",
            port->name, address, nb_type_name(port->type), nb_type_size(port->type));
    return NB_OK;
}

nb_status nb_context_set_tensor_address(nb_context *context, const char *name,
                                        const void *address) {
    NB_REQUIRE(context);
    NB_REQUIRE(name);
    size_t index;
    NB_TRY(nb_engine_find_given_port(context->engine, name, &index));
    const nb_port *port = nb_port_at(context->engine->graph, index);
    if (port->decides_shape && !port->chooses_branch)
        return NB_INVALID(
            "input \"%s\" decides a shape, so it has no address; give its values with "
            "nb_context_set_input_values",
            name);
    NB_TRY(nb_context_check_alignment(context, index, address));
    context->sources[index] = (nb_output_source){0};
    context->addresses[index] = (void *)address;
    return NB_OK;
}

static nb_status check_scratch(nb_device *device, const void *memory) {
    if ((uintptr_t)memory % NB_MEMORY_ALIGNMENT != 0)
        return NB_INVALID("the address %p is not a multiple of %d", memory, NB_MEMORY_ALIGNMENT);
    if (device->backend->uses_host_memory)
        return NB_OK;
    int previous;
    NB_TRY(nb_device_enter(device, &previous));
    nb_status status = device->backend->check_address(device, memory);
    nb_device_leave(device, previous);
    return status;
}

nb_status nb_context_set_device_memory(nb_context *context, void *memory, size_t size) {
    NB_REQUIRE(context);
    if (context->owns_memory)
        return NB_INVALID(
            "the context has scratch memory of its own; create it with `user_memory`");
    nb_status status = memory && memory != context->memory
                           ? check_scratch(context->engine->device, memory)
                           : NB_OK;
    if (status != NB_OK) {
        nb_prefix_error("the scratch memory");
        return status;
    }
    context->memory = memory;
    context->memory_size = memory ? size : 0;
    return NB_OK;
}

/* ---- Before a run ---- */

nb_status nb_context_check_device_address(const nb_context *context, size_t index) {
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

static bool overlap(uintptr_t a, size_t a_size, uintptr_t b, size_t b_size) {
    return a && a_size && b && b_size && a < b + b_size && b < a + a_size;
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
        uintptr_t others = (uintptr_t)context->addresses[other];
        if (!overlap(start, bytes[index], others, bytes[other]))
            continue;
        bool updates = nb_engine_updated_input(context->engine, index) == nb_port_at(graph, other);
        if (!updates || start != others)
            return NB_INVALID("output \"%s\" overlaps \"%s\"; give it %smemory of its own", name,
                              nb_port_at(graph, other)->name,
                              updates ? "the very same address, or " : "");
    }
    if (overlap(start, bytes[index], (uintptr_t)context->memory,
                nb_engine_profile_memory_size(context->engine, (int32_t)context->profile)))
        return NB_INVALID("%s \"%s\" overlaps the scratch memory", kind, name);
    return on_device ? nb_context_check_device_address(context, index) : NB_OK;
}

nb_status nb_context_check_addresses(const nb_context *context, bool on_device) {
    for (size_t i = 0; i < nb_port_count(context->engine->graph); i++) {
        if (nb_context_allocates_late(context, i))
            continue;
        if (nb_context_is_unbounded(context, i))
            return NB_INVALID("output \"%s\" has no bound, so no address is sure to have room for "
                              "it; call nb_context_set_output_allocator",
                              nb_port_at(context->engine->graph, i)->name);
        if (context->current->bytes[i])
            NB_TRY(check_address(context, i, on_device));
    }
    return NB_OK;
}
