/* A step at fixed sizes, in oneDNN's terms. */
#include "targets/cpu/onednn/onednn.h"

nb_onednn_tensor nb_onednn_tensor_of(const nb_view *view, const nb_sizes *sizes) {
    nb_onednn_tensor tensor = {.rank = view->shape.rank};
    for (int axis = 0; axis < view->shape.rank; axis++) {
        tensor.dims[axis] = nb_evaluate(sizes, view->shape.d[axis]);
        tensor.strides[axis] = nb_evaluate(sizes, view->strides[axis]);
    }
    return tensor;
}

/* Not empty, and with numbers whose products cannot wrap. */
static bool is_ordinary(const nb_onednn_tensor *tensor) {
    double volume = 1;
    for (int axis = 0; axis < tensor->rank; axis++) {
        double extent = (double)tensor->dims[axis];
        volume *= extent;
        if (extent < 1 || extent > INT32_MAX ||
            __builtin_fabs(extent * (double)tensor->strides[axis]) > 0x1p44)
            return false;
    }
    return volume <= 0x1p44;
}

/* Gives each axis of extent 1 the stride that a dense tensor would have. It addresses nothing, but
 * oneDNN recognizes layouts by their strides. A repeated matrix becomes a batch of one. */
static void tidy_matrices(nb_onednn_tensor *t) {
    int64_t *dims = t->dims, *strides = t->strides;
    if (strides[0] == 0)
        dims[0] = 1;
    if (dims[2] == 1)
        strides[2] = 1;
    if (dims[1] == 1)
        strides[1] = strides[2] == 1 ? dims[2] : 1;
    if (dims[0] == 1)
        strides[0] = nb_larger(dims[1] * strides[1], dims[2] * strides[2]);
}

static nb_onednn_tensor as_image(const nb_onednn_tensor *matrix) {
    int64_t rows = matrix->dims[1], columns = matrix->dims[2];
    return (nb_onednn_tensor){
        4, {1, columns, 1, rows}, {rows * columns, 1, rows * columns, columns}};
}

static nb_onednn_tensor without_batch(const nb_onednn_tensor *t) {
    return (nb_onednn_tensor){2, {t->dims[1], t->dims[2]}, {t->strides[1], t->strides[2]}};
}

/* oneDNN 2 blocks the weights only at rank 2. A batch that varies keeps its axis even where it is
 * 1, since all sizes share one packed copy of the weights. */
static void drop_single_batch(const nb_step *step, nb_onednn_call *call) {
    if (step->shape.d[0] != NB_ONE)
        return;
    call->x = without_batch(&call->x);
    call->w = without_batch(&call->w);
    call->bias = without_batch(&call->bias);
    call->result = without_batch(&call->result);
}

static nb_status describe_matmul(const nb_step *step, nb_onednn_call *call, bool as_convolution) {
    tidy_matrices(&call->x);
    tidy_matrices(&call->w);
    tidy_matrices(&call->result);
    int64_t depth = call->w.dims[1], columns = call->w.dims[2];
    call->bias = (nb_onednn_tensor){3, {1, 1, columns}, {columns, columns, 1}};
    if (!as_convolution) {
        drop_single_batch(step, call);
        return NB_OK;
    }
    if (call->result.dims[0] != 1 || call->x.strides[1] != depth || call->x.strides[2] != 1 ||
        call->result.strides[1] != columns)
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "the matmul is no convolution");
    *call = (nb_onednn_call){
        .operation = NB_ONEDNN_CONVOLUTION,
        .x = as_image(&call->x),
        .w = {4, {columns, depth, 1, 1}, {call->w.strides[2], call->w.strides[1], 1, 1}},
        .bias = {1, {columns}, {1}},
        .result = as_image(&call->result),
        .stride = {1, 1}};
    return NB_OK;
}

/* The strides that oneDNN expects of a dense channels-last tensor, even along an extent of 1. */
static void set_channels_last(nb_onednn_tensor *tensor) {
    nb_order order = nb_layout_order(NB_LAYOUT_CHANNELS_LAST, (int)tensor->rank);
    for (int64_t place = tensor->rank - 1, stride = 1; place >= 0; place--) {
        tensor->strides[order.axis[place]] = stride;
        stride *= tensor->dims[order.axis[place]];
    }
}

static void split_groups(nb_onednn_tensor *w, int64_t groups) {
    for (int64_t axis = w->rank++; axis > 0; axis--) {
        w->dims[axis] = w->dims[axis - 1];
        w->strides[axis] = w->strides[axis - 1];
    }
    w->dims[0] = groups;
    w->dims[1] /= groups;
    w->strides[0] *= w->dims[1];
}

static void describe_convolution(const nb_step *step, const nb_sizes *sizes, nb_onednn_call *call) {
    call->operation = step->attributes.transposed ? NB_ONEDNN_DECONVOLUTION : NB_ONEDNN_CONVOLUTION;
    call->bias = (nb_onednn_tensor){1, {call->result.dims[1]}, {1}};
    set_channels_last(&call->x);
    set_channels_last(&call->result);
    const int64_t *image = (step->attributes.transposed ? &call->result : &call->x)->dims + 2;
    const int64_t *windows = (step->attributes.transposed ? &call->x : &call->result)->dims + 2;
    for (int axis = 0; axis + 2 < call->x.rank; axis++) {
        int64_t stride = call->stride[axis] = step->attributes.stride[axis];
        int64_t taps = call->w.dims[axis + 2];
        call->gap[axis] = taps > 1 ? step->attributes.dilation[axis] - 1 : 0;
        call->before[axis] = nb_evaluate(sizes, step->attributes.padding[axis]);
        int64_t reach = (windows[axis] - 1) * stride + (taps - 1) * (call->gap[axis] + 1) + 1;
        int64_t after = reach - call->before[axis] - image[axis];
        /* Less than a stride of the image may be left over without a word. */
        call->after[axis] = after < 0 && after > -stride ? 0 : after;
    }
    if (step->attributes.groups > 1)
        split_groups(&call->w, step->attributes.groups);
}

nb_status nb_onednn_describe(const nb_step *step, const nb_view *result, const nb_sizes *sizes,
                             bool as_convolution, nb_onednn_call *call) {
    *call = (nb_onednn_call){.x = nb_onednn_tensor_of(&step->x, sizes),
                             .w = nb_onednn_tensor_of(&step->w, sizes),
                             .result = nb_onednn_tensor_of(result, sizes)};
    bool ok = is_ordinary(&call->x) && is_ordinary(&call->w) && is_ordinary(&call->result);
    for (int axis = 0; axis < NB_MAX_SPATIAL; axis++)
        ok = ok && __builtin_fabs((double)nb_evaluate(sizes, step->attributes.padding[axis])) <=
                       INT32_MAX;
    if (!ok)
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "oneDNN is given no tensors that are empty or huge");
    if (step->kind == NB_STEP_MATMUL)
        return describe_matmul(step, call, as_convolution);
    describe_convolution(step, sizes, call);
    return NB_OK;
}
