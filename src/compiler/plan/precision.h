/* Which values are stored in 16 bits.
 *
 * Under FP16 or BF16, what a library call reads or writes is narrow, and so is what only moves,
 * picks or adds narrow values. The rest, such as a norm's squares and sums, stays float32 if it is
 * stored at all. So does a value that may be as large as a constant which the narrow type cannot
 * hold, such as a mask of -3.4e38, and any library call that reads one. So do a softmax's scores,
 * whose rounding error would become the relative error of its weights, sums that are cast to
 * integers, and peaks that are compared. */
#ifndef NB_COMPILER_PLAN_PRECISION_H
#define NB_COMPILER_PLAN_PRECISION_H

#include "compiler/passes.h"

/* What is known of each value that a graph had when this was made. */
typedef struct nb_narrowing {
    nb_graph *graph;
    struct nb_value_range *values;
} nb_narrowing;

nb_status nb_narrowing_init(nb_narrowing *narrowing, nb_graph *graph);
void nb_narrowing_release(nb_narrowing *narrowing);

bool nb_may_narrow(const nb_narrowing *narrowing, nb_value node, nb_type type);

/* What a value would be stored as, given its inputs' places. Ask in the graph's order. */
nb_type nb_natural_type(nb_narrowing *narrowing, nb_value node);

/* The type of a call's factors, or if they are quantized the type that they would have had. */
nb_type nb_factor_type(const nb_narrowing *narrowing, nb_value call);

#endif
