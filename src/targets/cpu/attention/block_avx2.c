#include "targets/cpu/attention/block.h"

#ifdef __x86_64__
#include <immintrin.h>

#define LANES 8
#define TARGET __attribute__((target("avx2,fma")))
#define INTRINSIC(name) _mm256_##name##_ps
#include "targets/cpu/attention/block_loops.h"

void nb_attend_avx2(const nb_attention_block *block) {
    attend(block);
}
#endif
