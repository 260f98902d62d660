#include "support/layers.h"
#include <math.h>

static const double epsilon = 1e-3;

static tensor *scales(const tensor *x, nb_dims dims) {
    return weights(x->type, dims, 0.5, 1.5);
}

static tensor *shifts(const tensor *x, nb_dims dims) {
    return weights(x->type, dims, -0.5, 0.5);
}

tensor *scale_channels(tensor *x, int axis, tensor *power) {
    nb_dims channels = NB_DIMS(x->dims.d[axis]);
    tensor *scale = scales(x, channels), *shift = shifts(x, channels);
    tensor *y = result_of(nb_network_add_scale(network(), x->handle, scale->handle, shift->handle,
                                               handle_of(power), axis),
                          x->type, x->dims);
    for (int64_t i = 0; i < y->count; i++) {
        int64_t c = position_of(x->dims, i).d[axis];
        y->values[i] =
            pow(x->values[i] * scale->values[c] + shift->values[c], power ? power->values[0] : 1);
    }
    return y;
}

tensor *batch_normalization(tensor *x) {
    nb_dims channels = NB_DIMS(x->dims.d[1]);
    tensor *scale = scales(x, channels), *bias = shifts(x, channels);
    tensor *mean = shifts(x, channels), *variance = scales(x, channels);
    tensor *y = result_of(nb_network_add_batch_normalization(network(), x->handle, scale->handle,
                                                             bias->handle, mean->handle,
                                                             variance->handle, epsilon),
                          x->type, x->dims);
    for (int64_t i = 0; i < y->count; i++) {
        int64_t c = position_of(x->dims, i).d[1];
        double normal = (x->values[i] - mean->values[c]) / sqrt(variance->values[c] + epsilon);
        y->values[i] = normal * scale->values[c] + bias->values[c];
    }
    return y;
}

/* Normalizes each run of `length` elements. */
static tensor *normalize(nb_tensor *handle, const tensor *x, int64_t length, bool centered) {
    tensor *y = result_of(handle, x->type, x->dims);
    for (int64_t first = 0; first < x->count; first += length) {
        double mean = 0, variance = 0;
        for (int64_t i = first; centered && i < first + length; i++)
            mean += x->values[i] / (double)length;
        for (int64_t i = first; i < first + length; i++)
            variance += pow(x->values[i] - mean, 2) / (double)length;
        for (int64_t i = first; i < first + length; i++)
            y->values[i] = (x->values[i] - mean) / sqrt(variance + epsilon);
    }
    return y;
}

tensor *layer_normalization(tensor *x, int first_axis) {
    nb_dims axes = NB_SCALAR, dims = NB_SCALAR;
    for (int axis = first_axis; axis < x->dims.rank; axis++) {
        axes.d[axes.rank++] = axis;
        dims.d[dims.rank++] = x->dims.d[axis];
    }
    tensor *scale = scales(x, dims), *bias = shifts(x, dims);
    tensor *y = normalize(nb_network_add_layer_normalization(network(), x->handle, scale->handle,
                                                             bias->handle, axes, epsilon),
                          x, scale->count, true);
    for (int64_t i = 0; i < y->count; i++)
        y->values[i] =
            y->values[i] * scale->values[i % scale->count] + bias->values[i % bias->count];
    return y;
}

tensor *rms_normalization(tensor *x) {
    tensor *scale = scales(x, NB_DIMS(x->dims.d[x->dims.rank - 1]));
    tensor *y = normalize(
        nb_network_add_rms_normalization(network(), x->handle, scale->handle, NB_DIMS(-1), epsilon),
        x, scale->count, false);
    for (int64_t i = 0; i < y->count; i++)
        y->values[i] *= scale->values[i % scale->count];
    return y;
}

/* No `groups` stands for instance normalization. */
static tensor *normalize_groups(tensor *x, int64_t groups) {
    tensor *scale = scales(x, NB_DIMS(x->dims.d[1])), *bias = shifts(x, scale->dims);
    nb_tensor *handle =
        groups ? nb_network_add_group_normalization(network(), x->handle, scale->handle,
                                                    bias->handle, groups, epsilon)
               : nb_network_add_instance_normalization(network(), x->handle, scale->handle,
                                                       bias->handle, epsilon);
    nb_dims group = x->dims;
    group.d[0] = 1;
    group.d[1] = groups ? group.d[1] / groups : 1;
    tensor *y = normalize(handle, x, nb_dims_volume(group), true);
    for (int64_t i = 0; i < y->count; i++) {
        int64_t c = position_of(x->dims, i).d[1];
        y->values[i] = y->values[i] * scale->values[c] + bias->values[c];
    }
    return y;
}

tensor *group_normalization(tensor *x, int64_t groups) {
    return normalize_groups(x, groups);
}

tensor *instance_normalization(tensor *x) {
    return normalize_groups(x, 0);
}

tensor *lrn(tensor *x, int64_t window, double alpha, double beta, double bias) {
    tensor *y = result_of(nb_network_add_lrn(network(), x->handle, window, alpha, beta, bias),
                          x->type, x->dims);
    for (int64_t i = 0; i < y->count; i++) {
        nb_dims at = position_of(x->dims, i);
        int64_t first = at.d[1] - (window - 1) / 2;
        double squares = 0;
        for (at.d[1] = first; at.d[1] < first + window; at.d[1]++)
            if (at.d[1] >= 0 && at.d[1] < x->dims.d[1])
                squares += pow(element(x, at), 2);
        y->values[i] = x->values[i] / pow(bias + alpha * squares / (double)window, beta);
    }
    return y;
}
