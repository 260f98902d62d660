/* Running a batch of requests, so that each gets the answer that it would get alone. */
#include "triton/request.h"
#include <stdlib.h>

typedef struct {
    uint64_t start, run_start, run_end; /* the last two are 0 until then */
} timing;

static server_error *first_of(server_error *first, server_error *second) {
    if (first && second)
        TRITONSERVER_ErrorDelete(second);
    return first ? first : second;
}

static server_error *run(triton_group group, triton_context *context, timing *times) {
    triton_instance *instance = group.instance;
    TRITON_TRY(triton_device_enter(&instance->device));
    TRITON_TRY(triton_join_shapes(group));
    TRITON_TRY(triton_context_bind(context, instance->allowed, instance->feeds));
    TRITON_TRY(triton_join_inputs(group, context->handle));
    times->run_start = triton_now();
    instance->runs++;
    context->has_run = true;
    server_error *error =
        triton_check(nb_context_execute_async(context->handle, instance->device.stream));
    /* Even after a failure, or an index out of range would be held against the next run. */
    TRITON_TRY(first_of(error, triton_check(nb_context_synchronize(context->handle))));
    times->run_end = triton_now();
    return triton_split_outputs(group, context->handle);
}

/* Leaves nothing in flight, since the requests' memory and the buffers are free afterwards. */
static server_error *run_and_fill(triton_group group, triton_context *context, timing *times) {
    server_error *error = run(group, context, times);
    for (size_t i = 0; !error && i < group.count; i++)
        group.requests[i].failure = triton_request_fill(group.instance, &group.requests[i]);
    server_error *lost = triton_device_wait(&group.instance->device);
    for (size_t i = 0; !error && lost && i < group.count; i++)
        group.requests[i].failure =
            first_of(group.requests[i].failure,
                     triton_fail(SERVER_INTERNAL, "%s", TRITONSERVER_ErrorMessage(lost)));
    triton_drop(lost);
    return error;
}

static void finish(triton_group group, timing times) {
    server_instance *handle = group.instance->handle;
    uint64_t end = triton_now();
    if (times.run_end)
        triton_drop(TRITONBACKEND_ModelInstanceReportBatchStatistics(
            handle, (uint64_t)triton_group_rows(group), times.start, times.run_start, times.run_end,
            end));
    for (size_t i = 0; i < group.count; i++) {
        triton_request *request = &group.requests[i];
        triton_drop(TRITONBACKEND_ModelInstanceReportStatistics(
            handle, request->handle, !request->failure, times.start, times.run_start, times.run_end,
            end));
        group.instance->requests++;
        if (request->sequence)
            triton_sequence_note(group.instance, request->sequence, request->starts, request->ends,
                                 request->failure != NULL);
        triton_request_finish(request);
    }
}

/* A run that fails does not say whose fault that is, so each half runs again by itself. That also
 * serves a batch that no profile takes as a whole. */
static void serve(triton_group group) {
    timing times = {.start = triton_now()};
    server_error *error = group.requests[0].failure;
    if (!error)
        error = run_and_fill(group, &group.instance->slots->context, &times);
    if (error && group.count > 1) {
        size_t half = group.count / 2;
        TRITONSERVER_ErrorDelete(error);
        serve((triton_group){group.instance, group.requests, half});
        serve((triton_group){group.instance, group.requests + half, group.count - half});
        return;
    }
    if (error)
        group.requests[0].failure = error;
    finish(group, times);
}

/* A request for warming up is a sequence by itself. */
static void serve_with_state(triton_instance *instance, triton_request *request) {
    triton_group group = {instance, request, 1};
    timing times = {.start = triton_now()};
    bool is_alone = !request->sequence;
    triton_slot *slot = NULL;
    request->failure = first_of(request->failure,
                                triton_sequence_enter(instance, is_alone ? "" : request->sequence,
                                                      is_alone || request->starts, &slot));
    if (!request->failure) {
        server_error *error = run_and_fill(group, &slot->context, &times);
        request->failure = error ? error : request->failure;
        slot->is_spoiled = request->failure && times.run_start;
    }
    if (slot)
        triton_sequence_leave(slot, is_alone || request->ends);
    finish(group, times);
}

static void serve_all(triton_instance *instance, triton_request *requests, size_t count) {
    for (size_t first = 0, end; first < count; first = end) {
        end = first + 1;
        while (end < count &&
               triton_requests_can_join(instance->model, &requests[first], &requests[end]))
            end++;
        if (instance->model->has_state)
            serve_with_state(instance, &requests[first]);
        else
            serve((triton_group){instance, requests + first, end - first});
    }
}

server_error *triton_execute(triton_instance *instance, server_request **requests, size_t count) {
    size_t ports = (size_t)instance->model->ports.count, kept = 0;
    triton_request *all = calloc(count, sizeof *all);
    triton_tensor *tensors = calloc(count * ports, sizeof *tensors);
    server_error *error = all && tensors ? NULL : TRITON_OUT_OF_MEMORY;
    for (size_t i = 0; all && tensors && i < count; i++) {
        triton_request *request = &all[kept];
        *request = (triton_request){.handle = requests[i], .tensors = tensors + i * ports};
        request->failure = triton_request_read(instance->model, request);
        if (!request->failure && request->sequence && !request->starts)
            request->failure = triton_sequence_check(instance, request->sequence);
        if (request->is_filler)
            triton_request_finish(request);
        else
            kept++;
    }
    serve_all(instance, all, kept);
    free(tensors);
    free(all);
    return error;
}
