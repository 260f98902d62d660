#include "support/networks.h"

static nb_convolution_options padded(int64_t window, int64_t stride, int64_t groups) {
    return (nb_convolution_options){.stride = NB_DIMS(stride, stride),
                                    .padding = NB_DIMS(window / 2, window / 2),
                                    .groups = groups};
}

static tensor *classify(tensor *x) {
    return dense(reduce(x, NB_REDUCTION_MEAN, NB_DIMS(2, 3), false), 10, true);
}

static void small(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 4, N1, 6));
    tensor *y = convolve(x, 4, NB_DIMS(3, 3), true, padded(3, 1, 1));
    expect(softmax(classify(relu(add(y, x))), 1));
}

const subject small_network = {.model = small, .min = {{1, 2}}, .opt = {{2, 5}}, .max = {{4, 9}}};

static tensor *normalized(tensor *x, int64_t maps, int64_t window, int64_t stride, int64_t groups) {
    return batch_normalization(
        convolve(x, maps, NB_DIMS(window, window), false, padded(window, stride, groups)));
}

static tensor *bottleneck(tensor *x, int64_t width, int64_t stride) {
    tensor *y = relu(normalized(x, width, 1, 1, 1));
    y = relu(normalized(y, width, 3, stride, 1));
    y = normalized(y, 4 * width, 1, 1, 1);
    return relu(add(y, x->dims.d[1] == 4 * width ? x : normalized(x, 4 * width, 1, stride, 1)));
}

void reduced_resnet(const void *unused) {
    (void)unused;
    tensor *x = relu(normalized(input(NB_FLOAT32, NB_DIMS(N0, 3, 32, 32)), 16, 7, 2, 1));
    x = pooling(x, NB_POOLING_MAX, NB_DIMS(3, 3),
                (nb_pooling_options){.stride = NB_DIMS(2, 2), .padding = NB_DIMS(1, 1)});
    x = bottleneck(bottleneck(x, 8, 1), 8, 1);
    expect(classify(bottleneck(x, 16, 2)));
}

static tensor *relu6(tensor *x) {
    return activation(x, NB_ACTIVATION_CLIP, NULL);
}

static tensor *squeeze_and_excite(tensor *x) {
    tensor *gate = reduce(x, NB_REDUCTION_MEAN, NB_DIMS(2, 3), true);
    gate = convolve(gate, 6, NB_DIMS(1, 1), true, padded(1, 1, 1));
    gate = activation(gate, NB_ACTIVATION_SILU, NULL);
    gate = convolve(gate, x->dims.d[1], NB_DIMS(1, 1), true, padded(1, 1, 1));
    return multiply(x, activation(gate, NB_ACTIVATION_SIGMOID, NULL));
}

void reduced_mobilenet(const void *unused) {
    (void)unused;
    tensor *x = relu6(normalized(input(NB_FLOAT32, NB_DIMS(N0, 3, 32, 32)), 8, 3, 2, 1));
    x = normalized(relu6(normalized(x, 8, 3, 2, 8)), 16, 1, 1, 1);
    tensor *y = relu6(normalized(relu6(normalized(x, 48, 1, 1, 1)), 48, 3, 1, 48));
    x = add(x, normalized(y, 16, 1, 1, 1));
    y = activation(normalized(x, 40, 1, 1, 1), NB_ACTIVATION_SILU, NULL);
    y = activation(normalized(y, 40, 5, 2, 40), NB_ACTIVATION_SILU, NULL);
    expect(classify(normalized(squeeze_and_excite(y), 24, 1, 1, 1)));
}

static tensor *project_to_heads(tensor *x) {
    return transpose(reshape(dense(x, 32, true), NB_DIMS(0, 0, 2, 16)), NB_DIMS(0, 2, 1, 3));
}

void reduced_bert(const void *unused) {
    (void)unused;
    tensor *ids = input_between(NB_INT64, NB_DIMS(N0, N1), 0, 49);
    tensor *kept = input(NB_BOOL, NB_DIMS(N0, N1));
    for (int64_t i = 0; i < kept->count; i += kept->dims.d[1])
        kept->values[i] = 1;
    tensor *words = gather(weights(NB_FLOAT32, NB_DIMS(50, 32), -1, 1), ids, 0);
    tensor *places = weights(NB_FLOAT32, NB_DIMS(40, 32), -1, 1);
    places = slice_by(places, 0, list(NB_DIMS(0)), extent_of(ids, 1), 1);
    tensor *x = layer_normalization(add(words, places), 2);

    tensor *mask = where(kept, scalar(NB_FLOAT32, 0), scalar(NB_FLOAT32, -3.4e38));
    tensor *query = project_to_heads(x), *key = project_to_heads(x), *value = project_to_heads(x);
    tensor *y =
        attention(query, key, value, (attention_form){.mask = unsqueeze(unsqueeze(mask, 1), 1)});
    y = reshape(transpose(y, NB_DIMS(0, 2, 1, 3)), NB_DIMS(0, 0, 32));
    x = layer_normalization(add(dense(y, 32, true), x), 2);
    y = activation(dense(x, 64, true), NB_ACTIVATION_GELU, NULL);
    expect(layer_normalization(add(dense(y, 32, true), x), 2));
}
