/* Values that are written where a concatenation, or an update in place, needs them. */
#ifndef NB_COMPILER_PLAN_PARTS_H
#define NB_COMPILER_PLAN_PARTS_H

#include "compiler/passes.h"

/* A value, and where in the buffer of a whole it belongs. */
typedef struct nb_piece {
    nb_value value;
    nb_view view;
    bool is_in_place; /* it lies there; else a step has to write it there */
} nb_piece;

typedef struct nb_parts {
    NB_VECTOR(nb_piece) pieces;
    /* For each node, the pieces that make it up or that it updates. One with none is computed as a
     * whole. */
    struct nb_piece_range {
        size_t first, end;
    } * ranges;
} nb_parts;

/* Sets the `whole` in each value's place, and the pieces. `stored` has an entry for each node.
 * Without `assembles`, nothing lies in another's buffer. `parts` is zeroed or was used before. */
nb_status nb_find_parts(nb_plan *plan, const bool *stored, bool assembles, nb_parts *parts);
void nb_parts_release(nb_parts *parts);

/* The value that owns the buffer in which one lies. */
static inline nb_value nb_outermost_whole(nb_value value) {
    while (value->place.whole)
        value = value->place.whole;
    return value;
}

/* Whether the first is the second, a part of it, or what it updates. */
static inline bool nb_lies_in(nb_value part, nb_value whole) {
    while (part && part != whole)
        part = part->place.whole;
    return part != NULL;
}

#endif
