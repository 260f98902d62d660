/* Tactics for planar.cu: "planar rows=4 split=8". */
#include "targets/cuda/codegen/render_epilogue.h"

enum { THREADS = 256, LANES = 4, MOST_REGISTERS = 160, MOST_PADDING = 64 };

static int64_t span_of(const nb_step *step, int axis, int64_t outputs) {
    return (outputs - 1) * step->attributes.stride[axis] +
           (nb_fixed_extent(step, step->w.shape.d[2 + axis]) - 1) *
               step->attributes.dilation[axis] +
           1;
}

static bool applies(const nb_step *step, int64_t height, int64_t split) {
    if (!nb_step_reads_planar(step) || step->shape.rank != 4 || step->attributes.groups != 1 ||
        step->attributes.transposed || nb_step_is_quantized(step) ||
        !nb_step_suits_own_kernels(step) ||
        !nb_view_is_whole(step->pool, &step->x, NB_LAYOUT_LINEAR) ||
        !nb_view_is_whole(step->pool, &step->w, NB_LAYOUT_CHANNELS_LAST) ||
        nb_shape_fixed_volume(step->pool, &step->w.shape) <= 0 || height < 1 || height > 8 ||
        split < 1 || split > THREADS / 32 || split & (split - 1))
        return false;
    for (int axis = 0; axis < 2; axis++)
        if (span_of(step, axis, LANES) > MOST_REGISTERS ||
            nb_expr_high(step->pool, step->attributes.padding[axis]) > MOST_PADDING)
            return false;
    return span_of(step, 0, height) * span_of(step, 1, LANES) +
               nb_fixed_extent(step, step->w.shape.d[0]) * height * LANES <=
           MOST_REGISTERS;
}

static nb_status propose(nb_cuda_device *device, const nb_problem *problem, nb_specs *specs) {
    static const int choices[][2] = {{4, 8}, {2, 4}, {8, 8}, {4, 4},
                                     {4, 2}, {2, 8}, {2, 1}, {1, 4}};
    (void)device;
    int room = 1 + 2 * problem->level;
    for (size_t i = 0; i < NB_COUNT(choices) && room; i++)
        if (applies(problem->step, choices[i][0], choices[i][1])) {
            NB_TRY(nb_specs_add(specs, "planar rows=%d split=%d", choices[i][0], choices[i][1]));
            room--;
        }
    return NB_OK;
}

static nb_status describe(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                          nb_kernel_call *call) {
    const nb_step *step = problem->step;
    nb_expr_pool *pool = step->pool;
    int64_t height = nb_spec_number(spec, "rows", 0), split = nb_spec_number(spec, "split", 0);
    if (!applies(step, height, split))
        return NB_DECLINE(spec);
    int64_t out_channels = nb_fixed_extent(step, step->w.shape.d[0]);
    bool is_aligned = nb_expr_is_number(pool, step->attributes.padding[1]) &&
                      nb_expr_low(pool, step->attributes.padding[1]) >= 0 &&
                      nb_expr_is_multiple(pool, step->x.shape.d[3], LANES);
    nb_kernel_source source = nb_flat_source_begin(step, call);
    nb_source_define_factors(&source, step);
    nb_source_define_epilogue(&source, step, (nb_epilogue_form){.lanes = 1});
    nb_source_define_window(&source, step);
    nb_source_constant(&source, "IN_CHANNELS", nb_fixed_extent(step, step->w.shape.d[1]));
    nb_source_constant(&source, "OUT_CHANNELS", out_channels);
    nb_source_constant(&source, "ALIGNED_FROM",
                       is_aligned ? nb_fixed_extent(step, step->attributes.padding[1]) % LANES
                                  : -1);
    nb_source_constant(&source, "THREADS", THREADS);
    nb_source_constant(&source, "LANES", LANES);
    nb_source_constant(&source, "PATCH_HEIGHT", height);
    nb_source_constant(&source, "SPLIT", split);
    nb_text_append(&source.text, "%s", nb_source_planar);
    call->threads = THREADS;
    call->grid[0] = nb_expr_div_up(pool, nb_patch_count(step, height, LANES),
                                   nb_expr_number(pool, THREADS / split));
    return nb_source_end(
        &source, device, "planar",
        split > 1 ? (size_t)(out_channels * height * LANES * THREADS) * sizeof(float) : 0);
}

static nb_status make(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                      nb_tactic **tactic) {
    return nb_kernel_tactic_make(device, problem, spec, describe, tactic);
}

const nb_cuda_family nb_planar_family = {"planar", propose, make, NULL};
