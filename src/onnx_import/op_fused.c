/* The operators other than attention that ONNX Runtime's optimizer leaves in a model. */
#include "onnx_import/op_fused.h"
#include "onnx_import/op_windows.h"

nb_tensor *nb_onnx_as(nb_onnx_node *node, const char *name, nb_tensor **inputs) {
    const nb_onnx_operator *row = nb_onnx_operator_at(0);
    for (size_t i = 1; strcmp(row->name, name) != 0; i++)
        row = nb_onnx_operator_at(i);
    nb_onnx_node plain = *node;
    plain.opset = 13;
    plain.variant = row->variant;
    plain.in = inputs;
    plain.input_count = (int)nb_smaller(node->input_count, row->most_inputs);
    return nb_onnx_ok(node) ? row->parse(&plain) : NULL;
}

static nb_tensor *bias_gelu(nb_onnx_node *node) {
    return nb_network_add_activation(node->network,
                                     nb_onnx_add_bias(node, node->in[0], node->in[1]),
                                     (nb_activation)node->variant, NULL);
}

static nb_tensor *normalize(nb_onnx_node *node, nb_tensor *x, nb_tensor *scale, nb_tensor *bias) {
    return nb_network_add_layer_normalization(node->network, x, scale, bias, NB_DIMS(-1),
                                              nb_onnx_float(node, "epsilon", 1e-12F));
}

/* The input, its bias and the skip, which is also the fourth output. */
static nb_tensor *skip_sum(nb_onnx_node *node, nb_tensor *bias) {
    nb_tensor *biased = nb_onnx_add_bias(node, node->in[0], bias);
    return node->out[3].tensor = NB_ONNX_APPLY(node, ADD, biased, node->in[1]);
}

static nb_tensor *skip_layer_normalization(nb_onnx_node *node) {
    return normalize(node, skip_sum(node, node->in[4]), node->in[2], node->in[3]);
}

static nb_tensor *skip_rms_normalization(nb_onnx_node *node) {
    return nb_network_add_rms_normalization(node->network, skip_sum(node, node->in[3]), node->in[2],
                                            NB_DIMS(-1), nb_onnx_float(node, "epsilon", 1e-12F));
}

/* Unlike Gather, it takes no id that counts from the end. */
static nb_tensor *embedded(nb_onnx_node *node, nb_tensor *table, nb_tensor *ids) {
    ids = nb_network_add_index_check(node->network, ids, nb_onnx_extent(node, table, 0));
    return nb_network_add_gather(node->network, table, ids, 0);
}

nb_tensor *nb_onnx_embed_and_normalize(nb_onnx_node *node, nb_tensor *const *in) {
    enum { IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, SCALE, BIAS, MASK, POSITION_IDS };
    nb_network *network = node->network;
    nb_tensor *positions = in[POSITION_IDS];
    nb_onnx_check_rank(node, in[IDS], "input_ids", 2, 2);
    if (!positions) {
        nb_tensor *length = nb_onnx_extent(node, in[IDS], 1);
        nb_network_add_assertion(
            network, length,
            NB_ONNX_APPLY(node, MIN, length, nb_onnx_extent(node, in[POSITIONS], 0)),
            "the sequence is longer than the table of positions");
        positions = nb_onnx_count_to(node, length);
    }
    nb_tensor *sum = embedded(node, in[WORDS], in[IDS]);
    sum = NB_ONNX_APPLY(node, ADD, sum, embedded(node, in[POSITIONS], positions));
    if (in[SEGMENT_IDS])
        sum = NB_ONNX_APPLY(node, ADD, sum, embedded(node, in[SEGMENTS], in[SEGMENT_IDS]));
    nb_tensor *present = in[MASK]
                             ? nb_onnx_cast(node, NB_ONNX_WITH(node, EQUAL, in[MASK], 1), NB_INT32)
                             : NB_ONNX_WITH(node, MUL, in[IDS], 0);
    node->out[1].tensor =
        nb_network_add_reduce(network, present, NB_REDUCTION_SUM, NB_DIMS(1), false);
    node->out[2].tensor = sum;
    return normalize(node, sum, in[SCALE], in[BIAS]);
}

static nb_tensor *embed_layer_normalization(nb_onnx_node *node) {
    return nb_onnx_embed_and_normalize(node, node->in);
}

static nb_tensor *fused_conv(nb_onnx_node *node) {
    static const nb_activation kinds[] = {NB_ACTIVATION_RELU, NB_ACTIVATION_SIGMOID,
                                          NB_ACTIVATION_TANH, NB_ACTIVATION_LEAKY_RELU,
                                          NB_ACTIVATION_CLIP, NB_ACTIVATION_HARD_SIGMOID};
    static const size_t parameters[] = {0, 0, 0, 1, 2, 2};
    nb_tensor *y = nb_onnx_convolve(node, node->in[0], node->in[1], node->in[2]);
    y = nb_onnx_add_bias(node, y, node->in[3]);
    if (!nb_onnx_attribute(node, "activation"))
        return y;
    int choice = nb_onnx_choice(node, "activation", "Relu|Sigmoid|Tanh|LeakyRelu|Clip|HardSigmoid");
    const Nbonnx__Attribute *given = nb_onnx_read(node, "activation_params", NB_ONNX_FLOATS);
    size_t count = given ? given->n_reals : 0;
    if (parameters[choice] && count != parameters[choice])
        return NB_ONNX_INVALID(node,
                               "activation_params has %zu values, but the activation takes %zu",
                               count, parameters[choice]);
    nb_activation_options options = {.alpha = count > 0 ? given->reals[0] : 0,
                                     .beta = count > 1 ? given->reals[1] : 0};
    return nb_network_add_activation(node->network, y, kinds[choice],
                                     parameters[choice] ? &options : NULL);
}

/* The activation's own attributes have "activation_" before their names. */
static nb_tensor *fused_gemm(nb_onnx_node *node) {
    static const struct {
        nb_activation activation;
        bool has_parameters;
        double alpha, beta;
    } kinds[] = {{NB_ACTIVATION_RELU, false, 0, 0},
                 {NB_ACTIVATION_SIGMOID, false, 0, 0},
                 {NB_ACTIVATION_TANH, false, 0, 0},
                 {NB_ACTIVATION_SOFTPLUS, false, 0, 0},
                 {NB_ACTIVATION_SOFTSIGN, false, 0, 0},
                 {NB_ACTIVATION_LEAKY_RELU, true, 0.01, 0},
                 {NB_ACTIVATION_ELU, true, 1, 0},
                 {NB_ACTIVATION_THRESHOLDED_RELU, true, 1, 0},
                 {NB_ACTIVATION_HARD_SIGMOID, true, 0.2, 0.5},
                 {NB_ACTIVATION_SELU, true, 1.67326319217681884765625, 1.05070102214813232421875},
                 {NB_ACTIVATION_SCALED_TANH, true, 1, 1},
                 {NB_ACTIVATION_SOFTPLUS, true, 1, 1}};
    nb_tensor *y = NB_ONNX_AS(node, "Gemm", node->in[0], node->in[1], node->in[2]);
    if (!nb_onnx_string(node, "activation", "").text[0])
        return y;
    int k = nb_onnx_choice(node, "activation",
                           "Relu|Sigmoid|Tanh|Softplus|Softsign|LeakyRelu|Elu|ThresholdedRelu|"
                           "HardSigmoid|Selu|ScaledTanh|ParametricSoftplus");
    const char *second =
        kinds[k].activation == NB_ACTIVATION_SELU ? "activation_gamma" : "activation_beta";
    nb_activation_options options = {.alpha =
                                         nb_onnx_float(node, "activation_alpha", kinds[k].alpha),
                                     .beta = nb_onnx_float(node, second, kinds[k].beta)};
    return nb_network_add_activation(node->network, y, kinds[k].activation,
                                     kinds[k].has_parameters ? &options : NULL);
}

static const nb_onnx_operator rows[] = {
    {"com.microsoft.BiasGelu", 1, 2, 2, bias_gelu, .variant = NB_ACTIVATION_GELU},
    {"com.microsoft.EmbedLayerNormalization", 1, 1, 9, .parse = embed_layer_normalization},
    {"com.microsoft.FastGelu", 1, 1, 2, bias_gelu, .variant = NB_ACTIVATION_GELU_TANH},
    {"com.microsoft.FusedConv", 1, 2, 4, .parse = fused_conv},
    {"com.microsoft.FusedGemm", 1, 2, 3, .parse = fused_gemm},
    {"com.microsoft.SkipLayerNormalization", 1, 3, 5, .parse = skip_layer_normalization},
    {"com.microsoft.SkipSimplifiedLayerNormalization", 1, 3, 4, .parse = skip_rms_normalization},
};
NB_ONNX_FAMILY(fused, rows);
