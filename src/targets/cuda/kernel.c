/* Compiling, caching and launching kernels. */
#include "targets/cuda/kernel.h"
#include <inttypes.h>

static nb_label key_of(const nb_kernel *kernel) {
    nb_label key = {""};
    nb_label_append(&key, "code %016" PRIx64, kernel->hash);
    return key;
}

static void explain(nvrtcProgram program, nvrtcResult result, const nb_kernel *kernel) {
    size_t size = 0;
    char *log = program && nb_nvrtc.GetProgramLogSize(program, &size) == NVRTC_SUCCESS
                    ? NB_NEW(char, size + 1)
                    : NULL;
    if (log)
        nb_nvrtc.GetProgramLog(program, log);
    for (char *end = log; end && (end = strchr(end, '\n'));) /* a message is one line */
        *end = ' ';
    nb_set_error("NVRTC cannot compile a %s kernel: %s: %s", kernel->name,
                 nb_nvrtc.GetErrorString(result), log ? log : "");
    nb_free(log);
}

static nb_status compile(const nb_cuda_device *device, nb_kernel *kernel) {
    NB_TRY(nb_open_nvrtc());
    nb_label architecture = {""}; /* "90a" has Hopper's own instructions too */
    nb_label_append(&architecture, "-arch=sm_%d%s", device->architecture,
                    device->architecture == 90 ? "a" : "");
    const char *options[] = {architecture.text, "-std=c++17", "-w"};
    nvrtcProgram program = NULL;
    size_t size = 0;
    nvrtcResult result = nb_nvrtc.CreateProgram(&program, kernel->text, "kernel.cu", 0, NULL, NULL);
    if (result == NVRTC_SUCCESS)
        result = nb_nvrtc.CompileProgram(program, NB_COUNT(options), options);
    if (result == NVRTC_SUCCESS)
        result = nb_nvrtc.GetCUBINSize(program, &size);
    if (result == NVRTC_SUCCESS && (kernel->code = nb_blob_create(size)))
        result = nb_nvrtc.GetCUBIN(program, kernel->code->data);
    if (result != NVRTC_SUCCESS)
        explain(program, result, kernel);
    if (program)
        nb_nvrtc.DestroyProgram(&program);
    if (result != NVRTC_SUCCESS)
        return result == NVRTC_ERROR_OUT_OF_MEMORY ? NB_ERROR_OUT_OF_MEMORY : NB_ERROR_DEVICE;
    return kernel->code ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
}

nb_status nb_kernel_ready(const nb_cuda_device *device, nb_kernel *kernel, const nb_cache *cache) {
    kernel->code = nb_blob_retain(nb_cache_find(cache, key_of(kernel).text));
    if (!kernel->code)
        NB_TRY(compile(device, kernel));
    NB_TRY(NB_CUDA(cudaLibraryLoadData, &kernel->library, kernel->code->data, NULL, NULL, 0, NULL,
                   NULL, 0));
    NB_TRY(NB_CUDA(cudaLibraryGetKernel, &kernel->function, kernel->library, kernel->name));
    nb_free(kernel->text);
    kernel->text = NULL;
    /* Kernels that divide a multiprocessor's memory differently cannot share it, and one has to
     * start while the one before it runs. */
    if (device->architecture >= 90)
        NB_TRY(NB_CUDA(cudaKernelSetAttributeForDevice, kernel->function,
                       cudaFuncAttributePreferredSharedMemoryCarveout,
                       cudaSharedmemCarveoutMaxShared, device->base.ordinal));
    /* This also loads the code now, rather than at its first launch. */
    return NB_CUDA(cudaKernelSetAttributeForDevice, kernel->function,
                   cudaFuncAttributeMaxDynamicSharedMemorySize, (int)kernel->shared,
                   device->base.ordinal);
}

void nb_kernels_release(nb_cuda_device *device) {
    for (size_t i = 0; i < device->kernels.count; i++) {
        nb_kernel *kernel = device->kernels.items[i];
        if (kernel->library)
            cudaLibraryUnload(kernel->library);
        nb_blob_release(kernel->code);
        nb_free(kernel->text);
        nb_free(kernel);
    }
    nb_free((void *)device->kernels.items);
    nb_table_release(&device->kernel_index);
}

nb_status nb_kernel_save(const nb_kernel_call *call, nb_cache *cache) {
    return call->kernel ? nb_cache_put(cache, key_of(call->kernel).text, call->kernel->code)
                        : NB_OK;
}

void nb_kernel_call_release(nb_kernel_call *call) {
    if (call->kernel)
        call->kernel->users--;
    nb_free(call->sizes.items);
    *call = (nb_kernel_call){0};
}

nb_status nb_kernel_launch(const nb_cuda_device *device, const nb_kernel_call *call,
                           const nb_launch *launch) {
    if (!call->kernel)
        return NB_OK;
    union {
        void *address;
        int64_t size;
    } arguments[NB_MAX_SLOTS + 1 + NB_MAX_KERNEL_SIZES + 2], *next = arguments;
    for (int slot = 0; slot <= call->slot_count; slot++)
        next++->address = slot < call->slot_count ? launch->slots[slot] : launch->workspace;
    for (size_t i = 0; i <= call->sizes.count; i++)
        next++->size = i < call->sizes.count ? nb_evaluate(launch->sizes, call->sizes.items[i]) : 0;

    next->size = launch->beside_previous && device->architecture >= 90;

    int64_t grid[3];
    for (int axis = 0; axis < 3; axis++)
        if ((grid[axis] = nb_evaluate(launch->sizes, call->grid[axis])) <= 0)
            return NB_OK;
    if (grid[0] > INT32_MAX)
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "a kernel would need %" PRId64 " blocks", grid[0]);
    cudaLaunchAttribute attributes[] = {
        {.id = cudaLaunchAttributeProgrammaticStreamSerialization,
         .val.programmaticStreamSerializationAllowed = 1},
        {.id = cudaLaunchAttributeClusterDimension, .val.clusterDim = {1, call->cluster, 1}}};
    cudaLaunchConfig_t config = {
        .gridDim = {(unsigned)grid[0], (unsigned)grid[1], (unsigned)grid[2]},
        .blockDim = {call->threads, 1, 1},
        .dynamicSmemBytes = call->kernel->shared,
        .stream = launch->stream,
        .attrs = attributes,
        .numAttrs = device->architecture < 90 ? 0
                    : call->cluster > 1       ? 2
                                              : 1};
    return NB_CUDA(cudaLaunchKernelExC, &config, (const void *)call->kernel->function,
                   (void *[]){arguments});
}

/* ---- Tactics that are one call ---- */

static nb_status launch_tactic(const nb_tactic *tactic, const nb_launch *launch) {
    return nb_kernel_launch(nb_cuda_device_of(tactic), &((const nb_kernel_tactic *)tactic)->call,
                            launch);
}

static nb_status save_tactic(const nb_tactic *tactic, nb_cache *cache) {
    return nb_kernel_save(&((const nb_kernel_tactic *)tactic)->call, cache);
}

static void destroy_tactic(nb_tactic *tactic) {
    nb_kernel_call_release(&((nb_kernel_tactic *)tactic)->call);
    nb_free(tactic);
}

nb_status nb_kernel_tactic_make(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                                nb_status (*describe)(nb_cuda_device *, const nb_problem *,
                                                      const char *spec, nb_kernel_call *),
                                nb_tactic **tactic) {
    static const nb_tactic_methods methods = {
        .launch = launch_tactic, .save = save_tactic, .destroy = destroy_tactic};
    nb_kernel_tactic *made = nb_tactic_create(sizeof *made, &methods, &device->base, problem, spec);
    if (!made)
        return NB_ERROR_OUT_OF_MEMORY;
    made->base.hands_over_late = true;
    nb_status status = describe(device, problem, spec, &made->call);
    if (status == NB_OK)
        *tactic = &made->base;
    else
        destroy_tactic(&made->base);
    return status;
}

bool nb_step_is_small(const nb_step *step) {
    for (int slot = 0; slot < step->slot_count; slot++)
        if (nb_expr_high(step->pool, step->slots[slot].elements) > INT32_MAX - (1 << 24))
            return false;
    return true;
}

nb_expr nb_patch_count(const nb_step *step, int64_t rows, int64_t columns) {
    nb_pool *pool = step->pool;
    const nb_expr *extents = step->result.shape.d;
    nb_expr down = nb_expr_div_up(pool, extents[2], nb_expr_number(pool, rows));
    nb_expr across = nb_expr_div_up(pool, extents[3], nb_expr_number(pool, columns));
    return nb_expr_mul(pool, extents[0], nb_expr_mul(pool, down, across));
}
