/* Arithmetic on vectors of LANES floats, with the instructions of TARGET. A file defines both
 * before it includes this. NB_CLONE would not do: which sums fit the registers depends on their
 * width, and ISO C lets no compiler fuse a product and a sum across statements. */
#ifndef NB_TARGETS_CPU_ATTENTION_VECTORS_H
#define NB_TARGETS_CPU_ATTENTION_VECTORS_H

#include "targets/cpu/interpreter/float_math.h"

#define VECTOR_INLINE NB_INLINE TARGET

/* It may lie wherever a float does. */
typedef float vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef uint32_t vector_bits __attribute__((vector_size(4 * LANES)));

VECTOR_INLINE vector splat(float x) {
    return x - (vector){0};
}

/* `condition` is a comparison of vectors. */
#define PICK(condition, yes, no) pick((vector_bits)(condition), yes, no)

VECTOR_INLINE vector pick(vector_bits condition, vector yes, vector no) {
    return (vector)((condition & (vector_bits)yes) | (~condition & (vector_bits)no));
}

VECTOR_INLINE vector multiply_add(vector a, vector b, vector c) {
#ifdef INTRINSIC
    return INTRINSIC(fmadd)(a, b, c);
#else
    return a * b + c;
#endif
}

/* b if either is a NaN. */
VECTOR_INLINE vector larger(vector a, vector b) {
#ifdef INTRINSIC
    return INTRINSIC(max)(a, b);
#else
    return PICK(a > b, a, b);
#endif
}

VECTOR_INLINE float sum_of_lanes(vector x) {
    typedef float quad __attribute__((vector_size(16)));
    union {
        vector whole;
        quad parts[LANES / 4];
    } split = {x};
    quad sum = split.parts[0];
    for (int i = 1; i < LANES / 4; i++)
        sum += split.parts[i];
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

/* exp(x) for x up to 0, or a NaN, with nb_reduce_exp's polynomial. What would be subnormal is 0. */
VECTOR_INLINE vector weight_of(vector x) {
    const vector least = splat(-87), rounder = splat(0x1.8p23F + 127);
    vector bounded = larger(least, x);
    vector shifted = multiply_add(bounded, splat(1.44269504F), rounder), n = shifted - rounder;
    vector r = multiply_add(n, splat(-NB_LN2_LOW), multiply_add(n, splat(-NB_LN2_HIGH), bounded));
    vector sum = multiply_add(splat(0.00139464787F), r, splat(0.00836660154F));
    sum = multiply_add(multiply_add(sum, r, splat(0.0416662805F)), r, splat(0.166665435F));
    sum = multiply_add(multiply_add(multiply_add(sum, r, splat(0.5F)), r, splat(1)), r, splat(1));
    return PICK(x < least, splat(0), sum * (vector)((vector_bits)shifted << 23));
}

#endif
