#include "support/layers.h"
#include <math.h>

tensor *copy_as(nb_tensor *handle, const tensor *x) {
    tensor *y = result_of(handle, x->type, x->dims);
    memcpy(y->values, x->values, (size_t)x->count * sizeof *x->values);
    return y;
}

static void update(double *to, double value, nb_scatter_mode mode) {
    const double results[] = {value, *to + value, *to * value, fmin(*to, value), fmax(*to, value)};
    *to = results[mode];
}

static bool wrap(double index, int64_t extent, int64_t *coordinate) {
    *coordinate = (int64_t)index + (index < 0 ? extent : 0);
    return *coordinate >= 0 && *coordinate < extent;
}

tensor *scatter_elements(tensor *x, tensor *indices, tensor *updates, int axis,
                         nb_scatter_mode mode) {
    tensor *y = copy_as(nb_network_add_scatter_elements(network(), x->handle, indices->handle,
                                                        updates->handle, axis, mode),
                        x);
    for (int64_t i = 0; i < indices->count; i++) {
        nb_dims at = position_of(indices->dims, i);
        if (wrap(indices->values[i], x->dims.d[axis], &at.d[axis]))
            update(&y->values[index_of(x->dims, at)], updates->values[i], mode);
    }
    return y;
}

tensor *scatter_nd(tensor *x, tensor *indices, tensor *updates, nb_scatter_mode mode) {
    tensor *y = copy_as(
        nb_network_add_scatter_nd(network(), x->handle, indices->handle, updates->handle, mode), x);
    int depth = (int)indices->dims.d[1];
    for (int64_t i = 0; i < updates->count; i++) {
        nb_dims own = position_of(updates->dims, i), at = {.rank = x->dims.rank};
        bool inside = true;
        for (int axis = 0; axis < at.rank; axis++)
            if (axis < depth)
                inside &=
                    wrap(indices->values[depth * own.d[0] + axis], x->dims.d[axis], &at.d[axis]);
            else
                at.d[axis] = own.d[1 + axis - depth];
        if (inside)
            update(&y->values[index_of(x->dims, at)], updates->values[i], mode);
    }
    return y;
}
