/* What the CUDA target tells the compiler. */
#include "targets/cuda/cuda_target.h"
#include "targets/cuda/kernels/attention/attention.h"
#include "targets/cuda/kernels/conv/depthwise.h"
#include "targets/cuda/kernels/conv/direct.h"
#include "targets/cuda/kernels/gemv/gemv.h"
#include "targets/cuda/kernels/routines/routines.h"

/* Only `direct` has such a window, and it takes floats. */
static bool is_long_depthwise(const nb_expr_pool *pool, const nb_node *call) {
    nb_dims w = nb_shape_to_dims(pool, &call->inputs[1]->shape);
    return call->primitive == NB_CONV && w.d[1] == 1 && w.d[2] * w.d[3] > NB_MAX_DEPTHWISE_TAPS;
}

static nb_quantized_use quantized_use(const nb_device *device, const nb_expr_pool *pool,
                                      const nb_node *call) {
    if (nb_node_has_codes(call))
        return NB_QUANTIZED;
    int least = call->attributes.quantized[0].type == NB_INT8 ? 75 : 89;
    return ((const nb_cuda_device *)device)->architecture >= least &&
                   nb_suits_matrix_units(pool, call) && !is_long_depthwise(pool, call)
               ? NB_QUANTIZED
               : NB_DEQUANTIZED;
}

/* Whether a convolution has so few channels, in or out, that the stem or planar kernel takes less
 * time than copying its input to the layout and type that matrix units need. */
static bool is_light(const nb_expr_pool *pool, const nb_node *conv) {
    enum { FEW = 4, MOST_PRODUCTS_AN_INPUT = 50, MOST_PRODUCTS_A_PIXEL = 1536 };
    nb_dims kernel = nb_shape_to_dims(pool, &conv->inputs[1]->shape);
    int64_t weights = nb_dims_volume(kernel);
    bool is_plain = conv->primitive == NB_CONV && kernel.rank == 4 && weights > 0 &&
                    conv->attributes.groups == 1 && !conv->attributes.transposed &&
                    conv->input_count == 2;
    for (int axis = 0; axis < 2; axis++)
        is_plain =
            is_plain && conv->attributes.stride[axis] <= 2 && conv->attributes.dilation[axis] == 1;
    return is_plain &&
           ((kernel.d[0] <= FEW && weights / kernel.d[1] <= MOST_PRODUCTS_AN_INPUT) ||
            (kernel.d[1] <= FEW && kernel.d[0] % 8 == 0 && weights <= MOST_PRODUCTS_A_PIXEL));
}

/* Weights are dense, with the summed axis innermost. Matrix units take 8-bit values only so. */
static bool reads(nb_expr_pool *pool, const nb_node *call, int input, const nb_view *view) {
    if (call->primitive == NB_ATTENTION)
        return input >= 3 || view->strides[3] == NB_ONE;
    if (call->primitive == NB_CONV)
        return nb_view_is_whole(pool, view, NB_LAYOUT_CHANNELS_LAST) ||
               (input == 0 && (is_light(pool, call) ? nb_view_is_whole(pool, view, NB_LAYOUT_LINEAR)
                                                    : nb_view_is_pitched_image(pool, view)));
    if (input == 1 && call->inputs[1]->constant)
        return view->offset == NB_ZERO && nb_view_is_dense(pool, view, (nb_order){{0, 2, 1}});
    return nb_view_is_matrix(pool, view, 2 - input, 1 + input) ||
           (call->input_count == 2 && nb_view_is_matrix(pool, view, 1 + input, 2 - input));
}

/* Matrix units read channels 16 bytes at a time. */
static int64_t channel_multiple(const nb_expr_pool *pool, const nb_node *call, nb_type type) {
    const nb_shape *w = &call->inputs[1]->shape;
    bool is_stem = nb_expr_low(pool, w->d[0]) % 8 == 0 && is_light(pool, call);
    bool is_direct = call->attributes.groups == 1 && nb_has_thin_sums(pool, w, 1);
    return is_stem || is_direct ? 1 : 16 / (int64_t)nb_type_size(type);
}

/* A block reduces one row, or some neighbouring columns. A second launch pays once a few blocks
 * would each have a long way to go. A part of a row fits a block's registers. */
static int64_t part_length(const nb_device *device, int64_t results, int64_t length,
                           bool runs_along_memory) {
    enum { COLUMNS = 32, FEW_BLOCKS = 64, LONG_WAY = 1 << 15, BLOCKS_EACH = 4, MOST = 8192 };
    int64_t processors = device->card.processors;
    int64_t blocks = runs_along_memory ? results : nb_divide_up(results, COLUMNS);
    if (blocks < 1 || blocks >= nb_larger(FEW_BLOCKS, processors) ||
        length < LONG_WAY / (runs_along_memory ? 1 : nb_smaller(results, COLUMNS)))
        return 0;
    int64_t part = runs_along_memory ? 1024 : 64;
    while (part < MOST && length / part / 2 >= nb_divide_up(BLOCKS_EACH * processors, blocks))
        part *= 2;
    return part;
}

const nb_abilities nb_cuda_abilities = {.routine_layout = nb_cuda_routine_layout,
                                        .routine_takes = nb_cuda_routine_takes,
                                        .fuses_attention = nb_cuda_fuses_attention,
                                        .uses_pdl = true,
                                        .chain_pays = nb_gemv_pays,
                                        .quantized_use = quantized_use,
                                        .reads = reads,
                                        .reads_wide_image = is_light,
                                        .channel_multiple = channel_multiple,
                                        .part_length = part_length};
