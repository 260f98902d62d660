/* A plugin, example.Roll, which moves each row of a tensor `shift` rows on, round the end.
 *
 * As a program, this file registers the plugin and runs a network that has it. Compiled with
 * -shared -fPIC -DAS_LIBRARY, it is a library for nb_load_plugins and `netbuild --plugin`. */
#include "gpu.h"
#include <string.h>

static const char *infer(nb_inference *inference) {
    const nb_parameter *shift = nb_parameters_find(inference->parameters, "shift", NB_INT64);
    if (!shift || shift->shape.rank != 0)
        return "it needs an integer \"shift\"";
    if (inference->input_count != 1 || inference->output_count != 1 ||
        inference->inputs[0].rank < 1)
        return "it takes one tensor of rank 1 or more, and gives one";
    inference->outputs[0] = inference->inputs[0];
    return NULL;
}

/* The bytes of the rows that go round the end. */
static size_t wrapped_size(const nb_plugin_call *call) {
    const nb_plugin_tensor *x = &call->inputs[0];
    int64_t shift =
        *(const int64_t *)nb_parameters_find(call->parameters, "shift", NB_INT64)->values;
    int64_t rows = x->shape.d[0]; /* not 0: a plugin is not run for empty outputs */
    return x->size / (size_t)rows * (size_t)((shift % rows + rows) % rows);
}

static const char *compute(const nb_plugin_call *call) {
    size_t wrapped = wrapped_size(call), rest = call->inputs[0].size - wrapped;
    char *from = call->inputs[0].data, *to = call->outputs[0].data;
    memcpy(to, from + rest, wrapped);
    memcpy(to + wrapped, from, rest);
    return NULL;
}

#ifndef WITHOUT_CUDA
/* A kernel would be launched here in the same way: on `stream`, with no waiting. */
static const char *enqueue(const nb_plugin_call *call, nb_stream stream) {
    size_t wrapped = wrapped_size(call), rest = call->inputs[0].size - wrapped;
    char *from = call->inputs[0].data, *to = call->outputs[0].data;
    cudaError_t error = cudaMemcpyAsync(to + wrapped, from, rest, cudaMemcpyDeviceToDevice, stream);
    if (error == cudaSuccess && wrapped)
        error = cudaMemcpyAsync(to, from + rest, wrapped, cudaMemcpyDeviceToDevice, stream);
    return error == cudaSuccess ? NULL : cudaGetErrorString(error);
}
#endif

const nb_plugin *nb_get_plugin(int32_t index) {
    static const nb_plugin roll = {
        .name = "example.Roll",
        .infer = infer,
        .compute = compute,
#ifndef WITHOUT_CUDA
        .enqueue = enqueue,
#endif
    };
    return index == 0 ? &roll : NULL;
}

#ifndef AS_LIBRARY

static nb_engine *build(void) {
    int64_t rows = 1;
    nb_parameter shift = {"shift", NB_INT64, NB_SCALAR, &rows};
    nb_network *network;
    CHECK(nb_network_create(&network));
    nb_tensor *x = nb_network_add_input(network, "x", NB_INT32, NB_DIMS(3, 2));
    nb_tensor *rolled = nb_network_add_plugin(network, "example.Roll", &x, 1,
                                              &(nb_plugin_options){.parameters = {&shift, 1}});
    nb_tensor *change = nb_network_add_elementwise(network, x, rolled, NB_ELEMENTWISE_SUB);
    CHECK(nb_network_mark_output(network, change, "change"));

    nb_builder *builder;
    nb_engine *engine;
    CHECK(nb_builder_create(&builder));
    CHECK(nb_builder_build(builder, network, &engine));
    nb_builder_destroy(builder);
    nb_network_destroy(network);
    return engine;
}

int main(void) {
    CHECK(nb_register_plugin(nb_get_plugin(0)));
    nb_engine *engine = build();
    nb_context *context;
    int32_t x[] = {1, 10, 2, 30, 4, 60}, expected[] = {-3, -50, 1, 20, 2, 30}, change[6] = {0};
    CHECK(nb_context_create(engine, NULL, &context));
    CHECK(nb_context_set_tensor_address(context, "x", x));
    CHECK(nb_context_set_tensor_address(context, "change", change));
    CHECK(nb_context_execute_host(context));
    for (int i = 0; i < 6; i += 2)
        printf("%3d %3d\n", change[i], change[i + 1]);
    require(memcmp(change, expected, sizeof change) == 0, "change", "a value is wrong");
    nb_context_destroy(context);
    nb_engine_destroy(engine);
    return 0;
}

#endif
