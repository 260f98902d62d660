/* Runs: recording and replaying them, and moving host memory to and from a GPU. */
#include "context/context.h"
#include "context/debug/nvtx.h"

/* A run is split in two where an event has to say that the inputs are consumed. */
enum { MOST_PARTS = 2 };

static bool is_watched(const nb_context *context) {
    return context->figures || context->observer.show || context->finite;
}

static bool is_stepwise(const nb_context *context) {
    return nb_context_plan(context)->synchronizes || is_watched(context);
}

static nb_part whole_plan(const nb_context *context) {
    const nb_plan *plan = nb_context_plan(context);
    return (nb_part){.end = plan->steps.count, .end_span = plan->spans.count};
}

/* Gives the number of parts. Each is a graph of its own, with a plain event record between them. */
static int split_run(const nb_context *context, nb_part *parts) {
    nb_part head = context->reading_inputs, whole = parts[0] = whole_plan(context);
    if (!context->inputs_consumed || head.end == whole.end)
        return 1;
    parts[0] = head;
    parts[1] = (nb_part){head.end, whole.end, head.end_span, whole.end_span};
    return 2;
}

/* Those of a recording have passed before. */
static nb_status check_device_addresses(nb_context *context, void *const *addresses) {
    const nb_replay *replay = is_stepwise(context) ? NULL : nb_find_replay(context, addresses);
    return addresses != context->addresses || (replay && replay->is_checked)
               ? NB_OK
               : nb_context_check_addresses(context, true);
}

static nb_status submit_part(nb_run *run, nb_stream stream) {
    nb_context *context = run->context;
    const nb_backend *backend = context->engine->device->backend;
    if (is_stepwise(context))
        return backend->submit_stepwise(
            context->queue,
            is_watched(context) || context->no_graphs ? nb_enqueue_run : nb_enqueue_waiting_run,
            run, stream);
    nb_recorded_part *own;
    NB_TRY(nb_find_recorded_part(run, 0, &own));
    return backend->submit(context->queue, nb_enqueue_run, run,
                           context->no_graphs ? NULL : &own->recording, &own->is_current, stream);
}

static nb_status submit(nb_context *context, void *const *addresses, nb_stream stream) {
    nb_part parts[MOST_PARTS];
    int count = split_run(context, parts);
    NB_TRY(check_device_addresses(context, addresses));
    for (int i = 0; i < count; i++) {
        NB_TRY(submit_part(&(nb_run){context, addresses, parts[i]}, stream));
        if (i == 0 && context->inputs_consumed)
            NB_TRY(
                context->engine->device->backend->record_event(context->inputs_consumed, stream));
    }
    return NB_OK;
}

/* A launch of the caller's graph could not tell the context that its states have grown. */
static nb_status check_capture(nb_context *context, nb_stream stream) {
    bool is_captured = false;
    if (context->engine->states.count)
        NB_TRY(context->engine->device->backend->is_captured(stream, &is_captured));
    if (is_captured && nb_context_moves_states(context))
        return NB_FAIL_WITH(NB_ERROR_UNSUPPORTED, NB_DETAIL_CAPTURE_REFUSED,
                            "the stream is being captured, but this run changes the shape of a "
                            "state; run it outside the capture");
    context->was_captured |= is_captured;
    return NB_OK;
}

static nb_status execute_async(nb_context *context, nb_stream stream) {
    if (context->queue) {
        NB_TRY(check_capture(context, stream));
        return submit(context, context->addresses, stream);
    }
    if (stream)
        return NB_INVALID("the engine runs on the CPU, so the stream has to be NULL and the "
                          "addresses host memory");
    NB_TRY(nb_context_check_addresses(context, false));
    return nb_enqueue_run(&(nb_run){context, context->addresses, whole_plan(context)}, NULL);
}

nb_status nb_context_reserve_staging(nb_context *context, size_t index, size_t bytes) {
    nb_device *device = context->engine->device;
    size_t *room = &context->staging.sizes[index];
    void **address = &context->staging.addresses[index];
    if (bytes > *room) {
        if (nb_growth_is_possible(&context->engine->growth[context->profile]) ||
            nb_context_output_grows(context, index))
            bytes += *room; /* so that a growing length seldom needs more */
        nb_device_release(device, *address);
        *address = NULL;
        *room = 0;
        NB_TRY(nb_device_allocate(device, bytes, address));
        *room = bytes;
    }
    return NB_OK;
}

static nb_status stage(nb_context *context, size_t index) {
    nb_device *device = context->engine->device;
    size_t bytes = nb_context_output_grows(context, index) ? 0 : context->current->bytes[index];
    NB_TRY(nb_context_reserve_staging(context, index, bytes));
    if (bytes && index < context->engine->graph->inputs.count)
        return device->backend->copy(device, context->staging.addresses[index],
                                     context->addresses[index], bytes);
    return NB_OK;
}

static nb_status fetch_output(nb_context *context, size_t index) {
    nb_device *device = context->engine->device;
    size_t size = nb_context_known_bytes(context, index);
    if (size == 0)
        return NB_OK;
    if (nb_context_allocates_late(context, index))
        NB_TRY(nb_context_allocate_output(context, index, size));
    return device->backend->copy(device, context->addresses[index],
                                 context->staging.addresses[index], size);
}

static nb_status execute_host(nb_context *context, nb_stream stream) {
    if (!context->queue)
        return execute_async(context, stream);
    const nb_graph *graph = context->engine->graph;
    nb_device *device = context->engine->device;
    NB_TRY(nb_context_check_addresses(context, false));
    for (size_t i = 0; i < nb_port_count(graph); i++)
        NB_TRY(stage(context, i));
    NB_TRY(
        submit(context, context->staging.addresses, device->backend->own_stream(context->queue)));
    NB_TRY(device->backend->wait(context->queue));
    for (size_t i = graph->inputs.count; i < nb_port_count(graph); i++)
        NB_TRY(fetch_output(context, i));
    return NB_OK;
}

/* Whether the next run would be recorded, and all that it needs for that is known. */
static bool can_record_ahead(const nb_context *context) {
    bool can = context->queue && !context->no_graphs && !is_stepwise(context) &&
               context->memory_size >=
                   nb_engine_profile_memory_size(context->engine, (int32_t)context->profile);
    for (size_t i = 0; can && i < nb_port_count(context->engine->graph); i++)
        can = !context->sources[i].allocate;
    return can && nb_context_check_addresses(context, false) == NB_OK;
}

/* Addresses that a GPU cannot use are taken to be for nb_context_execute_host. */
static nb_status record_ahead(nb_context *context) {
    if (!can_record_ahead(context))
        return NB_OK;
    bool on_host = nb_context_check_addresses(context, true) != NB_OK;
    for (size_t i = 0; on_host && i < nb_port_count(context->engine->graph); i++)
        NB_TRY(nb_context_reserve_staging(context, i, context->current->bytes[i]));
    void *const *addresses = on_host ? context->staging.addresses : context->addresses;
    nb_part parts[MOST_PARTS];
    for (int i = 0, count = split_run(context, parts); i < count; i++) {
        nb_run run = {context, addresses, parts[i]};
        nb_recorded_part *own;
        NB_TRY(nb_find_recorded_part(&run, 0, &own));
        NB_TRY(context->engine->device->backend->record(context->queue, nb_enqueue_run, &run,
                                                        &own->recording, &own->is_current));
    }
    return NB_OK;
}

/* Runs in flight have to end before a report is cleared, or they would make it again; and before a
 * run that waits, or their report would be taken for its own. */
static nb_status report_earlier_runs(nb_context *context, bool waits) {
    const volatile nb_fault *fault = context->fault;
    if (!fault || !(waits || fault->check))
        return NB_OK;
    if (context->queue)
        NB_TRY(context->engine->device->backend->wait(context->queue));
    nb_status status = nb_context_take_fault(context);
    if (status != NB_OK)
        nb_prefix_error("an earlier run gave a wrong result, and this one was not started");
    return status;
}

typedef nb_status (*executor)(nb_context *context, nb_stream stream);

static nb_status run_with(nb_context *context, executor execute, nb_stream stream) {
    size_t needed = nb_engine_profile_memory_size(context->engine, (int32_t)context->profile);
    if (context->memory_size < needed)
        return NB_INVALID("profile %zu needs %zu bytes of scratch memory, and the context has %zu; "
                          "call nb_context_set_device_memory",
                          context->profile, needed, context->memory_size);
    bool waits = !context->queue || execute == execute_host || context->figures;
    NB_TRY(report_earlier_runs(context, waits));
    NB_TRY(nb_context_begin_run(context));
    if (context->finite)
        nb_finite_check_begin(context->finite);
    nb_nvtx_begin("netbuild");
    nb_status status = execute(context, stream);
    nb_nvtx_end();
    /* It comes before any failure that it may have caused. */
    if (waits || context->finite || context->observer.show ||
        (status != NB_OK && is_stepwise(context)))
        NB_TRY(nb_context_take_fault(context));
    return status == NB_OK && context->finite ? nb_finite_check_end(context->finite) : status;
}

/* What a failed run has appended lies past the end of its state. */
static nb_status run_and_advance(nb_context *context, executor execute, nb_stream stream) {
    const nb_states *states = &context->engine->states;
    NB_TRY(nb_context_clear_fresh_states(context));
    for (size_t i = 0; i < states->count; i++)
        context->inputs[states->items[i].input].is_dirty = true;
    NB_TRY(run_with(context, execute, stream));
    if (!context->figures)
        nb_context_advance_states(context);
    return NB_OK;
}

/* Binds the current shapes' tactics, and runs; or, if `execute` is NULL, only records the run. */
static nb_status prepared_then(nb_context *context, executor execute, nb_stream stream) {
    int previous;
    NB_TRY(nb_device_enter(context->engine->device, &previous));
    nb_status status =
        nb_context_read_choices(context, !context->queue || execute == execute_host, stream);
    if (status == NB_OK)
        status = nb_context_bind_tactics(context);
    if (status == NB_OK)
        status = execute ? run_and_advance(context, execute, stream) : record_ahead(context);
    nb_device_leave(context->engine->device, previous);
    return status;
}

nb_status nb_context_prepare(nb_context *context) {
    NB_REQUIRE(context);
    return nb_context_has_open_branch(context) ? NB_OK : prepared_then(context, NULL, NULL);
}

nb_status nb_context_execute_async(nb_context *context, nb_stream stream) {
    NB_REQUIRE(context);
    return prepared_then(context, execute_async, stream);
}

nb_status nb_context_execute_host(nb_context *context) {
    NB_REQUIRE(context);
    return prepared_then(context, execute_host, NULL);
}

nb_status nb_context_set_input_consumed_event(nb_context *context, nb_event event) {
    NB_REQUIRE(context);
    if (event && !context->queue)
        return NB_INVALID("the engine runs on the CPU, which has no events: the inputs are free "
                          "once a run returns");
    context->inputs_consumed = event;
    return NB_OK;
}
