/* Convolutions and matmuls between quantizing layers.
 *
 * Scales are powers of two and biases lie on the sums' grid, so every sum is exact, many are ties,
 * and each code has one right value. Float8 sums stay small, since a GPU may keep few bits of them.
 */

#include "conformance/suite.h"
#include "support/description.h"
#include "support/tactics.h"
#include <math.h>

typedef struct coding {
    nb_type type;
    double scale, zero_point;
} coding;

static double nearest_code(nb_type type, double steps, double zero_point) {
    if (type != NB_FLOAT8_E4M3FN)
        return fmin(fmax(nearbyint(steps) + zero_point, type == NB_INT8 ? -128 : 0),
                    type == NB_INT8 ? 127 : 255);
    double unit = ldexp(1, (fabs(steps) < 0x1p-6 ? -6 : ilogb(steps)) - 3);
    return fmin(fmax(nearbyint(steps / unit) * unit, -448), 448);
}

/* An integer's 0 is left out, and a float8's is given, so that both spellings are tried. */
static nb_tensor *zero_point_of(nb_type type, double value) {
    return value || type == NB_FLOAT8_E4M3FN ? scalar(type, value)->handle : NULL;
}

static tensor *quantize(tensor *x, coding c) {
    nb_tensor *zero_point = zero_point_of(c.type, c.zero_point);
    tensor *y =
        result_of(nb_network_add_quantize(network(), x->handle, scalar(x->type, c.scale)->handle,
                                          zero_point, &(nb_quantization_options){.type = c.type}),
                  c.type, x->dims);
    for (int64_t i = 0; i < y->count; i++)
        y->values[i] = nearest_code(c.type, x->values[i] / c.scale, c.zero_point);
    return y;
}

static tensor *dequantize_along(tensor *codes, tensor *scales, int axis, double zero_point) {
    nb_tensor *zero = zero_point_of(codes->type, zero_point);
    tensor *y = result_of(nb_network_add_dequantize(network(), codes->handle, scales->handle, zero,
                                                    &(nb_quantization_options){.axis = axis}),
                          scales->type, codes->dims);
    for (int64_t i = 0; i < y->count; i++)
        y->values[i] = (codes->values[i] - zero_point) *
                       scales->values[scales->count > 1 ? position_of(y->dims, i).d[axis] : 0];
    return y;
}

static tensor *dequantize(tensor *codes, coding c) {
    return dequantize_along(codes, scalar(NB_FLOAT32, c.scale), 0, c.zero_point);
}

static tensor *requantize(tensor *x, coding c) {
    return dequantize(quantize(x, c), c);
}

/* Whole numbers up to `most`, times `unit`. */
static tensor *on_grid(nb_dims dims, double most, double unit) {
    tensor *whole = weights(NB_INT32, dims, -most, most);
    for (int64_t i = 0; i < whole->count; i++)
        whole->values[i] *= unit;
    return constant(NB_FLOAT32, dims, whole->values);
}

/* Weights below 1, with a scale for each position along `axis`, or one scale if that is -1. */
static tensor *coded_weights(nb_type type, nb_dims dims, int axis) {
    bool is_float8 = type == NB_FLOAT8_E4M3FN;
    coding whole = {type, 1, type == NB_UINT8 ? 128 : 0};
    int64_t count = axis < 0 ? 1 : dims.d[axis];
    double *scales = test_memory((size_t)count * sizeof *scales);
    for (int64_t i = 0; i < count; i++)
        scales[i] = ldexp(is_float8 ? 0x1p-2 : 0x1p-7, -(int)(i % 3));
    return dequantize_along(quantize(on_grid(dims, is_float8 ? 4 : 127, 1), whole),
                            constant(NB_FLOAT32, NB_DIMS(count), scales), axis < 0 ? 0 : axis,
                            whole.zero_point);
}

/* Values up to about 4. */
static tensor *coded_input(coding c, nb_dims dims) {
    if (c.type != NB_FLOAT8_E4M3FN)
        return dequantize(input(c.type, dims), c);
    return requantize(cast(input_between(NB_INT32, dims, -4, 4), NB_FLOAT32), c);
}

static void expect_codes(tensor *x, coding c) {
    expect(c.type == NB_FLOAT8_E4M3FN ? requantize(x, c) : quantize(x, c));
}

typedef struct problem {
    coding x, y; /* a result with no type stays a float */
    int64_t channels, maps, groups, window, stride;
    bool one_scale, rounds_sums;
} problem;

#define PROBLEM(...)                                                                               \
    .parameter = (const problem[]) {                                                               \
        { .x = __VA_ARGS__ }                                                                       \
    }
#define INT8(scale, zero_point)                                                                    \
    { NB_INT8, scale, zero_point }
#define UINT8(scale, zero_point)                                                                   \
    { NB_UINT8, scale, zero_point }
#define FLOAT8(scale)                                                                              \
    { NB_FLOAT8_E4M3FN, scale, 0 }

static void finish(const problem *p, tensor *y, tensor *x) {
    if (p->rounds_sums)
        y = requantize(y, (coding){p->x.type, 0x1p-2, p->x.zero_point ? 77 : 0});
    if (p->maps == p->channels && p->stride <= 1)
        y = relu(add(y, x));
    if (p->y.type)
        expect_codes(y, p->y);
    else
        expect(y);
}

static void matrix(const void *parameter) {
    const problem *p = parameter;
    tensor *x = coded_input(p->x, NB_DIMS(N0, 3, p->channels));
    tensor *w = coded_weights(p->x.type, NB_DIMS(p->maps, p->channels), p->one_scale ? -1 : 0);
    tensor *y = matrix_multiply(x, transpose(w, NB_DIMS(1, 0)), (nb_matrix_multiply_options){0});
    finish(p, add(y, on_grid(NB_DIMS(p->maps), 100, 0x1p-4)), x);
}

static tensor *coded_convolution(tensor *x, nb_type type, const problem *p) {
    nb_dims kernel = NB_DIMS(p->maps, x->dims.d[1] / p->groups, p->window, p->window);
    nb_convolution_options options = {.stride = NB_DIMS(p->stride, p->stride),
                                      .padding = NB_DIMS(p->window / 2, p->window / 2),
                                      .groups = p->groups};
    tensor *w = coded_weights(type, kernel, p->one_scale ? -1 : 0);
    return convolution(x, w, on_grid(NB_DIMS(p->maps), 100, 0x1p-4), options);
}

static void window(const void *parameter) {
    const problem *p = parameter;
    tensor *x = coded_input(p->x, NB_DIMS(N0, p->channels, 7, 5));
    finish(p, coded_convolution(x, p->x.type, p), x);
}

/* Checks the values, and on a GPU that takes such codes, that one step does all this. One that does
 * not take them computes in the builder's precision, and only float32 keeps the sums exact. */
static void check(subject s, const char *description) {
    bool takes_codes = compute_capability() >= (strstr(description, "float8") ? 89 : 75);
    if (test_target == NB_TARGET_CUDA && !takes_codes)
        s.precision = NB_PRECISION_FP32;
    conform(s);
    s.level = 0;
    if (takes_codes)
        assert_int_equal(count_steps(build(&s), description), 1);
}

#define FUSES(name, description, ...)                                                              \
    static void name(void **state) {                                                               \
        (void)state;                                                                               \
        check((subject){__VA_ARGS__}, description);                                                \
    }

FUSES(int8_matmul_by_every_tactic,
      "int8[1,3*n0,136] by [1,136,136] + bias + residual, relu, to int8", .model = matrix,
      PROBLEM(INT8(0x1p-5, -3), INT8(0x1p-3, -128), 136, 136), RANGE(1, 23, 24), .level = 4)
FUSES(int8_matmul_to_floats, "int8[1,3*n0,40] by [1,40,21] + bias", .model = matrix,
      PROBLEM(UINT8(0x1p-6, 9), .channels = 40, .maps = 21), RANGE(0, 2, 7))
FUSES(float8_matmul_by_every_tactic,
      "float8e4m3fn[1,3*n0,48] by [1,48,80] + bias, rounded to float8", .model = matrix,
      PROBLEM(FLOAT8(1), FLOAT8(0x1p-4), 48, 80, .one_scale = true), RANGE(1, 6, 8),
      .precision = NB_PRECISION_FP16, .level = 2)
FUSES(float8_matmul_with_a_scale_for_each_column, "+ bias + residual, relu", .model = matrix,
      PROBLEM(FLOAT8(0.5), .channels = 32, .maps = 32), RANGE(2, 2, 2),
      .precision = NB_PRECISION_BF16)
FUSES(padding_reads_the_zero_point, "by [24,24,3,3] + bias + residual, relu, to int8",
      .model = window, PROBLEM(UINT8(0x1p-6, 31), UINT8(0x1p-3, 0), 24, 24, 1, 3, 1),
      RANGE(1, 2, 3), .precision = NB_PRECISION_FP16, .level = 2)
FUSES(sums_are_rounded_before_the_residual, "+ bias, rounded to int8 + residual, relu, to int8",
      .model = window,
      PROBLEM(INT8(0x1p-5, 5), INT8(0x1p-3, -100), 32, 32, 1, 1, 1, .rounds_sums = true),
      RANGE(2, 2, 2))
FUSES(int8_convolution_in_groups, "stride 2x2 in 2 groups + bias, to int8", .model = window,
      PROBLEM(INT8(0x1p-5, -20), INT8(0x1p-2, 3), 16, 10, 2, 3, 2), RANGE(1, 1, 2))
FUSES(int8_depthwise_convolution, "int8[n0,24,7,5] by [24,1,3,3] in 24 groups + bias + residual",
      .model = window, PROBLEM(UINT8(0x1p-6, 100), UINT8(0x1p-5, 0), 24, 24, 24, 3, 1),
      RANGE(1, 2, 3), .precision = NB_PRECISION_FP16, .level = 1)
FUSES(float8_convolution, "+ bias, rounded to float8e4m3fn + residual, relu, rounded to float8",
      .model = window, PROBLEM(FLOAT8(1), FLOAT8(0x1p-5), 16, 16, 1, 3, 1, .rounds_sums = true),
      RANGE(1, 1, 2))
FUSES(a_stem_stays_wide_but_gives_codes,
      "float32[n0,3,7,5] by [16,3,3,3] stride 2x2 + bias, to int8", .model = window,
      PROBLEM(INT8(0x1p-5, 1), INT8(0x1p-4, 0), 3, 16, 1, 3, 2), RANGE(1, 1, 2))

/* Its phases have two taps and one along the width, and each reads the zero point as padding. */
static void enlarging(const void *parameter) {
    const problem *p = parameter;
    tensor *x = coded_input(p->x, NB_DIMS(N0, p->channels, 3, 4));
    tensor *w = coded_weights(p->x.type, NB_DIMS(p->channels, p->maps, 4, 3), 1);
    nb_deconvolution_options options = {.stride = NB_DIMS(2, 2), .padding = NB_DIMS(1, 1)};
    finish(p, deconvolution(x, w, on_grid(NB_DIMS(p->maps), 100, 0x1p-4), options), x);
}
FUSES(int8_transposed_convolution, "transposed conv int8", .model = enlarging,
      PROBLEM(INT8(0x1p-5, -20), INT8(0x1p-2, 3), 16, 8), RANGE(2, 2, 2), .level = 1)

/* A slice of the channels in, and two results out: one of floats, and one quantized. */
static void sliced_and_gained(const void *parameter) {
    const problem *p = parameter;
    tensor *all = input(NB_INT8, NB_DIMS(N0, p->channels + 24, N1, 5));
    store_as(NB_TYPE_NONE, NB_LAYOUT_CHANNELS_LAST);
    tensor *y =
        coded_convolution(dequantize(slice(all, 1, 16, 16 + p->channels, 1), p->x), NB_INT8, p);
    y = parametric_relu(y, on_grid(NB_DIMS(p->maps, 1, 1), 2, 0.5));
    expect(y);
    expect_codes(multiply(y, on_grid(NB_DIMS(p->maps, 1, 1), 2, 0.5)), p->y);
    store_as(NB_TYPE_NONE, NB_LAYOUT_CHANNELS_LAST);
}

static void any_epilogue_follows_int8_sums(void **state) {
    (void)state;
    static const problem problems[] = {
        {INT8(0x1p-5, -20), INT8(0x1p-2, 3), 24, 21, 1, 3, .stride = 1},
        {INT8(0x1p-5, -20), INT8(0x1p-2, 3), 24, 24, 24, 3, .stride = 1}};
    for (size_t i = 0; i < COUNT_OF(problems); i++) {
        subject s = {sliced_and_gained, &problems[i], RANGES(1, 2, 3, 1, 7, 8)};
        nb_engine *engine = build(&s);
        if (test_target == NB_TARGET_CUDA) {
            const char *tactic =
                i ? "depthwise lanes=8 rows=2 columns=1"
                  : "gemm rows=32 columns=32 down=2 across=1 stages=2 split=1 wgmma=0";
            engine = reload_with_tactic(engine, tactic);
            assert_int_equal(count_steps(engine, "conv int8"), 1);
            assert_int_equal(count_steps(engine, tactic), 1);
            assert_int_equal(count_steps(engine, ""), 1);
        }
        check_engine(s, engine);
    }
}

static void int8_sums_are_split(void **state) {
    (void)state;
    static const char tactic[] = "gemm rows=32 columns=64 down=2 across=2 stages=2 split=2 wgmma=0";
    subject s = {.model = window,
                 PROBLEM(UINT8(0x1p-6, 31), UINT8(0x1p-2, 0), 80, 80, 1, 3, 1),
                 RANGE(1, 2, 3)};
    nb_engine *engine = build(&s);
    if (test_target == NB_TARGET_CUDA) {
        engine = reload_with_tactic(engine, tactic);
        assert_int_equal(count_steps(engine, tactic), 1);
    }
    check_engine(s, engine);
}

/* The tuner seldom proposes wgmma for problems this small, so on Hopper it is forced. */
static void check_in_warpgroups(subject s, const char *tactic) {
    nb_engine *engine = build(&s);
    if (compute_capability() == 90) {
        engine = reload_with_tactic(engine, tactic);
        assert_int_equal(count_steps(engine, tactic), 1);
    }
    check_engine(s, engine);
}

#define IN_WARPGROUPS(name, tiling, ...)                                                           \
    static void name(void **state) {                                                               \
        (void)state;                                                                               \
        check_in_warpgroups((subject){__VA_ARGS__}, "gemm " tiling " wgmma=1");                    \
    }

IN_WARPGROUPS(int8_convolution_in_warpgroups,
              "rows=128 columns=96 down=8 across=1 stages=2 split=2", .model = window,
              PROBLEM(UINT8(0x1p-6, 31), UINT8(0x1p-2, 0), 80, 80, 1, 3, 1), RANGE(1, 2, 4))
IN_WARPGROUPS(float8_matmul_in_warpgroups, "rows=64 columns=128 down=4 across=2 stages=2 split=1",
              .model = matrix, PROBLEM(FLOAT8(1), FLOAT8(0x1p-2), 400, 136), RANGE(1, 6, 23))
IN_WARPGROUPS(float8_convolution_in_warpgroups,
              "rows=256 columns=64 down=8 across=1 stages=2 split=4", .model = window,
              PROBLEM(FLOAT8(1), .channels = 48, .maps = 48, 1, 3, 1), RANGE(1, 2, 8))

/* All the products are positive, so sums that were cut short would fall ever further behind. Some
 * tensor cores keep 13 bits of a sum's fraction, which holds any 32 of these products. */
static void deep_float8(const void *unused) {
    (void)unused;
    enum { DEPTH = 14336 };
    const coding c = FLOAT8(1);
    tensor *x = requantize(cast(input_between(NB_INT32, NB_DIMS(N0, DEPTH), 1, 7), NB_FLOAT32), c);
    tensor *w = requantize(constant(NB_FLOAT32, NB_DIMS(DEPTH, 16),
                                    weights(NB_INT32, NB_DIMS(DEPTH, 16), 1, 7)->values),
                           c);
    expect(matrix_multiply(x, w, (nb_matrix_multiply_options){0}));
}

FUSES(float8_sums_are_whole_at_any_depth, "matmul float8e4m3fn[1,2,14336]", .model = deep_float8,
      RANGE(2, 2, 2))

/* A bottleneck with a projection, a pool, and a batch normalization that is still to be folded. */
static void block(const void *unused) {
    (void)unused;
    const coding first = INT8(0x1p-5, 0), positive = INT8(0x1p-3, -128), any = INT8(0x1p-2, 0);
    const problem narrow = {.maps = 16, .groups = 1, .window = 1, .stride = 1},
                  spatial = {.maps = 16, .groups = 1, .window = 3, .stride = 2},
                  wide = {.maps = 32, .groups = 1, .window = 1, .stride = 1},
                  shortcut = {.maps = 32, .groups = 1, .window = 1, .stride = 2};
    tensor *x = coded_input(first, NB_DIMS(N0, 16, 8, 8));
    x = requantize(pooling(x, NB_POOLING_MAX, NB_DIMS(2, 2), (nb_pooling_options){0}), first);
    tensor *y =
        multiply(coded_convolution(x, NB_INT8, &narrow), on_grid(NB_DIMS(16, 1, 1), 2, 0.5));
    y = requantize(relu(y), positive);
    y = requantize(relu(coded_convolution(y, NB_INT8, &spatial)), positive);
    tensor *projected = requantize(coded_convolution(x, NB_INT8, &shortcut), any);
    expect(quantize(relu(add(coded_convolution(y, NB_INT8, &wide), projected)), positive));
}

static void only_codes_lie_between_the_layers_of_a_block(void **state) {
    (void)state;
    subject s = {.model = block, RANGE(1, 2, 2), .precision = NB_PRECISION_FP16};
    check(s, "+ bias + residual, relu, to int8");
    nb_engine *engine = build(&s);
    if (count_steps(engine, "conv int8")) {
        assert_int_equal(count_steps(engine, "to int8"), 4);
        assert_int_equal(count_steps(engine, "dequantize"), 1);
    }
}

/* None of these can multiply codes. */
static void irregular(const void *unused) {
    (void)unused;
    const coding c = INT8(0x1p-5, 7);
    const nb_matrix_multiply_options plain = {0};
    tensor *x = coded_input(c, NB_DIMS(N0, 16)), *w = on_grid(NB_DIMS(16, 8), 100, 0x1p-7);
    expect(matrix_multiply(x, requantize(w, (coding)INT8(0x1p-7, 20)), plain));
    expect(matrix_multiply(x, coded_weights(NB_INT8, NB_DIMS(16, 8), 0), plain));
    expect(matrix_multiply(x, coded_input(c, NB_DIMS(16, 8)), plain));
    expect(matrix_multiply(input(NB_FLOAT32, NB_DIMS(N0, 16)),
                           coded_weights(NB_INT8, NB_DIMS(16, 8), 1), plain));
    expect(matrix_multiply(x, coded_weights(NB_FLOAT8_E4M3FN, NB_DIMS(16, 8), 1), plain));
}

CONFORMS(other_uses_of_codes_stay_right, .model = irregular, RANGE(1, 3, 4))

/* Symmetric codes can both be activations, in batches. */
static void batches(const void *unused) {
    (void)unused;
    const coding c = INT8(0x1p-5, 0);
    tensor *a = coded_input(c, NB_DIMS(N0, 5, 24)), *b = coded_input(c, NB_DIMS(N0, 24, 9));
    expect(matrix_multiply(a, b, (nb_matrix_multiply_options){0}));
}

FUSES(two_activations_multiply_as_codes, "matmul int8", .model = batches, RANGE(1, 2, 3))

/* Codes enter a branch and leave it, and a loop carries and stacks them. */
static void bodies(const void *unused) {
    (void)unused;
    const coding c = FLOAT8(1);
    nb_network *n = network();
    tensor *x = cast(input_between(NB_INT32, NB_DIMS(N0, 16), -4, 4), NB_FLOAT32);
    tensor *codes = quantize(x, c), *holds = input_of(NB_BOOL, NB_DIMS(1), (double[]){1});
    nb_tensor *chosen, *results[2];
    assert_ok(nb_network_begin_if(n, holds->handle));
    tensor *y = matrix_multiply(dequantize(codes, c), coded_weights(c.type, NB_DIMS(16, 16), 1),
                                (nb_matrix_multiply_options){0});
    y = quantize(y, c);
    assert_ok(nb_network_begin_else(n, &y->handle, 1));
    assert_ok(nb_network_end_if(n, &codes->handle, 1, &chosen));

    nb_network_begin_loop(n, &(nb_loop_options){.length = scalar(NB_INT64, 1)->handle});
    nb_tensor *carried = y->handle = nb_network_add_carried(n, chosen);
    y = quantize(relu(dequantize(y, c)), c);
    nb_loop_output outputs[] = {{y->handle, .carried = carried}, {.value = y->handle}};
    assert_ok(nb_network_end_loop(n, NULL, outputs, 2, results));
    for (int i = 0; i < 2; i++) {
        tensor *left = result_of(results[i], c.type, i ? NB_DIMS(1, y->dims.d[0], 16) : y->dims);
        left->values = y->values;
        expect(dequantize(left, c));
    }
}

CONFORMS(float8_codes_pass_through_branches_and_loops, .model = bodies, RANGE(1, 2, 3))

/* A model of float16 has scales of float16. */
static void halves(const void *unused) {
    (void)unused;
    tensor *x = dequantize_along(input(NB_INT8, NB_DIMS(N0, 16)), scalar(NB_FLOAT16, 0x1p-5), 0, 0);
    tensor *w = dequantize_along(weights(NB_INT8, NB_DIMS(16, 8), -127, 127),
                                 scalar(NB_FLOAT16, 0x1p-7), 0, 0);
    expect(relu(matrix_multiply(x, w, (nb_matrix_multiply_options){0})));
}

FUSES(a_float16_model_multiplies_codes, "matmul int8[1,n0,16] by [1,16,8], relu", .model = halves,
      RANGE(1, 2, 3))

/* Each float8, the ties between them and their neighbours, beyond the largest too. Dividing by the
 * input makes the error of the smallest count as much as that of the largest. */
static void all_float8(const void *unused) {
    (void)unused;
    enum { COUNT = 24 * 64 };
    double *values = test_memory(COUNT * sizeof *values);
    for (int i = 0; i < COUNT; i++)
        values[i] = ldexp((i % 3 ? 64 : -64) + (i % 3 ? 1 : -1) * (i % 64), i / 64 - 18);
    tensor *x = input_of(NB_FLOAT32, NB_DIMS(COUNT), values);
    expect(elementwise(requantize(x, (coding)FLOAT8(1)), x, NB_ELEMENTWISE_DIV));
    expect(quantize(x, (coding)INT8(0.5, -7)));
    expect(quantize(x, (coding)UINT8(0.25, 201)));
}

CONFORMS(codes_round_to_even_and_saturate, .model = all_float8)

/* The sums are often ties of a scale whose inverse is inexact, so right tactics differ by a code.
 * That is a large part of the result, which is small or has a much finer scale. */
static void coarse_codes(const void *unused) {
    (void)unused;
    const coding whole = INT8(1, 0);
    tensor *x = coded_input((coding)INT8(0x1p-4, 0), NB_DIMS(16, 8));
    for (int rounds_sums = 0; rounds_sums < 2; rounds_sums++) {
        tensor *y = matrix_multiply(x, requantize(on_grid(NB_DIMS(8, 64), 1, 1), whole),
                                    (nb_matrix_multiply_options){0});
        expect(rounds_sums
                   ? quantize(relu(requantize(y, (coding)INT8(0.375, 0))), (coding)INT8(0x1p-6, 0))
                   : quantize(y, (coding)INT8(6, 0)));
    }
}

static void the_tuner_lets_a_tie_take_either_code(void **state) {
    (void)state;
    nb_engine *engine = build(&(subject){.model = coarse_codes, .level = 1});
    assert_int_equal(count_messages("wrong result"), 0);
    assert_int_equal(count_steps(engine, "matmul"), 2);
}

/* As MatMulInteger spells it, with sums that a float32 could not hold. */
static void integer_product(const void *unused) {
    (void)unused;
    tensor *a = cast(input_between(NB_UINT8, NB_DIMS(N0, 700), 230, 255), NB_INT32);
    tensor *zero_point = cast(input_between(NB_UINT8, NB_DIMS(1), 0, 5), NB_INT32);
    tensor *b = cast(weights(NB_UINT8, NB_DIMS(700, 9), 230, 255), NB_INT32);
    expect(matrix_multiply(subtract(a, zero_point), b, (nb_matrix_multiply_options){0}));
}

static void integer_matmuls_are_exact_as_floats(void **state) {
    (void)state;
    subject s = {.model = integer_product, RANGE(1, 3, 4), .precision = NB_PRECISION_FP16};
    conform(s);
    assert_int_equal(count_steps(build(&s), "matmul float32"), 3);
}

GROUP(quantized, TEST(any_epilogue_follows_int8_sums), TEST(int8_sums_are_split),
      TEST(integer_matmuls_are_exact_as_floats), TEST(codes_round_to_even_and_saturate),
      TEST(int8_matmul_by_every_tactic), TEST(int8_matmul_to_floats),
      TEST(float8_matmul_by_every_tactic), TEST(float8_matmul_with_a_scale_for_each_column),
      TEST(padding_reads_the_zero_point), TEST(sums_are_rounded_before_the_residual),
      TEST(int8_convolution_in_groups), TEST(int8_transposed_convolution),
      TEST(int8_depthwise_convolution), TEST(float8_convolution),
      TEST(int8_convolution_in_warpgroups), TEST(float8_matmul_in_warpgroups),
      TEST(float8_convolution_in_warpgroups), TEST(float8_sums_are_whole_at_any_depth),
      TEST(a_stem_stays_wide_but_gives_codes), TEST(only_codes_lie_between_the_layers_of_a_block),
      TEST(other_uses_of_codes_stay_right), TEST(two_activations_multiply_as_codes),
      TEST(a_float16_model_multiplies_codes), TEST(the_tuner_lets_a_tie_take_either_code),
      TEST(float8_codes_pass_through_branches_and_loops));
