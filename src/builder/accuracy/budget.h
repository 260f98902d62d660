/* The error budget: what can be widened, the search for what has to be, and the report. */
#ifndef NB_BUILDER_ACCURACY_BUDGET_H
#define NB_BUILDER_ACCURACY_BUDGET_H

#include "builder/accuracy/calibration.h"
#include "builder/accuracy/reference.h"
#include "builder/accuracy/search.h"

/* The candidates are first the groups of layers that can be pinned to FP32 together, then the sites
 * that can be left in floats. So the search sees the float engine on its way to the quantized one.
 */
typedef struct nb_budget {
    nb_samples *samples;
    const nb_scales *scales;
    size_t group_count;
    size_t *group_of_layer; /* 1 + the group, or 0 */
    size_t *candidates;     /* of the further candidates, in the scales */
    nb_reference reference;
    nb_search search; /* its results count only if there are samples */
    bool tunes;
    size_t trials;
} nb_budget;

/* Gives the final form of the engine's graph, and leaves the builder its report. `scales` may have
 * no type, and there may be no samples. */
nb_status nb_apply_budget(nb_samples *samples, const nb_network *network, const nb_scales *scales,
                          nb_graph **graph);

/* ---- report.c ---- */

/* The site of a candidate that is no group. */
static inline const nb_quantization_candidate *nb_budget_candidate(const nb_budget *budget,
                                                                   size_t candidate) {
    return &budget->scales->candidates.items[budget->candidates[candidate - budget->group_count]];
}

/* Leaves the builder its report. Fails if the budget was missed, and says what came closest. */
nb_status nb_budget_report(const nb_budget *budget);

#endif
