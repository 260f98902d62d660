/* Network in, engine out. */
#include "builder/builder.h"
#include "ir/graph/quantize.h"
#include "ir/graph/small_types.h"
#include "layers/network.h"

/* `engine->card` is the one to plan for if the builder names none, and there is no GPU. */
static nb_status open_offline(const nb_builder *builder, nb_engine *engine) {
    const nb_backend *backend;
    NB_TRY(nb_backend_find(NB_TARGET_CUDA, &backend));
    nb_log(NB_LOG_WARNING, "building an untuned CUDA engine, since %s", engine->why_offline.text);
    return backend->open(
        &(nb_device_options){.offline = true,
                             .excluded = engine->excluded,
                             .card = builder->card.capability ? builder->card : engine->card},
        &engine->device);
}

static nb_status open_named_card(const nb_builder *builder, nb_engine *engine) {
    nb_label capability = nb_capability_label(builder->card.capability);
    if (builder->target == NB_TARGET_CPU)
        return NB_INVALID("compute capability %s is that of a GPU, but the target is the CPU",
                          capability.text);
    nb_label_append(
        &engine->why_offline,
        "it is planned for compute capability %s with no GPU; it runs once it is saved and loaded",
        capability.text);
    return open_offline(builder, engine);
}

static nb_status open_device(const nb_builder *builder, nb_target target, nb_engine *engine) {
    if (builder->card.capability)
        return open_named_card(builder, engine);
    if (builder->assumes_fusions)
        return NB_INVALID("fusions can be assumed only in a plan for a named compute capability");
    const nb_backend *backend = NULL;
    nb_device_options options = builder->device;
    options.excluded = engine->excluded;
    nb_status status = nb_backend_find(target ? target : NB_TARGET_CUDA, &backend);
    if (status == NB_OK)
        status = backend->open(&options, &engine->device);
    if (status != NB_ERROR_UNAVAILABLE)
        return status;
    if (target == NB_TARGET_DEFAULT) {
        nb_log(NB_LOG_WARNING, "building for the CPU, since CUDA is not available: %s",
               nb_last_error());
        return nb_cpu_backend.open(&options, &engine->device);
    }
    nb_label_append(&engine->why_offline, "CUDA is not available: %s", nb_last_error());
    return open_offline(builder, engine);
}

/* An input takes the type of the caller's buffer, or becomes symbols if it decides a shape. */
static nb_value adapt_input(nb_graph *graph, nb_value node, void *network) {
    if (node->primitive != NB_INPUT)
        return node;
    const nb_port *port = &graph->inputs.items[node->attributes.port];
    if (port->decides_shape)
        return nb_input_as_symbols(graph, node);
    nb_node draft = *node;
    draft.type = nb_storage_type(port->type);
    draft.shape = nb_packed_shape(&graph->pool, port->type, node->shape);
    nb_value given = nb_unpack(graph, nb_graph_add(graph, &draft), port->type, node->shape);
    return nb_convert_small_floats(
        graph, given, port->type,
        nb_tensor_type(nb_network_input(network, (int32_t)node->attributes.port)), NULL);
}

nb_status nb_adapt_to_ports(nb_graph *graph, const nb_network *network) {
    NB_TRY(nb_graph_rewrite(graph, adapt_input, (void *)network));
    for (size_t i = 0; i < graph->outputs.count; i++) {
        nb_port *port = &graph->outputs.items[i];
        graph->origin = port->value->origin;
        nb_type own = nb_tensor_type(nb_network_output(network, (int32_t)i));
        port->value = nb_pack(
            graph, nb_convert_small_floats(graph, port->value, own, port->type, NULL), port->type);
    }
    return nb_graph_sweep(graph);
}

static nb_status make_portable_graph(const nb_builder *builder, const nb_network *network,
                                     nb_engine *engine) {
    NB_TRY(nb_graph_clone(network->graph, NULL, NULL, &engine->graph));
    nb_graph *graph = engine->graph;
    graph->precision = builder->precision;
    graph->is_to_be_calibrated =
        builder->accuracy.quantization && !nb_graph_is_quantized(network->graph);
    for (size_t i = 0; i < builder->profiles.count || i == 0; i++) {
        nb_profile_bounds *range;
        NB_TRY(nb_engine_add_profile(engine, graph->pool.symbols.count, &range));
        nb_status status = nb_profile_resolve(
            builder->profiles.count ? builder->profiles.items[i] : NULL, graph, range);
        if (status != NB_OK && builder->profiles.count)
            nb_prefix_error("profile %zu", i);
        NB_TRY(status);
    }
    NB_TRY(nb_adapt_to_ports(graph, network));
    NB_TRY(nb_progress_report(&builder->progress, "simplifying", 0, 1));
    NB_TRY(nb_simplify(graph, &builder->tracing));
    return nb_progress_report(&builder->progress, "simplifying", 1, 1);
}

/* Plans an engine that has its graph, its profiles, its workspace limit and its device. */
static nb_status tune(nb_builder *builder, nb_engine *engine) {
    const nb_device *device = engine->device;
    engine->built_for = device->backend->target;
    engine->card = device->card;
    engine->threads = builder->device.threads;
    engine->allocator = builder->device.allocator;
    nb_cache *known;
    NB_TRY(nb_timings_for(builder, engine, &known));
    NB_TRY(nb_engine_make_plans(engine, &(nb_tuning){.level = builder->level,
                                                     .workspace_limit = engine->workspace_limit,
                                                     .known = known,
                                                     .assumes_fusions = builder->assumes_fusions,
                                                     .progress = builder->progress,
                                                     .tracing = &builder->tracing}));
    NB_TRY(nb_engine_keep_tactics(engine));
    for (size_t i = 0; i < engine->cache.entries.count; i++) {
        const nb_cache_entry *entry = engine->cache.entries.items[i];
        NB_TRY(nb_cache_put(known, entry->key, entry->value));
    }
    return NB_OK;
}

static nb_status build(nb_builder *builder, const nb_network *network, nb_engine *engine) {
    engine->workspace_limit = builder->workspace_limit;
    engine->excluded = builder->device.excluded;
    NB_TRY(nb_metadata_merge(&network->metadata, &builder->metadata, &engine->metadata));
    NB_TRY(make_portable_graph(builder, network, engine));
    NB_TRY(nb_keep_refit_graph(builder, network, engine));
    NB_TRY(open_device(builder, builder->target, engine));
    NB_TRY(nb_settle_precisions(builder, network, engine));
    NB_TRY(tune(builder, engine));
    return nb_embed_self_test(builder, engine);
}

nb_status nb_builder_build(nb_builder *builder, const nb_network *network, nb_engine **engine) {
    NB_REQUIRE(engine);
    *engine = NULL;
    NB_REQUIRE(builder);
    NB_REQUIRE(network);
    nb_accuracy_forget_build(&builder->accuracy);
    NB_TRY(nb_network_status(network));
    if (network->body)
        return NB_INVALID(
            "a loop or a conditional is still open; call nb_network_end_loop or nb_network_end_if");
    if (network->graph->outputs.count == 0)
        return NB_INVALID("the network has no output; call nb_network_mark_output");
    nb_engine *made = nb_engine_create();
    nb_status status = made ? build(builder, network, made) : NB_ERROR_OUT_OF_MEMORY;
    if (status == NB_OK)
        *engine = made;
    else
        nb_engine_destroy(made);
    return status;
}

/* ---- Tuning again ---- */

static nb_status retune(nb_builder *builder, const nb_engine *old, nb_engine **made) {
    int32_t gpus;
    if (!builder->target && !builder->card.capability &&
        nb_target_get_device_count(old->built_for, &gpus) != NB_OK)
        return NB_FAIL_WITH(NB_ERROR_UNAVAILABLE, NB_DETAIL_NO_DEVICE,
                            "there is nothing to tune for, since CUDA is not available: %s. Name a "
                            "target for a CPU engine, or for an untuned CUDA engine",
                            nb_last_error());
    if (builder->is_refittable)
        NB_TRY(nb_engine_check_refittable(old));
    NB_TRY(nb_engine_create_like(old, made));
    nb_engine *engine = *made;
    if (builder->has_workspace_limit)
        engine->workspace_limit = builder->workspace_limit;
    if (builder->has_exclusions)
        engine->excluded = builder->device.excluded;
    NB_TRY(nb_metadata_merge(&old->metadata, &builder->metadata, &engine->metadata));
    NB_TRY(nb_graph_clone(old->graph, NULL, NULL, &engine->graph));
    if (old->refit_graph.graph)
        NB_TRY(nb_refit_graph_copy(&old->refit_graph, NULL, &engine->refit_graph));
    NB_TRY(nb_self_test_copy(&old->self_test, old->self_test.tensors.count, &engine->self_test));
    if (old->accuracy && !(engine->accuracy = nb_copy_string(old->accuracy)))
        return NB_ERROR_OUT_OF_MEMORY;
    NB_TRY(open_device(builder, builder->target ? builder->target : old->built_for, engine));
    NB_TRY(tune(builder, engine));
    return nb_embed_self_test(builder, engine);
}

nb_status nb_builder_retune(nb_builder *builder, const nb_engine *old, nb_engine **engine) {
    NB_REQUIRE(engine);
    *engine = NULL;
    NB_REQUIRE(builder);
    NB_REQUIRE(old);
    nb_engine *made = NULL;
    nb_status status = retune(builder, old, &made);
    if (status == NB_OK)
        *engine = made;
    else
        nb_engine_destroy(made);
    return status;
}
