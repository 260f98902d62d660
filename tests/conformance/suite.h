/* The parts of the conformance suite. Every test runs on whichever target the program was given. */
#ifndef NB_TESTS_CONFORMANCE_SUITE_H
#define NB_TESTS_CONFORMANCE_SUITE_H

#include "support/networks.h"

typedef struct group {
    const char *name;
    const struct CMUnitTest *tests;
    size_t count;
} group;

#define GROUP(name, ...)                                                                           \
    static const struct CMUnitTest tests[] = {__VA_ARGS__};                                        \
    const group name##_group = {#name, tests, COUNT_OF(tests)}

extern const group epilogues_group, tuned_epilogues_group;
extern const group tilings_group, gemm_chains_group, few_rows_group;
extern const group engines_group, chains_group, bottlenecks_group, squeezes_group;
extern const group windows_group, padding_group;
extern const group stages_group, control_group, choices_group, recurrent_group, parts_group;
extern const group elements_group, reductions_group, shapes_group, convolution_group,
    matrices_group, attention_group, attention_spellings_group, transformers_group, networks_group,
    precision_group, contexts_group, streams_group, refusals_group, tactics_group, tuning_group;
extern const group ordering_group, selection_group, ranges_group, rewrites_group, roi_align_group;
extern const group long_rows_group, detections_group, transforms_group;
extern const group observing_group, finite_group, nans_group, scratch_group, serving_group;
extern const group bits_group, codes_group, scaled_integers_group;
extern const group compact_group, quantized_group, real_extents_group, plugins_group;
extern const group states_group, random_group, data_shapes_group;
extern const group attention_kinds_group, attention_caches_group;

/* Defines the test `name`, whose subject has the members that follow. */
#define CONFORMS(name, ...)                                                                        \
    static void name(void **state) {                                                               \
        (void)state;                                                                               \
        conform((subject){__VA_ARGS__});                                                           \
    }

/* A range for N0 alone, and one for N0 and N1. */
#define RANGE(low, usual, high) .min = {{low}}, .opt = {{usual}}, .max = {{high}}
#define RANGES(low0, usual0, high0, low1, usual1, high1)                                           \
    .min = {{low0, low1}}, .opt = {{usual0, usual1}}, .max = {{high0, high1}}

/* A model's parameter, where that is the type of its tensors. */
#define OF_TYPE(type)                                                                              \
    .parameter = (const nb_type[]) {                                                               \
        type                                                                                       \
    }

/* The GPU's, such as 89; 0 on the CPU. */
static inline int compute_capability(void) {
    nb_device_info info = {0};
    if (test_target == NB_TARGET_CUDA)
        assert_ok(nb_target_get_device_info(test_target, 0, &info));
    return info.compute_capability;
}

static inline nb_type type_in(const void *parameter) {
    return parameter ? *(const nb_type *)parameter : NB_FLOAT32;
}

#endif
