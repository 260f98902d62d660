/* What the files of the expression simplifier share. */
#ifndef NB_IR_EXPR_EXPR_INTERNAL_H
#define NB_IR_EXPR_EXPR_INTERNAL_H

#include "ir/expr/expr.h"

/* A longer sum or product nests, and is then less canonical but no less right. */
enum { NB_MAX_TERMS = 32 };

/* The expression exactly as given, or the number that its interval leaves. */
nb_expr nb_expr_intern(nb_expr_pool *pool, nb_expr_kind kind, int64_t number, const nb_term *terms,
                       int count);
nb_expr nb_expr_intern_pair(nb_expr_pool *pool, nb_expr_kind kind, nb_expr a, nb_expr b);

/* Any expression, seen as a sum. Terms are in the order of their handles. */
typedef struct nb_sum {
    int64_t constant;
    int count;
    nb_term terms[NB_MAX_TERMS];
} nb_sum;

nb_sum nb_expr_as_sum(const nb_expr_pool *pool, nb_expr e);

/* Any expression, seen as a product. A factor that is a sum has no common divisor. */
typedef struct nb_product {
    int64_t coefficient;
    int count;
    nb_expr factors[NB_MAX_TERMS];
} nb_product;

nb_product nb_expr_as_product(nb_expr_pool *pool, nb_expr e);
nb_expr nb_expr_from_product(nb_expr_pool *pool, const nb_product *product);

/* Splits `e` into its terms with variables and the rest. */
nb_expr nb_expr_fixed_part(nb_expr_pool *pool, nb_expr e);

/* An upper bound for a float32 or float64 product, where that is extent * (size / extent) or less;
 * else INT64_MAX. `known` is as for nb_expr_interval. */
int64_t nb_expr_fitted_bound(const nb_expr_pool *pool, const nb_expr_node *product,
                             const nb_interval *known);

#endif
