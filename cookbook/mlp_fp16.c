/* Builds one multilayer perceptron in FP32 and in FP16, times both, and compares their results.
 *
 *     mlp_fp16 [--batch 128] [--width 1024] [--layers 20] [--workspace 64] [--runs 100]
 *
 * Precision is the builder's setting. The network, and the caller's buffers, stay float32.
 * timing.h has the CUDA events. On the CPU, FP16 saves memory but no time. */
#include "options.h"
#include "timing.h"
#include <math.h>

static int batch = 128, width = 1024, layers = 20, workspace_mib = 64, runs = 100, level = 3;

static const command_line usage = {
    .options = {{"batch", "rows of the input", &batch, 1, 1 << 20, NULL},
                {"width", "of each layer", &width, 1, 1 << 16, NULL},
                {"layers", "their number", &layers, 1, 1000, NULL},
                {"workspace", "its limit, in MiB", &workspace_mib, 0, 1 << 20, NULL},
                {"runs", "timed ones", &runs, 1, 1000000, NULL},
                {"level", "of optimization", &level, 0, 5, NULL}}};

static nb_tensor *add_weights(nb_network *network, nb_dims shape, float limit) {
    nb_array values = random_array(shape, limit);
    nb_tensor *weights = nb_network_add_constant(network, NB_FLOAT32, shape, values.data);
    nb_array_release(&values); /* the network has a copy */
    return weights;
}

static nb_network *define(void) {
    nb_network *network;
    CHECK(nb_network_create(&network));
    nb_tensor *x = nb_network_add_input(network, "x", NB_FLOAT32, NB_DIMS(batch, width));
    for (int layer = 0; layer < layers; layer++) {
        nb_tensor *weights = add_weights(network, NB_DIMS(width, width), sqrtf(6 / (float)width));
        nb_tensor *bias = add_weights(network, NB_DIMS(width), 0.1F);
        x = nb_network_add_matrix_multiply(network, x, weights, NULL);
        x = nb_network_add_elementwise(network, x, bias, NB_ELEMENTWISE_ADD);
        if (layer + 1 < layers)
            x = nb_network_add_activation(network, x, NB_ACTIVATION_RELU, NULL);
    }
    CHECK(nb_network_mark_output(network, x, "y"));
    return network;
}

/* Computes y, and returns the milliseconds that it takes. */
static double infer(const nb_network *network, nb_precision precision, nb_array x, nb_array y) {
    nb_builder *builder;
    nb_engine *engine;
    CHECK(nb_builder_create(&builder));
    CHECK(nb_builder_set_precision(builder, precision));
    CHECK(nb_builder_set_workspace_limit(builder, (size_t)workspace_mib << 20));
    CHECK(nb_builder_set_optimization_level(builder, level));
    CHECK(nb_builder_build(builder, network, &engine));
    nb_builder_destroy(builder);

    double milliseconds;
    timing plan = {.warm_up = 1 + runs / 10, .runs = runs, .repeats = 1};
    time_engine(engine, (nb_array[]){x, y}, plan, &milliseconds);
    printf("%s %s: %.4f ms a run, with %zu bytes of scratch memory\n",
           precision == NB_PRECISION_FP16 ? "FP16" : "FP32", where_it_runs(engine), milliseconds,
           nb_engine_context_memory_size(engine));
    nb_engine_destroy(engine);
    return milliseconds;
}

int main(int argc, char **argv) {
    parse_command_line(argc, argv, &usage);
    printf("%d layers of width %d, batch %d\n", layers, width, batch);
    nb_network *network = define();
    nb_array x = random_array(NB_DIMS(batch, width), 1);
    nb_array wide = zero_array(x.shape), narrow = zero_array(x.shape);

    double wide_time = infer(network, NB_PRECISION_FP32, x, wide);
    double narrow_time = infer(network, NB_PRECISION_FP16, x, narrow);
    printf("FP16 runs at %.2f times FP32's speed\n", wide_time / narrow_time);
    /* Each layer rounds anew, and independent errors add up as a square root. */
    require_close("FP16 against FP32", &narrow, &wide, 4e-3 * sqrt(layers));

    nb_array_release(&narrow);
    nb_array_release(&wide);
    nb_array_release(&x);
    nb_network_destroy(network);
    return 0;
}
