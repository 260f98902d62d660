/* What a transformer's block needs: merged projections, attention's tactics, and safety in FP16. */
#include "conformance/suite.h"
#include "support/description.h"
#include <math.h>

static const nb_matrix_multiply_options plain = {0}, by_rows = {.transpose_b = true};

static tensor *heads_of(tensor *x, int64_t depth) {
    return transpose(reshape(x, NB_DIMS(0, 0, x->dims.d[2] / depth, depth)), NB_DIMS(0, 2, 1, 3));
}

/* ---- Projections ---- */

static void projections(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(2, N0, 24));
    expect(heads_of(dense(x, 16, true), 8));
    expect(heads_of(dense(x, 6, false), 3));
    expect(heads_of(dense(x, 10, true), 5));
    expect(relu(dense(x, 16, true)));
    tensor *pinned = dense(x, 16, false);
    assert_ok(nb_layer_set_precision(nb_tensor_layer(pinned->handle), NB_PRECISION_FP32));
    expect(heads_of(pinned, 8));
    expect(
        heads_of(matrix_multiply(x, weights(NB_FLOAT32, NB_DIMS(24, 4), -1e-9, 1e-9), plain), 2));
}

static void projections_merge_unless_that_would_cost(void **state) {
    (void)state;
    subject s = {.model = projections, .precision = NB_PRECISION_FP16, RANGE(0, 5, 9)};
    conform(s);
    const nb_engine *engine = build(&s);
    assert_int_equal(count_steps(engine, "by [1,24,32] + bias"), 1);
    assert_int_equal(count_steps(engine, "by [1,24,16] + bias, relu"), 1);
    assert_int_equal(count_steps(engine, "matmul float32"), 2);
}

/* ---- Tactics ---- */

typedef struct packing {
    int64_t heads, depth;
    bool is_masked;
} packing;

static void packed_attention(const void *parameter) {
    const packing *p = parameter;
    int64_t size = p->heads * p->depth;
    tensor *all = input_between(NB_FLOAT16, NB_DIMS(N0, N1, 3 * size), -2, 2), *parts[3];
    for (int i = 0; i < 3; i++)
        parts[i] = heads_of(slice(all, 2, i * size, (i + 1) * size, 1), p->depth);
    attention_form form = {.causal = p->is_masked};
    if (p->is_masked)
        form.mask = input_between(NB_FLOAT32, NB_DIMS(N0, 1, 1, N1), -3, 3);
    expect(transpose(attention(parts[0], parts[1], parts[2], form), NB_DIMS(0, 2, 1, 3)));
}

/* The build fails if a candidate disagrees with the plain kernel. */
static void check_tactics(packing p, extents opt) {
    subject s = {.model = packed_attention,
                 .parameter = &p,
                 .level = 3,
                 .min = {{1, 1}},
                 .opt = opt,
                 .max = opt};
    conform(s);
    if (test_target == NB_TARGET_CUDA)
        assert_true(count_messages(": attention warps=") >= 6);
}

static void attention_tactics_for_little_work(void **state) {
    (void)state;
    check_tactics((packing){1, 16, true}, (extents){{1, 133}});
}

/* That is more blocks than multiprocessors. On a GPU, cuDNN competes here too. */
static void attention_tactics_for_much_work(void **state) {
    (void)state;
    nb_device_info device;
    assert_ok(nb_target_get_device_info(test_target, 0, &device));
    if (test_target == NB_TARGET_CUDA && device.processors > 8)
        check_tactics((packing){4, 64, false}, (extents){{device.processors / 16 + 1, 197}});
    else
        check_tactics((packing){2, 16, false}, (extents){{2, 69}});
}

/* ---- FP16 ---- */

/* The products pass 65504 before they are scaled. float16 holds q and k exactly. */
static void large_scores(const void *unused) {
    (void)unused;
    tensor *q = cast(input_between(NB_INT32, NB_DIMS(5, 16), 100, 120), NB_FLOAT32);
    tensor *k = cast(input_between(NB_INT32, NB_DIMS(9, 16), 100, 120), NB_FLOAT32);
    tensor *scores = multiply(matrix_multiply(q, k, by_rows), scalar(NB_FLOAT32, 1.0 / 2048));
    expect(matrix_multiply(softmax(scores, 1), input(NB_FLOAT32, NB_DIMS(9, 16)), plain));
}
CONFORMS(large_scores_stay_exact_in_fp16, .model = large_scores, .precision = NB_PRECISION_FP16)

static void masked_by_an_input(const void *unused) {
    (void)unused;
    tensor *q = input(NB_FLOAT32, NB_DIMS(3, 16)), *k = input(NB_FLOAT32, NB_DIMS(8, 16));
    tensor *mask = input(NB_FLOAT32, NB_DIMS(3, 8));
    for (int i = 5; i < 16; i++)
        mask->values[i] = round_to(NB_FLOAT32, -3.4e38);
    expect(softmax(add(matrix_multiply(q, k, by_rows), mask), 1));
}
CONFORMS(a_huge_mask_from_an_input_gives_no_nan, .model = masked_by_an_input,
         .precision = NB_PRECISION_FP16)

static void rotary_angles(const void *unused) {
    (void)unused;
    tensor *places = cast(input_between(NB_INT64, NB_DIMS(2, 1, N0), 3000, 9000), NB_FLOAT32);
    tensor *angles = matrix_multiply(weights(NB_FLOAT32, NB_DIMS(1, 4, 1), 0.1, 1), places, plain);
    expect(unary(angles, NB_UNARY_COS));
    expect(unary(angles, NB_UNARY_SIN));
}
CONFORMS(rotary_angles_stay_exact_in_fp16, .model = rotary_angles, .precision = NB_PRECISION_FP16,
         RANGE(1, 7, 9))

static void pinned_softmax(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 16));
    tensor *scores = matrix_multiply(dense(x, 16, true), dense(x, 16, true), by_rows);
    tensor *shares = softmax(scores, 1);
    assert_ok(nb_layer_set_precision(nb_tensor_layer(shares->handle), NB_PRECISION_FP32));
    expect(dense(matrix_multiply(shares, dense(x, 16, true), plain), 8, true));
}

static void a_pin_widens_its_attention_and_nothing_else(void **state) {
    (void)state;
    subject s = {.model = pinned_softmax, .precision = NB_PRECISION_FP16, RANGE(1, 7, 9)};
    conform(s);
    const nb_engine *engine = build(&s);
    assert_int_equal(count_steps(engine, "attention float32"), 1);
    assert_int_equal(count_steps(engine, "matmul float32"), 0);
}

static void normalized_halves(const void *unused) {
    (void)unused;
    tensor *x = layer_normalization(input(NB_FLOAT16, NB_DIMS(N0, 32)), 1);
    expect(add(dense(x, 32, true), x));
}

static void a_float16_norm_is_stored_once_for_all_its_readers(void **state) {
    (void)state;
    subject s = {.model = normalized_halves, RANGE(1, 3, 4)};
    conform(s);
    assert_true(count_steps(build(&s), "") <= 2);
}

GROUP(transformers, TEST(a_float16_norm_is_stored_once_for_all_its_readers),
      TEST(projections_merge_unless_that_would_cost), TEST(attention_tactics_for_little_work),
      TEST(attention_tactics_for_much_work), TEST(large_scores_stay_exact_in_fp16),
      TEST(a_huge_mask_from_an_input_gives_no_nan), TEST(rotary_angles_stay_exact_in_fp16),
      TEST(a_pin_widens_its_attention_and_nothing_else));
