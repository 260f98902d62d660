/* Tactics for direct.cu: "direct lanes=4 columns=8". */
#include "targets/cuda/kernels/conv/direct.h"
#include "ir/step/generate.h"
#include "targets/cuda/kernels/conv/depthwise.h"

extern const char nb_source_direct[];

static bool packs(const nb_step *step) {
    return step->operands[step->w.slot].constant;
}

static nb_status describe(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                          nb_kernel_call *call) {
    const nb_step *step = problem->step;
    nb_expr_pool *pool = step->pool;
    nb_direct_tiling t;
    if (!nb_direct_applies(step) || !nb_direct_tile(step, nb_spec_number(spec, "lanes", 0),
                                                    nb_spec_number(spec, "columns", 0), &t))
        return NB_DECLINE(spec);
    int64_t maps = nb_fixed_extent(step, step->w.shape.d[0]);
    nb_kernel_source source = nb_flat_source_begin(step, call);
    nb_source_define_factors(&source, step);
    nb_source_define_epilogue(&source, step,
                              (nb_epilogue_form){.lanes = (int)t.lanes, .starts_sums = true});
    nb_source_define_window(&source, step);
    nb_source_constant(&source, "TRANSPOSED", step->attributes.transposed);
    nb_source_define_size(&source, "X_PITCH", nb_pixel_pitch(step));
    nb_source_constant(&source, "GROUP_CHANNELS", nb_fixed_extent(step, step->w.shape.d[1]));
    nb_source_constant(&source, "GROUP_MAPS", maps / step->attributes.groups);
    nb_source_constant(&source, "MAPS", maps);
    nb_source_constant(&source, "PACKED", packs(step));
    nb_source_constant(&source, "THREADS", NB_DIRECT_THREADS);
    nb_source_constant(&source, "BLOCKS_AT_ONCE", NB_DIRECT_BLOCKS_AT_ONCE);
    nb_source_constant(&source, "ACROSS", t.across);
    nb_source_constant(&source, "LANES", t.lanes);
    nb_source_constant(&source, "COLUMNS", t.columns);
    nb_source_constant(&source, "CHANNELS_AT_ONCE", t.channels_at_once);
    nb_source_constant(&source, "ACCESS", t.access);
    nb_source_constant(&source, "TAPS_AT_ONCE", t.taps_at_once);
    nb_text_append(&source.text, "%s", nb_source_direct);
    nb_expr threads = nb_expr_times(pool, nb_direct_patches(step, &t), t.across);
    call->threads = NB_DIRECT_THREADS;
    call->grid[0] =
        nb_expr_times(pool, nb_expr_div_up(pool, threads, nb_expr_number(pool, NB_DIRECT_THREADS)),
                      maps / t.lanes / t.across);
    return nb_source_end(&source, device, "direct", 0);
}

static nb_status describe_packing(nb_cuda_device *device, nb_kernel_tactic *tactic) {
    const nb_step *step = tactic->base.problem.step;
    nb_order order = step->shape.rank == 5 ? (nb_order){{2, 3, 4, 1, 0}} : (nb_order){{2, 3, 1, 0}};
    nb_view packed = nb_dense_view(step->pool, NB_PACKED_SLOT, NB_FLOAT32, step->w.shape, order);
    size_t count = (size_t)nb_shape_fixed_volume(step->pool, &packed.shape);
    tactic->base.packed = count * sizeof(float);
    tactic->extra_bytes = (double)(count * (sizeof(float) - nb_type_size(step->w.type)));
    nb_region region;
    nb_status status = nb_copying_region(step->pool, &step->w, &packed, &region);
    if (status == NB_OK)
        status = nb_region_call(device, &tactic->base.problem, &region, &tactic->packing);
    nb_region_release(&region);
    return status;
}

static nb_status make(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                      nb_tactic **tactic) {
    nb_tactic *made = NULL;
    NB_TRY(nb_kernel_tactic_make(device, problem, spec, describe, &made));
    nb_status status =
        packs(problem->step) ? describe_packing(device, (nb_kernel_tactic *)made) : NB_OK;
    if (status == NB_OK)
        *tactic = made;
    else
        nb_tactic_destroy(made);
    return status;
}

/* Whether `depthwise` holds the window in registers, and has room for a patch that repays that. */
static bool suits_depthwise(const nb_step *step) {
    enum { MOST_SIDE = 7 };
    return nb_depthwise_applies(step, (nb_patch){1, 1, 1}) &&
           nb_fixed_extent(step, step->w.shape.d[2]) <= MOST_SIDE &&
           nb_fixed_extent(step, step->w.shape.d[3]) <= MOST_SIDE;
}

static bool is_preferred(const nb_step *step) {
    return !suits_depthwise(step) &&
           nb_has_thin_sums(step->pool, &step->w.shape, step->attributes.groups);
}

static nb_status propose(nb_cuda_device *device, const nb_problem *problem, nb_specs *specs) {
    const nb_step *step = problem->step;
    return nb_direct_applies(step) && is_preferred(step) ? nb_direct_propose(device, problem, specs)
                                                         : NB_OK;
}

/* What no vendor takes still has it, and not only the generated form. */
nb_status nb_direct_last_resort(nb_cuda_device *device, const nb_problem *problem,
                                nb_specs *specs) {
    const nb_step *step = problem->step;
    nb_problem untuned = *problem;
    untuned.level = 0;
    return (step->shape.rank == 5 || step->attributes.transposed) && nb_direct_applies(step)
               ? nb_direct_propose(device, &untuned, specs)
               : NB_OK;
}

const nb_cuda_family nb_direct_family = {"direct", propose, make, NULL};
