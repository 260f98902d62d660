/* Streams and events. Work runs as late as CUDA allows: when something waits for it. */
#include "runtime.h"
#include <stdlib.h>
#include <string.h>
#include <time.h>

struct CUevent_st {
    runtime_object object;
    bool timed, captured;
    cudaStream_t stream; /* of the latest record, if any */
    uint64_t position;
    double milliseconds;
};

cudaStream_t stream_newest;

static cudaStream_t legacy_streams[DEVICE_LIMIT];
static _Thread_local cudaStream_t thread_streams[DEVICE_LIMIT];
static double busy_milliseconds; /* the device's clock, which runs only while kernels do */

void work_list_append(work_list *list, const work *item) {
    work *copy = runtime_copy(item, sizeof *item);
    copy->bytes = item->bytes ? runtime_copy(item->bytes, item->size) : NULL;
    copy->next = NULL;
    *(list->first ? &list->last->next : &list->first) = copy;
    list->last = copy;
}

static void drop_first(work_list *list) {
    work *first = list->first;
    list->first = first->next;
    free(first->bytes);
    free(first);
}

void work_list_clear(work_list *list) {
    while (list->first)
        drop_first(list);
}

static double thread_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

static void run_kernel(const work *item) {
    double start = thread_milliseconds();
    block_run_grid(&item->launch, item->bytes);
    /* The clock may be coarse, and no launch is free. */
    busy_milliseconds += thread_milliseconds() - start + 0.1;
    runtime_counts.launches++;
}

static void run_until(cudaStream_t stream, uint64_t position) {
    while (stream->done < position) {
        const work *item = stream->pending.first;
        switch (item->kind) {
        case WORK_KERNEL: run_kernel(item); break;
        case WORK_COPY: memcpy(item->to, item->bytes ? item->bytes : item->from, item->size); break;
        case WORK_FILL: memset(item->to, item->fill, item->size); break;
        case WORK_WAIT: run_until(item->stream, item->position); break;
        case WORK_RECORD: item->event->milliseconds = busy_milliseconds; break;
        }
        drop_first(&stream->pending);
        stream->done++;
    }
}

/* Newest first, which is the order that a missing dependency is least likely to survive. */
void stream_finish_all(void) {
    runtime_counts.waits++;
    for (cudaStream_t stream = stream_newest; stream; stream = stream->older)
        run_until(stream, stream->enqueued);
}

static cudaStream_t create_stream(bool blocking) {
    cudaStream_t stream = runtime_create_object(sizeof *stream);
    stream->id = stream_newest ? stream_newest->id + 1 : 1;
    stream->blocking = blocking;
    stream->older = stream_newest;
    stream_newest = stream;
    return stream;
}

cudaStream_t stream_resolve(cudaStream_t handle) {
    if (handle && handle != cudaStreamLegacy && handle != cudaStreamPerThread) {
        runtime_check_object(&handle->object, "stream");
        return handle;
    }
    bool per_thread = handle == cudaStreamPerThread;
    cudaStream_t *slot = &(per_thread ? thread_streams : legacy_streams)[runtime_device];
    if (!*slot) {
        *slot = create_stream(per_thread);
        runtime_counts.live_objects--; /* nobody has to destroy it */
    }
    return *slot;
}

static void push(cudaStream_t stream, const work *item) {
    work_list_append(&stream->pending, item);
    stream->enqueued++;
}

static void push_wait(cudaStream_t stream, cudaStream_t other, uint64_t position) {
    if (other && other->done < position)
        push(stream, &(work){.kind = WORK_WAIT, .stream = other, .position = position});
}

static cudaError_t take_turns_with_legacy(cudaStream_t stream) {
    cudaStream_t legacy = legacy_streams[stream->object.device];
    if (stream->blocking && legacy)
        push_wait(stream, legacy, legacy->enqueued);
    if (stream != legacy)
        return cudaSuccess;
    for (cudaStream_t other = stream_newest; other; other = other->older) {
        if (!other->blocking || other->object.device != stream->object.device)
            continue;
        if (other->capture) {
            other->capture->invalidated = true;
            return runtime_refuse(cudaErrorStreamCaptureImplicit,
                                  "the legacy stream would wait for one that is capturing");
        }
        push_wait(stream, other, other->enqueued);
    }
    return cudaSuccess;
}

cudaError_t stream_enqueue(cudaStream_t stream, const work *item) {
    if (stream->capture) {
        if (stream->capture->invalidated)
            return runtime_refuse(cudaErrorStreamCaptureInvalidated, NULL);
        work_list_append(&stream->capture->works, item);
        return cudaSuccess;
    }
    RUNTIME_TRY(take_turns_with_legacy(stream));
    push(stream, item);
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned int flags) {
    LOCKED();
    *pStream = create_stream(!(flags & cudaStreamNonBlocking));
    return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t *pStream) {
    return cudaStreamCreateWithFlags(pStream, cudaStreamDefault);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    LOCKED();
    runtime_destroy_object((runtime_object *)stream, "stream");
    return cudaSuccess;
}

cudaError_t cudaStreamGetId(cudaStream_t hStream, unsigned long long *streamId) {
    LOCKED();
    *streamId = stream_resolve(hStream)->id;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    LOCKED();
    stream = stream_resolve(stream);
    RUNTIME_TRY(capture_forbid(stream, "waiting for a stream that is capturing"));
    RUNTIME_TRY(capture_forbid_unsafe("waiting for a stream during a capture"));
    RUNTIME_TRY(take_turns_with_legacy(stream));
    runtime_counts.waits++;
    run_until(stream, stream->enqueued);
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize(void) {
    LOCKED();
    for (cudaStream_t stream = stream_newest; stream; stream = stream->older)
        RUNTIME_TRY(capture_forbid(stream, "waiting for the device during a capture"));
    stream_finish_all();
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned int flags) {
    LOCKED();
    *event = runtime_create_object(sizeof **event);
    (*event)->timed = !(flags & cudaEventDisableTiming);
    return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *event) {
    return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    LOCKED();
    runtime_destroy_object((runtime_object *)event, "event");
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    LOCKED();
    runtime_check_object((runtime_object *)event, "event");
    stream = stream_resolve(stream);
    if (stream->object.device != event->object.device)
        return runtime_refuse(cudaErrorInvalidResourceHandle, "an event of another device");
    event->captured = stream->capture != NULL;
    if (!event->captured)
        RUNTIME_TRY(stream_enqueue(stream, &(work){.kind = WORK_RECORD, .event = event}));
    event->stream = stream;
    event->position = stream->enqueued;
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int flags) {
    LOCKED();
    runtime_check_object((runtime_object *)event, "event");
    stream = stream_resolve(stream);
    if (flags)
        runtime_fault("external waits are not emulated");
    if (event->captured) {
        stream_capture *capture = event->stream->capture;
        if (!capture || (stream->capture && stream->capture != capture))
            return runtime_refuse(cudaErrorInvalidValue, "an event of another capture");
        stream->capture = capture;
    } else if (stream->capture && event->stream) {
        stream->capture->invalidated = true;
        return runtime_refuse(cudaErrorStreamCaptureIsolation, "a capture waits for outside work");
    } else {
        push_wait(stream, event->stream, event->position);
    }
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    LOCKED();
    runtime_check_object((runtime_object *)event, "event");
    if (event->captured)
        return runtime_refuse(cudaErrorCapturedEvent, "waiting for a captured event");
    RUNTIME_TRY(capture_forbid_unsafe("waiting for an event during a capture"));
    runtime_counts.waits++;
    if (event->stream)
        run_until(event->stream, event->position);
    return cudaSuccess;
}

static cudaError_t check_timed(cudaEvent_t event) {
    runtime_check_object((runtime_object *)event, "event");
    if (!event->timed || !event->stream || event->captured)
        return runtime_refuse(cudaErrorInvalidResourceHandle, "an event has no time");
    if (event->stream->done < event->position)
        return runtime_refuse(cudaErrorNotReady, "an event has not been waited for");
    return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
    LOCKED();
    RUNTIME_TRY(check_timed(start));
    RUNTIME_TRY(check_timed(end));
    *ms = (float)(end->milliseconds - start->milliseconds);
    return cudaSuccess;
}
