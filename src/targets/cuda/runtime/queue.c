/* Runs, in order, on whichever stream the caller gives. */
#include "targets/cuda/runtime/recording.h"
#include <math.h>

struct nb_queue {
    const nb_cuda_device *device;
    cudaStream_t stream; /* for recording, timing, and runs with host buffers */
    /* Recorded after every run, since the caller may destroy a stream before the next one. */
    cudaEvent_t last_run;
    unsigned long long last_stream; /* its identifier: a handle can be used again */
    bool has_run, keeps_launches;
    cudaEvent_t probe; /* for nb_cuda_check_stream */
    cudaEvent_t start, stop;
};

nb_status nb_cuda_create_queue(nb_device *device, nb_queue **queue) {
    nb_queue *made = *queue = NB_NEW(nb_queue, 1);
    if (!made)
        return NB_ERROR_OUT_OF_MEMORY;
    made->device = (const nb_cuda_device *)device;
    NB_TRY(NB_CUDA(cudaStreamCreateWithFlags, &made->stream, cudaStreamNonBlocking));
    NB_TRY(NB_CUDA(cudaEventCreateWithFlags, &made->probe, cudaEventDisableTiming));
    return NB_CUDA(cudaEventCreateWithFlags, &made->last_run, cudaEventDisableTiming);
}

nb_status nb_cuda_wait(nb_queue *queue) {
    if (queue->has_run)
        NB_TRY(NB_CUDA(cudaEventSynchronize, queue->last_run));
    return NB_CUDA(cudaStreamSynchronize, queue->stream);
}

void nb_cuda_destroy_queue(nb_queue *queue) {
    if (queue->has_run)
        cudaEventSynchronize(queue->last_run);
    if (queue->stream) {
        cudaStreamSynchronize(queue->stream);
        cudaStreamDestroy(queue->stream);
    }
    cudaEvent_t events[] = {queue->last_run, queue->probe, queue->start, queue->stop};
    for (size_t i = 0; i < NB_COUNT(events); i++)
        if (events[i])
            cudaEventDestroy(events[i]);
    nb_free(queue);
}

nb_stream nb_cuda_own_stream(nb_queue *queue) {
    return queue->stream;
}

void nb_cuda_keep_launches(nb_queue *queue, bool keeps) {
    queue->keeps_launches = keeps;
}

static nb_status record_run(nb_queue *queue, nb_enqueuer enqueue, void *state,
                            nb_recording **recording, bool *is_current) {
    nb_recorded_run run = {enqueue, state, queue->stream, 1, queue->keeps_launches};
    return nb_cuda_record_run(&run, recording, is_current);
}

nb_status nb_cuda_record(nb_queue *queue, nb_enqueuer enqueue, void *state,
                         nb_recording **recording, bool *is_current) {
    if (*is_current)
        return NB_OK;
    NB_TRY(record_run(queue, enqueue, state, recording, is_current));
    if (!*is_current)
        return NB_OK;
    NB_TRY(nb_cuda_upload(*recording, queue->stream));
    return NB_CUDA(cudaStreamSynchronize, queue->stream);
}

static nb_status change_stream(const nb_queue *queue, nb_stream stream) {
    NB_TRY(nb_cuda_check_stream(queue->device, stream, queue->probe));
    return queue->has_run ? NB_CUDA(cudaStreamWaitEvent, stream, queue->last_run, 0) : NB_OK;
}

/* A run that fails part of the way still comes before the next. */
static nb_status run_in_order(nb_queue *queue, nb_enqueuer enqueue, void *state, nb_stream stream) {
    unsigned long long identifier;
    NB_TRY(NB_CUDA(cudaStreamGetId, stream, &identifier));
    if (!queue->has_run || identifier != queue->last_stream)
        NB_TRY(change_stream(queue, stream));
    nb_status status = enqueue(state, stream);
    cudaError_t recorded = cudaEventRecord(queue->last_run, stream);
    if (recorded == cudaSuccess) {
        queue->has_run = true;
        queue->last_stream = identifier;
    }
    return status == NB_OK ? nb_cuda_check(recorded, "cudaEventRecord") : status;
}

nb_status nb_cuda_is_captured(nb_stream stream, bool *is_captured) {
    enum cudaStreamCaptureStatus capture;
    NB_TRY(NB_CUDA(cudaStreamIsCapturing, stream, &capture));
    *is_captured = capture != cudaStreamCaptureStatusNone;
    return NB_OK;
}

nb_status nb_cuda_submit(nb_queue *queue, nb_enqueuer enqueue, void *state,
                         nb_recording **recording, bool *is_current, nb_stream stream) {
    bool is_captured;
    NB_TRY(nb_cuda_is_captured(stream, &is_captured));
    if (is_captured) /* launching a graph would invalidate the capture */
        return enqueue(state, stream);
    if (recording && !*is_current)
        NB_TRY(record_run(queue, enqueue, state, recording, is_current));
    return recording && *is_current ? run_in_order(queue, nb_cuda_replay, *recording, stream)
                                    : run_in_order(queue, enqueue, state, stream);
}

nb_status nb_cuda_submit_stepwise(nb_queue *queue, nb_enqueuer enqueue, void *state,
                                  nb_stream stream) {
    bool is_captured;
    NB_TRY(nb_cuda_is_captured(stream, &is_captured));
    if (is_captured)
        return NB_FAIL_WITH(
            NB_ERROR_UNSUPPORTED, NB_DETAIL_CAPTURE_REFUSED,
            "the stream is being captured, but this run has to wait for the GPU, since "
            "data decides a shape or what runs next, or its steps are watched; run it "
            "outside the capture");
    return run_in_order(queue, enqueue, state, stream);
}

nb_status nb_cuda_record_event(nb_event event, nb_stream stream) {
    bool is_captured;
    NB_TRY(nb_cuda_is_captured(stream, &is_captured));
    return NB_CUDA(cudaEventRecordWithFlags, event, stream,
                   is_captured ? cudaEventRecordExternal : cudaEventRecordDefault);
}

nb_status nb_cuda_read(void *to, const void *from, size_t size, nb_stream stream) {
    NB_TRY(NB_CUDA(cudaMemcpyAsync, to, from, size, cudaMemcpyDeviceToHost, stream));
    return NB_CUDA(cudaStreamSynchronize, stream);
}

/* ---- Timing ---- */

static nb_status time_once(nb_queue *queue, nb_enqueuer enqueue, void *state,
                           double *microseconds) {
    float milliseconds;
    NB_TRY(NB_CUDA(cudaEventRecord, queue->start, queue->stream));
    NB_TRY(enqueue(state, queue->stream));
    NB_TRY(NB_CUDA(cudaEventRecord, queue->stop, queue->stream));
    NB_TRY(NB_CUDA(cudaEventSynchronize, queue->stop));
    NB_TRY(NB_CUDA(cudaEventElapsedTime, &milliseconds, queue->start, queue->stop));
    *microseconds = fmax(1e3 * milliseconds, 1e-3);
    return NB_OK;
}

nb_status nb_cuda_time(nb_queue *queue, nb_enqueuer enqueue, void *state, double to_beat,
                       double *microseconds) {
    /* One call on a stream takes up to this much longer than one among many in a graph. */
    const double overhead = 60, sample = 600, too_long = 2000;
    enum { MOST_REPEATS = 20, ROUNDS = 3, ATTEMPTS = 8 };
    if (!queue->start)
        NB_TRY(NB_CUDA(cudaEventCreateWithFlags, &queue->start, cudaEventDefault));
    if (!queue->stop)
        NB_TRY(NB_CUDA(cudaEventCreateWithFlags, &queue->stop, cudaEventDefault));
    NB_TRY(time_once(queue, enqueue, state, microseconds));
    if (*microseconds > 2 * to_beat + overhead || *microseconds > too_long)
        return NB_OK;
    int repeats = (int)fmin(MOST_REPEATS, ceil(sample / fmin(*microseconds, to_beat)));
    nb_recorded_run run = {enqueue, state, queue->stream, repeats, false};
    nb_recording *graph = NULL;
    bool is_recorded = false;
    nb_status status = NB_OK;
    for (int attempt = 0; status == NB_OK && !is_recorded && attempt < ATTEMPTS; attempt++)
        status = nb_cuda_record_run(&run, &graph, &is_recorded);
    *microseconds = is_recorded ? INFINITY : *microseconds;
    for (int round = 0; status == NB_OK && is_recorded && round < ROUNDS; round++) {
        double total = INFINITY;
        status =
            nb_cuda_replay(graph, queue->stream); /* keeps the GPU busy while the host enqueues */
        if (status == NB_OK)
            status = time_once(queue, nb_cuda_replay, graph, &total);
        *microseconds = fmin(*microseconds, total / repeats);
    }
    nb_cuda_destroy_recording(graph);
    return status;
}
