/* Streams and events. Work runs as late as CUDA allows: when something waits for it.
 *
 * Events tell a made-up time, in which work starts as early as its dependencies allow, and streams
 * never slow one another. The host's calls take none of it, but for those that wait. */
#include "libraries.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* About as much slower than a real bus as emulated kernels are than real ones. */
enum { BUS_BYTES_A_MILLISECOND = 25 };

struct CUevent_st {
    runtime_object object;
    bool timed, captured;
    cudaStream_t stream; /* of the latest record, if any */
    uint64_t position;
};

cudaStream_t stream_newest;

static cudaStream_t legacy_streams[DEVICE_LIMIT];
static _Thread_local cudaStream_t thread_streams[DEVICE_LIMIT];
static double host_time; /* in milliseconds, as all times are */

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

/* The clock may be coarse, and no launch is free. */
static double end_launch(double start) {
    runtime_counts.launches++;
    return thread_milliseconds() - start + 0.1;
}

/* What runs early of later kernels counts as its time. No event can lie between them. */
static double run_kernel(work *item, uint64_t followers) {
    emulator_alteration alteration = kernel_alteration(item->launch.code->text);
    double start = thread_milliseconds();
    bool is_traced = trace_begin();
    if (alteration.conduct != EMULATOR_WRITES_NOTHING || item->grid)
        grid_run(item, is_traced ? 0 : followers);
    dim3 grid = item->launch.grid, block = item->launch.block;
    trace_end((emulator_launch){.name = item->launch.code->name,
                                .blocks = (int64_t)grid.x * grid.y * grid.z,
                                .threads = (int64_t)block.x * block.y * block.z});
    return end_launch(start) + alteration.milliseconds;
}

static double run_library_call(const work *item) {
    double start = thread_milliseconds();
    trace_begin();
    item->run(item->bytes);
    trace_end((emulator_launch){.name = item->library == EMULATOR_CUDNN ? "cudnn" : "cublaslt"});
    runtime_counts.library_calls[item->library]++;
    return end_launch(start) + item->extra_milliseconds;
}

static double time_at(cudaStream_t stream, uint64_t position) {
    return position ? stream->finish_times[position - 1] : 0;
}

static void finish_first(cudaStream_t stream, double time) {
    if ((stream->done & (stream->done + 1)) == 0) { /* it grows at powers of two */
        stream->finish_times = realloc(stream->finish_times, 2 * (stream->done + 1) * sizeof time);
        if (!stream->finish_times)
            runtime_fault("out of host memory");
        runtime_counts.history_bytes +=
            (int64_t)((stream->done ? stream->done + 1 : 2) * sizeof time);
    }
    stream->finish_times[stream->done++] = time;
    drop_first(&stream->pending);
}

/* Returns the time at which the stream reaches `position`. */
static double run_until(cudaStream_t stream, uint64_t position) {
    while (stream->done < position) {
        work *item = stream->pending.first;
        double time = fmax(time_at(stream, stream->done), item->enqueued_at);
        switch (item->kind) {
        case WORK_KERNEL: time += run_kernel(item, position - stream->done - 1); break;
        case WORK_LIBRARY: time += run_library_call(item); break;
        case WORK_COPY: memcpy(item->to, item->bytes ? item->bytes : item->from, item->size); break;
        case WORK_FILL: memset(item->to, item->fill, item->size); break;
        case WORK_CALL: item->call(item->to); break;
        case WORK_WAIT: time = fmax(time, run_until(item->stream, item->position)); break;
        case WORK_RECORD: break;
        }
        if (item->crosses_bus)
            time += (double)item->size / BUS_BYTES_A_MILLISECOND;
        finish_first(stream, time);
    }
    return time_at(stream, position);
}

static void wait_until(cudaStream_t stream, uint64_t position) {
    host_time = fmax(host_time, run_until(stream, position));
}

/* Newest first, which is the order that a missing dependency is least likely to survive. */
void stream_finish_all(void) {
    runtime_counts.waits++;
    for (cudaStream_t stream = stream_newest; stream; stream = stream->older)
        wait_until(stream, stream->enqueued);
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
    stream->pending.last->enqueued_at = host_time;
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
    if (item->kind == WORK_RECORD) {
        runtime_check_object(&item->event->object, "event");
        item->event->captured = false;
        item->event->stream = stream;
        item->event->position = stream->enqueued;
    }
    return cudaSuccess;
}

cudaError_t library_enqueue(emulator_library library, cudaStream_t stream,
                            void (*run)(const void *bytes), const void *bytes, size_t size,
                            double milliseconds) {
    LOCKED();
    stream = stream_resolve(stream);
    if (stream->object.device != runtime_device)
        return runtime_refuse(cudaErrorInvalidResourceHandle, "a stream of another device");
    return stream_enqueue(stream, &(work){.kind = WORK_LIBRARY,
                                          .bytes = (void *)bytes,
                                          .size = size,
                                          .library = library,
                                          .run = run,
                                          .extra_milliseconds = milliseconds});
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

cudaError_t cudaStreamGetDevice(cudaStream_t hStream, int *device) {
    LOCKED();
    RUNTIME_TRY(runtime_require_driver(12080));
    hStream = stream_resolve(hStream);
    *device = hStream->object.device;
    return capture_forbid(hStream, "asking for the device of a stream that is capturing");
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t fn, void *userData) {
    LOCKED();
    return stream_enqueue(stream_resolve(stream),
                          &(work){.kind = WORK_CALL, .call = fn, .to = userData});
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    LOCKED();
    stream = stream_resolve(stream);
    RUNTIME_TRY(capture_forbid(stream, "waiting for a stream that is capturing"));
    RUNTIME_TRY(capture_forbid_unsafe("waiting for a stream during a capture"));
    RUNTIME_TRY(take_turns_with_legacy(stream));
    runtime_counts.waits++;
    wait_until(stream, stream->enqueued);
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

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned int flags) {
    LOCKED();
    runtime_check_object((runtime_object *)event, "event");
    stream = stream_resolve(stream);
    if (stream->object.device != event->object.device ||
        stream->object.is_foreign != event->object.is_foreign)
        return runtime_refuse(cudaErrorInvalidResourceHandle, "an event of another context");
    if (flags == cudaEventRecordExternal && !stream->capture)
        return runtime_refuse(cudaErrorIllegalState, "an external record outside a capture");
    if (!stream->capture || flags == cudaEventRecordExternal)
        return stream_enqueue(stream, &(work){.kind = WORK_RECORD, .event = event});
    event->captured = true;
    event->stream = stream;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    return cudaEventRecordWithFlags(event, stream, cudaEventRecordDefault);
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
        wait_until(event->stream, event->position);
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
    *ms = (float)(time_at(end->stream, end->position) - time_at(start->stream, start->position));
    return cudaSuccess;
}
