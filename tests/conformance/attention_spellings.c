/* Attention as models spell it out. Each spelling is one step, and stores no square. */
#include "conformance/suite.h"
#include "support/description.h"
#include <float.h>
#include <math.h>

enum { MOST_KEYS = 133 };

/* What a masking keeps: keys that are not padding, those up to row + keys - rows, or those up to
 * the row, by a constant triangle. */
enum { UNPADDED = 1, PAST = 2, TRIANGLE = 4 };

typedef struct masking {
    enum { NONE, ADDS_CHOICE, ADDS_PRODUCT, SELECTS, ADDS_BIAS } how;
    int keeps;
    double fill;
} masking;

typedef struct spelling {
    nb_precision precision;
    int64_t heads, groups, depth, width; /* default: 2 heads of 16, and k and v like q */
    enum { ON_SCORES, ON_Q, ON_K, ON_BOTH, AFTER_MASKS } scale;
    masking first, second;
    /* Unless 0: first adds -inf for padding, and zeroes the rows in which that has this peak. */
    double zeroes_at_peak;
    bool zeroes_nan, has_rank_3, is_float16;
    /* What becomes of it; the first only on CUDA. */
    bool is_plain, stores_square, stays_apart;
} spelling;

typedef struct operands {
    const spelling *form;
    tensor *q, *k, *v, *padding, *bias;
} operands;

static tensor *length_of(tensor *x) {
    return squeeze(extent_of(x, 2), 0);
}

static tensor *positions(tensor *x) {
    return range(scalar(NB_INT64, 0), length_of(x), scalar(NB_INT64, 1));
}

static tensor *triangle(const operands *o) {
    double *ones = test_memory(sizeof(double[MOST_KEYS][MOST_KEYS]));
    for (int i = 0; i < MOST_KEYS * MOST_KEYS; i++)
        ones[i] = i % MOST_KEYS <= i / MOST_KEYS;
    tensor *x = constant(NB_FLOAT32, NB_DIMS(MOST_KEYS, MOST_KEYS), ones);
    x = slice_by(x, 0, list(NB_DIMS(0)), extent_of(o->q, 2), 1);
    x = slice_by(x, 1, list(NB_DIMS(0)), extent_of(o->k, 2), 1);
    return unary(elementwise(x, scalar(NB_FLOAT32, 0), NB_ELEMENTWISE_EQUAL), NB_UNARY_NOT);
}

static tensor *condition(const operands *o, int keeps) {
    tensor *kept = keeps & TRIANGLE ? triangle(o) : scalar(NB_BOOL, 1);
    if (keeps & PAST) {
        tensor *last =
            add(unsqueeze(positions(o->q), 1), subtract(length_of(o->k), length_of(o->q)));
        kept = elementwise(positions(o->k), last, NB_ELEMENTWISE_LESS_EQUAL);
    }
    return keeps & UNPADDED ? elementwise(kept, cast(o->padding, NB_BOOL), NB_ELEMENTWISE_AND)
                            : kept;
}

static tensor *masked(const operands *o, tensor *scores, masking m) {
    nb_type type = scores->type;
    tensor *kept = condition(o, m.keeps), *fill_value = scalar(type, m.fill);
    switch (m.how) {
    case ADDS_CHOICE:
        return add(scores, where(expand(kept, shape_of(scores)), scalar(type, 0), fill_value));
    case ADDS_PRODUCT:
        return add(scores, multiply(subtract(scalar(type, 1), cast(kept, type)), fill_value));
    case SELECTS: return where(kept, scores, fill_value);
    case ADDS_BIAS: return add(o->bias, scores);
    default: return scores;
    }
}

/* Joins the batch and the heads, or parts them again, if the matmuls have rank 3. */
static tensor *reranked(const operands *o, tensor *x) {
    if (!o->form->has_rank_3)
        return x;
    int rank = x->dims.rank;
    tensor *outer =
        rank == 3 ? slice(shape_of(o->q), 0, 0, 2, 1) : multiply(extent_of(x, 0), extent_of(x, 1));
    return reshape_to(x, join(outer, slice(shape_of(x), 0, rank - 2, rank, 1), 0));
}

static tensor *for_each_head(const operands *o, tensor *x) {
    int64_t heads = o->q->dims.d[1];
    tensor *repeated = expand(unsqueeze(x, 2), list(NB_DIMS(1, 1, heads / x->dims.d[1], 1, 1)));
    return reranked(o, reshape(repeated, NB_DIMS(0, heads, -1, x->dims.d[3])));
}

static tensor *scaled_if(bool scales, tensor *x, double factor) {
    return scales ? multiply(x, scalar(x->type, factor)) : x;
}

static tensor *weights_of(const operands *o) {
    const spelling *form = o->form;
    double scale = pow((double)o->q->dims.d[3], form->scale == ON_BOTH ? -0.25 : -0.5);
    tensor *q = scaled_if(form->scale == ON_Q || form->scale == ON_BOTH, o->q, scale);
    tensor *k = scaled_if(form->scale == ON_K || form->scale == ON_BOTH, o->k, scale);
    tensor *x = matrix_multiply(reranked(o, q), for_each_head(o, k),
                                (nb_matrix_multiply_options){.transpose_b = true});
    if (form->scale == ON_SCORES)
        x = elementwise(x, scalar(x->type, 1 / scale), NB_ELEMENTWISE_DIV);
    tensor *addend =
        where(condition(o, UNPADDED), scalar(NB_FLOAT32, 0), scalar(NB_FLOAT32, -INFINITY));
    x = form->zeroes_at_peak != 0 ? add(x, addend) : x;
    x = masked(o, masked(o, reranked(o, x), form->first), form->second);
    x = reranked(o, scaled_if(form->scale == AFTER_MASKS, x, scale));
    x = softmax(cast(x, NB_FLOAT32), x->dims.rank - 1);
    if (form->zeroes_at_peak != 0) {
        tensor *peaks = reduce(addend, NB_REDUCTION_MAX, NB_DIMS(3), true);
        x = where(
            elementwise(peaks, scalar(NB_FLOAT32, form->zeroes_at_peak), NB_ELEMENTWISE_EQUAL),
            scalar(NB_FLOAT32, 0), x);
    }
    if (form->zeroes_nan)
        x = where(unary(x, NB_UNARY_IS_NAN), scalar(NB_FLOAT32, 0), x);
    return cast(x, o->v->type);
}

static tensor *heads_of(const spelling *form, int64_t length, int64_t heads, int64_t depth) {
    tensor *x = input_between(form->is_float16 ? NB_FLOAT16 : NB_FLOAT32,
                              NB_DIMS(N0, length, heads * depth), -2, 2);
    return transpose(reshape(x, NB_DIMS(0, 0, heads, depth)), NB_DIMS(0, 2, 1, 3));
}

/* The first sequence is padded in its first half and here and there, and any other everywhere. */
static void spelled_attention(const void *parameter) {
    const spelling *form = parameter;
    int64_t heads = form->heads ? form->heads : 2, groups = form->groups ? form->groups : heads;
    int64_t depth = form->depth ? form->depth : 16, width = form->width ? form->width : depth;
    operands o = {.form = form, .q = heads_of(form, N1, heads, depth)};
    o.k = heads_of(form, N2, groups, depth);
    o.v = heads_of(form, N2, groups, width);
    o.bias = input_between(NB_FLOAT32, NB_DIMS(heads, N1, N2), -2, 2);
    o.padding = input(NB_INT64, NB_DIMS(N0, 1, 1, N2));
    for (int64_t i = 0, keys = o.k->dims.d[2]; i < o.padding->count; i++)
        o.padding->values[i] = i >= keys / 2 && i < keys && i % 7 != 3;
    tensor *y =
        matrix_multiply(weights_of(&o), for_each_head(&o, o.v), (nb_matrix_multiply_options){0});
    expect(reshape(transpose(reranked(&o, y), NB_DIMS(0, 2, 1, 3)), NB_DIMS(0, 0, heads * width)));
}

static bool stores_square(const nb_engine *engine) {
    for (const cJSON *item = member(describe_plan(engine), "buffers")->child; item;
         item = item->next) {
        const char *shape = member(item, "shape")->valuestring;
        if (!strcmp(member(item, "kind")->valuestring, "arena") && strstr(shape, "n1") &&
            strstr(shape, "n2"))
            return true;
    }
    return false;
}

static void check_spelling(spelling form) {
    subject s = {.model = spelled_attention,
                 .parameter = &form,
                 .precision = form.precision,
                 .min = {{1, 1, 1}},
                 .opt = {{2, 21, 9}},
                 .max = {{2, form.depth > 64 ? 21 : 67, MOST_KEYS}}};
    conform(s);
    const nb_engine *engine = build(&s);
    assert_int_equal(count_steps(engine, "attention"), !form.stays_apart);
    assert_int_equal(count_steps(engine, "matmul"), form.stays_apart ? 2 : 0);
    assert_int_equal(stores_square(engine), form.stores_square || form.stays_apart);
    if (test_target == NB_TARGET_CUDA && test_level == 0 && !form.stays_apart)
        assert_int_equal(count_steps(engine, "attention warps="),
                         !form.is_plain && (compute_capability() >= 80 || form.is_float16 ||
                                            form.precision == NB_PRECISION_FP16));
}

#define SPELLING(name, narrowest, ...)                                                             \
    static void name(void **state) {                                                               \
        (void)state;                                                                               \
        check_spelling((spelling){.precision = NB_PRECISION_##narrowest, __VA_ARGS__});            \
    }

SPELLING(attention_with_no_mask, FP16, .scale = ON_Q)
SPELLING(a_row_of_minus_infinity_gives_nan, FP16, .scale = ON_K,
         .first = {ADDS_CHOICE, UNPADDED, -INFINITY})
SPELLING(nan_weights_are_made_zero, FP16, .scale = ON_BOTH,
         .first = {ADDS_CHOICE, UNPADDED, -INFINITY}, .zeroes_nan = true)
SPELLING(nan_weights_are_made_zero_in_fp32, FP32, .scale = ON_BOTH,
         .first = {ADDS_CHOICE, UNPADDED, -INFINITY}, .zeroes_nan = true, .is_plain = true)
SPELLING(rows_that_are_all_padding_are_made_zero, FP16, .zeroes_at_peak = -INFINITY)
SPELLING(zeros_for_other_rows_stay_apart, FP32, .zeroes_at_peak = 1, .stays_apart = true)
SPELLING(zeros_by_one_of_two_masks_stay_apart, FP32, .zeroes_at_peak = -INFINITY,
         .first = {SELECTS, PAST, -INFINITY}, .stays_apart = true)
SPELLING(a_huge_mask_absorbs_the_scores, FP16, .first = {ADDS_PRODUCT, UNPADDED, -FLT_MAX})
SPELLING(a_moderate_mask_keeps_the_scores, TF32, .scale = AFTER_MASKS,
         .first = {ADDS_PRODUCT, UNPADDED, -30})
SPELLING(a_selection_replaces_the_scores, BF16, .first = {SELECTS, UNPADDED | PAST, -2})
SPELLING(causal_with_grouped_heads, FP16, .heads = 4, .groups = 2, .width = 32,
         .first = {ADDS_CHOICE, PAST, -INFINITY})
SPELLING(a_padded_causal_row_weighs_its_future_too, FP16, .groups = 1,
         .first = {ADDS_CHOICE, UNPADDED | PAST, -FLT_MAX})
SPELLING(causal_at_odd_head_sizes, FP16, .heads = 3, .groups = 1, .depth = 5, .width = 35,
         .first = {ADDS_CHOICE, UNPADDED | PAST, -FLT_MAX})
SPELLING(causal_by_a_constant_triangle, TF32, .heads = 1, .depth = 12, .width = 20,
         .first = {SELECTS, TRIANGLE, -FLT_MAX})
SPELLING(causal_with_a_bias, BF16, .depth = 24, .width = 8, .first = {ADDS_BIAS, 0, 0},
         .second = {SELECTS, PAST, -INFINITY})
SPELLING(two_finite_masks_add_up, FP32, .heads = 1, .depth = 72, .width = 8,
         .first = {SELECTS, PAST, -1e38}, .second = {ADDS_PRODUCT, UNPADDED, -1e38},
         .is_plain = true, .stores_square = true)
SPELLING(a_bias_under_a_selection_stays_apart, FP32, .first = {ADDS_BIAS, 0, 0},
         .second = {SELECTS, UNPADDED, -2}, .stays_apart = true)
SPELLING(attention_of_rank_3, FP16, .scale = ON_Q, .first = {ADDS_PRODUCT, UNPADDED, -FLT_MAX},
         .has_rank_3 = true)
SPELLING(float16_around_a_float32_softmax, FP32, .first = {SELECTS, UNPADDED, -INFINITY},
         .is_float16 = true)
SPELLING(heads_of_256, FP16, .heads = 1, .depth = 256)

GROUP(attention_spellings, TEST(attention_with_no_mask), TEST(a_row_of_minus_infinity_gives_nan),
      TEST(nan_weights_are_made_zero), TEST(nan_weights_are_made_zero_in_fp32),
      TEST(rows_that_are_all_padding_are_made_zero), TEST(zeros_for_other_rows_stay_apart),
      TEST(zeros_by_one_of_two_masks_stay_apart), TEST(a_huge_mask_absorbs_the_scores),
      TEST(a_moderate_mask_keeps_the_scores), TEST(a_selection_replaces_the_scores),
      TEST(causal_with_grouped_heads), TEST(a_padded_causal_row_weighs_its_future_too),
      TEST(causal_at_odd_head_sizes), TEST(causal_by_a_constant_triangle), TEST(causal_with_a_bias),
      TEST(two_finite_masks_add_up), TEST(a_bias_under_a_selection_stays_apart),
      TEST(attention_of_rank_3), TEST(float16_around_a_float32_softmax), TEST(heads_of_256));
