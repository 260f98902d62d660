/* Operators that work element by element. */
#include "onnx_import/node.h"
#include <math.h>

static nb_tensor *unary(nb_onnx_node *node) {
    return nb_network_add_unary(node->network, node->in[0], (nb_unary_operation)node->variant);
}

static nb_tensor *is_inf(nb_onnx_node *node) {
    bool above = nb_onnx_int(node, "detect_positive", 1) != 0;
    bool below = nb_onnx_int(node, "detect_negative", 1) != 0;
    nb_tensor *x = node->in[0];
    if (above && below)
        return NB_ONNX_UNARY(node, IS_INF, x);
    return NB_ONNX_WITH(node, EQUAL, x, above ? INFINITY : below ? -INFINITY : NAN);
}

/* ---- Two or more operands ---- */

static nb_tensor *combine(nb_onnx_node *node, nb_elementwise_operation operation) {
    nb_tensor *a = node->in[0], *b = node->in[1];
    /* Before opset 7, the second operand may line up with an axis of the first. */
    if (node->opset < 7 && nb_onnx_read(node, "axis", NB_ONNX_INT) &&
        nb_onnx_int(node, "broadcast", 0))
        b = nb_onnx_align(node, b, nb_onnx_axis(node, "axis", 0, nb_onnx_rank(a)), nb_onnx_rank(a));
    return nb_network_add_elementwise(node->network, a, b, operation);
}

static nb_tensor *binary(nb_onnx_node *node) {
    return combine(node, (nb_elementwise_operation)node->variant);
}

static nb_tensor *mod(nb_onnx_node *node) {
    if (nb_onnx_int(node, "fmod", 0))
        return combine(node, NB_ELEMENTWISE_REM);
    nb_tensor *y = combine(node, NB_ELEMENTWISE_MOD);
    if (node->opset < 28 || !nb_type_is_float(nb_tensor_type(y)))
        return y;
    /* From then on, a zero has the divisor's sign too. */
    nb_tensor *zero =
        nb_network_add_select(node->network, NB_ONNX_WITH(node, LESS, node->in[1], 0),
                              nb_onnx_number(node, y, -0.0), nb_onnx_number(node, y, 0));
    return nb_network_add_select(node->network, NB_ONNX_WITH(node, EQUAL, y, 0), zero, y);
}

static nb_tensor *bit_shift(nb_onnx_node *node) {
    nb_onnx_require(node, "direction");
    return combine(node, nb_onnx_choice(node, "direction", "LEFT|RIGHT")
                             ? NB_ELEMENTWISE_SHIFT_RIGHT
                             : NB_ELEMENTWISE_SHIFT_LEFT);
}

static nb_tensor *fold(nb_onnx_node *node) {
    nb_tensor *total = node->in[0];
    for (int i = 1; i < node->input_count; i++)
        total = nb_network_add_elementwise(node->network, total, node->in[i],
                                           (nb_elementwise_operation)node->variant);
    return total;
}

static nb_tensor *mean(nb_onnx_node *node) {
    return NB_ONNX_WITH(node, DIV, fold(node), node->input_count);
}

static nb_tensor *where(nb_onnx_node *node) {
    return nb_network_add_select(node->network, node->in[0], node->in[1], node->in[2]);
}

/* ---- Activations ---- */

static nb_tensor *activate(nb_onnx_node *node, double alpha, double beta) {
    return nb_network_add_activation(node->network, node->in[0], (nb_activation)node->variant,
                                     &(nb_activation_options){.alpha = alpha, .beta = beta});
}

static nb_tensor *activation(nb_onnx_node *node) {
    return nb_network_add_activation(node->network, node->in[0], (nb_activation)node->variant,
                                     NULL);
}

static nb_tensor *with_alpha(nb_onnx_node *node) {
    double usual = node->variant == NB_ACTIVATION_LEAKY_RELU ? 0.01 : 1;
    return activate(node, nb_onnx_float(node, "alpha", usual), 0);
}

static nb_tensor *selu(nb_onnx_node *node) {
    return activate(node, nb_onnx_float(node, "alpha", 1.67326319217681884765625),
                    nb_onnx_float(node, "gamma", 1.05070102214813232421875));
}

static nb_tensor *hard_sigmoid(nb_onnx_node *node) {
    return activate(node, nb_onnx_float(node, "alpha", 0.2), nb_onnx_float(node, "beta", 0.5));
}

static nb_tensor *gelu_of(nb_onnx_node *node, nb_tensor *x) {
    bool is_exact = nb_onnx_choice(node, "approximate", "none|tanh") == 0;
    return nb_network_add_activation(node->network, x,
                                     is_exact ? NB_ACTIVATION_GELU : NB_ACTIVATION_GELU_TANH, NULL);
}

static nb_tensor *gelu(nb_onnx_node *node) {
    return gelu_of(node, node->in[0]);
}

/* The variant is the usual alpha, in thousandths. */
static nb_tensor *swish(nb_onnx_node *node) {
    double alpha = nb_onnx_float(node, "alpha", node->variant / 1000.0);
    nb_tensor *gate = nb_network_add_activation(
        node->network, NB_ONNX_WITH(node, MUL, node->in[0], alpha), NB_ACTIVATION_SIGMOID, NULL);
    return NB_ONNX_APPLY(node, MUL, node->in[0], gate);
}

/* The second input of a gated unit, which is not broadcast. */
static nb_tensor *gated_values(nb_onnx_node *node) {
    nb_onnx_check_shape(node, node->in[1], "B", nb_network_add_shape(node->network, node->in[0]));
    return node->in[1];
}

static nb_tensor *swiglu(nb_onnx_node *node) {
    nb_tensor *gate = swish(node);
    return NB_ONNX_APPLY(node, MUL, gate, gated_values(node));
}

static nb_tensor *geglu(nb_onnx_node *node) {
    nb_tensor *gate = gelu_of(node, nb_onnx_widen(node, node->in[0]));
    nb_tensor *y = NB_ONNX_APPLY(node, MUL, gate, nb_onnx_widen(node, gated_values(node)));
    return nb_onnx_cast(node, y, nb_tensor_type(node->in[0]));
}

static nb_tensor *prelu(nb_onnx_node *node) {
    nb_tensor *x = node->in[0], *slope = node->in[1];
    if (node->opset < 7 && nb_onnx_rank(slope) == 1) /* it had a value for each channel */
        slope = nb_onnx_align(node, slope, 1, nb_onnx_rank(x));
    return nb_network_add_parametric_relu(node->network, x, slope);
}

static nb_tensor *clip(nb_onnx_node *node) {
    if (node->opset < 11)
        return activate(node, nb_onnx_float(node, "min", -INFINITY),
                        nb_onnx_float(node, "max", INFINITY));
    nb_tensor *x = node->in[0], *no_axes = nb_onnx_list(node, NB_SCALAR);
    if (node->in[1])
        x = NB_ONNX_APPLY(node, MAX, x, nb_onnx_reshape(node, node->in[1], no_axes));
    if (node->in[2])
        x = NB_ONNX_APPLY(node, MIN, x, nb_onnx_reshape(node, node->in[2], no_axes));
    return x;
}

static nb_tensor *shrink(nb_onnx_node *node) {
    double bias = nb_onnx_float(node, "bias", 0), limit = nb_onnx_float(node, "lambd", 0.5);
    nb_type type = nb_tensor_type(node->in[0]);
    nb_tensor *x = nb_onnx_cast(node, node->in[0], nb_type_is_float(type) ? type : NB_FLOAT64);
    nb_tensor *y = nb_onnx_number(node, x, 0);
    for (int sign = 1; sign >= -1; sign -= 2) {
        nb_tensor *beyond = NB_ONNX_WITH(node, GREATER, NB_ONNX_WITH(node, MUL, x, sign), limit);
        y = nb_network_add_select(node->network, beyond, NB_ONNX_WITH(node, SUB, x, sign * bias),
                                  y);
    }
    return nb_onnx_cast(node, y, type);
}

/* ---- Copies and casts ---- */

static nb_tensor *identity(nb_onnx_node *node) {
    node->out[0] = node->values[0];
    return NULL;
}

static nb_tensor *cast_to(nb_onnx_node *node, nb_type type) {
    nb_cast_options options = {
        .overflows = !nb_onnx_int(node, "saturate", 1),
        .rounding = (nb_rounding)nb_onnx_choice(node, "round_mode", "up|down|nearest")};
    return nb_network_add_cast_with_options(node->network, node->in[0], type, &options);
}

static nb_tensor *cast(nb_onnx_node *node) {
    nb_onnx_require(node, "to");
    return cast_to(node, nb_onnx_type_attribute(node, "to", NB_TYPE_NONE));
}

static nb_tensor *cast_like(nb_onnx_node *node) {
    return cast_to(node, nb_tensor_type(node->in[1]));
}

static nb_tensor *bit_cast(nb_onnx_node *node) {
    nb_onnx_require(node, "to");
    return nb_network_add_bit_cast(node->network, node->in[0],
                                   nb_onnx_type_attribute(node, "to", NB_TYPE_NONE));
}

#define UNARY(name, since, operation)                                                              \
    { name, since, 1, 1, unary, .variant = NB_UNARY_##operation }
#define BINARY(name, since, operation)                                                             \
    { name, since, 2, 2, binary, .variant = NB_ELEMENTWISE_##operation }
#define FOLD(name, parse, operation)                                                               \
    { name, 1, 1, NB_ONNX_ANY_NUMBER, parse, .variant = NB_ELEMENTWISE_##operation }
#define ACTIVATION(name, since, parse, kind)                                                       \
    { name, since, 1, 1, parse, .variant = NB_ACTIVATION_##kind }

static const nb_onnx_operator rows[] = {
    UNARY("Abs", 1, ABS),
    UNARY("Acos", 7, ACOS),
    UNARY("Acosh", 9, ACOSH),
    UNARY("Asin", 7, ASIN),
    UNARY("Asinh", 9, ASINH),
    UNARY("Atan", 7, ATAN),
    UNARY("Atanh", 9, ATANH),
    UNARY("BitwiseNot", 18, NOT),
    UNARY("Ceil", 1, CEIL),
    UNARY("Cos", 7, COS),
    UNARY("Cosh", 9, COSH),
    UNARY("Erf", 9, ERF),
    UNARY("Exp", 1, EXP),
    UNARY("Expm1", 29, EXPM1),
    UNARY("Floor", 1, FLOOR),
    UNARY("IsNaN", 9, IS_NAN),
    UNARY("Log", 1, LOG),
    UNARY("Log1p", 29, LOG1P),
    UNARY("Neg", 1, NEG),
    UNARY("Not", 1, NOT),
    UNARY("Reciprocal", 1, RECIPROCAL),
    UNARY("Round", 11, ROUND),
    UNARY("Sign", 9, SIGN),
    UNARY("Sin", 7, SIN),
    UNARY("Sinh", 9, SINH),
    UNARY("Sqrt", 1, SQRT),
    UNARY("Tan", 7, TAN),
    {"IsInf", 10, 1, 1, .parse = is_inf},
    BINARY("Add", 1, ADD),
    BINARY("And", 1, AND),
    BINARY("BitwiseAnd", 18, AND),
    BINARY("BitwiseOr", 18, OR),
    BINARY("BitwiseXor", 18, XOR),
    BINARY("Div", 1, DIV),
    BINARY("Equal", 1, EQUAL),
    BINARY("Greater", 1, GREATER),
    BINARY("GreaterOrEqual", 12, GREATER_EQUAL),
    BINARY("Less", 1, LESS),
    BINARY("LessOrEqual", 12, LESS_EQUAL),
    BINARY("Mul", 1, MUL),
    BINARY("Or", 1, OR),
    BINARY("Pow", 1, POW),
    BINARY("Sub", 1, SUB),
    BINARY("Xor", 1, XOR),
    {"BitShift", 11, 2, 2, .parse = bit_shift},
    {"Mod", 10, 2, 2, .parse = mod},
    {"Where", 9, 3, 3, .parse = where},
    FOLD("Max", fold, MAX),
    FOLD("Mean", mean, ADD),
    FOLD("Min", fold, MIN),
    FOLD("Sum", fold, ADD),
    ACTIVATION("Celu", 12, with_alpha, CELU),
    ACTIVATION("Elu", 1, with_alpha, ELU),
    ACTIVATION("HardSigmoid", 1, hard_sigmoid, HARD_SIGMOID),
    ACTIVATION("HardSwish", 14, activation, HARD_SWISH),
    ACTIVATION("LeakyRelu", 1, with_alpha, LEAKY_RELU),
    ACTIVATION("Mish", 18, activation, MISH),
    ACTIVATION("Relu", 1, activation, RELU),
    ACTIVATION("Selu", 6, selu, SELU),
    ACTIVATION("Sigmoid", 1, activation, SIGMOID),
    ACTIVATION("Softplus", 1, activation, SOFTPLUS),
    ACTIVATION("Softsign", 1, activation, SOFTSIGN),
    ACTIVATION("Tanh", 1, activation, TANH),
    ACTIVATION("ThresholdedRelu", 1, with_alpha, THRESHOLDED_RELU),
    ACTIVATION("com.microsoft.Gelu", 1, activation, GELU),
    {"Clip", 1, 1, 3, clip, .variant = NB_ACTIVATION_CLIP},
    {"GeGLU", 29, 2, 2, .parse = geglu},
    {"Gelu", 20, 1, 1, .parse = gelu},
    {"PRelu", 1, 2, 2, .parse = prelu},
    {"Shrink", 9, 1, 1, .parse = shrink},
    {"SwiGLU", 28, 2, 2, swiglu, .variant = 1000},
    {"Swish", 24, 1, 1, swish, .variant = 1000},
    {"com.microsoft.QuickGelu", 1, 1, 1, swish, .variant = 1702},
    {"BitCast", 26, 1, 1, .parse = bit_cast},
    {"Cast", 6, 1, 1, .parse = cast},
    {"CastLike", 15, 2, 2, .parse = cast_like},
    {"Identity", 1, 1, 1, identity, .traits = NB_ONNX_TAKES_SEQUENCES},
};
NB_ONNX_FAMILY(elementwise, rows);
