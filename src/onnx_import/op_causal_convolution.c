/* CausalConvWithState: a depthwise convolution along time, after the samples of earlier calls. */
#include "onnx_import/node.h"

/* Up to this many taps are a sum of slices, which joins the kernels round it. */
enum { FEW_TAPS = 8 };

static nb_tensor *samples_from(nb_onnx_node *node, nb_tensor *x, nb_tensor *start,
                               nb_tensor *count) {
    return nb_network_add_slice(node->network, x, start, NB_ONNX_APPLY(node, ADD, start, count),
                                NULL, NB_DIMS(2));
}

static nb_tensor *convolve(nb_onnx_node *node, nb_tensor *all, int64_t dilation) {
    nb_tensor *kernel = node->in[1], *length = nb_onnx_extent(node, node->in[0], 2), *sum = NULL;
    int64_t taps = nb_tensor_shape(kernel).d[2];
    if (taps < 1 || taps > FEW_TAPS) {
        /* One sample of padding lets the window fit even if the input is empty. */
        nb_convolution_options options = {.dilation = NB_DIMS(dilation),
                                          .post_padding = NB_DIMS(1),
                                          .groups = nb_tensor_shape(kernel).d[0]};
        if (options.groups < 0)
            return NB_ONNX_UNSUPPORTED(node, "so long a kernel needs a fixed number of channels");
        sum = nb_network_add_convolution_nd(node->network, all, kernel, NULL, &options);
        return nb_onnx_widen(node, samples_from(node, sum, nb_onnx_list(node, NB_DIMS(0)), length));
    }
    kernel = nb_onnx_widen(node, nb_network_add_squeeze(node->network, kernel, NB_DIMS(1)));
    for (int64_t tap = 0; tap < taps; tap++) {
        nb_tensor *x = samples_from(node, all, nb_onnx_list(node, NB_DIMS(tap * dilation)), length);
        x = NB_ONNX_APPLY(node, MUL, nb_onnx_widen(node, x),
                          nb_onnx_slice(node, kernel, 1, tap, tap + 1));
        sum = nb_onnx_add_bias(node, x, sum);
    }
    return sum;
}

static nb_tensor *causal_convolution(nb_onnx_node *node) {
    nb_network *network = node->network;
    nb_tensor *x = node->in[0], *kernel = node->in[1], *bias = node->in[2], *past = node->in[3];
    int64_t dilation = node->opset < 29 ? 1 : nb_onnx_int(node, "dilation", 1);
    nb_onnx_check_rank(node, x, "the input", 3, 3);
    nb_onnx_check_rank(node, kernel, "the kernel", 3, 3);
    if (dilation < 1 || dilation > INT32_MAX || nb_tensor_shape(kernel).d[2] == 0)
        return NB_ONNX_INVALID(node, "the dilation or the kernel's length is out of range");
    nb_tensor *channels = nb_onnx_extent(node, x, 1), *taps = nb_onnx_extent(node, kernel, 2);
    nb_onnx_check_shape(node, kernel, "the kernel",
                        NB_ONNX_JOIN(node, channels, nb_onnx_list(node, NB_DIMS(1)), taps));
    nb_tensor *history =
        NB_ONNX_WITH(node, MUL, NB_ONNX_WITH(node, SUB, taps, 1), (double)dilation);
    nb_tensor *shape = NB_ONNX_JOIN(node, nb_onnx_extents(node, x, 0, 2), history);
    past = past ? past : nb_network_add_fill(network, shape, nb_onnx_number(node, x, 0));
    nb_onnx_check_shape(node, past, "the past state", shape);
    nb_tensor *all = nb_network_add_concatenation(network, (nb_tensor *[]){past, x}, 2, 2);
    node->out[1].tensor = samples_from(node, all, nb_onnx_extent(node, x, 2), history);
    nb_tensor *y = convolve(node, all, dilation);
    if (bias) {
        nb_onnx_check_shape(node, bias, "the bias", channels);
        y = NB_ONNX_APPLY(node, ADD, y, nb_onnx_align(node, nb_onnx_widen(node, bias), 1, 3));
    }
    if (nb_onnx_choice(node, "activation", "none|silu|swish"))
        y = nb_network_add_activation(network, y, NB_ACTIVATION_SILU, NULL);
    return nb_onnx_cast(node, y, nb_tensor_type(x));
}

static const nb_onnx_operator rows[] = {
    {"CausalConvWithState", 27, 2, 4, .parse = causal_convolution},
};
NB_ONNX_FAMILY(causal_convolution, rows);
