/* test_conformance cpu|cuda LEVEL [GROUP | TEST]...
 * test_conformance --list [GROUP | TEST]... */
#include "conformance/suite.h"
#include <stdio.h>
#include <stdlib.h>

static const group *const groups[] = {
    &networks_group,        &control_group,          &choices_group,
    &recurrent_group,       &tactics_group,          &tilings_group,
    &gemm_chains_group,     &few_rows_group,         &epilogues_group,
    &tuned_epilogues_group, &tuning_group,           &convolution_group,
    &matrices_group,        &attention_group,        &attention_spellings_group,
    &attention_kinds_group, &attention_caches_group, &transformers_group,
    &precision_group,       &elements_group,         &reductions_group,
    &stages_group,          &shapes_group,           &contexts_group,
    &streams_group,         &refusals_group,         &ordering_group,
    &selection_group,       &long_rows_group,        &detections_group,
    &transforms_group,      &compact_group,          &quantized_group,
    &codes_group,           &scaled_integers_group,  &real_extents_group,
    &plugins_group,         &engines_group,          &observing_group,
    &finite_group,          &scratch_group,          &states_group,
    &serving_group,         &chains_group,           &bottlenecks_group,
    &squeezes_group,        &ranges_group,           &nans_group,
    &rewrites_group,        &roi_align_group,        &parts_group,
    &windows_group,         &padding_group,          &bits_group,
    &random_group,          &data_shapes_group};

/* These would only skip on the CPU, so its whole suite leaves them out. */
static const char *const about_cuda[] = {"an_asynchronous_run_gives_nan_and_is_reported_once",
                                         "a_stream_may_end_before_the_next_run",
                                         "a_run_keeps_its_place_among_the_callers_work",
                                         "the_caller_can_capture_a_run",
                                         "only_a_state_of_one_shape_can_be_captured",
                                         "the_callers_graph_draws_anew",
                                         "a_capture_is_refused",
                                         "a_context_keeps_its_room",
                                         "the_caller_can_capture_a_detector",
                                         "the_callers_graph_records_the_event",
                                         "an_engine_keeps_the_allocator_that_it_began_with",
                                         "a_load_or_a_build_may_have_an_allocator_of_its_own",
                                         "a_failing_allocator_fails_the_call",
                                         "the_second_enqueue_neither_allocates_nor_waits",
                                         "engines_run_on_two_gpus_at_once",
                                         "every_call_leaves_the_current_gpu_and_its_streams",
                                         "serving_needs_cuda"};

enum { TEST_LIMIT = 2048 };

static bool is_about_cuda(const char *name) {
    for (size_t i = 0; i < COUNT_OF(about_cuda); i++)
        if (!strcmp(name, about_cuda[i]))
            return true;
    return false;
}

static size_t choose_tests(char **names, int count, bool on_cpu, struct CMUnitTest *chosen) {
    size_t total = 0;
    for (size_t g = 0; g < COUNT_OF(groups); g++) {
        for (size_t t = 0; t < groups[g]->count; t++) {
            bool named = count == 0 && !(on_cpu && is_about_cuda(groups[g]->tests[t].name));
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
    bool on_cpu = argc > 1 && !strcmp(argv[1], "cpu");
    bool lists = argc > 1 && !strcmp(argv[1], "--list");
    int first = lists ? 2 : 3;
    size_t count = choose_tests(argv + first, argc > first ? argc - first : 0, on_cpu, tests);
    if (lists && count) {
        for (size_t i = 0; i < count; i++)
            puts(tests[i].name);
        return 0;
    }
    if (argc < 3 || count == 0 || (!on_cpu && strcmp(argv[1], "cuda") != 0)) {
        (void)fprintf(stderr, "usage: %s (--list | cpu|cuda LEVEL) [GROUP | TEST]...\n", argv[0]);
        return 2;
    }
    test_target = on_cpu ? NB_TARGET_CPU : NB_TARGET_CUDA;
    test_level = (int)strtol(argv[2], NULL, 10);
    int32_t devices = 0;
    if (nb_target_get_device_count(test_target, &devices) != NB_OK) {
        printf("skipped: %s\n", nb_last_error());
        return EXIT_SKIPPED;
    }
    return _cmocka_run_group_tests(argv[1], tests, count, NULL, NULL) != 0;
}
