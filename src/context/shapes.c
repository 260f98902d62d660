/* From input shapes to the sizes of everything, and the tactics that take them. */
#include "context/context.h"
#include <inttypes.h>

static void unbind_tactics(const nb_plan *plan, nb_prepared *prepared) {
    for (size_t i = 0; prepared->tactics && i < plan->choices.count; i++)
        nb_tactic_unbind(prepared->tactics[i].tactic, prepared->tactics[i].binding);
    nb_free(prepared->tactics);
}

void nb_prepared_destroy(const nb_engine *engine, nb_prepared *prepared) {
    if (!prepared)
        return;
    for (size_t i = 0; i < prepared->replay_count; i++)
        nb_replay_release(engine->device->backend, &prepared->replays[i]);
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
                nb_context_shapes_run(context, i) && context->inputs[i].shape.d[other] != extent)
                return NB_INVALID(
                    "axis %d of input \"%s\" is %" PRId64 " and axis %d of input \"%s\" is %" PRId64
                    ", but both are the dimension \"%s\" and have to agree%s",
                    axis, graph->inputs.items[input].name, extent, other,
                    graph->inputs.items[i].name, context->inputs[i].shape.d[other],
                    graph->pool.symbols.items[symbol].name,
                    graph->inputs.items[input].partner || graph->inputs.items[i].partner
                        ? "; reset, write or reorder the state"
                        : "");
    return NB_OK;
}

nb_status nb_context_check_is_set(const nb_context *context, size_t index) {
    const nb_port *port = &context->engine->graph->inputs.items[index];
    const char *what = port->decides_shape ? "values" : "shape";
    return context->inputs[index].is_set
               ? NB_OK
               : NB_INVALID("input \"%s\" has no %s yet; call nb_context_set_input_%s", port->name,
                            what, what);
}

/* What an earlier run left would make other sizes of the same run. A state counts as fresh. */
static void settle_unread_symbols(nb_context *context) {
    const nb_graph *graph = context->engine->graph;
    const nb_profile_bounds *range = &context->engine->profiles.items[context->profile];
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const nb_port *port = &graph->inputs.items[i];
        for (int axis = 0; !nb_context_reads_input(context, i) && axis < port->shape.rank; axis++) {
            int64_t symbol = nb_input_symbol(graph, port, axis);
            if (symbol >= 0)
                context->symbols[symbol] = (port->partner ? range->min : range->opt)[symbol];
        }
    }
}

static nb_status gather_symbols(nb_context *context) {
    const nb_graph *graph = context->engine->graph;
    settle_unread_symbols(context);
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const nb_port *port = &graph->inputs.items[i];
        if (!nb_context_shapes_run(context, i))
            continue;
        NB_TRY(nb_context_check_is_set(context, i));
        if (port->branch.chooser)
            NB_TRY(nb_context_check_extents(context, i, context->inputs[i].shape));
        for (int axis = 0; axis < port->shape.rank; axis++)
            if (nb_input_symbol(graph, port, axis) >= 0)
                context->symbols[nb_input_symbol(graph, port, axis)] =
                    context->inputs[i].shape.d[axis];
    }
    for (size_t i = 0; i < graph->inputs.count; i++)
        for (int axis = 0; axis < graph->inputs.items[i].shape.rank; axis++)
            if (nb_context_shapes_run(context, i))
                NB_TRY(check_agreement(context, i, axis));
    return nb_context_shape_states(context);
}

static nb_status find_bytes(const nb_context *context, nb_prepared *prepared) {
    const nb_graph *graph = context->engine->plans.items[context->profile]->graph;
    if (!prepared->bytes)
        prepared->bytes = NB_NEW(size_t, nb_port_count(graph));
    for (size_t i = 0; prepared->bytes && i < nb_port_count(context->engine->graph); i++) {
        const nb_port *port = nb_port_at(graph, i);
        nb_dims shape;
        NB_TRY(nb_context_bound_shape(context, i, &prepared->sizes, &shape));
        int64_t volume = nb_dims_volume(shape);
        if (nb_context_is_unbounded(context, i))
            volume = 0;
        if (volume < 0)
            return NB_INVALID("these inputs leave \"%s\" with no valid shape", port->name);
        bool is_idle = port->decides_shape || port->partner ||
                       (!port->value && !nb_context_reads_input(context, i));
        prepared->bytes[i] = is_idle ? 0 : nb_type_bytes(port->type, (size_t)volume);
    }
    return prepared->bytes ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
}

static nb_status evaluate(const nb_context *context, int32_t stage, nb_prepared *prepared) {
    const nb_graph *graph = context->engine->plans.items[context->profile]->graph;
    prepared->profile = context->profile;
    prepared->stage = stage;
    const nb_growth *growth = &context->engine->growth[context->profile];
    if (prepared->sizes.symbols)
        nb_sizes_update(&prepared->sizes, context->symbols, growth->extents.items,
                        growth->extents.count);
    else
        NB_TRY(nb_sizes_init(&prepared->sizes, &graph->pool, context->symbols));
    NB_TRY(stage == 0 ? nb_context_check_states(context, &prepared->sizes) : NB_OK);
    NB_TRY(nb_graph_check_guards(graph, &prepared->sizes, stage));
    return stage == 0
               ? find_bytes(context, prepared)
               : nb_check_unbounded_shapes(nb_context_plan(context), &prepared->sizes, stage);
}

static nb_status create_entry(const nb_context *context, int32_t stage, nb_prepared **made) {
    nb_prepared *entry =
        nb_allocate(1, sizeof *entry + context->cached_addresses * sizeof *entry->replays);
    if (entry)
        entry->replay_count = context->cached_addresses;
    nb_status status = entry ? evaluate(context, stage, entry) : NB_ERROR_OUT_OF_MEMORY;
    if (status != NB_OK)
        nb_prepared_destroy(context->engine, entry);
    *made = status == NB_OK ? entry : NULL;
    return status;
}

/* Gives an entry the spare one's sizes. */
static void grow(nb_context *context, nb_prepared *entry) {
    const nb_growth *growth = &context->engine->growth[context->profile];
    nb_sizes sizes = entry->sizes;
    size_t *bytes = entry->bytes;
    entry->sizes = context->spare->sizes;
    entry->bytes = context->spare->bytes;
    context->spare->sizes = sizes;
    context->spare->bytes = bytes;
    entry->is_bound = false;
    for (size_t i = 0; entry->tactics && i < nb_context_plan(context)->choices.count; i++)
        if (!growth->keeps_binding[i]) {
            nb_tactic_unbind(entry->tactics[i].tactic, entry->tactics[i].binding);
            entry->tactics[i] = (nb_bound_tactic){0};
        }
    for (size_t i = 0; i < entry->replay_count; i++)
        nb_replay_outdate(&entry->replays[i]);
}

/* Updates the entry, if there is one, from which only lengths have changed. */
static nb_status find_entry_to_grow(nb_context *context, nb_prepared **found) {
    if (context->spare && context->spare->profile != context->profile) {
        nb_prepared_destroy(context->engine, context->spare);
        context->spare = NULL;
    }
    NB_TRY(context->spare ? evaluate(context, 0, context->spare)
                          : create_entry(context, 0, &context->spare));
    for (size_t i = 0; i < context->cached_shapes && !*found; i++) {
        nb_prepared *entry = context->cache[i];
        if (entry && entry->profile == context->profile &&
            nb_growth_allows(&context->engine->growth[context->profile], nb_context_plan(context),
                             &entry->sizes, &context->spare->sizes))
            grow(context, *found = entry);
    }
    return NB_OK;
}

/* Sets `latest` to the entry for the context's symbols, with those from `stage` on not known. */
static nb_status look_up(nb_context *context, int32_t stage) {
    const nb_expr_pool *pool = &context->engine->graph->pool;
    for (size_t i = (size_t)stage; i < pool->symbols.count; i++)
        if (pool->symbols.items[i].is_measured)
            context->symbols[i] = context->engine->profiles.items[context->profile].opt[i];
    size_t symbol_bytes = pool->symbols.count * sizeof *context->symbols;
    nb_prepared **oldest = &context->cache[0], *found = NULL;
    for (size_t i = 0; i < context->cached_shapes && !found; i++) {
        nb_prepared *entry = context->cache[i];
        if (entry && entry->profile == context->profile && entry->stage == stage &&
            !memcmp(entry->sizes.symbols, context->symbols, symbol_bytes))
            found = entry;
        else if (*oldest && (!entry || entry->last_use < (*oldest)->last_use))
            oldest = &context->cache[i];
    }
    if (!found && nb_growth_is_possible(&context->engine->growth[context->profile]))
        NB_TRY(find_entry_to_grow(context, &found));
    if (!found) {
        NB_TRY(create_entry(context, stage, &found));
        context->counts.shape_misses++;
        context->counts.shape_evictions += *oldest != NULL;
        nb_prepared_destroy(context->engine, *oldest);
        *oldest = found;
    }
    found->last_use = ++context->clock;
    context->latest = found;
    return NB_OK;
}

nb_status nb_context_recall_shapes(nb_context *context) {
    return context->current ? NB_OK : nb_context_resolve_shapes(context);
}

nb_status nb_context_resolve_shapes(nb_context *context) {
    if (context->current && !context->states_moved)
        return NB_OK;
    context->current = NULL;
    context->states_moved = false;
    NB_TRY(gather_symbols(context));
    int previous; /* the entry that makes way may hold recordings */
    NB_TRY(nb_device_enter(context->engine->device, &previous));
    nb_status status = look_up(context, 0);
    nb_device_leave(context->engine->device, previous);
    NB_TRY(status);
    context->current = context->latest;
    return NB_OK;
}

static nb_status check_measured(const nb_context *context, nb_value measure, int64_t count) {
    size_t symbol = (size_t)measure->attributes.port;
    const nb_symbol *own = &context->engine->graph->pool.symbols.items[symbol];
    const nb_profile_bounds *range = &context->engine->profiles.items[context->profile];
    int64_t least = nb_larger(own->low, range->min[symbol]);
    int64_t most = nb_smaller(own->high, range->max[symbol]);
    most = nb_smaller(
        most, nb_larger(nb_evaluate(&context->latest->sizes, measure->attributes.value), 0));
    if (count >= least && count <= most)
        return NB_OK;
    nb_set_error("data gives a size of %" PRId64 ", but the engine takes %" PRId64 " to %" PRId64,
                 count, least, most);
    nb_prefix_layer(nb_context_plan(context)->graph, measure->origin);
    return NB_ERROR_INVALID_ARGUMENT;
}

nb_status nb_context_advance(nb_context *context, nb_value measure, int64_t count) {
    size_t symbol = (size_t)measure->attributes.port;
    NB_TRY(check_measured(context, measure, count));
    context->symbols[symbol] = count;
    context->current->last_use = ++context->clock; /* it has to stay in the cache */
    return look_up(context, (int32_t)symbol + 1);
}

/* Binds the first of the choice's tactics from `first` on that takes the sizes. */
static nb_status bind_from(const nb_plan *plan, const nb_choice *choice, int first,
                           const nb_sizes *sizes, nb_bound_tactic *bound) {
    bool is_opt = nb_sizes_equal(sizes, &plan->opt);
    nb_status status = NB_ERROR_UNSUPPORTED;
    for (int i = first; status == NB_ERROR_UNSUPPORTED && i < choice->count; i++) {
        void *binding = NULL;
        if (choice->tactics[i]->reach == NB_REACH_OPT && !is_opt)
            continue;
        if ((status = nb_tactic_bind(choice->tactics[i], sizes, &binding)) != NB_OK)
            continue;
        nb_tactic_unbind(bound->tactic, bound->binding);
        bound->tactic = choice->tactics[i];
        bound->binding = binding;
    }
    return status;
}

static nb_status bind_choice(const nb_plan *plan, const nb_choice *choice, const nb_sizes *sizes,
                             nb_bound_tactic *bound) {
    const nb_step *step = &plan->steps.items[choice->step];
    if (nb_step_is_idle(step, sizes) ||
        !nb_choice_may_run(plan, (size_t)(choice - plan->choices.items), sizes))
        return NB_OK;
    nb_status status = bind_from(plan, choice, 0, sizes, bound);
    if (status != NB_OK)
        nb_prefix_error("preparing %s", nb_step_label(step).text);
    return status;
}

nb_status nb_context_bind_fallback(nb_context *context, size_t step) {
    const nb_plan *plan = nb_context_plan(context);
    const nb_choice *choice = &plan->choices.items[plan->choice_of_step[step]];
    nb_bound_tactic *bound = &context->latest->tactics[plan->choice_of_step[step]];
    int next = 1;
    while (choice->tactics[next - 1] != bound->tactic)
        next++;
    if (next < choice->count)
        nb_log(NB_LOG_VERBOSE, "tactic \"%s\" is not used at these shapes: %s",
               bound->tactic->spec.text, nb_last_error());
    return bind_from(plan, choice, next, &context->latest->sizes, bound);
}

nb_status nb_context_bind_step(nb_context *context, size_t step, const nb_bound_tactic **bound) {
    const nb_plan *plan = context->engine->plans.items[context->profile];
    nb_prepared *prepared = context->latest;
    if (!prepared->tactics && !(prepared->tactics = NB_NEW(nb_bound_tactic, plan->choices.count)))
        return NB_ERROR_OUT_OF_MEMORY;
    size_t choice = plan->choice_of_step[step];
    nb_bound_tactic *entry = &prepared->tactics[choice];
    if (!entry->is_settled)
        NB_TRY(bind_choice(plan, &plan->choices.items[choice], &prepared->sizes, entry));
    entry->is_settled = true;
    *bound = entry;
    return NB_OK;
}

nb_status nb_context_bind_tactics(nb_context *context) {
    NB_TRY(nb_context_resolve_shapes(context));
    if (context->current->is_bound)
        return NB_OK;
    const nb_plan *plan = context->engine->plans.items[context->profile];
    for (size_t i = 0; i < plan->steps.count && !nb_step_measures(&plan->steps.items[i]); i++) {
        const nb_bound_tactic *bound;
        NB_TRY(nb_context_bind_step(context, i, &bound));
    }
    context->current->is_bound = true;
    return NB_OK;
}
