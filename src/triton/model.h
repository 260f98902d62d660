/* One version of a model: its configuration, and its engine on each device that serves it. */
#ifndef NB_TRITON_MODEL_H
#define NB_TRITON_MODEL_H

#include "triton/ports.h"
#include <pthread.h>

typedef struct triton_engine {
    server_kind kind;
    int32_t gpu;
    nb_engine *engine;
    struct triton_engine *next;
} triton_engine;

typedef struct triton_model {
    const char *name;
    char *folder; /* of this version */
    cJSON *config;
    nb_engine *first; /* which `ports` describes */
    triton_ports ports;
    int64_t max_rows; /* max_batch_size: 0 if axis 0 is no batch */
    bool joins;       /* several requests may share a run */
    bool has_state;   /* of netbuild's own, so that a sequence needs a context */
    _Atomic uint64_t next_seed;
    pthread_mutex_t lock; /* of `engines` */
    triton_engine *engines;
} triton_model;

server_error *triton_model_create(server_model *handle, triton_model **model);
void triton_model_destroy(triton_model *model);

/* The engine for an instance, which those on one device share. It lives as long as the model. */
server_error *triton_model_engine(triton_model *model, server_kind kind, int32_t gpu,
                                  nb_engine **engine);

/* Leaves `value` alone if the configuration's `parameters` do not have it. */
server_error *triton_model_parameter(const triton_model *model, const char *name, int64_t most,
                                     int64_t *value);

/* ---- completion.c ---- */

/* Adds what the configuration leaves out, and tells the server. */
server_error *triton_complete_config(triton_model *model, server_model *handle);

/* ---- config.c ---- */

/* Refuses a configuration that does not suit the engine, and notes what it says of the ports. */
server_error *triton_apply_config(triton_model *model);

/* The element of an array whose `key` is this text, or a list with it. Else NULL. */
cJSON *triton_find_entry(const cJSON *array, const char *key, const char *name);

/* Whether an input comes from the server or the back end, rather than from a client. */
bool triton_is_supplied(const cJSON *config, const char *name);

/* The extents that an entry gives the engine, after the batch: its reshape's, or else its own. */
const cJSON *triton_entry_dims(const cJSON *entry);

/* ---- trial.c ---- */

/* The most that axis 0 of all inputs can be, and the profile that allows it. */
int64_t triton_most_rows(const triton_model *model, int32_t *profile);

/* Fails, with the reason, unless runs on made-up inputs show that axis 0 is a batch. */
server_error *triton_try_batching(triton_model *model);

#endif
