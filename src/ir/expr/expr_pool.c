/* Storing expressions, their intervals, and evaluation. */
#include "base/types.h"
#include "ir/expr/expr_internal.h"
#include <math.h>
#include <string.h>

__extension__ typedef __int128 wide;

typedef nb_interval interval;

static const interval unbounded = {INT64_MIN, INT64_MAX};

static int64_t saturate(wide value) {
    return value > INT64_MAX ? INT64_MAX : value < INT64_MIN ? INT64_MIN : (int64_t)value;
}

static interval interval_sum(interval a, interval b) {
    return (interval){
        a.low == INT64_MIN || b.low == INT64_MIN ? INT64_MIN : saturate((wide)a.low + b.low),
        a.high == INT64_MAX || b.high == INT64_MAX ? INT64_MAX : saturate((wide)a.high + b.high)};
}

static int64_t bound_product(int64_t a, int64_t b) {
    bool endless = a == INT64_MAX || a == INT64_MIN || b == INT64_MAX || b == INT64_MIN;
    if (endless && a && b)
        return (a < 0) == (b < 0) ? INT64_MAX : INT64_MIN;
    return saturate((wide)a * b);
}

static int64_t bound_quotient(int64_t a, int64_t b) {
    return a == INT64_MAX || a == INT64_MIN ? a : nb_expr_apply(NB_EXPR_DIVIDE, a, b);
}

static int64_t scaled(int64_t a, int64_t bits) {
    float product = (float)a * nb_float_from_bits((uint32_t)bits);
    return nb_scalar_of(NB_INT64, floorf(product)).integer;
}

static int64_t held(float value) {
    int64_t magnitude = isnan(value) ? 0 : nb_float_bits(fabsf(value));
    return value < 0 ? -magnitude : magnitude;
}

static float real(int64_t a) {
    int64_t most = held(INFINITY), bounded = nb_smaller(nb_larger(a, -most), most);
    return a < 0 ? -nb_float_from_bits((uint32_t)-bounded) : nb_float_from_bits((uint32_t)bounded);
}

static int64_t held_double(double value) {
    double size = isnan(value) ? 0 : fabs(value);
    int64_t magnitude;
    memcpy(&magnitude, &size, sizeof size);
    return value < 0 ? -magnitude : magnitude;
}

static double as_double(int64_t a) {
    int64_t most = held_double(INFINITY), magnitude = a < -most || a > most ? most : a < 0 ? -a : a;
    double size;
    memcpy(&size, &magnitude, sizeof size);
    return a < 0 ? -size : size;
}

static int64_t apply_real(nb_expr_kind kind, int64_t a, int64_t b) {
    switch (kind) {
    case NB_EXPR_REAL_SUM: return held(real(a) + real(b));
    case NB_EXPR_REAL_PRODUCT: return held(real(a) * real(b));
    case NB_EXPR_REAL_QUOTIENT: return held(real(a) / real(b));
    case NB_EXPR_TO_REAL: return held((float)a);
    case NB_EXPR_REAL_ROOT: return held(sqrtf(real(a)));
    case NB_EXPR_REAL_ROUND: return held(rintf(real(a)));
    case NB_EXPR_REAL_HALF: return held(nb_float_from_half(nb_half_from_float(real(a))));
    case NB_EXPR_REAL_BFLOAT: return held(nb_float_from_bfloat(nb_bfloat_from_float(real(a))));
    case NB_EXPR_DOUBLE_SUM: return held_double(as_double(a) + as_double(b));
    case NB_EXPR_DOUBLE_PRODUCT: return held_double(as_double(a) * as_double(b));
    case NB_EXPR_DOUBLE_QUOTIENT: return held_double(as_double(a) / as_double(b));
    case NB_EXPR_TO_DOUBLE: return held_double((double)a);
    case NB_EXPR_DOUBLE_FLOOR: return nb_scalar_of(NB_INT64, floor(as_double(a))).integer;
    case NB_EXPR_DOUBLE_ROOT: return held_double(sqrt(as_double(a)));
    case NB_EXPR_DOUBLE_ROUND: return held_double(rint(as_double(a)));
    case NB_EXPR_REAL_TO_DOUBLE: return held_double(real(a));
    case NB_EXPR_DOUBLE_TO_REAL: return held((float)as_double(a));
    default: return nb_scalar_of(NB_INT64, floorf(real(a))).integer;
    }
}

static int64_t bound_scaled(int64_t a, int64_t bits) {
    float factor = nb_float_from_bits((uint32_t)bits);
    return a == INT64_MAX || a == INT64_MIN ? bound_product(a, (factor > 0) - (factor < 0))
                                            : scaled(a, bits);
}

/* Rounding keeps the order of values, so the corners bound each operation. */
static interval real_interval(nb_expr_kind kind, interval a, interval b) {
    if (kind == NB_EXPR_TO_REAL || kind == NB_EXPR_TO_DOUBLE) { /* no bound stays none */
        int64_t endless = kind == NB_EXPR_TO_REAL ? held(INFINITY) : held_double(INFINITY);
        return (interval){a.low == INT64_MIN ? -endless : apply_real(kind, a.low, 0),
                          a.high == INT64_MAX ? endless : apply_real(kind, a.high, 0)};
    }
    if ((kind == NB_EXPR_REAL_QUOTIENT || kind == NB_EXPR_DOUBLE_QUOTIENT) && b.low < 0 &&
        b.high >= 0)
        return unbounded;
    interval range = {INT64_MAX, INT64_MIN};
    for (int corner = 0; corner < 4; corner++) {
        int64_t value = apply_real(kind, corner & 1 ? a.low : a.high, corner & 2 ? b.low : b.high);
        range = (interval){nb_smaller(range.low, value), nb_larger(range.high, value)};
    }
    return range;
}

static interval corners(int64_t (*apply)(int64_t, int64_t), interval a, interval b) {
    int64_t p = apply(a.low, b.low), q = apply(a.low, b.high);
    int64_t r = apply(a.high, b.low), s = apply(a.high, b.high);
    return (interval){nb_smaller(nb_smaller(p, q), nb_smaller(r, s)),
                      nb_larger(nb_larger(p, q), nb_larger(r, s))};
}

interval nb_expr_interval(const nb_expr_pool *pool, const nb_expr_node *node,
                          const interval *known) {
    interval of[3] = {{0, 0}, {0, 0}, {0, 0}};
    int64_t start = node->kind == NB_EXPR_PRODUCT ? 1 : node->number;
    interval total = {start, start};
    for (int i = 0; i < node->count; i++) {
        nb_term term = node->terms[i];
        interval range =
            known ? known[term.expr]
                  : (interval){nb_expr_low(pool, term.expr), nb_expr_high(pool, term.expr)};
        if (node->kind == NB_EXPR_SUM)
            total = interval_sum(
                total, corners(bound_product, range, (interval){term.factor, term.factor}));
        else if (node->kind == NB_EXPR_PRODUCT)
            total = corners(bound_product, total, range);
        else
            of[i] = range;
    }
    if (node->kind == NB_EXPR_REAL_PRODUCT || node->kind == NB_EXPR_DOUBLE_PRODUCT) {
        total = real_interval(node->kind, of[0], of[1]);
        int64_t bound = nb_expr_fitted_bound(pool, node, known);
        return (interval){nb_smaller(total.low, bound), nb_smaller(total.high, bound)};
    }
    if (node->kind >= NB_EXPR_REAL_SUM)
        return real_interval(node->kind, of[0], of[1]);
    interval divisor = {nb_larger(of[1].low, 1), nb_larger(of[1].high, 1)};
    switch (node->kind) {
    case NB_EXPR_SYMBOL:
        return (interval){pool->symbols.items[node->number].low,
                          pool->symbols.items[node->number].high};
    case NB_EXPR_VARIABLE:
        return (interval){0, of[0].high == INT64_MAX ? INT64_MAX : nb_larger(of[0].high, 1) - 1};
    case NB_EXPR_DIVIDE: return of[1].low < 0 ? unbounded : corners(bound_quotient, of[0], divisor);
    case NB_EXPR_MODULO: return of[1].low < 0 ? unbounded : (interval){0, divisor.high - 1};
    case NB_EXPR_SCALE: return corners(bound_scaled, of[0], of[1]);
    case NB_EXPR_MIN: return corners(nb_smaller, of[0], of[1]);
    case NB_EXPR_MAX: return corners(nb_larger, of[0], of[1]);
    case NB_EXPR_LESS:
    case NB_EXPR_EQUAL: return (interval){0, 1};
    case NB_EXPR_SELECT:
        return (interval){nb_smaller(of[1].low, of[2].low), nb_larger(of[1].high, of[2].high)};
    default: return total;
    }
}

typedef struct {
    nb_expr_kind kind;
    int64_t number;
    const nb_term *terms;
    int count;
} draft;

static bool matches(const void *item, const void *key) {
    const nb_expr_node *node = item;
    const draft *wanted = key;
    bool same = node->kind == wanted->kind && node->number == wanted->number &&
                node->count == wanted->count;
    for (int i = 0; same && i < node->count; i++)
        same = node->terms[i].expr == wanted->terms[i].expr &&
               node->terms[i].factor == wanted->terms[i].factor;
    return same;
}

/* Where operands are ordered by handle, their order must not reach the hash. */
static uint64_t hash_of(const nb_expr_pool *pool, const draft *wanted) {
    bool commutes = nb_expr_arity(wanted->kind) < 0 || wanted->kind == NB_EXPR_MIN ||
                    wanted->kind == NB_EXPR_MAX || wanted->kind == NB_EXPR_EQUAL;
    uint64_t hash = nb_hash_mix(nb_hash_mix(0, wanted->kind), (uint64_t)wanted->number);
    for (int i = 0; i < wanted->count; i++) {
        nb_term term = wanted->terms[i];
        uint64_t part = nb_hash_mix(nb_expr_at(pool, term.expr)->hash, (uint64_t)term.factor);
        hash = commutes ? hash + part : nb_hash_mix(hash, part);
    }
    return nb_hash_mix(hash, 0);
}

static void describe(const nb_expr_pool *pool, nb_expr_node *node) {
    int64_t size = 1;
    node->symbolic = node->kind == NB_EXPR_SYMBOL;
    if (node->symbolic && pool->symbols.items[node->number].is_measured)
        node->stage = (int32_t)node->number + 1;
    for (int i = 0; i < node->count; i++) {
        const nb_expr_node *operand = nb_expr_at(pool, node->terms[i].expr);
        node->variables |= operand->variables;
        node->symbolic |= operand->symbolic;
        node->stage = (int32_t)nb_larger(node->stage, operand->stage);
        size += operand->size;
    }
    if (node->kind == NB_EXPR_VARIABLE)
        node->variables = 1U << nb_smaller(node->number, NB_MAX_AXES);
    bool leaf = !node->variables || node->kind == NB_EXPR_VARIABLE;
    node->size = leaf ? 1 : (uint32_t)nb_smaller(size, INT32_MAX);
    interval range = nb_expr_interval(pool, node, NULL);
    node->low = range.low;
    node->high = range.high;
}

nb_expr nb_expr_intern(nb_expr_pool *pool, nb_expr_kind kind, int64_t number, const nb_term *terms,
                       int count) {
    draft wanted = {kind, number, terms, count};
    uint64_t hash = hash_of(pool, &wanted);
    nb_expr_node *node = nb_table_find(&pool->index, hash, matches, &wanted);
    if (!node) {
        node = nb_bump_allocate(&pool->bump, sizeof *node + (size_t)count * sizeof *terms);
        pool->failed = pool->failed || !node || !NB_RESERVE(&pool->nodes, pool->nodes.count + 1) ||
                       !nb_table_insert(&pool->index, hash, node);
        if (pool->failed)
            return NB_ZERO;
        *node = (nb_expr_node){.kind = kind,
                               .id = (nb_expr)pool->nodes.count,
                               .number = number,
                               .hash = hash,
                               .count = count};
        for (int i = 0; i < count; i++)
            node->terms[i] = terms[i];
        describe(pool, node);
        pool->nodes.items[pool->nodes.count++] = node;
    }
    bool settled = node->low == node->high && node->low != INT64_MIN && node->low != INT64_MAX;
    return settled && kind != NB_EXPR_NUMBER ? nb_expr_number(pool, node->low) : node->id;
}

nb_expr nb_expr_intern_pair(nb_expr_pool *pool, nb_expr_kind kind, nb_expr a, nb_expr b) {
    return nb_expr_intern(pool, kind, 0, (nb_term[]){{1, a}, {1, b}}, 2);
}

nb_expr nb_expr_number(nb_expr_pool *pool, int64_t value) {
    return nb_expr_intern(pool, NB_EXPR_NUMBER, value, NULL, 0);
}

nb_expr nb_expr_symbol(nb_expr_pool *pool, size_t index) {
    return nb_expr_intern(pool, NB_EXPR_SYMBOL, (int64_t)index, NULL, 0);
}

nb_expr nb_expr_variable(nb_expr_pool *pool, int index, nb_expr extent) {
    return nb_expr_intern(pool, NB_EXPR_VARIABLE, index, &(nb_term){1, extent}, 1);
}

nb_expr nb_expr_scale(nb_expr_pool *pool, nb_expr a, float factor) {
    return nb_expr_intern_pair(pool, NB_EXPR_SCALE, a, nb_expr_number(pool, nb_float_bits(factor)));
}

nb_expr nb_expr_real(nb_expr_pool *pool, nb_expr_kind kind, nb_expr a, nb_expr b) {
    if (nb_expr_variables(pool, a) || nb_expr_variables(pool, b)) /* only in a damaged file */
        return NB_ZERO;
    return nb_expr_intern_pair(pool, kind, a, b);
}

nb_expr nb_expr_real_number(nb_expr_pool *pool, float value) {
    return nb_expr_number(pool, held(value));
}

nb_expr nb_expr_double_number(nb_expr_pool *pool, double value) {
    return nb_expr_number(pool, held_double(value));
}

float nb_expr_real_value(const nb_expr_pool *pool, nb_expr number) {
    return real(nb_expr_low(pool, number));
}

int nb_expr_arity(nb_expr_kind kind) {
    switch (kind) {
    case NB_EXPR_NUMBER:
    case NB_EXPR_SYMBOL: return 0;
    case NB_EXPR_VARIABLE: return 1;
    case NB_EXPR_SUM:
    case NB_EXPR_PRODUCT: return -1;
    case NB_EXPR_SELECT: return 3;
    default: return 2;
    }
}

nb_status nb_expr_pool_init(nb_expr_pool *pool) {
    *pool = (nb_expr_pool){0};
    nb_expr_number(pool, 0);
    nb_expr_number(pool, 1);
    return pool->failed ? NB_ERROR_OUT_OF_MEMORY : NB_OK;
}

void nb_expr_pool_release(nb_expr_pool *pool) {
    nb_free(pool->nodes.items);
    nb_free(pool->symbols.items);
    nb_table_release(&pool->index);
    nb_table_release(&pool->divisions);
    nb_bump_release(&pool->bump);
}

nb_expr nb_expr_pool_add(nb_expr_pool *pool, nb_symbol symbol) {
    symbol.name = nb_bump_copy_string(&pool->bump, symbol.name);
    pool->failed = pool->failed || !symbol.name || !NB_APPEND(&pool->symbols, symbol);
    return pool->failed ? NB_ZERO : nb_expr_symbol(pool, pool->symbols.count - 1);
}

/* ---- Evaluation ---- */

int64_t nb_expr_apply(nb_expr_kind kind, int64_t a, int64_t b) {
    switch (kind) {
    case NB_EXPR_SUM: return (int64_t)((uint64_t)a + (uint64_t)b);
    case NB_EXPR_PRODUCT: return (int64_t)((uint64_t)a * (uint64_t)b);
    case NB_EXPR_DIVIDE:
        if (b == 0 || b == -1)
            return nb_expr_apply(NB_EXPR_PRODUCT, a, b);
        return a / b - (a % b != 0 && (a < 0) != (b < 0));
    case NB_EXPR_MODULO:
        if (b == 0 || b == -1)
            return 0;
        return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);
    case NB_EXPR_MIN: return nb_smaller(a, b);
    case NB_EXPR_MAX: return nb_larger(a, b);
    case NB_EXPR_SCALE: return scaled(a, b);
    case NB_EXPR_LESS: return a < b;
    case NB_EXPR_EQUAL: return a == b;
    default: return apply_real(kind, a, b);
    }
}

int64_t nb_evaluate_at(const nb_sizes *sizes, nb_expr e, const int64_t *variables) {
    const nb_expr_node *node = nb_expr_at(sizes->pool, e);
    if (!node->variables && (size_t)e < sizes->count)
        return sizes->values[e];
    const nb_term *terms = node->terms;
    uint64_t total = (uint64_t)node->number;
    switch (node->kind) {
    case NB_EXPR_NUMBER: return node->number;
    case NB_EXPR_SYMBOL: return sizes->symbols[node->number];
    case NB_EXPR_VARIABLE: return variables ? variables[node->number] : 0;
    case NB_EXPR_SUM:
        for (int i = 0; i < node->count; i++)
            total += (uint64_t)terms[i].factor *
                     (uint64_t)nb_evaluate_at(sizes, terms[i].expr, variables);
        return (int64_t)total;
    case NB_EXPR_PRODUCT:
        total = 1;
        for (int i = 0; i < node->count; i++)
            total *= (uint64_t)nb_evaluate_at(sizes, terms[i].expr, variables);
        return (int64_t)total;
    case NB_EXPR_SELECT:
        return nb_evaluate_at(
            sizes, terms[nb_evaluate_at(sizes, terms[0].expr, variables) ? 1 : 2].expr, variables);
    default:
        return nb_expr_apply(node->kind, nb_evaluate_at(sizes, terms[0].expr, variables),
                             nb_evaluate_at(sizes, terms[1].expr, variables));
    }
}

nb_status nb_sizes_init(nb_sizes *sizes, const nb_expr_pool *pool, const int64_t *symbols) {
    size_t symbol_count = pool->symbols.count;
    *sizes = (nb_sizes){.pool = pool, .symbols = NB_NEW(int64_t, symbol_count + pool->nodes.count)};
    if (!sizes->symbols)
        return NB_ERROR_OUT_OF_MEMORY;
    if (symbol_count)
        memcpy(sizes->symbols, symbols, symbol_count * sizeof *symbols);
    sizes->values = sizes->symbols + symbol_count;
    for (; sizes->count < pool->nodes.count; sizes->count++)
        if (!nb_expr_variables(pool, (nb_expr)sizes->count))
            sizes->values[sizes->count] = nb_evaluate(sizes, (nb_expr)sizes->count);
    return NB_OK;
}

void nb_sizes_update(nb_sizes *sizes, const int64_t *symbols, const nb_expr *extents,
                     size_t count) {
    nb_sizes so_far = *sizes;
    memcpy(sizes->symbols, symbols, sizes->pool->symbols.count * sizeof *symbols);
    for (size_t i = 0; i < count; i++) {
        so_far.count = (size_t)extents[i];
        sizes->values[extents[i]] = nb_evaluate(&so_far, extents[i]);
    }
}

void nb_sizes_release(nb_sizes *sizes) {
    nb_free(sizes->symbols);
    *sizes = (nb_sizes){0};
}

bool nb_sizes_equal(const nb_sizes *a, const nb_sizes *b) {
    return memcmp(a->symbols, b->symbols, a->pool->symbols.count * sizeof *a->symbols) == 0;
}
