/* What cuBLASLt and cuDNN do of an epilogue, which views they take, and when they are chosen. */
#include "support/tactics.h"
#include "targets/cuda/tuning.h"

#define FP16(...)                                                                                  \
    ((subject){.precision = NB_PRECISION_FP16,                                                     \
               .min = {{1}},                                                                       \
               .opt = {{2}},                                                                       \
               .max = {{3}},                                                                       \
               .model = __VA_ARGS__})

static const char by_cublaslt[] = "cublaslt\ngenerated", by_cudnn[] = "cudnn compiled=0\ngenerated",
                  by_either[] = "cublaslt\ncudnn compiled=0\ngenerated";

/* Checks what the subject launches, by name, and computes; untuned unless there are `specs`. */
static void check(subject s, const char *specs, const char *kernels) {
    nb_engine *engine = specs ? reload_with_tactic(build(&s), specs) : build(&s);
    assert_string_equal(launches_of(engine), kernels);
    check_engine(s, engine);
}

static void check_without_own_kernels(subject s, const char *kernels) {
    const evaluation *definition = evaluate(s.model, s.parameter, s.max);
    nb_builder *builder = make_builder(&s);
    add_profile(builder, definition, s.min, s.opt, s.max);
    assert_ok(nb_builder_exclude_tactics(builder, "gemm,direct"));
    nb_engine *engine = build_with(builder, definition);
    assert_string_equal(launches_of(engine), kernels);
    check_engine(s, engine);
}

static tensor *half(nb_dims dims) {
    tensor *x = input(NB_FLOAT32, dims);
    store_as(NB_FLOAT16, dims.rank > 3 ? NB_LAYOUT_CHANNELS_LAST : NB_LAYOUT_LINEAR);
    return x;
}

static void expect_half(tensor *y) {
    expect(y);
    store_as(NB_FLOAT16, y->dims.rank > 3 ? NB_LAYOUT_CHANNELS_LAST : NB_LAYOUT_LINEAR);
}

/* ---- Pitches ---- */

/* The second product reads one part of a buffer, twice, and writes the other. */
static void joined_rows(const void *columns) {
    int64_t count = *(const int64_t *)columns;
    tensor *first = dense(half(NB_DIMS(N0, 16)), count, true);
    expect_half(dense(join(first, add(dense(first, count, true), first), 1), 8, false));
}

static void cublaslt_reads_and_writes_parts_of_rows_at_any_alignment(void **state) {
    (void)state;
    for (int64_t columns = 5; columns <= 8; columns++)
        check(FP16(joined_rows, .parameter = &columns), NULL, "cublaslt cublaslt cublaslt");
}

/* The result is dense, and the residual is not. */
static void sliced_residual(const void *unused) {
    (void)unused;
    tensor *x = half(NB_DIMS(N0, 24, 3, 2));
    tensor *y =
        convolve(slice(x, 1, 8, 24, 1), 8, NB_DIMS(1, 1), true, (nb_convolution_options){0});
    expect_half(add(y, slice(x, 1, 3, 11, 1)));
}

static void a_residual_has_its_own_pitch_or_is_left_to_a_kernel(void **state) {
    (void)state;
    check(FP16(sliced_residual), NULL, "cublaslt");
    check(FP16(sliced_residual), by_cudnn, "cudnn region");
    check(FP16(sliced_residual), "cudnn compiled=1\ngenerated", "cudnn");
}

static void joined_images(const void *rank) {
    nb_dims dims = NB_DIMS(N0, 8, 3, 2, 2), window = NB_DIMS(3, 3, 3);
    nb_convolution_options options = {.padding = NB_DIMS(1, 1, 1)};
    dims.rank = *(const int *)rank;
    options.padding.rank = window.rank = dims.rank - 2;
    tensor *first = convolve(half(dims), 8, window, true, options);
    tensor *both = join(first, convolve(first, 8, window, true, options), 1);
    expect_half(convolve(both, 8, window, true, options));
}

static void an_untuned_engine_gives_cudnn_a_pitch_only_for_want_of_another_kernel(void **state) {
    (void)state;
    check(FP16(joined_images, .parameter = &(int){4}), NULL, "gemm gemm cudnn");
    check(FP16(joined_images, .parameter = &(int){4}), by_cudnn, "cudnn cudnn cudnn");
    check_without_own_kernels(FP16(joined_images, .parameter = &(int){5}), "cudnn cudnn cudnn");
}

static void turned(const void *unused) {
    (void)unused;
    tensor *y = dense(half(NB_DIMS(N0, 16)), 8, true);
    expect_half(transpose(add(y, transpose(half(NB_DIMS(8, N0)), NB_DIMS(1, 0))), NB_DIMS(1, 0)));
}

static void a_transposed_residual_and_result_are_left_to_a_kernel(void **state) {
    (void)state;
    check(FP16(turned), by_cublaslt, "cublaslt region");
}

/* ---- What follows a prefix ---- */

static void two_results(const void *unused) {
    (void)unused;
    tensor *y =
        convolve(half(NB_DIMS(N0, 8, 3, 2)), 8, NB_DIMS(1, 1), true, (nb_convolution_options){0});
    expect_half(y);
    expect_half(add(activation(y, NB_ACTIVATION_SIGMOID, NULL), half(y->dims)));
}

static void a_kernel_finishes_in_place_and_gives_the_second_result(void **state) {
    (void)state;
    subject s = {two_results, .precision = NB_PRECISION_FP16, .min = {{2}}, .opt = {{2}},
                 .max = {{2}}};
    check(s, NULL, "gemm");
    check(s, by_cublaslt, "cublaslt region");
    check(s, by_cudnn, "cudnn region");
    nb_engine *engine = reload_with_tactic(build(&s), by_cublaslt);
    assert_int_equal(number_in(describe_plan(engine), "workspace_bytes"), 0);
}

static void one_bias_for_all(const void *unused) {
    (void)unused;
    tensor *bias = scalar(NB_FLOAT32, 0.5);
    expect_half(add(dense(half(NB_DIMS(N0, 16)), 8, false), bias));
    expect_half(add(
        convolve(half(NB_DIMS(N0, 8, 3, 2)), 8, NB_DIMS(2, 2), false, (nb_convolution_options){0}),
        bias));
}

static void a_scalar_is_a_bias_too(void **state) {
    (void)state;
    check(FP16(one_bias_for_all), NULL, "cublaslt cudnn");
}

/* Whole numbers up to 16, and their doubles, are exact in float8. */
static tensor *through_float8(tensor *whole, double scale) {
    tensor *x = cast(whole, NB_FLOAT32);
    nb_tensor *given = scalar(NB_FLOAT32, scale)->handle;
    nb_tensor *q = nb_network_add_quantize(network(), x->handle, given, NULL,
                                           &(nb_quantization_options){.type = NB_FLOAT8_E4M3FN});
    return copy_as(nb_network_add_dequantize(network(), q, given, NULL, NULL), x);
}

static tensor *float8_layer(tensor *x) {
    return matrix_multiply(through_float8(x, 0.5),
                           through_float8(weights(NB_INT32, NB_DIMS(16, 16), -1, 1), 0.25),
                           (nb_matrix_multiply_options){0});
}

static void float8_layers(const void *unused) {
    (void)unused;
    tensor *y = float8_layer(input_between(NB_INT32, NB_DIMS(4, 16), -1, 1));
    tensor *bias = cast(weights(NB_INT32, NB_DIMS(16), -2, 0), NB_FLOAT32);
    expect_half(float8_layer(relu(add(y, bias))));
}

static void cublaslt_quantizes_to_float8_itself(void **state) {
    (void)state;
    emulator_alter_kernels(slow_own_sums);
    subject s = {float8_layers, .precision = NB_PRECISION_FP16, .level = 1};
    nb_engine *engine = build(&s);
    assert_int_equal(count_steps(engine, "cublaslt codes=1 activates=1"), 1);
    assert_string_equal(launches_of(engine), "region cublaslt cublaslt");
    check_engine(s, engine);
}

static void rectified_doubles(const void *unused) {
    (void)unused;
    expect(relu(matrix_multiply(input(NB_FLOAT64, NB_DIMS(N0, 5)), input(NB_FLOAT64, NB_DIMS(5, 3)),
                                (nb_matrix_multiply_options){0})));
}

static void rectified_volume(const void *unused) {
    (void)unused;
    expect_half(relu(convolve(half(NB_DIMS(N0, 8, 3, 2, 2)), 8, NB_DIMS(2, 2, 2), true,
                              (nb_convolution_options){0})));
}

static void a_call_that_needs_finishing_still_beats_the_generated_form(void **state) {
    (void)state;
    check(FP16(rectified_doubles), NULL, "cublaslt region");
    check_without_own_kernels(FP16(rectified_volume), "cudnn region");
}

/* ---- The type of the sums ---- */

typedef enum ending { GAIN, WIDE_RESIDUAL, WIDE_RESULT } ending;

/* The sums lie about 115,000, beyond float16. */
static void overflowing(const void *how) {
    tensor *x = input_between(NB_FLOAT32, NB_DIMS(N0, 8, 3, 2), 119, 121);
    store_as(NB_FLOAT16, NB_LAYOUT_CHANNELS_LAST);
    tensor *y = convolution(x, weights(NB_FLOAT32, NB_DIMS(8, 8, 1, 1), 119, 121), NULL,
                            (nb_convolution_options){0});
    if (*(const ending *)how == GAIN) {
        expect_half(multiply(y, input_between(NB_FLOAT32, NB_DIMS(N0, 8, 1, 1), 0.1, 0.2)));
    } else if (*(const ending *)how == WIDE_RESIDUAL) {
        tensor *residual = input_between(NB_FLOAT32, NB_DIMS(N0, 8, 3, 2), -7e4, -6e4);
        store_as(NB_FLOAT32, NB_LAYOUT_CHANNELS_LAST);
        expect_half(add(y, residual));
    } else {
        expect(y);
    }
}

static void sums_do_not_overflow_where_the_result_would_not(void **state) {
    (void)state;
    for (ending how = GAIN; how <= WIDE_RESULT; how++) {
        subject s = FP16(overflowing, .parameter = &how);
        check(s, by_cublaslt, "cublaslt region");
        s.min = s.max = s.opt;
        check(s, "cudnn compiled=1 wide=1", "cudnn region");
    }
}

static void padded(const void *is_wide) {
    tensor *y = convolve(half(NB_DIMS(N0, 8, 3, 2)), 8, NB_DIMS(3, 3), true,
                         (nb_convolution_options){.padding = NB_DIMS(1, 1)});
    (is_wide ? expect : expect_half)(y);
}

static void the_tuner_is_offered_no_engine_that_would_narrow_a_wide_result(void **state) {
    (void)state;
    build(&FP16(padded, .level = 1));
    assert_int_not_equal(count_messages(": cudnn compiled=0"), 0);
    build(&FP16(padded, .parameter = "", .level = 1));
    assert_int_equal(count_messages(": cudnn"), 0);
}

/* ---- Any epilogue ---- */

static int calls;

static void check_random_graph(uint64_t seed) {
    subject s = random_branching_network(seed);
    nb_engine *engine = reload_with_tactic(build(&s), seed % 2 ? by_either : by_cudnn);
    calls += count_vendors(engine);
    check_engine(s, engine);
}

static void random_graphs_are_right_through_the_vendors(void **state) {
    (void)state;
    for_each_seed(3, check_random_graph);
    assert_true(calls > 0);
}

int main(void) {
    test_target = NB_TARGET_CUDA;
    const struct CMUnitTest tests[] = {
        ALTERING(cublaslt_reads_and_writes_parts_of_rows_at_any_alignment),
        ALTERING(a_residual_has_its_own_pitch_or_is_left_to_a_kernel),
        ALTERING(an_untuned_engine_gives_cudnn_a_pitch_only_for_want_of_another_kernel),
        ALTERING(a_transposed_residual_and_result_are_left_to_a_kernel),
        ALTERING(a_kernel_finishes_in_place_and_gives_the_second_result),
        ALTERING(a_scalar_is_a_bias_too),
        ALTERING(cublaslt_quantizes_to_float8_itself),
        ALTERING(a_call_that_needs_finishing_still_beats_the_generated_form),
        ALTERING(sums_do_not_overflow_where_the_result_would_not),
        ALTERING(the_tuner_is_offered_no_engine_that_would_narrow_a_wide_result),
        ALTERING(random_graphs_are_right_through_the_vendors)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
