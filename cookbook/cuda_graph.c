/* Captures an engine into the caller's own CUDA graph, among other work.
 *
 * The graph uploads a state, feeds it through the engine three times, and downloads it. One launch
 * then does all that. While a stream is being captured, nb_context_execute_async adds its kernels
 * to the capture, with the shapes and addresses that the context has at that moment. */
#include "gpu.h"
#include <math.h>
#include <string.h>

enum { WIDTH = 32, STEPS = 3, LAUNCHES = 4, BYTES = WIDTH * sizeof(float) };

/* next = tanh(state weight) */
static nb_engine *build(const nb_array *weight) {
    nb_network *network;
    CHECK(nb_network_create(&network));
    nb_tensor *x = nb_network_add_input(network, "state", NB_FLOAT32, NB_DIMS(1, WIDTH));
    nb_tensor *w = nb_network_add_constant(network, NB_FLOAT32, weight->shape, weight->data);
    x = nb_network_add_matrix_multiply(network, x, w, NULL);
    x = nb_network_add_activation(network, x, NB_ACTIVATION_TANH, NULL);
    CHECK(nb_network_mark_output(network, x, "next"));

    nb_builder *builder;
    nb_engine *engine;
    CHECK(nb_builder_create(&builder));
    CHECK(nb_builder_set_target(builder, NB_TARGET_CUDA));
    CHECK(nb_builder_set_optimization_level(builder, 0)); /* too small to be worth tuning */
    CHECK(nb_builder_build(builder, network, &engine));
    nb_builder_destroy(builder);
    nb_network_destroy(network);
    return engine;
}

/* An output may not overlap an input, so the steps go back and forth between two buffers. */
static void enqueue(nb_context *context, float *host, void *device[2], cudaStream_t stream) {
    CUDA(cudaMemcpyAsync(device[0], host, BYTES, cudaMemcpyHostToDevice, stream));
    for (int step = 0; step < STEPS; step++) {
        CHECK(nb_context_set_tensor_address(context, "state", device[step % 2]));
        CHECK(nb_context_set_tensor_address(context, "next", device[1 - step % 2]));
        CHECK(nb_context_execute_async(context, stream));
    }
    CUDA(cudaMemcpyAsync(host, device[STEPS % 2], BYTES, cudaMemcpyDeviceToHost, stream));
}

static cudaGraphExec_t capture(nb_context *context, float *host, void *device[2],
                               cudaStream_t stream) {
    /* A first run loads kernels and plans, which a capture does not allow. */
    enqueue(context, host, device, stream);
    CUDA(cudaStreamSynchronize(stream));

    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    enqueue(context, host, device, stream);
    CUDA(cudaStreamEndCapture(stream, &graph));
    CUDA(cudaGraphInstantiate(&executable, graph, 0));
    CUDA(cudaGraphDestroy(graph));
    return executable;
}

static void step_in_plain_loops(float *state, const float *weight) {
    double sums[WIDTH] = {0};
    for (int i = 0; i < WIDTH * WIDTH; i++)
        sums[i % WIDTH] += state[i / WIDTH] * weight[i];
    for (int i = 0; i < WIDTH; i++)
        state[i] = (float)tanh(sums[i]);
}

int main(void) {
    exit_if_no_gpu();
    nb_array weight = random_array(NB_DIMS(WIDTH, WIDTH), sqrtf(3.0F / WIDTH));
    nb_engine *engine = build(&weight);
    nb_context *context;
    cudaStream_t stream;
    void *host, *device[2];
    CHECK(nb_context_create(engine, NULL, &context));
    CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CUDA(cudaMallocHost(&host, BYTES)); /* a graph's copies need pinned memory */
    CUDA(cudaMalloc(&device[0], BYTES));
    CUDA(cudaMalloc(&device[1], BYTES));
    memset(host, 0, BYTES);
    cudaGraphExec_t graph = capture(context, host, device, stream);

    /* The graph uses the context's scratch memory, so nothing else may run that meanwhile. */
    for (int launch = 0; launch < LAUNCHES; launch++) {
        nb_array expected = random_array(NB_DIMS(1, WIDTH), 1);
        memcpy(host, expected.data, BYTES);
        CUDA(cudaGraphLaunch(graph, stream));
        for (int step = 0; step < STEPS; step++)
            step_in_plain_loops(expected.data, weight.data);
        CUDA(cudaStreamSynchronize(stream));
        nb_array state = {.type = NB_FLOAT32, .shape = expected.shape, .data = host};
        require_close("a launch against plain loops", &state, &expected, 1e-2);
        nb_array_release(&expected);
    }

    CUDA(cudaGraphExecDestroy(graph)); /* before the context, which it points into */
    nb_context_destroy(context);
    nb_engine_destroy(engine);
    CUDA(cudaFree(device[1]));
    CUDA(cudaFree(device[0]));
    CUDA(cudaFreeHost(host));
    CUDA(cudaStreamDestroy(stream));
    nb_array_release(&weight);
    return 0;
}
