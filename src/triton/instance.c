#include "triton/instance.h"
#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

uint64_t triton_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* ---- Contexts ---- */

static void *provide_output(void *buffer, const char *name, size_t size) {
    (void)name;
    triton_drop(triton_buffer_reset(buffer, size));
    return ((triton_buffer *)buffer)->memory;
}

static server_error *make_context(triton_instance *instance, triton_context *context) {
    const triton_ports *ports = &instance->model->ports;
    TRITON_TRY(triton_context_create(instance->model, instance->engine, true, context));
    TRITON_TRY_NB(nb_context_set_device_memory(context->handle, instance->scratch.memory,
                                               instance->scratch.size));
    for (int i = ports->input_count; i < ports->count; i++)
        TRITON_TRY_NB(nb_context_set_output_allocator(context->handle, ports->items[i].info.name,
                                                      provide_output, &instance->buffers[i]));
    return NULL;
}

server_error *triton_instance_add_slot(triton_instance *instance) {
    triton_slot *slot = calloc(1, sizeof *slot);
    if (!slot)
        return TRITON_OUT_OF_MEMORY;
    server_error *error = make_context(instance, &slot->context);
    if (error) {
        nb_context_destroy(slot->context.handle);
        free(slot);
        return error;
    }
    slot->next = instance->slots;
    instance->slots = slot;
    return NULL;
}

/* ---- The instance ---- */

static server_error *read_profiles(triton_instance *instance) {
    uint32_t named;
    int32_t count = nb_engine_profile_count(instance->engine);
    TRITON_TRY(TRITONBACKEND_ModelInstanceProfileCount(instance->handle, &named));
    if (named && !(instance->allowed = calloc((size_t)count, sizeof *instance->allowed)))
        return TRITON_OUT_OF_MEMORY;
    for (uint32_t i = 0; i < named; i++) {
        const char *name;
        int64_t profile;
        TRITON_TRY(TRITONBACKEND_ModelInstanceProfileName(instance->handle, i, &name));
        TRITON_TRY(triton_read_count("an instance group's profile", name, count - 1, &profile));
        instance->allowed[profile] = true;
    }
    return NULL;
}

/* A CUDA graph holds its tensors' addresses, so these have room for any request from the start. */
static server_error *reserve_most(triton_instance *instance, int index) {
    const triton_port *port = &instance->model->ports.items[index];
    int64_t most = 0, rows = instance->model->max_rows;
    bool has_rows = rows && !port->is_ragged && port->source < 0 && port->info.shape.rank > 0;
    for (int32_t i = 0; i < nb_engine_profile_count(instance->engine); i++) {
        nb_dims max;
        TRITON_TRY_NB(
            nb_engine_get_profile_shape(instance->engine, i, port->info.name, NULL, NULL, &max));
        if (has_rows && max.d[0] > rows)
            max.d[0] = rows;
        if ((!instance->allowed || instance->allowed[i]) && nb_dims_volume(max) > most)
            most = nb_dims_volume(max);
    }
    size_t size = nb_type_bytes(port->info.type, (size_t)most);
    server_error *cause = triton_buffer_reset(&instance->buffers[index], size);
    if (!cause)
        return NULL;
    server_error *error = triton_fail(
        SERVER_INTERNAL,
        "\"%s\" needs up to %zu bytes: %s; lower max_batch_size, or build with a smaller maximum",
        port->info.name, size, TRITONSERVER_ErrorMessage(cause));
    TRITONSERVER_ErrorDelete(cause);
    return error;
}

static server_error *allocate(triton_instance *instance) {
    const triton_ports *ports = &instance->model->ports;
    instance->buffers = calloc((size_t)ports->count, sizeof *instance->buffers);
    instance->feeds = calloc((size_t)ports->count, sizeof *instance->feeds);
    if (!instance->buffers || !instance->feeds)
        return TRITON_OUT_OF_MEMORY;
    for (int i = 0; i < ports->count; i++) {
        const triton_port *port = &ports->items[i];
        instance->buffers[i].device = &instance->device;
        if (port->value_count &&
            !(instance->feeds[i].values = calloc(port->value_count, sizeof(int64_t))))
            return TRITON_OUT_OF_MEMORY;
        if (instance->device.stream && !port->value_count && !port->info.depends_on_data)
            TRITON_TRY(reserve_most(instance, i));
    }
    instance->scratch.device = &instance->device;
    return triton_buffer_reset(&instance->scratch, nb_engine_context_memory_size(instance->engine));
}

static server_error *initialize(triton_instance *instance) {
    server_kind kind;
    int32_t gpu;
    TRITON_TRY(TRITONBACKEND_ModelInstanceName(instance->handle, &instance->name));
    TRITON_TRY(TRITONBACKEND_ModelInstanceKind(instance->handle, &kind));
    TRITON_TRY(TRITONBACKEND_ModelInstanceDeviceId(instance->handle, &gpu));
    TRITON_TRY(triton_model_engine(instance->model, kind, gpu, &instance->engine));
    TRITON_TRY(read_profiles(instance));
    TRITON_TRY(triton_device_open(instance->engine, &instance->device));
    TRITON_TRY(allocate(instance));
    TRITON_TRY(triton_instance_add_slot(instance));
    if (instance->device.stream)
        triton_log(SERVER_INFO, "%s runs on GPU %d", instance->name, instance->device.gpu);
    else
        triton_log(SERVER_INFO, "%s runs on the CPU", instance->name);
    return NULL;
}

server_error *triton_instance_create(server_instance *handle, triton_model *model,
                                     triton_instance **instance) {
    triton_instance *made = malloc(sizeof *made);
    if (!made)
        return TRITON_OUT_OF_MEMORY;
    *made = (triton_instance){.handle = handle, .model = model};
    server_error *error = initialize(made);
    if (error)
        triton_instance_destroy(made);
    *instance = error ? NULL : made;
    return error;
}

static void log_counts(const triton_instance *instance) {
    uint64_t evictions = 0;
    for (const triton_slot *slot = instance->slots; slot; slot = slot->next) {
        nb_cache_counts counts;
        if (nb_context_get_cache_counts(slot->context.handle, &counts) == NB_OK)
            evictions += counts.shape_evictions;
    }
    triton_log(SERVER_INFO,
               "%s has served %" PRIu64 " requests in %" PRIu64 " runs, and evicted %" PRIu64
               " cached shapes",
               instance->name, instance->requests, instance->runs, evictions);
}

void triton_instance_destroy(triton_instance *instance) {
    if (!instance)
        return;
    triton_drop(triton_device_enter(&instance->device));
    if (instance->slots)
        log_counts(instance);
    while (instance->slots) {
        triton_slot *slot = instance->slots;
        instance->slots = slot->next;
        nb_context_destroy(slot->context.handle);
        free(slot->sequence);
        free(slot);
    }
    while (instance->false_starts) {
        triton_false_start *entry = instance->false_starts;
        instance->false_starts = entry->next;
        free(entry);
    }
    for (int i = 0; instance->buffers && instance->feeds && i < instance->model->ports.count; i++) {
        triton_buffer_release(&instance->buffers[i]);
        free(instance->feeds[i].values);
    }
    triton_buffer_release(&instance->scratch);
    triton_device_close(&instance->device);
    free(instance->buffers);
    free(instance->feeds);
    free(instance->allowed);
    free(instance);
}
