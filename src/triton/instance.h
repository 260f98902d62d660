/* One instance of a model. The server gives it requests from one thread at a time. */
#ifndef NB_TRITON_INSTANCE_H
#define NB_TRITON_INSTANCE_H

#include "triton/buffers.h"
#include "triton/context.h"

/* A context, and the sequence that has it. */
typedef struct triton_slot {
    triton_context context;
    char *sequence;    /* NULL while it is free, and in a model with no state of its own */
    uint64_t last_use; /* in nanoseconds */
    bool is_spoiled;   /* a request has failed that may have changed the state */
    struct triton_slot *next;
} triton_slot;

/* A sequence whose first request has failed. */
typedef struct triton_false_start {
    struct triton_false_start *next;
    char sequence[];
} triton_false_start;

typedef struct triton_instance {
    server_instance *handle;
    const char *name;
    triton_model *model;
    nb_engine *engine;
    bool *allowed; /* for each profile; NULL if all are */
    triton_device device;
    triton_buffer scratch;            /* of all its contexts */
    triton_buffer *buffers;           /* for each port */
    triton_feed *feeds;               /* for each input */
    triton_slot *slots;               /* at least one */
    triton_false_start *false_starts; /* the latest first */
    uint64_t requests, runs;
} triton_instance;

server_error *triton_instance_create(server_instance *handle, triton_model *model,
                                     triton_instance **instance);
void triton_instance_destroy(triton_instance *instance);

/* Puts a free slot at the head of `slots`. */
server_error *triton_instance_add_slot(triton_instance *instance);

uint64_t triton_now(void); /* in nanoseconds */

/* ---- batch.c ---- */

/* Answers and releases every request. If it fails, it has touched none. */
server_error *triton_execute(triton_instance *instance, server_request **requests, size_t count);

/* ---- sequences.c ---- */

/* The slot of a sequence, with a fresh state if it `starts`. */
server_error *triton_sequence_enter(triton_instance *instance, const char *sequence, bool starts,
                                    triton_slot **slot);
void triton_sequence_leave(triton_slot *slot, bool ends);

/* Refuses a later request of a sequence whose first has failed. The server lets it go on, with a
 * state that no run has written: if the server keeps that, with whatever lay in its memory. */
server_error *triton_sequence_check(const triton_instance *instance, const char *sequence);

/* Follows each request of a sequence. */
void triton_sequence_note(triton_instance *instance, const char *sequence, bool starts, bool ends,
                          bool has_failed);

#endif
