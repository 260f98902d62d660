/* Sorting in plain loops. */
#ifndef NB_TESTS_CONFORMANCE_ORDERING_H
#define NB_TESTS_CONFORMANCE_ORDERING_H

#include "conformance/suite.h"

/* The positions of the values in order. Equal ones keep theirs, and a NaN is the greatest. */
int64_t *order_of(const double *values, int64_t count, bool descends);

/* Adds a top-k, and expects its values and indices. `k` may be NULL. */
void expect_top_k(tensor *x, nb_reduction reduction, tensor *k, int axis);

#endif
