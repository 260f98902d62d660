/* Defines a network in C, builds an engine, and runs it on host buffers.
 *
 * The network finds where an image gets brighter from left to right: Sobel's filter, then ReLU.
 * It runs on the GPU if there is one, and else on the CPU. */
#include "recipe.h"

enum { HEIGHT = 6, MAX_WIDTH = 16 };

static nb_network *define(void) {
    static const float sobel[3][3] = {{-1, 0, 1}, {-2, 0, 2}, {-1, 0, 1}};
    nb_network *network;
    CHECK(nb_network_create(&network));
    /* -1 leaves the width open until run time. */
    nb_tensor *x = nb_network_add_input(network, "image", NB_FLOAT32, NB_DIMS(1, 1, HEIGHT, -1));
    nb_tensor *kernel = nb_network_add_constant(network, NB_FLOAT32, NB_DIMS(1, 1, 3, 3), sobel);
    x = nb_network_add_convolution_nd(network, x, kernel, NULL, NULL);
    x = nb_network_add_activation(network, x, NB_ACTIVATION_RELU, NULL);
    CHECK(nb_network_mark_output(network, x, "edges")); /* also reports a failed layer */
    return network;
}

static nb_engine *build(const nb_network *network) {
    nb_builder *builder;
    nb_profile *profile;
    nb_engine *engine;
    CHECK(nb_builder_create(&builder));
    CHECK(nb_builder_add_profile(builder, &profile));
    CHECK(nb_profile_set_shape(profile, "image", NB_DIMS(1, 1, HEIGHT, 3), NB_DIMS(1, 1, HEIGHT, 8),
                               NB_DIMS(1, 1, HEIGHT, MAX_WIDTH)));
    CHECK(nb_builder_build(builder, network, &engine));
    nb_builder_destroy(builder);
    return engine;
}

/* The image has a bright stripe, of which only the left edge shows. */
static void run(nb_context *context, int width) {
    float image[HEIGHT * MAX_WIDTH], edges[HEIGHT * MAX_WIDTH];
    int stripe = width / 3;
    for (int i = 0; i < HEIGHT * width; i++)
        image[i] = i % width >= stripe && i % width < 2 * stripe;

    nb_dims shape;
    CHECK(nb_context_set_input_shape(context, "image", NB_DIMS(1, 1, HEIGHT, width)));
    CHECK(nb_context_get_tensor_shape(context, "edges", &shape));
    CHECK(nb_context_set_tensor_address(context, "image", image));
    CHECK(nb_context_set_tensor_address(context, "edges", edges));
    CHECK(nb_context_execute_host(context));

    printf("A stripe from column %d of %d:\n", stripe, width);
    for (int64_t i = 0; i < nb_dims_volume(shape); i++) {
        int64_t column = i % shape.d[3];
        bool is_edge = column == stripe - 2 || column == stripe - 1;
        printf("%2g%s", edges[i], column + 1 == shape.d[3] ? "\n" : "");
        float error = edges[i] - (is_edge ? 4.0F : 0.0F);
        require(error * error < 1e-6F, "edges", "a value is wrong");
    }
}

int main(void) {
    nb_network *network = define();
    nb_engine *engine = build(network);
    nb_context *context;
    CHECK(nb_context_create(engine, NULL, &context));
    run(context, 8);
    run(context, MAX_WIDTH);
    nb_context_destroy(context);
    nb_engine_destroy(engine);
    nb_network_destroy(network);
    return 0;
}
