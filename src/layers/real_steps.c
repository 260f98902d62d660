#include "layers/real_steps.h"
#include "base/types.h"

/* Applies one of the float32 kinds up to NB_EXPR_REAL_ROUND, or its twin for float64. */
static nb_expr applied(nb_expr_pool *pool, nb_type type, nb_expr_kind kind, nb_expr a, nb_expr b) {
    int twin = type == NB_FLOAT64 ? NB_EXPR_DOUBLE_SUM - NB_EXPR_REAL_SUM : 0;
    return nb_expr_real(pool, (nb_expr_kind)((int)kind + twin), a, b);
}

/* A 16-bit type computes in float32, and then rounds. */
static nb_expr stored(nb_expr_pool *pool, nb_type type, nb_expr x) {
    nb_expr_kind kind = type == NB_FLOAT16 ? NB_EXPR_REAL_HALF : NB_EXPR_REAL_BFLOAT;
    return nb_type_is_half(type) && nb_expr_at(pool, x)->kind != kind
               ? nb_expr_real(pool, kind, x, NB_ZERO)
               : x;
}

/* The integer at or above x for a `direction` of 1, and at or below it for -1. */
static nb_expr rounded(nb_expr_pool *pool, nb_type type, nb_expr x, int64_t direction) {
    nb_expr down =
        applied(pool, type, NB_EXPR_REAL_FLOOR, nb_expr_times(pool, x, -direction), NB_ZERO);
    return nb_expr_times(pool, down, -direction);
}

nb_expr nb_real_of_number(nb_expr_pool *pool, nb_type type, double value) {
    return type == NB_FLOAT64 ? nb_expr_double_number(pool, value)
                              : nb_expr_real_number(pool, (float)value);
}

nb_expr nb_real_cast(nb_expr_pool *pool, nb_expr x, nb_type from, nb_type to) {
    if (to == NB_BOOL)
        return nb_expr_not(pool, nb_expr_equal(pool, x, NB_ZERO));
    if (!nb_type_is_float(to))
        return nb_expr_select(pool, nb_expr_less(pool, x, NB_ZERO), rounded(pool, from, x, 1),
                              rounded(pool, from, x, -1));
    if (!nb_type_is_float(from))
        x = applied(pool, to, NB_EXPR_TO_REAL, x, NB_ZERO);
    else if ((from == NB_FLOAT64) != (to == NB_FLOAT64))
        x = nb_expr_real(pool, to == NB_FLOAT64 ? NB_EXPR_REAL_TO_DOUBLE : NB_EXPR_DOUBLE_TO_REAL,
                         x, NB_ZERO);
    return stored(pool, to, x);
}

bool nb_real_step(nb_expr_pool *pool, nb_opcode code, nb_type type, nb_expr a, nb_expr b,
                  nb_expr *result) {
    nb_expr x = NB_ZERO;
    switch (code) {
    case NB_FLOOR:
    case NB_CEIL:
        x = nb_real_cast(pool, rounded(pool, type, a, code == NB_CEIL ? 1 : -1), NB_INT64, type);
        break;
    case NB_ROUND: x = applied(pool, type, NB_EXPR_REAL_ROUND, a, NB_ZERO); break;
    case NB_SQRT: x = applied(pool, type, NB_EXPR_REAL_ROOT, a, NB_ZERO); break;
    case NB_ABS: x = nb_expr_max(pool, a, nb_expr_times(pool, a, -1)); break;
    case NB_NEG: x = nb_expr_times(pool, a, -1); break;
    case NB_ADD: x = applied(pool, type, NB_EXPR_REAL_SUM, a, b); break;
    case NB_SUB: x = applied(pool, type, NB_EXPR_REAL_SUM, a, nb_expr_times(pool, b, -1)); break;
    case NB_MUL: x = applied(pool, type, NB_EXPR_REAL_PRODUCT, a, b); break;
    case NB_DIV: x = applied(pool, type, NB_EXPR_REAL_QUOTIENT, a, b); break;
    case NB_MIN: x = nb_expr_min(pool, a, b); break;
    case NB_MAX: x = nb_expr_max(pool, a, b); break;
    default: return false;
    }
    *result = stored(pool, type, x);
    return true;
}
