/* DequantizePacked: the block formats of GGUF. Each is a set of fields in a block's bytes, from
 * which follow int8 codes, and for each run of those a scale and perhaps an offset. */
#include "onnx_import/node.h"
#include <math.h>

typedef struct {
    nb_onnx_node *node;
    nb_tensor *bytes; /* [count, size] */
    int64_t count;
    nb_tensor *codes;            /* int32 [count, elements] */
    nb_tensor *scales, *offsets; /* float32 [count, runs] */
} blocks;

/* ---- Fields. Each is [count, its length]. ---- */

static nb_tensor *shaped(const blocks *b, nb_tensor *x, nb_dims shape) {
    return nb_onnx_reshape(b->node, x, nb_onnx_list(b->node, shape));
}

static nb_tensor *raw(const blocks *b, int at, int length) {
    return nb_onnx_slice(b->node, b->bytes, 1, at, at + length);
}

static nb_tensor *as_int(const blocks *b, nb_tensor *x) {
    return nb_onnx_cast(b->node, x, NB_INT32);
}

static nb_tensor *signed_bytes(const blocks *b, int at, int length) {
    return as_int(b, nb_onnx_cast(b->node, raw(b, at, length), NB_INT8));
}

static nb_tensor *joined(const blocks *b, nb_tensor *first, nb_tensor *second) {
    return nb_network_add_concatenation(b->node->network, (nb_tensor *[]){first, second}, 2, 1);
}

static nb_tensor *less(const blocks *b, nb_tensor *x, int bias) {
    return NB_ONNX_WITH(b->node, SUB, x, bias);
}

/* `high` above the `bits` of `low`. */
static nb_tensor *above(const blocks *b, nb_tensor *high, int bits, nb_tensor *low) {
    return NB_ONNX_APPLY(b->node, OR, NB_ONNX_WITH(b->node, SHIFT_LEFT, high, bits), low);
}

/* Values of `bits` each. Every `run` bytes give their lowest bits first, then the next. */
static nb_tensor *planes(const blocks *b, int at, int length, int bits, int run) {
    nb_onnx_node *node = b->node;
    nb_tensor *x =
        shaped(b, as_int(b, raw(b, at, length)), NB_DIMS(b->count, length / run, 1, run));
    nb_tensor *places = nb_onnx_count_to(node, nb_onnx_list(node, NB_DIMS(8 / bits)));
    nb_tensor *shifts = as_int(b, NB_ONNX_WITH(node, MUL, nb_onnx_align(node, places, 0, 2), bits));
    x = NB_ONNX_WITH(node, AND, NB_ONNX_APPLY(node, SHIFT_RIGHT, x, shifts), (1 << bits) - 1);
    return shaped(b, x, NB_DIMS(b->count, length * 8 / bits));
}

static nb_tensor *word(const blocks *b, int at, int length) {
    nb_tensor *x = as_int(b, raw(b, at, 1));
    for (int i = 1; i < length; i++)
        x = above(b, as_int(b, raw(b, at + i, 1)), 8 * i, x);
    return x;
}

static nb_tensor *half(const blocks *b, int at) {
    nb_tensor *bits = nb_onnx_cast(b->node, word(b, at, 2), NB_UINT16);
    return nb_onnx_widen(b->node, nb_network_add_bit_cast(b->node->network, bits, NB_FLOAT16));
}

/* The float16 at `at`, times each of some integers. */
static nb_tensor *multiples(const blocks *b, int at, nb_tensor *factors) {
    return NB_ONNX_APPLY(b->node, MUL, half(b, at), nb_onnx_cast(b->node, factors, NB_FLOAT32));
}

static nb_tensor *looked_up(const blocks *b, nb_type type, int count, const void *table,
                            nb_tensor *indices) {
    nb_network *network = b->node->network;
    return nb_network_add_gather(
        network, nb_network_add_constant(network, type, NB_DIMS(count), table), indices, 0);
}

/* ---- Formats with one scale ---- */

static void q1_0(blocks *b) {
    b->codes = less(b, NB_ONNX_WITH(b->node, MUL, planes(b, 2, 16, 1, 1), 2), 1);
    b->scales = half(b, 0);
}

static void q2_0(blocks *b) {
    b->codes = less(b, planes(b, 2, 16, 2, 1), 1);
    b->scales = half(b, 0);
}

static void q4_0(blocks *b) {
    b->codes = less(b, planes(b, 2, 16, 4, 16), 8);
    b->scales = half(b, 0);
}

static void q4_1(blocks *b) {
    b->codes = planes(b, 4, 16, 4, 16);
    b->scales = half(b, 0);
    b->offsets = half(b, 2);
}

static void q5_0(blocks *b) {
    b->codes = less(b, above(b, planes(b, 2, 4, 1, 1), 4, planes(b, 6, 16, 4, 16)), 16);
    b->scales = half(b, 0);
}

static void q5_1(blocks *b) {
    b->codes = above(b, planes(b, 4, 4, 1, 1), 4, planes(b, 8, 16, 4, 16));
    b->scales = half(b, 0);
    b->offsets = half(b, 2);
}

static void q8_0(blocks *b) {
    b->codes = signed_bytes(b, 2, 32);
    b->scales = half(b, 0);
}

static void q8_1(blocks *b) {
    b->codes = signed_bytes(b, 4, 32);
    b->scales = half(b, 0);
}

static void q8_k(blocks *b) {
    b->codes = signed_bytes(b, 4, 256);
    b->scales = nb_network_add_bit_cast(b->node->network, word(b, 0, 4), NB_FLOAT32);
}

/* A byte is a fraction of 256, and its first `count` digits in base 3 are codes. */
static nb_tensor *ternary_digits(const blocks *b, int at, int length, int count) {
    static const int32_t powers[] = {1, 3, 9, 27, 81};
    nb_onnx_node *node = b->node;
    nb_tensor *x = shaped(b, as_int(b, raw(b, at, length)), NB_DIMS(b->count, 1, length));
    x = NB_ONNX_APPLY(node, MUL, x,
                      nb_network_add_constant(node->network, NB_INT32, NB_DIMS(count, 1), powers));
    x = NB_ONNX_WITH(node, MUL, NB_ONNX_WITH(node, AND, x, 255), 3);
    return shaped(b, NB_ONNX_WITH(node, SHIFT_RIGHT, x, 8),
                  NB_DIMS(b->count, (int64_t)count * length));
}

static void tq1_0(blocks *b) {
    nb_tensor *most = joined(b, ternary_digits(b, 0, 32, 5), ternary_digits(b, 32, 16, 5));
    b->codes = less(b, joined(b, most, ternary_digits(b, 48, 4, 4)), 1);
    b->scales = half(b, 52);
}

static void tq2_0(blocks *b) {
    b->codes = less(b, planes(b, 0, 64, 2, 32), 1);
    b->scales = half(b, 64);
}

/* ---- Formats whose scales are quantized too ---- */

static void q2_k(blocks *b) {
    nb_tensor *factors = planes(b, 0, 16, 4, 16);
    b->codes = planes(b, 16, 64, 2, 32);
    b->scales = multiples(b, 80, nb_onnx_slice(b->node, factors, 1, 0, 16));
    b->offsets =
        NB_ONNX_UNARY(b->node, NEG, multiples(b, 82, nb_onnx_slice(b->node, factors, 1, 16, 32)));
}

static void q3_k(blocks *b) {
    b->codes = less(b, above(b, planes(b, 0, 32, 1, 32), 2, planes(b, 32, 64, 2, 32)), 4);
    nb_tensor *factors = above(b, planes(b, 104, 4, 2, 4), 4, planes(b, 96, 8, 4, 8));
    b->scales = multiples(b, 108, less(b, factors, 32));
}

/* Eight factors of 6 bits for the scales, and eight for the offsets. The first four of each have
 * a byte each, whose spare bits go above a nibble of the last four. */
static void read_six_bit_factors(blocks *b) {
    nb_onnx_node *node = b->node;
    nb_tensor *nibbles = planes(b, 12, 4, 4, 4), *made[2];
    for (int i = 0; i < 2; i++) {
        int at = 4 * i;
        nb_tensor *bytes = as_int(b, raw(b, 4 + at, 4));
        nb_tensor *last = above(b, NB_ONNX_WITH(node, SHIFT_RIGHT, bytes, 6), 4,
                                nb_onnx_slice(node, nibbles, 1, at, at + 4));
        made[i] = multiples(b, 2 * i, joined(b, NB_ONNX_WITH(node, AND, bytes, 63), last));
    }
    b->scales = made[0];
    b->offsets = NB_ONNX_UNARY(node, NEG, made[1]);
}

static void q4_k(blocks *b) {
    b->codes = planes(b, 16, 128, 4, 32);
    read_six_bit_factors(b);
}

static void q5_k(blocks *b) {
    b->codes = above(b, planes(b, 16, 32, 1, 32), 4, planes(b, 48, 128, 4, 32));
    read_six_bit_factors(b);
}

static void q6_k(blocks *b) {
    b->codes = less(b, above(b, planes(b, 128, 64, 2, 32), 4, planes(b, 0, 128, 4, 64)), 32);
    b->scales = multiples(b, 208, signed_bytes(b, 192, 16));
}

/* ---- Formats whose codes stand for 16 levels ---- */

static const int32_t uneven_levels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                        1,    13,   25,  38,  53,  69,  89,  113};
/* Twice the values of float4e2m1, so the scales are halved. */
static const int32_t float_levels[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

static void iq4_nl(blocks *b) {
    b->codes = looked_up(b, NB_INT32, 16, uneven_levels, planes(b, 2, 16, 4, 16));
    b->scales = half(b, 0);
}

static void iq4_xs(blocks *b) {
    b->codes = looked_up(b, NB_INT32, 16, uneven_levels, planes(b, 8, 128, 4, 16));
    nb_tensor *factors = above(b, planes(b, 2, 2, 2, 1), 4, planes(b, 4, 4, 4, 1));
    b->scales = multiples(b, 0, less(b, factors, 32));
}

static void mxfp4(blocks *b) {
    float scales[256];
    for (int code = 0; code < 256; code++)
        scales[code] = ldexpf(1, code - 128);
    b->codes = looked_up(b, NB_INT32, 16, float_levels, planes(b, 1, 16, 4, 16));
    b->scales = looked_up(b, NB_FLOAT32, 256, scales, word(b, 0, 1));
}

/* A scale is a float8e4m3fn whose sign is ignored, and GGUF takes the NaN without one as 0. */
static void nvfp4(blocks *b) {
    float scales[256];
    for (int code = 0; code < 256; code++) {
        int exponent = code >> 3 & 15, digits = (code & 7) + (exponent ? 8 : 0);
        scales[code] = code == 127 ? 0 : ldexpf((float)digits, (exponent ? exponent : 1) - 11);
    }
    b->codes = looked_up(b, NB_INT32, 16, float_levels, planes(b, 4, 32, 4, 8));
    b->scales = looked_up(b, NB_FLOAT32, 256, scales, as_int(b, raw(b, 0, 4)));
}

/* ---- The operator ---- */

typedef struct {
    const char *name;
    int elements, size; /* of a block, the latter in bytes */
    void (*read)(blocks *b);
} format;

#define FORMAT(name, elements, size)                                                               \
    { "gguf:" #name, elements, size, name }

static const format formats[] = {
    FORMAT(q1_0, 128, 18),  FORMAT(q2_0, 64, 18),   FORMAT(q4_0, 32, 18),
    FORMAT(q4_1, 32, 20),   FORMAT(q5_0, 32, 22),   FORMAT(q5_1, 32, 24),
    FORMAT(q8_0, 32, 34),   FORMAT(q8_1, 32, 36),   FORMAT(q8_k, 256, 292),
    FORMAT(tq1_0, 256, 54), FORMAT(tq2_0, 256, 66), FORMAT(q2_k, 256, 84),
    FORMAT(q3_k, 256, 110), FORMAT(q4_k, 256, 144), FORMAT(q5_k, 256, 176),
    FORMAT(q6_k, 256, 210), FORMAT(iq4_nl, 32, 18), FORMAT(iq4_xs, 256, 136),
    FORMAT(mxfp4, 32, 17),  FORMAT(nvfp4, 64, 36),
};

static const format *format_of(nb_onnx_node *node) {
    nb_onnx_require(node, "format");
    nb_label name = nb_onnx_string(node, "format", "");
    for (size_t i = 0; i < NB_COUNT(formats); i++)
        if (strcmp(formats[i].name, name.text) == 0)
            return &formats[i];
    NB_ONNX_UNSUPPORTED(node, "the format \"%s\" is not supported", name.text);
    return NULL;
}

/* By the layer that dequantizes, so that a matmul or a gather can read the codes as they are. */
static nb_tensor *dequantize(const blocks *b, const format *f, nb_dims shape) {
    nb_onnx_node *node = b->node;
    int64_t runs = nb_tensor_shape(b->scales).d[1], run = f->elements / runs;
    nb_dims coarse = shape;
    coarse.d[shape.rank - 1] /= run;
    nb_quantization_options options = {.axis = shape.rank - 1, .block_size = run};
    nb_tensor *codes = shaped(b, nb_onnx_cast(node, b->codes, NB_INT8), shape);
    nb_tensor *y = nb_network_add_dequantize(node->network, codes, shaped(b, b->scales, coarse),
                                             NULL, &options);
    if (!b->offsets)
        return y;
    y = shaped(b, y, NB_DIMS(b->count, runs, run));
    return shaped(b, NB_ONNX_APPLY(node, ADD, y, nb_onnx_align(node, b->offsets, 0, 3)), shape);
}

static nb_tensor *dequantize_packed(nb_onnx_node *node) {
    const format *f = format_of(node);
    nb_dims shape = nb_onnx_dims(node, "shape");
    nb_type type = nb_onnx_type_attribute(node, "output_dtype", NB_FLOAT32);
    if (!f || !nb_onnx_check(node, nb_dims_check(shape, "the shape", 0)))
        return NULL;
    int64_t volume = nb_dims_volume(shape);
    if (shape.rank < 1 || volume < 0 || volume > INT64_MAX / 2 ||
        shape.d[shape.rank - 1] % f->elements)
        return NB_ONNX_INVALID(node, "the shape %s needs rows of whole blocks of %d",
                               nb_dims_label(shape).text, f->elements);
    if (nb_tensor_type(node->in[0]) != NB_UINT8 || !nb_type_is_float(type))
        return NB_ONNX_INVALID(node, "it takes uint8, and gives a floating-point type");
    blocks b = {node, .count = volume / f->elements};
    nb_onnx_check_shape(node, node->in[0], "the input",
                        nb_onnx_list(node, NB_DIMS(b.count * f->size)));
    b.bytes = shaped(&b, node->in[0], NB_DIMS(b.count, f->size));
    f->read(&b);
    return nb_onnx_ok(node) ? nb_onnx_cast(node, dequantize(&b, f, shape), type) : NULL;
}

static const nb_onnx_operator rows[] = {{"DequantizePacked", 29, 1, 1, .parse = dequantize_packed}};
NB_ONNX_FAMILY(gguf, rows);
