/* Calling the CUDA runtime, in a build that has it. */
#ifndef CLI_GPU_H
#define CLI_GPU_H

#include "cli/output/report.h"
#include <cuda_runtime_api.h>

static inline cli_status cli_check_cuda(cudaError_t error) {
    return error == cudaSuccess ? CLI_OK : CLI_FAIL("CUDA: %s", cudaGetErrorString(error));
}

#define CLI_CUDA(call) CLI_TRY(cli_check_cuda(call))

/* Makes the GPU that --device names the thread's current one. */
static inline cli_status cli_enter_device(int32_t device) {
    return device == NB_CURRENT_DEVICE ? CLI_OK : cli_check_cuda(cudaSetDevice(device));
}

#endif
