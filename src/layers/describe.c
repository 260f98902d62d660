/* A network as JSON. */
#include "engine/engine.h"
#include "layers/network.h"

static void describe_layer(nb_json *json, cJSON *item, const nb_layer *layer) {
    const nb_graph *graph = layer->network->graph;
    const nb_source *source = &graph->layers.items[layer->index];
    nb_json_string(json, item, "name", source->name);
    nb_json_string(json, item, "kind", source->kind);
    if (source->pin)
        nb_json_string(json, item, "precision", nb_precision_name(source->pin));
    cJSON *reads = nb_json_array(json, item, "reads"),
          *outputs = nb_json_array(json, item, "outputs");
    for (size_t i = 0; i < layer->inputs.count; i++)
        nb_json_number(json, reads, NULL, layer->inputs.items[i]->layer->index);
    for (size_t i = 0; i < layer->outputs.count; i++) {
        nb_value value = layer->outputs.items[i]->value;
        cJSON *output = nb_json_object(json, outputs, NULL);
        nb_json_string(json, output, "type", nb_type_name(value->type));
        nb_json_string(json, output, "shape", nb_shape_label(&graph->pool, &value->shape).text);
    }
    cJSON *marked = nb_json_array(json, item, "marked_as");
    for (size_t i = 0; i < graph->outputs.count; i++)
        if (layer->network->outputs.items[i]->layer == layer)
            nb_json_string(json, marked, NULL, graph->outputs.items[i].name);
}

nb_status nb_network_describe(const nb_network *network, char **text) {
    NB_REQUIRE(network);
    NB_REQUIRE(text);
    nb_json json = nb_json_begin();
    nb_describe_ports(&json, network->graph);
    cJSON *layers = nb_json_array(&json, json.root, "layers");
    for (size_t i = 0; i < network->layers.count; i++)
        describe_layer(&json, nb_json_object(&json, layers, NULL), network->layers.items[i]);
    return nb_json_end(&json, text);
}
