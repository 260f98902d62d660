/* What the passes that make one step of two have in common. */
#ifndef NB_COMPILER_PLAN_JOINING_H
#define NB_COMPILER_PLAN_JOINING_H

#include "compiler/plan/parts.h"

enum { NB_MOST_JOINED_INSTRUCTIONS = 96, NB_MOST_JOINED_DISTANCE = 64 };

/* For each step, the first that it may be joined with: nothing moves into or out of a body, or past
 * a step that waits. NULL if memory has run out. */
size_t *nb_earliest_partners(const nb_plan *plan);

/* The one of two steps of a plan whose place both can take, or NULL. */
nb_step *nb_meeting_place(nb_step *first, nb_step *second);

/* The slot in which a step writes all of a value, or -1. */
int nb_slot_written(const nb_step *step, nb_value value);

/* Makes `both` a copy of the first with no regions, and with the operands of the two, those that
 * are written first. It lacks the second's reads of what the first writes, and the first's slot
 * `dropped` unless that is -1. Sets where each slot of the two has gone. */
nb_status nb_join_operands(nb_graph *graph, const nb_step *first, const nb_step *second,
                           int dropped, nb_step *both, int numbers[2][NB_MAX_SLOTS]);

/* An index as a view over the region's axes. False if it is not linear in them. */
bool nb_index_as_view(const nb_region *region, nb_expr index, nb_view *view);

/* The point at which a view whose elements are all apart has `address`. False if that takes too
 * long an expression. */
bool nb_find_point(nb_expr_pool *pool, const nb_view *view, nb_expr address, nb_expr *axes);

#endif
