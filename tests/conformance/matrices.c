/* Matrix multiplication, and what is fused into it. */
#include "conformance/suite.h"

static tensor *product(tensor *a, tensor *b) {
    return matrix_multiply(a, b, (nb_matrix_multiply_options){0});
}

static void transposes(const void *unused) {
    (void)unused;
    for (int bits = 0; bits < 4; bits++) {
        nb_matrix_multiply_options options = {.transpose_a = bits & 1, .transpose_b = bits & 2};
        tensor *a = input(NB_FLOAT32, options.transpose_a ? NB_DIMS(N1, N0) : NB_DIMS(N0, N1));
        tensor *b = input(NB_FLOAT32, options.transpose_b ? NB_DIMS(24, N1) : NB_DIMS(N1, 24));
        expect(matrix_multiply(a, b, options));
    }
}
CONFORMS(either_operand_transposed, .model = transposes, RANGES(1, 16, 35, 0, 32, 41))
CONFORMS(either_operand_transposed_in_fp16, .model = transposes, .precision = NB_PRECISION_FP16,
         RANGES(16, 16, 16, 40, 40, 40))

static void no_terms(const void *unused) {
    (void)unused;
    expect(product(input(NB_FLOAT32, NB_DIMS(3, 0)), input(NB_FLOAT32, NB_DIMS(0, 4))));
    expect(product(input(NB_FLOAT32, NB_DIMS(3, N0)), input(NB_FLOAT32, NB_DIMS(N0, 4))));
}
CONFORMS(a_sum_of_no_terms_reads_nothing, .model = no_terms, RANGE(0, 1, 1))

static void batches(const void *parameter) {
    nb_type type = type_in(parameter);
    tensor *a = input(type, NB_DIMS(N0, 3, 5, 7)), *vector = input(type, NB_DIMS(7));
    expect(product(a, input(type, NB_DIMS(N0, 3, 7, 9))));
    expect(product(a, input(type, NB_DIMS(N0, 1, 7, 4))));
    expect(product(input(type, NB_DIMS(6, 5)), a));
    expect(product(a, vector));
    expect(product(vector, input(type, NB_DIMS(2, 7, 3))));
    expect(product(vector, vector));
}
CONFORMS(batches_and_vectors, .model = batches, RANGE(0, 2, 3), .least_scale = 1)
CONFORMS(matrices_of_bfloat16, .model = batches, OF_TYPE(NB_BFLOAT16), RANGE(2, 2, 2),
         .least_scale = 1)

static void at_most_one_matrix(const void *unused) {
    (void)unused;
    tensor *b = slice(input(NB_FLOAT32, NB_DIMS(N0, 4, 3)), 0, 0, 1, 1);
    expect(product(transpose(b, NB_DIMS(0, 2, 1)), relu(b)));
}
CONFORMS(a_batch_of_at_most_one_may_be_empty, .model = at_most_one_matrix, RANGE(0, 1, 3))

static void exact_types(const void *unused) {
    (void)unused;
    tensor *a = input(NB_INT32, NB_DIMS(5, 7));
    expect(product(a, input(NB_INT32, NB_DIMS(7, 3))));
    expect(dense(input(NB_FLOAT64, NB_DIMS(5, 7)), 3, true));
}
CONFORMS(matrices_of_int32_and_float64, .model = exact_types)

static void perceptron(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, N1, 32));
    tensor *y = relu(dense(x, 72, true));
    y = activation(dense(y, 32, true), NB_ACTIVATION_GELU, NULL);
    y = relu(add(dense(y, 32, true), x));
    expect(multiply(dense(y, 11, true), scalar(NB_FLOAT32, 0.5)));
}
#define ROWS RANGES(0, 2, 3, 1, 8, 45)
CONFORMS(dense_layers, .model = perceptron, ROWS)
CONFORMS(dense_layers_in_tf32, .model = perceptron, .precision = NB_PRECISION_TF32, ROWS)
CONFORMS(dense_layers_in_fp16, .model = perceptron, .precision = NB_PRECISION_FP16, ROWS)
CONFORMS(dense_layers_in_bf16, .model = perceptron, .precision = NB_PRECISION_BF16, ROWS)

static void views(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(2, N0, 3, 16));
    tensor *heads = transpose(x, NB_DIMS(0, 2, 1, 3));
    expect(matrix_multiply(heads, heads, (nb_matrix_multiply_options){.transpose_b = true}));
    expect(dense(slice(x, 3, 1, 9, 1), 8, true));
    expect(dense(slice(x, 3, 0, 16, 2), 8, false));
    expect(transpose(dense(slice(x, 1, 0, 1, 1), 8, true), NB_DIMS(3, 1, 2, 0)));
    expect(dense(expand(slice(x, 2, 0, 1, 1), list(NB_DIMS(4, 1))), 8, true));
}
CONFORMS(operands_that_are_views, .model = views, .precision = NB_PRECISION_TF32, RANGE(1, 8, 11))

GROUP(matrices, TEST(either_operand_transposed), TEST(either_operand_transposed_in_fp16),
      TEST(a_sum_of_no_terms_reads_nothing), TEST(batches_and_vectors),
      TEST(a_batch_of_at_most_one_may_be_empty), TEST(matrices_of_bfloat16),
      TEST(matrices_of_int32_and_float64), TEST(dense_layers), TEST(dense_layers_in_tf32),
      TEST(dense_layers_in_fp16), TEST(dense_layers_in_bf16), TEST(operands_that_are_views));
