/* What the recipes share: stopping at a failure, and made-up data. */
#ifndef RECIPE_H
#define RECIPE_H

#include <netbuild.h>
#include <stdio.h>
#include <stdlib.h>

static inline void require(bool holds, const char *what, const char *why) {
    if (holds)
        return;
    fprintf(stderr, "%s: %s\n", what, why);
    exit(EXIT_FAILURE);
}

static inline void check(nb_status status, const char *call) {
    require(status == NB_OK, call, nb_last_error());
}

#define CHECK(call) check(call, #call)

/* A float32 array of values from -limit to limit. */
static inline nb_array random_array(nb_dims shape, float limit) {
    nb_array array;
    CHECK(nb_array_create(NB_FLOAT32, shape, NB_LAYOUT_LINEAR, &array));
    float *values = array.data;
    for (int64_t i = 0, count = nb_dims_volume(shape); i < count; i++)
        values[i] = limit * (2 * (float)rand() / (float)RAND_MAX - 1);
    return array;
}

/* Allows each value an error of `share` of its own size plus `share` of the typical size. */
static inline void require_close(const char *what, const nb_array *actual, const nb_array *expected,
                                 double share) {
    nb_comparison comparison;
    CHECK(nb_array_compare(actual, expected, &(nb_tolerance){.relative = share, .scaled = share},
                           &comparison));
    printf("%s: the largest difference is %.3g\n", what, comparison.largest_error);
    require(comparison.mismatches == 0, what, "the results disagree");
}

#endif
