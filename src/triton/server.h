/* The part of Triton's back-end API, version 1.19, that is used here. The server defines these
 * functions when it loads the library, so nothing of Triton's is needed to build it. */
#ifndef NB_TRITON_SERVER_H
#define NB_TRITON_SERVER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SERVER_API_MAJOR = 1, SERVER_API_MINOR = 19, SERVER_CONFIG_VERSION = 1 };

typedef struct server_error server_error; /* as a result, NULL is success */
typedef struct server_json server_json;
typedef struct server_backend server_backend;
typedef struct server_attributes server_attributes;
typedef struct server_model server_model;
typedef struct server_instance server_instance;
typedef struct server_request server_request;
typedef struct server_input server_input;
typedef struct server_response server_response;
typedef struct server_output server_output;
typedef struct server_state server_state;

typedef enum server_code {
    SERVER_INTERNAL = 1,
    SERVER_INVALID = 3,
    SERVER_UNAVAILABLE = 4,
    SERVER_UNSUPPORTED = 5
} server_code;

typedef enum server_level { SERVER_INFO = 0, SERVER_WARNING = 1, SERVER_VERBOSE = 3 } server_level;
typedef enum server_kind { SERVER_ON_CPU = 1, SERVER_ON_GPU = 2, SERVER_AS_BUILT = 3 } server_kind;
typedef enum server_memory { SERVER_HOST_MEMORY = 0, SERVER_GPU_MEMORY = 2 } server_memory;
typedef int server_type; /* ports.c has the numbers */

enum { SERVER_STARTS_SEQUENCE = 1, SERVER_ENDS_SEQUENCE = 2 }; /* a request's flags */
enum { SERVER_RELEASE_ALL = 1, SERVER_LAST_RESPONSE = 1 };

/* ---- Errors, the log and JSON ---- */

__attribute__((returns_nonnull)) server_error *TRITONSERVER_ErrorNew(server_code,
                                                                     const char *message);
void TRITONSERVER_ErrorDelete(server_error *);
server_code TRITONSERVER_ErrorCode(server_error *);
const char *TRITONSERVER_ErrorMessage(server_error *);
bool TRITONSERVER_LogIsEnabled(server_level);
server_error *TRITONSERVER_LogMessage(server_level, const char *file, int line, const char *text);
server_error *TRITONSERVER_MessageNewFromSerializedJson(server_json **, const char *, size_t);
server_error *TRITONSERVER_MessageSerializeToJson(server_json *, const char **text, size_t *size);
server_error *TRITONSERVER_MessageDelete(server_json *);

/* ---- The back end, its models and their instances ---- */

server_error *TRITONBACKEND_ApiVersion(uint32_t *major, uint32_t *minor);
server_error *TRITONBACKEND_BackendConfig(server_backend *, server_json **borrowed);
server_error *TRITONBACKEND_BackendAttributeAddPreferredInstanceGroup(
    server_attributes *, server_kind, uint64_t instances, const uint64_t *gpus, uint64_t gpu_count);

server_error *TRITONBACKEND_ModelName(server_model *, const char **);
server_error *TRITONBACKEND_ModelVersion(server_model *, uint64_t *);
server_error *TRITONBACKEND_ModelRepository(server_model *, int *kind, const char **folder);
server_error *TRITONBACKEND_ModelConfig(server_model *, uint32_t version, server_json **owned);
server_error *TRITONBACKEND_ModelSetConfig(server_model *, uint32_t version, server_json *lent);
server_error *TRITONBACKEND_ModelAutoCompleteConfig(server_model *, bool *is_wanted);
server_error *TRITONBACKEND_ModelState(server_model *, void **);
server_error *TRITONBACKEND_ModelSetState(server_model *, void *);

server_error *TRITONBACKEND_ModelInstanceName(server_instance *, const char **);
server_error *TRITONBACKEND_ModelInstanceModel(server_instance *, server_model **);
server_error *TRITONBACKEND_ModelInstanceKind(server_instance *, server_kind *);
server_error *TRITONBACKEND_ModelInstanceDeviceId(server_instance *, int32_t *);
server_error *TRITONBACKEND_ModelInstanceProfileCount(server_instance *, uint32_t *);
server_error *TRITONBACKEND_ModelInstanceProfileName(server_instance *, uint32_t, const char **);
server_error *TRITONBACKEND_ModelInstanceState(server_instance *, void **);
server_error *TRITONBACKEND_ModelInstanceSetState(server_instance *, void *);

/* Times are nanoseconds of the monotonic clock. */
server_error *TRITONBACKEND_ModelInstanceReportStatistics(server_instance *, server_request *,
                                                          bool succeeded, uint64_t start,
                                                          uint64_t run_start, uint64_t run_end,
                                                          uint64_t end);
server_error *TRITONBACKEND_ModelInstanceReportBatchStatistics(server_instance *, uint64_t rows,
                                                               uint64_t start, uint64_t run_start,
                                                               uint64_t run_end, uint64_t end);

/* ---- Requests ---- */

server_error *TRITONBACKEND_RequestFlags(server_request *, uint32_t *);
/* A sequence has a number or a text, and asking for the other fails. */
server_error *TRITONBACKEND_RequestCorrelationId(server_request *, uint64_t *);
server_error *TRITONBACKEND_RequestCorrelationIdString(server_request *, const char **);
server_error *TRITONBACKEND_RequestInput(server_request *, const char *name, server_input **);
server_error *TRITONBACKEND_RequestOutputCount(server_request *, uint32_t *);
server_error *TRITONBACKEND_RequestOutputName(server_request *, uint32_t, const char **);
server_error *TRITONBACKEND_RequestRelease(server_request *, uint32_t flags);

server_error *TRITONBACKEND_InputProperties(server_input *, const char **name, server_type *,
                                            const int64_t **shape, uint32_t *rank, uint64_t *size,
                                            uint32_t *part_count);
server_error *TRITONBACKEND_InputBuffer(server_input *, uint32_t part, const void **data,
                                        uint64_t *size, server_memory *, int64_t *gpu);

/* ---- Responses, and the state that the server keeps for a sequence. A buffer's last two arguments
 * say where it is wanted, and then where it is. ---- */

server_error *TRITONBACKEND_ResponseNew(server_response **, server_request *);
server_error *TRITONBACKEND_ResponseOutput(server_response *, server_output **, const char *name,
                                           server_type, const int64_t *shape, uint32_t rank);
server_error *TRITONBACKEND_OutputBuffer(server_output *, void **data, uint64_t size,
                                         server_memory *, int64_t *gpu);
/* Ends the response. The failure stays the caller's. */
server_error *TRITONBACKEND_ResponseSend(server_response *, uint32_t flags, server_error *failure);

server_error *TRITONBACKEND_StateNew(server_state **, server_request *, const char *name,
                                     server_type, const int64_t *shape, uint32_t rank);
server_error *TRITONBACKEND_StateBuffer(server_state *, void **data, uint64_t size, server_memory *,
                                        int64_t *gpu);
server_error *TRITONBACKEND_StateUpdate(server_state *);

/* ---- What the server calls, and backend.c defines ---- */

server_error *TRITONBACKEND_Initialize(server_backend *);
server_error *TRITONBACKEND_GetBackendAttribute(server_backend *, server_attributes *);
server_error *TRITONBACKEND_ModelInitialize(server_model *);
server_error *TRITONBACKEND_ModelFinalize(server_model *);
server_error *TRITONBACKEND_ModelInstanceInitialize(server_instance *);
server_error *TRITONBACKEND_ModelInstanceFinalize(server_instance *);
server_error *TRITONBACKEND_ModelInstanceExecute(server_instance *, server_request **, uint32_t);

#endif
