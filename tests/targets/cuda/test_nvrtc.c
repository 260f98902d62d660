/* test_cuda_nvrtc FOLDER [all]
 *
 * The real NVRTC compiles the kernel texts that the emulated tests left in the folder, and those
 * that only a Hopper is given: a sample for each architecture, or with `all` every one for Hopper.
 */
#include "base/file.h"
#include "engine/engine.h"
#include "support/description.h"
#include "support/networks.h"
#include "targets/cuda/codegen/kernel.h"
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct source {
    const char *name, *text;
} source;

static const char *folder;

static bool compiles(source s, const char *architecture) {
    const char *options[] = {architecture, "-std=c++17", "-w"};
    nvrtcProgram program = NULL;
    size_t size = 0;
    if (nb_nvrtc.CreateProgram(&program, s.text, s.name, 0, NULL, NULL) != NVRTC_SUCCESS)
        return false;
    bool compiled = nb_nvrtc.CompileProgram(program, COUNT_OF(options), options) == NVRTC_SUCCESS &&
                    nb_nvrtc.GetCUBINSize(program, &size) == NVRTC_SUCCESS && size > 0;
    if (!compiled && nb_nvrtc.GetProgramLogSize(program, &size) == NVRTC_SUCCESS) {
        char *log = malloc(size);
        if (log && nb_nvrtc.GetProgramLog(program, log) == NVRTC_SUCCESS)
            (void)fprintf(stderr, "%s, %s:\n%.2000s\n", s.name, architecture, log);
        free(log);
    }
    nb_nvrtc.DestroyProgram(&program);
    return compiled;
}

static void assert_all_compile(const source *sources, size_t count, const char *architecture) {
    int failures = 0;
#pragma omp parallel for schedule(dynamic) reduction(+ : failures)
    for (size_t i = 0; i < count; i++)
        failures += !compiles(sources[i], architecture);
    print_message("%zu kernels with %s\n", count, architecture);
    assert_true(count > 0);
    assert_int_equal(failures, 0);
}

static source read_source(const char *path) {
    nb_blob *file = NULL;
    assert_ok(nb_file_read(path, NB_KEEP_IN_MEMORY, &file));
    source s = {memcpy(test_memory(strlen(path) + 1), path, strlen(path)),
                memcpy(test_memory(file->size + 1), file->data, file->size)};
    nb_blob_release(file);
    return s;
}

/* The least compute capability that is given this kernel. */
static int least_capability(const char *text) {
    const char *rest = strstr(text, nb_source_intrinsics);
    require(rest);
    rest += strlen(nb_source_intrinsics);
    if (strstr(rest, "asm volatile")) /* Hopper's own instructions, which no later card is given */
        return 90;
    if (!strstr(rest, "multiply_tiles")) /* Turing's products have tests of their own */
        return 75;
    return strstr(text, "#define X_TYPE Float8") ? 89 : 80;
}

/* Files are named by hash, so every `stride`th one is a fair sample. */
static void check_generated(const char *architecture, size_t stride, int capability) {
    nb_label pattern = {""};
    nb_label_append(&pattern, "%s/*.cu", folder);
    glob_t found;
    if (glob(pattern.text, 0, NULL, &found) != 0)
        fail_msg("nothing matches %s; run the emulated tests first", pattern.text);
    source *sources = test_memory(found.gl_pathc * sizeof *sources);
    size_t count = 0, seen[91] = {0};
    for (size_t i = 0; i < found.gl_pathc; i++) {
        source s = read_source(found.gl_pathv[i]);
        int least = least_capability(s.text);
        if (seen[least]++ % stride == 0 && least <= capability && (least < 90 || capability == 90))
            sources[count++] = s;
    }
    globfree(&found);
    assert_all_compile(sources, count, architecture);
}

static void every_kernel_compiles_for_hopper(void **state) {
    (void)state;
    check_generated("-arch=sm_90a", 1, 90);
}

static void a_sample_compiles_for_hopper(void **state) {
    (void)state;
    check_generated("-arch=sm_90a", 11, 90);
}

static void a_sample_compiles_for_turing_ampere_and_ada(void **state) {
    (void)state;
    check_generated("-arch=sm_75", 37, 75);
    check_generated("-arch=sm_80", 41, 80);
    check_generated("-arch=sm_89", 101, 89);
}

static void a_sample_compiles_for_blackwell(void **state) {
    (void)state;
    if (CUDART_VERSION < 12080) {
        print_message("NVRTC knows sm_120 from version 12.8\n");
        skip();
    }
    check_generated("-arch=sm_120", 43, 120);
}

static tensor *as_values(tensor *x) {
    if (x->type == NB_FLOAT16)
        return x;
    nb_tensor *zero_point =
        x->type == NB_INT8 && x->dims.d[0] == 1 ? scalar(NB_INT8, 5)->handle : NULL;
    return result_of(nb_network_add_dequantize(network(), x->handle,
                                               scalar(NB_FLOAT16, 0.5)->handle, zero_point, NULL),
                     NB_FLOAT16, x->dims);
}

static void wide_convolution(const void *parameter) {
    nb_type type = *(const nb_type *)parameter;
    tensor *x = as_values(input(type, NB_DIMS(1, 128, 6, 6)));
    tensor *w = as_values(weights(type, NB_DIMS(128, 128, 3, 3), -1, 1));
    expect(relu(
        convolution(x, w, weights(NB_FLOAT16, NB_DIMS(128), -1, 1), (nb_convolution_options){0})));
}

static void assert_its_kernels_compile(const nb_cuda_device *device, const char *architecture) {
    source *sources = test_memory(device->kernels.count * sizeof *sources);
    for (size_t i = 0; i < device->kernels.count; i++)
        sources[i] = (source){device->kernels.items[i]->name, device->kernels.items[i]->text};
    assert_all_compile(sources, device->kernels.count, architecture);
}

/* With no GPU the target plans for a Hopper, whose warpgroups and clusters are not emulated. */
static void check_tactics_of_hopper(nb_type type) {
    test_target = NB_TARGET_CUDA;
    nb_engine *engine = build(&(subject){.model = wide_convolution, .parameter = &type});
    const nb_plan *plan = engine->plans.items[0];
    nb_cuda_device *device = (nb_cuda_device *)engine->device;
    nb_specs specs = {0};
    nb_problem problem = {plan->steps.items, &plan->opt, SIZE_MAX, 3, &plan->largest};
    while (problem.step->kind != NB_STEP_CONV)
        problem.step++;
    assert_ok(nb_gemm_family.propose(device, &problem, &specs));
    assert_int_equal(problem.step->x.type, type);
    bool seen[2] = {false};
    for (size_t i = 0; i < specs.count; i++) {
        bool *has_kind = &seen[nb_spec_number(specs.items[i].text, "wgmma", 0)];
        nb_tactic *tactic = NULL;
        if (*has_kind)
            continue;
        *has_kind = true;
        assert_ok(nb_gemm_family.make(device, &problem, specs.items[i].text, &tactic));
        nb_tactic_destroy(tactic);
    }
    nb_free(specs.items);
    assert_true(seen[1]);
    assert_its_kernels_compile(device, "-arch=sm_90a");
}

static void the_tactics_of_hopper_compile(void **state) {
    (void)state;
    check_tactics_of_hopper(NB_FLOAT16);
    check_tactics_of_hopper(NB_INT8);
    check_tactics_of_hopper(NB_FLOAT8_E4M3FN);
}

/* The emulator has its own multiply_tiles, so only this shows that ptxas takes Turing's. */
static void the_products_of_turing_compile(void **state) {
    (void)state;
    static const nb_type types[] = {NB_FLOAT16, NB_INT8};
    test_target = NB_TARGET_CUDA;
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        const subject s = {.model = wide_convolution, .parameter = &types[i]};
        nb_builder *builder = make_builder(&s);
        assert_ok(nb_builder_set_compute_capability(builder, 75));
        assert_ok(nb_builder_exclude_tactics(builder, "cudnn,cublaslt"));
        nb_engine *engine = build_with(builder, evaluate(s.model, s.parameter, s.opt));
        assert_int_equal(count_steps(engine, i ? "conv int8" : "conv float16"), 1);
        assert_int_equal(count_steps(engine, "gemm rows"), 1);
        assert_its_kernels_compile((const nb_cuda_device *)engine->device, "-arch=sm_75");
    }
}

static void inverted_bottleneck(const void *unused) {
    (void)unused;
    const nb_convolution_options pointwise = {0}, depthwise = {.groups = 32};
    tensor *x = input(NB_FLOAT32, NB_DIMS(1, 8, 6, 6));
    store_as(NB_FLOAT16, NB_LAYOUT_CHANNELS_LAST);
    x = relu(convolve(x, 32, NB_DIMS(1, 1), true, pointwise));
    x = relu(convolve(x, 32, NB_DIMS(3, 3), true, depthwise));
    expect(convolve(x, 8, NB_DIMS(1, 1), true, pointwise));
}

/* Likewise for Turing's copy_async, which `gemm` does not use. */
static void the_copies_of_turing_compile(void **state) {
    (void)state;
    test_target = NB_TARGET_CUDA;
    const subject s = {.model = inverted_bottleneck, .precision = NB_PRECISION_FP16};
    nb_builder *builder = make_builder(&s);
    assert_ok(nb_builder_set_compute_capability(builder, 75));
    assert_ok(nb_builder_exclude_tactics(builder, "cudnn,cublaslt,gemm,fused_gemm"));
    assert_ok(nb_builder_assume_fusions(builder, true));
    nb_engine *engine = build_with(builder, evaluate(s.model, s.parameter, s.opt));
    assert_int_equal(count_steps(engine, "bottleneck threads"), 1);
    assert_its_kernels_compile((const nb_cuda_device *)engine->device, "-arch=sm_75");
}

int main(int argc, char **argv) {
    if (argc != 2 && argc != 3)
        return 2;
    folder = argv[1];
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    if (nb_open_nvrtc() != NB_OK) {
        printf("skipped: %s\n", nb_last_error());
        return EXIT_SKIPPED;
    }
    const struct CMUnitTest tests[] = {
        TEST(the_tactics_of_hopper_compile),   TEST(the_products_of_turing_compile),
        TEST(the_copies_of_turing_compile),    TEST(a_sample_compiles_for_turing_ampere_and_ada),
        TEST(a_sample_compiles_for_blackwell), TEST(a_sample_compiles_for_hopper)};
    const struct CMUnitTest all[] = {TEST(every_kernel_compiles_for_hopper)};
    return argc == 3 ? cmocka_run_group_tests(all, NULL, NULL)
                     : cmocka_run_group_tests(tests, NULL, NULL);
}
