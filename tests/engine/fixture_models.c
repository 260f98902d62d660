/* The fixtures' networks. Their expected values come from plain loops, or are written out. */
#include "engine/fixtures.h"
#include "support/codes.h"
#include "support/philox.h"
#include <math.h>

#define VALUES(...) ((const double[]){__VA_ARGS__})

static tensor *known(nb_tensor *handle, nb_type type, nb_dims dims, const double *values) {
    tensor *result = result_of(handle, type, dims);
    memcpy(result->values, values, (size_t)result->count * sizeof *values);
    return result;
}

static tensor *number(double value) {
    return scalar(NB_FLOAT32, value);
}

/* ---- Opcodes and types ---- */

static void expect_binary(tensor *a, tensor *b, nb_elementwise_operation first,
                          nb_elementwise_operation last) {
    tensor *parts[NB_ELEMENTWISE_GREATER_EQUAL + 1];
    for (nb_elementwise_operation operation = first; operation <= last; operation++)
        parts[operation - first] = elementwise(a, b, operation);
    expect(concatenation(parts, (int)(last - first) + 1, 0));
}

void fixture_elements(const void *unused) {
    (void)unused;
    tensor *x = input_of(NB_FLOAT32, NB_DIMS(4), VALUES(0.875, -0.25, 0.375, -0.75));
    tensor *large = input_of(NB_FLOAT32, NB_DIMS(4), VALUES(1.25, 2.5, 1.5, 3));
    tensor *parts[NB_UNARY_ERF + NB_ACTIVATION_CELU + 2];
    int count = 0;
    for (nb_unary_operation code = 0; code <= NB_UNARY_ERF; code++) {
        bool needs_large =
            code == NB_UNARY_ACOSH || (code >= NB_UNARY_FLOOR && code <= NB_UNARY_LOG);
        if (code != NB_UNARY_NOT)
            parts[count++] = unary(needs_large ? large : x, code);
    }
    for (nb_activation kind = 0; kind <= NB_ACTIVATION_CELU; kind++)
        parts[count++] = activation(x, kind, NULL);
    expect(concatenation(parts, count, 0));
    expect_binary(large, x, 0, NB_ELEMENTWISE_AND - 1);

    tensor *a = input_of(NB_INT32, NB_DIMS(4), VALUES(-7, 2, 9, 1));
    tensor *b = input_of(NB_INT32, NB_DIMS(4), VALUES(2, 2, 3, 5));
    expect_binary(unary(a, NB_UNARY_NOT), b, 0, NB_ELEMENTWISE_EQUAL - 1);
    expect_binary(a, b, NB_ELEMENTWISE_EQUAL, NB_ELEMENTWISE_GREATER_EQUAL);
}

/* Each type is that of an input, with values whose bits mean something else in most others. */
void fixture_types(const void *unused) {
    (void)unused;
    tensor *parts[NB_INT2];
    int count = 0;
    for (nb_type type = NB_FLOAT32; type <= NB_INT2; type++) {
        const char *name = nb_type_name(type);
        if (!nb_type_size(type))
            continue;
        double other = type == NB_BOOL ? 0 : name[0] == 'u' || type == NB_FLOAT8_E8M0 ? 2 : -2;
        parts[count++] = input_of(NB_FLOAT32, NB_DIMS(2), VALUES(1, other));
        assert_ok(nb_network_set_io_format(network(), nb_network_input_name(network(), count - 1),
                                           type, NB_LAYOUT_LINEAR));
    }
    expect(concatenation(parts, count, 0));
}

/* The floats of 6 bits, and the opcodes of a bit cast. */
void fixture_bits(const void *unused) {
    (void)unused;
    tensor *parts[2];
    for (int i = 0; i < 2; i++) {
        parts[i] = input_of(NB_FLOAT32, NB_DIMS(3), VALUES(1, -1.75, 0.25));
        assert_ok(nb_network_set_io_format(network(), nb_network_input_name(network(), i),
                                           i ? NB_FLOAT6_E3M2 : NB_FLOAT6_E2M3, NB_LAYOUT_LINEAR));
    }
    expect(concatenation(parts, 2, 0));
    nb_tensor *bits = nb_network_add_bit_cast(network(), parts[0]->handle, NB_INT32);
    bits = nb_network_add_elementwise(network(), bits, scalar(NB_INT32, 1 << 23)->handle,
                                      NB_ELEMENTWISE_ADD);
    expect(known(nb_network_add_bit_cast(network(), bits, NB_FLOAT32), NB_FLOAT32, NB_DIMS(3),
                 VALUES(2, -3.5, 0.5)));
}

static tensor *through_codes(tensor *x, nb_type type, double zero, const double *expected) {
    nb_tensor *scale = number(0.5)->handle;
    nb_tensor *zero_point = nb_network_add_cast(network(), number(zero)->handle, type);
    nb_tensor *codes = nb_network_add_quantize(network(), x->handle, scale, zero_point, NULL);
    return known(nb_network_add_dequantize(network(), codes, scale, zero_point, NULL), NB_FLOAT32,
                 x->dims, expected);
}

void fixture_codes(const void *unused) {
    (void)unused;
    static const code_format formats[] = {{NB_INT2, .block = 16},
                                          {NB_UINT4, 16, .zero_points = WHOLE_ZERO_POINTS},
                                          {NB_INT4, 32, .zero_points = REAL_ZERO_POINTS},
                                          {NB_UINT4, 16, .has_table = true},
                                          {NB_INT8, .block = BY_CHANNEL}};
    tensor *x = input(NB_FLOAT32, NB_DIMS(1, 40)), *parts[COUNT_OF(formats)];
    tensor *indices = input_of(NB_INT64, NB_DIMS(2), VALUES(2, 0));
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        parts[i] = gather(dequantized_weights(formats[i], 40, 3), indices, 1);
    expect(concatenation(parts, COUNT_OF(parts), 1));
    expect(matrix_multiply(x, dequantized_weights(formats[1], 40, 3),
                           (nb_matrix_multiply_options){0}));
}

void fixture_quantized(const void *unused) {
    (void)unused;
    tensor *x = input_of(NB_FLOAT32, NB_DIMS(4), VALUES(0.3, -1.25, 8.4, 300));
    expect(through_codes(x, NB_INT8, 3, VALUES(0.5, -1, 8.5, 62)));
    expect(through_codes(x, NB_FLOAT8_E4M3FN, 0, VALUES(0.3125, -1.25, 8, 224)));
}

/* The values of a context's first run. */
void fixture_random(const void *unused) {
    (void)unused;
    tensor *high = input_of(NB_FLOAT32, NB_DIMS(3), VALUES(1, 2, 4));
    nb_tensor *drawn = nb_network_add_random_uniform(network(), list(NB_DIMS(2, 3))->handle,
                                                     number(0)->handle, high->handle, NULL);
    tensor *y = result_of(drawn, NB_FLOAT32, NB_DIMS(2, 3));
    for (int i = 0; i < 6; i++)
        y->values[i] = first_uniform(0, 0, (uint64_t)i) * high->values[i % 3];
    expect(y);
}

/* ---- Convolutions, matmuls and moves ---- */

void fixture_layers(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 4, N1, 6));
    store_as(NB_FLOAT16, NB_LAYOUT_CHANNELS_LAST);
    nb_convolution_options options = {
        .stride = NB_DIMS(2, 1), .padding = NB_DIMS(1, 2), .dilation = NB_DIMS(1, 2), .groups = 2};
    tensor *y = relu(convolve(x, 6, NB_DIMS(3, 2), true, options));
    y = pooling(y, NB_POOLING_MAX, NB_DIMS(2, 2), (nb_pooling_options){.padding = NB_DIMS(1, 1)});
    y = dense(reduce(y, NB_REDUCTION_MEAN, NB_DIMS(2, 3), false), 5, true);
    assert_ok(nb_layer_set_precision(nb_tensor_layer(y->handle), NB_PRECISION_FP32));
    assert_ok(nb_tensor_add_name(y->handle, "logits"));
    expect(gather(softmax(y, 1), input_of(NB_INT64, NB_DIMS(3), VALUES(4, 0, -2)), 1));

    nb_tensor *signal = input_of(NB_FLOAT32, NB_DIMS(1, 1, 2), VALUES(1, 10))->handle;
    nb_tensor *taps = constant(NB_FLOAT32, NB_DIMS(1, 1, 3), VALUES(1, 2, 3))->handle;
    nb_deconvolution_options spread = {.stride = NB_DIMS(2)};
    expect(known(nb_network_add_deconvolution_nd(network(), signal, taps, NULL, &spread),
                 NB_FLOAT32, NB_DIMS(1, 1, 5), VALUES(1, 2, 13, 20, 30)));
}

void fixture_dense(const void *unused) {
    (void)unused;
    tensor *y = dense(input(NB_FLOAT32, NB_DIMS(N0, 32)), 16, true);
    tensor *columns = constant(NB_INT64, NB_DIMS(1), VALUES(16)); /* which a refit cannot change */
    expect(relu(reshape_to(batch_normalization(y), join(extent_of(y, 0), columns, 0))));
}

/* ---- Expressions ---- */

#define APPLY(operation, a, b) elementwise(a, b, NB_ELEMENTWISE_##operation)

static tensor *whole(tensor *x) {
    return cast(unary(x, NB_UNARY_FLOOR), NB_INT64);
}

/* Each extent is the length of a part of the output. No real one is near a whole number. */
void fixture_shapes(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0)), *given = shape_input(NB_DIMS(N1));
    tensor *own = extent_of(x, 0), *three = list(NB_DIMS(3));
    tensor *a = cast(own, NB_FLOAT32), *b = cast(given, NB_FLOAT32);
    tensor *lengths[] = {add(multiply(own, given), three),
                         APPLY(DIV, own, three),
                         APPLY(MOD, given, three),
                         APPLY(MIN, own, given),
                         APPLY(MAX, own, given),
                         where(APPLY(LESS, own, given), add(own, three), APPLY(DIV, given, three)),
                         where(APPLY(EQUAL, own, given), three, own),
                         whole(multiply(a, number(0.7F))),
                         whole(add(multiply(APPLY(DIV, number(10), a), b), number(0.3F)))};
    tensor *parts[COUNT_OF(lengths)];
    for (size_t i = 0; i < COUNT_OF(lengths); i++)
        parts[i] = fill(lengths[i], number((double)i));
    expect(concatenation(parts, COUNT_OF(parts), 0));
    expect(add(input(NB_FLOAT32, NB_DIMS(N2)), constant(NB_FLOAT32, NB_DIMS(2), VALUES(1, 2))));
    expect(gather(x, three, 0));
}

/* Extents through a root, rounding and the 16-bit types, which hold 2051 as 2052 and 2048,
 * and through float64. */
void fixture_reals(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0)), *a = cast(extent_of(x, 0), NB_FLOAT32);
    tensor *large = add(a, number(2044)), *base = number(2040);
    tensor *wide = cast(extent_of(x, 0), NB_FLOAT64),
           *root = unary(cast(a, NB_FLOAT64), NB_UNARY_SQRT);
    wide = APPLY(DIV, APPLY(MUL, add(wide, root), root), wide);
    tensor *reals[] = {unary(unary(a, NB_UNARY_SQRT), NB_UNARY_ROUND), wide,
                       cast(unary(wide, NB_UNARY_ROUND), NB_FLOAT32),
                       APPLY(SUB, cast(cast(large, NB_FLOAT16), NB_FLOAT32), base),
                       APPLY(SUB, cast(cast(large, NB_BFLOAT16), NB_FLOAT32), base)};
    tensor *parts[COUNT_OF(reals)];
    for (size_t i = 0; i < COUNT_OF(reals); i++)
        parts[i] = fill(cast(reals[i], NB_INT64), number((double)i));
    expect(concatenation(parts, COUNT_OF(parts), 0));
}

/* ---- Control flow, routines and plugins ---- */

static void doubling(void) {
    tensor *x = input_of(NB_FLOAT32, NB_SCALAR, VALUES(3));
    nb_loop_options options = {.length = scalar(NB_INT64, 5)->handle};
    nb_tensor *results[2];
    nb_network_begin_loop(network(), &options);
    tensor *now = result_of(nb_network_add_carried(network(), x->handle), NB_FLOAT32, NB_SCALAR);
    tensor *next = add(now, now);
    nb_loop_output outputs[] = {{.value = next->handle, .carried = now->handle},
                                {.value = next->handle}};
    assert_ok(
        nb_network_end_loop(network(), APPLY(LESS, next, number(20))->handle, outputs, 2, results));
    expect(known(results[0], NB_FLOAT32, NB_SCALAR, VALUES(24)));
    expect(known(nb_network_add_reduce(network(), results[1], NB_REDUCTION_SUM, NB_DIMS(0), false),
                 NB_FLOAT32, NB_SCALAR, VALUES(6 + 12 + 24)));
}

void fixture_control(const void *unused) {
    (void)unused;
    doubling();
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0));
    nb_tensor *result;
    assert_ok(nb_network_begin_if(network(), input_of(NB_BOOL, NB_SCALAR, VALUES(1))->handle));
    tensor *yes = add(x, constant(NB_FLOAT32, NB_DIMS(2), VALUES(1, 2)));
    assert_ok(nb_network_begin_else(network(), &yes->handle, 1));
    tensor *no = constant(NB_FLOAT32, NB_DIMS(2), VALUES(7, 8));
    assert_ok(nb_network_end_if(network(), &no->handle, 1, &result));
    expect(known(result, NB_FLOAT32, yes->dims, yes->values));
}

/* Each kind of measure, and of what a loop holds. */
void fixture_unbounded(const void *unused) {
    (void)unused;
    nb_network *n = network();
    tensor *x = input_of(NB_FLOAT32, NB_DIMS(3), VALUES(3, 1, 2));
    nb_tensor *count = cast(reduce(x, NB_REDUCTION_MAX, NB_DIMS(0), false), NB_INT64)->handle;
    nb_tensor *zero = scalar(NB_INT64, 0)->handle, *one = scalar(NB_INT64, 1)->handle, *results[3];
    expect(known(nb_network_add_range(n, zero, count, one), NB_INT64, NB_DIMS(3), VALUES(0, 1, 2)));
    nb_tensor *iteration = nb_network_begin_loop(n, &(nb_loop_options){.trip_count = count});
    nb_tensor *parts[] = {nb_network_add_varying(n, list(NB_DIMS(7))->handle, NB_DIMS(0)),
                          nb_network_add_range(n, zero, iteration, one)};
    nb_loop_output outputs[] = {{nb_network_add_concatenation(n, parts, 2, 0), .carried = parts[0]},
                                {parts[1], .concatenates = true},
                                {.value = iteration}};
    assert_ok(nb_network_end_loop(n, NULL, outputs, 3, results));
    expect(known(results[0], NB_INT64, NB_DIMS(4), VALUES(7, 0, 0, 1)));
    expect(known(results[1], NB_INT64, NB_DIMS(3), VALUES(0, 0, 1)));
    expect(known(results[2], NB_INT64, NB_DIMS(3), VALUES(0, 1, 2)));
}

void fixture_routines(const void *unused) {
    (void)unused;
    nb_network *n = network();
    nb_tensor *x = input_of(NB_FLOAT32, NB_DIMS(4), VALUES(2, 0, 5, -1))->handle, *best;
    expect(known(nb_network_add_cumulative(n, x, NB_REDUCTION_SUM, 0, NULL), NB_FLOAT32, NB_DIMS(4),
                 VALUES(2, 2, 7, 6)));
    nb_tensor *top =
        nb_network_add_top_k(n, x, NB_REDUCTION_MAX, scalar(NB_INT64, 2)->handle, 0, &best);
    expect(known(nb_network_add_scatter_elements(n, x, best, top, 0, NB_SCATTER_PRODUCT),
                 NB_FLOAT32, NB_DIMS(4), VALUES(4, 0, 25, -1)));
    expect(known(nb_network_add_non_zero(n, x), NB_INT64, NB_DIMS(1, 3), VALUES(0, 2, 3)));

    tensor *boxes =
        input_of(NB_FLOAT32, NB_DIMS(1, 3, 4), VALUES(0, 0, 2, 2, 0, 0, 2, 3, 5, 5, 6, 6));
    tensor *scores = input_of(NB_FLOAT32, NB_DIMS(1, 1, 3), VALUES(0.5, 0.75, 0.25));
    nb_nms_options options = {.iou_threshold = number(0.5)->handle};
    expect(known(nb_network_add_nms(n, boxes->handle, scores->handle, &options), NB_INT64,
                 NB_DIMS(2, 3), VALUES(0, 0, 1, 0, 0, 2)));

    nb_tensor *image = input_of(NB_FLOAT32, NB_DIMS(1, 1, 2, 2), VALUES(1, 2, 4, 9))->handle;
    nb_tensor *whole = input_of(NB_FLOAT32, NB_DIMS(1, 4), VALUES(0, 0, 2, 2))->handle;
    expect(known(
        nb_network_add_roi_align(n, image, whole, list(NB_DIMS(0))->handle, NB_DIMS(1, 2), NULL),
        NB_FLOAT32, NB_DIMS(1, 1, 1, 2), VALUES(2.5, 5.5)));

    nb_tensor *signal = input_of(NB_FLOAT32, NB_DIMS(2, 1), VALUES(3, 1))->handle;
    expect(known(nb_network_add_dft(n, signal, 0, NULL, NULL), NB_FLOAT32, NB_DIMS(2, 2),
                 VALUES(4, 0, 2, 0)));
    nb_tensor *by_class =
                  input_of(NB_FLOAT32, NB_DIMS(1, 3, 2), VALUES(0.5, 0.25, 0.75, 0, 0, 0))->handle,
              *classes;
    nb_network_add_fixed_nms(
        n, boxes->handle, by_class, 3,
        &(nb_fixed_nms_options){.iou_threshold = 0.5F, .score_threshold = 0.25F}, NULL, &classes,
        NULL);
    expect(known(classes, NB_INT32, NB_DIMS(1, 3), VALUES(0, 1, 0)));
    tensor *rows = input(NB_FLOAT32, NB_DIMS(2, 16));
    tensor *sums = result_of(nb_network_add_cumulative(n, rows->handle, NB_REDUCTION_SUM, 0, NULL),
                             NB_FLOAT32, rows->dims);
    for (int i = 0; i < 32; i++)
        sums->values[i] = rows->values[i] + (i < 16 ? 0 : rows->values[i - 16]);
    expect(sums);
}

void fixture_plugin(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0));
    nb_parameter count = {"count", NB_INT64, NB_SCALAR, &(int64_t){2}};
    nb_tensor *parts[2];
    nb_plugin_options options = {.parameters = {&count, 1}, .output_count = 2, .outputs = parts};
    assert_non_null(nb_network_add_plugin(network(), split_plugin.name, &x->handle, 1, &options));
    expect(known(parts[0], NB_FLOAT32, NB_DIMS(2), x->values));
    expect(known(parts[1], NB_FLOAT32, NB_DIMS(x->count - 2), x->values + 2));
}
