/* Seeded random numbers (SplitMix64), the same on every machine. */
#ifndef NB_TESTS_SUPPORT_RANDOM_H
#define NB_TESTS_SUPPORT_RANDOM_H

#include <stdint.h>
#include <stdlib.h>

static inline uint64_t random_bits(uint64_t *state) {
    uint64_t bits = *state += 0x9E3779B97F4A7C15U;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
    return bits ^ bits >> 31;
}

/* Both ends are included. */
static inline int random_int(uint64_t *state, int low, int high) {
    return high > low ? low + (int)(random_bits(state) % (uint64_t)(high - low + 1)) : low;
}

static inline double random_real(uint64_t *state, double low, double high) {
    return low + (high - low) * (double)(random_bits(state) >> 11) * 0x1p-53;
}

typedef struct seeds {
    uint64_t first, end;
} seeds;

/* The first `count` seeds, unless NETBUILD_SEEDS names one ("17") or a range ("0-5000"). */
static inline seeds random_seeds(uint64_t count) {
    const char *text = getenv("NETBUILD_SEEDS");
    if (!text)
        return (seeds){0, count};
    char *rest = NULL;
    uint64_t first = strtoull(text, &rest, 10);
    return (seeds){first, (*rest == '-' ? strtoull(rest + 1, NULL, 10) : first) + 1};
}

#endif
