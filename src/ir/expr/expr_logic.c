/* Comparisons, proofs and substitution. */
#include "ir/expr/expr_internal.h"

/* A proof multiplies out no more sums and products than this, and none that lie deeper. */
enum { MAX_EXPANSIONS = 256, MAX_EXPANSION_DEPTH = 12 };

static nb_expr expand_some(nb_expr_pool *pool, nb_expr e, int depth, int *budget) {
    const nb_expr_node *node = nb_expr_at(pool, e);
    if ((node->kind != NB_EXPR_SUM && node->kind != NB_EXPR_PRODUCT) ||
        depth > MAX_EXPANSION_DEPTH || --*budget < 0)
        return e;
    nb_expr total = node->kind == NB_EXPR_SUM ? nb_expr_number(pool, node->number) : NB_ONE;
    for (int i = 0; i < node->count; i++) {
        nb_expr part = expand_some(pool, node->terms[i].expr, depth + 1, budget);
        if (node->kind == NB_EXPR_SUM) {
            total = nb_expr_add(pool, total, nb_expr_times(pool, part, node->terms[i].factor));
            continue;
        }
        nb_sum x = nb_expr_as_sum(pool, total), y = nb_expr_as_sum(pool, part);
        if ((x.count + 1) * (y.count + 1) > NB_MAX_TERMS)
            return e;
        total = nb_expr_times(pool, part, x.constant);
        for (int j = 0; j < x.count; j++) {
            nb_expr left = nb_expr_times(pool, x.terms[j].expr, x.terms[j].factor);
            total = nb_expr_add(pool, total, nb_expr_times(pool, left, y.constant));
            for (int k = 0; k < y.count; k++) {
                nb_expr right = nb_expr_times(pool, y.terms[k].expr, y.terms[k].factor);
                total = nb_expr_add(pool, total, nb_expr_mul(pool, left, right));
            }
        }
    }
    return total;
}

/* Multiplies out products of sums. */
static nb_expr expand(nb_expr_pool *pool, nb_expr e) {
    return expand_some(pool, e, 0, &(int){MAX_EXPANSIONS});
}

static bool bound(nb_expr_pool *pool, nb_expr e, bool upper, nb_expr *result);

static bool bound_terms(nb_expr_pool *pool, const nb_expr_node *node, bool upper, nb_expr *result) {
    bool is_sum = node->kind == NB_EXPR_SUM;
    *result = is_sum ? nb_expr_number(pool, node->number) : NB_ONE;
    for (int i = 0; i < node->count; i++) {
        nb_term term = node->terms[i];
        nb_expr part;
        if ((!is_sum && nb_expr_low(pool, term.expr) < 0) ||
            !bound(pool, term.expr, upper == (term.factor > 0), &part))
            return false;
        *result = is_sum ? nb_expr_add(pool, *result, nb_expr_times(pool, part, term.factor))
                         : nb_expr_mul(pool, *result, part);
    }
    return true;
}

/* A bound on `e` that has no variables. */
static bool bound(nb_expr_pool *pool, nb_expr e, bool upper, nb_expr *result) {
    const nb_expr_node *node = nb_expr_at(pool, e);
    *result = e;
    if (!node->variables)
        return true;
    if (node->kind == NB_EXPR_SUM || node->kind == NB_EXPR_PRODUCT)
        return bound_terms(pool, node, upper, result);
    nb_expr last = node->terms[node->count - 1].expr, top;
    bool plain = upper && !nb_expr_variables(pool, last) &&
                 (node->kind == NB_EXPR_VARIABLE || nb_expr_low(pool, last) >= 0);
    if (plain && (node->kind == NB_EXPR_VARIABLE || node->kind == NB_EXPR_MODULO)) {
        *result = nb_expr_plus(pool, last, -1);
    } else if (plain && node->kind == NB_EXPR_DIVIDE &&
               bound(pool, node->terms[0].expr, true, &top)) {
        nb_expr end = nb_expr_plus(pool, top, 1);
        *result = nb_expr_mod(pool, end, last) == NB_ZERO
                      ? nb_expr_plus(pool, nb_expr_div(pool, end, last), -1)
                      : nb_expr_div(pool, top, last);
    } else {
        int64_t limit = upper ? node->high : node->low;
        *result = nb_expr_number(pool, limit);
        return limit > INT32_MIN && limit < INT32_MAX;
    }
    return true;
}

bool nb_expr_never_negative(nb_expr_pool *pool, nb_expr e) {
    const nb_expr_node *node = nb_expr_at(pool, e);
    nb_expr least;
    if (node->low >= 0 || node->high < 0 || !node->symbolic)
        return node->low >= 0;
    return bound(pool, e, false, &least) && nb_expr_low(pool, expand(pool, least)) >= 0;
}

/* Differences with numbers this large, which stand for "to the end" in a slice, could wrap. */
static bool is_huge(const nb_expr_pool *pool, nb_expr e) {
    const nb_expr_node *node = nb_expr_at(pool, e);
    return (node->kind == NB_EXPR_NUMBER || node->kind == NB_EXPR_SUM) &&
           (node->number > INT64_MAX / 4 || node->number < INT64_MIN / 4);
}

/* Whether a + margin <= b is proved, for a margin of 0 or 1. */
static bool precedes(nb_expr_pool *pool, nb_expr a, int margin, nb_expr b) {
    int64_t most = nb_expr_high(pool, a), least = nb_expr_low(pool, b);
    if (most < least || (most == least && !margin))
        return true;
    return !is_huge(pool, a) && !is_huge(pool, b) &&
           nb_expr_never_negative(pool, nb_expr_plus(pool, nb_expr_sub(pool, b, a), -margin));
}

bool nb_expr_same(nb_expr_pool *pool, nb_expr a, nb_expr b) {
    return a == b || expand(pool, nb_expr_sub(pool, a, b)) == NB_ZERO;
}

static bool has_operand(const nb_expr_pool *pool, nb_expr e, nb_expr_kind kind, nb_expr operand) {
    const nb_expr_node *node = nb_expr_at(pool, e);
    return node->kind == kind && (node->terms[0].expr == operand || node->terms[1].expr == operand);
}

static nb_expr extreme(nb_expr_pool *pool, nb_expr_kind kind, nb_expr a, nb_expr b) {
    if (a == b || has_operand(pool, a, kind, b))
        return a;
    if (has_operand(pool, b, kind, a))
        return b;
    if (precedes(pool, a, 0, b))
        return kind == NB_EXPR_MIN ? a : b;
    if (precedes(pool, b, 0, a))
        return kind == NB_EXPR_MIN ? b : a;
    return nb_expr_intern_pair(pool, kind, a < b ? a : b, a < b ? b : a);
}

nb_expr nb_expr_min(nb_expr_pool *pool, nb_expr a, nb_expr b) {
    return extreme(pool, NB_EXPR_MIN, a, b);
}

nb_expr nb_expr_max(nb_expr_pool *pool, nb_expr a, nb_expr b) {
    return extreme(pool, NB_EXPR_MAX, a, b);
}

nb_expr nb_expr_less(nb_expr_pool *pool, nb_expr a, nb_expr b) {
    if (a == b || precedes(pool, b, 0, a))
        return NB_ZERO;
    return precedes(pool, a, 1, b) ? NB_ONE : nb_expr_intern_pair(pool, NB_EXPR_LESS, a, b);
}

nb_expr nb_expr_not(nb_expr_pool *pool, nb_expr condition) {
    return nb_expr_sub(pool, NB_ONE, condition);
}

nb_expr nb_expr_less_equal(nb_expr_pool *pool, nb_expr a, nb_expr b) {
    return nb_expr_not(pool, nb_expr_less(pool, b, a));
}

nb_expr nb_expr_within(nb_expr_pool *pool, nb_expr index, nb_expr extent) {
    return nb_expr_min(pool, nb_expr_less(pool, nb_expr_number(pool, -1), index),
                       nb_expr_less(pool, index, extent));
}

nb_expr nb_expr_equal(nb_expr_pool *pool, nb_expr a, nb_expr b) {
    if (nb_expr_same(pool, a, b))
        return NB_ONE;
    if (precedes(pool, a, 1, b) || precedes(pool, b, 1, a))
        return NB_ZERO;
    return nb_expr_intern_pair(pool, NB_EXPR_EQUAL, a < b ? a : b, a < b ? b : a);
}

nb_expr nb_expr_select(nb_expr_pool *pool, nb_expr condition, nb_expr yes, nb_expr no) {
    if (nb_expr_is_number(pool, condition) || yes == no)
        return condition == NB_ZERO ? no : yes;
    if (has_operand(pool, condition, NB_EXPR_EQUAL, yes) &&
        has_operand(pool, condition, NB_EXPR_EQUAL, no))
        return no;
    return nb_expr_intern(pool, NB_EXPR_SELECT, 0, (nb_term[]){{1, condition}, {1, yes}, {1, no}},
                          3);
}

nb_expr nb_expr_make(nb_expr_pool *pool, nb_expr_kind kind, int64_t number, const nb_term *terms,
                     int count) {
    nb_expr total = NB_ONE;
    switch (kind) {
    case NB_EXPR_NUMBER: return nb_expr_number(pool, number);
    case NB_EXPR_SYMBOL: return nb_expr_symbol(pool, (size_t)number);
    case NB_EXPR_VARIABLE: return nb_expr_variable(pool, (int)number, terms[0].expr);
    case NB_EXPR_SUM:
        total = nb_expr_number(pool, number);
        for (int i = 0; i < count; i++)
            total = nb_expr_add(pool, total, nb_expr_times(pool, terms[i].expr, terms[i].factor));
        return total;
    case NB_EXPR_PRODUCT:
        for (int i = 0; i < count; i++)
            total = nb_expr_mul(pool, total, terms[i].expr);
        return total;
    case NB_EXPR_DIVIDE: return nb_expr_div(pool, terms[0].expr, terms[1].expr);
    case NB_EXPR_MODULO: return nb_expr_mod(pool, terms[0].expr, terms[1].expr);
    case NB_EXPR_SCALE: /* any other form is only found in a damaged file */
        return nb_expr_variables(pool, terms[0].expr) || !nb_expr_is_number(pool, terms[1].expr)
                   ? NB_ZERO
                   : nb_expr_intern_pair(pool, kind, terms[0].expr, terms[1].expr);
    case NB_EXPR_LESS: return nb_expr_less(pool, terms[0].expr, terms[1].expr);
    case NB_EXPR_EQUAL: return nb_expr_equal(pool, terms[0].expr, terms[1].expr);
    case NB_EXPR_SELECT: return nb_expr_select(pool, terms[0].expr, terms[1].expr, terms[2].expr);
    case NB_EXPR_MIN:
    case NB_EXPR_MAX: return extreme(pool, kind, terms[0].expr, terms[1].expr);
    default: return nb_expr_real(pool, kind, terms[0].expr, terms[1].expr);
    }
}

nb_expr nb_expr_substitute(nb_expr_pool *pool, nb_expr e, uint32_t axes,
                           const nb_expr *replacements) {
    const nb_expr_node *node = nb_expr_at(pool, e);
    if (!(node->variables & axes))
        return e;
    if (node->kind == NB_EXPR_VARIABLE)
        return replacements[node->number];
    nb_term terms[NB_MAX_TERMS] = {{0}};
    for (int i = 0; i < node->count; i++) {
        terms[i] = (nb_term){node->terms[i].factor,
                             nb_expr_substitute(pool, node->terms[i].expr, axes, replacements)};
        if (node->kind == NB_EXPR_SELECT && i == 0 && nb_expr_is_number(pool, terms[0].expr))
            return nb_expr_substitute(pool, node->terms[terms[0].expr == NB_ZERO ? 2 : 1].expr,
                                      axes, replacements);
    }
    return nb_expr_make(pool, node->kind, node->number, terms, node->count);
}

bool nb_expr_stride(nb_expr_pool *pool, nb_expr e, int axis, nb_expr extent, nb_expr *stride) {
    nb_expr at[NB_MAX_AXES] = {NB_ZERO};
    nb_expr start = nb_expr_substitute(pool, e, 1U << axis, at);
    at[axis] = NB_ONE;
    *stride = nb_expr_sub(pool, nb_expr_substitute(pool, e, 1U << axis, at), start);
    nb_expr steps = nb_expr_mul(pool, *stride, nb_expr_variable(pool, axis, extent));
    return nb_expr_same(pool, e, nb_expr_add(pool, start, steps));
}
