#include "triton/double.h"
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

/* ---- Errors, the log and JSON ---- */

struct server_error {
    char message[512];
};

struct server_json {
    char text[2048];
};

server_error *TRITONSERVER_ErrorNew(server_code code, const char *message) {
    (void)code;
    server_error *error = malloc(sizeof *error);
    require(error);
    snprintf(error->message, sizeof error->message, "%s", message);
    return error;
}

void TRITONSERVER_ErrorDelete(server_error *error) {
    free(error);
}

const char *TRITONSERVER_ErrorMessage(server_error *error) {
    return error->message;
}

const char *message_of(server_error *error) {
    static server_error latest;
    latest = error ? *error : (server_error){""};
    free(error);
    return latest.message;
}

bool TRITONSERVER_LogIsEnabled(server_level level) {
    return level == SERVER_WARNING;
}

server_error *TRITONSERVER_LogMessage(server_level level, const char *file, int line,
                                      const char *text) {
    (void)file, (void)line;
    if (TRITONSERVER_LogIsEnabled(level))
        print_message("%s\n", text);
    return NULL;
}

server_error *TRITONSERVER_MessageNewFromSerializedJson(server_json **json, const char *text,
                                                        size_t size) {
    require(size < sizeof(server_json) && (*json = calloc(1, sizeof **json)));
    memcpy((*json)->text, text, size);
    return NULL;
}

server_error *TRITONSERVER_MessageSerializeToJson(server_json *json, const char **text,
                                                  size_t *size) {
    *size = strlen(*text = json->text);
    return NULL;
}

server_error *TRITONSERVER_MessageDelete(server_json *json) {
    free(json);
    return NULL;
}

/* ---- Plain answers ---- */

#define GIVES(function, handle, type, value)                                                       \
    server_error *TRITONBACKEND_##function(server_##handle *handle, type *result) {                \
        (void)handle;                                                                              \
        *result = (value);                                                                         \
        return NULL;                                                                               \
    }

static uint32_t count_outputs(const server_request *request) {
    uint32_t count = 0;
    while (request->outputs[count].name)
        count++;
    return count;
}

static server_json no_settings = {"{}"};

GIVES(BackendConfig, backend, server_json *, &no_settings)
GIVES(ModelName, model, const char *, model->folder)
GIVES(ModelVersion, model, uint64_t, 1)
GIVES(ModelAutoCompleteConfig, model, bool, true)
GIVES(ModelState, model, void *, model->state)
GIVES(ModelInstanceName, instance, const char *, instance->model->folder)
GIVES(ModelInstanceModel, instance, server_model *, instance->model)
GIVES(ModelInstanceKind, instance, server_kind, instance->kind)
GIVES(ModelInstanceDeviceId, instance, int32_t, instance->gpu)
GIVES(ModelInstanceProfileCount, instance, uint32_t, 0)
GIVES(ModelInstanceState, instance, void *, instance->state)
GIVES(RequestFlags, request, uint32_t, request->flags)
GIVES(RequestCorrelationId, request, uint64_t, request->sequence)
GIVES(RequestOutputCount, request, uint32_t, count_outputs(request))

/* What only the tests with the real server use. */
#define LACKS(function, ...)                                                                       \
    server_error *TRITONBACKEND_##function(__VA_ARGS__) {                                          \
        return TRITONSERVER_ErrorNew(SERVER_UNSUPPORTED, "the double lacks " #function);           \
    }

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
LACKS(ModelInstanceProfileName, server_instance *instance, uint32_t index, const char **name)
LACKS(RequestCorrelationIdString, server_request *request, const char **text)
LACKS(StateNew, server_state **state, server_request *request, const char *name, server_type type,
      const int64_t *shape, uint32_t rank)
LACKS(StateBuffer, server_state *state, void **data, uint64_t size, server_memory *where,
      int64_t *gpu)
LACKS(StateUpdate, server_state *state)
#pragma GCC diagnostic pop

/* ---- Models and instances ---- */

server_error *TRITONBACKEND_ApiVersion(uint32_t *major, uint32_t *minor) {
    *major = 1;
    *minor = 19;
    return NULL;
}

server_error *TRITONBACKEND_BackendAttributeAddPreferredInstanceGroup(server_attributes *attributes,
                                                                      server_kind kind,
                                                                      uint64_t instances,
                                                                      const uint64_t *gpus,
                                                                      uint64_t gpu_count) {
    (void)gpus, (void)gpu_count;
    if (kind == SERVER_ON_GPU)
        attributes->gpu_instances = instances;
    return NULL;
}

server_error *TRITONBACKEND_ModelRepository(server_model *model, int *kind, const char **folder) {
    *kind = 0;
    *folder = model->folder;
    return NULL;
}

server_error *TRITONBACKEND_ModelConfig(server_model *model, uint32_t version, server_json **json) {
    assert_int_equal(version, 1);
    return TRITONSERVER_MessageNewFromSerializedJson(json, model->config, strlen(model->config));
}

server_error *TRITONBACKEND_ModelSetConfig(server_model *model, uint32_t version,
                                           server_json *json) {
    assert_int_equal(version, 1);
    memcpy(model->config, json->text, sizeof model->config);
    return NULL;
}

server_error *TRITONBACKEND_ModelSetState(server_model *model, void *state) {
    model->state = state;
    return NULL;
}

server_error *TRITONBACKEND_ModelInstanceSetState(server_instance *instance, void *state) {
    instance->state = state;
    return NULL;
}

server_error *TRITONBACKEND_ModelInstanceReportStatistics(server_instance *instance,
                                                          server_request *request, bool succeeded,
                                                          uint64_t start, uint64_t run_start,
                                                          uint64_t run_end, uint64_t end) {
    assert_int_equal(request->releases, 0);
    assert_true(!succeeded || (start <= run_start && run_start <= run_end && run_end <= end));
    ++*(succeeded ? &instance->successes : &instance->failures);
    return NULL;
}

server_error *TRITONBACKEND_ModelInstanceReportBatchStatistics(server_instance *instance,
                                                               uint64_t rows, uint64_t start,
                                                               uint64_t run_start, uint64_t run_end,
                                                               uint64_t end) {
    assert_true(start <= run_start && run_start <= run_end && run_end <= end);
    instance->runs++;
    instance->rows += (int)rows;
    return NULL;
}

/* ---- Requests. A response is its request. ---- */

server_error *TRITONBACKEND_RequestInput(server_request *request, const char *name,
                                         server_input **input) {
    for (*input = request->inputs; (*input)->name; ++*input)
        if (!strcmp((*input)->name, name))
            return NULL;
    return TRITONSERVER_ErrorNew(SERVER_INVALID, "no such input");
}

server_error *TRITONBACKEND_RequestOutputName(server_request *request, uint32_t index,
                                              const char **name) {
    *name = request->outputs[index].name;
    return NULL;
}

server_error *TRITONBACKEND_RequestRelease(server_request *request, uint32_t flags) {
    assert_int_equal(flags, 1);
    request->releases++;
    return NULL;
}

server_error *TRITONBACKEND_InputProperties(server_input *input, const char **name,
                                            server_type *type, const int64_t **shape,
                                            uint32_t *rank, uint64_t *size, uint32_t *part_count) {
    assert_null(name);
    *type = input->type;
    *shape = input->shape.d;
    *rank = (uint32_t)input->shape.rank;
    *size = input->size;
    *part_count = 2;
    return NULL;
}

server_error *TRITONBACKEND_InputBuffer(server_input *input, uint32_t part, const void **data,
                                        uint64_t *size, server_memory *where, int64_t *gpu) {
    size_t first = input->size / 3;
    *data = (const char *)input->data + (part ? first : 0);
    *size = part ? input->size - first : first;
    *where = input->where;
    *gpu = 0;
    return NULL;
}

server_error *TRITONBACKEND_ResponseNew(server_response **response, server_request *request) {
    assert_int_equal(request->releases, 0);
    *response = (server_response *)request;
    return NULL;
}

server_error *TRITONBACKEND_ResponseOutput(server_response *response, server_output **output,
                                           const char *name, server_type type, const int64_t *shape,
                                           uint32_t rank) {
    assert_in_range(type, DOUBLE_INT32, DOUBLE_FP32);
    for (*output = ((server_request *)response)->outputs; strcmp((*output)->name, name) != 0;)
        ++*output;
    (*output)->shape.rank = (int32_t)rank;
    memcpy((*output)->shape.d, shape, rank * sizeof *shape);
    return NULL;
}

server_error *TRITONBACKEND_OutputBuffer(server_output *output, void **data, uint64_t size,
                                         server_memory *where, int64_t *gpu) {
    if (size > sizeof output->bytes)
        return TRITONSERVER_ErrorNew(SERVER_INVALID, "the client has no room for the output");
    if (output->where == SERVER_GPU_MEMORY)
        assert_int_equal(cudaMalloc(&output->memory, size), cudaSuccess);
    else
        output->memory = malloc(size);
    output->size = size;
    *data = output->memory;
    *where = output->where;
    *gpu = 0;
    return NULL;
}

/* The emulator's device memory is the host's, so it can be read with no wait for any stream. */
server_error *TRITONBACKEND_ResponseSend(server_response *response, uint32_t flags,
                                         server_error *failure) {
    server_request *request = (server_request *)response;
    assert_int_equal(flags, 1);
    request->responses++;
    snprintf(request->failure, sizeof request->failure, "%s", failure ? failure->message : "");
    for (server_output *output = request->outputs; output->name; output++)
        if (output->size)
            memcpy(output->bytes, output->memory, output->size);
    for (server_output *output = request->outputs; output->name; output++)
        if (output->where == SERVER_GPU_MEMORY)
            cudaFree(output->memory);
        else
            free(output->memory);
    return NULL;
}
