#include "targets/cpu/loops.h"
#include <tgmath.h>

#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define VECTORIZED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define VECTORIZED
#endif

#define EACH(statement)                                                                            \
    for (int i = 0; i < count; i++) {                                                              \
        statement;                                                                                 \
    }                                                                                              \
    break

static bool is_single(nb_type type) {
    return nb_compute_type(type) == NB_FLOAT32;
}

VECTORIZED void nb_tile_fill(nb_tile *tile, nb_type type, nb_scalar value, int count) {
    if (is_single(type))
        for (int i = 0; i < count; i++)
            tile->f32[i] = (float)value.real;
    else
        for (int i = 0; i < count; i++)
            tile->i64[i] = value.integer;
}

nb_scalar nb_tile_lane(const nb_tile *tile, nb_type type, int lane) {
    return is_single(type) ? (nb_scalar){.real = tile->f32[lane]}
                           : (nb_scalar){.integer = tile->i64[lane]};
}

/* ---- Memory ---- */

#define LOAD_ANY_TYPE(READ)                                                                        \
    switch (type) {                                                                                \
    case NB_FLOAT32: EACH(tile->f32[i] = READ(float));                                             \
    case NB_FLOAT16: EACH(tile->f32[i] = nb_float_from_half(READ(uint16_t)));                      \
    case NB_BFLOAT16: EACH(tile->f32[i] = nb_float_from_bfloat(READ(uint16_t)));                   \
    case NB_BOOL: EACH(tile->i64[i] = READ(uint8_t) != 0);                                         \
    case NB_INT8: EACH(tile->i64[i] = (int64_t)READ(int8_t));                                      \
    case NB_UINT8: EACH(tile->i64[i] = READ(uint8_t));                                             \
    case NB_INT16: EACH(tile->i64[i] = READ(int16_t));                                             \
    case NB_UINT16: EACH(tile->i64[i] = READ(uint16_t));                                           \
    case NB_INT32: EACH(tile->i64[i] = READ(int32_t));                                             \
    case NB_UINT32: EACH(tile->i64[i] = READ(uint32_t));                                           \
    default: EACH(tile->i64[i] = READ(int64_t));                                                   \
    }
#define DENSE(element) ((element *)buffer)[start + i]
#define STRIDED(element) ((element *)buffer)[start + i * stride]
#define GUARDED(element) (element)(guards[i] ? ((element *)buffer)[indices[i]] : 0)

VECTORIZED void nb_tile_load(nb_tile *tile, nb_type type, const void *buffer, int64_t start,
                             int64_t stride, int count) {
    if (stride == 1) {
        LOAD_ANY_TYPE(DENSE)
    } else {
        LOAD_ANY_TYPE(STRIDED)
    }
}

void nb_tile_gather(nb_tile *tile, nb_type type, const void *buffer, const int64_t *indices,
                    const int64_t *guards, int count){LOAD_ANY_TYPE(GUARDED)}

#define STORE_ANY_TYPE(AT)                                                                         \
    switch (type) {                                                                                \
    case NB_FLOAT32: EACH(AT(float) = tile->f32[i]);                                               \
    case NB_FLOAT16: EACH(AT(uint16_t) = nb_half_from_float(tile->f32[i]));                        \
    case NB_BFLOAT16: EACH(AT(uint16_t) = nb_bfloat_from_float(tile->f32[i]));                     \
    case NB_BOOL:                                                                                  \
    case NB_INT8:                                                                                  \
    case NB_UINT8: EACH(AT(uint8_t) = (uint8_t)tile->i64[i]);                                      \
    case NB_INT16:                                                                                 \
    case NB_UINT16: EACH(AT(uint16_t) = (uint16_t)tile->i64[i]);                                   \
    case NB_INT32:                                                                                 \
    case NB_UINT32: EACH(AT(uint32_t) = (uint32_t)tile->i64[i]);                                   \
    default: EACH(AT(int64_t) = tile->i64[i]);                                                     \
    }

VECTORIZED void nb_tile_store(const nb_tile *tile, nb_type type, void *buffer, int64_t start,
                              int64_t stride, int count) {
    if (stride == 1) {
        STORE_ANY_TYPE(DENSE)
    } else {
        STORE_ANY_TYPE(STRIDED)
    }
}

/* ---- Floating point ---- */

#define SIGMOID(x) (1 / (1 + exp(-(x))))
#define GIVES(lanes, value)                                                                        \
    EACH(real x = a->lanes[i]; real y = b->lanes[i]; (void)y; result->lanes[i] = (value))

#define APPLY_TO_REALS(lanes)                                                                      \
    switch (code) {                                                                                \
    case NB_NEG: GIVES(lanes, -x);                                                                 \
    case NB_ABS: GIVES(lanes, fabs(x));                                                            \
    case NB_FLOOR: GIVES(lanes, floor(x));                                                         \
    case NB_CEIL: GIVES(lanes, ceil(x));                                                           \
    case NB_ROUND: GIVES(lanes, nearbyint(x));                                                     \
    case NB_SQRT: GIVES(lanes, sqrt(x));                                                           \
    case NB_EXP: GIVES(lanes, exp(x));                                                             \
    case NB_EXPM1: GIVES(lanes, expm1(x));                                                         \
    case NB_LOG: GIVES(lanes, log(x));                                                             \
    case NB_LOG1P: GIVES(lanes, log1p(x));                                                         \
    case NB_SIN: GIVES(lanes, sin(x));                                                             \
    case NB_COS: GIVES(lanes, cos(x));                                                             \
    case NB_TAN: GIVES(lanes, tan(x));                                                             \
    case NB_ASIN: GIVES(lanes, asin(x));                                                           \
    case NB_ACOS: GIVES(lanes, acos(x));                                                           \
    case NB_ATAN: GIVES(lanes, atan(x));                                                           \
    case NB_SINH: GIVES(lanes, sinh(x));                                                           \
    case NB_COSH: GIVES(lanes, cosh(x));                                                           \
    case NB_TANH: GIVES(lanes, tanh(x));                                                           \
    case NB_ASINH: GIVES(lanes, asinh(x));                                                         \
    case NB_ACOSH: GIVES(lanes, acosh(x));                                                         \
    case NB_ATANH: GIVES(lanes, atanh(x));                                                         \
    case NB_ERF: GIVES(lanes, erf(x));                                                             \
    case NB_SIGMOID: GIVES(lanes, SIGMOID(x));                                                     \
    case NB_SILU: GIVES(lanes, x *SIGMOID(x));                                                     \
    case NB_GELU: GIVES(lanes, x / 2 * (1 + erf(x * (real)0.7071067811865476)));                   \
    case NB_GELU_TANH:                                                                             \
        GIVES(lanes, x *SIGMOID((real)1.5957691216057308 * x * (1 + (real)0.044715 * x * x)));     \
    case NB_HARD_SWISH: GIVES(lanes, x *(x < -3 ? 0 : x > 3 ? 1 : x / 6 + (real)0.5));             \
    case NB_ADD: GIVES(lanes, x + y);                                                              \
    case NB_SUB: GIVES(lanes, x - y);                                                              \
    case NB_MUL: GIVES(lanes, (x * y));                                                            \
    case NB_DIV: GIVES(lanes, x / y);                                                              \
    case NB_REM: GIVES(lanes, fmod(x, y));                                                         \
    case NB_POW: GIVES(lanes, pow(x, y));                                                          \
    case NB_MIN: GIVES(lanes, (x < y) | (x != x) ? x : y);                                         \
    case NB_MAX: GIVES(lanes, (x > y) | (x != x) ? x : y);                                         \
    case NB_EQUAL: EACH(result->i64[i] = a->lanes[i] == b->lanes[i]);                              \
    case NB_LESS: EACH(result->i64[i] = a->lanes[i] < b->lanes[i]);                                \
    case NB_LESS_EQUAL: EACH(result->i64[i] = a->lanes[i] <= b->lanes[i]);                         \
    default: EACH(result->lanes[i] = a->i64[i] ? b->lanes[i] : c->lanes[i]);                       \
    }

VECTORIZED static void apply_to_singles(nb_tile *result, nb_opcode code, const nb_tile *a,
                                        const nb_tile *b, const nb_tile *c, int count) {
    typedef float real;
    APPLY_TO_REALS(f32)
}

static void apply_to_doubles(nb_tile *result, nb_opcode code, const nb_tile *a, const nb_tile *b,
                             const nb_tile *c, int count) {
    typedef double real;
    APPLY_TO_REALS(f64)
}

/* ---- Integers ---- */

static void wrap(nb_tile *tile, nb_type type, int count) {
    int unused = type == NB_BOOL ? 63 : 64 - 8 * (int)nb_type_size(type);
    bool is_signed = nb_type_is_signed(type);
    for (int i = 0; unused && i < count; i++) {
        uint64_t top = (uint64_t)tile->i64[i] << unused;
        tile->i64[i] = is_signed ? (int64_t)top >> unused : (int64_t)(top >> unused);
    }
}

static uint64_t power(uint64_t base, uint64_t exponent, bool is_signed) {
    if (is_signed && (int64_t)exponent < 0 && base != 1 && base != UINT64_MAX)
        return 0;
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        result *= exponent & 1 ? base : 1;
    return result;
}

static uint64_t quotient(uint64_t x, uint64_t y, bool is_signed) {
    if (y == 0 || (is_signed && y == UINT64_MAX))
        return x * y;
    return is_signed ? (uint64_t)((int64_t)x / (int64_t)y) : x / y;
}

static uint64_t shift_right(uint64_t x, uint64_t y, bool is_signed) {
    if (is_signed)
        return (uint64_t)((int64_t)x >> (y < 64 ? y : 63));
    return y < 64 ? x >> y : 0;
}

#define GIVES_BITS(value)                                                                          \
    EACH(uint64_t x = (uint64_t)a->i64[i]; uint64_t y = (uint64_t)b->i64[i]; (void)y;              \
         result->i64[i] = (int64_t)(value))

static void apply_to_integers(nb_tile *result, nb_opcode code, nb_type type, const nb_tile *a,
                              const nb_tile *b, const nb_tile *c, int count) {
    bool is_signed = nb_type_is_signed(type);
    uint64_t flip = (uint64_t)is_signed << 63; /* makes an unsigned comparison a signed one */
    switch (code) {
    case NB_NEG: GIVES_BITS(-x);
    case NB_ABS: GIVES_BITS(x & flip ? -x : x);
    case NB_NOT: GIVES_BITS(~x);
    case NB_ADD: GIVES_BITS(x + y);
    case NB_SUB: GIVES_BITS(x - y);
    case NB_MUL: GIVES_BITS(x * y);
    case NB_DIV: GIVES_BITS(quotient(x, y, is_signed));
    case NB_REM: GIVES_BITS(y ? x - quotient(x, y, is_signed) * y : 0);
    case NB_POW: GIVES_BITS(power(x, y, is_signed));
    case NB_MIN: GIVES_BITS((x ^ flip) < (y ^ flip) ? x : y);
    case NB_MAX: GIVES_BITS((x ^ flip) > (y ^ flip) ? x : y);
    case NB_AND: GIVES_BITS(x & y);
    case NB_OR: GIVES_BITS(x | y);
    case NB_XOR: GIVES_BITS(x ^ y);
    case NB_SHIFT_LEFT: GIVES_BITS(y < 64 ? x << y : 0);
    case NB_SHIFT_RIGHT: GIVES_BITS(shift_right(x, y, is_signed));
    case NB_EQUAL: GIVES_BITS(x == y);
    case NB_LESS: GIVES_BITS((x ^ flip) < (y ^ flip));
    case NB_LESS_EQUAL: GIVES_BITS((x ^ flip) <= (y ^ flip));
    default: GIVES_BITS(x ? y : (uint64_t)c->i64[i]);
    }
    wrap(result, type, count);
}

void nb_tile_apply(nb_tile *result, nb_opcode code, nb_type type, const nb_tile *a,
                   const nb_tile *b, const nb_tile *c, int count) {
    if (is_single(type))
        apply_to_singles(result, code, a, b, c, count);
    else if (type == NB_FLOAT64)
        apply_to_doubles(result, code, a, b, c, count);
    else
        apply_to_integers(result, code, type, a, b, c, count);
}

void nb_tile_cast(nb_tile *result, nb_type to, const nb_tile *a, nb_type from, int count) {
    nb_type wide = to == NB_UINT64 || to == NB_BOOL ? to : NB_INT64;
    for (int i = 0; i < count; i++) {
        nb_scalar value = nb_tile_lane(a, from, i);
        double real = nb_scalar_to_double(from, value);
        if (to == NB_FLOAT64)
            result->f64[i] = real;
        else if (is_single(to))
            result->f32[i] = from == NB_INT64    ? (float)value.integer
                             : from == NB_UINT64 ? (float)(uint64_t)value.integer
                                                 : (float)real;
        else if (nb_type_is_float(from) || to == NB_BOOL)
            result->i64[i] = to == NB_BOOL ? real != 0 : nb_scalar_of(wide, real).integer;
        else
            result->i64[i] = value.integer;
    }
    for (int i = 0; to == NB_FLOAT16 && i < count; i++)
        result->f32[i] = nb_float_from_half(nb_half_from_float(result->f32[i]));
    for (int i = 0; to == NB_BFLOAT16 && i < count; i++)
        result->f32[i] = nb_float_from_bfloat(nb_bfloat_from_float(result->f32[i]));
    if (!nb_type_is_float(to))
        wrap(result, to, count);
}

void nb_tile_total(nb_tile *tile, nb_opcode code, nb_type type, int count) {
    size_t size = is_single(type) ? sizeof(float) : sizeof(int64_t);
    for (nb_tile upper; count > 1; count -= count / 2) {
        memcpy(&upper, (char *)tile + (size_t)(count - count / 2) * size,
               (size_t)(count / 2) * size);
        nb_tile_apply(tile, code, type, tile, &upper, &upper, count / 2);
    }
}
