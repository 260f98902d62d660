/* What a step costs at one set of sizes. Bytes are the distinct ones that are read, plus the
 * distinct ones that are written; footprint.h says where that is an upper bound. These add nothing
 * to the step's pool, so any thread may call them. */
#ifndef NB_IR_STEP_COST_H
#define NB_IR_STEP_COST_H

#include "ir/step/step.h"

/* Of the step as one pass. A routine is taken to touch all of its slots but one that it updates. */
nb_status nb_step_bytes(const nb_step *step, const nb_sizes *sizes, double *bytes);

/* Of a region over the step's slots, and the tactic's own. */
nb_status nb_region_bytes(const nb_step *step, const nb_region *region, const nb_sizes *sizes,
                          double *bytes);

/* Of a library's call that does the step's products and its epilogue up to `instruction`, and
 * writes `result`. */
nb_status nb_call_bytes(const nb_step *step, int instruction, const nb_view *result,
                        const nb_sizes *sizes, double *bytes);

/* Two for each product that the result needs, and one for each operation of a region step. */
double nb_step_operations(const nb_step *step, const nb_sizes *sizes);

#endif
