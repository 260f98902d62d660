/* For a tactic that writes a product's sums, or an early value of its epilogue, as float32, and
 * leaves the rest to the interpreter. */
#ifndef NB_TARGETS_CPU_FINISHING_H
#define NB_TARGETS_CPU_FINISHING_H

#include "ir/step/epilogue.h"

/* The store of the epilogue whose memory it can write to, and its view; or -1. That is a matrix
 * with any pitch if `pitched`, and else dense. */
int nb_find_direct_store(const nb_step *step, bool pitched, nb_view *view);

/* The step with the stores that are left once it has written `value` for store `direct`. That one
 * comes first, so that the interpreter overwrites it last. */
nb_step nb_without_done_store(const nb_step *step, int direct, int value);

#endif
