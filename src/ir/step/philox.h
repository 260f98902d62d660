/* NB_PHILOX in a region. It is spelled in other opcodes there, so no target knows it. */
#ifndef NB_IR_STEP_PHILOX_H
#define NB_IR_STEP_PHILOX_H

#include "ir/step/region.h"

/* The operands are uint64 instructions: the key, and the halves of the counter. */
int nb_region_philox(nb_region *region, int key, int low, int high);

#endif
