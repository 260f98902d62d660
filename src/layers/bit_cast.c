/* The layer that reads a tensor's bits as another type. */
#include "ir/graph/small_types.h"
#include "layers/checks.h"
#include <math.h>

/* The 16-bit floats are computed in float32, so their bits are worked out from those of that.
 * A bfloat16 is its upper half. A normal float16 has 13 bits of fraction fewer, and an exponent
 * whose bias is 112 less. */
enum { HALF_SHIFT = 13, HALF_BIAS = 112 << 10, HALF_NORMAL = 0x400, HALF_INFINITY = 0x7C00 };
enum { SIGN = 0x8000 };

static nb_value is_below(nb_graph *graph, nb_value x, double bound) {
    return nb_with_number(graph, NB_LESS, x, bound);
}

/* Drops the last `count` bits of a float32's magnitude, rounding to even unless it is a NaN. */
static nb_value shortened(nb_graph *graph, nb_value size, int count) {
    nb_value bits = nb_with_number(graph, NB_AND, nb_unary(graph, NB_TO_BITS, size), INT32_MAX);
    nb_value kept = nb_with_number(graph, NB_SHIFT_RIGHT, bits, count);
    nb_value half = nb_with_number(graph, NB_ADD, nb_with_number(graph, NB_AND, kept, 1),
                                   (1 << (count - 1)) - 1);
    return nb_select(graph, is_below(graph, size, INFINITY),
                     nb_with_number(graph, NB_SHIFT_RIGHT, nb_add(graph, bits, half), count), kept);
}

/* Inside a kernel, x may have more digits and a wider range than its type, so this rounds it. */
static nb_value bits_of_half(nb_graph *graph, nb_value x) {
    nb_value wide = nb_widened(graph, x), size = nb_unary(graph, NB_ABS, wide);
    nb_value sign = nb_with_number(
        graph, NB_AND, nb_with_number(graph, NB_SHIFT_RIGHT, nb_unary(graph, NB_TO_BITS, wide), 16),
        SIGN);
    if (x->type == NB_BFLOAT16)
        return nb_binary(graph, NB_OR, shortened(graph, size, 16), sign);
    nb_value rest = shortened(graph, size, HALF_SHIFT);
    nb_value normal = nb_with_number(graph, NB_MIN, nb_with_number(graph, NB_SUB, rest, HALF_BIAS),
                                     HALF_INFINITY);
    nb_value subnormal = nb_unary(graph, NB_ROUND, nb_with_number(graph, NB_MUL, size, 0x1p24));
    rest = nb_select(graph, is_below(graph, size, INFINITY), normal,
                     nb_with_number(graph, NB_AND, rest, SIGN - 1));
    rest =
        nb_select(graph, is_below(graph, size, 0x1p-14), nb_cast(graph, subnormal, NB_INT32), rest);
    return nb_binary(graph, NB_OR, rest, sign);
}

/* The float32 that int32 `bits` stand for as a float16. */
static nb_value half_of_bits(nb_graph *graph, nb_value bits) {
    nb_value rest = nb_with_number(graph, NB_AND, bits, SIGN - 1);
    nb_value bias =
        nb_select(graph, is_below(graph, rest, HALF_INFINITY), nb_full_like(graph, rest, HALF_BIAS),
                  nb_full_like(graph, rest, 2 * HALF_BIAS));
    nb_value size =
        nb_unary(graph, NB_FROM_BITS,
                 nb_with_number(graph, NB_SHIFT_LEFT, nb_add(graph, rest, bias), HALF_SHIFT));
    size =
        nb_select(graph, is_below(graph, rest, HALF_NORMAL),
                  nb_with_number(graph, NB_MUL, nb_cast(graph, rest, NB_FLOAT32), 0x1p-24), size);
    return nb_select(graph, nb_binary(graph, NB_EQUAL, rest, bits), size,
                     nb_unary(graph, NB_NEG, size));
}

/* An integer whose low bits are x's. */
static nb_value bits_of(nb_graph *graph, nb_value x) {
    if (nb_type_is_compact(x->type))
        return nb_relabel(graph, x, NB_UINT8);
    if (nb_type_is_half(x->type))
        return bits_of_half(graph, x);
    return nb_type_is_float(x->type) ? nb_unary(graph, NB_TO_BITS, x) : x;
}

static nb_value from_bits(nb_graph *graph, nb_value bits, nb_type type) {
    if (nb_type_is_compact(type))
        return nb_relabel(graph, nb_cast(graph, bits, NB_UINT8), type);
    if (!nb_type_is_float(type))
        return nb_cast(graph, bits, type);
    if (!nb_type_is_half(type))
        return nb_unary(graph, NB_FROM_BITS,
                        nb_cast(graph, bits, nb_opcode_result(NB_TO_BITS, type)));
    bits = nb_cast(graph, nb_cast(graph, bits, NB_UINT16), NB_INT32);
    nb_value wide = type == NB_FLOAT16 ? half_of_bits(graph, bits)
                                       : nb_unary(graph, NB_FROM_BITS,
                                                  nb_with_number(graph, NB_SHIFT_LEFT, bits, 16));
    return nb_cast(graph, wide, type);
}

static nb_value lower_bit_cast(nb_graph *graph, nb_value x, nb_type type) {
    if (!nb_type_size(type))
        return NB_REFUSE(graph, "%d is not a type", (int)type);
    if (nb_type_bits(type) != nb_type_bits(x->type))
        return NB_REFUSE(graph, "%s has %d bits, and %s has %d", nb_type_name(x->type),
                         nb_type_bits(x->type), nb_type_name(type), nb_type_bits(type));
    return type == x->type ? x : from_bits(graph, bits_of(graph, x), type);
}

nb_tensor *nb_network_add_bit_cast(nb_network *network, nb_tensor *input, nb_type type) {
    nb_graph *graph = nb_layer_begin(network, "bit_cast");
    nb_value x = nb_layer_operand(network, input, "the input");
    return nb_layer_end(network, x ? lower_bit_cast(graph, x, type) : NULL);
}
