/* Quantized weights for models, of every kind that stays narrow. */
#ifndef NB_TESTS_SUPPORT_CODES_H
#define NB_TESTS_SUPPORT_CODES_H

#include "support/layers.h"

typedef enum zero_kind { NO_ZERO_POINTS, WHOLE_ZERO_POINTS, REAL_ZERO_POINTS } zero_kind;

enum { BY_CHANNEL = 0, BY_TENSOR = -1 };

typedef struct code_format {
    nb_type codes;
    int64_t block; /* along K, or one of the two above */
    zero_kind zero_points;
    nb_type type;       /* of the scales and the result; default: float32 */
    bool is_transposed; /* it is stored as [N, K] */
    bool has_table;     /* for uint4 with no zero points */
    double gain;        /* of the scales; default: one that keeps a matmul's magnitude */
    double reach;       /* a factor of the table, or of real zero points; default: 1 */
} code_format;

/* Random weights [K, N], from a constant and a dequantize layer. */
tensor *dequantized_weights(code_format format, int64_t depth, int64_t columns);

#endif
