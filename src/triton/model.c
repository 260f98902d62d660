#include "triton/model.h"
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

server_error *triton_model_parameter(const triton_model *model, const char *name, int64_t most,
                                     int64_t *value) {
    const cJSON *given = triton_member(triton_member(model->config, "parameters"), name);
    return given ? triton_read_count(name, triton_text(given, "string_value"), most, value) : NULL;
}

/* ---- Engines ---- */

static server_kind kind_of(const cJSON *group) {
    const char *kind = triton_text(group, "kind");
    return !strcmp(kind, "KIND_CPU")   ? SERVER_ON_CPU
           : !strcmp(kind, "KIND_GPU") ? SERVER_ON_GPU
                                       : SERVER_AS_BUILT;
}

/* The CPU's instances run side by side, so they share out the cores. */
static server_error *count_threads(const triton_model *model, int32_t *threads) {
    nb_device_info cpu;
    TRITON_TRY_NB(nb_target_get_device_info(NB_TARGET_CPU, 0, &cpu));
    int64_t instances = 0;
    const cJSON *group;
    cJSON_ArrayForEach(group, triton_member(model->config, "instance_group")) {
        instances += kind_of(group) == SERVER_ON_GPU ? 0 : (int64_t)triton_number(group, "count");
    }
    int64_t each = instances > cpu.processors ? 1 : cpu.processors / (instances ? instances : 1);
    TRITON_TRY(triton_model_parameter(model, "threads", 4096, &each));
    *threads = (int32_t)each;
    return NULL;
}

/* "" if the configuration names none. */
static server_error *name_file(const triton_model *model, server_kind kind, int32_t gpu,
                               const char **name) {
    *name = triton_text(model->config, "default_model_filename");
    if (kind != SERVER_ON_GPU)
        return NULL;
    nb_device_info info;
    TRITON_TRY_NB(nb_target_get_device_info(NB_TARGET_CUDA, gpu, &info));
    char capability[32];
    snprintf(capability, sizeof capability, "%d.%d", info.compute_capability / 10,
             info.compute_capability % 10);
    const char *own = triton_text(triton_member(model->config, "cc_model_filenames"), capability);
    *name = *own ? own : *name;
    return NULL;
}

static server_error *load(const triton_model *model, triton_engine *entry) {
    nb_load_options options = {.use_device = entry->kind == SERVER_ON_GPU, .device = entry->gpu};
    if (entry->kind != SERVER_AS_BUILT)
        options.target = entry->kind == SERVER_ON_GPU ? NB_TARGET_CUDA : NB_TARGET_CPU;
    TRITON_TRY(count_threads(model, &options.threads));
    const char *name;
    TRITON_TRY(name_file(model, entry->kind, entry->gpu, &name));
    char *path;
    if (asprintf(&path, "%s/%s", model->folder, *name ? name : "model.engine") < 0)
        return TRITON_OUT_OF_MEMORY;
    server_error *error = triton_check(nb_engine_load(path, &options, &entry->engine));
    if (!error && model->first &&
        (!triton_ports_match(&model->ports, entry->engine) ||
         nb_engine_state_count(entry->engine) != nb_engine_state_count(model->first)))
        error = TRITON_INVALID("%s has other inputs or outputs than the engine that the model was "
                               "loaded with",
                               path);
    free(path);
    return error;
}

static server_error *find_or_load(triton_model *model, server_kind kind, int32_t gpu,
                                  nb_engine **engine) {
    triton_engine *entry = model->engines;
    while (entry && (entry->kind != kind || entry->gpu != gpu))
        entry = entry->next;
    if (!entry) {
        if (!(entry = malloc(sizeof *entry)))
            return TRITON_OUT_OF_MEMORY;
        *entry = (triton_engine){kind, gpu, .next = model->engines};
        server_error *error = load(model, entry);
        if (error) {
            nb_engine_destroy(entry->engine);
            free(entry);
            return error;
        }
        model->engines = entry;
    }
    *engine = entry->engine;
    return NULL;
}

server_error *triton_model_engine(triton_model *model, server_kind kind, int32_t gpu,
                                  nb_engine **engine) {
    pthread_mutex_lock(&model->lock);
    server_error *error = find_or_load(model, kind, kind == SERVER_ON_GPU ? gpu : 0, engine);
    pthread_mutex_unlock(&model->lock);
    return error;
}

/* ---- The model ---- */

static server_error *read_config(triton_model *model, server_model *handle) {
    const char *folder;
    uint64_t version;
    int kind;
    TRITON_TRY(TRITONBACKEND_ModelName(handle, &model->name));
    TRITON_TRY(TRITONBACKEND_ModelRepository(handle, &kind, &folder));
    TRITON_TRY(TRITONBACKEND_ModelVersion(handle, &version));
    if (asprintf(&model->folder, "%s/%" PRIu64, folder, version) < 0) {
        model->folder = NULL;
        return TRITON_OUT_OF_MEMORY;
    }
    server_json *message;
    TRITON_TRY(TRITONBACKEND_ModelConfig(handle, SERVER_CONFIG_VERSION, &message));
    server_error *error = triton_parse(message, &model->config);
    triton_drop(TRITONSERVER_MessageDelete(message));
    return error;
}

/* The configuration follows from the engine, so that of the first instance is loaded ahead. */
static server_error *initialize(triton_model *model, server_model *handle) {
    TRITON_TRY(read_config(model, handle));
    const cJSON *group = cJSON_GetArrayItem(triton_member(model->config, "instance_group"), 0);
    const cJSON *gpu = cJSON_GetArrayItem(triton_member(group, "gpus"), 0);
    TRITON_TRY(triton_model_engine(model, kind_of(group), gpu ? gpu->valueint : 0, &model->first));
    TRITON_TRY(triton_ports_create(model->first, &model->ports));
    model->has_state = nb_engine_state_count(model->first) > 0;
    bool completes;
    TRITON_TRY(TRITONBACKEND_ModelAutoCompleteConfig(handle, &completes));
    if (completes)
        TRITON_TRY(triton_complete_config(model, handle));
    return triton_apply_config(model);
}

server_error *triton_model_create(server_model *handle, triton_model **model) {
    triton_model *made = calloc(1, sizeof *made);
    if (!made)
        return TRITON_OUT_OF_MEMORY;
    pthread_mutex_init(&made->lock, NULL);
    server_error *error = initialize(made, handle);
    if (error)
        triton_model_destroy(made);
    *model = error ? NULL : made;
    return error;
}

void triton_model_destroy(triton_model *model) {
    if (!model)
        return;
    while (model->engines) {
        triton_engine *entry = model->engines;
        model->engines = entry->next;
        nb_engine_destroy(entry->engine);
        free(entry);
    }
    pthread_mutex_destroy(&model->lock);
    cJSON_Delete(model->config);
    free(model->ports.items);
    free(model->folder);
    free(model);
}
