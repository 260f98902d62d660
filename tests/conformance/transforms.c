/* Fourier transforms, in each of the forms that the compiler gives them. */
#include "conformance/suite.h"
#include <math.h>

typedef struct {
    nb_type type;
    nb_dims dims; /* it runs along axis 1 */
    int64_t length;
    nb_dft_options options;
} form;

/* Adds one element of a signal to each of the result. `roots` has a cosine and a sine for each. */
static void add_element(tensor *y, nb_dims at, const double *value, const double *roots,
                        int64_t length) {
    int64_t position = at.d[1], parts = y->dims.d[y->dims.rank - 1];
    int64_t stride = y->count / y->dims.d[0] / y->dims.d[1];
    at.d[1] = 0;
    double *to = y->values + index_of(y->dims, at);
    for (int64_t k = 0; k < y->dims.d[1]; k++, to += stride) {
        const double *root = roots + 2 * (position * k % length);
        to[0] += value[0] * root[0] - value[1] * root[1];
        if (parts == 2)
            to[1] += value[0] * root[1] + value[1] * root[0];
    }
}

static void transform(const void *parameter) {
    const form *f = parameter;
    bool inverse = f->options.inverse, is_half = f->options.onesided;
    tensor *x = input(f->type, f->dims);
    nb_dims dims = x->dims;
    int64_t parts = dims.d[dims.rank - 1];
    int64_t length = f->length ? f->length : inverse && is_half ? 2 * (dims.d[1] - 1) : dims.d[1];
    dims.d[1] = is_half && !inverse ? length / 2 + 1 : length;
    dims.d[dims.rank - 1] = is_half && inverse ? 1 : 2;
    nb_tensor *given = f->length ? list(NB_DIMS(length))->handle : NULL;
    tensor *y =
        result_of(nb_network_add_dft(network(), x->handle, 1, given, &f->options), f->type, dims);
    double *roots = test_memory(2 * (size_t)length * sizeof *roots);
    for (int64_t i = 0; i < length; i++) {
        roots[2 * i] = cos(2 * M_PI * (double)i / (double)length);
        roots[2 * i + 1] = sin(2 * M_PI * (double)i / (double)length) * (inverse ? 1 : -1);
    }
    for (int64_t i = 0; i < x->count; i += parts) {
        nb_dims at = position_of(x->dims, i);
        bool is_double = inverse && is_half && 2 * at.d[1] % length != 0;
        double scale = inverse ? (1 + is_double) / (double)length : 1;
        double value[] = {scale * x->values[i], parts == 2 ? scale * x->values[i + 1] : 0};
        if (at.d[1] < (inverse && is_half ? length / 2 + 1 : length))
            add_element(y, at, value, roots, length);
    }
    expect(y);
}

#define TRANSFORMS(name, range, ...)                                                               \
    CONFORMS(name, .model = transform, .parameter = &(form){__VA_ARGS__}, range)
TRANSFORMS(a_short_one_is_a_product, RANGE(1, 9, 32), .type = NB_FLOAT32, {4, {2, N0, 3, 2}},
           .options.inverse = true)
TRANSFORMS(real_frames_are_padded_to_mixed_radices, RANGE(0, 3, 700), .type = NB_FLOAT32,
           {3, {N0, 100, 1}}, 120, {.onesided = true})
TRANSFORMS(half_a_spectrum_gives_a_real_signal, RANGE(1, 2, 9), .type = NB_FLOAT16,
           {3, {N0, 61, 2}}, .options = {.inverse = true, .onesided = true})
TRANSFORMS(a_long_one_takes_two_rounds, RANGE(1, 1, 2), .type = NB_FLOAT64, {3, {N0, 1700, 2}},
           1600)
TRANSFORMS(a_prime_length_is_a_convolution, RANGE(1, 2, 2), .type = NB_FLOAT32, {3, {N0, 521, 1}},
           .options.onesided = true)
TRANSFORMS(a_length_that_varies_is_one_too, RANGE(1, 77, 400), .type = NB_FLOAT32, {3, {2, N0, 2}},
           .options.inverse = true)

/* The signs are those that give an exported atan2 the phase that ONNX Runtime gives it. */
static void first_bins(const void *unused) {
    (void)unused;
    for (int64_t length = 16; length <= 20; length += 4) {
        tensor *x = input(NB_FLOAT32, NB_DIMS(N0, length, 1));
        x = multiply(unary(x, NB_UNARY_EXP), scalar(NB_FLOAT32, -1));
        tensor *y = result_of(nb_network_add_dft(network(), x->handle, 1, NULL, NULL), NB_FLOAT32,
                              NB_DIMS(x->dims.d[0], length, 2));
        for (int64_t i = 0; i < y->count; i++)
            y->values[i] = length == 20;
        expect(unary(relu(slice(slice(y, 1, 0, 1, 1), 2, 1, 2, 1)), NB_UNARY_SIGN));
    }
}
CONFORMS(a_negative_first_bin_has_a_settled_phase, .model = first_bins, RANGE(1, 3, 40))

static void bad_transforms_are_refused(void **state) {
    (void)state;
    evaluation *e =
        evaluate(transform, &(form){.type = NB_FLOAT32, {3, {1, 3, 2}}}, (extents){{1}});
    nb_network *n = e->network;
    nb_tensor *x = e->ports[0].value->handle;
    assert_null(nb_network_add_dft(n, x, -1, NULL, NULL));
    assert_fails(nb_network_status(n), NB_ERROR_INVALID_ARGUMENT, "the last axis");
    nb_network_clear_error(n);
    assert_null(nb_network_add_dft(n, x, 1, list(NB_DIMS(0))->handle, NULL));
    assert_fails(nb_network_status(n), NB_ERROR_INVALID_ARGUMENT, "the length is too small");
    nb_network_clear_error(n);
    assert_null(nb_network_add_dft(n, input(NB_FLOAT32, NB_DIMS(4, 3))->handle, 0, NULL, NULL));
    assert_fails(nb_network_status(n), NB_ERROR_INVALID_ARGUMENT, "1 or 2");
}

GROUP(transforms, TEST(a_short_one_is_a_product), TEST(real_frames_are_padded_to_mixed_radices),
      TEST(half_a_spectrum_gives_a_real_signal), TEST(a_long_one_takes_two_rounds),
      TEST(a_prime_length_is_a_convolution), TEST(a_length_that_varies_is_one_too),
      TEST(a_negative_first_bin_has_a_settled_phase), TEST(bad_transforms_are_refused));
