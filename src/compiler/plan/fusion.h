/* Turning a stored value, and all that is computed inside its kernel, into a region. */
#ifndef NB_COMPILER_PLAN_FUSION_H
#define NB_COMPILER_PLAN_FUSION_H

#include "compiler/passes.h"

/* The values that a step writes (the first) and reads. */
typedef struct nb_operands {
    int count;
    nb_value values[NB_MAX_SLOTS];
} nb_operands;

/* The slot of `value`, which is added if need be; -1 if there is no room. */
int nb_operands_slot(nb_operands *operands, nb_value value);

/* `stored` has an entry for each node. Where computing a value inside the kernel is impossible or
 * wasteful, its entry is set and so is `*changed`, and the region is of no use. */
nb_status nb_fuse_region(nb_graph *graph, nb_value root, bool *stored, bool *changed, nb_step *step,
                         nb_operands *operands);

#endif
