/* What the network gives on the samples in strict float32, and a graph's errors against that. */
#ifndef NB_BUILDER_ACCURACY_REFERENCE_H
#define NB_BUILDER_ACCURACY_REFERENCE_H

#include "builder/accuracy/samples.h"

typedef struct nb_reference {
    nb_samples *samples;
    size_t output_count;
    nb_array *outputs; /* for each sample, each output */
} nb_reference;

/* The caller releases it after a failure too. */
nb_status nb_reference_compute(nb_reference *reference, nb_samples *samples,
                               const nb_network *network);
void nb_reference_release(nb_reference *reference);

/* Runs a graph, and destroys it. Gives the relative L2 error of each of `outputs`: INFINITY if only
 * one of the two has a NaN or an infinity somewhere, and 1 if shapes differ or only the reference
 * is all zeros. */
nb_status nb_reference_measure(const nb_reference *reference, nb_graph *graph, bool tunes,
                               double *errors);

#endif
