/* The compact types (base/small_types.h), lowered to arithmetic on their bit patterns.
 *
 * Only a network's own graph has nodes of these types. Such a node holds a bit pattern in each
 * byte, and can be moved, selected, or cast to and from uint8, which only relabels it. In any copy
 * of the graph it is uint8, so neither the compiler nor a target knows of them. */
#ifndef NB_IR_GRAPH_SMALL_TYPES_H
#define NB_IR_GRAPH_SMALL_TYPES_H

#include "base/small_types.h"
#include "ir/graph/ops.h"
#include "netbuild/layers.h"

/* Converts x, a value of `from`, to `to`. Where either is compact, uint8 bit patterns stand for it.
 * `options` may be NULL. */
nb_value nb_convert_small_floats(nb_graph *graph, nb_value x, nb_type from, nb_type to,
                                 const nb_cast_options *options);

/* nb_cast, with options that may be NULL. */
nb_value nb_cast_with_options(nb_graph *graph, nb_value x, nb_type type,
                              const nb_cast_options *options);

/* The same bytes as another type: one of the two is uint8, and the other compact or uint8. */
nb_value nb_relabel(nb_graph *graph, nb_value x, nb_type type);

/* The shape of the buffer that holds a tensor of this type and shape. */
nb_shape nb_packed_shape(nb_expr_pool *pool, nb_type type, nb_shape shape);

/* Between uint8 bit patterns and that buffer. They do nothing unless `type` is packed. */
nb_value nb_pack(nb_graph *graph, nb_value encoded, nb_type type);
nb_value nb_unpack(nb_graph *graph, nb_value bytes, nb_type type, nb_shape shape);

/* The compact type of a node, or of one of its inputs, that it cannot take; else NB_TYPE_NONE. */
nb_type nb_misused_compact_type(const nb_node *node);

#endif
