/* The tactic that runs a step's own region. The threads that share a reduction are compiled in, so
 * where a profile has rows of very different lengths, it holds a kernel for each end too. */
#include "ir/step/cost.h"
#include "targets/cuda/codegen/render.h"
#include "targets/cuda/kernels/attention/attention.h"

enum { MOST_VARIANTS = 3 };

typedef struct {
    nb_region_schedule schedule;
    nb_kernel_call call;
} variant;

typedef struct {
    nb_tactic base;
    int count;
    variant variants[MOST_VARIANTS];
} region_tactic;

static double split_ratio(const nb_region_schedule *a, const nb_region_schedule *b) {
    return a->split > b->split ? (double)a->split / b->split : (double)b->split / a->split;
}

static const nb_kernel_call *call_for(const nb_tactic *tactic, const nb_sizes *sizes) {
    const region_tactic *self = (const region_tactic *)tactic;
    const variant *best = NULL;
    nb_region_schedule ideal = self->variants[0].schedule;
    int64_t steps = nb_evaluate(sizes, ideal.inner_steps);
    if (self->count > 1)
        nb_schedule_split(nb_cuda_device_of(tactic),
                          (nb_row_sizes){nb_evaluate(sizes, ideal.items), steps, steps}, &ideal);
    for (const variant *own = self->variants; own < self->variants + self->count; own++)
        if (nb_schedule_takes(&own->schedule, steps) &&
            (!best || split_ratio(&own->schedule, &ideal) < split_ratio(&best->schedule, &ideal)))
            best = own;
    return &(best ? best : self->variants)->call;
}

static nb_status launch(const nb_tactic *tactic, const nb_launch *launch) {
    return nb_kernel_launch(nb_cuda_device_of(tactic), call_for(tactic, launch->sizes), launch);
}

static nb_status count(const nb_tactic *tactic, const nb_sizes *sizes, nb_launch_counts *counts) {
    double bytes;
    NB_TRY(nb_region_bytes(tactic->problem.step, &tactic->problem.step->region, sizes, &bytes));
    return nb_kernel_count(call_for(tactic, sizes), sizes, bytes, counts);
}

static nb_status save(const nb_tactic *tactic, nb_cache *cache) {
    const region_tactic *self = (const region_tactic *)tactic;
    for (int i = 0; i < self->count; i++)
        NB_TRY(nb_kernel_save(&self->variants[i].call, cache));
    return NB_OK;
}

static void destroy(nb_tactic *tactic) {
    region_tactic *self = (region_tactic *)tactic;
    for (int i = 0; i < self->count; i++)
        nb_kernel_call_release(&self->variants[i].call);
    nb_free(self);
}

static void choose_variants(const nb_cuda_device *device, region_tactic *self) {
    enum { WIDE_RANGE = 4, FAR_APART = 8, SHORT_ROW = 32 };
    const nb_problem *problem = &self->base.problem;
    const nb_region *region = &problem->step->region;
    const nb_expr_pool *pool = region->pool;
    nb_region_schedule *usual = &self->variants[self->count++].schedule;
    *usual = nb_schedule_region(device, problem->opt, region);
    if (region->axis_count == region->outer_count)
        return;
    int64_t steps = nb_larger(nb_evaluate(problem->opt, usual->inner_steps), SHORT_ROW);
    int64_t fewest = nb_expr_low(pool, usual->inner_steps),
            most = nb_expr_most(pool, usual->inner_steps);
    if (most / WIDE_RANGE > steps)
        nb_schedule_split(device,
                          (nb_row_sizes){nb_evaluate(problem->opt, usual->items),
                                         nb_evaluate(problem->opt, usual->inner_steps), 2 * steps},
                          usual);
    nb_row_sizes ends[] = {{nb_expr_low(pool, usual->items), most, most},
                           {nb_expr_most(pool, usual->items),
                            nb_larger(fewest, nb_smaller(most, SHORT_ROW)),
                            nb_larger(fewest, nb_smaller(most, SHORT_ROW))}};
    for (size_t i = 0; i < NB_COUNT(ends); i++) {
        nb_region_schedule end = *usual;
        nb_schedule_split(device, ends[i], &end);
        if (!nb_schedule_takes(usual, ends[i].steps) || split_ratio(&end, usual) >= FAR_APART)
            self->variants[self->count++].schedule = end;
    }
}

static nb_status describe_attention(nb_cuda_device *device, const nb_problem *problem,
                                    const char *spec, nb_kernel_call *call) {
    (void)spec;
    return nb_plain_attention_call(device, problem->step, NB_ONE, call);
}

static nb_status make(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                      nb_tactic **tactic) {
    static const nb_tactic_methods methods = {
        .launch = launch, .save = save, .destroy = destroy, .count = count};
    const nb_step *step = problem->step;
    if (step->kind == NB_STEP_ATTENTION)
        return nb_kernel_tactic_make(device, problem, spec, describe_attention, tactic);
    region_tactic *self = nb_tactic_create(sizeof *self, &methods, &device->base, problem, spec);
    if (!self)
        return NB_ERROR_OUT_OF_MEMORY;
    self->base.pdl_triggers_late = true;
    choose_variants(device, self);
    nb_status status = NB_OK;
    for (variant *own = self->variants; status == NB_OK && own < self->variants + self->count;
         own++)
        status = nb_render_region(device, step, &step->region, &own->schedule, &own->call);
    if (status == NB_OK)
        *tactic = &self->base;
    else
        destroy(&self->base);
    return status;
}

const nb_cuda_family nb_generated_family = {NB_GENERATED, .make = make};
