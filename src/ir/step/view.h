/* Views: where a tensor's elements lie. */
#ifndef NB_IR_STEP_VIEW_H
#define NB_IR_STEP_VIEW_H

#include "ir/expr/shape.h"

/* Elements at offset + the sum of coordinates times strides, from the address of a step's slot. A
 * view that is absent has no type. */
typedef struct nb_view {
    int slot;
    nb_type type; /* in memory; NB_FLOAT8_E4M3FN where a product takes bytes as such */
    nb_shape shape;
    nb_expr offset, strides[NB_MAX_RANK];
} nb_view;

/* The address of every slot is a multiple of this many bytes, where its buffer's is. */
enum { NB_SLOT_ALIGNMENT = 16 };

nb_view nb_dense_view(nb_expr_pool *pool, int slot, nb_type type, nb_shape shape, nb_order order);
nb_expr nb_view_address(nb_expr_pool *pool, const nb_view *view, const nb_expr *coordinates);

/* Sets the offset and the strides from an `address` over the variables of the view's shape. False
 * if that is not linear in them. An axis of extent 1 keeps the stride that it has. */
bool nb_view_from_address(nb_expr_pool *pool, nb_expr address, nb_view *view);

/* The same elements in row-major order, under another shape. False if no strides reach them. */
bool nb_view_reshape(nb_expr_pool *pool, const nb_view *view, nb_shape shape, nb_view *reshaped);

/* Whether it has the strides of a dense tensor in this order, wherever the extent is not 1. */
bool nb_view_is_dense(nb_expr_pool *pool, const nb_view *view, nb_order order);

/* Whether it is dense in this order but for a gap after each run along the innermost axis. The
 * pitch is the distance between two runs. */
bool nb_view_has_pitch(nb_expr_pool *pool, const nb_view *view, nb_order order, nb_expr *pitch);

/* Its axes by falling stride. */
nb_order nb_view_order(const nb_expr_pool *pool, const nb_view *view);

/* The elements from its slot's address to past its last one; 0 if it has none. No stride may be
 * negative. */
nb_expr nb_view_reach(nb_expr_pool *pool, const nb_view *view);

/* The most bytes, up to NB_SLOT_ALIGNMENT, that each of its runs is known to start at a multiple
 * of. */
int nb_view_alignment(nb_expr_pool *pool, const nb_view *view);

#endif
