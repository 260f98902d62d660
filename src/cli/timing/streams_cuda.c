/* A stream on a GPU: a CUDA stream for each stage, with events between them. The host waits for a
 * slot's run before it uses the slot again, so no event has to guard the buffers. */
#include "cli/timing/streams.h"

#ifdef CLI_WITH_CUDA

#include "cli/timing/gpu.h"
#include <string.h>

typedef struct {
    void *device, *pinned;
    size_t size;
    bool transfers;
} buffer;

typedef struct {
    buffer *buffers; /* for each input and output; with no transfers, only slot 0's have memory */
    cudaEvent_t starts[CLI_STAGES], stops[CLI_STAGES];
} slot_state;

typedef struct {
    cudaStream_t stages[CLI_STAGES];
    slot_state slots[CLI_MOST_SLOTS];
    cudaEvent_t mark; /* a moment that is known on the host's clock too */
    double mark_time;
} gpu_state;

static void release(buffer *own) {
    cudaFree(own->device);
    if (own->pinned)
        cudaFreeHost(own->pinned);
    *own = (buffer){.transfers = own->transfers};
}

static cli_status reserve(buffer *own, size_t size) {
    if (size <= own->size)
        return CLI_OK;
    release(own);
    CLI_CUDA(cudaMalloc(&own->device, size));
    if (own->transfers)
        CLI_CUDA(cudaMallocHost(&own->pinned, size));
    own->size = size;
    return CLI_OK;
}

static void *allocate(void *user, const char *name, size_t size) {
    (void)name;
    return reserve(user, size) == CLI_OK ? ((buffer *)user)->device : NULL;
}

static cli_status create_buffers(const cli_stream *stream, slot_state *slot, int32_t index) {
    const gpu_state *gpu = stream->state;
    const nb_array *given = &stream->job->buffers[index];
    buffer *own = &slot->buffers[index];
    size_t size = nb_array_size(given);
    own->transfers = stream->pace->transfers;
    CLI_TRY(reserve(own, size));
    if (size && own->transfers)
        memcpy(own->pinned, given->data, size);
    else if (size && stream->job->io[index].is_input)
        CLI_CUDA(cudaMemcpyAsync(own->device, given->data, size, cudaMemcpyHostToDevice,
                                 gpu->stages[CLI_COMPUTE]));
    return CLI_OK;
}

static cli_status bind(const cli_stream *stream, const slot_state *slot) {
    for (int32_t i = 0; i < stream->job->io_count; i++) {
        const char *name = stream->job->io[i].name;
        if (stream->job->is_unbounded[i])
            CLI_CALL(nb_context_set_output_allocator(stream->context, name, allocate,
                                                     &slot->buffers[i]));
        else if (slot->buffers[i].device)
            CLI_CALL(nb_context_set_tensor_address(stream->context, name, slot->buffers[i].device));
    }
    return CLI_OK;
}

static cli_status create(cli_stream *stream) {
    const cli_job *job = stream->job;
    gpu_state *gpu = stream->state = CLI_NEW(gpu_state, 1);
    unsigned flags = stream->pace->blocks ? cudaEventBlockingSync : cudaEventDefault;
    stream->slot_count = stream->pace->depth;
    CLI_TRY(cli_enter_device(job->options->device));
    CLI_CUDA(cudaEventCreateWithFlags(&gpu->mark, cudaEventDefault));
    for (int stage = CLI_H2D; stage <= CLI_D2H; stage++)
        CLI_CUDA(cudaStreamCreateWithFlags(&gpu->stages[stage], cudaStreamNonBlocking));
    for (slot_state *slot = gpu->slots; slot < gpu->slots + stream->slot_count; slot++) {
        slot->buffers = CLI_NEW(buffer, (size_t)job->io_count);
        for (int stage = CLI_H2D; stage <= CLI_D2H; stage++) {
            CLI_CUDA(cudaEventCreateWithFlags(&slot->starts[stage], flags));
            CLI_CUDA(cudaEventCreateWithFlags(&slot->stops[stage], flags));
        }
        bool has_buffers = slot == gpu->slots || stream->pace->transfers;
        for (int32_t i = 0; has_buffers && i < job->io_count; i++)
            CLI_TRY(create_buffers(stream, slot, i));
    }
    CLI_TRY(bind(stream, gpu->slots));
    return cli_check_cuda(cudaStreamSynchronize(gpu->stages[CLI_COMPUTE]));
}

static void destroy_event(cudaEvent_t event) {
    if (event)
        cudaEventDestroy(event);
}

static void destroy(cli_stream *stream) {
    gpu_state *gpu = stream->state;
    cudaDeviceSynchronize();
    for (slot_state *slot = gpu->slots; slot < gpu->slots + CLI_MOST_SLOTS; slot++) {
        for (int32_t i = 0; slot->buffers && i < stream->job->io_count; i++)
            release(&slot->buffers[i]);
        for (int stage = CLI_H2D; stage <= CLI_D2H; stage++) {
            destroy_event(slot->starts[stage]);
            destroy_event(slot->stops[stage]);
        }
    }
    destroy_event(gpu->mark);
    for (int stage = CLI_H2D; stage <= CLI_D2H; stage++)
        if (gpu->stages[stage])
            cudaStreamDestroy(gpu->stages[stage]);
}

static cli_status restart(cli_stream *stream) {
    gpu_state *gpu = stream->state;
    CLI_TRY(cli_enter_device(stream->job->options->device));
    CLI_CUDA(cudaEventRecord(gpu->mark, gpu->stages[CLI_COMPUTE]));
    CLI_CUDA(cudaEventSynchronize(gpu->mark));
    gpu->mark_time = cli_stream_clock(stream);
    return CLI_OK;
}

static cli_status transfer(const cli_stream *stream, const slot_state *slot, cli_stage stage) {
    cudaStream_t queue = ((const gpu_state *)stream->state)->stages[stage];
    bool is_up = stage == CLI_H2D;
    if (!is_up)
        CLI_CUDA(cudaStreamWaitEvent(queue, slot->stops[CLI_COMPUTE], 0));
    CLI_CUDA(cudaEventRecord(slot->starts[stage], queue));
    for (int32_t i = 0; i < stream->job->io_count; i++) {
        size_t size = stream->job->io[i].is_input == is_up ? cli_stream_bytes(stream, i) : 0;
        if (size)
            CLI_CUDA(cudaMemcpyAsync(is_up ? slot->buffers[i].device : slot->buffers[i].pinned,
                                     is_up ? slot->buffers[i].pinned : slot->buffers[i].device,
                                     size, is_up ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost,
                                     queue));
    }
    return cli_check_cuda(cudaEventRecord(slot->stops[stage], queue));
}

static cli_status enqueue(cli_stream *stream, int number, cli_query *query) {
    const gpu_state *gpu = stream->state;
    const slot_state *slot = &gpu->slots[number];
    cudaStream_t compute = gpu->stages[CLI_COMPUTE];
    if (stream->pace->transfers) {
        CLI_TRY(bind(stream, slot));
        CLI_TRY(transfer(stream, slot, CLI_H2D));
        CLI_CUDA(cudaStreamWaitEvent(compute, slot->stops[CLI_H2D], 0));
    }
    CLI_CUDA(cudaEventRecord(slot->starts[CLI_COMPUTE], compute));
    query->start[CLI_ENQUEUE] = cli_stream_clock(stream);
    CLI_CALL(nb_context_execute_async(stream->context, compute));
    query->length[CLI_ENQUEUE] = cli_stream_clock(stream) - query->start[CLI_ENQUEUE];
    CLI_CUDA(cudaEventRecord(slot->stops[CLI_COMPUTE], compute));
    return stream->pace->transfers ? transfer(stream, slot, CLI_D2H) : CLI_OK;
}

static cli_status finish(cli_stream *stream, int number, cli_query *query) {
    const gpu_state *gpu = stream->state;
    const slot_state *slot = &gpu->slots[number];
    int first = stream->pace->transfers ? CLI_H2D : CLI_COMPUTE;
    int last = stream->pace->transfers ? CLI_D2H : CLI_COMPUTE;
    CLI_CUDA(cudaEventSynchronize(slot->stops[last]));
    for (int stage = first; stage <= last; stage++) {
        float start, length;
        CLI_CUDA(cudaEventElapsedTime(&start, gpu->mark, slot->starts[stage]));
        CLI_CUDA(cudaEventElapsedTime(&length, slot->starts[stage], slot->stops[stage]));
        query->start[stage] = gpu->mark_time + start;
        query->length[stage] = length;
    }
    if (!stream->pace->transfers) {
        query->start[CLI_H2D] = query->start[CLI_COMPUTE];
        query->start[CLI_D2H] = query->start[CLI_COMPUTE] + query->length[CLI_COMPUTE];
    }
    return CLI_OK;
}

static cli_status fetch(cli_stream *stream, int number, int32_t index, nb_array *to) {
    const slot_state *slots = ((const gpu_state *)stream->state)->slots;
    size_t size = cli_stream_bytes(stream, index);
    CLI_TRY(cli_stream_make_room(stream, index, to));
    if (!stream->pace->transfers)
        return cli_check_cuda(
            cudaMemcpy(to->data, slots[0].buffers[index].device, size, cudaMemcpyDeviceToHost));
    memcpy(to->data, slots[number].buffers[index].pinned, size);
    return CLI_OK;
}

const cli_stream_target cli_cuda_streams = {create, destroy, restart, enqueue, finish, fetch};

#else

const cli_stream_target cli_cuda_streams = {0}; /* such a build has no CUDA engines */

#endif
