#ifdef __SSE2__
#include <emmintrin.h>

#define MULTIPLY_PAIRS(a, b) _mm_madd_epi16((__m128i)(a), (__m128i)(b))
#endif

#define LANES 4
#define TARGET
#include "targets/cpu/quantized/share_loops.h"

const nb_quantized_loops nb_quantized_baseline = {multiply_codes, multiply_integers, WIDTH,
                                                  BYTES_SATURATE};
