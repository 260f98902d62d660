/* Bounds on float32 products. An interval alone takes the two extents in extent * (size / extent)
 * as unrelated, and memory would be planned for the largest times the size over the least. */
#include "ir/expr/expr_internal.h"

/* Two roundings move a float32 by fewer steps than this. */
enum { MOST_DRIFT = 4, MOST_DEPTH = 8 };

/* 2^-32, whose quotient by any int64 still has all its digits. */
enum { LEAST_NORMAL_SIZE = (127 - 32) << 23 };

static bool is_at_least(const nb_expr_pool *pool, nb_expr a, nb_expr b, int depth) {
    const nb_expr_node *x = nb_expr_at(pool, a), *y = nb_expr_at(pool, b);
    if (a == b || depth == MOST_DEPTH)
        return a == b;
    if (x->kind == NB_EXPR_TO_REAL && y->kind == NB_EXPR_TO_REAL)
        return is_at_least(pool, x->terms[0].expr, y->terms[0].expr, depth + 1);
    return x->kind == NB_EXPR_MAX && (is_at_least(pool, x->terms[0].expr, b, depth + 1) ||
                                      is_at_least(pool, x->terms[1].expr, b, depth + 1));
}

/* Finds a size such that `scale` is at most size / extent. */
static bool find_size(const nb_expr_pool *pool, nb_expr extent, nb_expr scale, int depth,
                      nb_expr *size) {
    const nb_expr_node *node = nb_expr_at(pool, scale);
    if (node->kind == NB_EXPR_MIN && depth < MOST_DEPTH)
        return find_size(pool, extent, node->terms[0].expr, depth + 1, size) ||
               find_size(pool, extent, node->terms[1].expr, depth + 1, size);
    if (node->kind != NB_EXPR_REAL_QUOTIENT)
        return false;
    *size = node->terms[0].expr;
    return nb_expr_low(pool, *size) >= 0 && is_at_least(pool, node->terms[1].expr, extent, 0);
}

static bool is_extent(const nb_expr_pool *pool, nb_expr e) {
    return nb_expr_at(pool, e)->kind == NB_EXPR_TO_REAL && nb_expr_low(pool, e) >= 0;
}

int64_t nb_expr_fitted_bound(const nb_expr_pool *pool, nb_expr a, nb_expr b,
                             const nb_interval *known) {
    nb_expr size = NB_ZERO;
    if (!(is_extent(pool, a) && find_size(pool, a, b, 0, &size)) &&
        !(is_extent(pool, b) && find_size(pool, b, a, 0, &size)))
        return INT64_MAX;
    int64_t most = known ? known[size].high : nb_expr_high(pool, size);
    return nb_smaller(nb_larger(most, LEAST_NORMAL_SIZE), INT64_MAX - MOST_DRIFT) + MOST_DRIFT;
}
