/* The family bottleneck. A split needs clusters, so a spec with one has another after it. */
#include "conformance/fusing.h"
#include "support/random.h"

typedef struct block_sizes {
    nb_type type; /* of the input and the output in memory */
    int64_t channels, wide, maps;
    int64_t window, stride, dilation;
    bool pads_after; /* one zero more after the image than before it, as TensorFlow does */
    bool shows_middle;
} block_sizes;

#define MODEL(function, ...)                                                                       \
    .model = function, .parameter = (const block_sizes[]) {                                        \
        { .type = __VA_ARGS__ }                                                                    \
    }

/* A range for the batch, and the least, usual and most for both the height and the width. */
#define IMAGES(low0, usual0, high0, low, usual, high)                                              \
    .min = {{low0, low, low}}, .opt = {{usual0, usual, (usual)-1}}, .max = {{high0, high, high}}

static tensor *depthwise(tensor *x, const block_sizes *p) {
    int64_t after = p->window / 2 * p->dilation, before = after - p->pads_after;
    return convolve(x, p->wide, NB_DIMS(p->window, p->window), true,
                    (nb_convolution_options){.stride = NB_DIMS(p->stride, p->stride),
                                             .padding = NB_DIMS(before, before),
                                             .post_padding = NB_DIMS(after, after),
                                             .dilation = NB_DIMS(p->dilation, p->dilation),
                                             .groups = p->wide});
}

/* The expansion of a pixel of zeros is its bias, so padding the input instead would show. */
static void block_after(tensor *x, const block_sizes *p) {
    nb_activation kind = p->stride == 1 ? NB_ACTIVATION_CLIP : NB_ACTIVATION_SILU;
    tensor *wide = activation(pointwise(x, p->wide), kind, NULL);
    tensor *y = pointwise(activation(depthwise(wide, p), kind, NULL), p->maps);
    expect_image_in(p->type,
                    p->maps == p->channels && p->stride == 1 && !p->pads_after ? add(y, x) : y);
    if (p->shows_middle)
        expect_image_in(p->type, wide);
}

static void block(const void *parameter) {
    const block_sizes *p = parameter;
    block_after(image_in(p->type, NB_DIMS(N0, p->channels, N1, N2)), p);
}

#define TILING(rest) "bottleneck " rest " split=1"
#define SPLIT(split, rest) "bottleneck " rest " split=" #split, TILING(rest)

FUSED(a_bottleneck_with_a_residual_in_fp16,
      BY(1, TILING("threads=64 rows=4 columns=3 patch_rows=2 patch_columns=1 groups=1 stages=2")),
      MODEL(block, NB_FLOAT16, 24, 136, 24, 3, 1, 1), IMAGES(0, 1, 2, 1, 6, 7), FP16)
FUSED(a_bottleneck_with_a_stride_across_a_cluster_in_bf16,
      BY(1,
         SPLIT(3, "threads=128 rows=3 columns=4 patch_rows=3 patch_columns=2 groups=2 stages=1")),
      MODEL(block, NB_BFLOAT16, 16, 200, 42, 5, 2, 1, true), IMAGES(1, 1, 2, 2, 8, 9), BF16)
FUSED(a_bottleneck_that_is_dilated_in_tf32,
      BY(1, SPLIT(2, "threads=96 rows=6 columns=6 patch_rows=1 patch_columns=2 groups=1 stages=4")),
      MODEL(block, NB_FLOAT32, 12, 72, 19, 3, 1, 2), IMAGES(1, 1, 1, 3, 7, 7), TF32)
FUSED(a_bottleneck_whose_expansion_is_an_output_stays_apart, BY(0, "bottleneck"),
      MODEL(block, NB_FLOAT16, 8, 16, 8, 3, 1, 1, .shows_middle = true), IMAGES(1, 1, 1, 3, 4, 4),
      FP16)
FUSED(a_bottleneck_in_fp32_stays_apart, BY(0, "bottleneck"),
      MODEL(block, NB_FLOAT32, 8, 16, 8, 3, 1, 1), IMAGES(1, 1, 1, 3, 4, 4))

/* The clamp makes an infinity finite, so the NaNs that absent channels get from it must not pass.
 */
static void spoilt_block(const void *parameter) {
    const block_sizes *p = parameter;
    block_after(spoilt_image(NB_DIMS(1, p->channels, 7, 7)), p);
}

FUSED(a_bottleneck_keeps_nans_and_infinities_to_their_windows, BY(1, "bottleneck"),
      MODEL(spoilt_block, NB_FLOAT16, 8, 40, 16, 3, 1, 1), FP16)

/* Each epilogue loads something for every element, and the last has two results. */
static void block_with_epilogues(const void *parameter) {
    const block_sizes *p = parameter;
    tensor *x = image_in(p->type, NB_DIMS(N0, p->channels, N1, N2));
    tensor *shift = image_in(p->type, NB_DIMS(N0, p->wide, N1, N2));
    tensor *y = parametric_relu(add(pointwise(x, p->wide), shift), gains(p->wide));
    y = multiply(activation(depthwise(y, p), NB_ACTIVATION_HARD_SWISH, NULL), shift);
    y = add(pointwise(y, p->maps), x);
    expect_image_in(p->type, y);
    expect(activation(y, NB_ACTIVATION_SIGMOID, NULL));
}

FUSED(a_bottleneck_has_any_epilogues,
      BY(1, SPLIT(2, "threads=32 rows=2 columns=4 patch_rows=2 patch_columns=2 groups=1 stages=1")),
      MODEL(block_with_epilogues, NB_FLOAT16, 16, 48, 16, 3, 1, 1), IMAGES(1, 2, 2, 1, 4, 5), FP16)

/* The two axes differ in everything, and the padding is wider than the window. */
static void lopsided_block(const void *unused) {
    (void)unused;
    tensor *wide = relu(pointwise(image_in(NB_FLOAT16, NB_DIMS(N0, 8, N1, N2)), 40));
    wide = convolve(wide, 40, NB_DIMS(2, 3), true,
                    (nb_convolution_options){.stride = NB_DIMS(1, 2),
                                             .padding = NB_DIMS(4, 0),
                                             .post_padding = NB_DIMS(3, 5),
                                             .dilation = NB_DIMS(2, 1),
                                             .groups = 40});
    expect_image_in(NB_FLOAT16, pointwise(relu(wide), 12));
}

FUSED(a_bottleneck_has_a_lopsided_window,
      BY(1, TILING("threads=64 rows=2 columns=2 patch_rows=2 patch_columns=1 groups=1 stages=1")),
      .model = lopsided_block, IMAGES(1, 2, 2, 1, 4, 5), FP16)

/* ---- Any sizes, in any tiling ---- */

static const char *random_spec(uint64_t *random) {
    nb_label *spec = test_memory(sizeof *spec);
    int groups = random_int(random, 1, 3), threads = 32 * groups * random_int(random, 1, 3);
    int down = random_int(random, 1, 4), across = random_int(random, 1, 4);
    int rows = down * random_int(random, 1, 3), columns = across * random_int(random, 1, 3);
    int stages = random_int(random, 1, 3), split = random_int(random, 1, 4);
    nb_label_append(spec,
                    "bottleneck threads=%d rows=%d columns=%d patch_rows=%d patch_columns=%d "
                    "groups=%d stages=%d split=%d",
                    threads, rows, columns, down, across, groups, stages, split);
    return spec->text;
}

static void check_random_bottleneck(uint64_t seed) {
    static const nb_type types[] = {NB_FLOAT16, NB_BFLOAT16, NB_FLOAT32};
    static const nb_precision precisions[] = {NB_PRECISION_FP16, NB_PRECISION_BF16,
                                              NB_PRECISION_TF32};
    uint64_t random = seed;
    int type = random_int(&random, 0, 2), side = random_int(&random, 4, 10);
    block_sizes sizes = {.type = types[type], .channels = (int64_t)8 * random_int(&random, 1, 7)};
    sizes.wide = (int64_t)8 * random_int(&random, 2, 30);
    sizes.maps = random_int(&random, 0, 2) ? random_int(&random, 5, 70) : sizes.channels;
    sizes.window = 2 * random_int(&random, 2, 3) - 1;
    sizes.stride = random_int(&random, 1, 2);
    sizes.dilation = random_int(&random, 0, 5) ? 1 : 2;
    sizes.pads_after = !random_int(&random, 0, 3);
    forced wish = {1, 1, .specs = {[SPEC_LIMIT - 1] = "bottleneck"}};
    for (int i = 0; i < SPEC_LIMIT - 1; i++)
        wish.specs[i] = random_spec(&random);
    conform_fused((subject){block, &sizes, precisions[type], IMAGES(1, 1, 2, 2, side, side + 1)},
                  wish);
}

static void random_bottlenecks_are_right(void **state) {
    (void)state;
    for_each_seed(2, check_random_bottleneck);
}

GROUP(bottlenecks, TEST(a_bottleneck_with_a_residual_in_fp16),
      TEST(a_bottleneck_with_a_stride_across_a_cluster_in_bf16),
      TEST(a_bottleneck_that_is_dilated_in_tf32),
      TEST(a_bottleneck_whose_expansion_is_an_output_stays_apart),
      TEST(a_bottleneck_in_fp32_stays_apart),
      TEST(a_bottleneck_keeps_nans_and_infinities_to_their_windows),
      TEST(a_bottleneck_has_any_epilogues), TEST(a_bottleneck_has_a_lopsided_window),
      TEST(random_bottlenecks_are_right));
