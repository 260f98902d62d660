/* The sample and outputs that an engine carries. src/context/debug/self_test.c runs them. */
#ifndef NB_ENGINE_SELF_TEST_H
#define NB_ENGINE_SELF_TEST_H

#include "ir/graph/graph.h"

/* In its port's type and layout, but int64 for an input that decides a shape. */
typedef struct nb_kept_tensor {
    nb_dims shape;
    nb_blob *values;
} nb_kept_tensor;

/* There is none when it is zeroed. */
typedef struct nb_self_test {
    int32_t profile;
    double tolerance;
    NB_VECTOR(nb_kept_tensor) tensors; /* one for each port */
} nb_self_test;

static inline nb_type nb_kept_type(const nb_port *port) {
    return port->decides_shape ? NB_INT64 : port->type;
}

/* Takes over the reference to `values`, which is NULL if memory ran out. */
nb_status nb_self_test_add(nb_self_test *test, nb_dims shape, nb_blob *values);

/* Copies the settings and the first `count` tensors. */
nb_status nb_self_test_copy(const nb_self_test *from, size_t count, nb_self_test *to);

void nb_self_test_release(nb_self_test *test);

/* What other tactics, or the other target, may change of a graph's outputs. */
double nb_self_test_tolerance(const nb_graph *graph);

#endif
