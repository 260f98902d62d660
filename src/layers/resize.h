/* What the two files of the resize layer share. */
#ifndef NB_LAYERS_RESIZE_H
#define NB_LAYERS_RESIZE_H

#include "layers/interpolation.h"

typedef struct nb_ratio {
    nb_expr top, bottom;
} nb_ratio;

/* Where each output element lies in the input is `place` if there is one, and else `source`. */
typedef struct nb_resized_axis {
    int axis;
    nb_expr from, to; /* the extents */
    nb_ratio scale;
    nb_ratio source;
    nb_value place; /* float32, with an extent of 1 along the other axes */
} nb_resized_axis;

static inline nb_value nb_ratio_as_real(nb_graph *graph, nb_type type, nb_shape shape,
                                        nb_ratio value) {
    return nb_div(graph, nb_from_expression(graph, type, shape, value.top),
                  nb_from_expression(graph, type, (nb_shape){0}, value.bottom));
}

/* Sets the axis's scale, and the extent that it gives, from a float32 as nb_expr_real holds it. */
bool nb_scale_axis(nb_graph *graph, nb_expr scale, nb_resized_axis *along);

/* The `place` of an axis among `rank`, by its scale, or between two float32 scalars. */
nb_value nb_place_by_scale(nb_graph *graph, const nb_resized_axis *along, int rank,
                           nb_resize_coordinates coordinates);
nb_value nb_place_in_crop(nb_graph *graph, const nb_resized_axis *along, int rank, nb_value start,
                          nb_value end);

/* Whether each place lies between the outermost pixels. */
nb_value nb_place_is_inside(nb_graph *graph, const nb_resized_axis *along);

/* The int64 position of each place's nearest neighbour. */
nb_value nb_nearest_to_place(nb_graph *graph, const nb_resized_axis *along, nb_nearest rounding);

/* x at int64 positions along the axis, or at its nearer end. `shape` may have one more axis than x.
 */
nb_value nb_pixels_at(nb_graph *graph, nb_value x, nb_shape shape, const nb_resized_axis *along,
                      nb_value positions);

#endif
