/* Checks of arguments, and small pieces of arithmetic, that many layers share. A check that fails
 * sticks to the graph. `what` names an argument: "the kernel". */
#ifndef NB_LAYERS_CHECKS_H
#define NB_LAYERS_CHECKS_H

#include "base/id_map.h"
#include "layers/network.h"

/* Like nb_layer_operand, but NULL is allowed, and gives NULL. */
nb_value nb_layer_optional(nb_network *network, nb_tensor *tensor, const char *what);

/* The axis counted from the start, or -1. */
int nb_check_axis(nb_graph *graph, int64_t axis, int rank);

/* Gives a bit for each axis of the list, in which none may repeat. */
bool nb_check_axes(nb_graph *graph, nb_dims list, int rank, uint32_t *axes);

bool nb_check_rank(nb_graph *graph, nb_value x, const char *what, int least, int most);
bool nb_check_floats(nb_graph *graph, nb_value x, const char *what);
bool nb_check_numbers(nb_graph *graph, nb_value x, const char *what); /* anything but bool */
bool nb_check_same_type(nb_graph *graph, nb_value a, nb_value b);

/* These leave a guard where they cannot tell. The message is "<text>: <a> and <b>". */
bool nb_check_equal(nb_graph *graph, nb_expr a, nb_expr b, const char *text);
bool nb_check_at_most(nb_graph *graph, nb_expr a, nb_expr b, const char *text);

/* x as a vector of `count`, with a guard, if only a run tells its number of elements, as that of
 * v[i:i+1]. Any other is returned as it is. */
nb_value nb_with_count(nb_graph *graph, nb_value x, const char *what, int count);

/* The elements of a shape tensor that has to have `count` of them. */
bool nb_check_elements_as(nb_graph *graph, nb_value x, const char *what, nb_data_use use, int count,
                          nb_expr *elements);

static inline bool nb_check_elements(nb_graph *graph, nb_value x, const char *what, int count,
                                     nb_expr *elements) {
    return nb_check_elements_as(graph, x, what, NB_TAKES_DATA, count, elements);
}

/* The entries of a shape tensor, which may be negative. */
bool nb_check_list_as(nb_graph *graph, nb_value x, const char *what, nb_data_use use,
                      nb_shape *list);

static inline bool nb_check_list(nb_graph *graph, nb_value x, const char *what, nb_shape *list) {
    return nb_check_list_as(graph, x, what, NB_TAKES_DATA, list);
}

/* Whether a tensor of this shape can exist: no extent is negative, and it is not absurdly large. */
bool nb_check_shape(nb_graph *graph, const nb_shape *shape);

/* A tensor of one element, with rank 0. */
nb_value nb_check_scalar(nb_graph *graph, nb_value x, const char *what);

/* nb_concat, after checking that the parts fit each other. */
nb_value nb_join(nb_graph *graph, const nb_value *parts, int count, int axis);

/* x repeated to `shape`, which it must not enlarge. */
nb_value nb_broadcast_to(nb_graph *graph, nb_value x, const char *what, nb_shape shape);

/* A vector with one value for each position along `axis`, repeated to `shape`. */
nb_value nb_along_axis(nb_graph *graph, nb_value vector, const char *what, nb_shape shape,
                       int axis);

/* x in the type that arithmetic on it is done in. */
static inline nb_value nb_widened(nb_graph *graph, nb_value x) {
    return x ? nb_cast(graph, x, nb_compute_type(x->type)) : NULL;
}

/* A tensor of any type whose elements are `value` over nb_shape_variables(shape). */
nb_value nb_from_expression(nb_graph *graph, nb_type type, nb_shape shape, nb_expr value);

/* `options` may be NULL. */
nb_value nb_activate(nb_graph *graph, nb_value x, nb_activation activation,
                     const nb_activation_options *options);

/* Over `axes`, whose extents become 1. */
nb_value nb_mean(nb_graph *graph, nb_value x, uint32_t axes);
nb_value nb_softmax(nb_graph *graph, nb_value x, int axis);

/* The first or last of `positions`, which lie in 0 to below `end`, at which x equals `peak`. */
nb_value nb_position_of(nb_graph *graph, nb_value x, nb_value peak, nb_expr positions, nb_expr end,
                        uint32_t axes, bool last);

/* x with its last two axes swapped. */
nb_value nb_transpose_matrices(nb_graph *graph, nb_value x);

/* Floats that hold whole numbers, as the nearest values of an integer type. */
nb_value nb_saturated(nb_graph *graph, nb_value x, nb_type type);

/* The position inside an axis that a border repeats at `position`. */
nb_expr nb_position_inside(nb_expr_pool *pool, nb_expr position, nb_expr extent, nb_border border);

/* The values of a constant of a fixed shape, as an NB_CONSTANT. */
nb_value nb_computed(nb_graph *graph, nb_value value);

/* A cast of a few floats to integers, or a comparison of them, as expressions, or NULL if it cannot
 * be followed. images[id] stands for each integer tensor that it depends on. */
nb_value nb_follow_reals(nb_graph *graph, nb_value node, const nb_id_map *images);

/* Likewise one element of a float32 tensor of a fixed shape, as nb_expr_real holds it. With no
 * `images` it has to be a constant. */
bool nb_follow_real(nb_graph *graph, nb_value x, int64_t position, const nb_id_map *images,
                    nb_expr *real);

/* Likewise a scan or a scatter of a few integers. */
nb_value nb_follow_routine(nb_graph *graph, nb_value node, const nb_id_map *images);

/* The first `count` elements of a float32 tensor that decides a shape, as nb_expr_real holds them.
 */
bool nb_check_reals(nb_graph *graph, nb_value x, int count, nb_expr *reals);

#endif
