/* Running totals and sorting in plain loops. */
#ifndef NB_TESTS_CONFORMANCE_ORDERING_H
#define NB_TESTS_CONFORMANCE_ORDERING_H

#include "conformance/suite.h"

tensor *cumulative(tensor *x, nb_reduction reduction, int axis, nb_cumulative_options how);

/* The positions of the values in order. Equal ones keep theirs, and a NaN is the greatest. */
int64_t *order_of(const double *values, int64_t count, bool descends);

/* Adds a top-k, and expects its values and indices. `k` may be NULL. */
void expect_top_k(tensor *x, nb_reduction reduction, tensor *k, int axis);

/* Whether two boxes, as any two opposite corners, share more than this part of their union. */
bool overlap(const double *a, const double *b, double threshold);

/* Adds a non-maximum suppression of each class, with an IoU threshold of 0.25. A `least_score` of
 * NAN is none. */
tensor *suppress(tensor *boxes, tensor *scores, tensor *limit, double least_score);

#endif
