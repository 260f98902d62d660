/* What the tuner counts as a right result. */
#ifndef NB_TUNING_TOLERANCE_H
#define NB_TUNING_TOLERANCE_H

#include "tuning/chores.h"

/* The share of the result's largest magnitude by which it is off, beyond what it moves when a value
 * between two int8 ones takes the other. */
double nb_relative_error(const nb_step *step, int slot, nb_comparison found);

/* The most that this may be. */
double nb_tolerance(const nb_step *step);

#endif
