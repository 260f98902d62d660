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

typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));

VECTOR_INLINE quad sum_of_quads(vector x) {
    union {
        vector whole;
        quad parts[LANES / 4];
    } split = {x};
    quad sum = split.parts[0];
    for (int i = 1; i < LANES / 4; i++)
        sum += split.parts[i];
    return sum;
}

VECTOR_INLINE float sum_of_lanes(vector x) {
    quad sum = sum_of_quads(x);
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

/* The same for four vectors at once. */
VECTOR_INLINE quad sums_of_lanes(const vector *x) {
    quad pairs[2];
    for (int i = 0; i < 4; i += 2) {
        quad a = sum_of_quads(x[i]), b = sum_of_quads(x[i + 1]);
        pairs[i / 2] =
            __builtin_shufflevector(a, b, 0, 1, 4, 5) + __builtin_shufflevector(a, b, 2, 3, 6, 7);
    }
    return __builtin_shufflevector(pairs[0], pairs[1], 0, 2, 4, 6) +
           __builtin_shufflevector(pairs[0], pairs[1], 1, 3, 5, 7);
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
