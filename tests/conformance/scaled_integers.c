/* Products of dynamically quantized models: 8-bit values as int32, whose sums are then scaled. */

#include "conformance/suite.h"
#include "support/description.h"

typedef struct problem {
    nb_type x, w;
    int64_t depth, columns;
    bool each_row, each_column; /* has a scale and a zero point of its own */
    bool scales_in_turn, is_symmetric, only_scales;
} problem;

#define PROBLEM(...)                                                                               \
    .parameter = (const problem[]) {                                                               \
        { .x = __VA_ARGS__ }                                                                       \
    }

static tensor *centered(tensor *codes, tensor *zero_points) {
    return zero_points ? subtract(cast(codes, NB_INT32), cast(zero_points, NB_INT32))
                       : cast(codes, NB_INT32);
}

static tensor *any_bytes(nb_type type, nb_dims dims, bool is_input) {
    double least = type == NB_INT8 ? -128 : 0;
    return (is_input ? input_between : weights)(type, dims, least, least + 255);
}

static void scaled_product(const void *parameter) {
    const problem *p = parameter;
    nb_dims of_x = p->each_row ? NB_DIMS(N0, 3, 1) : NB_SCALAR;
    nb_dims of_w = p->each_column ? NB_DIMS(p->columns) : NB_SCALAR;
    tensor *x = any_bytes(p->x, NB_DIMS(N0, 3, p->depth), true);
    tensor *w = any_bytes(p->w, NB_DIMS(p->depth, p->columns), false);
    x = centered(x, any_bytes(p->x, of_x, true));
    w = centered(w, p->is_symmetric ? NULL : any_bytes(p->w, of_w, false));
    tensor *sums = cast(matrix_multiply(x, w, (nb_matrix_multiply_options){0}), NB_FLOAT32);
    tensor *own = input_between(NB_FLOAT32, of_x, 0.001, 0.004);
    tensor *fixed = weights(NB_FLOAT32, of_w, 0.001, 0.004);
    tensor *y = p->scales_in_turn ? multiply(multiply(sums, fixed), own)
                                  : multiply(sums, multiply(own, fixed));
    if (!p->only_scales)
        y = relu(add(y, weights(NB_FLOAT32, NB_DIMS(p->columns), -1, 1)));
    expect(p->scales_in_turn ? transpose(y, NB_DIMS(2, 0, 1)) : y);
}

static void conform_in_8_bits(subject s) {
    const problem *p = s.parameter;
    bool on_cpu = test_target == NB_TARGET_CPU;
    conform(s);
    nb_engine *engine = build(&s);
    assert_int_equal(count_steps(engine, on_cpu ? "matmul int8" : "by 8-bit"), 1);
    assert_int_equal(count_steps(engine, "quantized"), on_cpu);
    assert_int_equal(count_steps(engine, "+ bias, relu"), !p->only_scales);
}

static void weights_of_one_scale_stay_bytes(void **state) {
    (void)state;
    conform_in_8_bits((subject){
        scaled_product, PROBLEM(NB_UINT8, NB_INT8, 64, 48, .is_symmetric = true), RANGE(0, 2, 5)});
}

static void each_row_and_column_may_have_its_own_scale(void **state) {
    (void)state;
    conform_in_8_bits((subject){scaled_product,
                                PROBLEM(NB_INT8, NB_UINT8, 77, 35, .each_row = true,
                                        .each_column = true, .only_scales = true),
                                RANGE(1, 2, 4)});
}

static void sums_may_be_scaled_in_turn_and_in_fp16(void **state) {
    (void)state;
    conform_in_8_bits(
        (subject){scaled_product,
                  PROBLEM(NB_UINT8, NB_UINT8, 48, 24, .each_column = true, .scales_in_turn = true),
                  NB_PRECISION_FP16, RANGE(1, 2, 3)});
}

/* More rows than one share has, and work for all threads. */
CONFORMS(scaled_integers_have_many_rows, scaled_product, PROBLEM(NB_UINT8, NB_INT8, 16, 40),
         RANGE(89, 89, 89))

/* The network itself says so, and not only a profile. */
static void product_of_no_rows(const void *unused) {
    (void)unused;
    tensor *x = centered(any_bytes(NB_UINT8, NB_DIMS(0, 16), true), NULL);
    tensor *w = centered(any_bytes(NB_INT8, NB_DIMS(16, 5), false), NULL);
    tensor *sums = cast(matrix_multiply(x, w, (nb_matrix_multiply_options){0}), NB_FLOAT32);
    expect(multiply(sums, multiply(input(NB_FLOAT32, NB_SCALAR), scalar(NB_FLOAT32, 0.5))));
}
CONFORMS(scaled_integers_may_have_no_rows, .model = product_of_no_rows)

GROUP(scaled_integers, TEST(weights_of_one_scale_stay_bytes),
      TEST(each_row_and_column_may_have_its_own_scale),
      TEST(sums_may_be_scaled_in_turn_and_in_fp16), TEST(scaled_integers_have_many_rows),
      TEST(scaled_integers_may_have_no_rows));
