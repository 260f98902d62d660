/* From a camera's frame to boxes in one engine: a letterbox, an imported detector, and non-maximum
 * suppression.
 *
 *     detect_objects [OPTIONS] DETECTOR.onnx FRAME.npy...
 *
 * A frame is uint8 [height, width, 3] in RGB order, of any size up to --largest. The detector takes
 * [1, 3, height, width] from 0 to 1, and gives [1, 4 + classes, candidates]: a center and a size in
 * its own pixels, and a score for each class. That is the form of YOLOv8's exports. */
#include "options.h"
#include "recipe.h"

enum { MOST_BOXES = 100, GRAY = 114 };

static int side = 640, largest = 4096, level = 3;

static const command_line usage = {
    "DETECTOR.onnx FRAME.npy...",
    2,
    INT32_MAX,
    {{"side", "of the detector's input, if the model leaves it open", &side, 1, 8192, NULL},
     {"largest", "side of a frame", &largest, 1, 16384, NULL},
     {"level", "of optimization", &level, 0, 5, NULL}}};

#define APPLY(operation, a, b) nb_network_add_elementwise(network, a, b, NB_ELEMENTWISE_##operation)
#define LIST(...) nb_network_add_list(network, NB_DIMS(__VA_ARGS__))
#define PICK(x, ...) nb_network_add_gather(network, x, LIST(__VA_ARGS__), 0)
#define NUMBER(value) nb_network_add_scalar(network, NB_FLOAT32, value)

/* Where the frame lies in the detector's input. These are shape tensors, as height and width, so
 * they follow each frame's size and cost a run nothing. */
typedef struct {
    nb_tensor *frame, *scaled, *margin;
} letterbox;

/* The largest size with the frame's proportions that fits, rounded to whole pixels. */
static letterbox fit(nb_network *network, nb_tensor *frame, nb_tensor *room) {
    nb_tensor *size = PICK(nb_network_add_shape(network, frame), 2, 3), *other = PICK(size, 1, 0);
    nb_tensor *stretched = APPLY(MUL, size, PICK(room, 1, 0));
    nb_tensor *scaled = APPLY(DIV, APPLY(ADD, stretched, APPLY(DIV, other, LIST(2))), other);
    scaled = APPLY(MIN, APPLY(MAX, scaled, LIST(1)), room);
    return (letterbox){size, scaled, APPLY(DIV, APPLY(SUB, room, scaled), LIST(2))};
}

static nb_tensor *preprocess(nb_network *network, nb_tensor *frame, letterbox box,
                             nb_tensor *room) {
    nb_tensor *x = nb_network_add_cast(network, frame, NB_FLOAT32);
    nb_tensor *shape =
        nb_network_add_concatenation(network, (nb_tensor *[]){LIST(1, 3), box.scaled}, 2, 0);
    x = nb_network_add_resize(network, x, shape,
                              &(nb_resize_options){.interpolation = NB_INTERPOLATION_LINEAR});
    x = nb_network_add_padding(network, x, box.margin,
                               APPLY(SUB, APPLY(SUB, room, box.scaled), box.margin),
                               &(nb_padding_options){.value = NUMBER(GRAY), .axes = NB_DIMS(2, 3)});
    return APPLY(DIV, x, NUMBER(255));
}

/* A height and a width, in the order of a box's corners. */
static nb_tensor *as_corners(nb_network *network, nb_tensor *size) {
    return nb_network_add_cast(network, PICK(size, 1, 0, 1, 0), NB_FLOAT32);
}

static void postprocess(nb_network *network, nb_tensor *found, letterbox box) {
    nb_tensor *rows = nb_network_add_shuffle(
        network, found, &(nb_shuffle_options){.first_transpose = NB_DIMS(0, 2, 1)});
    nb_tensor *boxes = nb_network_add_slice(network, rows, LIST(0), LIST(4), NULL, NB_DIMS(2));
    nb_tensor *scores =
        nb_network_add_slice(network, rows, LIST(4), LIST(INT32_MAX), NULL, NB_DIMS(2));
    nb_tensor *classes = NULL, *count = NULL, *frame = as_corners(network, box.frame);
    nb_fixed_nms_options options = {
        .iou_threshold = 0.45F, .score_threshold = 0.25F, .centered = true};
    boxes = nb_network_add_fixed_nms(network, boxes, scores, MOST_BOXES, &options, &scores,
                                     &classes, &count);
    boxes = APPLY(MUL, APPLY(SUB, boxes, as_corners(network, box.margin)), frame);
    boxes = APPLY(DIV, boxes, as_corners(network, box.scaled));
    boxes = APPLY(MIN, APPLY(MAX, boxes, NUMBER(0)), frame);
    CHECK(nb_network_mark_output(network, boxes, "boxes"));
    CHECK(nb_network_mark_output(network, scores, "scores"));
    CHECK(nb_network_mark_output(network, classes, "classes"));
    CHECK(nb_network_mark_output(network, count, "count"));
}

static nb_network *define(const char *path) {
    nb_onnx_input *inputs;
    size_t count;
    CHECK(nb_onnx_list_inputs(path, &inputs, &count));
    require(count == 1 && inputs->shape.rank == 4, path, "a detector has one input, of rank 4");
    const int64_t *d = inputs->shape.d;

    nb_network *network;
    CHECK(nb_network_create(&network));
    nb_tensor *frame = nb_network_add_input(network, "frame", NB_UINT8, NB_DIMS(1, 3, -1, -1));
    CHECK(nb_network_set_io_format(network, "frame", NB_UINT8, NB_LAYOUT_CHANNELS_LAST));
    nb_tensor *room = LIST(d[2] < 0 ? side : d[2], d[3] < 0 ? side : d[3]), *found = NULL;
    letterbox box = fit(network, frame, room);
    nb_tensor *image =
        nb_network_add_cast(network, preprocess(network, frame, box, room), inputs->type);

    nb_onnx_options options = {.bindings = &(nb_onnx_binding){inputs->name, .tensor = image},
                               .binding_count = 1,
                               .outputs = &found,
                               .output_count = 1};
    CHECK(nb_network_import_onnx(network, path, &options));
    postprocess(network, nb_network_add_cast(network, found, NB_FLOAT32), box);
    nb_free(inputs);
    return network;
}

static nb_engine *build(const char *path, nb_dims usual) {
    nb_network *network = define(path);
    nb_builder *builder;
    nb_profile *profile;
    nb_engine *engine;
    CHECK(nb_builder_create(&builder));
    CHECK(nb_builder_set_optimization_level(builder, level));
    CHECK(nb_builder_add_profile(builder, &profile));
    CHECK(nb_profile_set_shape(profile, "frame", NB_DIMS(1, 3, 1, 1), usual,
                               NB_DIMS(1, 3, largest, largest)));
    CHECK(nb_builder_build(builder, network, &engine));
    nb_builder_destroy(builder);
    nb_network_destroy(network);
    return engine;
}

/* The engine reads the pixels as they lie, channels last. */
static nb_dims shape_of(const nb_array *frame) {
    return NB_DIMS(1, 3, frame->shape.d[0], frame->shape.d[1]);
}

static nb_array load_frame(const char *path) {
    nb_array frame;
    CHECK(nb_array_load(path, &frame));
    const int64_t *d = frame.shape.d;
    require(frame.type == NB_UINT8 && frame.shape.rank == 3 && d[2] == 3 && d[0] > 0 && d[1] > 0,
            path, "a frame has to be uint8 [height, width, 3]");
    require(d[0] <= largest && d[1] <= largest, path, "the frame is too large; raise --largest");
    return frame;
}

static void detect(nb_context *context, const char *path, const nb_array *frame) {
    float boxes[MOST_BOXES][4] = {{0}}, scores[MOST_BOXES] = {0};
    int32_t classes[MOST_BOXES] = {0}, count = 0;
    CHECK(nb_context_set_input_shape(context, "frame", shape_of(frame)));
    CHECK(nb_context_set_tensor_address(context, "frame", frame->data));
    CHECK(nb_context_set_tensor_address(context, "boxes", boxes));
    CHECK(nb_context_set_tensor_address(context, "scores", scores));
    CHECK(nb_context_set_tensor_address(context, "classes", classes));
    CHECK(nb_context_set_tensor_address(context, "count", &count));
    CHECK(nb_context_execute_host(context));
    printf("%s: %d found\n", path, count);
    for (int i = 0; i < count; i++) {
        const float *box = boxes[i];
        printf("  class %d, score %.2f, from (%.1f, %.1f) to (%.1f, %.1f)\n", classes[i], scores[i],
               box[0], box[1], box[2], box[3]);
        require(box[0] >= 0 && box[2] <= (float)frame->shape.d[1] && box[1] >= 0 &&
                    box[3] <= (float)frame->shape.d[0],
                path, "that box is not inside the frame");
    }
}

int main(int argc, char **argv) {
    char **paths = parse_command_line(argc, argv, &usage);
    nb_array frame = load_frame(paths[1]);
    nb_engine *engine = build(paths[0], shape_of(&frame));
    nb_array_release(&frame);

    nb_context *context;
    CHECK(nb_context_create(engine, NULL, &context));
    printf("Detecting %s.\n", where_it_runs(engine));
    for (char **path = paths + 1; *path; path++) {
        frame = load_frame(*path);
        detect(context, *path, &frame);
        nb_array_release(&frame);
    }
    nb_context_destroy(context);
    nb_engine_destroy(engine);
    return 0;
}
