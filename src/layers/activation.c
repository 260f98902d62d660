#include "layers/network.h"

nb_tensor *nb_network_add_activation(nb_network *network, nb_tensor *input,
                                     nb_activation activation,
                                     const nb_activation_options *options) {
    (void)options;
    nb_graph *graph = nb_layer_begin(network, "activation");
    nb_value x = nb_layer_operand(network, input, "the input");
    if (activation == NB_ACTIVATION_RELU)
        return nb_layer_end(network, nb_with_number(graph, NB_MAX, x, 0));
    return nb_layer_end(
        network, nb_unary(graph, activation == NB_ACTIVATION_TANH ? NB_TANH : NB_SIGMOID, x));
}
