/* Floating-point arithmetic on extents, step by step as the host repeats it. A value of any of the
 * float types is held as nb_expr_real holds one: as a float64 if that is its type, else as a
 * float32. */
#ifndef NB_LAYERS_REAL_STEPS_H
#define NB_LAYERS_REAL_STEPS_H

#include "ir/graph/graph.h"

nb_expr nb_real_of_number(nb_expr_pool *pool, nb_type type, double value);

/* Casts between an integer and a float, or two floats. */
nb_expr nb_real_cast(nb_expr_pool *pool, nb_expr x, nb_type from, nb_type to);

/* False for an operation that libraries may round in different ways. */
bool nb_real_step(nb_expr_pool *pool, nb_opcode code, nb_type type, nb_expr a, nb_expr b,
                  nb_expr *result);

#endif
