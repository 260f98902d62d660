#include "cli/timing/timer.h"

#ifdef CLI_WITH_CUDA

#include "cli/timing/gpu.h"

struct cli_gpu_timer {
    const cli_job *job;
    cudaStream_t stream;
    cudaEvent_t starts[CLI_GPU_BATCH], stops[CLI_GPU_BATCH];
    void **buffers;
};

static cli_status move_buffer(cli_gpu_timer *timer, int32_t index) {
    const cli_job *job = timer->job;
    size_t size = nb_array_size(&job->buffers[index]);
    if (size == 0)
        return CLI_OK;
    CLI_CUDA(cudaMalloc(&timer->buffers[index], size));
    if (job->io[index].is_input)
        CLI_CUDA(cudaMemcpyAsync(timer->buffers[index], job->buffers[index].data, size,
                                 cudaMemcpyHostToDevice, timer->stream));
    return cli_check(
        nb_context_set_tensor_address(job->context, job->io[index].name, timer->buffers[index]));
}

cli_status cli_gpu_timer_create(const cli_job *job, cli_gpu_timer **timer) {
    cli_gpu_timer *made = *timer = CLI_NEW(cli_gpu_timer, 1);
    made->job = job;
    made->buffers = CLI_NEW(void *, (size_t)job->io_count);
    CLI_TRY(cli_enter_device(job->options->device));
    CLI_CUDA(cudaStreamCreateWithFlags(&made->stream, cudaStreamNonBlocking));
    for (int i = 0; i < CLI_GPU_BATCH; i++) {
        CLI_CUDA(cudaEventCreateWithFlags(&made->starts[i], cudaEventDefault));
        CLI_CUDA(cudaEventCreateWithFlags(&made->stops[i], cudaEventDefault));
    }
    for (int32_t i = 0; i < job->io_count; i++)
        CLI_TRY(move_buffer(made, i));
    return cli_check_cuda(cudaStreamSynchronize(made->stream));
}

void cli_gpu_timer_destroy(cli_gpu_timer *timer) {
    if (!timer || !timer->stream)
        return;
    cudaStreamSynchronize(timer->stream);
    for (int32_t i = 0; i < timer->job->io_count; i++)
        cudaFree(timer->buffers[i]);
    for (int i = 0; i < CLI_GPU_BATCH; i++) {
        if (timer->starts[i])
            cudaEventDestroy(timer->starts[i]);
        if (timer->stops[i])
            cudaEventDestroy(timer->stops[i]);
    }
    cudaStreamDestroy(timer->stream);
}

cli_status cli_gpu_timer_run(cli_gpu_timer *timer, cli_sample *samples) {
    for (int i = 0; i < CLI_GPU_BATCH; i++) {
        CLI_CUDA(cudaEventRecord(timer->starts[i], timer->stream));
        double start = cli_now();
        CLI_CALL(nb_context_execute_async(timer->job->context, timer->stream));
        samples[i].enqueue = 1e3 * (cli_now() - start);
        CLI_CUDA(cudaEventRecord(timer->stops[i], timer->stream));
    }
    CLI_CALL(nb_context_synchronize(timer->job->context));
    CLI_CUDA(cudaStreamSynchronize(timer->stream));
    for (int i = 0; i < CLI_GPU_BATCH; i++) {
        float milliseconds;
        CLI_CUDA(cudaEventElapsedTime(&milliseconds, timer->starts[i], timer->stops[i]));
        samples[i].latency = milliseconds;
    }
    return CLI_OK;
}

#else /* Such a build has no CUDA engines, so it never gets here. */

cli_status cli_gpu_timer_create(const cli_job *job, cli_gpu_timer **timer) {
    (void)job, (void)timer;
    return CLI_FAIL("this netbuild was compiled without CUDA");
}

void cli_gpu_timer_destroy(cli_gpu_timer *timer) {
    (void)timer;
}

cli_status cli_gpu_timer_run(cli_gpu_timer *timer, cli_sample *samples) {
    (void)samples;
    return cli_gpu_timer_create(NULL, &timer);
}

#endif
