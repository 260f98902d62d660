/* Attention and rotary embedding. */
#include "conformance/suite.h"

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
CONFORMS(a_row_with_no_key_follows_the_definition, .model = masked_rows)
CONFORMS(a_huge_mask_gives_no_nan_in_fp16, .model = masked_rows, .precision = NB_PRECISION_FP16)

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
      TEST(a_row_with_no_key_follows_the_definition), TEST(a_huge_mask_gives_no_nan_in_fp16),
      TEST(rotary_embedding_in_both_orders));
