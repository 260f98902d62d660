/* Vectors of 32-bit words that hold codes or integers. Beside LANES and TARGET, a file may define
 * the instructions that the compilers do not find by themselves:
 *
 *     MULTIPLY_PAIRS(a, b)    the sum of the products of each word's two int16
 *     ADD_BYTE_PRODUCTS(sums, x, w)
 *                             adds those of each word's four uint8 and int8; if BYTES_SATURATE is
 *                             1, each two of them go through an int16
 *     PICK_LANES(row, words)  the float that each word names, of half a vector of them
 *     LOOK_UP(table, words)   the float of 16 that each word's low 4 bits name */
#ifndef NB_TARGETS_CPU_QUANTIZED_WORDS_H
#define NB_TARGETS_CPU_QUANTIZED_WORDS_H

#include "targets/cpu/attention/vectors.h"
#include "targets/cpu/quantized/share.h"

#define UNROLLED _Pragma("GCC unroll 16")

enum { WIDTH = 2 * LANES }; /* the columns of a panel */

typedef uint32_t words __attribute__((vector_size(4 * LANES), aligned(1), may_alias));
typedef int32_t signed_words __attribute__((vector_size(4 * LANES)));
typedef int16_t halves __attribute__((vector_size(4 * LANES)));
typedef uint16_t unsigned_halves __attribute__((vector_size(4 * LANES)));
typedef uint32_t word __attribute__((aligned(1), may_alias));

VECTOR_INLINE vector as_numbers(words x) {
    return __builtin_convertvector((signed_words)x, vector);
}

VECTOR_INLINE words multiply_pairs(words a, words b) {
#ifdef MULTIPLY_PAIRS
    return (words)MULTIPLY_PAIRS(a, b);
#else
    return (words)(((signed_words)(a << 16) >> 16) * ((signed_words)(b << 16) >> 16) +
                   ((signed_words)a >> 16) * ((signed_words)b >> 16));
#endif
}

#ifndef BYTES_SATURATE
#define BYTES_SATURATE 0
#endif
#ifdef ADD_BYTE_PRODUCTS
#define MULTIPLIES_BYTES 1
#else
#define MULTIPLIES_BYTES 0
#define ADD_BYTE_PRODUCTS(sums, x, w) (sums)
#endif

VECTOR_INLINE vector pick_lanes(const float *row, words lanes) {
#ifdef PICK_LANES
    return PICK_LANES(row, lanes);
#else
    vector all = {0};
    UNROLLED for (int lane = 0; lane < LANES; lane++) all[lane] = row[lanes[lane]];
    return all;
#endif
}

VECTOR_INLINE vector look_up(const float *table, words codes) {
#ifdef LOOK_UP
    return LOOK_UP(table, codes);
#else
    vector all = {0};
    UNROLLED for (int lane = 0; lane < LANES; lane++) all[lane] = table[codes[lane] & 15];
    return all;
#endif
}

/* Some columns of a share, with the parameters of their codes as [columns][blocks]. */
typedef struct {
    int64_t first;
    int count;
    const float *scales, *zero_points;
} strip;

static inline strip strip_at(const nb_quantized_share *share, int64_t start) {
    const nb_quantized_run *run = share->run;
    strip own = {share->first_column + start,
                 .count = (int)nb_smaller(share->columns - start, NB_SHARE_COLUMNS)};
    int64_t first = own.first * run->codes.blocks, count = own.count * run->codes.blocks;
    own.scales =
        nb_as_floats(run->codes.scales, run->codes.scale_type, first, count, share->scratch.scales);
    if (run->codes.zero_points)
        own.zero_points = nb_as_floats(run->codes.zero_points, run->codes.zero_point_type, first,
                                       count, share->scratch.zero_points);
    return own;
}

#endif
