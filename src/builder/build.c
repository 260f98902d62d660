/* Network in, engine out. */
#include "builder/builder.h"
#include "ir/compact.h"
#include "layers/network.h"

static nb_status open_device(const nb_builder *builder, nb_engine *engine) {
    const nb_backend *backend = NULL;
    nb_device_options options = builder->device;
    nb_status status =
        nb_backend_find(builder->target ? builder->target : NB_TARGET_CUDA, &backend);
    if (status == NB_OK)
        status = backend->open(&options, &engine->device);
    if (status != NB_ERROR_UNAVAILABLE)
        return status;
    if (builder->target == NB_TARGET_DEFAULT) {
        nb_log(NB_LOG_WARNING, "building for the CPU, since CUDA is not available: %s",
               nb_last_error());
        return nb_cpu_backend.open(&options, &engine->device);
    }
    nb_label_append(&engine->why_offline, "CUDA is not available: %s", nb_last_error());
    nb_log(NB_LOG_WARNING, "building an untuned CUDA engine, since %s", engine->why_offline.text);
    options.offline = true;
    return backend->open(&options, &engine->device);
}

/* An input takes the type of the caller's buffer, or becomes symbols if it decides a shape. */
static nb_value adapt_input(nb_graph *graph, nb_value node, void *network) {
    if (node->primitive != NB_INPUT)
        return node;
    const nb_port *port = &graph->inputs.items[node->is.port];
    if (port->decides_shape)
        return nb_input_as_symbols(graph, node);
    nb_node draft = *node;
    draft.type = nb_storage_type(port->type);
    draft.shape = nb_packed_shape(&graph->pool, port->type, node->shape);
    nb_value given = nb_unpack(graph, nb_graph_add(graph, &draft), port->type, node->shape);
    return nb_convert_codes(graph, given, port->type,
                            nb_tensor_type(nb_network_input(network, (int32_t)node->is.port)),
                            NULL);
}

static nb_status make_portable_graph(const nb_builder *builder, const nb_network *network,
                                     nb_engine *engine) {
    NB_TRY(nb_graph_clone(network->graph, NULL, NULL, &engine->graph));
    nb_graph *graph = engine->graph;
    graph->precision = builder->precision;
    for (size_t i = 0; i < builder->profiles.count || i == 0; i++) {
        nb_range *range;
        NB_TRY(nb_engine_add_profile(engine, &range));
        nb_status status = nb_profile_resolve(
            builder->profiles.count ? builder->profiles.items[i] : NULL, graph, range);
        if (status != NB_OK && builder->profiles.count)
            nb_prefix_error("profile %zu", i);
        NB_TRY(status);
    }
    NB_TRY(nb_graph_rewrite(graph, adapt_input, (void *)network));
    for (size_t i = 0; i < graph->outputs.count; i++) {
        nb_port *port = &graph->outputs.items[i];
        graph->origin = port->value->origin;
        nb_type own = nb_tensor_type(nb_network_output(network, (int32_t)i));
        port->value =
            nb_pack(graph, nb_convert_codes(graph, port->value, own, port->type, NULL), port->type);
    }
    NB_TRY(nb_graph_sweep(graph));
    NB_TRY(nb_progress_report(&builder->progress, "simplifying", 0, 1));
    NB_TRY(nb_simplify(graph));
    return nb_progress_report(&builder->progress, "simplifying", 1, 1);
}

static nb_status build(nb_builder *builder, const nb_network *network, nb_engine *engine) {
    NB_TRY(make_portable_graph(builder, network, engine));
    NB_TRY(open_device(builder, engine));
    const nb_device *device = engine->device;
    engine->built_for = device->backend->target;
    engine->workspace_limit = builder->workspace_limit;
    nb_cache *known;
    NB_TRY(nb_timings_find(&builder->timings, device->identity.text, builder->level,
                           builder->workspace_limit, &known));
    NB_TRY(nb_engine_make_plans(engine, &(nb_tuning){.level = builder->level,
                                                     .workspace_limit = builder->workspace_limit,
                                                     .known = known,
                                                     .progress = builder->progress}));
    if (device->offline || !device->backend->time)
        return NB_OK;
    engine->cache_identity = device->identity;
    for (size_t i = 0; i < engine->plans.count; i++) {
        NB_TRY(nb_plan_save_tactics(engine->plans.items[i], &engine->cache));
        NB_TRY(nb_plan_save_tactics(engine->plans.items[i], known));
    }
    return NB_OK;
}

nb_status nb_builder_build(nb_builder *builder, const nb_network *network, nb_engine **engine) {
    NB_REQUIRE(engine);
    *engine = NULL;
    NB_REQUIRE(builder);
    NB_REQUIRE(network);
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
