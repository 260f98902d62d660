/* Tactics for fused_gemm.cu: "fused_gemm threads=256 passes=1 columns=64", and after a
 * depthwise convolution "lanes=4 patch_rows=2 patch_columns=2" as well. */
#include "targets/cuda/kernels/fused/fused_gemm.h"

enum { MOST_ROW_BYTES = 8 << 10 };

static bool depthwise_applies(const nb_fused_gemm *gemm) {
    const nb_step *step = gemm->producer;
    return nb_depthwise_applies(step, (nb_patch){1, 1, 1}) && nb_part_is_plain(step) &&
           nb_part_feeds(step, &gemm->product);
}

static bool as_fused_gemm(const nb_cuda_device *device, const nb_step *chain, nb_fused_gemm *gemm) {
    const nb_step *first = &chain->parts[0], *second = &chain->parts[1];
    gemm->producer = first;
    if (chain->part_count != 2 || !nb_part_as_product(second, &gemm->product))
        return false;
    int64_t row_bytes = gemm->product.k * gemm->product.size;
    return nb_part_suits_tensor_cores(device, second) && row_bytes % 16 == 0 &&
           row_bytes <= MOST_ROW_BYTES &&
           (first->kind == NB_STEP_REGION ? nb_rows_apply(gemm) : depthwise_applies(gemm));
}

static nb_status propose(nb_cuda_device *device, const nb_problem *problem, nb_specs *specs) {
    nb_fused_gemm gemm;
    return as_fused_gemm(device, problem->step, &gemm)
               ? nb_fused_propose(device, problem, &gemm, specs)
               : NB_OK;
}

static void define_tiling(nb_kernel_source *source, const nb_fused_tiling *tiling) {
    nb_source_constant(source, "THREADS", tiling->threads);
    nb_source_constant(source, "PASSES", tiling->passes);
    nb_source_constant(source, "TEAM", tiling->team);
    nb_source_constant(source, "ITEMS", tiling->items);
    nb_source_constant(source, "TILE_M", tiling->m);
    nb_source_constant(source, "TILE_N", tiling->n);
    nb_source_constant(source, "WARPS_M", tiling->warps_m);
    nb_source_constant(source, "WARPS_N", tiling->warps_n);
    nb_source_constant(source, "WARPS_K", tiling->warps_k);
    nb_source_constant(source, "BLOCKS_AT_ONCE", tiling->blocks_at_once);
}

static nb_status describe(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                          nb_kernel_call *call) {
    nb_fused_gemm gemm;
    nb_fused_tiling tiling;
    if (!as_fused_gemm(device, problem->step, &gemm) ||
        !nb_fused_parse(device, &gemm, spec, &tiling))
        return NB_DECLINE(spec);
    nb_kernel_source source = nb_flat_source_begin(problem->step, call);
    define_tiling(&source, &tiling);
    nb_source_constant(&source, "SHAPE_K", gemm.product.k);
    nb_source_constant(&source, "SHAPE_N", gemm.product.n);
    nb_source_constant(&source, "KEEPS_X",
                       nb_step_writes(problem->step, gemm.product.step->x.slot));
    nb_source_constant(&source, "W_FIRST",
                       gemm.producer->kind == NB_STEP_CONV ||
                           (device->architecture >= 90 && tiling.blocks_at_once > 1));

    nb_source_open_namespace(&source, "producer");
    if (gemm.producer->kind == NB_STEP_REGION) {
        nb_rows_define(&source, &gemm, &tiling);
    } else {
        nb_depthwise_define(&source, gemm.producer, tiling.patch, true);
        nb_text_append(&source.text, "%s", nb_source_fused_depthwise);
    }
    nb_source_close_namespace(&source);
    nb_source_define_factors(&source, gemm.product.step);
    nb_source_define_epilogue(&source, gemm.product.step,
                              (nb_epilogue_form){.lanes = nb_product_store_width(&gemm.product)});
    nb_text_append(&source.text, "%s%s", nb_source_tf32, nb_source_fused_gemm);
    call->threads = (unsigned)tiling.threads;
    call->grid[0] = nb_expr_times(source.pool, nb_fused_m_tiles(&gemm, &tiling),
                                  nb_divide_up(gemm.product.n, tiling.n));
    return nb_source_end(&source, device, "fused_gemm", tiling.shared);
}

static nb_status make(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                      nb_tactic **tactic) {
    return nb_kernel_tactic_make(device, problem, spec, describe, tactic);
}

const nb_cuda_family nb_fused_gemm_family = {"fused_gemm", propose, make, NULL};
