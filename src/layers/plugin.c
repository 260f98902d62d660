/* The layer of a registered plugin. */
#include "ir/graph/plugin.h"
#include "layers/checks.h"

/* The plugin sees its parameters as it will when an engine is loaded: unpacked from the record. */
static bool infer(nb_graph *graph, const nb_plugin *plugin, const nb_node *draft, int count,
                  nb_plugin_shapes *found) {
    nb_bump bump = {0};
    nb_plugin_record record;
    bool ok =
        nb_layer_check(graph, nb_plugin_record_unpack(nb_node_read(draft), &bump, &record)) &&
        nb_layer_check(graph, nb_plugin_infer(plugin, &record, draft, &graph->pool, graph, found));
    nb_bump_release(&bump);
    for (int i = 0; ok && i < count; i++)
        ok = nb_check_shape(graph, &found->shapes[i]);
    return ok;
}

static void lower(nb_graph *graph, const nb_plugin *plugin, nb_node draft,
                  const nb_plugin_record *record, nb_value *results) {
    nb_plugin_shapes found;
    nb_blob *packed = NULL;
    nb_status status = nb_plugin_record_pack(record, &packed);
    draft.contents = nb_as_contents(packed);
    if (nb_layer_check(graph, status) &&
        infer(graph, plugin, &draft, record->output_count, &found)) {
        draft.type = found.types[0];
        draft.shape = found.shapes[0];
        draft.attributes.code = plugin->synchronizes;
        results[0] = nb_graph_add(graph, &draft);
        for (int i = 1; i < record->output_count; i++)
            results[i] = nb_graph_add(graph, &(nb_node){.primitive = NB_RESULT,
                                                        .type = found.types[i],
                                                        .shape = found.shapes[i],
                                                        .attributes.port = i,
                                                        .input_count = 1,
                                                        .inputs = results});
    }
    nb_blob_release(packed);
}

static const nb_plugin *check_arguments(nb_graph *graph, const char *name, nb_tensor *const *inputs,
                                        int32_t input_count, const nb_plugin_options *options) {
    if (!graph || !nb_layer_check(graph, NB_CHECK_RESERVED(options)))
        return NULL;
    const nb_plugin *plugin =
        name ? nb_find_plugin(name, options->version ? options->version : INT32_MAX) : NULL;
    if (!name || (input_count && !inputs))
        NB_REFUSE(graph, "the plugin's name or its list of inputs is NULL");
    else if ((uint32_t)input_count > NB_MAX_PLUGIN_TENSORS ||
             (uint32_t)options->output_count > NB_MAX_PLUGIN_TENSORS)
        NB_REFUSE(graph, "it has %d inputs and %d outputs, but a plugin takes up to %d of each",
                  input_count, options->output_count, NB_MAX_PLUGIN_TENSORS);
    else if (!plugin && nb_find_plugin(name, INT32_MAX))
        nb_layer_check(graph,
                       NB_FAIL_WITH(NB_ERROR_UNAVAILABLE, NB_DETAIL_MISSING_PLUGIN,
                                    "plugin \"%s\" is registered only in versions later than %d",
                                    name, options->version));
    else if (!plugin)
        nb_layer_check(
            graph,
            NB_FAIL_WITH(
                NB_ERROR_UNAVAILABLE, NB_DETAIL_MISSING_PLUGIN,
                "plugin \"%s\" is not registered; call nb_register_plugin or nb_load_plugins",
                name));
    return nb_graph_status(graph) == NB_OK ? plugin : NULL;
}

nb_tensor *nb_network_add_plugin(nb_network *network, const char *name, nb_tensor *const *inputs,
                                 int32_t input_count, const nb_plugin_options *options) {
    static const nb_plugin_options usual = {0};
    options = options ? options : &usual;
    nb_graph *graph = nb_layer_begin(network, "plugin");
    const nb_plugin *plugin = check_arguments(graph, name, inputs, input_count, options);
    nb_value operands[NB_MAX_PLUGIN_TENSORS], results[NB_MAX_PLUGIN_TENSORS] = {0};
    for (int i = 0; plugin && i < input_count; i++)
        if (!(operands[i] = nb_layer_operand(network, inputs[i], "an input")))
            plugin = NULL;
    int count = options->output_count ? options->output_count : 1;
    if (plugin)
        lower(graph, plugin,
              (nb_node){.primitive = NB_PLUGIN, .input_count = input_count, .inputs = operands},
              &(nb_plugin_record){name, plugin->version, count, options->parameters}, results);

    nb_tensor *outputs[NB_MAX_PLUGIN_TENSORS] = {0};
    for (int i = 1; plugin && i < count; i++)
        outputs[i] = nb_layer_output(network, results[i]);
    outputs[0] = nb_layer_end(network, results[0]);
    for (int i = 0; options->outputs && i < count && i < NB_MAX_PLUGIN_TENSORS; i++)
        options->outputs[i] = outputs[0] ? outputs[i] : NULL;
    return outputs[0];
}
