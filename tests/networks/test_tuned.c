/* test_tuned_networks FOLDER fp16|int8|fp8
 *
 * Imports a model, tunes it for the emulated Hopper card, saves and loads it, and runs it on a
 * stream of the caller's. Emulated times say nothing of a GPU's, so each test tilts them towards
 * the tactics that it wants to see inside a network, and then counts what really ran. */
#include "base/text.h"
#include "targets/cuda/tuning.h"
#include <math.h>

enum { DATA_SETS = 2 };

static const char *folder;
static nb_type codes;

static nb_label path_of(const char *file) {
    nb_label path = {""};
    nb_label_append(&path, "%s/%s", folder, file);
    return path;
}

static void release_network(void *network) {
    nb_network_destroy(network);
}

static void release_array(void *array) {
    nb_array_release(array);
}

static nb_array *load_tensor(int set, const char *kind, int index) {
    nb_label file = {""};
    nb_label_append(&file, "test_data_set_%d/%s_%d.pb", set, kind, index);
    nb_array *array = test_memory(sizeof *array);
    assert_ok(nb_array_load(path_of(file.text).text, array));
    test_defer(release_array, array);
    return array;
}

static nb_engine *tune(const char *excluded) {
    evaluation definition = {0};
    nb_profile *profile = NULL;
    assert_ok(nb_network_create(&definition.network));
    test_defer(release_network, definition.network);
    assert_ok(nb_network_import_onnx(definition.network, path_of("model.onnx").text, NULL));
    nb_builder *builder = make_builder(&(subject){.precision = NB_PRECISION_FP16, .level = 3});
    nb_dims usual = load_tensor(0, "input", 0)->shape, least = load_tensor(1, "input", 0)->shape;
    assert_ok(nb_builder_add_profile(builder, &profile));
    assert_ok(nb_profile_set_shape(profile, nb_network_input_name(definition.network, 0), least,
                                   usual, usual));
    assert_ok(nb_builder_exclude_tactics(builder, excluded));
    if (codes) {
        assert_ok(nb_builder_set_sample_folder(builder, folder, NULL));
        assert_ok(nb_builder_set_quantization(builder, codes, NULL));
    }
    nb_engine *engine = build_with(builder, &definition);
    assert_int_equal(count_messages("is not used"), 0);
    return reload(engine);
}

/* The norm of the difference from ONNX Runtime's float32 output, over the norm of that. */
static double error_on(nb_engine *engine, int set) {
    nb_context *context = make_context(engine);
    bool on_device = nb_engine_target(engine) == NB_TARGET_CUDA;
    for (int i = 0; i < nb_engine_io_count(engine) - 1; i++) {
        nb_io_info io;
        const nb_array *given = load_tensor(set, "input", i);
        assert_ok(nb_engine_get_io_info(engine, i, &io));
        assert_ok(nb_context_set_input_shape(context, io.name, given->shape));
        assert_ok(nb_context_set_tensor_address(
            context, io.name, buffer_create(on_device, given->data, nb_array_size(given)).address));
    }
    const nb_array *expected = load_tensor(set, "output", 0);
    buffer output = buffer_create(on_device, NULL, nb_array_size(expected));
    nb_stream stream = on_device ? make_stream() : NULL;
    assert_ok(nb_context_set_tensor_address(context, "output", output.address));
    assert_ok(nb_context_execute_async(context, stream));
    wait_for(stream);
    const float *got = buffer_read(output), *wanted = expected->data;
    double squares[2] = {0};
    for (size_t i = 0; i < output.size / sizeof *got; i++) {
        squares[0] += pow(got[i] - wanted[i], 2);
        squares[1] += pow(wanted[i], 2);
    }
    return sqrt(squares[0] / squares[1]);
}

/* Rounding to codes has an error of its own, which the same engine shows on the CPU. */
static void check(nb_engine *engine) {
    nb_engine *on_cpu = NULL;
    const char *path = temporary_path();
    assert_ok(nb_engine_save(engine, path));
    assert_ok(nb_engine_load(path, &(nb_load_options){.target = NB_TARGET_CPU}, &on_cpu));
    keep_engine(on_cpu);
    for (int set = DATA_SETS - 1; set >= 0; set--) {
        double error = error_on(engine, set), own = error_on(on_cpu, set);
        print_message("data set %d: relative error %.2g, and %.2g on the CPU\n", set, error, own);
        assert_true(error < (codes ? fmin(1.5 * own, 0.15) : 4e-3));
    }
}

/* Whether a gemm's text multiplies the type under test. */
static bool has_the_type(const char *text) {
    return strstr(text, !codes             ? "#define X_TYPE Half\n"
                        : codes == NB_INT8 ? "#define X_TYPE signed char\n"
                                           : "#define X_TYPE Float8\n");
}

static bool uses_wgmma(const char *text) {
    return strstr(text, "#define WARPGROUPS 1\n") && has_the_type(text);
}

static bool splits(const char *text) {
    return strstr(text, "#define CLUSTERED 1\n") && has_the_type(text);
}

static emulator_alteration favour_hopper(const char *text) {
    int slowness = kernel_is(text, "region") ? 8 : 3 - uses_wgmma(text) - 2 * splits(text);
    return (emulator_alteration){.milliseconds = slowness * LONG_TIME};
}

static int wgmma_launches, split_launches;

static emulator_alteration count_launches(const char *text) {
    wgmma_launches += uses_wgmma(text) && !emulator_is_capturing();
    split_launches += splits(text) && !emulator_is_capturing();
    return (emulator_alteration){0};
}

static void wgmma_and_split_sums_run_inside_it(void **state) {
    (void)state;
    emulator_alter_kernels(favour_hopper);
    nb_engine *engine = tune("cudnn,cublaslt,fused_gemm,bottleneck,widened");
    emulator_alter_kernels(count_launches);
    check(engine);
    print_message("%d launches with wgmma, %d with a split\n", wgmma_launches, split_launches);
    assert_true(wgmma_launches > 0);
    /* Only these have a product that is deep enough for a split to be offered. */
    assert_true(split_launches > 0 ||
                !(strstr(folder, "bert") || (!codes && strstr(folder, "resnet50"))));
}

static emulator_alteration favour_vendors(const char *text) {
    return (emulator_alteration){.milliseconds = kernel_is(text, "region") ? 0 : LONG_TIME};
}

static void the_vendors_libraries_run_inside_it(void **state) {
    (void)state;
    emulator_alter_kernels(favour_vendors);
    nb_engine *engine = tune("widened");
    emulator_counts before = emulator_get_counts();
    check(engine);
    emulator_counts after = emulator_get_counts();
    int64_t matmuls =
        after.library_calls[EMULATOR_CUBLASLT] - before.library_calls[EMULATOR_CUBLASLT];
    int64_t convolutions =
        after.library_calls[EMULATOR_CUDNN] - before.library_calls[EMULATOR_CUDNN];
    print_message("%d calls of cuBLASLt, %d of cuDNN\n", (int)matmuls, (int)convolutions);
    assert_true(matmuls > 0);
    /* BERT has no convolution, MobileNetV2 none that cuDNN is offered, and cuDNN gets no codes. */
    assert_true(convolutions > 0 || codes || !strstr(folder, "resnet50"));
    int coded = 0;
    for (const cJSON *step = member(describe_plan(engine), "steps")->child; step; step = step->next)
        coded += strstr(member(step, "tactics")->child->valuestring, "cublaslt") &&
                 strstr(member(step, "operation")->valuestring,
                        codes == NB_INT8 ? " int8[" : " float8e4m3fn[");
    assert_int_equal(coded > 0, codes != 0);
    assert_int_equal(count_messages("is not used at these shapes"), 0);
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    folder = argv[1];
    codes = !strcmp(argv[2], "int8")  ? NB_INT8
            : !strcmp(argv[2], "fp8") ? NB_FLOAT8_E4M3FN
                                      : NB_TYPE_NONE;
    test_target = NB_TARGET_CUDA;
    emulator_pose_as(NULL, 90);
    const struct CMUnitTest tests[] = {TEST(wgmma_and_split_sums_run_inside_it),
                                       TEST(the_vendors_libraries_run_inside_it)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
