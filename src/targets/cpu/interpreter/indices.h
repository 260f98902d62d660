/* A region's integer expressions, compiled so that moving to the next tile costs little.
 *
 * Each distinct subexpression is a formula. A formula is worked out again only when an axis that it
 * depends on has moved, and for all lanes at once wherever it runs a simple course along them. */
#ifndef NB_TARGETS_CPU_INTERPRETER_INDICES_H
#define NB_TARGETS_CPU_INTERPRETER_INDICES_H

#include "ir/step/region.h"
#include "targets/cpu/interpreter/loops.h"

typedef enum nb_course {
    NB_FLAT,     /* the same in every lane */
    NB_SLOPED,   /* a step more in each lane */
    NB_SPAN,     /* a condition that holds in one run of lanes */
    NB_IRREGULAR /* anything else */
} nb_course;

typedef struct nb_formula {
    const nb_expr_node *node;
    uint32_t variables;
    nb_course course;
    int first, count; /* its operands, among the terms; none if it has no variables */
    int next_moved[NB_MAX_AXES];
} nb_formula;

/* Empty when zeroed. A formula comes after its operands. */
typedef struct nb_indices {
    NB_VECTOR(nb_formula) formulas;
    NB_VECTOR(nb_term) terms; /* whose `expr` is the number of a formula */
    int tile_axis, width;     /* tiles start at the multiples of the width */

    /* Chains of the formulas to work out when one axis moves; each ends with 0, which has no
     * variables. */
    int first_moved[NB_MAX_AXES];
} nb_indices;

/* What a formula that is not irregular gives in the current tile. */
typedef union nb_index {
    struct {
        int64_t start, slope;
    };
    struct {
        int64_t first, end; /* a span's lanes */
    };
} nb_index;

/* The lanes that an instruction gave. If they are all alike, only the first need be there. */
typedef struct nb_lanes {
    const void *data;
    int alike, is_spread; /* padding after bools would stall each copy of this */
} nb_lanes;

/* The lanes of a line over a divisor, kept since neighbouring loads often need the same. */
typedef struct nb_division {
    nb_index line;
    int64_t divisor; /* 0 if it holds nothing */
    int count;
    int64_t lanes[NB_TILE];
} nb_division;

/* One thread's place in a region. */
typedef struct nb_cursor {
    const nb_indices *indices;
    nb_index *values;       /* of each formula */
    nb_lanes *lanes;        /* of each instruction */
    nb_division *divisions; /* the last quotients, and the last remainders */
    int64_t at[NB_MAX_AXES];
} nb_cursor;

/* The number of the formula for `e`; -1 if memory has run out. The first `e` is a number. */
int nb_indices_add(nb_indices *indices, const nb_expr_pool *pool, nb_expr e);
void nb_indices_release(nb_indices *indices);

/* The positive number that a formula divides `axis` itself by, or 0. */
int64_t nb_formula_divisor(const nb_indices *indices, const nb_formula *formula, int axis);

/* The greatest common divisor of the numbers that `axis` itself is divided by; 0 if there are none.
 * In tiles whose width divides that, the quotients are flat and the remainders sloped. */
int64_t nb_indices_period(const nb_indices *indices, int axis);

/* Lays the lanes along `axis`, and finds each formula's course. */
void nb_indices_orient(nb_indices *indices, const nb_region *region, int axis, int width);

/* Works out every formula. Without `sizes`, whatever has no variables is at its upper bound. */
void nb_cursor_start(nb_cursor *cursor, const nb_sizes *sizes);

/* Works out the formulas that depend on these variables. */
void nb_cursor_update(nb_cursor *cursor, uint32_t variables);

/* A formula of any course, lane by lane. */
void nb_cursor_lanes(const nb_cursor *cursor, int formula, int count, int64_t *lanes);

/* Likewise, but -1 where the formula `guard` does not hold. */
void nb_cursor_guarded(const nb_cursor *cursor, int formula, int guard, int count, int64_t *lanes);

/* The lanes in which a flat or span condition holds. */
nb_index nb_cursor_span(const nb_cursor *cursor, int formula);

#endif
