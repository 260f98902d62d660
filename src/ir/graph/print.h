/* A graph as text, for people who work on the compiler. */
#ifndef NB_IR_GRAPH_PRINT_H
#define NB_IR_GRAPH_PRINT_H

#include "ir/graph/graph.h"

/* A line for each node, such as "%7 = add(%5, %6) float32[batch,10]", and for each output. */
void nb_graph_print(const nb_graph *graph, nb_text *text);

#endif
