/* int32 arithmetic in expressions, which themselves never wrap. */
#ifndef NB_IR_GRAPH_INT32_H
#define NB_IR_GRAPH_INT32_H

#include "ir/graph/graph.h"

/* What an int32 makes of `e`. That is `e` again once a profile shows that it fits. */
nb_expr nb_wrapped_to_int32(nb_expr_pool *pool, nb_expr e);

/* Whether `e` has a factor or a constant that is larger in magnitude than `most`. */
bool nb_has_number_above(const nb_expr_pool *pool, nb_expr e, int64_t most);

/* `e` as a part of a shape, about which much has to be proved before there is a profile. Arithmetic
 * on extents and small numbers is taken not to wrap there, and guards see to it. */
nb_expr nb_without_wrapping(nb_graph *graph, nb_expr e);

#endif
