/* Bounds on products of floats. An interval alone takes the two extents in extent * (size / extent)
 * as unrelated, and memory would be planned for the largest times the size over the least. */
#include "ir/expr/expr_internal.h"

/* Two roundings move a float by fewer steps than this. */
enum { MOST_DRIFT = 4, MOST_DEPTH = 8 };

typedef struct {
    const nb_expr_pool *pool;
    nb_expr_kind from_integer, quotient;
    int64_t least_size; /* 2^-32, whose quotient by any int64 still has all its digits */
} floats;

static bool is_at_least(const floats *f, nb_expr a, nb_expr b, int depth) {
    const nb_expr_node *x = nb_expr_at(f->pool, a), *y = nb_expr_at(f->pool, b);
    if (a == b || depth == MOST_DEPTH)
        return a == b;
    if (x->kind == f->from_integer && y->kind == f->from_integer)
        return is_at_least(f, x->terms[0].expr, y->terms[0].expr, depth + 1);
    return x->kind == NB_EXPR_MAX && (is_at_least(f, x->terms[0].expr, b, depth + 1) ||
                                      is_at_least(f, x->terms[1].expr, b, depth + 1));
}

/* Finds a size such that `scale` is at most size / extent. */
static bool find_size(const floats *f, nb_expr extent, nb_expr scale, int depth, nb_expr *size) {
    const nb_expr_node *node = nb_expr_at(f->pool, scale);
    if (node->kind == NB_EXPR_MIN && depth < MOST_DEPTH)
        return find_size(f, extent, node->terms[0].expr, depth + 1, size) ||
               find_size(f, extent, node->terms[1].expr, depth + 1, size);
    if (node->kind != f->quotient)
        return false;
    *size = node->terms[0].expr;
    return nb_expr_low(f->pool, *size) >= 0 && is_at_least(f, node->terms[1].expr, extent, 0);
}

static bool is_extent(const floats *f, nb_expr e) {
    return nb_expr_at(f->pool, e)->kind == f->from_integer && nb_expr_low(f->pool, e) >= 0;
}

int64_t nb_expr_fitted_bound(const nb_expr_pool *pool, const nb_expr_node *product,
                             const nb_interval *known) {
    floats f = {pool, NB_EXPR_TO_REAL, NB_EXPR_REAL_QUOTIENT, (127 - 32) << 23};
    if (product->kind == NB_EXPR_DOUBLE_PRODUCT)
        f = (floats){pool, NB_EXPR_TO_DOUBLE, NB_EXPR_DOUBLE_QUOTIENT, (int64_t)(1023 - 32) << 52};
    nb_expr a = product->terms[0].expr, b = product->terms[1].expr, size = NB_ZERO;
    if (!(is_extent(&f, a) && find_size(&f, a, b, 0, &size)) &&
        !(is_extent(&f, b) && find_size(&f, b, a, 0, &size)))
        return INT64_MAX;
    int64_t most = known ? known[size].high : nb_expr_high(pool, size);
    return nb_smaller(nb_larger(most, f.least_size), INT64_MAX - MOST_DRIFT) + MOST_DRIFT;
}
