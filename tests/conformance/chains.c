/* The families fused_gemm and excitation. */
#include "conformance/fusing.h"
#include "support/random.h"

/* Both an excitation and, on tensor cores, a gate with its product; or only the first. */
#define EXCITED(...) ((forced){2, 1, .specs = {__VA_ARGS__}})
#define ONLY_EXCITED(...) ((forced){1, .specs = {__VA_ARGS__}})
#define MODEL(function, ...)                                                                       \
    .model = function, .parameter = (const layer_sizes[]) {                                        \
        { .type = __VA_ARGS__ }                                                                    \
    }

typedef struct layer_sizes {
    nb_type type; /* of the input and the outputs in memory, which spares the steps that copy */
    int64_t channels, maps;
    int64_t window, stride; /* or, for a squeeze-and-excitation, `window` hidden values */
    bool shows_middle;      /* what passes between the fused steps is an output too */
    bool joins_rows;
} layer_sizes;

static tensor *image(const layer_sizes *p, int64_t columns) {
    return image_in(p->type, NB_DIMS(N0, p->channels, N1, columns));
}

/* ---- A depthwise convolution and the 1x1 after it ---- */

static void separable(const void *parameter) {
    const layer_sizes *p = parameter;
    tensor *x = image(p, 5);
    tensor *y = convolve(x, p->channels, NB_DIMS(p->window, p->window), p->stride == 1,
                         (nb_convolution_options){.stride = NB_DIMS(p->stride, p->stride),
                                                  .padding = NB_DIMS(p->window / 2, p->window / 2),
                                                  .groups = p->channels});
    y = activation(y, p->stride == 1 ? NB_ACTIVATION_CLIP : NB_ACTIVATION_SILU, NULL);
    tensor *z = pointwise(y, p->maps);
    expect_image_in(p->type, p->maps == p->channels ? add(z, x) : z);
}

FUSED(separable_with_a_residual_in_fp16,
      BY(1, "fused_gemm threads=64 passes=2 columns=16 lanes=4 patch_rows=2 patch_columns=2"),
      MODEL(separable, NB_FLOAT16, 40, 40, 3, 1), RANGES(1, 2, 3, 1, 7, 9), FP16)
FUSED(separable_with_a_stride_in_tf32,
      BY(1, "fused_gemm threads=128 passes=1 columns=32 lanes=2 patch_rows=1 patch_columns=1"),
      MODEL(separable, NB_FLOAT32, 36, 19, 5, 2), RANGES(1, 1, 2, 3, 6, 7), TF32)
FUSED(separable_in_tall_patches_in_bf16,
      BY(1, "fused_gemm threads=96 passes=1 columns=48 lanes=8 patch_rows=3 patch_columns=1"),
      MODEL(separable, NB_BFLOAT16, 72, 42, 3, 2), RANGES(2, 2, 2, 11, 11, 11), BF16)

/* ---- Squeeze-and-excitation ---- */

static void gated(const void *parameter) {
    const layer_sizes *p = parameter;
    tensor *x = image(p, 5);
    tensor *means = reduce(x, NB_REDUCTION_MEAN, NB_DIMS(2, 3), true);
    tensor *gate = activation(pointwise(means, p->window), NB_ACTIVATION_SILU, NULL);
    gate = activation(pointwise(gate, p->channels), NB_ACTIVATION_SIGMOID, NULL);
    expect_image_in(p->type, pointwise(multiply(x, gate), p->maps));
    if (p->shows_middle)
        expect_image_in(p->type, means);
}

FUSED(excitation_and_gate_in_fp16,
      EXCITED("excitation threads=64", "fused_gemm threads=64 passes=2 columns=32"),
      MODEL(gated, NB_FLOAT16, 72, 24, 6), RANGES(1, 2, 3, 1, 3, 9), FP16)
FUSED(excitation_of_one_image_in_tf32,
      EXCITED("excitation threads=160", "fused_gemm threads=32 passes=4 columns=16"),
      MODEL(gated, NB_FLOAT32, 148, 10, 7), RANGES(1, 1, 1, 3, 3, 3), TF32)
FUSED(excitation_is_strict_in_fp32,
      ONLY_EXCITED("excitation threads=32", "fused_gemm threads=64 passes=1 columns=16"),
      MODEL(gated, NB_FLOAT32, 20, 8, 8), RANGES(1, 2, 3, 2, 2, 2))
FUSED(excitation_leaves_out_means_that_others_read, ONLY_EXCITED("excitation threads=32"),
      MODEL(gated, NB_BFLOAT16, 40, 8, 16, .shows_middle = true), RANGES(1, 2, 3, 2, 2, 2), BF16)

/* ---- A norm and the product after it ---- */

static tensor *rows(const layer_sizes *p) {
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, N1, p->channels));
    store_as(p->type, NB_LAYOUT_LINEAR);
    return x;
}

/* As in BERT, the norm's result is also the residual of a later step. */
static void normalized_first(const void *parameter) {
    const layer_sizes *p = parameter;
    tensor *x = layer_normalization(rows(p), 2);
    tensor *y = activation(dense(x, p->maps, true), NB_ACTIVATION_GELU, NULL);
    expect(add(dense(y, p->channels, true), x));
}

static void normalized_branch(const void *parameter) {
    const layer_sizes *p = parameter;
    tensor *x = rows(p), *y = rms_normalization(x);
    expect(add(dense(y, p->maps, false), x));
    if (p->shows_middle)
        expect(y);
}

static void normalized_twice_over(const void *parameter) {
    const layer_sizes *p = parameter;
    tensor *x = layer_normalization(rows(p), 2);
    expect(add(dense(x, p->channels, true), x));
}

static void probabilities(const void *parameter) {
    const layer_sizes *p = parameter;
    expect(dense(softmax(rows(p), 2), p->maps, true));
}

/* As in ViT, the norm also stores the sum before it, which may have a first row of its own. */
static void normalized_sum(const void *parameter) {
    const layer_sizes *p = parameter;
    tensor *first = input(NB_FLOAT32, NB_DIMS(N0, 1, p->channels));
    tensor *x = p->joins_rows ? join(first, rows(p), 1) : add(first, rows(p));
    x = add(x, weights(NB_FLOAT32, NB_DIMS(p->channels), -1, 1));
    tensor *y = relu(dense(layer_normalization(x, 2), p->maps, true));
    expect(add(dense(y, p->channels, true), x));
}

/* The first row is a constant, which only its guard keeps from the others. */
static void normalized_after_a_token(const void *parameter) {
    const layer_sizes *p = parameter;
    tensor *token = weights(NB_FLOAT32, NB_DIMS(1, 1, p->channels), -1, 1);
    tensor *x = add(join(token, rows(p), 1), weights(NB_FLOAT32, NB_DIMS(p->channels), -1, 1));
    expect(add(dense(relu(dense(layer_normalization(x, 2), p->maps, true)), p->channels, true), x));
}

static void flagged_rows(const void *parameter) {
    const layer_sizes *p = parameter;
    tensor *x = rows(p), *y = multiply(x, weights(NB_FLOAT32, NB_DIMS(p->channels), 1, 2));
    expect(elementwise(y, scalar(NB_FLOAT32, 0), NB_ELEMENTWISE_LESS));
    expect(dense(y, p->maps, true));
}

FUSED(a_norm_of_rows_after_a_constant_one, BY(1, "fused_gemm threads=64 passes=1 columns=16"),
      MODEL(normalized_after_a_token, NB_FLOAT16, 40, 36), RANGES(1, 1, 1, 0, 5, 6), FP16)
FUSED(rows_that_also_store_flags, BY(1, "fused_gemm threads=64 passes=1 columns=16"),
      MODEL(flagged_rows, NB_FLOAT16, 40, 36), RANGES(1, 2, 3, 1, 5, 6), FP16)
FUSED(a_norm_that_also_stores_its_sum_in_fp16, BY(1, "fused_gemm threads=128 passes=2 columns=16"),
      MODEL(normalized_sum, NB_FLOAT16, 264, 40), RANGES(1, 2, 2, 1, 7, 13), FP16)
FUSED(a_norm_that_also_stores_joined_rows_in_tf32,
      BY(1, "fused_gemm threads=64 passes=1 columns=16"),
      MODEL(normalized_sum, NB_FLOAT32, 20, 36, .joins_rows = true), RANGES(1, 2, 3, 0, 5, 6), TF32)
FUSED(a_norm_that_a_later_step_reads_in_fp16, BY(1, "fused_gemm threads=128 passes=2 columns=32"),
      MODEL(normalized_first, NB_FLOAT16, 264, 72), RANGES(1, 2, 2, 1, 7, 13), FP16)
FUSED(a_norm_that_is_an_output_in_tf32, BY(1, "fused_gemm threads=64 passes=1 columns=16"),
      MODEL(normalized_branch, NB_FLOAT32, 20, 20, .shows_middle = true), RANGES(1, 2, 3, 1, 5, 6),
      TF32)
FUSED(a_norm_of_wide_values_in_bf16, BY(1, "fused_gemm threads=256 passes=4 columns=48"),
      MODEL(normalized_branch, NB_FLOAT32, 48, 48), RANGES(1, 1, 1, 1, 150, 150), BF16)
FUSED(a_softmax_of_one_row_in_fp16, BY(1, "fused_gemm threads=32 passes=1 columns=16"),
      MODEL(probabilities, NB_FLOAT16, 24, 5), RANGES(1, 1, 1, 1, 1, 1), FP16)
FUSED(a_norm_that_is_the_residual_too_stays_apart,
      BY(0, "fused_gemm threads=64 passes=1 columns=16"),
      MODEL(normalized_twice_over, NB_FLOAT16, 32), RANGES(1, 1, 1, 3, 3, 3), FP16)

/* ---- Epilogues within a chain, and at its end ---- */

static void separable_with_epilogues(const void *parameter) {
    const layer_sizes *p = parameter;
    tensor *both = input(NB_FLOAT32, NB_DIMS(N0, 2 * p->channels, N1, 5));
    store_as(p->type, NB_LAYOUT_CHANNELS_LAST);
    tensor *x = slice(both, 1, p->channels, 2 * p->channels, 1);
    tensor *y = convolve(x, p->channels, NB_DIMS(3, 3), true,
                         (nb_convolution_options){.padding = NB_DIMS(1, 1), .groups = p->channels});
    y = multiply(parametric_relu(y, gains(p->channels)), slice(both, 1, 0, p->channels, 1));
    expect(add(activation(pointwise(y, p->channels), NB_ACTIVATION_MISH, NULL), x));
    store_as(p->type, NB_LAYOUT_LINEAR);
}

static void excitation_with_epilogues(const void *parameter) {
    const layer_sizes *p = parameter;
    tensor *means = reduce(image(p, 5), NB_REDUCTION_MEAN, NB_DIMS(2, 3), true);
    tensor *shift = input(NB_FLOAT32, NB_DIMS(N0, p->window, 1, 1));
    store_as(p->type, NB_LAYOUT_LINEAR);
    tensor *hidden = parametric_relu(add(pointwise(means, p->window), shift), gains(p->window));
    tensor *gate = activation(pointwise(hidden, p->maps), NB_ACTIVATION_HARD_SIGMOID, NULL);
    expect_image_in(p->type, multiply(gate, gains(p->maps)));
}

FUSED(separable_from_a_slice_with_a_gate_and_a_planar_result,
      BY(1, "fused_gemm threads=64 passes=2 columns=16 lanes=4 patch_rows=2 patch_columns=2"),
      MODEL(separable_with_epilogues, NB_FLOAT16, 24), RANGES(1, 2, 3, 1, 7, 9), FP16)
FUSED(excitation_with_a_shift_and_gains, ONLY_EXCITED("excitation threads=64"),
      MODEL(excitation_with_epilogues, NB_FLOAT16, 40, 37, 7), RANGES(1, 2, 3, 1, 3, 4), FP16)

/* ---- Any sizes, in any tiling ---- */

static const char *random_spec(uint64_t *random, bool excites) {
    nb_label *spec = test_memory(sizeof *spec);
    int threads = 32 * random_int(random, 1, 16), passes = random_int(random, 1, 4);
    int columns = 16 * random_int(random, 1, 5), lanes = 1 << random_int(random, 0, 3);
    int down = random_int(random, 1, 3), across = random_int(random, 1, 2);
    nb_label_append(
        spec, "%s threads=%d passes=%d columns=%d lanes=%d patch_rows=%d patch_columns=%d",
        excites ? "excitation" : "fused_gemm", threads, passes, columns, lanes, down, across);
    return spec->text;
}

static void check_random_chain(uint64_t seed) {
    static const model models[] = {separable, gated, normalized_first};
    static const nb_type types[] = {NB_FLOAT16, NB_BFLOAT16, NB_FLOAT32};
    static const nb_precision precisions[] = {NB_PRECISION_FP16, NB_PRECISION_BF16,
                                              NB_PRECISION_TF32};
    uint64_t random = seed;
    int type = random_int(&random, 0, 2), rows = random_int(&random, 2, 9);
    layer_sizes sizes = {.type = types[type], .channels = (int64_t)8 * random_int(&random, 1, 36)};
    sizes.maps = random_int(&random, 5, 100);
    sizes.window = 2 * random_int(&random, 2, 3) - 1;
    sizes.stride = sizes.maps == sizes.channels ? 1 : random_int(&random, 1, 2);
    subject s = {models[seed % 3], &sizes, precisions[type], RANGES(1, 2, 3, 1, rows, rows + 1)};
    forced wish = {.count = s.model == gated ? 2 : 1, .on_tensor_cores = 1};
    for (int i = 0; i < SPEC_LIMIT; i++)
        wish.specs[i] = random_spec(&random, s.model == gated && i % 8 == 0);
    conform_fused(s, wish);
}

static void random_sizes_and_tilings_are_right(void **state) {
    (void)state;
    for_each_seed(3, check_random_chain);
}

GROUP(chains, TEST(separable_from_a_slice_with_a_gate_and_a_planar_result),
      TEST(excitation_with_a_shift_and_gains), TEST(random_sizes_and_tilings_are_right),
      TEST(separable_with_a_residual_in_fp16), TEST(separable_with_a_stride_in_tf32),
      TEST(separable_in_tall_patches_in_bf16), TEST(excitation_and_gate_in_fp16),
      TEST(excitation_of_one_image_in_tf32), TEST(excitation_is_strict_in_fp32),
      TEST(excitation_leaves_out_means_that_others_read),
      TEST(a_norm_that_also_stores_its_sum_in_fp16),
      TEST(a_norm_that_also_stores_joined_rows_in_tf32),
      TEST(a_norm_that_a_later_step_reads_in_fp16), TEST(a_norm_that_is_an_output_in_tf32),
      TEST(a_norm_of_wide_values_in_bf16), TEST(a_softmax_of_one_row_in_fp16),
      TEST(a_norm_that_is_the_residual_too_stays_apart), TEST(a_norm_of_rows_after_a_constant_one),
      TEST(rows_that_also_store_flags));
