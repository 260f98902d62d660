#define LANES 4
#define TARGET
#include "targets/cpu/attention/block_loops.h"

void nb_attend_baseline(const nb_attention_block *block) {
    attend(block);
}
