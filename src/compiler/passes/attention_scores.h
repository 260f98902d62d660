/* Giving an attention's scores the form that attention.c looks for: maps round a matmul. */
#ifndef NB_COMPILER_PASSES_ATTENTION_SCORES_H
#define NB_COMPILER_PASSES_ATTENTION_SCORES_H

#include "compiler/passes.h"

/* An equal value in which the last thing that was done to `scores` has moved towards q and k, or
 * `scores` itself. What moves is a transposition, a broadcast or a slice, or a constant factor for
 * each head. */
nb_value nb_sink_into_scores(nb_graph *graph, nb_value scores);

/* The axis of a reindexing's input that is its own last one, whole and alone; else -1. */
int nb_source_of_last_axis(nb_expr_pool *pool, nb_value move);

#endif
