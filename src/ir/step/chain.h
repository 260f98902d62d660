/* Steps of kind NB_STEP_CHAIN.
 *
 * A chain takes the place of its steps, unless it is conditional. Such a one serves only some of a
 * profile's sizes. Its steps follow it in the plan, and each is idle just where the chain is not.
 * It may have a single part. */
#ifndef NB_IR_STEP_CHAIN_H
#define NB_IR_STEP_CHAIN_H

#include "ir/step/step.h"

enum { NB_MAX_PARTS = 5 };

/* Whether all are products or regions, at least one is a product, and each reads a result of the
 * one before it. */
bool nb_steps_form_chain(const nb_step *steps, int count);

/* kept[i] has a bit for each slot of steps[i] whose result has to be stored too, as all of the last
 * step's are. The others come last among the operands, with NB_NO_BUFFER. The chain has no origin
 * yet. Release it after a failure as well. */
nb_status nb_chain_create(const nb_step *steps, int count, const uint64_t *kept, nb_step *chain);

/* The chain's slot for an operand of one of its steps, or -1 before it has one. */
int nb_chain_slot(const nb_step *chain, const nb_operand *operand);

static inline bool nb_chain_is_conditional(const nb_step *step) {
    return step->kind == NB_STEP_CHAIN && step->idle_if != NB_ZERO;
}

/* Whether a part's first result is stored, rather than private to the chain. */
static inline bool nb_part_is_kept(const nb_step *part) {
    return nb_step_writes(part, part->region.stores[0].slot);
}

/* Whether each part has one result, and all but the first are products. */
bool nb_chain_is_straight(const nb_step *chain);

#endif
