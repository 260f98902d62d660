/* Which tiling of the `gemm` kernel a run takes, and the workspace of a split with no cluster. */
#include "emulator/emulator.h"
#include "support/description.h"
#include "support/networks.h"

enum { DEPTH = 1024, COLUMNS = 32, MOST_ROWS = 768 };

static void product(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, DEPTH));
    store_as(NB_FLOAT16, NB_LAYOUT_LINEAR);
    expect(dense(x, COLUMNS, true));
}

static subject tuned_for(int64_t rows) {
    return (subject){product, .precision = NB_PRECISION_FP16, .min = {{1}}, .opt = {{rows}},
                     .max = {{MOST_ROWS}}};
}

static int totals;

static void note_launch(const emulator_launch *launch) {
    totals += !strcmp(launch->name, "gemm_total");
}

static bool splits(const subject *s, nb_context *context, int64_t rows) {
    totals = 0;
    int64_t compilations = emulator_get_counts().compilations;
    emulator_trace(note_launch);
    run_once(s, context, (extents){{rows}});
    emulator_trace(NULL);
    assert_int_equal(emulator_get_counts().compilations, compilations);
    return totals > 0;
}

static void each_end_of_a_range_has_its_tiling(void **state) {
    (void)state;
    for (int64_t usual = 1; usual <= MOST_ROWS; usual += MOST_ROWS - 1) {
        const subject s = tuned_for(usual);
        nb_engine *engine = reload(build(&s));
        nb_context *context = make_context(engine);
        assert_int_equal(count_steps(engine, "split=1"), usual > 1);
        assert_true(splits(&s, context, 1));
        assert_true(splits(&s, context, 3));
        assert_false(splits(&s, context, MOST_ROWS));
    }
}

/* There is room for the partial sums of one row, split eight ways. */
static void a_split_keeps_to_the_workspace_limit(void **state) {
    (void)state;
    const subject s = tuned_for(1);
    const evaluation *definition = evaluate(s.model, s.parameter, s.opt);
    nb_builder *builder = make_builder(&s);
    add_profile(builder, definition, s.min, s.opt, s.max);
    assert_ok(nb_builder_set_workspace_limit(builder, sizeof(float) * 8 * COLUMNS));
    nb_context *context = make_context(build_with(builder, definition));
    assert_true(splits(&s, context, 1));
    assert_false(splits(&s, context, 5));
}

int main(void) {
    test_target = NB_TARGET_CUDA;
    emulator_pose_as(NULL, 75);
    emulator_hide_library(EMULATOR_CUBLASLT, true);
    const struct CMUnitTest tests[] = {TEST(each_end_of_a_range_has_its_tiling),
                                       TEST(a_split_keeps_to_the_workspace_limit)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
