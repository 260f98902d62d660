/* Layers that compute: element by element, along axes, and by matrices. Include netbuild.h. */
#ifndef NETBUILD_LAYERS_ARITHMETIC_H
#define NETBUILD_LAYERS_ARITHMETIC_H

#include "../base.h"

/* ---- Element by element ---- */

/* With NULL options, alpha and beta are the values in brackets. */
typedef enum nb_activation {
    NB_ACTIVATION_RELU = 0,
    NB_ACTIVATION_SIGMOID = 1,
    NB_ACTIVATION_TANH = 2,
    NB_ACTIVATION_LEAKY_RELU = 3,        /* x < 0 ? alpha x : x [0.01] */
    NB_ACTIVATION_ELU = 4,               /* x < 0 ? alpha (exp x - 1) : x [1] */
    NB_ACTIVATION_SELU = 5,              /* beta ELU(x) [1.67326, 1.0507] */
    NB_ACTIVATION_SOFTSIGN = 6,          /* x / (1 + |x|) */
    NB_ACTIVATION_SOFTPLUS = 7,          /* alpha log(1 + exp(beta x)) [1, 1] */
    NB_ACTIVATION_CLIP = 8,              /* min(max(x, alpha), beta) [0, 6] */
    NB_ACTIVATION_HARD_SIGMOID = 9,      /* alpha x + beta, clipped to 0..1 [0.2, 0.5] */
    NB_ACTIVATION_SCALED_TANH = 10,      /* alpha tanh(beta x) [1, 1] */
    NB_ACTIVATION_THRESHOLDED_RELU = 11, /* x > alpha ? x : 0 [1] */
    NB_ACTIVATION_GELU = 12,             /* the exact form, with erf */
    NB_ACTIVATION_GELU_TANH = 13,
    NB_ACTIVATION_SILU = 14,       /* x sigmoid(x) */
    NB_ACTIVATION_HARD_SWISH = 15, /* x clip(x / 6 + 1 / 2, 0, 1) */
    NB_ACTIVATION_MISH = 16,       /* x tanh(softplus x) */
    NB_ACTIVATION_CELU = 17,       /* x < 0 ? alpha (exp(x / alpha) - 1) : x [1] */
    NB_ACTIVATION_AFFINE = 18      /* alpha x + beta [1, 0] */
} nb_activation;

typedef struct nb_activation_options {
    double alpha;
    double beta;
    uint64_t reserved[4];
} nb_activation_options;

/* RELU and CLIP take integers too. */
NB_API nb_tensor *nb_network_add_activation(nb_network *network, nb_tensor *input,
                                            nb_activation activation,
                                            const nb_activation_options *options);

/* x < 0 ? slope x : x */
NB_API nb_tensor *nb_network_add_parametric_relu(nb_network *network, nb_tensor *input,
                                                 nb_tensor *slope);

typedef enum nb_unary_operation {
    NB_UNARY_NEG = 0, /* these three take integers too */
    NB_UNARY_ABS = 1,
    NB_UNARY_SIGN = 2,
    NB_UNARY_NOT = 3, /* logical for a bool, bitwise for an integer */
    NB_UNARY_FLOOR = 4,
    NB_UNARY_CEIL = 5,
    NB_UNARY_ROUND = 6, /* to the nearest, ties to even */
    NB_UNARY_RECIPROCAL = 7,
    NB_UNARY_SQRT = 8,
    NB_UNARY_EXP = 9,
    NB_UNARY_LOG = 10,
    NB_UNARY_SIN = 11,
    NB_UNARY_COS = 12,
    NB_UNARY_TAN = 13,
    NB_UNARY_ASIN = 14,
    NB_UNARY_ACOS = 15,
    NB_UNARY_ATAN = 16,
    NB_UNARY_SINH = 17,
    NB_UNARY_COSH = 18,
    NB_UNARY_ASINH = 19,
    NB_UNARY_ACOSH = 20,
    NB_UNARY_ATANH = 21,
    NB_UNARY_ERF = 22,
    NB_UNARY_IS_NAN = 23, /* these two give bool */
    NB_UNARY_IS_INF = 24,
    NB_UNARY_EXPM1 = 25, /* exp(x) - 1 and log(1 + x), which keep the digits of a small x */
    NB_UNARY_LOG1P = 26
} nb_unary_operation;

/* Applies the operation to each element, which is floating-point unless the list says otherwise. */
NB_API nb_tensor *nb_network_add_unary(nb_network *network, nb_tensor *input,
                                       nb_unary_operation operation);

/* Integer arithmetic wraps. A divisor of 0 gives 0, and is an error like an index out of range,
 * but for 0 / 0 between shape tensors; see nb_network_allow_out_of_range. */
typedef enum nb_elementwise_operation {
    NB_ELEMENTWISE_ADD = 0,
    NB_ELEMENTWISE_SUB = 1,
    NB_ELEMENTWISE_MUL = 2,
    NB_ELEMENTWISE_DIV = 3, /* of integers, toward zero */
    NB_ELEMENTWISE_FLOOR_DIV = 4,
    NB_ELEMENTWISE_REM = 5, /* with the sign of a, as C's */
    NB_ELEMENTWISE_MOD = 6, /* with the sign of b, as Python's */
    NB_ELEMENTWISE_POW = 7, /* b may have another type; the result has a's */
    NB_ELEMENTWISE_MIN = 8, /* these two pass on a NaN */
    NB_ELEMENTWISE_MAX = 9,
    NB_ELEMENTWISE_AND = 10, /* logical for bools, bitwise for integers */
    NB_ELEMENTWISE_OR = 11,
    NB_ELEMENTWISE_XOR = 12,
    NB_ELEMENTWISE_SHIFT_LEFT = 13,
    NB_ELEMENTWISE_SHIFT_RIGHT = 14,
    NB_ELEMENTWISE_EQUAL = 15, /* the rest give bool */
    NB_ELEMENTWISE_LESS = 16,
    NB_ELEMENTWISE_LESS_EQUAL = 17,
    NB_ELEMENTWISE_GREATER = 18,
    NB_ELEMENTWISE_GREATER_EQUAL = 19
} nb_elementwise_operation;

/* a `operation` b, element by element, in the shape that the two broadcast to. */
NB_API nb_tensor *nb_network_add_elementwise(nb_network *network, nb_tensor *a, nb_tensor *b,
                                             nb_elementwise_operation operation);

/* `yes` where the bool `condition` holds, and `no` elsewhere. */
NB_API nb_tensor *nb_network_add_select(nb_network *network, nb_tensor *condition, nb_tensor *yes,
                                        nb_tensor *no);

/* A float becomes an integer by truncation, and anything but 0 becomes true. */
NB_API nb_tensor *nb_network_add_cast(nb_network *network, nb_tensor *input, nb_type type);

typedef enum nb_rounding {
    NB_ROUNDING_UP = 0,
    NB_ROUNDING_DOWN = 1,
    NB_ROUNDING_NEAREST = 2 /* a tie goes up */
} nb_rounding;

/* How a value becomes a float8. By default one that is out of range saturates. */
typedef struct nb_cast_options {
    bool overflows;       /* such a value becomes an infinity if the type has one, else a NaN */
    nb_rounding rounding; /* to NB_FLOAT8_E8M0; the others take the nearest, ties to even */
    uint64_t reserved[4];
} nb_cast_options;

/* As nb_network_add_cast, with a choice of how a value becomes a float8. */
NB_API nb_tensor *nb_network_add_cast_with_options(nb_network *network, nb_tensor *input,
                                                   nb_type type, const nb_cast_options *options);

/* The same bits as `type`, which has as many as the input's. A bool has 8, and is true unless all
 * are 0. A NaN of 16 bits may become another NaN. */
NB_API nb_tensor *nb_network_add_bit_cast(nb_network *network, nb_tensor *input, nb_type type);

/* A constant of rank 0: `value`, cast to `type`. */
NB_API nb_tensor *nb_network_add_scalar(nb_network *network, nb_type type, double value);

/* ---- Along axes. Sums of float16 and bfloat16 are computed in float32. ---- */

typedef enum nb_reduction {
    NB_REDUCTION_SUM = 0,
    NB_REDUCTION_MEAN = 1,
    NB_REDUCTION_MAX = 2,
    NB_REDUCTION_MIN = 3,
    NB_REDUCTION_PRODUCT = 4,
    NB_REDUCTION_L1 = 5,
    NB_REDUCTION_L2 = 6,
    NB_REDUCTION_SUM_SQUARE = 7,
    NB_REDUCTION_LOG_SUM = 8,
    NB_REDUCTION_LOG_SUM_EXP = 9,
    NB_REDUCTION_ARGMAX = 10, /* int64: the first such position, row-major over the axes */
    NB_REDUCTION_ARGMIN = 11,
    NB_REDUCTION_LAST_ARGMAX = 12,
    NB_REDUCTION_LAST_ARGMIN = 13
} nb_reduction;

/* The listed axes go, or with `keep_axes` get an extent of 1. */
NB_API nb_tensor *nb_network_add_reduce(nb_network *network, nb_tensor *input,
                                        nb_reduction reduction, nb_dims axes, bool keep_axes);

/* exp(x) / sum of exp(x) along one axis, and its logarithm. Large values do not overflow. */
NB_API nb_tensor *nb_network_add_softmax(nb_network *network, nb_tensor *input, int32_t axis);
NB_API nb_tensor *nb_network_add_log_softmax(nb_network *network, nb_tensor *input, int32_t axis);

/* A softmax over the first `lengths` elements of each row along the last axis; the rest are 0.
 * `lengths` are integers from 0 to that extent, and have an extent of 1 along that axis. */
NB_API nb_tensor *nb_network_add_ragged_softmax(nb_network *network, nb_tensor *input,
                                                nb_tensor *lengths);

/* ---- Matrices ---- */

typedef struct nb_matrix_multiply_options {
    bool transpose_a; /* swaps the last two axes first */
    bool transpose_b;
    uint64_t reserved[8];
} nb_matrix_multiply_options;

/* NumPy's matmul: leading axes broadcast, and an operand of rank 1 is a vector. */
NB_API nb_tensor *nb_network_add_matrix_multiply(nb_network *network, nb_tensor *a, nb_tensor *b,
                                                 const nb_matrix_multiply_options *options);

/* NumPy's einsum, as in "bij,bjk->bik", of up to 16 inputs, multiplied from left to right. */
NB_API nb_tensor *nb_network_add_einsum(nb_network *network, nb_tensor *const *inputs,
                                        int32_t count, const char *equation);

/* ---- Quantization ---- */

/* A scale or zero point has one element, or is a vector along `axis`. Given a block size, it has
 * the input's shape, with one entry along `axis` for each block. */
typedef struct nb_quantization_options {
    int32_t axis;
    int64_t block_size;
    nb_type type;     /* of the result; default: the zero point's or int8, or else the scale's */
    bool overflows;   /* a float8 does not saturate: see nb_cast_options */
    nb_tensor *table; /* for dequantizing uint4 only: the 16 floats that its values stand for */
    uint64_t reserved[7];
} nb_quantization_options;

/* input / scale, rounded to even, + zero_point, saturated. `zero_point` may be NULL for 0. */
NB_API nb_tensor *nb_network_add_quantize(nb_network *network, nb_tensor *input, nb_tensor *scale,
                                          nb_tensor *zero_point,
                                          const nb_quantization_options *options);

/* Quantizes with no zero point, and gives the `scales` that it works out: a block's largest
 * magnitude over the result type's largest value, as the floating-point `scale_type`, or 1 where
 * that would be 0. With no block size, the whole input has one scale. */
NB_API nb_tensor *nb_network_add_dynamic_quantize(nb_network *network, nb_tensor *input,
                                                  nb_type scale_type, nb_tensor **scales,
                                                  const nb_quantization_options *options);

/* (input - zero_point) * scale. The zero point has the input's type or the scale's, or is NULL.
 *
 * Constant weights of 8, 4 or 2 bits that a matrix multiplication or a gather reads through this
 * layer stay that narrow in the engine; docs/precision.md has the conditions. */
NB_API nb_tensor *nb_network_add_dequantize(nb_network *network, nb_tensor *input, nb_tensor *scale,
                                            nb_tensor *zero_point,
                                            const nb_quantization_options *options);

/* The values of `type`, which has 4 or 2 bits, that are packed into uint8 `bytes`. The last axis
 * becomes 2 or 4 times as long, and the low bits of a byte come first. */
NB_API nb_tensor *nb_network_add_unpack(nb_network *network, nb_tensor *bytes, nb_type type);

#endif
