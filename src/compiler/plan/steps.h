/* Making a plan's steps and buffers. */
#ifndef NB_COMPILER_PLAN_STEPS_H
#define NB_COMPILER_PLAN_STEPS_H

#include "compiler/plan/parts.h"

/* Whether a stored value is loaded with the engine, rather than computed by a step. */
bool nb_is_weights(const nb_plan *plan, nb_value node);

/* Replaces those that the plan has. If a region shows that more has to be `stored`, that is set and
 * so is `*changed`, and the steps are of no use. */
nb_status nb_make_steps(nb_plan *plan, const nb_parts *parts, bool *stored, bool *changed);

#endif
