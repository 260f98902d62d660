/* Attention on a cache: lengths as data, windows, soft caps and sinks, and few rows on long keys.
 */
#include "conformance/suite.h"
#include "support/description.h"
#include "support/random.h"
#include <math.h>

/* ---- The layer ---- */

typedef struct decoder {
    int64_t heads, groups, depth, width, window;
    bool has_lengths, has_starts, has_sinks, has_bias;
    double cap;
} decoder;

static tensor *heads_of(int64_t heads, int64_t length, int64_t size) {
    return input_between(NB_FLOAT32, NB_DIMS(N0, heads, length, size), -1.5, 1.5);
}

/* The rows of [batch, heads, keys, size] from each item's length on. */
static void spoil_unfilled(tensor *cache, const tensor *lengths) {
    for (int64_t i = 0; i < cache->count; i++) {
        nb_dims at = position_of(cache->dims, i);
        if ((double)at.d[2] >= lengths->values[at.d[0]])
            cache->values[i] = i % 2 ? NAN : INFINITY;
    }
}

/* N1 queries on a cache of N2 rows. The first item has filled most of it, the second less than its
 * queries, and the third none. */
static void decoding(const void *parameter) {
    const decoder *d = parameter;
    tensor *q = heads_of(d->heads, N1, d->depth), *k = heads_of(d->groups, N2, d->depth);
    tensor *v = heads_of(d->groups, N2, d->width);
    attention_form form = {.causal = d->has_lengths, .left_window = d->window, .cap = d->cap};
    int64_t rows = q->dims.d[2], keys = k->dims.d[2];
    const int64_t filled[] = {keys - keys / 9, keys < 2 ? keys : 2, 0};
    if (d->has_lengths) {
        form.key_lengths = input(NB_INT32, NB_DIMS(N0));
        for (int64_t i = 0; i < form.key_lengths->count; i++)
            form.key_lengths->values[i] = (double)filled[i % 3];
        spoil_unfilled(k, form.key_lengths);
        spoil_unfilled(v, form.key_lengths);
    }
    if (d->has_starts) {
        form.query_starts = input(NB_INT64, NB_DIMS(N0));
        for (int64_t i = 0; i < form.query_starts->count; i++)
            form.query_starts->values[i] =
                (double)(filled[i % 3] > rows ? filled[i % 3] - rows : 0);
    }
    if (d->has_sinks)
        form.sinks = input_between(NB_FLOAT32, NB_DIMS(d->heads), -2, 7);
    if (d->has_bias)
        form.mask = input_between(NB_FLOAT32, NB_DIMS(d->heads, N1, N2), -3, 3);
    expect(attention(q, k, v, form));
}

static subject subject_of(const decoder *d, nb_precision precision, int64_t rows, int64_t keys) {
    return (subject){.model = decoding,
                     .parameter = d,
                     .precision = precision,
                     .min = {{0, 0, 0}},
                     .opt = {{1, 1, keys}},
                     .max = {{3, rows, keys}}};
}

static nb_engine *check_decoder(subject s) {
    const decoder *d = s.parameter;
    nb_engine *engine = build(&s);
    assert_int_equal(count_steps(engine, "matmul"), 0);
    assert_int_equal(count_steps(engine, "key ranges"), d->has_lengths || d->window);
    assert_int_equal(count_steps(engine, "mask"), d->has_bias);
    nb_context *context = make_context(engine);
    int64_t rows = s.max.n[1], keys = s.max.n[2];
    const extents sizes[] = {
        {{3, 1, keys}}, {{2, rows, keys / 9}}, {{1, rows, keys}}, {{1, 2, keys / 2}},
        {{3, 1, 5}},    {{2, 1, 0}},           {{0, 1, 9}},       {{1, 0, 9}}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        run_once(&s, context, sizes[i]);
    return engine;
}

static const cJSON *attention_launches(const nb_engine *engine) {
    const cJSON *step = member(describe_plan(engine), "steps")->child;
    while (strcmp(member(step, "kind")->valuestring, "attention") != 0)
        step = step->next;
    return member(step, "launches");
}

/* Hopper adds up the parts of the keys in a cluster. */
static void only_filled_rows_are_read(void **state) {
    (void)state;
    static const decoder d = {3, 1, 16, 16, .has_lengths = true};
    const nb_engine *engine = check_decoder(subject_of(&d, NB_PRECISION_FP16, 23, 650));
    if (test_level == 0 && test_target == NB_TARGET_CUDA) {
        assert_int_equal(count_steps(engine, "key_warps=8"), 1);
        assert_int_equal(cJSON_GetArraySize(attention_launches(engine)),
                         compute_capability() == 90 ? 1 : 2);
    }
}

static void a_window_a_cap_and_sinks_are_one_step(void **state) {
    (void)state;
    static const decoder d = {2, 1, 8, 12, 150, true, true, true, .cap = 1.5};
    check_decoder(subject_of(&d, NB_PRECISION_TF32, 19, 560));
}

static void lengths_are_data_in_strict_fp32(void **state) {
    (void)state;
    static const decoder d = {2, 2, 5, 3, 40, true, false, true, true, 2};
    check_decoder(subject_of(&d, NB_PRECISION_FP32, 9, 530));
}

static void check_random_decoder(uint64_t seed) {
    static const nb_precision precisions[] = {NB_PRECISION_FP16, NB_PRECISION_BF16,
                                              NB_PRECISION_TF32, NB_PRECISION_FP32};
    uint64_t state = seed;
    decoder d = {.groups = random_int(&state, 1, 2)};
    d.heads = d.groups * random_int(&state, 1, 8);
    d.depth = random_int(&state, 2, 72);
    d.width = random_int(&state, 1, random_int(&state, 0, 3) ? 72 : 140);
    d.has_lengths = random_int(&state, 0, 2);
    d.has_starts = d.has_lengths && random_int(&state, 0, 1);
    d.window = d.has_lengths && random_int(&state, 0, 1) ? random_int(&state, 1, 300) : 0;
    d.has_sinks = random_int(&state, 0, 1);
    d.has_bias = random_int(&state, 0, 1);
    d.cap = (double)random_int(&state, 0, 1) * 2;
    int64_t rows = random_int(&state, 2, 12);
    check_decoder(subject_of(&d, precisions[seed % 4], rows, random_int(&state, 70, 700)));
}

static void random_decoders_are_right(void **state) {
    (void)state;
    for_each_seed(2, check_random_decoder);
}

/* The tuner checks each against the generated form, and build() fails on its warning. */
static void every_tiling_for_few_rows_is_right(void **state) {
    (void)state;
    static const decoder d = {4, 1, 16, 16, .has_lengths = true};
    conform((subject){.model = decoding,
                      .parameter = &d,
                      .precision = NB_PRECISION_FP16,
                      .level = 3,
                      .min = {{1, 1, 600}},
                      .opt = {{1, 1, 600}},
                      .max = {{1, 1, 600}}});
    if (test_target == NB_TARGET_CUDA)
        assert_true(count_messages("key_warps=4") >= 2);
}

/* ---- Masks that are spelled out ---- */

enum { CAPACITY = 80 };

static tensor *attend(tensor *scores, tensor *v) {
    return matrix_multiply(softmax(scores, 3), v, (nb_matrix_multiply_options){0});
}

/* Each query has its own position. The second item's last query lies before every key, so it weighs
 * all alike under a finite fill, and gives NaN under -inf. */
static void positions_in_a_mask(const void *unused) {
    (void)unused;
    tensor *q = input(NB_FLOAT32, NB_DIMS(2, 1, N0, 16));
    tensor *k = input(NB_FLOAT32, NB_DIMS(2, 1, CAPACITY, 16)), *v = input(NB_FLOAT32, k->dims);
    tensor *positions = input_between(NB_INT64, NB_DIMS(2, 1, N0, 1), 0, CAPACITY + 9);
    positions->values[positions->count - 1] = -3;
    positions->values[0] = 0x1p62;
    double numbers[CAPACITY];
    for (int i = 0; i < CAPACITY; i++)
        numbers[i] = i;
    tensor *keys = constant(NB_INT64, NB_DIMS(CAPACITY), numbers), *zero = scalar(NB_FLOAT32, 0);
    tensor *scores =
        matrix_multiply(q, transpose(k, NB_DIMS(0, 1, 3, 2)), (nb_matrix_multiply_options){0});
    tensor *is_past = elementwise(keys, positions, NB_ELEMENTWISE_LESS_EQUAL);
    tensor *is_future = elementwise(keys, positions, NB_ELEMENTWISE_GREATER);
    tensor *is_near =
        elementwise(subtract(positions, keys), scalar(NB_INT64, 20), NB_ELEMENTWISE_LESS);
    tensor *never = scalar(NB_FLOAT32, -INFINITY), *lowest = scalar(NB_FLOAT32, -3.4e38);
    expect(attend(where(is_past, scores, never), v));
    expect(attend(add(scores, where(is_future, lowest, zero)), v));
    expect(attend(where(elementwise(is_past, is_near, NB_ELEMENTWISE_AND), scores, never), v));
    /* The keys outside still count a little. */
    expect(attend(where(is_past, scores, scalar(NB_FLOAT32, -2)), v));
}

static void a_mask_from_positions_becomes_ranges(void **state) {
    (void)state;
    subject s = {.model = positions_in_a_mask, .precision = NB_PRECISION_FP16, RANGE(1, 2, 21)};
    nb_engine *engine = build(&s);
    check_engine(s, engine);
    assert_int_equal(count_steps(engine, "key ranges"), 3);
    assert_int_equal(count_steps(engine, "mask"), 1);
}

/* ---- Grouped heads ---- */

static tensor *repeated(tensor *x, int spelling, const double *heads) {
    if (spelling == 0)
        return gather(x, constant(NB_INT64, NB_DIMS(6), heads), 1);
    if (spelling == 1) {
        tensor *each = unsqueeze(x, 2);
        return reshape(concatenation((tensor *[]){each, each}, 2, 2), NB_DIMS(1, 6, -1, 16));
    }
    tensor *parts[6];
    for (int i = 0; i < 6; i++)
        parts[i] = slice(x, 1, (int64_t)heads[i], (int64_t)heads[i] + 1, 1);
    return concatenation(parts, 6, 1);
}

/* The last table only starts as if it repeated each head. */
static void repeated_heads(const void *unused) {
    (void)unused;
    static const double pairs[] = {0, 0, 1, 1, 2, 2}, uneven[] = {0, 0, 2, 2, 1, 1};
    for (int i = 0; i < 4; i++) {
        tensor *q = input(NB_FLOAT32, NB_DIMS(1, 6, 1, 16)), *kv[2];
        for (int k = 0; k < 2; k++)
            kv[k] =
                repeated(input(NB_FLOAT32, NB_DIMS(1, 3, N0, 16)), i % 3, i < 3 ? pairs : uneven);
        expect(attend(matrix_multiply(q, transpose(kv[0], NB_DIMS(0, 1, 3, 2)),
                                      (nb_matrix_multiply_options){0}),
                      kv[1]));
    }
}

static void heads_share_their_keys_however_those_are_repeated(void **state) {
    (void)state;
    subject s = {.model = repeated_heads, RANGE(1, 9, 30)};
    nb_engine *engine = build(&s);
    check_engine(s, engine);
    assert_int_equal(count_steps(engine, "] by [1,3,"), 3);
    assert_int_equal(count_steps(engine, "] by [1,6,"), 1);
}

GROUP(attention_caches, TEST(heads_share_their_keys_however_those_are_repeated),
      TEST(only_filled_rows_are_read), TEST(a_window_a_cap_and_sinks_are_one_step),
      TEST(lengths_are_data_in_strict_fp32), TEST(random_decoders_are_right),
      TEST(every_tiling_for_few_rows_is_right), TEST(a_mask_from_positions_becomes_ranges));
