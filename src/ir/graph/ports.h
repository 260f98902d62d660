/* A graph's inputs and outputs. */
#ifndef NB_IR_GRAPH_PORTS_H
#define NB_IR_GRAPH_PORTS_H

#include "ir/graph/graph.h"

/* The inputs, then the outputs. */
static inline size_t nb_port_count(const nb_graph *graph) {
    return graph->inputs.count + graph->outputs.count;
}

static inline nb_port *nb_port_at(const nb_graph *graph, size_t index) {
    return index < graph->inputs.count ? &graph->inputs.items[index]
                                       : &graph->outputs.items[index - graph->inputs.count];
}

/* The value of a packed output is a row of bytes, and in a plan that of a state is all of its
 * buffer. So their ports keep the shape. */
static inline const nb_shape *nb_port_shape(const nb_port *port) {
    return port->value && !nb_type_is_packed(port->type) &&
                   !(port->partner && nb_node_holds_state(port->value))
               ? &port->value->shape
               : &port->shape;
}

/* Fails with a message that lists the names there are. */
nb_status nb_port_find(const nb_graph *graph, const char *name, size_t *index);

/* An input's shape for these values of the symbols. */
nb_dims nb_input_dims(const nb_graph *graph, const nb_port *input, const int64_t *symbols);

/* The symbol that is an input's extent, or -1 if that is fixed. */
int64_t nb_input_symbol(const nb_graph *graph, const nb_port *input, int axis);

/* False for an input of a branch that these values of the symbols do not take. */
bool nb_input_is_read(const nb_graph *graph, size_t index, const int64_t *symbols);

/* Whether an extent of an output follows from an input that chooses a branch. */
nb_status nb_port_follows_branch(const nb_graph *graph, const nb_port *port, bool *follows);

/* Refuses an input that does not decide a shape, or another number of values than it has. */
nb_status nb_port_check_values(const nb_graph *graph, const nb_port *port, size_t count);

#endif
