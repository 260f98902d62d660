/* The arithmetic of a block, for the vectors of vectors.h. Scores exist for one run of keys at a
 * time: each row keeps its largest so far, and its sums are rescaled when that grows. */
#ifndef NB_TARGETS_CPU_ATTENTION_BLOCK_LOOPS_H
#define NB_TARGETS_CPU_ATTENTION_BLOCK_LOOPS_H

#include "targets/cpu/attention/few_rows.h"

enum { PANEL = 2 * LANES, MOST_LINES = 6 }; /* twelve sums and their factors fill 16 registers */

_Static_assert(NB_WIDEST_PANEL % PANEL == 0 && NB_KEY_RUN % LANES == 0, "both are whole vectors");

/* ---- Many rows: a lane for each ----
 *
 * A panel of q, of the scores and of the sums is stored transposed, as lines of PANEL floats. So k
 * and v are read an element at a time, any head size will do, and no sum runs across lanes. */

typedef struct {
    vector half[2];
} line;

typedef struct {
    const float *elements; /* line i takes element i * across + step * along */
    int64_t across, along;
    const line *lines; /* one for each step */
    int steps;
    const line *shrink; /* what the result's old contents count for, or NULL */
} product;

VECTOR_INLINE void multiply_lines(line *result, const product *p, int first, const int count) {
    vector sums[MOST_LINES][2] = {0};
    const float *elements = p->elements + first * p->across;
    for (int step = 0; step < p->steps; step++) {
        vector low = p->lines[step].half[0], high = p->lines[step].half[1];
#pragma GCC unroll 6
        for (int i = 0; i < count; i++) {
            vector element = splat(elements[i * p->across + step * p->along]);
            sums[i][0] = multiply_add(element, low, sums[i][0]);
            sums[i][1] = multiply_add(element, high, sums[i][1]);
        }
    }
#pragma GCC unroll 12
    for (int i = 0; i < 2 * count; i++) {
        vector *to = &result[first + i / 2].half[i % 2], sum = sums[i / 2][i % 2];
        *to = p->shrink ? multiply_add(*to, p->shrink->half[i % 2], sum) : sum;
    }
}

VECTOR_INLINE void multiply(line *result, product p, int count) {
    int done = 0;
    for (; count - done >= MOST_LINES && count - done != 8; done += MOST_LINES)
        multiply_lines(result, &p, done, MOST_LINES);
    for (; count - done >= 4; done += 4)
        multiply_lines(result, &p, done, 4);
    for (; done < count; done++)
        multiply_lines(result, &p, done, 1);
}

/* Rows past the block's last repeat that one. */
static void load_panel(const nb_attention_block *block, const nb_attention_operand *from, int row,
                       int64_t column, int count, float *to) {
    float *staged = block->scratch.staged;
    for (int64_t i = 0; i < PANEL; i++)
        nb_load_row(block, from, (int)nb_smaller(row + i, block->rows - 1), column, count,
                    staged + i * count);
    nb_transpose_floats(to, PANEL, staged, count, PANEL, count);
}

/* Turns a panel's products into scores. */
VECTOR_INLINE void mask_panel(const nb_attention_block *block, int row, int64_t key, int count) {
    const nb_attention_run *run = block->run;
    vector *scores = (vector *)block->scratch.scores;
    vector scale = cap_products(run, block->scratch.scores, count * PANEL);
    vector fill = splat(run->fill), limit = splat(run->replaces_below);
    float *mask = block->scratch.mask;
    if (!run->mask.data) {
        for (int i = 0; i < 2 * count; i++)
            scores[i] *= scale;
    } else if (run->mask.row || (run->mask.head && run->group_size > 1)) {
        load_panel(block, &run->mask, row, key, count, mask);
        for (int i = 0; i < 2 * count; i++)
            scores[i] = masked_score(scores[i], ((const vector *)mask)[i], scale, fill, limit);
    } else {
        nb_load_row(block, &run->mask, row, key, count, mask);
        for (int i = 0; i < 2 * count; i++)
            scores[i] = masked_score(scores[i], splat(mask[i / 2]), scale, fill, limit);
    }
    int open = run->bounds.data
                   ? 0
                   : (int)nb_smaller(nb_larger(nb_keys_seen(block, row).end - key, 0), count);
    float firsts[PANEL] = {0}, ends[PANEL] = {0};
    for (int i = 0; open < count && i < PANEL; i++) {
        nb_key_span seen = nb_keys_seen(block, row + i);
        firsts[i] = (float)(seen.first - key);
        ends[i] = (float)(seen.end - key);
    }
    for (int i = 2 * open; i < 2 * count; i++) {
        vector own = splat((float)(i >> 1));
        scores[i] =
            PICK((own >= ((const vector *)firsts)[i % 2]) & (own < ((const vector *)ends)[i % 2]),
                 scores[i], fill);
    }
}

/* Turns them into weights, relative to each row's new peak. Gives what the old weights count for.
 */
VECTOR_INLINE void weigh_panel(line *scores, int count, line *peak, line *total, line *shrink) {
    vector peaks[2] = {peak->half[0], peak->half[1]}, bases[2], sums[2] = {0};
    for (int i = 0; i < count; i++)
        for (int h = 0; h < 2; h++)
            peaks[h] = larger(scores[i].half[h], peaks[h]);
    for (int h = 0; h < 2; h++)
        bases[h] = finite_peak(peaks[h]);
    for (int i = 0; i < count; i++)
        for (int h = 0; h < 2; h++)
            sums[h] += scores[i].half[h] = weight_of(scores[i].half[h] - bases[h]);
    for (int h = 0; h < 2; h++) {
        shrink->half[h] = weight_of(peak->half[h] - bases[h]);
        total->half[h] = multiply_add(total->half[h], shrink->half[h], sums[h]);
        peak->half[h] = peaks[h];
    }
}

TARGET __attribute__((noinline)) static void attend_panel(const nb_attention_block *block, int row,
                                                          int64_t key, int count) {
    const nb_attention_scratch *own = &block->scratch;
    int size = block->run->head_size, width = block->run->value_head_size;
    line *scores = (line *)own->scores, shrink;
    const line *queries = (const line *)(own->queries + (int64_t)row * size);
    multiply(scores, (product){own->keys, nb_attention_pitch(size), 1, queries, size, NULL}, count);
    mask_panel(block, row, key, count);
    weigh_panel(scores, count, (line *)(own->peaks + row), (line *)(own->totals + row), &shrink);
    multiply((line *)(own->sums + (int64_t)row * width),
             (product){own->values, 1, nb_attention_pitch(width), scores, count, &shrink}, width);
}

static void attend_many(const nb_attention_block *block) {
    const nb_attention_run *run = block->run;
    const nb_attention_scratch *own = &block->scratch;
    int size = run->head_size, width = run->value_head_size;
    for (int row = 0; row < block->rows; row += PANEL)
        load_panel(block, &run->q, row, 0, size, own->queries + (int64_t)row * size);
    nb_key_span span = nb_keys_to_visit(block, 0, block->rows);
    for (int64_t key = span.first; key < span.end; key += NB_KEY_RUN) {
        int count = (int)nb_smaller(span.end - key, NB_KEY_RUN);
        nb_load_keys(block, &run->k, key, count, size, own->keys);
        nb_load_keys(block, &run->v, key, count, width, own->values);
        for (int row = 0; row < block->rows; row += PANEL) {
            nb_key_span visited = nb_keys_to_visit(block, row, PANEL);
            if (visited.end > key && visited.first < key + count)
                attend_panel(block, row, key, (int)nb_smaller(visited.end - key, count));
        }
    }
    for (int row = 0; row < block->rows; row += PANEL) {
        nb_transpose_floats(own->staged, width, own->sums + (int64_t)row * width, PANEL, width,
                            PANEL);
        for (int i = 0; i < PANEL && row + i < block->rows; i++)
            nb_finish_row(block, row + i, own->staged + (int64_t)i * width, own->peaks[row + i],
                          own->totals[row + i]);
    }
}

/* ---- Either ---- */

static void attend(const nb_attention_block *block) {
    bool has_few = block->run->rows <= NB_FEW_ROWS;
    int64_t rows = has_few ? block->rows : nb_divide_up(block->rows, PANEL) * PANEL;
    memset(block->scratch.sums, 0, (size_t)(rows * block->run->value_head_size) * sizeof(float));
    for (int64_t row = 0; row < rows; row++) {
        block->scratch.peaks[row] = -INFINITY;
        block->scratch.totals[row] = 0;
    }
    (has_few ? attend_few : attend_many)(block);
}

#endif
