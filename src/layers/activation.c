#include "layers/checks.h"
#include <math.h>

static nb_value scaled(nb_graph *graph, nb_value x, double factor) {
    return nb_with_number(graph, NB_MUL, x, factor);
}

static nb_value below_zero(nb_graph *graph, nb_value x, nb_value there) {
    return nb_select(graph, nb_with_number(graph, NB_LESS, x, 0), there, x);
}

static nb_value clip(nb_graph *graph, nb_value x, double low, double high) {
    if (low != -INFINITY)
        x = nb_with_number(graph, NB_MAX, x, low);
    return high != INFINITY ? nb_with_number(graph, NB_MIN, x, high) : x;
}

static nb_value elu(nb_graph *graph, nb_value x, double alpha, double steepness) {
    nb_value curve = nb_unary(graph, NB_EXPM1, scaled(graph, x, steepness));
    return below_zero(graph, x, scaled(graph, curve, alpha));
}

/* log(1 + exp x) = max(x, 0) + log(1 + exp -|x|), which cannot overflow. */
static nb_value softplus(nb_graph *graph, nb_value x) {
    nb_value tail = nb_unary(graph, NB_EXP, nb_unary(graph, NB_NEG, nb_unary(graph, NB_ABS, x)));
    return nb_add(graph, nb_with_number(graph, NB_MAX, x, 0), nb_unary(graph, NB_LOG1P, tail));
}

static nb_value composite(nb_graph *graph, nb_value x, nb_activation activation, double alpha,
                          double beta) {
    switch (activation) {
    case NB_ACTIVATION_LEAKY_RELU: return below_zero(graph, x, scaled(graph, x, alpha));
    case NB_ACTIVATION_ELU: return elu(graph, x, alpha, 1);
    case NB_ACTIVATION_SELU: return scaled(graph, elu(graph, x, alpha, 1), beta);
    case NB_ACTIVATION_CELU: return elu(graph, x, alpha, 1 / alpha);
    case NB_ACTIVATION_AFFINE: return nb_with_number(graph, NB_ADD, scaled(graph, x, alpha), beta);
    case NB_ACTIVATION_SOFTSIGN:
        return nb_div(graph, x, nb_with_number(graph, NB_ADD, nb_unary(graph, NB_ABS, x), 1));
    case NB_ACTIVATION_SOFTPLUS:
        return scaled(graph, softplus(graph, scaled(graph, x, beta)), alpha);
    case NB_ACTIVATION_HARD_SIGMOID:
        return clip(graph, nb_with_number(graph, NB_ADD, scaled(graph, x, alpha), beta), 0, 1);
    case NB_ACTIVATION_SCALED_TANH:
        return scaled(graph, nb_unary(graph, NB_TANH, scaled(graph, x, beta)), alpha);
    case NB_ACTIVATION_THRESHOLDED_RELU:
        return nb_select(graph, nb_binary(graph, NB_LESS, nb_full_like(graph, x, alpha), x), x,
                         nb_full_like(graph, x, 0));
    default: return nb_mul(graph, x, nb_unary(graph, NB_TANH, softplus(graph, x))); /* Mish */
    }
}

/* An activation is one opcode, or else composite, with these usual parameters. */
static const struct {
    nb_opcode code;
    double alpha, beta;
} activations[] = {
    [NB_ACTIVATION_SIGMOID] = {.code = NB_SIGMOID},
    [NB_ACTIVATION_TANH] = {.code = NB_TANH},
    [NB_ACTIVATION_LEAKY_RELU] = {.alpha = 0.01},
    [NB_ACTIVATION_ELU] = {.alpha = 1},
    [NB_ACTIVATION_SELU] = {.alpha = 1.6732632423543772, .beta = 1.0507009873554805},
    [NB_ACTIVATION_SOFTPLUS] = {.alpha = 1, .beta = 1},
    [NB_ACTIVATION_CLIP] = {.beta = 6},
    [NB_ACTIVATION_HARD_SIGMOID] = {.alpha = 0.2, .beta = 0.5},
    [NB_ACTIVATION_SCALED_TANH] = {.alpha = 1, .beta = 1},
    [NB_ACTIVATION_THRESHOLDED_RELU] = {.alpha = 1},
    [NB_ACTIVATION_GELU] = {.code = NB_GELU},
    [NB_ACTIVATION_GELU_TANH] = {.code = NB_GELU_TANH},
    [NB_ACTIVATION_SILU] = {.code = NB_SILU},
    [NB_ACTIVATION_HARD_SWISH] = {.code = NB_HARD_SWISH},
    [NB_ACTIVATION_CELU] = {.alpha = 1},
    [NB_ACTIVATION_AFFINE] = {.alpha = 1},
};

nb_value nb_activate(nb_graph *graph, nb_value x, nb_activation activation,
                     const nb_activation_options *options) {
    if ((size_t)activation >= NB_COUNT(activations))
        return NB_REFUSE(graph, "%d is not an activation", (int)activation);
    if ((options && !nb_layer_check(graph, NB_CHECK_RESERVED(options))) ||
        !nb_check_numbers(graph, x, "the input"))
        return NULL;
    double alpha = options ? options->alpha : activations[activation].alpha;
    double beta = options ? options->beta : activations[activation].beta;
    if (activation == NB_ACTIVATION_RELU)
        return clip(graph, x, 0, INFINITY);
    if (activation == NB_ACTIVATION_CLIP)
        return clip(graph, x, alpha, beta);
    if (!nb_check_floats(graph, x, "the input"))
        return NULL;
    if (activations[activation].code)
        return nb_unary(graph, activations[activation].code, x);
    return nb_cast(graph, composite(graph, nb_widened(graph, x), activation, alpha, beta), x->type);
}

nb_tensor *nb_network_add_activation(nb_network *network, nb_tensor *input,
                                     nb_activation activation,
                                     const nb_activation_options *options) {
    nb_graph *graph = nb_layer_begin(network, "activation");
    nb_value x = nb_layer_operand(network, input, "the input");
    return nb_layer_end(network, x ? nb_activate(graph, x, activation, options) : NULL);
}

nb_tensor *nb_network_add_parametric_relu(nb_network *network, nb_tensor *input, nb_tensor *slope) {
    nb_graph *graph = nb_layer_begin(network, "parametric_relu");
    nb_value x = nb_layer_operand(network, input, "the input");
    nb_value factor = nb_layer_operand(network, slope, "the slope");
    bool ok = x && factor && nb_check_same_type(graph, x, factor) &&
              nb_check_numbers(graph, x, "the input");
    return nb_layer_end(network, ok ? below_zero(graph, x, nb_mul(graph, x, factor)) : NULL);
}
