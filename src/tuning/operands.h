/* The operands on which the tuner checks a step's tactics.
 *
 * They are made up, weights and scales too. A model's own may be all zeros, hold a NaN, saturate
 * a quantized result, or give some channels so small a magnitude that no error shows there. These
 * give every channel sums whose root mean square is about 1.
 *
 * An epilogue that is not smooth may turn a rounding error into a jump. Its product gets so coarse
 * operands that the sums are exact, in whichever order they are added. */
#ifndef NB_TUNING_OPERANDS_H
#define NB_TUNING_OPERANDS_H

#include "tuning/chores.h"
#include "tuning/tactics.h"

/* The scale to which an epilogue quantizes. */
#define NB_TRIAL_SCALE 0x1p-5

/* Gives each slot an address, from `memory` or of the plan's weights, and fills those that the
 * step reads. They are ready when this returns. */
nb_status nb_make_operands(nb_chores *chores, const nb_plan *plan, const nb_step *step,
                           nb_scratch memory[NB_MAX_SLOTS], void **slots);

#endif
