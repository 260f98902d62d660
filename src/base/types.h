/* Element types and single values of them. */
#ifndef NB_BASE_TYPES_H
#define NB_BASE_TYPES_H

#include "base/small_types.h"
#include <string.h>

bool nb_type_is_float(nb_type type);
bool nb_type_is_signed(nb_type type);  /* a signed integer */
bool nb_type_is_integer(nb_type type); /* signed or unsigned, but not bool */

static inline bool nb_type_is_half(nb_type type) {
    return type == NB_FLOAT16 || type == NB_BFLOAT16;
}

/* The type that arithmetic on `type` is done in: 16-bit floats are for storage only. */
static inline nb_type nb_compute_type(nb_type type) {
    return nb_type_is_half(type) ? NB_FLOAT32 : type;
}

/* One value: `real` for a floating-point type, else `integer`. A uint64 keeps its bits.
 * A value of a compact type is its code, which has a byte of its own when it is stored. */
typedef union nb_scalar {
    double real;
    int64_t integer;
} nb_scalar;

/* `value` in `type`; an integer type takes the nearest that it can hold, toward zero. */
nb_scalar nb_scalar_of(nb_type type, double value);
double nb_scalar_to_double(nb_type type, nb_scalar value);
nb_scalar nb_scalar_load(nb_type type, const void *values, size_t index);
void nb_scalar_store(nb_type type, void *values, size_t index, nb_scalar value);

/* Refuses a rank outside 0 to NB_MAX_RANK, and an entry below `least`. */
nb_status nb_dims_check(nb_dims dims, const char *what, int64_t least);

static inline uint32_t nb_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float nb_float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The conversions round to nearest even, and are written so that loops of them vectorize. */

static inline float nb_float_from_half(uint16_t half) {
    uint32_t magnitude = (uint32_t)(half & 0x7FFF) << 13;
    uint32_t finite = nb_float_bits(nb_float_from_bits(magnitude) * 0x1p112F);
    uint32_t special = magnitude >= 0x7C00U << 13 ? 0x7F800000U : 0;
    return nb_float_from_bits(finite | special | (uint32_t)(half & 0x8000) << 16);
}

static inline uint16_t nb_half_from_float(float value) {
    uint32_t bits = nb_float_bits(value), magnitude = bits & 0x7FFFFFFF;
    /* Adding 0.5 leaves a subnormal half's digits, rounded, at the end of the fraction. */
    uint32_t small = nb_float_bits(nb_float_from_bits(magnitude) + 0.5F) - nb_float_bits(0.5F);
    uint32_t normal = (magnitude - (112U << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
    uint32_t special = magnitude > 0x7F800000 ? 0x7E00 : 0x7C00;
    uint32_t half = magnitude >= 143U << 23 ? special : magnitude < 113U << 23 ? small : normal;
    return (uint16_t)(half | (bits >> 16 & 0x8000));
}

static inline float nb_float_from_bfloat(uint16_t bfloat) {
    return nb_float_from_bits((uint32_t)bfloat << 16);
}

static inline uint16_t nb_bfloat_from_float(float value) {
    uint32_t bits = nb_float_bits(value);
    bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
    return (uint16_t)((is_nan ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

#endif
