/* The simplifications that nb_graph_add makes. Each returns an equal value, or NULL for none. */
#ifndef NB_IR_GRAPH_PEEPHOLE_H
#define NB_IR_GRAPH_PEEPHOLE_H

#include "ir/graph/graph.h"

/* Computes integer tensors that depend only on shapes and coordinates as expressions. */
nb_value nb_fold_symbolic(nb_graph *graph, const nb_node *draft);

/* Drops operations that do nothing, and composes reindexings. */
nb_value nb_simplify_draft(nb_graph *graph, const nb_node *draft);

#endif
