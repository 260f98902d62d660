/* Timing an engine of fixed shapes, with its inputs in the target's memory already. */
#ifndef TIMING_H
#define TIMING_H

#include "gpu.h"
#include <time.h>

typedef struct {
    int warm_up; /* untimed runs; the first one also records the CUDA graph */
    int runs;    /* for each figure */
    int repeats; /* the number of figures */
} timing;

static inline void run_repeatedly(nb_context *context, nb_stream stream, int runs) {
    for (int i = 0; i < runs; i++)
        CHECK(nb_context_execute_async(context, stream));
}

static inline nb_io_info io_info(const nb_engine *engine, int32_t index) {
    nb_io_info info;
    CHECK(nb_engine_get_io_info(engine, index, &info));
    return info;
}

#ifndef WITHOUT_CUDA
/* Runs are only enqueued, so the host's clock would time nothing. Events take the GPU's time. */
static inline void time_on_gpu(nb_engine *engine, nb_context *context, const nb_array *tensors,
                               timing plan, double *milliseconds) {
    cudaStream_t stream;
    cudaEvent_t start, stop;
    CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CUDA(cudaEventCreate(&start));
    CUDA(cudaEventCreate(&stop));
    int32_t count = nb_engine_io_count(engine);
    void **buffers = allocate((size_t)count, sizeof *buffers);
    for (int32_t i = 0; i < count; i++) {
        size_t size = nb_array_size(&tensors[i]);
        CUDA(cudaMalloc(&buffers[i], size));
        CUDA(cudaMemcpyAsync(buffers[i], tensors[i].data, size, cudaMemcpyHostToDevice, stream));
        CHECK(nb_context_set_tensor_address(context, io_info(engine, i).name, buffers[i]));
    }

    run_repeatedly(context, stream, plan.warm_up);
    for (int repeat = 0; repeat < plan.repeats; repeat++) {
        float elapsed;
        CUDA(cudaEventRecord(start, stream));
        run_repeatedly(context, stream, plan.runs);
        CUDA(cudaEventRecord(stop, stream));
        CUDA(cudaEventSynchronize(stop));
        CUDA(cudaEventElapsedTime(&elapsed, start, stop));
        milliseconds[repeat] = elapsed / plan.runs;
    }

    for (int32_t i = 0; i < count; i++) {
        if (!io_info(engine, i).is_input)
            CUDA(cudaMemcpy(tensors[i].data, buffers[i], nb_array_size(&tensors[i]),
                            cudaMemcpyDeviceToHost));
        CUDA(cudaFree(buffers[i]));
    }
    free(buffers);
    CUDA(cudaEventDestroy(stop));
    CUDA(cudaEventDestroy(start));
    CUDA(cudaStreamDestroy(stream));
}
#endif

static inline double host_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

/* On the CPU there is no stream, and a run is over when the call returns. */
static inline void time_on_cpu(nb_engine *engine, nb_context *context, const nb_array *tensors,
                               timing plan, double *milliseconds) {
    for (int32_t i = 0; i < nb_engine_io_count(engine); i++)
        CHECK(nb_context_set_tensor_address(context, io_info(engine, i).name, tensors[i].data));
    run_repeatedly(context, NULL, plan.warm_up);
    for (int repeat = 0; repeat < plan.repeats; repeat++) {
        double start = host_milliseconds();
        run_repeatedly(context, NULL, plan.runs);
        milliseconds[repeat] = (host_milliseconds() - start) / plan.runs;
    }
}

/* Gives the mean time of a run for each repeat. `tensors` are the engine's inputs and then its
 * outputs, which receive the last run's values. */
static inline void time_engine(nb_engine *engine, const nb_array *tensors, timing plan,
                               double *milliseconds) {
    nb_context *context;
    CHECK(nb_context_create(engine, NULL, &context));
#ifndef WITHOUT_CUDA
    if (nb_engine_target(engine) == NB_TARGET_CUDA)
        time_on_gpu(engine, context, tensors, plan, milliseconds);
    else
#endif
        time_on_cpu(engine, context, tensors, plan, milliseconds);
    nb_context_destroy(context);
}

#endif
