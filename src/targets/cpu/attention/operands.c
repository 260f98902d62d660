/* Moving a block's rows between the step's operands and its floats. */
#include "targets/cpu/attention/block.h"
#include "targets/cpu/interpreter/loops.h"
#include <math.h>
#ifdef __SSE__
#include <xmmintrin.h>
#endif

/* With few keys, a division for each row would show. */
static int64_t query_of(const nb_attention_block *block, int row) {
    int64_t own = block->first_row + row, size = block->run->group_size;
    return size > 1 ? own / size : own;
}

static int64_t row_start(const nb_attention_block *block, const nb_attention_operand *operand,
                         int row) {
    int64_t query = query_of(block, row), size = block->run->group_size;
    int64_t head = (block->group - query) * size + block->first_row + row;
    return block->item * operand->batch + head * operand->head + query * operand->row;
}

static int64_t among_keys(const nb_attention_run *run, int64_t key) {
    return nb_larger(nb_smaller(key, run->keys), 0);
}

nb_key_span nb_keys_seen(const nb_attention_block *block, int row) {
    const nb_attention_run *run = block->run;
    if (!run->bounds.data)
        return (nb_key_span){0, run->is_causal
                                    ? among_keys(run, query_of(block, row) + run->causal_offset + 1)
                                    : run->keys};
    const int32_t *bounds = (const int32_t *)run->bounds.data +
                            row_start(block, &run->bounds, (int)nb_smaller(row, block->rows - 1));
    return (nb_key_span){among_keys(run, bounds[0]), among_keys(run, bounds[run->bounds.column])};
}

/* With a finite fill, a row that sees no key weighs all alike. */
nb_key_span nb_keys_to_visit(const nb_attention_block *block, int row, int count) {
    const nb_attention_run *run = block->run;
    nb_key_span all = {0, run->keys}, any = {run->keys, 0};
    if (!run->bounds.data)
        return run->skips_future ? nb_keys_seen(block, row + count - 1) : all;
    for (int i = row; i < row + count && i < block->rows; i++) {
        nb_key_span own = nb_keys_seen(block, i);
        if (own.first < own.end)
            any = (nb_key_span){nb_smaller(any.first, own.first), nb_larger(any.end, own.end)};
        else if (run->fill != -INFINITY)
            return all;
    }
    return (nb_key_span){nb_smaller(any.first, any.end), any.end};
}

static int64_t key_start(const nb_attention_block *block, const nb_attention_operand *operand,
                         int64_t key) {
    return block->item * operand->batch + block->group * operand->head + key * operand->row;
}

static void load(float *to, const nb_attention_operand *from, int64_t start, int count) {
    if (from->type == NB_FLOAT32 && from->column == 1)
        memcpy(to, (const float *)from->data + start, (size_t)count * sizeof(float));
    else
        for (int done = 0; done < count; done += NB_TILE)
            nb_lanes_load(to + done, from->type, from->data, start + done * from->column,
                          from->column, (int)nb_smaller(count - done, NB_TILE));
}

void nb_load_row(const nb_attention_block *block, const nb_attention_operand *from, int row,
                 int64_t column, int count, float *to) {
    load(to, from, row_start(block, from, row) + column * from->column, count);
}

void nb_load_keys(const nb_attention_block *block, const nb_attention_operand *from, int64_t key,
                  int count, int length, float *to) {
    int64_t start = key_start(block, from, key);
    for (int64_t i = 0; i < count; i++)
        load(to + i * nb_attention_pitch(length), from, start + i * from->row, length);
}

const void *nb_key_address(const nb_attention_block *block, const nb_attention_operand *from,
                           int64_t key) {
    return from->data + key_start(block, from, key) * (int64_t)nb_type_size(from->type);
}

/* An infinity or a NaN in q or k leaves a row without weights too, and must not turn into zeros. So
 * such a row reads its mask again. */
static bool gives_zeros(const nb_attention_block *block, int row, float total) {
    const nb_attention_run *run = block->run;
    if (total > 0 || run->zeroed_rows != NB_MASKED_ROWS)
        return run->keys == 0 || (run->zeroed_rows == NB_NAN_ROWS && !(total > 0));
    const float *mask = (const float *)run->mask.data;
    int64_t start = row_start(block, &run->mask, row);
    nb_key_span seen = nb_keys_seen(block, row);
    for (int64_t key = seen.first; key < seen.end; key++)
        if (!mask || mask[start + key * run->mask.column] != -INFINITY)
            return false;
    return true;
}

void nb_finish_row(const nb_attention_block *block, int row, float *sums, float peak, float total) {
    const nb_attention_operand *result = &block->run->result, *sinks = &block->run->sinks;
    if (sinks->data && total > 0)
        total += expf(((const float *)sinks->data)[row_start(block, sinks, row)] - peak);
    int count = block->run->value_head_size;
    int64_t start = row_start(block, result, row);
    float inverse = 1 / total,
          *to = result->type == NB_FLOAT32 ? (float *)result->data + start : sums;
    if (gives_zeros(block, row, total))
        memset(to, 0, (size_t)count * sizeof(float));
    else
        for (int i = 0; i < count; i++)
            to[i] = sums[i] * inverse;
    for (int done = 0; to == sums && done < count; done += NB_TILE)
        nb_lanes_store(sums + done, result->type, result->data, start + done, 1,
                       (int)nb_smaller(count - done, NB_TILE));
}

void nb_combine_parts(const nb_attention_block *block) {
    int width = block->run->value_head_size;
    int64_t part_floats = (int64_t)block->rows * (width + 2);
    for (int row = 0; row < block->rows; row++) {
        const float *records = block->records + (int64_t)row * (width + 2);
        float *sums = block->scratch.sums, peak = -INFINITY, total = 0;
        for (int part = 0; part < block->parts; part++)
            peak = fmaxf(peak, records[part * part_floats + width]);
        memset(sums, 0, (size_t)width * sizeof(float));
        for (int part = 0; part < block->parts; part++, records += part_floats) {
            float weight = expf(records[width] - (peak == -INFINITY ? 0 : peak));
            for (int i = 0; i < width; i++)
                sums[i] += weight * records[i];
            total += weight * records[width + 1];
        }
        nb_finish_row(block, row, sums, peak, total);
    }
}

void nb_transpose_floats(float *to, int to_pitch, const float *from, int from_pitch, int rows,
                         int columns) {
    int64_t done_rows = 0, done_columns = 0;
#ifdef __SSE__
    done_rows = rows & ~3;
    done_columns = columns & ~3;
    for (int64_t row = 0; row < done_rows; row += 4) {
        for (int64_t column = 0; column < done_columns; column += 4) {
            __m128 square[4];
            for (int i = 0; i < 4; i++)
                square[i] = _mm_loadu_ps(from + (row + i) * from_pitch + column);
            _MM_TRANSPOSE4_PS(square[0], square[1], square[2], square[3]);
            for (int i = 0; i < 4; i++)
                _mm_storeu_ps(to + (column + i) * to_pitch + row, square[i]);
        }
    }
#endif
    for (int64_t row = done_columns < columns ? 0 : done_rows; row < rows; row++)
        for (int64_t column = row < done_rows ? done_columns : 0; column < columns; column++)
            to[column * to_pitch + row] = from[row * from_pitch + column];
}
