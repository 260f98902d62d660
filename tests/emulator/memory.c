/* Device memory is the host's, of the exact size, so that AddressSanitizer guards its ends. */
#include "runtime.h"
#include <stdlib.h>
#include <string.h>

typedef struct allocation {
    char *start;
    size_t size;
    enum cudaMemoryType type;
    int device;
    struct allocation *older;
} allocation;

static allocation *newest;
static int successes_left = -1;

void emulator_fail_allocation(int successes) {
    LOCKED();
    successes_left = successes;
}

static const allocation *find(const void *address) {
    for (const allocation *at = newest; at; at = at->older)
        if ((uintptr_t)address - (uintptr_t)at->start < at->size)
            return at;
    return NULL;
}

size_t memory_room(const void *address) {
    LOCKED();
    const allocation *found = find(address);
    return found && found->type == cudaMemoryTypeDevice
               ? found->size - (size_t)((const char *)address - found->start)
               : 0;
}

const char *memory_start(const void *address) {
    LOCKED();
    const allocation *found = find(address);
    return found && found->type == cudaMemoryTypeDevice ? found->start : NULL;
}

static cudaError_t allocate(void **memory, size_t size, enum cudaMemoryType type) {
    LOCKED();
    struct cudaDeviceProp properties;
    RUNTIME_TRY(cudaGetDeviceProperties(&properties, runtime_device));
    RUNTIME_TRY(capture_forbid_unsafe("allocating during a capture"));
    *memory = NULL;
    if (!size)
        return cudaSuccess;
    bool fails = successes_left >= 0 && successes_left-- == 0;
    if (fails || size > properties.totalGlobalMem - (size_t)runtime_counts.live_bytes ||
        posix_memalign(memory, 256, size))
        return runtime_refuse(cudaErrorMemoryAllocation, NULL);
    memset(*memory, GARBAGE, size);
    allocation made = {*memory, size, type, runtime_device, newest};
    newest = runtime_copy(&made, sizeof made);
    runtime_counts.allocations++;
    runtime_counts.live_objects++;
    runtime_counts.live_bytes += (int64_t)size;
    return cudaSuccess;
}

static cudaError_t release(void *memory, enum cudaMemoryType type) {
    LOCKED();
    if (!memory)
        return cudaSuccess;
    RUNTIME_TRY(capture_forbid_unsafe("freeing during a capture"));
    stream_finish_all();
    allocation **link = &newest;
    while (*link && (*link)->start != memory)
        link = &(*link)->older;
    allocation *found = *link;
    if (!found || found->type != type)
        runtime_fault("%p is freed, but was not allocated that way", memory);
    *link = found->older;
    runtime_counts.live_objects--;
    runtime_counts.live_bytes -= (int64_t)found->size;
    free(found);
    free(memory);
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
    return allocate(devPtr, size, cudaMemoryTypeDevice);
}

cudaError_t cudaMallocHost(void **ptr, size_t size) {
    return allocate(ptr, size, cudaMemoryTypeHost);
}

cudaError_t cudaFree(void *devPtr) {
    return release(devPtr, cudaMemoryTypeDevice);
}

cudaError_t cudaFreeHost(void *ptr) {
    return release(ptr, cudaMemoryTypeHost);
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *ptr) {
    LOCKED();
    const allocation *found = find(ptr);
    *attributes = (struct cudaPointerAttributes){.device = cudaInvalidDeviceId};
    if (found) {
        attributes->type = found->type;
        attributes->device = found->device;
        attributes->devicePointer = (void *)ptr;
    }
    if (attributes->type != cudaMemoryTypeDevice)
        attributes->hostPointer = (void *)ptr;
    return cudaSuccess;
}

static cudaError_t check_range(const void *address, size_t size, bool has_to_be_device) {
    const allocation *found = find(address);
    if (!found && has_to_be_device)
        return runtime_refuse(cudaErrorInvalidValue, "a host address stands for a device's");
    if (found && size > found->size - (size_t)((const char *)address - found->start))
        return runtime_refuse(cudaErrorInvalidValue, "a range passes the end of its allocation");
    return cudaSuccess;
}

/* As in CUDA, pageable memory is read before the call returns, and a copy to it is waited for. */
cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    LOCKED();
    if (!count)
        return cudaSuccess;
    bool within = kind == cudaMemcpyDeviceToDevice;
    RUNTIME_TRY(check_range(dst, count, within || kind == cudaMemcpyHostToDevice));
    RUNTIME_TRY(check_range(src, count, within || kind == cudaMemcpyDeviceToHost));
    stream = stream_resolve(stream);
    work copy = {.kind = WORK_COPY, .to = dst, .from = src, .size = count};
    copy.crosses_bus = kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToHost;
    if (!find(src) && !stream->capture)
        copy.bytes = (void *)src;
    RUNTIME_TRY(stream_enqueue(stream, &copy));
    return find(dst) || stream->capture ? cudaSuccess : cudaStreamSynchronize(stream);
}

cudaError_t cudaMemcpy2DAsync(void *dst, size_t dpitch, const void *src, size_t spitch,
                              size_t width, size_t height, enum cudaMemcpyKind kind,
                              cudaStream_t stream) {
    if (width > dpitch || width > spitch || dpitch > INT32_MAX || spitch > INT32_MAX)
        return runtime_refuse(cudaErrorInvalidPitchValue, "a pitch is too small or too large");
    for (size_t row = 0; row < height; row++)
        RUNTIME_TRY(cudaMemcpyAsync((char *)dst + row * dpitch, (const char *)src + row * spitch,
                                    width, kind, stream));
    return cudaSuccess;
}

/* A copy from pageable memory to a device may still be under way when this returns. */
cudaError_t cudaMemcpy(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind) {
    LOCKED();
    RUNTIME_TRY(cudaMemcpyAsync(dst, src, count, kind, NULL));
    return find(src) ? cudaStreamSynchronize(NULL) : cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
    LOCKED();
    if (!count)
        return cudaSuccess;
    RUNTIME_TRY(check_range(devPtr, count, true));
    work fill = {.kind = WORK_FILL, .to = devPtr, .fill = value, .size = count};
    return stream_enqueue(stream_resolve(stream), &fill);
}

cudaError_t cudaMemset(void *devPtr, int value, size_t count) {
    return cudaMemsetAsync(devPtr, value, count, NULL);
}
