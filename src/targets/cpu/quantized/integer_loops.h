/* Integers by integers, exactly: a vector's lanes are columns, and each word has four of the depth.
 *
 * x is made unsigned, as the instructions want it, and the zero points correct the sums afterwards.
 * Without VNNI, multiplying bytes saturates where a pair's products add up to more than an int16
 * holds. So packing takes a weight out of each such pair, to be added by itself. A panel that has
 * too many of those is widened to int16 in registers instead. */
#ifndef NB_TARGETS_CPU_QUANTIZED_INTEGER_LOOPS_H
#define NB_TARGETS_CPU_QUANTIZED_INTEGER_LOOPS_H

#include "targets/cpu/quantized/words.h"

enum { TILE_ROWS = 4, STRIP_COLUMNS = 512, STRIP_BYTES = 256 << 10 };

/* Some columns, whose panels stay in the cache while all rows meet them. */
typedef struct {
    int64_t first;
    int count;
    bool widens; /* any of its panels */
    float scales[STRIP_COLUMNS], bias[STRIP_COLUMNS];
    int32_t zero_points[STRIP_COLUMNS];
} integer_strip;

typedef struct {
    int rows;
    int64_t pitch;    /* of a row in each of these: */
    word *bytes;      /* x + 128, and zeros past the depth */
    word *even, *odd; /* those bytes of each word, as a pair of int16 */
    float *result;    /* of its first row */
    float scales[TILE_ROWS];
    uint32_t zero_points[TILE_ROWS], sums[TILE_ROWS]; /* the sums are of x less its zero point */
} integer_tile;

static inline bool widens(const nb_integer_panel *panel) {
    return !MULTIPLIES_BYTES || (BYTES_SATURATE && panel->may_saturate);
}

/* Zero points are int8 values, in any graph that layers have made. */
static inline int32_t whole_zero_point(nb_strided_floats all, int64_t index) {
    float value = nb_float_at(all, index);
    return value >= INT8_MIN && value <= INT8_MAX ? (int32_t)value : 0;
}

static inline const nb_integer_panel *panel_at(const nb_quantized_run *run, int64_t column) {
    return (const void *)(run->w + column / WIDTH * nb_integer_panel_size(run->depth, WIDTH));
}

VECTOR_INLINE void fill_strip(const nb_quantized_run *run, integer_strip *own) {
    own->widens = false;
    for (int i = 0; i < own->count; i += WIDTH)
        own->widens |= widens(panel_at(run, own->first + i));
    for (int i = 0; i < (own->count + WIDTH - 1) / WIDTH * WIDTH; i++) {
        int64_t column = own->first + nb_smaller(i, own->count - 1);
        own->scales[i] = nb_float_at(run->integers.w_scales, column);
        own->zero_points[i] = whole_zero_point(run->integers.w_zero_points, column);
        own->bias[i] = run->bias ? run->bias[column] : -0.0F;
    }
}

VECTOR_INLINE void fill_row(const nb_quantized_run *run, bool has_pairs, int64_t index, int row,
                            integer_tile *tile) {
    const uint8_t *x = (const uint8_t *)run->x + index * run->x_pitch;
    int64_t depth = run->depth, start = row * tile->pitch, quads = (depth + 3) / 4;
    word *restrict bytes = tile->bytes + start;
    uint8_t *restrict each = (uint8_t *)bytes;
    uint32_t sum = 0;
    bytes[quads - 1] = 0;
    for (int64_t k = 0; k < depth; k++)
        each[k] = x[k] ^ 0x80;
    for (int64_t i = 0; has_pairs && i < quads; i += LANES) {
        *(words *)(tile->even + start + i) = *(words *)(bytes + i) & 0x00FF00FF;
        *(words *)(tile->odd + start + i) = *(words *)(bytes + i) >> 8 & 0x00FF00FF;
    }
    if (run->integers.w_zero_points.values)
        for (int64_t k = 0; k < depth; k++)
            sum += each[k];
    tile->scales[row] = nb_float_at(run->integers.x_scales, index);
    tile->zero_points[row] = (uint32_t)(whole_zero_point(run->integers.x_zero_points, index) + 128);
    tile->sums[row] = sum - (uint32_t)depth * tile->zero_points[row];
}

VECTOR_INLINE void add_quads(const integer_tile *tile, const words *w, int64_t quads, int rows,
                             bool as_pairs, words sums[TILE_ROWS][2]) {
    const word *parts[] = {as_pairs ? tile->even : tile->bytes, tile->odd};
    int64_t pitch = tile->pitch;
    for (int64_t k = 0; k < quads; k++, w += 2) {
        UNROLLED for (int part = 0; part <= (int)as_pairs; part++) {
            UNROLLED for (int row = 0; row < rows; row++) {
                words x = (words){0} + parts[part][row * pitch + k];
                UNROLLED for (int i = 0; i < 2; i++) {
                    halves pairs = (halves)((unsigned_halves)w[i] << (part ? 0 : 8)) >> 8;
                    if (as_pairs)
                        sums[row][i] += multiply_pairs(x, (words)pairs);
                    else
                        sums[row][i] = (words)ADD_BYTE_PRODUCTS(sums[row][i], x, w[i]);
                }
            }
        }
    }
}

VECTOR_INLINE void add_outliers(const integer_tile *tile, const nb_integer_panel *panel, int rows,
                                words sums[TILE_ROWS][2]) {
    words lanes = {0};
    UNROLLED for (int lane = 0; lane < LANES; lane++) lanes[lane] = (uint32_t)lane;
    for (int k = 0; BYTES_SATURATE && k < panel->outlier_count; k++) {
        nb_outlier own = panel->outliers[k];
        integer_tile part = {.pitch = tile->pitch, .bytes = tile->bytes + own.quad};
        words w[] = {(words)(lanes == own.column) & own.word,
                     (words)(lanes + LANES == own.column) & own.word};
        add_quads(&part, w, 1, rows, false, sums);
    }
}

/* By the panel that starts at `column` of a strip. All that wraps is undone by the end. */
VECTOR_INLINE void multiply_integers_as(const nb_quantized_run *run, const integer_strip *own,
                                        int column, const integer_tile *tile, int rows,
                                        bool as_pairs) {
    const nb_integer_panel *panel = panel_at(run, own->first + column);
    words sums[TILE_ROWS][2] = {{{0}}};
    add_quads(tile, (const words *)panel->weights, (run->depth + 3) / 4, rows, as_pairs, sums);
    if (!as_pairs)
        add_outliers(tile, panel, rows, sums);
    bool is_whole = column + WIDTH <= own->count, shifts = run->integers.w_zero_points.values;
    int64_t pitch = is_whole ? run->result_pitch : WIDTH;
    float last[TILE_ROWS * WIDTH], *result = tile->result + own->first + column;
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int i = 0, at = column; i < 2; i++, at += LANES) {
            words sum = sums[row][i] - ((const words *)panel->sums)[i] * tile->zero_points[row];
            if (shifts)
                sum -= *(const words *)&own->zero_points[at] * tile->sums[row];
            vector scaled =
                as_numbers(sum) * (*(const vector *)&own->scales[at] * tile->scales[row]);
            ((vector *)((is_whole ? result : last) + row * pitch))[i] =
                scaled + *(const vector *)&own->bias[at];
        }
    }
    for (int64_t row = 0; !is_whole && row < rows; row++)
        memcpy(result + row * run->result_pitch, last + row * WIDTH,
               (size_t)(own->count - column) * sizeof(float));
}

VECTOR_INLINE void multiply_strip_as(const nb_quantized_run *run, const integer_strip *own,
                                     const integer_tile *tile, int rows) {
    for (int column = 0; column < own->count; column += WIDTH)
        if (widens(panel_at(run, own->first + column)))
            multiply_integers_as(run, own, column, tile, rows, true);
        else
            multiply_integers_as(run, own, column, tile, rows, false);
}

/* Apart from its caller, since the sums need the registers. */
TARGET __attribute__((noinline)) static void
multiply_strip(const nb_quantized_run *run, const integer_strip *own, const integer_tile *tile) {
    _Static_assert(TILE_ROWS == 4, "each count has a case");
    switch (tile->rows) {
    case 1: multiply_strip_as(run, own, tile, 1); break;
    case 2: multiply_strip_as(run, own, tile, 2); break;
    case 3: multiply_strip_as(run, own, tile, 3); break;
    default: multiply_strip_as(run, own, tile, 4); break;
    }
}

TARGET static void multiply_integers(const nb_quantized_share *share) {
    const nb_quantized_run *run = share->run;
    int64_t most = nb_smaller(nb_divide_up(STRIP_BYTES / run->depth, WIDTH) * WIDTH, STRIP_COLUMNS);
    integer_strip own;
    integer_tile tile = {.pitch = nb_spread_pitch(run->depth) / 8,
                         .bytes = (word *)share->scratch.rows};
    tile.even = tile.bytes + TILE_ROWS * tile.pitch;
    tile.odd = tile.even + TILE_ROWS * tile.pitch;
    for (int64_t start = 0; start < share->columns; start += most) {
        own.first = share->first_column + start;
        own.count = (int)nb_smaller(share->columns - start, most);
        fill_strip(run, &own);
        for (int64_t first = 0; first < share->rows; first += TILE_ROWS) {
            tile.rows = (int)nb_smaller(share->rows - first, TILE_ROWS);
            tile.result = run->result + (share->first_row + first) * run->result_pitch;
            for (int row = 0; row < tile.rows; row++)
                fill_row(run, own.widens, share->first_row + first + row, row, &tile);
            multiply_strip(run, &own, &tile);
        }
    }
}

#endif
