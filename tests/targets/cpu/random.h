/* Numbers that are the same in every run, from a seed. */
#ifndef NB_TESTS_TARGETS_CPU_RANDOM_H
#define NB_TESTS_TARGETS_CPU_RANDOM_H

#include "base/table.h"

static inline int64_t between(uint64_t *seed, int64_t low, int64_t high) {
    *seed = nb_hash_mix(*seed, 1);
    return low + (int64_t)((*seed >> 16) % (uint64_t)(high - low + 1));
}

static inline bool one_in(uint64_t *seed, int64_t count) {
    return between(seed, 1, count) == 1;
}

#define ANY_OF(seed, array) ((array)[between(seed, 0, (int64_t)NB_COUNT(array) - 1)])

#endif
