/* The arithmetic of a block, for the vectors of vectors.h. Scores exist for one run of keys at a
 * time: each row keeps its largest so far, and its sums are rescaled when that grows. */
#ifndef NB_TARGETS_CPU_ATTENTION_BLOCK_LOOPS_H
#define NB_TARGETS_CPU_ATTENTION_BLOCK_LOOPS_H

#include "targets/cpu/attention/block.h"
#include "targets/cpu/attention/vectors.h"
#include <string.h>

enum { PANEL = 2 * LANES, MOST_LINES = 6 }; /* twelve sums and their factors fill 16 registers */

enum { MOST_FEW_ROWS = 8, KEYS_AT_ONCE = 4 };

_Static_assert(NB_WIDEST_PANEL % PANEL == 0 && NB_KEY_RUN % LANES == 0, "both are whole vectors");

/* A mask of -3.4e38 absorbs the product, as it does in the model's own graph. */
VECTOR_INLINE vector masked_score(vector product, vector mask, vector scale, vector fill,
                                  vector limit) {
    return PICK(mask < limit, larger(mask, fill), multiply_add(product, scale, mask));
}

/* What to subtract from a row's scores, so that -inf gives a weight of 0 rather than NaN. */
VECTOR_INLINE vector finite_peak(vector peak) {
    return PICK(peak == splat(-INFINITY), splat(0), peak);
}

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
    vector scale = splat(run->scale), fill = splat(run->fill), limit = splat(run->replaces_below);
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
    int open = (int)nb_smaller(nb_larger(nb_keys_seen(block, row) - key, 0), count);
    float seen[PANEL] = {0};
    for (int i = 0; open < count && i < PANEL; i++)
        seen[i] = (float)(nb_keys_seen(block, row + i) - key);
    for (int i = 2 * open; i < 2 * count; i++)
        scores[i] = PICK(splat((float)(i >> 1)) < ((const vector *)seen)[i % 2], scores[i], fill);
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
    int64_t end = nb_keys_to_visit(block, block->rows - 1);
    for (int64_t key = 0; key < end; key += NB_KEY_RUN) {
        int count = (int)nb_smaller(end - key, NB_KEY_RUN);
        nb_load_keys(block, &run->k, key, count, size, own->keys);
        nb_load_keys(block, &run->v, key, count, width, own->values);
        for (int row = 0; row < block->rows; row += PANEL) {
            int64_t visited = nb_smaller(nb_keys_to_visit(block, row + PANEL - 1) - key, count);
            if (visited > 0)
                attend_panel(block, row, key, (int)visited);
        }
    }
    for (int row = 0; row < block->rows; row += PANEL) {
        nb_transpose_floats(own->staged, width, own->sums + (int64_t)row * width, PANEL, width,
                            PANEL);
        for (int i = 0; i < PANEL && row + i < block->rows; i++)
            nb_finish_row(block, row + i, own->staged + (int64_t)i * width, own->totals[row + i]);
    }
}

/* ---- Few rows, as in decoding: lanes run along a row ---- */

typedef struct {
    const float *first;
    int64_t pitch;
} float_rows;

static float_rows keys_as_floats(const nb_attention_block *block, const nb_attention_operand *from,
                                 int64_t key, int count, int length, float *room) {
    if (from->type == NB_FLOAT32)
        return (float_rows){nb_key_address(block, from, key), from->row};
    nb_load_keys(block, from, key, count, length, room);
    return (float_rows){room, nb_attention_pitch(length)};
}

/* `count` keys from `first` on, at once. */
VECTOR_INLINE void multiply_keys(float *products, const float *query, float_rows keys, int size,
                                 int first, const int count) {
    const float *key = keys.first + first * keys.pitch;
    vector sums[KEYS_AT_ONCE] = {0};
    int whole = size / LANES * LANES;
    for (int d = 0; d < whole; d += LANES)
        for (int i = 0; i < count; i++)
            sums[i] = multiply_add(*(const vector *)(query + d),
                                   *(const vector *)(key + i * keys.pitch + d), sums[i]);
    for (int i = 0; i < count; i++)
        products[first + i] = sum_of_lanes(sums[i]);
    for (int d = whole; d < size; d++)
        for (int i = 0; i < count; i++)
            products[first + i] += query[d] * key[i * keys.pitch + d];
}

/* Turns a row's products into weights. Gives what the old weights count for. */
VECTOR_INLINE float weigh_row(const nb_attention_block *block, int row, int64_t key, int count) {
    const nb_attention_run *run = block->run;
    const nb_attention_scratch *own = &block->scratch;
    float *scores = own->scores, peak = own->peaks[row];
    if (run->mask.data)
        nb_load_row(block, &run->mask, row, key, count, own->mask);
    int64_t seen = nb_keys_seen(block, row) - key;
    for (int i = 0; i < count; i++) {
        float mask = run->mask.data ? own->mask[i] : 0;
        float masked = mask > run->fill ? mask : run->fill;
        scores[i] = i >= seen                    ? run->fill
                    : mask < run->replaces_below ? masked
                                                 : scores[i] * run->scale + mask;
        peak = scores[i] > peak ? scores[i] : peak;
    }
    for (int i = count; i % LANES; i++)
        scores[i] = -INFINITY;
    vector base = finite_peak(splat(peak)), sum = {0};
    for (int i = 0; i < count; i += LANES)
        sum += *(vector *)(scores + i) = weight_of(*(vector *)(scores + i) - base);
    float shrink = weight_of(splat(own->peaks[row]) - base)[0];
    own->peaks[row] = peak;
    own->totals[row] = own->totals[row] * shrink + sum_of_lanes(sum);
    return shrink;
}

/* `count` values from `first` on, at once. */
VECTOR_INLINE void add_values(float *sums, const float *weights, float_rows values, int width,
                              int first, const int count) {
    const float *value = values.first + first * values.pitch;
    vector factors[KEYS_AT_ONCE];
    for (int i = 0; i < count; i++)
        factors[i] = splat(weights[first + i]);
    int whole = width / LANES * LANES;
    for (int c = 0; c < whole; c += LANES) {
        vector sum = *(const vector *)(sums + c);
        for (int i = 0; i < count; i++)
            sum = multiply_add(factors[i], *(const vector *)(value + i * values.pitch + c), sum);
        *(vector *)(sums + c) = sum;
    }
    for (int c = whole; c < width; c++)
        for (int i = 0; i < count; i++)
            sums[c] += weights[first + i] * value[i * values.pitch + c];
}

VECTOR_INLINE void attend_row(const nb_attention_block *block, int row, int64_t key, int count,
                              float_rows keys, float_rows values) {
    const nb_attention_scratch *own = &block->scratch;
    int size = block->run->head_size, width = block->run->value_head_size;
    int whole = count / KEYS_AT_ONCE * KEYS_AT_ONCE;
    const float *query = own->queries + (int64_t)row * size;
    for (int i = 0; i < whole; i += KEYS_AT_ONCE)
        multiply_keys(own->scores, query, keys, size, i, KEYS_AT_ONCE);
    for (int i = whole; i < count; i++)
        multiply_keys(own->scores, query, keys, size, i, 1);
    float shrink = weigh_row(block, row, key, count), *sums = own->sums + (int64_t)row * width;
    memset(own->staged, 0, (size_t)width * sizeof(float));
    for (int i = 0; i < whole; i += KEYS_AT_ONCE)
        add_values(own->staged, own->scores, values, width, i, KEYS_AT_ONCE);
    for (int i = whole; i < count; i++)
        add_values(own->staged, own->scores, values, width, i, 1);
    for (int c = 0; c < width; c++)
        sums[c] = sums[c] * shrink + own->staged[c];
}

TARGET static void attend_few(const nb_attention_block *block) {
    const nb_attention_run *run = block->run;
    const nb_attention_scratch *own = &block->scratch;
    int size = run->head_size, width = run->value_head_size;
    for (int row = 0; row < block->rows; row++)
        nb_load_row(block, &run->q, row, 0, size, own->queries + (int64_t)row * size);
    int64_t end = nb_keys_to_visit(block, block->rows - 1);
    for (int64_t key = 0; key < end; key += NB_KEY_RUN) {
        int count = (int)nb_smaller(end - key, NB_KEY_RUN);
        float_rows keys = keys_as_floats(block, &run->k, key, count, size, own->keys);
        float_rows values = keys_as_floats(block, &run->v, key, count, width, own->values);
        for (int row = 0; row < block->rows; row++)
            attend_row(block, row, key, count, keys, values);
    }
    for (int row = 0; row < block->rows; row++)
        nb_finish_row(block, row, own->sums + (int64_t)row * width, own->totals[row]);
}

/* ---- Either ---- */

static void attend(const nb_attention_block *block) {
    bool has_few = block->run->rows <= nb_smaller(LANES, MOST_FEW_ROWS);
    int64_t rows = has_few ? block->rows : nb_divide_up(block->rows, PANEL) * PANEL;
    memset(block->scratch.sums, 0, (size_t)(rows * block->run->value_head_size) * sizeof(float));
    for (int64_t row = 0; row < rows; row++) {
        block->scratch.peaks[row] = -INFINITY;
        block->scratch.totals[row] = 0;
    }
    (has_few ? attend_few : attend_many)(block);
}

#endif
