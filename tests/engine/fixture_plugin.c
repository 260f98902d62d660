#include "engine/fixtures.h"
#include <string.h>

static const char *infer(nb_inference *inference) {
    const nb_parameter *count = nb_parameters_find(inference->parameters, "count", NB_INT64);
    if (!count || inference->input_count != 1 || inference->output_count != 2)
        return "it needs a count, one input and two outputs";
    nb_symbolic_tensor *parts = inference->outputs;
    parts[0] = parts[1] = inference->inputs[0];
    parts[0].d[0] = inference->number(inference, *(const int64_t *)count->values);
    parts[1].d[0] = inference->apply(inference, parts[1].d[0], NB_EXPRESSION_SUB, parts[0].d[0]);
    return NULL;
}

static const char *compute(const nb_plugin_call *call) {
    const nb_plugin_tensor *parts = call->outputs;
    memcpy(parts[0].data, call->inputs[0].data, parts[0].size);
    memcpy(parts[1].data, (char *)call->inputs[0].data + parts[0].size, parts[1].size);
    return NULL;
}

#ifdef NB_WITH_CUDA
#include <cuda_runtime_api.h>

static const char *enqueue(const nb_plugin_call *call, nb_stream stream) {
    const char *from = call->inputs[0].data;
    cudaError_t error = cudaSuccess;
    for (int i = 0; error == cudaSuccess && i < 2; from += call->outputs[i++].size)
        error = cudaMemcpyAsync(call->outputs[i].data, from, call->outputs[i].size,
                                cudaMemcpyDeviceToDevice, stream);
    return error == cudaSuccess ? NULL : cudaGetErrorString(error);
}
#define CUDA_FORM enqueue
#else
#define CUDA_FORM NULL
#endif

const nb_plugin split_plugin = {
    .name = "fixture.Split", .infer = infer, .enqueue = CUDA_FORM, .compute = compute};
