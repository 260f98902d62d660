/* Every tactic that a target proposes, on small problems that fit no tile.
 *
 * A tuned build checks each candidate against the generated form, and build() fails on its warning.
 * The winner is then checked against the plain loops, at other sizes too. */
#include "support/tactics.h"
#include "conformance/suite.h"
#include "support/description.h"

static void check_all_tactics(subject s) {
    s.level = 5;
    conform(s);
    /* The tuner logs each candidate that it tried. Only strict FP32 may have none of its own, or a
     * type for which 7.5 has no tensor cores. */
    if (s.precision && compute_capability() >= (s.precision == NB_PRECISION_FP16 ? 75 : 80))
        assert_true(count_messages(" us  ") >
                    count_messages(": generated\n") + count_messages("inf us  "));
}

#define TACTICS(name, ...)                                                                         \
    static void name(void **state) {                                                               \
        (void)state;                                                                               \
        check_all_tactics((subject){__VA_ARGS__});                                                 \
    }

typedef struct matrix_problem {
    int64_t depth, columns;
} matrix_problem;

static void matrix(const void *parameter) {
    const matrix_problem *p = parameter;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, p->depth));
    tensor *y = dense(x, p->columns, true);
    expect(relu(add(y, input(NB_FLOAT32, NB_DIMS(N0, p->columns)))));
}

#define MATRIX(...)                                                                                \
    .model = matrix, .parameter = (const matrix_problem[]) {                                       \
        { __VA_ARGS__ }                                                                            \
    }

TACTICS(matmul_tactics_in_fp32, MATRIX(37, 19), RANGE(1, 21, 22))
TACTICS(matmul_tactics_in_tf32, MATRIX(44, 36), RANGE(1, 35, 36), .precision = NB_PRECISION_TF32)
TACTICS(matmul_tactics_in_fp16, MATRIX(136, 72), RANGE(1, 67, 68), .precision = NB_PRECISION_FP16)
TACTICS(matmul_tactics_for_one_row, MATRIX(264, 10), RANGE(1, 1, 1), .precision = NB_PRECISION_BF16)

typedef struct window_problem {
    int64_t channels, maps, groups, window, stride;
} window_problem;

static void window(const void *parameter) {
    const window_problem *p = parameter;
    nb_convolution_options options = {.stride = NB_DIMS(p->stride, p->stride),
                                      .padding = NB_DIMS(p->window / 2, p->window / 2),
                                      .groups = p->groups};
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, p->channels, 7, 5));
    tensor *y = convolve(x, p->maps, NB_DIMS(p->window, p->window), true, options);
    if (p->stride == 1 && p->maps == p->channels)
        y = add(y, x);
    expect(activation(y, NB_ACTIVATION_CLIP, NULL));
    store_as(NB_TYPE_NONE, p->stride == 1 ? NB_LAYOUT_CHANNELS_LAST : NB_LAYOUT_LINEAR);
}

#define WINDOW(...)                                                                                \
    .model = window, .parameter = (const window_problem[]) {                                       \
        { __VA_ARGS__ }                                                                            \
    }

TACTICS(convolution_tactics_in_fp32, WINDOW(5, 7, 1, 3, 2), RANGE(1, 1, 2))
TACTICS(convolution_tactics_in_tf32, WINDOW(3, 12, 1, 5, 2), RANGE(2, 2, 2),
        .precision = NB_PRECISION_TF32)
TACTICS(convolution_tactics_in_fp16, WINDOW(24, 24, 1, 3, 1), RANGE(1, 2, 3),
        .precision = NB_PRECISION_FP16)
TACTICS(depthwise_tactics_in_fp16, WINDOW(24, 24, 24, 3, 1), RANGE(1, 2, 3),
        .precision = NB_PRECISION_FP16)
TACTICS(depthwise_tactics_in_fp32, WINDOW(12, 12, 12, 5, 2), RANGE(2, 2, 2))

TACTICS(stem_tactics_in_fp16, WINDOW(3, 16, 1, 3, 2), RANGE(1, 2, 3),
        .precision = NB_PRECISION_FP16)
TACTICS(planar_tactics_in_fp32, WINDOW(12, 2, 1, 3, 1), RANGE(1, 2, 3))

/* The tuner seldom proposes a split of wgmma's sums for problems this small, so it is forced. */
static void floats_in_warpgroups(void **state) {
    (void)state;
    static const char tactic[] = "gemm rows=64 columns=64 down=4 across=1 stages=3 split=2 wgmma=1";
    const nb_precision precisions[] = {NB_PRECISION_TF32, NB_PRECISION_FP16, NB_PRECISION_BF16};
    for (size_t i = 0; i < COUNT_OF(precisions); i++) {
        subject s = {MATRIX(264, 72), RANGE(1, 67, 68), .precision = precisions[i]};
        nb_engine *engine = build(&s);
        if (compute_capability() == 90) {
            engine = reload_with_tactic(engine, tactic);
            assert_int_equal(count_steps(engine, tactic), 1);
        }
        check_engine(s, engine);
    }
}

/* Neither product needs the other, so on a GPU they may run side by side. */
static void branches(const void *parameter) {
    (void)parameter;
    tensor *x = relu(dense(input(NB_FLOAT32, NB_DIMS(N0, 64)), 64, true));
    for (int block = 0; block < 3; block++)
        x = add(relu(dense(x, 64, true)), relu(dense(x, 64, true)));
    expect(x);
}

CONFORMS(branches_do_not_disturb_each_other, .model = branches, RANGE(1, 40, 70),
         .precision = NB_PRECISION_FP16)

GROUP(tactics, TEST(stem_tactics_in_fp16), TEST(planar_tactics_in_fp32), TEST(floats_in_warpgroups),
      TEST(branches_do_not_disturb_each_other), TEST(matmul_tactics_in_fp32),
      TEST(matmul_tactics_in_tf32), TEST(matmul_tactics_in_fp16), TEST(matmul_tactics_for_one_row),
      TEST(convolution_tactics_in_fp32), TEST(convolution_tactics_in_tf32),
      TEST(convolution_tactics_in_fp16), TEST(depthwise_tactics_in_fp16),
      TEST(depthwise_tactics_in_fp32));
