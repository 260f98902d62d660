/* The parts of a description that networks and engines share. */
#ifndef NB_IR_GRAPH_DESCRIBE_H
#define NB_IR_GRAPH_DESCRIBE_H

#include "base/json.h"
#include "ir/graph/graph.h"

/* Adds "inputs" and "outputs" to a description. */
void nb_describe_ports(nb_json *json, const nb_graph *graph);

/* The name of the next of an origin's layers, or NULL; `*at` starts at 0. Weights and inputs are
 * left out unless there is nothing else, and an ONNX node that is several layers comes once. */
const char *nb_next_layer_name(const nb_graph *graph, const nb_origin *origin, int *at);

/* Adds "layers": those names. */
void nb_describe_layers(nb_json *json, cJSON *item, const nb_graph *graph, const nb_origin *origin);

const char *nb_precision_name(nb_precision precision);

#endif
