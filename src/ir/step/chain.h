/* Steps of kind NB_STEP_CHAIN. */
#ifndef NB_IR_STEP_CHAIN_H
#define NB_IR_STEP_CHAIN_H

#include "ir/step/step.h"

enum { NB_MAX_PARTS = 3 };

/* Whether each reads the result of the one before it, and all are matmuls or convolutions, but that
 * the first may be a region. */
bool nb_steps_form_chain(const nb_step *steps, int count);

/* kept[i] says that the result of steps[i] has to be stored too. The chain has no origin yet.
 * Release it after a failure as well. */
nb_status nb_chain_create(const nb_step *steps, int count, const bool *kept, nb_step *chain);

/* Whether a part's result is stored, rather than private to the chain. */
static inline bool nb_part_is_kept(const nb_step *part) {
    return part->region.store.slot < part->slot_count;
}

#endif
