/* Kernels' machine code: compiling, loading and saving it. */
#include "targets/cuda/codegen/kernel.h"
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

typedef struct {
    nb_label option;
    bool is_ptx;
} code_form;

/* For a GPU that NVRTC does not know, the first of its generation serves, since their machine code
 * is compatible. Failing that, the driver compiles the PTX of an earlier generation. */
static nb_status choose_form(int architecture, code_form *form) {
    int count = 0, best = 0;
    int *known =
        nb_nvrtc.GetNumSupportedArchs(&count) == NVRTC_SUCCESS ? NB_NEW(int, (size_t)count) : NULL;
    if (count && !known)
        return NB_ERROR_OUT_OF_MEMORY;
    if (known && nb_nvrtc.GetSupportedArchs(known) == NVRTC_SUCCESS)
        for (int i = 0; i < count; i++)
            if (known[i] > best &&
                (known[i] == architecture || (known[i] < architecture && known[i] % 10 == 0)))
                best = known[i];
    nb_free(known);
    if (!best)
        return NB_FAIL(NB_ERROR_UNAVAILABLE,
                       "this NVRTC cannot compile for compute capability %d.%d", architecture / 10,
                       architecture % 10);
    form->is_ptx = best / 10 != architecture / 10;
    /* "90a" has Hopper's own instructions too. */
    nb_label_append(&form->option, "-arch=%s_%d%s", form->is_ptx ? "compute" : "sm", best,
                    architecture == 90 && best == 90 ? "a" : "");
    return NB_OK;
}

static nb_status compile(const nb_cuda_device *device, nb_kernel *kernel) {
    code_form form = {{""}, false};
    NB_TRY(nb_open_nvrtc());
    NB_TRY(choose_form(device->architecture, &form));
    const char *options[] = {form.option.text, "-std=c++17", "-w"};
    nvrtcProgram program = NULL;
    size_t size = 0;
    nvrtcResult result = nb_nvrtc.CreateProgram(&program, kernel->text, "kernel.cu", 0, NULL, NULL);
    if (result == NVRTC_SUCCESS)
        result = nb_nvrtc.CompileProgram(program, NB_COUNT(options), options);
    if (result == NVRTC_SUCCESS)
        result = (form.is_ptx ? nb_nvrtc.GetPTXSize : nb_nvrtc.GetCUBINSize)(program, &size);
    if (result == NVRTC_SUCCESS && (kernel->code = nb_blob_create(size)))
        result = (form.is_ptx ? nb_nvrtc.GetPTX : nb_nvrtc.GetCUBIN)(program, kernel->code->data);
    if (result != NVRTC_SUCCESS)
        explain(program, result, kernel);
    if (program)
        nb_nvrtc.DestroyProgram(&program);
    if (result != NVRTC_SUCCESS)
        return result == NVRTC_ERROR_OUT_OF_MEMORY ? NB_ERROR_OUT_OF_MEMORY : NB_ERROR_DEVICE;
    return kernel->code ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
}

static nb_status load(const nb_cuda_device *device, nb_kernel *kernel) {
    NB_TRY(NB_CUDA(cudaLibraryLoadData, &kernel->library, kernel->code->data, NULL, NULL, 0, NULL,
                   NULL, 0));
    NB_TRY(NB_CUDA(cudaLibraryGetKernel, &kernel->function, kernel->library, kernel->name));
    /* Kernels that divide a multiprocessor's memory differently cannot share it, and one has to
     * start while the one before it runs. */
    if (device->has_pdl)
        NB_TRY(NB_CUDA(cudaKernelSetAttributeForDevice, kernel->function,
                       cudaFuncAttributePreferredSharedMemoryCarveout,
                       cudaSharedmemCarveoutMaxShared, device->base.ordinal));
    /* This also loads the code now, rather than at its first launch. */
    return NB_CUDA(cudaKernelSetAttributeForDevice, kernel->function,
                   cudaFuncAttributeMaxDynamicSharedMemorySize, (int)kernel->shared,
                   device->base.ordinal);
}

static void unload(nb_kernel *kernel) {
    if (kernel->library)
        cudaLibraryUnload(kernel->library);
    nb_blob_release(kernel->code);
    kernel->library = NULL;
    kernel->code = NULL;
}

static nb_status load_or_compile(const nb_cuda_device *device, nb_kernel *kernel,
                                 const nb_cache *cache) {
    if ((kernel->code = nb_blob_retain(nb_cache_find(cache, key_of(kernel).text)))) {
        nb_status status = load(device, kernel);
        if (status != NB_ERROR_DEVICE)
            return status;
        nb_log(NB_LOG_INFO, "a saved %s kernel is compiled again, since %s", kernel->name,
               nb_last_error());
        unload(kernel);
    }
    NB_TRY(compile(device, kernel));
    return load(device, kernel);
}

nb_status nb_kernel_ready(const nb_cuda_device *device, nb_kernel *kernel, const nb_cache *cache) {
    nb_status status = load_or_compile(device, kernel, cache);
    if (status != NB_OK)
        unload(kernel);
    if (status == NB_ERROR_DEVICE)
        status =
            (kernel->failure = nb_copy_string(nb_last_error())) ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
    NB_TRY(status);
    nb_free(kernel->text);
    kernel->text = NULL;
    return NB_OK;
}

void nb_kernels_release(nb_cuda_device *device) {
    for (size_t i = 0; i < device->kernels.count; i++) {
        nb_kernel *kernel = device->kernels.items[i];
        unload(kernel);
        nb_free(kernel->failure);
        nb_free(kernel->text);
        nb_free(kernel);
    }
    nb_free((void *)device->kernels.items);
    nb_free((void *)device->requests.items);
    nb_table_release(&device->kernel_index);
}

nb_status nb_kernel_save(const nb_kernel_call *call, nb_cache *cache) {
    return call->kernel ? nb_cache_put(cache, key_of(call->kernel).text, call->kernel->code)
                        : NB_OK;
}
