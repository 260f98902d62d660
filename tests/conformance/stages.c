/* Reductions that are long enough for two stages, and transposes that are large enough for tiles.
 */
#include "conformance/suite.h"
#include "support/description.h"
#include "support/random.h"
#include <math.h>

static void conform_in_steps(subject s, int steps) {
    nb_engine *engine = build(&s);
    assert_int_equal(count_steps(engine, ""), steps);
    check_engine(s, engine);
}

static tensor *image(nb_type type, nb_dims dims, double low, double high) {
    tensor *x = input_between(type, dims, low, high);
    store_as(NB_TYPE_NONE, NB_LAYOUT_CHANNELS_LAST);
    return x;
}

static void expect_image(tensor *y) {
    expect(y);
    store_as(NB_TYPE_NONE, NB_LAYOUT_CHANNELS_LAST);
}

/* ---- Two stages ---- */

static void sums(const void *unused) {
    (void)unused;
    expect(reduce(input_between(NB_FLOAT16, NB_DIMS(N0, 1000), 0, 0.25), NB_REDUCTION_SUM,
                  NB_DIMS(0, 1), false));
    expect(reduce(input(NB_INT32, NB_DIMS(N0, 70, 16)), NB_REDUCTION_SUM, NB_DIMS(0, 1), true));
    expect(reduce(image(NB_FLOAT32, NB_DIMS(1, 12, N0, 111), -3, -1), NB_REDUCTION_MAX,
                  NB_DIMS(2, 3), false));
}

static void long_sums_have_two_stages_at_any_length(void **state) {
    (void)state;
    conform_in_steps((subject){sums, RANGE(0, 140, 150)}, 6);
}

/* A large mean and one large value are what a variance from sums of squares gets wrong. */
static tensor *offset_image(nb_dims dims) {
    tensor *x = image(NB_FLOAT32, dims, 9, 11);
    x->values[0] = 200;
    return x;
}

static void norm_of_groups(const void *unused) {
    (void)unused;
    expect_image(group_normalization(offset_image(NB_DIMS(2, 40, N0, 24)), 4));
}

/* As PyTorch exports it. */
static void norm_through_a_reshape(const void *unused) {
    (void)unused;
    tensor *x = image(NB_FLOAT16, NB_DIMS(1, 24, N0, N1), -1, 3);
    expect_image(reshape_to(instance_normalization(reshape(x, NB_DIMS(0, 8, -1))), shape_of(x)));
}

static void norm_of_instances(const void *unused) {
    (void)unused;
    expect_image(instance_normalization(offset_image(NB_DIMS(1, 16, 91, 93))));
}

/* So many channels need no parts, but their groups are still taken apart. */
static void deviations_of_groups(const void *unused) {
    (void)unused;
    tensor *x = image(NB_FLOAT32, NB_DIMS(2, 4096, N0, 4), 0, 1);
    tensor *groups =
        reshape_to(x, join(list(NB_DIMS(2, 2048)), multiply(extent_of(x, 2), list(NB_DIMS(8))), 0));
    tensor *away = subtract(groups, reduce(groups, NB_REDUCTION_MEAN, NB_DIMS(2), true));
    expect(reduce(multiply(away, away), NB_REDUCTION_SUM, NB_DIMS(2), false));
}
CONFORMS(an_empty_group_has_no_deviations, .model = deviations_of_groups, RANGE(0, 3, 3))

static void a_norm_of_an_image_reads_it_twice(void **state) {
    (void)state;
    conform_in_steps((subject){norm_of_groups, RANGE(1, 50, 61)}, 3);
    conform_in_steps((subject){norm_through_a_reshape, RANGES(1, 64, 70, 1, 64, 66)}, 3);
    conform_in_steps((subject){.model = norm_of_instances}, 3);
}

enum { WORDS = 140009 };

/* The first parts of the first row are all masked, and so is the whole second row. */
static void softmax_of_words(const void *unused) {
    (void)unused;
    tensor *x = input_between(NB_FLOAT32, NB_DIMS(2, WORDS), 990, 1010);
    for (int64_t i = 0; i < x->count; i++)
        x->values[i] = i < WORDS / 2 || i >= WORDS ? -INFINITY : x->values[i];
    expect(softmax(x, 1));
}

static void a_long_softmax_has_masked_parts(void **state) {
    (void)state;
    conform_in_steps((subject){.model = softmax_of_words}, 3);
}

static void sum_of_powers(const void *unused) {
    (void)unused;
    tensor *scores = matrix_multiply(input(NB_FLOAT32, NB_DIMS(1, 2)),
                                     weights(NB_FLOAT32, NB_DIMS(2, WORDS), -1, 1),
                                     (nb_matrix_multiply_options){0});
    tensor *below = subtract(scores, reduce(scores, NB_REDUCTION_MAX, NB_DIMS(1), true));
    expect(reduce(unary(below, NB_UNARY_EXP), NB_REDUCTION_SUM, NB_DIMS(1), false));
}

static void scores_stay_wide_where_only_their_sum_is_needed(void **state) {
    (void)state;
    nb_engine *engine = build(&(subject){sum_of_powers, .precision = NB_PRECISION_FP16});
    double largest = 0;
    for (const cJSON *own = member(describe_plan(engine), "buffers")->child; own; own = own->next)
        if (strcmp(member(own, "kind")->valuestring, "arena") == 0)
            largest = fmax(largest, number_in(own, "bytes"));
    assert_int_equal(largest, WORDS * sizeof(float));
}

static void positions(const void *reduction) {
    tensor *x = input_between(NB_INT8, NB_DIMS(2, WORDS), -100, 100);
    expect(reduce(x, *(const nb_reduction *)reduction, NB_DIMS(1), false));
}

static void position_of_a_nan(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT16, NB_DIMS(2, WORDS));
    x->values[WORDS / 2] = x->values[WORDS - 1] = NAN;
    tensor *y = reduce(x, NB_REDUCTION_ARGMAX, NB_DIMS(1), false);
    y->values[0] = (WORDS - 1) / 2.0;
    expect(y);
}

static void a_long_argmax_keeps_the_order_of_ties(void **state) {
    (void)state;
    static const nb_reduction kinds[] = {NB_REDUCTION_ARGMIN, NB_REDUCTION_LAST_ARGMAX};
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        conform_in_steps((subject){.model = positions, .parameter = &kinds[i]}, 2);
    conform_in_steps((subject){.model = position_of_a_nan}, 2);
}

static void other_dependent_sums(const void *unused) {
    (void)unused;
    tensor *x = input_between(NB_FLOAT32, NB_DIMS(1, WORDS), -9, 9);
    expect(log_softmax(x, 1));
    expect(reduce(x, NB_REDUCTION_LOG_SUM_EXP, NB_DIMS(1), false));
    tensor *away = subtract(x, reduce(x, NB_REDUCTION_MAX, NB_DIMS(1), true));
    expect(reduce(multiply(away, away), NB_REDUCTION_MEAN, NB_DIMS(1), false));
}
CONFORMS(long_sums_that_only_resemble_those, .model = other_dependent_sums)

/* ---- One stage ---- */

static void rows(const void *unused) {
    (void)unused;
    expect(softmax(input(NB_FLOAT32, NB_DIMS(N0, N1)), 1));
    expect(reduce(input(NB_FLOAT32, NB_DIMS(N1, N0)), NB_REDUCTION_MAX, NB_DIMS(0), false));
}

static void rows_may_be_far_from_the_usual_length(void **state) {
    (void)state;
    const subject s = {rows, RANGES(1, 70, 70, 1, 100, 9000)};
    static const extents sizes[] = {{{70, 100}}, {{3, 200}}, {{2, 257}}, {{3, 9000}}, {{70, 5}}};
    nb_context *context = make_context(reload(build(&s)));
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        run_once(&s, context, sizes[i]);
}

static void wide_windows(const void *unused) {
    (void)unused;
    tensor *x = image(NB_FLOAT32, NB_DIMS(1, 4, N0, 14), -2, -1);
    nb_pooling_options padded = {.padding = NB_DIMS(4, 3), .stride = NB_DIMS(1, 2)};
    expect(pooling(x, NB_POOLING_MAX, NB_DIMS(9, 7), padded));
    padded.round_up = true;
    expect(pooling(x, NB_POOLING_AVERAGE, NB_DIMS(9, 7), padded));
}

static void a_wide_window_is_pooled_along_each_axis(void **state) {
    (void)state;
    conform_in_steps((subject){wide_windows, RANGE(2, 9, 13)}, 4);
}

/* ---- Tiles ---- */

static void transposing(const void *parameter) {
    uint64_t state = *(const uint64_t *)parameter;
    static const nb_type types[] = {NB_FLOAT16, NB_FLOAT32, NB_INT8, NB_INT64};
    nb_type type = types[state % COUNT_OF(types)];
    int64_t unit = random_int(&state, 0, 1) ? 8 : 1;
    int64_t rows = unit * random_int(&state, 16 / (int)unit, 150 / (int)unit);
    int64_t columns = random_int(&state, 0, 2) ? random_int(&state, 2, 12) * 8 : N1;
    tensor *y = transpose(input(type, NB_DIMS(N0, rows, columns)), NB_DIMS(0, 2, 1));
    if (random_int(&state, 0, 1))
        y = add(y, transpose(input(type, NB_DIMS(N0, rows, columns)), NB_DIMS(0, 2, 1)));
    if (random_int(&state, 0, 1))
        y = subtract(y, input(type, NB_DIMS(N0, columns, rows)));
    expect(random_int(&state, 0, 2) ? y : slice(y, 1, 1, INT32_MAX, 1));
}

static void check_transposing(uint64_t seed) {
    conform((subject){transposing, &seed, RANGES(0, 2, 3, 1, 37, 131)});
}

static void transposes_at_random_sizes(void **state) {
    (void)state;
    for_each_seed(8, check_transposing);
}

GROUP(stages, TEST(an_empty_group_has_no_deviations), TEST(long_sums_have_two_stages_at_any_length),
      TEST(a_norm_of_an_image_reads_it_twice), TEST(a_long_softmax_has_masked_parts),
      TEST(scores_stay_wide_where_only_their_sum_is_needed),
      TEST(a_long_argmax_keeps_the_order_of_ties), TEST(long_sums_that_only_resemble_those),
      TEST(rows_may_be_far_from_the_usual_length), TEST(a_wide_window_is_pooled_along_each_axis),
      TEST(transposes_at_random_sizes));
