/* Philox4x32-10 in plain loops, and the values that the first random layer of a network draws. */
#ifndef NB_TESTS_SUPPORT_PHILOX_H
#define NB_TESTS_SUPPORT_PHILOX_H

#include <math.h>
#include <stdint.h>

/* Words 0 and 1 of the block. The first word of each pair is the low half. */
static inline uint64_t philox(uint64_t key, uint64_t low, uint64_t high) {
    uint32_t k[] = {(uint32_t)key, (uint32_t)(key >> 32)};
    uint32_t c[] = {(uint32_t)low, (uint32_t)(low >> 32), (uint32_t)high, (uint32_t)(high >> 32)};
    for (int round = 0; round < 10; round++, k[0] += 0x9E3779B9U, k[1] += 0xBB67AE85U) {
        uint64_t first = (uint64_t)0xD2511F53U * c[0], second = (uint64_t)0xCD9E8D57U * c[2];
        c[0] = (uint32_t)(second >> 32) ^ c[1] ^ k[0];
        c[1] = (uint32_t)second;
        c[2] = (uint32_t)(first >> 32) ^ c[3] ^ k[1];
        c[3] = (uint32_t)first;
    }
    return (uint64_t)c[1] << 32 | c[0];
}

/* In float32, from 0 to below 1. */
static inline double first_uniform(uint64_t seed, uint64_t turn, uint64_t position) {
    return (double)((uint32_t)philox(seed, position, turn) >> 8) * 0x1p-24;
}

static inline double first_normal(uint64_t seed, uint64_t turn, uint64_t position) {
    uint64_t bits = philox(seed, position, turn);
    float share = (float)(uint32_t)bits * 0x1p-32F + 0x1p-33F;
    return sqrt(-2 * log((double)share)) * cos(6.283185307179586 * (double)(bits >> 40) * 0x1p-24);
}

#endif
