/* Whatever follows a product element by element, as part of its one step, in each family of
 * netbuild's own CUDA kernels. chains.c and quantized.c have more for their kinds of step. */
#include "conformance/suite.h"
#include "support/description.h"
#include "support/random.h"
#include "support/tactics.h"

typedef struct problem problem;

struct problem {
    void (*epilogue)(const problem *p, tensor *y);
    nb_type type; /* of all inputs and outputs in memory */
    int64_t channels, maps;
    int64_t window, groups; /* a window of 0 gives a matmul */
    int64_t margin;         /* x and the other inputs are slices, with this many channels around */
    bool reads_planar, writes_planar;
};

static int channel_axis(const problem *p) {
    return p->window ? 1 : 2;
}

static nb_layout layout_of(const problem *p, bool is_planar) {
    return p->window && !is_planar ? NB_LAYOUT_CHANNELS_LAST : NB_LAYOUT_LINEAR;
}

static tensor *operand(const problem *p, int64_t channels, bool is_planar) {
    int64_t margin = is_planar ? 0 : p->margin, all = channels + 2 * margin;
    tensor *x = input(NB_FLOAT32, p->window ? NB_DIMS(N0, all, N1, N2) : NB_DIMS(N0, N1, all));
    store_as(p->type, layout_of(p, is_planar));
    return margin ? slice(x, channel_axis(p), margin, margin + channels, 1) : x;
}

static tensor *residual(const problem *p) {
    return operand(p, p->maps, p->writes_planar);
}

static tensor *for_each_channel(const problem *p) {
    return weights(NB_FLOAT32, p->window ? NB_DIMS(p->maps, 1, 1) : NB_DIMS(p->maps), 0.5, 1.5);
}

static tensor *for_each_image(const problem *p) {
    tensor *x = input(NB_FLOAT32, p->window ? NB_DIMS(N0, p->maps, 1, 1) : NB_DIMS(N0, 1, p->maps));
    store_as(p->type, NB_LAYOUT_LINEAR);
    return x;
}

static void give(const problem *p, tensor *y) {
    expect(y);
    store_as(p->type, layout_of(p, p->writes_planar));
}

static tensor *sums(const problem *p) {
    tensor *x = operand(p, p->channels, p->reads_planar);
    nb_convolution_options options = {.padding = NB_DIMS(p->window / 2, p->window / 2),
                                      .groups = p->groups};
    return p->window ? convolve(x, p->maps, NB_DIMS(p->window, p->window), true, options)
                     : dense(x, p->maps, true);
}

static void product(const void *parameter) {
    const problem *p = parameter;
    p->epilogue(p, sums(p));
}

/* ---- Epilogues ---- */

static void gained(const problem *p, tensor *y) {
    y = parametric_relu(add(y, for_each_image(p)), for_each_channel(p));
    give(p, multiply(activation(y, NB_ACTIVATION_MISH, NULL), for_each_channel(p)));
}

static void gated(const problem *p, tensor *y) {
    y = multiply(activation(y, NB_ACTIVATION_ELU, NULL),
                 activation(residual(p), NB_ACTIVATION_SIGMOID, NULL));
    give(p, add(y, residual(p)));
}

static void shown_twice(const problem *p, tensor *y) {
    y = add(y, residual(p));
    give(p, y);
    give(p, activation(y, NB_ACTIVATION_HARD_SIGMOID, NULL));
}

/* Two products write the halves of one result, with a pitch. */
static void joined(const problem *p, tensor *y) {
    y = add(activation(y, NB_ACTIVATION_LEAKY_RELU, NULL), residual(p));
    give(p, join(cast(y, p->type), cast(relu(sums(p)), p->type), channel_axis(p)));
}

static void crowded(const problem *p, tensor *y) {
    for (int i = 0; i < 2; i++) {
        y = multiply(y, residual(p));
        y = add(y, residual(p));
    }
    give(p, y);
}

/* ---- One tactic for each ---- */

/* 7.5 has tensor cores only for FP16. */
static bool has_tactic(const char *tactic, nb_precision precision) {
    bool needs_ampere = strstr(tactic, "gemm") && precision != NB_PRECISION_FP16;
    return compute_capability() >= (strstr(tactic, "wgmma=1") ? 90 : needs_ampere ? 80 : 1);
}

static void check_tactic(subject s, const char *tactic) {
    int steps = ((const problem *)s.parameter)->epilogue == joined ? 2 : 1;
    nb_engine *engine = build(&s);
    if (has_tactic(tactic, s.precision)) {
        engine = reload_with_tactic(engine, tactic);
        assert_int_equal(count_steps(engine, tactic), steps);
    }
    if (test_target == NB_TARGET_CUDA)
        assert_int_equal(count_steps(engine, ""), steps);
    check_engine(s, engine);
}

#define PROBLEM(...)                                                                               \
    .model = product, .parameter = (const problem[]) {                                             \
        { .epilogue = __VA_ARGS__ }                                                                \
    }
#define ANY_SIZE .min = {{1, 1, 1}}, .opt = {{2, 7, 5}}, .max = {{3, 9, 8}}
#define ONE_SIZE .min = {{2, 7, 12}}, .opt = {{2, 7, 12}}, .max = {{2, 7, 12}}
#define FP16 .precision = NB_PRECISION_FP16
#define BF16 .precision = NB_PRECISION_BF16
#define TF32 .precision = NB_PRECISION_TF32

#define BY(name, tactic, ...)                                                                      \
    static void name(void **state) {                                                               \
        (void)state;                                                                               \
        check_tactic((subject){__VA_ARGS__}, tactic);                                              \
    }

BY(a_matmul_with_gains_and_a_bias_for_each_image,
   "gemm rows=32 columns=32 down=2 across=1 stages=2 split=1 wgmma=0",
   PROBLEM(gained, NB_FLOAT16, 72, 43, .margin = 8), ANY_SIZE, FP16)
BY(a_gate_and_a_late_addition_after_split_sums,
   "gemm rows=64 columns=64 down=4 across=1 stages=2 split=2 wgmma=1",
   PROBLEM(gated, NB_BFLOAT16, 24, 76, 3, 1, .margin = 8), ANY_SIZE, BF16)
BY(two_planar_results_of_a_convolution_in_groups,
   "gemm rows=32 columns=32 down=2 across=1 stages=2 split=1 wgmma=0",
   PROBLEM(shown_twice, NB_FLOAT32, 16, 22, 3, 2, .margin = 4, .writes_planar = true), ANY_SIZE,
   TF32)
BY(a_pointwise_convolution_between_slices_and_a_join,
   "gemm rows=32 columns=64 down=2 across=2 stages=2 split=1 wgmma=0",
   PROBLEM(joined, NB_FLOAT16, 16, 40, 1, 1, .margin = 8), ANY_SIZE, FP16)
BY(four_tensors_are_loaded_a_part_of_a_large_tile_at_a_time,
   "gemm rows=128 columns=128 down=4 across=2 stages=2 split=1 wgmma=0",
   PROBLEM(crowded, NB_FLOAT32, 16, 136, 1, 1), ONE_SIZE, TF32)
BY(a_depthwise_convolution_between_slices_and_a_join, "depthwise lanes=4 rows=2 columns=2",
   PROBLEM(joined, NB_FLOAT16, 12, 12, 3, 12, .margin = 4), ANY_SIZE, FP16)
BY(a_stem_with_gains, "stem lanes=8 pixels=4",
   PROBLEM(gained, NB_FLOAT32, 3, 16, 3, 1, .reads_planar = true), ANY_SIZE)
BY(a_planar_convolution_with_a_gate, "planar rows=2 split=4",
   PROBLEM(gated, NB_FLOAT32, 12, 3, 3, 1, .reads_planar = true, .writes_planar = true), ANY_SIZE)

/* ---- Every tactic ---- */

/* The tuner checks each candidate, and build() fails if it finds one wrong. */
static void check_random_problem(uint64_t seed) {
    static void (*const epilogues[])(const problem *, tensor *) = {gained, gated, shown_twice,
                                                                   joined, crowded};
    static const nb_type types[] = {NB_FLOAT16, NB_BFLOAT16, NB_FLOAT32};
    static const nb_precision precisions[] = {NB_PRECISION_FP16, NB_PRECISION_BF16,
                                              NB_PRECISION_TF32};
    enum { MATMUL, POINTWISE, WINDOWED, GROUPED, DEPTHWISE, STEM, PLANAR, KINDS };
    uint64_t random = seed;
    int kind = (int)(seed % KINDS), type = random_int(&random, 0, 2);
    problem p = {epilogues[random_int(&random, 0, COUNT_OF(epilogues) - 1)], types[type],
                 .window = kind == MATMUL      ? 0
                           : kind == POINTWISE ? 1
                                               : 3,
                 .groups = kind == GROUPED ? 2 : 1};
    p.channels = p.groups * random_int(&random, 2, 12) * (1 << random_int(&random, 0, 3));
    p.maps = p.groups * random_int(&random, 3, 12) * (1 << random_int(&random, 0, 3));
    p.margin = (1 << random_int(&random, 0, 4)) / 2;
    p.writes_planar = random_int(&random, 0, 2) == 0;
    p.reads_planar = kind == PLANAR || (kind == STEM && random_int(&random, 0, 1));
    if (kind == DEPTHWISE)
        p.groups = p.maps = p.channels;
    if (kind == STEM)
        p.channels = random_int(&random, 1, 4), p.maps = (int64_t)8 * random_int(&random, 1, 4);
    if (kind == PLANAR)
        p.maps = random_int(&random, 1, 4);
    bool is_dynamic = random_int(&random, 0, 1);
    subject s = is_dynamic ? (subject){ANY_SIZE} : (subject){ONE_SIZE};
    s.model = product, s.parameter = &p, s.precision = precisions[type], s.level = 2;
    conform(s);
}

static void random_epilogues_are_right_by_each_tactic(void **state) {
    (void)state;
    for_each_seed(7, check_random_problem);
}

/* The second half starts more than a kilobyte past its slot's address. */
CONFORMS(the_tuner_finds_a_result_after_a_long_gap,
         PROBLEM(joined, NB_FLOAT32, 12, 9, 3, 1, .writes_planar = true), ANY_SIZE, TF32,
         .level = 1)

static tensor *whole_numbers(nb_dims dims, double most, bool is_input) {
    const double *values = weights(NB_INT32, dims, -most, most)->values;
    return is_input ? input_of(NB_FLOAT32, dims, values) : constant(NB_FLOAT32, dims, values);
}

/* The sums are whole, so the reference is on the same side of each jump. */
static void thresholded(const void *parameter) {
    const problem *p = parameter;
    tensor *x = whole_numbers(NB_DIMS(2, p->channels, 7, 5), 2, true);
    store_as(p->type, layout_of(p, p->reads_planar));
    tensor *w = whole_numbers(NB_DIMS(p->maps, p->channels / p->groups, 3, 3), 1, false);
    tensor *y =
        convolution(x, w, whole_numbers(NB_DIMS(p->maps), 3, false),
                    (nb_convolution_options){.padding = NB_DIMS(1, 1), .groups = p->groups});
    y = activation(y, NB_ACTIVATION_THRESHOLDED_RELU, &(nb_activation_options){.alpha = 2});
    give(p, unary(multiply(y, scalar(NB_FLOAT32, 0.25)), NB_UNARY_FLOOR));
}

static void no_tactic_is_called_wrong_for_a_threshold(void **state) {
    (void)state;
    static const problem problems[] = {{NULL, NB_FLOAT16, 24, 40, 3, .groups = 1},
                                       {NULL, NB_FLOAT16, 12, 12, 3, .groups = 12},
                                       {NULL, NB_FLOAT32, 3, 8, 3, 1, .reads_planar = true},
                                       {NULL, NB_FLOAT32, 8, 2, 3, 1, .reads_planar = true}};
    for (size_t i = 0; i < COUNT_OF(problems); i++) {
        subject s = {thresholded, &problems[i], FP16, .level = 2};
        nb_engine *engine = build(&s);
        if (test_target == NB_TARGET_CUDA)
            assert_int_equal(count_steps(engine, ""), 1);
        check_engine(s, engine);
    }
}

static const struct CMUnitTest tuned[] = {TEST(the_tuner_finds_a_result_after_a_long_gap),
                                          TEST(random_epilogues_are_right_by_each_tactic),
                                          TEST(no_tactic_is_called_wrong_for_a_threshold)};
const group tuned_epilogues_group = {"tuned_epilogues", tuned, COUNT_OF(tuned)};

GROUP(epilogues, TEST(a_matmul_with_gains_and_a_bias_for_each_image),
      TEST(a_gate_and_a_late_addition_after_split_sums),
      TEST(two_planar_results_of_a_convolution_in_groups),
      TEST(a_pointwise_convolution_between_slices_and_a_join),
      TEST(four_tensors_are_loaded_a_part_of_a_large_tile_at_a_time),
      TEST(a_depthwise_convolution_between_slices_and_a_join), TEST(a_stem_with_gains),
      TEST(a_planar_convolution_with_a_gate));
