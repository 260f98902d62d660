/* A context's life, and its settings. */
#include "context/context.h"
#include <inttypes.h>

static nb_status allocate_state(nb_context *context) {
    const nb_graph *graph = context->engine->graph;
    nb_device *device = context->engine->device;
    context->inputs = NB_NEW(nb_input_state, graph->inputs.count);
    context->symbols = NB_NEW(int64_t, graph->pool.symbols.count);
    context->addresses = NB_NEW(void *, nb_port_count(graph));
    context->sources = NB_NEW(nb_output_source, nb_port_count(graph));
    context->staging.addresses = NB_NEW(void *, nb_port_count(graph));
    context->staging.sizes = NB_NEW(size_t, nb_port_count(graph));
    context->states = NB_NEW(void *, nb_seed_port(graph) + 1);
    size_t loops = 0;
    for (size_t i = 0; i < context->engine->plans.count; i++)
        loops += context->engine->plans.items[i]->spans.count;
    context->iterations = NB_NEW(int64_t, loops);
    if (!context->inputs || !context->iterations || !context->sources || !context->symbols ||
        !context->addresses || !context->states || !context->staging.addresses ||
        !context->staging.sizes)
        return NB_ERROR_OUT_OF_MEMORY;
    int previous;
    void *memory = NULL;
    NB_TRY(nb_device_enter(device, &previous));
    context->memory_size =
        context->owns_memory ? nb_engine_context_memory_size(context->engine) : 0;
    nb_status status =
        context->owns_memory ? nb_device_allocate(device, context->memory_size, &memory) : NB_OK;
    context->memory = memory;
    if (status == NB_OK && device->backend->create_queue)
        status = device->backend->create_queue(device, &context->queue);
    if (status == NB_OK)
        status = nb_context_create_allocations(context);
    if (status == NB_OK)
        status = nb_context_create_fault(context);
    if (status == NB_OK)
        status = nb_context_create_states(context);
    if (status == NB_OK)
        status = nb_context_create_seed(context);
    nb_device_leave(device, previous);
    return status;
}

static nb_status allocate_cache(nb_context *context, const nb_context_options *options) {
    /* A measure keeps the run's first entry and the one before it, while it adds a third. */
    enum { MOST_CACHED = 4096, LEAST_WITH_MEASURES = 3 };
    int32_t shapes = options->cached_shapes, addresses = options->cached_addresses;
    if (shapes < 0 || shapes > MOST_CACHED || addresses < 0 || addresses > MOST_CACHED)
        return NB_INVALID(
            "cached_shapes is %d and cached_addresses %d, but each goes from 1 to %d, "
            "or is 0 for the default",
            shapes, addresses, MOST_CACHED);
    context->cached_shapes =
        (size_t)nb_larger(shapes ? shapes : NB_CACHED_SHAPES,
                          context->engine->graph->measures.count ? LEAST_WITH_MEASURES : 1);
    context->cached_addresses = (size_t)(addresses ? addresses : NB_CACHED_RECORDINGS);
    context->cache = NB_NEW(nb_prepared *, context->cached_shapes);
    return context->cache ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
}

nb_status nb_context_create(nb_engine *engine, const nb_context_options *options,
                            nb_context **context) {
    NB_REQUIRE(context);
    *context = NULL;
    NB_REQUIRE(engine);
    nb_context_options given = options ? *options : (nb_context_options){0};
    NB_TRY(NB_CHECK_RESERVED(&given));
    if (engine->device->offline)
        return NB_FAIL_WITH(NB_ERROR_UNAVAILABLE, NB_DETAIL_NO_DEVICE, "the engine cannot run: %s",
                            engine->why_offline.text);
    nb_context *made = NB_NEW(nb_context, 1);
    if (!made)
        return NB_ERROR_OUT_OF_MEMORY;
    made->engine = engine;
    made->no_graphs = given.no_graphs;
    atomic_fetch_add(&engine->references, 1);
    made->owns_memory = !given.user_memory;
    nb_status status = allocate_cache(made, &given);
    if (status == NB_OK)
        status = allocate_state(made);
    if (status == NB_OK && given.check_finite && !(made->finite = NB_NEW(nb_finite_check, 1)))
        status = NB_ERROR_OUT_OF_MEMORY;
    if (status == NB_OK)
        status = nb_context_set_profile(made, given.profile);
    if (status == NB_OK)
        *context = made;
    else
        nb_context_destroy(made);
    return status;
}

static void release_device_state(nb_context *context) {
    nb_device *device = context->engine->device;
    int previous;
    bool entered = nb_device_enter(device, &previous) == NB_OK;
    if (context->queue)
        device->backend->destroy_queue(context->queue);
    nb_context_free_allocations(context);
    nb_context_destroy_fault(context);
    nb_context_destroy_states(context);
    nb_context_destroy_seed(context);
    nb_prepared_destroy(context->engine, context->spare);
    for (size_t i = 0; context->cache && i < context->cached_shapes; i++)
        nb_prepared_destroy(context->engine, context->cache[i]);
    for (size_t i = 0; context->staging.addresses && i < nb_port_count(context->engine->graph); i++)
        nb_device_release(device, context->staging.addresses[i]);
    if (context->owns_memory)
        nb_device_release(device, context->memory);
    if (entered)
        nb_device_leave(device, previous);
}

void nb_context_destroy(nb_context *context) {
    if (!context)
        return;
    if (!nb_device_is_inherited(context->engine->device))
        release_device_state(context);
    nb_free((void *)context->cache);
    nb_free(context->finite);
    nb_free(context->allocations);
    nb_free(context->inputs);
    nb_free((void *)context->states);
    nb_free(context->symbols);
    nb_free(context->sources);
    nb_free(context->iterations);
    nb_free((void *)context->addresses);
    nb_free((void *)context->staging.addresses);
    nb_free(context->staging.sizes);
    nb_engine_destroy(context->engine);
    nb_free(context);
}

nb_status nb_context_get_cache_counts(const nb_context *context, nb_cache_counts *counts) {
    NB_REQUIRE(context);
    NB_REQUIRE(counts);
    *counts = context->counts;
    return NB_OK;
}

nb_status nb_context_set_profile(nb_context *context, int32_t profile) {
    NB_REQUIRE(context);
    NB_TRY(nb_engine_check_profile(context->engine, profile));
    const nb_graph *graph = context->engine->graph;
    const nb_profile_bounds *range = &context->engine->profiles.items[profile];
    context->profile = (size_t)profile;
    context->current = NULL;
    if (context->queue)
        context->engine->device->backend->keep_launches(
            context->queue, nb_growth_is_possible(&context->engine->growth[profile]));
    context->reading_inputs = nb_part_reading_inputs(nb_context_plan(context));
    memcpy(context->symbols, range->min, graph->pool.symbols.count * sizeof *range->min);
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const nb_port *port = &graph->inputs.items[i];
        nb_dims least = nb_input_dims(graph, port, range->min),
                most = nb_input_dims(graph, port, range->max);
        size_t values = port->decides_shape ? (size_t)nb_dims_volume(least) : 0;
        bool is_fixed = !memcmp(least.d, most.d, sizeof least.d) &&
                        !memcmp(range->min + port->first_symbol, range->max + port->first_symbol,
                                values * sizeof *range->min);
        if (!port->partner)
            context->inputs[i] = (nb_input_state){is_fixed, .shape = least};
    }
    return NB_OK;
}

static nb_status find_input(const nb_context *context, const char *name, size_t *index) {
    NB_TRY(nb_engine_find_given_port(context->engine, name, index));
    return *index < context->engine->graph->inputs.count
               ? NB_OK
               : NB_INVALID("\"%s\" is an output, and its shape follows from the inputs'", name);
}

nb_status nb_context_check_range(const nb_context *context, const char *name, const char *what,
                                 size_t at, int64_t value, int64_t min, int64_t max) {
    if (value >= min && value <= max)
        return NB_OK;
    nb_label allowed = {""};
    nb_label_append(&allowed, min == max ? "only %" PRId64 : "%" PRId64, min);
    if (min != max)
        nb_label_append(&allowed, " to %" PRId64, max);
    return NB_INVALID("input \"%s\": %s %zu is %" PRId64
                      ", but profile %zu allows %s; %sbuild with a %s",
                      name, what, at, value, context->profile, allowed.text,
                      context->engine->profiles.count > 1 ? "choose another profile, or " : "",
                      value > max ? "larger maximum" : "smaller minimum");
}

nb_status nb_context_check_extents(const nb_context *context, size_t index, nb_dims shape) {
    const nb_graph *graph = context->engine->graph;
    const nb_port *port = &graph->inputs.items[index];
    const nb_profile_bounds *range = &context->engine->profiles.items[context->profile];
    nb_dims least = nb_input_dims(graph, port, range->min),
            most = nb_input_dims(graph, port, range->max);
    for (int axis = 0; axis < shape.rank; axis++)
        NB_TRY(nb_context_check_range(context, port->name, "axis", (size_t)axis, shape.d[axis],
                                      least.d[axis], most.d[axis]));
    return NB_OK;
}

nb_status nb_context_set_input_shape(nb_context *context, const char *name, nb_dims shape) {
    NB_REQUIRE(context);
    NB_REQUIRE(name);
    size_t index;
    NB_TRY(find_input(context, name, &index));
    const nb_graph *graph = context->engine->graph;
    const nb_port *port = &graph->inputs.items[index];
    const nb_profile_bounds *range = &context->engine->profiles.items[context->profile];
    nb_dims least = nb_input_dims(graph, port, range->min);
    bool fits = shape.rank == least.rank;
    for (int axis = 0; fits && axis < shape.rank; axis++)
        fits = nb_input_symbol(graph, port, axis) >= 0 || shape.d[axis] == least.d[axis];
    if (!fits)
        return NB_INVALID("input \"%s\" has the shape %s, which %s does not match", name,
                          nb_shape_label(&graph->pool, &port->shape).text,
                          nb_dims_label(shape).text);
    /* The range of a branch's input holds only in a run that takes the branch. */
    NB_TRY(port->branch.chooser ? nb_dims_check(shape, "the shape", 0)
                                : nb_context_check_extents(context, index, shape));
    nb_input_state *input = &context->inputs[index];
    if (!port->decides_shape &&
        (!input->is_set ||
         memcmp(input->shape.d, shape.d, (size_t)shape.rank * sizeof *shape.d) != 0)) {
        *input = (nb_input_state){true, .shape = shape};
        context->current = NULL;
    }
    if (context->states_moved)
        context->current = NULL;
    return NB_OK;
}

nb_status nb_context_set_input_values(nb_context *context, const char *name, const int64_t *values,
                                      size_t count) {
    NB_REQUIRE(context);
    NB_REQUIRE(name);
    NB_REQUIRE(values);
    size_t index;
    NB_TRY(find_input(context, name, &index));
    const nb_port *port = &context->engine->graph->inputs.items[index];
    const nb_profile_bounds *range = &context->engine->profiles.items[context->profile];
    NB_TRY(nb_port_check_values(context->engine->graph, port, count));
    for (size_t i = 0; i < count; i++)
        NB_TRY(nb_context_check_range(context, name, "value", i, values[i],
                                      range->min[port->first_symbol + i],
                                      range->max[port->first_symbol + i]));
    memcpy(context->symbols + port->first_symbol, values, count * sizeof *values);
    context->inputs[index].is_set = true;
    context->addresses[index] = NULL;
    context->current = NULL;
    return NB_OK;
}

nb_status nb_context_get_tensor_shape(nb_context *context, const char *name, nb_dims *shape) {
    NB_REQUIRE(context);
    NB_REQUIRE(name);
    NB_REQUIRE(shape);
    size_t index;
    NB_TRY(nb_port_find(context->engine->graph, name, &index));
    const nb_graph *graph = context->engine->plans.items[context->profile]->graph;
    if (index < graph->inputs.count && context->inputs[index].is_set) {
        *shape = context->inputs[index].shape;
        return NB_OK;
    }
    if (!context->current && nb_context_has_open_branch(context))
        return nb_context_open_shape(context, index, false, shape);
    NB_TRY(nb_context_recall_shapes(context));
    *shape = nb_context_known_shape(context, index);
    return NB_OK;
}
