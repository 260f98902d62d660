/* Lengths that grow from run to run. */
#ifndef NB_ENGINE_GROWTH_H
#define NB_ENGINE_GROWTH_H

#include "compiler/plan/plan.h"

/* Zeros for a plan that has neither attention nor state, or in which the host waits. */
typedef struct nb_growth {
    bool *keeps_binding;      /* for each choice: nothing that it sees may change */
    bool has_tactics_for_opt; /* and for no other sizes */
    NB_VECTOR(nb_expr) fixed;
    NB_VECTOR(nb_expr) extents; /* all expressions that follow from symbols alone, in order */
} nb_growth;

static inline bool nb_growth_is_possible(const nb_growth *growth) {
    return growth->keeps_binding != NULL;
}

/* For a plan that has its tactics. `growth` is zeroed, and is to be released after a failure too.
 */
nb_status nb_find_growth(const nb_plan *plan, nb_growth *growth);

/* Whether what was prepared for one set of sizes can be updated for the other. */
bool nb_growth_allows(const nb_growth *growth, const nb_plan *plan, const nb_sizes *from,
                      const nb_sizes *to);

void nb_growth_release(nb_growth *growth);

#endif
