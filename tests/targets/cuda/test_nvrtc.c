/* test_cuda_nvrtc FOLDER
 *
 * The real NVRTC compiles the kernel texts that the emulated tests left in the folder, and those
 * that only a Hopper is given. */
#include "base/file.h"
#include "engine/engine.h"
#include "support/networks.h"
#include "targets/cuda/kernel.h"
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
    assert_ok(nb_file_map(path, &file));
    source s = {memcpy(test_memory(strlen(path) + 1), path, strlen(path)),
                memcpy(test_memory(file->size + 1), file->data, file->size)};
    nb_blob_release(file);
    return s;
}

static bool needs_ampere(const char *text) {
    const char *rest = strstr(text, nb_source_intrinsics);
    require(rest);
    return strstr(rest + strlen(nb_source_intrinsics), "multiply_tiles") != NULL;
}

/* Files are named by hash, so every `stride`th one is a fair sample. */
static void check_generated(const char *architecture, size_t stride, bool has_matrix_units) {
    nb_label pattern = {""};
    nb_label_append(&pattern, "%s/*.cu", folder);
    glob_t found;
    if (glob(pattern.text, 0, NULL, &found) != 0)
        fail_msg("nothing matches %s; run the emulated tests first", pattern.text);
    source *sources = test_memory(found.gl_pathc * sizeof *sources);
    size_t count = 0, seen[2] = {0};
    for (size_t i = 0; i < found.gl_pathc; i++) {
        source s = read_source(found.gl_pathv[i]);
        bool uses_matrix_units = needs_ampere(s.text);
        if (seen[uses_matrix_units]++ % stride == 0 && (has_matrix_units || !uses_matrix_units))
            sources[count++] = s;
    }
    globfree(&found);
    assert_all_compile(sources, count, architecture);
}

static void every_kernel_compiles_for_hopper(void **state) {
    (void)state;
    check_generated("-arch=sm_90a", 1, true);
}

static void a_sample_compiles_for_turing_and_ampere(void **state) {
    (void)state;
    check_generated("-arch=sm_75", 37, false);
    check_generated("-arch=sm_80", 41, true);
}

static void a_sample_compiles_for_blackwell(void **state) {
    (void)state;
    if (CUDART_VERSION < 12080) {
        print_message("NVRTC knows sm_120 from version 12.8\n");
        skip();
    }
    check_generated("-arch=sm_120", 43, true);
}

static void wide_convolution(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT16, NB_DIMS(1, 128, 6, 6));
    expect(relu(convolve(x, 128, NB_DIMS(3, 3), true, (nb_convolution_options){0})));
}

/* With no GPU the target plans for a Hopper, whose warpgroups and clusters are not emulated. */
static void the_tactics_of_hopper_compile(void **state) {
    (void)state;
    test_target = NB_TARGET_CUDA;
    nb_engine *engine = build(&(subject){.model = wide_convolution});
    const nb_plan *plan = engine->plans.items[0];
    nb_cuda_device *device = (nb_cuda_device *)engine->device;
    nb_specs specs = {0};
    nb_problem problem = {plan->steps.items, &plan->opt, SIZE_MAX, 1};
    while (problem.step->kind != NB_STEP_CONV)
        problem.step++;
    assert_ok(nb_gemm_family.propose(device, &problem, &specs));
    assert_true(specs.count > 0);
    for (size_t i = 0; i < specs.count; i++) {
        nb_tactic *tactic = NULL;
        assert_ok(nb_gemm_family.make(device, &problem, specs.items[i].text, &tactic));
        nb_tactic_destroy(tactic);
    }
    nb_free(specs.items);
    source *sources = test_memory(device->kernels.count * sizeof *sources);
    for (size_t i = 0; i < device->kernels.count; i++)
        sources[i] = (source){device->kernels.items[i]->name, device->kernels.items[i]->text};
    assert_all_compile(sources, device->kernels.count, "-arch=sm_90a");
}

int main(int argc, char **argv) {
    if (argc != 2)
        return 2;
    folder = argv[1];
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    if (nb_open_nvrtc() != NB_OK) {
        printf("skipped: %s\n", nb_last_error());
        return EXIT_SKIPPED;
    }
    const struct CMUnitTest tests[] = {
        TEST(the_tactics_of_hopper_compile), TEST(a_sample_compiles_for_turing_and_ampere),
        TEST(a_sample_compiles_for_blackwell), TEST(every_kernel_compiles_for_hopper)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
