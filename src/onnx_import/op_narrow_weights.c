/* ONNX Runtime's operators whose weights are quantized in blocks. Each dequantizes all of its
 * weights, which the compiler recognises, and so keeps them as narrow as they are. */
#include "onnx_import/node.h"
#include <inttypes.h>

/* ---- Attributes and shapes ---- */

static int64_t extent_attribute(nb_onnx_node *node, const char *name) {
    int64_t value = nb_onnx_require(node, name) ? nb_onnx_int(node, name, 1) : 1;
    if (value >= 1 && value <= INT32_MAX)
        return value;
    NB_ONNX_INVALID(node, "%s is %" PRId64 ", but has to be 1 to %d", name, value, INT32_MAX);
    return 1;
}

static int64_t checked_block(nb_onnx_node *node, int64_t block) {
    if (block >= 16 && block <= INT32_MAX && !(block & (block - 1)))
        return block;
    NB_ONNX_INVALID(node, "block_size is %" PRId64 ", but has to be a power of 2 from 16 to 2^30",
                    block);
    return 16;
}

static int bits_attribute(nb_onnx_node *node) {
    int64_t bits = nb_onnx_int(node, "bits", 4);
    if (bits == 2 || bits == 4 || bits == 8)
        return (int)bits;
    NB_ONNX_UNSUPPORTED(node, "bits is %" PRId64 ", but only 2, 4 and 8 are supported", bits);
    return 4;
}

/* Exporters leave an input out by giving an empty tensor, too. */
static nb_tensor *optional(nb_onnx_node *node, int input) {
    return node->in[input] && nb_dims_volume(nb_tensor_shape(node->in[input])) ? node->in[input]
                                                                               : NULL;
}

/* `x` with this shape, which it may have had flat, or with other axes after the first. */
static nb_tensor *shaped(nb_onnx_node *node, nb_tensor *x, const char *what, nb_type type,
                         nb_dims shape) {
    nb_dims given = nb_tensor_shape(x);
    if (!x)
        return NULL;
    if (nb_tensor_type(x) != type)
        return NB_ONNX_INVALID(node, "%s is %s, but has to be %s", what,
                               nb_type_name(nb_tensor_type(x)), nb_type_name(type));
    if (nb_dims_volume(given) != nb_dims_volume(shape) ||
        (given.rank > 1 && shape.rank > 1 && given.d[0] != shape.d[0]))
        return NB_ONNX_INVALID(node, "%s has the shape %s, but the attributes call for %s", what,
                               nb_dims_label(given).text, nb_dims_label(shape).text);
    return nb_onnx_reshape(node, x, nb_onnx_list(node, shape));
}

static nb_type type_of_activations(nb_onnx_node *node, int64_t depth, const char *attribute) {
    nb_dims shape = nb_tensor_shape(node->in[0]);
    nb_type type = nb_tensor_type(node->in[0]);
    if (nb_compute_type(type) != NB_FLOAT32)
        NB_ONNX_INVALID(node, "A is %s, but has to be float32, float16 or bfloat16",
                        nb_type_name(type));
    if (shape.rank < 1 || (shape.d[shape.rank - 1] >= 0 && shape.d[shape.rank - 1] != depth))
        NB_ONNX_INVALID(node, "A has the shape %s, but %s is %" PRId64, nb_dims_label(shape).text,
                        attribute, depth);
    return type;
}

/* ---- Codes ---- */

/* The first `count` codes along the last axis of some bytes. */
static nb_tensor *codes_in(nb_onnx_node *node, nb_tensor *bytes, int bits, int64_t count) {
    if (bits < 8)
        bytes = nb_network_add_unpack(node->network, bytes, bits == 4 ? NB_UINT4 : NB_UINT2);
    return nb_onnx_slice(node, bytes, -1, 0, count);
}

static nb_tensor *middle_code(nb_onnx_node *node, nb_tensor *scales, int bits) {
    return nb_onnx_number(node, scales, 1 << (bits - 1));
}

/* ---- MatMulNBits ---- */

enum { A, B, SCALES, ZERO_POINTS, GROUPS, BIAS };

typedef struct {
    int64_t depth, block, blocks;
    nb_tensor *x, *codes, *scales, *zero_points;
} factors;

static nb_tensor *zero_points_of(nb_onnx_node *node, const factors *f, int64_t columns, int bits) {
    nb_tensor *given = optional(node, ZERO_POINTS);
    if (!given)
        return middle_code(node, f->scales, bits);
    if (nb_tensor_type(given) != NB_UINT8)
        return shaped(node, given, "zero_points", nb_tensor_type(f->x),
                      NB_DIMS(columns, f->blocks));
    nb_dims packed = NB_DIMS(columns, nb_divide_up(f->blocks * bits, 8));
    return codes_in(node, shaped(node, given, "zero_points", NB_UINT8, packed), bits, f->blocks);
}

/* The positions along K, group by group; NULL unless each group has as many as its block. */
static const int64_t *order_of_groups(nb_onnx_node *node, const factors *f, nb_tensor *groups) {
    size_t count = 0;
    const int64_t *given = nb_onnx_constant(node, groups, "g_idx", NB_INT64, &count);
    int64_t *order = given ? nb_onnx_scratch(node, count, sizeof *order) : NULL;
    int64_t *sizes = given ? nb_onnx_scratch(node, (size_t)f->blocks, sizeof *sizes) : NULL;
    bool is_even = order && sizes;
    for (size_t k = 0; order && sizes && k < count; k++) {
        if (given[k] < 0 || given[k] >= f->blocks) {
            NB_ONNX_INVALID(node, "g_idx[%zu] is %" PRId64 ", but there are %" PRId64 " blocks", k,
                            given[k], f->blocks);
            return NULL;
        }
        int64_t place = given[k] * f->block + sizes[given[k]]++;
        is_even = is_even && sizes[given[k]] <= f->block && place < f->depth;
        if (is_even)
            order[place] = (int64_t)k;
    }
    return is_even ? order : NULL;
}

/* g_idx names a block for each position along K. Sorting both factors by it restores the blocks. */
static void follow_groups(nb_onnx_node *node, factors *f) {
    nb_network *network = node->network;
    nb_tensor *groups = node->in[GROUPS];
    int64_t padded = f->blocks * f->block;
    nb_dims shape = NB_DIMS(nb_dims_volume(nb_tensor_shape(groups)) == padded ? padded : f->depth);
    groups = nb_onnx_slice(node, shaped(node, groups, "g_idx", NB_INT32, shape), 0, 0, f->depth);
    const int64_t *order = nb_tensor_is_constant(groups) ? order_of_groups(node, f, groups) : NULL;
    if (!order) {
        groups =
            nb_network_add_index_check(network, groups, nb_onnx_list(node, NB_DIMS(f->blocks)));
        f->scales = nb_network_add_gather(network, f->scales, groups, 1);
        if (nb_onnx_rank(f->zero_points) > 0)
            f->zero_points = nb_network_add_gather(network, f->zero_points, groups, 1);
        f->block = 1;
        return;
    }
    int64_t in_place = 0;
    while (in_place < f->depth && order[in_place] == in_place)
        in_place++;
    if (in_place == f->depth)
        return;
    nb_tensor *positions = nb_network_add_constant(network, NB_INT64, NB_DIMS(f->depth), order);
    nb_tensor *depth = nb_onnx_extent(node, f->x, nb_onnx_rank(f->x) - 1);
    nb_network_add_assertion(network, depth, nb_onnx_list(node, NB_DIMS(f->depth)),
                             "the last axis of A is not K");
    f->x = nb_network_add_gather(network, f->x, positions, -1);
    f->codes = nb_network_add_gather(network, f->codes, positions, 1);
}

static nb_tensor *matmul_nbits(nb_onnx_node *node) {
    int bits = bits_attribute(node);
    int64_t columns = extent_attribute(node, "N"), level = nb_onnx_int(node, "accuracy_level", 0);
    factors f = {extent_attribute(node, "K"), .x = node->in[A]};
    f.block = checked_block(node, extent_attribute(node, "block_size"));
    f.blocks = nb_divide_up(f.depth, f.block);
    if (level < 0 || level > 4) /* it only allows A to be rounded */
        NB_ONNX_INVALID(node, "accuracy_level is %" PRId64 ", but has to be 0 to 4", level);
    if (nb_onnx_int(node, "weight_prepacked", 0))
        NB_ONNX_UNSUPPORTED(
            node, "weight_prepacked is not supported; export the weights in the plain layout");
    nb_type type = type_of_activations(node, f.depth, "K");
    int64_t bytes = f.block * bits / 8;
    nb_tensor *rows = shaped(node, node->in[B], "B", NB_UINT8, NB_DIMS(columns, f.blocks, bytes));
    rows = nb_onnx_reshape(node, rows, nb_onnx_list(node, NB_DIMS(columns, f.blocks * bytes)));
    f.codes = codes_in(node, rows, bits, f.depth);
    f.scales = shaped(node, node->in[SCALES], "scales", type, NB_DIMS(columns, f.blocks));
    f.zero_points = zero_points_of(node, &f, columns, bits);
    if (optional(node, GROUPS) && nb_onnx_ok(node))
        follow_groups(node, &f);
    nb_tensor *weights =
        nb_network_add_dequantize(node->network, f.codes, f.scales, f.zero_points,
                                  &(nb_quantization_options){.axis = 1, .block_size = f.block});
    nb_tensor *y = nb_network_add_matrix_multiply(
        node->network, f.x, weights, &(nb_matrix_multiply_options){.transpose_b = true});
    return nb_onnx_add_bias(node, y,
                            shaped(node, optional(node, BIAS), "bias", type, NB_DIMS(columns)));
}

/* ---- MatMulBnb4 ---- */

/* FP4 and NF4, as bitsandbytes defines them. */
static const float bnb4_tables[2][16] = {
    {0, 1.0F / 192, 2.0F / 3, 1, 1.0F / 3, 0.5F, 1.0F / 6, 0.25F, -0.0F, -1.0F / 192, -2.0F / 3, -1,
     -1.0F / 3, -0.5F, -1.0F / 6, -0.25F},
    {-1, -0.6961928009986877F, -0.5250730514526367F, -0.39491748809814453F, -0.28444138169288635F,
     -0.18477343022823334F, -0.09105003625154495F, 0, 0.07958029955625534F, 0.16093020141124725F,
     0.24611230194568634F, 0.33791524171829224F, 0.44070982933044434F, 0.5626170039176941F,
     0.7229568362236023F, 1}};

/* Its blocks run on from row to row, and a byte's first code is in the high bits. */
static nb_tensor *matmul_bnb4(nb_onnx_node *node) {
    nb_network *network = node->network;
    int64_t depth = extent_attribute(node, "K"), columns = extent_attribute(node, "N");
    int64_t block = checked_block(node, extent_attribute(node, "block_size"));
    int64_t kind = nb_onnx_require(node, "quant_type") ? nb_onnx_int(node, "quant_type", 0) : 0;
    if (kind != 0 && kind != 1)
        return NB_ONNX_INVALID(node, "quant_type is %" PRId64 ", but has to be 0 (FP4) or 1 (NF4)",
                               kind);
    bool transposes = nb_onnx_int(node, "transB", 1) != 0;
    nb_type type = type_of_activations(node, transposes ? depth : columns, transposes ? "K" : "N");
    int64_t count = columns * depth, bytes = nb_divide_up(count, 2);
    nb_tensor *pairs = shaped(node, node->in[B], "B", NB_UINT8, NB_DIMS(bytes));
    pairs = nb_network_add_unpack(network, nb_network_add_unsqueeze(network, pairs, NB_DIMS(1)),
                                  NB_UINT4);
    pairs = nb_network_add_slice(network, pairs, nb_onnx_list(node, NB_DIMS(1)),
                                 nb_onnx_list(node, NB_DIMS(INT32_MIN)),
                                 nb_onnx_list(node, NB_DIMS(-1)), NB_DIMS(1));
    nb_tensor *codes = nb_onnx_reshape(node, pairs, nb_onnx_list(node, NB_DIMS(2 * bytes)));
    nb_tensor *peaks =
        shaped(node, node->in[SCALES], "absmax", type, NB_DIMS(nb_divide_up(count, block)));
    nb_quantization_options options = {
        .block_size = block,
        .table = nb_network_add_constant(network, NB_FLOAT32, NB_DIMS(16), bnb4_tables[kind])};
    nb_tensor *weights = nb_network_add_dequantize(network, nb_onnx_slice(node, codes, 0, 0, count),
                                                   peaks, NULL, &options);
    weights = nb_onnx_reshape(node, weights, nb_onnx_list(node, NB_DIMS(columns, depth)));
    return nb_network_add_matrix_multiply(network, node->in[A], weights,
                                          &(nb_matrix_multiply_options){.transpose_b = transposes});
}

/* ---- GatherBlockQuantized ---- */

/* Unlike Gather, it is defined to give zeros for an index that is out of range. */
static nb_tensor *gathered_or_zeros(nb_onnx_node *node, nb_tensor *table, nb_tensor *indices,
                                    int axis) {
    nb_network *network = node->network;
    if (!nb_type_is_integer(nb_tensor_type(indices)))
        return NB_ONNX_INVALID(node, "the indices are %s, but have to be integers",
                               nb_type_name(nb_tensor_type(indices)));
    nb_tensor *extent =
        nb_network_add_squeeze(network, nb_onnx_extent(node, table, axis), NB_DIMS(0));
    indices = nb_onnx_cast(node, indices, NB_INT64);
    nb_tensor *safe = NB_ONNX_APPLY(node, MIN, indices, NB_ONNX_WITH(node, SUB, extent, 1));
    safe = NB_ONNX_APPLY(node, MAX, safe, NB_ONNX_UNARY(node, NEG, extent));
    nb_tensor *rows = nb_network_add_gather(network, table, safe, axis);
    nb_tensor *is_inside =
        nb_onnx_align(node, NB_ONNX_APPLY(node, EQUAL, safe, indices), axis, nb_onnx_rank(rows));
    return nb_network_add_select(network, is_inside, rows, nb_onnx_number(node, rows, 0));
}

/* Whether each extent is the one that is wanted, or 1 if it `may_repeat`. Fails if not. */
static void check_extents(nb_onnx_node *node, nb_tensor *x, const char *what, nb_dims wanted,
                          uint32_t may_repeat) {
    nb_dims given = nb_tensor_shape(x);
    bool fits = given.rank == wanted.rank;
    for (int axis = 0; fits && axis < given.rank; axis++)
        fits = given.d[axis] == wanted.d[axis] || (given.d[axis] == 1 && may_repeat >> axis & 1);
    if (!fits)
        NB_ONNX_INVALID(node, "%s has the shape %s, but the data and the attributes call for %s",
                        what, nb_dims_label(given).text, nb_dims_label(wanted).text);
}

static nb_tensor *gather_block_quantized(nb_onnx_node *node) {
    nb_tensor *codes = node->in[0], *scales = node->in[2], *zero_points = optional(node, 3);
    nb_type type = nb_tensor_type(codes);
    nb_dims shape = nb_tensor_shape(codes);
    bool is_float = nb_type_is_compact_float(type);
    int bits = bits_attribute(node), last = shape.rank - 1;
    if (!is_float && type != NB_UINT8 && type != NB_UINT4 && type != NB_INT4)
        return NB_ONNX_INVALID(
            node, "the data is %s, but has to be int4, uint4, uint8 or a float of 4 or 8 bits",
            nb_type_name(type));
    if (shape.rank < 1 || nb_dims_volume(shape) < 0)
        return NB_ONNX_UNSUPPORTED(node,
                                   "the data has the shape %s, but needs axes of fixed extents",
                                   nb_dims_label(shape).text);
    if (!is_float && type != NB_UINT8 && bits != 4)
        return NB_ONNX_INVALID(node, "bits is %d, but the data is %s", bits, nb_type_name(type));
    if (zero_points && (is_float || nb_tensor_type(zero_points) != type))
        return NB_ONNX_INVALID(node, "zero_points of %s do not go with data of %s",
                               nb_type_name(nb_tensor_type(zero_points)), nb_type_name(type));
    int axis = nb_onnx_axis(node, "quantize_axis", 1, shape.rank);
    int per_byte = type == NB_UINT8 ? 8 / bits : 1;
    shape.d[last] *= per_byte;
    int64_t block = nb_onnx_int(node, "block_size", 128);
    block = is_float && block == 0 ? nb_larger(shape.d[axis], 1) : checked_block(node, block);
    nb_dims blocks = shape;
    blocks.d[axis] = nb_divide_up(shape.d[axis], block);
    check_extents(node, scales, "scales", blocks, is_float ? ~(1U << axis) : 0);
    nb_dims packed = blocks;
    packed.d[last] = nb_divide_up(blocks.d[last], per_byte);
    if (zero_points)
        check_extents(node, zero_points, "zero_points", packed, 0);
    if (type == NB_UINT8) {
        codes = codes_in(node, codes, bits, shape.d[last]);
        zero_points = zero_points ? codes_in(node, zero_points, bits, blocks.d[last])
                                  : middle_code(node, scales, bits);
    }
    nb_tensor *table =
        nb_network_add_dequantize(node->network, codes, scales, zero_points,
                                  &(nb_quantization_options){.axis = axis, .block_size = block});
    return gathered_or_zeros(node, table, node->in[1],
                             nb_onnx_axis(node, "gather_axis", 0, shape.rank));
}

static const nb_onnx_operator rows[] = {
    {"com.microsoft.GatherBlockQuantized", 1, 3, 4, .parse = gather_block_quantized},
    {"com.microsoft.MatMulBnb4", 1, 3, 3, .parse = matmul_bnb4},
    {"com.microsoft.MatMulNBits", 1, 3, 6, .parse = matmul_nbits},
};
NB_ONNX_FAMILY(narrow_weights, rows);
