/* The simplifier against direct evaluation, on random expressions. */
#include "ir/expr/expr.h"
#include "support/random.h"
#include "support/test.h"

enum { SYMBOLS = 3, VARIABLES = 3, POINTS = 24, TERMS = 60 };

/* An expression, and its value at each point as plain arithmetic gives it. */
typedef struct term {
    nb_expr expr;
    int64_t values[POINTS];
    bool defined[POINTS]; /* it divides by no zero, and its variables have a value to take */
} term;

typedef struct trial {
    uint64_t seed, random;
    nb_expr_pool pool;
    int64_t symbols[POINTS][SYMBOLS], variables[POINTS][NB_MAX_AXES];
    term extents[VARIABLES], terms[TERMS];
    int count;
} trial;

static int choose(trial *t, int low, int high) {
    return random_int(&t->random, low, high);
}

/* The ends of a range are where a wrong bound shows. */
static int64_t sample(trial *t, int64_t low, int64_t high) {
    if (choose(t, 0, 1))
        return choose(t, 0, 1) ? low : high;
    return choose(t, (int)low, (int)high);
}

static term number(trial *t, int64_t value) {
    term made = {.expr = nb_expr_number(&t->pool, value)};
    for (int p = 0; p < POINTS; p++) {
        made.values[p] = value;
        made.defined[p] = true;
    }
    return made;
}

static int64_t floor_quotient(int64_t a, int64_t b) {
    return b ? a / b - (a % b && (a < 0) != (b < 0)) : 0;
}

enum { ADD, SUB, MUL, DIV, MOD, MIN, MAX, LESS, EQUAL, SELECT };

static term combine(trial *t, int operation, const term *a, const term *b) {
    static nb_expr (*const constructors[])(nb_expr_pool *, nb_expr, nb_expr) = {
        nb_expr_add, nb_expr_sub, nb_expr_mul,  nb_expr_div,   nb_expr_mod,
        nb_expr_min, nb_expr_max, nb_expr_less, nb_expr_equal, nb_expr_equal};
    term made = {.expr = constructors[operation](&t->pool, a->expr, b->expr)};
    if (operation == SELECT)
        made.expr = nb_expr_select(&t->pool, made.expr, NB_ONE, b->expr);
    for (int p = 0; p < POINTS; p++) {
        int64_t x = a->values[p], y = b->values[p], quotient = floor_quotient(x, y);
        const int64_t all[] = {x + y,         x - y,         x * y, quotient, x - quotient * y,
                               x < y ? x : y, x > y ? x : y, x < y, x == y,   x == y ? 1 : y};
        made.defined[p] = a->defined[p] && b->defined[p] && llabs(all[operation]) < 1 << 24 &&
                          (y || (operation != DIV && operation != MOD));
        made.values[p] = made.defined[p] ? all[operation] : 0;
    }
    return made;
}

static void add_leaves(trial *t) {
    for (int s = 0; s < SYMBOLS; s++) {
        int low = choose(t, s == SYMBOLS - 1 ? -5 : 0, 3), high = low + choose(t, 0, 9);
        term *symbol = &t->terms[t->count++];
        *symbol = number(t, 0);
        symbol->expr = nb_expr_pool_add_symbol(&t->pool, "s", low, high);
        for (int p = 0; p < POINTS; p++)
            symbol->values[p] = t->symbols[p][s] = sample(t, low, high);
    }
    for (int v = 0; v < VARIABLES; v++) {
        term *extent = &t->extents[v], *variable = &t->terms[t->count++];
        *extent = number(t, choose(t, 1, 12));
        if (choose(t, 0, 1))
            *extent = combine(t, choose(t, 0, 2) ? MUL : ADD, extent, &t->terms[choose(t, 0, 1)]);
        variable->expr = nb_expr_variable(&t->pool, v, extent->expr);
        for (int p = 0; p < POINTS; p++) {
            variable->defined[p] = extent->values[p] > 0;
            variable->values[p] = t->variables[p][v] = sample(t, 0, extent->values[p] - 1);
        }
    }
}

/* Mostly what addresses are made of: sums of multiples, divided by extents and their factors. */
static term grow(trial *t) {
    term a = t->terms[choose(t, 0, t->count - 1)], b = t->terms[choose(t, 0, t->count - 1)];
    term factor = number(t, choose(t, 0, 7) ? choose(t, 1, 6) : choose(t, -6, 12));
    if (choose(t, 0, 2) == 0)
        factor = choose(t, 0, 1) ? t->extents[choose(t, 0, 2)] : t->terms[choose(t, 0, 2)];
    switch (choose(t, 0, 6)) {
    case 0: return combine(t, choose(t, ADD, SELECT), &a, &b);
    case 1: return combine(t, choose(t, ADD, SELECT), &a, &factor);
    case 2:
    case 3: return combine(t, choose(t, DIV, MOD), &a, &factor);
    case 4: b = combine(t, MOD, &a, &factor); a = combine(t, DIV, &a, &factor);
    /* fall through */
    default: a = combine(t, MUL, &a, &factor); return combine(t, ADD, &a, &b);
    }
}

static void check(const trial *t, bool holds, const char *claim, nb_expr e, int point) {
    const int64_t *s = t->symbols[point], *v = t->variables[point];
    if (!holds)
        fail_msg("seed %d: wrong %s for %s at symbols %s, variables %s", (int)t->seed, claim,
                 nb_expr_label(&t->pool, e).text, nb_dims_label(NB_DIMS(s[0], s[1], s[2])).text,
                 nb_dims_label(NB_DIMS(v[0], v[1], v[2])).text);
}

/* Variable 0 runs backwards. */
static nb_expr mirrored(trial *t, nb_expr e) {
    nb_expr last = nb_expr_plus(&t->pool, t->extents[0].expr, -1);
    nb_expr replacements[NB_MAX_AXES] = {nb_expr_sub(&t->pool, last, t->terms[SYMBOLS].expr)};
    return nb_expr_substitute(&t->pool, e, 1, replacements);
}

static void check_term(trial *t, const term *x, const term *other) {
    nb_expr_pool *pool = &t->pool;
    nb_expr e = x->expr, recombined = nb_expr_recombine(pool, e), mirror = mirrored(t, e);
    bool natural = nb_expr_never_negative(pool, e), even = nb_expr_is_multiple(pool, e, 2);
    bool same = nb_expr_same(pool, e, other->expr);
    for (int p = 0; p < POINTS; p++) {
        if (!x->defined[p])
            continue;
        nb_sizes sizes = {.pool = pool, .symbols = t->symbols[p]};
        int64_t value = x->values[p], *at = t->variables[p];
        int64_t reflected[NB_MAX_AXES] = {t->extents[0].values[p] - 1 - at[0], at[1], at[2]};
        check(t, nb_evaluate_at(&sizes, e, at) == value, "value", e, p);
        check(t, nb_evaluate_at(&sizes, recombined, at) == value, "recombination", e, p);
        check(t, nb_evaluate_at(&sizes, mirror, reflected) == value, "substitution", e, p);
        check(t, value >= nb_expr_low(pool, e) && value <= nb_expr_high(pool, e), "interval", e, p);
        check(t, !natural || value >= 0, "sign", e, p);
        check(t, !even || value % 2 == 0, "divisor", e, p);
        check(t, !same || !other->defined[p] || value == other->values[p], "equality", e, p);
    }
}

static void simplifying_keeps_every_value(void **state) {
    (void)state;
    static trial t;
    seeds range = random_seeds(4000);
    for (uint64_t seed = range.first; seed < range.end; seed++) {
        t = (trial){.seed = seed, .random = seed};
        assert_ok(nb_expr_pool_init(&t.pool));
        for (add_leaves(&t); t.count < TERMS; t.count++) {
            t.terms[t.count] = grow(&t);
            check_term(&t, &t.terms[t.count], &t.terms[choose(&t, 0, t.count - 1)]);
        }
        assert_false(t.pool.failed);
        nb_expr_pool_release(&t.pool);
    }
}

static void a_reshape_and_its_inverse_cancel(void **state) {
    (void)state;
    nb_expr_pool storage, *pool = &storage;
    assert_ok(nb_expr_pool_init(pool));
    nb_expr batch = nb_expr_pool_add_symbol(pool, "batch", 1, 32);
    nb_expr length = nb_expr_pool_add_symbol(pool, "length", 1, 512);
    nb_expr item = nb_expr_variable(pool, 0, batch), token = nb_expr_variable(pool, 1, length);
    nb_expr row = nb_expr_add(pool, nb_expr_mul(pool, item, length), token);
    assert_int_equal(nb_expr_div(pool, row, length), item);
    assert_int_equal(nb_expr_mod(pool, row, length), token);

    nb_expr rows = nb_expr_mul(pool, batch, length), flat = nb_expr_variable(pool, 0, rows);
    nb_expr whole = nb_expr_mul(pool, nb_expr_div(pool, flat, length), length);
    nb_expr address = nb_expr_add(pool, whole, nb_expr_mod(pool, flat, length));
    assert_int_equal(nb_expr_recombine(pool, address), flat);
    assert_int_equal(nb_expr_div(pool, nb_expr_times(pool, rows, 768), batch),
                     nb_expr_times(pool, length, 768));
    assert_int_equal(nb_expr_high(pool, nb_expr_sub(pool, nb_expr_number(pool, 512), length)), 511);
    nb_expr_pool_release(pool);
}

/* Every real lies in its interval, and a fitted extent's interval ends near the size. */
static void reals_lie_in_their_intervals(void **state) {
    (void)state;
    nb_expr_pool own;
    assert_ok(nb_expr_pool_init(&own));
    nb_expr sides[2], size = nb_expr_real_number(&own, 41);
    for (int i = 0; i < 2; i++)
        sides[i] = nb_expr_real(&own, NB_EXPR_TO_REAL,
                                nb_expr_pool_add_symbol(&own, "side", 0, 4099), NB_ZERO);
    nb_expr scale =
        nb_expr_real(&own, NB_EXPR_REAL_QUOTIENT, size, nb_expr_max(&own, sides[0], sides[1]));
    nb_expr fitted = nb_expr_real(&own, NB_EXPR_REAL_PRODUCT, sides[0], scale);
    assert_int_equal(nb_expr_high(&own, nb_expr_real(&own, NB_EXPR_REAL_FLOOR, fitted, NB_ZERO)),
                     41);
    nb_expr_real(&own, NB_EXPR_REAL_PRODUCT, sides[1],
                 nb_expr_real(&own, NB_EXPR_REAL_QUOTIENT, size, sides[0]));
    nb_expr signed_real =
        nb_expr_real(&own, NB_EXPR_REAL_SUM, sides[0], nb_expr_real_number(&own, -7.5F));
    for (nb_expr_kind kind = NB_EXPR_REAL_ROOT; kind <= NB_EXPR_REAL_BFLOAT; kind++) {
        nb_expr_real(&own, kind, signed_real, NB_ZERO);
        nb_expr_real(&own, kind, scale, NB_ZERO);
    }
    nb_expr wide = nb_expr_real(&own, NB_EXPR_REAL_TO_DOUBLE, sides[0], NB_ZERO);
    nb_expr signed_wide =
        nb_expr_real(&own, NB_EXPR_DOUBLE_SUM, wide, nb_expr_double_number(&own, -7));
    for (nb_expr_kind kind = NB_EXPR_DOUBLE_SUM; kind < NB_EXPR_KIND_COUNT; kind++)
        nb_expr_real(&own, kind, wide, signed_wide);
    wide = nb_expr_real(&own, NB_EXPR_TO_DOUBLE, nb_expr_symbol(&own, 1), NB_ZERO);
    scale = nb_expr_real(&own, NB_EXPR_DOUBLE_QUOTIENT, nb_expr_double_number(&own, 41), wide);
    fitted = nb_expr_real(&own, NB_EXPR_DOUBLE_PRODUCT, wide, scale);
    assert_int_equal(nb_expr_high(&own, nb_expr_real(&own, NB_EXPR_DOUBLE_FLOOR, fitted, NB_ZERO)),
                     41);
    for (int64_t side = 0; side <= 4099; side++) {
        nb_sizes at;
        assert_ok(nb_sizes_init(&at, &own, (int64_t[]){side, side * 37 % 4100}));
        for (nb_expr e = 0; (size_t)e < own.nodes.count; e++)
            assert_true(at.values[e] >= nb_expr_low(&own, e) &&
                        at.values[e] <= nb_expr_high(&own, e));
        nb_sizes_release(&at);
    }
    nb_expr_pool_release(&own);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(simplifying_keeps_every_value),
                                       cmocka_unit_test(a_reshape_and_its_inverse_cancel),
                                       cmocka_unit_test(reals_lie_in_their_intervals)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
