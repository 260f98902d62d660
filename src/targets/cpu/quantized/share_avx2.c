#include "targets/cpu/quantized/share.h"

#ifdef __x86_64__
#include <immintrin.h>

#define LANES 8
#define TARGET __attribute__((target("avx2,fma")))
#define INTRINSIC(name) _mm256_##name##_ps
#define MULTIPLY_PAIRS(a, b) _mm256_madd_epi16((__m256i)(a), (__m256i)(b))
#define ADD_BYTE_PRODUCTS(sums, x, w)                                                              \
    ((sums) + (words)MULTIPLY_PAIRS(_mm256_maddubs_epi16((__m256i)(x), (__m256i)(w)),              \
                                    _mm256_set1_epi16(1)))
#define BYTES_SATURATE 1
#define PICK_LANES(row, lanes)                                                                     \
    _mm256_permutevar_ps(_mm256_broadcast_ps((const void *)(row)), (__m256i)(lanes))
#define PERMUTE(row, lanes) _mm256_permutevar8x32_ps(_mm256_loadu_ps(row), (__m256i)(lanes))
#define LOOK_UP(table, codes)                                                                      \
    _mm256_blendv_ps(PERMUTE(table, codes), PERMUTE((table) + 8, codes), (__m256)((codes) << 28))
#include "targets/cpu/quantized/share_loops.h"

const nb_quantized_loops nb_quantized_avx2 = {multiply_codes, multiply_integers, WIDTH,
                                              BYTES_SATURATE};
#endif
