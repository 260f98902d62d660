/* Small networks with one input "x" and one output "y", samples for them, and their errors. All of
 * it lasts to the end of the test. */
#ifndef NB_TESTS_BUILDER_FIXTURES_H
#define NB_TESTS_BUILDER_FIXTURES_H

#include "support/description.h"

enum { SAMPLE_COUNT = 3 };

typedef struct fixture {
    nb_network *network;
    nb_builder *builder; /* for the CPU, with the samples below */
    nb_tensor *x;
    nb_array samples[SAMPLE_COUNT]; /* from -1 to 1 */
    uint64_t seed;
} fixture;

fixture *begin(nb_dims shape);

/* For a test that adds its own inputs and samples. */
fixture *begin_empty(void);

/* Floats from -size to size. */
nb_array random_floats(fixture *f, nb_dims shape, double size);
nb_tensor *random_weights(fixture *f, nb_dims shape, double size);

/* Layers of these names, whose results are about `gain` times as large as their inputs. */
nb_tensor *multiplied(fixture *f, const char *name, nb_tensor *x, int64_t columns, double gain);
nb_tensor *convolved(fixture *f, const char *name, nb_tensor *x, int64_t maps, int64_t groups);

nb_tensor *rectified(fixture *f, nb_tensor *x);
nb_tensor *combined(fixture *f, nb_tensor *a, nb_tensor *b, nb_elementwise_operation operation);

/* Makes `y` the output. */
void end_with(fixture *f, nb_tensor *y);

nb_engine *built(fixture *f);
nb_status try_to_build(fixture *f);

/* In strict float32, by a builder of its own. */
nb_engine *built_exactly(const fixture *f);

/* The float32 output of an engine with one input and one output. */
nb_array run_on(nb_engine *engine, const nb_array *input);

double distance(const nb_array *actual, const nb_array *expected); /* relative, in the L2 norm */

/* The largest distance on the samples from the network in strict float32. */
double worst_distance(const fixture *f, nb_engine *engine);

const cJSON *parsed(char *text); /* which it releases */
const cJSON *latest_report(const fixture *f);
const char *text_in(const cJSON *object, const char *name);

/* The groups of tests; each returns its number of failures. */
int test_search(void);
int test_samples(void);
int test_calibration(void);
int test_budget(void);

#endif
