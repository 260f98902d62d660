/* Unary and binary operations, select and cast. */
#include "ir/graph/small_types.h"
#include "layers/ranges.h"
#include <math.h>

typedef struct {
    const char *name;
    nb_opcode code; /* that does it, or else one that takes the same types */
} operation_facts;

static const operation_facts unary_operations[] = {
    [NB_UNARY_NEG] = {"neg", NB_NEG},        [NB_UNARY_ABS] = {"abs", NB_ABS},
    [NB_UNARY_SIGN] = {"sign", NB_ABS},      [NB_UNARY_NOT] = {"not", NB_NOT},
    [NB_UNARY_FLOOR] = {"floor", NB_FLOOR},  [NB_UNARY_CEIL] = {"ceil", NB_CEIL},
    [NB_UNARY_ROUND] = {"round", NB_ROUND},  [NB_UNARY_RECIPROCAL] = {"reciprocal", NB_SQRT},
    [NB_UNARY_SQRT] = {"sqrt", NB_SQRT},     [NB_UNARY_EXP] = {"exp", NB_EXP},
    [NB_UNARY_LOG] = {"log", NB_LOG},        [NB_UNARY_SIN] = {"sin", NB_SIN},
    [NB_UNARY_COS] = {"cos", NB_COS},        [NB_UNARY_TAN] = {"tan", NB_TAN},
    [NB_UNARY_ASIN] = {"asin", NB_ASIN},     [NB_UNARY_ACOS] = {"acos", NB_ACOS},
    [NB_UNARY_ATAN] = {"atan", NB_ATAN},     [NB_UNARY_SINH] = {"sinh", NB_SINH},
    [NB_UNARY_COSH] = {"cosh", NB_COSH},     [NB_UNARY_ASINH] = {"asinh", NB_ASINH},
    [NB_UNARY_ACOSH] = {"acosh", NB_ACOSH},  [NB_UNARY_ATANH] = {"atanh", NB_ATANH},
    [NB_UNARY_ERF] = {"erf", NB_ERF},        [NB_UNARY_IS_NAN] = {"is_nan", NB_SQRT},
    [NB_UNARY_IS_INF] = {"is_inf", NB_SQRT}, [NB_UNARY_EXPM1] = {"expm1", NB_EXPM1},
    [NB_UNARY_LOG1P] = {"log1p", NB_LOG1P},
};

static const operation_facts binary_operations[] = {
    [NB_ELEMENTWISE_ADD] = {"add", NB_ADD},
    [NB_ELEMENTWISE_SUB] = {"sub", NB_SUB},
    [NB_ELEMENTWISE_MUL] = {"mul", NB_MUL},
    [NB_ELEMENTWISE_DIV] = {"div", NB_DIV},
    [NB_ELEMENTWISE_FLOOR_DIV] = {"floor_div", NB_DIV},
    [NB_ELEMENTWISE_REM] = {"rem", NB_REM},
    [NB_ELEMENTWISE_MOD] = {"mod", NB_REM},
    [NB_ELEMENTWISE_POW] = {"pow", NB_POW},
    [NB_ELEMENTWISE_MIN] = {"min", NB_MIN},
    [NB_ELEMENTWISE_MAX] = {"max", NB_MAX},
    [NB_ELEMENTWISE_AND] = {"and", NB_AND},
    [NB_ELEMENTWISE_OR] = {"or", NB_OR},
    [NB_ELEMENTWISE_XOR] = {"xor", NB_XOR},
    [NB_ELEMENTWISE_SHIFT_LEFT] = {"shift_left", NB_SHIFT_LEFT},
    [NB_ELEMENTWISE_SHIFT_RIGHT] = {"shift_right", NB_SHIFT_RIGHT},
    [NB_ELEMENTWISE_EQUAL] = {"equal", NB_EQUAL},
    [NB_ELEMENTWISE_LESS] = {"less", NB_LESS},
    [NB_ELEMENTWISE_LESS_EQUAL] = {"less_equal", NB_LESS_EQUAL},
    [NB_ELEMENTWISE_GREATER] = {"greater", NB_LESS},
    [NB_ELEMENTWISE_GREATER_EQUAL] = {"greater_equal", NB_LESS_EQUAL},
};

static bool check_type(nb_graph *graph, const operation_facts *facts, nb_value x) {
    return nb_opcode_accepts(facts->code, x->type) ||
           NB_REFUSE(graph, "%s does not take the type %s", facts->name, nb_type_name(x->type));
}

static nb_value is_negative(nb_graph *graph, nb_value x) {
    return nb_with_number(graph, NB_LESS, x, 0);
}

static nb_value lower_unary(nb_graph *graph, nb_value x, nb_unary_operation operation) {
    if ((size_t)operation >= NB_COUNT(unary_operations))
        return NB_REFUSE(graph, "%d is not a unary operation", (int)operation);
    if (!check_type(graph, &unary_operations[operation], x))
        return NULL;
    switch (operation) {
    case NB_UNARY_SIGN:
        return nb_select(graph, nb_binary(graph, NB_LESS, nb_full_like(graph, x, 0), x),
                         nb_full_like(graph, x, 1),
                         nb_select(graph, is_negative(graph, x), nb_full_like(graph, x, -1), x));
    case NB_UNARY_RECIPROCAL: return nb_div(graph, nb_full_like(graph, x, 1), x);
    case NB_UNARY_IS_NAN: return nb_is_nan(graph, x);
    case NB_UNARY_IS_INF:
        return nb_with_number(graph, NB_EQUAL, nb_unary(graph, NB_ABS, x), INFINITY);
    default: return nb_unary(graph, unary_operations[operation].code, x);
    }
}

nb_tensor *nb_network_add_unary(nb_network *network, nb_tensor *input,
                                nb_unary_operation operation) {
    nb_graph *graph = nb_layer_begin(network, "unary");
    nb_value x = nb_layer_operand(network, input, "the input");
    return nb_layer_end(network, x ? lower_unary(graph, x, operation) : NULL);
}

/* Where a quotient that was truncated is one more than the one that is rounded down. */
static nb_value rounded_up(nb_graph *graph, nb_value remainder, nb_value divisor) {
    nb_value inexact = nb_unary(graph, NB_NOT, nb_with_number(graph, NB_EQUAL, remainder, 0));
    nb_value opposed =
        nb_binary(graph, NB_XOR, is_negative(graph, remainder), is_negative(graph, divisor));
    return nb_binary(graph, NB_AND, inexact, opposed);
}

static nb_value floor_div(nb_graph *graph, nb_value a, nb_value b) {
    if (nb_type_is_float(a->type))
        return nb_unary(graph, NB_FLOOR, nb_div(graph, a, b));
    nb_value excess = rounded_up(graph, nb_binary(graph, NB_REM, a, b), b);
    return nb_sub(graph, nb_div(graph, a, b), nb_cast(graph, excess, a->type));
}

static nb_value modulo(nb_graph *graph, nb_value a, nb_value b) {
    nb_value remainder = nb_binary(graph, NB_REM, a, b);
    return nb_select(graph, rounded_up(graph, remainder, b), nb_add(graph, remainder, b),
                     remainder);
}

static nb_value mixed_power(nb_graph *graph, nb_value a, nb_value b) {
    nb_type type = nb_type_is_float(a->type)   ? nb_compute_type(a->type)
                   : nb_type_is_float(b->type) ? NB_FLOAT64
                                               : NB_INT64;
    double number = 0;
    nb_value base = nb_cast(graph, a, type);
    nb_value exponent = nb_uniform(graph, b, &number) && type != NB_INT64
                            ? nb_full_like(graph, nb_cast(graph, b, type), number)
                            : nb_cast(graph, b, type);
    return nb_cast(graph, nb_binary(graph, NB_POW, base, exponent), a->type);
}

static nb_value lower_elementwise(nb_graph *graph, nb_value a, nb_value b,
                                  nb_elementwise_operation operation) {
    if ((size_t)operation >= NB_COUNT(binary_operations))
        return NB_REFUSE(graph, "%d is not an elementwise operation", (int)operation);
    const operation_facts *facts = &binary_operations[operation];
    if (!check_type(graph, facts, a) || !check_type(graph, facts, b))
        return NULL;
    if (operation == NB_ELEMENTWISE_POW && a->type != b->type)
        return mixed_power(graph, a, b);
    if (!nb_check_same_type(graph, a, b))
        return NULL;
    switch (operation) {
    case NB_ELEMENTWISE_FLOOR_DIV: return floor_div(graph, a, b);
    case NB_ELEMENTWISE_MOD: return modulo(graph, a, b);
    case NB_ELEMENTWISE_GREATER:
    case NB_ELEMENTWISE_GREATER_EQUAL: return nb_binary(graph, facts->code, b, a);
    default: return nb_binary(graph, facts->code, a, b);
    }
}

nb_tensor *nb_network_add_elementwise(nb_network *network, nb_tensor *a, nb_tensor *b,
                                      nb_elementwise_operation operation) {
    nb_graph *graph = nb_layer_begin(network, "elementwise");
    nb_value x = nb_layer_operand(network, a, "the first operand");
    nb_value y = nb_layer_operand(network, b, "the second operand");
    nb_value result = x && y ? lower_elementwise(graph, x, y, operation) : NULL;
    if (result && (binary_operations[operation].code == NB_DIV ||
                   binary_operations[operation].code == NB_REM))
        result = nb_checked_quotient(network, result, x, y);
    return nb_layer_end(network, result);
}

nb_tensor *nb_network_add_select(nb_network *network, nb_tensor *condition, nb_tensor *yes,
                                 nb_tensor *no) {
    nb_graph *graph = nb_layer_begin(network, "select");
    nb_value test = nb_layer_operand(network, condition, "the condition");
    nb_value a = nb_layer_operand(network, yes, "`yes`");
    nb_value b = nb_layer_operand(network, no, "`no`");
    if (test && test->type != NB_BOOL)
        NB_REFUSE(graph, "the condition is %s, but has to be bool", nb_type_name(test->type));
    bool ok = test && a && b && nb_check_same_type(graph, a, b);
    return nb_layer_end(network, ok ? nb_select(graph, test, a, b) : NULL);
}

static bool check_is_type(nb_graph *graph, nb_type type) {
    return nb_type_size(type) || NB_REFUSE(graph, "%d is not a type", (int)type);
}

nb_tensor *nb_network_add_cast_with_options(nb_network *network, nb_tensor *input, nb_type type,
                                            const nb_cast_options *options) {
    nb_graph *graph = nb_layer_begin(network, "cast");
    nb_value x = nb_layer_operand(network, input, "the input");
    if (x && options && nb_layer_check(graph, NB_CHECK_RESERVED(options)) &&
        (unsigned)options->rounding > NB_ROUNDING_NEAREST)
        NB_REFUSE(graph, "%d is not a way of rounding", (int)options->rounding);
    bool ok = x && check_is_type(graph, type);
    return nb_layer_end(network, ok ? nb_cast_with_options(graph, x, type, options) : NULL);
}

nb_tensor *nb_network_add_cast(nb_network *network, nb_tensor *input, nb_type type) {
    return nb_network_add_cast_with_options(network, input, type, NULL);
}

nb_tensor *nb_network_add_scalar(nb_network *network, nb_type type, double value) {
    nb_graph *graph = nb_layer_begin(network, "constant");
    bool ok = graph && check_is_type(graph, type);
    return nb_layer_end(network,
                        ok ? nb_scalar_constant(graph, type, nb_scalar_of(type, value)) : NULL);
}
