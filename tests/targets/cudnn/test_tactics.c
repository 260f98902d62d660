/* netbuild's cuDNN tactics on the double: which are proposed, what they compute, and what is saved.
 */
#include "emulator/cudnn/controls.h"
#include "emulator/emulator.h"
#include "models.h"

#include "graphs.h"
#include <math.h>

static const char precompiled[] = "cudnn compiled=0\ngenerated\n",
                  compiled[] = "cudnn compiled=1\ncudnn compiled=0\ngenerated\n";

/* Loads the engine again, which has to compile nothing, and checks that cuDNN runs it at `opt`. */
static nb_context *reloaded(const subject *s, const nb_engine *engine) {
    int64_t compilations = emulator_get_counts().compilations;
    nb_context *context = make_context(reload(engine));
    assert_int_equal(cudnn_calls_at(s, context, s->opt.n[0]), 1);
    assert_int_equal(emulator_get_counts().compilations, compilations);
    return context;
}

/* ---- Epilogues ---- */

typedef struct ending {
    bool has_bias, has_residual, has_activation;
    nb_activation activation;
    double low, high; /* a clamp, unless they are equal */
} ending;

static void convolution_with(const void *parameter) {
    const ending *e = parameter;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 8, 4, 3));
    store_as(NB_FLOAT32, NB_LAYOUT_CHANNELS_LAST);
    tensor *y = convolve(x, 8, NB_DIMS(3, 3), e->has_bias,
                         (nb_convolution_options){.padding = NB_DIMS(1, 1)});
    if (e->has_residual)
        y = add(y, x);
    if (e->has_activation)
        y = activation(y, e->activation, NULL);
    if (e->low != e->high)
        y = activation(y, NB_ACTIVATION_CLIP,
                       &(nb_activation_options){.alpha = e->low, .beta = e->high});
    expect(y);
    store_as(NB_FLOAT32, NB_LAYOUT_CHANNELS_LAST);
}

#define THEN(kind) .has_activation = true, .activation = NB_ACTIVATION_##kind

/* In strict FP32, whose tolerance tells the two forms of GELU apart. */
static void a_compiled_engine_takes_the_whole_epilogue_and_is_saved(void **state) {
    (void)state;
    static const ending endings[] = {{0},
                                     {.has_bias = true, .has_residual = true, THEN(RELU)},
                                     {.has_residual = true, THEN(SIGMOID)},
                                     {.has_bias = true, THEN(TANH)},
                                     {.has_bias = true, THEN(SILU)},
                                     {THEN(GELU)},
                                     {THEN(GELU_TANH), .low = -0.1, .high = 0.5},
                                     {.has_bias = true, .low = 0, .high = 0.5},
                                     {.low = -INFINITY, .high = 0.25}};
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        subject s = {convolution_with, &endings[i], .min = {{2}}, .opt = {{2}}, .max = {{2}}};
        nb_engine *engine =
            build_forced(&s, i ? "cudnn compiled=1 activates=1\n" : "cudnn compiled=1\n");
        assert_int_equal(count_steps(engine, "cudnn compiled=1"), 1);
        int64_t launches = emulator_get_counts().launches;
        reloaded(&s, engine);
        assert_int_equal(emulator_get_counts().launches, launches + 1);
    }
}

static void other_shapes_get_a_precompiled_engine(void **state) {
    (void)state;
    nb_engine *engine = build_forced(&one_convolution, compiled);
    assert_int_equal(count_steps(engine, "cudnn compiled=1"), 1);
    nb_context *context = reloaded(&one_convolution, engine);
    int64_t compilations = emulator_get_counts().compilations;
    assert_int_equal(cudnn_calls_at(&one_convolution, context, 1), 1);
    assert_int_equal(cudnn_calls_at(&one_convolution, context, 9), 1);
    assert_int_equal(emulator_get_counts().compilations, compilations);
}

/* The device is open by then, so its identity stays. */
static cudnnStatus_t change_the_version(emulator_cudnn_call call) {
    (void)call;
    emulator_set_version(EMULATOR_CUDNN, 91901);
    return CUDNN_STATUS_SUCCESS;
}

static void a_saved_plan_that_cudnn_refuses_is_compiled_again(void **state) {
    subject s = one_convolution;
    s.min = s.max = s.opt;
    const char *path = temporary_path();
    nb_engine *loaded = NULL;
    emulator_intercept_cudnn(change_the_version);
    assert_ok(nb_engine_save(build_forced(&s, "cudnn compiled=1\n"), path));
    reset_emulator(state);
    int64_t compilations = emulator_get_counts().compilations;
    assert_ok(nb_engine_load(path, &(nb_load_options){.strict = true}, &loaded));
    assert_int_equal(cudnn_calls_at(&s, make_context(keep_engine(loaded)), 2), 1);
    assert_int_equal(emulator_get_counts().compilations, compilations + 1);
}

/* The engines for TF32 want room for a copy of the input, or of the filter. */
static void another_shape_gets_no_engine_that_wants_more_workspace_than_there_is(void **state) {
    (void)state;
    static const ending plain = {0};
    subject s = {convolution_with, &plain,       NB_PRECISION_TF32,
                 .min = {{1}},     .opt = {{2}}, .max = {{9}}};
    const evaluation *definition = evaluate(s.model, s.parameter, s.max);
    nb_builder *builder = make_builder(&s);
    add_profile(builder, definition, s.min, s.opt, s.max);
    assert_ok(nb_builder_set_workspace_limit(builder, 3 * sizeof(float[8][4][3])));
    nb_context *context = make_context(build_with(builder, definition));
    assert_int_equal(cudnn_calls_at(&s, context, 3), 1);
    assert_int_equal(cudnn_calls_at(&s, context, 4), 0);
}

/* ---- Transposed convolutions ---- */

static void transposed(const void *is_deep) {
    nb_deconvolution_options flat = {NB_DIMS(2, 3), NB_DIMS(1, 2), NB_DIMS(1, 0),
                                     NB_DIMS(1, 2), NB_DIMS(1, 0), .groups = 2},
                             deep = {.stride = NB_DIMS(2, 2, 2), .padding = NB_DIMS(1, 1, 1)};
    tensor *x = input(NB_FLOAT32, is_deep ? NB_DIMS(N0, 8, 2, 3, 2) : NB_DIMS(N0, 6, 4, 3));
    store_as(NB_FLOAT32, NB_LAYOUT_CHANNELS_LAST);
    tensor *kernel =
        weights(NB_FLOAT32, is_deep ? NB_DIMS(8, 10, 4, 4, 4) : NB_DIMS(6, 5, 3, 4), -0.3, 0.3);
    expect(relu(
        deconvolution(x, kernel, weights(NB_FLOAT32, NB_DIMS(10), -1, 1), is_deep ? deep : flat)));
    store_as(NB_FLOAT32, NB_LAYOUT_CHANNELS_LAST);
}

static void a_transposed_convolution_is_a_gradient_that_only_the_tuner_takes(void **state) {
    (void)state;
    for (int is_deep = 0; is_deep < 2; is_deep++) {
        subject s = {transposed, is_deep ? "" : NULL, .min = {{1}}, .opt = {{2}}, .max = {{3}}};
        assert_null(strstr(proposals(&s), "cudnn"));
        assert_int_equal(cudnn_calls_at(&s, reloaded(&s, build_forced(&s, precompiled)), 3), 1);
        s.level = 1;
        assert_non_null(strstr(proposals(&s), "cudnn compiled=0 engine="));
    }
}

/* ---- Operands that are views ---- */

typedef enum view { LATER_IMAGES, LATER_CHANNELS, LATER_ROWS, ONE_IMAGE_REPEATED } view;

/* No image, row or pixel is a multiple of 16 bytes. */
static tensor *part_of_an_input(view kind) {
    int axis = kind == LATER_CHANNELS ? 1 : kind == LATER_ROWS ? 2 : 0;
    nb_dims dims = NB_DIMS(2, 5, 3, 3);
    dims.d[axis] += kind == ONE_IMAGE_REPEATED ? -1 : 1;
    tensor *whole = input(NB_FLOAT32, dims);
    store_as(NB_FLOAT32, NB_LAYOUT_CHANNELS_LAST);
    return kind == ONE_IMAGE_REPEATED ? expand(whole, list(NB_DIMS(2, 5, 3, 3)))
                                      : slice(whole, axis, 1, dims.d[axis], 1);
}

static void convolution_of_views(const void *parameter) {
    view kind = *(const view *)parameter;
    tensor *filters = slice(input(NB_FLOAT32, NB_DIMS(6, 5, 3, 3)), 0, 1, 6, 1);
    int64_t step = kind == LATER_ROWS ? 2 : 1;
    tensor *bias = slice(input(NB_FLOAT32, NB_DIMS(11)), 0, 1, 1 + 5 * step, step);
    tensor *y = convolution(part_of_an_input(kind), filters, bias,
                            (nb_convolution_options){.padding = NB_DIMS(1, 1)});
    expect(relu(add(y, part_of_an_input(kind))));
    store_as(NB_FLOAT32, NB_LAYOUT_CHANNELS_LAST);
}

static void views_reach_cudnn_as_aligned_as_they_are_declared(void **state) {
    (void)state;
    for (view kind = LATER_IMAGES; kind <= ONE_IMAGE_REPEATED; kind++) {
        subject s = {.model = convolution_of_views, .parameter = &kind};
        reloaded(&s, build_forced(&s, precompiled));
    }
}

/* ---- Activations ---- */

static emulator_alteration slow_kernel(const char *text) {
    (void)text;
    return (emulator_alteration){.milliseconds = 1e4};
}

static emulator_alteration hides_nans(int64_t engine) {
    (void)engine;
    return (emulator_alteration){.conduct = EMULATOR_HIDES_NANS};
}

static void an_activation_goes_only_to_an_engine_that_has_kept_a_nan(void **state) {
    (void)state;
    subject s = one_convolution;
    s.parameter = "relu";
    assert_null(strstr(proposals(&s), "activates"));
    s.level = 1;
    emulator_alter_kernels(slow_kernel);
    nb_engine *engine = build(&s);
    assert_int_equal(count_steps(engine, "cudnn compiled=0 activates=1"), 1);
    check_engine(s, engine);

    emulator_alter_library(EMULATOR_CUDNN, hides_nans);
    assert_int_equal(count_steps(build(&s), "cudnn compiled=0 activates=1"), 0);
    assert_int_not_equal(count_messages("its activation hides a NaN"), 0);
}

/* ---- Attention ---- */

static void attention_is_tuned_saved_and_left_at_other_shapes(void **state) {
    (void)state;
    skip_without_attention();
    subject s = one_attention;
    s.level = 3;
    emulator_alter_kernels(slow_kernel);
    nb_engine *engine = build(&s);
    assert_int_equal(count_steps(engine, "cudnn_attention engine="), 1);
    assert_int_equal(cudnn_calls_at(&s, reloaded(&s, engine), 1), 0);
}

static void cross_attention(const void *unused) {
    (void)unused;
    tensor *q = input(NB_FLOAT16, NB_DIMS(1, 2, 64, 8)),
           *k = input(NB_FLOAT16, NB_DIMS(1, 2, 77, 8));
    expect(attention(q, k, input(NB_FLOAT16, k->dims), (attention_form){0}));
}

static void attention_may_be_to_another_sequence(void **state) {
    (void)state;
    skip_without_attention();
    subject s = {.model = cross_attention, .level = 3};
    emulator_alter_kernels(slow_kernel);
    nb_engine *engine = build(&s);
    assert_int_equal(count_steps(engine, "cudnn_attention engine="), 1);
    run_once(&s, make_context(engine), s.opt);
}

static void wide_attention(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(1, 1, 64, 8));
    expect(attention(x, x, x, (attention_form){0}));
}

static void attention_is_proposed_only_where_it_is_known_to_work(void **state) {
    (void)state;
    skip_without_attention();
    subject s = one_attention;
    s.level = 3;
    assert_non_null(strstr(proposals(&s), "cudnn_attention"));
    assert_null(strstr(
        proposals(&(subject){.model = wide_attention, .precision = NB_PRECISION_TF32, .level = 5}),
        "cudnn"));
    emulator_set_version(EMULATOR_CUDNN, 91301);
    assert_null(strstr(proposals(&s), "cudnn"));
    emulator_set_version(EMULATOR_CUDNN, 91900);
    emulator_pose_as(NULL, 75);
    assert_null(strstr(proposals(&s), "cudnn"));
}

/* ---- Proposals ---- */

/* With no loops beside it, since it is never run. */
static void large_convolution(const void *result_type) {
    nb_tensor *x = nb_network_add_input(network(), "x", NB_FLOAT32, NB_DIMS(16, 64, 56, 56));
    nb_tensor *y = nb_network_add_convolution_nd(
        network(), x, weights(NB_FLOAT32, NB_DIMS(64, 64, 3, 3), -1, 1)->handle, NULL, NULL);
    assert_ok(nb_network_mark_output(network(), y, "y"));
    assert_ok(
        nb_network_set_io_format(network(), "y", *(const nb_type *)result_type, NB_LAYOUT_LINEAR));
}

static void proposals_heed_the_size_and_the_engines_notes(void **state) {
    (void)state;
    subject small = one_convolution,
            large = {large_convolution, &(nb_type){NB_FLOAT16}, NB_PRECISION_FP16, .level = 5};
    small.level = 5;
    assert_null(strstr(proposals(&small), "compiled=1"));
    const char *specs = proposals(&large);
    assert_non_null(strstr(specs, "cudnn compiled=0 engine=47 knobs=2:3,14:2\n"));
    assert_non_null(strstr(specs, "cudnn compiled=1 engine=7 knobs=24:7\n"));
    assert_null(strstr(specs, "engine=50")); /* whose sums are float16 */
    large.precision = NB_PRECISION_FP32;
    large.parameter = &(nb_type){NB_FLOAT32};
    assert_string_equal(proposals(&large), "cudnn compiled=0 engine=28\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FRESH(a_compiled_engine_takes_the_whole_epilogue_and_is_saved),
        FRESH(other_shapes_get_a_precompiled_engine),
        FRESH(a_saved_plan_that_cudnn_refuses_is_compiled_again),
        FRESH(another_shape_gets_no_engine_that_wants_more_workspace_than_there_is),
        FRESH(a_transposed_convolution_is_a_gradient_that_only_the_tuner_takes),
        FRESH(views_reach_cudnn_as_aligned_as_they_are_declared),
        FRESH(an_activation_goes_only_to_an_engine_that_has_kept_a_nan),
        FRESH(attention_is_tuned_saved_and_left_at_other_shapes),
        FRESH(attention_may_be_to_another_sequence),
        FRESH(attention_is_proposed_only_where_it_is_known_to_work),
        FRESH(proposals_heed_the_size_and_the_engines_notes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
