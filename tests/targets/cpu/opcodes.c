/* Every opcode on every type, against the contract in ir/opcode.h, for all pairs of edge values. */
#include "regions.h"
#include <math.h>

__extension__ typedef __int128 wide;

static const nb_type types[] = {NB_FLOAT32, NB_FLOAT16, NB_BFLOAT16, NB_FLOAT64, NB_INT8,
                                NB_INT16,   NB_INT32,   NB_INT64,    NB_UINT8,   NB_UINT16,
                                NB_UINT32,  NB_UINT64,  NB_BOOL};

enum { EDGES = 24, PAIRS = EDGES * EDGES };

static const double real_edges[EDGES] = {0,    -0.0, 1,    -1,   0.5,   -0.5,     1.5,       2.5,
                                         -2.5, 2,    3,    -3,   -7,    0.1,      -0.75,     4.25,
                                         300., 7e4,  -3e9, 1e19, -1e30, INFINITY, -INFINITY, NAN};
static const int64_t integer_edges[EDGES] = {0,         1,
                                             -1,        2,
                                             -2,        3,
                                             -7,        7,
                                             8,         31,
                                             32,        63,
                                             64,        127,
                                             -128,      255,
                                             INT16_MAX, INT16_MIN,
                                             INT32_MAX, INT32_MIN,
                                             16777217,  0x123456789AB,
                                             INT64_MAX, INT64_MIN};

/* Elements of any type. */
typedef int64_t column[PAIRS];

static void fill(column values, nb_type type, int period) {
    for (int i = 0; i < PAIRS; i++) {
        int edge = i / period % EDGES;
        nb_scalar value = {.integer = type == NB_BOOL ? edge % 2 : integer_edges[edge]};
        nb_scalar_store(type, values, (size_t)i,
                        nb_type_is_float(type) ? (nb_scalar){.real = real_edges[edge]} : value);
    }
}

static void compute(nb_opcode code, nb_type type, const nb_type *operand_types, column *columns) {
    nb_expr_pool pool;
    assert_ok(nb_expr_pool_init(&pool));
    nb_region region = {.pool = &pool, .store_count = 1, .stores[0].type = type};
    nb_expr at = region.stores[0].index =
        nb_region_add_axis(&region, nb_expr_number(&pool, PAIRS), false);
    int operands[3] = {0};
    for (int k = 0; k < nb_opcode_arity(code); k++)
        operands[k] = nb_region_load(&region, operand_types[k], k + 1, at, NB_ONE);
    region.stores[0].value =
        nb_region_apply(&region, code, type, operands[0], operands[1], operands[2]);
    assert_ok(nb_region_finish(&region));
    interpret(&region, 1, (void *[]){columns[0], columns[1], columns[2], columns[3]});
    nb_region_release(&region);
    nb_expr_pool_release(&pool);
}

/* ---- The contract ---- */

static double real_result(nb_opcode code, double x, double y) {
    static double (*const functions[NB_OPCODE_END])(double) = {
        [NB_ABS] = fabs,    [NB_FLOOR] = floor, [NB_CEIL] = ceil,   [NB_ROUND] = rint,
        [NB_SQRT] = sqrt,   [NB_EXP] = exp,     [NB_EXPM1] = expm1, [NB_LOG] = log,
        [NB_LOG1P] = log1p, [NB_SIN] = sin,     [NB_COS] = cos,     [NB_TAN] = tan,
        [NB_ASIN] = asin,   [NB_ACOS] = acos,   [NB_ATAN] = atan,   [NB_SINH] = sinh,
        [NB_COSH] = cosh,   [NB_TANH] = tanh,   [NB_ASINH] = asinh, [NB_ACOSH] = acosh,
        [NB_ATANH] = atanh, [NB_ERF] = erf};
    switch (code) {
    case NB_NEG: return -x;
    case NB_SIGMOID: return 1 / (1 + exp(-x));
    case NB_SILU: return x / (1 + exp(-x));
    case NB_GELU: return x / 2 * erfc(-x / sqrt(2));
    case NB_GELU_TANH: return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case NB_HARD_SWISH: return x * fmax(0, fmin(1, x / 6 + 0.5));
    case NB_ADD: return x + y;
    case NB_SUB: return x - y;
    case NB_MUL: return x * y;
    case NB_DIV: return x / y;
    case NB_REM: return fmod(x, y);
    case NB_POW: return pow(x, y);
    case NB_MIN: return isunordered(x, y) ? NAN : fmin(x, y);
    case NB_MAX: return isunordered(x, y) ? NAN : fmax(x, y);
    case NB_EQUAL: return x == y;
    case NB_LESS: return x < y;
    case NB_LESS_EQUAL: return x <= y;
    default: return functions[code](x);
    }
}

static uint64_t integer_power(wide x, wide y) {
    if (y < 0)
        return x == 1 || x == -1 ? (uint64_t)(y % 2 ? x : 1) : 0;
    uint64_t root = y ? integer_power(x, y / 2) : 1;
    return root * root * (y % 2 ? (uint64_t)x : 1);
}

static wide integer_result(nb_opcode code, nb_type type, wide x, wide y) {
    bool shifts_all = y < 0 || y >= 8 * (wide)nb_type_size(type);
    switch (code) {
    case NB_NEG: return -x;
    case NB_ABS: return x < 0 ? -x : x;
    case NB_NOT: return type == NB_BOOL ? !x : ~x;
    case NB_ADD: return x + y;
    case NB_SUB: return x - y;
    case NB_MUL: return (wide)(int64_t)x * (int64_t)y;
    case NB_DIV: return y ? x / y : 0;
    case NB_REM: return y ? x % y : 0;
    case NB_POW: return integer_power(x, y);
    case NB_MIN: return x < y ? x : y;
    case NB_MAX: return x > y ? x : y;
    case NB_AND: return x & y;
    case NB_OR: return x | y;
    case NB_XOR: return x ^ y;
    case NB_SHIFT_LEFT: return shifts_all ? 0 : (uint64_t)x << y;
    case NB_SHIFT_RIGHT: return x >> (shifts_all ? 100 : y);
    case NB_EQUAL: return x == y;
    case NB_LESS: return x < y;
    default: return x <= y;
    }
}

static wide integer_at(nb_type type, const column values, int i) {
    int64_t bits = nb_scalar_load(type, values, (size_t)i).integer;
    return type == NB_UINT64 ? (wide)(uint64_t)bits : bits;
}

static double real_at(nb_type type, const column values, int i) {
    return nb_scalar_to_double(type, nb_scalar_load(type, values, (size_t)i));
}

static bool holds_integer(nb_type type, const column values, int i, wide wanted) {
    if (type == NB_BOOL)
        return ((const uint8_t *)values)[i] == wanted;
    return (integer_at(type, values, i) - wanted) % ((wide)1 << 8 * nb_type_size(type)) == 0;
}

/* Within `units` in the last place of `scale`, or of the result if that is larger. */
static bool holds_real(nb_type type, const column values, int i, double wanted, double units,
                       double scale) {
    column one;
    nb_scalar_store(type, one, 0, nb_scalar_of(type, wanted));
    double got = real_at(type, values, i), rounded = real_at(type, one, 0);
    if (!isfinite(rounded) || type == NB_BOOL)
        return got == rounded || (isnan(got) && isnan(rounded));
    double unit = type == NB_FLOAT64 ? 0x1p-52 : 0x1p-23;
    double storing = type == NB_FLOAT16 ? 0x1p-10 : type == NB_BFLOAT16 ? 0x1p-7 : 0;
    return fabs(got - rounded) <=
           units * unit * fmax(fabs(rounded), scale) + (units ? storing * fabs(rounded) : 0);
}

/* ---- Tests ---- */

static void check_opcode(nb_opcode code, nb_type type) {
    column columns[4];
    nb_type result = nb_opcode_compares(code) ? NB_BOOL : type;
    fill(columns[1], type, 1);
    fill(columns[2], type, EDGES);
    compute(code, result, (nb_type[]){type, type, type}, columns);
    for (int i = 0; i < PAIRS; i++) {
        double x = real_at(type, columns[1], i), y = real_at(type, columns[2], i);
        /* These add 1 to a negative number, so their error goes with the operand. */
        bool cancels = code == NB_GELU || code == NB_GELU_TANH || code == NB_HARD_SWISH;
        bool is_right =
            nb_type_is_float(type)
                ? holds_real(result, columns[0], i, real_result(code, x, y), 4,
                             cancels ? fmin(fabs(x), 8) : 0)
                : holds_integer(result, columns[0], i,
                                integer_result(code, type, integer_at(type, columns[1], i),
                                               integer_at(type, columns[2], i)));
        if (!is_right)
            fail_msg("%s of %s %g and %g gives %g", nb_opcode_name(code), nb_type_name(type), x, y,
                     real_at(result, columns[0], i));
    }
}

/* The conformance tests have the opcodes that keep bits. */
static void arithmetic_keeps_the_contract(void **state) {
    (void)state;
    for (int code = NB_CAST + 1; code < NB_OPCODE_END; code++)
        for (size_t t = 0; t < COUNT_OF(types); t++)
            if (nb_opcode_arity((nb_opcode)code) < 3 && code != NB_TO_BITS &&
                code != NB_FROM_BITS && nb_opcode_accepts((nb_opcode)code, types[t]))
                check_opcode((nb_opcode)code, types[t]);
}

static void select_picks_either_operand(void **state) {
    (void)state;
    for (size_t t = 0; t < COUNT_OF(types); t++) {
        column columns[4];
        fill(columns[1], NB_BOOL, 5);
        fill(columns[2], types[t], 1);
        fill(columns[3], types[t], EDGES);
        compute(NB_SELECT, types[t], (nb_type[]){NB_BOOL, types[t], types[t]}, columns);
        size_t size = nb_type_size(types[t]);
        for (size_t i = 0; i < PAIRS; i++)
            assert_memory_equal((char *)columns[0] + i * size,
                                (char *)columns[((char *)columns[1])[i] ? 2 : 3] + i * size, size);
    }
}

static wide saturated(double x, nb_type to) {
    wide least = to == NB_UINT64 ? 0 : INT64_MIN, most = to == NB_UINT64 ? UINT64_MAX : INT64_MAX;
    wide whole = isnan(x) ? 0 : (wide)fmax(-0x1p100, fmin(x, 0x1p100));
    return whole < least ? least : whole > most ? most : whole;
}

static void check_cast(nb_type from, nb_type to) {
    column columns[4];
    fill(columns[1], from, 1);
    compute(NB_CAST, to, (nb_type[3]){from}, columns);
    for (int i = 0; i < EDGES; i++) {
        double x = real_at(from, columns[1], i);
        wide whole = nb_type_is_float(from) ? saturated(x, to) : integer_at(from, columns[1], i);
        if (nb_type_is_float(to)
                ? !holds_real(to, columns[0], i, x, 0, 0)
                : !holds_integer(to, columns[0], i, to == NB_BOOL ? x != 0 : whole))
            fail_msg("%s %g as %s gives %g", nb_type_name(from), x, nb_type_name(to),
                     real_at(to, columns[0], i));
    }
}

static void casts_keep_the_contract(void **state) {
    (void)state;
    for (size_t from = 0; from < COUNT_OF(types); from++)
        for (size_t to = 0; to < COUNT_OF(types); to++)
            check_cast(types[from], types[to]);
}

/* By way of a float, this would fall on the midpoint and then round down to 1. */
static void float64_rounds_once_to_float16(void **state) {
    (void)state;
    column columns[4] = {{0}};
    nb_scalar_store(NB_FLOAT64, columns[1], 0, (nb_scalar){.real = 1 + 0x1p-11 + 0x1p-40});
    compute(NB_CAST, NB_FLOAT16, (nb_type[3]){NB_FLOAT64}, columns);
    assert_true(real_at(NB_FLOAT16, columns[0], 0) == 1 + 0x1p-10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arithmetic_keeps_the_contract),
        cmocka_unit_test(select_picks_either_operand),
        cmocka_unit_test(casts_keep_the_contract),
        cmocka_unit_test(float64_rounds_once_to_float16),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
