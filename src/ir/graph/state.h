/* Outputs that feed inputs in the next run. */
#ifndef NB_IR_GRAPH_STATE_H
#define NB_IR_GRAPH_STATE_H

#include "ir/graph/ports.h"

/* What all plans of an engine agree on. A state's elements lie where they would in a dense tensor
 * of its capacity, so none moves when it grows or is cut back. */
typedef struct nb_state {
    size_t input, output; /* their numbers among the inputs, and among the outputs */
    nb_type type;         /* in memory */
    nb_dims capacity;
    int axis; /* along which a run makes it grow, or -1 */
} nb_state;

typedef NB_VECTOR(nb_state) nb_states;

static inline size_t nb_state_bytes(const nb_state *state) {
    return (size_t)nb_dims_volume(state->capacity) * nb_type_size(state->type);
}

/* What stands for an input's number in the state that holds an NB_SEED. The engine lists no such
 * state. A plan's graph has a last, further output for it, which counts the run. */
static inline size_t nb_seed_port(const nb_graph *graph) {
    return graph->inputs.count;
}

/* Refuses an output that can never feed the input. */
nb_status nb_check_state_pair(nb_graph *graph, const nb_port *output, const nb_port *input);

/* Puts the names of the two in front of the thread's message. */
void nb_prefix_state(const nb_port *output, const nb_port *input);

/* Whether an input that is no state has this symbol as an extent. */
bool nb_symbol_is_given(const nb_graph *graph, int64_t symbol);

#endif
