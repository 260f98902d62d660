/* test_cuda_offline DEVICE.json DRIVER_STUB
 *
 * Plans that are made with no GPU, and whether cuDNN has an engine for their graphs on a device
 * that is only described to it. */
#include "engine/engine.h"
#include "support/description.h"
#include "support/networks.h"
#include "support/scratch.h"
#include "targets/cuda/vendor/cudnn_graph.h"
#include <dlfcn.h>

static char device_description[4096];
static bool has_driver;

static nb_engine *plan(model function, nb_precision precision) {
    return build(&(subject){
        .model = function, .precision = precision, .min = {{1}}, .opt = {{2}}, .max = {{2}}});
}

static void a_resnet_plan_uses_the_vendors_only_for_whole_steps(void **state) {
    (void)state;
    nb_engine *engine = plan(reduced_resnet, NB_PRECISION_FP16);
    assert_int_equal(nb_engine_target(engine), NB_TARGET_CUDA);
    /* They get only products with no ReLU, for which they would need a further kernel. */
    assert_int_equal(count_steps(engine, "cudnn"), 1);
    assert_int_equal(count_steps(engine, "cublaslt"), 1);
    assert_int_equal(count_steps(engine, "gemm"), 11);
    /* Twelve convolutions, the input's layout, two poolings and the classifier. */
    assert_int_equal(number_in(member(describe_plan(engine), "totals"), "launches"), 16);
}

static void plan_random_graph(uint64_t seed) {
    subject s = random_network(seed, false);
    s.precision = seed % 2 ? NB_PRECISION_FP16 : NB_PRECISION_TF32;
    assert_true(count_steps(build(&s), "") > 0);
}

static void random_graphs_get_a_plan(void **state) {
    (void)state;
    for_each_seed(300, plan_random_graph);
}

static void skip_without_cudnn(bool compiled) {
    if (!NB_CUDNN_DESCRIBES_DEVICES) {
        print_message("cuDNN takes a described device from version 9.8\n");
        skip();
    }
    bool has_cudnn = nb_open_cublaslt() == NB_OK && nb_open_cudnn() == NB_OK;
    if (has_cudnn && (has_driver || !compiled))
        return;
    print_message("%s\n", has_cudnn ? "the toolkit has no stub of the driver" : nb_last_error());
    skip();
}

static void assert_offered(nb_cudnn_graph *graph, nb_status described, const nb_step *step,
                           nb_cudnn_wish wish) {
    nb_specs specs = {0};
    nb_status status = described == NB_OK ? nb_cudnn_propose(graph, wish, "", &specs) : described;
    nb_free(specs.items);
    nb_cudnn_graph_release(graph);
    if (status != NB_OK || specs.count == 0)
        fail_msg("cuDNN has no engine for %s: %s", nb_step_label(step).text,
                 status == NB_OK ? "it offers none" : nb_last_error());
}

static void check_convolutions(model function, nb_precision precision, const char *spec) {
    bool compiled = nb_spec_number(spec, "compiled", 0) != 0;
    nb_engine *engine = plan(function, precision);
    const nb_plan *first = engine->plans.items[0];
    int checked = 0;
    for (const nb_step *step = first->steps.items; step < first->steps.items + first->steps.count;
         step++) {
        /* A light stem that reads NCHW is for netbuild's own kernel. */
        if (step->kind != NB_STEP_CONV || nb_step_reads_planar(step) ||
            (compiled && step->attributes.transposed))
            continue;
        nb_tactic *tactic = NULL;
        nb_problem problem = {step, &first->opt, SIZE_MAX, 3, &first->largest};
        assert_ok(nb_cuda_backend.make_tactic(engine->device, &problem, spec, &tactic));
        nb_cudnn_graph graph = {.device_description = device_description};
        nb_status described = nb_cudnn_conv_graph(tactic, &first->opt, &graph);
        nb_tactic_destroy(tactic);
        assert_offered(&graph, described, step,
                       (nb_cudnn_wish){compiled, precision == NB_PRECISION_FP32, 1});
        checked++;
    }
    assert_true(checked >= 5);
}

/* Each reads the part of one buffer that the one before it wrote, and some add it too. */
static void joined_parts(const void *unused) {
    (void)unused;
    nb_convolution_options same = {.padding = NB_DIMS(1, 1)};
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 16, 6, 6)), *parts[4];
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        tensor *y = convolve(x, 16, NB_DIMS(3, 3), true, same);
        x = parts[i] = i % 2 ? add(y, x) : y;
    }
    expect(convolve(concatenation(parts, COUNT_OF(parts), 1), 16, NB_DIMS(3, 3), true, same));
}

/* A small group, a multiplier, a long window and a volume, each as it is and transposed. */
static void other_windows(const void *unused) {
    (void)unused;
    const struct {
        nb_dims x, kernel;
        int64_t groups;
    } all[] = {{NB_DIMS(N0, 32, 8, 8), NB_DIMS(32, 4, 3, 3), 8},
               {NB_DIMS(N0, 16, 8, 8), NB_DIMS(32, 1, 3, 3), 16},
               {NB_DIMS(N0, 16, 13, 13), NB_DIMS(16, 1, 13, 13), 16},
               {NB_DIMS(N0, 16, 4, 4, 4), NB_DIMS(16, 16, 3, 3, 3), 1},
               {NB_DIMS(N0, 16, 20), NB_DIMS(16, 16, 4), 1}};
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        nb_dims stride = {all[i].x.rank - 2, {2, 2, 2}};
        tensor *kernel = weights(NB_FLOAT32, all[i].kernel, -1, 1);
        tensor *y = convolution(input(NB_FLOAT32, all[i].x), kernel,
                                weights(NB_FLOAT32, NB_DIMS(all[i].kernel.d[0]), -1, 1),
                                (nb_convolution_options){.groups = all[i].groups});
        expect(deconvolution(y, kernel, NULL,
                             (nb_deconvolution_options){stride, .groups = all[i].groups}));
    }
}

static void cudnn_has_a_precompiled_engine_for_each_convolution(void **state) {
    (void)state;
    skip_without_cudnn(false);
    for (int precision = NB_PRECISION_FP32; precision <= NB_PRECISION_BF16; precision++) {
        check_convolutions(reduced_resnet, (nb_precision)precision, "cudnn compiled=0");
        check_convolutions(joined_parts, (nb_precision)precision, "cudnn compiled=0");
        check_convolutions(other_windows, (nb_precision)precision, "cudnn compiled=0");
        check_convolutions(reduced_mobilenet, (nb_precision)precision, "cudnn compiled=0");
    }
}

static void cudnn_can_compile_an_engine_for_each_convolution(void **state) {
    (void)state;
    skip_without_cudnn(true);
    check_convolutions(reduced_resnet, NB_PRECISION_FP16, "cudnn compiled=1");
    check_convolutions(reduced_resnet, NB_PRECISION_TF32, "cudnn compiled=1");
    check_convolutions(reduced_resnet, NB_PRECISION_FP16, "cudnn compiled=1 wide=1");
    check_convolutions(joined_parts, NB_PRECISION_FP16, "cudnn compiled=1");
    check_convolutions(other_windows, NB_PRECISION_FP16, "cudnn compiled=1");
}

static void packed_attention(const void *unused) {
    (void)unused;
    tensor *packed = input(NB_FLOAT16, NB_DIMS(N0, 64, 6, 64)), *parts[3];
    for (int64_t i = 0; i < 3; i++)
        parts[i] = transpose(slice(packed, 2, 2 * i, 2 * i + 2, 1), NB_DIMS(0, 2, 1, 3));
    expect(attention(parts[0], parts[1], parts[2], (attention_form){0}));
}

static void cross_attention(const void *unused) {
    (void)unused;
    tensor *q = input(NB_FLOAT16, NB_DIMS(N0, 2, 64, 40)),
           *k = input(NB_FLOAT16, NB_DIMS(N0, 2, 77, 40));
    expect(attention(q, k, k, (attention_form){0}));
}

static void cudnn_has_an_engine_for_attention(void **state) {
    (void)state;
    skip_without_cudnn(true);
    if (CUDNN_VERSION < 91400 || nb_cudnn.GetVersion() < 91400) {
        print_message("cuDNN has an attention operation from version 9.14\n");
        skip();
    }
    const model models[] = {packed_attention, cross_attention};
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        const nb_plan *first = plan(models[i], NB_PRECISION_FP16)->plans.items[0];
        const nb_step *step = first->steps.items;
        assert_int_equal(step->kind, NB_STEP_ATTENTION);
        nb_cudnn_graph graph = {.device_description = device_description};
        assert_offered(&graph, nb_cudnn_attention_graph(step, &first->opt, &graph), step,
                       (nb_cudnn_wish){.compiled = true, .count = 1});
    }
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    read_file(argv[1], device_description, sizeof device_description);
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    /* cuDNN lists the engines that it compiles only if a driver is loaded, and a stub will do. */
    has_driver = dlopen(argv[2], RTLD_NOW | RTLD_GLOBAL) != NULL;
    test_target = NB_TARGET_CUDA;
    const struct CMUnitTest tests[] = {TEST(a_resnet_plan_uses_the_vendors_only_for_whole_steps),
                                       TEST(random_graphs_get_a_plan),
                                       TEST(cudnn_has_a_precompiled_engine_for_each_convolution),
                                       TEST(cudnn_can_compile_an_engine_for_each_convolution),
                                       TEST(cudnn_has_an_engine_for_attention)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
