/* Keeping a step inside its buffers. The loader checks a graph's form, but cannot prove that its
 * coordinates and its dynamic extents agree, and a file may have been made to disagree. */
#ifndef NB_TARGETS_CPU_BOUNDS_H
#define NB_TARGETS_CPU_BOUNDS_H

#include "ir/step/step.h"

/* The bytes of each of the step's slots. */
void nb_step_bounds(const nb_step *step, const nb_sizes *sizes, size_t *room);

/* These fail unless all of a view lies in its slot, or a dense value in `room` bytes. */
nb_status nb_check_view(const nb_view *view, const nb_sizes *sizes, const size_t *room);
nb_status nb_check_dense(nb_value value, const nb_sizes *sizes, size_t room);

#endif
