/* Convolutions, and what is fused into them. */
#include "conformance/suite.h"

static const nb_convolution_options plain = {0}, same = {.padding = {2, {1, 1}}};

static void geometries(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(2, 8, 9, 7));
    const nb_convolution_options forms[] = {
        {.stride = NB_DIMS(2, 1), .padding = NB_DIMS(0, 2), .post_padding = NB_DIMS(1, 0)},
        {.dilation = NB_DIMS(2, 3), .padding = NB_DIMS(2, 1)},
        {.stride = NB_DIMS(2, 2), .padding_mode = NB_PADDING_SAME_UPPER},
        {.stride = NB_DIMS(3, 2), .padding_mode = NB_PADDING_SAME_LOWER},
        {.padding = NB_DIMS(4, 3)}};
    for (size_t i = 0; i < COUNT_OF(forms); i++)
        expect(convolve(x, 8, NB_DIMS(3, 2), true, forms[i]));
}
CONFORMS(strides_padding_and_dilation, .model = geometries)
CONFORMS(strides_padding_and_dilation_in_fp16, .model = geometries, .precision = NB_PRECISION_FP16)

static void odd_channels(const void *unused) {
    (void)unused;
    expect(convolve(input(NB_FLOAT32, NB_DIMS(1, 1, 6, 5)), 5, NB_DIMS(3, 3), true, same));
    expect(convolve(input(NB_FLOAT32, NB_DIMS(2, 3, 11, 9)), 7, NB_DIMS(5, 5), true,
                    (nb_convolution_options){.stride = NB_DIMS(2, 2), .padding = NB_DIMS(2, 2)}));
    tensor *x = input(NB_FLOAT32, NB_DIMS(1, 13, 5, 5));
    expect(convolve(convolve(x, 19, NB_DIMS(1, 1), false, plain), 1, NB_DIMS(3, 3), true, plain));
}
CONFORMS(odd_channel_counts, .model = odd_channels)
CONFORMS(odd_channel_counts_in_tf32, .model = odd_channels, .precision = NB_PRECISION_TF32)
CONFORMS(odd_channel_counts_in_fp16, .model = odd_channels, .precision = NB_PRECISION_FP16)

static void groups(const void *unused) {
    (void)unused;
    static const struct {
        int64_t channels, groups, maps, window, stride;
    } forms[] = {{16, 2, 16, 3, 1}, {6, 3, 9, 3, 2}, {16, 16, 16, 3, 1},
                 {5, 5, 5, 5, 2},   {4, 4, 8, 3, 1}, {16, 4, 8, 1, 1}};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        int64_t window = forms[i].window, stride = forms[i].stride;
        nb_convolution_options options = {.stride = NB_DIMS(stride, stride),
                                          .padding = NB_DIMS(window / 2, window / 2),
                                          .groups = forms[i].groups};
        tensor *x = input(NB_FLOAT32, NB_DIMS(N0, forms[i].channels, 7, 6));
        store_as(NB_TYPE_NONE, NB_LAYOUT_CHANNELS_LAST);
        expect(relu(convolve(x, forms[i].maps, NB_DIMS(window, window), true, options)));
        store_as(NB_TYPE_NONE, i % 2 ? NB_LAYOUT_LINEAR : NB_LAYOUT_CHANNELS_LAST);
    }
}
CONFORMS(groups_and_depthwise, .model = groups, RANGE(0, 2, 3))
CONFORMS(groups_and_depthwise_in_fp16, .model = groups, .precision = NB_PRECISION_FP16,
         RANGE(2, 2, 2))

static void other_ranks(const void *parameter) {
    nb_type type = type_in(parameter);
    expect(convolve(input(type, NB_DIMS(2, 8, N0)), 8, NB_DIMS(4), true,
                    (nb_convolution_options){.stride = NB_DIMS(2), .padding = NB_DIMS(1)}));
    expect(convolve(input(type, NB_DIMS(1, 4, 3, N0, 4)), 6, NB_DIMS(2, 3, 3), true,
                    (nb_convolution_options){.padding = NB_DIMS(0, 1, 1)}));
}
CONFORMS(one_and_three_spatial_axes, .model = other_ranks, RANGE(2, 5, 9))
CONFORMS(convolution_of_float16, .model = other_ranks, OF_TYPE(NB_FLOAT16), RANGE(5, 5, 5))
CONFORMS(convolution_of_float64, .model = other_ranks, OF_TYPE(NB_FLOAT64), RANGE(5, 5, 5))

static void epilogues(const void *unused) {
    (void)unused;
    tensor *x = input_between(NB_FLOAT32, NB_DIMS(2, 16, 5, 5), -4, 4);
    static const nb_activation kinds[] = {NB_ACTIVATION_RELU, NB_ACTIVATION_CLIP,
                                          NB_ACTIVATION_SILU, NB_ACTIVATION_LEAKY_RELU};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        tensor *y = i % 2 ? convolve(x, 16, NB_DIMS(1, 1), true, plain)
                          : convolve(x, 16, NB_DIMS(3, 3), false, same);
        expect(activation(add(batch_normalization(y), x), kinds[i], NULL));
    }
    expect(add(relu(convolve(x, 16, NB_DIMS(1, 1), true, plain)), x));
    tensor *shared = convolve(x, 16, NB_DIMS(3, 3), true, same);
    expect(shared);
    expect(relu(add(shared, shared)));
}
CONFORMS(epilogues_keep_their_order, .model = epilogues)
CONFORMS(epilogues_in_bf16, .model = epilogues, .precision = NB_PRECISION_BF16)

static void dynamic_image(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 3, N1, N2));
    x = relu(convolve(
        x, 8, NB_DIMS(3, 3), true,
        (nb_convolution_options){.stride = NB_DIMS(2, 2), .padding_mode = NB_PADDING_SAME_UPPER}));
    x = convolve(x, 8, NB_DIMS(3, 3), true,
                 (nb_convolution_options){.padding = NB_DIMS(1, 1), .groups = 8});
    expect(convolve(join(x, relu(x), 1), 8, NB_DIMS(1, 1), true,
                    (nb_convolution_options){.stride = NB_DIMS(2, 2)}));
}
#define IMAGE_RANGES .min = {{0, 1, 1}}, .opt = {{2, 8, 8}}, .max = {{3, 13, 18}}
CONFORMS(images_of_any_size, .model = dynamic_image, IMAGE_RANGES)
CONFORMS(images_of_any_size_in_fp16, .model = dynamic_image, .precision = NB_PRECISION_FP16,
         IMAGE_RANGES)

static void variable_kernel(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(2, 6, 5, 5));
    tensor *kernel = input(NB_FLOAT32, NB_DIMS(4, 6, 3, 3));
    expect(convolution(x, kernel, input(NB_FLOAT32, NB_DIMS(4)), same));
    expect(convolution(weights(NB_FLOAT32, NB_DIMS(1, 6, 3, 4), -1, 1), kernel, NULL, plain));
}
CONFORMS(a_kernel_can_be_an_input, .model = variable_kernel, .precision = NB_PRECISION_TF32)

GROUP(convolution, TEST(strides_padding_and_dilation), TEST(strides_padding_and_dilation_in_fp16),
      TEST(odd_channel_counts), TEST(odd_channel_counts_in_tf32), TEST(odd_channel_counts_in_fp16),
      TEST(groups_and_depthwise), TEST(groups_and_depthwise_in_fp16),
      TEST(one_and_three_spatial_axes), TEST(convolution_of_float16), TEST(convolution_of_float64),
      TEST(epilogues_keep_their_order), TEST(epilogues_in_bf16), TEST(images_of_any_size),
      TEST(images_of_any_size_in_fp16), TEST(a_kernel_can_be_an_input));
