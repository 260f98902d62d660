/* The opcodes, on lanes. */
#include "targets/cpu/interpreter/float_math.h"
#include "targets/cpu/interpreter/loops.h"
#include <tgmath.h>

/* ---- Floating point ---- */

#define GIVES_AS(type, value)                                                                      \
    NB_EACH(real x = a[i]; real y = b[i]; (void)y; ((type *)result)[i] = (value))
#define GIVES(value) GIVES_AS(real, value)
#define GREATER(x, y) ((((x) > (y)) | ((x) != (x))) ? (x) : (y))

/* The opcodes that have vector code for a float, given the functions that do. */
#define QUICK_CASES(exp, log, tanh, erf, sigmoid, normal)                                          \
    case NB_NEG: GIVES(-x);                                                                        \
    case NB_ABS: GIVES(fabs(x));                                                                   \
    case NB_FLOOR: GIVES(floor(x));                                                                \
    case NB_CEIL: GIVES(ceil(x));                                                                  \
    case NB_ROUND: GIVES(nearbyint(x));                                                            \
    case NB_SQRT: GIVES(sqrt(x));                                                                  \
    case NB_EXP: GIVES(exp(x));                                                                    \
    case NB_LOG: GIVES(log(x));                                                                    \
    case NB_TANH: GIVES(tanh(x));                                                                  \
    case NB_ERF: GIVES(erf(x));                                                                    \
    case NB_SIGMOID: GIVES(sigmoid(x));                                                            \
    case NB_SILU: GIVES(sigmoid(x) * x);                                                           \
    case NB_GELU: GIVES(normal(x) * x);                                                            \
    case NB_GELU_TANH:                                                                             \
        GIVES(sigmoid((real)1.5957691216057308 * x * (1 + (real)0.044715 * x * x)) * x);           \
    case NB_HARD_SWISH: GIVES((x < -3 ? 0 : x > 3 ? 1 : x / 6 + (real)0.5) * x);                   \
    case NB_ADD: GIVES(x + y);                                                                     \
    case NB_SUB: GIVES(x - y);                                                                     \
    case NB_MUL: GIVES((x * y));                                                                   \
    case NB_DIV: GIVES(x / y);                                                                     \
    case NB_MIN: GIVES(((x < y) | (x != x)) ? x : y);                                              \
    case NB_MAX: GIVES(GREATER(x, y));                                                             \
    case NB_EQUAL: GIVES_AS(int64_t, x == y);                                                      \
    case NB_LESS: GIVES_AS(int64_t, x < y);                                                        \
    case NB_LESS_EQUAL: GIVES_AS(int64_t, x <= y);                                                 \
    case NB_SELECT:                                                                                \
        NB_EACH(real yes = b[i]; real no = c[i];                                                   \
                ((real *)result)[i] = ((const int64_t *)a)[i] ? yes : no)

/* The rest call the C library. */
#define SLOW_CASES                                                                                 \
    case NB_EXPM1: GIVES(expm1(x));                                                                \
    case NB_LOG1P: GIVES(log1p(x));                                                                \
    case NB_SIN: GIVES(sin(x));                                                                    \
    case NB_COS: GIVES(cos(x));                                                                    \
    case NB_TAN: GIVES(tan(x));                                                                    \
    case NB_ASIN: GIVES(asin(x));                                                                  \
    case NB_ACOS: GIVES(acos(x));                                                                  \
    case NB_ATAN: GIVES(atan(x));                                                                  \
    case NB_SINH: GIVES(sinh(x));                                                                  \
    case NB_COSH: GIVES(cosh(x));                                                                  \
    case NB_ASINH: GIVES(asinh(x));                                                                \
    case NB_ACOSH: GIVES(acosh(x));                                                                \
    case NB_ATANH: GIVES(atanh(x));                                                                \
    case NB_REM: GIVES(fmod(x, y));                                                                \
    default: GIVES(pow(x, y))

/* Adding this rounds a float to a whole number, which its low bits then hold. */
#define WHOLE 0x1.8p23F

NB_INLINE int32_t to_int8(float steps, float zero_point) {
    float code = nearbyintf(steps) + zero_point;
    code = nb_pick(code < -128, -128, nb_pick(code > 127, 127, code));
    return (int32_t)nb_pick(code == code, code, 0);
}

NB_INLINE int32_t to_e4m3(float x) {
    uint32_t bits = nb_float_bits(fabsf(x) < 448 ? fabsf(x) : 448);
    uint32_t small = nb_float_bits(nb_float_from_bits(bits) * 512 + WHOLE) & 15;
    uint32_t normal = (bits - (120U << 23) + 0x7FFFF + (bits >> 20 & 1)) >> 20;
    uint32_t code = (bits < 121U << 23 ? small : normal) | (nb_float_bits(x) >> 24 & 128);
    return x != x ? 127 : (int32_t)code;
}

NB_INLINE float from_e4m3(uint32_t code) {
    uint32_t rest = code & 127;
    uint32_t bits =
        rest < 8 ? nb_float_bits((float)(int32_t)rest / 512) : (rest << 20) + (120U << 23);
    return nb_float_from_bits((rest == 127 ? 0x7FC00000 : bits) | (code & 128) << 24);
}

#define PARAMETERS (void *result, nb_opcode code, const void *const *operands, int count)

static void apply_slowly_to_floats PARAMETERS {
    typedef float real;
    const real *a = operands[0], *b = operands[1];
    switch (code) { SLOW_CASES; }
}

NB_INLINE void apply_to_floats_body PARAMETERS {
    typedef float real;
    const real *a = operands[0], *b = operands[1], *c = operands[2];
    const int64_t *quantized = operands[0];
    switch (code) {
        QUICK_CASES(nb_exp_float, nb_log_float, nb_tanh_float, nb_erf_float, nb_sigmoid_float,
                    nb_normal_float);
    case NB_QUANTIZE: GIVES_AS(int64_t, to_int8(x / y, c[i]));
    case NB_QUANTIZE_E4M3: GIVES_AS(int64_t, to_e4m3(c[i] == 0 ? x / y : x / y + c[i]));
    case NB_DEQUANTIZE: NB_EACH(((real *)result)[i] = ((real)(int32_t)quantized[i] - c[i]) * b[i]);
    case NB_DEQUANTIZE_E4M3:
        NB_EACH(((real *)result)[i] = (from_e4m3((uint32_t)quantized[i]) - c[i]) * b[i]);
    default: apply_slowly_to_floats(result, code, operands, count);
    }
}

static void apply_to_floats PARAMETERS;
NB_CLONE(apply_to_floats, PARAMETERS, (result, code, operands, count))

NB_INLINE void nb_lanes_weigh_body(float *result, const float *lanes, const float *weights,
                                   int count, int length) {
    for (int run = 0; run < count; run++, result += length, lanes += length) {
        float weight = weights[run];
        NB_INDEPENDENT for (int i = 0; i < length; i++) result[i] = lanes[i] * weight;
    }
}

NB_CLONE(nb_lanes_weigh,
         (float *result, const float *lanes, const float *weights, int count, int length),
         (result, lanes, weights, count, length))

static double sigmoid(double x) {
    double small = exp(-fabs(x));
    return (x < 0 ? small : 1) / (1 + small);
}

static double normal(double x) {
    return (1 + erf(x * 0.7071067811865476)) / 2;
}

static void apply_to_doubles PARAMETERS {
    typedef double real;
    const real *a = operands[0], *b = operands[1], *c = operands[2];
    switch (code) {
        QUICK_CASES(exp, log, tanh, erf, sigmoid, normal);
        SLOW_CASES;
    }
}

/* ---- Integers ---- */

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

NB_INLINE uint64_t shift_right(uint64_t x, uint64_t y, bool is_signed) {
    if (is_signed)
        return (uint64_t)((int64_t)x >> (y < 64 ? y : 63));
    return y < 64 ? x >> y : 0;
}

#define GIVES_BITS(value)                                                                          \
    NB_EACH(uint64_t x = a[i]; uint64_t y = b[i]; (void)y; result[i] = (value))

NB_INLINE void apply_to_integers_body(uint64_t *result, nb_opcode code, bool is_signed,
                                      const void *const *operands, int count) {
    const uint64_t *a = operands[0], *b = operands[1], *c = operands[2];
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
    default: NB_EACH(uint64_t yes = b[i]; uint64_t no = c[i]; result[i] = a[i] ? yes : no);
    }
}

static void apply_to_integers(uint64_t *result, nb_opcode code, bool is_signed,
                              const void *const *operands, int count);
NB_CLONE(apply_to_integers,
         (uint64_t * result, nb_opcode code, bool is_signed, const void *const *operands,
          int count),
         (result, code, is_signed, operands, count))

/* ---- Any type ---- */

/* A float's lane is half as wide as an integer's. */
static void keep_bits(void *result, nb_type type, const void *operand, int count) {
    nb_tile words;
    if (type == NB_FLOAT32) {
        memcpy(&words, operand, (size_t)count * sizeof(float));
        nb_lanes_load(result, NB_INT32, &words, 0, 1, count);
    } else if (type == NB_INT32) {
        nb_lanes_store(operand, NB_INT32, &words, 0, 1, count);
        memcpy(result, &words, (size_t)count * sizeof(float));
    } else {
        memmove(result, operand, (size_t)count * sizeof(double));
    }
}

void nb_lanes_apply(void *result, nb_opcode code, nb_type type, const void *const *operands,
                    int count) {
    if (code == NB_TO_BITS || code == NB_FROM_BITS) {
        keep_bits(result, nb_compute_type(type), operands[0], count);
    } else if (nb_compute_type(type) == NB_FLOAT32) {
        apply_to_floats(result, code, operands, count);
    } else if (type == NB_FLOAT64) {
        apply_to_doubles(result, code, operands, count);
    } else {
        apply_to_integers(result, code, nb_type_is_signed(type), operands, count);
        nb_lanes_wrap(result, type, count);
    }
}

/* Halves the lanes until one is left. A loop over the last few would cost more than its work. */
#define TOTAL(combined)                                                                            \
    for (; count > 8; count -= count / 2) {                                                        \
        int half = count / 2;                                                                      \
        const float *upper = lanes + (count - half);                                               \
        NB_INDEPENDENT for (int i = 0; i < half; i++) lanes[i] = combined(lanes[i], upper[i]);     \
    }                                                                                              \
    float total = lanes[0];                                                                        \
    for (int i = 1; i < count; i++)                                                                \
        total = combined(total, lanes[i]);                                                         \
    lanes[0] = total
#define SUM(x, y) ((x) + (y))

NB_INLINE void total_floats_body(float *lanes, bool adds, int count) {
    if (adds) {
        TOTAL(SUM);
    } else {
        TOTAL(GREATER);
    }
}

static void total_floats(float *lanes, bool adds, int count);
NB_CLONE(total_floats, (float *lanes, bool adds, int count), (lanes, adds, count))

void nb_lanes_total(void *lanes, nb_opcode code, nb_type type, int count) {
    if (nb_compute_type(type) == NB_FLOAT32 && (code == NB_ADD || code == NB_MAX)) {
        total_floats(lanes, code == NB_ADD, count);
        return;
    }
    for (; count > 1; count -= count / 2) {
        const void *upper = (char *)lanes + (size_t)(count - count / 2) * nb_lane_size(type);
        nb_lanes_apply(lanes, code, type, (const void *[]){lanes, upper, upper}, count / 2);
    }
}
