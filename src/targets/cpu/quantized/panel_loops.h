/* Many rows by codes: a vector's lanes are columns. Two vectors of them, for a stretch of the
 * depth, are decoded into a panel of floats, which all rows of the share then meet. */
#ifndef NB_TARGETS_CPU_QUANTIZED_PANEL_LOOPS_H
#define NB_TARGETS_CPU_QUANTIZED_PANEL_LOOPS_H

#include "targets/cpu/quantized/words.h"

typedef struct {
    int64_t first;
    int count;
} stretch;

/* ---- Decoding ---- */

/* Those of one vector of a strip's columns, from `column` on. The last column is repeated. */
VECTOR_INLINE vector parameters_of(nb_strided_floats all, const strip *own, int column) {
    vector found = {0};
    UNROLLED for (int lane = 0; lane < LANES; lane++) {
        found[lane] = all.values[nb_smaller(column + lane, own->count - 1) * all.stride];
    }
    return found;
}

VECTOR_INLINE void decode_panel(const nb_quantized_share *share, const strip *own, int column,
                                stretch part, vector *panel, int bits, bool has_table) {
    const nb_quantized_run *run = share->run;
    const int each = 32 / bits;
    const words *from = (const words *)share->scratch.words;
    const float *table = run->codes.table;
    int64_t block = part.first / run->codes.block, blocks = run->codes.blocks;
    for (int k = 0; k < part.count; block++) {
        vector scale = parameters_of((nb_strided_floats){own->scales + block, blocks}, own, column);
        vector zero_point = splat((float)run->codes.zero_point);
        if (own->zero_points)
            zero_point =
                parameters_of((nb_strided_floats){own->zero_points + block, blocks}, own, column);
        int64_t end = nb_smaller((block + 1) * run->codes.block - part.first, part.count);
        for (; k < end; k += each) {
            words codes = from[(int64_t)k / each * 2 + column / LANES % 2];
            UNROLLED for (int i = 0; i < each; i++) {
                words code = codes >> (i * bits);
                vector value = as_numbers(code & ((1U << bits) - 1)) - zero_point;
                if (has_table)
                    value = look_up(table, code);
                panel[(int64_t)(k + i) * 2] = value * scale;
            }
        }
    }
}

TARGET static void fill_panel(const nb_quantized_share *share, const strip *own, int column,
                              stretch part, float *panel) {
    const nb_quantized_run *run = share->run;
    int bits = run->codes.bits;
    nb_transpose_words(share->scratch.words, WIDTH,
                       run->w + (own->first + column) * run->w_pitch + part.first * bits / 8,
                       run->w_pitch, own->count - column, (part.count * bits + 7) / 8);
    for (int end = column + WIDTH; column < end; column += LANES, panel += LANES) {
        if (run->codes.table)
            decode_panel(share, own, column, part, (vector *)panel, 4, true);
        else if (bits == 4)
            decode_panel(share, own, column, part, (vector *)panel, 4, false);
        else if (bits == 8)
            decode_panel(share, own, column, part, (vector *)panel, 8, false);
        else
            decode_panel(share, own, column, part, (vector *)panel, 2, false);
    }
}

/* Gives a tile's rows as floats, and their pitch. */
VECTOR_INLINE const float *fill_tile(const nb_quantized_share *share, int row, int rows,
                                     stretch part, int64_t *pitch) {
    const nb_quantized_run *run = share->run;
    const char *x = run->x + (share->first_row + row) * run->x_pitch;
    *pitch = run->x_type == NB_FLOAT32 ? run->x_pitch / 4 : NB_PANEL_DEPTH;
    if (run->x_type == NB_FLOAT32)
        return (const float *)x + part.first;
    for (int i = 0; i < rows; i++, x += run->x_pitch)
        nb_as_floats(x, run->x_type, part.first, part.count, share->scratch.tile + i * *pitch);
    return share->scratch.tile;
}

/* ---- Multiplying ---- */

/* Adds to the sums, or for the first stretch sets them. */
VECTOR_INLINE void multiply_tile_as(const float *x, int64_t pitch, const vector *panel,
                                    stretch part, float *sums, int rows) {
    vector own[NB_TILE_ROWS][2] = {{{0}}};
    for (int64_t k = 0; k < part.count; k++, panel += 2) {
        UNROLLED for (int row = 0; row < rows; row++) {
            UNROLLED for (int i = 0; i < 2; i++) {
                own[row][i] = multiply_add(splat(x[row * pitch + k]), panel[i], own[row][i]);
            }
        }
    }
    UNROLLED for (int64_t row = 0; row < rows; row++) {
        vector *to = (vector *)(sums + row * NB_SHARE_COLUMNS);
        UNROLLED for (int i = 0; i < 2; i++) {
            if (part.first)
                own[row][i] += to[i];
            to[i] = own[row][i];
        }
    }
}

/* Apart from its caller, since the sums need the registers. */
TARGET __attribute__((noinline)) static void multiply_tile(const float *x, int64_t pitch,
                                                           const vector *panel, stretch part,
                                                           float *sums, int rows) {
    _Static_assert(NB_TILE_ROWS == 6, "each count has a case");
    switch (rows) {
    case 1: multiply_tile_as(x, pitch, panel, part, sums, 1); break;
    case 2: multiply_tile_as(x, pitch, panel, part, sums, 2); break;
    case 3: multiply_tile_as(x, pitch, panel, part, sums, 3); break;
    case 4: multiply_tile_as(x, pitch, panel, part, sums, 4); break;
    case 5: multiply_tile_as(x, pitch, panel, part, sums, 5); break;
    default: multiply_tile_as(x, pitch, panel, part, sums, 6); break;
    }
}

/* ---- A share ---- */

VECTOR_INLINE void store_strip(const nb_quantized_share *share, const strip *own) {
    const nb_quantized_run *run = share->run;
    const float *bias = run->bias;
    for (int64_t row = 0; row < share->rows; row++) {
        const float *sums = share->scratch.sums + row * NB_SHARE_COLUMNS;
        float *result = run->result + (share->first_row + row) * run->result_pitch + own->first;
        for (int i = 0; i < own->count; i++)
            result[i] = bias ? sums[i] + bias[own->first + i] : sums[i];
    }
}

VECTOR_INLINE void multiply_stretch(const nb_quantized_share *share, const strip *own,
                                    stretch part) {
    float *panels = share->scratch.panels;
    bool is_one_tile =
        share->rows <= NB_TILE_ROWS; /* then a panel is used at once, and only once */
    for (int row = 0; row < share->rows; row += NB_TILE_ROWS) {
        int rows = (int)nb_smaller(share->rows - row, NB_TILE_ROWS);
        int64_t pitch;
        const float *x = fill_tile(share, row, rows, part, &pitch);
        for (int column = 0; column < own->count; column += WIDTH) {
            float *panel = panels + (is_one_tile ? 0 : (int64_t)column * NB_PANEL_DEPTH);
            if (row == 0)
                fill_panel(share, own, column, part, panel);
            multiply_tile(x, pitch, (vector *)panel, part,
                          share->scratch.sums + (int64_t)row * NB_SHARE_COLUMNS + column, rows);
        }
    }
}

TARGET static void multiply_panels(const nb_quantized_share *share) {
    const nb_quantized_run *run = share->run;
    for (int64_t start = 0; start < share->columns; start += NB_SHARE_COLUMNS) {
        strip own = strip_at(share, start);
        for (int64_t first = 0; first < run->depth; first += NB_PANEL_DEPTH) {
            int count = (int)nb_smaller(run->depth - first, NB_PANEL_DEPTH);
            multiply_stretch(share, &own, (stretch){first, count});
        }
        store_strip(share, &own);
    }
}

#endif
