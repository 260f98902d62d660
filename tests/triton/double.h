/* A double of the server. Its handles are plain structs, which a test fills in and reads. */
#ifndef NB_TESTS_TRITON_DOUBLE_H
#define NB_TESTS_TRITON_DOUBLE_H

#include "support/test.h"
#include "triton/server.h"

enum { DOUBLE_INT32 = 8, DOUBLE_INT64 = 9, DOUBLE_FP32 = 11, DOUBLE_TENSORS = 4 };

struct server_model {
    const char *folder; /* which has 1/model.engine */
    char config[2048];  /* JSON, which completion replaces */
    void *state;
};

struct server_instance {
    server_model *model;
    server_kind kind;
    int32_t gpu;
    void *state;
    int runs, rows, successes, failures; /* as it has reported them */
};

struct server_input {
    const char *name;
    server_type type;
    nb_dims shape;
    const void *data;
    size_t size;
    server_memory where;
};

/* Its values are copied to `bytes` when the response is sent, so they have to be there by then. */
struct server_output {
    const char *name;
    server_memory where;
    nb_dims shape;
    void *memory;
    size_t size;
    _Alignas(8) char bytes[8192];
};

/* Both lists end with a NULL name. Each input arrives in two parts. */
struct server_request {
    server_input inputs[DOUBLE_TENSORS];
    server_output outputs[DOUBLE_TENSORS];
    uint64_t sequence;
    uint32_t flags;
    int responses, releases;
    char failure[512];
};

/* The GPU instances that the back end has asked for, if it has. */
struct server_attributes {
    uint64_t gpu_instances;
};

/* Deletes the error, and gives its message until the next call; "" for NULL. */
const char *message_of(server_error *error);

#endif
