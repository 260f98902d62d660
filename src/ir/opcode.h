/* The scalar operations of `map` nodes, reductions and regions. */
#ifndef NB_IR_OPCODE_H
#define NB_IR_OPCODE_H

#include "base/types.h"

/* The operand types that an opcode takes. */
typedef enum nb_domain {
    NB_ON_ANY,
    NB_ON_NUMBERS,
    NB_ON_FLOATS,
    NB_ON_BITS,
    NB_ON_FLOAT32,
    NB_ON_UINT64,
    NB_ON_WIDE_FLOATS,  /* float32 and float64 */
    NB_ON_WIDE_INTEGERS /* int32 and int64 */
} nb_domain;

/* X(NAME, name, number, operands, domain). Engine files hold the numbers.
 *
 * Integer arithmetic wraps. DIV truncates, REM has the dividend's sign, and for integers both give
 * 0 where the divisor is 0. An integer POW with a negative exponent truncates too. A shift by the
 * type's width or more, or by a negative count, shifts every bit out. MIN and MAX pass on a NaN.
 * ROUND goes to the nearest even. NOT of a bool is logical, of an integer bitwise. CAST from a
 * float to an integer truncates, saturating at the ends of int64 (or uint64), with 0 for a NaN, and
 * then wraps as one between integers does.
 *
 * TO_BITS gives the signed integer that has a float's bits, and FROM_BITS is its inverse.
 *
 * The four quantizing ones take a scale and a zero point. QUANTIZE gives round(x / scale) + zero
 * point as a saturated int8, and 0 for a NaN. QUANTIZE_E4M3 gives x / scale + zero point as the
 * uint8 that has the bits of the nearest finite NB_FLOAT8_E4M3FN, or 127 for a NaN. The other two
 * take such values, and give (their value - zero point) * scale.
 *
 * PHILOX gives words 0 and 1 of Philox4x32-10 for a key, words 0 and 1 of the counter, and its
 * words 2 and 3. The first of each pair is the low half. No region holds it; see step/philox.h. */
#define NB_OPCODES(X)                                                                              \
    X(CAST, cast, 1, 1, NB_ON_ANY)                                                                 \
    X(NEG, neg, 2, 1, NB_ON_NUMBERS)                                                               \
    X(ABS, abs, 3, 1, NB_ON_NUMBERS)                                                               \
    X(NOT, not, 4, 1, NB_ON_BITS)                                                                  \
    X(FLOOR, floor, 5, 1, NB_ON_FLOATS)                                                            \
    X(CEIL, ceil, 6, 1, NB_ON_FLOATS)                                                              \
    X(ROUND, round, 7, 1, NB_ON_FLOATS)                                                            \
    X(SQRT, sqrt, 8, 1, NB_ON_FLOATS)                                                              \
    X(EXP, exp, 9, 1, NB_ON_FLOATS)                                                                \
    X(EXPM1, expm1, 10, 1, NB_ON_FLOATS)                                                           \
    X(LOG, log, 11, 1, NB_ON_FLOATS)                                                               \
    X(LOG1P, log1p, 12, 1, NB_ON_FLOATS)                                                           \
    X(SIN, sin, 13, 1, NB_ON_FLOATS)                                                               \
    X(COS, cos, 14, 1, NB_ON_FLOATS)                                                               \
    X(TAN, tan, 15, 1, NB_ON_FLOATS)                                                               \
    X(ASIN, asin, 16, 1, NB_ON_FLOATS)                                                             \
    X(ACOS, acos, 17, 1, NB_ON_FLOATS)                                                             \
    X(ATAN, atan, 18, 1, NB_ON_FLOATS)                                                             \
    X(SINH, sinh, 19, 1, NB_ON_FLOATS)                                                             \
    X(COSH, cosh, 20, 1, NB_ON_FLOATS)                                                             \
    X(TANH, tanh, 21, 1, NB_ON_FLOATS)                                                             \
    X(ASINH, asinh, 22, 1, NB_ON_FLOATS)                                                           \
    X(ACOSH, acosh, 23, 1, NB_ON_FLOATS)                                                           \
    X(ATANH, atanh, 24, 1, NB_ON_FLOATS)                                                           \
    X(ERF, erf, 25, 1, NB_ON_FLOATS)                                                               \
    X(SIGMOID, sigmoid, 26, 1, NB_ON_FLOATS)                                                       \
    X(SILU, silu, 27, 1, NB_ON_FLOATS)                                                             \
    X(GELU, gelu, 28, 1, NB_ON_FLOATS)                                                             \
    X(GELU_TANH, gelu_tanh, 29, 1, NB_ON_FLOATS)                                                   \
    X(HARD_SWISH, hard_swish, 30, 1, NB_ON_FLOATS)                                                 \
    X(ADD, add, 31, 2, NB_ON_NUMBERS)                                                              \
    X(SUB, sub, 32, 2, NB_ON_NUMBERS)                                                              \
    X(MUL, mul, 33, 2, NB_ON_NUMBERS)                                                              \
    X(DIV, div, 34, 2, NB_ON_NUMBERS)                                                              \
    X(REM, rem, 35, 2, NB_ON_NUMBERS)                                                              \
    X(POW, pow, 36, 2, NB_ON_NUMBERS)                                                              \
    X(MIN, min, 37, 2, NB_ON_ANY)                                                                  \
    X(MAX, max, 38, 2, NB_ON_ANY)                                                                  \
    X(AND, and, 39, 2, NB_ON_BITS)                                                                 \
    X(OR, or, 40, 2, NB_ON_BITS)                                                                   \
    X(XOR, xor, 41, 2, NB_ON_BITS)                                                                 \
    X(SHIFT_LEFT, shift_left, 42, 2, NB_ON_BITS)                                                   \
    X(SHIFT_RIGHT, shift_right, 43, 2, NB_ON_BITS)                                                 \
    X(EQUAL, equal, 44, 2, NB_ON_ANY)                                                              \
    X(LESS, less, 45, 2, NB_ON_ANY)                                                                \
    X(LESS_EQUAL, less_equal, 46, 2, NB_ON_ANY)                                                    \
    X(SELECT, select, 47, 3, NB_ON_ANY)                                                            \
    X(QUANTIZE, quantize, 48, 3, NB_ON_FLOAT32)                                                    \
    X(DEQUANTIZE, dequantize, 49, 3, NB_ON_FLOAT32)                                                \
    X(QUANTIZE_E4M3, quantize_e4m3, 50, 3, NB_ON_FLOAT32)                                          \
    X(DEQUANTIZE_E4M3, dequantize_e4m3, 51, 3, NB_ON_FLOAT32)                                      \
    X(PHILOX, philox, 52, 3, NB_ON_UINT64)                                                         \
    X(TO_BITS, to_bits, 53, 1, NB_ON_WIDE_FLOATS)                                                  \
    X(FROM_BITS, from_bits, 54, 1, NB_ON_WIDE_INTEGERS)

typedef enum nb_opcode {
    NB_NO_OPCODE = 0,
#define X(NAME, name, number, operands, domain) NB_##NAME = (number),
    NB_OPCODES(X)
#undef X
        NB_OPCODE_END
} nb_opcode;

const char *nb_opcode_name(nb_opcode code);
int nb_opcode_arity(nb_opcode code); /* 0 for a number that is no opcode */
bool nb_opcode_accepts(nb_opcode code, nb_type type);

static inline bool nb_opcode_compares(nb_opcode code) {
    return code == NB_EQUAL || code == NB_LESS || code == NB_LESS_EQUAL;
}

/* The types of the first operand and of the result, where the last operand has `type`. A cast's
 * result has any. */
nb_type nb_opcode_first_operand(nb_opcode code, nb_type type);
nb_type nb_opcode_result(nb_opcode code, nb_type type);

static inline bool nb_opcode_reduces(nb_opcode code) {
    return code == NB_ADD || code == NB_MUL || code == NB_MIN || code == NB_MAX;
}

static inline bool nb_opcode_quantizes(nb_opcode code) {
    return code == NB_QUANTIZE || code == NB_QUANTIZE_E4M3;
}

static inline bool nb_opcode_dequantizes(nb_opcode code) {
    return code == NB_DEQUANTIZE || code == NB_DEQUANTIZE_E4M3;
}

/* The functions of one operand that are smooth, and never far larger than it or than 1. */
static inline bool nb_opcode_is_activation(nb_opcode code) {
    return code == NB_SIGMOID || code == NB_TANH || code == NB_SILU || code == NB_GELU ||
           code == NB_GELU_TANH || code == NB_HARD_SWISH;
}

/* Whether it costs far more than a load, so that computing it twice is worth avoiding. */
bool nb_opcode_is_costly(nb_opcode code);

/* What a reduction of no elements gives. */
nb_scalar nb_opcode_identity(nb_opcode code, nb_type type);

#endif
