/* bench, verify, inspect and devices. */
#include "command.h"
#include <sys/stat.h>

static double number(const cJSON *json, const char *key) {
    assert_true(cJSON_IsNumber(cJSON_GetObjectItem(json, key)));
    return cJSON_GetNumberValue(cJSON_GetObjectItem(json, key));
}

static void assert_figures(const char *target, double iterations, double seconds) {
    static const char *const rising[] = {"min_ms", "median_ms", "p90_ms",
                                         "p95_ms", "p99_ms",    "max_ms"};
    cJSON *report = output_as_json();
    assert_string_equal(cJSON_GetStringValue(cJSON_GetObjectItem(report, "target")), target);
    assert_true(number(report, "median_ms") > 0);
    for (size_t i = 1; i < COUNT_OF(rising); i++)
        assert_true(number(report, rising[i - 1]) <= number(report, rising[i]));
    assert_true(number(report, "iterations") >= iterations && number(report, "seconds") >= seconds);
    assert_int_equal(cJSON_HasObjectItem(report, "enqueue_ms"), strcmp(target, "cuda") == 0);
    cJSON_Delete(report);
}

static void bench_runs_as_long_and_as_often_as_asked(void **state) {
    (void)state;
    assert_runs(
        "bench models/pair.onnx --shapes a:3x2 --json --warm-up 0 --duration 0 --iterations 3000",
        "[3,2]");
    assert_figures("cpu", 3000, 0);
    assert_runs("bench models/image.onnx --json --warm-up 0.01 --duration 0.1", NULL);
    assert_figures("cpu", 10, 0.1);
    assert_runs("bench models/image.onnx --warm-up 0 --duration 0 --iterations 0", "median");
}

static void bench_times_a_gpu_with_events(void **state) {
    (void)state;
    use_emulated_gpu();
    assert_runs("bench models/pair.onnx --shapes a:3x2 --device 1 --json --warm-up 0 --duration 0 "
                "--iterations 20",
                NULL);
    assert_figures("cuda", 20, 0);
    assert_holds(output, "\"iterations\":\t20,");
    assert_runs("bench models/pair.onnx --shapes a:3x2 --warm-up 0 --duration 0 --profile",
                "GFLOP/s");
    assert_runs("bench models/pair.onnx --shapes a:0x2 --warm-up 0 --duration 0", "Enqueue");
    assert_runs("devices --target cuda", "compute capability");
}

static void bench_profiles_the_steps(void **state) {
    (void)state;
    struct stat trace;
    assert_runs("bench models/image.onnx --warm-up 0 --duration 0 --profile", "GFLOP/s");
    assert_runs("bench models/image.onnx --warm-up 0 --duration 0 --trace t.json --json",
                "step_times");
    assert_true(stat("t.json", &trace) == 0 && trace.st_size > 100);
    assert_refuses("bench models/image.onnx --warm-up 0 --duration 0 --trace none/t.json",
                   "cannot write");
}

static void a_damaged_timing_cache_is_reported_and_left_alone(void **state) {
    (void)state;
    struct stat cache;
    const char *build = "build models/image.onnx -o e.engine --target cpu --timing-cache c.json";
    for (int round = 0; round < 2; round++) {
        assert_runs(build, "Built");
        assert_string_equal(errors, "");
    }
    assert_int_equal(truncate("c.json", 9), 0);
    assert_runs(build, "Built");
    assert_non_null(strstr(errors, "c.json: it is damaged"));
    assert_true(stat("c.json", &cache) == 0 && cache.st_size == 9);
}

static void make_case(const char *folder, const nb_array *expected) {
    assert_int_equal(mkdir(folder, 0777) || chdir(folder) || mkdir("test_data_set_0", 0777) ||
                         symlink("../../models/rankless.onnx", "model.onnx"),
                     0);
    save("test_data_set_0/input_0.pb", FLOATS(NB_DIMS(2), 1, 2));
    if (expected)
        save("test_data_set_0/output_0.pb", expected);
    assert_int_equal(chdir("../.."), 0);
}

static void verify_reports_every_case(void **state) {
    (void)state;
    assert_int_equal(mkdir("all", 0777), 0);
    assert_refuses("verify all", "no model.onnx");
    make_case("all/right", FLOATS(NB_DIMS(2), -1, -2));
    make_case("all/off", FLOATS(NB_DIMS(2), -1, -2.02F));
    make_case("all/shape", FLOATS(NB_DIMS(2, 1), -1, -2));
    make_case("all/type", ARRAY(NB_INT32, int32_t, NB_DIMS(2), -1, -2));
    make_case("all/bare", NULL);
    assert_runs("verify all/right", "PASS all/right\n1 of 1 passed");
    assert_runs("verify all/right all/off --tolerance 0.01", "2 of 2 passed");
    assert_refuses("verify all", "4 cases failed");
    assert_holds(output, "FAIL all/off: test_data_set_0: output \"y\": 1 of 2 values differ");
    assert_holds(output, "element 1 is -2, but -2.02 was expected");
    assert_holds(output, "[2], but [2,1] was expected");
    assert_holds(output, "float32, but int32 was expected");
    assert_holds(output, "0 outputs, but the model gives 1");
    assert_int_equal(remove("all/right/test_data_set_0/input_0.pb"), 0);
    assert_refuses("verify all/right", "1 case failed");
}

static void inspect_shows_layers_or_steps(void **state) {
    (void)state;
    assert_runs("inspect digits/model.onnx --layer-precisions '/0/*:fp32'",
                "image: float32 [batch,1,8,8]");
    assert_holds(output, "pinned to fp32");
    assert_string_equal(errors, "");
    assert_runs("inspect digits/model.onnx --shapes image:3x1x8x8",
                "probabilities: float32 [3,10]");
    assert_runs("build digits/model.onnx -o e --fp16 --min-shapes 1x1x8x8 --opt-shapes 2x1x8x8 "
                "--max-shapes 4x1x8x8",
                NULL);
    assert_runs("inspect e", "image: [1,1,8,8] to [4,1,8,8], tuned for [2,1,8,8]");
    assert_holds(output, "Engine for cpu, fp16");
    assert_holds(output, "/0/Conv, /2/Relu");
    assert_holds(output, "tactic ");
    assert_runs("inspect e --json", "arena_bytes");
    cJSON_Delete(output_as_json());
    assert_runs("inspect e --dot", "profile0_step0 -> profile0_step1");
    assert_holds(output, "profile 0: cpu, fp16");
    assert_holds(output, ">float16 [batch,");
    assert_runs("inspect digits/model.onnx --dot --fp16", "<B>convolution: Conv</B>");
    assert_holds(errors, "--fp16 is ignored without --plan");
    assert_holds(output, ">constant float32 [");
    assert_null(strstr(output, "<B>constant"));
    assert_runs("inspect models/image.onnx --plan --no-tf32 --json", "\"fp32\"");
    assert_runs("inspect digits/model.onnx --plan --shapes 1x1x8x8", "Engine for cpu, fp32");
}

static void steps_show_the_networks_own_layers_and_shapes(void **state) {
    (void)state;
    assert_runs("inspect builder/overflow/model.onnx --plan --shapes 4x32 --fp16",
                "relu -> float16 [4,64]");
    assert_holds(output, "from    block0.gate, block0.relu\n");
    assert_null(strstr(output, ".w,"));
}

static void names_cannot_break_the_output(void **state) {
    (void)state;
    assert_runs("inspect models/names.onnx", "line\\x0abreak\\x1b[2J");
    assert_holds(output, "é \"a\",b=c");
    assert_runs("inspect models/names.onnx --dot", "<B>é &#34;a&#34;,b=c</B>");
    assert_holds(output, "back\\\\slash");
    assert_runs("inspect models/names.onnx --plan --shapes \"'é \\\"a\\\",b=c':3\" --dot",
                "line\\\\x0abreak");

    char bytes[1024];
    size_t size = read_file("models/names.onnx", bytes, sizeof bytes);
    *(char *)memmem(bytes, size, "break", 5) = '\xFF';
    write_file("latin.onnx", bytes, size);
    assert_runs("inspect latin.onnx", "\uFFFDreak");
    assert_runs("inspect latin.onnx --json", "\uFFFDreak");
    cJSON_Delete(output_as_json());
}

static void devices_come_as_json_too(void **state) {
    (void)state;
    assert_runs("devices --json --target cpu", NULL);
    cJSON *report = output_as_json(), *targets = cJSON_GetObjectItem(report, "targets");
    assert_int_equal(cJSON_GetArraySize(targets), 1);
    assert_true(number(cJSON_GetObjectItem(targets->child, "devices")->child, "processors") >= 1);
    cJSON_Delete(report);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        COMMAND_TEST(bench_runs_as_long_and_as_often_as_asked),
        COMMAND_TEST(bench_times_a_gpu_with_events),
        COMMAND_TEST(bench_profiles_the_steps),
        COMMAND_TEST(a_damaged_timing_cache_is_reported_and_left_alone),
        COMMAND_TEST(verify_reports_every_case),
        COMMAND_TEST(inspect_shows_layers_or_steps),
        COMMAND_TEST(steps_show_the_networks_own_layers_and_shapes),
        COMMAND_TEST(names_cannot_break_the_output),
        COMMAND_TEST(devices_come_as_json_too),
    };
    use_command(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
