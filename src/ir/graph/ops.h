/* Shorthand for adding nodes, and for recognising them. Every function takes NULL values, which a
 * failure leaves behind, and then gives NULL or false. Axes are not negative. */
#ifndef NB_IR_GRAPH_OPS_H
#define NB_IR_GRAPH_OPS_H

#include "ir/graph/graph.h"

/* Integer tensors of up to this many elements are followed element by element. */
enum { NB_MAX_ELEMENTS = 64 };

/* ---- Sources ---- */

nb_value nb_constant(nb_graph *graph, nb_type type, nb_shape shape, nb_blob *blob); /* retains */
nb_value nb_scalar_constant(nb_graph *graph, nb_type type, nb_scalar value);

nb_value nb_seed(nb_graph *graph); /* see NB_SEED */

/* A tensor with the type and shape of `like`, and `value` everywhere. */
nb_value nb_full_like(nb_graph *graph, nb_value like, double value);

/* An integer or bool tensor whose elements are `value` over nb_shape_variables(shape). */
nb_value nb_iota(nb_graph *graph, nb_type type, nb_shape shape, nb_expr value);

/* An integer or bool tensor of a fixed shape with these elements, row-major. */
nb_value nb_from_elements(nb_graph *graph, nb_type type, nb_shape shape, const nb_expr *elements);

/* ---- Element by element. Operands broadcast as NumPy's do, and have one type. ---- */

nb_value nb_unary(nb_graph *graph, nb_opcode code, nb_value x);
nb_value nb_binary(nb_graph *graph, nb_opcode code, nb_value a, nb_value b);
nb_value nb_ternary(nb_graph *graph, nb_opcode code, nb_value a, nb_value b, nb_value c);
nb_value nb_with_number(nb_graph *graph, nb_opcode code, nb_value a, double b);
nb_value nb_select(nb_graph *graph, nb_value condition, nb_value yes, nb_value no);
nb_value nb_cast(nb_graph *graph, nb_value x, nb_type type);

nb_value nb_is_nan(nb_graph *graph, nb_value x);

/* Whether an element is one that the least or greatest of some came from: equal to it, or a NaN. */
nb_value nb_is_extreme(nb_graph *graph, nb_value x, nb_value extreme);

static inline nb_value nb_add(nb_graph *graph, nb_value a, nb_value b) {
    return nb_binary(graph, NB_ADD, a, b);
}

static inline nb_value nb_sub(nb_graph *graph, nb_value a, nb_value b) {
    return nb_binary(graph, NB_SUB, a, b);
}

static inline nb_value nb_mul(nb_graph *graph, nb_value a, nb_value b) {
    return nb_binary(graph, NB_MUL, a, b);
}

static inline nb_value nb_div(nb_graph *graph, nb_value a, nb_value b) {
    return nb_binary(graph, NB_DIV, a, b);
}

/* ---- Moving elements ---- */

/* `coordinates`, one for each axis of x, are over nb_shape_variables(shape) and lie inside x. */
nb_value nb_reindex(nb_graph *graph, nb_value x, nb_shape shape, const nb_expr *coordinates);

/* Likewise, but they need to lie inside x only where `mask` holds; elsewhere is `fill`. */
nb_value nb_reindex_masked(nb_graph *graph, nb_value x, nb_shape shape, const nb_expr *coordinates,
                           nb_expr mask, nb_scalar fill);

/* The caller sees to it that the volumes are equal. */
nb_value nb_reshape(nb_graph *graph, nb_value x, nb_shape shape);
nb_value nb_flattened(nb_graph *graph, nb_value x);

/* Axis k of the result is axis permutation[k] of x. */
nb_value nb_transpose(nb_graph *graph, nb_value x, const int *permutation);

/* x from last to first along one axis. */
nb_value nb_reverse(nb_graph *graph, nb_value x, int axis);

/* Removes axes of extent 1, or inserts them; the bits number the axes of the larger shape. */
nb_value nb_squeeze(nb_graph *graph, nb_value x, uint32_t axes);
nb_value nb_unsqueeze(nb_graph *graph, nb_value x, uint32_t axes);

/* `count` elements along one axis, from `start`. */
nb_value nb_slice_axis(nb_graph *graph, nb_value x, int axis, nb_expr start, nb_expr count);

/* The shape that both broadcast to, with guards for what cannot be proved. */
bool nb_broadcast_shapes(nb_graph *graph, const nb_shape *a, const nb_shape *b, nb_shape *result);

/* Repeats x to `shape`. The caller sees to it that each extent of x is 1 or the same as there. */
nb_value nb_broadcast(nb_graph *graph, nb_value x, nb_shape shape);

/* x with an extent of 1 along those of `axes` that it does not vary along. */
nb_value nb_shrink(nb_graph *graph, nb_value x, uint32_t axes);

/* Any number of parts. The caller sees to it that their other extents agree. */
nb_value nb_concat(nb_graph *graph, const nb_value *parts, int count, int axis);

/* See NB_GATHER. There is an int64 index for each of `axes`, and each broadcasts to `shape`. */
nb_value nb_gather(nb_graph *graph, nb_value data, nb_shape shape, const nb_expr *coordinates,
                   uint32_t axes, const nb_value *indices);
nb_value nb_gather_filled(nb_graph *graph, nb_value data, nb_shape shape,
                          const nb_expr *coordinates, uint32_t axes, const nb_value *indices,
                          nb_scalar fill);

/* ---- Combining elements ---- */

/* NB_ADD, NB_MUL, NB_MIN or NB_MAX over `axes`, whose extents become 1. */
nb_value nb_reduce(nb_graph *graph, nb_opcode code, nb_value x, uint32_t axes);

/* Operands of rank 2 or more, whose leading axes broadcast. */
nb_value nb_matmul(nb_graph *graph, nb_value a, nb_value b);

/* `node` with other inputs. */
nb_value nb_with_inputs(nb_graph *graph, nb_value node, const nb_value *inputs);

/* ---- Recognising ---- */

/* Whether x is one known value everywhere, in its own type or as a double. */
bool nb_uniform_scalar(const nb_graph *graph, nb_value x, nb_scalar *value);
bool nb_uniform(const nb_graph *graph, nb_value x, double *value);

/* Whether the elements of an integer or bool tensor are a known expression of its coordinates. */
bool nb_as_expression(nb_graph *graph, nb_value x, nb_expr *value);

/* The same for each of at most NB_MAX_ELEMENTS elements. Returns how many, or -1. */
int nb_as_elements(nb_graph *graph, nb_value x, nb_expr *elements);

static inline bool nb_is_plain_reindex(nb_value x) {
    return x && x->primitive == NB_REINDEX && x->attributes.mask == NB_ONE;
}

/* Whether x is its input's elements in the same row-major order. */
bool nb_is_reshape(nb_graph *graph, nb_value x);

#endif
