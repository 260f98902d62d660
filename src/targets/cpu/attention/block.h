/* A block: some rows of one matrix, which a thread takes through all their keys.
 *
 * A matrix is the heads that share one head of k and v. Its rows are their queries, with the heads
 * of one query next to each other. A row's result does not depend on which block it is in. */
#ifndef NB_TARGETS_CPU_ATTENTION_BLOCK_H
#define NB_TARGETS_CPU_ATTENTION_BLOCK_H

#include "ir/step/step.h"

enum {
    NB_KEY_RUN = 96,     /* the keys that are weighed at once */
    NB_FEW_ROWS = 8,     /* a matrix of no more has loops of its own, and its keys may have parts */
    NB_WIDEST_PANEL = 32 /* the rows that are multiplied at once, with the widest vectors */
};

typedef struct nb_attention_operand {
    char *data;
    nb_type type;
    int64_t batch, head, row, column; /* strides */
} nb_attention_operand;

/* A step at the sizes of one run. See NB_ATTENTION. */
typedef struct nb_attention_run {
    nb_attention_operand q, k, v, result;
    nb_attention_operand mask, bounds, sinks; /* each may be absent */
    int64_t matrices, groups, group_size;     /* the batch times `groups`; the heads of each */
    int64_t rows, keys;                       /* of a matrix */
    int head_size, value_head_size;
    float scale, cap, fill;
    float replaces_below; /* a mask does so to the score; -inf if it is only ever added */
    bool is_causal, skips_future;
    int64_t causal_offset;
    nb_zeroed_rows zeroed_rows;
} nb_attention_run;

/* A thread's floats. Each part starts a cache line. */
typedef struct nb_attention_scratch {
    float *queries, *sums, *peaks, *totals; /* for all rows of a block */
    float *keys, *values;                   /* for a run of keys, with nb_attention_pitch */
    float *scores, *mask;                   /* for that run and one panel */
    float *staged;                          /* a panel's rows of q, the mask or the result */
} nb_attention_scratch;

typedef struct nb_attention_block {
    const nb_attention_run *run;
    nb_attention_scratch scratch;
    int64_t item, group, first_row; /* the first two name its matrix */
    int rows;
    /* With `records`, it takes only one part of the keys, and leaves a record for each row there:
     * its weighted values, its peak score, and the total of its weights. */
    int part, parts;
    float *records;
} nb_attention_block;

typedef struct nb_key_span {
    int64_t first, end;
} nb_key_span;

/* An odd number of cache lines, so that the rows of a column fall into different sets. */
static inline int nb_attention_pitch(int length) {
    return ((length + 15) / 16 | 1) * 16;
}

/* ---- Operands: operands.c. Rows count from the block's first. ---- */

/* The keys that are neither in the future of a row nor outside its bounds. */
nb_key_span nb_keys_seen(const nb_attention_block *block, int row);

/* The keys that any of `count` rows has to visit. */
nb_key_span nb_keys_to_visit(const nb_attention_block *block, int row, int count);

/* `count` elements of a row of q or the mask, from `column` on. */
void nb_load_row(const nb_attention_block *block, const nb_attention_operand *from, int row,
                 int64_t column, int count, float *to);

/* `count` rows of k or v, from `key` on, with nb_attention_pitch. */
void nb_load_keys(const nb_attention_block *block, const nb_attention_operand *from, int64_t key,
                  int count, int length, float *to);

/* Where one of those rows lies. */
const void *nb_key_address(const nb_attention_block *block, const nb_attention_operand *from,
                           int64_t key);

/* Stores a row's weighted values over the `total` of its weights, or zeros. It changes `sums`. */
void nb_finish_row(const nb_attention_block *block, int row, float *sums, float peak, float total);

/* Finishes a block's rows from the records of all parts, which follow each other from its own. */
void nb_combine_parts(const nb_attention_block *block);

/* to[column][row] becomes from[row][column]. */
void nb_transpose_floats(float *to, int to_pitch, const float *from, int from_pitch, int rows,
                         int columns);

/* ---- block_loops.h, for each width of vector. The first two exist only on x86-64. ---- */

void nb_attend_avx512(const nb_attention_block *block);
void nb_attend_avx2(const nb_attention_block *block);
void nb_attend_baseline(const nb_attention_block *block);

#endif
