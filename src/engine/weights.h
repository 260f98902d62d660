/* An engine's weights on its device. */
#ifndef NB_ENGINE_WEIGHTS_H
#define NB_ENGINE_WEIGHTS_H

#include "compiler/plan/plan.h"

/* The weights on a device, each once, however many plans use them. Empty when zeroed. */
typedef struct nb_weights {
    NB_VECTOR(struct nb_resident *) residents;
    nb_table index;
    size_t size;
} nb_weights;

/* Gives each of the plan's weights its address. */
nb_status nb_weights_load(nb_weights *weights, nb_device *device, nb_plan *plan);
void nb_weights_release(nb_weights *weights, nb_device *device);

#endif
