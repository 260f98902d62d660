/* The functions that Triton Inference Server calls. docs/triton.md describes the back end. */
#include "triton/instance.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void log_to_server(void *user, nb_severity severity, const char *message) {
    (void)user;
    triton_log(severity == NB_LOG_WARNING ? SERVER_WARNING : SERVER_VERBOSE, "%s", message);
}

/* From --backend-config=netbuild,plugins=A.so;B.so */
static server_error *load_plugins(server_backend *backend) {
    server_json *message;
    cJSON *config;
    TRITON_TRY(TRITONBACKEND_BackendConfig(backend, &message));
    TRITON_TRY(triton_parse(message, &config));
    char *rest = cJSON_GetStringValue(triton_member(triton_member(config, "cmdline"), "plugins"));
    server_error *error = NULL;
    for (const char *path; !error && (path = strsep(&rest, ";"));)
        error = *path ? triton_check(nb_load_plugins(path)) : NULL;
    cJSON_Delete(config);
    return error;
}

server_error *TRITONBACKEND_Initialize(server_backend *backend) {
    uint32_t major, minor;
    TRITON_TRY(TRITONBACKEND_ApiVersion(&major, &minor));
    if (major != SERVER_API_MAJOR || minor < SERVER_API_MINOR)
        return triton_fail(SERVER_UNSUPPORTED,
                           "this Triton has version %" PRIu32 ".%" PRIu32
                           " of the back-end API, and netbuild needs %d.%d or a later %d.x",
                           major, minor, SERVER_API_MAJOR, SERVER_API_MINOR, SERVER_API_MAJOR);
    nb_set_logger(log_to_server, NULL,
                  TRITONSERVER_LogIsEnabled(SERVER_VERBOSE) ? NB_LOG_INFO : NB_LOG_WARNING);
    return load_plugins(backend);
}

/* The server takes the first that it can. With two instances on a GPU, the copies of one overlap
 * the runs of the other. */
server_error *TRITONBACKEND_GetBackendAttribute(server_backend *backend,
                                                server_attributes *attributes) {
    (void)backend;
    int32_t gpus;
    if (nb_target_get_device_count(NB_TARGET_CUDA, &gpus) == NB_OK)
        TRITON_TRY(TRITONBACKEND_BackendAttributeAddPreferredInstanceGroup(
            attributes, SERVER_ON_GPU, 2, NULL, 0));
    else
        triton_log(SERVER_WARNING, "models run on the CPU: %s", nb_last_error());
    return TRITONBACKEND_BackendAttributeAddPreferredInstanceGroup(attributes, SERVER_ON_CPU, 1,
                                                                   NULL, 0);
}

server_error *TRITONBACKEND_ModelInitialize(server_model *handle) {
    triton_model *model;
    TRITON_TRY(triton_model_create(handle, &model));
    server_error *error = TRITONBACKEND_ModelSetState(handle, model);
    if (error)
        triton_model_destroy(model);
    return error;
}

/* It also follows an initialization that has failed. */
server_error *TRITONBACKEND_ModelFinalize(server_model *handle) {
    void *model;
    TRITON_TRY(TRITONBACKEND_ModelState(handle, &model));
    triton_model_destroy(model);
    return NULL;
}

server_error *TRITONBACKEND_ModelInstanceInitialize(server_instance *handle) {
    server_model *owner;
    void *model;
    triton_instance *instance;
    TRITON_TRY(TRITONBACKEND_ModelInstanceModel(handle, &owner));
    TRITON_TRY(TRITONBACKEND_ModelState(owner, &model));
    TRITON_TRY(triton_instance_create(handle, model, &instance));
    server_error *error = TRITONBACKEND_ModelInstanceSetState(handle, instance);
    if (error)
        triton_instance_destroy(instance);
    return error;
}

server_error *TRITONBACKEND_ModelInstanceFinalize(server_instance *handle) {
    void *instance;
    TRITON_TRY(TRITONBACKEND_ModelInstanceState(handle, &instance));
    triton_instance_destroy(instance);
    return NULL;
}

server_error *TRITONBACKEND_ModelInstanceExecute(server_instance *handle, server_request **requests,
                                                 uint32_t count) {
    void *instance;
    TRITON_TRY(TRITONBACKEND_ModelInstanceState(handle, &instance));
    return triton_execute(instance, requests, count);
}
