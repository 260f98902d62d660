/* What the recipes share: stopping at a failure, and made-up data. */
#ifndef RECIPE_H
#define RECIPE_H

#include <netbuild.h>
#include <stdio.h>
#include <stdlib.h>

static inline void require(bool holds, const char *what, const char *why) {
    if (holds)
        return;
    fflush(stdout);
    fprintf(stderr, "%s: %s\n", what, why);
    exit(EXIT_FAILURE);
}

static inline void check(nb_status status, const char *call) {
    require(status == NB_OK, call, nb_last_error());
}

#define CHECK(call) check(call, #call)

static inline void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    require(memory != NULL, "calloc", "out of memory");
    return memory;
}

/* A float32 array of zeros. */
static inline nb_array zero_array(nb_dims shape) {
    nb_array array;
    CHECK(nb_array_create(NB_FLOAT32, shape, NB_LAYOUT_LINEAR, &array));
    return array;
}

/* Values from -limit to limit. */
static inline void fill_random(float *values, int64_t count, float limit) {
    for (int64_t i = 0; i < count; i++)
        values[i] = limit * (2 * (float)rand() / (float)RAND_MAX - 1);
}

static inline nb_array random_array(nb_dims shape, float limit) {
    nb_array array = zero_array(shape);
    fill_random(array.data, nb_dims_volume(shape), limit);
    return array;
}

/* Random values for an input of any type: from -1 to 1, or 0 and 1 where it holds no fractions. */
static inline nb_array random_input(const nb_io_info *info, nb_dims shape) {
    bool is_float = info->type == NB_FLOAT32 || info->type == NB_FLOAT16 ||
                    info->type == NB_BFLOAT16 || info->type == NB_FLOAT64;
    nb_array floats = random_array(shape, 1), array;
    float *values = floats.data;
    for (int64_t i = 0, count = nb_dims_volume(shape); i < count && !is_float; i++)
        values[i] = values[i] > 0;
    CHECK(nb_array_convert(&floats, info->type, info->layout, &array));
    nb_array_release(&floats);
    return array;
}

static inline const char *where_it_runs(const nb_engine *engine) {
    return nb_engine_target(engine) == NB_TARGET_CUDA ? "on the GPU" : "on the CPU";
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
