/* Loading kernels and checking launches. A library has one kernel, so they share a handle. */
#include "compiler.h"
#include "runtime.h"
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *replaced, *replacement;

void emulator_replace_in_kernels(const char *right, const char *wrong) {
    LOCKED();
    replaced = right;
    replacement = wrong;
}

/* NULL if there is nothing to replace in it. */
static char *with_replacement(const char *cubin) {
    LOCKED();
    const char *found = replaced ? strstr(cubin, replaced) : NULL;
    if (!found)
        return NULL;
    char *edited = runtime_allocate(strlen(cubin) + strlen(replacement) + 1);
    char *rest = stpcpy(mempcpy(edited, cubin, (size_t)(found - cubin)), replacement);
    stpcpy(rest, found + strlen(replaced));
    return edited;
}

cudaError_t cudaLibraryLoadData(cudaLibrary_t *library, const void *code,
                                enum cudaJitOption *jitOptions, void **jitOptionsValues,
                                unsigned int numJitOptions, enum cudaLibraryOption *libraryOptions,
                                void **libraryOptionValues, unsigned int numLibraryOptions) {
    (void)jitOptions, (void)jitOptionsValues, (void)numJitOptions;
    (void)libraryOptions, (void)libraryOptionValues, (void)numLibraryOptions;
    char *text_path = NULL, *edited = with_replacement(code);
    void *opened = compiler_open(edited ? edited : code, &text_path);
    free(edited);
    if (!opened)
        return runtime_refuse(cudaErrorInvalidKernelImage, NULL);
    LOCKED();
    kernel_code *kernel = runtime_create_object(sizeof *kernel);
    kernel->library = opened;
    kernel->text_path = text_path;
    kernel->text = strdup((const char *)code + strlen(CUBIN_HEADER));
    void *call = dlsym(opened, "emulated_call");
    memcpy((void *)&kernel->call, (const void *)&call, sizeof call);
    kernel->argument_size = *(const size_t *)dlsym(opened, "emulated_argument_size");
    kernel->thread_limit = *(const int *)dlsym(opened, "emulated_thread_limit");
    for (int device = 0; device < DEVICE_LIMIT; device++)
        kernel->shared_limit[device] = SHARED_LIMIT;
    *library = (cudaLibrary_t)kernel;
    return cudaSuccess;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t *pKernel, cudaLibrary_t library, const char *name) {
    LOCKED();
    kernel_code *kernel = (kernel_code *)library;
    runtime_check_object((runtime_object *)kernel, "library");
    kernel->function = dlsym(kernel->library, name);
    (void)snprintf(kernel->name, sizeof kernel->name, "%s", name);
    *pKernel = (cudaKernel_t)kernel;
    return kernel->function ? cudaSuccess : runtime_refuse(cudaErrorSymbolNotFound, name);
}

/* Launches that are still pending then fault. The code stays mapped for the sanitizers' reports. */
cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
    LOCKED();
    runtime_destroy_object((runtime_object *)library, "library");
    return cudaSuccess;
}

cudaError_t cudaKernelSetAttributeForDevice(cudaKernel_t kernel, enum cudaFuncAttribute attr,
                                            int value, int device) {
    LOCKED();
    runtime_check_object((runtime_object *)kernel, "kernel");
    if (device < 0 || device >= DEVICE_LIMIT)
        return runtime_refuse(cudaErrorInvalidDevice, "no such device");
    if (attr != cudaFuncAttributeMaxDynamicSharedMemorySize)
        return cudaSuccess;
    if (value < 0 || value > card_shared_limit())
        return runtime_refuse(cudaErrorInvalidValue, "more shared memory than the device has");
    ((kernel_code *)kernel)->shared_limit[device] = value;
    return cudaSuccess;
}

static bool is_within(dim3 size, unsigned x, unsigned y, unsigned z) {
    return size.x && size.y && size.z && size.x <= x && size.y <= y && size.z <= z;
}

static cudaError_t check_launch(const cudaLaunchConfig_t *config, const kernel_code *code) {
    dim3 block = config->blockDim;
    emulator_conduct conduct = kernel_alteration(code->text).conduct;
    if (conduct == EMULATOR_DECLINES || conduct == EMULATOR_FAILS)
        return runtime_refuse(conduct == EMULATOR_FAILS ? cudaErrorLaunchOutOfResources
                                                        : cudaErrorInvalidValue,
                              NULL);
    if (!is_within(config->gridDim, INT32_MAX, 65535, 65535))
        return runtime_refuse(cudaErrorInvalidConfiguration, "the grid is empty or too large");
    if (!is_within(block, THREAD_LIMIT, THREAD_LIMIT, 64) ||
        block.x * block.y * block.z > THREAD_LIMIT)
        return runtime_refuse(cudaErrorInvalidConfiguration, "the block is empty or too large");
    if (block.x * block.y * block.z > (unsigned)code->thread_limit)
        return runtime_refuse(cudaErrorInvalidValue, "more threads than __launch_bounds__ allows");
    if (config->dynamicSmemBytes > (size_t)code->shared_limit[runtime_device])
        return runtime_refuse(cudaErrorInvalidValue, "more shared memory than was opted in to");
    return cudaSuccess;
}

static cudaError_t take_attribute(const cudaLaunchAttribute *attribute, kernel_launch *launch) {
    bool is_cluster = attribute->id == cudaLaunchAttributeClusterDimension;
    if (!is_cluster && attribute->id != cudaLaunchAttributeProgrammaticStreamSerialization)
        runtime_fault("launch attribute %d is not emulated", (int)attribute->id);
    if (launch->capability < 90)
        return runtime_refuse(cudaErrorInvalidValue,
                              "clusters and dependent launch need compute capability 9.0");
    if (!is_cluster) {
        launch->may_start_early = attribute->val.programmaticStreamSerializationAllowed;
        return cudaSuccess;
    }
    dim3 shape = {attribute->val.clusterDim.x, attribute->val.clusterDim.y,
                  attribute->val.clusterDim.z};
    if (!is_within(shape, CLUSTER_LIMIT, CLUSTER_LIMIT, CLUSTER_LIMIT) ||
        shape.x * shape.y * shape.z > CLUSTER_LIMIT)
        return runtime_refuse(cudaErrorInvalidClusterSize, "the cluster is empty or too large");
    if (launch->grid.x % shape.x || launch->grid.y % shape.y || launch->grid.z % shape.z)
        return runtime_refuse(cudaErrorInvalidClusterSize, "clusters do not divide the grid");
    launch->cluster = shape;
    return cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *func, void **args) {
    LOCKED();
    const kernel_code *code = func;
    runtime_check_object(func, "kernel");
    RUNTIME_TRY(check_launch(config, code));
    cudaStream_t stream = stream_resolve(config->stream);
    if (stream->object.device != runtime_device)
        return runtime_refuse(cudaErrorInvalidResourceHandle, "a stream of another device");
    work item = {.kind = WORK_KERNEL,
                 .bytes = args[0],
                 .size = code->argument_size,
                 .launch = {.code = code,
                            .grid = config->gridDim,
                            .block = config->blockDim,
                            .shared = config->dynamicSmemBytes,
                            .cluster = {1, 1, 1},
                            .capability = card_capability(),
                            .stream = stream}};
    for (unsigned i = 0; i < config->numAttrs; i++)
        RUNTIME_TRY(take_attribute(&config->attrs[i], &item.launch));
    return stream_enqueue(stream, &item);
}

cudaError_t kernel_set_parameters(work *item, const struct cudaKernelNodeParams *given) {
    kernel_launch *launch = &item->launch;
    if (given->func != launch->code)
        runtime_fault("changing the kernel of a node is not emulated");
    RUNTIME_TRY(check_launch(&(cudaLaunchConfig_t){.gridDim = given->gridDim,
                                                   .blockDim = given->blockDim,
                                                   .dynamicSmemBytes = given->sharedMemBytes},
                             launch->code));
    if (given->gridDim.x % launch->cluster.x || given->gridDim.y % launch->cluster.y ||
        given->gridDim.z % launch->cluster.z)
        return runtime_refuse(cudaErrorInvalidClusterSize, "clusters do not divide the grid");
    launch->grid = given->gridDim;
    launch->block = given->blockDim;
    launch->shared = given->sharedMemBytes;
    memcpy(item->bytes, given->kernelParams[0], item->size);
    return cudaSuccess;
}
