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
static bool may_saturate(const int8_t *pair) {
    return pair[0] + pair[1] > 128 || pair[0] + pair[1] < -128;
}

/* Takes the first weight out of each pair that may saturate, if those are few. */
static void take_outliers(nb_integer_panel *panel, int64_t bytes, int width) {
    size_t count = 0;
    for (int64_t i = 0; i < bytes; i += 2)
        count += may_saturate(panel->weights + i);
    panel->may_saturate = count > NB_COUNT(panel->outliers);
    for (int64_t i = 0; !panel->may_saturate && (size_t)panel->outlier_count < count; i += 2) {
        if (!may_saturate(panel->weights + i))
            continue;
        panel->outliers[panel->outlier_count++] =
            (nb_outlier){(uint16_t)(i / 4 / width), (uint16_t)(i / 4 % width),
                         (uint32_t)(uint8_t)panel->weights[i] << i % 4 * 8};
        panel->weights[i] = 0;
    }
}

void nb_pack_integers(void *packed, const int8_t *w, int64_t depth, int64_t columns,
                      int64_t depth_stride, int64_t column_stride,
                      const nb_quantized_loops *loops) {
    int width = loops->width;
    int64_t size = nb_integer_panel_size(depth, width);
    for (int64_t first = 0; first < columns; first += width) {
        nb_integer_panel *panel = memset((char *)packed + first / width * size, 0, (size_t)size);
        for (int64_t k = 0; k < depth; k++) {
            const int8_t *from = w + k * depth_stride + first * column_stride;
            int8_t *to = panel->weights + k / 4 * 4 * width + k % 4;
            for (int64_t i = 0; i < nb_smaller(width, columns - first); i++)
                panel->sums[i] += to[4 * i] = from[i * column_stride];
        }
        if (loops->saturate)
            take_outliers(panel, size - (int64_t)sizeof *panel, width);
    }
}
