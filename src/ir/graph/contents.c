/* The only code that takes a node's blob out of its contents. */
#include "ir/graph/graph.h"

nb_blob *nb_node_carry(const nb_node *node) {
    return (nb_blob *)(void *)node->contents;
}

nb_blob *nb_node_read(const nb_node *node) {
    if (node->weights && !node->was_read)
        ((nb_node *)node)->was_read = true;
    return nb_node_carry(node);
}

size_t nb_node_size(const nb_node *node) {
    return node->contents ? nb_node_carry(node)->size : 0;
}

bool nb_constant_may_be_read(const nb_graph *graph, nb_value constant) {
    /* A longer vector of int32 is likelier the bias of a quantized layer. */
    bool may_be_shape =
        constant->type == NB_INT64 || constant->type == NB_BOOL ||
        (constant->type == NB_INT32 && nb_node_size(constant) <= NB_MAX_RANK * sizeof(int32_t));
    return !constant->weights || (graph->weights_policy != NB_WEIGHTS_HIDDEN && may_be_shape);
}
