/* A stream on a GPU: a CUDA stream for each stage, with events between them. The host waits for a
 * slot's run before it uses the slot again, so no event has to guard the buffers. */
#include "cli/timing/streams.h"

#ifdef CLI_WITH_CUDA

#include "cli/timing/gpu.h"
#include <string.h>

typedef struct {
    void **device, **pinned; /* for each input and output */
    cudaEvent_t starts[TRT_STAGES], stops[TRT_STAGES];
} slot_state;

typedef struct {
    cudaStream_t stages[TRT_STAGES];
    slot_state slots[TRT_MOST_SLOTS];
    cudaEvent_t mark; /* a moment that is known on the host's clock too */
    double mark_time;
} gpu_state;

static cli_status create_buffers(const trt_stream *stream, slot_state *slot, int32_t index) {
    const gpu_state *gpu = stream->state;
    const nb_array *given = &stream->job->buffers[index];
    size_t size = nb_array_size(given);
    if (size == 0)
        return CLI_OK;
    CLI_CUDA(cudaMalloc(&slot->device[index], size));
    if (stream->pace->transfers) {
        CLI_CUDA(cudaMallocHost(&slot->pinned[index], size));
        memcpy(slot->pinned[index], given->data, size);
    } else if (stream->job->io[index].is_input) {
        CLI_CUDA(cudaMemcpyAsync(slot->device[index], given->data, size, cudaMemcpyHostToDevice,
                                 gpu->stages[TRT_COMPUTE]));
    }
    return CLI_OK;
}

static cli_status create(trt_stream *stream) {
    const cli_job *job = stream->job;
    gpu_state *gpu = stream->state = CLI_NEW(gpu_state, 1);
    unsigned flags = stream->pace->blocks ? cudaEventBlockingSync : cudaEventDefault;
    stream->slot_count = stream->pace->is_serial ? 1 : TRT_MOST_SLOTS;
    CLI_TRY(cli_enter_device(job->options->device));
    CLI_CUDA(cudaEventCreateWithFlags(&gpu->mark, cudaEventDefault));
    for (int stage = TRT_H2D; stage <= TRT_D2H; stage++)
        CLI_CUDA(cudaStreamCreateWithFlags(&gpu->stages[stage], cudaStreamNonBlocking));
    for (slot_state *slot = gpu->slots; slot < gpu->slots + stream->slot_count; slot++) {
        slot->device = CLI_NEW(void *, (size_t)job->io_count);
        slot->pinned = CLI_NEW(void *, (size_t)job->io_count);
        for (int stage = TRT_H2D; stage <= TRT_D2H; stage++) {
            CLI_CUDA(cudaEventCreateWithFlags(&slot->starts[stage], flags));
            CLI_CUDA(cudaEventCreateWithFlags(&slot->stops[stage], flags));
        }
        for (int32_t i = 0; i < job->io_count; i++)
            CLI_TRY(create_buffers(stream, slot, i));
    }
    return cli_check_cuda(cudaStreamSynchronize(gpu->stages[TRT_COMPUTE]));
}

static void destroy_event(cudaEvent_t event) {
    if (event)
        cudaEventDestroy(event);
}

static void destroy(trt_stream *stream) {
    gpu_state *gpu = stream->state;
    cudaDeviceSynchronize();
    for (slot_state *slot = gpu->slots; slot < gpu->slots + TRT_MOST_SLOTS; slot++) {
        for (int32_t i = 0; slot->device && i < stream->job->io_count; i++) {
            cudaFree(slot->device[i]);
            if (slot->pinned[i])
                cudaFreeHost(slot->pinned[i]);
        }
        for (int stage = TRT_H2D; stage <= TRT_D2H; stage++) {
            destroy_event(slot->starts[stage]);
            destroy_event(slot->stops[stage]);
        }
    }
    destroy_event(gpu->mark);
    for (int stage = TRT_H2D; stage <= TRT_D2H; stage++)
        if (gpu->stages[stage])
            cudaStreamDestroy(gpu->stages[stage]);
}

static cli_status restart(trt_stream *stream) {
    gpu_state *gpu = stream->state;
    CLI_TRY(cli_enter_device(stream->job->options->device));
    CLI_CUDA(cudaEventRecord(gpu->mark, gpu->stages[TRT_COMPUTE]));
    CLI_CUDA(cudaEventSynchronize(gpu->mark));
    gpu->mark_time = trt_stream_clock(stream);
    return CLI_OK;
}

static cli_status transfer(const trt_stream *stream, const slot_state *slot, trt_stage stage) {
    cudaStream_t queue = ((const gpu_state *)stream->state)->stages[stage];
    bool is_up = stage == TRT_H2D;
    if (!is_up)
        CLI_CUDA(cudaStreamWaitEvent(queue, slot->stops[TRT_COMPUTE], 0));
    CLI_CUDA(cudaEventRecord(slot->starts[stage], queue));
    for (int32_t i = 0; i < stream->job->io_count; i++) {
        size_t size = stream->job->io[i].is_input == is_up ? trt_stream_bytes(stream, i) : 0;
        if (size)
            CLI_CUDA(cudaMemcpyAsync(is_up ? slot->device[i] : slot->pinned[i],
                                     is_up ? slot->pinned[i] : slot->device[i], size,
                                     is_up ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost,
                                     queue));
    }
    return cli_check_cuda(cudaEventRecord(slot->stops[stage], queue));
}

static cli_status enqueue(trt_stream *stream, int number, trt_query *query) {
    const gpu_state *gpu = stream->state;
    const slot_state *slot = &gpu->slots[number];
    cudaStream_t compute = gpu->stages[TRT_COMPUTE];
    for (int32_t i = 0; i < stream->job->io_count; i++)
        if (slot->device[i])
            CLI_CALL(nb_context_set_tensor_address(stream->context, stream->job->io[i].name,
                                                   slot->device[i]));
    if (stream->pace->transfers) {
        CLI_TRY(transfer(stream, slot, TRT_H2D));
        CLI_CUDA(cudaStreamWaitEvent(compute, slot->stops[TRT_H2D], 0));
    }
    CLI_CUDA(cudaEventRecord(slot->starts[TRT_COMPUTE], compute));
    query->start[TRT_ENQUEUE] = trt_stream_clock(stream);
    CLI_CALL(nb_context_execute_async(stream->context, compute));
    query->length[TRT_ENQUEUE] = trt_stream_clock(stream) - query->start[TRT_ENQUEUE];
    CLI_CUDA(cudaEventRecord(slot->stops[TRT_COMPUTE], compute));
    return stream->pace->transfers ? transfer(stream, slot, TRT_D2H) : CLI_OK;
}

static cli_status finish(trt_stream *stream, int number, trt_query *query) {
    const gpu_state *gpu = stream->state;
    const slot_state *slot = &gpu->slots[number];
    int first = stream->pace->transfers ? TRT_H2D : TRT_COMPUTE;
    int last = stream->pace->transfers ? TRT_D2H : TRT_COMPUTE;
    CLI_CUDA(cudaEventSynchronize(slot->stops[last]));
    for (int stage = first; stage <= last; stage++) {
        float start, length;
        CLI_CUDA(cudaEventElapsedTime(&start, gpu->mark, slot->starts[stage]));
        CLI_CUDA(cudaEventElapsedTime(&length, slot->starts[stage], slot->stops[stage]));
        query->start[stage] = gpu->mark_time + start;
        query->length[stage] = length;
    }
    if (!stream->pace->transfers) {
        query->start[TRT_H2D] = query->start[TRT_COMPUTE];
        query->start[TRT_D2H] = query->start[TRT_COMPUTE] + query->length[TRT_COMPUTE];
    }
    return CLI_OK;
}

static cli_status fetch(trt_stream *stream, int number, int32_t index, void *to) {
    const slot_state *slot = &((const gpu_state *)stream->state)->slots[number];
    size_t size = trt_stream_bytes(stream, index);
    if (!stream->pace->transfers)
        return cli_check_cuda(cudaMemcpy(to, slot->device[index], size, cudaMemcpyDeviceToHost));
    memcpy(to, slot->pinned[index], size);
    return CLI_OK;
}

const trt_target trt_cuda = {create, destroy, restart, enqueue, finish, fetch};

#else

const trt_target trt_cuda = {0}; /* such a build has no CUDA engines */

#endif
