/* Odd numbers of channels, which a GPU's plan pads. */
#include "conformance/suite.h"
#include "support/description.h"
#include <math.h>

static void check(subject s, int steps, const char *padded, int padded_steps) {
    nb_engine *engine = build(&s);
    if (test_target == NB_TARGET_CUDA) {
        assert_int_equal(count_steps(engine, padded), padded_steps);
        assert_true(count_steps(engine, "") == steps || test_level > 0);
    }
    check_engine(s, engine);
}

/* An infinity makes infinities of all its pixel's channels, and the bounds turn those into numbers
 * again. Any that were left in further channels would meet weights of zero, and give NaNs. */
static void separable(const void *unused) {
    (void)unused;
    const nb_convolution_options plain = {0}, depthwise = {.padding = NB_DIMS(1, 1), .groups = 29};
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 32, 24, N1));
    store_as(NB_FLOAT16, NB_LAYOUT_CHANNELS_LAST);
    if (x->count)
        x->values[0] = INFINITY;
    tensor *y = convolution(x, weights(NB_FLOAT32, NB_DIMS(29, 32, 1, 1), 0.01, 0.1),
                            weights(NB_FLOAT32, NB_DIMS(29), -0.5, 0.5), plain);
    y = convolution(relu(y), weights(NB_FLOAT32, NB_DIMS(29, 1, 3, 3), 0.1, 0.3), NULL, depthwise);
    y = convolution(y, weights(NB_FLOAT32, NB_DIMS(32, 29, 1, 1), 0.01, 0.1), NULL, plain);
    expect(activation(y, NB_ACTIVATION_TANH, NULL));
    store_as(NB_FLOAT16, NB_LAYOUT_CHANNELS_LAST);
}

static void channels_stay_padded_between_products_and_leak_nothing(void **state) {
    (void)state;
    check((subject){separable, .precision = NB_PRECISION_FP16, RANGES(0, 2, 2, 1, 24, 25)}, 3, "29",
          0);
}

/* The residual comes unpadded, and a norm reads the padded tensor through a slice. */
static void perceptron(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, N1, 264)), *other;
    store_as(NB_FLOAT16, NB_LAYOUT_LINEAR);
    other = input(NB_FLOAT32, NB_DIMS(N0, N1, 251));
    store_as(NB_FLOAT16, NB_LAYOUT_LINEAR);
    tensor *y = add(dense(x, 251, true), other);
    y = parametric_relu(y, weights(NB_FLOAT32, NB_DIMS(251), 0.1, 0.5));
    expect(dense(y, 264, true));
    expect(softmax(y, -1));
}

static void a_padded_matmul_takes_a_residual_and_feeds_a_softmax(void **state) {
    (void)state;
    check((subject){perceptron, .precision = NB_PRECISION_FP16, RANGES(0, 2, 3, 1, 5, 7)}, 3,
          "256]", 2);
}

typedef struct lone_case {
    int64_t rows, depth, columns;
    const char *operation;
    bool is_padded; /* on a GPU; the operation is that there */
} lone_case;

/* With no loops beside it, since it is never run. */
static void lone(const void *parameter) {
    const lone_case *c = parameter;
    nb_tensor *x = nb_network_add_input(network(), "x", NB_FLOAT16, NB_DIMS(c->rows, c->depth));
    nb_tensor *w = weights(NB_FLOAT16, NB_DIMS(c->depth, c->columns), -1, 1)->handle;
    assert_ok(nb_network_mark_output(network(),
                                     nb_network_add_matrix_multiply(network(), x, w, NULL), "y"));
}

static void only_a_large_product_is_worth_a_copy(void **state) {
    (void)state;
    static const lone_case cases[] = {{16, 258, 256, "by [1,258,256]", false},
                                      {1024, 258, 256, "by [1,264,256]", true},
                                      {1 << 15, 16, 255, "by [1,16,256]", true},
                                      {1 << 15, 16, 254, "by [1,16,254]", false}};
    for (const lone_case *c = cases; c < cases + COUNT_OF(cases); c++) {
        nb_engine *engine = build(&(subject){.model = lone, .parameter = c});
        assert_int_equal(count_steps(engine, c->operation),
                         test_target == NB_TARGET_CUDA || !c->is_padded);
    }
}

GROUP(padding, TEST(only_a_large_product_is_worth_a_copy),
      TEST(channels_stay_padded_between_products_and_leak_nothing),
      TEST(a_padded_matmul_takes_a_residual_and_feeds_a_softmax));
