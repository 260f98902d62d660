/* run --check-finite, and compare. In tests/builder/overflow, block2 passes float16's range. */
#include "command.h"
#include <math.h>

#define OVERFLOW "builder/overflow/model.onnx "
#define SAMPLE " --input builder/overflow/test_data_set_0/input_0.pb"

static const cJSON *member(const cJSON *object, const char *key) {
    const cJSON *found = cJSON_GetObjectItem(object, key);
    require(found);
    return found;
}

static void check_finite_names_the_block_that_overflows(void **state) {
    (void)state;
    assert_refuses("run " OVERFLOW "--fp16 --check-finite --output-dir out" SAMPLE,
                   "into infinity in \"block2");
    assert_int_not_equal(access("out/output_0.npy", F_OK), 0);
    assert_runs("run " OVERFLOW "--check-finite" SAMPLE, NULL);
    assert_runs("run " OVERFLOW "--fp16 --layer-precisions 'block2*:fp32' --check-finite" SAMPLE,
                NULL);
}

static void a_saved_engine_is_checked_on_the_gpu(void **state) {
    (void)state;
    use_emulated_gpu();
    assert_runs("build " OVERFLOW "--fp16 --optimization-level 0 -o e", NULL);
    assert_refuses("run e --check-finite" SAMPLE, "into infinity in \"block2");
    assert_runs("compare e" SAMPLE, "Reference: e (cpu, fp16");
}

static void compare_points_at_the_block_that_overflows(void **state) {
    (void)state;
    assert_runs("compare " OVERFLOW "--fp16" SAMPLE, "The error first grows at step");
    assert_holds(strstr(output, "The error first"), "block2");
    assert_runs("compare " OVERFLOW "--fp16 --json" SAMPLE, NULL);
    cJSON *report = output_as_json();
    const cJSON *tensors = member(report, "tensors");
    int first = member(report, "first_growth")->valueint;
    assert_true(first > 1);
    for (int i = 0; i < first; i++) {
        double error = member(cJSON_GetArrayItem(tensors, i), "relative_error")->valuedouble;
        assert_true(error > 1e-5 && error < 2e-3);
    }
    const cJSON *culprit = cJSON_GetArrayItem(tensors, first);
    assert_string_equal(member(culprit, "name")->valuestring, "block2.mix");
    assert_true(cJSON_IsNull(member(culprit, "relative_error")) &&
                member(culprit, "not_finite")->valueint > 0);
    cJSON_Delete(report);
}

static double first_output_error(void) {
    cJSON *report = output_as_json();
    double error = member(member(report, "outputs")->child, "relative_error")->valuedouble;
    cJSON_Delete(report);
    return error;
}

static double error_of_files(const char *tested, const char *reference) {
    nb_array a, b;
    double error = 0, size = 0;
    assert_ok(nb_array_load(tested, &a));
    assert_ok(nb_array_load(reference, &b));
    for (int64_t i = 0; i < nb_dims_volume(a.shape); i++) {
        error += pow(nb_array_get(&a, i) - nb_array_get(&b, i), 2);
        size += pow(nb_array_get(&b, i), 2);
    }
    nb_array_release(&a);
    nb_array_release(&b);
    return sqrt(error / size);
}

static void the_error_is_that_of_two_runs(void **state) {
    (void)state;
    assert_runs("run " OVERFLOW "--bf16 --output-dir a" SAMPLE, NULL);
    assert_runs("run " OVERFLOW "--output-dir b" SAMPLE, NULL);
    double error = error_of_files("a/output_0.npy", "b/output_0.npy");
    assert_runs("build " OVERFLOW "--bf16 -o a.engine", NULL);
    assert_runs("build " OVERFLOW "-o b.engine", NULL);
    assert_runs("compare a.engine b.engine --json --tolerance 0.1" SAMPLE, NULL);
    assert_true(error > 1e-4 && fabs(first_output_error() / error - 1) < 1e-3);
    assert_refuses("compare a.engine " OVERFLOW "--tolerance 1e-4" SAMPLE, "outside the tolerance");
    assert_holds(output, "No step makes the error");
}

static void both_sides_get_the_same_generated_inputs(void **state) {
    (void)state;
    assert_runs("compare " OVERFLOW "--bf16 --reference-precision bf16 --tolerance 0", "0.00e+00");
    assert_runs("compare models/reshape.onnx --values size:3x2 --tolerance 0", NULL);
}

static void an_engine_with_a_frozen_input_is_compared_with_its_model(void **state) {
    (void)state;
    assert_runs("build models/reshape.onnx --values size:3x2 -o e", NULL);
    assert_refuses("compare e models/reshape.onnx", "repeat its --values");
    assert_runs("compare e models/reshape.onnx --values size:3x2 --tolerance 0", "reshaped");
    assert_refuses("compare e models/reshape.onnx --values size:2x3 --tolerance 0", "tolerance");
    assert_refuses("compare e models/reshape.onnx --values sise:3x2", "did you mean \"size\"");
}

static void what_cannot_be_compared_is_refused(void **state) {
    (void)state;
    assert_runs("build " OVERFLOW "-o e", NULL);
    assert_misused("compare e", "compared with itself");
    assert_refuses("compare e models/sum.onnx", "which e lacks");
    assert_refuses("compare e absent.onnx", "the reference: absent.onnx");
    assert_misused("compare e e --reference-precision int3", "--reference-precision");
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        COMMAND_TEST(check_finite_names_the_block_that_overflows),
        COMMAND_TEST(a_saved_engine_is_checked_on_the_gpu),
        COMMAND_TEST(compare_points_at_the_block_that_overflows),
        COMMAND_TEST(the_error_is_that_of_two_runs),
        COMMAND_TEST(both_sides_get_the_same_generated_inputs),
        COMMAND_TEST(an_engine_with_a_frozen_input_is_compared_with_its_model),
        COMMAND_TEST(what_cannot_be_compared_is_refused),
    };
    use_command(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
