/* A sample and its outputs inside an engine, with which to qualify a machine, a driver or a release
 * of netbuild. Include netbuild.h. docs/deployment.md explains it. */
#ifndef NETBUILD_SELF_TEST_H
#define NETBUILD_SELF_TEST_H

#include "arrays.h"

/* With a self-test, a build runs the sample in the first profile that takes it, on the CPU if the
 * engine cannot run here, and keeps the outputs. It fails if one of them holds a NaN. The default
 * is false, and setting that forgets the sample. */
NB_API nb_status nb_builder_set_self_test(nb_builder *builder, bool has_self_test);

/* Copies one input of the sample, and turns the self-test on. A build converts it to the type and
 * layout of the engine's input. Every input needs one, but those that decide a shape, which
 * otherwise take the profile's `opt`. If none is set, the sample is the first of the builder's
 * samples; see accuracy.h. */
NB_API nb_status nb_builder_set_self_test_input(nb_builder *builder, const char *name,
                                                const nb_array *values);

/* False for NULL. */
NB_API bool nb_engine_has_self_test(const nb_engine *engine);

typedef struct nb_self_test_options {
    bool use_tolerance; /* judge by `tolerance` rather than by the one that suits the precision */
    double tolerance;
    uint64_t reserved[16];
} nb_self_test_options;

/* A float agrees if it is within tolerance * (its own size + its output's root mean square) + 1e-7.
 * Of an integer or bool output, a share of the elements up to the tolerance may differ. */
typedef struct nb_self_test_result {
    double tolerance;
    /* The first output that fails, or else the one with the largest error. Its name lives as long
     * as the engine. */
    const char *output;
    int64_t mismatches;   /* its elements that do not agree */
    double largest_error; /* absolute; infinite for a NaN or another shape */
    uint64_t reserved[8];
} nb_self_test_result;

/* Runs the sample in a context of its own. Fails with NB_ERROR_WRONG_RESULT, and a message that
 * says which output differs and by how much, if the engine no longer gives its outputs. `result`
 * may be NULL. */
NB_API nb_status nb_engine_run_self_test(nb_engine *engine, const nb_self_test_options *options,
                                         nb_self_test_result *result);

#endif
