/* Few rows by codes: a vector's lanes lie along the sum, and no weight is ever stored.
 *
 * Each four lanes hold a run's four words, shifted so that they start at other codes. A step then
 * only masks a code out and converts it, which gives the code times a power of two. So x is spread
 * out beforehand, in that order and with the inverse powers. A run's sum starts from what its zero
 * point takes away, which would make a NaN of an infinity; such an x is left to the panels. */
#ifndef NB_TARGETS_CPU_QUANTIZED_ROW_LOOPS_H
#define NB_TARGETS_CPU_QUANTIZED_ROW_LOOPS_H

#include "targets/cpu/quantized/words.h"

enum { PARTS = LANES / 4, PART_BITS = 32 / PARTS, TOGETHER = 4, FETCH_AHEAD = 2048 };

/* x is spread times 2^HALF_WORD, so that no power makes it smaller. */
enum { HALF_WORD = 16 };

typedef enum { ONE_ZERO_POINT, ZERO_POINTS, TABLE } decoding;

/* Whether none is a NaN, or so large that a power of two might overflow it. */
VECTOR_INLINE bool are_moderate(const float *values, int count) {
    int is_wild = 0;
    for (int i = 0; i < count; i++)
        is_wild |= !(__builtin_fabsf(values[i]) <= 0x1p64F);
    return !is_wild;
}

VECTOR_INLINE void spread_run(float *to, const float *x, int bits, decoding how, float zero_point) {
    const int count = PART_BITS / bits;
    vector sum = {0}, *steps = (vector *)to + 1;
    UNROLLED for (int step = 0; step < count; step++) {
        vector own = {0};
        UNROLLED for (int lane = 0; lane < LANES; lane++) {
            own[lane] = x[(lane % 4 * 32 + lane / 4 * PART_BITS) / bits + step];
        }
        sum += own;
        steps[step] = own * (float)(1 << (how == TABLE ? 0 : HALF_WORD - step * bits % HALF_WORD));
    }
    *(vector *)to = sum * (-zero_point * (1 << HALF_WORD));
}

/* False if x has a value that this way does not suit. */
VECTOR_INLINE bool spread_rows(const nb_quantized_share *share, int bits, decoding how) {
    const nb_quantized_run *run = share->run;
    const int length = 8 * NB_RUN_BYTES / bits;
    float zero_point = how == ZERO_POINTS ? 1 : (float)run->codes.zero_point;
    for (int row = 0; row < share->rows; row++) {
        float *to = share->scratch.rows + row * nb_spread_pitch(run->depth);
        const char *from = run->x + (share->first_row + row) * run->x_pitch;
        for (int64_t first = 0; first < run->depth; first += NB_PANEL_DEPTH) {
            int count = (int)nb_smaller(run->depth - first, NB_PANEL_DEPTH);
            const float *x = nb_as_floats(from, run->x_type, first, count, share->scratch.tile);
            if (!are_moderate(x, count))
                return false;
            if (count % length) {
                x = memmove(share->scratch.tile, x, (size_t)count * sizeof *x);
                memset(share->scratch.tile + count, 0, (size_t)length * sizeof *x);
            }
            for (int k = 0; k < count; k += length, to += length + LANES)
                spread_run(to, x + k, bits, how, zero_point);
        }
    }
    return true;
}

VECTOR_INLINE vector decode_step(words codes, int step, int bits, decoding how,
                                 const float *table) {
    if (how == TABLE)
        return look_up(table, codes >> (step * bits));
    int place = step * bits % HALF_WORD;
    return as_numbers((codes >> (step * bits - place)) & (((1U << bits) - 1) << place));
}

/* One row by `count` columns of a strip, from `column` on. */
VECTOR_INLINE void multiply_columns(const nb_quantized_run *run, const strip *own, int column,
                                    int count, const vector *x, float *result, int bits,
                                    decoding how) {
    const int steps = PART_BITS / bits;
    int64_t pitch = run->w_pitch, blocks = run->codes.blocks, block = column * blocks;
    int64_t each = blocks > 1 ? run->codes.block * bits / 8 / NB_RUN_BYTES : pitch, left = each;
    const uint8_t *w = run->w + (own->first + column) * pitch;
    const float *scales = own->scales, *zero_points = own->zero_points, *table = run->codes.table;
    words shifts = {0};
    UNROLLED for (int lane = 0; lane < LANES; lane++) shifts[lane] = (uint32_t)lane / 4 * PART_BITS;
    vector totals[TOGETHER] = {{0}};
    for (int64_t byte = 0; byte < pitch; byte += NB_RUN_BYTES, x += 1 + steps) {
        __builtin_prefetch(w + count * (pitch + byte) + FETCH_AHEAD);
        UNROLLED for (int i = 0; i < count; i++) {
            words codes = repeat_run(w + i * pitch + byte) >> shifts;
            vector sum = x[0] * (how == ZERO_POINTS ? zero_points[block + i * blocks] : 1);
            UNROLLED for (int step = 0; step < steps; step++) {
                sum = multiply_add(decode_step(codes, step, bits, how, table), x[1 + step], sum);
            }
            totals[i] = multiply_add(sum, splat(scales[block + i * blocks]), totals[i]);
        }
        block += --left == 0;
        left = left ? left : each;
    }
    UNROLLED for (int i = 0; i < count; i++) {
        int64_t at = own->first + column + i;
        float sum = sum_of_lanes(totals[i]) * (how == TABLE ? 1 : 1.0F / (1 << HALF_WORD));
        result[at] = run->bias ? sum + run->bias[at] : sum;
    }
}

VECTOR_INLINE bool multiply_rows_as(const nb_quantized_share *share, int bits, decoding how) {
    const nb_quantized_run *run = share->run;
    if (!spread_rows(share, bits, how))
        return false;
    for (int64_t start = 0; start < share->columns; start += NB_SHARE_COLUMNS) {
        strip own = strip_at(share, start);
        for (int row = 0; row < share->rows; row++) {
            const vector *x = (vector *)(share->scratch.rows + row * nb_spread_pitch(run->depth));
            float *result = run->result + (share->first_row + row) * run->result_pitch;
            int column = 0;
            for (; column + TOGETHER <= own.count; column += TOGETHER)
                multiply_columns(run, &own, column, TOGETHER, x, result, bits, how);
            for (; column < own.count; column++)
                multiply_columns(run, &own, column, 1, x, result, bits, how);
        }
    }
    return true;
}

VECTOR_INLINE bool multiply_rows_of(const nb_quantized_share *share, int bits) {
    return share->run->codes.zero_points ? multiply_rows_as(share, bits, ZERO_POINTS)
                                         : multiply_rows_as(share, bits, ONE_ZERO_POINT);
}

/* False if it leaves the share to the panels. All shares of a run get the same answer. */
TARGET static bool multiply_rows(const nb_quantized_share *share) {
    const nb_quantized_run *run = share->run;
    int bits = run->codes.bits;
    if (run->rows > NB_FEW_ROWS ||
        (run->codes.blocks > 1 && run->codes.block * bits / 8 % NB_RUN_BYTES))
        return false;
    if (run->codes.table)
        return are_moderate(run->codes.table, 16) && multiply_rows_as(share, 4, TABLE);
    return bits == 4   ? multiply_rows_of(share, 4)
           : bits == 8 ? multiply_rows_of(share, 8)
                       : multiply_rows_of(share, 2);
}

#endif
