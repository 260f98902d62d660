/* When the tuner fuses steps. The emulator makes the fused kernel fast, slow or wrong. */
#include "targets/cuda/tuning.h"

static const char *altered_name;
static emulator_alteration alteration;

static emulator_alteration by_name(const char *text) {
    return kernel_is(text, altered_name) ? alteration : (emulator_alteration){0};
}

static void alter_kernel(const char *name, double milliseconds, bool works) {
    altered_name = name;
    alteration =
        (emulator_alteration){works ? EMULATOR_WORKS : EMULATOR_WRITES_NOTHING, milliseconds};
    emulator_alter_kernels(by_name);
}

/* Two equal blocks, whose norms are also residuals. */
static void blocks(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 16));
    store_as(NB_FLOAT16, NB_LAYOUT_LINEAR);
    for (int block = 0; block < 2; block++) {
        tensor *normalized = layer_normalization(x, 1);
        x = add(dense(relu(dense(normalized, 16, true)), 16, true), normalized);
    }
    expect(x);
    store_as(NB_FLOAT16, NB_LAYOUT_LINEAR);
}

static const subject tuned = {.model = blocks,
                              .min = {{1}},
                              .opt = {{3}},
                              .max = {{9}},
                              .precision = NB_PRECISION_FP16,
                              .level = 1};

static const evaluation *definition(void) {
    return evaluate(blocks, NULL, tuned.opt);
}

static nb_builder *builder_with(const char *timings) {
    nb_builder *builder = make_builder(&tuned);
    add_profile(builder, definition(), tuned.min, tuned.opt, tuned.max);
    assert_ok(nb_builder_exclude_tactics(builder, "gemm")); /* which would take a norm too */
    if (timings)
        assert_ok(nb_builder_merge_timing_cache(builder, timings, strlen(timings)));
    return builder;
}

static void assert_the_cache_repeats(const nb_builder *builder, const nb_engine *engine) {
    const nb_engine *engines[] = {engine,
                                  build_with(builder_with(timings_of(builder)), definition())};
    assert_int_equal(count_messages(" us  "), 0);
    void *bytes[2];
    size_t sizes[2];
    for (int i = 0; i < 2; i++) {
        assert_ok(nb_engine_serialize(engines[i], &bytes[i], &sizes[i]));
        test_defer(release_text, bytes[i]);
    }
    assert_int_equal(sizes[0], sizes[1]);
    assert_memory_equal(bytes[0], bytes[1], sizes[0]);
}

static void a_faster_kernel_takes_the_place_of_its_steps(void **state) {
    (void)state;
    alter_kernel("region", LONG_TIME, true);
    nb_builder *builder = builder_with(NULL);
    nb_engine *engine = build_with(builder, definition());
    assert_int_equal(count_messages("as separate steps"),
                     3); /* the two matmuls also form one, in each block */
    assert_int_equal(count_steps(engine, "fused_gemm"), 2);
    assert_int_equal(count_steps(engine, ""), 4);
    assert_true(number_in(member(describe_plan(engine), "steps")->child, "microseconds") > 0);
    check_engine(tuned, engine);
    alter_kernel("fused_gemm", LONG_TIME, true);
    assert_the_cache_repeats(builder, engine);

    nb_context *context = make_context(engine);
    char *profile = NULL;
    run_bind(run_create(&tuned, tuned.opt, false), context);
    assert_ok(nb_context_time_steps(context, &profile));
    test_defer(release_text, profile);
    assert_non_null(strstr(profile, "; then matmul"));
    assert_non_null(strstr(profile, "fused_gemm threads="));
}

static void a_slower_kernel_is_left_out_and_not_timed_again(void **state) {
    (void)state;
    alter_kernel("fused_gemm", LONG_TIME, true);
    nb_builder *builder = builder_with(NULL);
    nb_engine *engine = build_with(builder, definition());
    assert_int_equal(count_messages(": fused_gemm"), 1);
    assert_int_equal(count_steps(engine, ""), 6);
    assert_non_null(strstr(timings_of(builder), "\"separate\""));
    check_engine(tuned, engine);
    alter_kernel("region", LONG_TIME, true);
    assert_the_cache_repeats(builder, engine);
}

static void a_wrong_kernel_is_reported_and_left_out(void **state) {
    (void)state;
    alter_kernel("fused_gemm", 0, false);
    nb_builder *builder = builder_with(NULL);
    start_log();
    nb_engine *engine = NULL;
    assert_ok(nb_builder_build(builder, definition()->network, &engine));
    keep_engine(engine);
    assert_int_equal(count_messages("wrong result"), 1);
    assert_int_equal(count_steps(engine, ""), 6);
}

static emulator_alteration fused_does_not_compile(const char *text) {
    return (emulator_alteration){
        .conduct = kernel_is(text, "fused_gemm") ? EMULATOR_DOES_NOT_COMPILE : EMULATOR_WORKS};
}

static void a_kernel_that_does_not_compile_leaves_its_steps_whatever_a_cache_says(void **state) {
    (void)state;
    alter_kernel("region", LONG_TIME, true);
    nb_builder *builder = builder_with(NULL);
    assert_int_equal(count_steps(build_with(builder, definition()), "fused_gemm"), 2);
    emulator_alter_kernels(fused_does_not_compile);
    const char *caches[] = {NULL, timings_of(builder)};
    for (size_t i = 0; i < COUNT_OF(caches); i++) {
        nb_engine *engine = build_anyhow(builder_with(caches[i]), definition());
        assert_int_equal(count_steps(engine, ""), 6);
        check_engine(tuned, engine);
    }
}

static void nothing_is_fused_untimed_or_for_sizes_far_above_the_timed_one(void **state) {
    (void)state;
    alter_kernel("region", LONG_TIME, true);
    subject untimed = tuned, wide = tuned;
    untimed.level = 0;
    wide.max.n[0] = 13;
    assert_int_equal(count_steps(build(&untimed), ""), 6);
    assert_int_equal(count_steps(build(&wide), ""), 6);
}

/* ---- Chains of convolutions, which overlap shorter ones ---- */

static tensor *pointwise(tensor *x, int64_t maps) {
    return convolve(x, maps, NB_DIMS(1, 1), true, (nb_convolution_options){0});
}

/* An inverted bottleneck, and a depthwise convolution with a squeeze-and-excitation. */
static void mobile_blocks(const void *unused) {
    (void)unused;
    nb_convolution_options depthwise = {.padding = NB_DIMS(1, 1), .groups = 40};
    tensor *x = input(NB_FLOAT32, NB_DIMS(2, 8, 4, 5));
    store_as(NB_FLOAT16, NB_LAYOUT_CHANNELS_LAST);
    x = pointwise(relu(convolve(relu(pointwise(x, 40)), 40, NB_DIMS(3, 3), true, depthwise)), 16);
    depthwise.groups = 16;
    x = relu(convolve(x, 16, NB_DIMS(3, 3), true, depthwise));
    tensor *means = reduce(x, NB_REDUCTION_MEAN, NB_DIMS(2, 3), true);
    expect(multiply(x, pointwise(relu(pointwise(means, 8)), 16)));
    store_as(NB_FLOAT16, NB_LAYOUT_CHANNELS_LAST);
}

static emulator_alteration slow_unless_longest(const char *text) {
    return kernel_is(text, "bottleneck") || kernel_is(text, "squeeze") ||
                   kernel_is(text, "excitation")
               ? (emulator_alteration){0}
               : slow_kernel(text);
}

static void a_bottleneck_and_a_squeeze_are_checked_timed_and_taken(void **state) {
    (void)state;
    subject s = {.model = mobile_blocks, .precision = NB_PRECISION_FP16, .level = 1};
    const evaluation *network = evaluate(mobile_blocks, NULL, s.opt);
    nb_builder *builder = make_builder(&s);
    assert_ok(nb_builder_exclude_tactics(builder, "cudnn,gemm,fused_gemm"));
    emulator_alter_kernels(slow_unless_longest);
    nb_engine *engine = build_with(builder, network);
    assert_string_equal(launches_of(engine), "bottleneck squeeze excitation region");
    check_engine(s, engine);

    assert_ok(nb_builder_exclude_tactics(builder, "cudnn,gemm,fused_gemm,bottleneck,squeeze"));
    engine = build_with(builder, network);
    assert_int_equal(count_steps(engine, "bottleneck") + count_steps(engine, "squeeze"), 0);
}

int main(void) {
    test_target = NB_TARGET_CUDA;
    emulator_hide_library(EMULATOR_CUBLASLT, true);
    const struct CMUnitTest tests[] = {
        TEST(a_faster_kernel_takes_the_place_of_its_steps),
        TEST(a_slower_kernel_is_left_out_and_not_timed_again),
        TEST(a_wrong_kernel_is_reported_and_left_out),
        TEST(a_kernel_that_does_not_compile_leaves_its_steps_whatever_a_cache_says),
        TEST(a_bottleneck_and_a_squeeze_are_checked_timed_and_taken),
        TEST(nothing_is_fused_untimed_or_for_sizes_far_above_the_timed_one)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
