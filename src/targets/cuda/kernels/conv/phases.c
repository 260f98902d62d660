/* What a spec of gemm means for a transposed convolution: gemm on each set of its phases.
 *
 * Each set's weights are packed in the order that it reads them. If they are not constant, every
 * run puts them into the workspace instead. */
#include "targets/cuda/kernels/conv/phases.h"
#include "ir/step/cost.h"
#include "ir/step/generate.h"
#include "targets/cuda/codegen/render_epilogue.h"
#include "targets/cuda/vendor/vendor.h"

enum { ALIGNMENT = 256, MOST_STEP = 1024 };

/* A region of the transposed step, as a kernel. */
typedef struct {
    nb_region region;
    nb_kernel_call call;
} helper;

typedef struct {
    nb_tactic *tactic;
    helper reorderings[NB_PHASE_OPERANDS];
    size_t offsets[NB_PHASE_OPERANDS];
    size_t packed; /* the offset of what its tactic packs */
} product;

typedef struct {
    nb_tactic base;
    bool packs;
    size_t own_workspace; /* the products' comes after it */
    helper gaps;          /* gives all outputs what a sum of 0 does; the products then overwrite */
    int count;
    nb_phase_set sets[NB_MAX_PHASE_SETS];
    product products[NB_MAX_PHASE_SETS];
} phases_tactic;

/* ---- Running ---- */

static void unbind(const nb_tactic *base, void *binding) {
    const phases_tactic *tactic = (const phases_tactic *)base;
    for (int i = 0; i < tactic->count; i++)
        nb_tactic_unbind(tactic->products[i].tactic, ((void **)binding)[i]);
    nb_free(binding);
}

static nb_status bind(const nb_tactic *base, const nb_sizes *sizes, void **binding) {
    const phases_tactic *tactic = (const phases_tactic *)base;
    void **all = NB_NEW(void *, NB_MAX_PHASE_SETS);
    nb_status status = all ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
    for (int i = 0; status == NB_OK && i < tactic->count; i++)
        status = nb_tactic_bind(tactic->products[i].tactic, sizes, &all[i]);
    if (status == NB_OK)
        *binding = (void *)all;
    else if (all)
        unbind(base, (void *)all);
    return status;
}

static void *at_offset(void *memory, size_t offset) {
    return memory ? (char *)memory + offset : NULL;
}

/* The launch of a product, whose addresses `slots` is to hold. */
static nb_launch launch_of(const phases_tactic *tactic, int index, const nb_launch *whole,
                           void *slots[NB_MAX_SLOTS]) {
    const product *own = &tactic->products[index];
    int shared = tactic->base.problem.step->operand_count;
    memcpy((void *)slots, (const void *)whole->slots, (size_t)shared * sizeof *slots);
    for (int k = 0; k < tactic->sets[index].own_count; k++)
        slots[shared + k] =
            at_offset(tactic->packs ? whole->packed : whole->workspace, own->offsets[k]);
    nb_launch part = *whole;
    part.slots = slots;
    part.binding = whole->binding ? ((void *const *)whole->binding)[index] : NULL;
    part.workspace = at_offset(whole->workspace, tactic->own_workspace);
    part.packed = at_offset(whole->packed, own->packed);
    return part;
}

static nb_status reorder(const phases_tactic *tactic, const nb_launch *now) {
    for (int i = 0; i < tactic->count; i++)
        for (int k = 0; k < tactic->sets[i].own_count; k++)
            NB_TRY(nb_kernel_launch(nb_cuda_device_of(&tactic->base),
                                    &tactic->products[i].reorderings[k].call, now));
    return NB_OK;
}

static bool is_one_product(const phases_tactic *tactic) {
    return tactic->count == 1 && tactic->packs && !tactic->gaps.call.kernel;
}

static nb_status launch(const nb_tactic *base, const nb_launch *now) {
    const phases_tactic *tactic = (const phases_tactic *)base;
    nb_launch in_turn = *now;
    in_turn.pdl_independent &= is_one_product(tactic);
    NB_TRY(nb_kernel_launch(nb_cuda_device_of(base), &tactic->gaps.call, &in_turn));
    NB_TRY(tactic->packs ? NB_OK : reorder(tactic, &in_turn));
    for (int i = 0; i < tactic->count; i++) {
        const nb_tactic *own = tactic->products[i].tactic;
        void *slots[NB_MAX_SLOTS];
        nb_launch part = launch_of(tactic, i, &in_turn, slots);
        NB_TRY(own->methods->launch(own, &part));
    }
    return NB_OK;
}

static nb_status pack(const nb_tactic *base, const nb_launch *now) {
    const phases_tactic *tactic = (const phases_tactic *)base;
    NB_TRY(tactic->packs ? reorder(tactic, now) : NB_OK);
    for (int i = 0; i < tactic->count; i++) {
        const nb_tactic *own = tactic->products[i].tactic;
        if (!own->packed)
            continue;
        /* A kernel may read constants before the one ahead of it has ended. */
        NB_TRY(NB_CUDA(cudaStreamSynchronize, now->stream));
        void *slots[NB_MAX_SLOTS];
        nb_launch part = launch_of(tactic, i, now, slots);
        NB_TRY(own->methods->pack(own, &part));
    }
    return NB_OK;
}

static nb_status count_helper(const nb_tactic *base, const helper *own, const nb_sizes *sizes,
                              nb_launch_counts *counts) {
    double bytes;
    if (!own->call.kernel)
        return NB_OK;
    NB_TRY(nb_region_bytes(base->problem.step, &own->region, sizes, &bytes));
    return nb_kernel_count(&own->call, sizes, bytes, counts);
}

static nb_status count(const nb_tactic *base, const nb_sizes *sizes, nb_launch_counts *counts) {
    const phases_tactic *tactic = (const phases_tactic *)base;
    NB_TRY(count_helper(base, &tactic->gaps, sizes, counts));
    for (int i = 0; !tactic->packs && i < tactic->count; i++)
        for (int k = 0; k < NB_PHASE_OPERANDS; k++)
            NB_TRY(count_helper(base, &tactic->products[i].reorderings[k], sizes, counts));
    for (int i = 0; i < tactic->count; i++)
        NB_TRY(nb_tactic_count(tactic->products[i].tactic, sizes, counts));
    return NB_OK;
}

static nb_status save(const nb_tactic *base, nb_cache *cache) {
    const phases_tactic *tactic = (const phases_tactic *)base;
    for (const product *own = tactic->products; own < tactic->products + tactic->count; own++) {
        for (int k = 0; k < NB_PHASE_OPERANDS; k++)
            NB_TRY(nb_kernel_save(&own->reorderings[k].call, cache));
        NB_TRY(own->tactic->methods->save(own->tactic, cache));
    }
    return nb_kernel_save(&tactic->gaps.call, cache);
}

static void release_helper(helper *own) {
    nb_kernel_call_release(&own->call);
    nb_region_release(&own->region);
}

static void destroy(nb_tactic *base) {
    phases_tactic *tactic = (phases_tactic *)base;
    for (int i = 0; i < tactic->count; i++) {
        nb_tactic_destroy(tactic->products[i].tactic);
        for (int k = 0; k < NB_PHASE_OPERANDS; k++)
            release_helper(&tactic->products[i].reorderings[k]);
        nb_step_release(&tactic->sets[i].step);
    }
    release_helper(&tactic->gaps);
    nb_free(tactic);
}

/* ---- Making and proposing ---- */

static bool applies(const nb_step *step) {
    bool ok = nb_step_suits_own_kernels(step) &&
              step->operand_count + NB_PHASE_OPERANDS <= NB_MAX_SLOTS &&
              nb_shape_fixed_volume(step->pool, &step->w.shape) > 0;
    for (int axis = 0; axis < step->shape.rank - 2; axis++)
        ok = ok && step->attributes.stride[axis] <= MOST_STEP &&
             step->attributes.dilation[axis] <= MOST_STEP;
    return ok;
}

/* A set has a few positions more than its share of the outputs. */
static bool is_small(const nb_step *step) {
    return nb_expr_most(step->pool, nb_shape_volume(step->pool, &step->shape)) <= NB_MOST_UNBOUNDED;
}

static nb_status make_gaps(phases_tactic *tactic) {
    const nb_step *step = tactic->base.problem.step;
    nb_region *region = &tactic->gaps.region;
    nb_expr at[NB_MAX_RANK] = {0};
    nb_region_over(step->pool, &step->shape, nb_step_result_order(step), region, at);
    nb_append_epilogue(region, step, 0, nb_region_literal(region, NB_FLOAT32, (nb_scalar){0}), at);
    NB_TRY(nb_region_finish(region));
    return nb_region_call(nb_cuda_device_of(&tactic->base), &tactic->base.problem, region,
                          &tactic->gaps.call);
}

static nb_status make_reordering(phases_tactic *tactic, int index, int operand) {
    const nb_step *step = tactic->base.problem.step;
    const nb_phase_set *set = &tactic->sets[index];
    helper *own = &tactic->products[index].reorderings[operand];
    nb_view to = set->step.operands[step->operand_count + operand].view;
    size_t *used = tactic->packs ? &tactic->base.packed : &tactic->own_workspace;
    size_t size = nb_type_size(to.type);
    to.slot = tactic->packs ? NB_PACKED_SLOT : NB_WORKSPACE_SLOT;
    to.offset = nb_expr_number(step->pool, (int64_t)(*used / size));
    tactic->products[index].offsets[operand] = *used;
    *used += nb_round_up((size_t)nb_shape_fixed_volume(step->pool, &to.shape) * size, ALIGNMENT);
    NB_TRY(nb_phase_set_reorder(step, set, operand, &to, &own->region));
    return nb_region_call(nb_cuda_device_of(&tactic->base), &tactic->base.problem, &own->region,
                          &own->call);
}

/* The spec is meant for the first set. Another, whose sums are shorter, may have to take the
 * likeliest of its own. */
static nb_status make_product(phases_tactic *tactic, int index) {
    nb_cuda_device *device = nb_cuda_device_of(&tactic->base);
    nb_problem problem = tactic->base.problem;
    nb_tactic **made = &tactic->products[index].tactic;
    problem.step = &tactic->sets[index].step;
    nb_status status = nb_gemm_family.make(device, &problem, tactic->base.spec.text, made);
    if (status != NB_ERROR_UNSUPPORTED)
        return status;
    nb_specs specs = {0};
    problem.level = 0;
    status = nb_gemm_family.propose(device, &problem, &specs);
    if (status == NB_OK)
        status = index && specs.count
                     ? nb_gemm_family.make(device, &problem, specs.items[0].text, made)
                     : NB_DECLINE(tactic->base.spec.text);
    nb_free(specs.items);
    return status;
}

static nb_status describe(phases_tactic *tactic) {
    nb_tactic *base = &tactic->base;
    const nb_step *step = base->problem.step;
    size_t workspace = 0;
    tactic->packs = step->operands[step->w.slot].constant && nb_view_is_fixed(step->pool, &step->w);
    tactic->count = nb_list_phase_sets(step, tactic->sets);
    for (int i = 0; i < tactic->count; i++) {
        nb_step *part = &tactic->sets[i].step;
        product *own = &tactic->products[i];
        NB_TRY(nb_phase_set_describe(step, &tactic->sets[i]));
        for (int k = 0; k < tactic->sets[i].own_count; k++)
            part->operands[step->operand_count + k].constant = tactic->packs;
        NB_TRY(is_small(part) ? make_product(tactic, i) : NB_DECLINE(base->spec.text));
        for (int k = 0; k < tactic->sets[i].own_count; k++)
            NB_TRY(make_reordering(tactic, i, k));
        own->packed = base->packed;
        base->packed += nb_round_up(own->tactic->packed, ALIGNMENT);
        base->reach = own->tactic->reach < base->reach ? own->tactic->reach : base->reach;
        workspace = own->tactic->workspace > workspace ? own->tactic->workspace : workspace;
    }
    NB_TRY(nb_phases_leave_gaps(step) ? make_gaps(tactic) : NB_OK);
    base->workspace = tactic->own_workspace + workspace;
    base->pdl_triggers_late = is_one_product(tactic) && tactic->products->tactic->pdl_triggers_late;
    return NB_OK;
}

static nb_status make(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                      nb_tactic **tactic) {
    static const nb_tactic_methods methods = {.bind = bind,
                                              .unbind = unbind,
                                              .launch = launch,
                                              .save = save,
                                              .destroy = destroy,
                                              .count = count,
                                              .pack = pack};
    if (!applies(problem->step))
        return NB_DECLINE(spec);
    phases_tactic *made = nb_tactic_create(sizeof *made, &methods, &device->base, problem, spec);
    if (!made)
        return NB_ERROR_OUT_OF_MEMORY;
    nb_status status = describe(made);
    if (status == NB_OK)
        *tactic = &made->base;
    else
        destroy(&made->base);
    return status;
}

static nb_status propose(nb_cuda_device *device, const nb_problem *problem, nb_specs *specs) {
    nb_phase_set sets[NB_MAX_PHASE_SETS];
    if (!applies(problem->step) || !nb_list_phase_sets(problem->step, sets))
        return NB_OK;
    nb_problem first = *problem;
    first.step = &sets->step;
    nb_status status = nb_phase_set_describe(problem->step, sets);
    if (status == NB_OK && is_small(&sets->step))
        status = nb_gemm_family.propose(device, &first, specs);
    nb_step_release(&sets->step);
    return status;
}

const nb_cuda_family nb_phases_family = {"gemm", propose, make, NULL};
