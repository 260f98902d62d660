/* Finding the few candidates that have to be wide for errors to stay within a budget. */
#ifndef NB_BUILDER_ACCURACY_SEARCH_H
#define NB_BUILDER_ACCURACY_SEARCH_H

#include "base/memory.h"

typedef struct nb_search {
    size_t count;       /* of candidates, in the order in which their errors arise */
    size_t error_count; /* that a trial gives */
    double budget;
    /* Gives the errors when these candidates are wide. One that is not finite is INFINITY. */
    nb_status (*run_trial)(void *state, const bool *wide, double *errors);
    void *state;

    /* The results, in the caller's arrays. If the budget is missed, they are the closest trial's.
     */
    bool *wide;
    double *errors;
    double *errors_if_narrow; /* for each wide candidate, the worst error without it; or -1 */
    double first_error;       /* the worst with none wide */
} nb_search;

/* It takes at most 2 ceil(log2(count)) + 2 trials for each candidate that it ever widens, and two
 * more. Narrowing any one that it leaves wide broke the budget in a trial. */
nb_status nb_search_run(nb_search *search);

double nb_worst_error(const double *errors, size_t count);

#endif
