/* Sums and products in canonical form.
 *
 * A product distributes over a sum with variables, so an address is a sum of variables times
 * strides. It does not distribute over a sum without them, so an extent such as past + new stays
 * one factor, which a division can cancel. */
#include "ir/expr/expr_internal.h"

static int64_t wrapping_sum(int64_t a, int64_t b) {
    return nb_expr_apply(NB_EXPR_SUM, a, b);
}

static int64_t wrapping_product(int64_t a, int64_t b) {
    return nb_expr_apply(NB_EXPR_PRODUCT, a, b);
}

int64_t nb_common_divisor(int64_t a, int64_t b) {
    if (a == INT64_MIN || b == INT64_MIN)
        return 1;
    while (b) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a < 0 ? -a : a;
}

/* Only the terms that count, and the first, are set: zeroing all took a third of a build's time. */
nb_sum nb_expr_as_sum(const nb_expr_pool *pool, nb_expr e) {
    const nb_expr_node *node = nb_expr_at(pool, e);
    bool is_sum = node->kind == NB_EXPR_NUMBER || node->kind == NB_EXPR_SUM;
    nb_sum sum;
    sum.constant = is_sum ? node->number : 0;
    sum.count = is_sum ? node->count : 1;
    sum.terms[0] = is_sum ? (nb_term){0} : (nb_term){1, e};
    for (int i = 0; is_sum && i < node->count; i++)
        sum.terms[i] = node->terms[i];
    return sum;
}

static nb_expr from_sum(nb_expr_pool *pool, const nb_sum *sum) {
    if (sum->count == 0)
        return nb_expr_number(pool, sum->constant);
    if (sum->count == 1 && sum->constant == 0 && sum->terms[0].factor == 1)
        return sum->terms[0].expr;
    return nb_expr_intern(pool, NB_EXPR_SUM, sum->constant, sum->terms, sum->count);
}

nb_expr nb_expr_add(nb_expr_pool *pool, nb_expr a, nb_expr b) {
    if (a == NB_ZERO || b == NB_ZERO)
        return a == NB_ZERO ? b : a;
    nb_sum x = nb_expr_as_sum(pool, a), y = nb_expr_as_sum(pool, b);
    nb_sum sum;
    sum.constant = wrapping_sum(x.constant, y.constant);
    sum.count = 0;
    for (int i = 0, j = 0; i < x.count || j < y.count;) {
        bool from_x = j == y.count || (i < x.count && x.terms[i].expr <= y.terms[j].expr);
        nb_term term = from_x ? x.terms[i++] : y.terms[j++];
        if (from_x && j < y.count && y.terms[j].expr == term.expr)
            term.factor = wrapping_sum(term.factor, y.terms[j++].factor);
        if (term.factor && sum.count == NB_MAX_TERMS)
            return nb_expr_intern_pair(pool, NB_EXPR_SUM, a < b ? a : b, a < b ? b : a);
        if (term.factor)
            sum.terms[sum.count++] = term;
    }
    return from_sum(pool, &sum);
}

nb_expr nb_expr_times(nb_expr_pool *pool, nb_expr a, int64_t number) {
    if (number == 0 || number == 1)
        return number ? a : NB_ZERO;
    nb_sum sum = nb_expr_as_sum(pool, a);
    sum.constant = wrapping_product(sum.constant, number);
    for (int i = 0; i < sum.count; i++)
        sum.terms[i].factor = wrapping_product(sum.terms[i].factor, number);
    return from_sum(pool, &sum);
}

nb_expr nb_expr_plus(nb_expr_pool *pool, nb_expr a, int64_t number) {
    return nb_expr_add(pool, a, nb_expr_number(pool, number));
}

nb_expr nb_expr_sub(nb_expr_pool *pool, nb_expr a, nb_expr b) {
    return nb_expr_add(pool, a, nb_expr_times(pool, b, -1));
}

nb_expr nb_expr_fixed_part(nb_expr_pool *pool, nb_expr e) {
    nb_sum sum = nb_expr_as_sum(pool, e), fixed = {.constant = sum.constant};
    for (int i = 0; i < sum.count; i++)
        if (!nb_expr_variables(pool, sum.terms[i].expr))
            fixed.terms[fixed.count++] = sum.terms[i];
    return from_sum(pool, &fixed);
}

nb_product nb_expr_as_product(nb_expr_pool *pool, nb_expr e) {
    nb_sum sum = nb_expr_as_sum(pool, e);
    if (sum.count == 0)
        return (nb_product){.coefficient = sum.constant};
    nb_product product = {.coefficient = sum.terms[0].factor};
    nb_expr rest = sum.terms[0].expr;
    if (sum.count > 1 || sum.constant) {
        int64_t divisor = sum.constant;
        for (int i = 0; i < sum.count; i++)
            divisor = nb_common_divisor(divisor, sum.terms[i].factor);
        product.coefficient = divisor = nb_larger(divisor, 1);
        sum.constant /= divisor;
        for (int i = 0; i < sum.count; i++)
            sum.terms[i].factor /= divisor;
        rest = from_sum(pool, &sum);
    }
    const nb_expr_node *node = nb_expr_at(pool, rest);
    if (node->kind != NB_EXPR_PRODUCT)
        product.factors[product.count++] = rest;
    else
        for (; product.count < node->count; product.count++)
            product.factors[product.count] = node->terms[product.count].expr;
    return product;
}

nb_expr nb_expr_from_product(nb_expr_pool *pool, const nb_product *product) {
    nb_term terms[NB_MAX_TERMS] = {{1, NB_ONE}};
    for (int i = 0; i < product->count; i++)
        terms[i] = (nb_term){1, product->factors[i]};
    nb_expr e = product->count <= 1
                    ? terms[0].expr
                    : nb_expr_intern(pool, NB_EXPR_PRODUCT, 0, terms, product->count);
    return nb_expr_times(pool, e, product->coefficient);
}

static bool distributes(const nb_expr_pool *pool, nb_expr e) {
    const nb_expr_node *node = nb_expr_at(pool, e);
    return node->kind == NB_EXPR_SUM && node->variables;
}

static nb_expr distribute(nb_expr_pool *pool, nb_expr e, nb_expr multiplier) {
    nb_sum sum = nb_expr_as_sum(pool, e);
    nb_expr total = nb_expr_mul(pool, nb_expr_fixed_part(pool, e), multiplier);
    for (int i = 0; i < sum.count; i++)
        if (nb_expr_variables(pool, sum.terms[i].expr)) {
            nb_expr part = nb_expr_mul(pool, sum.terms[i].expr, multiplier);
            total = nb_expr_add(pool, total, nb_expr_times(pool, part, sum.terms[i].factor));
        }
    return total;
}

/* Whether `step` says that the extent of `variable` is not 1, as a broadcast's does. Where it is 1,
 * the variable is 0 anyway. */
static bool is_idle_step(const nb_expr_pool *pool, nb_expr variable, nb_expr step) {
    const nb_expr_node *own = nb_expr_at(pool, variable), *node = nb_expr_at(pool, step);
    if (own->kind != NB_EXPR_VARIABLE || own->number >= NB_MAX_AXES || node->kind != NB_EXPR_SUM ||
        node->number != 1 || node->count != 1 || node->terms[0].factor != -1)
        return false;
    node = nb_expr_at(pool, node->terms[0].expr);
    return node->kind == NB_EXPR_EQUAL && node->terms[0].expr == NB_ONE &&
           node->terms[1].expr == own->terms[0].expr;
}

nb_expr nb_expr_mul(nb_expr_pool *pool, nb_expr a, nb_expr b) {
    if (nb_expr_is_number(pool, a))
        return nb_expr_times(pool, b, nb_expr_low(pool, a));
    if (nb_expr_is_number(pool, b))
        return nb_expr_times(pool, a, nb_expr_low(pool, b));
    if (is_idle_step(pool, a, b) || is_idle_step(pool, b, a))
        return nb_expr_variables(pool, a) ? a : b;
    if (distributes(pool, a))
        return distribute(pool, a, b);
    if (distributes(pool, b))
        return distribute(pool, b, a);
    nb_product x = nb_expr_as_product(pool, a), y = nb_expr_as_product(pool, b);
    if (x.count + y.count > NB_MAX_TERMS)
        return nb_expr_intern_pair(pool, NB_EXPR_PRODUCT, a < b ? a : b, a < b ? b : a);
    nb_product product = {.coefficient = wrapping_product(x.coefficient, y.coefficient)};
    for (int i = 0, j = 0; i < x.count || j < y.count;) {
        bool from_x = j == y.count || (i < x.count && x.factors[i] <= y.factors[j]);
        product.factors[product.count++] = from_x ? x.factors[i++] : y.factors[j++];
    }
    return nb_expr_from_product(pool, &product);
}
