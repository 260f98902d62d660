/* Whether two strided sets of elements share one. */
#ifndef NB_COMPILER_PLAN_OVERLAP_H
#define NB_COMPILER_PLAN_OVERLAP_H

#include "netbuild/base.h"

/* The elements at `first` + the sum of coordinates times strides. No stride is negative. */
typedef struct nb_strided {
    int64_t first;
    nb_dims extents, strides;
} nb_strided;

typedef enum nb_overlap {
    NB_DISJOINT,
    NB_OVERLAPPING,
    NB_UNDECIDED /* the search took too long, as it can where unrelated strides interleave */
} nb_overlap;

/* The last of its elements, if it has any. */
int64_t nb_strided_last(const nb_strided *set);

nb_overlap nb_find_overlap(const nb_strided *a, const nb_strided *b);

#endif
