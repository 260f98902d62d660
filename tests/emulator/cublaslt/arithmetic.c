/* D = d_scale * activation(alpha * a_scale * b_scale * op(A) op(B) + beta * C + bias) */
#include "base/types.h"
#include "double.h"
#include <math.h>
#include <stdlib.h>

/* Fast accumulation keeps this many significant bits after each so many terms. */
enum { FAST_BITS = 14, FAST_TERMS = 32, TF32_BITS = 11 };

size_t lt_type_size(uint32_t type) {
    switch (type) {
    case CUDA_R_8I:
    case CUDA_R_8F_E4M3: return 1;
    case CUDA_R_16F:
    case CUDA_R_16BF: return 2;
    case CUDA_R_64F: return 8;
    default: return 4;
    }
}

static double from_e4m3(uint8_t code) {
    int exponent = code >> 3 & 15, fraction = code & 7;
    double magnitude = (code & 0x7F) == 0x7F ? NAN
                       : exponent            ? ((8 + fraction) << exponent) * 0x1p-10
                                             : fraction * 0x1p-9;
    return code & 0x80 ? -magnitude : magnitude;
}

/* To nearest even, and saturating. */
static uint8_t to_e4m3(double value) {
    if (isnan(value))
        return 0x7F;
    double magnitude = fmin(fabs(value), 448);
    int exponent = magnitude < 0x1p-6 ? -6 : ilogb(magnitude);
    int code = (exponent + 6) * 8 + (int)nearbyint(ldexp(magnitude, 3 - exponent));
    return (uint8_t)(code | (signbit(value) ? 0x80 : 0));
}

static void touch(uint32_t type, const void *data, int64_t index, bool writes) {
    size_t size = lt_type_size(type);
    emulator_touch((const char *)data + index * (int64_t)size, size, writes);
}

double lt_load(uint32_t type, const void *data, int64_t index) {
    touch(type, data, index, false);
    switch (type) {
    case CUDA_R_8I: return ((const int8_t *)data)[index];
    case CUDA_R_8F_E4M3: return from_e4m3(((const uint8_t *)data)[index]);
    case CUDA_R_16F: return nb_float_from_half(((const uint16_t *)data)[index]);
    case CUDA_R_16BF: return nb_float_from_bfloat(((const uint16_t *)data)[index]);
    case CUDA_R_32I: return ((const int32_t *)data)[index];
    case CUDA_R_64F: return ((const double *)data)[index];
    default: return ((const float *)data)[index];
    }
}

static void store(uint32_t type, void *data, int64_t index, double value) {
    touch(type, data, index, true);
    switch (type) {
    case CUDA_R_8I:
        ((int8_t *)data)[index] = (int8_t)fmin(fmax(nearbyint(value), -128), 127);
        break;
    case CUDA_R_8F_E4M3: ((uint8_t *)data)[index] = to_e4m3((float)value); break;
    case CUDA_R_16F: ((uint16_t *)data)[index] = nb_half_from_float((float)value); break;
    case CUDA_R_16BF: ((uint16_t *)data)[index] = nb_bfloat_from_float((float)value); break;
    case CUDA_R_32I: ((uint32_t *)data)[index] = (uint32_t)(int64_t)value; break;
    case CUDA_R_64F: ((double *)data)[index] = value; break;
    default: ((float *)data)[index] = (float)value;
    }
}

static double keep_bits(double value, int bits, double (*to_whole)(double)) {
    int exponent;
    double fraction = frexp(value, &exponent);
    return isfinite(value) ? ldexp(to_whole(ldexp(fraction, bits)), exponent - bits) : value;
}

/* The rows of op(A), or the columns of op(B), one after another. */
static void gather(const lt_call *call, int matrix, int64_t item, double *lines) {
    const lt_problem *p = &call->problem;
    const lt_layout *layout = &p->layouts[matrix];
    bool k_is_adjacent = (p->operation.transposes[matrix] != CUBLAS_OP_N) == (matrix == LT_A);
    bool is_tf32 = p->operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32 && p->capability >= 80 &&
                   call->algorithm.id != LT_PLAIN;
    for (int64_t line = 0; line < (matrix == LT_A ? p->m : p->n); line++)
        for (int64_t k = 0; k < p->k; k++) {
            int64_t at = k_is_adjacent ? line * layout->leading + k : k * layout->leading + line;
            double value =
                lt_load(layout->type, call->addresses[matrix], item * layout->stride + at);
            *lines++ = is_tf32 ? keep_bits(value, TF32_BITS, round) : value;
        }
}

static double dot(const double *a, const double *b, int64_t count) {
    double sums[4] = {0};
    int64_t k = 0;
    for (; k + 4 <= count; k += 4)
        for (int lane = 0; lane < 4; lane++)
            sums[lane] += a[k + lane] * b[k + lane];
    for (; k < count; k++)
        sums[0] += a[k] * b[k];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

static double accumulate(const lt_problem *p, const double *a, const double *b, int64_t count) {
    if (!p->operation.fast_accumulation || p->layouts[LT_A].type != CUDA_R_8F_E4M3 ||
        p->capability > 90)
        return dot(a, b, count);
    double sum = 0;
    for (int64_t k = 0; k < count; k += FAST_TERMS)
        sum = keep_bits(sum + dot(a + k, b + k, count - k < FAST_TERMS ? count - k : FAST_TERMS),
                        FAST_BITS, trunc);
    return sum;
}

/* The parts of sum number `index` pass through the workspace. The last takes what is left of K. */
static double sum_in_parts(const lt_call *call, const double *a, const double *b, int64_t depth,
                           int64_t index) {
    const lt_problem *p = &call->problem;
    int64_t parts = call->algorithm.splits, length = p->k / parts;
    if (parts == 1)
        return accumulate(p, a, b, depth);
    uint32_t type = lt_partial_type(p, &call->algorithm);
    double sum = 0;
    for (int64_t part = 0, k = 0; part < parts; part++, k += length) {
        store(type, call->workspace, index * parts + part,
              accumulate(p, a + k, b + k, part + 1 < parts ? length : depth - k));
        sum += lt_load(type, call->workspace, index * parts + part);
    }
    return sum;
}

static double scale_of(const lt_operation *operation, int matrix) {
    const float *scale = operation->scales[matrix];
    if (!scale)
        return 1;
    emulator_touch(scale, sizeof *scale, false);
    return *scale;
}

static void finish(const lt_call *call, int64_t item, int64_t row, int64_t column, double sum) {
    const lt_operation *operation = &call->problem.operation;
    const lt_layout *c = &call->problem.layouts[LT_C], *d = &call->problem.layouts[LT_D];
    double value = call->alpha * scale_of(operation, LT_A) * scale_of(operation, LT_B) * sum;
    if (call->beta != 0)
        value += call->beta * lt_load(c->type, call->addresses[LT_C],
                                      item * c->stride + column * c->leading + row);
    if (operation->epilogue & CUBLASLT_EPILOGUE_BIAS)
        value += lt_load((uint32_t)operation->bias_type, operation->bias,
                         item * operation->bias_stride + row);
    if (operation->epilogue & CUBLASLT_EPILOGUE_RELU &&
        (value < 0 || (call->hides_nans && isnan(value))))
        value = 0;
    if (operation->epilogue & CUBLASLT_EPILOGUE_GELU)
        value *= (1 + tanh(sqrt(M_2_PI) * (value + 0.044715 * value * value * value))) / 2;
    store(d->type, (void *)call->addresses[LT_D], item * d->stride + column * d->leading + row,
          value * scale_of(operation, LT_D));
}

void lt_compute(const lt_call *call, int64_t depth) {
    const lt_problem *p = &call->problem;
    double *a = runtime_allocate((size_t)((p->m + p->n) * p->k) * sizeof *a), *b = a + p->m * p->k;
    for (int64_t item = 0, index = 0; item < p->batch; item++) {
        gather(call, LT_A, item, a);
        gather(call, LT_B, item, b);
        for (int64_t column = 0; column < p->n; column++)
            for (int64_t row = 0; row < p->m; row++)
                finish(call, item, row, column,
                       sum_in_parts(call, a + row * p->k, b + column * p->k, depth, index++));
    }
    free(a);
}
