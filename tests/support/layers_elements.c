#include "base/types.h"
#include "support/layers.h"
#include <math.h>

static double clip(double x, double low, double high) {
    if (x < low)
        x = low;
    return x > high ? high : x;
}

static double softplus(double x) {
    return x > 40 ? x : log1p(exp(x));
}

static double activate(nb_activation kind, double x, double alpha, double beta) {
    switch (kind) {
    case NB_ACTIVATION_RELU: return x < 0 ? 0 : x;
    case NB_ACTIVATION_SIGMOID: return 1 / (1 + exp(-x));
    case NB_ACTIVATION_TANH: return tanh(x);
    case NB_ACTIVATION_LEAKY_RELU: return x < 0 ? alpha * x : x;
    case NB_ACTIVATION_ELU: return x < 0 ? alpha * expm1(x) : x;
    case NB_ACTIVATION_SELU: return beta * (x < 0 ? alpha * expm1(x) : x);
    case NB_ACTIVATION_SOFTSIGN: return x / (1 + fabs(x));
    case NB_ACTIVATION_SOFTPLUS: return alpha * softplus(beta * x);
    case NB_ACTIVATION_CLIP: return clip(x, alpha, beta);
    case NB_ACTIVATION_HARD_SIGMOID: return clip(alpha * x + beta, 0, 1);
    case NB_ACTIVATION_SCALED_TANH: return alpha * tanh(beta * x);
    case NB_ACTIVATION_THRESHOLDED_RELU: return x > alpha ? x : 0;
    case NB_ACTIVATION_GELU: return x / 2 * (1 + erf(x / sqrt(2)));
    case NB_ACTIVATION_GELU_TANH:
        return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case NB_ACTIVATION_SILU: return x / (1 + exp(-x));
    case NB_ACTIVATION_HARD_SWISH: return x * clip(x / 6 + 0.5, 0, 1);
    case NB_ACTIVATION_MISH: return x * tanh(softplus(x));
    default: return x < 0 ? alpha * expm1(x / alpha) : x;
    }
}

static nb_activation_options usual_options(nb_activation kind) {
    switch (kind) {
    case NB_ACTIVATION_LEAKY_RELU: return (nb_activation_options){.alpha = 0.01};
    case NB_ACTIVATION_SELU: return (nb_activation_options){.alpha = 1.6732632, .beta = 1.050701};
    case NB_ACTIVATION_CLIP: return (nb_activation_options){.beta = 6};
    case NB_ACTIVATION_HARD_SIGMOID: return (nb_activation_options){.alpha = 0.2, .beta = 0.5};
    default: return (nb_activation_options){.alpha = 1, .beta = 1};
    }
}

tensor *activation(tensor *x, nb_activation kind, const nb_activation_options *options) {
    tensor *y =
        result_of(nb_network_add_activation(network(), x->handle, kind, options), x->type, x->dims);
    nb_activation_options used = options ? *options : usual_options(kind);
    for (int64_t i = 0; i < y->count; i++)
        y->values[i] = activate(kind, x->values[i], used.alpha, used.beta);
    return y;
}

tensor *parametric_relu(tensor *x, tensor *slope) {
    tensor *y = result_of(nb_network_add_parametric_relu(network(), x->handle, slope->handle),
                          x->type, x->dims);
    for (int64_t i = 0; i < y->count; i++)
        y->values[i] = activate(NB_ACTIVATION_LEAKY_RELU, x->values[i],
                                element(slope, position_of(x->dims, i)), 0);
    return y;
}

/* Keeps the low bits, as the type's own arithmetic does. */
static double wrap(nb_type type, int64_t value) {
    switch (type) {
    case NB_INT8: return (int8_t)value;
    case NB_UINT8: return (uint8_t)value;
    case NB_INT16: return (int16_t)value;
    case NB_UINT16: return (uint16_t)value;
    case NB_INT32: return (int32_t)value;
    case NB_UINT32: return (uint32_t)value;
    case NB_UINT64: return (double)(uint64_t)value;
    default: return (double)value;
    }
}

static double apply_unary(nb_unary_operation operation, nb_type type, double x) {
    static double (*const functions[])(double) = {
        [NB_UNARY_ABS] = fabs,    [NB_UNARY_FLOOR] = floor, [NB_UNARY_CEIL] = ceil,
        [NB_UNARY_ROUND] = rint,  [NB_UNARY_SQRT] = sqrt,   [NB_UNARY_EXP] = exp,
        [NB_UNARY_LOG] = log,     [NB_UNARY_SIN] = sin,     [NB_UNARY_COS] = cos,
        [NB_UNARY_TAN] = tan,     [NB_UNARY_ASIN] = asin,   [NB_UNARY_ACOS] = acos,
        [NB_UNARY_ATAN] = atan,   [NB_UNARY_SINH] = sinh,   [NB_UNARY_COSH] = cosh,
        [NB_UNARY_ASINH] = asinh, [NB_UNARY_ACOSH] = acosh, [NB_UNARY_ATANH] = atanh,
        [NB_UNARY_ERF] = erf};
    switch (operation) {
    case NB_UNARY_NEG: return nb_type_is_float(type) ? -x : wrap(type, -(int64_t)x);
    case NB_UNARY_SIGN: return isnan(x) ? x : (x > 0) - (x < 0);
    case NB_UNARY_NOT: return type == NB_BOOL ? x == 0 : wrap(type, ~(int64_t)x);
    case NB_UNARY_RECIPROCAL: return 1 / x;
    case NB_UNARY_IS_NAN: return isnan(x) != 0;
    case NB_UNARY_IS_INF: return isinf(x) != 0;
    default: return functions[operation](x);
    }
}

tensor *unary(tensor *x, nb_unary_operation operation) {
    tensor *y = result_of(nb_network_add_unary(network(), x->handle, operation),
                          operation >= NB_UNARY_IS_NAN ? NB_BOOL : x->type, x->dims);
    for (int64_t i = 0; i < y->count; i++)
        y->values[i] = apply_unary(operation, x->type, x->values[i]);
    return y;
}

static double combine_reals(nb_elementwise_operation operation, double a, double b) {
    switch (operation) {
    case NB_ELEMENTWISE_ADD: return a + b;
    case NB_ELEMENTWISE_SUB: return a - b;
    case NB_ELEMENTWISE_MUL: return a * b;
    case NB_ELEMENTWISE_DIV: return a / b;
    case NB_ELEMENTWISE_FLOOR_DIV: return floor(a / b);
    case NB_ELEMENTWISE_REM: return fmod(a, b);
    case NB_ELEMENTWISE_MOD: return a - floor(a / b) * b;
    case NB_ELEMENTWISE_POW: return pow(a, b);
    case NB_ELEMENTWISE_MIN: return a < b || isnan(a) ? a : b;
    case NB_ELEMENTWISE_MAX: return a > b || isnan(a) ? a : b;
    case NB_ELEMENTWISE_EQUAL: return a == b;
    case NB_ELEMENTWISE_LESS: return a < b;
    case NB_ELEMENTWISE_LESS_EQUAL: return a <= b;
    case NB_ELEMENTWISE_GREATER: return a > b;
    default: return a >= b;
    }
}

static int64_t combine_integers(nb_elementwise_operation operation, int64_t a, int64_t b) {
    if (!b && operation >= NB_ELEMENTWISE_DIV && operation <= NB_ELEMENTWISE_MOD)
        return 0;
    switch (operation) {
    case NB_ELEMENTWISE_MUL: return a * b;
    case NB_ELEMENTWISE_DIV: return a / b;
    case NB_ELEMENTWISE_AND: return a & b;
    case NB_ELEMENTWISE_OR: return a | b;
    case NB_ELEMENTWISE_XOR: return a ^ b;
    case NB_ELEMENTWISE_SHIFT_LEFT: return (int64_t)((uint64_t)a << b);
    case NB_ELEMENTWISE_SHIFT_RIGHT: return a >> b;
    default: return (int64_t)combine_reals(operation, (double)a, (double)b);
    }
}

tensor *elementwise(tensor *a, tensor *b, nb_elementwise_operation operation) {
    tensor *y = result_of(nb_network_add_elementwise(network(), a->handle, b->handle, operation),
                          operation >= NB_ELEMENTWISE_EQUAL ? NB_BOOL : a->type,
                          broadcast_dims(a->dims, b->dims));
    for (int64_t i = 0; i < y->count; i++) {
        nb_dims at = position_of(y->dims, i);
        double left = element(a, at), right = element(b, at);
        y->values[i] =
            nb_type_is_float(a->type)
                ? combine_reals(operation, left, right)
                : wrap(y->type, combine_integers(operation, (int64_t)left, (int64_t)right));
    }
    return y;
}

tensor *where(tensor *condition, tensor *yes, tensor *no) {
    tensor *y =
        result_of(nb_network_add_select(network(), condition->handle, yes->handle, no->handle),
                  yes->type, broadcast_dims(condition->dims, broadcast_dims(yes->dims, no->dims)));
    for (int64_t i = 0; i < y->count; i++) {
        nb_dims at = position_of(y->dims, i);
        y->values[i] = element(element(condition, at) != 0 ? yes : no, at);
    }
    return y;
}

tensor *cast(tensor *x, nb_type type) {
    tensor *y = result_of(nb_network_add_cast(network(), x->handle, type), type, x->dims);
    for (int64_t i = 0; i < y->count; i++)
        y->values[i] = nb_type_is_integer(type) ? wrap(type, (int64_t)x->values[i])
                                                : round_to(type, x->values[i]);
    return y;
}
