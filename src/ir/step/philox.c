/* Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".
 * Each 32-bit word is the low half of a uint64, whose high half is cleared only where it matters.
 */
#include "ir/step/philox.h"

enum { ROUNDS = 10 };

static const int64_t multipliers[] = {0xD2511F53, 0xCD9E8D57};
static const int64_t key_steps[] = {0x9E3779B9, 0xBB67AE85};

static int apply(nb_region *region, nb_opcode code, int a, int b) {
    return nb_region_apply(region, code, NB_UINT64, a, b, 0);
}

static int with_number(nb_region *region, nb_opcode code, int a, int64_t b) {
    return apply(region, code, a, nb_region_literal(region, NB_UINT64, (nb_scalar){.integer = b}));
}

static int low_half(nb_region *region, int x) {
    return with_number(region, NB_AND, x, UINT32_MAX);
}

static int high_half(nb_region *region, int x) {
    return with_number(region, NB_SHIFT_RIGHT, x, 32);
}

int nb_region_philox(nb_region *region, int key, int low, int high) {
    /* Words 0 and 2 of the counter are the even ones, and words 1 and 3 the odd ones. */
    int keys[2] = {key, high_half(region, key)}, even[2], odd[2], products[2];
    for (int i = 0; i < 2; i++) {
        even[i] = low_half(region, i ? high : low);
        odd[i] = high_half(region, i ? high : low);
    }
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < 2; i++)
            products[i] = with_number(region, NB_MUL, even[i], multipliers[i]);
        for (int i = 0; i < 2; i++) {
            keys[i] = round ? with_number(region, NB_ADD, keys[i], key_steps[i]) : keys[i];
            int mixed = apply(region, NB_XOR, high_half(region, products[1 - i]), odd[i]);
            even[i] = low_half(region, apply(region, NB_XOR, mixed, keys[i]));
            odd[i] = products[1 - i];
        }
    }
    return apply(region, NB_OR, even[0], with_number(region, NB_SHIFT_LEFT, odd[0], 32));
}
