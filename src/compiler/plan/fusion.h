/* Turning a value, and all that is computed inside its kernel, into a region. */
#ifndef NB_COMPILER_PLAN_FUSION_H
#define NB_COMPILER_PLAN_FUSION_H

#include "compiler/passes.h"

/* The stored value in each slot of a step under way. Slot 0 is for its result, and has none. */
typedef struct nb_slot_values {
    int count;
    nb_value values[NB_MAX_SLOTS];
} nb_slot_values;

/* The slot of `value`, which is added if need be; -1 if there is no room. */
int nb_slot_of(nb_slot_values *slots, nb_value value);

/* What a region writes. */
typedef struct nb_root {
    nb_value value;
    bool is_own; /* this is the step that computes it, so it is not read from its buffer */
    nb_view view;
    nb_order order; /* of that view */
} nb_root;

/* `stored` has an entry for each node. Where computing a value inside the kernel is impossible or
 * wasteful, its entry is set and so is `*changed`, and the region is of no use. */
nb_status nb_fuse_region(nb_graph *graph, const nb_root *root, bool *stored, bool *changed,
                         nb_step *step, nb_slot_values *slots);

#endif
