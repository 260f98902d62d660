/* A network's life, its layers and its tensors. */
#include "layers/network.h"
#include "base/ceilings.h"
#include "compiler/plan/plan.h"
#include "ir/graph/describe.h"
#include "ir/graph/small_types.h"
#include "netbuild/metadata.h"
#include <fnmatch.h>

nb_status nb_network_create(nb_network **network) {
    NB_REQUIRE(network);
    *network = NB_NEW(nb_network, 1);
    if (*network && nb_graph_create(&(*network)->graph) == NB_OK) {
        (*network)->graph->weights_policy = NB_WEIGHTS_WATCHED;
        return NB_OK;
    }
    nb_free(*network);
    *network = NULL;
    return NB_ERROR_OUT_OF_MEMORY;
}

static void release_layer(nb_layer *layer) {
    nb_free((void *)layer->inputs.items);
    nb_free((void *)layer->outputs.items);
}

void nb_network_destroy(nb_network *network) {
    if (!network)
        return;
    for (size_t i = 0; i < network->layers.count; i++)
        release_layer(network->layers.items[i]);
    nb_free((void *)network->layers.items);
    nb_free((void *)network->inputs.items);
    nb_free((void *)network->outputs.items);
    nb_free(network->names.items);
    nb_table_release(&network->latest);
    nb_table_release(&network->extents);
    nb_metadata_release(&network->metadata);
    nb_graph_destroy(network->graph);
    nb_free(network);
}

nb_status nb_network_set_metadata(nb_network *network, const char *key, const char *value) {
    NB_REQUIRE(network);
    return nb_metadata_set(&network->metadata, key, value, true);
}

nb_status nb_network_status(const nb_network *network) {
    NB_REQUIRE(network);
    return nb_sticky_status(&network->graph->error);
}

void nb_network_clear_error(nb_network *network) {
    if (!network)
        return;
    network->graph->error.status = NB_OK;
    network->graph->pool.failed = false;
}

void nb_network_set_error(nb_network *network, nb_status status, const char *message) {
    if (!network || status == NB_OK)
        return;
    nb_restate_error(message ? message : nb_status_name(status));
    network->graph->error.status = NB_OK;
    nb_sticky_keep(&network->graph->error, status);
}

/* ---- Adding a layer ---- */

nb_graph *nb_layer_begin(nb_network *network, const char *kind) {
    if (!network) {
        nb_set_error("cannot add a layer (%s): the network is NULL", kind);
        return NULL;
    }
    nb_graph *graph = network->graph;
    if (nb_graph_status(graph) != NB_OK)
        return NULL;
    int32_t index = (int32_t)graph->layers.count;
    if (index == NB_MAX_LAYERS) {
        nb_graph_fail(graph, NB_ERROR_UNSUPPORTED, "a network can have at most %d layers",
                      NB_MAX_LAYERS);
        return NULL;
    }
    nb_label name = {""};
    nb_label_append(&name, "%s_%d", kind, index);
    nb_layer_info source = {network->next_name ? network->next_name
                                               : nb_graph_keep_string(graph, name.text),
                            kind, NB_PRECISION_DEFAULT};
    nb_layer *layer = nb_bump_allocate(&graph->bump, sizeof *layer);
    if (!nb_graph_allocated(graph, layer &&
                                       NB_RESERVE(&network->layers, network->layers.count + 1) &&
                                       NB_APPEND(&graph->layers, source)))
        return NULL;
    *layer = (nb_layer){.network = network, .index = index};
    network->open = layer;
    network->guard_count = graph->guards.count;
    network->symbol_count = graph->pool.symbols.count;
    graph->origin = nb_origin_of_layers(graph, &index, 1);
    return graph;
}

nb_value nb_layer_operand(nb_network *network, nb_tensor *tensor, const char *what) {
    if (!network || !network->open || nb_graph_status(network->graph) != NB_OK)
        return NULL;
    if (!tensor || tensor->network != network)
        return NB_REFUSE(network->graph, "%s %s", what,
                         tensor ? "belongs to another network" : "is NULL");
    tensor->use_count++;
    nb_note_reading(network, tensor->value, network->body);
    return nb_graph_allocated(network->graph, NB_APPEND(&network->open->inputs, tensor))
               ? nb_layer_admit(network, tensor->value, what)
               : NULL;
}

bool nb_layer_check(nb_graph *graph, nb_status status) {
    nb_sticky_keep(&graph->error, status);
    return nb_graph_status(graph) == NB_OK;
}

nb_tensor *nb_layer_output(nb_network *network, nb_value value) {
    if (!value || !network || !network->open)
        return NULL;
    nb_tensor *tensor = nb_bump_allocate(&network->graph->bump, sizeof *tensor);
    if (!nb_graph_allocated(network->graph, tensor && NB_APPEND(&network->open->outputs, tensor)))
        return NULL;
    *tensor = (nb_tensor){network, value, .layer = network->open};
    return tensor;
}

static void take_back(nb_network *network, nb_layer *layer) {
    nb_graph *graph = network->graph;
    nb_status status = nb_graph_status(graph);
    nb_prefix_error("layer \"%s\"", graph->layers.items[--graph->layers.count].name);
    graph->error.status = NB_OK;
    nb_sticky_keep(&graph->error, status);
    graph->guards.count = network->guard_count;
    while (graph->measures.count &&
           (size_t)graph->measures.items[graph->measures.count - 1]->attributes.port >=
               network->symbol_count)
        graph->measures.count--;
    nb_forget_input_symbols(graph, network->symbol_count);
    release_layer(layer);
}

nb_tensor *nb_layer_end(nb_network *network, nb_value value) {
    if (!network || !network->open)
        return NULL;
    nb_tensor *tensor = nb_layer_output(network, value);
    nb_layer *layer = network->open;
    network->open = NULL;
    if (!tensor)
        nb_graph_fail(network->graph, NB_ERROR_INTERNAL, "it gave no result and no reason");
    if (nb_graph_status(network->graph) != NB_OK) {
        take_back(network, layer);
        return NULL;
    }
    nb_tensor **outputs = layer->outputs.items; /* the first output was added last */
    memmove((void *)(outputs + 1), (const void *)outputs,
            (layer->outputs.count - 1) * sizeof(nb_tensor *));
    outputs[0] = tensor;
    network->layers.items[network->layers.count++] = layer;
    return tensor;
}

/* ---- Layers ---- */

static nb_layer_info *source_of(const nb_layer *layer) {
    return &layer->network->graph->layers.items[layer->index];
}

static nb_status keep_name(nb_network *network, const char *name, const char **copy) {
    const char *kept = nb_bump_copy_string(&network->graph->bump, name);
    if (kept)
        *copy = kept;
    return kept ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
}

nb_status nb_layer_set_name(nb_layer *layer, const char *name) {
    NB_REQUIRE(layer);
    NB_REQUIRE(name);
    NB_TRY(keep_name(layer->network, name, &source_of(layer)->name));
    layer->is_named = true;
    return NB_OK;
}

const char *nb_layer_name(const nb_layer *layer) {
    return layer ? source_of(layer)->name : NULL;
}

nb_status nb_network_name_next_layers(nb_network *network, const char *name) {
    NB_REQUIRE(network);
    network->next_name = NULL;
    return name ? keep_name(network, name, &network->next_name) : NB_OK;
}

nb_status nb_layer_set_precision(nb_layer *layer, nb_precision precision) {
    NB_REQUIRE(layer);
    if (!nb_precision_name(precision))
        return NB_INVALID("layer \"%s\": %d is not a precision", nb_layer_name(layer),
                          (int)precision);
    source_of(layer)->pin = precision;
    return NB_OK;
}

nb_status nb_network_set_layer_precision(nb_network *network, const char *pattern,
                                         nb_precision precision) {
    NB_REQUIRE(network);
    NB_REQUIRE(pattern);
    nb_text glob = {0};
    for (const char *c = pattern; *c; c++) /* names hold brackets, which stand for themselves */
        nb_text_append(&glob, "%s%c", strchr("?[\\", *c) ? "\\" : "", *c);
    nb_status status = glob.failed ? NB_ERROR_OUT_OF_MEMORY : NB_OK;
    bool found = false;
    for (size_t i = 0; status == NB_OK && i < network->layers.count; i++)
        if (fnmatch(nb_text_string(&glob), nb_layer_name(network->layers.items[i]), 0) == 0) {
            status = nb_layer_set_precision(network->layers.items[i], precision);
            found = true;
        }
    nb_text_release(&glob);
    return status != NB_OK || found ? status
                                    : NB_INVALID("no layer's name matches \"%s\"", pattern);
}

/* ---- Tensors ---- */

nb_dims nb_tensor_shape(const nb_tensor *tensor) {
    return tensor ? nb_shape_to_dims(&tensor->network->graph->pool, &tensor->value->shape)
                  : (nb_dims){.rank = -1};
}

nb_type nb_tensor_type(const nb_tensor *tensor) {
    return tensor ? tensor->value->type : NB_TYPE_NONE;
}

nb_layer *nb_tensor_layer(const nb_tensor *tensor) {
    return tensor ? tensor->layer : NULL;
}

size_t nb_tensor_use_count(const nb_tensor *tensor) {
    return tensor ? tensor->use_count : 0;
}

bool nb_tensor_is_constant(const nb_tensor *tensor) {
    return tensor && tensor->value->constant && nb_dims_volume(nb_tensor_shape(tensor)) >= 0;
}

nb_status nb_tensor_get_values(const nb_tensor *tensor, void *values, size_t size) {
    NB_REQUIRE(tensor);
    NB_REQUIRE(values);
    nb_value value = tensor->value;
    const char *name = nb_layer_name(tensor->layer);
    if (!nb_tensor_is_constant(tensor))
        return NB_INVALID("the output of layer \"%s\" is not a constant: it depends on an input",
                          name);
    size_t count = (size_t)nb_dims_volume(nb_tensor_shape(tensor));
    if (count > SIZE_MAX / 8 || size != nb_type_bytes(value->type, count))
        return NB_INVALID(
            "the output of layer \"%s\" has %zu elements of %s, which are not %zu bytes", name,
            count, nb_type_name(value->type), size);
    nb_graph *graph = tensor->network->graph;
    if (nb_type_is_packed(value->type)) {
        value = nb_pack(graph, nb_relabel(graph, value, NB_UINT8), value->type);
        if (!value)
            return nb_graph_status(graph);
    }
    nb_blob *blob = nb_blob_retain(nb_node_read(value));
    if (!blob)
        NB_TRY(nb_compute_constant(graph, value, nb_storage_type(value->type),
                                   nb_layout_order(NB_LAYOUT_LINEAR, value->shape.rank), &blob));
    if (size)
        memcpy(values, blob->data, size);
    nb_blob_release(blob);
    return NB_OK;
}

static bool has_name(const void *entry, const void *name) {
    return strcmp(((const nb_named_tensor *)entry)->name, name) == 0;
}

static nb_named_tensor *find_name(const nb_network *network, const char *name) {
    return nb_table_find(&network->latest, nb_hash_string(name), has_name, name);
}

nb_status nb_tensor_add_name(nb_tensor *tensor, const char *name) {
    NB_REQUIRE(tensor);
    NB_REQUIRE(name);
    nb_network *network = tensor->network;
    if (!NB_RESERVE(&network->names, network->names.count + 1))
        return NB_ERROR_OUT_OF_MEMORY;
    nb_named_tensor *entry = find_name(network, name);
    if (!entry) {
        entry = nb_bump_allocate(&network->graph->bump, sizeof *entry);
        if (!entry || keep_name(network, name, &entry->name) != NB_OK ||
            !nb_table_insert(&network->latest, nb_hash_string(name), entry))
            return NB_ERROR_OUT_OF_MEMORY;
    }
    entry->tensor = tensor;
    network->names.items[network->names.count++] = *entry;
    if (!tensor->value->name)
        tensor->value->name = entry->name;
    return NB_OK;
}

nb_tensor *nb_network_find_tensor(const nb_network *network, const char *name) {
    const nb_named_tensor *entry = network && name ? find_name(network, name) : NULL;
    if (entry)
        return entry->tensor;
    nb_set_error("the network has no tensor named \"%s\"", name ? name : "(NULL)");
    return NULL;
}
