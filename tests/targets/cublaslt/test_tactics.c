/* Which of cuBLASLt's algorithms runs at which sizes, and with what workspace. */
#include "engine/engine.h"
#include "models.h"
#include "targets/cuda/vendor/vendor.h"

enum { MEBIBYTE = 1 << 20 };

static nb_tactic *first_cublaslt_tactic(const nb_engine *engine) {
    const nb_plan *plan = engine->plans.items[0];
    size_t i = 0;
    while (i < plan->choices.count &&
           !nb_spec_is(plan->choices.items[i].tactics[0]->spec.text, "cublaslt"))
        i++;
    require(i < plan->choices.count);
    return plan->choices.items[i].tactics[0];
}

static void a_fixed_matmul_keeps_its_algorithm_at_every_shape(void **state) {
    (void)state;
    const int ids[] = {LT_WHOLE, LT_SPLIT};
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        favour(ids[i]);
        subject s = PRODUCT(2, .rows = 2, .depth = 64);
        nb_engine *engine = reload(build(&s));
        nb_context *context = make_context(engine);
        int64_t queries = emulator_cublaslt_record().queries;
        for (int extent = 3; extent <= 5; extent++)
            assert_int_equal(algorithm_at(&s, context, extent), ids[i]);
        assert_int_equal(emulator_cublaslt_record().queries, queries);
        assert_true(nb_engine_context_memory_size(engine) < MEBIBYTE);
    }
}

static void an_untuned_fixed_matmul_gets_only_the_workspace_that_it_needs(void **state) {
    (void)state;
    subject s = PRODUCT(0, .rows = 2, .depth = 64);
    nb_engine *engine = build(&s);
    assert_int_equal(first_cublaslt_tactic(engine)->workspace, sizeof(float[2][2][16]));
    assert_int_equal(algorithm_at(&s, make_context(engine), 9), LT_SPLIT);
}

static void other_sizes_keep_within_the_workspace_limit(void **state) {
    (void)state;
    favour(LT_LOOSE);
    subject s = PRODUCT(2, .rows = N0, .depth = 64);
    const evaluation *definition = evaluate(s.model, s.parameter, s.max);
    nb_builder *builder = make_builder(&s);
    add_profile(builder, definition, s.min, s.opt, s.max);
    assert_ok(nb_builder_set_workspace_limit(builder, sizeof(float[2][6][16])));
    nb_context *context = make_context(build_with(builder, definition));
    assert_int_equal(algorithm_at(&s, context, 4), LT_LOOSE);
    assert_int_equal(algorithm_at(&s, context, 6), LT_SPLIT);
    assert_int_equal(algorithm_at(&s, context, 7), LT_WHOLE);
}

static void a_tactic_that_is_short_of_workspace_declines(void **state) {
    (void)state;
    favour(LT_SPLIT);
    subject s = PRODUCT(2, .rows = 2, .depth = 64);
    nb_engine *engine = build(&s);
    first_cublaslt_tactic(engine)->workspace--;
    assert_int_equal(algorithm_at(&s, make_context(engine), 4), NO_CALL);
}

/* At other sizes, cuBLASLt may still get them as float16. */
static void codes_go_only_to_an_algorithm_that_was_checked_at_their_sizes(void **state) {
    (void)state;
    const nb_type types[] = {NB_INT8, NB_FLOAT8_E4M3FN};
    favour(LT_WHOLE);
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        subject s = PRODUCT(2, .rows = N0, .depth = 64, .codes = types[i]);
        nb_engine *engine = reload(build(&s));
        nb_context *context = make_context(engine);
        assert_int_equal(first_cublaslt_tactic(engine)->reach, NB_REACH_OPT);
        assert_int_equal(algorithm_at(&s, context, 4), LT_WHOLE);
        assert_true(emulator_cublaslt_record().takes_8_bits);
        assert_true(algorithm_at(&s, context, 5) == NO_CALL ||
                    !emulator_cublaslt_record().takes_8_bits);
    }
    subject fixed = PRODUCT(2, .rows = 4, .depth = 64, .codes = NB_INT8);
    assert_int_equal(algorithm_at(&fixed, make_context(build(&fixed)), 5), LT_WHOLE);
    assert_true(emulator_cublaslt_record().takes_8_bits);
}

static void float8_gets_its_whole_epilogue_from_cublaslt(void **state) {
    (void)state;
    subject s = PRODUCT(1, .rows = 4, .depth = 64, .codes = NB_FLOAT8_E4M3FN, .has_epilogue = true);
    nb_engine *engine = build(&s);
    const nb_vendor_tactic *tactic = (const nb_vendor_tactic *)first_cublaslt_tactic(engine);
    assert_true(tactic->is_whole && tactic->prefix.bias.type && tactic->prefix.residual.type &&
                tactic->prefix.clamps);
    assert_int_not_equal(algorithm_at(&s, make_context(engine), 4), NO_CALL);
}

static void rectified(const void *unused) {
    (void)unused;
    expect(relu(dense(input(NB_FLOAT32, NB_DIMS(N0, 64)), 16, true)));
}

static emulator_alteration hides_nans_when_split(int64_t algorithm) {
    return algorithm == LT_SPLIT ? (emulator_alteration){.conduct = EMULATOR_HIDES_NANS}
                                 : (emulator_alteration){.milliseconds = 1e3};
}

static void an_activation_goes_only_to_an_algorithm_that_has_kept_a_nan(void **state) {
    (void)state;
    subject s = {rectified, .min = {{1}}, .opt = {{4}}, .max = {{9}}};
    assert_int_equal(count_steps(build(&s), "cublaslt"), 1);
    assert_int_equal(count_steps(build(&s), "cublaslt activates=1"), 0);

    s.level = 2;
    emulator_alter_library(EMULATOR_CUBLASLT, hides_nans_when_split);
    nb_engine *engine = build(&s);
    assert_int_equal(count_messages("its activation hides a NaN"), 1);
    nb_tactic *tactic = first_cublaslt_tactic(engine);
    assert_true(tactic->may_hide_nan);
    assert_int_equal(tactic->reach, NB_REACH_OPT);
    assert_int_not_equal(algorithm_at(&s, make_context(engine), 4), LT_SPLIT);
    check_engine(s, engine);
}

/* As if a cache had named the spec that was tuned for another problem. */
static nb_context *with_spec_of(const subject *other, const subject *s) {
    nb_engine *engine = build(s);
    nb_label spec = first_cublaslt_tactic(build(other))->spec;
    assert_non_null(strstr(spec.text, " algorithm="));
    first_cublaslt_tactic(engine)->spec = spec;
    assert_ok(nb_engine_keep_tactics(engine));
    return make_context(reload(engine));
}

static void a_saved_algorithm_gets_no_operand_that_it_finds_misaligned(void **state) {
    (void)state;
    favour(LT_WHOLE);
    subject tuned = PRODUCT(2, .rows = N0, .depth = 64),
            aligned = PRODUCT(0, .rows = N0, .depth = 64, .skipped = 8),
            misaligned = PRODUCT(0, .rows = N0, .depth = 64, .skipped = 1);
    assert_int_equal(algorithm_at(&aligned, with_spec_of(&tuned, &aligned), 4), LT_WHOLE);
    assert_int_equal(algorithm_at(&misaligned, with_spec_of(&tuned, &misaligned), 4), LT_PLAIN);
}

static void failing_heuristics_cost_only_speed(void **state) {
    (void)state;
    subject tuned = PRODUCT(2, .rows = N0, .depth = 64), untuned = tuned;
    untuned.level = 0;
    nb_context *earlier = make_context(build(&untuned));
    emulator_fail_cublaslt_heuristics(CUBLAS_STATUS_INTERNAL_ERROR);
    assert_int_equal(algorithm_at(&untuned, earlier, 4), LT_SPLIT);
    assert_int_equal(algorithm_at(&untuned, earlier, 5), NO_CALL);
    assert_int_equal(algorithm_at(&untuned, make_context(build(&untuned)), 4), NO_CALL);
    emulator_fail_cublaslt_heuristics(CUBLAS_STATUS_ALLOC_FAILED);
    assert_int_equal(algorithm_at(&tuned, make_context(build(&tuned)), 4), NO_CALL);
}

/* Heads that interleave, a batch that runs backwards, a shared operand, and a lone row. */
static void views(const void *unused) {
    (void)unused;
    const nb_matrix_multiply_options plain = {0}, turned = {.transpose_b = true};
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 3, 40)), *y = input(NB_FLOAT32, NB_DIMS(40, N0));
    tensor *heads = transpose(x, NB_DIMS(1, 0, 2));
    expect(matrix_multiply(heads, heads, turned));
    expect(matrix_multiply(slice(heads, 0, 2, -4, -1), heads, turned));
    expect(matrix_multiply(input(NB_FLOAT32, NB_DIMS(5, 3)), x, plain));
    expect(matrix_multiply(slice(heads, 1, 0, 1, 1), y, plain));
    expect(dense(slice(transpose(y, NB_DIMS(1, 0)), 1, 1, 38, 1), 1, true));
}

static void strided_operands_are_described_as_they_lie(void **state) {
    (void)state;
    subject s = {views, .min = {{1}}, .opt = {{4}}, .max = {{9}}};
    nb_engine *engine = build(&s);
    assert_int_equal(count_steps(engine, "cublaslt"), 5);
    check_engine(s, engine);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        LT_TEST(a_fixed_matmul_keeps_its_algorithm_at_every_shape),
        LT_TEST(an_untuned_fixed_matmul_gets_only_the_workspace_that_it_needs),
        LT_TEST(other_sizes_keep_within_the_workspace_limit),
        LT_TEST(a_tactic_that_is_short_of_workspace_declines),
        LT_TEST(codes_go_only_to_an_algorithm_that_was_checked_at_their_sizes),
        LT_TEST(float8_gets_its_whole_epilogue_from_cublaslt),
        LT_TEST(an_activation_goes_only_to_an_algorithm_that_has_kept_a_nan),
        LT_TEST(a_saved_algorithm_gets_no_operand_that_it_finds_misaligned),
        LT_TEST(failing_heuristics_cost_only_speed),
        LT_TEST(strided_operands_are_described_as_they_lie)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
