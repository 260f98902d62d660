/* Times a ResNet or a MobileNet at batch 1. imagenet.h defines them layer by layer.
 *
 *     imagenet_benchmark [--model resnet18] [--target cuda|cpu] [--precision tf32] [--level 3]
 *                        [--iterations 100] [--repeats 5] [--size 224]
 *
 * The weights are random, which makes no difference to the time. The logits are checked against the
 * same network in float64, which shares no convolution or matmul kernel with the one timed. */
#include "imagenet.h"
#include "options.h"
#include "timing.h"
#include <math.h>

enum { MOST_REPEATS = 1000 };

static const char *const model_names[] = {"resnet18", "resnet34", "resnet50", "mobilenet_v1",
                                          "mobilenet_v2"};
static nb_tensor *(*const models[])(const model *, nb_tensor *) = {resnet18, resnet34, resnet50,
                                                                   mobilenet_v1, mobilenet_v2};
static const char *const targets[] = {[NB_TARGET_CPU] = "cpu", [NB_TARGET_CUDA] = "cuda"};
static const char *const precisions[] = {[NB_PRECISION_FP32] = "fp32", "tf32", "fp16", "bf16"};
static const double tolerances[] = {[NB_PRECISION_FP32] = 1e-3, 3e-2, 2e-2, 1e-1};

static int chosen, target = NB_TARGET_DEFAULT, precision = NB_PRECISION_TF32, level = 3;
static int iterations = 100, repeats = 5, size = 224;

static const command_line usage = {
    .options = {{"model", "the network", &chosen, 0, 4, model_names},
                {"target", "by default the GPU, if any", &target, 1, 2, targets},
                {"precision", "the builder's", &precision, 1, 4, precisions},
                {"level", "of optimization", &level, 0, 5, NULL},
                {"iterations", "runs in each repeat", &iterations, 1, 1000000, NULL},
                {"repeats", "each gives a mean time", &repeats, 1, MOST_REPEATS, NULL},
                {"size", "the image's side", &size, 1, 4096, NULL}}};

typedef struct {
    nb_type type;
    int64_t parameters;
} generator;

/* Scaled so that activations neither die out nor blow up along the network. */
static nb_tensor *add_random(void *source, nb_network *network, const char *name, nb_dims shape) {
    generator *g = source;
    int64_t count = nb_dims_volume(shape), inputs = count / shape.d[0];
    bool is_about_one = shape.rank == 1 && (strstr(name, ".weight") || strstr(name, "_var"));
    nb_array array = random_array(shape, shape.rank == 1 ? 0.1F : sqrtf(5 / (float)inputs));
    for (int64_t i = 0; is_about_one && i < count; i++)
        ((float *)array.data)[i] += 1;
    nb_tensor *constant = nb_network_add_constant(network, NB_FLOAT32, shape, array.data);
    nb_array_release(&array);
    g->parameters += strstr(name, ".running_") ? 0 : count;
    return nb_network_add_cast(network, constant, g->type);
}

/* The image and the logits are float32, whatever the type between them. */
static nb_engine *build(generator *g, int optimization_level) {
    model m = {.add_weights = add_random, .source = g};
    srand(1); /* the same weights each time */
    CHECK(nb_network_create(&m.network));
    nb_tensor *x = nb_network_add_input(m.network, "image", NB_FLOAT32, NB_DIMS(1, 3, size, size));
    x = models[chosen](&m, nb_network_add_cast(m.network, x, g->type));
    CHECK(
        nb_network_mark_output(m.network, nb_network_add_cast(m.network, x, NB_FLOAT32), "logits"));

    nb_builder *builder;
    nb_engine *engine;
    CHECK(nb_builder_create(&builder));
    CHECK(nb_builder_set_target(builder, (nb_target)target));
    if (g->type == NB_FLOAT32)
        CHECK(nb_builder_set_precision(builder, (nb_precision)precision));
    CHECK(nb_builder_set_optimization_level(builder, optimization_level));
    CHECK(nb_builder_build(builder, m.network, &engine));
    nb_builder_destroy(builder);
    nb_network_destroy(m.network);
    return engine;
}

static int compare_times(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void benchmark(nb_array image, nb_array logits) {
    generator g = {.type = NB_FLOAT32};
    double start = host_milliseconds(), times[MOST_REPEATS];
    nb_engine *engine = build(&g, level);
    printf("%s, with %lld parameters, in %s %s: built at level %d in %.1f s\n", model_names[chosen],
           (long long)g.parameters, precisions[precision], where_it_runs(engine), level,
           (host_milliseconds() - start) / 1e3);

    timing plan = {.warm_up = 1 + iterations / 10, .runs = iterations, .repeats = repeats};
    time_engine(engine, (nb_array[]){image, logits}, plan, times);
    nb_engine_destroy(engine);
    qsort(times, repeats, sizeof *times, compare_times);
    double median = (times[(repeats - 1) / 2] + times[repeats / 2]) / 2;
    printf("%d repeats of %d iterations: %.3f ms an image at the median (%.3f to %.3f), "
           "%.1f images a second\n",
           repeats, iterations, median, times[0], times[repeats - 1], 1e3 / median);
}

static void check_logits(nb_array image, nb_array logits) {
    nb_engine *engine = build(&(generator){.type = NB_FLOAT64}, 0);
    nb_array expected = zero_array(logits.shape);
    nb_context *context;
    CHECK(nb_context_create(engine, NULL, &context));
    CHECK(nb_context_set_tensor_address(context, "image", image.data));
    CHECK(nb_context_set_tensor_address(context, "logits", expected.data));
    CHECK(nb_context_execute_host(context));
    require_close("The logits against float64", &logits, &expected, tolerances[precision]);
    nb_context_destroy(context);
    nb_array_release(&expected);
    nb_engine_destroy(engine);
}

int main(int argc, char **argv) {
    parse_command_line(argc, argv, &usage);
    if (target == NB_TARGET_CUDA)
        exit_if_no_gpu();
    nb_array image = random_array(NB_DIMS(1, 3, size, size), 2);
    nb_array logits = zero_array(NB_DIMS(1, CLASSES));
    benchmark(image, logits);
    check_logits(image, logits);
    nb_array_release(&logits);
    nb_array_release(&image);
    return 0;
}
