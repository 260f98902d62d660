/* What a refittable engine keeps: its graph from before any folding, and its named weights. A refit
 * puts other values into that graph and simplifies it again, so no fold has to be undone. */
#ifndef NB_ENGINE_REFIT_GRAPH_H
#define NB_ENGINE_REFIT_GRAPH_H

#include "ir/graph/graph.h"

/* Why a refit cannot change some weights. Engine files hold these numbers. */
typedef enum nb_refit_blocker {
    NB_NOT_FIXED = 0,
    NB_FIXED_AS_READ = 1,
    NB_FIXED_AS_UNUSED = 2,
    NB_FIXED_AS_AMBIGUOUS = 3
} nb_refit_blocker;

typedef struct nb_named_weights {
    const char *name;
    nb_type type;
    nb_dims shape;
    nb_refit_blocker refit_blocker;
    uint64_t checksum; /* of fixed values, which are not kept */
    nb_value node;     /* of the others: the constant whose `weights` is 1 + their index */
} nb_named_weights;

/* Rises when a kind of layer comes to have other nodes; same_graph.c lists those kinds. */
enum { NB_LOWERING = 1 };

/* Empty when zeroed. */
typedef struct nb_refit_graph {
    nb_graph *graph; /* with NB_WEIGHTS_HIDDEN; it owns the names. NULL unless refittable. */
    NB_VECTOR(nb_named_weights) weights;
    nb_table index;    /* the first of each name */
    uint32_t lowering; /* NB_LOWERING, when the graph was made */
} nb_refit_graph;

void nb_refit_graph_release(nb_refit_graph *refit_graph);

/* Finds the nodes, and makes the index, once the graph and the list are complete. Weights that are
 * not fixed and have no node become NB_FIXED_AS_UNUSED. Fails if the two do not agree. */
nb_status nb_refit_graph_link(nb_refit_graph *refit_graph);

/* `values`, if not NULL, has new bytes or NULL for each of the weights. */
nb_status nb_refit_graph_copy(const nb_refit_graph *from, nb_blob *const *values,
                              nb_refit_graph *to);

const nb_named_weights *nb_refit_graph_find(const nb_refit_graph *refit_graph, const char *name);

/* NULL for NB_NOT_FIXED. */
const char *nb_refit_blocker_reason(nb_refit_blocker refit_blocker);

static inline size_t nb_named_weights_size(const nb_named_weights *weights) {
    return nb_type_bytes(weights->type, (size_t)nb_dims_volume(weights->shape));
}

#endif
