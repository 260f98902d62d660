/* Says what is in a photograph, with a trained ResNet-18 that imagenet.h defines layer by layer.
 *
 *     hf download timm/resnet18.a1_in1k model.safetensors --local-dir .
 *     hf download microsoft/resnet-50 config.json --local-dir .      # for the classes' names
 *     classify_photo model.safetensors PHOTO [config.json]
 *
 * The engine does everything from a JPEG's or PNG's decoded pixels on: resizing, cropping and
 * normalizing as timm does, the model, and picking the top five. Like timm, it ignores the
 * orientation that a camera may have noted in the file. */
#include "imagenet.h"
#include "options.h"
#include "safetensors.h"
#include <limits.h>
#include <math.h>
#include <stb_image.h>

/* These weights were evaluated on the middle 95% of a photograph's shorter side. */
enum { CROP = 224, SHORTER_SIDE = CROP * 100 / 95, TOP = 5, MOST_ASPECT = 100 };

static const command_line usage = {
    .operands = "WEIGHTS.safetensors PHOTO [NAMES.json]", .least_operands = 2, .most_operands = 3};

typedef struct {
    int width, height;
    uint8_t *pixels; /* rows of red, green and blue */
} photo;

static photo load_photo(const char *path) {
    photo p;
    file_contents file = read_file(path);
    require(file.size > 4 && file.size <= INT_MAX &&
                (!memcmp(file.bytes, "\xFF\xD8", 2) || !memcmp(file.bytes, "\x89PNG", 4)),
            path, "it is not a JPEG or PNG image");
    p.pixels = stbi_load_from_memory(file.bytes, (int)file.size, &p.width, &p.height, NULL, 3);
    require(p.pixels != NULL, path,
            NAME("it is damaged, or of a kind that stb_image lacks (%s)", stbi_failure_reason()));
    require(p.width / p.height < MOST_ASPECT && p.height / p.width < MOST_ASPECT, path,
            "it is too narrow to be a photograph");
    free(file.bytes);
    return p;
}

/* Pillow's bicubic filter, which widens as it shrinks, and rounds, ties up, to 0 to 255. */
static nb_tensor *resize(nb_network *network, nb_tensor *x, int64_t height, int64_t width) {
    nb_resize_options options = {.interpolation = NB_INTERPOLATION_CUBIC,
                                 .cubic_coefficient = -0.5,
                                 .antialias = true,
                                 .exclude_outside = true};
    nb_tensor *shape = nb_network_add_list(network, NB_DIMS(1, 3, height, width));
    x = nb_network_add_resize(network, x, shape, &options);
    nb_tensor *half = nb_network_add_scalar(network, NB_FLOAT32, 0.5);
    x = nb_network_add_elementwise(network, x, half, NB_ELEMENTWISE_ADD);
    x = nb_network_add_unary(network, x, NB_UNARY_FLOOR);
    return nb_network_add_activation(network, x, NB_ACTIVATION_CLIP,
                                     &(nb_activation_options){.alpha = 0, .beta = 255});
}

static nb_tensor *preprocess(nb_network *network, photo p) {
    nb_tensor *x =
        nb_network_add_input(network, "pixels", NB_UINT8, NB_DIMS(1, 3, p.height, p.width));
    CHECK(nb_network_set_io_format(network, "pixels", NB_UINT8, NB_LAYOUT_CHANNELS_LAST));
    x = nb_network_add_cast(network, x, NB_FLOAT32);

    int64_t shorter = p.width < p.height ? p.width : p.height;
    int64_t width = (int64_t)p.width * SHORTER_SIDE / shorter;
    int64_t height = (int64_t)p.height * SHORTER_SIDE / shorter;
    x = resize(network, resize(network, x, p.height, width), height, width); /* rows come first */
    int64_t top = lrint((double)(height - CROP) / 2), left = lrint((double)(width - CROP) / 2);
    x = nb_network_add_slice(network, x, nb_network_add_list(network, NB_DIMS(top, left)),
                             nb_network_add_list(network, NB_DIMS(top + CROP, left + CROP)), NULL,
                             NB_DIMS(2, 3));

    static const float mean[] = {0.485F, 0.456F, 0.406F}, deviation[] = {0.229F, 0.224F, 0.225F};
    float scale[3], shift[3];
    for (int i = 0; i < 3; i++) {
        scale[i] = 1 / (255 * deviation[i]);
        shift[i] = -mean[i] / deviation[i];
    }
    return nb_network_add_scale(
        network, x, nb_network_add_constant(network, NB_FLOAT32, NB_DIMS(3), scale),
        nb_network_add_constant(network, NB_FLOAT32, NB_DIMS(3), shift), NULL, 1);
}

static nb_tensor *add_trained(void *file, nb_network *network, const char *name, nb_dims shape) {
    CHECK(nb_network_status(network)); /* after a failed layer, `shape` means nothing */
    return nb_network_add_constant(network, NB_FLOAT32, shape, safetensors_find(file, name, shape));
}

static nb_engine *build(const char *path, photo p) {
    safetensors file = safetensors_open(path);
    nb_network *network;
    CHECK(nb_network_create(&network));
    nb_tensor *logits = resnet18(&(model){network, add_trained, &file}, preprocess(network, p));
    nb_tensor *classes = NULL;
    nb_tensor *probabilities =
        nb_network_add_top_k(network, nb_network_add_softmax(network, logits, 1), NB_REDUCTION_MAX,
                             nb_network_add_list(network, NB_DIMS(TOP)), 1, &classes);
    CHECK(nb_network_mark_output(network, logits, "logits"));
    CHECK(nb_network_mark_output(network, probabilities, "probabilities"));
    CHECK(nb_network_mark_output(network, classes, "classes"));
    safetensors_close(&file);

    nb_builder *builder;
    nb_engine *engine;
    CHECK(nb_builder_create(&builder));
    /* For one photograph, tuning costs more than it saves; and close calls need all the digits. */
    CHECK(nb_builder_set_optimization_level(builder, 0));
    CHECK(nb_builder_set_precision(builder, NB_PRECISION_FP32));
    CHECK(nb_builder_build(builder, network, &engine));
    nb_builder_destroy(builder);
    nb_network_destroy(network);
    return engine;
}

/* A Hugging Face config.json of any ImageNet model has the names, as "id2label". */
static cJSON *load_names(const char *path) {
    file_contents file = read_file(path);
    cJSON *config = cJSON_ParseWithLength((const char *)file.bytes, file.size);
    cJSON *names = cJSON_DetachItemFromObject(config, "id2label");
    require(cJSON_GetArraySize(names) == CLASSES, path,
            "it is not JSON with an \"id2label\" of 1000 classes");
    cJSON_Delete(config);
    free(file.bytes);
    return names;
}

/* Works out a class's rank and probability from the logits. */
static void check_class(const float *logits, int64_t class, int rank, float probability) {
    int likelier = 0;
    double total = 0;
    for (int i = 0; i < CLASSES; i++) {
        require(isfinite(logits[i]), "the logits", "one is not finite; are the weights damaged?");
        likelier += logits[i] > logits[class] + 1e-4F;
        total += exp((double)logits[i] - logits[class]);
    }
    require((likelier <= rank || probability == 0) && fabs(probability - 1 / total) < 1e-4,
            "the top five", "they do not follow from the logits");
}

int main(int argc, char **argv) {
    char **paths = parse_command_line(argc, argv, &usage);
    photo p = load_photo(paths[1]);
    cJSON *names = paths[2] ? load_names(paths[2]) : NULL;
    nb_engine *engine = build(paths[0], p);

    nb_context *context;
    float logits[CLASSES] = {0}, probabilities[TOP] = {0};
    int64_t classes[TOP] = {0};
    CHECK(nb_context_create(engine, NULL, &context));
    CHECK(nb_context_set_tensor_address(context, "pixels", p.pixels));
    CHECK(nb_context_set_tensor_address(context, "logits", logits));
    CHECK(nb_context_set_tensor_address(context, "probabilities", probabilities));
    CHECK(nb_context_set_tensor_address(context, "classes", classes));
    CHECK(nb_context_execute_host(context));

    for (int rank = 0; rank < TOP; rank++)
        check_class(logits, classes[rank], rank, probabilities[rank]);
    printf("%s, %dx%d, %s:\n", paths[1], p.width, p.height, where_it_runs(engine));
    for (int rank = 0; rank < TOP; rank++) {
        const cJSON *name = cJSON_GetObjectItem(names, NAME("%d", (int)classes[rank]));
        printf("%8.4f%%  class %3d  %s\n", 100 * probabilities[rank], (int)classes[rank],
               cJSON_IsString(name) ? name->valuestring : "");
    }
    nb_context_destroy(context);
    nb_engine_destroy(engine);
    cJSON_Delete(names);
    stbi_image_free(p.pixels);
    return 0;
}
