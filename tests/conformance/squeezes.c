/* The family squeeze, and an excitation's mean in two stages. From 1,024 pixels on, a mean of 32
 * channels has those. */
#include "conformance/fusing.h"
#include "support/random.h"

typedef struct squeeze_sizes {
    nb_type type; /* of the input and the outputs in memory */
    int64_t channels;
    int64_t window, stride; /* of the depthwise convolution; 0 for none */
    int64_t hidden;         /* 0 for no excitation, so that only the mean reads the image */
} squeeze_sizes;

#define MODEL(function, ...)                                                                       \
    .model = function, .parameter = (const squeeze_sizes[]) {                                      \
        { .type = __VA_ARGS__ }                                                                    \
    }

/* One chain, in a plan of so many steps. */
#define IN_STEPS(number, ...) ((forced){1, .steps = (number), .specs = {__VA_ARGS__}})
#define ONLY(...) .min = {{__VA_ARGS__}}, .opt = {{__VA_ARGS__}}, .max = {{__VA_ARGS__}}

static void squeeze_after(tensor *y, const squeeze_sizes *p) {
    if (p->window) {
        y = convolve(y, p->channels, NB_DIMS(p->window, p->window), true,
                     (nb_convolution_options){.stride = NB_DIMS(p->stride, p->stride),
                                              .padding = NB_DIMS(p->window / 2, p->window / 2),
                                              .groups = p->channels});
        y = activation(y, p->stride == 1 ? NB_ACTIVATION_RELU : NB_ACTIVATION_SILU, NULL);
    }
    tensor *gate = reduce(y, NB_REDUCTION_MEAN, NB_DIMS(2, 3), true);
    if (p->hidden)
        gate = pointwise(activation(pointwise(gate, p->hidden), NB_ACTIVATION_SILU, NULL),
                         p->channels);
    expect_image_in(p->type, p->window && p->hidden ? multiply(y, gate) : gate);
}

/* The values have a mean far from 0, so that a pixel too few or too many shows. */
static void squeezed(const void *parameter) {
    const squeeze_sizes *p = parameter;
    tensor *x = input_between(NB_FLOAT32, NB_DIMS(N0, p->channels, N1, N2), 0, 4);
    store_as(p->type, NB_LAYOUT_CHANNELS_LAST);
    squeeze_after(x, p);
}

static void spoilt(const void *parameter) {
    const squeeze_sizes *p = parameter;
    squeeze_after(spoilt_image(NB_DIMS(2, p->channels, 5, 5)), p);
}

FUSED(a_squeeze_and_excitation_in_fp16,
      IN_STEPS(2, "squeeze lanes=4 patch_rows=2 patch_columns=2 team=5 ways=3 passes=2 threads=64"),
      MODEL(squeezed, NB_FLOAT16, 40, 3, 1, 6), .min = {{0, 1, 1}}, .opt = {{2, 7, 6}},
      .max = {{3, 9, 7}}, FP16)
FUSED(a_squeeze_in_two_stages_is_strict_in_fp32, IN_STEPS(2, "squeeze"),
      MODEL(squeezed, NB_FLOAT32, 32, 3, 1, 8), .min = {{1, 3, 2}}, .opt = {{1, 33, 33}},
      .max = {{2, 33, 34}})
FUSED(a_squeeze_alone_stores_only_its_mean_in_bf16,
      IN_STEPS(1, "squeeze lanes=2 patch_rows=3 patch_columns=1 team=3 ways=4 passes=1"),
      MODEL(squeezed, NB_BFLOAT16, 18, 5, 2), .min = {{1, 1, 1}}, .opt = {{2, 9, 8}},
      .max = {{2, 11, 9}}, BF16)
FUSED(a_squeeze_keeps_nans_and_infinities_to_their_channels, IN_STEPS(1, "squeeze"),
      MODEL(spoilt, NB_FLOAT16, 16, 3, 1), FP16)

FUSED(an_excitation_takes_both_stages_of_one_image, IN_STEPS(1, "excitation"),
      MODEL(squeezed, NB_FLOAT16, 32, .hidden = 8), .min = {{1, 2, 3}}, .opt = {{1, 33, 33}},
      .max = {{1, 34, 33}}, FP16)
FUSED(an_excitation_takes_both_stages_of_even_runs, IN_STEPS(1, "excitation"),
      MODEL(squeezed, NB_FLOAT16, 32, .hidden = 8), ONLY(2, 32, 32), FP16)
FUSED(an_excitation_takes_the_second_stage_of_a_large_image, IN_STEPS(2, "excitation"),
      MODEL(squeezed, NB_FLOAT16, 96, .hidden = 4), ONLY(1, 33, 33), FP16)

/* ---- Any sizes, in any tiling ---- */

static const char *random_spec(uint64_t *random) {
    nb_label *spec = test_memory(sizeof *spec);
    int lanes = 1 << random_int(random, 0, 3), team = random_int(random, 1, 12);
    int down = random_int(random, 1, 3), across = random_int(random, 1, 2);
    int ways = random_int(random, 1, 9), passes = random_int(random, 1, 3);
    nb_label_append(
        spec,
        "squeeze lanes=%d patch_rows=%d patch_columns=%d team=%d ways=%d passes=%d threads=%d",
        lanes, down, across, team, ways, passes, 32 * random_int(random, 2, 6));
    return spec->text;
}

static void check_random_squeeze(uint64_t seed) {
    static const nb_type types[] = {NB_FLOAT16, NB_BFLOAT16, NB_FLOAT32};
    static const nb_precision precisions[] = {NB_PRECISION_FP16, NB_PRECISION_BF16,
                                              NB_PRECISION_FP32};
    uint64_t random = seed;
    int type = random_int(&random, 0, 2), rows = random_int(&random, 3, 12);
    int columns = random_int(&random, 3, 12);
    squeeze_sizes sizes = {.type = types[type],
                           .channels = (int64_t)8 * random_int(&random, 1, 12)};
    sizes.window = 2 * random_int(&random, 2, 3) - 1;
    sizes.stride = random_int(&random, 1, 2);
    sizes.hidden = random_int(&random, 0, 3) ? random_int(&random, 5, 20) : 0;
    forced wish = {1, .steps = sizes.hidden ? 2 : 1, .specs = {[SPEC_LIMIT - 1] = "squeeze"}};
    for (int i = 0; i < SPEC_LIMIT - 1; i++)
        wish.specs[i] = random_spec(&random);
    conform_fused((subject){squeezed, &sizes, precisions[type], .min = {{1, 1, 1}},
                            .opt = {{2, rows, columns}}, .max = {{3, rows + 1, columns}}},
                  wish);
}

static void random_squeezes_are_right(void **state) {
    (void)state;
    for_each_seed(2, check_random_squeeze);
}

GROUP(squeezes, TEST(a_squeeze_and_excitation_in_fp16),
      TEST(a_squeeze_in_two_stages_is_strict_in_fp32),
      TEST(a_squeeze_alone_stores_only_its_mean_in_bf16),
      TEST(a_squeeze_keeps_nans_and_infinities_to_their_channels),
      TEST(an_excitation_takes_both_stages_of_one_image),
      TEST(an_excitation_takes_both_stages_of_even_runs),
      TEST(an_excitation_takes_the_second_stage_of_a_large_image), TEST(random_squeezes_are_right));
