/* What the recipes that call CUDA share. -DWITHOUT_CUDA leaves their GPU parts out. */
#ifndef GPU_H
#define GPU_H

#include "recipe.h"

#ifndef WITHOUT_CUDA
#include <cuda_runtime_api.h>

static inline void check_cuda(cudaError_t error, const char *call) {
    require(error == cudaSuccess, call, cudaGetErrorString(error));
}

#define CUDA(call) check_cuda(call, #call)
#endif

/* Having no GPU is not a failure. */
static inline void exit_if_no_gpu(void) {
    int32_t count;
    if (nb_target_get_device_count(NB_TARGET_CUDA, &count) == NB_OK)
        return;
    printf("This recipe needs a GPU: %s\n", nb_last_error());
    exit(EXIT_SUCCESS);
}

#endif
