/* Calibrates the digits model to INT8 within an error budget, and builds it again from the scales.
 *
 *     calibrate_int8 digits/model.onnx digits/sample.npy
 *
 * The samples here are noisy copies of one image. Yours should be a few hundred real inputs. */
#include "recipe.h"
#include <string.h>

enum { BATCH = 8, SIDE = 8, PIXELS = SIDE * SIDE, DIGITS = 10, SAMPLES = 4 };

/* One more than is calibrated on, to check the engine with. */
static float batches[SAMPLES + 1][BATCH][PIXELS];

static void make_batches(const char *path) {
    nb_array image;
    CHECK(nb_array_load(path, &image));
    require(nb_dims_volume(image.shape) == PIXELS, path, "the image has to be 8 by 8");
    for (int sample = 0; sample <= SAMPLES; sample++)
        for (int row = 0; row < BATCH; row++) {
            float *pixels = batches[sample][row];
            fill_random(pixels, PIXELS, 0.2F);
            for (int i = 0; i < PIXELS; i++)
                pixels[i] += (float)nb_array_get(&image, i);
        }
    nb_array_release(&image);
}

/* The builder asks for each sample several times, and copies it. */
static nb_status give_sample(void *user, int64_t sample, const char *input, nb_array *array) {
    (void)user, (void)input;
    *array = (nb_array){
        .type = NB_FLOAT32, .shape = NB_DIMS(BATCH, 1, SIDE, SIDE), .data = batches[sample]};
    return NB_OK;
}

static nb_builder *make_builder(nb_precision precision, nb_type quantization) {
    nb_builder *builder;
    CHECK(nb_builder_create(&builder));
    CHECK(nb_builder_set_optimization_level(builder, 0));
    CHECK(nb_builder_set_precision(builder, precision));
    CHECK(nb_builder_set_quantization(builder, quantization, NULL));
    return builder;
}

/* Builds, and gives the probabilities for the batch that was held out. */
static nb_array build_and_run(nb_builder *builder, const nb_network *network) {
    nb_engine *engine;
    nb_context *context;
    nb_array probabilities = zero_array(NB_DIMS(BATCH, DIGITS));
    CHECK(nb_builder_build(builder, network, &engine));
    CHECK(nb_context_create(engine, NULL, &context));
    CHECK(nb_context_set_tensor_address(context, "image", batches[SAMPLES]));
    CHECK(nb_context_set_tensor_address(context, "probabilities", probabilities.data));
    CHECK(nb_context_execute_host(context));
    nb_context_destroy(context);
    nb_engine_destroy(engine);
    return probabilities;
}

int main(int argc, char **argv) {
    require(argc == 3, "usage", "calibrate_int8 digits/model.onnx digits/sample.npy");
    make_batches(argv[2]);
    nb_network *network;
    nb_onnx_options options = {.dimensions = &(nb_onnx_dimension){"batch", BATCH},
                               .dimension_count = 1};
    CHECK(nb_network_create(&network));
    CHECK(nb_network_import_onnx(network, argv[1], &options));

    nb_builder *builder = make_builder(NB_PRECISION_FP32, NB_TYPE_NONE);
    nb_array exact = build_and_run(builder, network);
    nb_builder_destroy(builder);

    /* Layers that are not quantized run in FP16, and none is wider than the budget needs. */
    char *report, *scales;
    builder = make_builder(NB_PRECISION_FP16, NB_INT8);
    CHECK(nb_builder_set_sample_callback(builder, give_sample, NULL, SAMPLES));
    CHECK(nb_builder_set_max_error(builder, 0.02));
    nb_array calibrated = build_and_run(builder, network);
    CHECK(nb_builder_describe_accuracy(builder, &report));
    CHECK(nb_builder_serialize_calibration_cache(builder, &scales));
    nb_builder_destroy(builder);
    puts(report);
    require_close("INT8 against FP32", &calibrated, &exact, 0.1);

    /* With the scales, any machine can build the model, and needs no samples. */
    builder = make_builder(NB_PRECISION_FP16, NB_INT8);
    CHECK(nb_builder_set_calibration_cache(builder, scales, strlen(scales)));
    nb_array rebuilt = build_and_run(builder, network);
    nb_builder_destroy(builder);
    require_close("from the saved scales", &rebuilt, &exact, 0.1);

    nb_free(report);
    nb_free(scales);
    nb_array_release(&exact);
    nb_array_release(&calibrated);
    nb_array_release(&rebuilt);
    nb_network_destroy(network);
    return 0;
}
