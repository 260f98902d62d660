/* What the command does with a built engine: refitting, tuning again and the self-test. */
#include "cli/command.h"
#include <sys/stat.h>

static void refit_takes_arrays_and_lists_names(void **state) {
    (void)state;
    save("x.npy", FLOATS(NB_DIMS(1, 2), 1, 2));
    assert_runs("build models/affine.onnx --shapes 1x2 --refittable --self-test -o e", "Built e");
    assert_runs("refit e", "fc.weight: float32 [2,2]");
    assert_holds(output, "size: int64 [1], fixed since");
    assert_runs("inspect e", "Refittable");

    save("b.npy", ARRAY(NB_FLOAT64, double, NB_DIMS(2), 10, 20));
    assert_runs("refit e fc.bias=b.npy -o f", "Refitted f");
    assert_runs("run f --input x.npy --output-dir out", NULL);
    assert_file_is("out/output_0.npy", FLOATS(NB_DIMS(2), 11, 22));
    assert_runs("verify f", "PASS f");

    assert_int_equal(mkdir("new", 0777), 0);
    save("new/fc.weight.npy", FLOATS(NB_DIMS(2, 2), 0, 1, 3, 0));
    assert_runs("refit f new -o f", NULL);
    assert_runs("run f --input x.npy --output-dir out", NULL);
    assert_file_is("out/output_0.npy", FLOATS(NB_DIMS(2), 16, 21));

    assert_runs("refit f models/affine.onnx -o g", NULL);
    assert_runs("run g --input x.npy --output-dir out", NULL);
    assert_file_is("out/output_0.npy", FLOATS(NB_DIMS(2), 1, 2));
}

static void metadata_is_set_shown_and_changed(void **state) {
    (void)state;
    assert_runs(
        "build models/affine.onnx --shapes 1x2 --refittable -o e --metadata version=1 "
        "--metadata 'names=a=b,\033[2J' --metadata=note= --metadata long=$(printf %0300d 7)",
        NULL);
    assert_runs("inspect e", "Metadata\n  version: 1\n  names: a=b,\\x1b[2J\n  note: \n");
    assert_holds(output, "000... (--json has all of it)\nInputs");
    assert_runs("inspect e --json", "0007\"");
    assert_runs("refit e models/affine.onnx -o f --metadata version=2 --drop-metadata long", NULL);
    assert_runs("build f -o g --drop-metadata names", "Tuned g");
    assert_runs("inspect g", "Metadata\n  version: 2\n  note: \nInputs");
    assert_misused("build f -o h --metadata version", "KEY=VALUE");
    assert_misused("build f -o h --metadata =2", "KEY=VALUE");
    assert_misused("refit f --metadata version=3", "needs weights");
}

static void refit_refuses_by_name(void **state) {
    (void)state;
    save("b.npy", FLOATS(NB_DIMS(3), 1, 2, 3));
    save("size.npy", ARRAY(NB_INT64, int64_t, NB_DIMS(1), 2));
    assert_runs("build models/affine.onnx --shapes 1x2 -o plain", NULL);
    assert_refuses("refit plain", "--refittable");
    assert_runs("build models/affine.onnx --shapes 1x2 --refittable -o e", NULL);
    assert_refuses("refit e fc.bais=b.npy -o f", "did you mean");
    assert_refuses("refit e fc.bias=b.npy -o f", "float32[2], not float32[3]");
    assert_refuses("refit e size.npy -o f", "\"size\" cannot be refitted");
    assert_refuses("refit e models/pair.onnx -o f", "no weights named \"fc.weight\"");
    assert_refuses("refit e digits/model.onnx -o f", "another graph");
    assert_refuses("refit e b.npy -o b.npy", "another name");
    assert_misused("refit e b.npy", "-o FILE");
    assert_int_equal(access("f", F_OK), -1);
}

static void an_engine_from_no_gpu_is_qualified_and_tuned_on_one(void **state) {
    (void)state;
    require_cuda();
    save("x.npy", FLOATS(NB_DIMS(3, 2), 1, 2, 3, 4, 5, 6));
    assert_runs("build models/affine.onnx --min-shapes 1x2 --max-shapes 4x2 --target cuda "
                "--self-test --input x.npy -o e",
                NULL);
    assert_refuses("verify e", "1 case failed");
    assert_holds(output, "--target cpu");
    assert_runs("verify e --target cpu", "on the CPU");
    assert_refuses("verify e --target cpu --strict", "failed");
    assert_refuses("build e -o f", "nothing to tune for");
    assert_refuses("build e --fp16 -o f", "--fp16");
    assert_runs("build e --target cpu -o for-cpu", NULL);
    assert_runs("verify for-cpu --strict", "on the CPU");

    use_emulated_gpu();
    assert_runs("verify e", "on CUDA");
    assert_holds(errors, "untuned");
    assert_refuses("run e --strict", "no GPU");
    assert_runs("build e --optimization-level 0 -o e", "Tuned e");
    assert_runs("verify e --strict", "on CUDA");
    setenv("NETBUILD_EMULATED_MISSING", "cudnn", 1);
    assert_runs("verify e e", "on CUDA");
    unsetenv("NETBUILD_EMULATED_MISSING");
    const char *warning = strstr(errors, "cuDNN is missing");
    assert_non_null(warning);
    assert_null(strstr(warning + 1, "cuDNN is missing"));
}

static void a_self_test_takes_any_kind_of_input(void **state) {
    (void)state;
    assert_runs("build models/reshape.onnx --min-values size:1x1 --opt-values size:2x3 "
                "--max-values size:6x6 --self-test -o ranged",
                NULL);
    assert_runs("build models/reshape.onnx --values size:3x2 --self-test -o frozen", NULL);
    assert_runs("build models/image.onnx --input-formats pixels:uint8:nhwc -o later", NULL);
    assert_refuses("verify later", "failed");
    assert_holds(output, "no self-test");
    assert_runs("build later --self-test -o later", NULL);
    assert_runs("verify ranged frozen later", "3 of 3 passed");
    assert_int_equal(mkdir("samples", 0777), 0);
    save("samples/a.npy", FLOATS(NB_DIMS(1, 2), 1, 2));
    assert_runs("build models/affine.onnx --shapes 1x2 --samples samples --self-test -o e", NULL);
    static char bytes[4096];
    size_t size = read_file("e", bytes, sizeof bytes);
    assert_non_null(memmem(bytes, size, (float[]){1, 2}, 2 * sizeof(float)));
    assert_misused("build models/image.onnx --input x.npy -o e", "--self-test");
}

static void the_sample_does_not_change_the_engine(void **state) {
    (void)state;
    save("size.npy", ARRAY(NB_INT64, int64_t, NB_DIMS(2), 3, 2));
    assert_refuses("build models/reshape.onnx --self-test --input size=size.npy -o e",
                   "decide a shape");
    save("x.npy", FLOATS(NB_DIMS(3, 2), 1, 2, 3, 4, 5, 6));
#define PROFILES                                                                                   \
    "models/affine.onnx --min-shapes 1x2 --max-shapes 2x2 --for-profile 1 --min-shapes 3x2 "       \
    "--max-shapes 4x2 --input x.npy"
    assert_runs("run " PROFILES, "1 2 3 4 5 6");
    assert_runs("build " PROFILES " --self-test -o e", NULL);
    assert_runs("verify e", "PASS");
    assert_refuses("run e --use-profile 0 --input x.npy", "choose another profile");
    assert_runs("run e --use-profile 1", "[8]"); /* opt is max, and not the sample's shape */
    assert_runs("build models/affine.onnx --self-test --input x.npy -o e", NULL);
    assert_runs("run e", "[6]");
    assert_runs("--onnx=models/affine.onnx --self-test --input=x.npy --saveEngine=e --buildOnly",
                NULL);
    static char bytes[4096];
    assert_non_null(memmem(bytes, read_file("e", bytes, sizeof bytes), (float[]){4, 5, 6}, 12));
}

static void an_engine_can_go_to_standard_output(void **state) {
    (void)state;
    assert_int_equal(mkdir("samples", 0777), 0);
    save("samples/a.npy", FLOATS(NB_DIMS(1, 2), 1, 2));
    assert_runs("build models/affine.onnx --shapes 1x2 --samples samples -o /dev/stdout", NULL);
    assert_memory_equal(output, "\x89NBENG", 6);
    assert_holds(errors, "Built /dev/stdout");
}

int main(int argc, char **argv) {
    use_command(argc, argv);
    const struct CMUnitTest tests[] = {
        COMMAND_TEST(refit_takes_arrays_and_lists_names),
        COMMAND_TEST(metadata_is_set_shown_and_changed),
        COMMAND_TEST(refit_refuses_by_name),
        COMMAND_TEST(an_engine_from_no_gpu_is_qualified_and_tuned_on_one),
        COMMAND_TEST(a_self_test_takes_any_kind_of_input),
        COMMAND_TEST(the_sample_does_not_change_the_engine),
        COMMAND_TEST(an_engine_can_go_to_standard_output)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
