/* Planning an engine with the tactics that it, or another, was tuned with. Nothing is timed. */
#include "engine/engine.h"

static bool is_tuned_here(const nb_engine *engine) {
    const nb_device *device = engine->device;
    return device->backend->target == engine->built_for &&
           (device->offline || strcmp(device->identity.text, engine->cache_identity.text) == 0);
}

static bool can_be_tuned(const nb_device *device) {
    return device->backend->time && !device->offline;
}

static nb_status explain_other_device(const nb_engine *engine, bool strict) {
    const nb_device *device = engine->device;
    const char *tuned = engine->cache_identity.text[0] ? engine->cache_identity.text : "no GPU";
    if (strict && device->backend->target != engine->built_for)
        return NB_FAIL_WITH(
            NB_ERROR_UNSUPPORTED, NB_DETAIL_STRICT_REFUSAL,
            "the engine was built for the other target, not for %s, and loading is strict",
            device->backend->name);
    if (!can_be_tuned(device))
        return NB_OK;
    if (strict)
        return NB_FAIL_WITH(NB_ERROR_UNSUPPORTED, NB_DETAIL_STRICT_REFUSAL,
                            "the engine was tuned for %s, but this is %s, and loading is strict",
                            tuned, device->identity.text);
    nb_log(NB_LOG_WARNING,
           "the engine was tuned for %s, but this is %s; it runs untuned until it is tuned again",
           tuned, device->identity.text);
    return NB_OK;
}

nb_status nb_engine_plan_from_cache(nb_engine *engine, bool strict) {
    bool applies = is_tuned_here(engine), is_tuned = applies && can_be_tuned(engine->device);
    if (!applies)
        NB_TRY(explain_other_device(engine, strict));
    NB_TRY(nb_engine_make_plans(engine, &(nb_tuning){.workspace_limit = engine->workspace_limit,
                                                     .known = applies ? &engine->cache : NULL,
                                                     .strict = strict && is_tuned,
                                                     .ignore_code = engine->ignores_code}));
    size_t untuned = 0;
    for (size_t i = 0; is_tuned && i < engine->plans.count; i++)
        untuned += engine->plans.items[i]->unknown_problems;
    if (untuned)
        nb_log(NB_LOG_WARNING,
               "the engine has no tactics for %zu of its convolutions, matmuls and attentions, "
               "which run untuned until it is tuned again",
               untuned);
    return NB_OK;
}

nb_status nb_engine_keep_tactics(nb_engine *engine) {
    if (!can_be_tuned(engine->device))
        return NB_OK;
    nb_cache_release(&engine->cache);
    engine->cache_identity = engine->device->identity;
    for (size_t i = 0; i < engine->plans.count; i++)
        NB_TRY(nb_plan_save_tactics(engine->plans.items[i], &engine->cache));
    return NB_OK;
}

nb_status nb_engine_create_like(const nb_engine *model, nb_engine **engine) {
    nb_engine *made = *engine = nb_engine_create();
    if (!made)
        return NB_ERROR_OUT_OF_MEMORY;
    made->built_for = model->built_for;
    made->card = model->card;
    made->workspace_limit = model->workspace_limit;
    made->excluded = model->excluded;
    made->threads = model->threads;
    made->allocator = model->allocator;
    size_t symbols = model->graph->pool.symbols.count;
    for (size_t i = 0; i < model->profiles.count; i++) {
        nb_profile_bounds *range;
        NB_TRY(nb_engine_add_profile(made, symbols, &range));
        memcpy(range->min, model->profiles.items[i].min, 3 * symbols * sizeof *range->min);
    }
    return NB_OK;
}

nb_status nb_engine_plan_like(const nb_engine *model, nb_engine *engine) {
    const nb_device *device = model->device;
    NB_TRY(
        device->backend->open(&(nb_device_options){device->ordinal, model->threads, device->offline,
                                                   model->excluded, model->card, model->allocator},
                              &engine->device));
    engine->why_offline = model->why_offline;
    engine->ignores_code = model->ignores_code;
    engine->cache_identity = model->cache_identity;
    for (size_t i = 0; i < model->cache.entries.count; i++) {
        const nb_cache_entry *entry = model->cache.entries.items[i];
        NB_TRY(nb_cache_put(&engine->cache, entry->key, entry->value));
    }
    /* Keys of an earlier format may hold values that a refit has changed. */
    for (size_t i = 0; is_tuned_here(model) && can_be_tuned(device) && i < model->plans.count; i++)
        NB_TRY(nb_plan_save_tactics(model->plans.items[i], &engine->cache));
    NB_TRY(nb_engine_plan_from_cache(engine, false));
    /* On any other device, the cache stays that of the one which it was tuned for. */
    return is_tuned_here(engine) ? nb_engine_keep_tactics(engine) : NB_OK;
}
