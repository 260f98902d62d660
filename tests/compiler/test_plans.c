/* What the compiler folds, fuses and shares. Each model's values are checked too. */
#include "support/description.h"
#include "support/networks.h"

static nb_engine *checked(model function) {
    subject s = {.model = function, .min = {{1}}, .opt = {{2}}, .max = {{4}}};
    nb_engine *engine = reload(build(&s));
    run_once(&s, make_context(engine), s.max);
    return engine;
}

#define TAKES_STEPS(name, count, function)                                                         \
    static void name(void **state) {                                                               \
        (void)state;                                                                               \
        assert_int_equal(count_steps(checked(function), ""), count);                               \
    }

static tensor *rows(void) {
    return input(NB_FLOAT32, NB_DIMS(N0, 6, 32));
}

static void residual_block(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 8, 5, 5));
    store_as(NB_TYPE_NONE, NB_LAYOUT_CHANNELS_LAST);
    nb_convolution_options same = {.padding = NB_DIMS(1, 1)};
    tensor *y = relu(batch_normalization(convolve(x, 8, NB_DIMS(3, 3), false, same)));
    expect(relu(add(batch_normalization(convolve(y, 8, NB_DIMS(3, 3), true, same)), x)));
    store_as(NB_TYPE_NONE, NB_LAYOUT_CHANNELS_LAST);
}
TAKES_STEPS(batch_norm_residual_and_relu_join_a_convolution, 2, residual_block)

static void feed_forward(const void *unused) {
    (void)unused;
    tensor *x = rows();
    expect(add(dense(activation(dense(x, 64, true), NB_ACTIVATION_GELU, NULL), 32, true), x));
}
TAKES_STEPS(bias_gelu_and_residual_join_a_matmul, 2, feed_forward)

static void scaled_softmax(const void *unused) {
    (void)unused;
    expect(softmax(multiply(rows(), scalar(NB_FLOAT32, 0.125)), -1));
}
TAKES_STEPS(softmax_is_one_step, 1, scaled_softmax)

static void residual_norm(const void *unused) {
    (void)unused;
    tensor *x = rows();
    expect(layer_normalization(add(x, rows()), 2));
}
TAKES_STEPS(layer_norm_is_one_step, 1, residual_norm)

static void half_block(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT16, NB_DIMS(N0, 32));
    x = add(batch_normalization(dense(x, 32, true)), x);
    tensor *variance = reduce(multiply(x, x), NB_REDUCTION_MEAN, NB_DIMS(1), true);
    tensor *y = elementwise(x, unary(variance, NB_UNARY_SQRT), NB_ELEMENTWISE_DIV);
    y = multiply(y, weights(NB_FLOAT16, NB_DIMS(32), 1, 2));
    expect(add(dense(y, 32, true), y));
}
TAKES_STEPS(float16_norms_fold_and_fuse_too, 3, half_block)

static void moves(const void *unused) {
    (void)unused;
    tensor *x = transpose(reshape(rows(), NB_DIMS(0, 6, 4, 8)), NB_DIMS(0, 2, 1, 3));
    expect(relu(join(slice(x, 3, 4, 8, 1), unary(slice(x, 3, 0, 4, 1), NB_UNARY_NEG), 3)));
}
TAKES_STEPS(moving_elements_takes_no_step_of_its_own, 1, moves)

static void shape_arithmetic(const void *unused) {
    (void)unused;
    tensor *x = rows(), *count = multiply(extent_of(x, 0), extent_of(x, 1));
    expect(dense(reshape_to(x, join(count, list(NB_DIMS(32)), 0)), 8, false));
}
TAKES_STEPS(shape_arithmetic_takes_no_step, 1, shape_arithmetic)

static void wasteful(const void *unused) {
    (void)unused;
    tensor *x = rows(), *w = weights(NB_FLOAT32, NB_DIMS(32, 32), -0.2, 0.2);
    nb_matrix_multiply_options plain = {0};
    tensor *folded = softmax(matrix_multiply(w, w, plain), 0);
    dense(x, 8, true);
    expect(multiply(matrix_multiply(x, folded, plain), matrix_multiply(x, folded, plain)));
}

static void constants_fold_and_repeated_or_unused_work_goes(void **state) {
    (void)state;
    nb_engine *engine = checked(wasteful);
    assert_int_equal(count_steps(engine, "matmul"), 1);
    assert_int_equal(count_steps(engine, ""), 1);
}

enum { WIDTH = 128, WEIGHT_BYTES = WIDTH * WIDTH * sizeof(float) };

static void chain(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, WIDTH));
    tensor *w = weights(NB_FLOAT32, NB_DIMS(WIDTH, WIDTH), -0.15, 0.15);
    for (int i = 0; i < 8; i++) /* the same tensor, and equal copies of it */
        x = relu(matrix_multiply(x, i % 2 ? w : constant(w->type, w->dims, w->values),
                                 (nb_matrix_multiply_options){0}));
    expect(x);
}

static void a_shared_weight_is_stored_once(void **state) {
    (void)state;
    nb_engine *engine = checked(chain);
    void *bytes = NULL;
    size_t size = 0;
    assert_ok(nb_engine_serialize(engine, &bytes, &size));
    nb_free(bytes);
    assert_in_range(size, WEIGHT_BYTES, WEIGHT_BYTES * 5 / 4);
    assert_int_equal(number_in(describe(engine), "weight_bytes"), WEIGHT_BYTES);
}

static void the_arena_is_reused(void **state) {
    (void)state;
    assert_int_equal(number_in(describe_plan(checked(chain)), "arena_bytes"),
                     2 * 4 * WIDTH * sizeof(float));
    const cJSON *plan = describe_plan(checked(reduced_resnet));
    double peak = number_in(plan, "peak_live_bytes");
    assert_in_range(number_in(plan, "arena_bytes"), peak, 1.3 * peak);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(batch_norm_residual_and_relu_join_a_convolution),
                                       TEST(bias_gelu_and_residual_join_a_matmul),
                                       TEST(softmax_is_one_step),
                                       TEST(layer_norm_is_one_step),
                                       TEST(float16_norms_fold_and_fuse_too),
                                       TEST(moving_elements_takes_no_step_of_its_own),
                                       TEST(shape_arithmetic_takes_no_step),
                                       TEST(constants_fold_and_repeated_or_unused_work_goes),
                                       TEST(a_shared_weight_is_stored_once),
                                       TEST(the_arena_is_reused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
