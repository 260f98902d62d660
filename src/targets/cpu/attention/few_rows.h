/* A block of few rows, as in decoding. Lanes run along a row, and keys and values are read where
 * they lie, once for up to three rows. Memory sets the pace, so the values of a run are fetched
 * while its keys are multiplied, and the next keys while the values are added. */
#ifndef NB_TARGETS_CPU_ATTENTION_FEW_ROWS_H
#define NB_TARGETS_CPU_ATTENTION_FEW_ROWS_H

#include "targets/cpu/attention/scores.h"
#include <string.h>

/* Twelve sums and their factors fill 16 registers. */
enum { ROWS_AT_ONCE = 3, KEYS_AT_ONCE = 4, VECTORS_AT_ONCE = 4, LINE_FLOATS = 16 };

/* Short runs keep keys and values both on their way from memory all the time. */
enum { SHORT_RUN = 32 };

_Static_assert((int)SHORT_RUN <= (int)NB_KEY_RUN, "it has that scratch");

typedef struct {
    const float *first;
    int64_t pitch;
} float_rows;

/* Some rows of the block, and a run of keys. */
typedef struct {
    const nb_attention_block *block;
    int row, count;
    int64_t key, pitch; /* the second is that of the scores */
    float_rows keys, values, next_keys;
} stretch;

static float_rows keys_as_floats(const nb_attention_block *block, const nb_attention_operand *from,
                                 int64_t key, int count, int length, float *room) {
    if (from->type == NB_FLOAT32)
        return (float_rows){nb_key_address(block, from, key), from->row};
    nb_load_keys(block, from, key, count, length, room);
    return (float_rows){room, nb_attention_pitch(length)};
}

VECTOR_INLINE void fetch(const float *floats, int count) {
    for (int i = 0; i < count; i += LINE_FLOATS)
        __builtin_prefetch(floats + i, 0, 2);
}

/* `count` keys from `first` on, at once. */
VECTOR_INLINE void multiply_keys(const stretch *s, const int rows, int first, const int count) {
    const nb_attention_scratch *own = &s->block->scratch;
    int64_t size = s->block->run->head_size, whole = size / LANES * LANES, pitch = s->keys.pitch;
    const float *key = s->keys.first + first * pitch, *queries = own->queries + s->row * size;
    vector sums[ROWS_AT_ONCE][KEYS_AT_ONCE] = {0};
    for (int i = 0; i < count; i++)
        fetch(s->values.first + (first + i) * s->values.pitch, s->block->run->value_head_size);
    for (int64_t d = 0; d < whole; d += LANES) {
#pragma GCC unroll 12
        for (int i = 0; i < count * rows; i++) {
            vector *sum = &sums[i % rows][i / rows];
            *sum = multiply_add(*(const vector *)(queries + i % rows * size + d),
                                *(const vector *)(key + i / rows * pitch + d), *sum);
        }
    }
#pragma GCC unroll 3
    for (int r = 0; r < rows; r++) {
        float *products = own->scores + r * s->pitch + first;
        if (count == KEYS_AT_ONCE)
            *(quad *)products = sums_of_lanes(sums[r]);
        else
            *products = sum_of_lanes(sums[r][0]);
    }
    for (int64_t d = whole; d < size; d++)
        for (int i = 0; i < count * rows; i++)
            own->scores[i % rows * s->pitch + first + i / rows] +=
                queries[i % rows * size + d] * key[i / rows * pitch + d];
}

/* Turns a row's products into weights. Gives what the old weights count for. */
TARGET static float weigh_row(const stretch *s, int row, float *products) {
    static const float numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const nb_attention_run *run = s->block->run;
    const nb_attention_scratch *own = &s->block->scratch;
    for (int64_t i = s->count; i < s->pitch; i++)
        products[i] = own->mask[i] = 0;
    if (run->mask.data)
        nb_load_row(s->block, &run->mask, row, s->key, s->count, own->mask);
    nb_key_span seen = nb_keys_seen(s->block, row);
    vector first = splat((float)(seen.first - s->key)), end = splat((float)(seen.end - s->key));
    vector scale = cap_products(run, products, s->count), fill = splat(run->fill);
    vector *scores = (vector *)products, peaks = splat(own->peaks[row]), sum = {0};
    for (int i = 0; i < s->pitch / LANES; i++) {
        vector key = *(const vector *)numbers + (float)(i * LANES), score = scores[i] * scale;
        if (run->mask.data)
            score = masked_score(scores[i], ((const vector *)own->mask)[i], scale, fill,
                                 splat(run->replaces_below));
        score = PICK((key >= first) & (key < end), score, fill);
        scores[i] = PICK(key < splat((float)s->count), score, splat(-INFINITY));
        peaks = larger(scores[i], peaks);
    }
    float peak = peaks[0];
    for (int i = 1; i < LANES; i++)
        peak = peaks[i] > peak ? peaks[i] : peak;
    vector base = finite_peak(splat(peak));
    for (int i = 0; i < s->pitch / LANES; i++)
        sum += scores[i] = weight_of(scores[i] - base);
    float shrink = weight_of(splat(own->peaks[row]) - base)[0];
    own->peaks[row] = peak;
    own->totals[row] = own->totals[row] * shrink + sum_of_lanes(sum);
    return shrink;
}

/* `count` vectors of each value, from `column` on. */
VECTOR_INLINE void add_values(const stretch *s, const int rows, const float *shrinks, int column,
                              const int count) {
    const nb_attention_scratch *own = &s->block->scratch;
    int64_t width = s->block->run->value_head_size;
    bool fetches = column + count * LANES <= s->block->run->head_size;
    vector sums[ROWS_AT_ONCE][VECTORS_AT_ONCE] = {0};
    for (int key = 0; key < s->count; key++) {
        const vector *value = (const vector *)(s->values.first + key * s->values.pitch + column);
        if (fetches)
            fetch(s->next_keys.first + key * s->next_keys.pitch + column, count * LANES);
#pragma GCC unroll 12
        for (int i = 0; i < count * rows; i++) {
            vector *sum = &sums[i % rows][i / rows];
            *sum =
                multiply_add(splat(own->scores[i % rows * s->pitch + key]), value[i / rows], *sum);
        }
    }
#pragma GCC unroll 12
    for (int i = 0; i < count * rows; i++) {
        vector *to = (vector *)(own->sums + (s->row + i % rows) * width + column) + i / rows;
        *to = multiply_add(*to, splat(shrinks[i % rows]), sums[i % rows][i / rows]);
    }
}

VECTOR_INLINE void attend_rows(const stretch *s, const int rows) {
    const nb_attention_scratch *own = &s->block->scratch;
    int width = s->block->run->value_head_size, done = 0, column = 0;
    float shrinks[ROWS_AT_ONCE];
    for (; done + KEYS_AT_ONCE <= s->count; done += KEYS_AT_ONCE)
        multiply_keys(s, rows, done, KEYS_AT_ONCE);
    for (; done < s->count; done++)
        multiply_keys(s, rows, done, 1);
    for (int r = 0; r < rows; r++)
        shrinks[r] = weigh_row(s, s->row + r, own->scores + r * s->pitch);
    for (; column + VECTORS_AT_ONCE * LANES <= width; column += VECTORS_AT_ONCE * LANES)
        add_values(s, rows, shrinks, column, VECTORS_AT_ONCE);
    for (; column + LANES <= width; column += LANES)
        add_values(s, rows, shrinks, column, 1);
    for (; column < width; column++)
        for (int r = 0; r < rows; r++) {
            float sum = 0, *to = own->sums + (int64_t)(s->row + r) * width + column;
            for (int key = 0; key < s->count; key++)
                sum += own->scores[r * s->pitch + key] *
                       s->values.first[key * s->values.pitch + column];
            *to = *to * shrinks[r] + sum;
        }
}

/* `next` more keys follow these. */
TARGET static void attend_run(const nb_attention_block *block, int64_t key, int count,
                              int64_t next) {
    const nb_attention_run *run = block->run;
    stretch s = {
        .block = block, .count = count, .key = key, .pitch = nb_divide_up(count, LANES) * LANES};
    s.keys = s.next_keys =
        keys_as_floats(block, &run->k, key, count, run->head_size, block->scratch.keys);
    s.values =
        keys_as_floats(block, &run->v, key, count, run->value_head_size, block->scratch.values);
    if (run->k.type == NB_FLOAT32)
        s.next_keys.first += nb_smaller(next, count) * s.keys.pitch;
    for (int left = block->rows; left > 0; left = block->rows - s.row) {
        int rows = left == ROWS_AT_ONCE + 1 ? 2 : (int)nb_smaller(left, ROWS_AT_ONCE);
        switch (rows) {
        case 1: attend_rows(&s, 1); break;
        case 2: attend_rows(&s, 2); break;
        default: attend_rows(&s, ROWS_AT_ONCE);
        }
        s.row += rows;
    }
}

static void attend_few(const nb_attention_block *block) {
    const nb_attention_run *run = block->run;
    const nb_attention_scratch *own = &block->scratch;
    int size = run->head_size, width = run->value_head_size;
    for (int row = 0; row < block->rows; row++)
        nb_load_row(block, &run->q, row, 0, size, own->queries + (int64_t)row * size);
    nb_key_span span = nb_keys_to_visit(block, 0, block->rows);
    if (block->records) {
        int64_t each = nb_divide_up(span.end - span.first, block->parts);
        span.first += block->part * each;
        span.end = nb_smaller(span.first + each, span.end);
    }
    for (int64_t key = span.first; key < span.end; key += SHORT_RUN) {
        int count = (int)nb_smaller(span.end - key, SHORT_RUN);
        attend_run(block, key, count, span.end - key - count);
    }
    for (int row = 0; row < block->rows; row++) {
        float *sums = own->sums + (int64_t)row * width;
        if (!block->records) {
            nb_finish_row(block, row, sums, own->peaks[row], own->totals[row]);
            continue;
        }
        float *record = block->records + (int64_t)row * (width + 2);
        memcpy(record, sums, (size_t)width * sizeof(float));
        record[width] = own->peaks[row];
        record[width + 1] = own->totals[row];
    }
}

#endif
