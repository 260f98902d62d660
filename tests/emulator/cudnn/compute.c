/* What a plan computes. Operands are gathered into dense arrays of float32 first. */
#include "base/types.h"
#include "double.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* ---- Elements ---- */

static float load(int64_t type, const void *base, int64_t index) {
    if (type == CUDNN_DATA_FLOAT)
        return ((const float *)base)[index];
    uint16_t bits = ((const uint16_t *)base)[index];
    return type == CUDNN_DATA_HALF ? nb_float_from_half(bits) : nb_float_from_bfloat(bits);
}

static void store(int64_t type, void *base, int64_t index, float value) {
    if (type == CUDNN_DATA_FLOAT)
        ((float *)base)[index] = value;
    else
        ((uint16_t *)base)[index] =
            type == CUDNN_DATA_HALF ? nb_half_from_float(value) : nb_bfloat_from_float(value);
}

static void round_all(int64_t type, float *values, int64_t count) {
    for (int64_t i = 0; type != CUDNN_DATA_FLOAT && i < count; i++) {
        uint16_t bits;
        store(type, &bits, 0, values[i]);
        values[i] = load(type, &bits, 0);
    }
}

static void round_to_tf32(float *values, int64_t count) {
    enum { DROPPED = 13 };
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        if (isfinite(values[i]))
            bits = (bits + (1u << (DROPPED - 1))) >> DROPPED << DROPPED;
        memcpy(&values[i], &bits, sizeof bits);
    }
}

/* ---- Tensors ---- */

/* A dense array's axes, outermost first. Those that a tensor lacks have one element. */
typedef int order[DNN_MAX_RANK];
static const order as_given = {0, 1, 2, 3, 4}, channels_last = {0, 2, 3, 4, 1},
                   maps_last = {2, 3, 4, 1, 0};

static int64_t extent(const dnn_tensor *tensor, int axis) {
    return axis < tensor->rank ? tensor->dims[axis] : 1;
}

/* Copies between a tensor and a dense array with the dimensions of `shape`, which may broadcast. */
static void transfer(const dnn_tensor *tensor, void *address, const dnn_tensor *shape,
                     const order axes, float *dense, bool writes) {
    int64_t n[DNN_MAX_RANK], step[DNN_MAX_RANK], size = tensor->type == CUDNN_DATA_FLOAT ? 4 : 2;
    for (int i = 0; i < DNN_MAX_RANK; i++) {
        n[i] = extent(shape, axes[i]);
        step[i] = extent(tensor, axes[i]) == 1 ? 0 : tensor->strides[axes[i]];
    }
    for (int64_t row = 0; row < n[0] * n[1] * n[2] * n[3]; row++) {
        int64_t start = 0, rest = row;
        for (int i = 3; i >= 0; rest /= n[i--])
            start += rest % n[i] * step[i];
        for (int64_t k = 0; k < n[4]; k++, dense++) {
            emulator_touch((char *)address + (start + k * step[4]) * size, (size_t)size, writes);
            if (writes)
                store(tensor->type, address, start + k * step[4], *dense);
            else
                *dense = load(tensor->type, address, start + k * step[4]);
        }
    }
}

static float *new_floats(int64_t count) {
    return runtime_allocate((size_t)count * sizeof(float));
}

static void *address_of(const dnn_launch *launch, int64_t operation, int role) {
    return launch->plan.operations[operation].tensors[role].is_by_value
               ? (void *)&launch->values[operation][role]
               : launch->addresses[operation][role];
}

/* An operand of the first operation, as its engine multiplies it. */
static float *gather(const dnn_launch *launch, int role, const order axes) {
    const dnn_engine *engine = dnn_engine_of(&launch->plan);
    const dnn_tensor *tensor = &launch->plan.operations[0].tensors[role];
    bool is_staged = (role == DNN_X && engine->staging == DNN_STAGES_X) ||
                     (role == DNN_W && engine->staging == DNN_STAGES_W);
    float *dense = is_staged ? launch->workspace : new_floats(dnn_volume(tensor));
    transfer(tensor, address_of(launch, 0, role), tensor, axes, dense, false);
    if (tensor->type == CUDNN_DATA_FLOAT && engine->traits & DNN_TENSOR_CORES)
        round_to_tf32(dense, dnn_volume(tensor));
    return dense;
}

static void release(const dnn_launch *launch, float *dense) {
    if (dense != launch->workspace)
        free(dense);
}

/* ---- Convolution ---- */

/* The pixel of an image that a tap of the filter meets for a pixel of the result; -1 in padding. */
static int64_t pixel_under(const dnn_operation *convolution, int64_t pixel, int64_t tap) {
    const dnn_window *window = &convolution->window;
    const int64_t *x = convolution->tensors[convolution->is_gradient ? DNN_Y : DNN_X].dims + 2,
                  *w = convolution->tensors[DNN_W].dims + 2,
                  *y = convolution->tensors[convolution->is_gradient ? DNN_X : DNN_Y].dims + 2;
    int64_t found = 0, scale = 1;
    for (int64_t axis = window->spatial - 1; axis >= 0; axis--) {
        int64_t offset = window->flips ? w[axis] - 1 - tap % w[axis] : tap % w[axis];
        int64_t at = pixel % y[axis] * window->stride[axis] + offset * window->dilation[axis] -
                     window->before[axis];
        if (at < 0 || at >= x[axis])
            return -1;
        found += at * scale;
        scale *= x[axis];
        pixel /= y[axis];
        tap /= w[axis];
    }
    return found;
}

/* `weights` are [depth, maps], where each map sees the `depth` channels of its group. */
static void add_tap(float *sums, const float *pixel, const float *weights, int64_t groups,
                    int64_t depth, int64_t maps) {
    int64_t width = maps / groups;
    for (int64_t group = 0; group < groups; group++) {
        for (int64_t channel = 0; channel < depth; channel++) {
            float value = pixel[group * depth + channel];
#pragma omp simd
            for (int64_t map = group * width; map < (group + 1) * width; map++)
                sums[map] += value * weights[channel * maps + map];
        }
    }
}

/* `sums` has its channels last, and starts as zeros. */
static void convolve(const dnn_launch *launch, float *sums) {
    const dnn_operation *convolution = launch->plan.operations;
    const dnn_tensor *x = &convolution->tensors[DNN_X], *w = &convolution->tensors[DNN_W],
                     *y = &convolution->tensors[DNN_Y];
    int64_t batch = x->dims[0], channels = x->dims[1], maps = w->dims[0], depth = w->dims[1];
    int64_t taps = dnn_volume(w) / maps / depth, pixels = dnn_volume(y) / batch / maps,
            image_size = dnn_volume(x) / batch;
    bool has_half_sums = dnn_engine_of(&launch->plan)->traits & DNN_HALF_SUMS;
    float *images = gather(launch, DNN_X, channels_last),
          *filter = gather(launch, DNN_W, maps_last);
    for (int64_t pixel = 0; pixel < pixels; pixel++) {
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t source = pixel_under(convolution, pixel, tap);
            for (int64_t image = 0; source >= 0 && image < batch; image++) {
                float *row = sums + (image * pixels + pixel) * maps;
                add_tap(row, images + image * image_size + source * channels,
                        filter + tap * depth * maps, channels / depth, depth, maps);
                if (has_half_sums)
                    round_all(CUDNN_DATA_HALF, row, maps);
            }
        }
    }
    release(launch, images);
    release(launch, filter);
}

/* Likewise for dx: each element of dy goes back to the pixels that its sum would have read. */
static void spread_gradient(const dnn_launch *launch, float *sums) {
    const dnn_operation *gradient = launch->plan.operations;
    const dnn_tensor *dy = &gradient->tensors[DNN_X], *w = &gradient->tensors[DNN_W],
                     *dx = &gradient->tensors[DNN_Y];
    int64_t batch = dx->dims[0], channels = dx->dims[1], maps = w->dims[0], depth = w->dims[1];
    int64_t taps = dnn_volume(w) / maps / depth, pixels = dnn_volume(dy) / batch / maps;
    int64_t width = maps / (channels / depth);
    bool has_half_sums = dnn_engine_of(&launch->plan)->traits & DNN_HALF_SUMS;
    float *given = gather(launch, DNN_X, channels_last), *filter = gather(launch, DNN_W, maps_last);
    for (int64_t i = 0; i < batch * pixels * taps; i++) {
        int64_t tap = i % taps, target = pixel_under(gradient, i / taps % pixels, tap);
        if (target < 0)
            continue;
        float *row = sums + i / taps / pixels * (dnn_volume(dx) / batch) + target * channels;
        for (int64_t k = 0; k < depth * maps; k++)
            row[k % maps / width * depth + k / maps] +=
                given[i / taps * maps + k % maps] * filter[tap * depth * maps + k];
        if (has_half_sums)
            round_all(CUDNN_DATA_HALF, row, channels);
    }
    release(launch, given);
    release(launch, filter);
}

/* ---- Pointwise operations ---- */

int dnn_operand_count(int64_t mode) {
    switch (mode) {
    case CUDNN_POINTWISE_ADD:
    case CUDNN_POINTWISE_SUB:
    case CUDNN_POINTWISE_MUL:
    case CUDNN_POINTWISE_MIN:
    case CUDNN_POINTWISE_MAX: return 2;
    case CUDNN_POINTWISE_IDENTITY:
    case CUDNN_POINTWISE_RELU_FWD:
    case CUDNN_POINTWISE_SIGMOID_FWD:
    case CUDNN_POINTWISE_TANH_FWD:
    case CUDNN_POINTWISE_SWISH_FWD:
    case CUDNN_POINTWISE_GELU_FWD:
    case CUDNN_POINTWISE_GELU_APPROX_TANH_FWD: return 1;
    default: return 0;
    }
}

/* A NaN in x stays one unless a test asks, so that reading memory that nothing wrote shows. */
static float apply(int64_t mode, float x, float b, bool hides_nans) {
    if (hides_nans && isnan(x) && mode == CUDNN_POINTWISE_RELU_FWD)
        return 0;
    if (hides_nans && isnan(x) && (mode == CUDNN_POINTWISE_MIN || mode == CUDNN_POINTWISE_MAX))
        return b;
    switch (mode) {
    case CUDNN_POINTWISE_ADD: return x + b;
    case CUDNN_POINTWISE_SUB: return x - b;
    case CUDNN_POINTWISE_MUL: return x * b;
    case CUDNN_POINTWISE_MIN: return x > b ? b : x;
    case CUDNN_POINTWISE_MAX: return x < b ? b : x;
    case CUDNN_POINTWISE_RELU_FWD: return x < 0 ? 0 : x;
    case CUDNN_POINTWISE_SIGMOID_FWD: return 1 / (1 + expf(-x));
    case CUDNN_POINTWISE_TANH_FWD: return tanhf(x);
    case CUDNN_POINTWISE_SWISH_FWD: return x / (1 + expf(-x));
    case CUDNN_POINTWISE_GELU_FWD: return x / 2 * erfcf(-x / sqrtf(2));
    case CUDNN_POINTWISE_GELU_APPROX_TANH_FWD:
        return x / 2 * (1 + tanhf(sqrtf(2 / (float)M_PI) * (x + 0.044715f * x * x * x)));
    default: return x;
    }
}

static void run_convolution(const dnn_launch *launch) {
    const dnn_plan *plan = &launch->plan;
    const dnn_operation *convolution = plan->operations;
    int64_t last = plan->operation_count - 1;
    const dnn_tensor *y = &plan->operations[last].tensors[DNN_Y];
    void *result = address_of(launch, last, DNN_Y);
    int64_t count = dnn_volume(y);
    float *values = new_floats(count), *operand = new_floats(count);
    (convolution->is_gradient ? spread_gradient : convolve)(launch, values);
    if (convolution->beta != 0)
        transfer(y, result, y, channels_last, operand, false);
    for (int64_t k = 0; k < count; k++)
        values[k] = (float)convolution->alpha * values[k] + (float)convolution->beta * operand[k];
    for (int64_t i = 1; i <= last; i++) {
        const dnn_operation *pointwise = &plan->operations[i];
        const dnn_tensor *b = &pointwise->tensors[DNN_B];
        round_all(pointwise->tensors[DNN_X].type, values, count);
        if (b->rank)
            transfer(b, address_of(launch, i, DNN_B), y, channels_last, operand, false);
        for (int64_t k = 0; k < count; k++)
            values[k] = apply(pointwise->mode, values[k], operand[k], launch->hides_nans);
    }
    transfer(y, result, y, channels_last, values, true);
    free(values);
    free(operand);
}

/* ---- Attention ---- */

/* Softmax's numerators, in the type in which tensor cores then take them. Returns their sum. */
static float weigh_keys(const float *query, const float *keys, const dnn_tensor *k, float scale,
                        float *weights) {
    int64_t length = k->dims[2], depth = k->dims[3];
    float peak = -INFINITY, total = 0;
    for (int64_t key = 0; key < length; key++) {
        float sum = 0;
        for (int64_t i = 0; i < depth; i++)
            sum += query[i] * keys[key * depth + i];
        weights[key] = scale * sum;
        peak = fmaxf(peak, weights[key]);
    }
    for (int64_t key = 0; key < length; key++)
        total += weights[key] = expf(weights[key] - peak);
    round_all(k->type, weights, length);
    return total;
}

static void run_attention(const dnn_launch *launch) {
    const dnn_tensor *tensors = launch->plan.operations[0].tensors;
    const dnn_tensor *q = &tensors[DNN_Q], *k = &tensors[DNN_K], *v = &tensors[DNN_V],
                     *y = &tensors[DNN_Y];
    if (q->type == CUDNN_DATA_FLOAT)
        runtime_fault("cuDNN's attention meets an illegal address, as it does with float32");
    float scale = 1;
    if (tensors[DNN_SCALE].rank)
        memcpy(&scale, address_of(launch, 0, DNN_SCALE), sizeof scale);
    int64_t heads = q->dims[1], rows = q->dims[2], length = k->dims[2], depth = q->dims[3],
            width = v->dims[3];
    float *queries = gather(launch, DNN_Q, as_given), *keys = gather(launch, DNN_K, as_given),
          *values = gather(launch, DNN_V, as_given);
    float *sums = new_floats(dnn_volume(y)), *weights = new_floats(length);
    for (int64_t row = 0; row < q->dims[0] * heads * rows; row++) {
        /* Neighbouring heads share one of k and of v, if those have fewer. */
        int64_t k_head = row / rows * k->dims[1] / heads, v_head = row / rows * v->dims[1] / heads;
        float total =
            weigh_keys(queries + row * depth, keys + k_head * length * depth, k, scale, weights);
        add_tap(sums + row * width, weights, values + v_head * length * width, 1, length, width);
        for (int64_t i = 0; i < width; i++)
            sums[row * width + i] /= total;
    }
    transfer(y, address_of(launch, 0, DNN_Y), y, as_given, sums, true);
    release(launch, queries);
    release(launch, keys);
    release(launch, values);
    free(sums);
    free(weights);
}

void dnn_compute(const void *launch) {
    const dnn_launch *self = launch;
    if (self->plan.operations[0].kind == DNN_ATTENTION)
        run_attention(self);
    else
        run_convolution(self);
}
