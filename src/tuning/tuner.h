/* Checking and timing a step's candidate tactics on a device. */
#ifndef NB_TUNING_TUNER_H
#define NB_TUNING_TUNER_H

#include "tuning/tactics.h"

typedef struct nb_candidate {
    nb_tactic *tactic;
    double microseconds; /* 0 if not timed; infinite if it failed or was wrong */
} nb_candidate;

typedef NB_VECTOR(nb_candidate) nb_candidates;

typedef struct nb_tuner nb_tuner;

nb_status nb_tuner_create(nb_device *device, nb_tuner **tuner);
void nb_tuner_destroy(nb_tuner *tuner);

/* The last candidate is the generated form, which the others have to agree with. One that does not,
 * or that fails, is logged as a warning and becomes unusable. If no expected value is finite, all
 * but that form do, and `is_checked` becomes false. */
nb_status nb_tuner_measure(nb_tuner *tuner, const nb_plan *plan, nb_candidates *candidates,
                           bool *is_checked);

/* Checks and times a chain's candidates against the plan's steps from `first` on, run in turn by
 * the tactics that they have. `separate` is the microseconds of those. */
nb_status nb_tuner_measure_chain(nb_tuner *tuner, const nb_plan *plan, const nb_step *chain,
                                 size_t first, nb_candidates *candidates, double *separate);

#endif
