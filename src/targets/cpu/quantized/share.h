/* A share: some rows and columns of a product, which a thread takes through the whole depth. An
 * element's result does not depend on which share it is in. */
#ifndef NB_TARGETS_CPU_QUANTIZED_SHARE_H
#define NB_TARGETS_CPU_QUANTIZED_SHARE_H

#include "ir/step/step.h"

enum {
    NB_SHARE_ROWS = 252,    /* at most, and likewise: */
    NB_SHARE_COLUMNS = 128, /* a multiple of the widest panel */
    NB_PANEL_DEPTH = 256,   /* of the codes that are decoded in one go */
    NB_MOST_PANEL_COLUMNS = 32,
    NB_TILE_ROWS = 6, /* that are multiplied with a panel at once */
    NB_FEW_ROWS = 6,  /* up to which codes are decoded for each row, in registers */
    NB_RUN_BYTES = 16 /* that a column's codes are a multiple of */
};

/* Floats of a column or a row; the stride is 0 if all have the same. */
typedef struct nb_strided_floats {
    const float *values; /* NULL for zeros */
    int64_t stride;
} nb_strided_floats;

static inline float nb_float_at(nb_strided_floats all, int64_t index) {
    return all.values ? all.values[index * all.stride] : 0;
}

/* A weight that was taken out of a panel, as the only byte of its word that is not 0. */
typedef struct nb_outlier {
    uint16_t quad, column;
    uint32_t word;
} nb_outlier;

/* Some columns of int8 weights, as they are packed. Past the last, and the depth, are zeros. */
typedef struct nb_integer_panel {
    int32_t sums[NB_MOST_PANEL_COLUMNS]; /* of each column */
    bool may_saturate;                   /* see integer_loops.h; then it has no outliers */
    int outlier_count;
    nb_outlier outliers[23];       /* which fill the cache lines */
    _Alignas(64) int8_t weights[]; /* [depth / 4][columns][4] */
} nb_integer_panel;

static inline int64_t nb_integer_panel_size(int64_t depth, int columns) {
    return (int64_t)(sizeof(nb_integer_panel) + nb_round_up((size_t)depth, 8) * (size_t)columns);
}

/* A step at the sizes of one run. x has the summed axis innermost. */
typedef struct nb_quantized_run {
    int64_t rows, columns, depth;
    const char *x;
    nb_type x_type;           /* NB_INT8 if both factors are integers */
    const uint8_t *w;         /* codes, or panels of integers */
    int64_t x_pitch, w_pitch; /* in bytes */
    float *result;
    int64_t result_pitch;
    const float *bias; /* may be NULL */

    struct {
        nb_strided_floats x_scales, x_zero_points, w_scales, w_zero_points;
    } integers;

    struct { /* see nb_weight_codes */
        int bits, zero_point;
        int64_t block, blocks;
        const void *scales, *zero_points;
        nb_type scale_type, zero_point_type;
        const float *table;
    } codes;
} nb_quantized_run;

/* A thread's floats. Each part starts a cache line. Integers need only `rows`. */
typedef struct nb_quantized_scratch {
    float *sums;                 /* [NB_SHARE_ROWS][NB_SHARE_COLUMNS] */
    float *panels;               /* NB_PANEL_DEPTH for each of NB_SHARE_COLUMNS */
    float *words;                /* one panel's codes, before they are decoded */
    float *tile;                 /* [NB_TILE_ROWS][NB_PANEL_DEPTH] of x */
    float *rows;                 /* nb_spread_pitch for each of NB_FEW_ROWS */
    float *scales, *zero_points; /* of codes: [NB_SHARE_COLUMNS][blocks], and a vector more */
    float *column;               /* the codes and the parameters of one, and a vector more */
} nb_quantized_scratch;

/* The floats for a row of x as row_loops.h spreads it out. A tile of integers needs less. */
static inline int64_t nb_spread_pitch(int64_t depth) {
    return 2 * (int64_t)nb_round_up((size_t)depth, NB_PANEL_DEPTH);
}

typedef struct nb_quantized_share {
    const nb_quantized_run *run;
    nb_quantized_scratch scratch;
    int64_t first_row, first_column, columns; /* there may be more than NB_SHARE_COLUMNS */
    int rows;
} nb_quantized_share;

/* ---- Operands: operands.c ---- */

/* `count` elements of a float type, or uint8, from `first` on: in place, or else in `room`. */
const float *nb_as_floats(const void *elements, nb_type type, int64_t first, int64_t count,
                          float *room);

/* to[word][row] becomes the 32 bits of from[row] at that word, for `to_rows` rows. Those past the
 * last repeat it. It takes whole runs of NB_RUN_BYTES. */
void nb_transpose_words(float *to, int to_rows, const uint8_t *from, int64_t pitch, int rows,
                        int bytes);

/* ---- The loops, for each set of instructions. Only the last exists on every CPU. ---- */

typedef struct nb_quantized_loops {
    void (*multiply_codes)(const nb_quantized_share *share);
    void (*multiply_integers)(const nb_quantized_share *share);
    int width;     /* of their panels */
    bool saturate; /* their products of bytes may */
} nb_quantized_loops;

extern const nb_quantized_loops nb_quantized_vnni, nb_quantized_avx512, nb_quantized_avx2,
    nb_quantized_baseline;

/* Makes the panels that some loops take. */
void nb_pack_integers(void *packed, const int8_t *w, int64_t depth, int64_t columns,
                      int64_t depth_stride, int64_t column_stride, const nb_quantized_loops *loops);

#endif
