#include "targets/cpu/clamp.h"
#include "base/memory.h"
#include "targets/cpu/interpreter/clones.h"
#include <math.h>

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

NB_INLINE void nb_screen_piece_body(const float *values, int count, int *is_wild) {
    int any = 0;
#pragma omp simd reduction(| : any)
    for (int i = 0; i < count; i++)
        any |= !(fabsf(values[i]) <= 0x1p40F);
    *is_wild |= any;
}

void nb_screen_piece(const float *values, int count, int *is_wild);
NB_CLONE(nb_screen_piece, (const float *values, int count, int *is_wild), (values, count, is_wild))

bool nb_cpu_are_moderate(const float *values, int64_t count, int threads) {
    int is_wild = 0;
#pragma omp parallel for schedule(static) num_threads(threads) if (count >= PARALLEL_WORK)         \
    reduction(|                                                                                    \
              : is_wild)
    for (int64_t first = 0; first < count; first += PIECE)
        nb_screen_piece(values + first, (int)nb_smaller(count - first, PIECE), &is_wild);
    return !is_wild;
}
