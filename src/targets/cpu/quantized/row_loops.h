/* Few rows by codes: a vector's lanes lie along the sum, and no weight is ever stored.
 *
 * A step masks one code out of each word and converts it, which gives the code times a power of
 * two. So x is spread out beforehand, in that order and with the inverse powers. A word's sum
 * starts from what its zero point takes away, which would make a NaN of an infinity; such an x is
 * left to the panels. */
#ifndef NB_TARGETS_CPU_QUANTIZED_ROW_LOOPS_H
#define NB_TARGETS_CPU_QUANTIZED_ROW_LOOPS_H

#include "targets/cpu/quantized/words.h"

enum { VECTOR_BYTES = 4 * LANES, LINE_BYTES = 64, TOGETHER = 4, FETCH_AHEAD = 2048 };

/* x is spread times 2^BOOST, so that no power makes it smaller. */
enum { BOOST = 28 };

typedef enum { ONE_ZERO_POINT, ZERO_POINTS, TABLE } decoding;

/* How a column's vectors of codes meet its blocks. */
typedef struct {
    int64_t vectors;
    int64_t repeats, advance; /* after so many vectors, the first block moves on by so many */
    words
        blocks[2]; /* of each lane, from that first one; in the last vector, none is past the end */
} course;

/* Neighbouring columns. Each of the three may be read a vector past the last. */
typedef struct {
    const uint8_t *codes;
    const float *scales, *zero_points;
} columns;

/* ---- Spreading x ---- */

/* Whether none is a NaN, or so large that a power of two might overflow it. */
VECTOR_INLINE bool are_moderate(const float *values, int count) {
    int is_wild = 0;
    for (int i = 0; i < count; i++)
        is_wild |= !(__builtin_fabsf(values[i]) <= 0x1p48F);
    return !is_wild;
}

/* The lowest bit of a step's codes, once they are masked. The last ones would take the sign. */
static inline int place_of(int step, int bits) {
    return (step + 1) * bits < 32 ? step * bits : 0;
}

/* Gives what a zero point takes away, and then a vector for each step. */
VECTOR_INLINE void spread_vector(vector *to, const float *x, int bits, decoding how,
                                 float zero_point) {
    const int steps = 32 / bits;
    vector sum = {0};
    UNROLLED for (int step = 0; step < steps; step++) {
        vector own = {0};
        UNROLLED for (int lane = 0; lane < LANES; lane++) {
            own[lane] = x[lane * steps + step];
        }
        sum += own;
        to[1 + step] = own * (float)(1 << (how == TABLE ? BOOST : BOOST - place_of(step, bits)));
    }
    to[0] = sum * (-zero_point * (1 << BOOST));
}

/* False if x has a value that this way does not suit. */
VECTOR_INLINE bool spread_rows(const nb_quantized_share *share, int bits, decoding how) {
    const nb_quantized_run *run = share->run;
    const int steps = 32 / bits, length = LANES * steps;
    float zero_point = how == ZERO_POINTS ? 1 : (float)run->codes.zero_point;
    for (int row = 0; row < share->rows; row++) {
        vector *to = (vector *)(share->scratch.rows + row * nb_spread_pitch(run->depth));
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
            for (int k = 0; k < count; k += length, to += 1 + steps)
                spread_vector(to, x + k, bits, how, zero_point);
        }
    }
    return true;
}

/* ---- Multiplying ---- */

VECTOR_INLINE vector decode_step(words codes, int step, int bits, decoding how,
                                 const float *table) {
    if (how == TABLE)
        return look_up(table, codes >> (step * bits));
    int place = place_of(step, bits);
    if (step * bits != place)
        return as_numbers(codes >> (step * bits));
    return as_numbers(codes & (((1U << bits) - 1) << place));
}

/* The sums of one row by `count` columns. */
VECTOR_INLINE void multiply_columns(const nb_quantized_run *run, const course *way, columns w,
                                    int count, const vector *x, float *result, int bits,
                                    decoding how) {
    const int steps = 32 / bits;
    int64_t pitch = run->w_pitch, blocks = run->codes.blocks, block = 0, left = way->repeats;
    const float *table = run->codes.table;
    vector totals[TOGETHER] = {{0}};
    for (int64_t at = 0; at < way->vectors; at++, x += 1 + steps) {
        words codes[TOGETHER], lanes = way->blocks[at + 1 == way->vectors];
        vector sums[TOGETHER];
        UNROLLED for (int i = 0; i < count; i++) {
            if (i * VECTOR_BYTES % LINE_BYTES == 0)
                __builtin_prefetch(w.codes + count * pitch + (count * at + i) * VECTOR_BYTES +
                                   FETCH_AHEAD);
            codes[i] = ((const words *)(w.codes + i * pitch))[at];
            sums[i] = x[0];
            if (how == ZERO_POINTS)
                sums[i] *= pick_lanes(w.zero_points + i * blocks + block, lanes);
        }
        UNROLLED for (int step = 0; step < steps; step++) {
            UNROLLED for (int i = 0; i < count; i++) {
                vector weights = decode_step(codes[i], step, bits, how, table);
                sums[i] = multiply_add(weights, x[1 + step], sums[i]);
            }
        }
        UNROLLED for (int i = 0; i < count; i++) {
            vector scales = pick_lanes(w.scales + i * blocks + block, lanes);
            totals[i] = multiply_add(sums[i], scales, totals[i]);
        }
        block += --left ? 0 : way->advance;
        left = left ? left : way->repeats;
    }
    UNROLLED for (int i = 0; i < count; i++) {
        result[i] = sum_of_lanes(totals[i]) * (1.0F / (1 << BOOST));
    }
}

static inline columns columns_at(const nb_quantized_run *run, const strip *own, int column) {
    int64_t block = column * run->codes.blocks;
    return (columns){run->w + (own->first + column) * run->w_pitch, own->scales + block,
                     own->zero_points ? own->zero_points + block : NULL};
}

/* For one of the last columns, which nothing follows. */
static inline columns padded_column(const nb_quantized_run *run, columns w, float *room) {
    size_t blocks = (size_t)run->codes.blocks;
    return (columns){memcpy(room + 2 * blocks, w.codes, (size_t)run->w_pitch),
                     memcpy(room, w.scales, blocks * sizeof(float)),
                     w.zero_points ? memcpy(room + blocks, w.zero_points, blocks * sizeof(float))
                                   : NULL};
}

VECTOR_INLINE bool multiply_rows_as(const nb_quantized_share *share, const course *way, int bits,
                                    decoding how) {
    const nb_quantized_run *run = share->run;
    int64_t followed =
        run->columns - nb_divide_up(LANES, nb_smaller(run->codes.blocks, run->w_pitch / 4));
    if (!spread_rows(share, bits, how))
        return false;
    for (int64_t start = 0; start < share->columns; start += NB_SHARE_COLUMNS) {
        strip own = strip_at(share, start);
        for (int row = 0; row < share->rows; row++) {
            const vector *x = (vector *)(share->scratch.rows + row * nb_spread_pitch(run->depth));
            float *result = run->result + (share->first_row + row) * run->result_pitch + own.first;
            int i = 0;
            for (; i + TOGETHER <= nb_smaller(own.count, followed - own.first); i += TOGETHER)
                multiply_columns(run, way, columns_at(run, &own, i), TOGETHER, x, result + i, bits,
                                 how);
            for (; i < own.count; i++)
                multiply_columns(
                    run, way, padded_column(run, columns_at(run, &own, i), share->scratch.column),
                    1, x, result + i, bits, how);
            for (i = 0; run->bias && i < own.count; i++)
                result[i] += run->bias[own.first + i];
        }
    }
    return true;
}

VECTOR_INLINE bool multiply_rows_of(const nb_quantized_share *share, const course *way, int bits) {
    return share->run->codes.zero_points ? multiply_rows_as(share, way, bits, ZERO_POINTS)
                                         : multiply_rows_as(share, way, bits, ONE_ZERO_POINT);
}

/* False if blocks start at other lanes from one vector to the next, or it has too many. */
VECTOR_INLINE bool find_course(const nb_quantized_run *run, course *way) {
    int64_t vectors = nb_divide_up(run->w_pitch, VECTOR_BYTES);
    int64_t bytes =
        run->codes.blocks > 1 ? run->codes.block * run->codes.bits / 8 : vectors * VECTOR_BYTES;
    *way = (course){vectors, nb_larger(bytes / VECTOR_BYTES, 1),
                    .advance = nb_larger(VECTOR_BYTES / bytes, 1)};
    int64_t most = run->codes.blocks - 1 - (vectors - 1) * VECTOR_BYTES / bytes;
    for (int64_t lane = 0; lane < LANES; lane++) {
        way->blocks[0][lane] = (uint32_t)(4 * lane / bytes);
        way->blocks[1][lane] = (uint32_t)nb_smaller(4 * lane / bytes, most);
    }
    return bytes % VECTOR_BYTES == 0 || (VECTOR_BYTES % bytes == 0 && way->advance <= LANES / 2);
}

/* False if it leaves the share to the panels. All shares of a run get the same answer. */
TARGET static bool multiply_rows(const nb_quantized_share *share) {
    const nb_quantized_run *run = share->run;
    int bits = run->codes.bits;
    course way;
    if (run->rows > NB_FEW_ROWS || !find_course(run, &way))
        return false;
    if (run->codes.table)
        return are_moderate(run->codes.table, 16) && multiply_rows_as(share, &way, 4, TABLE);
    return bits == 4   ? multiply_rows_of(share, &way, 4)
           : bits == 8 ? multiply_rows_of(share, &way, 8)
                       : multiply_rows_of(share, &way, 2);
}

#endif
