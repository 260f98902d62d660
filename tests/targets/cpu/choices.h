/* Seeded choices, for putting random problems together. */
#ifndef NB_TESTS_TARGETS_CPU_CHOICES_H
#define NB_TESTS_TARGETS_CPU_CHOICES_H

#include "support/random.h"
#include "support/test.h"

static inline int64_t between(uint64_t *seed, int64_t low, int64_t high) {
    return random_int(seed, (int)low, (int)high);
}

static inline bool one_in(uint64_t *seed, int64_t count) {
    return between(seed, 1, count) == 1;
}

#define ANY_OF(seed, array) ((array)[between(seed, 0, (int64_t)COUNT_OF(array) - 1)])

#endif
