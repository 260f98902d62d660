/* Quantized weights under floating-point activations: they are right, and they stay narrow. */
#include "support/codes.h"
#include "conformance/suite.h"
#include "support/description.h"
#include "support/random.h"

static tensor *times(tensor *x, tensor *w) {
    return matrix_multiply(x, w, (nb_matrix_multiply_options){0});
}

static double weight_bytes(const nb_engine *engine) {
    return number_in(describe(engine), "weight_bytes");
}

/* Checks the results, and how many steps multiply by codes. */
static nb_engine *conform_with(subject s, int products) {
    nb_engine *engine = build(&s);
    assert_int_equal(count_steps(engine, "-bit ["), products);
    check_engine(s, engine);
    return engine;
}

/* ---- Every kind ---- */

typedef enum { PLAIN, BIASED, SCALED, OF_TRANSPOSED_ROWS, PROJECTED, GATHERED, USE_COUNT } use;

typedef struct {
    code_format format;
    int64_t depth, columns;
    use use;
} drawn;

static void drawn_model(const void *parameter) {
    const drawn *d = parameter;
    nb_type type = d->format.type;
    tensor *x = d->use == OF_TRANSPOSED_ROWS
                    ? transpose(input(type, NB_DIMS(d->depth, N0)), NB_DIMS(1, 0))
                    : input(type, NB_DIMS(2, N0, d->depth));
    tensor *w = dequantized_weights(d->format, d->depth, d->columns), *y = times(x, w);
    if (d->use == SCALED)
        y = multiply(y, weights(type, NB_DIMS(d->columns), 1, 2));
    if (d->use == BIASED || d->use == SCALED)
        y = relu(add(y, weights(type, NB_DIMS(d->columns), -0.1, 0.1)));
    if (d->use == PROJECTED) {
        tensor *other = times(x, dequantized_weights(d->format, d->depth, d->columns));
        y = join(transpose(y, NB_DIMS(0, 2, 1)), transpose(other, NB_DIMS(0, 2, 1)), 1);
    }
    if (d->use == GATHERED)
        expect(gather(
            w, input_between(NB_INT64, NB_DIMS(N0), (double)-d->columns, (double)d->columns - 1),
            1));
    expect(y);
}

static void check_drawn(uint64_t seed) {
    static const nb_type codes[] = {NB_UINT4, NB_INT8,  NB_UINT4, NB_INT2,
                                    NB_INT4,  NB_UINT8, NB_UINT2, NB_FLOAT4_E2M1};
    static const nb_type types[] = {NB_FLOAT32, NB_FLOAT32, NB_FLOAT16, NB_BFLOAT16};
    static const int64_t blocks[] = {16, 32, 32, 48, 128, BY_CHANNEL, BY_TENSOR};
    size_t kind = seed % COUNT_OF(codes);
    drawn d = {.format = {codes[kind], .has_table = kind == 2}};
    d.format.block = blocks[random_int(&seed, 0, COUNT_OF(blocks) - 1)];
    d.format.type = types[random_int(&seed, 0, COUNT_OF(types) - 1)];
    d.format.is_transposed = random_int(&seed, 0, 1);
    if (!d.format.has_table && d.format.codes != NB_FLOAT4_E2M1)
        d.format.zero_points = (zero_kind)random_int(&seed, NO_ZERO_POINTS, REAL_ZERO_POINTS);
    d.depth = random_int(&seed, 0, 1) ? 32 * random_int(&seed, 1, 5) : random_int(&seed, 16, 150);
    d.columns = random_int(&seed, 0, 1) ? 8 * random_int(&seed, 1, 5) : random_int(&seed, 1, 37);
    d.use = (use)random_int(&seed, 0, USE_COUNT - 1);
    subject s = {drawn_model, &d, RANGE(0, 1, 5), .least_scale = 0.5};
    s.precision = d.format.type == NB_FLOAT32 && random_int(&seed, 0, 1) ? NB_PRECISION_FP16
                                                                         : NB_PRECISION_FP32;
    nb_engine *engine = build(&s);
    /* Two with their own tables, or that each have one zero point, as a number, are not alike. */
    bool may_be_uniform = d.format.zero_points && (d.format.block == BY_TENSOR || d.columns < 8);
    bool may_differ = d.use == PROJECTED && (d.format.has_table || may_be_uniform);
    assert_in_range(count_steps(engine, "-bit ["), 1, 1 + may_differ);
    check_engine(s, engine);
}

static void random_codes_are_right(void **state) {
    (void)state;
    for_each_seed(test_target == NB_TARGET_CPU ? 40 : 4, check_drawn);
}

/* ---- Sizes ---- */

enum { DEPTH = 64, TOKENS = 40 };

static void tied(const void *format) {
    tensor *w = dequantized_weights(*(const code_format *)format, DEPTH, TOKENS);
    tensor *table = transpose(w, NB_DIMS(1, 0));
    expect(times(gather(table, input_between(NB_INT64, NB_DIMS(N0), 0, TOKENS - 1), 0), w));
    expect(gather(table, input_between(NB_INT64, NB_DIMS(3), 0, TOKENS - 1), 0));
}

static void a_tied_table_is_held_once(void **state) {
    (void)state;
    code_format format = {NB_UINT4, 32, WHOLE_ZERO_POINTS, NB_FLOAT16, .is_transposed = true};
    nb_engine *engine = conform_with((subject){tied, &format, RANGE(1, 1, 3)}, 1);
    assert_int_equal(weight_bytes(engine), TOKENS * (DEPTH / 2 + DEPTH / 32 * (2 + 1)));
    assert_int_equal(count_steps(engine, ""), 3);
    assert_int_equal(weight_bytes(reload(engine)), weight_bytes(engine));
}

static void product(const void *format) {
    expect(times(input(NB_FLOAT32, NB_DIMS(N0, DEPTH)),
                 dequantized_weights(*(const code_format *)format, DEPTH, TOKENS)));
}

static void bytes_by_channel_stay_bytes(void **state) {
    (void)state;
    code_format format = {NB_INT8, .block = BY_CHANNEL};
    nb_engine *engine =
        conform_with((subject){product, &format, NB_PRECISION_FP16, RANGE(1, 1, 3)}, 1);
    assert_int_equal(weight_bytes(engine), TOKENS * (DEPTH + sizeof(float)));
    assert_int_equal(count_steps(engine, "matmul float16"), 1);
}

static void weights_beyond_float16_are_multiplied_in_float32(void **state) {
    (void)state;
    static const code_format formats[] = {
        {NB_INT4, 32, .gain = 1e5},
        {NB_INT4, 32, .gain = 1e-8},
        {NB_UINT4, 32, .has_table = true, .gain = 1e3, .reach = 127},
        {NB_UINT4, 32, .has_table = true, .gain = 1e-4, .reach = 1e-3},
        {NB_UINT4, 32, REAL_ZERO_POINTS, .gain = 1e3, .reach = 100}};
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        nb_engine *engine =
            conform_with((subject){product, &formats[i], NB_PRECISION_FP16, RANGE(1, 1, 3)}, 1);
        assert_int_equal(count_steps(engine, "matmul float32"), 1);
    }
}

static void two_products(const void *format) {
    tensor *w = dequantized_weights(*(const code_format *)format, DEPTH, TOKENS);
    expect(dense(relu(times(input(NB_FLOAT32, NB_DIMS(N0, DEPTH)), w)), 8, false));
}

/* The scales alone would fit. */
static void the_sums_of_such_weights_stay_in_float32(void **state) {
    (void)state;
    code_format format = {NB_INT8, 32, .gain = 1e3};
    conform_with((subject){two_products, &format, NB_PRECISION_FP16, RANGE(1, 1, 3)}, 1);
}

static void a_table_beyond_float16_is_dequantized(void **state) {
    (void)state;
    code_format format = {NB_UINT4, 32, .has_table = true, .gain = 1e-6, .reach = 1e6};
    conform_with((subject){product, &format, NB_PRECISION_FP16, RANGE(1, 1, 3)}, 0);
}

static void short_blocks_are_dequantized(void **state) {
    (void)state;
    conform_with((subject){product, &(code_format){NB_INT4, .block = 8}, RANGE(1, 1, 3)}, 0);
}

/* Their blocks run along N. */
static void product_with_turned_weights(const void *unused) {
    (void)unused;
    tensor *w = dequantized_weights((code_format){NB_INT4, .block = 16}, DEPTH, TOKENS);
    expect(times(input(NB_FLOAT32, NB_DIMS(N0, TOKENS)), transpose(w, NB_DIMS(1, 0))));
}

static void blocks_across_channels_are_dequantized(void **state) {
    (void)state;
    conform_with((subject){product_with_turned_weights, RANGE(1, 1, 3)}, 0);
}

/* The first starts with a block, and the second within one. */
static void products_with_slices(const void *unused) {
    (void)unused;
    tensor *w =
        dequantized_weights((code_format){NB_INT4, 32, .zero_points = WHOLE_ZERO_POINTS}, 96, 9);
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 48));
    static const int64_t starts[] = {32, 16, 3};
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        expect(times(x, slice(slice(w, 0, starts[i], starts[i] + 48, 1), 1, 7, 0, -2)));
}

static void slices_of_weights_keep_their_own_scales(void **state) {
    (void)state;
    conform_with((subject){products_with_slices, RANGE(1, 1, 3)}, 2);
}

/* The depth of x is known only by the guard that it is that of the weights. */
static void product_of_open_depth(const void *format) {
    tensor *x = input(NB_FLOAT32, NB_DIMS(3, N0));
    expect(times(x, dequantized_weights(*(const code_format *)format, DEPTH, TOKENS)));
}

static void the_depth_of_x_may_be_dynamic(void **state) {
    (void)state;
    code_format format = {NB_INT4, .block = 16};
    subject s = {product_of_open_depth, &format, RANGE(1, DEPTH, DEPTH)};
    nb_engine *engine = build(&s);
    assert_int_equal(count_steps(engine, "by 4-bit [1,64,40]"), 1);
    check_engine((subject){product_of_open_depth, &format, RANGE(DEPTH, DEPTH, DEPTH)}, engine);
}

/* ---- Among other layers ---- */

/* A GPU pads the float products' odd widths. */
static void among_floats(const void *unused) {
    (void)unused;
    tensor *x = relu(dense(input(NB_FLOAT32, NB_DIMS(N0, 16)), 45, true));
    x = relu(times(x, dequantized_weights((code_format){NB_INT4, .block = 16}, 45, 19)));
    expect(dense(x, 8, true));
}

static void codes_go_with_float_products(void **state) {
    (void)state;
    conform_with((subject){among_floats, .precision = NB_PRECISION_FP16, RANGE(1, 40, 40)}, 1);
}

static void in_a_loop(const void *unused) {
    (void)unused;
    enum { TRIPS = 3 };
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 32)), *expected = x;
    tensor *w = dequantized_weights((code_format){NB_INT4, .block = 16}, 32, 32);
    for (int i = 0; i < TRIPS; i++)
        expected = times(expected, w);
    nb_network_begin_loop(network(), &(nb_loop_options){.length = scalar(NB_INT64, TRIPS)->handle});
    tensor *now = copy_as(nb_network_add_carried(network(), x->handle), x);
    nb_loop_output output = {times(now, w)->handle, .carried = now->handle};
    nb_tensor *result = NULL;
    assert_ok(nb_network_end_loop(network(), NULL, &output, 1, &result));
    expect(copy_as(result, expected));
}

static void a_loop_reads_codes_from_outside(void **state) {
    (void)state;
    conform_with((subject){in_a_loop, RANGE(1, 1, 3)}, 1);
}

/* ---- The layers' own arguments ---- */

static void unpacking(const void *unused) {
    (void)unused;
    tensor *bytes = input(NB_UINT8, NB_DIMS(N0, 3));
    for (int bits = 2; bits <= 4; bits += 2) {
        nb_tensor *codes =
            nb_network_add_unpack(network(), bytes->handle, bits == 2 ? NB_UINT2 : NB_UINT4);
        tensor *y = result_of(nb_network_add_cast(network(), codes, NB_INT32), NB_INT32,
                              NB_DIMS(bytes->dims.d[0], 24 / bits));
        for (int64_t i = 0; i < y->count; i++)
            y->values[i] = (int)bytes->values[i * bits / 8] >> (i * bits % 8) & ((1 << bits) - 1);
        expect(y);
    }
}
CONFORMS(bytes_are_unpacked, .model = unpacking, RANGE(0, 2, 5))

static void assert_no_layer(const nb_tensor *result, const char *words) {
    assert_null(result);
    assert_fails(nb_network_status(network()), NB_ERROR_INVALID_ARGUMENT, words);
    nb_network_clear_error(network());
}

static void misusing(const void *unused) {
    (void)unused;
    nb_network *n = network();
    nb_tensor *bytes = input(NB_UINT8, NB_DIMS(4))->handle, *one = scalar(NB_FLOAT32, 1)->handle;
    nb_tensor *codes = nb_network_add_unpack(n, bytes, NB_UINT4);
    nb_quantization_options fit = {.table = weights(NB_FLOAT32, NB_DIMS(16), 0, 1)->handle};
    nb_quantization_options unfit = {.table = weights(NB_FLOAT32, NB_DIMS(15), 0, 1)->handle};
    assert_no_layer(nb_network_add_unpack(n, bytes, NB_INT8), "not uint8 to int8");
    assert_no_layer(nb_network_add_unpack(n, one, NB_INT4), "not float32 to int4");
    assert_no_layer(nb_network_add_unpack(n, scalar(NB_UINT8, 1)->handle, NB_INT4), "rank");
    assert_no_layer(nb_network_add_dequantize(n, codes, one, NULL, &unfit), "float32[15]");
    assert_no_layer(nb_network_add_dequantize(n, bytes, one, NULL, &fit), "for one of uint8");
    assert_no_layer(nb_network_add_quantize(n, one, one, NULL, &fit), "only for dequantizing");
    assert_no_layer(nb_network_add_dequantize(n, codes, one, scalar(NB_FLOAT16, 1)->handle, NULL),
                    "float16");
}

static void misfit_tables_and_types_are_refused(void **state) {
    (void)state;
    evaluate(misusing, NULL, (extents){0});
}

GROUP(codes, TEST(random_codes_are_right), TEST(a_tied_table_is_held_once),
      TEST(bytes_by_channel_stay_bytes), TEST(weights_beyond_float16_are_multiplied_in_float32),
      TEST(the_sums_of_such_weights_stay_in_float32), TEST(a_table_beyond_float16_is_dequantized),
      TEST(the_depth_of_x_may_be_dynamic), TEST(short_blocks_are_dequantized),
      TEST(blocks_across_channels_are_dequantized), TEST(slices_of_weights_keep_their_own_scales),
      TEST(codes_go_with_float_products), TEST(a_loop_reads_codes_from_outside),
      TEST(bytes_are_unpacked), TEST(misfit_tables_and_types_are_refused));
