/* Attention and rotary embedding. */
#include "conformance/suite.h"
#include "support/description.h"
#include <math.h>

static tensor *heads(int64_t count, int64_t length, int64_t depth) {
    return input_between(NB_FLOAT32, NB_DIMS(2, count, length, depth), -1.5, 1.5);
}

static void masks(const void *unused) {
    (void)unused;
    tensor *query = heads(2, N0, 16), *key = heads(2, N1, 16), *value = heads(2, N1, 16);
    tensor *kept = input(NB_BOOL, NB_DIMS(2, 1, 1, N1));
    kept->values[0] = kept->values[kept->count - 1] = 1;
    tensor *bias = input_between(NB_FLOAT32, NB_DIMS(2, N0, N1), -2, 2);
    expect(attention(query, key, value, (attention_form){.scale = 0.125}));
    expect(attention(query, key, value, (attention_form){.mask = kept}));
    expect(attention(query, key, value, (attention_form){.mask = bias, .causal = true}));
}
#define LENGTHS RANGES(0, 16, 21, 1, 16, 70)
CONFORMS(attention_with_masks, .model = masks, LENGTHS)
CONFORMS(attention_with_masks_in_tf32, .model = masks, .precision = NB_PRECISION_TF32, LENGTHS)
CONFORMS(attention_with_masks_in_fp16, .model = masks, .precision = NB_PRECISION_FP16, LENGTHS)

static void decoding(const void *unused) {
    (void)unused;
    tensor *query = heads(4, N0, 32), *key = heads(2, N0, 32), *value = heads(2, N0, 32);
    tensor *past_key = heads(2, N1, 32), *past_value = heads(2, N1, 32), *present = NULL;
    attention_form form = {
        .past_key = past_key, .past_value = past_value, .causal = true, .present_key = &present};
    expect(attention(query, key, value, form));
    expect(present);
}
CONFORMS(grouped_heads_with_a_past, .model = decoding, RANGES(1, 1, 5, 0, 9, 33))
CONFORMS(grouped_heads_with_a_past_in_bf16, .model = decoding, .precision = NB_PRECISION_BF16,
         RANGES(1, 1, 5, 0, 9, 33))

static void odd_depths(const void *unused) {
    (void)unused;
    tensor *query = heads(3, 5, 7), *key = heads(1, 9, 7), *value = heads(1, 9, 10);
    expect(attention(query, key, value, (attention_form){0}));
    expect(attention(query, key, value, (attention_form){.cap = 0.75}));
}
CONFORMS(odd_depths_and_capped_scores, .model = odd_depths, .precision = NB_PRECISION_FP16)

static void masked_rows(const void *unused) {
    (void)unused;
    tensor *query = heads(1, 3, 16), *key = heads(1, 4, 16), *value = heads(1, 4, 16);
    const double kept[] = {1, 0, 0, 1, 0, 0, 0, 0, 0, 1, 1, 0};
    tensor *mask = input_of(NB_BOOL, NB_DIMS(3, 4), kept);
    expect(attention(query, key, value, (attention_form){.mask = mask}));
    mask = where(mask, scalar(NB_FLOAT32, 0), scalar(NB_FLOAT32, -3.4e38));
    expect(attention(query, key, value, (attention_form){.mask = mask}));
}
CONFORMS(a_row_with_no_key_gives_zeros, .model = masked_rows)
CONFORMS(a_huge_mask_gives_no_nan_in_fp16, .model = masked_rows, .precision = NB_PRECISION_FP16)

/* Each of the `count` layers is one step, and `squares` of those read a mask with rows. */
static void conform_fused(subject s, int count, int squares) {
    conform(s);
    const nb_engine *engine = build(&s);
    assert_int_equal(count_steps(engine, "attention"), count);
    assert_int_equal(count_steps(engine, "matmul"), 0);
    assert_int_equal(count_steps(engine, ", mask"), squares);
}

#define FUSES(name, count, squares, ...)                                                           \
    static void name(void **state) {                                                               \
        (void)state;                                                                               \
        conform_fused((subject){__VA_ARGS__}, count, squares);                                     \
    }

/* The first item's last third is real, and none of the second. */
static void left_padding(const void *unused) {
    (void)unused;
    tensor *query = heads(2, N0, 16), *key = heads(1, N0, 16), *value = heads(1, N0, 16);
    tensor *real = input(NB_BOOL, NB_DIMS(2, 1, 1, N0));
    for (int64_t i = 0, length = real->count / 2; i < real->count; i++)
        real->values[i] = i >= 2 * length / 3 && i < length;
    expect(attention(query, key, value, (attention_form){.mask = real, .causal = true}));
    tensor *bias = where(real, scalar(NB_FLOAT32, 0.5), scalar(NB_FLOAT32, -INFINITY));
    expect(attention(query, key, value, (attention_form){.mask = bias, .causal = true}));
}
FUSES(left_padding_gives_zeros, 2, 0, .model = left_padding, RANGE(1, 9, 70))
FUSES(left_padding_gives_zeros_in_fp16, 2, 0, .model = left_padding, .precision = NB_PRECISION_FP16,
      RANGE(1, 9, 70))

static void constant_masks(const void *unused) {
    (void)unused;
    tensor *query = heads(2, 3, 16), *key = heads(2, 2, 16), *value = heads(2, 2, 16);
    tensor *kept = constant(NB_BOOL, NB_DIMS(3, 2), (const double[]){1, 0, 0, 0, 1, 1});
    tensor *bias = weights(NB_FLOAT32, NB_DIMS(3, 2), -1, 1);
    expect(attention(query, key, value, (attention_form){.mask = kept}));
    expect(attention(query, key, value, (attention_form){.mask = bias, .causal = true}));
    expect(attention(query, key, value, (attention_form){.left_window = 1}));
}
FUSES(a_constant_mask_may_leave_no_key, 3, 2, .model = constant_masks)

/* Row 0 has a NaN, every product of row 1 is -inf, row 2 has a NaN but no key, and row 3 is sound.
 * In the second item, the last key has a NaN; in the third, a value has. */
static void not_finite(const void *unused) {
    (void)unused;
    const int64_t depth = 16, item = 4 * depth;
    nb_dims dims = NB_DIMS(3, 1, 4, depth);
    tensor *query = input(NB_FLOAT32, dims), *key = input_between(NB_FLOAT32, dims, 0.25, 1);
    tensor *value = input(NB_FLOAT32, dims);
    query->values[0] = query->values[2 * depth] = NAN;
    query->values[depth] = -INFINITY;
    key->values[item + 3 * depth] = value->values[2 * item + 5] = NAN;
    tensor *mask = input(NB_BOOL, NB_DIMS(3, 1, 4, 4));
    for (int64_t i = 0; i < mask->count; i++)
        mask->values[i] = i / 4 != 2 && i % 4 != 1;
    expect(attention(query, key, value, (attention_form){.mask = mask}));
}
FUSES(only_the_masks_make_a_row_zero, 1, 1, .model = not_finite)
FUSES(only_the_masks_make_a_row_zero_in_fp16, 1, 1, .model = not_finite,
      .precision = NB_PRECISION_FP16)

/* With more queries than new keys, the last windows lie past every key. */
static void windows(const void *unused) {
    (void)unused;
    tensor *query = heads(1, N0, 16), *key = heads(1, 3, 16), *value = heads(1, 3, 16);
    attention_form form = {.past_key = heads(1, N1, 16), .past_value = heads(1, N1, 16)};
    form.right_window = 2;
    form.left_window = INT64_MAX;
    expect(attention(query, key, value, form));
    form.left_window = 3;
    expect(attention(query, key, value, form));
    form.causal = true;
    expect(attention(query, key, value, form));
}
FUSES(windows_count_from_the_past, 3, 0, .model = windows, RANGES(1, 3, 20, 0, 5, 40))
FUSES(windows_count_from_the_past_in_fp16, 3, 0, .model = windows, .precision = NB_PRECISION_FP16,
      RANGES(1, 3, 20, 0, 5, 40))

static void cache_of_a_fixed_size(const void *unused) {
    (void)unused;
    tensor *query = heads(2, N0, 16), *key = heads(1, 37, 16), *value = heads(1, 37, 16);
    attention_form form = {.key_lengths = input(NB_INT32, NB_DIMS(2))};
    form.key_lengths->values[0] = query->dims.d[2] == 1 ? 0 : 2;
    form.key_lengths->values[1] = query->dims.d[2] == 1 ? 37 : 33;
    expect(attention(query, key, value, form));
    form.causal = true;
    expect(attention(query, key, value, form));
    form = (attention_form){.key_lengths = form.key_lengths, .left_window = 4, .right_window = 2};
    expect(attention(query, key, value, form));
}
FUSES(queries_end_at_each_key_length, 3, 0, .model = cache_of_a_fixed_size, RANGE(1, 4, 19))
FUSES(queries_end_at_each_key_length_in_tf32, 3, 0, .model = cache_of_a_fixed_size,
      .precision = NB_PRECISION_TF32, RANGE(1, 4, 19))

static void capped_and_masked(const void *unused) {
    (void)unused;
    tensor *query = heads(1, 5, 4), *key = heads(1, 5, 4), *value = heads(1, 5, 4);
    tensor *lengths = input_of(NB_INT64, NB_DIMS(2), (const double[]){3, 5});
    expect(attention(query, key, value,
                     (attention_form){.cap = 0.5, .causal = true, .key_lengths = lengths}));
}
CONFORMS(the_cap_comes_before_the_masks, .model = capped_and_masked)

static void rotations(const void *unused) {
    (void)unused;
    tensor *x = heads(3, N0, 8), *positions = input_between(NB_INT64, NB_DIMS(2, N0), 0, 19);
    tensor *cosines = input(NB_FLOAT32, NB_DIMS(1, N0, 4)), *sines = unary(cosines, NB_UNARY_SIN);
    expect(rotary_embedding(x, cosines, sines, NULL, false));
    cosines = weights(NB_FLOAT32, NB_DIMS(20, 3), -1, 1);
    sines = weights(NB_FLOAT32, NB_DIMS(20, 3), -1, 1);
    expect(rotary_embedding(x, cosines, sines, positions, true));
}
CONFORMS(rotary_embedding_in_both_orders, .model = rotations, RANGE(1, 4, 7))

GROUP(attention, TEST(attention_with_masks), TEST(attention_with_masks_in_tf32),
      TEST(attention_with_masks_in_fp16), TEST(grouped_heads_with_a_past),
      TEST(grouped_heads_with_a_past_in_bf16), TEST(odd_depths_and_capped_scores),
      TEST(a_row_with_no_key_gives_zeros), TEST(left_padding_gives_zeros),
      TEST(left_padding_gives_zeros_in_fp16), TEST(a_constant_mask_may_leave_no_key),
      TEST(only_the_masks_make_a_row_zero), TEST(only_the_masks_make_a_row_zero_in_fp16),
      TEST(windows_count_from_the_past), TEST(windows_count_from_the_past_in_fp16),
      TEST(queries_end_at_each_key_length), TEST(queries_end_at_each_key_length_in_tf32),
      TEST(the_cap_comes_before_the_masks), TEST(a_huge_mask_gives_no_nan_in_fp16),
      TEST(rotary_embedding_in_both_orders));
