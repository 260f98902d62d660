/* Indices and lengths that have to lie in a range.
 *
 * What can be proved becomes a guard, or nothing. The rest is an NB_CHECK node, which fuses into
 * the kernel that uses its value, and so costs no launch and no wait. */
#ifndef NB_IR_GRAPH_CHECK_H
#define NB_IR_GRAPH_CHECK_H

#include "ir/step/step.h"

/* An NB_CHECK's `code`. Engine files hold these numbers. */
typedef enum nb_check_kind {
    NB_CHECK_SIGNED_INDEX = 1, /* from -(highest + 1); the others start at 0 */
    NB_CHECK_INDEX = 2,
    NB_CHECK_LENGTH = 3,
    NB_CHECK_START = 4,
    NB_CHECK_DIVISOR = 5, /* of whether one is 0, with a highest of 0 */
    NB_CHECK_KIND_END
} nb_check_kind;

/* The int64 `x`, checked in each run. With a `scope`, only when that body runs. */
nb_value nb_check_in_run(nb_graph *graph, nb_value x, nb_check_kind kind, nb_expr highest,
                         nb_value scope);

/* If the extremes of `x` are known from shapes alone, appends what guards they need and returns
 * true. */
bool nb_check_by_guards(nb_graph *graph, nb_value x, nb_check_kind kind, nb_expr highest);

nb_expr nb_check_lowest(nb_expr_pool *pool, nb_check_kind kind, nb_expr highest);
bool nb_check_is_sound(const nb_expr_pool *pool, const nb_node *draft);
nb_value nb_simplify_check(nb_graph *graph, const nb_node *draft);

/* What a kernel has found. One store writes it, and `check` is 0 until then. */
typedef struct nb_fault {
    _Alignas(16) int64_t value;
    uint32_t check; /* 1 + its number */
    uint32_t count; /* 1 + the highest allowed value; it saturates */
} nb_fault;

/* Fails with the layer, the value and the range, for the check of this number in the step. */
nb_status nb_fault_failure(const nb_graph *graph, const nb_step *step, int number,
                           const nb_fault *fault);

#endif
