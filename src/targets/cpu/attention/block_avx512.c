#include "targets/cpu/attention/block.h"

#ifdef __x86_64__
#include <immintrin.h>

#define LANES 16
#define TARGET __attribute__((target("avx512f,avx512dq")))
#define INTRINSIC(name) _mm512_##name##_ps
#include "targets/cpu/attention/block_loops.h"

void nb_attend_avx512(const nb_attention_block *block) {
    attend(block);
}
#endif
