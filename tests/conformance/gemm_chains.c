/* Chains of the `gemm` kernel: a norm between two products, and a shortcut as further depth. */
#include "conformance/fusing.h"
#include "support/random.h"
#include <math.h>

typedef struct sizes {
    nb_type type;
    int64_t depth, width, maps;
    enum { LAYER, RMS, SPELLED_OUT } norm;
    enum { NEITHER, INPUT, RESULT } residual; /* of the norm, which a later step adds */
    int64_t window, stride;
    bool shortcut_is_last;
} sizes;

#define MODEL(function, ...)                                                                       \
    .model = function, .parameter = (const sizes[]) {                                              \
        { .type = __VA_ARGS__ }                                                                    \
    }

/* ---- A norm between two products ---- */

static tensor *rows(nb_type type, int64_t width) {
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, width));
    store_as(type, NB_LAYOUT_LINEAR);
    return x;
}

static tensor *mean_of(tensor *x) {
    return reduce(x, NB_REDUCTION_MEAN, NB_DIMS(1), true);
}

/* With a power and a reciprocal, and with no gain or shift. */
static tensor *spelled_out(tensor *x) {
    tensor *d = subtract(x, mean_of(x));
    tensor *variance = mean_of(elementwise(d, scalar(NB_FLOAT32, 2), NB_ELEMENTWISE_POW));
    tensor *root = unary(add(variance, scalar(NB_FLOAT32, 1e-3)), NB_UNARY_SQRT);
    return multiply(elementwise(scalar(NB_FLOAT32, 1), root, NB_ELEMENTWISE_DIV), d);
}

/* Of three rows or more, one has a NaN and one an infinity. */
static void normalized(const void *parameter) {
    const sizes *p = parameter;
    tensor *x = rows(p->type, p->depth), *skipped = rows(p->type, p->width);
    if (x->dims.d[0] > 2) {
        x->values[p->depth] = NAN;
        skipped->values[skipped->count - 1] = INFINITY;
    }
    tensor *y = add(dense(x, p->width, true), skipped);
    tensor *z = p->norm == LAYER ? layer_normalization(y, 1)
                : p->norm == RMS ? rms_normalization(y)
                                 : spelled_out(y);
    tensor *hidden = activation(dense(z, p->maps, true), NB_ACTIVATION_GELU, NULL);
    expect(p->residual ? add(dense(hidden, p->width, true), p->residual == INPUT ? y : z) : hidden);
}

/* Whole numbers within a few of 2000, which float16 holds exactly. The first row is constant. */
static void far_from_zero(const void *unused) {
    (void)unused;
    enum { DEPTH = 8, WIDTH = 776 };
    tensor *x = rows(NB_FLOAT16, DEPTH), *w = weights(NB_INT32, NB_DIMS(DEPTH, WIDTH), -1, 1);
    for (int64_t i = 0; i < x->count; i++)
        x->values[i] = i < DEPTH ? 0 : round(x->values[i]);
    tensor *y = matrix_multiply(x, constant(NB_FLOAT32, w->dims, w->values),
                                (nb_matrix_multiply_options){0});
    tensor *z = layer_normalization(add(y, scalar(NB_FLOAT32, 2000)), 1);
    expect(add(dense(relu(dense(z, 24, true)), WIDTH, true), z));
}

/* The squares are not those of the deviations. */
static void almost_a_norm(const void *unused) {
    (void)unused;
    tensor *y = dense(rows(NB_FLOAT16, 16), 32, true), *d = subtract(y, mean_of(y));
    tensor *root = unary(add(mean_of(multiply(y, y)), scalar(NB_FLOAT32, 1e-3)), NB_UNARY_SQRT);
    expect(dense(elementwise(d, root, NB_ELEMENTWISE_DIV), 16, true));
}

/* Packing divides each column of weights by its largest. */
static void gains_of_zero(const void *unused) {
    (void)unused;
    tensor *z = spelled_out(dense(rows(NB_FLOAT16, 16), 40, true));
    expect(dense(multiply(z, weights(NB_FLOAT32, NB_DIMS(40), 0, 0)), 24, true));
}

/* As in a patch embedding, the rows are a convolution's pixels. */
static void norm_of_pixels(const void *unused) {
    (void)unused;
    tensor *y = convolve(image_in(NB_FLOAT16, NB_DIMS(N0, 16, N1, 6)), 40, NB_DIMS(2, 2), true,
                         (nb_convolution_options){.stride = NB_DIMS(2, 2)});
    expect(dense(layer_normalization(transpose(y, NB_DIMS(0, 2, 3, 1)), 3), 24, true));
}

FUSED(gains_of_zero_leave_the_bias, BY(1, "gemm"), .model = gains_of_zero, RANGE(3, 3, 3), FP16)
FUSED(a_norm_follows_a_convolution, BY(1, "gemm"), .model = norm_of_pixels,
      RANGES(0, 2, 2, 2, 6, 7), FP16)
FUSED(a_large_mean_costs_no_accuracy, BY(1, "gemm"), .model = far_from_zero, RANGE(1, 5, 6), FP16)
FUSED(what_is_no_norm_stays_apart, BY(0, "gemm"), .model = almost_a_norm, RANGE(3, 3, 3), FP16)
FUSED(a_norm_of_float32_stays_apart, BY(0, "gemm"), MODEL(normalized, NB_FLOAT32, 16, 32, 16),
      RANGE(2, 2, 2), TF32)

/* ---- A shortcut ---- */

static void block_end(const void *parameter) {
    const sizes *p = parameter;
    nb_dims stride = NB_DIMS(p->stride, p->stride), padding = NB_DIMS(p->window / 2, p->window / 2);
    tensor *x = image_in(p->type, NB_DIMS(N0, p->width, N1, 7));
    if (x->count)
        x->values[0] = NAN;
    tensor *inner =
        slice(image_in(p->type, NB_DIMS(N0, p->depth + 8, N1, 7)), 1, 8, p->depth + 8, 1);
    tensor *branches[2];
    for (int i = 0; i < 2; i++)
        branches[i] =
            i == p->shortcut_is_last
                ? convolve(x, p->maps, NB_DIMS(1, 1), true,
                           (nb_convolution_options){.stride = stride})
                : convolve(inner, p->maps, NB_DIMS(p->window, p->window), true,
                           (nb_convolution_options){.stride = stride, .padding = padding});
    expect_image_in(p->type, relu(add(branches[0], branches[1])));
}

static void activated_branches(const void *unused) {
    (void)unused;
    tensor *x = image_in(NB_FLOAT16, NB_DIMS(N0, 16, 3, 3));
    expect_image_in(NB_FLOAT16, add(relu(pointwise(x, 16)), pointwise(x, 16)));
    expect_image_in(NB_FLOAT16, add(pointwise(x, 24), relu(pointwise(x, 24))));
}

static void two_matmuls(const void *unused) {
    (void)unused;
    tensor *a = rows(NB_FLOAT16, 13), *b = rows(NB_FLOAT16, 72);
    if (a->count)
        b->values[0] = INFINITY;
    tensor *y = add(dense(a, 19, true), dense(b, 19, false));
    expect(y);
    expect(relu(y));
}

/* One spatial axis, and a shortcut that reads a slice of its channels. */
static void block_end_of_a_signal(const void *unused) {
    (void)unused;
    nb_convolution_options strided = {.stride = NB_DIMS(2)};
    tensor *x = relu(input(NB_FLOAT32, NB_DIMS(N0, 40, N1)));
    tensor *shortcut = convolve(slice(x, 1, 16, 40, 1), 24, NB_DIMS(1), true, strided);
    strided.padding = NB_DIMS(1);
    expect(relu(add(convolve(x, 24, NB_DIMS(3), true, strided), shortcut)));
}

static void transposed_term(const void *unused) {
    (void)unused;
    tensor *a = dense(rows(NB_FLOAT16, 16), 24, true), *b = dense(rows(NB_FLOAT16, 32), 24, true);
    expect(add(transpose(a, NB_DIMS(1, 0)), b));
}

FUSED(a_shortcut_has_one_axis, BY(1, "gemm"), .model = block_end_of_a_signal,
      RANGES(1, 2, 2, 1, 9, 10), FP16)
FUSED(a_transposed_term_stays_apart, BY(0, "gemm"), .model = transposed_term, RANGE(24, 24, 24),
      FP16)
FUSED(an_activated_branch_stays_apart, BY(0, "gemm"), .model = activated_branches, RANGE(1, 1, 1),
      FP16)
FUSED(two_matmuls_are_one_sum, BY(1, "gemm"), .model = two_matmuls, RANGE(0, 5, 20), FP16)

/* ---- Any sizes, in any tiling ---- */

/* Those with wgmma or a split apply only on 9.0. */
static void append_tiling(nb_label *spec, uint64_t *random) {
    static const int shapes[][5] = {{16, 32, 1, 1},    {16, 128, 1, 4},    {32, 64, 2, 2},
                                    {64, 32, 4, 1},    {64, 64, 4, 2},     {128, 64, 4, 2},
                                    {64, 96, 4, 1, 1}, {64, 128, 4, 2, 1}, {128, 96, 8, 1, 1},
                                    {256, 64, 8, 1, 1}};
    bool is_hopper = compute_capability() == 90;
    const int *shape = shapes[random_int(random, 0, is_hopper ? 9 : 5)];
    int stages = random_int(random, 1, 3), split = 1 << random_int(random, 0, is_hopper ? 2 : 0);
    nb_label_append(spec, "gemm rows=%d columns=%d down=%d across=%d stages=%d split=%d wgmma=%d",
                    shape[0], shape[1], shape[2], shape[3], stages, split, shape[4]);
}

static forced random_tilings(uint64_t *random, bool are_pairs) {
    forced wish = BY(1, NULL);
    for (int i = 0; i + 1 < SPEC_LIMIT; i++) {
        nb_label *spec = test_memory(sizeof *spec);
        append_tiling(spec, random);
        if (are_pairs) {
            nb_label_append(spec, " then ");
            append_tiling(spec, random);
        }
        wish.specs[i] = spec->text;
    }
    wish.specs[SPEC_LIMIT - 1] = "gemm";
    return wish;
}

static void check_random_norm(uint64_t seed) {
    uint64_t random = seed;
    bool is_bfloat = random_int(&random, 0, 3) == 0;
    sizes p = {is_bfloat ? NB_BFLOAT16 : NB_FLOAT16, .depth = random_int(&random, 8, 260)};
    p.width = (int64_t)8 * random_int(&random, 3, 33);
    p.maps = random_int(&random, 9, 140);
    p.norm = (int)(seed / 3 + seed + 1) % 3;
    p.residual = seed % 3;
    int usual = random_int(&random, 17, 70);
    conform_fused((subject){normalized, &p, is_bfloat ? NB_PRECISION_BF16 : NB_PRECISION_FP16,
                            RANGE(0, usual, usual + 1)},
                  random_tilings(&random, true));
}

static void check_random_shortcut(uint64_t seed) {
    static const nb_type types[] = {NB_FLOAT16, NB_BFLOAT16, NB_FLOAT32};
    static const nb_precision precisions[] = {NB_PRECISION_FP16, NB_PRECISION_BF16,
                                              NB_PRECISION_TF32};
    uint64_t random = seed;
    int type = seed % 2 ? random_int(&random, 0, 2) : 0;
    sizes p = {types[type], .depth = (int64_t)8 * random_int(&random, 2, 10)};
    p.width = (int64_t)8 * random_int(&random, 2, 18);
    p.maps = (int64_t)8 * random_int(&random, 2, 9);
    p.window = seed % 3 ? 1 : 3;
    p.stride = 2 - (seed % 4 == 2);
    p.shortcut_is_last = random_int(&random, 0, 1);
    conform_fused((subject){block_end, &p, precisions[type], RANGES(0, 2, 2, 1, 5, 6)},
                  random_tilings(&random, false));
}

static void random_norms_between_products_are_right(void **state) {
    (void)state;
    for_each_seed(3, check_random_norm);
}

static void random_shortcuts_are_right(void **state) {
    (void)state;
    for_each_seed(2, check_random_shortcut);
}

GROUP(gemm_chains, TEST(gains_of_zero_leave_the_bias), TEST(a_norm_follows_a_convolution),
      TEST(a_shortcut_has_one_axis), TEST(a_transposed_term_stays_apart),
      TEST(a_large_mean_costs_no_accuracy), TEST(what_is_no_norm_stays_apart),
      TEST(a_norm_of_float32_stays_apart), TEST(an_activated_branch_stays_apart),
      TEST(two_matmuls_are_one_sum), TEST(random_norms_between_products_are_right),
      TEST(random_shortcuts_are_right));
