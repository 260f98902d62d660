/* Transposed convolutions, small groups and long windows. On a GPU these run as `gemm` on each set
 * of phases, or as `direct`. */
#include "conformance/suite.h"
#include "support/description.h"
#include "support/random.h"
#include <math.h>

enum { SPATIAL = 3 };

typedef enum { PLAIN, RESIDUAL, JOINED } ending;

typedef struct window_case {
    bool is_transposed;
    nb_type type;                   /* of inputs and outputs in memory */
    int64_t groups, channels, maps; /* the last two of one group */
    nb_dims window;
    int64_t stride[SPATIAL], dilation[SPATIAL]; /* 0 is 1 */
    int64_t before[SPATIAL], after[SPATIAL], extra[SPATIAL];
    ending ending;
    bool writes_planar, has_weights_input;
    int64_t margin; /* x is a slice, with this many channels around it */
} window_case;

static nb_dims along_axes(const window_case *c, const int64_t *values, int64_t least) {
    nb_dims dims = {c->window.rank, {0}};
    for (int axis = 0; axis < dims.rank; axis++)
        dims.d[axis] = values[axis] > least ? values[axis] : least;
    return dims;
}

static nb_dims with_channels(int64_t first, int64_t second, nb_dims spatial) {
    nb_dims dims = {spatial.rank + 2, {first, second}};
    memcpy(dims.d + 2, spatial.d, (size_t)spatial.rank * sizeof *dims.d);
    return dims;
}

/* The last two axes are dynamic. The first image has an infinity and a NaN, in different groups if
 * there are such, and they must reach no output that the definition spares. */
static tensor *image(const window_case *c) {
    const nb_dims spatial[] = {NB_DIMS(N2), NB_DIMS(N1, N2), NB_DIMS(3, N1, N2)};
    int64_t channels = c->groups * c->channels, all = channels + 2 * c->margin;
    tensor *x = input(NB_FLOAT32, with_channels(N0, all, spatial[c->window.rank - 1]));
    store_as(c->type, NB_LAYOUT_CHANNELS_LAST);
    if (x->count) {
        int64_t area = x->count / x->dims.d[0] / all;
        x->values[c->margin * area] = NAN;
        x->values[(c->margin + channels) * area - 1] = -INFINITY;
    }
    return c->margin ? slice(x, 1, c->margin, c->margin + channels, 1) : x;
}

static tensor *product(const window_case *c, tensor *x) {
    double bound = sqrt(3 / (double)(c->channels * nb_dims_volume(c->window)));
    nb_dims dims = c->is_transposed ? with_channels(c->groups * c->channels, c->maps, c->window)
                                    : with_channels(c->groups * c->maps, c->channels, c->window);
    tensor *kernel = c->has_weights_input ? input_between(NB_FLOAT32, dims, -bound, bound)
                                          : weights(NB_FLOAT32, dims, -bound, bound);
    tensor *bias = weights(NB_FLOAT32, NB_DIMS(c->groups * c->maps), -0.5, 0.5);
    if (c->is_transposed)
        return deconvolution(
            x, kernel, bias,
            (nb_deconvolution_options){.stride = along_axes(c, c->stride, 1),
                                       .padding = along_axes(c, c->before, 0),
                                       .post_padding = along_axes(c, c->after, 0),
                                       .dilation = along_axes(c, c->dilation, 1),
                                       .output_padding = along_axes(c, c->extra, 0),
                                       .groups = c->groups});
    return convolution(x, kernel, bias,
                       (nb_convolution_options){.stride = along_axes(c, c->stride, 1),
                                                .padding = along_axes(c, c->before, 0),
                                                .post_padding = along_axes(c, c->after, 0),
                                                .dilation = along_axes(c, c->dilation, 1),
                                                .groups = c->groups});
}

static void layer(const void *parameter) {
    const window_case *c = parameter;
    nb_layout layout = c->writes_planar ? NB_LAYOUT_LINEAR : NB_LAYOUT_CHANNELS_LAST;
    tensor *x = image(c), *y = product(c, x);
    if (c->ending == RESIDUAL)
        y = add(y, product(c, x));
    y = relu(y);
    if (c->ending == JOINED)
        y = join(cast(y, c->type), cast(relu(product(c, x)), c->type), 1);
    expect(y);
    store_as(c->type, layout);
}

/* ---- Checking ---- */

static subject subject_of(const window_case *c, int64_t rows, int64_t columns) {
    return (subject){layer,
                     c,
                     c->type == NB_FLOAT16    ? NB_PRECISION_FP16
                     : c->type == NB_BFLOAT16 ? NB_PRECISION_BF16
                                              : NB_PRECISION_TF32,
                     .min = {{0, rows - 1, columns - 2}},
                     .opt = {{2, rows, columns}},
                     .max = {{2, rows + 1, columns + 3}}};
}

/* The kernels that the products' steps launch. */
static int count_launches(const nb_engine *engine, const char *kernel) {
    int count = 0;
    for (const cJSON *step = member(describe_plan(engine), "steps")->child; step; step = step->next)
        for (const cJSON *launch = member(step, "launches")->child; launch; launch = launch->next)
            count += strcmp(member(launch, "kernel")->valuestring, kernel) == 0;
    return count;
}

/* Untuned on a GPU, that takes `launches` of the kernel for each product, and no further step. */
static void check(window_case c, int64_t columns, const char *kernel, int launches) {
    subject s = subject_of(&c, 4, columns);
    nb_engine *engine = build(&s);
    int products = 1 + (c.ending != PLAIN);
    if (test_target == NB_TARGET_CUDA && test_level == 0) {
        assert_int_equal(count_steps(engine, ""), products * (1 + c.has_weights_input));
        assert_int_equal(count_launches(engine, kernel), products * launches);
    }
    check_engine(s, engine);
}

static void cropped_phases_are_one_product_with_its_residual(void **state) {
    (void)state;
    check((window_case){true,
                        NB_FLOAT16,
                        1,
                        16,
                        8,
                        NB_DIMS(4, 4),
                        {2, 2},
                        .before = {1, 1},
                        .after = {1, 1},
                        .ending = RESIDUAL},
          5, "gemm", 1);
}

/* With so many channels, the CPU has it as a 1x1 convolution too. */
static void phases_of_a_volume_go_into_a_concatenation(void **state) {
    (void)state;
    check((window_case){true, NB_FLOAT16, 1, 256, 8, NB_DIMS(2, 1, 3), {2, 1, 3}, .ending = JOINED},
          5, "gemm", 1);
}

static void unequal_phases_in_groups_leave_gaps_in_a_planar_result(void **state) {
    (void)state;
    check((window_case){true,
                        NB_FLOAT16,
                        2,
                        16,
                        3,
                        NB_DIMS(5),
                        {4},
                        {6},
                        {3},
                        {0},
                        {2},
                        .writes_planar = true,
                        .margin = 8},
          9, "gemm", 2);
}

static void a_volume_runs_on_tensor_cores(void **state) {
    (void)state;
    check((window_case){false,
                        NB_FLOAT16,
                        1,
                        16,
                        8,
                        NB_DIMS(2, 3, 3),
                        {2, 1, 2},
                        {2, 1, 1},
                        {2, 1, 1},
                        .after = {1, 1, 1}},
          5, "gemm", 1);
}

static void a_transposed_depthwise_convolution_is_direct(void **state) {
    (void)state;
    check((window_case){true,
                        NB_FLOAT16,
                        24,
                        1,
                        1,
                        NB_DIMS(3, 4),
                        {2, 2},
                        .before = {1, 1},
                        .after = {1, 1},
                        .extra = {1, 0}},
          11, "direct", 1);
}

static void small_groups_keep_their_nans_to_themselves(void **state) {
    (void)state;
    check((window_case){false, NB_FLOAT16, 16, 4, 4, NB_DIMS(3, 3), .before = {1, 1},
                        .after = {1, 1}, .margin = 8},
          13, "direct", 1);
}

static void a_long_depthwise_window_with_a_multiplier_is_direct(void **state) {
    (void)state;
    check(
        (window_case){
            false, NB_FLOAT32, 12, 1, 2, NB_DIMS(31), {1}, {2}, {60}, {0}, .writes_planar = true},
        45, "direct", 1);
}

/* ---- Random sizes ---- */

static void draw_axis(uint64_t *random, window_case *c, int axis) {
    int most = axis + 1 < c->window.rank ? 3 : c->channels == 1 ? 20 : 5;
    int64_t taps = c->window.d[axis] = random_int(random, 1, most);
    c->stride[axis] = random_int(random, 1, 4);
    c->dilation[axis] = random_int(random, 0, 1) ? 1 : random_int(random, 2, 4);
    int span = (int)((taps - 1) * c->dilation[axis]);
    c->before[axis] = random_int(random, 0, span + 1);
    c->after[axis] = c->is_transposed ? random_int(random, 0, span + 1 - (int)c->before[axis])
                                      : span + 1 - c->before[axis];
    c->extra[axis] = random_int(random, 0, (int)c->stride[axis] - 1);
}

/* A seed's remainder decides which kind it is. */
static void check_random_case(uint64_t seed) {
    static const nb_type types[] = {NB_FLOAT16, NB_FLOAT16, NB_BFLOAT16, NB_FLOAT32};
    uint64_t random = seed;
    bool is_dense = seed % 3 == 0;
    window_case c = {seed % 3 < 2, .type = types[random_int(&random, 0, 3)]};
    c.groups = is_dense ? random_int(&random, 1, 2) : 2 * random_int(&random, 1, 8);
    c.channels = is_dense ? random_int(&random, 9, 24)
                          : 1 + random_int(&random, 0, 3) * random_int(&random, 0, 2);
    c.maps = random_int(&random, 1, is_dense ? 12 : 4);
    c.window.rank = random_int(&random, 1, 3);
    for (int axis = 0; axis < c.window.rank; axis++)
        draw_axis(&random, &c, axis);
    c.ending = random_int(&random, 0, 3) ? PLAIN : RESIDUAL;
    c.writes_planar = random_int(&random, 0, 1);
    c.has_weights_input = random_int(&random, 0, 4) == 0;
    c.margin = random_int(&random, 0, 1) ? 0 : 4;
    int rows = random_int(&random, 3, 4);
    conform(subject_of(&c, rows, random_int(&random, 4, 20)));
}

static void random_windows_are_right(void **state) {
    (void)state;
    for_each_seed(3, check_random_case);
}

GROUP(windows, TEST(cropped_phases_are_one_product_with_its_residual),
      TEST(phases_of_a_volume_go_into_a_concatenation),
      TEST(unequal_phases_in_groups_leave_gaps_in_a_planar_result),
      TEST(a_volume_runs_on_tensor_cores), TEST(a_transposed_depthwise_convolution_is_direct),
      TEST(small_groups_keep_their_nans_to_themselves),
      TEST(a_long_depthwise_window_with_a_multiplier_is_direct), TEST(random_windows_are_right));
