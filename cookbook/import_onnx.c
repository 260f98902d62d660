/* Imports an ONNX model, shows it before and after building, and runs it on generated inputs: once
 * with host buffers, and once with device buffers on the caller's stream. Both results are compared
 * with the CPU target's. Then it adds a uint8 scalar to a uint8 tensor.
 *
 *     import_onnx [--extent 1] MODEL.onnx
 *
 * With no GPU, it runs the model on the CPU and has nothing to compare that with. */
#include "gpu.h"
#include "options.h"
#include <cjson/cJSON.h>
#include <inttypes.h>

static int extent = 1, level = 3;

static const command_line usage = {"MODEL.onnx",
                                   1,
                                   1,
                                   {{"extent", "of every dynamic axis", &extent, 1, 1 << 20, NULL},
                                    {"level", "of optimization", &level, 0, 5, NULL}}};

/* ---- Showing ---- */

#define FIELD cJSON_GetObjectItem
#define TEXT(item, key) cJSON_GetStringValue(FIELD(item, key))

static cJSON *parse_and_free(char *text) {
    cJSON *json = cJSON_Parse(text);
    require(json != NULL, "cJSON_Parse", "out of memory");
    nb_free(text);
    return json;
}

static void print_network(const nb_network *network) {
    char *text;
    CHECK(nb_network_describe(network, &text));
    cJSON *json = parse_and_free(text), *layer, *output;
    puts("The network's layers:");
    cJSON_ArrayForEach(layer, FIELD(json, "layers")) {
        printf("  %-24s %-16s", TEXT(layer, "name"), TEXT(layer, "kind"));
        cJSON_ArrayForEach(output, FIELD(layer, "outputs"))
            printf(" %s %s", TEXT(output, "type"), TEXT(output, "shape"));
        putchar('\n');
    }
    cJSON_Delete(json);
}

static void print_engine(const nb_engine *engine) {
    char *text;
    CHECK(nb_engine_describe(engine, &text));
    cJSON *json = parse_and_free(text), *step, *layer;
    printf("The engine's steps %s, each with the layers that it does:\n", where_it_runs(engine));
    cJSON_ArrayForEach(step, FIELD(cJSON_GetArrayItem(FIELD(json, "profiles"), 0), "steps")) {
        printf("  %s:", TEXT(step, "operation"));
        cJSON_ArrayForEach(layer, FIELD(step, "layers")) printf(" %s", cJSON_GetStringValue(layer));
        putchar('\n');
    }
    cJSON_Delete(json);
}

/* ---- Building and running ---- */

static nb_engine *build(const nb_network *network, nb_target target) {
    nb_builder *builder;
    nb_profile *profile;
    nb_engine *engine;
    CHECK(nb_builder_create(&builder));
    CHECK(nb_builder_set_target(builder, target));
    CHECK(nb_builder_set_optimization_level(builder, level));
    CHECK(nb_builder_add_profile(builder, &profile));
    for (int32_t i = 0; i < nb_network_input_count(network); i++) {
        const char *name = nb_network_input_name(network, i);
        require(!nb_network_input_decides_shape(network, i), name,
                "its values decide a shape, so they cannot be random; see nb_profile_set_values");
        nb_dims shape = nb_tensor_shape(nb_network_input(network, i));
        for (int axis = 0; axis < shape.rank; axis++)
            shape.d[axis] = shape.d[axis] < 0 ? extent : shape.d[axis];
        CHECK(nb_profile_set_shape(profile, name, shape, shape, shape));
    }
    CHECK(nb_builder_build(builder, network, &engine));
    nb_builder_destroy(builder);
    return engine;
}

typedef enum { HOST_BUFFERS, DEVICE_BUFFERS, CPU_TARGET, WAYS } way;

typedef struct {
    nb_io_info info;
    nb_array input, outputs[WAYS];
    void *device;
} tensor;

/* Where data decides an output's shape, its buffer needs room for the profile's largest. */
static void make_tensor(const nb_engine *engine, int32_t index, tensor *t) {
    nb_dims shape;
    CHECK(nb_engine_get_io_info(engine, index, &t->info));
    CHECK(nb_engine_get_profile_shape(engine, 0, t->info.name, NULL, NULL, &shape));
    printf("%s %s: %s %s[", t->info.is_input ? "Input" : "Output", t->info.name,
           nb_type_name(t->info.type), t->info.depends_on_data ? "up to " : "");
    for (int axis = 0; axis < shape.rank; axis++)
        printf("%s%" PRId64, axis ? "," : "", shape.d[axis]);
    puts("]");

    if (t->info.is_input)
        t->input = random_input(&t->info, shape);
    for (way w = 0; w < WAYS && !t->info.is_input; w++)
        CHECK(nb_array_create(t->info.type, shape, t->info.layout, &t->outputs[w]));
}

static nb_array *array_of(tensor *t, way w) {
    return t->info.is_input ? &t->input : &t->outputs[w];
}

/* Works on any target: netbuild copies to the GPU and back, and waits. */
static void run_with_host_buffers(nb_engine *engine, tensor *tensors, tensor *end, way w) {
    nb_context *context;
    CHECK(nb_context_create(engine, NULL, &context));
    for (tensor *t = tensors; t < end; t++)
        CHECK(nb_context_set_tensor_address(context, t->info.name, array_of(t, w)->data));
    CHECK(nb_context_execute_host(context));
    for (tensor *t = tensors; t < end; t++)
        CHECK(nb_context_get_tensor_shape(context, t->info.name, &array_of(t, w)->shape));
    nb_context_destroy(context);
}

#ifndef WITHOUT_CUDA
static void run_with_device_buffers(nb_engine *engine, tensor *tensors, tensor *end) {
    nb_context *context;
    cudaStream_t stream;
    CHECK(nb_context_create(engine, NULL, &context));
    CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    for (tensor *t = tensors; t < end; t++) {
        size_t size = nb_array_size(array_of(t, DEVICE_BUFFERS));
        CUDA(cudaMalloc(&t->device, size));
        CHECK(nb_context_set_tensor_address(context, t->info.name, t->device));
        if (t->info.is_input)
            CUDA(cudaMemcpyAsync(t->device, t->input.data, size, cudaMemcpyHostToDevice, stream));
    }
    CHECK(nb_context_execute_async(context, stream)); /* only enqueues */
    for (tensor *t = tensors; t < end; t++) {
        if (t->info.is_input)
            continue;
        nb_array *output = &t->outputs[DEVICE_BUFFERS];
        CHECK(nb_context_get_tensor_shape(context, t->info.name, &output->shape));
        CUDA(cudaMemcpyAsync(output->data, t->device, nb_array_size(output), cudaMemcpyDeviceToHost,
                             stream));
    }
    CUDA(cudaStreamSynchronize(stream));
    for (tensor *t = tensors; t < end; t++)
        CUDA(cudaFree(t->device));
    CUDA(cudaStreamDestroy(stream));
    nb_context_destroy(context);
}
#endif

static void compare_with_cpu(const nb_network *network, tensor *tensors, tensor *end) {
    nb_engine *engine = build(network, NB_TARGET_CPU);
    run_with_host_buffers(engine, tensors, end, CPU_TARGET);
    nb_engine_destroy(engine);
    for (tensor *t = tensors + nb_network_input_count(network); t < end; t++) {
        const double share = 1e-2; /* the GPU's default, TF32, keeps about three digits */
        const nb_array *expected = &t->outputs[CPU_TARGET];
        printf("%s, against the CPU target:\n", t->info.name);
        require_close("  host buffers", &t->outputs[HOST_BUFFERS], expected, share);
        require_close("  device buffers", &t->outputs[DEVICE_BUFFERS], expected, share);
    }
}

static void run_model(const char *path) {
    nb_network *network;
    CHECK(nb_network_create(&network));
    CHECK(nb_network_import_onnx(network, path, NULL));
    print_network(network);
    nb_engine *engine = build(network, NB_TARGET_DEFAULT);
    print_engine(engine);

    int32_t count = nb_engine_io_count(engine);
    tensor *tensors = allocate((size_t)count, sizeof *tensors), *end = tensors + count;
    for (int32_t i = 0; i < count; i++)
        make_tensor(engine, i, &tensors[i]);
    run_with_host_buffers(engine, tensors, end, HOST_BUFFERS);
    if (nb_engine_target(engine) == NB_TARGET_CUDA) {
#ifndef WITHOUT_CUDA
        run_with_device_buffers(engine, tensors, end);
#endif
        compare_with_cpu(network, tensors, end);
    } else {
        puts("It ran with host buffers. Device buffers and the comparison need a GPU.");
    }

    for (tensor *t = tensors; t < end; t++)
        for (way w = 0; w < WAYS; w++)
            nb_array_release(array_of(t, w));
    free(tensors);
    nb_engine_destroy(engine);
    nb_network_destroy(network);
}

/* A scalar is a tensor of rank 0, and broadcasts. The sum stays uint8, so it wraps. */
static void add_bytes(void) {
    nb_network *network;
    CHECK(nb_network_create(&network));
    nb_tensor *x = nb_network_add_input(network, "bytes", NB_UINT8, NB_DIMS(4));
    nb_tensor *scalar = nb_network_add_input(network, "addend", NB_UINT8, NB_SCALAR);
    x = nb_network_add_elementwise(network, x, scalar, NB_ELEMENTWISE_ADD);
    CHECK(nb_network_mark_output(network, x, "sums"));
    nb_engine *engine = build(network, NB_TARGET_DEFAULT);

    nb_context *context;
    uint8_t bytes[] = {0, 1, 127, 250}, addend = 10, sums[4] = {0};
    CHECK(nb_context_create(engine, NULL, &context));
    CHECK(nb_context_set_tensor_address(context, "bytes", bytes));
    CHECK(nb_context_set_tensor_address(context, "addend", &addend));
    CHECK(nb_context_set_tensor_address(context, "sums", sums));
    CHECK(nb_context_execute_host(context));
    for (int i = 0; i < 4; i++) {
        printf("%s%d + %d = %d%s", i ? ", " : "In uint8: ", bytes[i], addend, sums[i],
               i == 3 ? "\n" : "");
        require(sums[i] == (uint8_t)(bytes[i] + addend), "sums", "a value is wrong");
    }
    nb_context_destroy(context);
    nb_engine_destroy(engine);
    nb_network_destroy(network);
}

int main(int argc, char **argv) {
    run_model(parse_command_line(argc, argv, &usage)[0]);
    add_bytes();
    return 0;
}
