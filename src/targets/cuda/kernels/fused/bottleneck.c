/* Tactics for bottleneck.cu: "bottleneck threads=256 rows=7 columns=14 patch_rows=7
 * patch_columns=1 groups=2 stages=2 split=1". */
#include "targets/cuda/kernels/fused/bottleneck.h"

extern const char nb_source_bottleneck[], nb_source_bottleneck_tile[],
    nb_source_bottleneck_phases[];

enum { MOST_FILTER = 7, MOST_STRIDE = 2, MOST_DILATION = 4, MOST_CHANNELS = 1 << 14 };

static bool find_window(const nb_step *step, nb_bottleneck *b) {
    nb_expr_pool *pool = step->pool;
    for (int axis = 0; axis < 2; axis++) {
        int64_t filter = nb_fixed_extent(step, step->w.shape.d[2 + axis]);
        nb_expr padding = step->attributes.padding[axis];
        if (filter < 1 || filter > MOST_FILTER || step->attributes.stride[axis] > MOST_STRIDE ||
            step->attributes.dilation[axis] > MOST_DILATION ||
            nb_expr_low(pool, padding) < -INT16_MAX || nb_expr_high(pool, padding) > INT16_MAX)
            return false;
        b->filter[axis] = (int)filter;
        b->stride[axis] = (int)step->attributes.stride[axis];
        b->dilation[axis] = (int)step->attributes.dilation[axis];
        b->most_input[axis] =
            (int)nb_smaller(nb_larger(nb_expr_high(pool, step->x.shape.d[2 + axis]), 1), INT16_MAX);
    }
    return true;
}

/* Whether it has one filter for each of the expansion's channels, over just that result. */
static bool convolves_expansion(const nb_step *step, const nb_product *expansion) {
    nb_expr_pool *pool = step->pool;
    nb_product input = {.step = step, .m = expansion->m, .k = expansion->n};
    return step->kind == NB_STEP_CONV && step->x.shape.rank == 4 && !step->attributes.transposed &&
           nb_part_is_plain(step) && step->attributes.groups == expansion->n &&
           nb_fixed_extent(step, step->x.shape.d[1]) == expansion->n &&
           nb_fixed_extent(step, step->w.shape.d[0]) == expansion->n &&
           step->x.type == expansion->step->x.type && step->w.type == step->x.type &&
           nb_view_is_whole(pool, &step->x, NB_LAYOUT_CHANNELS_LAST) &&
           nb_view_is_whole(pool, &step->w, NB_LAYOUT_CHANNELS_LAST) &&
           nb_expr_same(pool, nb_shape_volume(pool, &step->x.shape),
                        nb_expr_times(pool, input.m, input.k)) &&
           nb_part_feeds(expansion->step, &input);
}

static bool as_bottleneck(const nb_cuda_device *device, const nb_step *chain, nb_bottleneck *b) {
    const nb_step *parts = chain->parts;
    if (chain->part_count != 3 || nb_part_is_kept(parts) || nb_part_is_kept(parts + 1) ||
        !nb_part_as_product(parts, &b->expansion) || !nb_part_as_product(parts + 2, &b->projection))
        return false;
    b->depthwise = parts + 1;
    return nb_part_suits_tensor_cores(device, parts) &&
           nb_part_suits_tensor_cores(device, parts + 2) && parts[2].x.type == parts->x.type &&
           b->expansion.k * b->expansion.size % 16 == 0 && b->expansion.n % 8 == 0 &&
           nb_larger(nb_larger(b->expansion.k, b->expansion.n), b->projection.n) <= MOST_CHANNELS &&
           convolves_expansion(b->depthwise, &b->expansion) &&
           nb_part_feeds(b->depthwise, &b->projection) && find_window(b->depthwise, b);
}

static nb_status propose(nb_cuda_device *device, const nb_problem *problem, nb_specs *specs) {
    nb_bottleneck b;
    return as_bottleneck(device, problem->step, &b)
               ? nb_bottleneck_propose(device, problem, &b, specs)
               : NB_OK;
}

static void define_sizes(nb_kernel_source *source, const nb_bottleneck *b,
                         const nb_bottleneck_tiling *t) {
    const struct {
        const char *name;
        int64_t value;
    } all[] = {{"IN_CHANNELS", b->expansion.k},
               {"WIDE_CHANNELS", b->expansion.n},
               {"OUT_CHANNELS", b->projection.n},
               {"THREADS", t->threads},
               {"BLOCKS_AT_ONCE", t->blocks_at_once},
               {"SHARED_BYTES", (int64_t)t->shared},
               {"TILE_HEIGHT", t->tile[0]},
               {"TILE_WIDTH", t->tile[1]},
               {"PATCH_HEIGHT", t->patch[0]},
               {"PATCH_WIDTH", t->patch[1]},
               {"INSIDE_HEIGHT", t->inside[0]},
               {"INSIDE_WIDTH", t->inside[1]},
               {"GROUPS", t->groups},
               {"STAGES", t->stages},
               {"EXPAND_BLOCKS", t->expand_blocks},
               {"WIDE_PITCH", t->wide_pitch},
               {"APART", t->apart},
               {"WARPS_M", t->warps_m},
               {"WARPS_N", t->warps_n},
               {"SPLIT", t->split}};
    for (size_t i = 0; i < NB_COUNT(all); i++)
        nb_source_constant(source, all[i].name, all[i].value);
    nb_source_define(source, "CLUSTERED", t->split > 1);
}

static nb_status describe(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                          nb_kernel_call *call) {
    nb_bottleneck b;
    nb_bottleneck_tiling t;
    if (!as_bottleneck(device, problem->step, &b) || !nb_bottleneck_parse(device, &b, spec, &t))
        return NB_DECLINE(spec);
    nb_kernel_source source = nb_flat_source_begin(problem->step, call);
    nb_part_define(&source, "expansion", b.expansion.step,
                   (nb_epilogue_form){.lanes = 8, .starts_sums = true, .stays_on_chip = true});
    nb_part_define(&source, "depthwise", b.depthwise,
                   (nb_epilogue_form){.lanes = 2, .starts_sums = true, .stays_on_chip = true});
    nb_part_define(&source, "projection", b.projection.step,
                   (nb_epilogue_form){.lanes = nb_product_store_width(&b.projection)});
    nb_source_define_window(&source, b.depthwise);
    define_sizes(&source, &b, &t);
    nb_source_define(&source, "WARPGROUPS", false);
    nb_text_append(&source.text, "%s%s%s%s%s", t.split > 1 ? nb_source_hopper : "", nb_source_tf32,
                   nb_source_bottleneck_tile, nb_source_bottleneck_phases, nb_source_bottleneck);
    call->threads = (unsigned)t.threads;
    call->grid[0] = nb_patch_count(b.depthwise, t.tile[0], t.tile[1]);
    call->grid[1] = nb_expr_number(source.pool, t.split);
    call->cluster = (unsigned)t.split;
    return nb_source_end(&source, device, "bottleneck", t.shared);
}

static nb_status make(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                      nb_tactic **tactic) {
    return nb_kernel_tactic_make(device, problem, spec, describe, tactic);
}

const nb_cuda_family nb_bottleneck_family = {"bottleneck", propose, make, NULL};
