/* The sample and outputs inside an engine. A faulty machine is played by changing those outputs. */
#include "engine/engine.h"
#include "support/variants.h"
#include <math.h>

static void doubled(const void *unused) {
    (void)unused;
    tensor *x = input_of(NB_FLOAT32, NB_DIMS(4), (double[]){1, 2, 3, 4});
    expect(cast(x, NB_INT32));
    expect(add(x, x));
}

static void *kept_values(const nb_engine *engine, size_t port_index) {
    return engine->self_test.tensors.items[port_index].values->data;
}

static void a_failure_says_which_output_and_by_how_much(void **state) {
    (void)state;
    nb_engine *engine = build_refittable(&(subject){.model = doubled});
    nb_self_test_result result;
    assert_ok(nb_engine_run_self_test(reload(engine), NULL, &result));
    assert_true(result.largest_error == 0 && result.tolerance == 1e-3);

    ((float *)kept_values(engine, 2))[1] = 4.5F;
    assert_fails(
        nb_engine_run_self_test(reload(engine), NULL, &result), NB_ERROR_WRONG_RESULT,
        "output \"y2\": 1 of 4 values differ, by up to 0.5 (tolerance 0.001); element 1 is "
        "4, but 4.5 was expected");
    assert_string_equal(result.output, "y2");
    assert_true(result.mismatches == 1 && result.largest_error == 0.5);
    assert_ok(nb_engine_run_self_test(
        engine, &(nb_self_test_options){.use_tolerance = true, .tolerance = 0.1}, &result));
    assert_true(result.largest_error == 0.5);

    ((int32_t *)kept_values(engine, 1))[0]++;
    assert_fails(nb_engine_run_self_test(engine, NULL, NULL), NB_ERROR_WRONG_RESULT, "\"y1\"");
    engine->self_test.tensors.items[1].shape = NB_DIMS(2, 2);
    assert_fails(nb_engine_run_self_test(engine, NULL, &result), NB_ERROR_WRONG_RESULT, "[2,2]");
    assert_true(isinf(result.largest_error));
}

static void quantized(const void *unused) {
    (void)unused;
    nb_tensor *x = input(NB_FLOAT32, NB_DIMS(4))->handle, *step = scalar(NB_FLOAT32, 0.1)->handle;
    assert_ok(nb_network_mark_output(network(),
                                     nb_network_add_quantize(network(), x, step, NULL, NULL), "y"));
}

static void integers(const void *unused) {
    (void)unused;
    tensor *x = input(NB_INT32, NB_DIMS(4));
    expect(add(x, x));
}

static double tolerance_of(subject s, nb_precision precision) {
    nb_self_test_result result;
    s.precision = precision;
    assert_ok(nb_engine_run_self_test(build_refittable(&s), NULL, &result));
    return result.tolerance;
}

static void the_tolerance_suits_the_precision(void **state) {
    (void)state;
    assert_true(tolerance_of(small_network, NB_PRECISION_TF32) == 1e-2);
    assert_true(tolerance_of((subject){.model = doubled}, NB_PRECISION_FP16) == 4e-2);
    assert_true(tolerance_of((subject){.model = doubled}, NB_PRECISION_BF16) == 1e-1);
    assert_true(tolerance_of((subject){.model = quantized}, NB_PRECISION_FP32) == 2e-1);
    assert_true(tolerance_of((subject){.model = integers}, NB_PRECISION_FP16) == 0);
}

static void root(const void *unused) {
    (void)unused;
    expect(unary(input_between(NB_FLOAT32, NB_DIMS(N0), 1, 2), NB_UNARY_SQRT));
}

static nb_status build_on(nb_builder *builder, const evaluation *definition, const char *name,
                          int64_t length, float value) {
    float values[] = {1, value, 1, 1, 1, 1, 1, 1};
    nb_engine *engine = NULL;
    assert_ok(nb_builder_set_self_test(builder, false));
    assert_ok(nb_builder_set_self_test(builder, true));
    if (name)
        assert_ok(nb_builder_set_self_test_input(
            builder, name,
            &(nb_array){.type = NB_FLOAT32, .shape = NB_DIMS(length), .data = values}));
    nb_status status = nb_builder_build(builder, definition->network, &engine);
    return status == NB_OK ? nb_engine_run_self_test(keep_engine(engine), NULL, NULL) : status;
}

static void a_sample_that_does_not_suit_is_refused(void **state) {
    (void)state;
    subject s = {.model = root, .min = {{1}}, .opt = {{2}}, .max = {{3}}};
    const evaluation *definition;
    nb_builder *builder = builder_for_subject(&s, &definition);
    assert_fails(nb_engine_run_self_test(build_with(builder, definition), NULL, NULL),
                 NB_ERROR_INVALID_ARGUMENT, "no self-test");
    assert_fails(build_on(builder, definition, NULL, 0, 0), NB_ERROR_INVALID_ARGUMENT,
                 "lacks input \"x0\"");
    assert_fails(build_on(builder, definition, "z", 2, 1), NB_ERROR_INVALID_ARGUMENT, "\"z\"");
    assert_fails(build_on(builder, definition, "y1", 2, 1), NB_ERROR_INVALID_ARGUMENT, "an output");
    assert_fails(build_on(builder, definition, "x0", 2, -1), NB_ERROR_INVALID_ARGUMENT,
                 "element 1 of output \"y1\" a NaN");
    assert_fails(build_on(builder, definition, "x0", 8, 1), NB_ERROR_INVALID_ARGUMENT, "1 to 3");
    add_profile(builder, definition, (extents){{8}}, (extents){{8}}, (extents){{8}});
    assert_ok(build_on(builder, definition, "x0", 8, 1));
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(a_failure_says_which_output_and_by_how_much),
                                       TEST(the_tolerance_suits_the_precision),
                                       TEST(a_sample_that_does_not_suit_is_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
