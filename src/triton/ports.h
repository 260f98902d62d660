/* An engine's inputs and outputs, as the server and its clients see them. */
#ifndef NB_TRITON_PORTS_H
#define NB_TRITON_PORTS_H

#include "triton/messages.h"

/* What a `batch_input` says of the requests' tensors for another input. */
typedef enum triton_summary {
    TRITON_NO_SUMMARY,
    TRITON_COUNTS,
    TRITON_ENDS,
    TRITON_OFFSETS,
    TRITON_LONGEST,
    TRITON_SHAPES,
    TRITON_FLAT_SHAPES
} triton_summary;

typedef struct triton_port {
    nb_io_info info;
    server_type type;
    const char *type_name;  /* in a configuration */
    size_t value_count;     /* of an input that has values rather than an address; else 0 */
    bool is_permuted;       /* clients give the channels as the last extent */
    bool is_state;          /* an output that the server keeps, and gives to the next request */
    bool is_shape_tensor;   /* its first value is the batch, which clients leave out */
    bool is_ragged;         /* the engine takes all requests' elements as one vector */
    triton_summary summary; /* such an input comes from no request */
    int source;             /* the input that it summarizes, or whose shapes it has; else -1 */
} triton_port;

typedef struct triton_ports {
    triton_port *items; /* the inputs, then the outputs */
    int count, input_count;
} triton_ports;

/* The names stay the engine's. Release `items` with free, also after a failure. */
server_error *triton_ports_create(const nb_engine *engine, triton_ports *ports);

/* Whether another engine can be given the same requests. */
bool triton_ports_match(const triton_ports *ports, const nb_engine *engine);

/* NULL if there is none. */
triton_port *triton_ports_find(const triton_ports *ports, const char *name, bool is_input);

/* Whether it is an input with several extents of a shape, of which the first may be the batch. */
bool triton_port_gives_extents(const triton_port *port);

/* Triton has no scalars, so one goes as a vector of one element. */
nb_dims triton_shape_for_clients(const triton_port *port, nb_dims shape);
nb_dims triton_shape_for_engine(const triton_port *port, nb_dims shape);

#endif
