/* Running a job over and over on several streams at once, and timing each stage of each run. */
#ifndef CLI_STREAMS_H
#define CLI_STREAMS_H

#include "cli/job/job.h"

typedef struct trt_pace {
    double warm_up, duration, pause; /* in seconds */
    int32_t iterations, streams;
    bool transfers, is_serial, blocks, has_threads, is_endless;
} trt_pace;

typedef enum trt_stage { TRT_ENQUEUE, TRT_H2D, TRT_COMPUTE, TRT_D2H, TRT_STAGES } trt_stage;

/* One run, in milliseconds from the end of the warm-up. */
typedef struct trt_query {
    double start[TRT_STAGES], length[TRT_STAGES];
} trt_query;

static inline double trt_latency(const trt_query *query) {
    return query->length[TRT_H2D] + query->length[TRT_COMPUTE] + query->length[TRT_D2H];
}

typedef struct trt_trace {
    trt_query *queries; /* in the order in which their computing began */
    size_t count, warm_up_count;
    double seconds, warm_up_seconds;
} trt_trace;

/* Times a job that is bound, and calls `report`. The job's buffers then hold the outputs of the
 * last run, and its context still has addresses in the target's memory. */
cli_status trt_time_streams(cli_job *job, const trt_pace *pace,
                            cli_status (*report)(const cli_job *job, const trt_trace *trace));

/* ---- What a target provides ---- */

/* A slot has buffers of its own, so that one run's copies overlap the next one's computing. */
enum { TRT_MOST_SLOTS = 2 };

typedef struct trt_stream {
    const cli_job *job;
    const trt_pace *pace;
    nb_context *context;
    void *state; /* the target's */
    int slot_count;
    double origin; /* of the times, on cli_now's clock */
    size_t enqueued, finished;
    trt_query *queries;
    size_t capacity;
} trt_stream;

typedef struct trt_target {
    cli_status (*create)(trt_stream *stream);  /* sets `state` and `slot_count` */
    void (*destroy)(trt_stream *stream);       /* is called after a failure too */
    cli_status (*restart)(trt_stream *stream); /* on the thread that is about to enqueue */
    cli_status (*enqueue)(trt_stream *stream, int slot, trt_query *query);
    cli_status (*finish)(trt_stream *stream, int slot, trt_query *query);
    /* Copies an output of a slot's finished run to the host. */
    cli_status (*fetch)(trt_stream *stream, int slot, int32_t index, void *to);
} trt_target;

extern const trt_target trt_cpu, trt_cuda;

/* Milliseconds since the stream's origin. */
double trt_stream_clock(const trt_stream *stream);

/* The bytes that an input has, or that the latest run gave an output; 0 if it has no buffer. */
size_t trt_stream_bytes(const trt_stream *stream, int32_t index);

#endif
