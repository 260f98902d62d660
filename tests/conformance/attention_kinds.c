/* Attention whose scores are moved about, at any head size, and over long keys. */
#include "conformance/suite.h"
#include "support/description.h"
#include "support/random.h"
#include <math.h>

static tensor *times(tensor *a, tensor *b) {
    return matrix_multiply(a, b, (nb_matrix_multiply_options){0});
}

static tensor *flipped(tensor *x) {
    return transpose(x, NB_DIMS(0, 1, 3, 2));
}

static nb_engine *conform_in_steps(subject s, int attentions, int matmuls) {
    nb_engine *engine = build(&s);
    check_engine(s, engine);
    assert_int_equal(count_steps(engine, "attention"), attentions);
    assert_int_equal(count_steps(engine, "matmul"), matmuls);
    return engine;
}

#define PLANS(name, attentions, matmuls, ...)                                                      \
    static void name(void **state) {                                                               \
        (void)state;                                                                               \
        conform_in_steps((subject){__VA_ARGS__}, attentions, matmuls);                             \
    }

/* ---- Spellings ---- */

static void channels_first(const void *unused) {
    (void)unused;
    tensor *q = input(NB_FLOAT32, NB_DIMS(1, 2, 8, N0)),
           *k = input(NB_FLOAT32, NB_DIMS(1, 2, 8, N1));
    tensor *v = input(NB_FLOAT32, NB_DIMS(1, 2, 16, N1)), *half = scalar(NB_FLOAT32, 0.5);
    expect(times(v, flipped(softmax(multiply(times(flipped(q), k), half), 3))));
    tensor *bias = input(NB_FLOAT32, NB_DIMS(N1, 1));
    expect(times(v, softmax(add(multiply(times(flipped(k), q), half), bias), 2)));
}
PLANS(channels_may_come_first, 2, 0, .model = channels_first, .precision = NB_PRECISION_FP16,
      RANGES(1, 5, 19, 1, 5, 19))

/* The sum runs along the other axis than the softmax. */
static void crossed_axes(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(1, 2, 8, 8)), *y = input(NB_FLOAT32, NB_DIMS(1, 2, 8, 8));
    expect(times(flipped(softmax(times(x, y), 3)), x));
    expect(times(y, softmax(times(y, x), 3)));
}
PLANS(a_softmax_along_the_rows_stays_apart, 0, 4, .model = crossed_axes)

static void sliced_bias(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(1, 2, N0, 16));
    tensor *start = subtract(list(NB_DIMS(0)), extent_of(x, 2));
    tensor *bias =
        slice_by(input(NB_FLOAT32, NB_DIMS(1, 2, N0, N0)), 2, start, list(NB_DIMS(INT64_MAX)), 1);
    expect(times(softmax(add(times(x, flipped(x)), bias), 3), x));
}
PLANS(a_bias_may_be_sliced_down_to_one_row, 1, 0, .model = sliced_bias, RANGE(1, 4, 9))

/* Nothing says that the bias has as many rows as q. */
static void unrelated_lengths(const void *unused) {
    (void)unused;
    tensor *q = input(NB_FLOAT32, NB_DIMS(1, 2, N0, 16)),
           *k = input(NB_FLOAT32, NB_DIMS(1, 2, 7, 16));
    tensor *scores = multiply(times(q, flipped(k)), scalar(NB_FLOAT32, 0.25));
    expect(times(softmax(add(scores, input(NB_FLOAT32, NB_DIMS(N1, 7))), 3), k));
}

static void the_scores_may_be_broadcast(void **state) {
    (void)state;
    subject s = {.model = unrelated_lengths, RANGES(1, 5, 5, 1, 5, 5)};
    nb_engine *engine = build(&s);
    assert_int_equal(count_steps(engine, "attention"), 1);
    nb_context *context = make_context(engine);
    static const extents sizes[] = {{{5, 5}}, {{1, 4}}, {{3, 1}}, {{1, 1}}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        run_once(&s, context, sizes[i]);
}

static tensor *unit_rows(tensor *x) {
    tensor *norm = unary(reduce(multiply(x, x), NB_REDUCTION_SUM, NB_DIMS(3), true), NB_UNARY_SQRT);
    return elementwise(x, elementwise(norm, scalar(NB_FLOAT32, 1e-12), NB_ELEMENTWISE_MAX),
                       NB_ELEMENTWISE_DIV);
}

/* The second q could overflow 16 bits if it took the factor. */
static void temperatures(const void *unused) {
    (void)unused;
    tensor *q = input(NB_FLOAT32, NB_DIMS(1, 2, N0, 16)),
           *k = input(NB_FLOAT32, NB_DIMS(1, 2, N0, 16));
    tensor *each = constant(NB_FLOAT32, NB_DIMS(2, 1, 1), (const double[]){3, -0.5});
    expect(times(softmax(multiply(times(unit_rows(q), flipped(unit_rows(k))), each), 3), k));
    expect(times(softmax(multiply(times(q, flipped(k)), each), 3), k));
}
PLANS(only_cosines_take_a_factor_for_each_head, 1, 2, .model = temperatures, RANGE(1, 4, 9))

/* ---- Scores that a mask replaces ---- */

/* Key 1 is masked, and has a NaN. Selections drop that, and an addend does not. */
static void spoiled_key(const void *unused) {
    (void)unused;
    tensor *q = input(NB_FLOAT32, NB_DIMS(1, 1, N0, 16)),
           *k = input(NB_FLOAT32, NB_DIMS(1, 1, 5, 16));
    tensor *v = input(NB_FLOAT32, k->dims), *kept = input(NB_BOOL, NB_DIMS(5));
    tensor *bias = input(NB_FLOAT32, NB_DIMS(5)), *never = scalar(NB_FLOAT32, -INFINITY);
    k->values[16] = NAN;
    kept->values[0] = 1;
    kept->values[1] = 0;
    tensor *scores = times(q, flipped(k));
    expect(times(softmax(where(kept, scores, never), 3), v));
    expect(times(softmax(where(kept, add(scores, bias), scalar(NB_FLOAT32, -1e38)), 3), v));
    expect(times(softmax(add(scores, where(kept, bias, never)), 3), v));
}
PLANS(only_a_selection_drops_a_masked_nan, 3, 0, .model = spoiled_key,
      .precision = NB_PRECISION_FP16, RANGE(1, 2, 19))

/* ---- Sizes ---- */

typedef struct layer {
    int64_t heads, groups, depth, width;
    enum { NO_MASK, PADDING, HEAD_BIAS, FULL_BIAS } mask;
    bool is_causal, has_nans;
    int64_t skew; /* elements before each head of q, k and v */
} layer;

static tensor *heads_of(const layer *l, int64_t heads, int64_t length, int64_t size) {
    tensor *x = input_between(NB_FLOAT32, NB_DIMS(N0, heads, length, l->skew + size), -1.5, 1.5);
    if (l->has_nans && x->dims.d[0] > 1 && x->count)
        x->values[x->count - 1] = NAN;
    return l->skew ? slice(x, 3, l->skew, l->skew + size, 1) : x;
}

/* Padding leaves the first item only its last keys, and the second none. */
static void attending(const void *parameter) {
    const layer *l = parameter;
    layer finite = *l;
    finite.has_nans = false;
    tensor *q = heads_of(l, l->heads, N1, l->depth),
           *k = heads_of(&finite, l->groups, N2, l->depth);
    tensor *v = heads_of(&finite, l->groups, N2, l->width);
    attention_form form = {.causal = l->is_causal};
    if (l->is_causal) {
        form.past_key = k;
        form.past_value = v;
        k = heads_of(&finite, l->groups, N1, l->depth);
        v = heads_of(&finite, l->groups, N1, l->width);
    } else if (l->mask == PADDING) {
        form.mask = input(NB_BOOL, NB_DIMS(N0, 1, 1, N2));
        for (int64_t i = 0, keys = k->dims.d[2]; i < form.mask->count; i++)
            form.mask->values[i] = i >= keys * 3 / 4 && i / keys != 1;
    } else if (l->mask) {
        form.mask =
            input_between(NB_FLOAT32, NB_DIMS(l->heads, l->mask == FULL_BIAS ? N1 : 1, N2), -3, 3);
    }
    expect(attention(q, k, v, form));
}

static bool has_matrix_units(nb_precision precision) {
    return compute_capability() >= (precision == NB_PRECISION_FP16 ? 75 : 80) &&
           precision != NB_PRECISION_FP32;
}

/* Gives the launches at `opt`. */
static int check_layer(layer l, nb_precision precision, extents min, extents opt, extents max) {
    subject s = {.model = attending,
                 .parameter = &l,
                 .precision = precision,
                 .min = min,
                 .opt = opt,
                 .max = max};
    const nb_engine *engine = conform_in_steps(s, 1, 0);
    if (test_level == 0)
        assert_int_equal(count_steps(engine, "attention warps="), has_matrix_units(precision));
    const cJSON *step = member(describe_plan(engine), "steps")->child;
    while (strcmp(member(step, "kind")->valuestring, "attention") != 0)
        step = step->next;
    return cJSON_GetArraySize(member(step, "launches"));
}

#define SHORT_KEYS                                                                                 \
    (extents){{0, 0, 0}}, (extents){{1, 3, 20}}, (extents) {                                       \
        { 2, 21, 70 }                                                                              \
    }

static void heads_of_36_run_on_matrix_units(void **state) {
    (void)state;
    check_layer((layer){2, 1, 36, 36, PADDING, .has_nans = true}, NB_PRECISION_FP16, SHORT_KEYS);
}

static void heads_of_512_share_out_their_columns(void **state) {
    (void)state;
    check_layer((layer){1, 1, 512, 499, .mask = NO_MASK}, NB_PRECISION_FP16, (extents){{1, 1, 1}},
                (extents){{1, 2, 520}}, (extents){{1, 2, 520}});
}

static void wide_heads_stay_two_matmuls_on_a_gpu(void **state) {
    (void)state;
    subject s = {.model = attending,
                 .parameter = &(layer){1, 1, 264, 8, .mask = NO_MASK},
                 .precision = NB_PRECISION_FP16,
                 .min = {{1, 1, 1}},
                 .opt = {{1, 2, 3}},
                 .max = {{1, 129, 129}}};
    nb_engine *engine = build(&s);
    assert_int_equal(count_steps(engine, "matmul"), test_target == NB_TARGET_CUDA ? 2 : 0);
    run_once(&s, make_context(engine), s.opt);
}

static void few_keys_stay_two_matmuls_on_the_cpu(void **state) {
    (void)state;
    subject s = {.model = attending,
                 .parameter = &(layer){1, 1, 32, 32, .mask = NO_MASK},
                 .min = {{1, 1, 4}},
                 .opt = {{1, 2, 4}},
                 .max = {{1, 512, 4}}};
    nb_engine *engine = build(&s);
    assert_int_equal(count_steps(engine, "matmul"), test_target == NB_TARGET_CPU ? 2 : 0);
    run_once(&s, make_context(engine), s.opt);
}

/* One engine's `opt` has long keys. The other's has short ones, and it meets long ones later. */
static void check_long_keys(layer l, nb_precision precision, bool at_opt) {
    int launches = check_layer(l, precision, (extents){{1, 1, 0}},
                               (extents){{1, 1, at_opt ? 600 : 9}}, (extents){{2, 3, 777}});
    bool has_cluster = compute_capability() == 90 && has_matrix_units(precision);
    if (test_level == 0)
        assert_int_equal(launches, at_opt && test_target == NB_TARGET_CUDA && !has_cluster ? 2 : 1);
}

static void long_keys_are_split(void **state) {
    (void)state;
    check_long_keys((layer){4, 2, 16, 16, .is_causal = true, .has_nans = true}, NB_PRECISION_FP16,
                    true);
}

static void the_split_follows_the_run(void **state) {
    (void)state;
    check_long_keys((layer){2, 1, 8, 40, .mask = PADDING}, NB_PRECISION_FP16, false);
}

static void long_keys_are_split_in_strict_fp32(void **state) {
    (void)state;
    check_long_keys((layer){2, 1, 5, 3, PADDING, .has_nans = true}, NB_PRECISION_FP32, true);
}

static void check_random_layer(uint64_t seed) {
    static const nb_precision precisions[] = {NB_PRECISION_FP16, NB_PRECISION_TF32,
                                              NB_PRECISION_BF16, NB_PRECISION_FP32};
    uint64_t state = seed;
    layer l = {.groups = random_int(&state, 1, 2)};
    l.heads = l.groups * random_int(&state, 1, 3);
    l.depth = random_int(&state, 2, 81);
    l.width = random_int(&state, 1, 81);
    l.mask = random_int(&state, NO_MASK, FULL_BIAS);
    l.is_causal = random_int(&state, 0, 3) == 0;
    l.has_nans = random_int(&state, 0, 1);
    l.skew = random_int(&state, 0, 2);
    bool is_long = random_int(&state, 0, 1);
    extents max = {{2, random_int(&state, 3, is_long ? 6 : 40)}};
    max.n[2] = random_int(&state, 20, 200) + (is_long ? 500 : 0);
    check_layer(l, precisions[seed % 4], (extents){{1, 1, 1}}, (extents){{1, 2, 7}}, max);
}

static void random_attentions_are_right(void **state) {
    (void)state;
    for_each_seed(3, check_random_layer);
}

GROUP(attention_kinds, TEST(channels_may_come_first), TEST(a_softmax_along_the_rows_stays_apart),
      TEST(a_bias_may_be_sliced_down_to_one_row), TEST(the_scores_may_be_broadcast),
      TEST(only_cosines_take_a_factor_for_each_head), TEST(only_a_selection_drops_a_masked_nan),
      TEST(heads_of_36_run_on_matrix_units), TEST(heads_of_512_share_out_their_columns),
      TEST(wide_heads_stay_two_matmuls_on_a_gpu), TEST(few_keys_stay_two_matmuls_on_the_cpu),
      TEST(long_keys_are_split), TEST(the_split_follows_the_run),
      TEST(long_keys_are_split_in_strict_fp32), TEST(random_attentions_are_right));
