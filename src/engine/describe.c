/* An engine as JSON. */
#include "engine/engine.h"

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
    static const char *const kinds[] = {"input", "output", "weights", "arena"};
    const nb_graph *graph = plan->graph;
    cJSON *buffers = nb_json_array(json, parent, "buffers");
    for (size_t i = 0; i < plan->buffers.count; i++) {
        const nb_buffer *buffer = &plan->buffers.items[i];
        cJSON *item = nb_json_object(json, buffers, NULL);
        nb_json_string(json, item, "kind", kinds[buffer->kind]);
        if (buffer->kind == NB_BUFFER_INPUT || buffer->kind == NB_BUFFER_OUTPUT)
            nb_json_string(json, item, "name",
                           (buffer->kind == NB_BUFFER_INPUT ? graph->inputs.items
                                                            : graph->outputs.items)[buffer->port]
                               .name);
        nb_json_string(json, item, "type", nb_type_name(buffer->node->place.type));
        nb_json_string(json, item, "shape",
                       nb_shape_label(&graph->pool, network_shape(graph, buffer)).text);
        nb_json_number(json, item, "bytes", (double)buffer->size);
        if (buffer->kind == NB_BUFFER_ARENA)
            nb_json_number(json, item, "offset", (double)buffer->offset);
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
    nb_json_number(json, item, "writes", step->slots[0].buffer);
    cJSON *reads = nb_json_array(json, item, "reads");
    for (int slot = 1; slot < step->slot_count; slot++)
        nb_json_number(json, reads, NULL, step->slots[slot].buffer);
    nb_describe_layers(json, item, plan->graph, step->origin);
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

nb_status nb_engine_describe(const nb_engine *engine, char **text) {
    NB_REQUIRE(engine);
    NB_REQUIRE(text);
    nb_json json = nb_json_begin();
    nb_json_string(&json, json.root, "target", engine->device->backend->name);
    nb_json_string(&json, json.root, "tuned_for", engine->cache_identity.text);
    nb_json_string(&json, json.root, "precision", nb_precision_name(engine->graph->precision));
    nb_json_number(&json, json.root, "weight_bytes", (double)engine->weights.size);
    nb_json_bool(&json, json.root, "refittable", engine->refit_graph.graph != NULL);
    nb_json_bool(&json, json.root, "has_self_test", engine->self_test.tensors.count > 0);
    if (engine->refit_graph.graph)
        describe_named_weights(&json, &engine->refit_graph);
    describe_accuracy(&json, engine);
    nb_describe_ports(&json, engine->graph);
    cJSON *profiles = nb_json_array(&json, json.root, "profiles");
    for (size_t i = 0; i < engine->plans.count; i++) {
        const nb_plan *plan = engine->plans.items[i];
        cJSON *profile = nb_json_object(&json, profiles, NULL);
        describe_ranges(&json, profile, engine->graph, &engine->profiles.items[i]);
        nb_json_number(&json, profile, "arena_bytes", (double)plan->arena_size);
        nb_json_number(&json, profile, "peak_live_bytes", (double)plan->peak_live_size);
        nb_json_number(&json, profile, "workspace_bytes", (double)plan->workspace_size);
        describe_buffers(&json, profile, plan);
        cJSON *steps = nb_json_array(&json, profile, "steps");
        for (size_t k = 0; k < plan->steps.count; k++)
            describe_step(&json, nb_json_object(&json, steps, NULL), plan, k);
    }
    return nb_json_end(&json, text);
}
