#include "ir/graph/describe.h"
#include "ir/graph/ports.h"
#include "ir/graph/routines.h"

const char *nb_precision_name(nb_precision precision) {
    static const char *const names[] = {"default", "fp32", "tf32", "fp16", "bf16"};
    return (size_t)precision < NB_COUNT(names) ? names[precision] : NULL;
}

void nb_describe_ports(nb_json *json, const nb_graph *graph) {
    cJSON *inputs = nb_json_array(json, json->root, "inputs");
    cJSON *outputs = nb_json_array(json, json->root, "outputs");
    for (size_t i = 0; i < nb_port_count(graph); i++) {
        const nb_port *port = nb_port_at(graph, i);
        if (port->partner)
            continue;
        cJSON *item = nb_json_object(json, port->value ? outputs : inputs, NULL);
        nb_json_string(json, item, "name", port->name);
        nb_json_string(json, item, "type", nb_type_name(port->type));
        nb_json_string(json, item, "shape", nb_shape_label(&graph->pool, nb_port_shape(port)).text);
        nb_json_string(json, item, "layout",
                       port->layout == NB_LAYOUT_LINEAR ? "linear" : "channels_last");
        cJSON *names = port->value ? NULL : nb_json_array(json, item, "axis_names");
        for (int axis = 0; names && axis < port->shape.rank; axis++)
            nb_json_string(json, names, NULL, port->axis_names[axis] ? port->axis_names[axis] : "");
        if (port->decides_shape)
            nb_json_bool(json, item, port->chooses_branch ? "chooses_branch" : "decides_shape",
                         true);
        if (nb_shape_stage(&graph->pool, nb_port_shape(port)) > 0)
            nb_json_bool(json, item, "depends_on_data", true);
    }
}

static const nb_layer_info *layer_at(const nb_graph *graph, const nb_origin *origin, int at) {
    return &graph->layers.items[origin->layers[at]];
}

static bool computes(const nb_layer_info *layer) {
    return strcmp(layer->kind, "constant") != 0 && strcmp(layer->kind, "input") != 0;
}

const char *nb_next_layer_name(const nb_graph *graph, const nb_origin *origin, int *at) {
    const char *last = *at ? layer_at(graph, origin, *at - 1)->name : "";
    bool any_computes = *at && computes(layer_at(graph, origin, *at - 1));
    for (int i = 0; origin && !any_computes && i < origin->count; i++)
        any_computes = computes(layer_at(graph, origin, i));
    while (origin && *at < origin->count) {
        const nb_layer_info *layer = layer_at(graph, origin, (*at)++);
        if ((computes(layer) || !any_computes) && strcmp(layer->name, last) != 0)
            return layer->name;
    }
    return NULL;
}

void nb_describe_layers(nb_json *json, cJSON *item, const nb_graph *graph,
                        const nb_origin *origin) {
    cJSON *layers = nb_json_array(json, item, "layers");
    int at = 0;
    for (const char *name; (name = nb_next_layer_name(graph, origin, &at));)
        nb_json_string(json, layers, NULL, name);
}
