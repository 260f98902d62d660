/* Finding, in an attention's masks, the range of keys that each row sees. */
#ifndef NB_COMPILER_PASSES_ATTENTION_BOUNDS_H
#define NB_COMPILER_PASSES_ATTENTION_BOUNDS_H

#include "compiler/passes.h"

typedef struct nb_key_bounds {
    nb_graph *graph;
    nb_shape shape;      /* of the scores: [batch, heads, rows, keys] */
    nb_value first, end; /* int64 [batch, heads, rows, 1], or NULL for no bound */
} nb_key_bounds;

/* Whether `condition` is `keeps_when` just for the keys on one side of a position that data gives.
 * If so, the bounds take that in. */
bool nb_bound_by_comparison(nb_key_bounds *bounds, nb_value condition, bool keeps_when);

/* Likewise, for the keys at which `margin` is not negative, if those are the later ones. */
bool nb_bound_by_margin(nb_key_bounds *bounds, nb_expr margin);

/* The bounds as an NB_ATTENTION takes them, or NULL if there are none. They take in its `causal`
 * and `value`, which are cleared. */
nb_value nb_bounds_input(nb_key_bounds *bounds, nb_attributes *attributes);

#endif
