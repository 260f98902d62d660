/* A request: what it brings, and its answer. */
#ifndef NB_TRITON_REQUEST_H
#define NB_TRITON_REQUEST_H

#include "triton/instance.h"

/* What a request has for one port. */
typedef struct triton_tensor {
    server_input *input; /* NULL for an output, and for a summary */
    uint32_t part_count;
    nb_dims shape;       /* in the engine's order, unless it is ragged */
    size_t offset, size; /* in bytes; the first is an output's, in the instance's buffer */
    server_state *state; /* that the server keeps of an output */
} triton_tensor;

typedef struct triton_request {
    server_request *handle;
    triton_tensor *tensors;
    int64_t rows;   /* -1 if its inputs have no batch in common */
    char *sequence; /* NULL if it is part of none */
    bool starts, ends;
    bool is_filler; /* of the server's, for the place of a sequence that has nothing to do */
    server_response *response;
    server_error *failure;
} triton_request;

/* Some requests that share a run. */
typedef struct triton_group {
    triton_instance *instance;
    triton_request *requests;
    size_t count;
} triton_group;

/* ---- request.c ---- */

/* Fills in the rest from `handle`. `tensors` has room for each port. */
server_error *triton_request_read(const triton_model *model, triton_request *request);

bool triton_requests_can_join(const triton_model *model, const triton_request *a,
                              const triton_request *b);

/* Copies its outputs from the instance's buffers to its response, and to the server's states. */
server_error *triton_request_fill(triton_instance *instance, triton_request *request);

/* Sends the response, or else the failure, and gives the request back. */
void triton_request_finish(triton_request *request);

/* ---- joining.c ---- */

int64_t triton_group_rows(triton_group group);

/* Sets the instance's feeds. */
server_error *triton_join_shapes(triton_group group);

/* Fills the instance's buffers, and gives them to the context. */
server_error *triton_join_inputs(triton_group group, nb_context *context);

/* After a run: finds each request's part of the outputs. */
server_error *triton_split_outputs(triton_group group, nb_context *context);

/* ---- ragged.c ---- */

/* The shape of a summary, and its values, as an array of that shape and the port's type. */
nb_dims triton_summary_shape(triton_group group, const triton_port *port);
server_error *triton_summarize(triton_group group, const triton_port *port, nb_array *array);

#endif
