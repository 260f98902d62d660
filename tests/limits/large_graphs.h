/* Models of any number of nodes, each with a shape of graph that some pass could take badly. */
#ifndef NB_TESTS_LIMITS_LARGE_GRAPHS_H
#define NB_TESTS_LIMITS_LARGE_GRAPHS_H

#include "onnx_writer.h"

typedef struct large_graph {
    const char *name;
    /* Adds one link of a chain, from t<i> to t<i+1>, which are float32[batch,4,6] of a moderate
     * size. The first link may add what all share, and the last what ends them. */
    void (*add_link)(message *model, message *graph, int i, int count);
    int nodes_per_link;
} large_graph;

extern const large_graph large_graphs[];
extern const size_t large_graph_count;

/* Its inputs are all float32[batch,4,6], or of another dynamic first extent. */
message make_large_model(const large_graph *kind, int nodes);

#endif
