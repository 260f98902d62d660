/* A stream on the CPU target. A transfer copies between its buffers and others, as a server does
 * with a request and its answer. */
#include "cli/timing/streams.h"
#include <string.h>

typedef struct {
    nb_array bound, outside;
} port;

static cli_status copy_of(const nb_array *array, nb_array *copy) {
    return cli_check(nb_array_convert(array, array->type, array->layout, copy));
}

/* Then it needs no buffers of its own. */
static bool is_plain(const cli_stream *stream) {
    return stream->pace->streams == 1 && !stream->pace->transfers;
}

static cli_status create(cli_stream *stream) {
    const cli_job *job = stream->job;
    port *ports = stream->state = CLI_NEW(port, (size_t)job->io_count);
    stream->slot_count = 1;
    for (int32_t i = 0; i < job->io_count && !is_plain(stream); i++) {
        const nb_array *given = &job->buffers[i];
        if (job->io[i].decides_shape)
            continue;
        CLI_TRY(copy_of(given, stream->pace->transfers ? &ports[i].outside : &ports[i].bound));
        if (stream->pace->transfers)
            CLI_CALL(nb_array_create(given->type, given->shape, given->layout, &ports[i].bound));
        CLI_TRY(cli_bind_array(job, stream->context, i, &ports[i].bound));
    }
    return CLI_OK;
}

static void destroy(cli_stream *stream) {
    port *ports = stream->state;
    for (int32_t i = 0; i < stream->job->io_count; i++) {
        nb_array_release(&ports[i].bound);
        nb_array_release(&ports[i].outside);
    }
}

static cli_status restart(cli_stream *stream) {
    (void)stream;
    return CLI_OK;
}

static void transfer(const cli_stream *stream, cli_stage stage, cli_query *query) {
    port *ports = stream->state;
    query->start[stage] = cli_stream_clock(stream);
    if (!stream->pace->transfers)
        return;
    for (int32_t i = 0; i < stream->job->io_count; i++) {
        bool is_input = stream->job->io[i].is_input;
        size_t size = is_input == (stage == CLI_H2D) ? cli_stream_bytes(stream, i) : 0;
        if (size && cli_stream_make_room(stream, i, &ports[i].outside) == CLI_OK)
            memcpy(is_input ? ports[i].bound.data : ports[i].outside.data,
                   is_input ? ports[i].outside.data : ports[i].bound.data, size);
    }
    query->length[stage] = cli_stream_clock(stream) - query->start[stage];
}

static cli_status enqueue(cli_stream *stream, int slot, cli_query *query) {
    (void)slot;
    transfer(stream, CLI_H2D, query);
    query->start[CLI_ENQUEUE] = query->start[CLI_COMPUTE] = cli_stream_clock(stream);
    CLI_CALL(nb_context_execute_async(stream->context, NULL));
    query->length[CLI_ENQUEUE] = query->length[CLI_COMPUTE] =
        cli_stream_clock(stream) - query->start[CLI_COMPUTE];
    transfer(stream, CLI_D2H, query);
    return CLI_OK;
}

static cli_status finish(cli_stream *stream, int slot, cli_query *query) {
    (void)stream, (void)slot, (void)query;
    return CLI_OK;
}

static cli_status fetch(cli_stream *stream, int slot, int32_t index, nb_array *to) {
    const port *from = (const port *)stream->state + index;
    (void)slot;
    if (is_plain(stream))
        return CLI_OK;
    CLI_TRY(cli_stream_make_room(stream, index, to));
    memcpy(to->data, stream->pace->transfers ? from->outside.data : from->bound.data,
           cli_stream_bytes(stream, index));
    return CLI_OK;
}

const cli_stream_target cli_cpu_streams = {create, destroy, restart, enqueue, finish, fetch};
