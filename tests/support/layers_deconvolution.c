#include "support/layers.h"

static int64_t entry(nb_dims list, int axis, int64_t otherwise) {
    return axis < list.rank ? list.d[axis] : otherwise;
}

/* Adds the products of one element of x and one tap to the outputs that they meet in. */
static void spread(const nb_deconvolution_options *options, const tensor *x, const tensor *kernel,
                   int64_t index, int64_t tap, tensor *y) {
    nb_dims at = position_of(x->dims, index), offsets = position_of(kernel->dims, tap);
    int64_t channel = at.d[1], maps = kernel->dims.d[1];
    int64_t group = channel / (x->dims.d[1] / (y->dims.d[1] / maps));
    for (int axis = 0; axis < at.rank - 2; axis++) {
        int64_t *position = &at.d[2 + axis];
        *position = *position * entry(options->stride, axis, 1) +
                    offsets.d[2 + axis] * entry(options->dilation, axis, 1) -
                    entry(options->padding, axis, 0);
        if (*position < 0 || *position >= y->dims.d[2 + axis])
            return;
    }
    offsets.d[0] = channel;
    for (offsets.d[1] = 0; offsets.d[1] < maps; offsets.d[1]++) {
        at.d[1] = group * maps + offsets.d[1];
        y->values[index_of(y->dims, at)] += x->values[index] * element(kernel, offsets);
    }
}

tensor *deconvolution(tensor *x, tensor *kernel, tensor *bias, nb_deconvolution_options options) {
    nb_dims dims = x->dims;
    int64_t taps = 1;
    dims.d[1] = kernel->dims.d[1] * (options.groups ? options.groups : 1);
    for (int axis = 0; axis < dims.rank - 2; axis++) {
        int64_t before = entry(options.padding, axis, 0), window = kernel->dims.d[2 + axis];
        dims.d[2 + axis] = (dims.d[2 + axis] - 1) * entry(options.stride, axis, 1) +
                           (window - 1) * entry(options.dilation, axis, 1) + 1 +
                           entry(options.output_padding, axis, 0) - before -
                           entry(options.post_padding, axis, before);
        taps *= window;
    }
    tensor *y = result_of(nb_network_add_deconvolution_nd(network(), x->handle, kernel->handle,
                                                          handle_of(bias), &options),
                          x->type, dims);
    for (int64_t i = 0; bias && i < y->count; i++)
        y->values[i] = bias->values[position_of(dims, i).d[1]];
    for (int64_t i = 0; i < x->count; i++)
        for (int64_t tap = 0; tap < taps; tap++)
            spread(&options, x, kernel, i, tap, y);
    return y;
}
