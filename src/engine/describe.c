/* An engine as JSON. */
#include "engine/engine.h"
#include "ir/step/cost.h"
#include "netbuild/state.h"

/* It rises when a key goes or changes its meaning, and not when one is added. */
enum { DESCRIPTION_VERSION = 1 };

static void describe_ranges(nb_json *json, cJSON *parent, const nb_graph *graph,
                            const nb_profile_bounds *range) {
    static const char *const keys[] = {"min", "opt", "max"};
    const int64_t *points[] = {range->min, range->opt, range->max};
    cJSON *ranges = nb_json_array(json, parent, "ranges");
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const nb_port *port = &graph->inputs.items[i];
        cJSON *item = nb_json_object(json, ranges, NULL);
        nb_json_string(json, item, "input", port->name);
        for (size_t k = 0; k < NB_COUNT(keys); k++) {
            cJSON *list = nb_json_dims(json, item, keys[k],
                                       port->decides_shape ? NB_SCALAR
                                                           : nb_input_dims(graph, port, points[k]));
            for (int64_t at = 0;
                 port->decides_shape && at < nb_shape_fixed_volume(&graph->pool, &port->shape);
                 at++)
                nb_json_number(json, list, NULL,
                               (double)points[k][port->first_symbol + (size_t)at]);
        }
    }
}

/* A step may store a reshape of the network's tensor, such as a matmul's three axes. */
static const nb_shape *network_shape(const nb_graph *graph, const nb_buffer *buffer) {
    nb_value node = buffer->node;
    if (buffer->kind == NB_BUFFER_OUTPUT)
        return nb_port_shape(&graph->outputs.items[buffer->port]);
    if (node->primitive == NB_COPY && !node->name && !node->reshaped.name)
        node = node->inputs[0];
    return !node->name && node->reshaped.name ? &node->reshaped.shape : &node->shape;
}

static void describe_buffers(nb_json *json, cJSON *parent, const nb_plan *plan) {
    const nb_graph *graph = plan->graph;
    cJSON *buffers = nb_json_array(json, parent, "buffers");
    for (size_t i = 0; i < plan->buffers.count; i++) {
        const nb_buffer *buffer = &plan->buffers.items[i];
        cJSON *item = nb_json_object(json, buffers, NULL);
        nb_json_string(json, item, "kind", nb_buffer_kind_name(buffer->kind));
        if (buffer->kind == NB_BUFFER_STATE && buffer->port == nb_seed_port(graph))
            nb_json_string(json, item, "name", "(seed)");
        else if (buffer->kind != NB_BUFFER_ARENA && buffer->kind != NB_BUFFER_WEIGHTS)
            nb_json_string(json, item, "name",
                           (buffer->kind == NB_BUFFER_OUTPUT ? graph->outputs.items
                                                             : graph->inputs.items)[buffer->port]
                               .name);
        nb_json_string(json, item, "type", nb_type_name(buffer->node->place.type));
        nb_json_string(json, item, "shape",
                       nb_shape_label(&graph->pool, network_shape(graph, buffer)).text);
        nb_json_number(json, item, "bytes", (double)buffer->size);
        if (buffer->is_unbounded)
            nb_json_bool(json, item, "is_unbounded", true);
        else if (buffer->kind == NB_BUFFER_ARENA)
            nb_json_number(json, item, "offset", (double)buffer->offset);
    }
}

static void number_or_null(nb_json *json, cJSON *parent, const char *key, bool is_known,
                           int64_t value) {
    if (is_known)
        nb_json_number(json, parent, key, (double)value);
    else
        json->failed |= !cJSON_AddNullToObject(parent, key);
}

/* Of one run at `opt`. */
typedef struct {
    double launches, bytes, operations, waits;
} totals;

/* How often the totals count a body: once where data decides that. */
static double counted_iterations(const nb_plan *plan, const nb_span *span) {
    int64_t trips = nb_larger(nb_evaluate(&plan->opt, span->trips), 0);
    return (double)(!nb_span_waits(span) ? trips : nb_smaller(trips, 1));
}

/* `runs` has room for each step, and gets how often the totals count it. */
static void describe_bodies(nb_json *json, cJSON *parent, const nb_plan *plan, double *runs,
                            totals *sum) {
    cJSON *bodies = nb_json_array(json, parent, "bodies");
    for (size_t i = 0; i < plan->steps.count; i++)
        runs[i] = 1;
    for (size_t i = 0; i < plan->spans.count; i++) {
        const nb_span *span = &plan->spans.items[i];
        int64_t trips = nb_larger(nb_evaluate(&plan->opt, span->trips), 0);
        bool is_branch = nb_expr_high(&plan->graph->pool, span->trips) <= 1;
        cJSON *item = nb_json_object(json, bodies, NULL);
        nb_json_string(json, item, "kind", is_branch ? "branch" : "loop");
        nb_json_number(json, item, "first_step", (double)span->first);
        nb_json_number(json, item, "step_count", (double)(span->end - span->first));
        number_or_null(json, item, "iterations", trips < INT32_MAX, trips);
        nb_json_bool(json, item, "waits", nb_span_waits(span));
        if (nb_span_waits(span) && trips > 0)
            sum->waits += span->first < span->end ? runs[span->first] : 1;
        for (size_t step = span->first; step < span->end; step++)
            runs[step] *= counted_iterations(plan, span);
    }
}

static void describe_costs(nb_json *json, cJSON *item, const nb_plan *plan, size_t index,
                           double runs, totals *sum) {
    const nb_step *step = &plan->steps.items[index];
    const nb_choice *choice = &plan->choices.items[plan->choice_of_step[index]];
    nb_launch_counts counts = {0};
    nb_status status = runs > 0 ? NB_ERROR_UNSUPPORTED : NB_OK;
    for (int i = 0; status == NB_ERROR_UNSUPPORTED && i < choice->count; i++)
        status = nb_tactic_count(choice->tactics[i], &plan->opt, &counts);
    json->failed |= status != NB_OK;
    cJSON *launches = nb_json_array(json, item, "launches");
    for (size_t i = 0; i < counts.count; i++) {
        const nb_launch_count *count = &counts.items[i];
        cJSON *launch = nb_json_object(json, launches, NULL);
        nb_json_string(json, launch, "kernel", count->kernel);
        number_or_null(json, launch, "blocks", count->blocks > 0, count->blocks);
        number_or_null(json, launch, "threads", count->blocks > 0, count->threads);
        nb_json_number(json, launch, "bytes", count->bytes);
    }
    double bytes = nb_launch_counts_bytes(&counts);
    double operations = counts.count ? nb_step_operations(step, &plan->opt) : 0;
    nb_json_number(json, item, "bytes", bytes);
    nb_json_number(json, item, "operations", operations);
    nb_json_bool(json, item, "waits", step->synchronizes);
    sum->launches += runs * (double)counts.count;
    sum->bytes += runs * bytes;
    sum->operations += runs * operations;
    sum->waits += runs * step->synchronizes;
    nb_free(counts.items);
}

static void describe_operands(nb_json *json, cJSON *item, const nb_step *step) {
    nb_json_number(json, item, "writes", step->operands[0].buffer);
    cJSON *reads = nb_json_array(json, item, "reads"),
          *operands = nb_json_array(json, item, "operands");
    for (const nb_operand *own = step->operands; own < step->operands + step->operand_count;
         own++) {
        if (own->buffer == NB_NO_BUFFER)
            continue;
        if (own->access & NB_READ)
            nb_json_number(json, reads, NULL, own->buffer);
        cJSON *operand = nb_json_object(json, operands, NULL);
        nb_json_number(json, operand, "buffer", own->buffer);
        nb_json_string(json, operand, "access", nb_access_name(own->access));
        nb_json_string(json, operand, "type", nb_type_name(own->view.type));
        nb_json_string(json, operand, "shape", nb_shape_label(step->pool, &own->view.shape).text);
    }
}

static void describe_step(nb_json *json, cJSON *item, const nb_plan *plan, size_t index) {
    const nb_step *step = &plan->steps.items[index];
    const nb_choice *choice = &plan->choices.items[plan->choice_of_step[index]];
    nb_json_string(json, item, "kind", nb_step_kind_name(step->kind));
    nb_json_string(json, item, "operation", nb_step_label(step).text);
    cJSON *tactics = nb_json_array(json, item, "tactics");
    for (int i = 0; i < choice->count; i++)
        nb_json_string(json, tactics, NULL, choice->tactics[i]->spec.text);
    if (choice->microseconds > 0)
        nb_json_number(json, item, "microseconds", choice->microseconds);
    describe_operands(json, item, step);
    nb_describe_layers(json, item, plan->graph, step->origin);
}

static void describe_run(nb_json *json, cJSON *profile, const nb_plan *plan) {
    double *runs = NB_NEW(double, plan->steps.count);
    if (!runs) {
        json->failed = true;
        return;
    }
    totals sum = {0};
    describe_bodies(json, profile, plan, runs, &sum);
    cJSON *steps = nb_json_array(json, profile, "steps");
    for (size_t i = 0; i < plan->steps.count; i++) {
        cJSON *item = nb_json_object(json, steps, NULL);
        describe_step(json, item, plan, i);
        describe_costs(json, item, plan, i, runs[i], &sum);
    }
    cJSON *item = nb_json_object(json, profile, "totals");
    nb_json_number(json, item, "launches", sum.launches);
    nb_json_number(json, item, "bytes", sum.bytes);
    nb_json_number(json, item, "operations", sum.operations);
    nb_json_number(json, item, "waits", sum.waits);
    nb_free(runs);
}

static void describe_named_weights(nb_json *json, const nb_refit_graph *refit_graph) {
    cJSON *list = nb_json_array(json, json->root, "named_weights");
    for (size_t i = 0; i < refit_graph->weights.count; i++) {
        const nb_named_weights *weights = &refit_graph->weights.items[i];
        cJSON *item = nb_json_object(json, list, NULL);
        nb_json_string(json, item, "name", weights->name);
        nb_json_string(json, item, "type", nb_type_name(weights->type));
        nb_json_string(json, item, "shape", nb_dims_label(weights->shape).text);
        if (weights->refit_blocker)
            nb_json_string(json, item, "why_fixed",
                           nb_refit_blocker_reason(weights->refit_blocker));
    }
}

/* A file's report that is no JSON is left out, since nothing depends on it. */
static void describe_accuracy(nb_json *json, const nb_engine *engine) {
    cJSON *report = NULL;
    if (engine->accuracy)
        json->failed |=
            nb_json_parse(engine->accuracy, strlen(engine->accuracy), &report, NULL) != NB_OK;
    if (report && !cJSON_AddItemToObject(json->root, "accuracy", report)) {
        cJSON_Delete(report);
        json->failed = true;
    }
}

static void describe_updates(nb_json *json, const nb_engine *engine) {
    cJSON *list = nb_json_array(json, json->root, "updates");
    for (size_t i = 0; i < nb_port_count(engine->graph); i++) {
        const nb_port *input = nb_engine_updated_input(engine, i);
        if (!input)
            continue;
        cJSON *item = nb_json_object(json, list, NULL);
        nb_json_string(json, item, "input", input->name);
        nb_json_string(json, item, "output", nb_port_at(engine->graph, i)->name);
    }
}

static void describe_states(nb_json *json, const nb_engine *engine) {
    cJSON *list = nb_json_array(json, json->root, "states");
    nb_state_info info;
    for (int32_t i = 0;
         i < nb_engine_state_count(engine) && nb_engine_get_state_info(engine, i, &info) == NB_OK;
         i++) {
        cJSON *item = nb_json_object(json, list, NULL);
        nb_json_string(json, item, "input", info.input);
        nb_json_string(json, item, "output", info.output);
        nb_json_string(json, item, "type", nb_type_name(info.type));
        nb_json_string(json, item, "storage_type", nb_type_name(info.storage_type));
        nb_json_dims(json, item, "capacity", info.capacity);
        number_or_null(json, item, "growing_axis", info.growing_axis >= 0, info.growing_axis);
        nb_json_bool(json, item, "is_updated_in_place", info.is_updated_in_place);
        nb_json_number(json, item, "bytes", (double)nb_state_bytes(&engine->states.items[i]));
    }
}

static size_t weight_bytes(const nb_engine *engine) {
    size_t bytes = engine->weights.size;
    for (size_t i = 0; i < engine->plans.count; i++)
        bytes += engine->plans.items[i]->packed_size;
    return bytes;
}

nb_status nb_engine_describe(const nb_engine *engine, char **text) {
    NB_REQUIRE(engine);
    NB_REQUIRE(text);
    nb_json json = nb_json_begin();
    nb_json_number(&json, json.root, "version", DESCRIPTION_VERSION);
    nb_json_string(&json, json.root, "target", engine->device->backend->name);
    const nb_card *card = &engine->device->card;
    if (card->capability) {
        nb_json_number(&json, json.root, "compute_capability", card->capability / 10.0);
        nb_json_number(&json, json.root, "processors", card->processors);
    }
    nb_json_string(&json, json.root, "tuned_for", engine->cache_identity.text);
    nb_json_string(&json, json.root, "precision", nb_precision_name(engine->graph->precision));
    nb_json_number(&json, json.root, "weight_bytes", (double)weight_bytes(engine));
    nb_json_bool(&json, json.root, "refittable", engine->refit_graph.graph != NULL);
    nb_json_bool(&json, json.root, "has_self_test", engine->self_test.tensors.count > 0);
    if (engine->refit_graph.graph)
        describe_named_weights(&json, &engine->refit_graph);
    describe_accuracy(&json, engine);
    nb_metadata_describe(&json, &engine->metadata);
    nb_describe_ports(&json, engine->graph);
    describe_updates(&json, engine);
    describe_states(&json, engine);
    cJSON *profiles = nb_json_array(&json, json.root, "profiles");
    for (size_t i = 0; i < engine->plans.count; i++) {
        const nb_plan *plan = engine->plans.items[i];
        cJSON *profile = nb_json_object(&json, profiles, NULL);
        describe_ranges(&json, profile, engine->graph, &engine->profiles.items[i]);
        nb_json_number(&json, profile, "arena_bytes", (double)plan->arena_size);
        nb_json_number(&json, profile, "peak_live_bytes", (double)plan->peak_live_size);
        nb_json_number(&json, profile, "workspace_bytes", (double)plan->workspace_size);
        describe_buffers(&json, profile, plan);
        describe_run(&json, profile, plan);
    }
    return nb_json_end(&json, text);
}
