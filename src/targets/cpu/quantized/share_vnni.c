/* AVX-512 with VNNI, which only integers gain by. */
#include "targets/cpu/quantized/share.h"

#ifdef __x86_64__
#include <immintrin.h>

#define LANES 16
#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vnni")))
#define INTRINSIC(name) _mm512_##name##_ps
#define ADD_BYTE_PRODUCTS(sums, x, w)                                                              \
    _mm512_dpbusd_epi32((__m512i)(sums), (__m512i)(x), (__m512i)(w))
#include "targets/cpu/quantized/integer_loops.h"

const nb_quantized_loops nb_quantized_vnni = {NULL, multiply_integers, WIDTH, BYTES_SATURATE};
#endif
