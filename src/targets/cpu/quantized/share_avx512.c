#include "targets/cpu/quantized/share.h"

#ifdef __x86_64__
#include <immintrin.h>

#define LANES 16
#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq")))
#define INTRINSIC(name) _mm512_##name##_ps
#define MULTIPLY_PAIRS(a, b) _mm512_madd_epi16((__m512i)(a), (__m512i)(b))
#define ADD_BYTE_PRODUCTS(sums, x, w)                                                              \
    ((sums) + (words)MULTIPLY_PAIRS(_mm512_maddubs_epi16((__m512i)(x), (__m512i)(w)),              \
                                    _mm512_set1_epi16(1)))
#define BYTES_SATURATE 1
#define PICK_LANES(row, lanes) _mm512_permutexvar_ps((__m512i)(lanes), _mm512_loadu_ps(row))
#define LOOK_UP PICK_LANES
#include "targets/cpu/quantized/share_loops.h"

const nb_quantized_loops nb_quantized_avx512 = {multiply_codes, multiply_integers, WIDTH,
                                                BYTES_SATURATE};
#endif
