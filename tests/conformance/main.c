/* test_conformance cpu|cuda LEVEL [GROUP | TEST]...
 * test_conformance --list */
#include "conformance/suite.h"
#include <stdio.h>
#include <stdlib.h>

static const group *const groups[] = {
    &networks_group,     &control_group,   &recurrent_group,
    &tactics_group,      &tuning_group,    &convolution_group,
    &matrices_group,     &attention_group, &attention_spellings_group,
    &transformers_group, &precision_group, &elements_group,
    &reductions_group,   &shapes_group,    &contexts_group,
    &streams_group,      &refusals_group,  &ordering_group,
    &selection_group,    &compact_group,   &quantized_group,
    &real_extents_group, &plugins_group,   &engines_group,
    &observing_group,    &finite_group,    &scratch_group,
    &serving_group,      &chains_group};

enum { TEST_LIMIT = 512 };

static size_t choose_tests(char **names, int count, struct CMUnitTest *chosen) {
    size_t total = 0;
    for (size_t g = 0; g < COUNT_OF(groups); g++) {
        for (size_t t = 0; t < groups[g]->count; t++) {
            bool named = count == 0;
            for (int i = 0; i < count; i++)
                named |= !strcmp(names[i], groups[g]->name) ||
                         !strcmp(names[i], groups[g]->tests[t].name);
            require(total < TEST_LIMIT);
            if (named)
                chosen[total++] = groups[g]->tests[t];
        }
    }
    return total;
}

int main(int argc, char **argv) {
    static struct CMUnitTest tests[TEST_LIMIT];
    size_t count = choose_tests(argv + 3, argc > 3 ? argc - 3 : 0, tests);
    if (argc == 2 && !strcmp(argv[1], "--list")) {
        for (size_t i = 0; i < count; i++)
            puts(tests[i].name);
        return 0;
    }
    if (argc < 3 || count == 0 || (strcmp(argv[1], "cpu") != 0 && strcmp(argv[1], "cuda") != 0)) {
        (void)fprintf(stderr, "usage: %s --list | cpu|cuda LEVEL [GROUP | TEST]...\n", argv[0]);
        return 2;
    }
    test_target = strcmp(argv[1], "cpu") ? NB_TARGET_CUDA : NB_TARGET_CPU;
    test_level = (int)strtol(argv[2], NULL, 10);
    int32_t devices = 0;
    if (nb_target_get_device_count(test_target, &devices) != NB_OK) {
        printf("skipped: %s\n", nb_last_error());
        return EXIT_SKIPPED;
    }
    return _cmocka_run_group_tests(argv[1], tests, count, NULL, NULL) != 0;
}
