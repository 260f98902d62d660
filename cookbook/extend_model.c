/* Imports the digits model, adds layers to it, and makes one of its inner tensors an output.
 *
 *     extend_model digits/model.onnx digits/sample.npy
 *
 * `netbuild inspect` lists a model's layers; a tensor has the name that the ONNX file gives it. */
#include "recipe.h"
#include <math.h>

enum { DIGITS = 10 };

static nb_engine *build(const char *path) {
    nb_network *network;
    CHECK(nb_network_create(&network));
    nb_onnx_options options = {.dimensions = &(nb_onnx_dimension){"batch", 1},
                               .dimension_count = 1};
    CHECK(nb_network_import_onnx(network, path, &options));

    nb_tensor *logits = nb_network_find_tensor(network, "/9/Gemm_output_0");
    require(logits != NULL, path, nb_last_error());
    CHECK(nb_network_mark_output(network, logits, "logits"));
    nb_tensor *digit =
        nb_network_add_reduce(network, nb_network_find_tensor(network, "probabilities"),
                              NB_REDUCTION_ARGMAX, NB_DIMS(1), false);
    CHECK(nb_network_mark_output(network, digit, "digit"));

    nb_builder *builder;
    nb_engine *engine;
    CHECK(nb_builder_create(&builder));
    CHECK(nb_builder_build(builder, network, &engine));
    nb_builder_destroy(builder);
    nb_network_destroy(network);
    return engine;
}

int main(int argc, char **argv) {
    require(argc == 3, "usage", "extend_model digits/model.onnx digits/sample.npy");
    nb_array image;
    CHECK(nb_array_load(argv[2], &image));
    require(image.type == NB_FLOAT32, argv[2], "the image has to be float32");
    nb_engine *engine = build(argv[1]);

    nb_context *context;
    float probabilities[DIGITS] = {0}, logits[DIGITS] = {0}, total = 0;
    int64_t digit = 0;
    CHECK(nb_context_create(engine, NULL, &context));
    CHECK(nb_context_set_input_shape(context, "image", image.shape));
    CHECK(nb_context_set_tensor_address(context, "image", image.data));
    CHECK(nb_context_set_tensor_address(context, "probabilities", probabilities));
    CHECK(nb_context_set_tensor_address(context, "logits", logits));
    CHECK(nb_context_set_tensor_address(context, "digit", &digit));
    CHECK(nb_context_execute_host(context));

    printf("The digit is %d, with a logit of %.2f.\n", (int)digit, logits[digit]);
    for (int i = 0; i < DIGITS; i++) {
        require(logits[i] <= logits[digit], "digit", "another one is likelier");
        total += expf(logits[i] - logits[digit]);
    }
    require(fabsf(probabilities[digit] * total - 1) < 1e-3F, "logits", "they are not the model's");
    nb_context_destroy(context);
    nb_engine_destroy(engine);
    nb_array_release(&image);
    return 0;
}
