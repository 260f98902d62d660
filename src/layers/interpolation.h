/* What resizing and sampling share. */
#ifndef NB_LAYERS_INTERPOLATION_H
#define NB_LAYERS_INTERPOLATION_H

#include "layers/checks.h"

#define NB_USUAL_CUBIC_COEFFICIENT (-0.75)

/* The weight of a pixel that lies `offset` pixels from a point, for linear or cubic interpolation.
 * It is 0 from a distance of 1 or 2 on. */
nb_value nb_interpolation_weight(nb_graph *graph, nb_value offset, nb_interpolation interpolation,
                                 double cubic_coefficient);

#endif
