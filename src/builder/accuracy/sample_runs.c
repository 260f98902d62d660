/* Running a variant of the engine's graph on the samples, through an engine of its own. */
#include "builder/accuracy/samples.h"
#include "context/context.h"

typedef struct {
    const nb_samples *samples;
    const nb_graph *graph;
    nb_context *context;
    nb_array *arrays; /* the inputs, then the outputs */
} runner;

const nb_backend *nb_samples_backend(const nb_samples *samples) {
    const nb_device *device = samples->engine->device;
    return device->offline ? &nb_cpu_backend : device->backend;
}

nb_status nb_samples_exact_graph(const nb_samples *samples, nb_graph **graph) {
    NB_TRY(nb_graph_clone(samples->engine->graph, NULL, NULL, graph));
    (*graph)->precision = NB_PRECISION_FP32;
    for (size_t i = 0; i < (*graph)->layers.count; i++)
        (*graph)->layers.items[i].pin = NB_PRECISION_DEFAULT;
    for (size_t i = 0; i < (*graph)->nodes.count; i++)
        (*graph)->nodes.items[i]->pin = NB_PRECISION_DEFAULT;
    return NB_OK;
}

/* A tuned run leaves its choices in the timing cache, where the engine itself finds them. */
static nb_status plan(nb_samples *samples, nb_engine *engine, bool tunes) {
    nb_builder *builder = samples->builder;
    const nb_backend *backend = nb_samples_backend(samples);
    NB_TRY(backend->open(&builder->device, &engine->device));
    nb_tuning tuning = {.workspace_limit = builder->workspace_limit};
    nb_cache *known = &samples->code;
    if (tunes) {
        NB_TRY(nb_timings_for(builder, engine, &known));
        tuning.level = builder->level;
        tuning.progress = builder->progress;
    }
    tuning.known = known;
    NB_TRY(nb_engine_make_plans(engine, &tuning));
    for (size_t i = 0; backend->time && i < engine->plans.count; i++)
        NB_TRY(nb_plan_save_tactics(engine->plans.items[i], known));
    return NB_OK;
}

static nb_status set_input(const runner *r, size_t input) {
    const nb_port *port = &r->graph->inputs.items[input];
    const nb_array *array = &r->arrays[input];
    NB_TRY(nb_context_set_input_shape(r->context, port->name, array->shape));
    if (port->decides_shape)
        return nb_context_set_input_values(r->context, port->name, array->data,
                                           (size_t)nb_dims_volume(array->shape));
    return nb_context_set_tensor_address(r->context, port->name, array->data);
}

static nb_status set_inputs(const runner *r, size_t sample, int32_t profile) {
    NB_TRY(nb_context_set_profile(r->context, profile));
    for (size_t i = 0; i < r->graph->inputs.count; i++) {
        nb_status status = set_input(r, i);
        if (status != NB_OK) {
            nb_samples_blame(r->samples, sample, i);
            return status;
        }
    }
    /* Only now is it known which inputs of branches have to keep to the profile. */
    for (size_t i = 0; i < r->graph->inputs.count; i++)
        if (nb_context_reads_input(r->context, i) &&
            nb_context_check_extents(r->context, i, r->arrays[i].shape) != NB_OK) {
            nb_samples_blame(r->samples, sample, i);
            return NB_ERROR_INVALID_ARGUMENT;
        }
    return NB_OK;
}

/* Takes the first profile that the sample fits. */
static nb_status feed(const runner *r, size_t sample) {
    for (size_t i = 0; i < r->graph->inputs.count; i++) {
        nb_array_release(&r->arrays[i]);
        NB_TRY(nb_samples_read(r->samples, sample, i, &r->arrays[i]));
    }
    nb_status status = NB_ERROR_INVALID_ARGUMENT;
    for (size_t i = 0;
         status == NB_ERROR_INVALID_ARGUMENT && i < r->samples->engine->profiles.count; i++)
        status = set_inputs(r, sample, (int32_t)i);
    return status;
}

static nb_status execute(const runner *r) {
    nb_array *outputs = r->arrays + r->graph->inputs.count;
    for (size_t i = 0; i < r->graph->outputs.count; i++)
        NB_TRY(nb_context_receive_in_array(r->context, &r->graph->outputs.items[i], &outputs[i]));
    NB_TRY(nb_context_execute_host(r->context));
    for (size_t i = 0; i < r->graph->outputs.count; i++)
        NB_TRY(nb_context_get_tensor_shape(r->context, r->graph->outputs.items[i].name,
                                           &outputs[i].shape));
    return NB_OK;
}

static nb_status run_all(const runner *r, const nb_sample_run *run) {
    const nb_progress *progress = &r->samples->builder->progress;
    size_t count = r->samples->count;
    for (size_t sample = 0; sample < count; sample++) {
        NB_TRY(nb_progress_report(progress, run->phase, sample, count));
        NB_TRY(feed(r, sample));
        nb_status status = execute(r);
        if (status == NB_OK)
            status = run->visit(run->state, sample, r->arrays + r->graph->inputs.count);
        if (status != NB_OK) {
            nb_samples_blame(r->samples, sample, 0);
            return status;
        }
    }
    return nb_progress_report(progress, run->phase, count, count);
}

nb_status nb_samples_run(nb_samples *samples, nb_graph *graph, const nb_sample_run *run) {
    nb_engine *engine = NULL;
    nb_status status = nb_engine_create_like(samples->engine, &engine);
    if (status != NB_OK) {
        nb_engine_destroy(engine);
        nb_graph_destroy(graph);
        return status;
    }
    engine->graph = graph;
    for (size_t i = 0; i < nb_port_count(graph); i++) /* a sample has values for states too */
        nb_port_at(graph, i)->partner = 0;
    runner r = {samples, graph, NULL, NB_NEW(nb_array, nb_port_count(graph))};
    status = r.arrays ? plan(samples, engine, run->tunes) : NB_ERROR_OUT_OF_MEMORY;
    if (status == NB_OK)
        status = nb_context_create(engine, NULL, &r.context);
    if (status == NB_OK)
        status = run_all(&r, run);
    nb_context_destroy(r.context);
    for (size_t i = 0; r.arrays && i < nb_port_count(graph); i++)
        nb_array_release(&r.arrays[i]);
    nb_free(r.arrays);
    nb_engine_destroy(engine);
    return status;
}
