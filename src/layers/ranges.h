/* For layers that take indices or lengths from data. */
#ifndef NB_LAYERS_RANGES_H
#define NB_LAYERS_RANGES_H

#include "ir/graph/check.h"
#include "layers/checks.h"

/* Integers as int64, held to their kind's range unless the network allows otherwise. An index lies
 * below `count`; a length or a start may equal it. One that does not becomes too high. */
nb_value nb_within_range(nb_network *network, nb_value x, nb_check_kind kind, nb_expr count);

/* Integers as int64, with the negative ones counted from the end of an axis. */
nb_value nb_wrapped_indices(nb_graph *graph, nb_value indices, nb_expr extent);

/* Both of those, for indices along an axis. */
nb_value nb_checked_indices(nb_network *network, nb_value indices, nb_expr extent);

/* nb_gather, but a float that an index out of range leaves unread is a NaN. */
nb_value nb_checked_gather(nb_network *network, nb_value data, nb_shape shape,
                           const nb_expr *coordinates, uint32_t axes, const nb_value *indices);

/* A quotient or a remainder, of which an integer divisor of 0 is an error. Between shape tensors
 * 0 / 0 is 0, since an empty tensor has extents of 0. */
nb_value nb_checked_quotient(nb_network *network, nb_value quotient, nb_value dividend,
                             nb_value divisor);

#endif
