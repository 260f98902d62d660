/* The error budget, on whole engines. Errors are checked by running the engine that was built. */
#include "fixtures.h"
#include <math.h>
#include <stdio.h>

static void set_budget(fixture *f, nb_precision precision, double max_error) {
    assert_ok(nb_builder_set_precision(f->builder, precision));
    assert_ok(nb_builder_set_max_error(f->builder, max_error));
}

/* "name:reason name:reason " for each widened layer of the latest build. */
static const char *widened(const fixture *f) {
    enum { ROOM = 1024 };
    char *text = test_memory(ROOM);
    for (const cJSON *item = member(latest_report(f), "widened")->child; item; item = item->next)
        snprintf(text + strlen(text), ROOM - strlen(text), "%s:%s ",
                 cJSON_GetArrayItem(member(item, "layers"),
                                    cJSON_GetArraySize(member(item, "layers")) - 1)
                     ->valuestring,
                 text_in(item, "reason"));
    return text;
}

/* ---- tests/builder/overflow ---- */

static fixture *overflowing(void) {
    fixture *f = begin_empty();
    assert_ok(nb_network_import_onnx(f->network, OVERFLOW_CASE "/model.onnx", NULL));
    assert_ok(nb_builder_set_sample_folder(f->builder, OVERFLOW_CASE, NULL));
    set_budget(f, NB_PRECISION_FP16, 0.01);
    return f;
}

static void check_against_the_files(nb_engine *engine) {
    for (int i = 0; i < 3; i++) {
        nb_array files[2];
        for (int k = 0; k < 2; k++) {
            char path[sizeof OVERFLOW_CASE + 64];
            snprintf(path, sizeof path, OVERFLOW_CASE "/test_data_set_%d/%s_0.pb", i,
                     k ? "output" : "input");
            assert_ok(nb_array_load(path, &files[k]));
        }
        nb_array actual = run_on(engine, &files[0]);
        assert_true(distance(&actual, &files[1]) <= 0.01);
        nb_array_release(&files[0]);
        nb_array_release(&files[1]);
    }
}

/* Only block2.down, which reads the product that passes 65504, may multiply in float32. */
static void check_matmuls(const nb_engine *engine) {
    assert_int_equal(count_steps(engine, "matmul"), 12);
    assert_int_equal(count_steps(engine, "matmul float16"), 11);
    for (const cJSON *step = member(describe_plan(engine), "steps")->child; step; step = step->next)
        if (strstr(text_in(step, "operation"), "matmul float32"))
            assert_non_null(strstr(member(step, "layers")->child->valuestring, "block2.down"));
}

static void only_the_block_that_overflows_is_widened(void **state) {
    (void)state;
    fixture *f = overflowing();
    nb_engine *engine = built(f), *loaded = NULL;
    check_against_the_files(engine);
    check_matmuls(engine);
    assert_string_equal(widened(f), "block2.down:overflow ");
    assert_true(cJSON_IsNull(member(latest_report(f), "error_before")));

    void *bytes = NULL;
    size_t size = 0;
    assert_ok(nb_engine_serialize(engine, &bytes, &size));
    assert_ok(nb_engine_deserialize(bytes, size, NULL, &loaded));
    nb_free(bytes);
    check_matmuls(loaded);
    assert_true(cJSON_Compare(member(describe(loaded), "accuracy"), latest_report(f), true));
    nb_engine_destroy(loaded);
}

static void a_gpu_measures_its_own_plan(void **state) {
    (void)state;
    int32_t gpus = 0;
    if (nb_target_get_device_count(NB_TARGET_CUDA, &gpus) != NB_OK) {
        print_message("this build has no CUDA target\n");
        skip();
    }
    fixture *f = begin(NB_DIMS(4, 16));
    end_with(f, multiplied(f, "huge", f->x, 16, 1e5));
    assert_ok(nb_builder_set_target(f->builder, NB_TARGET_CUDA));
    assert_ok(nb_builder_set_optimization_level(f->builder, 1));
    set_budget(f, NB_PRECISION_BF16, 1e-4);
    assert_true(worst_distance(f, built(f)) <= 1e-4);
    assert_string_equal(widened(f), "huge:rounding ");
    assert_string_equal(text_in(latest_report(f), "measured_on"), "cuda");
}

static void pins_and_formats_can_put_the_budget_out_of_reach(void **state) {
    (void)state;
    fixture *f = overflowing();
    assert_ok(nb_network_set_layer_precision(f->network, "block2*", NB_PRECISION_FP16));
    assert_fails(
        try_to_build(f), NB_ERROR_UNSUPPORTED,
        "the closest is with 9 of 9 layers widened, where output \"block3.norm\" has NaNs");
    assert_true(cJSON_IsFalse(member(latest_report(f), "met")));

    f = overflowing();
    assert_ok(nb_network_set_io_format(f->network, "block3.norm", NB_BFLOAT16, NB_LAYOUT_LINEAR));
    assert_ok(nb_builder_set_max_error(f->builder, 1e-4));
    assert_fails(try_to_build(f), NB_ERROR_UNSUPPORTED, "has an error of 0.001");
    assert_int_equal(nb_last_detail(), NB_DETAIL_BUDGET_MISSED);
    assert_ok(nb_builder_set_max_error(f->builder, 1e-12));
    assert_fails(try_to_build(f), NB_ERROR_UNSUPPORTED, "FP32 itself rounds");
    assert_int_equal(number_in(latest_report(f), "trials"), 2);
    assert_fails(nb_builder_set_max_error(f->builder, NAN), NB_ERROR_INVALID_ARGUMENT, "budget");
    assert_ok(nb_builder_set_sample_folder(f->builder, NULL, NULL));
    assert_fails(try_to_build(f), NB_ERROR_INVALID_ARGUMENT, "measured on samples");
    assert_int_equal(nb_last_detail(), NB_DETAIL_NEEDS_SAMPLES);
}

/* ---- Chains of layers, which are named by their numbers ---- */

static fixture *chain(int count, const double *gains) {
    fixture *f = begin(NB_DIMS(8, 16));
    nb_tensor *x = f->x;
    for (int i = 0; i < count; i++) {
        char name[16];
        snprintf(name, sizeof name, "%d", i);
        x = multiplied(f, name, x, 16, gains && gains[i] != 0 ? gains[i] : 1);
    }
    end_with(f, x);
    return f;
}

static int widened_within(fixture *f, double max_error) {
    assert_ok(nb_builder_set_max_error(f->builder, max_error));
    double error = worst_distance(f, built(f));
    const cJSON *report = latest_report(f);
    assert_true(error <= max_error);
    assert_float_equal(number_in(report, "error"), error, 1e-6);
    int count = cJSON_GetArraySize(member(report, "widened"));
    assert_in_range(number_in(report, "trials"), 1,
                    2 + count * (2 * ceil(log2(number_in(report, "candidates"))) + 2));
    return count;
}

/* A tensor that passes 65504 needs its reader wide. Its writer then stores its sums as they are. */
static void several_overflows_are_found_in_few_trials(void **state) {
    (void)state;
    fixture *f = chain(32, (double[32]){[4] = 1e3,
                                        [5] = 1e3,
                                        [6] = 1e-3,
                                        [7] = 1e-3,
                                        [21] = 1e3,
                                        [22] = 1e3,
                                        [23] = 1e-3,
                                        [24] = 1e-3});
    assert_ok(nb_builder_set_precision(f->builder, NB_PRECISION_FP16));
    widened_within(f, 0.02);
    assert_string_equal(widened(f), "6:overflow 23:overflow ");
}

static void spread_error_widens_some_layers(void **state) {
    (void)state;
    fixture *f = chain(8, NULL);
    assert_ok(nb_builder_set_precision(f->builder, NB_PRECISION_BF16));
    double unbounded = worst_distance(f, built(f));
    assert_int_equal(widened_within(f, 1.01 * unbounded), 0);
    assert_in_range(widened_within(f, 0.75 * unbounded), 1, 5);
}

/* The second layer reads one huge column, which it ignores, beside small ones that it needs. */
static void a_quantized_layer_is_widened_only_to_the_builders_precision(void **state) {
    (void)state;
    fixture *f = begin(NB_DIMS(8, 16));
    float gains[16], inverses[16];
    for (int i = 0; i < 16; i++)
        inverses[i] = 1 / (gains[i] = i ? 1 : 300);
    nb_tensor *x = multiplied(f, "first", f->x, 16, 1);
    x = combined(f, x, nb_network_add_constant(f->network, NB_FLOAT32, NB_DIMS(1, 16), gains),
                 NB_ELEMENTWISE_MUL);
    nb_tensor *w =
        combined(f, random_weights(f, NB_DIMS(16, 16), 0.4),
                 nb_network_add_constant(f->network, NB_FLOAT32, NB_DIMS(16, 1), inverses),
                 NB_ELEMENTWISE_MUL);
    x = nb_network_add_matrix_multiply(f->network, x, w, NULL);
    assert_ok(nb_layer_set_name(nb_tensor_layer(x), "second"));
    end_with(f, multiplied(f, "third", x, 16, 1));
    assert_ok(nb_builder_set_precision(f->builder, NB_PRECISION_FP16));
    assert_ok(nb_builder_set_quantization(f->builder, NB_INT8, NULL));
    widened_within(f, 0.03);
    assert_string_equal(widened(f), "second:quantization ");
    assert_string_equal(text_in(member(latest_report(f), "widened")->child, "to"), "fp16");
    assert_int_equal(number_in(member(latest_report(f), "calibration"), "quantized_layers"), 2);
}

static bool cancel_measuring(void *user, const char *phase, int64_t done, int64_t total) {
    (void)user, (void)total;
    return strcmp(phase, "measuring") != 0 || done == 0;
}

static void the_progress_callback_can_cancel_a_trial(void **state) {
    (void)state;
    fixture *f = chain(1, NULL);
    assert_ok(nb_builder_set_progress_callback(f->builder, cancel_measuring, NULL));
    assert_fails(try_to_build(f), NB_ERROR_CANCELLED, "while measuring");
}

int test_budget(void) {
    const struct CMUnitTest tests[] = {
        TEST(only_the_block_that_overflows_is_widened),
        TEST(a_gpu_measures_its_own_plan),
        TEST(pins_and_formats_can_put_the_budget_out_of_reach),
        TEST(several_overflows_are_found_in_few_trials),
        TEST(spread_error_widens_some_layers),
        TEST(a_quantized_layer_is_widened_only_to_the_builders_precision),
        TEST(the_progress_callback_can_cancel_a_trial),
    };
    return cmocka_run_group_tests_name("budget", tests, NULL, NULL);
}
