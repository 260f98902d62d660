/* Memory for a test's inputs and outputs, on the host or the GPU, with guard bytes round it. */
#ifndef NB_TESTS_SUPPORT_BUFFER_H
#define NB_TESTS_SUPPORT_BUFFER_H

#include "support/model.h"

#ifdef NB_WITH_CUDA
#include <cuda_runtime_api.h>
#define assert_cuda(call) assert_string_equal(cudaGetErrorName(call), "cudaSuccess")
#endif

typedef struct buffer {
    char *address; /* no more aligned than the target demands */
    size_t size;
    bool on_gpu;
} buffer;

/* Holds `contents`, or NaNs if that is NULL, and lasts to the end of the test. */
buffer buffer_create(bool on_gpu, const void *contents, size_t size);

/* A copy on the host, which waits for no stream but the legacy one. Fails if a guard has changed.
 */
void *buffer_read(buffer source);

#endif
