/* Recognises activations that are spelled out, so that they can be a library call's epilogue.
 *
 * Each is x times a gate. Exporters group the factors in every way, so products are compared as
 * lists of factors and one coefficient. */
#include "compiler/passes.h"
#include <math.h>

enum { MAX_FACTORS = 4, MAX_DEPTH = 4 };

typedef struct {
    double coefficient;
    int count;
    nb_value factors[MAX_FACTORS];
} product;

/* Constants reach here rounded to their type, or as people type them. */
static bool is_near(nb_value x, double value, double wanted) {
    double tolerance = x->type == NB_BFLOAT16  ? 4e-3
                       : x->type == NB_FLOAT16 ? 1e-3
                       : x->type == NB_FLOAT32 ? 1e-5
                                               : 1e-14;
    return fabs(value - wanted) <= fabs(wanted) * tolerance;
}

static bool multiply(const nb_graph *graph, nb_value value, nb_value x, int depth,
                     product *result) {
    double number;
    bool opens = value != x && depth < MAX_DEPTH;
    if (nb_uniform(graph, value, &number)) {
        result->coefficient *= number;
        return true;
    }
    if (opens && nb_node_is_map(value, NB_MUL))
        return multiply(graph, value->inputs[0], x, depth + 1, result) &&
               multiply(graph, value->inputs[1], x, depth + 1, result);
    if (opens && nb_node_is_map(value, NB_DIV) && nb_uniform(graph, value->inputs[1], &number)) {
        result->coefficient /= number;
        return multiply(graph, value->inputs[0], x, depth + 1, result);
    }
    if (result->count == MAX_FACTORS)
        return false;
    result->factors[result->count++] = value;
    return true;
}

/* Adds `scale * value` to the coefficients of a cubic in x, if that is what it is. */
static bool add_polynomial(const nb_graph *graph, nb_value value, nb_value x, double scale,
                           int shift, int depth, double *cubic) {
    product p = {.coefficient = scale};
    if (depth > MAX_DEPTH || !multiply(graph, value, x, 0, &p))
        return false;
    nb_value sum = NULL;
    for (int i = 0; i < p.count; i++) {
        if (p.factors[i] == x)
            shift++;
        else if (sum || !nb_node_is_map(p.factors[i], NB_ADD))
            return false;
        else
            sum = p.factors[i];
    }
    if (sum)
        return add_polynomial(graph, sum->inputs[0], x, p.coefficient, shift, depth + 1, cubic) &&
               add_polynomial(graph, sum->inputs[1], x, p.coefficient, shift, depth + 1, cubic);
    if (shift > 3)
        return false;
    cubic[shift] += p.coefficient;
    return true;
}

static bool is_polynomial(const nb_graph *graph, nb_value value, nb_value x, double scale,
                          const double *wanted) {
    double cubic[4] = {0};
    bool ok = add_polynomial(graph, value, x, scale, 0, 0, cubic);
    for (int power = 0; power < 4; power++)
        ok = ok && is_near(x, cubic[power], wanted[power]);
    return ok;
}

/* The other operand of a `code` that has a number as one, or NULL. */
static nb_value beside_number(const nb_graph *graph, nb_value value, nb_opcode code,
                              double *number) {
    for (int i = 0; value && nb_node_is_map(value, code) && i < 2; i++)
        if (nb_uniform(graph, value->inputs[i], number))
            return value->inputs[1 - i];
    return NULL;
}

static nb_value under_clamp(const nb_graph *graph, nb_value value, double *low, double *high) {
    nb_value inner = beside_number(graph, beside_number(graph, value, NB_MIN, high), NB_MAX, low);
    return inner ? inner
                 : beside_number(graph, beside_number(graph, value, NB_MAX, low), NB_MIN, high);
}

/* The activation that is coefficient * x * gate, if there is one. */
static nb_opcode activation_of(const nb_graph *graph, nb_value x, nb_value gate,
                               double coefficient) {
    double one = 0, low = 0, high = 0;
    if (nb_node_is_map(gate, NB_SIGMOID))
        return gate->inputs[0] == x && coefficient == 1 ? NB_SILU : NB_NO_OPCODE;
    nb_value ramp = under_clamp(graph, gate, &low, &high);
    if (ramp && low == 0 && high > 0 && is_near(x, high * coefficient, 1) &&
        is_polynomial(graph, ramp, x, coefficient, (double[]){0.5, 1.0 / 6, 0, 0}))
        return NB_HARD_SWISH;
    nb_value curve = beside_number(graph, gate, NB_ADD, &one);
    if (!curve || one != 1 || coefficient != 0.5)
        return NB_NO_OPCODE;
    if (nb_node_is_map(curve, NB_ERF) &&
        is_polynomial(graph, curve->inputs[0], x, 1, (double[]){0, M_SQRT1_2, 0, 0}))
        return NB_GELU;
    double root = sqrt(M_2_PI);
    if (nb_node_is_map(curve, NB_TANH) &&
        is_polynomial(graph, curve->inputs[0], x, 1, (double[]){0, root, 0, 0.044715 * root}))
        return NB_GELU_TANH;
    return NB_NO_OPCODE;
}

static void absorb_down_to(nb_graph *graph, nb_value value, nb_value x) {
    if (value == x || value->primitive != NB_MAP)
        return;
    nb_graph_absorb(graph, value);
    for (int i = 0; i < value->input_count; i++)
        absorb_down_to(graph, value->inputs[i], x);
}

/* Tries each value among the factors of `node`, products included, as x. */
static nb_value match_with(nb_graph *graph, nb_value node, nb_value x, int depth) {
    product p = {.coefficient = 1};
    if (x != node && multiply(graph, node, x, 0, &p) && p.count == 2 &&
        (p.factors[0] == x || p.factors[1] == x)) {
        nb_opcode code = activation_of(graph, x, p.factors[p.factors[0] == x], p.coefficient);
        if (code) {
            absorb_down_to(graph, node, x);
            return nb_unary(graph, code, x);
        }
    }
    bool opens = depth < 2 && (nb_node_is_map(x, NB_MUL) || nb_node_is_map(x, NB_DIV));
    nb_value found = NULL;
    for (int i = 0; opens && !found && i < 2; i++)
        found = match_with(graph, node, x->inputs[i], depth + 1);
    return found;
}

static nb_value match(nb_graph *graph, nb_value node, void *state) {
    (void)state;
    nb_value found = nb_type_is_float(node->type) ? match_with(graph, node, node, 0) : NULL;
    return found ? found : node;
}

nb_status nb_match_activations(nb_graph *graph) {
    return nb_graph_rewrite(graph, match, NULL);
}
