/* Builds one multilayer perceptron in FP32 and in FP16, and compares the results.
 *
 *     mlp_fp16 [BATCH WIDTH LAYERS]
 *
 * Precision is the builder's setting. The network, and the caller's buffers, stay float32. */
#include "recipe.h"
#include <math.h>

static nb_tensor *add_weights(nb_network *network, nb_dims shape, float limit) {
    nb_array values = random_array(shape, limit);
    nb_tensor *weights = nb_network_add_constant(network, NB_FLOAT32, shape, values.data);
    nb_array_release(&values); /* the network has a copy */
    return weights;
}

static nb_network *define(int batch, int width, int layers) {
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

static nb_array infer(const nb_network *network, nb_precision precision, const nb_array *x) {
    nb_builder *builder;
    nb_engine *engine;
    CHECK(nb_builder_create(&builder));
    CHECK(nb_builder_set_precision(builder, precision));
    CHECK(nb_builder_set_workspace_limit(builder, 64 << 20));
    CHECK(nb_builder_build(builder, network, &engine));
    nb_builder_destroy(builder);

    nb_context *context;
    nb_array y;
    CHECK(nb_context_create(engine, NULL, &context));
    CHECK(nb_array_create(NB_FLOAT32, x->shape, NB_LAYOUT_LINEAR, &y));
    CHECK(nb_context_set_tensor_address(context, "x", x->data));
    CHECK(nb_context_set_tensor_address(context, "y", y.data));
    CHECK(nb_context_execute_host(context));
    printf("%s ran on the %s\n", precision == NB_PRECISION_FP16 ? "FP16" : "FP32",
           nb_engine_target(engine) == NB_TARGET_CUDA ? "GPU" : "CPU");
    nb_context_destroy(context);
    nb_engine_destroy(engine);
    return y;
}

int main(int argc, char **argv) {
    int sizes[] = {64, 1024, 4};
    require(argc == 1 || argc == 4, "usage", "mlp_fp16 [BATCH WIDTH LAYERS]");
    for (int i = 1; i < argc; i++) {
        char *end;
        long size = strtol(argv[i], &end, 10);
        require(!*end && size > 0 && size <= 1 << 20, argv[i], "not a size from 1 to 1048576");
        sizes[i - 1] = (int)size;
    }

    nb_network *network = define(sizes[0], sizes[1], sizes[2]);
    nb_array x = random_array(NB_DIMS(sizes[0], sizes[1]), 1);
    nb_array wide = infer(network, NB_PRECISION_FP32, &x);
    nb_array narrow = infer(network, NB_PRECISION_FP16, &x);
    require_close("FP16 against FP32", &narrow, &wide, 1e-2);

    nb_array_release(&narrow);
    nb_array_release(&wide);
    nb_array_release(&x);
    nb_network_destroy(network);
    return 0;
}
