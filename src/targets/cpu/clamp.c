#include "targets/cpu/clamp.h"
#include "base/memory.h"
#include "targets/cpu/interpreter/clones.h"

enum { PIECE = 1 << 12, PARALLEL_WORK = 1 << 14 };

NB_INLINE void nb_clamp_piece_body(float *values, int count, float low, float high) {
#pragma omp simd
    for (int i = 0; i < count; i++) {
        float raised = values[i] <= low ? low : values[i];
        values[i] = raised > high ? high : raised;
    }
}

void nb_clamp_piece(float *values, int count, float low, float high);
NB_CLONE(nb_clamp_piece, (float *values, int count, float low, float high),
         (values, count, low, high))

void nb_cpu_clamp(float *values, int64_t count, float low, float high, int threads) {
#pragma omp parallel for schedule(static) num_threads(threads) if (count >= PARALLEL_WORK)
    for (int64_t first = 0; first < count; first += PIECE)
        nb_clamp_piece(values + first, (int)nb_smaller(count - first, PIECE), low, high);
}
