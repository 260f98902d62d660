#include "support/buffer.h"
#include <stdlib.h>

enum { GUARD_SIZE = 1024 + NB_DEVICE_ALIGNMENT, GUARD_BYTE = 0xFF };

/* In a program with AddressSanitizer, even reading a guard is caught. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__attribute__((weak)) void __asan_poison_memory_region(const volatile void *start, size_t size);
__attribute__((weak)) void __asan_unpoison_memory_region(const volatile void *start, size_t size);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void protect_guards(buffer b, bool protects) {
    void (*mark)(const volatile void *, size_t) =
        protects ? __asan_poison_memory_region : __asan_unpoison_memory_region;
    if (mark) {
        mark(b.address - GUARD_SIZE, GUARD_SIZE);
        mark(b.address + b.size, GUARD_SIZE);
    }
}

#ifdef NB_WITH_CUDA
static void release_on_gpu(void *memory) {
    cudaFree(memory);
}
#endif

buffer buffer_create(bool on_gpu, const void *contents, size_t size) {
    size_t total = GUARD_SIZE + size + GUARD_SIZE;
    char *memory = memset(test_memory(total), GUARD_BYTE, total);
    if (contents)
        memcpy(memory + GUARD_SIZE, contents, size);
#ifdef NB_WITH_CUDA
    if (on_gpu) {
        const char *image = memory;
        assert_cuda(cudaMalloc((void **)&memory, total));
        test_defer(release_on_gpu, memory);
        assert_cuda(cudaMemcpy(memory, image, total, cudaMemcpyHostToDevice));
        assert_cuda(cudaStreamSynchronize(NULL));
    }
#endif
    buffer made = {memory + GUARD_SIZE, size, on_gpu};
    protect_guards(made, true);
    return made;
}

void *buffer_read(buffer source) {
    size_t total = GUARD_SIZE + source.size + GUARD_SIZE;
    unsigned char *image = test_memory(total);
    protect_guards(source, false);
    if (!source.on_gpu)
        memcpy(image, source.address - GUARD_SIZE, total);
#ifdef NB_WITH_CUDA
    else
        assert_cuda(cudaMemcpy(image, source.address - GUARD_SIZE, total, cudaMemcpyDeviceToHost));
#endif
    protect_guards(source, true);
    for (size_t i = 0; i < GUARD_SIZE; i++)
        if (image[i] != GUARD_BYTE || image[total - 1 - i] != GUARD_BYTE)
            fail_msg("something wrote outside a tensor of %zu bytes", source.size);
    return image + GUARD_SIZE;
}
