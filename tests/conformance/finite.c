/* Naming the first step that makes a NaN or an infinity, and no step that was only given one. */
#include "conformance/suite.h"
#include <math.h>

static tensor *named(const char *name, tensor *x) {
    assert_ok(nb_layer_set_name(nb_tensor_layer(x->handle), name));
    return x;
}

static nb_status check(model function, const double *parameter, nb_precision precision) {
    const subject s = {function, parameter, .precision = precision};
    nb_context *context =
        make_context_with(reload(build(&s)), (nb_context_options){.check_finite = true});
    run *r = run_create(&s, s.opt, false);
    run_bind(r, context);
    return nb_context_execute_async(context, make_stream());
}

#define PASSES(model, precision, ...)                                                              \
    assert_ok(check(model, (const double[]){__VA_ARGS__}, precision))
#define FINDS(words, model, precision, ...)                                                        \
    assert_fails(check(model, (const double[]){__VA_ARGS__}, precision), NB_ERROR_WRONG_RESULT,    \
                 words)

static tensor *times(tensor *x, double low, double high) {
    return matrix_multiply(x, weights(NB_FLOAT32, NB_DIMS(8, 8), low, high),
                           (nb_matrix_multiply_options){0});
}

/* Element 0 of row 0, then of row 2. The second layer multiplies by 1,000 or more. */
static void two_layers(const void *parameter) {
    tensor *x = input_between(NB_FLOAT32, NB_DIMS(3, 8), 0, 0.1);
    x->values[0] = ((const double *)parameter)[0];
    x->values[16] = ((const double *)parameter)[1];
    x = named("first", times(x, 0.5, 1));
    x = named("second", times(x, 250, 300));
    expect(named("third", times(x, 0.01, 0.02)));
}

static void an_overflow_names_its_layer(void **state) {
    (void)state;
    PASSES(two_layers, NB_PRECISION_FP16, 0, 1);
    FINDS("into infinity in \"second\": 8 of the elements of float16[1,3,8], first at [0,2,0]",
          two_layers, NB_PRECISION_FP16, 0, 1000);
    PASSES(two_layers, NB_PRECISION_BF16, 0, 1000);
}

static void a_given_value_is_no_alarm_and_hides_none(void **state) {
    (void)state;
    const double given[] = {NAN, INFINITY, -INFINITY};
    for (size_t i = 0; i < COUNT_OF(given); i++) {
        PASSES(two_layers, NB_PRECISION_FP16, given[i], 1);
        FINDS("in \"second\": 8 of", two_layers, NB_PRECISION_FP16, given[i], 1000);
    }
}

/* The fill, and the one value that is not masked in the last row. The masked tensor is stored. */
static void filled(const void *parameter) {
    const double *p = parameter;
    tensor *x = input_of(NB_FLOAT32, NB_DIMS(2, 2), (const double[]){1, 2, 3, p[1]});
    tensor *kept = input_of(NB_BOOL, NB_DIMS(2, 2), (const double[]){1, 0, 0, 1});
    tensor *scaled = named("scale", multiply(x, scalar(NB_FLOAT32, 1e10)));
    tensor *masked = where(kept, scaled, scalar(NB_FLOAT32, p[0]));
    expect(masked);
    expect(softmax(masked, 1));
}

static void a_mask_hides_no_overflow_in_its_own_step(void **state) {
    (void)state;
    PASSES(filled, NB_PRECISION_FP32, -INFINITY, 4);
    FINDS("\"scale\"", filled, NB_PRECISION_FP32, -INFINITY, -1e30);
    FINDS(": 1 of the elements of \"y2\", float32[2,2], first at [1,1]", filled, NB_PRECISION_FP32,
          -INFINITY, -1e30);
}

static void two_masks(const void *parameter) {
    const double *p = parameter;
    nb_type type = p[0] == -65504 ? NB_FLOAT16 : NB_FLOAT32;
    tensor *causal = input_of(type, NB_DIMS(3), (const double[]){0, p[0], p[0]});
    expect(add(causal, constant(type, NB_DIMS(3), (const double[]){0, 0, p[0]})));
}

static void masks_of_the_lowest_number_may_add_up(void **state) {
    (void)state;
    PASSES(two_masks, NB_PRECISION_FP32, -3.4e38);
    PASSES(two_masks, NB_PRECISION_FP32, -65504);
    FINDS("infinity", two_masks, NB_PRECISION_FP32, 3.4e38);
}

/* What the second row's one key is masked with, and whether the model then replaces NaNs. */
static void spelled_attention(const void *parameter) {
    const double *p = parameter;
    tensor *q = input(NB_FLOAT32, NB_DIMS(1, 1, 2, 16)),
           *k = input(NB_FLOAT32, NB_DIMS(1, 1, 2, 16));
    tensor *mask =
        input_of(NB_FLOAT32, NB_DIMS(2, 2), (const double[]){0, -INFINITY, p[0], -INFINITY});
    tensor *scores =
        matrix_multiply(q, transpose(k, NB_DIMS(0, 1, 3, 2)), (nb_matrix_multiply_options){0});
    tensor *y = matrix_multiply(named("softmax", softmax(add(scores, mask), -1)), k,
                                (nb_matrix_multiply_options){0});
    expect(p[1] ? where(unary(y, NB_UNARY_IS_NAN), scalar(NB_FLOAT32, 0), y) : y);
}

static void a_row_that_is_all_masked_counts_if_its_nan_gets_out(void **state) {
    (void)state;
    PASSES(spelled_attention, NB_PRECISION_FP16, 0, 0);
    FINDS("infinities turn into NaN", spelled_attention, NB_PRECISION_FP16, -INFINITY, 0);
    assert_non_null(strstr(nb_last_error(), "\"softmax\""));
    PASSES(spelled_attention, NB_PRECISION_FP16, -INFINITY, 1);
}

/* The first value and the number of squarings. */
static void squaring(const void *parameter) {
    const double *p = parameter;
    tensor *x = input_of(NB_FLOAT32, NB_DIMS(1), p);
    nb_tensor *last = NULL;
    nb_network_begin_loop(network(), &(nb_loop_options){.length = scalar(NB_INT64, p[1])->handle});
    tensor *now = result_of(nb_network_add_carried(network(), x->handle), x->type, x->dims);
    nb_loop_output next = {.value = named("square", multiply(now, now))->handle,
                           .carried = now->handle};
    assert_ok(nb_network_end_loop(network(), NULL, &next, 1, &last));
    expect(result_of(last, x->type, x->dims));
}

static void a_later_iteration_is_checked(void **state) {
    (void)state;
    PASSES(squaring, NB_PRECISION_FP32, 10, 5);
    FINDS("\"square\"", squaring, NB_PRECISION_FP32, 10, 6);
}

static void root_and_maximum(const void *parameter) {
    expect(named("root", unary(input_of(NB_FLOAT32, NB_DIMS(2), parameter), NB_UNARY_SQRT)));
    expect(reduce(input(NB_FLOAT32, NB_DIMS(2, N0)), NB_REDUCTION_MAX, NB_DIMS(1), false));
}

static void a_context_goes_on_after_a_finding(void **state) {
    (void)state;
    const subject bad = {root_and_maximum, (const double[]){4, -1}, RANGE(0, 1, 2)};
    const subject good = {root_and_maximum, (const double[]){4, 1}, RANGE(0, 1, 2)};
    nb_context *context =
        make_context_with(build(&bad), (nb_context_options){.check_finite = true});
    run_bind(run_create(&bad, bad.opt, true), context);
    assert_fails(nb_context_execute_host(context), NB_ERROR_WRONG_RESULT, "into NaN in \"root\"");
    run_once(&good, context, good.max);
    run_once(&good, context, good.min); /* the greatest of nothing is -inf */
}

/* The gain multiplies the first part in its own step, and its result is the third. */
static void with_parts(const void *parameter) {
    const double *p = parameter;
    tensor *x = input_between(NB_FLOAT32, NB_DIMS(3, 8), 0.5, 1);
    x->values[16] = p[0];
    tensor *first = named("first", relu(times(x, 0.5, 1))),
           *second = named("second", relu(times(x, 50, 60)));
    tensor *gain = input_of(NB_FLOAT32, NB_DIMS(1), p + 1);
    tensor *third = named("third", multiply(first, gain));
    expect(concatenation((tensor *[]){first, second, third}, 3, 1));
}

static void parts_and_second_results_are_checked(void **state) {
    (void)state;
    PASSES(with_parts, NB_PRECISION_FP32, 1, 1);
    PASSES(with_parts, NB_PRECISION_FP32, INFINITY, 1);
    FINDS("\"second\": 8 of the elements of float32[3,8], first at [2,0]", with_parts,
          NB_PRECISION_FP32, 1e37, 1);
    FINDS("\"third\"", with_parts, NB_PRECISION_FP32, 1e10, 1e30);
    FINDS("8 of the elements of float32[3,8], first at [2,0]", with_parts, NB_PRECISION_FP32, 1e10,
          1e30);
}

GROUP(finite, TEST(parts_and_second_results_are_checked), TEST(an_overflow_names_its_layer),
      TEST(a_given_value_is_no_alarm_and_hides_none),
      TEST(a_mask_hides_no_overflow_in_its_own_step), TEST(masks_of_the_lowest_number_may_add_up),
      TEST(a_row_that_is_all_masked_counts_if_its_nan_gets_out), TEST(a_later_iteration_is_checked),
      TEST(a_context_goes_on_after_a_finding));
