/* Opening a GPU, and its memory. */
#include "base/fork.h"
#include "targets/cuda/codegen/kernel.h"
#include <stdio.h>

enum { OLDEST_ARCHITECTURE = 75 };
/* Before CUDA 12.3, of driver 545, a graph cannot hold a programmatic dependent launch. */
enum { PROGRAMMATIC_EDGES = 12030 };

/* After these, all of the process's work on the GPU fails. */
static bool is_sticky(cudaError_t error) {
    switch (error) {
    case cudaErrorECCUncorrectable:
    case cudaErrorContained:
    case cudaErrorIllegalAddress:
    case cudaErrorLaunchTimeout:
    case cudaErrorAssert:
    case cudaErrorHardwareStackError:
    case cudaErrorIllegalInstruction:
    case cudaErrorMisalignedAddress:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorInvalidPc:
    case cudaErrorLaunchFailure:
    case cudaErrorTensorMemoryLeak:
    case cudaErrorMpsClientTerminated:
    case cudaErrorExternalDevice: return true;
    default: return false;
    }
}

nb_status nb_cuda_check(cudaError_t error, const char *call) {
    if (error == cudaSuccess)
        return NB_OK;
    cudaGetLastError(); /* so that the caller's next check does not find it */
    return NB_FAIL_WITH(
        error == cudaErrorMemoryAllocation ? NB_ERROR_OUT_OF_MEMORY : NB_ERROR_DEVICE,
        is_sticky(error) ? NB_DETAIL_DEVICE_LOST : NB_DETAIL_NONE, "%s failed: %s (%s)", call,
        cudaGetErrorString(error), cudaGetErrorName(error));
}

/* That of the process in which netbuild started CUDA, or 0. */
static atomic_int starting_generation;

nb_status nb_cuda_check_process(void) {
    if (!starting_generation || starting_generation == nb_fork_generation())
        return NB_OK;
    return NB_FAIL(NB_ERROR_UNAVAILABLE,
                   "this process was forked from one that had started CUDA, which cannot be used "
                   "across a fork; fork first, and load the engine in the child");
}

nb_status nb_cuda_count_devices(int *count) {
    int driver = 0;
    *count = 0;
    NB_TRY(nb_cuda_check_process());
    starting_generation = nb_fork_generation(); /* first, in case another thread forks meanwhile */
    cudaError_t error = cudaGetDeviceCount(count);
    if (error == cudaSuccess && *count > 0)
        return NB_OK;
    starting_generation = 0;
    *count = 0;
    cudaGetLastError();
    cudaDriverGetVersion(&driver);
    if (driver == 0)
        return NB_FAIL(NB_ERROR_UNAVAILABLE, "there is no GPU, or no NVIDIA driver is installed");
    if (error == cudaErrorInsufficientDriver)
        return NB_FAIL(
            NB_ERROR_UNAVAILABLE,
            "the NVIDIA driver supports CUDA %d.%d, and this netbuild needs CUDA %d; upgrade to "
            "driver %d or later",
            driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000,
            CUDART_VERSION < 13000 ? 525 : 580);
    return NB_FAIL(NB_ERROR_UNAVAILABLE, "there is no usable GPU (%s)",
                   cudaGetErrorString(error == cudaSuccess ? cudaErrorNoDevice : error));
}

static nb_status open_hardware(nb_cuda_device *device, int ordinal) {
    int count, driver, previous;
    NB_TRY(nb_cuda_count_devices(&count));
    if (ordinal == NB_CURRENT_DEVICE)
        NB_TRY(NB_CUDA(cudaGetDevice, &ordinal));
    if (ordinal < 0 || ordinal >= count)
        return NB_INVALID("there is no GPU %d: this machine has %d, numbered from 0", ordinal,
                          count);
    struct cudaDeviceProp properties;
    NB_TRY(NB_CUDA(cudaGetDeviceProperties, &properties, ordinal));
    nb_device_info *info = &device->base.info;
    snprintf(info->name, sizeof info->name, "%s", properties.name);
    info->memory = properties.totalGlobalMem;
    info->processors = properties.multiProcessorCount;
    info->compute_capability = device->architecture = 10 * properties.major + properties.minor;
    if (device->architecture < OLDEST_ARCHITECTURE)
        return NB_FAIL(NB_ERROR_UNAVAILABLE,
                       "%s has compute capability %d.%d, and netbuild needs 7.5", info->name,
                       properties.major, properties.minor);
    device->base.ordinal = ordinal;
    device->base.generation = nb_fork_generation();
    device->shared_limit = properties.sharedMemPerBlockOptin;
    NB_TRY(NB_CUDA(cudaDriverGetVersion, &driver));
    device->has_pdl = device->architecture >= 90 && driver >= PROGRAMMATIC_EDGES;
    nb_cuda_find_libraries(device);
    NB_TRY(nb_cuda_retain_context(device));
    NB_TRY(nb_cuda_enter(&device->base, &previous));
    nb_status status =
        NB_CUDA(cudaStreamCreateWithFlags, &device->copy_stream, cudaStreamNonBlocking);
    nb_cuda_leave(&device->base, previous);
    return status;
}

static nb_status open_offline(nb_cuda_device *device, nb_card card) {
    if (!card.capability)
        NB_TRY(nb_card_find(0, &card));
    device->architecture = card.capability;
    device->base.info.processors = card.processors;
    device->shared_limit = (size_t)card.shared_limit;
    return NB_OK;
}

nb_status nb_cuda_open(const nb_device_options *options, nb_device **device) {
    nb_cuda_device *made = NB_NEW(nb_cuda_device, 1);
    if (!made)
        return NB_ERROR_OUT_OF_MEMORY;
    *made = (nb_cuda_device){.base = {&nb_cuda_backend, .offline = options->offline,
                                      .allocator = nb_choose_device_allocator(options)},
                             .faults.lock = PTHREAD_MUTEX_INITIALIZER,
                             .has_cudnn = true,
                             .has_cublaslt = true};
    nb_cuda_init_handles(made);
    nb_status status =
        options->offline ? open_offline(made, options->card) : open_hardware(made, options->device);
    made->base.card =
        (nb_card){made->architecture, made->base.info.processors, (int)made->shared_limit};
    made->excluded = options->excluded;
    made->has_cudnn &= !nb_spec_uses(nb_cudnn_conv_family.name, made->excluded);
    made->has_cublaslt &= !nb_spec_uses(nb_cublaslt_family.name, made->excluded);
    if (status == NB_OK)
        *device = &made->base;
    else
        nb_cuda_close(&made->base);
    return status;
}

void nb_cuda_close(nb_device *base) {
    nb_cuda_device *device = (nb_cuda_device *)base;
    int previous = 0;
    bool entered = device->copy_stream && nb_cuda_enter(base, &previous) == NB_OK;
    nb_kernels_release(device);
    nb_cuda_release_faults(&device->faults, entered);
    nb_cuda_destroy_handles(device);
    if (entered) {
        cudaStreamDestroy(device->copy_stream);
        nb_cuda_leave(base, previous);
    }
    nb_cuda_release_context(device);
    nb_free(device);
}

/* ---- Memory ---- */

static nb_status ask_allocator(nb_device *device, size_t size, void **memory) {
    *memory = device->allocator.allocate(device->allocator.user, device->ordinal, size);
    if (!*memory)
        return NB_FAIL(NB_ERROR_OUT_OF_MEMORY, "the device allocator has no room");
    nb_status status =
        (uintptr_t)*memory % NB_MEMORY_ALIGNMENT == 0
            ? nb_cuda_check_address(device, *memory)
            : NB_INVALID("the address %p is not a multiple of %d", *memory, NB_MEMORY_ALIGNMENT);
    if (status != NB_OK) {
        nb_prefix_error("the device allocator");
        nb_cuda_release(device, *memory);
    }
    return status;
}

nb_status nb_cuda_allocate(nb_device *device, size_t size, void **memory) {
    nb_status status = device->allocator.allocate ? ask_allocator(device, size, memory)
                                                  : NB_CUDA(cudaMalloc, memory, size);
    if (status != NB_OK) {
        *memory = NULL;
        nb_prefix_error("cannot allocate %zu bytes on %s", size, device->info.name);
    }
    return status;
}

void nb_cuda_release(nb_device *device, void *memory) {
    if (device->allocator.release)
        device->allocator.release(device->allocator.user, device->ordinal, memory);
    else
        cudaFree(memory);
}

nb_status nb_cuda_copy(nb_device *device, void *to, const void *from, size_t size) {
    cudaStream_t stream = ((nb_cuda_device *)device)->copy_stream;
    NB_TRY(NB_CUDA(cudaMemcpyAsync, to, from, size, cudaMemcpyDefault, stream));
    return NB_CUDA(cudaStreamSynchronize, stream);
}

/* A pitch has a limit, which one row does without. */
nb_status nb_cuda_copy_rows(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                            size_t size, size_t rows, nb_stream stream) {
    if (rows > 1 && to_pitch <= INT32_MAX && from_pitch <= INT32_MAX)
        return NB_CUDA(cudaMemcpy2DAsync, to, to_pitch, from, from_pitch, size, rows,
                       cudaMemcpyDefault, stream);
    for (size_t row = 0; row < rows; row++)
        NB_TRY(NB_CUDA(cudaMemcpyAsync, (char *)to + row * to_pitch,
                       (const char *)from + row * from_pitch, size, cudaMemcpyDefault, stream));
    return NB_OK;
}

nb_status nb_cuda_fill(void *memory, int byte, size_t size, nb_stream stream) {
    return NB_CUDA(cudaMemsetAsync, memory, byte, size, stream);
}

nb_status nb_cuda_check_address(nb_device *device, const void *address) {
    struct cudaPointerAttributes attributes;
    NB_TRY(NB_CUDA(cudaPointerGetAttributes, &attributes, address));
    if (attributes.type == cudaMemoryTypeUnregistered)
        return NB_INVALID(
            "the address %p is ordinary host memory; give memory from cudaMalloc, or call "
            "nb_context_execute_host",
            address);
    if (!attributes.devicePointer)
        return NB_INVALID("the address %p belongs to GPU %d, but the engine runs on GPU %d",
                          address, attributes.device, device->ordinal);
    return NB_OK;
}
