/* Tactics for stem.cu: "stem lanes=8 pixels=4". */
#include "targets/cuda/codegen/render_epilogue.h"

enum { THREADS = 128, MOST_CHANNELS = 4, MOST_WEIGHTS = 2048, MOST_STRIDE = 4, MOST_PADDING = 64 };

static bool applies(const nb_step *step, int64_t lanes, int64_t pixels) {
    if (step->kind != NB_STEP_CONV || step->x.shape.rank != 4 || step->attributes.groups != 1 ||
        step->attributes.transposed || nb_step_is_quantized(step) ||
        !nb_step_suits_own_kernels(step) ||
        !nb_view_is_whole(step->pool, &step->w, NB_LAYOUT_CHANNELS_LAST) ||
        (nb_step_reads_planar(step) && !nb_view_is_whole(step->pool, &step->x, NB_LAYOUT_LINEAR)))
        return false;
    nb_dims kernel = nb_shape_to_dims(step->pool, &step->w.shape);
    for (int axis = 0; axis < 2; axis++)
        if (step->attributes.dilation[axis] != 1 || step->attributes.stride[axis] > MOST_STRIDE ||
            nb_expr_high(step->pool, step->attributes.padding[axis]) > MOST_PADDING)
            return false;
    return nb_dims_volume(kernel) > 0 && nb_dims_volume(kernel) <= MOST_WEIGHTS &&
           kernel.d[1] <= MOST_CHANNELS && (lanes == 8 || lanes == 16) &&
           kernel.d[0] % lanes == 0 && pixels >= 1 && pixels <= 8;
}

static nb_status propose(nb_cuda_device *device, const nb_problem *problem, nb_specs *specs) {
    static const int choices[][2] = {{8, 4}, {8, 1}, {16, 2}, {16, 4}, {8, 2}, {8, 8}, {16, 1}};
    (void)device;
    for (int i = 0; i < (int)NB_COUNT(choices) && i <= 2 * problem->level; i++)
        if (applies(problem->step, choices[i][0], choices[i][1]))
            NB_TRY(nb_specs_add(specs, "stem lanes=%d pixels=%d", choices[i][0], choices[i][1]));
    return NB_OK;
}

static nb_status describe(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                          nb_kernel_call *call) {
    const nb_step *step = problem->step;
    nb_expr_pool *pool = step->pool;
    int64_t lanes = nb_spec_number(spec, "lanes", 0), pixels = nb_spec_number(spec, "pixels", 0);
    if (!applies(step, lanes, pixels))
        return NB_DECLINE(spec);
    nb_dims kernel = nb_shape_to_dims(pool, &step->w.shape);
    nb_kernel_source source = nb_flat_source_begin(step, call);
    nb_source_define_factors(&source, step);
    nb_source_define_epilogue(&source, step,
                              (nb_epilogue_form){.lanes = (int)lanes, .starts_sums = true});
    nb_source_define_window(&source, step);
    nb_source_constant(&source, "X_PLANAR", nb_step_reads_planar(step));
    nb_source_define_size(&source, "X_PITCH",
                          nb_step_reads_planar(step) ? NB_ONE : nb_pixel_pitch(step));
    nb_source_constant(&source, "OUT_CHANNELS", kernel.d[0]);
    nb_source_constant(&source, "IN_CHANNELS", kernel.d[1]);
    nb_source_constant(&source, "THREADS", THREADS);
    nb_source_constant(&source, "LANES", lanes);
    nb_source_constant(&source, "PIXELS", pixels);
    nb_text_append(&source.text, "%s", nb_source_stem);
    call->threads = THREADS;
    call->grid[0] = nb_expr_div_up(
        pool, nb_expr_times(pool, nb_patch_count(step, 1, pixels), kernel.d[0] / lanes),
        nb_expr_number(pool, THREADS));
    return nb_source_end(&source, device, "stem", (size_t)nb_dims_volume(kernel) * sizeof(float));
}

static nb_status make(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                      nb_tactic **tactic) {
    return nb_kernel_tactic_make(device, problem, spec, describe, tactic);
}

const nb_cuda_family nb_stem_family = {"stem", propose, make, NULL};
