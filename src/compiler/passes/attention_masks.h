/* Turning what a model does to its scores into the mask of an NB_ATTENTION. */
#ifndef NB_COMPILER_PASSES_ATTENTION_MASKS_H
#define NB_COMPILER_PASSES_ATTENTION_MASKS_H

#include "compiler/passes.h"

enum { NB_MAX_MASKINGS = 8 };

/* With a float `value`: score + factor * value. With a bool: the score where it is `keeps_when`,
 * and factor * fill elsewhere. The value has as many elements as the scores, in their order. */
typedef struct nb_masking {
    nb_value value;
    double factor, fill;
    bool keeps_when;
} nb_masking;

/* In the order in which they apply. */
typedef struct nb_maskings {
    int count;
    nb_masking items[NB_MAX_MASKINGS];
} nb_maskings;

/* Moves a reindexing below the map that it reads, so that the map has the scores' coordinates. Any
 * other value stays as it is. */
nb_value nb_opened_map(nb_graph *graph, nb_value value);

/* Gives the one mask that does the same to scores of `shape`, [batch, heads, rows, keys], and sets
 * `causal`, `value`, `fill`, `code` and `bounds`, which may be NULL. It is zero everywhere if those
 * say it all, and NULL if there is no such mask. */
nb_value nb_combine_maskings(nb_graph *graph, const nb_maskings *maskings, nb_shape shape,
                             nb_attributes *attributes, nb_value *bounds);

/* Whether `marks`, which has the scores' shape, is true in just those rows in which the maskings
 * make every score -inf. */
bool nb_marks_masked_rows(nb_graph *graph, nb_value marks, const nb_maskings *maskings);

#endif
