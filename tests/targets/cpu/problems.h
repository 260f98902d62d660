/* Seeded convolutions and matmuls, as steps with data. */
#ifndef NB_TESTS_TARGETS_CPU_PROBLEMS_H
#define NB_TESTS_TARGETS_CPU_PROBLEMS_H

#include "ir/step/step.h"

enum { RESULT, SECOND, X, W, BIAS, RESIDUAL, GAIN, SLOTS };

/* What an epilogue does next. */
typedef enum {
    END,
    ADD_BIAS,
    ADD_RESIDUAL,
    GATE,          /* times the residual */
    FROM_RESIDUAL, /* the residual less the value */
    TIMES_GAIN,
    OVER_GAIN,
    LESS_GAIN,
    HALVE,
    FROM_ONE,
    LESS_ONE,
    NEGATE,
    RELU,
    CAP,
    LEAKY_RELU,
    ZERO_SLOPE, /* a leaky ReLU that gives a NaN for minus infinity */
    ABS,
    SIGMOID,
    TANH,
    SILU,
    GELU,
    GELU_TANH,
    HARD_SWISH,
    SQUARE,
    ROUND_TO_HALF,
    KEEP, /* it is the second result */
    MOVE_END
} move;

typedef enum { DENSE, PITCHED, PLANAR, NARROW, QUANTIZED } result_form;

enum { MOST_MOVES = 6 };

typedef struct {
    move moves[MOST_MOVES];
    result_form forms[2];
} recipe;

/* A step whose sizes follow one symbol, which runs from 1 to 4 and is 2 at `opt`. */
typedef struct {
    uint64_t seed;
    nb_expr_pool pool;
    nb_expr symbol;
    nb_operand slots[SLOTS];
    nb_step step;
    nb_sizes opt, largest;
    void *data[SLOTS]; /* the operands, large enough for any size */
} problem;

/* These draw their epilogues too. Some biases and residuals have NaNs and infinities. */
void make_convolution(problem *p, uint64_t seed);
void make_wide_convolution(problem *p, uint64_t seed);
void make_oddly_padded_convolution(problem *p, uint64_t seed);
void make_matmul(problem *p, uint64_t seed);

/* With fixed weights, and 16 channels in and out: a convolution of n images by `taps` x `taps`, or
 * for 0 a matmul. Its bias has a NaN and both infinities. */
void make_plain(problem *p, int taps, nb_type type, const recipe *epilogue);

/* A float32 1x1 convolution of n images from 8 channels to 64, with a bias and both bounds. */
void make_widening(problem *p);

/* Of n rows, in a batch of n or of 1. Neither factor is constant. */
void make_batched_matmul(problem *p, bool batch_varies, result_form form);

size_t most_bytes(const problem *p, int slot);
void release(problem *p);

#endif
