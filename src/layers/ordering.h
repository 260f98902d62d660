/* What the layers that order and select elements share. */
#ifndef NB_LAYERS_ORDERING_H
#define NB_LAYERS_ORDERING_H

#include "ir/graph/routines.h"
#include "layers/checks.h"

/* The elements of x at `positions` along one axis. They have x's rank, and the result's shape. */
nb_value nb_take_along(nb_graph *graph, nb_value x, nb_value positions, int axis);

/* x moved along an axis, so that element i is x[i + distance], or `fill` if there is none. */
nb_value nb_shifted(nb_graph *graph, nb_value x, int axis, int distance, nb_scalar fill);

/* The value of an int64 scalar up to `most`, which costs a run no wait if it is a constant. */
nb_expr nb_extent_from(nb_graph *graph, nb_value count, nb_expr most);

/* Gives the open layer its first output, and the values of `others` as those that `wanted` has
 * pointers for. */
nb_tensor *nb_layer_end_with(nb_network *network, nb_value first, const nb_value *others,
                             nb_tensor **const *wanted, int count);

#endif
