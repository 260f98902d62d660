/* A library of plugins for the command's tests: two versions of test.Affine, for the CPU. Its
 * outputs are x * scale + offsets, and a list of what it was told. */
#include <netbuild.h>
#include <string.h>

static const void *values_of(nb_parameters parameters, const char *name, nb_type type) {
    const nb_parameter *found = nb_parameters_find(parameters, name, type);
    return found ? found->values : NULL;
}

static const char *infer(nb_inference *inference) {
    const char *mode = values_of(inference->parameters, "mode", NB_UINT8);
    const char *words = values_of(inference->parameters, "words", NB_UINT8);
    if (!mode || strcmp(mode, "plain") != 0 || !words || memcmp(words, "a\0bc", 5) != 0)
        return "its text is not as expected";
    inference->outputs[0] = inference->inputs[0];
    inference->outputs[1] = (nb_symbolic_tensor){NB_FLOAT32, 1, {inference->number(inference, 4)}};
    return NULL;
}

static const char *compute(const nb_plugin_call *call) {
    const float *x = call->inputs[0].data;
    const float *scale = values_of(call->parameters, "scale", NB_FLOAT32);
    const int32_t *offsets = values_of(call->parameters, "offsets", NB_INT32);
    const int64_t *count = values_of(call->parameters, "count", NB_INT64);
    const int64_t *sizes = values_of(call->parameters, "sizes", NB_INT64);
    const float *gains = values_of(call->parameters, "gains", NB_FLOAT32);
    float *y = call->outputs[0].data;
    for (int64_t i = 0; i < call->inputs[0].shape.d[0] * 2; i++)
        y[i] = x[i] * *scale + (float)offsets[i % 2];
    float told[] = {*(const float *)call->user, (float)*count, (float)sizes[1], gains[1]};
    memcpy(call->outputs[1].data, told, sizeof told);
    return NULL;
}

const nb_plugin *nb_get_plugin(int32_t index) {
    static float versions[] = {2, 4};
    static const nb_plugin plugins[] = {
        {"test.Affine", 2, &versions[0], .infer = infer, .compute = compute},
        {"test.Affine", 4, &versions[1], .infer = infer, .compute = compute}};
    return index < 2 ? &plugins[index] : NULL;
}
