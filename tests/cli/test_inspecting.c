/* inspect's counts, loops and waits, and planning for a card. */
#include "command.h"

static void an_engine_is_shown_for_the_card_that_it_was_planned_for(void **state) {
    (void)state;
    require_cuda();
    assert_runs("build digits/model.onnx -o e --shapes 8x1x8x8 --bf16 --compute-capability 7.5",
                NULL);
    assert_holds(errors, "untuned");
    assert_runs("inspect e", "Planned for compute capability 7.5, with 40 multiprocessors");
    assert_null(strstr(output, "gemm rows"));
    assert_runs("build e -o again --target cuda", NULL);
    assert_runs("inspect again", "compute capability 7.5");
    assert_runs("build e -o ada --compute-capability=8.9", NULL);
    assert_runs("inspect ada", "compute capability 8.9, with 58 multiprocessors");
    assert_holds(output, "gemm rows");
    assert_runs("inspect digits/model.onnx --plan --shapes 8x1x8x8 --target cuda",
                "compute capability 9.0, with 132");
    assert_runs("run e --target cpu", NULL);
}

static void a_named_card_takes_the_place_of_the_gpu(void **state) {
    (void)state;
    use_emulated_gpu();
    assert_runs("build models/pair.onnx -o e --shapes a:1x2 --compute-capability 12.0", NULL);
    assert_runs("inspect e", "compute capability 12.0, with 170");
    assert_null(strstr(output, "Tuned for"));
    assert_runs("run e", NULL);
    assert_refuses("run models/pair.onnx --shapes a:1x2 --compute-capability 8.9",
                   "once it is saved and loaded");
    assert_runs("build e -o tuned", NULL);
    assert_runs("inspect tuned", "compute capability 8.9, with 4 multiprocessors");
}

static void a_bad_capability_is_refused_by_name(void **state) {
    (void)state;
    static const char *const malformed[] = {"89",  "8",     "8.",  ".9",   "8.90",
                                            "8,9", "sm_89", "0.0", "-8.9", "800.0"};
    for (size_t i = 0; i < COUNT_OF(malformed); i++) {
        char line[128], words[128];
        (void)snprintf(line, sizeof line, "build models/pair.onnx -o e --compute-capability=%s",
                       malformed[i]);
        (void)snprintf(words, sizeof words, "\"%s\" is not a compute capability such as 8.9",
                       malformed[i]);
        assert_misused(line, words);
    }
    assert_refuses("build models/pair.onnx -o e --shapes a:1x2 --compute-capability 7.0",
                   "cannot plan for compute capability 7.0; it knows 7.5, 8.0");
    require_cuda();
    assert_refuses(
        "build models/pair.onnx -o e --shapes a:1x2 --compute-capability 8.9 --target cpu",
        "compute capability 8.9 is that of a GPU, but the target is the CPU");
    assert_int_not_equal(access("e", F_OK), 0);
}

static void loops_branches_and_waits_are_shown(void **state) {
    (void)state;
    assert_int_equal(symlink("digits/../../tests/engine/fixtures/1", "old"), 0);
    assert_runs("inspect old/control/model.engine --target cpu", "\n       loop of ");
    assert_holds(output, "the host waits for its condition");
    assert_holds(output, "\n       branch");
    assert_holds(output, "       |   runs    region; ");
    assert_runs("inspect old/control/model.engine --target cpu --dot", "subgraph cluster_0_body");
    assert_runs("inspect old/routines/model.engine --target cpu", "the host waits here");
    assert_holds(output, "A run: ");
}

static void a_version_1_engine_is_shown_for_9_0(void **state) {
    (void)state;
    require_cuda();
    assert_runs("inspect digits/../../tests/engine/fixtures/1/routines/model.engine",
                "runs    scan (1 x 256 threads)");
    assert_holds(output, "compute capability 9.0");
}

#define DIGITS "build digits/model.onnx --target cpu --shapes 2x1x8x8 "

static int count_passes(void) {
    int count = 0;
    for (const char *at = output; (at = strstr(at, "---- after ")); at++)
        count++;
    return count;
}

static void the_graph_and_the_plan_are_printed_after_the_passes_named(void **state) {
    (void)state;
    assert_runs(DIGITS "-o e --print-after merging,constants", "---- after constants ----\n%0 = ");
    assert_int_equal(count_passes(), 2);
    const char *plan = strstr(output, "---- after merging ----\nbuffer 0: ");
    require(plan);
    assert_holds(output, " = conv(");
    assert_null(strstr(plan, " = conv("));
    assert_holds(plan, "v0 = accumulator\n");
    assert_holds(plan, "Built e in ");
    assert_runs(DIGITS "-o e --print-after narrow,memory --for-profile 1 --shapes 3x1x8x8", NULL);
    assert_int_equal(count_passes(), 3);
    assert_runs("build e -o e --print-after constants,memory", "---- after memory ----");
    assert_int_equal(count_passes(), 2);
    assert_runs("build models/pair.onnx -o e --target cpu --shapes a:1x2 --print-after all",
                "after measures");
    assert_holds(output, "after memory");
}

static void printing_spoils_no_engine_and_refuses_a_wrong_name(void **state) {
    (void)state;
    assert_runs("build models/pair.onnx --target cpu --shapes a:1x2 --print-after memory -o "
                "/dev/stdout >piped",
                NULL);
    assert_runs("inspect piped", NULL);
    assert_refuses(DIGITS "-o e --print-after memory,marging",
                   "--print-after: no pass is named \"marging\"; the names are measures, ");
    assert_holds(errors, "memory, and all");
    assert_refuses(DIGITS "-o e --print-after ,", "no pass is named");
    assert_misused("run digits/model.onnx --print-after all", "is not a flag of run");
}

int main(int argc, char **argv) {
    use_command(argc, argv);
    const struct CMUnitTest tests[] = {
        COMMAND_TEST(an_engine_is_shown_for_the_card_that_it_was_planned_for),
        COMMAND_TEST(a_named_card_takes_the_place_of_the_gpu),
        COMMAND_TEST(a_bad_capability_is_refused_by_name),
        COMMAND_TEST(loops_branches_and_waits_are_shown),
        COMMAND_TEST(a_version_1_engine_is_shown_for_9_0),
        COMMAND_TEST(the_graph_and_the_plan_are_printed_after_the_passes_named),
        COMMAND_TEST(printing_spoils_no_engine_and_refuses_a_wrong_name)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
