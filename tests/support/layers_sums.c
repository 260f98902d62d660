#include "support/layers.h"
#include <math.h>

typedef struct totals {
    double count, sum, product, magnitudes, squares, powers, most, least;
    double first_most, last_most, first_least, last_least;
} totals;

static void accumulate(totals *t, double x) {
    if (t->count == 0 || x > t->most)
        t->first_most = t->count;
    if (t->count == 0 || x < t->least)
        t->first_least = t->count;
    if (x >= t->most || isnan(x)) {
        t->most = x;
        t->last_most = t->count;
    }
    if (x <= t->least || isnan(x)) {
        t->least = x;
        t->last_least = t->count;
    }
    t->count++;
    t->sum += x;
    t->product *= x;
    t->magnitudes += fabs(x);
    t->squares += x * x;
    t->powers += exp(x);
}

static const totals nothing = {.product = 1, .most = -INFINITY, .least = INFINITY};

static double pick(const totals *t, nb_reduction reduction) {
    const double all[] = {t->sum,       t->sum / t->count, t->most,          t->least,
                          t->product,   t->magnitudes,     sqrt(t->squares), t->squares,
                          log(t->sum),  log(t->powers),    t->first_most,    t->first_least,
                          t->last_most, t->last_least};
    return all[reduction];
}

tensor *reduce(tensor *x, nb_reduction reduction, nb_dims axes, bool keep_axes) {
    nb_dims kept = x->dims, dropped = NB_SCALAR;
    for (int axis = 0; axis < x->dims.rank; axis++) {
        bool listed = false;
        for (int i = 0; i < axes.rank; i++)
            listed |= axes.d[i] == axis || axes.d[i] == axis - x->dims.rank;
        if (listed)
            kept.d[axis] = 1;
        else
            dropped.d[dropped.rank++] = x->dims.d[axis];
    }
    tensor *y = result_of(nb_network_add_reduce(network(), x->handle, reduction, axes, keep_axes),
                          reduction >= NB_REDUCTION_ARGMAX ? NB_INT64 : x->type,
                          keep_axes ? kept : dropped);
    totals *all = test_memory((size_t)y->count * sizeof *all);
    for (int64_t i = 0; i < y->count; i++)
        all[i] = nothing;
    for (int64_t i = 0; i < x->count; i++)
        accumulate(&all[index_of(kept, position_of(x->dims, i))], x->values[i]);
    for (int64_t i = 0; i < y->count; i++)
        y->values[i] = pick(&all[i], reduction);
    return y;
}

static tensor *log_softmax_into(nb_tensor *handle, const tensor *x, int axis) {
    tensor *y = result_of(handle, x->type, x->dims);
    axis += axis < 0 ? x->dims.rank : 0;
    int64_t length = x->dims.d[axis], stride = 1;
    for (int later = axis + 1; later < x->dims.rank; later++)
        stride *= x->dims.d[later];
    for (int64_t row = 0; row * length < x->count; row++) {
        int64_t first = row / stride * stride * length + row % stride;
        double most = -INFINITY, sum = 0;
        for (int64_t k = 0; k < length; k++)
            most = fmax(most, x->values[first + k * stride]);
        for (int64_t k = 0; k < length; k++)
            sum += exp(x->values[first + k * stride] - most);
        for (int64_t k = 0; k < length; k++)
            y->values[first + k * stride] = x->values[first + k * stride] - most - log(sum);
    }
    return y;
}

tensor *log_softmax(tensor *x, int axis) {
    return log_softmax_into(nb_network_add_log_softmax(network(), x->handle, axis), x, axis);
}

tensor *softmax(tensor *x, int axis) {
    tensor *y = log_softmax_into(nb_network_add_softmax(network(), x->handle, axis), x, axis);
    for (int64_t i = 0; i < y->count; i++)
        y->values[i] = exp(y->values[i]);
    return y;
}

/* ---- Matrices ---- */

/* An operand as matrices, each with `outer` lines of `depth` elements to be summed over. */
typedef struct matrices {
    nb_dims batch;
    int64_t outer, depth, outer_stride, depth_stride;
} matrices;

static matrices as_matrices(nb_dims dims, bool depth_is_last) {
    if (dims.rank == 1)
        return (matrices){NB_SCALAR, 1, dims.d[0], 0, 1};
    dims.rank -= 2;
    int64_t rows = dims.d[dims.rank], columns = dims.d[dims.rank + 1];
    return depth_is_last ? (matrices){dims, rows, columns, columns, 1}
                         : (matrices){dims, columns, rows, 1, columns};
}

tensor *matrix_multiply(tensor *a, tensor *b, nb_matrix_multiply_options options) {
    matrices left = as_matrices(a->dims, !options.transpose_a);
    matrices right = as_matrices(b->dims, options.transpose_b);
    nb_dims batch = broadcast_dims(left.batch, right.batch), dims = batch;
    if (a->dims.rank > 1)
        dims.d[dims.rank++] = left.outer;
    if (b->dims.rank > 1)
        dims.d[dims.rank++] = right.outer;
    tensor *y = result_of(nb_network_add_matrix_multiply(network(), a->handle, b->handle, &options),
                          a->type, dims);
    for (int64_t i = 0; i < y->count; i++) {
        nb_dims item = position_of(batch, i / right.outer / left.outer);
        int64_t row = index_of(left.batch, item) * left.outer * left.depth +
                      i / right.outer % left.outer * left.outer_stride;
        int64_t column = index_of(right.batch, item) * right.outer * right.depth +
                         i % right.outer * right.outer_stride;
        for (int64_t k = 0; k < left.depth; k++)
            y->values[i] +=
                a->values[row + k * left.depth_stride] * b->values[column + k * right.depth_stride];
    }
    return y;
}

tensor *dense(tensor *x, int64_t columns, bool biased) {
    int64_t depth = x->dims.d[x->dims.rank - 1];
    double bound = sqrt(3 / fmax((double)depth, 1));
    tensor *y = matrix_multiply(x, weights(x->type, NB_DIMS(depth, columns), -bound, bound),
                                (nb_matrix_multiply_options){0});
    return biased ? add(y, weights(x->type, NB_DIMS(columns), -0.5, 0.5)) : y;
}

/* ---- Windows ---- */

typedef struct sweep {
    int64_t size, stride, dilation, before, after, positions;
} sweep;

static int64_t entry_or(nb_dims values, int axis, int64_t otherwise) {
    return values.rank ? values.d[axis] : otherwise;
}

static sweep plan_sweep(int64_t size, int64_t window, int axis, const nb_pooling_options *options) {
    sweep s = {size,
               entry_or(options->stride, axis, 1),
               entry_or(options->dilation, axis, 1),
               entry_or(options->padding, axis, 0),
               0,
               0};
    s.after = entry_or(options->post_padding, axis, s.before);
    int64_t span = (window - 1) * s.dilation + 1;
    if (options->padding_mode != NB_PADDING_EXPLICIT) {
        int64_t total = ((size + s.stride - 1) / s.stride - 1) * s.stride + span - size;
        total = total < 0 ? 0 : total;
        s.before = options->padding_mode == NB_PADDING_SAME_UPPER ? total / 2 : total - total / 2;
        s.after = total - s.before;
    }
    int64_t room = size + s.before + s.after - span;
    s.positions = (room + s.stride) / s.stride;
    if (options->round_up && room % s.stride && s.positions * s.stride < size + s.before)
        s.positions++;
    return s;
}

static nb_dims plan_sweeps(nb_dims dims, nb_dims window, const nb_pooling_options *options,
                           sweep *sweeps) {
    for (int axis = 0; axis < window.rank; axis++) {
        sweeps[axis] = plan_sweep(dims.d[axis + 2], window.d[axis], axis, options);
        dims.d[axis + 2] = sweeps[axis].positions;
    }
    return dims;
}

enum { IN_PADDING = -1, PAST_PADDING = -2 };

/* Where in its channel a tap of the window at `position` lies. */
static int64_t locate(const sweep *sweeps, nb_dims position, nb_dims tap) {
    int64_t index = 0;
    bool inside = true;
    for (int axis = 0; axis < tap.rank; axis++) {
        const sweep *s = &sweeps[axis];
        int64_t at = position.d[axis + 2] * s->stride + tap.d[axis] * s->dilation - s->before;
        if (at >= s->size + s->after)
            return PAST_PADDING;
        inside &= at >= 0 && at < s->size;
        index = index * s->size + at;
    }
    return inside ? index : IN_PADDING;
}

static nb_dims spatial_axes(nb_dims dims) {
    nb_dims spatial = {.rank = dims.rank - 2};
    memcpy(spatial.d, dims.d + 2, (size_t)spatial.rank * sizeof *dims.d);
    return spatial;
}

tensor *convolution(tensor *x, tensor *kernel, tensor *bias, nb_convolution_options options) {
    nb_pooling_options geometry = {.stride = options.stride,
                                   .padding = options.padding,
                                   .post_padding = options.post_padding,
                                   .dilation = options.dilation,
                                   .padding_mode = options.padding_mode};
    sweep sweeps[NB_MAX_RANK] = {0};
    nb_dims window = spatial_axes(kernel->dims);
    nb_dims dims = plan_sweeps(x->dims, window, &geometry, sweeps);
    dims.d[1] = kernel->dims.d[0];
    tensor *y = result_of(nb_network_add_convolution_nd(network(), x->handle, kernel->handle,
                                                        handle_of(bias), &options),
                          x->type, dims);
    int64_t taps = nb_dims_volume(window), area = nb_dims_volume(spatial_axes(x->dims));
    int64_t depth = kernel->dims.d[1], maps = dims.d[1] / (options.groups ? options.groups : 1);
    for (int64_t i = 0; i < y->count; i++) {
        nb_dims at = position_of(dims, i);
        int64_t map = at.d[1], first_channel = at.d[0] * x->dims.d[1] + map / maps * depth;
        y->values[i] = bias ? bias->values[map] : 0;
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t pixel = locate(sweeps, at, position_of(window, tap));
            for (int64_t c = 0; pixel >= 0 && c < depth; c++)
                y->values[i] += x->values[(first_channel + c) * area + pixel] *
                                kernel->values[(map * depth + c) * taps + tap];
        }
    }
    return y;
}

tensor *convolve(tensor *x, int64_t maps, nb_dims window, bool biased,
                 nb_convolution_options options) {
    nb_dims dims = {window.rank + 2, {maps, x->dims.d[1] / (options.groups ? options.groups : 1)}};
    memcpy(dims.d + 2, window.d, (size_t)window.rank * sizeof *dims.d);
    double bound = sqrt(3 / fmax((double)(dims.d[1] * nb_dims_volume(window)), 1));
    tensor *kernel = weights(x->type, dims, -bound, bound);
    return convolution(x, kernel, biased ? weights(x->type, NB_DIMS(maps), -0.5, 0.5) : NULL,
                       options);
}

tensor *pooling(tensor *x, nb_pooling kind, nb_dims window, nb_pooling_options options) {
    sweep sweeps[NB_MAX_RANK] = {0};
    tensor *y = result_of(nb_network_add_pooling_nd(network(), x->handle, kind, window, &options),
                          kind == NB_POOLING_ARGMAX ? NB_INT64 : x->type,
                          plan_sweeps(x->dims, window, &options, sweeps));
    int64_t area = nb_dims_volume(spatial_axes(x->dims));
    for (int64_t i = 0; i < y->count; i++) {
        nb_dims at = position_of(y->dims, i);
        const double *channel = x->values + (at.d[0] * x->dims.d[1] + at.d[1]) * area;
        totals t = nothing;
        double padded = 0, best = 0;
        for (int64_t tap = 0; tap < nb_dims_volume(window); tap++) {
            int64_t pixel = locate(sweeps, at, position_of(window, tap));
            padded += pixel != PAST_PADDING;
            if (pixel >= 0 && channel[pixel] > t.most)
                best = (double)pixel;
            if (pixel >= 0)
                accumulate(&t, channel[pixel]);
        }
        const double all[] = {t.most, t.sum / (options.count_padding ? padded : t.count), t.sum,
                              best};
        y->values[i] = all[kind];
    }
    return y;
}
