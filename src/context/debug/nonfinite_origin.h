/* Where a value that is not finite came from. */
#ifndef NB_CONTEXT_DEBUG_NONFINITE_ORIGIN_H
#define NB_CONTEXT_DEBUG_NONFINITE_ORIGIN_H

#include "targets/target.h"

/* Of a value that has several sources, the last of these that applies. */
typedef enum nb_nonfinite_origin {
    NB_FINITE,
    NB_GIVEN_INFINITY, /* or a mask: the lowest number of a floating-point type */
    NB_GIVEN_NAN,
    NB_MADE /* from finite values, by the step itself */
} nb_nonfinite_origin;

/* Of a value that a step reads. */
nb_nonfinite_origin nb_origin_of_given(double value);

/* For a step that has a region and stores floats to `slot`. `slots` are copies on the host, but for
 * that one, which takes the nb_nonfinite_origin of each element as a float32. */
nb_status nb_trace_nonfinite(const nb_step *step, int slot, const nb_sizes *sizes,
                             void *const *slots);

#endif
