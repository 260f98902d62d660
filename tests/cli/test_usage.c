/* Help, wrong usage, and files that are not what a command needs. */
#include "command.h"
#include <fcntl.h>

static void help_and_version_go_to_standard_output(void **state) {
    (void)state;
    assert_runs("--version", nb_version());
    assert_runs("--help", "verify");
    assert_runs("help bench", "--duration");
    assert_runs("build -h", "--min-shapes");
    assert_null(strstr(output, "--duration"));
    assert_string_equal(errors, "");
    assert_misused("", "Usage");
    assert_string_equal(output, "");
    assert_refuses("--version >/dev/full", "standard output");
}

static void the_manual_has_every_flag(void **state) {
    (void)state;
    static const char *const commands[] = {"build",   "refit",   "run",     "bench",  "verify",
                                           "compare", "inspect", "devices", "trtexec"};
    static char page[1 << 16];
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        char text[64];
        bool is_own = strcmp(commands[i], "trtexec") != 0;
        read_file(is_own ? "digits/../../docs/command.md" : "digits/../../docs/tensorrt.md", page,
                  sizeof page);
        snprintf(text, sizeof text, "help %s", commands[i]);
        assert_runs(text, "\n  --");
        for (const char *at = output; (at = strstr(at, "\n  --")); at++) {
            snprintf(text, sizeof text, "%.*s", (int)strcspn(at + 3, " ="), at + 3);
            if (!strstr(page, text))
                fail_msg("the manual lacks %s of %s", text, commands[i]);
        }
    }
}

static void a_mistyped_word_gets_the_nearest_match(void **state) {
    (void)state;
    assert_misused("biuld", "did you mean \"build\"?");
    assert_misused("build m --minShapes=a:1", "did you mean --min-shapes?");
    assert_misused("run m --target cdua", "did you mean \"cuda\"?");
    assert_misused("build m --input-formats a:fp61", "did you mean");
    assert_misused("build m --duration 1", "not a flag of build");
    assert_refuses("run models/image.onnx --shapes pixel:1", "did you mean \"pixels\"?");
    assert_refuses("run models/image.onnx --input idz=a.npy", "did you mean \"ids\"?");
    assert_refuses("run models/image.onnx --output-formats x:fp16", "\"positive\", \"negated\"");
    assert_refuses("run models/image.onnx --layer-precisions 'head*:fp32'", "head*");
}

static void wrong_usage_is_status_2(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"build models/image.onnx", "-o FILE"},
        {"run", "MODEL|ENGINE"},
        {"run a b.npy", "follows --input"},
        {"build m.onnx e", "follows -o"},
        {"bench e --profile 1", "--use-profile N"},
        {"run m \u2013fp16", "two hyphens"},
        {"models/pair.onnx", "netbuild inspect models/pair.onnx"},
        {"run m --output-format pb", "needs --output-dir"},
        {"run m --shapes", "needs a value"},
        {"run m --output-dir --fp16", "needs a value"},
        {"run m --fp16=1", "takes no value"},
        {"run m --fp16 --bf16", "not both"},
        {"inspect m --json --dot", "not both"},
        {"run m --threads 2.5", "whole number"},
        {"run m --optimization-level 6", "from 0 to 5"},
        {"run m --for-profile 2", "from 0 to 1"},
        {"bench m --duration nan", "not a number"},
        {"run m --workspace 12Q", "not a size"},
        {"run m --shapes a:1x", "not a shape"},
        {"run m --shapes a:1,", "not a shape"},
        {"run m --shapes a:99999999999999999999", "not a shape"},
        {"run m --shapes a:-1x3", "--min-shapes"},
        {"run m --shapes a:1x1x1x1x1x1x1x1x1", "more than 8"},
        {"run m --shapes \"'a:1\"", "closing quote"},
        {"run models/pair.onnx --input a=x --input a=y", "twice"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_misused(cases[i][0], cases[i][1]);
        assert_holds(errors, "--help");
        assert_string_equal(output, "");
    }
}

static void shapes_are_read_as_people_type_them(void **state) {
    (void)state;
    static const char *const forms[] = {
        "a:3X2",         "'a: 3 x 2'", "a:3 x 2",       "a: 3 2", "a:3\u00D72",
        "'a:3*2'",       "a=3x2",      "a:3,2,b:0:3,2", "3x2",    "'a:[3, 2], b:0:(3, 2)'",
        "a:3x2, b:0:3x2"};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        char arguments[128];
        snprintf(arguments, sizeof arguments, "run --shapes %s models/pair.onnx", forms[i]);
        assert_runs(arguments, "product: float32 [3,2]");
    }
    assert_runs("run models/rankless.onnx --shapes x:", "y: float32 []");
    assert_misused("run m --shapes 'a:[3,2'", "not a shape");
    assert_misused("run m --shapes a:3-2", "not a shape");
}

static void what_is_missing_comes_with_the_flag_to_type(void **state) {
    (void)state;
    assert_refuses("build models/pair.onnx -o e", "--shapes \"a:1x2,'b:0':1x2\"");
    assert_runs("build models/pair.onnx -o e --shapes \"a:1x2,'b:0':1x2\"", "Built e");
    assert_refuses("bench digits/model.onnx", "--shapes image:1x1x8x8");
    assert_refuses("inspect models/rankless.onnx", "--shapes x:");
    assert_refuses("build models/reshape.onnx -o e", "--values size:");
    assert_refuses("build models/sum.onnx -o e", "--values");
    assert_refuses("build models/pair.onnx -o e --shapes a:1x2 --for-profile 1", "profile 1");
}

static void a_file_of_the_wrong_kind_is_named(void **state) {
    (void)state;
    write_file("empty.engine", "", 0);
    write_file("theirs", "ftrt\0\0\0\0", 8);
    assert_refuses("run absent.onnx", "absent.onnx: cannot open");
    assert_refuses("run models", "a folder");
    assert_refuses("bench empty.engine", "empty, not an engine");
    assert_refuses("inspect theirs", "TensorRT");
    assert_runs("build models/image.onnx -o misnamed.onnx", NULL);
    assert_runs("run misnamed.onnx --fp16", "positive");
    assert_holds(errors, "--fp16 is ignored");
    assert_refuses("build misnamed.onnx --fp16 -o e", "an engine already");
}

static void a_failed_build_loses_nothing(void **state) {
    (void)state;
    char bytes[1024];
    write_file("m.onnx", bytes, read_file("models/pair.onnx", bytes, sizeof bytes));
    assert_refuses("build m.onnx --shapes 1x2 -o ./m.onnx", "m.onnx exists, and is named as");
    write_file("m", bytes, read_file("m.onnx", bytes, sizeof bytes));
    assert_refuses("build m --shapes 1x2 -o ./m", "starts like one");
    assert_refuses("build m.onnx --shapes 1x2 -o m", "starts like one");
    assert_refuses("build m.onnx --shapes 1x2 -o absent/e", "absent/e: cannot write");
    assert_refuses("build m.onnx --shapes 1x2 -o .", "a folder");
    assert_runs("build m.onnx --shapes 1x2 -o e", NULL);
    assert_refuses("build m.onnx --shapes 1x3 -o e", "[batch,2], but --shapes gives [1,3]");
    assert_refuses("bench e --trace e", "the file that is being read");
    assert_refuses("run e --threads 100000", "at most");
    assert_runs("run e", "difference");
    assert_refuses("run e --output-dir m.onnx/results", "cannot create the folder");
}

static void a_result_replaces_no_other_file_of_the_command(void **state) {
    (void)state;
    const nb_array *values = FLOATS(NB_DIMS(1, 2), 1, 2);
    save("x.npy", values);
    save("x.raw", values);
    save("m.onnx.data", values);
    assert_runs("build models/affine.onnx --shapes 1x2 --refittable -o e", NULL);
    assert_refuses("build e --self-test --input x=x.raw -o x.raw", "being read");
    assert_refuses("bench e --input x.raw --trace ./x.raw", "being read");
    assert_refuses("refit e fc.bias=x.raw -o x.raw", "being read");
    assert_refuses("--loadEngine=e --loadInputs=x:x.raw --exportOutput=x.raw", "being read");
    assert_refuses("build e -o m.onnx.data", "named as a model, its weights or an array");
    assert_refuses("--loadEngine=e --exportTimes=x.npy", "named as a model");
    assert_file_is("x.npy", values);
    assert_misused("build e -o c --timing-cache ./c", "two flags write c");
    assert_misused("run models/affine.onnx --int8 --calibration-cache c --timing-cache c",
                   "two flags write c");
    assert_misused("--onnx=models/affine.onnx --saveEngine=c --timingCacheFile=./c", "two flags");
    assert_runs("build e -o misnamed.onnx", NULL);
    assert_runs("build misnamed.onnx -o misnamed.onnx", "Tuned");
}

static void only_a_terminal_gets_a_progress_bar(void **state) {
    (void)state;
    int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK);
    assert_true(terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0);
    char arguments[256], shown[4096] = "";
    snprintf(arguments, sizeof arguments, "build models/image.onnx -o e --target cpu 2>%s",
             ptsname(terminal));
    setenv("TERM", "xterm", true);
    assert_runs(arguments, "Built e");
    assert_true(read(terminal, shown, sizeof shown - 1) > 0);
    close(terminal);
    assert_holds(shown, "#] 1/1");
    assert_runs("build models/image.onnx -o e --target cpu", "Built e");
    assert_string_equal(errors, "");
}

static void with_no_gpu_the_cpu_is_used_and_named(void **state) {
    (void)state;
    assert_runs("build models/image.onnx -o e", "cpu");
    assert_holds(errors, "warning: building for the CPU");
    assert_runs("devices", "cuda: unavailable: ");
    assert_holds(output, "cpu 0: ");
    assert_refuses("devices --target cuda", "unavailable");
    assert_refuses("run models/image.onnx --target gpu", "CUDA");
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        COMMAND_TEST(help_and_version_go_to_standard_output),
        COMMAND_TEST(the_manual_has_every_flag),
        COMMAND_TEST(a_mistyped_word_gets_the_nearest_match),
        COMMAND_TEST(wrong_usage_is_status_2),
        COMMAND_TEST(shapes_are_read_as_people_type_them),
        COMMAND_TEST(what_is_missing_comes_with_the_flag_to_type),
        COMMAND_TEST(a_file_of_the_wrong_kind_is_named),
        COMMAND_TEST(a_failed_build_loses_nothing),
        COMMAND_TEST(a_result_replaces_no_other_file_of_the_command),
        COMMAND_TEST(only_a_terminal_gets_a_progress_bar),
        COMMAND_TEST(with_no_gpu_the_cpu_is_used_and_named),
    };
    use_command(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
