/* Conditionals, loops and recurrent layers. Include netbuild.h; layers.h defines shape tensors.
 *
 * A conditional or a loop opens a scope, and the layers that are added until it is closed are its
 * body. A body reads outer tensors freely and may hold further scopes, but its own tensors leave it
 * only as results. Failures stick to the network as a
 * layer's do; a call that fails opens or closes nothing.
 *
 * Where shape tensors decide what runs, or bool inputs whose values the context was given choose a
 * branch, a run is still one CUDA graph. Where other data does, the host waits for it, so
 * nb_context_execute_async blocks and cannot be captured. */
#ifndef NETBUILD_LAYERS_CONTROL_H
#define NETBUILD_LAYERS_CONTROL_H

#include "arithmetic.h"

/* ---- Conditionals ---- */

/* Opens the branch that runs if `condition`, one bool, holds. Only the branch taken runs, and only
 * its layers' demands on shapes apply. */
NB_API nb_status nb_network_begin_if(nb_network *network, nb_tensor *condition);

/* Closes that branch with what it gives, and opens the other. */
NB_API nb_status nb_network_begin_else(nb_network *network, nb_tensor *const *values,
                                       int32_t count);

/* Closes the other branch, which gives as many values, of the same types and ranks. Sets `count`
 * results. If data decides the condition and their extents differ, data decides those too. */
NB_API nb_status nb_network_end_if(nb_network *network, nb_tensor *const *values, int32_t count,
                                   nb_tensor **results);

/* ---- Loops ---- */

/* A loop goes on while all that is given allows it. Each tensor has one element, or is NULL.
 * Its length, if it has one, is the least of `length` and of a `trip_count` that follows from
 * shapes.
 */
typedef struct nb_loop_options {
    nb_tensor *trip_count; /* any integer */
    nb_tensor *length;     /* another count, as a shape tensor */
    nb_tensor *condition;  /* a bool: whether the first iteration runs */
    uint64_t reserved[8];
} nb_loop_options;

/* Opens a loop, and returns the number of the iteration, from 0, as an int64 scalar. It is data:
 * as an index it costs nothing, but where it decides a shape the loop is no longer one graph. */
NB_API nb_tensor *nb_network_begin_loop(nb_network *network, const nb_loop_options *options);

/* A value of the innermost loop: `initial`, which comes from outside it, in the first iteration,
 * and then what nb_network_end_loop names. Its type and shape do not change. */
NB_API nb_tensor *nb_network_add_carried(nb_network *network, nb_tensor *initial);

/* Likewise, but its extents along `axes` may change from one iteration to the next. Those are data,
 * with no bound. */
NB_API nb_tensor *nb_network_add_varying(nb_network *network, nb_tensor *initial, nb_dims axes);

/* The axes along which a tensor's extent may differ between the iterations of the innermost loop;
 * and also those where it would change that of `carried`, unless that is NULL. */
NB_API nb_dims nb_tensor_varying_axes(const nb_tensor *value, const nb_tensor *carried);

/* The iteration's own slice of `input`, without `axis`; with `reverse`, counted from the end.
 * Past the last slice it is zeros. */
NB_API nb_tensor *nb_network_add_iterator(nb_network *network, nb_tensor *input, int32_t axis,
                                          bool reverse);

typedef struct nb_loop_output {
    nb_tensor *value;
    /* A carried tensor that takes `value` in the next iteration; the result is its last value.
     * If NULL, the result is each iteration's `value`, stacked along a new `axis` whose extent is
     * the loop's length, with zeros for the iterations that did not run. With no length, it is the
     * number of those that ran. */
    nb_tensor *carried;
    int32_t axis;
    bool reverse; /* the first iteration's value comes last */
    uint64_t reserved[3];
    /* In place of stacking them, join the values of the iterations that ran along their own `axis`.
     * Only that extent may differ between iterations. */
    bool concatenates;
} nb_loop_output;

/* Closes the innermost loop, and sets a result for each of `count` outputs. `condition`, one bool
 * or NULL, says whether another iteration may run. A carried tensor that no output names keeps its
 * initial value. */
NB_API nb_status nb_network_end_loop(nb_network *network, nb_tensor *condition,
                                     const nb_loop_output *outputs, int32_t count,
                                     nb_tensor **results);

/* ---- Recurrent layers ---- */

/* With f, g and h for the activations, x for the input and s for the state: */
typedef enum nb_cell {
    NB_CELL_RNN = 0, /* one gate: s = f(W x + R s) [tanh] */
    NB_CELL_GRU = 1, /* gates: update and reset, by f, then the new state, by g [sigmoid, tanh] */
    /* gates: input, output and forget, by f, then the new cell, by g; s = output h(cell)
     * [sigmoid, tanh, tanh] */
    NB_CELL_LSTM = 2
} nb_cell;

typedef enum nb_direction {
    NB_DIRECTION_FORWARD = 0,
    NB_DIRECTION_REVERSE = 1,
    NB_DIRECTION_BOTH = 2 /* two sets of weights and states: forward, then reverse */
} nb_direction;

typedef struct nb_gate_activation {
    nb_activation activation;
    const nb_activation_options *options; /* may be NULL */
} nb_gate_activation;

/* Any tensor may be NULL, for zeros or for full lengths. */
typedef struct nb_recurrent_options {
    nb_direction direction;
    nb_tensor *bias;    /* [directions, 2 * gates * hidden]: the input's, then the state's */
    nb_tensor *lengths; /* integers [batch], from 0 to the steps; outputs past one are zeros */
    nb_tensor *initial_state, *initial_cell; /* [directions, batch, hidden] */
    nb_tensor *peepholes; /* of an LSTM: [directions, 3 * hidden], for input, output and forget */
    /* f, g and h, as many as the cell has, for each direction; NULL for those in brackets above */
    const nb_gate_activation *activations;
    double clip;             /* bounds each gate before its activation; default: no bound */
    bool couples_gates;      /* of an LSTM: forget = 1 - input */
    bool resets_after_state; /* of a GRU: reset scales R s and its bias, rather than s */

    /* Further outputs, each made only if it is not NULL: [directions, batch, hidden]. */
    nb_tensor **last_state, **last_cell;
    uint64_t reserved[16];
} nb_recurrent_options;

/* input [steps, batch, width], weights [directions, gates * hidden, width] and recurrence
 * [directions, gates * hidden, hidden] give each step's state: [steps, directions, batch, hidden].
 * The number of steps may be dynamic. */
NB_API nb_tensor *nb_network_add_recurrent(nb_network *network, nb_tensor *input, nb_cell cell,
                                           nb_tensor *weights, nb_tensor *recurrence,
                                           const nb_recurrent_options *options);

#endif
