/* From input shapes to the sizes of everything, and the tactics that take them. */
#include "context/context.h"
#include <inttypes.h>

static void unbind_tactics(const nb_plan *plan, nb_prepared *prepared) {
    for (size_t i = 0; prepared->tactics && i < plan->choices.count; i++)
        nb_tactic_unbind(prepared->tactics[i].tactic, prepared->tactics[i].binding);
    nb_free(prepared->tactics);
    prepared->tactics = NULL;
}

void nb_prepared_destroy(const nb_engine *engine, nb_prepared *prepared) {
    if (!prepared)
        return;
    for (size_t i = 0; i < NB_CACHED_RECORDINGS; i++) {
        if (prepared->replays[i].recording)
            engine->device->backend->destroy_recording(prepared->replays[i].recording);
        nb_free((void *)prepared->replays[i].addresses);
    }
    unbind_tactics(engine->plans.items[prepared->profile], prepared);
    nb_sizes_release(&prepared->sizes);
    nb_free(prepared->bytes);
    nb_free(prepared);
}

/* Refuses an extent that differs from the symbol's value, which the last one of its name gave. */
static nb_status check_agreement(const nb_context *context, size_t input, int axis) {
    const nb_graph *graph = context->engine->graph;
    int64_t symbol = nb_input_symbol(graph, &graph->inputs.items[input], axis);
    int64_t extent = context->inputs[input].shape.d[axis];
    if (symbol < 0 || context->symbols[symbol] == extent)
        return NB_OK;
    for (size_t i = 0; i < graph->inputs.count; i++)
        for (int other = 0; other < graph->inputs.items[i].shape.rank; other++)
            if (nb_input_symbol(graph, &graph->inputs.items[i], other) == symbol &&
                context->inputs[i].shape.d[other] != extent)
                return NB_INVALID("axis %d of input \"%s\" is %" PRId64
                                  " and axis %d of input \"%s\" is %" PRId64
                                  ", but both are the dimension \"%s\" and have to agree",
                                  axis, graph->inputs.items[input].name, extent, other,
                                  graph->inputs.items[i].name, context->inputs[i].shape.d[other],
                                  graph->pool.symbols.items[symbol].name);
    return NB_OK;
}

static nb_status gather_symbols(nb_context *context) {
    const nb_graph *graph = context->engine->graph;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const nb_port *port = &graph->inputs.items[i];
        if (!context->inputs[i].is_set)
            return NB_INVALID("input \"%s\" has no %s yet; call nb_context_set_input_%s",
                              port->name, port->decides_shape ? "values" : "shape",
                              port->decides_shape ? "values" : "shape");
        for (int axis = 0; axis < port->shape.rank; axis++)
            if (nb_input_symbol(graph, port, axis) >= 0)
                context->symbols[nb_input_symbol(graph, port, axis)] =
                    context->inputs[i].shape.d[axis];
    }
    for (size_t i = 0; i < graph->inputs.count; i++)
        for (int axis = 0; axis < graph->inputs.items[i].shape.rank; axis++)
            NB_TRY(check_agreement(context, i, axis));
    return NB_OK;
}

static nb_status measure(const nb_context *context, nb_prepared *prepared) {
    const nb_graph *graph = context->engine->plans.items[context->profile]->graph;
    prepared->profile = context->profile;
    NB_TRY(nb_sizes_init(&prepared->sizes, &graph->pool, context->symbols));
    NB_TRY(nb_graph_check_guards(graph, &prepared->sizes));
    prepared->bytes = NB_NEW(size_t, nb_port_count(graph));
    for (size_t i = 0; prepared->bytes && i < nb_port_count(graph); i++) {
        const nb_port *port = nb_port_at(graph, i);
        int64_t volume = nb_dims_volume(nb_shape_evaluate(&prepared->sizes, nb_port_shape(port)));
        if (volume < 0)
            return NB_INVALID("these inputs leave \"%s\" with no valid shape", port->name);
        prepared->bytes[i] = port->decides_shape ? 0 : nb_type_bytes(port->type, (size_t)volume);
    }
    return prepared->bytes ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
}

nb_status nb_context_resolve_shapes(nb_context *context) {
    if (context->current)
        return NB_OK;
    NB_TRY(gather_symbols(context));
    size_t symbol_bytes = context->engine->graph->pool.symbols.count * sizeof *context->symbols;
    nb_prepared **oldest = &context->cache[0];
    for (size_t i = 0; i < NB_CACHED_SHAPES && !context->current; i++) {
        nb_prepared *entry = context->cache[i];
        if (entry && entry->profile == context->profile &&
            !memcmp(entry->sizes.symbols, context->symbols, symbol_bytes))
            context->current = entry;
        else if (*oldest && (!entry || entry->last_use < (*oldest)->last_use))
            oldest = &context->cache[i];
    }
    if (!context->current) {
        nb_prepared *made = NB_NEW(nb_prepared, 1);
        nb_status status = made ? measure(context, made) : NB_ERROR_OUT_OF_MEMORY;
        nb_prepared_destroy(context->engine, status == NB_OK ? *oldest : made);
        NB_TRY(status);
        context->current = *oldest = made;
    }
    context->current->last_use = ++context->clock;
    return NB_OK;
}

static nb_status bind_choice(const nb_plan *plan, const nb_choice *choice, const nb_sizes *sizes,
                             nb_bound_tactic *bound) {
    const nb_step *step = &plan->steps.items[choice->step];
    if (nb_step_is_idle(step, sizes))
        return NB_OK;
    bool is_opt = nb_sizes_equal(sizes, &plan->opt);
    nb_status status = NB_ERROR_UNSUPPORTED;
    for (int i = 0; status == NB_ERROR_UNSUPPORTED && i < choice->count; i++) {
        if (choice->tactics[i]->reach == NB_REACH_OPT && !is_opt)
            continue;
        bound->tactic = choice->tactics[i];
        status = nb_tactic_bind(bound->tactic, sizes, &bound->binding);
    }
    if (status != NB_OK)
        nb_prefix_error("preparing %s", nb_step_label(step).text);
    return status;
}

nb_status nb_context_bind_tactics(nb_context *context) {
    NB_TRY(nb_context_resolve_shapes(context));
    nb_prepared *prepared = context->current;
    if (prepared->tactics)
        return NB_OK;
    const nb_plan *plan = context->engine->plans.items[context->profile];
    prepared->tactics = NB_NEW(nb_bound_tactic, plan->choices.count);
    nb_status status = prepared->tactics ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; status == NB_OK && i < plan->choices.count; i++)
        status =
            bind_choice(plan, &plan->choices.items[i], &prepared->sizes, &prepared->tactics[i]);
    if (status != NB_OK)
        unbind_tactics(plan, prepared);
    return status;
}
