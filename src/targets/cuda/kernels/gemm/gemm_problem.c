/* A matmul or convolution as a problem for gemm.cu. */
#include "targets/cuda/kernels/gemm/gemm.h"

enum { MOST_BATCH = 65535, MOST_PADDING = 1024, MOST_HELD_WEIGHT_WORDS = 8 };

/* The largest power of two, up to `most`, that divides all of these. */
static int common_alignment(nb_expr_pool *pool, const nb_expr *exprs, size_t count, int most) {
    for (size_t i = 0; i < count; i++)
        while (most > 1 && !nb_expr_is_multiple(pool, exprs[i], most))
            most /= 2;
    return most;
}

static bool from_matmul(const nb_step *step, nb_gemm *gemm) {
    const nb_view *x = &step->x, *w = &step->w;
    const nb_expr *y = step->shape.d;
    bool is_batched = y[0] != NB_ONE;
    *gemm = (nb_gemm){.batch = y[0],
                      .m = y[1],
                      .n = nb_fixed_extent(step, y[2]),
                      .k = nb_fixed_extent(step, x->shape.d[2]),
                      .x_row = x->strides[1],
                      .x_batch = is_batched ? x->strides[0] : NB_ZERO,
                      .w_row = w->strides[2],
                      .w_batch = is_batched ? w->strides[0] : NB_ZERO};
    gemm->channels = gemm->k;
    return x->strides[2] == NB_ONE && w->strides[1] == NB_ONE;
}

static bool from_convolution(const nb_step *step, nb_gemm *gemm) {
    nb_expr_pool *pool = step->pool;
    const nb_expr *y = step->shape.d, *w = step->w.shape.d;
    nb_expr pitch;
    if (step->attributes.transposed || !nb_view_is_whole(pool, &step->w, NB_LAYOUT_CHANNELS_LAST) ||
        !nb_view_has_pitch(pool, &step->x, nb_step_library_order(step), &pitch))
        return false;
    int64_t groups = step->attributes.groups, channels = nb_fixed_extent(step, w[1]),
            n = nb_fixed_extent(step, w[0]) / groups;
    int64_t k = channels;
    nb_expr m = y[0];
    for (int axis = 2; axis < step->shape.rank; axis++) {
        k *= nb_fixed_extent(step, w[axis]);
        m = nb_expr_mul(pool, m, y[axis]);
    }
    *gemm = (nb_gemm){.windowed = true,
                      .batch = nb_expr_number(pool, groups),
                      .m = m,
                      .n = n,
                      .k = k,
                      .channels = channels,
                      .x_row = pitch,
                      .x_batch = nb_expr_number(pool, groups > 1 ? channels : 0),
                      .w_row = nb_expr_number(pool, k),
                      .w_batch = nb_expr_number(pool, groups > 1 ? k * n : 0)};
    bool is_modest = groups == 1 || channels > 1;
    for (int axis = 0; axis < step->shape.rank - 2; axis++)
        is_modest = is_modest &&
                    nb_expr_high(pool, step->attributes.padding[axis]) <= MOST_PADDING &&
                    step->attributes.stride[axis] <= MOST_PADDING &&
                    step->attributes.dilation[axis] <= MOST_PADDING;
    return is_modest;
}

static bool suits_tensor_cores(const nb_cuda_device *device, const nb_step *step) {
    nb_type type = step->x.type;
    return (type == step->w.type || nb_step_has_codes(step)) &&
           (nb_step_is_quantized(step) || nb_type_is_half(type) || step->allows_tf32) &&
           (device->architecture >= 80 || type == NB_FLOAT16 || type == NB_INT8);
}

/* An odd number of 16 bytes spreads neighbours over the banks. */
static int staged_words(const nb_step *step) {
    nb_flat_needs needs = nb_epilogue_measure(step, NB_GEMM_FORM);
    return nb_step_is_quantized(step) || needs.prepares ||
                   needs.weight_words > MOST_HELD_WEIGHT_WORDS
               ? 4 * ((needs.weight_words + 3) / 4 | 1)
               : 0;
}

bool nb_step_as_gemm(const nb_cuda_device *device, const nb_step *step, nb_gemm *gemm) {
    nb_expr_pool *pool = step->pool;
    nb_step matmul;
    bool suits = nb_step_has_codes(step)
                     ? nb_step_is_small(step) && nb_region_can_be_spliced(&step->epilogue)
                     : nb_step_suits_own_kernels(step);
    if (!suits || !suits_tensor_cores(device, step))
        return false;
    if (!(nb_step_as_matmul(step, &matmul) ? from_matmul(&matmul, gemm)
                                           : from_convolution(step, gemm)))
        return false;
    nb_expr strides[] = {nb_expr_number(pool, gemm->channels),
                         gemm->x_row,
                         gemm->x_batch,
                         gemm->w_row,
                         gemm->w_batch,
                         step->x.offset,
                         step->w.offset};
    gemm->type = step->x.type;
    gemm->code_bits = step->codes.bits;
    gemm->size = (int)nb_type_size(gemm->type);
    gemm->access = gemm->size * common_alignment(pool, strides, NB_COUNT(strides), 16 / gemm->size);
    if (gemm->n <= 0 || gemm->k <= 0 ||
        (gemm->windowed && step->x_quantization.zero_points.type && gemm->access < 4))
        return false;
    gemm->staged_words = staged_words(step);
    /* Rows past the last of a tile are located too, though never read. */
    return nb_expr_high(pool, gemm->batch) <= MOST_BATCH &&
           nb_larger(nb_expr_high(pool, gemm->x_row), nb_expr_high(pool, gemm->w_row)) < 1 << 16;
}
