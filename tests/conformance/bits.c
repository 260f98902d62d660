/* Bit casts, and arithmetic whose point is the last bits. */
#include "base/types.h"
#include "conformance/suite.h"
#include <math.h>

static tensor *bit_cast(const tensor *x, nb_type type) {
    return result_of(nb_network_add_bit_cast(network(), x->handle, type), type, x->dims);
}

static tensor *with_values(tensor *x, const double *values) {
    memcpy(x->values, values, (size_t)x->count * sizeof *values);
    return x;
}

/* Every 7th pattern of 16 bits, but for the NaNs, and the ends of each kind of number. */
static void halves(const void *parameter) {
    static const uint16_t ends[] = {1,      0x3FF,  0x400,  0x7BFF, 0x7C00,
                                    0x7F80, 0x8000, 0xFC00, 0xFF80};
    enum { STEPS = 65536 / 7, MOST = STEPS + COUNT_OF(ends) };
    nb_type type = type_in(parameter);
    double *codes = test_memory(MOST * sizeof *codes), *values = test_memory(MOST * sizeof *values);
    int count = 0;
    for (int i = 0; i < MOST; i++) {
        uint16_t code = i < STEPS ? (uint16_t)(7 * i) : ends[i - STEPS];
        codes[count] = code;
        values[count] = nb_scalar_load(type, &code, 0).real;
        count += !isnan(values[count]);
    }
    tensor *made = with_values(bit_cast(input_of(NB_UINT16, NB_DIMS(count), codes), type), values);
    tensor *given = input_of(type, NB_DIMS(count), values);
    expect(elementwise(made, given, NB_ELEMENTWISE_EQUAL));
    expect(with_values(bit_cast(given, NB_UINT16), codes));
    expect(with_values(bit_cast(made, NB_UINT16), codes));
    tensor *nans = bit_cast(input_of(NB_INT16, NB_DIMS(2), (double[]){0x7F81, -1}), type);
    expect(unary(with_values(nans, (double[]){NAN, NAN}), NB_UNARY_IS_NAN));
}
CONFORMS(float16_is_its_bits, .model = halves, OF_TYPE(NB_FLOAT16))
CONFORMS(bfloat16_is_its_bits, .model = halves, OF_TYPE(NB_BFLOAT16))

static void wide_floats(const void *unused) {
    (void)unused;
    /* A subnormal, -0, a signalling NaN, and a NaN with every bit set. */
    const double words[] = {1, INT32_MIN, 0x7FA00001, -1, 0x3F800001};
    const double longs[] = {1, -0x1p63, 0x7FF4p48, -1, 0x3FF8p48};
    expect(with_values(
        bit_cast(bit_cast(input_of(NB_INT32, NB_DIMS(5), words), NB_FLOAT32), NB_INT32), words));
    expect(with_values(
        bit_cast(bit_cast(input_of(NB_INT64, NB_DIMS(5), longs), NB_FLOAT64), NB_INT64), longs));
    const double numbers[] = {1.5, -2};
    expect(with_values(bit_cast(input_of(NB_FLOAT32, NB_DIMS(2), numbers), NB_UINT32),
                       (double[]){0x3FC00000, 0xC0000000}));
    expect(with_values(bit_cast(input_of(NB_FLOAT64, NB_DIMS(2), numbers), NB_INT64),
                       (double[]){0x3FF8p48, -0x1p62}));
}
CONFORMS(wide_floats_keep_every_bit, .model = wide_floats)
CONFORMS(wide_floats_keep_every_bit_under_fp16, .model = wide_floats,
         .precision = NB_PRECISION_FP16)

static void small_types(const void *unused) {
    (void)unused;
    nb_network *n = network();
    tensor *bytes = input_of(NB_UINT8, NB_DIMS(3), (double[]){0x38, 0xC2, 0});
    nb_tensor *nibbles = nb_network_add_cast(n, bytes->handle, NB_UINT4);
    nb_tensor *parts[] = {nb_network_add_bit_cast(n, bytes->handle, NB_FLOAT8_E4M3FN),
                          nb_network_add_bit_cast(n, nibbles, NB_INT4),
                          nb_network_add_bit_cast(n, bytes->handle, NB_BOOL)};
    const double expected[][3] = {{1, -2.5, 0}, {-8, 2, 0}, {1, 1, 0}};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        expect(with_values(
            result_of(nb_network_add_cast(n, parts[i], NB_FLOAT32), NB_FLOAT32, NB_DIMS(3)),
            expected[i]));
    assert_null(nb_network_add_bit_cast(n, nibbles, NB_UINT8));
    assert_fails(nb_network_status(n), NB_ERROR_INVALID_ARGUMENT, "4 bits, and uint8 has 8");
    nb_network_clear_error(n);
}
CONFORMS(small_types_are_their_bits, .model = small_types)

static void last_bits(const void *unused) {
    (void)unused;
    tensor *x = input_of(NB_FLOAT32, NB_DIMS(2), (double[]){0x1p-30, -0x1p-40});
    for (int code = NB_UNARY_EXPM1; code <= NB_UNARY_LOG1P; code++) {
        tensor *y = result_of(nb_network_add_unary(network(), x->handle, (nb_unary_operation)code),
                              NB_FLOAT32, x->dims);
        expect(elementwise(with_values(y, x->values), x, NB_ELEMENTWISE_DIV));
    }
}
CONFORMS(small_results_keep_their_digits, .model = last_bits)

GROUP(bits, TEST(float16_is_its_bits), TEST(bfloat16_is_its_bits), TEST(wide_floats_keep_every_bit),
      TEST(wide_floats_keep_every_bit_under_fp16), TEST(small_types_are_their_bits),
      TEST(small_results_keep_their_digits));
