/* A network as JSON. */
#include "ir/graph/describe.h"
#include "layers/network.h"

/* Returns its list of the outputs that it is marked as, to be filled in. */
static cJSON *describe_layer(nb_json *json, cJSON *item, const nb_layer *layer) {
    const nb_graph *graph = layer->network->graph;
    const nb_layer_info *source = &graph->layers.items[layer->index];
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
    return nb_json_array(json, item, "marked_as");
}

nb_status nb_network_describe(const nb_network *network, char **text) {
    NB_REQUIRE(network);
    NB_REQUIRE(text);
    *text = NULL;
    cJSON **marks = NB_NEW(cJSON *, network->layers.count);
    if (!marks)
        return NB_ERROR_OUT_OF_MEMORY;
    nb_json json = nb_json_begin();
    nb_metadata_describe(&json, &network->metadata);
    nb_describe_ports(&json, network->graph);
    cJSON *layers = nb_json_array(&json, json.root, "layers");
    for (size_t i = 0; i < network->layers.count; i++)
        marks[i] =
            describe_layer(&json, nb_json_object(&json, layers, NULL), network->layers.items[i]);
    for (size_t i = 0; i < network->outputs.count; i++)
        nb_json_string(&json, marks[network->outputs.items[i]->layer->index], NULL,
                       network->graph->outputs.items[i].name);
    nb_free((void *)marks);
    return nb_json_end(&json, text);
}
