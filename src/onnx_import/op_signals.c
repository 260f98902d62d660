/* Fourier transforms and their windows. A signal's last axis holds its real part, and its imaginary
 * part if it has one. */
#include "onnx_import/node.h"
#include <math.h>

static nb_tensor *as_extent(nb_onnx_node *node, nb_tensor *count) {
    return nb_onnx_reshape(node, nb_onnx_cast(node, count, NB_INT64),
                           nb_onnx_list(node, NB_DIMS(1)));
}

/* turns * 2 pi / period, in float64. */
static nb_tensor *angles_of(nb_onnx_node *node, nb_tensor *turns, nb_tensor *period) {
    turns = NB_ONNX_WITH(node, MUL, nb_onnx_cast(node, turns, NB_FLOAT64), 2 * M_PI);
    return NB_ONNX_APPLY(node, DIV, turns, nb_onnx_cast(node, period, NB_FLOAT64));
}

enum { HANN, HAMMING, BLACKMAN };

static nb_tensor *window(nb_onnx_node *node) {
    double terms[][3] = {
        [HANN] = {0.5, -0.5}, [HAMMING] = {25.0 / 46, -21.0 / 46}, [BLACKMAN] = {0.42, -0.5, 0.08}};
    if (node->variant == HAMMING && node->opset >= 29) {
        terms[HAMMING][0] = nb_onnx_float(node, "alpha", 0.54F);
        terms[HAMMING][1] = -nb_onnx_float(node, "beta", 0.46F);
    }
    nb_tensor *size = as_extent(node, node->in[0]);
    nb_tensor *period = NB_ONNX_WITH(node, SUB, size, !nb_onnx_int(node, "periodic", 1));
    nb_tensor *angles = angles_of(node, nb_onnx_count_to(node, size), period);
    nb_tensor *sum = nb_onnx_number(node, angles, terms[node->variant][0]);
    for (int k = 1; k < 3; k++) {
        nb_tensor *wave = NB_ONNX_UNARY(node, COS, NB_ONNX_WITH(node, MUL, angles, k));
        sum = NB_ONNX_APPLY(node, ADD, sum, NB_ONNX_WITH(node, MUL, wave, terms[node->variant][k]));
    }
    return nb_onnx_cast(node, sum, nb_onnx_type_attribute(node, "output_datatype", NB_FLOAT32));
}

/* ---- Transforms ---- */

static nb_tensor *dft(nb_onnx_node *node) {
    nb_tensor *x = node->in[0];
    int rank = nb_onnx_rank(x);
    nb_dft_options options = {.inverse = nb_onnx_int(node, "inverse", 0) != 0,
                              .onesided = nb_onnx_int(node, "onesided", 0) != 0};
    nb_dims given = nb_onnx_constant_dims(node, node->opset < 20 ? NULL : node->in[2], "the axis");
    int32_t axis = node->opset < 20 ? nb_onnx_axis(node, "axis", 1, rank)
                                    : nb_onnx_wrap_axis(node, given.rank ? given.d[0] : -2, rank);
    return nb_network_add_dft(node->network, x, axis,
                              node->in[1] ? as_extent(node, node->in[1]) : NULL, &options);
}

static nb_tensor *stft(nb_onnx_node *node) {
    nb_tensor *x = node->in[0], *weights = node->in[2], *step = as_extent(node, node->in[1]);
    if (!nb_onnx_check_rank(node, x, "the signal", 2, 3))
        return NULL;
    if (nb_onnx_rank(x) == 2) /* as PyTorch exports a real signal */
        x = nb_network_add_unsqueeze(node->network, x, NB_DIMS(2));
    if (!weights && !node->in[3])
        return NB_ONNX_INVALID(node, "it needs a window or a frame length");
    nb_tensor *length =
        node->in[3] ? as_extent(node, node->in[3]) : nb_onnx_extent(node, weights, 0);
    nb_tensor *last = NB_ONNX_APPLY(node, SUB, nb_onnx_extent(node, x, 1), length);
    nb_tensor *starts = nb_network_add_range(node->network, nb_onnx_number(node, step, 0),
                                             NB_ONNX_WITH(node, ADD, last, 1), step);
    nb_tensor *positions =
        NB_ONNX_APPLY(node, ADD, nb_onnx_align(node, starts, 0, 2), nb_onnx_count_to(node, length));
    nb_tensor *frames = nb_network_add_gather(node->network, x, positions, 1);
    if (weights)
        frames = NB_ONNX_APPLY(node, MUL, frames, nb_onnx_align(node, weights, 0, 2));
    nb_dft_options options = {.onesided = nb_onnx_int(node, "onesided", 1) != 0};
    return nb_network_add_dft(node->network, frames, 2, length, &options);
}

/* ---- Mel filters ---- */

/* A triangle that rises from bin corners[0] to corners[1], and falls to corners[2]. */
static double triangle(double bin, const double *corners) {
    if (bin == corners[1])
        return 1;
    double foot = bin < corners[1] ? corners[0] : corners[2];
    return bin > corners[0] && bin < corners[2] ? (bin - foot) / (corners[1] - foot) : 0;
}

static nb_tensor *mel_weight_matrix(nb_onnx_node *node) {
    enum { FILTERS, LENGTH, RATE, LOWEST, HIGHEST, COUNT };
    double of[COUNT];
    for (int i = 0; i < COUNT; i++)
        of[i] = nb_onnx_constant_number(node, node->in[i], "an argument");
    if (!(of[FILTERS] >= 1 && of[LENGTH] >= 1 && of[FILTERS] * of[LENGTH] <= 0x1p26))
        return NB_ONNX_INVALID(node, "the number of filters or the length is out of range");
    int64_t filters = (int64_t)of[FILTERS], bins = (int64_t)of[LENGTH] / 2 + 1;
    double *weights = nb_onnx_scratch(node, (size_t)(bins * filters), sizeof *weights);
    /* The mel scale is a multiple of this logarithm, and the corners are evenly spaced on it. */
    double low = log1p(of[LOWEST] / 700);
    double step = (log1p(of[HIGHEST] / 700) - low) / (of[FILTERS] + 2);
    for (int64_t filter = 0; weights && filter < filters; filter++) {
        double corners[3];
        for (int k = 0; k < 3; k++)
            corners[k] =
                floor(700 * expm1(low + (double)(filter + k) * step) * (of[LENGTH] + 1) / of[RATE]);
        for (int64_t bin = 0; bin < bins; bin++)
            weights[bin * filters + filter] = triangle((double)bin, corners);
    }
    return nb_onnx_cast(
        node, nb_network_add_constant(node->network, NB_FLOAT64, NB_DIMS(bins, filters), weights),
        nb_onnx_type_attribute(node, "output_datatype", NB_FLOAT32));
}

static const nb_onnx_operator rows[] = {
    {"BlackmanWindow", 17, 1, 1, window, .variant = BLACKMAN, .needs = NB_NEEDS(0)},
    {"HammingWindow", 17, 1, 1, window, .variant = HAMMING, .needs = NB_NEEDS(0)},
    {"HannWindow", 17, 1, 1, window, .variant = HANN, .needs = NB_NEEDS(0)},
    {"DFT", 17, 1, 3, dft, .needs = NB_NEEDS(1) | NB_NEEDS(2)},
    {"STFT", 17, 2, 4, stft, .needs = NB_NEEDS(1) | NB_NEEDS(3)},
    {"MelWeightMatrix", 17, 5, 5, mel_weight_matrix, .needs = NB_NEEDS(5) - 1},
};
NB_ONNX_FAMILY(signals, rows);
