#include "triton/buffers.h"
#include <stdlib.h>
#include <string.h>

#ifdef TRITON_WITH_CUDA
#include <cuda_runtime_api.h>

static server_error *check_cuda(cudaError_t result, const char *name) {
    if (result == cudaSuccess)
        return NULL;
    cudaGetLastError();
    return triton_fail(SERVER_INTERNAL, "%s: %s", name, cudaGetErrorString(result));
}

#define CUDA(function, ...) check_cuda(function(__VA_ARGS__), #function)
#else
#define CUDA(...)                                                                                  \
    triton_fail(SERVER_UNAVAILABLE, "this build of netbuild cannot use a GPU's memory")
#endif

server_error *triton_device_open(const nb_engine *engine, triton_device *device) {
    *device = (triton_device){.gpu = nb_engine_device(engine)};
    if (nb_engine_target(engine) == NB_TARGET_CPU)
        return NULL;
    TRITON_TRY(CUDA(cudaSetDevice, device->gpu));
    return CUDA(cudaStreamCreateWithFlags, &device->stream, cudaStreamNonBlocking);
}

server_error *triton_device_enter(const triton_device *device) {
    return device->stream ? CUDA(cudaSetDevice, device->gpu) : NULL;
}

server_error *triton_device_wait(const triton_device *device) {
    return device->stream ? CUDA(cudaStreamSynchronize, device->stream) : NULL;
}

void triton_device_close(triton_device *device) {
    if (device->stream)
        triton_drop(CUDA(cudaStreamDestroy, device->stream));
}

/* ---- Room ---- */

/* Half as much again as before, so that a size that creeps up seldom needs more. */
static size_t next_room(size_t room, size_t size) {
    return size > room + room / 2 ? size : room + room / 2;
}

static void release_memory(triton_buffer *buffer) {
    if (buffer->memory && buffer->device->stream)
        triton_drop(CUDA(cudaFree, buffer->memory));
    else
        free(buffer->memory);
    buffer->memory = NULL;
    buffer->room = 0;
}

static void release_pinned(triton_buffer *buffer) {
    if (buffer->pinned)
        triton_drop(CUDA(cudaFreeHost, buffer->pinned));
    buffer->pinned = NULL;
    buffer->pinned_room = 0;
}

void triton_buffer_release(triton_buffer *buffer) {
    release_memory(buffer);
    release_pinned(buffer);
}

server_error *triton_buffer_reset(triton_buffer *buffer, size_t size) {
    buffer->size = buffer->written = buffer->uploaded = 0;
    buffer->is_fetched = false;
    if (size > buffer->room) {
        size_t room = next_room(buffer->room, size);
        void *memory = NULL;
        release_memory(buffer);
        if (buffer->device->stream)
            TRITON_TRY(CUDA(cudaMalloc, &memory, room));
        else if (posix_memalign(&memory, NB_MEMORY_ALIGNMENT, room))
            return TRITON_OUT_OF_MEMORY;
        buffer->memory = memory;
        buffer->room = room;
    }
    buffer->size = size;
    return NULL;
}

/* Pinned memory is scarce, and no graph holds its address, so it grows only as requests do. */
static server_error *pin(triton_buffer *buffer) {
    if (buffer->size <= buffer->pinned_room)
        return NULL;
    size_t room = next_room(buffer->pinned_room, buffer->size);
    void *pinned = NULL;
    release_pinned(buffer);
    TRITON_TRY(CUDA(cudaMallocHost, &pinned, room));
    buffer->pinned = pinned;
    buffer->pinned_room = room;
    return NULL;
}

/* ---- Copies ---- */

/* On the CPU it waits. */
static server_error *copy(const triton_device *device, void *to, const void *from, size_t size) {
    (void)to, (void)from, (void)size; /* in a build with no CUDA */
    if (device->stream)
        return CUDA(cudaMemcpyAsync, to, from, size, cudaMemcpyDefault, device->stream);
    TRITON_TRY(CUDA(cudaMemcpyAsync, to, from, size, cudaMemcpyDefault, cudaStreamPerThread));
    return CUDA(cudaStreamSynchronize, cudaStreamPerThread);
}

server_error *triton_copy_to_host(void *to, const void *from, size_t size, server_memory where) {
    if (where == SERVER_GPU_MEMORY)
        return copy(&(triton_device){0}, to, from, size);
    memcpy(to, from, size);
    return NULL;
}

/* All that the host has added goes in one copy. */
static server_error *upload(triton_buffer *buffer) {
    size_t start = buffer->uploaded;
    buffer->uploaded = buffer->written;
    return start == buffer->written ? NULL
                                    : copy(buffer->device, buffer->memory + start,
                                           buffer->pinned + start, buffer->written - start);
}

server_error *triton_buffer_append(triton_buffer *buffer, const void *data, size_t size,
                                   server_memory where) {
    size_t start = buffer->written;
    if (size > buffer->size - start)
        return triton_fail(SERVER_INTERNAL, "an input has more bytes than the server has said");
    if (size == 0)
        return NULL;
    if (!buffer->device->stream) {
        buffer->written += size;
        return triton_copy_to_host(buffer->memory + start, data, size, where);
    }
    if (where == SERVER_GPU_MEMORY) {
        TRITON_TRY(upload(buffer));
        buffer->uploaded = buffer->written += size;
        return copy(buffer->device, buffer->memory + start, data, size);
    }
    TRITON_TRY(pin(buffer));
    memcpy(buffer->pinned + start, data, size);
    buffer->written += size;
    return buffer->written == buffer->size ? upload(buffer) : NULL;
}

server_error *triton_buffer_read(triton_buffer *buffer, size_t offset, void *data, size_t size,
                                 server_memory where) {
    if (offset + size > buffer->size)
        return triton_fail(SERVER_INTERNAL, "an output has fewer bytes than its shape");
    if (where == SERVER_GPU_MEMORY)
        return copy(buffer->device, data, buffer->memory + offset, size);
    if (buffer->device->stream && !buffer->is_fetched) {
        TRITON_TRY(pin(buffer));
        TRITON_TRY(copy(buffer->device, buffer->pinned, buffer->memory, buffer->size));
        TRITON_TRY(triton_device_wait(buffer->device));
        buffer->is_fetched = true;
    }
    memcpy(data, (buffer->device->stream ? buffer->pinned : buffer->memory) + offset, size);
    return NULL;
}
