/* Kernels that run several steps. Only timing chooses them, so tests write their choices into the
 * builder's timing cache. The CPU has no such kernels, and runs the models as they are. */
#ifndef NB_TESTS_CONFORMANCE_FUSING_H
#define NB_TESTS_CONFORMANCE_FUSING_H

#include "base/text.h"
#include "conformance/suite.h"

enum { SPEC_LIMIT = 64 };

typedef struct forced {
    int count;           /* of the steps that have to be chains */
    int on_tensor_cores; /* those of them that a card before 8.0 has only in FP16 */
    int steps;           /* of the whole plan, or 0 for any number */
    /* Each chain takes the first that applies to it. A family's name is its first proposal. */
    const char *specs[SPEC_LIMIT];
} forced;

nb_engine *conform_fused(subject s, forced wish);

#define FUSED(name, wish, ...)                                                                     \
    static void name(void **state) {                                                               \
        (void)state;                                                                               \
        conform_fused((subject){__VA_ARGS__}, wish);                                               \
    }

/* So many chains, all of them on tensor cores. */
#define BY(number, ...) ((forced){(number), (number), .specs = {__VA_ARGS__}})

#define FP16 .precision = NB_PRECISION_FP16
#define BF16 .precision = NB_PRECISION_BF16
#define TF32 .precision = NB_PRECISION_TF32

static inline tensor *pointwise(tensor *x, int64_t maps) {
    return convolve(x, maps, NB_DIMS(1, 1), true, (nb_convolution_options){0});
}

/* One for each channel of an image. */
static inline tensor *gains(int64_t channels) {
    return weights(NB_FLOAT32, NB_DIMS(channels, 1, 1), 0.5, 1.5);
}

/* An input that is channels-last in `type`, which spares the step that copies it. */
static inline tensor *image_in(nb_type type, nb_dims dims) {
    tensor *x = input(NB_FLOAT32, dims);
    store_as(type, NB_LAYOUT_CHANNELS_LAST);
    return x;
}

static inline void expect_image_in(nb_type type, tensor *y) {
    expect(y);
    store_as(type, NB_LAYOUT_CHANNELS_LAST);
}

/* A float16 input with a NaN in its first pixel, and an infinity of each sign in its last row. */
tensor *spoilt_image(nb_dims dims);

#endif
