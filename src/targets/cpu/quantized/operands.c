/* Moving operands about, where wider vectors would gain little. */
#include "targets/cpu/interpreter/loops.h"
#include "targets/cpu/quantized/share.h"

const float *nb_as_floats(const void *elements, nb_type type, int64_t first, int64_t count,
                          float *room) {
    if (type == NB_FLOAT32)
        return (const float *)elements + first;
    for (int64_t i = 0; type == NB_UINT8 && i < count; i++)
        room[i] = ((const uint8_t *)elements)[first + i];
    for (int64_t i = 0; type != NB_UINT8 && i < count; i += NB_TILE)
        nb_lanes_load(room + i, type, elements, first + i, 1, (int)nb_smaller(count - i, NB_TILE));
    return room;
}

typedef uint32_t quad __attribute__((vector_size(NB_RUN_BYTES), aligned(1), may_alias));

static inline void transpose_square(float *to, int64_t pitch, const quad *from) {
    quad low[2], high[2];
    for (int64_t i = 0; i < 2; i++) {
        low[i] = __builtin_shufflevector(from[2 * i], from[2 * i + 1], 0, 4, 1, 5);
        high[i] = __builtin_shufflevector(from[2 * i], from[2 * i + 1], 2, 6, 3, 7);
    }
    *(quad *)to = __builtin_shufflevector(low[0], low[1], 0, 1, 4, 5);
    *(quad *)(to + pitch) = __builtin_shufflevector(low[0], low[1], 2, 3, 6, 7);
    *(quad *)(to + 2 * pitch) = __builtin_shufflevector(high[0], high[1], 0, 1, 4, 5);
    *(quad *)(to + 3 * pitch) = __builtin_shufflevector(high[0], high[1], 2, 3, 6, 7);
}

void nb_transpose_words(float *to, int to_rows, const uint8_t *from, int64_t pitch, int rows,
                        int bytes) {
    for (int row = 0; row < to_rows; row += 4) {
        const uint8_t *starts[4];
        for (int i = 0; i < 4; i++)
            starts[i] = from + nb_smaller(row + i, rows - 1) * pitch;
        for (int64_t byte = 0; byte < bytes; byte += NB_RUN_BYTES) {
            quad square[4];
            for (int i = 0; i < 4; i++)
                square[i] = *(const quad *)(starts[i] + byte);
            transpose_square(to + byte / 4 * to_rows + row, to_rows, square);
        }
    }
}

/* ---- Integers ---- */

/* Whether two neighbours' products with uint8 values may add up to more than an int16 holds. */
static bool may_saturate(int first, int second) {
    return first + second > 128 || first + second < -128;
}

void nb_pack_integers(void *packed, const int8_t *w, int64_t depth, int64_t columns,
                      int64_t depth_stride, int64_t column_stride, int width) {
    int64_t size = nb_integer_panel_size(depth, width);
    for (int64_t first = 0; first < columns; first += width) {
        nb_integer_panel *panel = memset((char *)packed + first / width * size, 0, (size_t)size);
        int8_t *to = panel->weights;
        for (int64_t k = 0; k < depth; k++)
            for (int64_t i = 0; i < nb_smaller(width, columns - first); i++)
                to[(k / 4 * width + i) * 4 + k % 4] =
                    w[k * depth_stride + (first + i) * column_stride];
        for (int64_t k = 0; k < depth; k += 4)
            for (int i = 0; i < width; i++, to += 4) {
                panel->sums[i] += to[0] + to[1] + to[2] + to[3];
                panel->may_saturate |= may_saturate(to[0], to[1]) || may_saturate(to[2], to[3]);
            }
    }
}
