/* Tactics for gemv.cu. A spec names the tiling for one row. Further rows take shared memory, so
 * where a profile has both, the tactic holds a second kernel for those. */
#include "targets/cuda/kernels/gemv/gemv.h"
#include "ir/step/cost.h"

typedef struct {
    nb_tactic base;
    nb_expr m;
    nb_kernel_call one, several; /* either may have no kernel */
} gemv_tactic;

static const nb_kernel_call *call_for(const nb_tactic *tactic, const nb_sizes *sizes) {
    const gemv_tactic *self = (const gemv_tactic *)tactic;
    return !self->several.kernel || (self->one.kernel && nb_evaluate(sizes, self->m) == 1)
               ? &self->one
               : &self->several;
}

static nb_status launch(const nb_tactic *tactic, const nb_launch *now) {
    return nb_kernel_launch(nb_cuda_device_of(tactic), call_for(tactic, now->sizes), now);
}

static nb_status count(const nb_tactic *tactic, const nb_sizes *sizes, nb_launch_counts *counts) {
    double bytes;
    NB_TRY(nb_step_bytes(tactic->problem.step, sizes, &bytes));
    return nb_kernel_count(call_for(tactic, sizes), sizes, bytes, counts);
}

static nb_status save(const nb_tactic *tactic, nb_cache *cache) {
    NB_TRY(nb_kernel_save(&((const gemv_tactic *)tactic)->one, cache));
    return nb_kernel_save(&((const gemv_tactic *)tactic)->several, cache);
}

static void destroy(nb_tactic *tactic) {
    nb_kernel_call_release(&((gemv_tactic *)tactic)->one);
    nb_kernel_call_release(&((gemv_tactic *)tactic)->several);
    nb_free(tactic);
}

static nb_status describe(gemv_tactic *self, const nb_gemv *gemv, nb_gemv_tiling one) {
    nb_cuda_device *device = nb_cuda_device_of(&self->base);
    const nb_step *step = self->base.problem.step;
    int64_t most = nb_expr_most(step->pool, gemv->m);
    nb_gemv_tiling several = one;
    if (!nb_gemv_fit(device, gemv, 1, &one) || !nb_gemv_fit(device, gemv, most, &several))
        return NB_DECLINE(self->base.spec.text);
    if (several.rows == 1 || nb_expr_low(step->pool, gemv->m) <= 1)
        NB_TRY(nb_gemv_call(device, step, gemv, &one, &self->one));
    return several.rows > 1 ? nb_gemv_call(device, step, gemv, &several, &self->several) : NB_OK;
}

static nb_status make(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                      nb_tactic **tactic) {
    static const nb_tactic_methods methods = {
        .launch = launch, .save = save, .destroy = destroy, .count = count};
    nb_gemv gemv;
    nb_gemv_tiling tiling;
    if (!nb_step_as_gemv(device, problem->step, &gemv) || !nb_gemv_parse(&gemv, spec, &tiling))
        return NB_DECLINE(spec);
    gemv_tactic *self = nb_tactic_create(sizeof *self, &methods, &device->base, problem, spec);
    if (!self)
        return NB_ERROR_OUT_OF_MEMORY;
    self->base.pdl_triggers_late = true;
    self->m = gemv.m;
    nb_status status = describe(self, &gemv, tiling);
    if (status == NB_OK)
        *tactic = &self->base;
    else
        destroy(&self->base);
    return status;
}

/* ---- Where it is offered ---- */

static nb_expr has_few_rows(const nb_cuda_device *device, const nb_gemv *gemv) {
    nb_expr_pool *pool = gemv->first->pool;
    int64_t most = nb_gemv_most_rows(device, gemv);
    return most ? nb_expr_less_equal(pool, gemv->m, nb_expr_number(pool, most)) : NB_ZERO;
}

/* A norm whose result is needed again is an encoder's. Where `opt` has many rows, that stays free
 * for a chain that suits those. */
nb_expr nb_gemv_pays(const nb_device *base, const nb_step *chain, const nb_sizes *opt) {
    const nb_cuda_device *device = (const nb_cuda_device *)base;
    nb_gemv gemv;
    if (nb_spec_uses(nb_gemv_family.name, device->excluded) ||
        !nb_step_as_gemv(device, chain, &gemv))
        return NB_ZERO;
    nb_expr pays = has_few_rows(device, &gemv);
    return gemv.norm && nb_step_writes(chain, gemv.first->x.slot) && !nb_evaluate(opt, pays)
               ? NB_ZERO
               : pays;
}

static nb_status propose(nb_cuda_device *device, const nb_problem *problem, nb_specs *specs) {
    const nb_step *step = problem->step;
    nb_gemv gemv;
    return nb_step_as_gemv(device, step, &gemv) &&
                   (nb_chain_is_conditional(step) || has_few_rows(device, &gemv) == NB_ONE)
               ? nb_gemv_propose(device, &gemv, problem->level, specs)
               : NB_OK;
}

nb_status nb_gemv_last_resort(nb_cuda_device *device, const nb_problem *problem, nb_specs *specs) {
    nb_gemv gemv;
    if (!nb_step_has_codes(problem->step) || !nb_step_as_gemv(device, problem->step, &gemv))
        return NB_OK;
    gemv.has_many_rows = true;
    return nb_gemv_propose(device, &gemv, problem->level, specs);
}

const nb_cuda_family nb_gemv_family = {"gemv", propose, make, NULL};
