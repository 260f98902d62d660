/* The bodies of loops and branches that are open in a network. */
#ifndef NB_LAYERS_BODIES_H
#define NB_LAYERS_BODIES_H

#include "ir/graph/measures.h"
#include "layers/checks.h"

typedef enum nb_body_kind { NB_BODY_LOOP, NB_BODY_THEN, NB_BODY_ELSE } nb_body_kind;

/* A carried value whose extents change. Its elements are carried as a vector. */
typedef struct nb_varying {
    nb_value value, vector;
    nb_shape initial;
    nb_value extents[NB_MAX_RANK]; /* carried scalars, for the axes that vary */
    struct nb_varying *next;
} nb_varying;

/* What a branch gives. Where its shape is known only inside, it is held as a vector. */
typedef struct nb_branch_result {
    nb_value value, holder;
    nb_shape shape; /* as it is known after the branch */
} nb_branch_result;

/* It lives in the graph's heap. */
typedef struct nb_body {
    nb_body_kind kind;
    struct nb_body *outer;
    nb_value scope;
    nb_value condition; /* the bool that lets it start, if data decides that */

    /* Of a loop. */
    nb_value iteration, trip_count; /* the latter if data decides it */
    bool has_length;
    nb_varying *varying;

    /* Of a branch. */
    nb_branch branch; /* if one input alone chooses it */
    size_t first_guard;
    const struct nb_body *then; /* for NB_BODY_ELSE */
    int count;                  /* these three once it is closed */
    nb_branch_result *results;
    nb_value loop;
} nb_body;

/* A body inside the innermost open one. It is open once it is the network's `body`. */
nb_body *nb_body_create(nb_network *network, nb_body_kind kind, nb_body *outer, nb_expr trips);

/* The innermost open body; it fails if that is of another kind. */
nb_body *nb_body_expect(nb_network *network, nb_body_kind kind);

/* Makes a guard apply only when the body runs. The innermost body comes first. */
void nb_body_confine(nb_graph *graph, const nb_body *body, nb_guard *guard);

/* A carried value that no other is merged with. */
nb_value nb_body_carry(nb_graph *graph, nb_value initial, nb_value scope);

/* Likewise, a vector of `length` elements. */
nb_value nb_body_carry_vector(nb_graph *graph, nb_value initial, nb_value scope, nb_holding holding,
                              nb_expr length);

/* A vector to append to, which has `length` elements in the current iteration and none at first. */
nb_value nb_body_collect(nb_graph *graph, nb_type type, nb_value scope, nb_expr length);

/* Of two conditions, either may be NULL, for true. */
static inline nb_value nb_both(nb_graph *graph, nb_value a, nb_value b) {
    return a && b ? nb_binary(graph, NB_AND, a, b) : a ? a : b;
}

/* Whether two extents are meant to be equal, though that may not be proved: they are so if all
 * inputs have one extent. Those of different inputs often lack only a common name. */
bool nb_are_meant_equal(nb_graph *graph, nb_expr a, nb_expr b);

/* One bool as a scalar. If shapes decide it, it is `*known` and the result is NULL. */
nb_value nb_body_condition(nb_graph *graph, nb_value condition, nb_expr *known);

/* x with `shape`, which has its rank; `text` says why the extents have to be equal. */
nb_value nb_with_shape(nb_graph *graph, nb_value x, nb_shape shape, const char *text);

/* Ends the open layer with these values as its outputs, and gives its status. */
nb_status nb_body_end_layer(nb_network *network, const nb_value *values, int count,
                            nb_tensor **results);

/* x at `index`, an int64 scalar, along `axis`, which goes. */
nb_value nb_slice_at(nb_graph *graph, nb_value x, int axis, nb_value index);

#endif
