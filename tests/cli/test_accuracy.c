/* Samples, calibration and the error budget. tests/builder has what the library does with them. */
#include "command.h"
#include <math.h>
#include <sys/stat.h>

#define BUILD "build overflow/model.onnx -o e --target cpu "

static int set_up_overflow(void **state) {
    return set_up(state) || symlink("models/../../builder/overflow", "overflow");
}

#define OVERFLOW_TEST(test) cmocka_unit_test_setup_teardown(test, set_up_overflow, leave_scratch)

static void the_report_is_printed_and_stays_in_the_engine(void **state) {
    (void)state;
    assert_runs(BUILD "--fp16 --samples overflow", "block3.norm: not finite");
    assert_holds(errors, "--max-error");
    assert_runs(BUILD "--fp16 --samples overflow --max-error 0.01", "Widened 1 layer in");
    assert_holds(output, "block3.norm: 0.00");
    assert_runs("inspect e", "block2.down: fp16 to fp32, for overflow");
    assert_refuses(BUILD "--fp16 --samples overflow --max-error 1e-9", "the closest is");
}

static void a_cuda_engine_is_measured_on_the_cpu_if_there_is_no_gpu(void **state) {
    (void)state;
    require_cuda();
    assert_runs("build overflow/model.onnx -o e --target cuda --int8 --samples overflow",
                "measured on cpu");
    assert_holds(output, "cuda, tf32 and int8");
    assert_holds(errors, "the samples run on the CPU");
}

static void scales_are_saved_and_reused(void **state) {
    (void)state;
    assert_refuses(BUILD "--int8", "--samples DIR");
    assert_refuses(BUILD "--int8 --calibration-cache c.json", "c.json");
    write_file("c.json", "", 0); /* as from mktemp */
    assert_runs(BUILD
                "--fp8 --samples overflow --calibration-percentile 99.9 --calibration-cache c.json",
                "Quantized 12 of 12 eligible layers to fp8, calibrated by percentile on 3 samples");
    assert_runs(BUILD "--fp8 --calibration-cache c.json", "calibrated by percentile on 3 samples");
    assert_runs(BUILD "--fp8 --calibration-cache c.json --layer-precisions '*:fp32'", "fp32, ");
    assert_holds(errors, "each eligible layer is pinned");
    assert_refuses(
        "run digits/model.onnx --input digits/sample.npy --fp8 --calibration-cache c.json",
        "c.json: the calibration cache is for another model");
    assert_refuses(BUILD "--int8 --samples overflow --calibration-cache absent/c.json", "absent");
}

static void bad_samples_are_refused_by_name(void **state) {
    (void)state;
    assert_refuses(BUILD "--int8 --samples absent", "absent");
    mkdir("s", 0700);
    save("s/short.npy", FLOATS(NB_DIMS(1, 2), 1, 2));
    assert_refuses(BUILD "--int8 --samples s", "s/short.npy");
    save("s/short.npy",
         &(nb_array){.type = NB_FLOAT32, .shape = NB_DIMS(4, 32), .data = (float[128]){NAN}});
    assert_refuses(BUILD "--fp16 --samples s", "s/short.npy: input \"input\": element 0 is NaN");
    assert_int_not_equal(access("e", F_OK), 0);
}

static void an_input_that_decides_a_shape_has_samples_too(void **state) {
    (void)state;
    mkdir("s", 0700);
    save("s/input_0.npy", FLOATS(NB_DIMS(6), 1, 2, 3, 4, 5, 6));
    save("s/input_1.npy", ARRAY(NB_INT32, int32_t, NB_DIMS(2), 2, 3));
    assert_runs("build models/reshape.onnx -o e --samples s --values size:3x2", "reshaped: 0\n");
    assert_runs("build models/reshape.onnx -o e --samples s --min-values size:1x1 "
                "--opt-values size:2x3 --max-values size:6x6",
                "reshaped: 0\n");
}

static void single_images_calibrate_an_engine_of_any_batch(void **state) {
    (void)state;
    assert_runs("build digits/model.onnx -o e --int8 --samples digits --shapes image:4x1x8x8 "
                "--calibration-cache c.json",
                "Quantized 2 of 2");
    assert_runs("run digits/model.onnx --input digits/sample.npy --int8 --calibration-cache c.json "
                "--output-dir out",
                "probabilities");
    assert_holds(errors, "Quantized 2 of 2");
}

static void flags_that_make_no_sense_are_misuse(void **state) {
    (void)state;
    assert_misused(BUILD "--int8 --fp8", "not both");
    assert_misused(BUILD "--calibration entropy", "needs --int8 or --fp8");
    assert_misused(BUILD "--int8 --calibration entropi", "did you mean");
    assert_misused(BUILD "--int8 --calibration mse --calibration-percentile 99",
                   "--calibration percentile");
    assert_misused(BUILD "--int8 --calibration-percentile 101", "at most 100");
    assert_misused(BUILD "--fp16 --max-error 0", "above 0");
}

int main(int argc, char **argv) {
    use_command(argc, argv);
    const struct CMUnitTest tests[] = {
        OVERFLOW_TEST(the_report_is_printed_and_stays_in_the_engine),
        OVERFLOW_TEST(a_cuda_engine_is_measured_on_the_cpu_if_there_is_no_gpu),
        OVERFLOW_TEST(scales_are_saved_and_reused),
        OVERFLOW_TEST(bad_samples_are_refused_by_name),
        OVERFLOW_TEST(an_input_that_decides_a_shape_has_samples_too),
        OVERFLOW_TEST(single_images_calibrate_an_engine_of_any_batch),
        OVERFLOW_TEST(flags_that_make_no_sense_are_misuse),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
