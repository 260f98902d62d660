/* Symbolic shapes, and orders of axes in memory. */
#ifndef NB_IR_EXPR_SHAPE_H
#define NB_IR_EXPR_SHAPE_H

#include "ir/expr/expr.h"

/* Entries past the rank are NB_ZERO. */
typedef struct nb_shape {
    int rank;
    nb_expr d[NB_MAX_RANK];
} nb_shape;

/* A tensor's axes from the outermost in memory to the innermost. */
typedef struct nb_order {
    int8_t axis[NB_MAX_RANK];
} nb_order;

nb_shape nb_shape_from_dims(nb_expr_pool *pool, nb_dims dims);
nb_dims nb_shape_to_dims(const nb_expr_pool *pool,
                         const nb_shape *shape); /* -1 where not a number */
nb_dims nb_shape_evaluate(const nb_sizes *sizes, const nb_shape *shape);
bool nb_shape_identical(const nb_shape *a, const nb_shape *b);
nb_expr nb_shape_volume(nb_expr_pool *pool, const nb_shape *shape);

/* The number of elements, or -1 if an extent is not a number. */
int64_t nb_shape_fixed_volume(const nb_expr_pool *pool, const nb_shape *shape);

/* Whether data decides an extent, and the shape may have this many elements. */
bool nb_data_can_reach(const nb_expr_pool *pool, const nb_shape *shape, int64_t elements);

static inline bool nb_shape_is_unbounded(const nb_expr_pool *pool, const nb_shape *shape) {
    return nb_data_can_reach(pool, shape, NB_LEAST_UNBOUNDED);
}

/* A bit for each axis whose extent is not the number 1. */
uint32_t nb_shape_long_axes(const nb_shape *shape);

/* coordinates[k] becomes the variable of axis k. */
void nb_shape_variables(nb_expr_pool *pool, const nb_shape *shape, nb_expr *coordinates);

/* "[batch,3,224,224]" */
nb_label nb_shape_label(const nb_expr_pool *pool, const nb_shape *shape);

nb_order nb_layout_order(nb_layout layout, int rank);

/* The strides, in elements, of a tensor with no gaps. */
void nb_dense_strides(nb_expr_pool *pool, const nb_shape *shape, nb_order order, nb_expr *strides);

/* Where an element of such a tensor lies. */
nb_expr nb_dense_address(nb_expr_pool *pool, const nb_shape *shape, nb_order order,
                         const nb_expr *coordinates);

/* Where in a tensor of shape `from` lies the element that its reshape has at the variables of `to`.
 */
void nb_reshaped_coordinates(nb_expr_pool *pool, const nb_shape *from, const nb_shape *to,
                             nb_expr *at);

#endif
