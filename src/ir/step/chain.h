/* Steps of kind NB_STEP_CHAIN. */
#ifndef NB_IR_STEP_CHAIN_H
#define NB_IR_STEP_CHAIN_H

#include "ir/step/step.h"

enum { NB_MAX_PARTS = 3 };

/* Whether each has one result, which the next reads, and all are products, but that the first may
 * be a region. */
bool nb_steps_form_chain(const nb_step *steps, int count);

/* kept[i] says that the result of steps[i] has to be stored too. The others come last among the
 * operands, with NB_NO_BUFFER. The chain has no origin yet. Release it after a failure as well. */
nb_status nb_chain_create(const nb_step *steps, int count, const bool *kept, nb_step *chain);

/* The chain's slot for an operand of one of its steps, or -1 before it has one. */
int nb_chain_slot(const nb_step *chain, const nb_operand *operand);

/* Whether a part's result is stored, rather than private to the chain. */
static inline bool nb_part_is_kept(const nb_step *part) {
    return nb_step_writes(part, part->region.stores[0].slot);
}

#endif
