/* Pack and Unpack. A group of codes is one number in their radix, and those numbers lie bit by bit
 * in words. All work is along axis 1 of an int64 tensor [outer, length, inner]. */
#include "onnx_import/node.h"

typedef struct {
    int64_t radix, size; /* of a group */
    int64_t width;       /* of its number, in bits */
    nb_tensor *powers;   /* of the radix: [size, 1] */
} grouping;

static grouping grouping_of(nb_onnx_node *node) {
    grouping g = {.radix = 2, .size = 1, .width = 1};
    int64_t powers[64] = {1}, bits = nb_onnx_int(node, "bits", 0);
    int64_t radix = nb_onnx_int(node, "radix", 0), size = nb_onnx_int(node, "group_size", 0);
    bool has_bits = nb_onnx_attribute(node, "bits");
    if (has_bits == (nb_onnx_attribute(node, "radix") || nb_onnx_attribute(node, "group_size")))
        NB_ONNX_INVALID(node, "it needs either bits, or radix and group_size");
    else if (has_bits && (bits < 1 || bits > 8))
        NB_ONNX_INVALID(node, "bits has to be from 1 to 8");
    else if (!has_bits && (radix < 2 || radix > 256 || size < 1))
        NB_ONNX_INVALID(node, "radix has to be from 2 to 256, and group_size at least 1");
    if (!nb_onnx_ok(node))
        return g;
    radix = has_bits ? 1 << bits : radix;
    size = has_bits ? 1 : size;
    for (int64_t i = 0; i < size; i++)
        if (__builtin_mul_overflow(powers[i], radix, &powers[i + 1])) {
            NB_ONNX_INVALID(node, "radix to the power of group_size has to fit an int64");
            return g;
        }
    while ((powers[size] - 1) >> g.width)
        g.width++;
    return (grouping){radix, size, g.width,
                      nb_network_add_constant(node->network, NB_INT64, NB_DIMS(size, 1), powers)};
}

static nb_tensor *divided_up(nb_onnx_node *node, nb_tensor *count, int64_t divisor) {
    return NB_ONNX_WITH(node, DIV, NB_ONNX_WITH(node, ADD, count, (double)(divisor - 1)),
                        (double)divisor);
}

static nb_tensor *word_count(nb_onnx_node *node, nb_tensor *groups, grouping g, nb_type word) {
    return divided_up(node, NB_ONNX_WITH(node, MUL, groups, (double)g.width), nb_type_bits(word));
}

static nb_tensor *with_zeros(nb_onnx_node *node, nb_tensor *x, nb_tensor *count) {
    return nb_network_add_padding(node->network, x, nb_onnx_list(node, NB_DIMS(0)), count,
                                  &(nb_padding_options){.axes = NB_DIMS(1)});
}

/* x's first and last extents, with others between them. */
static nb_tensor *with_middle(nb_onnx_node *node, nb_tensor *x, nb_tensor *middle) {
    nb_tensor *inner = nb_onnx_extent(node, x, nb_onnx_rank(x) - 1);
    return nb_onnx_reshape(node, x, NB_ONNX_JOIN(node, nb_onnx_extent(node, x, 0), middle, inner));
}

/* Cuts a row of fields of `from` bits into `count` fields of `to` bits. */
static nb_tensor *recut(nb_onnx_node *node, nb_tensor *x, int64_t from, int64_t to,
                        nb_tensor *count) {
    int64_t most = from % to == 0 ? 1 : to % from == 0 ? to / from : to / from + 2;
    nb_tensor *reach = nb_onnx_list(node, NB_DIMS(most));
    nb_tensor *starts = NB_ONNX_WITH(node, MUL, nb_onnx_count_to(node, count), (double)to);
    starts = nb_onnx_align(node, starts, 0, 2);
    nb_tensor *sources = NB_ONNX_APPLY(node, ADD, NB_ONNX_WITH(node, DIV, starts, (double)from),
                                       nb_onnx_count_to(node, reach));
    nb_tensor *up =
        NB_ONNX_APPLY(node, SUB, NB_ONNX_WITH(node, MUL, sources, (double)from), starts);
    up = nb_onnx_align(node, up, 0, 3);
    nb_tensor *down = NB_ONNX_WITH(node, MAX, NB_ONNX_UNARY(node, NEG, up), 0);
    x = nb_network_add_gather(node->network, with_zeros(node, x, reach), sources, 1);
    x = NB_ONNX_APPLY(node, SHIFT_RIGHT, x, down);
    x = NB_ONNX_APPLY(node, SHIFT_LEFT, x, NB_ONNX_WITH(node, MAX, up, 0));
    x = NB_ONNX_APPLY(node, AND, x, nb_onnx_list(node, NB_DIMS(INT64_MAX >> (63 - to))));
    return nb_network_add_reduce(node->network, x, NB_REDUCTION_SUM, NB_DIMS(2), false);
}

static nb_tensor *as_rows(nb_onnx_node *node, int axis) {
    nb_tensor *x = node->in[0], *outer = nb_onnx_volume(node, x, 0, axis);
    nb_tensor *inner = nb_onnx_volume(node, x, axis + 1, nb_onnx_rank(x));
    return nb_onnx_reshape(node, nb_onnx_cast(node, x, NB_INT64),
                           NB_ONNX_JOIN(node, outer, nb_onnx_extent(node, x, axis), inner));
}

static nb_tensor *as_result(nb_onnx_node *node, nb_tensor *rows, int axis, nb_type type) {
    nb_tensor *x = node->in[0], *before = nb_onnx_extents(node, x, 0, axis);
    nb_tensor *after = nb_onnx_extents(node, x, axis + 1, nb_onnx_rank(x));
    return nb_onnx_reshape(node, nb_onnx_cast(node, rows, type),
                           NB_ONNX_JOIN(node, before, nb_onnx_extent(node, rows, 1), after));
}

static bool check_types(nb_onnx_node *node, nb_type code, nb_type word) {
    if (code != NB_UINT8)
        NB_ONNX_INVALID(node, "the codes are %s, but have to be uint8", nb_type_name(code));
    if (word != NB_UINT8 && word != NB_UINT32)
        NB_ONNX_INVALID(node, "the words are %s, but have to be uint8 or uint32",
                        nb_type_name(word));
    return nb_onnx_ok(node);
}

static nb_tensor *pack(nb_onnx_node *node) {
    int32_t axis = nb_onnx_axis(node, "axis", -1, nb_onnx_rank(node->in[0]));
    nb_type word = nb_onnx_type_attribute(node, "output_type", NB_UINT8);
    grouping g = grouping_of(node);
    if (!check_types(node, nb_tensor_type(node->in[0]), word))
        return NULL;
    nb_tensor *x = as_rows(node, axis), *length = nb_onnx_extent(node, x, 1);
    nb_tensor *groups = divided_up(node, length, g.size);
    nb_tensor *size = nb_onnx_list(node, NB_DIMS(g.size));
    x = with_zeros(node, x,
                   NB_ONNX_APPLY(node, SUB, NB_ONNX_APPLY(node, MUL, groups, size), length));
    x = NB_ONNX_APPLY(node, MUL, with_middle(node, x, NB_ONNX_JOIN(node, groups, size)), g.powers);
    x = nb_network_add_reduce(node->network, x, NB_REDUCTION_SUM, NB_DIMS(2), false);
    x = recut(node, x, g.width, nb_type_bits(word), word_count(node, groups, g, word));
    return as_result(node, x, axis, word);
}

static nb_tensor *unpack(nb_onnx_node *node) {
    nb_network *network = node->network;
    int32_t axis = nb_onnx_axis(node, "axis", -1, nb_onnx_rank(node->in[0]));
    nb_type word = nb_tensor_type(node->in[0]);
    grouping g = grouping_of(node);
    if (!check_types(node, NB_UINT8, word))
        return NULL;
    nb_tensor *count = nb_onnx_reshape(node, node->in[1], nb_onnx_list(node, NB_DIMS(1)));
    nb_network_add_assertion(network, count, NB_ONNX_WITH(node, MAX, count, 0),
                             "the count cannot be negative; it and its least value are");
    nb_tensor *x = as_rows(node, axis), *groups = divided_up(node, count, g.size);
    nb_network_add_assertion(network, nb_onnx_extent(node, x, 1), word_count(node, groups, g, word),
                             "the words that there are and that the count needs differ in number");
    x = recut(node, x, nb_type_bits(word), g.width, groups);
    if (g.size > 1) {
        x = NB_ONNX_APPLY(node, DIV, nb_network_add_unsqueeze(network, x, NB_DIMS(2)), g.powers);
        x = with_middle(node, NB_ONNX_WITH(node, REM, x, (double)g.radix),
                        NB_ONNX_WITH(node, MUL, groups, (double)g.size));
        x = nb_network_add_slice(network, x, nb_onnx_list(node, NB_DIMS(0)), count, NULL,
                                 NB_DIMS(1));
    }
    return as_result(node, x, axis, NB_UINT8);
}

static const nb_onnx_operator rows[] = {
    {"Pack", 29, 1, 1, .parse = pack},
    {"Unpack", 29, 2, 2, unpack, .needs = NB_NEEDS(1)},
};
NB_ONNX_FAMILY(packing, rows);
