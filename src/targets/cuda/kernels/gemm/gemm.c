/* Tactics for gemm.cu. */
#include "targets/cuda/kernels/gemm/gemm.h"

enum { MOST_BATCH = 65535, MOST_PADDING = 1024, MOST_HELD_WEIGHT_WORDS = 8 };

static const nb_epilogue_form form = {.lanes = 8, .has_groups = true};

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
    if (step->shape.rank != 4 || !nb_view_is_whole(pool, &step->w, NB_LAYOUT_CHANNELS_LAST) ||
        !nb_view_has_pitch(pool, &step->x, nb_step_library_order(step), &pitch))
        return false;
    int64_t groups = step->attributes.groups, channels = nb_fixed_extent(step, w[1]),
            n = nb_fixed_extent(step, w[0]) / groups;
    int64_t k = channels * nb_fixed_extent(step, w[2]) * nb_fixed_extent(step, w[3]);
    *gemm = (nb_gemm){.windowed = true,
                      .batch = nb_expr_number(pool, groups),
                      .m = nb_expr_mul(pool, y[0], nb_expr_mul(pool, y[2], y[3])),
                      .n = n,
                      .k = k,
                      .channels = channels,
                      .x_row = pitch,
                      .x_batch = nb_expr_number(pool, groups > 1 ? channels : 0),
                      .w_row = nb_expr_number(pool, k),
                      .w_batch = nb_expr_number(pool, groups > 1 ? k * n : 0)};
    bool is_modest = groups == 1 || channels > 1;
    for (int axis = 0; axis < 2; axis++)
        is_modest = is_modest &&
                    nb_expr_high(pool, step->attributes.padding[axis]) <= MOST_PADDING &&
                    step->attributes.stride[axis] <= MOST_PADDING &&
                    step->attributes.dilation[axis] <= MOST_PADDING;
    return is_modest;
}

static bool suits_tensor_cores(const nb_step *step) {
    return step->x.type == step->w.type &&
           (nb_step_is_quantized(step) || nb_type_is_half(step->x.type) || step->allows_tf32);
}

/* An odd number of 16 bytes spreads neighbours over the banks. */
static int staged_words(const nb_step *step) {
    nb_flat_needs needs = nb_epilogue_measure(step, form);
    return nb_step_is_quantized(step) || needs.prepares ||
                   needs.weight_words > MOST_HELD_WEIGHT_WORDS
               ? 4 * ((needs.weight_words + 3) / 4 | 1)
               : 0;
}

static bool as_gemm(const nb_cuda_device *device, const nb_step *step, nb_gemm *gemm) {
    nb_expr_pool *pool = step->pool;
    nb_step matmul;
    if (device->architecture < 80 || !nb_step_suits_own_kernels(step) || !suits_tensor_cores(step))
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
    gemm->size = (int)nb_type_size(gemm->type);
    gemm->access = gemm->size * common_alignment(pool, strides, NB_COUNT(strides), 16 / gemm->size);
    if (gemm->n <= 0 || gemm->k <= 0 ||
        (gemm->windowed && step->x_quantization.zero_points.type && gemm->access < 4))
        return false;
    gemm->staged_words = staged_words(step);
    /* Rows past the last of a tile are located too, though never read. */
    return nb_expr_high(pool, gemm->batch) <= MOST_BATCH &&
           nb_larger(nb_expr_high(pool, gemm->x_row),
                     nb_larger(gemm->n, nb_expr_high(pool, gemm->w_row))) < 1 << 16;
}

static nb_status propose(nb_cuda_device *device, const nb_problem *problem, nb_specs *specs) {
    nb_gemm gemm;
    return as_gemm(device, problem->step, &gemm) ? nb_gemm_propose(device, problem, &gemm, specs)
                                                 : NB_OK;
}

/* Spells out wgmma, and its operands, for a warpgroup's share of N. */
static void define_product(nb_kernel_source *source, nb_type type, int n) {
    const char *name = type == NB_FLOAT16    ? "f16"
                       : type == NB_BFLOAT16 ? "bf16"
                       : type == NB_FLOAT32  ? "tf32"
                       : type == NB_INT8     ? "s8"
                                             : "e4m3";
    /* Floats may be negated, and those of 16 bits transposed too. */
    const char *options = type == NB_INT8 ? "" : nb_type_is_half(type) ? ", 1, 1, 0, 0" : ", 1, 1";
    int count = n / 2;
    nb_text_append(nb_source_macro(source, "PRODUCT_INSTRUCTION"),
                   " \"wgmma.mma_async.sync.aligned.m64n%dk%zu.%s.%s.%s {", n,
                   32 / nb_type_size(type), type == NB_INT8 ? "s32" : "f32", name, name);
    for (int i = 0; i < count; i++)
        nb_text_append(&source->text, "%s%%%d", i ? ", " : "", i);
    nb_text_append(&source->text, "}, %%%d, %%%d, p%s;\"\n", count, count + 1, options);
    nb_source_macro(source, "PRODUCT_ACCUMULATORS");
    for (int i = 0; i < count; i++)
        nb_text_append(&source->text, "%s \"+%c\"(accumulators[%d][%d])", i ? "," : "",
                       type == NB_INT8 ? 'r' : 'f', i / 4, i % 4);
    nb_text_append(&source->text, "\n");
}

static void define_problem(nb_kernel_source *source, const nb_step *step, const nb_gemm *gemm) {
    nb_source_define_factors(source, step);
    nb_source_define_epilogue(source, step, form);
    if (gemm->windowed)
        nb_source_define_window(source, step);
    nb_text_append(nb_source_macro(source, "ACCUMULATOR_TYPE"), " %s\n",
                   gemm->type == NB_INT8 ? "int" : "float");
    nb_source_define(source, "WINDOWED", gemm->windowed);
    nb_source_constant(source, "TRANSPOSED", step->attributes.transposed);

    nb_source_define_size(source, "SHAPE_M", gemm->m);
    nb_source_constant(source, "SHAPE_N", gemm->n);
    nb_source_constant(source, "SHAPE_K", gemm->k);
    nb_source_constant(source, "IN_CHANNELS", gemm->channels);
    nb_source_define_size(source, "X_ROW", gemm->x_row);
    nb_source_define_size(source, "X_BATCH", gemm->x_batch);
    nb_source_define_size(source, "W_ROW", gemm->w_row);
    nb_source_define_size(source, "W_BATCH", gemm->w_batch);
    nb_source_constant(source, "ACCESS", gemm->access);
    nb_source_constant(source, "STAGED_WORDS", gemm->staged_words);
}

static nb_status describe(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                          nb_kernel_call *call) {
    const nb_step *step = problem->step;
    nb_expr_pool *pool = step->pool;
    nb_gemm gemm;
    nb_gemm_tiling tiling;
    if (!as_gemm(device, step, &gemm) || !nb_gemm_parse(device, &gemm, spec, &tiling))
        return NB_DECLINE(spec);
    nb_kernel_source source = nb_flat_source_begin(step, call);
    define_problem(&source, step, &gemm);
    nb_source_constant(&source, "TILE_M", tiling.m);
    nb_source_constant(&source, "TILE_N", tiling.n);
    nb_source_constant(&source, "WARPS_M", tiling.warps_m);
    nb_source_constant(&source, "WARPS_N", tiling.warps_n);
    nb_source_constant(&source, "STAGES", tiling.stages);
    nb_source_constant(&source, "SPLIT", tiling.split);
    nb_source_define(&source, "CLUSTERED", tiling.split > 1);
    nb_source_define(&source, "WARPGROUPS", tiling.warpgroups);
    nb_source_constant(&source, "BLOCKS_AT_ONCE", nb_gemm_blocks_at_once(&tiling));
    if (tiling.warpgroups)
        define_product(&source, gemm.type, tiling.n / tiling.warps_n);
    nb_text_append(&source.text, "%s%s%s%s%s%s",
                   tiling.warpgroups || tiling.split > 1 ? nb_source_hopper : "",
                   nb_source_gemm_tiling, nb_source_gemm_loads, nb_source_gemm_products,
                   nb_source_gemm_finish, nb_source_gemm);
    call->threads = (unsigned)(32 * tiling.warps_m * tiling.warps_n);
    call->cluster = (unsigned)tiling.split;
    call->grid[0] =
        nb_expr_times(pool, nb_expr_div_up(pool, gemm.m, nb_expr_number(pool, tiling.m)),
                      nb_divide_up(gemm.n, tiling.n));
    call->grid[1] = nb_expr_number(pool, tiling.split);
    call->grid[2] = gemm.batch;
    return nb_source_end(&source, device, "gemm", nb_gemm_shared_bytes(&gemm, &tiling));
}

static nb_status make(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                      nb_tactic **tactic) {
    return nb_product_tactic_make(device, problem, spec, describe, form.is_centered, tactic);
}

const nb_cuda_family nb_gemm_family = {"gemm", propose, make, NULL};
