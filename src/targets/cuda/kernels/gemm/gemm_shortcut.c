/* Two products that are only added, such as a residual block's last convolution and its shortcut,
 * as one sum in gemm.cu; see gemm_further.cuh. Either may be the one that comes first. */
#include "ir/step/chain.h"
#include "ir/step/epilogue.h"
#include "targets/cuda/kernels/gemm/gemm.h"

typedef struct {
    nb_step step; /* it borrows all but its epilogue, which follows the sum of both products */
    nb_gemm gemm;
} joined;

/* ---- The epilogue ---- */

/* The links from the sums on that only add something, or round. */
static int additions(const nb_step *step, const nb_links *links) {
    int count = 0;
    while (count < links->count &&
           (links->items[count].code == NB_ADD ||
            (links->items[count].code == NB_CAST &&
             nb_type_is_half(
                 step->epilogue.instructions.items[links->items[count].instruction].type))))
        count++;
    return count;
}

static bool is_same_view(nb_expr_pool *pool, const nb_view *a, const nb_view *b) {
    bool ok = a->type == b->type && a->slot == b->slot && a->shape.rank == b->shape.rank &&
              nb_expr_same(pool, a->offset, b->offset);
    for (int axis = 0; ok && axis < a->shape.rank; axis++)
        ok = nb_expr_same(pool, a->shape.d[axis], b->shape.d[axis]) &&
             (a->shape.d[axis] == NB_ONE || nb_expr_same(pool, a->strides[axis], b->strides[axis]));
    return ok;
}

static bool loads_slot(const nb_region *region, int slot) {
    for (size_t i = 0; i < region->instructions.count; i++)
        if (region->instructions.items[i].kind == NB_LOAD &&
            region->instructions.items[i].slot == slot)
            return true;
    return false;
}

/* The first part's additions, and then the second's epilogue, less that of the first's result. */
static bool join_epilogues(const nb_step *first, const nb_step *second, nb_step *step) {
    nb_links before = nb_epilogue_links(first), after = nb_epilogue_links(second);
    nb_view result;
    if (!before.are_whole || additions(first, &before) < before.count ||
        !nb_epilogue_store_view(first, 0, &result) || second->x.slot == result.slot ||
        second->w.slot == result.slot)
        return false;
    int link = 0, end = additions(second, &after);
    while (link < end && (after.items[link].is_dequantized ||
                          !is_same_view(step->pool, &after.items[link].view, &result)))
        link++;
    if (link == end)
        return false;
    nb_expr axes[NB_MAX_AXES] = {0};
    for (int axis = 0; axis < step->shape.rank; axis++)
        axes[axis] = nb_expr_variable(step->pool, axis, step->shape.d[axis]);
    nb_region *epilogue = &step->epilogue;
    nb_epilogue_begin(step, epilogue);
    nb_splice splice = nb_splice_begin(&first->epilogue, axes, NULL);
    splice.values[0] = 0;
    int sums = nb_splice_value(&splice, epilogue, nb_links_value(&before, before.count));
    splice = nb_splice_begin(&second->epilogue, axes, NULL);
    splice.values[0] = sums;
    splice.values[after.items[link].instruction] =
        nb_splice_value(&splice, epilogue, nb_links_value(&after, link));
    for (int i = 0; i < second->epilogue.store_count; i++)
        nb_splice_store(&splice, epilogue, i);
    step->pool->failed |= nb_region_find_axes(epilogue) != NB_OK;
    return !step->pool->failed && !loads_slot(epilogue, result.slot);
}

/* ---- The factors ---- */

static bool is_single(const nb_cuda_device *device, const nb_step *step, nb_gemm *gemm) {
    return nb_step_as_gemm(device, step, gemm) && gemm->batch == NB_ONE &&
           !nb_step_is_quantized(step) && !step->attributes.transposed && step->shape.rank <= 4;
}

static bool as_further(const nb_step *step, const nb_gemm *gemm, nb_gemm_further *further) {
    nb_expr_pool *pool = step->pool;
    *further = (nb_gemm_further){step, gemm->k, gemm->w_row, NB_ONE, NB_ONE, {gemm->x_row}};
    bool ok = gemm->k == gemm->channels && step->operands[step->w.slot].constant;
    if (!gemm->windowed)
        return ok;
    further->height = step->shape.d[2];
    further->width = step->shape.d[3];
    further->x_strides[0] = step->x.strides[0];
    for (int axis = 2; axis < 4; axis++) {
        nb_expr stride = nb_expr_number(pool, step->attributes.stride[axis - 2]);
        further->x_strides[axis - 1] = nb_expr_mul(pool, step->x.strides[axis], stride);
        ok = ok && step->attributes.padding[axis - 2] == NB_ZERO &&
             nb_expr_same(pool, step->shape.d[axis],
                          nb_expr_div_up(pool, step->x.shape.d[axis], stride));
    }
    return ok;
}

/* Release the step's epilogue after a failure as well. */
static bool join(const nb_cuda_device *device, const nb_step *chain, joined *made) {
    const nb_step *parts = chain->parts;
    nb_gemm gemms[2];
    nb_gemm_further further;
    *made = (joined){0};
    if (chain->part_count != 2 || parts[0].kind != parts[1].kind ||
        parts[0].x.type != parts[1].x.type || nb_part_is_kept(&parts[0]) ||
        !is_single(device, &parts[0], &gemms[0]) || !is_single(device, &parts[1], &gemms[1]))
        return false;
    int second = as_further(&parts[0], &gemms[0], &further) ? 0 : 1;
    if (second && !as_further(&parts[1], &gemms[1], &further))
        return false;
    made->step = parts[1 - second];
    made->step.epilogue = (nb_region){0};
    if (!join_epilogues(&parts[0], &parts[1], &made->step) ||
        !nb_step_as_gemm(device, &made->step, &made->gemm))
        return false;
    made->gemm.further = further;
    made->gemm.access = (int)nb_smaller(made->gemm.access, gemms[second].access);
    return true;
}

/* ---- Tactics ---- */

/* A second launch for a split would take the place of the one that is saved. */
nb_status nb_gemm_propose_with_shortcut(nb_cuda_device *device, const nb_problem *problem,
                                        nb_specs *specs) {
    joined both;
    nb_problem in_one_launch = *problem;
    in_one_launch.workspace_limit = 0;
    nb_status status = join(device, problem->step, &both)
                           ? nb_gemm_propose(device, &in_one_launch, &both.gemm, specs)
                           : NB_OK;
    nb_region_release(&both.step.epilogue);
    return status;
}

static nb_status describe(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                          nb_kernel_call *call) {
    joined both;
    nb_gemm_tiling tiling;
    bool applies = join(device, problem->step, &both) &&
                   nb_gemm_parse(device, &both.gemm, spec, &tiling) && !tiling.stores_parts;
    nb_status status =
        applies ? nb_gemm_call(device, &both.step, &both.gemm, &tiling, call) : NB_DECLINE(spec);
    nb_region_release(&both.step.epilogue);
    return status;
}

nb_status nb_gemm_make_with_shortcut(nb_cuda_device *device, const nb_problem *problem,
                                     const char *spec, nb_tactic **tactic) {
    return nb_kernel_tactic_make(device, problem, spec, describe, tactic);
}
