/* Running a job over and over on several streams at once, and timing each stage of each run.
 * `bench` and trtexec's mode differ only in their pace. */
#ifndef CLI_STREAMS_H
#define CLI_STREAMS_H

#include "cli/job/job.h"

typedef struct cli_pace {
    double warm_up, duration, pause; /* in seconds */
    int32_t iterations, streams;
    int32_t depth; /* the runs that a GPU's stream may have under way, up to CLI_MOST_SLOTS */
    bool drains;   /* at that depth the host waits for all of them, and not only for the oldest */
    bool transfers, blocks, has_threads, is_endless;
} cli_pace;

typedef enum cli_stage { CLI_ENQUEUE, CLI_H2D, CLI_COMPUTE, CLI_D2H, CLI_STAGES } cli_stage;

/* One run, in milliseconds from the end of the warm-up. */
typedef struct cli_query {
    double start[CLI_STAGES], length[CLI_STAGES];
} cli_query;

static inline double cli_latency(const cli_query *query) {
    return query->length[CLI_H2D] + query->length[CLI_COMPUTE] + query->length[CLI_D2H];
}

typedef struct cli_trace {
    cli_query *queries; /* in the order in which their computing began */
    size_t count, warm_up_count;
    double seconds, warm_up_seconds;
} cli_trace;

typedef cli_status (*cli_reporter)(const cli_job *job, const cli_trace *trace, const void *user);

/* Times a job that is bound, and calls `report`. The job's buffers then hold the outputs of the
 * last run, and its context still has addresses in the target's memory. */
cli_status cli_time_streams(cli_job *job, const cli_pace *pace, cli_reporter report,
                            const void *user);

/* ---- What a target provides ---- */

/* A run that is under way has a slot. With transfers, a slot has buffers of its own, so that one
 * run's copies overlap the next one's computing. */
enum { CLI_MOST_SLOTS = 16 };

typedef struct cli_stream {
    const cli_job *job;
    const cli_pace *pace;
    nb_context *context;
    void *state; /* the target's */
    int slot_count;
    double origin; /* of the times, on cli_now's clock */
    size_t enqueued, finished;
    cli_query *queries;
    size_t capacity;
} cli_stream;

typedef struct cli_stream_target {
    cli_status (*create)(cli_stream *stream);  /* sets `state` and `slot_count` */
    void (*destroy)(cli_stream *stream);       /* is called after a failure too */
    cli_status (*restart)(cli_stream *stream); /* on the thread that is about to enqueue */
    cli_status (*enqueue)(cli_stream *stream, int slot, cli_query *query);
    cli_status (*finish)(cli_stream *stream, int slot, cli_query *query);
    /* Copies an output of a slot's finished run to the host. */
    cli_status (*fetch)(cli_stream *stream, int slot, int32_t index, nb_array *to);
} cli_stream_target;

extern const cli_stream_target cli_cpu_streams, cli_cuda_streams;

/* Milliseconds since the stream's origin. */
double cli_stream_clock(const cli_stream *stream);

/* The bytes that an input has, or that the latest run gave an output; 0 if it has no buffer. */
size_t cli_stream_bytes(const cli_stream *stream, int32_t index);

/* Gives a host array room for that, if the output has no bound. */
cli_status cli_stream_make_room(const cli_stream *stream, int32_t index, nb_array *array);

#endif
