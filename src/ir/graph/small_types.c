#include "ir/graph/small_types.h"
#include "ir/graph/control.h"
#include <math.h>

nb_value nb_relabel(nb_graph *graph, nb_value x, nb_type type) {
    if (!x || x->type == type)
        return x;
    return nb_graph_add(graph, &(nb_node){.primitive = NB_MAP,
                                          .type = type,
                                          .shape = x->shape,
                                          .attributes.code = NB_CAST,
                                          .input_count = 1,
                                          .inputs = &x});
}

nb_type nb_misused_compact_type(const nb_node *node) {
    bool only_moves = node->primitive == NB_REINDEX || node->primitive == NB_GATHER ||
                      node->primitive == NB_CONCAT || node->primitive == NB_INPUT ||
                      node->primitive == NB_CONSTANT || nb_node_is_map(node, NB_SELECT) ||
                      nb_node_is_control(node);
    bool relabels = nb_node_is_map(node, NB_CAST) && node->input_count == 1 &&
                    nb_storage_type(node->type) == nb_storage_type(node->inputs[0]->type);
    if (only_moves || relabels)
        return NB_TYPE_NONE;
    for (int i = 0; i < node->input_count; i++)
        if (nb_type_is_compact(node->inputs[i]->type))
            return node->inputs[i]->type;
    return nb_type_is_compact(node->type) ? node->type : NB_TYPE_NONE;
}

/* ---- From bit patterns ---- */

static nb_value look_up(nb_graph *graph, nb_value encoded, const nb_compact_format *format) {
    int count = 1 << format->bits;
    nb_blob *blob = nb_blob_create((size_t)count * sizeof(float));
    for (int code = 0; blob && code < count; code++)
        ((float *)blob->data)[code] = (float)nb_compact_decode(format, code);
    nb_value table =
        nb_constant(graph, NB_FLOAT32, (nb_shape){1, {nb_expr_number(&graph->pool, count)}}, blob);
    nb_blob_release(blob);
    nb_value indices = nb_cast(graph, encoded, NB_INT64);
    return nb_gather(graph, table, encoded->shape, (nb_expr[NB_MAX_RANK]){0}, 1, &indices);
}

static nb_value decode(nb_graph *graph, nb_value encoded, const nb_compact_format *format) {
    if (format->is_float)
        return look_up(graph, encoded, format);
    int sign = nb_compact_sign(format);
    nb_value biased = nb_cast(graph, nb_with_number(graph, NB_XOR, encoded, sign), NB_INT8);
    return nb_with_number(graph, NB_SUB, biased, sign);
}

/* ---- To bit patterns, which are floats until the end ---- */

static nb_value replace(nb_graph *graph, nb_value x, nb_value where, double value) {
    return nb_select(graph, where, nb_full_like(graph, x, value), x);
}

static nb_value above(nb_graph *graph, nb_value x, double bound) {
    return nb_binary(graph, NB_LESS, nb_full_like(graph, x, bound), x);
}

static nb_value unless_nan(nb_graph *graph, nb_value x, nb_value encoded, double otherwise) {
    return nb_select(graph, nb_binary(graph, NB_EQUAL, x, x), encoded,
                     nb_full_like(graph, encoded, otherwise));
}

/* Gives the binade of |x|, counted from the least normal one, and what is left of |x| in units of
 * that binade's start: below 2, unless x is beyond the format. A binary search, so all is exact. */
static nb_value split(nb_graph *graph, nb_value x, const nb_compact_format *format,
                      nb_value *rest) {
    int exponent_bits = format->bits - format->is_signed - format->fraction_bits;
    nb_value binade = nb_full_like(graph, x, 0);
    *rest = nb_with_number(graph, NB_MUL, nb_unary(graph, NB_ABS, x),
                           ldexp(1, -format->least_exponent));
    for (int step = 1 << (exponent_bits - 1); step > 0; step /= 2) {
        nb_value is_below = nb_with_number(graph, NB_LESS, *rest, ldexp(1, step));
        *rest = nb_select(graph, is_below, *rest,
                          nb_with_number(graph, NB_MUL, *rest, ldexp(1, -step)));
        binade = nb_select(graph, is_below, binade, nb_with_number(graph, NB_ADD, binade, step));
    }
    return binade;
}

static nb_value encode_float(nb_graph *graph, nb_value x, const nb_compact_format *format,
                             bool saturates) {
    int sign = nb_compact_sign(format), steps = 1 << format->fraction_bits;
    nb_value rest, binade = split(graph, x, format, &rest);
    nb_value encoded =
        nb_add(graph, nb_with_number(graph, NB_MUL, binade, steps),
               nb_unary(graph, NB_ROUND, nb_with_number(graph, NB_MUL, rest, steps)));
    /* What follows the largest code is the infinity, or else a NaN. */
    encoded = nb_with_number(graph, NB_MIN, encoded, format->largest + (!saturates && format->nan));

    nb_value inverse = nb_div(graph, nb_full_like(graph, x, 1), x); /* shows the sign of a zero */
    nb_value is_negative = nb_with_number(graph, NB_LESS, nb_binary(graph, NB_MIN, x, inverse), 0);
    if (format->nan == sign) /* neither zero nor the NaN has a sign */
        is_negative = nb_binary(graph, NB_AND, is_negative,
                                above(graph, nb_with_number(graph, NB_REM, encoded, sign), 0));
    encoded = nb_select(graph, is_negative, nb_with_number(graph, NB_ADD, encoded, sign), encoded);
    return unless_nan(graph, x, encoded, format->nan);
}

static nb_value encode_power(nb_graph *graph, nb_value x, const nb_compact_format *format,
                             const nb_cast_options *options) {
    nb_value rest, encoded = split(graph, x, format, &rest);
    nb_value is_over =
        above(graph, nb_unary(graph, NB_ABS, x), nb_compact_decode(format, format->largest));
    nb_value next = nb_with_number(graph, NB_ADD, encoded, 1);
    if (options->rounding == NB_ROUNDING_UP)
        encoded = nb_select(graph, above(graph, rest, 1), next, encoded);
    else if (options->rounding == NB_ROUNDING_NEAREST)
        encoded = nb_select(graph, nb_with_number(graph, NB_LESS, rest, 1.5), encoded, next);
    encoded = replace(graph, encoded, is_over, options->overflows ? format->nan : format->largest);
    if (options->overflows)
        encoded = replace(graph, encoded, nb_with_number(graph, NB_LESS, rest, 1), format->nan);
    return unless_nan(graph, x, encoded, format->nan);
}

static nb_value encode(nb_graph *graph, nb_value x, const nb_compact_format *format,
                       const nb_cast_options *options) {
    if (!format->is_float)
        return nb_with_number(graph, NB_AND, nb_cast(graph, x, NB_UINT8), (1 << format->bits) - 1);
    /* A float64 must not be rounded twice, and the powers of two span more than float32 does. */
    x = nb_cast(graph, x, x->type == NB_FLOAT64 || !format->is_signed ? NB_FLOAT64 : NB_FLOAT32);
    nb_value encoded = format->is_signed ? encode_float(graph, x, format, !options->overflows)
                                         : encode_power(graph, x, format, options);
    return nb_cast(graph, encoded, NB_UINT8);
}

nb_value nb_convert_small_floats(nb_graph *graph, nb_value x, nb_type from, nb_type to,
                                 const nb_cast_options *options) {
    if (x && from != to && nb_type_is_compact(from))
        x = decode(graph, x, nb_compact_format_of(from));
    if (!x || from == to)
        return x;
    if (!nb_type_is_compact(to))
        return nb_cast(graph, x, to);
    return encode(graph, x, nb_compact_format_of(to), options ? options : &(nb_cast_options){0});
}

nb_value nb_cast_with_options(nb_graph *graph, nb_value x, nb_type type,
                              const nb_cast_options *options) {
    if (!x || x->type == type)
        return x;
    nb_value encoded = nb_relabel(graph, x, nb_storage_type(x->type));
    return nb_relabel(graph, nb_convert_small_floats(graph, encoded, x->type, type, options), type);
}

/* ---- Packing ---- */

nb_shape nb_packed_shape(nb_expr_pool *pool, nb_type type, nb_shape shape) {
    if (!nb_type_is_packed(type))
        return shape;
    nb_expr count = nb_shape_volume(pool, &shape);
    int bits = nb_type_bits(type);
    if (nb_type_straddles_bytes(type))
        return (nb_shape){
            1, {nb_expr_div_up(pool, nb_expr_times(pool, count, bits), nb_expr_number(pool, 8))}};
    return (nb_shape){1, {nb_expr_div_up(pool, count, nb_expr_number(pool, 8 / bits))}};
}

/* A vector holds a stream of bits, `width` in each uint8. Gives those from each `start` on, as far
 * as two elements and a uint8 hold them, with zeros past the end. */
static nb_value bits_from(nb_graph *graph, nb_value row, int width, nb_shape shape, nb_expr start) {
    if (!row)
        return NULL;
    nb_expr_pool *pool = &graph->pool;
    nb_expr each = nb_expr_number(pool, width), skipped = nb_expr_mod(pool, start, each);
    nb_expr at[NB_MAX_RANK] = {nb_expr_div(pool, start, each)};
    nb_value low = nb_reindex(graph, row, shape, at);
    at[0] = nb_expr_plus(pool, at[0], 1);
    nb_value high = nb_reindex_masked(graph, row, shape, at,
                                      nb_expr_less(pool, at[0], row->shape.d[0]), (nb_scalar){0});
    low = nb_binary(graph, NB_SHIFT_RIGHT, low, nb_iota(graph, NB_UINT8, shape, skipped));
    high = nb_binary(graph, NB_SHIFT_LEFT, high,
                     nb_iota(graph, NB_UINT8, shape, nb_expr_sub(pool, each, skipped)));
    return nb_binary(graph, NB_OR, low, high);
}

nb_value nb_pack(nb_graph *graph, nb_value encoded, nb_type type) {
    if (!encoded || !nb_type_is_packed(type))
        return encoded;
    nb_expr_pool *pool = &graph->pool;
    int bits = nb_type_bits(type);
    nb_expr count = nb_shape_volume(pool, &encoded->shape);
    nb_shape shape = nb_packed_shape(pool, type, encoded->shape);
    nb_expr byte = nb_expr_variable(pool, 0, shape.d[0]);
    nb_expr first = nb_expr_times(pool, byte, 8 / bits);
    nb_value row = nb_reshape(graph, encoded, (nb_shape){1, {count}}), bytes = NULL;
    if (nb_type_straddles_bytes(type))
        return bits_from(graph, row, bits, shape, nb_expr_times(pool, byte, 8));
    for (int place = 0; place < 8 / bits; place++) {
        nb_expr at[NB_MAX_RANK] = {nb_expr_plus(pool, first, place)};
        nb_value part = nb_reindex_masked(graph, row, shape, at, nb_expr_less(pool, at[0], count),
                                          (nb_scalar){0});
        bytes = place ? nb_binary(graph, NB_OR, bytes,
                                  nb_with_number(graph, NB_SHIFT_LEFT, part, place * bits))
                      : part;
    }
    return bytes;
}

nb_value nb_unpack(nb_graph *graph, nb_value bytes, nb_type type, nb_shape shape) {
    if (!nb_type_is_packed(type))
        return bytes;
    nb_expr_pool *pool = &graph->pool;
    int bits = nb_type_bits(type);
    nb_expr at[NB_MAX_RANK] = {0}, per_byte = nb_expr_number(pool, 8 / bits);
    nb_shape_variables(pool, &shape, at);
    nb_expr position =
        nb_dense_address(pool, &shape, nb_layout_order(NB_LAYOUT_LINEAR, shape.rank), at);
    if (nb_type_straddles_bytes(type))
        return nb_with_number(
            graph, NB_AND, bits_from(graph, bytes, 8, shape, nb_expr_times(pool, position, bits)),
            (1 << bits) - 1);
    nb_value holders = nb_reindex(graph, bytes, shape,
                                  (nb_expr[NB_MAX_RANK]){nb_expr_div(pool, position, per_byte)});
    nb_value shifts = nb_iota(graph, NB_UINT8, shape,
                              nb_expr_times(pool, nb_expr_mod(pool, position, per_byte), bits));
    return nb_with_number(graph, NB_AND, nb_binary(graph, NB_SHIFT_RIGHT, holders, shifts),
                          (1 << bits) - 1);
}
