/* Finding a network's named weights, and keeping them in an engine. */
#include "base/streaming.h"
#include "builder/builder.h"
#include "layers/network.h"
#include "netbuild/refit.h"

nb_status nb_builder_set_refittable(nb_builder *builder, bool refittable) {
    NB_REQUIRE(builder);
    builder->is_refittable = refittable;
    return NB_OK;
}

/* For each layer, the name of its weights or NULL. */
static const char **find_names(const nb_network *network) {
    const char **names = NB_NEW(const char *, network->layers.count);
    for (size_t i = network->names.count; names && i-- > 0;) {
        const nb_named_tensor *named = &network->names.items[i];
        if (named->tensor->layer->weights)
            names[named->tensor->layer->index] = named->name;
    }
    for (size_t i = 0; names && i < network->layers.count; i++)
        if (network->layers.items[i]->weights && network->layers.items[i]->is_named)
            names[i] = nb_layer_name(network->layers.items[i]);
    return names;
}

static bool same_text(const void *weights, const void *name) {
    return strcmp(((const nb_named_weights *)weights)->name, name) == 0;
}

nb_status nb_list_named_weights(const nb_network *network, nb_refit_graph *list) {
    const char **names = find_names(network);
    bool ok = names;
    for (size_t i = 0; ok && i < network->layers.count; i++) {
        const nb_layer *layer = network->layers.items[i];
        if (names[i])
            ok = NB_APPEND(&list->weights,
                           (nb_named_weights){.name = names[i],
                                              .type = nb_tensor_type(layer->outputs.items[0]),
                                              .shape = nb_tensor_shape(layer->outputs.items[0]),
                                              .node = layer->weights});
    }
    nb_free((void *)names);
    for (size_t i = 0; ok && i < list->weights.count; i++) {
        nb_named_weights *weights = &list->weights.items[i];
        uint64_t hash = nb_hash_string(weights->name);
        nb_named_weights *first = nb_table_find(&list->index, hash, same_text, weights->name);
        if (first)
            first->refit_blocker = weights->refit_blocker = NB_FIXED_AS_AMBIGUOUS;
        else if (weights->node->was_read)
            weights->refit_blocker = NB_FIXED_AS_READ;
        ok = first || nb_table_insert(&list->index, hash, weights);
    }
    return ok ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
}

static nb_status copy_graph(const nb_network *network, const nb_refit_graph *list,
                            nb_graph **graph) {
    int32_t *numbers = NB_NEW(int32_t, network->layers.count + 1);
    if (!numbers)
        return NB_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < list->weights.count; i++)
        if (!list->weights.items[i].refit_blocker)
            numbers[list->weights.items[i].node->weights] = (int32_t)i + 1;
    nb_status status = nb_graph_clone_hiding(network->graph, numbers, graph);
    nb_free(numbers);
    NB_TRY(status);
    return nb_adapt_to_ports(*graph, network);
}

static nb_status keep(const nb_network *network, const nb_refit_graph *list, nb_refit_graph *kept) {
    kept->lowering = NB_LOWERING;
    NB_TRY(copy_graph(network, list, &kept->graph));
    for (size_t i = 0; i < list->weights.count; i++) {
        nb_named_weights weights = list->weights.items[i];
        weights.name = nb_graph_keep_string(kept->graph, weights.name);
        nb_graph_allocated(kept->graph, NB_APPEND(&kept->weights, weights));
    }
    NB_TRY(nb_graph_status(kept->graph));
    NB_TRY(nb_refit_graph_link(kept));
    for (size_t i = 0; i < list->weights.count; i++) {
        const nb_blob *values = nb_node_carry(list->weights.items[i].node);
        if (kept->weights.items[i].refit_blocker)
            kept->weights.items[i].checksum =
                nb_stream_checksum(&(nb_bytes){values->data, values->size}, 1);
    }
    return NB_OK;
}

nb_status nb_keep_refit_graph(const nb_builder *builder, const nb_network *network,
                              nb_engine *engine) {
    if (!builder->is_refittable)
        return NB_OK;
    nb_refit_graph list = {0};
    nb_status status = nb_list_named_weights(network, &list);
    if (status == NB_OK)
        status = keep(network, &list, &engine->refit_graph);
    nb_refit_graph_release(&list);
    if (status == NB_OK)
        engine->refit_graph.graph->precision = builder->precision;
    return status;
}
