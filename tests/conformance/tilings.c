/* The `gemm` kernel at random sizes and in random tilings, with its sum split or whole. */
#include "conformance/suite.h"
#include "support/description.h"
#include "support/random.h"
#include "support/tactics.h"
#include <math.h>
#include <stdio.h>

typedef struct problem {
    nb_type type;
    int64_t channels, maps;
    int64_t window, groups; /* with no window, a matmul, whose weights differ among its groups */
} problem;

/* The first row has a NaN, and the last an infinity. */
static tensor *spoilt(const problem *p, nb_dims dims, nb_layout layout) {
    tensor *x = input(NB_FLOAT32, dims);
    store_as(p->type, layout);
    if (x->count) {
        x->values[0] = NAN;
        x->values[x->count - 1] = INFINITY;
    }
    return x;
}

static void matmul(const void *parameter) {
    const problem *p = parameter;
    tensor *x = spoilt(p, NB_DIMS(p->groups, N0, p->channels), NB_LAYOUT_LINEAR);
    tensor *w = weights(NB_FLOAT32, NB_DIMS(p->groups, p->channels, p->maps), -0.1, 0.1);
    tensor *y = matrix_multiply(x, w, (nb_matrix_multiply_options){0});
    y = add(y, weights(NB_FLOAT32, NB_DIMS(p->maps), -1, 1));
    expect(relu(add(y, input(NB_FLOAT32, NB_DIMS(p->groups, N0, p->maps)))));
}

static void window(const void *parameter) {
    const problem *p = parameter;
    tensor *x = spoilt(p, NB_DIMS(N0, p->groups * p->channels, 5, 3), NB_LAYOUT_CHANNELS_LAST);
    nb_convolution_options options = {.padding = NB_DIMS(1, 1), .groups = p->groups};
    expect(convolve(x, p->groups * p->maps, NB_DIMS(p->window, p->window), true, options));
}

static void check_random_tiling(uint64_t seed) {
    static const int shapes[][4] = {
        {16, 32, 1, 1}, {16, 64, 1, 2}, {16, 128, 1, 4}, {32, 32, 2, 1},  {32, 64, 2, 2},
        {64, 32, 4, 1}, {64, 64, 4, 2}, {128, 32, 4, 1}, {128, 64, 4, 2}, {128, 128, 4, 2}};
    static const nb_type types[] = {NB_FLOAT16, NB_BFLOAT16, NB_FLOAT32};
    static const nb_precision precisions[] = {NB_PRECISION_FP16, NB_PRECISION_BF16,
                                              NB_PRECISION_TF32};
    uint64_t random = seed;
    bool is_turing = compute_capability() == 75, has_window = seed % 2;
    int type = is_turing ? 0 : random_int(&random, 0, 2), split = 8 >> seed % 4;
    const int *shape = shapes[random_int(&random, 0, COUNT_OF(shapes) - 1)];
    problem p = {types[type], .window = has_window ? 3 : 0, .groups = random_int(&random, 1, 2)};
    p.channels = has_window ? 8 * random_int(&random, 3, 7) : random_int(&random, 130, 520);
    p.maps = random_int(&random, 17, 70);
    int64_t slices = (p.channels * (has_window ? 9 : 1) * (type == 2 ? 4 : 2) + 127) / 128;
    while ((split - 1) * ((slices + split - 1) / split) >= slices)
        split /= 2;
    char tactic[96];
    (void)snprintf(tactic, sizeof tactic,
                   "gemm rows=%d columns=%d down=%d across=%d stages=%d split=%d wgmma=0", shape[0],
                   shape[1], shape[2], shape[3], 2 - (is_turing && random_int(&random, 0, 1)),
                   split);
    int usual = has_window ? 2 : random_int(&random, 17, 40);
    subject s = {has_window ? window : matmul, &p, precisions[type], RANGE(0, usual, usual + 1)};
    nb_engine *engine = build(&s);
    if (test_target == NB_TARGET_CUDA) {
        engine = reload_with_tactic(engine, tactic);
        assert_int_equal(count_steps(engine, tactic), 1);
    }
    check_engine(s, engine);
}

static void random_tilings_are_right(void **state) {
    (void)state;
    for_each_seed(4, check_random_tiling);
}

GROUP(tilings, TEST(random_tilings_are_right));
