/* An engine's life, and what it says about its inputs and outputs. */
#include "engine/engine.h"
#include "ir/graph/routines.h"
#include "netbuild/metadata.h"

nb_engine *nb_engine_create(void) {
    nb_engine *engine = NB_NEW(nb_engine, 1);
    if (engine)
        engine->references = 1;
    return engine;
}

static void close_device(nb_engine *engine) {
    int previous = 0;
    bool entered = nb_device_enter(engine->device, &previous) == NB_OK;
    for (size_t i = 0; i < engine->plans.count; i++)
        nb_plan_destroy(engine->plans.items[i]);
    nb_weights_release(&engine->weights, engine->device);
    if (entered)
        nb_device_leave(engine->device, previous);
    engine->device->backend->close(engine->device);
}

void nb_engine_destroy(nb_engine *engine) {
    if (!engine || atomic_fetch_sub(&engine->references, 1) != 1)
        return;
    if (engine->device && !nb_device_is_inherited(engine->device))
        close_device(engine);
    for (size_t i = 0; i < engine->profiles.count; i++) {
        nb_free(engine->profiles.items[i].min);
        if (engine->growth)
            nb_growth_release(&engine->growth[i]);
    }
    nb_free(engine->growth);
    nb_free(engine->states.items);
    nb_free(engine->plans.items);
    nb_free(engine->profiles.items);
    nb_free(engine->accuracy);
    nb_metadata_release(&engine->metadata);
    nb_cache_release(&engine->cache);
    nb_refit_graph_release(&engine->refit_graph);
    nb_self_test_release(&engine->self_test);
    nb_graph_destroy(engine->graph);
    nb_free(engine);
}

nb_status nb_engine_add_profile(nb_engine *engine, size_t count, nb_profile_bounds **range) {
    int64_t *values = NB_NEW(int64_t, 3 * count);
    if (!values || !NB_APPEND(&engine->profiles,
                              (nb_profile_bounds){values, values + count, values + 2 * count})) {
        nb_free(values);
        return NB_ERROR_OUT_OF_MEMORY;
    }
    *range = &engine->profiles.items[engine->profiles.count - 1];
    return NB_OK;
}

static nb_status make_plan(nb_engine *engine, size_t profile, const nb_tuning *tuning) {
    nb_plan *plan;
    NB_TRY(nb_progress_report(&tuning->progress, "planning", profile, engine->profiles.count));
    nb_status status =
        nb_plan_create(engine->graph, engine->states, &engine->profiles.items[profile],
                       engine->device, tuning->tracing, &plan);
    if (status == NB_ERROR_INVALID_ARGUMENT)
        nb_prefix_error("profile %zu", profile);
    NB_TRY(status);
    engine->plans.items[engine->plans.count++] = plan;
    NB_TRY(nb_weights_load(&engine->weights, engine->device, plan));
    NB_TRY(nb_progress_report(&tuning->progress, "planning", profile + 1, engine->profiles.count));
    NB_TRY(nb_plan_choose_tactics(plan, engine->device, tuning));
    for (size_t i = 0; i < plan->steps.count; i++) {
        plan->steps.items[i].first_check = engine->check_count;
        engine->check_count += (uint32_t)nb_region_report_count(&plan->steps.items[i].region);
    }
    return nb_find_growth(plan, &engine->growth[profile]);
}

nb_status nb_engine_make_plans(nb_engine *engine, const nb_tuning *tuning) {
    if (!NB_RESERVE(&engine->plans, engine->profiles.count) ||
        !(engine->growth = NB_NEW(nb_growth, engine->profiles.count)))
        return NB_ERROR_OUT_OF_MEMORY;
    NB_TRY(nb_engine_lay_out_states(engine));
    int previous;
    NB_TRY(nb_device_enter(engine->device, &previous));
    nb_status status = NB_OK;
    for (size_t i = 0; status == NB_OK && i < engine->profiles.count; i++)
        status = make_plan(engine, i, tuning);
    nb_device_leave(engine->device, previous);
    return status;
}

nb_target nb_engine_target(const nb_engine *engine) {
    return engine ? engine->device->backend->target : NB_TARGET_DEFAULT;
}

int32_t nb_engine_device(const nb_engine *engine) {
    return engine ? engine->device->ordinal : 0;
}

size_t nb_engine_profile_memory_size(const nb_engine *engine, int32_t profile) {
    if (!engine || profile < 0 || (size_t)profile >= engine->plans.count)
        return 0;
    return engine->plans.items[profile]->arena_size + engine->plans.items[profile]->workspace_size;
}

size_t nb_engine_context_memory_size(const nb_engine *engine) {
    size_t most = 0;
    for (int32_t i = 0; i < nb_engine_profile_count(engine); i++) {
        size_t size = nb_engine_profile_memory_size(engine, i);
        most = size > most ? size : most;
    }
    return most;
}

/* ---- Metadata ---- */

int32_t nb_engine_metadata_count(const nb_engine *engine) {
    return engine ? (int32_t)engine->metadata.entries.count : 0;
}

const char *nb_engine_metadata_key(const nb_engine *engine, int32_t index) {
    return index >= 0 && index < nb_engine_metadata_count(engine)
               ? engine->metadata.entries.items[index]->key
               : NULL;
}

const char *nb_engine_get_metadata(const nb_engine *engine, const char *key) {
    const nb_metadata_entry *entry =
        engine && key ? nb_metadata_find(&engine->metadata, key) : NULL;
    return entry ? entry->value : NULL;
}

/* ---- Inputs and outputs ---- */

nb_status nb_engine_check_profile(const nb_engine *engine, int32_t profile) {
    if (profile >= 0 && (size_t)profile < engine->profiles.count)
        return NB_OK;
    return NB_INVALID("there is no profile %d: the engine has %zu, numbered from 0", profile,
                      engine->profiles.count);
}

int32_t nb_engine_io_count(const nb_engine *engine) {
    return engine ? (int32_t)(nb_port_count(engine->graph) - 2 * engine->states.count) : 0;
}

int32_t nb_engine_profile_count(const nb_engine *engine) {
    return engine ? (int32_t)engine->profiles.count : 0;
}

const nb_port *nb_engine_updated_input(const nb_engine *engine, size_t index) {
    const nb_graph *graph = engine->graph;
    if (index < graph->inputs.count || nb_port_at(graph, index)->partner)
        return NULL;
    const nb_update *first = &engine->plans.items[0]->updates[index - graph->inputs.count];
    for (size_t i = 0; i < engine->plans.count; i++) {
        const nb_update *own = &engine->plans.items[i]->updates[index - graph->inputs.count];
        if (own->kind == NB_REPLACES || own->input != first->input)
            return NULL;
    }
    return &graph->inputs.items[first->input];
}

/* The position among all ports of one that is no state. */
static size_t port_of_io(const nb_engine *engine, int32_t index) {
    size_t port = engine->states.count ? 0 : (size_t)index;
    while (engine->states.count && (nb_port_at(engine->graph, port)->partner || index-- > 0))
        port++;
    return port;
}

nb_status nb_engine_get_io_info(const nb_engine *engine, int32_t index, nb_io_info *info) {
    NB_REQUIRE(engine);
    NB_REQUIRE(info);
    if (index < 0 || index >= nb_engine_io_count(engine))
        return NB_INVALID("there is no input or output %d: the engine has %d, numbered from 0",
                          index, nb_engine_io_count(engine));
    size_t at = port_of_io(engine, index);
    const nb_port *port = nb_port_at(engine->graph, at),
                  *updated = nb_engine_updated_input(engine, at);
    *info = (nb_io_info){.name = port->name,
                         .is_input = !port->value,
                         .decides_shape = port->decides_shape && !port->chooses_branch,
                         .chooses_branch = port->chooses_branch,
                         .depends_on_data =
                             nb_shape_stage(&engine->graph->pool, nb_port_shape(port)) > 0,
                         .type = port->type,
                         .layout = port->layout,
                         .updates = updated ? updated->name : NULL};
    if (!info->depends_on_data)
        NB_TRY(nb_port_follows_branch(engine->graph, port, &info->depends_on_data));
    memcpy((void *)info->axis_names, (const void *)port->axis_names, sizeof info->axis_names);
    for (size_t i = 0; i < engine->plans.count; i++) {
        const nb_graph *graph = engine->plans.items[i]->graph;
        nb_dims dims = nb_shape_to_dims(&graph->pool, nb_port_shape(nb_port_at(graph, at)));
        for (int axis = 0; i > 0 && axis < dims.rank; axis++)
            dims.d[axis] = dims.d[axis] == info->shape.d[axis] ? dims.d[axis] : -1;
        info->shape = dims;
    }
    return NB_OK;
}

static nb_status find_port(const nb_engine *engine, const char *name, size_t *index) {
    NB_REQUIRE(engine);
    NB_REQUIRE(name);
    return nb_port_find(engine->graph, name, index);
}

nb_status nb_engine_find_given_port(const nb_engine *engine, const char *name, size_t *index) {
    NB_TRY(find_port(engine, name, index));
    return nb_port_at(engine->graph, *index)->partner
               ? NB_INVALID("\"%s\" is a state, which each context keeps by itself; see "
                            "nb_context_read_state and nb_context_write_state",
                            name)
               : NB_OK;
}

nb_status nb_engine_find_io(const nb_engine *engine, const char *name, int32_t *index) {
    size_t found;
    NB_TRY(nb_engine_find_given_port(engine, name, &found));
    NB_REQUIRE(index);
    *index = (int32_t)found;
    for (size_t i = 0; engine->states.count && i < found; i++)
        *index -= nb_port_at(engine->graph, i)->partner != 0;
    return NB_OK;
}

nb_status nb_engine_get_profile_shape(const nb_engine *engine, int32_t profile, const char *name,
                                      nb_dims *min, nb_dims *opt, nb_dims *max) {
    size_t index;
    NB_TRY(find_port(engine, name, &index));
    NB_TRY(nb_engine_check_profile(engine, profile));
    const nb_plan *plan = engine->plans.items[profile];
    const nb_shape *shape = nb_port_shape(nb_port_at(plan->graph, index));
    nb_dims low = {.rank = shape->rank}, high = low;
    for (int axis = 0; axis < shape->rank; axis++) {
        low.d[axis] = nb_larger(nb_expr_low(&plan->graph->pool, shape->d[axis]), 0);
        high.d[axis] =
            nb_data_can_reach(&plan->graph->pool, &(nb_shape){1, {shape->d[axis]}}, NB_NO_BOUND)
                ? -1
                : nb_expr_high(&plan->graph->pool, shape->d[axis]);
    }
    if (min)
        *min = low;
    if (opt)
        *opt = nb_shape_evaluate(&plan->opt, shape);
    if (max)
        *max = high;
    return NB_OK;
}

nb_status nb_engine_get_profile_values(const nb_engine *engine, int32_t profile, const char *name,
                                       int64_t *min, int64_t *opt, int64_t *max, size_t count) {
    size_t index;
    NB_TRY(find_port(engine, name, &index));
    NB_TRY(nb_engine_check_profile(engine, profile));
    const nb_port *port = nb_port_at(engine->graph, index);
    const nb_profile_bounds *range = &engine->profiles.items[profile];
    NB_TRY(nb_port_check_values(engine->graph, port, count));
    int64_t *to[] = {min, opt, max}, *from[] = {range->min, range->opt, range->max};
    for (size_t i = 0; i < NB_COUNT(to); i++)
        if (to[i])
            memcpy(to[i], from[i] + port->first_symbol, count * sizeof *min);
    return NB_OK;
}
