#include "cli/timing/streams.h"
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

double cli_stream_clock(const cli_stream *stream) {
    return 1e3 * (cli_now() - stream->origin);
}

size_t cli_stream_bytes(const cli_stream *stream, int32_t index) {
    const nb_io_info *io = &stream->job->io[index];
    nb_array array = stream->job->buffers[index];
    if (io->depends_on_data)
        nb_context_get_tensor_shape(stream->context, io->name, &array.shape);
    return nb_array_size(&array);
}

cli_status cli_stream_make_room(const cli_stream *stream, int32_t index, nb_array *array) {
    return !stream->job->is_unbounded[index] ||
                   nb_allocate_in_array(array, NULL, cli_stream_bytes(stream, index))
               ? CLI_OK
               : cli_check(NB_ERROR_OUT_OF_MEMORY);
}

/* The streams that one host thread feeds in turn, and for how long. */
typedef struct {
    const cli_stream_target *target;
    cli_stream *streams;
    int32_t count;
    double seconds;
    size_t iterations;
    pthread_t thread;
    const char *error;
} shift;

static cli_status finish_oldest(const cli_stream_target *target, cli_stream *stream) {
    size_t run = stream->finished++;
    return target->finish(stream, (int)(run % (size_t)stream->slot_count), &stream->queries[run]);
}

static cli_status finish_all(const cli_stream_target *target, cli_stream *stream) {
    while (stream->finished < stream->enqueued)
        CLI_TRY(finish_oldest(target, stream));
    return cli_check(nb_context_synchronize(stream->context)); /* it reports a bad index */
}

static cli_status enqueue_next(const cli_stream_target *target, cli_stream *stream) {
    if (stream->enqueued - stream->finished == (size_t)stream->slot_count)
        CLI_TRY((stream->pace->drains ? finish_all : finish_oldest)(target, stream));
    if (stream->enqueued == stream->capacity) {
        size_t capacity = 2 * stream->capacity + 64;
        cli_query *larger = realloc(stream->queries, capacity * sizeof *larger);
        if (!larger)
            return CLI_FAIL("out of host memory for the times of %zu runs", capacity);
        stream->queries = larger;
        stream->capacity = capacity;
    }
    CLI_TRY(cli_cut_states_back(stream->job, stream->context));
    size_t run = stream->enqueued++;
    stream->queries[run] = (cli_query){0};
    return target->enqueue(stream, (int)(run % (size_t)stream->slot_count), &stream->queries[run]);
}

static void idle(const cli_pace *pace) {
    double pause = fmin(pace->pause, INT32_MAX);
    if (pause > 0)
        nanosleep(&(struct timespec){(time_t)pause, (long)(1e9 * fmod(pause, 1))}, NULL);
}

static cli_status work(const shift *s) {
    cli_stream *end = s->streams + s->count;
    for (cli_stream *stream = s->streams; stream < end; stream++)
        CLI_TRY(s->target->restart(stream));
    for (size_t run = 0; run < s->iterations || cli_now() < s->streams->origin + s->seconds;
         run++) {
        if (run > 0)
            idle(s->streams->pace);
        for (cli_stream *stream = s->streams; stream < end; stream++)
            CLI_TRY(enqueue_next(s->target, stream));
    }
    for (cli_stream *stream = s->streams; stream < end; stream++)
        CLI_TRY(finish_all(s->target, stream));
    return CLI_OK;
}

static void *work_and_keep_error(void *argument) {
    shift *s = argument;
    s->error = work(s) == CLI_OK ? NULL : cli_error();
    return NULL;
}

/* Starts the streams anew, and runs each until both of the limits in `all` are reached. */
static cli_status run_phase(shift all, size_t *runs, double *seconds) {
    /* A run on the CPU keeps its thread until it is done. */
    int32_t threads =
        all.streams->pace->has_threads || all.target == &cli_cpu_streams ? all.count : 1;
    shift *shifts = CLI_NEW(shift, (size_t)threads);
    double origin = cli_now();
    for (cli_stream *stream = all.streams; stream < all.streams + all.count; stream++) {
        stream->origin = origin;
        stream->enqueued = stream->finished = 0;
    }
    int32_t started = 0;
    int failure = 0;
    for (; started < threads && !failure; started += !failure) {
        shift *s = &shifts[started];
        *s = all;
        s->streams += started;
        s->count /= threads;
        if (started > 0)
            failure = pthread_create(&s->thread, NULL, work_and_keep_error, s);
    }
    work_and_keep_error(&shifts[0]);
    for (int32_t i = 1; i < started; i++)
        pthread_join(shifts[i].thread, NULL);
    *seconds = cli_now() - origin;
    *runs = 0;
    for (int32_t i = 0; i < all.count; i++)
        *runs += all.streams[i].finished;
    for (int32_t i = 0; i < started; i++)
        if (shifts[i].error)
            return CLI_FAIL("%s", shifts[i].error);
    return failure ? CLI_FAIL("cannot start a thread: %s", strerror(failure)) : CLI_OK;
}

static int compare_starts(const void *a, const void *b) {
    double x = ((const cli_query *)a)->start[CLI_COMPUTE],
           y = ((const cli_query *)b)->start[CLI_COMPUTE];
    return (x > y) - (x < y);
}

static cli_status fetch_outputs(const cli_stream_target *target, cli_stream *stream, cli_job *job) {
    int slot = (int)((stream->finished - 1) % (size_t)stream->slot_count);
    for (int32_t i = 0; i < job->io_count; i++) {
        if (!job->io[i].is_input && cli_stream_bytes(stream, i) > 0)
            CLI_TRY(target->fetch(stream, slot, i, &job->buffers[i]));
        if (job->io[i].depends_on_data)
            CLI_CALL(nb_context_get_tensor_shape(stream->context, job->io[i].name,
                                                 &job->buffers[i].shape));
    }
    return CLI_OK;
}

/* A second at a time, so that the runs' times do not pile up. Only a failure returns. */
static cli_status run_endlessly(shift all, cli_trace *trace) {
    all.seconds = 1;
    for (;; idle(all.streams->pace))
        CLI_TRY(run_phase(all, &trace->count, &trace->seconds));
}

static cli_status measure(shift all, cli_job *job, const cli_pace *pace, cli_trace *trace) {
    for (cli_stream *stream = all.streams; stream < all.streams + all.count; stream++) {
        *stream = (cli_stream){.job = job, .pace = pace, .context = job->context};
        if (stream > all.streams)
            CLI_TRY(cli_job_add_context(job, &stream->context));
        CLI_TRY(all.target->create(stream));
    }
    /* A slot's first run prepares its shapes and addresses, which warms nothing up. */
    all.iterations = (size_t)all.streams->slot_count;
    CLI_TRY(run_phase(all, &trace->warm_up_count, &trace->warm_up_seconds));
    all.iterations = 0;
    all.seconds = pace->warm_up;
    CLI_TRY(run_phase(all, &trace->warm_up_count, &trace->warm_up_seconds));
    if (pace->is_endless)
        return run_endlessly(all, trace);
    all.iterations = pace->iterations > 0 ? (size_t)pace->iterations : 1; /* to have outputs */
    all.seconds = pace->duration;
    CLI_TRY(run_phase(all, &trace->count, &trace->seconds));

    cli_query *next = trace->queries = cli_malloc(trace->count * sizeof *next);
    for (const cli_stream *stream = all.streams; stream < all.streams + all.count; stream++)
        next = mempcpy(next, stream->queries, stream->finished * sizeof *next);
    qsort(trace->queries, trace->count, sizeof *next, compare_starts);
    return fetch_outputs(all.target, &all.streams[all.count - 1], job);
}

cli_status cli_time_streams(cli_job *job, const cli_pace *pace, cli_reporter report,
                            const void *user) {
    shift all = {.target = nb_engine_target(job->engine) == NB_TARGET_CUDA ? &cli_cuda_streams
                                                                           : &cli_cpu_streams,
                 .streams = CLI_NEW(cli_stream, (size_t)pace->streams),
                 .count = pace->streams};
    cli_trace trace = {0};
    cli_status status = measure(all, job, pace, &trace);
    if (status == CLI_OK)
        status = report(job, &trace, user);
    for (cli_stream *stream = all.streams; stream < all.streams + all.count; stream++) {
        if (stream->state)
            all.target->destroy(stream);
        if (stream->context != job->context)
            nb_context_destroy(stream->context);
        free(stream->queries);
    }
    free(trace.queries);
    return status;
}
