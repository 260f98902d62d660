/* The float8, 6-bit, 4-bit and 2-bit types, against their definitions. */
#include "conformance/suite.h"
#include <math.h>

typedef struct {
    nb_type type;
    int exponent_bits, fraction_bits, bias;
    double largest;
} float_format;

static const float_format formats[] = {
    {NB_FLOAT8_E4M3FN, 4, 3, 7, 448},  {NB_FLOAT8_E4M3FNUZ, 4, 3, 8, 240},
    {NB_FLOAT8_E5M2, 5, 2, 15, 57344}, {NB_FLOAT8_E5M2FNUZ, 5, 2, 16, 57344},
    {NB_FLOAT6_E2M3, 2, 3, 1, 7.5},    {NB_FLOAT6_E3M2, 3, 2, 3, 28},
    {NB_FLOAT4_E2M1, 2, 1, 1, 6}};

static bool has_one_zero(nb_type type) {
    return type == NB_FLOAT8_E4M3FNUZ || type == NB_FLOAT8_E5M2FNUZ;
}

static bool has_only_numbers(nb_type type) {
    return nb_type_bits(type) < 8;
}

static int sign_bit(const float_format *f) {
    return 1 << (f->exponent_bits + f->fraction_bits);
}

/* What the bits would mean if the format had no end and no special values. */
static double magnitude_of(const float_format *f, int code) {
    int exponent = code >> f->fraction_bits;
    double fraction = (double)(code % (1 << f->fraction_bits)) / (1 << f->fraction_bits);
    return exponent ? ldexp(1 + fraction, exponent - f->bias) : ldexp(fraction, 1 - f->bias);
}

static double value_of(const float_format *f, int code) {
    double value = magnitude_of(f, code % sign_bit(f));
    if (value > f->largest || (has_one_zero(f->type) && code == sign_bit(f)))
        value = f->type == NB_FLOAT8_E5M2 && value == 65536 ? INFINITY : NAN;
    return code >= sign_bit(f) ? -value : value;
}

static double nearest(const float_format *f, double x, bool overflows) {
    if (isnan(x))
        return has_only_numbers(f->type) ? 0 : NAN;
    int code = 0;
    for (; magnitude_of(f, code) <= f->largest; code++) {
        double middle = (magnitude_of(f, code) + magnitude_of(f, code + 1)) / 2;
        if (fabs(x) < middle || (fabs(x) == middle && code % 2 == 0))
            break;
    }
    double value = magnitude_of(f, code);
    if (value > f->largest)
        value = !overflows || has_only_numbers(f->type) ? f->largest
                : f->type == NB_FLOAT8_E5M2             ? INFINITY
                                                        : NAN;
    return value == 0 && has_one_zero(f->type) ? 0 : copysign(value, x);
}

static void assert_same(double actual, double expected, nb_type type, double given) {
    if (isnan(expected) ? !isnan(actual)
                        : actual != expected || !signbit(actual) != !signbit(expected))
        fail_msg("%s of %a is %a, not %a", nb_type_name(type), given, actual, expected);
}

static void release_network(void *n) {
    nb_network_destroy(n);
}

static nb_network *new_network(void) {
    nb_network *n;
    assert_ok(nb_network_create(&n));
    test_defer(release_network, n);
    return n;
}

/* The parts, as float32, become the one output. The network has the one input "x". */
static const float *run_joined(nb_network *n, nb_tensor **parts, int count, const void *x) {
    for (int i = 0; i < count; i++)
        parts[i] = nb_network_add_cast(n, parts[i], NB_FLOAT32);
    nb_tensor *joined = nb_network_add_concatenation(n, parts, count, 0);
    assert_ok(nb_network_mark_output(n, joined, "y"));
    nb_engine *engine;
    assert_ok(nb_builder_build(make_builder(&(subject){0}), n, &engine));
    nb_context *context = make_context(reload(keep_engine(engine)));
    float *y = test_memory((size_t)nb_dims_volume(nb_tensor_shape(joined)) * sizeof *y);
    assert_ok(nb_context_set_tensor_address(context, "x", x));
    assert_ok(nb_context_set_tensor_address(context, "y", y));
    assert_ok(nb_context_execute_host(context));
    return y;
}

static void every_code_has_its_value(void **state) {
    (void)state;
    uint8_t bytes[256];
    for (int i = 0; i < 256; i++)
        bytes[i] = (uint8_t)i;
    for (size_t k = 0; k < COUNT_OF(formats); k++) {
        const float_format *f = &formats[k];
        int count = 256 * 8 / nb_type_bits(f->type);
        nb_network *n = new_network();
        nb_tensor *x = nb_network_add_input(n, "x", f->type, NB_DIMS(count));
        const float *y = run_joined(n, &x, 1, bytes);
        nb_array array = {.type = f->type, .shape = NB_DIMS(count), .data = bytes};
        for (int i = 0; i < count; i++) {
            int code = 0, bits = nb_type_bits(f->type);
            for (int at = (i + 1) * bits - 1; at >= i * bits; at--)
                code = 2 * code + (bytes[at / 8] >> at % 8 & 1);
            assert_same(y[i], value_of(f, code), f->type, code);
            assert_same(nb_array_get(&array, i), value_of(f, code), f->type, code);
        }
    }
}

/* Every tie of every format, its two neighbours, and the special values, with both signs. */
static int make_probes(float *x) {
    static const float special[] = {0, 1e-40F, 3e38F, INFINITY, NAN};
    int count = 0;
    for (int step = -20 * 16; step < 18 * 16; step++) {
        float value = ldexpf(1 + (float)(step & 15) / 16, (step - (step & 15)) / 16);
        x[count++] = value;
        x[count++] = nextafterf(value, 0);
        x[count++] = nextafterf(value, INFINITY);
    }
    for (size_t i = 0; i < COUNT_OF(special); i++)
        x[count++] = special[i];
    for (int i = 0; i < count; i++)
        x[count + i] = -x[i];
    return 2 * count;
}

static void casts_round_to_even_and_saturate_or_overflow(void **state) {
    (void)state;
    float *x = test_memory(4096 * sizeof *x);
    int count = make_probes(x);
    nb_network *n = new_network();
    nb_tensor *input = nb_network_add_input(n, "x", NB_FLOAT32, NB_DIMS(count));
    nb_tensor *parts[2 * COUNT_OF(formats)];
    for (size_t k = 0; k < COUNT_OF(parts); k++)
        parts[k] = nb_network_add_cast_with_options(n, input, formats[k / 2].type,
                                                    &(nb_cast_options){.overflows = k % 2});
    const float *y = run_joined(n, parts, COUNT_OF(parts), x);
    for (size_t k = 0; k < COUNT_OF(parts); k++)
        for (int i = 0; i < count; i++)
            assert_same(*y++, nearest(&formats[k / 2], x[i], k % 2), formats[k / 2].type, x[i]);
}

static void arrays_round_alike_and_refuse_to_saturate(void **state) {
    (void)state;
    float *x = test_memory(4096 * sizeof *x);
    for (int i = 0, count = make_probes(x); i < count; i++)
        for (size_t k = 0; k < COUNT_OF(formats) && isfinite(x[i]); k++) {
            const float_format *f = &formats[k];
            nb_array array = {.type = NB_FLOAT32, .data = &x[i]}, result;
            if (nb_array_convert(&array, f->type, NB_LAYOUT_LINEAR, &result) != NB_OK) {
                assert_true(fabsf(x[i]) > f->largest);
                continue;
            }
            assert_true(fabsf(x[i]) < 1.2 * f->largest);
            assert_same(nb_array_get(&result, 0), nearest(f, x[i], false), f->type, x[i]);
            nb_array_release(&result);
        }
}

static void powers_of_two_round_as_asked(void **state) {
    (void)state;
    const float least = 0x1p-127F, most = 0x1p127F;
    const float x[] = {0, 1e-40F, least, 1, 1.125F, 1.5F, 7, most, 2e38F, INFINITY, NAN};
    const float expected[][COUNT_OF(x)] = {{least, least, least, 1, 2, 2, 8, most, most, most, NAN},
                                           {least, least, least, 1, 1, 1, 4, most, most, most, NAN},
                                           {NAN, NAN, least, 1, 1, 2, 8, most, NAN, NAN, NAN}};
    nb_network *n = new_network();
    nb_tensor *input = nb_network_add_input(n, "x", NB_FLOAT32, NB_DIMS(COUNT_OF(x))), *parts[3];
    for (int k = 0; k < 3; k++)
        parts[k] = nb_network_add_cast_with_options(
            n, input, NB_FLOAT8_E8M0,
            &(nb_cast_options){.overflows = k == NB_ROUNDING_NEAREST, .rounding = (nb_rounding)k});
    const float *y = run_joined(n, parts, 3, x);
    for (int k = 0; k < 3; k++)
        for (size_t i = 0; i < COUNT_OF(x); i++)
            assert_same(*y++, expected[k][i], NB_FLOAT8_E8M0, x[i]);
}

static void packed_tensors_move_at_dynamic_odd_sizes(void **state) {
    (void)state;
    nb_network *n = new_network();
    nb_tensor *parts[] = {nb_network_add_input(n, "x", NB_INT4, NB_DIMS(-1, 3)),
                          nb_network_add_constant(n, NB_INT4, NB_DIMS(1, 3), "\x98\x0F")};
    nb_tensor *columns =
        nb_network_add_shuffle(n, nb_network_add_concatenation(n, parts, 2, 0),
                               &(nb_shuffle_options){.first_transpose = NB_DIMS(1, 0)});
    assert_ok(nb_network_mark_output(n, columns, "y"));
    assert_ok(nb_network_mark_output(n, nb_network_add_cast(n, columns, NB_UINT2), "low"));
    assert_ok(nb_network_mark_output(n, columns, "wide"));
    assert_ok(nb_network_set_io_format(n, "wide", NB_INT8, NB_LAYOUT_LINEAR));
    uint8_t values[2];
    assert_ok(nb_tensor_get_values(parts[1], values, sizeof values));
    assert_memory_equal(values, "\x98\x0F", sizeof values);

    nb_builder *builder = make_builder(&(subject){0});
    nb_profile *profile;
    nb_engine *engine;
    assert_ok(nb_builder_add_profile(builder, &profile));
    assert_ok(nb_profile_set_shape(profile, "x", NB_DIMS(1, 3), NB_DIMS(2, 3), NB_DIMS(5, 3)));
    assert_ok(nb_builder_build(builder, n, &engine));
    nb_context *context = make_context(reload(keep_engine(engine)));
    static const struct {
        const char *y, *low;
        int8_t wide[9];
    } expected[] = {{"\x81\x92\xF3", "\x61\x0F", {1, -8, 2, -7, 3, -1}},
                    {"\x41\x28\x95\x63\x0F", "\x81\xB5\x03", {1, 4, -8, 2, 5, -7, 3, 6, -1}}};
    for (size_t rows = 1; rows <= 2; rows++) {
        size_t count = 3 * (rows + 1), sizes[] = {(count + 1) / 2, (count + 3) / 4, count};
        const void *wanted[] = {expected[rows - 1].y, expected[rows - 1].low,
                                expected[rows - 1].wide};
        const char *names[] = {"y", "low", "wide"};
        buffer outputs[3];
        nb_dims shape;
        assert_ok(nb_context_set_input_shape(context, "x", NB_DIMS((int64_t)rows, 3)));
        assert_ok(nb_context_set_tensor_address(context, "x", "\x21\x43\x65"));
        for (int i = 0; i < 3; i++) {
            outputs[i] = buffer_create(false, NULL, sizes[i]);
            assert_ok(nb_context_set_tensor_address(context, names[i], outputs[i].address));
            assert_ok(nb_context_get_tensor_shape(context, names[i], &shape));
            assert_true(shape.rank == 2 && shape.d[0] == 3 && shape.d[1] == (int64_t)rows + 1);
        }
        assert_ok(nb_context_execute_host(context));
        for (int i = 0; i < 3; i++)
            assert_memory_equal(buffer_read(outputs[i]), wanted[i], sizes[i]);
    }
}

static void dynamic_quantization_finds_each_blocks_scale(void **state) {
    (void)state;
    const float x[] = {1, -12, 5.2F, 0, 0, 0, 4.5F, -1.2F};
    nb_network *n = new_network();
    nb_tensor *input = nb_network_add_input(n, "x", NB_FLOAT32, NB_DIMS(8)), *parts[5];
    nb_quantization_options options = {.block_size = 3, .type = NB_FLOAT4_E2M1};
    parts[0] = nb_network_add_dynamic_quantize(n, nb_network_add_identity(n, input),
                                               NB_FLOAT8_E4M3FN, &parts[1], &options);
    parts[2] = nb_network_add_dequantize(n, parts[0], parts[1], NULL,
                                         &(nb_quantization_options){.block_size = 3});
    parts[3] = nb_network_add_dynamic_quantize(n, input, NB_FLOAT8_E8M0, &parts[4],
                                               &(nb_quantization_options){.type = NB_INT4});
    parts[4] = nb_network_add_unsqueeze(n, parts[4], NB_DIMS(0));
    const float *y = run_joined(n, parts, 5, x);
    const float expected[][8] = {{0.5F, -6, 3, 0, 0, 0, 6, -1.5F},
                                 {2, 1, 0.75F},
                                 {1, -12, 6, 0, 0, 0, 4.5F, -1.125F},
                                 {0, -6, 3, 0, 0, 0, 2, -1},
                                 {2}};
    for (int k = 0; k < 5; k++)
        for (int i = 0; i < nb_tensor_shape(parts[k]).d[0]; i++)
            assert_float_equal(*y++, expected[k][i], 0);
}

static void compact_types_are_not_computed_with(void **state) {
    (void)state;
    nb_network *n = new_network();
    nb_tensor *x = nb_network_add_input(n, "x", NB_FLOAT4_E2M1, NB_DIMS(1, 2, 2));
    for (int k = 0; k < 5; k++) {
        assert_null(k == 0   ? nb_network_add_elementwise(n, x, x, NB_ELEMENTWISE_ADD)
                    : k == 1 ? nb_network_add_elementwise(n, x, x, NB_ELEMENTWISE_LESS)
                    : k == 2 ? nb_network_add_reduce(n, x, NB_REDUCTION_MAX, NB_DIMS(1), false)
                    : k == 3 ? nb_network_add_activation(n, x, NB_ACTIVATION_RELU, NULL)
                             : nb_network_add_matrix_multiply(n, x, x, NULL));
        assert_fails(nb_network_status(n), NB_ERROR_INVALID_ARGUMENT, "float4e2m1");
        nb_network_clear_error(n);
    }
    assert_fails(nb_network_set_io_format(n, "x", NB_TYPE_NONE, NB_LAYOUT_CHANNELS_LAST),
                 NB_ERROR_INVALID_ARGUMENT, "under 8 bits");
}

GROUP(compact, TEST(every_code_has_its_value), TEST(casts_round_to_even_and_saturate_or_overflow),
      TEST(arrays_round_alike_and_refuse_to_saturate), TEST(powers_of_two_round_as_asked),
      TEST(packed_tensors_move_at_dynamic_odd_sizes),
      TEST(dynamic_quantization_finds_each_blocks_scale),
      TEST(compact_types_are_not_computed_with));
