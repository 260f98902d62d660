/* Quotients and remainders. These rules are what makes a chain of reshapes and transposes come out
 * as plain strides. */
#include "ir/expr/expr_internal.h"

typedef struct {
    nb_expr quotient, remainder;
} division;

/* The largest product that divides both. */
static nb_product common_part(const nb_product *a, const nb_product *b) {
    nb_product common = {.coefficient = nb_common_divisor(a->coefficient, b->coefficient)};
    for (int i = 0, j = 0; i < a->count && j < b->count;) {
        nb_expr x = a->factors[i], y = b->factors[j];
        if (x == y)
            common.factors[common.count++] = x;
        i += x <= y;
        j += y <= x;
    }
    return common;
}

/* Divides by cancelling factors. */
static bool cancel(nb_expr_pool *pool, nb_expr a, const nb_product *divisor, nb_expr *quotient) {
    nb_product whole = nb_expr_as_product(pool, a), rest = {0};
    if (divisor->coefficient <= 0 || whole.coefficient % divisor->coefficient != 0)
        return false;
    int cancelled = 0;
    for (int i = 0; i < whole.count; i++) {
        if (cancelled < divisor->count && whole.factors[i] == divisor->factors[cancelled])
            cancelled++;
        else
            rest.factors[rest.count++] = whole.factors[i];
    }
    if (cancelled < divisor->count)
        return false;
    rest.coefficient = whole.coefficient / divisor->coefficient;
    *quotient = nb_expr_from_product(pool, &rest);
    return true;
}

/* a = quotient * b + remainder, where the quotient takes the terms that b divides. */
static division split(nb_expr_pool *pool, nb_expr a, nb_expr b) {
    nb_product divisor = nb_expr_as_product(pool, b);
    division parts = {NB_ZERO, NB_ZERO};
    if (cancel(pool, a, &divisor, &parts.quotient))
        return parts;
    nb_expr fixed = nb_expr_fixed_part(pool, a), quotient;
    if (cancel(pool, fixed, &divisor, &parts.quotient))
        a = nb_expr_sub(pool, a, fixed);
    nb_sum sum = nb_expr_as_sum(pool, a);
    for (int i = 0; i < sum.count; i++) {
        nb_expr term = nb_expr_times(pool, sum.terms[i].expr, sum.terms[i].factor);
        if (cancel(pool, term, &divisor, &quotient))
            parts.quotient = nb_expr_add(pool, parts.quotient, quotient);
        else
            parts.remainder = nb_expr_add(pool, parts.remainder, term);
    }
    if (divisor.count == 0) {
        int64_t whole = nb_expr_apply(NB_EXPR_DIVIDE, sum.constant, divisor.coefficient);
        parts.quotient = nb_expr_plus(pool, parts.quotient, whole);
        sum.constant = nb_expr_apply(NB_EXPR_MODULO, sum.constant, divisor.coefficient);
    }
    parts.remainder = nb_expr_plus(pool, parts.remainder, sum.constant);
    return parts;
}

static bool is_below(nb_expr_pool *pool, nb_expr e, nb_expr limit) {
    return nb_expr_never_negative(pool, e) &&
           nb_expr_never_negative(pool, nb_expr_plus(pool, nb_expr_sub(pool, limit, e), -1));
}

static division divide(nb_expr_pool *pool, nb_expr a, nb_expr b);

/* (g * high + low) / (g * n) is high / n, if low lies below g. */
static bool divide_in_two(nb_expr_pool *pool, nb_expr a, nb_expr b, division *result) {
    nb_product divisor = nb_expr_as_product(pool, b);
    nb_sum sum = nb_expr_as_sum(pool, a);
    for (int i = 0; i < sum.count; i++) {
        nb_product term = nb_expr_as_product(pool, sum.terms[i].expr);
        term.coefficient = sum.terms[i].factor;
        nb_product common = common_part(&term, &divisor);
        nb_expr g = nb_expr_from_product(pool, &common), n;
        if (g == NB_ONE || nb_expr_low(pool, g) < 0 || !cancel(pool, b, &common, &n))
            continue;
        division parts = split(pool, a, g);
        if (!is_below(pool, parts.remainder, g))
            continue;
        *result = divide(pool, parts.quotient, n);
        result->remainder =
            nb_expr_add(pool, nb_expr_mul(pool, result->remainder, g), parts.remainder);
        return true;
    }
    return false;
}

/* Divides what split() left over. */
static division divide_rest(nb_expr_pool *pool, nb_expr a, nb_expr b) {
    division result = {NB_ZERO, a};
    if (is_below(pool, a, b) || divide_in_two(pool, a, b, &result))
        return result;
    result = (division){nb_expr_intern_pair(pool, NB_EXPR_DIVIDE, a, b),
                        nb_expr_intern_pair(pool, NB_EXPR_MODULO, a, b)};
    nb_sum sum = nb_expr_as_sum(pool, a);
    const nb_expr_node *inner = nb_expr_at(pool, sum.terms[0].expr);
    if (sum.count != 1 || sum.terms[0].factor != 1 ||
        (inner->kind != NB_EXPR_DIVIDE && inner->kind != NB_EXPR_MODULO))
        return result;
    nb_expr x = inner->terms[0].expr, n = inner->terms[1].expr, times;
    nb_product divisor = nb_expr_as_product(pool, b);
    if (nb_expr_low(pool, n) < 0)
        return result;
    nb_expr both = nb_expr_mul(pool, n, b);
    if (inner->kind == NB_EXPR_DIVIDE &&
        (!nb_expr_is_number(pool, both) ||
         nb_expr_high(pool, n) / 2 < INT32_MAX / nb_larger(nb_expr_high(pool, b), 1))) {
        /* (x / n + c) / b = (x + c * n) / (n * b) */
        x = nb_expr_add(pool, x, nb_expr_times(pool, n, sum.constant));
        result.quotient = divide(pool, x, both).quotient;
    } else if (inner->kind == NB_EXPR_MODULO && !sum.constant &&
               cancel(pool, n, &divisor, &times)) {
        /* x % (times * b) has the remainder of x, and its quotient modulo `times`. */
        result = divide(pool, x, b);
        result.quotient = divide(pool, result.quotient, times).remainder;
    }
    return result;
}

static division divide_anew(nb_expr_pool *pool, nb_expr a, nb_expr b) {
    if (nb_expr_is_number(pool, a) && nb_expr_is_number(pool, b)) {
        int64_t x = nb_expr_low(pool, a), y = nb_expr_low(pool, b);
        return (division){nb_expr_number(pool, nb_expr_apply(NB_EXPR_DIVIDE, x, y)),
                          nb_expr_number(pool, nb_expr_apply(NB_EXPR_MODULO, x, y))};
    }
    division parts = split(pool, nb_expr_recombine(pool, a), b);
    if (parts.remainder == NB_ZERO)
        return parts;
    if (nb_expr_low(pool, b) < 0)
        return (division){nb_expr_intern_pair(pool, NB_EXPR_DIVIDE, a, b),
                          nb_expr_intern_pair(pool, NB_EXPR_MODULO, a, b)};
    division rest = divide_rest(pool, parts.remainder, b);
    return (division){nb_expr_add(pool, parts.quotient, rest.quotient), rest.remainder};
}

typedef struct {
    nb_expr a, b;
    division result;
} known_division;

static bool same_operands(const void *item, const void *key) {
    const known_division *x = item, *y = key;
    return x->a == y->a && x->b == y->b;
}

static division divide(nb_expr_pool *pool, nb_expr a, nb_expr b) {
    if (b == NB_ZERO || a == NB_ZERO || b == NB_ONE || pool->failed)
        return (division){b == NB_ONE ? a : NB_ZERO, NB_ZERO};
    uint64_t hash = nb_hash_mix(nb_hash_mix(0, (uint64_t)a), (uint64_t)b);
    known_division wanted = {a, b, {NB_ZERO, NB_ZERO}};
    known_division *known = nb_table_find(&pool->divisions, hash, same_operands, &wanted);
    if (known)
        return known->result;
    wanted.result = divide_anew(pool, a, b);
    known = pool->failed ? NULL : nb_bump_allocate(&pool->bump, sizeof *known);
    if (known)
        *known = wanted;
    pool->failed = !known || !nb_table_insert(&pool->divisions, hash, known);
    return wanted.result;
}

nb_expr nb_expr_div(nb_expr_pool *pool, nb_expr a, nb_expr b) {
    return divide(pool, a, b).quotient;
}

nb_expr nb_expr_mod(nb_expr_pool *pool, nb_expr a, nb_expr b) {
    return divide(pool, a, b).remainder;
}

nb_expr nb_expr_div_up(nb_expr_pool *pool, nb_expr a, nb_expr b) {
    return nb_expr_div(pool, nb_expr_plus(pool, nb_expr_add(pool, a, b), -1), b);
}

bool nb_expr_is_multiple(nb_expr_pool *pool, nb_expr e, int64_t divisor) {
    return nb_expr_mod(pool, e, nb_expr_number(pool, divisor)) == NB_ZERO;
}

/* `e` with the remainder x % n in one of its terms spelled x - x / n * n; else `e` itself. */
static nb_expr spell_out_remainder(nb_expr_pool *pool, nb_expr e, nb_term term) {
    nb_product product = nb_expr_as_product(pool, term.expr);
    for (int i = 0; i < product.count; i++) {
        const nb_expr_node *node = nb_expr_at(pool, product.factors[i]);
        nb_expr scale;
        if (node->kind != NB_EXPR_MODULO || !node->variables ||
            !cancel(pool, term.expr, &(nb_product){1, 1, {node->id}}, &scale))
            continue;
        nb_expr x = node->terms[0].expr, n = node->terms[1].expr;
        nb_expr spelled = nb_expr_sub(pool, x, nb_expr_mul(pool, nb_expr_div(pool, x, n), n));
        nb_expr change = nb_expr_mul(pool, nb_expr_sub(pool, spelled, node->id), scale);
        return nb_expr_add(pool, e, nb_expr_times(pool, change, term.factor));
    }
    return e;
}

nb_expr nb_expr_recombine(nb_expr_pool *pool, nb_expr e) {
    const nb_expr_node *node = nb_expr_at(pool, e);
    if (node->recombined)
        return node->recombined - 1;
    for (int i = 0; node->kind == NB_EXPR_SUM && node->count > 1 && i < node->count; i++) {
        const nb_expr_node *other =
            nb_expr_at(pool, spell_out_remainder(pool, node->id, node->terms[i]));
        if (other->size < node->size) {
            node = other;
            i = -1;
        }
    }
    if (!pool->failed)
        pool->nodes.items[e]->recombined = node->id + 1;
    return node->id;
}
