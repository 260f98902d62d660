/* What FP16 and BF16 promise, pins, and the formats of inputs and outputs. */
#include "conformance/suite.h"

static void formats(const void *unused) {
    (void)unused;
    tensor *x = input_between(NB_FLOAT32, NB_DIMS(N0, 3, 5, 6), 0, 255);
    store_as(NB_UINT8, NB_LAYOUT_CHANNELS_LAST);
    x = multiply(x, scalar(NB_FLOAT32, 1.0 / 256));
    tensor *y = relu(convolve(x, 8, NB_DIMS(3, 3), true, (nb_convolution_options){0}));
    expect(y);
    store_as(NB_FLOAT16, NB_LAYOUT_CHANNELS_LAST);
    expect(y);
    store_as(NB_BFLOAT16, NB_LAYOUT_LINEAR);

    tensor *z = input(NB_FLOAT32, NB_DIMS(N0, 8, 7));
    store_as(NB_FLOAT16, NB_LAYOUT_CHANNELS_LAST);
    expect(z);
    expect(convolve(z, 8, NB_DIMS(3), true, (nb_convolution_options){0}));
    store_as(NB_TYPE_NONE, NB_LAYOUT_CHANNELS_LAST);

    tensor *ids = input(NB_INT64, NB_DIMS(N0, 4));
    store_as(NB_INT32, NB_LAYOUT_LINEAR);
    expect(multiply(ids, ids));
    store_as(NB_INT16, NB_LAYOUT_LINEAR);
}
CONFORMS(inputs_and_outputs_take_other_formats, .model = formats, RANGE(0, 2, 3))
CONFORMS(other_formats_in_fp16, .model = formats, .precision = NB_PRECISION_FP16, RANGE(2, 2, 2))

/* The squares pass 65504. */
static void decomposed_norm(const void *unused) {
    (void)unused;
    tensor *x = dense(input_between(NB_FLOAT32, NB_DIMS(N0, 32), -3000, 3000), 64, true);
    tensor *centered = subtract(x, reduce(x, NB_REDUCTION_MEAN, NB_DIMS(1), true));
    tensor *squares = elementwise(centered, scalar(NB_FLOAT32, 2), NB_ELEMENTWISE_POW);
    tensor *variance = reduce(squares, NB_REDUCTION_MEAN, NB_DIMS(1), true);
    tensor *deviation = unary(add(variance, scalar(NB_FLOAT32, 1e-12)), NB_UNARY_SQRT);
    expect(dense(elementwise(centered, deviation, NB_ELEMENTWISE_DIV), 8, true));
}
CONFORMS(a_decomposed_norm_does_not_overflow, .model = decomposed_norm,
         .precision = NB_PRECISION_FP16, RANGE(1, 4, 9))

static void extreme_weights(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(4, 16));
    nb_matrix_multiply_options plain = {0};
    expect(matrix_multiply(x, weights(NB_FLOAT32, NB_DIMS(16, 8), -1e6, 1e6), plain));
    expect(matrix_multiply(x, weights(NB_FLOAT32, NB_DIMS(16, 8), -1e-9, 1e-9), plain));
    expect(add(x, weights(NB_FLOAT32, NB_DIMS(16), -1e6, 1e6)));
}
CONFORMS(constants_that_float16_cannot_hold_stay_wide, .model = extreme_weights,
         .precision = NB_PRECISION_FP16)

/* The tensor between the two products passes 65504. */
static void pinned(const void *by_name) {
    nb_matrix_multiply_options plain = {0};
    tensor *x = input_between(NB_FLOAT32, NB_DIMS(4, 16), 500, 1000);
    tensor *up = weights(NB_FLOAT32, NB_DIMS(16, 16), 50, 100);
    tensor *down = weights(NB_FLOAT32, NB_DIMS(16, 8), 1e-3, 2e-3);
    assert_ok(nb_network_name_next_layers(network(), "head.wide"));
    tensor *wide = matrix_multiply(x, up, plain), *y = matrix_multiply(wide, down, plain);
    if (by_name) {
        assert_ok(nb_network_set_layer_precision(network(), "head.*", NB_PRECISION_FP32));
    } else {
        assert_ok(nb_layer_set_precision(nb_tensor_layer(wide->handle), NB_PRECISION_FP32));
        assert_ok(nb_layer_set_precision(nb_tensor_layer(y->handle), NB_PRECISION_FP32));
    }
    expect(y);
}
CONFORMS(a_layer_is_pinned_by_its_handle, .model = pinned, .precision = NB_PRECISION_FP16)
CONFORMS(layers_are_pinned_by_name, .model = pinned, .parameter = "by name",
         .precision = NB_PRECISION_FP16)

static void fp16_without_pins_really_is_narrow(void **state) {
    (void)state;
    subject s = {.model = pinned, .parameter = "by name", .precision = NB_PRECISION_FP16};
    const evaluation *definition = evaluate(s.model, s.parameter, s.opt);
    assert_ok(nb_network_set_layer_precision(definition->network, "*", NB_PRECISION_DEFAULT));
    nb_context *context = make_context(reload(build_with(make_builder(&s), definition)));
    run *r = run_create(&s, s.opt, true);
    run_bind(r, context);
    assert_ok(nb_context_execute_host(context));
    assert_false(*(const float *)buffer_read(r->buffers[1]) < 1e30F);
}

GROUP(precision, TEST(inputs_and_outputs_take_other_formats), TEST(other_formats_in_fp16),
      TEST(a_decomposed_norm_does_not_overflow), TEST(constants_that_float16_cannot_hold_stay_wide),
      TEST(a_layer_is_pinned_by_its_handle), TEST(layers_are_pinned_by_name),
      TEST(fp16_without_pins_really_is_narrow));
