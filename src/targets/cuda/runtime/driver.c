/* The GPU's primary context, which netbuild makes current only while it works.
 *
 * The runtime cannot do that: cudaSetDevice replaces a context of the caller's own, and returning
 * to a thread's first GPU starts CUDA there. The driver's stack of contexts can. */
#include "targets/cuda/cuda_target.h"
#include <cudaTypedefs.h>

/* Asking for the functions as they were in CUDA 12.0 gets them from every driver since 525. */
enum { OLDEST_DRIVER = 12000 };

#define FUNCTIONS(X)                                                                               \
    X(DeviceGet, v2000)                                                                            \
    X(DevicePrimaryCtxRetain, v7000)                                                               \
    X(DevicePrimaryCtxRelease, v11000)                                                             \
    X(CtxPushCurrent, v4000)                                                                       \
    X(CtxPopCurrent, v4000)                                                                        \
    X(CtxGetDevice, v2000)                                                                         \
    X(StreamGetCtx, v9020)

struct nb_primary_context {
#define MEMBER(name, version) PFN_cu##name##_##version name;
    FUNCTIONS(MEMBER)
    CUdevice device;
    CUcontext context;
};

static nb_status checked(CUresult result, const char *function) {
    /* The runtime's errors have the driver's numbers. */
    return nb_cuda_check((cudaError_t)result, function);
}
#define DRIVER(primary, name, ...) checked((primary)->name(__VA_ARGS__), "cu" #name)

static nb_status find_function(const char *name, void *pointer) {
    void *function = NULL;
    enum cudaDriverEntryPointQueryResult found;
    NB_TRY(NB_CUDA(cudaGetDriverEntryPointByVersion, name, &function, OLDEST_DRIVER,
                   cudaEnableDefault, &found));
    if (!function)
        return NB_FAIL(NB_ERROR_UNAVAILABLE, "the NVIDIA driver lacks %s; upgrade the driver",
                       name);
    memcpy(pointer, (const void *)&function, sizeof function);
    return NB_OK;
}

static nb_status retain(nb_primary_context *primary, int ordinal) {
#define FIND(name, version) NB_TRY(find_function("cu" #name, (void *)&primary->name));
    FUNCTIONS(FIND)
    /* The runtime's own hold keeps the context, which is slow to start, between two engines. */
    NB_TRY(NB_CUDA(cudaInitDevice, ordinal, 0, 0));
    NB_TRY(DRIVER(primary, DeviceGet, &primary->device, ordinal));
    return DRIVER(primary, DevicePrimaryCtxRetain, &primary->context, primary->device);
}

nb_status nb_cuda_retain_context(nb_cuda_device *device) {
    nb_primary_context *primary = NB_NEW(nb_primary_context, 1);
    nb_status status = primary ? retain(primary, device->base.ordinal) : NB_ERROR_OUT_OF_MEMORY;
    if (status == NB_OK)
        device->primary = primary;
    else
        nb_free(primary);
    return status;
}

void nb_cuda_release_context(nb_cuda_device *device) {
    if (device->primary)
        device->primary->DevicePrimaryCtxRelease(device->primary->device);
    nb_free(device->primary);
}

/* `previous` is the thread's capture mode. That is relaxed meanwhile, so that preparing a shape
 * breaks no capture that is under way. */
nb_status nb_cuda_enter(nb_device *device, int *previous) {
    const nb_primary_context *primary = ((nb_cuda_device *)device)->primary;
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    NB_TRY(nb_cuda_check_process());
    NB_TRY(DRIVER(primary, CtxPushCurrent, primary->context));
    cudaThreadExchangeStreamCaptureMode(&mode);
    *previous = (int)mode;
    return NB_OK;
}

void nb_cuda_leave(nb_device *device, int previous) {
    enum cudaStreamCaptureMode mode = (enum cudaStreamCaptureMode)previous;
    CUcontext own;
    cudaThreadExchangeStreamCaptureMode(&mode);
    ((nb_cuda_device *)device)->primary->CtxPopCurrent(&own);
}

nb_status nb_cuda_check_stream(const nb_cuda_device *device, nb_stream stream, cudaEvent_t event) {
    const nb_primary_context *primary = device->primary;
    CUcontext context;
    CUdevice owner = 0;
    NB_TRY(DRIVER(primary, StreamGetCtx, stream, &context));
    if (context == primary->context)
        return NB_OK;
    NB_TRY(DRIVER(primary, CtxPushCurrent, context));
    nb_status status = DRIVER(primary, CtxGetDevice, &owner);
    primary->CtxPopCurrent(&context);
    NB_TRY(status);
    if (owner != primary->device)
        return NB_INVALID("the stream belongs to GPU %d, but the engine runs on GPU %d", owner,
                          device->base.ordinal);
    /* A green context is part of the primary one, so only the driver can tell. */
    if (NB_CUDA(cudaEventRecord, event, stream) == NB_OK)
        return NB_OK;
    return NB_INVALID("the stream belongs to a context of your own, but the engine runs in the "
                      "GPU's primary context; create streams and memory with that one current "
                      "(cuDevicePrimaryCtxRetain)");
}
