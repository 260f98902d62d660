/* Reductions, softmax, normalization and pooling. */
#include "conformance/suite.h"
#include <math.h>

static void all_reductions(const void *unused) {
    (void)unused;
    tensor *x = input_between(NB_FLOAT32, NB_DIMS(3, 5, 13), -0.5, 1.5);
    tensor *ties = input_between(NB_INT32, NB_DIMS(6, 4, 9), -2, 2);
    for (int kind = 0; kind <= NB_REDUCTION_LAST_ARGMIN; kind++)
        expect(reduce(kind < NB_REDUCTION_ARGMAX ? x : ties, (nb_reduction)kind, NB_DIMS(-1),
                      kind % 2));
    expect(reduce(x, NB_REDUCTION_ARGMAX, NB_DIMS(0, 2), false));
    expect(reduce(ties, NB_REDUCTION_SUM, NB_DIMS(1), false));
    expect(reduce(input(NB_UINT8, NB_DIMS(3, 70)), NB_REDUCTION_MIN, NB_DIMS(1), false));
    expect(reduce(input(NB_INT64, NB_DIMS(3, 70)), NB_REDUCTION_MAX, NB_DIMS(1), false));
    expect(reduce(input(NB_FLOAT64, NB_DIMS(3, 70)), NB_REDUCTION_SUM, NB_DIMS(1), false));
}
CONFORMS(every_kind_of_reduction, .model = all_reductions)

static void all_axes(const void *parameter) {
    tensor *x = input(type_in(parameter), NB_DIMS(N0, 8, N1));
    for (unsigned bits = 1; bits < 8; bits++) {
        nb_dims axes = NB_SCALAR;
        for (int axis = 0; axis < 3; axis++)
            if (bits >> axis & 1)
                axes.d[axes.rank++] = axis;
        expect(reduce(x, bits % 2 ? NB_REDUCTION_L1 : NB_REDUCTION_MAX, axes, false));
    }
}
CONFORMS(reductions_along_any_axes, .model = all_axes, RANGES(0, 3, 5, 0, 32, 131))
CONFORMS(reductions_beside_an_axis_of_at_most_1, .model = all_axes, RANGES(0, 1, 1, 3, 3, 3))
CONFORMS(reductions_along_an_axis_that_is_always_empty, .model = all_axes, RANGES(0, 0, 0, 1, 2, 3))
CONFORMS(reductions_of_float16, .model = all_axes, OF_TYPE(NB_FLOAT16), RANGES(4, 4, 4, 40, 40, 40))

static void long_reductions(const void *unused) {
    (void)unused;
    tensor *rows = input_between(NB_FLOAT32, NB_DIMS(2, 20011), 0, 1);
    expect(reduce(rows, NB_REDUCTION_MEAN, NB_DIMS(1), false));
    expect(softmax(rows, 1));
    expect(reduce(input_between(NB_FLOAT32, NB_DIMS(5003, 4), 0, 1), NB_REDUCTION_SUM, NB_DIMS(0),
                  false));
    /* A float16 sum would stop growing at 2048. */
    expect(reduce(input_between(NB_FLOAT16, NB_DIMS(8192), 0.5, 1), NB_REDUCTION_SUM, NB_DIMS(0),
                  false));
}
CONFORMS(long_sums_stay_accurate, .model = long_reductions)

static void reduction_with_nan(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(3, 100));
    x->values[0] = x->values[177] = NAN;
    expect(reduce(x, NB_REDUCTION_MAX, NB_DIMS(1), false));
    expect(reduce(x, NB_REDUCTION_MIN, NB_DIMS(0), false));
}
CONFORMS(extremes_pass_on_a_nan, .model = reduction_with_nan)

static void softmaxes(const void *parameter) {
    tensor *x = input_between(type_in(parameter), NB_DIMS(N0, 5, N1), 995, 1005);
    expect(softmax(x, -1));
    expect(softmax(x, 1));
    expect(log_softmax(x, 2));
    expect(softmax(input_between(type_in(parameter), NB_DIMS(N0, 1000), -9, 9), 1));
}
CONFORMS(softmax_of_large_values, .model = softmaxes, RANGES(0, 2, 3, 1, 64, 301))
CONFORMS(softmax_in_float16, .model = softmaxes, OF_TYPE(NB_FLOAT16), RANGES(2, 2, 2, 24, 24, 24))

static void norms(const void *parameter) {
    nb_type type = type_in(parameter);
    tensor *rows = input_between(type, NB_DIMS(N0, N1, 96), 2, 6);
    expect(layer_normalization(rows, 2));
    expect(rms_normalization(rows));
    tensor *image = input(type, NB_DIMS(N0, 6, N1, 7));
    expect(layer_normalization(image, 3));
    expect(group_normalization(image, 2));
    expect(instance_normalization(image));
    expect(batch_normalization(image));
}
CONFORMS(normalizations, .model = norms, RANGES(0, 2, 3, 1, 4, 9))
CONFORMS(normalizations_in_float16, .model = norms, OF_TYPE(NB_FLOAT16), RANGES(2, 2, 2, 5, 5, 5))

static void other_norms(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(2, 7, 3, 5));
    expect(layer_normalization(x, 1));
    expect(scale_channels(x, 1, NULL));
    expect(scale_channels(x, 2, scalar(NB_FLOAT32, 2)));
    expect(lrn(x, 3, 0.5, 0.75, 1.5));
    expect(lrn(x, 4, 0.5, 0.5, 1));
}
CONFORMS(scales_and_local_response, .model = other_norms)

static void poolings(const void *parameter) {
    tensor *x = input(type_in(parameter), NB_DIMS(N0, 5, N1, 9));
    nb_pooling_options strided = {.stride = NB_DIMS(2, 2), .padding = NB_DIMS(1, 1)};
    nb_pooling_options overhanging = {.stride = NB_DIMS(2, 3),
                                      .padding = NB_DIMS(1, 0),
                                      .post_padding = NB_DIMS(0, 1),
                                      .round_up = true};
    for (int kind = 0; kind <= NB_POOLING_ARGMAX; kind++)
        expect(pooling(x, (nb_pooling)kind, NB_DIMS(3, 3), strided));
    expect(pooling(x, NB_POOLING_MAX, NB_DIMS(3, 2), overhanging));
    overhanging.count_padding = true;
    expect(pooling(x, NB_POOLING_AVERAGE, NB_DIMS(3, 2), overhanging));
    expect(pooling(
        x, NB_POOLING_AVERAGE, NB_DIMS(2, 4),
        (nb_pooling_options){.stride = NB_DIMS(2, 2), .padding_mode = NB_PADDING_SAME_LOWER}));
}
CONFORMS(pooling_of_images, .model = poolings, RANGES(0, 2, 2, 2, 8, 11))

static void other_poolings(const void *unused) {
    (void)unused;
    expect(pooling(input(NB_FLOAT32, NB_DIMS(2, 3, 17)), NB_POOLING_MAX, NB_DIMS(3),
                   (nb_pooling_options){.dilation = NB_DIMS(2)}));
    expect(pooling(input(NB_FLOAT16, NB_DIMS(1, 2, 5, 4, 6)), NB_POOLING_AVERAGE, NB_DIMS(2, 3, 2),
                   (nb_pooling_options){.padding_mode = NB_PADDING_SAME_UPPER}));
    expect(pooling(input(NB_INT8, NB_DIMS(1, 2, 5, 4)), NB_POOLING_MAX, NB_DIMS(2, 2),
                   (nb_pooling_options){.padding = NB_DIMS(1, 1)}));
    tensor *x = input(NB_FLOAT16, NB_DIMS(2, 16, 7, 7));
    store_as(NB_TYPE_NONE, NB_LAYOUT_CHANNELS_LAST);
    expect(pooling(x, NB_POOLING_MAX, NB_DIMS(3, 3),
                   (nb_pooling_options){.stride = NB_DIMS(2, 2), .padding = NB_DIMS(1, 1)}));
    store_as(NB_TYPE_NONE, NB_LAYOUT_CHANNELS_LAST);
    expect(pooling(x, NB_POOLING_AVERAGE, NB_DIMS(7, 7), (nb_pooling_options){0}));
}
CONFORMS(pooling_in_other_ranks_and_types, .model = other_poolings)

static void ragged_rows(const void *unused) {
    (void)unused;
    enum { ROWS = 4, LENGTH = 5 };
    static const double lengths[ROWS] = {3, 0, LENGTH, 1};
    tensor *x = input(NB_FLOAT32, NB_DIMS(ROWS, LENGTH));
    tensor *counts = input_of(NB_INT32, NB_DIMS(ROWS, 1), lengths);
    tensor *y = result_of(nb_network_add_ragged_softmax(network(), x->handle, counts->handle),
                          x->type, x->dims);
    for (int row = 0; row < ROWS; row++) {
        double sum = 0;
        for (int i = 0; i < lengths[row]; i++)
            sum += exp(x->values[row * LENGTH + i]);
        for (int i = 0; i < lengths[row]; i++)
            y->values[row * LENGTH + i] = exp(x->values[row * LENGTH + i]) / sum;
    }
    expect(y);
}
CONFORMS(ragged_softmax_stops_at_each_length, .model = ragged_rows)

/* The result's stride along the reduced axis is 0, but the value that it stores still varies. */
static void shifted_nothing(const void *unused) {
    (void)unused;
    tensor *column = input(NB_FLOAT32, NB_DIMS(N0, 1)),
           *nothing = input(NB_FLOAT32, NB_DIMS(N0, 0));
    tensor *spread = add(nothing, column);
    expect(subtract(spread, reduce(spread, NB_REDUCTION_MAX, NB_DIMS(0), true)));
}
CONFORMS(a_result_that_is_always_empty_may_follow_a_reduction, .model = shifted_nothing,
         RANGE(1, 3, 4))

GROUP(reductions, TEST(a_result_that_is_always_empty_may_follow_a_reduction),
      TEST(every_kind_of_reduction), TEST(reductions_along_any_axes),
      TEST(reductions_beside_an_axis_of_at_most_1),
      TEST(reductions_along_an_axis_that_is_always_empty), TEST(reductions_of_float16),
      TEST(long_sums_stay_accurate), TEST(extremes_pass_on_a_nan), TEST(softmax_of_large_values),
      TEST(softmax_in_float16), TEST(ragged_softmax_stops_at_each_length), TEST(normalizations),
      TEST(normalizations_in_float16), TEST(scales_and_local_response), TEST(pooling_of_images),
      TEST(pooling_in_other_ranks_and_types));
