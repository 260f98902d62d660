/* Imports an ONNX model, runs it on the caller's stream and device buffers, and checks the result
 * against the CPU target.
 *
 *     import_onnx MODEL.onnx
 *
 * Inputs of float32 are random, and the others zero. A dynamic extent is taken to be 1. */
#include "recipe.h"
#include <cuda_runtime_api.h>
#include <inttypes.h>

static void check_cuda(cudaError_t error, const char *call) {
    require(error == cudaSuccess, call, cudaGetErrorString(error));
}

#define CUDA(call) check_cuda(call, #call)

typedef struct {
    nb_io_info info;
    nb_array host, expected;
    void *device;
} tensor;

static nb_engine *build(const nb_network *network, nb_target target) {
    nb_builder *builder;
    nb_profile *profile;
    nb_engine *engine;
    CHECK(nb_builder_create(&builder));
    CHECK(nb_builder_set_target(builder, target));
    CHECK(nb_builder_add_profile(builder, &profile));
    for (int32_t i = 0; i < nb_network_input_count(network); i++) {
        nb_dims shape = nb_tensor_shape(nb_network_input(network, i));
        for (int axis = 0; axis < shape.rank; axis++)
            shape.d[axis] = shape.d[axis] < 0 ? 1 : shape.d[axis];
        CHECK(
            nb_profile_set_shape(profile, nb_network_input_name(network, i), shape, shape, shape));
    }
    CHECK(nb_builder_build(builder, network, &engine));
    nb_builder_destroy(builder);
    return engine;
}

static void make_tensor(const nb_engine *engine, int32_t index, tensor *t) {
    nb_dims shape;
    CHECK(nb_engine_get_io_info(engine, index, &t->info));
    CHECK(nb_engine_get_profile_shape(engine, 0, t->info.name, NULL, &shape, NULL));
    printf("%s %s: %s", t->info.is_input ? "input" : "output", t->info.name,
           nb_type_name(t->info.type));
    for (int axis = 0; axis < shape.rank; axis++)
        printf("%c%" PRId64, axis ? 'x' : ' ', shape.d[axis]);
    putchar('\n');

    if (t->info.is_input && t->info.type == NB_FLOAT32)
        t->host = random_array(shape, 1);
    else
        CHECK(nb_array_create(t->info.type, shape, t->info.layout, &t->host));
    if (!t->info.is_input)
        CHECK(nb_array_create(t->info.type, shape, t->info.layout, &t->expected));
    CUDA(cudaMalloc(&t->device, nb_array_size(&t->host)));
}

static void run_on_stream(nb_engine *engine, tensor *tensors, int32_t count) {
    nb_context *context;
    cudaStream_t stream;
    CHECK(nb_context_create(engine, NULL, &context));
    CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    for (tensor *t = tensors; t < tensors + count; t++) {
        CHECK(nb_context_set_tensor_address(context, t->info.name, t->device));
        if (t->info.is_input)
            CUDA(cudaMemcpyAsync(t->device, t->host.data, nb_array_size(&t->host),
                                 cudaMemcpyHostToDevice, stream));
    }
    CHECK(nb_context_execute_async(context, stream)); /* only enqueues */
    for (tensor *t = tensors; t < tensors + count; t++)
        if (!t->info.is_input)
            CUDA(cudaMemcpyAsync(t->host.data, t->device, nb_array_size(&t->host),
                                 cudaMemcpyDeviceToHost, stream));
    CUDA(cudaStreamSynchronize(stream));
    CUDA(cudaStreamDestroy(stream));
    nb_context_destroy(context);
}

static void run_on_host(nb_engine *engine, tensor *tensors, int32_t count) {
    nb_context *context;
    CHECK(nb_context_create(engine, NULL, &context));
    for (tensor *t = tensors; t < tensors + count; t++)
        CHECK(nb_context_set_tensor_address(context, t->info.name,
                                            t->info.is_input ? t->host.data : t->expected.data));
    CHECK(nb_context_execute_host(context));
    nb_context_destroy(context);
}

int main(int argc, char **argv) {
    int32_t gpus;
    require(argc == 2, "usage", "import_onnx MODEL.onnx");
    if (nb_target_device_count(NB_TARGET_CUDA, &gpus) != NB_OK) {
        printf("This recipe needs a GPU: %s\n", nb_last_error());
        return 0;
    }

    nb_network *network;
    CHECK(nb_network_create(&network));
    CHECK(nb_network_import_onnx(network, argv[1], NULL));
    nb_engine *on_gpu = build(network, NB_TARGET_CUDA), *on_cpu = build(network, NB_TARGET_CPU);
    nb_network_destroy(network);

    int32_t count = nb_engine_io_count(on_gpu);
    tensor *tensors = calloc((size_t)count, sizeof *tensors);
    require(tensors != NULL, "calloc", "out of memory");
    for (int32_t i = 0; i < count; i++)
        make_tensor(on_gpu, i, &tensors[i]);
    run_on_stream(on_gpu, tensors, count);
    run_on_host(on_cpu, tensors, count);

    for (tensor *t = tensors; t < tensors + count; t++) {
        if (!t->info.is_input) /* the GPU's default, TF32, keeps about three digits */
            require_close(t->info.name, &t->host, &t->expected, 1e-2);
        CUDA(cudaFree(t->device));
        nb_array_release(&t->host);
        nb_array_release(&t->expected);
    }
    free(tensors);
    nb_engine_destroy(on_cpu);
    nb_engine_destroy(on_gpu);
    return 0;
}
