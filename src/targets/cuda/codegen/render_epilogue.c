#include "targets/cuda/codegen/render_epilogue.h"
#include "ir/step/generate.h"

bool nb_step_suits_own_kernels(const nb_step *step) {
    return nb_step_is_product(step) && nb_step_is_small(step) &&
           nb_region_can_be_spliced(&step->epilogue) &&
           (nb_step_is_quantized(step) ? nb_step_can_pack_scales(step)
                                       : nb_compute_type(step->x.type) == NB_FLOAT32 &&
                                             nb_compute_type(step->w.type) == NB_FLOAT32);
}

/* ---- The flat region ---- */

typedef struct {
    nb_region region;
    int start; /* the instruction that the sums start from, or -1 for 0 */
} flat_epilogue;

static int scale_sums(nb_region *region, const nb_step *step, bool is_centered) {
    int axis = nb_step_channel_axis(step), sum = 0;
    nb_expr channel = nb_expr_variable(step->pool, axis, step->shape.d[axis]);
    nb_view factors = nb_packed_vector(step, 0), offsets = nb_packed_vector(step, 1);
    if (step->x_quantization.zero_points.type && !is_centered)
        sum = nb_region_apply(region, NB_ADD, NB_FLOAT32, sum,
                              nb_load_view(region, NB_FLOAT32, &offsets, &channel, NB_ONE), 0);
    return nb_region_apply(region, NB_MUL, NB_FLOAT32, sum,
                           nb_load_view(region, NB_FLOAT32, &factors, &channel, NB_ONE), 0);
}

static flat_epilogue flatten(const nb_step *step, nb_epilogue_form form) {
    flat_epilogue flat = {.start = -1};
    nb_epilogue_begin(step, &flat.region);
    nb_splice splice = nb_splice_begin(&step->epilogue, NULL, NULL);
    nb_links links = nb_epilogue_links(step);
    splice.values[0] = 0;
    if (nb_step_is_quantized(step)) {
        splice.values[0] = scale_sums(&flat.region, step, form.is_centered);
    } else if (form.starts_sums && links.count && nb_link_is_bias(step, links.items)) {
        const int *terms = step->epilogue.instructions.items[links.items->instruction].operands;
        flat.start = nb_splice_value(&splice, &flat.region, terms[terms[0] == 0]);
        splice.values[links.items->instruction] = 0;
    }
    for (int i = 0; i < step->epilogue.store_count; i++)
        nb_splice_store(&splice, &flat.region, i);
    bool is_conv = step->kind == NB_STEP_CONV;
    nb_region_flatten(&flat.region,
                      (nb_flattening){is_conv ? -1 : 0, nb_step_channel_axis(step),
                                      is_conv && form.has_groups ? step->attributes.groups : 1},
                      false);
    return flat;
}

nb_flat_needs nb_epilogue_measure(const nb_step *step, nb_epilogue_form form) {
    flat_epilogue flat = flatten(step, form);
    nb_renderer r = nb_flat_renderer(NULL, step, &flat.region, form.lanes);
    nb_flat_needs needs = step->pool->failed ? (nb_flat_needs){0} : nb_flat_measure(&r);
    nb_flat_renderer_release(&r);
    nb_region_release(&flat.region);
    return needs;
}

/* ---- Its text ---- */

static void write_start(nb_renderer *r, int start) {
    NB_EMIT(r, "INLINE void start(const Weights &weights, float (&accumulators)[LANES]) {\n");
    if (start >= 0) {
        nb_render_declaration(r, start);
        nb_flat_render_instruction(r, start);
    }
    for (int lane = 0; lane < r->schedule.lanes; lane++)
        NB_EMIT(r, "accumulators[%d] = %s;\n", lane,
                start >= 0 ? nb_render_value(r, start, lane).text : "0");
    NB_EMIT(r, "}\n");
}

static void write_finish(nb_renderer *r, nb_epilogue_form form) {
    bool stays_on_chip = form.stays_on_chip;
    NB_EMIT(r,
            "INLINE void %s(const Arguments &arguments, const Weights &weights, "
            "const Operands &operands, int batch, int m, int n, "
            "const float (&accumulators)[%sLANES]%s) ",
            stays_on_chip ? "compute" : "finish", form.is_paired ? "2 * " : "",
            stays_on_chip ? ", float (&values)[LANES]" : "");
    nb_flat_open(r, "batch", "m", "n");
    for (int i = 0; i < (int)r->region->instructions.count; i++) {
        nb_render_declaration(r, i);
        nb_flat_render_instruction(r, i);
    }
    for (int lane = 0; stays_on_chip && lane < r->schedule.lanes; lane++)
        NB_EMIT(r, "values[%d] = %s;\n", lane,
                nb_render_value(r, nb_render_stored_value(r, r->region->stores), lane).text);
    if (!stays_on_chip)
        nb_render_stores(r, "true");
    nb_flat_close(r);
}

void nb_source_define_epilogue(nb_kernel_source *source, const nb_step *step,
                               nb_epilogue_form form) {
    flat_epilogue flat = flatten(step, form);
    nb_renderer r = nb_flat_renderer(source, step, &flat.region, form.lanes);
    if (!step->pool->failed) {
        NB_EMIT(&r, "struct Epilogue {\n");
        nb_flat_render_loads(&r);
        if (form.starts_sums)
            write_start(&r, flat.start);
        write_finish(&r, form);
        NB_EMIT(&r, "};\n");
    }
    nb_flat_renderer_release(&r);
    nb_region_release(&flat.region);
}

/* ---- Tactics ---- */

nb_status nb_product_tactic_make(nb_cuda_device *device, const nb_problem *problem,
                                 const char *spec, nb_kernel_describer describe, bool is_centered,
                                 nb_tactic **tactic) {
    const nb_step *step = problem->step;
    nb_tactic *made = NULL;
    NB_TRY(nb_kernel_tactic_make(device, problem, spec, describe, &made));
    nb_status status = NB_OK;
    if (nb_step_is_quantized(step)) {
        nb_kernel_tactic *own = (nb_kernel_tactic *)made;
        nb_packed_scales scales;
        status = nb_packed_scales_make(device, problem, NULL, &scales);
        own->packing = scales.call;
        made->packed = scales.size;
        int64_t vectors = 1 + (scales.offsets.type && !is_centered);
        int64_t floats = vectors * nb_shape_fixed_volume(step->pool, &scales.factors.shape) - 1 -
                         nb_shape_fixed_volume(step->pool, &step->w_quantization.scales.shape);
        own->extra_bytes = (double)floats * sizeof(float);
    }
    if (status == NB_OK)
        *tactic = made;
    else
        nb_tactic_destroy(made);
    return status;
}
