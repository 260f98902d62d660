/* Tactics for depthwise.cu: "depthwise lanes=8 rows=2 columns=2". */
#include "targets/cuda/kernels/conv/depthwise.h"

enum { THREADS = 128, MOST_SPAN = 64, MOST_REGISTERS = 170 };

typedef nb_patch patch;

static int64_t taps_of(const nb_step *step) {
    return nb_fixed_extent(step, step->w.shape.d[2]) * nb_fixed_extent(step, step->w.shape.d[3]);
}

bool nb_depthwise_applies(const nb_step *step, nb_patch p) {
    if (step->kind != NB_STEP_CONV || step->x.shape.rank != 4 || step->attributes.transposed ||
        !nb_step_suits_own_kernels(step) || step->attributes.groups == 1 ||
        nb_fixed_extent(step, step->x.shape.d[1]) != step->attributes.groups ||
        nb_fixed_extent(step, step->w.shape.d[0]) != step->attributes.groups ||
        nb_step_reads_planar(step) ||
        !nb_view_is_whole(step->pool, &step->w, NB_LAYOUT_CHANNELS_LAST))
        return false;
    int64_t size = (int64_t)nb_type_size(step->x.type), taps = taps_of(step);
    if (p.lanes < 1 || p.lanes > nb_view_alignment(step->pool, &step->x) / size ||
        p.lanes & (p.lanes - 1) || p.height < 1 || p.height > 16 || p.width < 1 || p.width > 16)
        return false;
    for (int axis = 0; axis < 2; axis++)
        if (step->attributes.stride[axis] > 4 ||
            nb_fixed_extent(step, step->w.shape.d[2 + axis]) * step->attributes.dilation[axis] >
                MOST_SPAN ||
            nb_expr_high(step->pool, step->attributes.padding[axis]) > MOST_SPAN)
            return false;
    int64_t registers =
        p.lanes * (taps * (p.height * p.width > 1 ? 4 : size) / 4 + p.height * p.width);
    return taps >= 1 && taps <= NB_MAX_DEPTHWISE_TAPS && step->attributes.groups % p.lanes == 0 &&
           registers <= MOST_REGISTERS;
}

static nb_expr thread_count(const nb_step *step, patch p) {
    return nb_expr_times(step->pool, nb_patch_count(step, p.height, p.width),
                         step->attributes.groups / p.lanes);
}

/* From the most work for a thread to the least. Those that leave the GPU mostly idle come last. */
static nb_status propose(nb_cuda_device *device, const nb_problem *problem, nb_specs *specs) {
    static const patch patches[] = {{4, 4, 2}, {8, 2, 2}, {4, 7, 2}, {4, 2, 2}, {2, 4, 4},
                                    {2, 7, 2}, {8, 4, 1}, {4, 7, 1}, {2, 7, 7}, {2, 7, 1},
                                    {4, 2, 1}, {2, 2, 2}, {8, 1, 1}, {4, 1, 1}, {2, 1, 1},
                                    {1, 2, 2}, {1, 1, 1}};
    int room = 1 + 2 * problem->level;
    for (size_t i = 0; i < NB_COUNT(patches) && room; i++) {
        patch p = patches[i];
        if (!nb_depthwise_applies(problem->step, p))
            continue;
        int64_t threads = nb_evaluate(problem->opt, thread_count(problem->step, p));
        if (p.height * p.width > 1 && problem->level < 5 &&
            threads < (int64_t)device->base.info.processors * THREADS)
            continue;
        NB_TRY(nb_specs_add(specs, "depthwise lanes=%d rows=%d columns=%d", (int)p.lanes,
                            (int)p.height, (int)p.width));
        room--;
    }
    return NB_OK;
}

void nb_depthwise_define(nb_kernel_source *source, const nb_step *step, nb_patch p,
                         bool stays_on_chip) {
    nb_source_define_factors(source, step);
    nb_source_define_epilogue(source, step,
                              (nb_epilogue_form){.lanes = (int)p.lanes,
                                                 .starts_sums = true,
                                                 .stays_on_chip = stays_on_chip,
                                                 .is_centered = true});
    nb_source_define_window(source, step);
    nb_source_define_size(source, "X_PITCH", nb_pixel_pitch(step));
    nb_source_constant(source, "CHANNELS", step->attributes.groups);
    nb_source_constant(source, "LANES", p.lanes);
    nb_source_constant(source, "PATCH_HEIGHT", p.height);
    nb_source_constant(source, "PATCH_WIDTH", p.width);
    nb_text_append(&source->text, "%s", nb_source_depthwise_patch);
}

static nb_status describe(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                          nb_kernel_call *call) {
    const nb_step *step = problem->step;
    patch p = {nb_spec_number(spec, "lanes", 0), nb_spec_number(spec, "rows", 0),
               nb_spec_number(spec, "columns", 0)};
    if (!nb_depthwise_applies(step, p))
        return NB_DECLINE(spec);
    nb_kernel_source source = nb_flat_source_begin(step, call);
    nb_depthwise_define(&source, step, p, false);
    nb_source_constant(&source, "THREADS", THREADS);
    nb_text_append(&source.text, "%s", nb_source_depthwise);
    call->threads = THREADS;
    call->grid[0] =
        nb_expr_div_up(step->pool, thread_count(step, p), nb_expr_number(step->pool, THREADS));
    return nb_source_end(&source, device, "depthwise", 0);
}

static nb_status make(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                      nb_tactic **tactic) {
    return nb_product_tactic_make(device, problem, spec, describe, true, tactic);
}

const nb_cuda_family nb_depthwise_family = {"depthwise", propose, make, NULL};
