/* Tactics for gemm.cu. A spec names the tiling for `opt`. Where that would be slow at other sizes
 * of the profile, the tactic holds further tilings, and each run takes the one that suits it. */
#include "targets/cuda/kernels/gemm/gemm.h"
#include "ir/step/cost.h"
#include <math.h>

enum { MOST_VARIANTS = 4, PARTS_GROWTH = 4 };

/* The estimates are rough, so another tiling has to promise this many times the speed. */
static const double clear_gain = 1.3;

typedef struct {
    nb_gemm_tiling tiling;
    int64_t most_rows; /* of all the batch, that its partial sums have room for */
    nb_kernel_call call, total;
    nb_view parts;
} variant;

typedef struct {
    nb_tactic base;
    nb_gemm gemm;
    nb_gemm_size opt;
    nb_packed_scales scales;
    int count;
    variant variants[MOST_VARIANTS]; /* the spec's is the first */
} gemm_tactic;

/* ---- Running ---- */

static double cycles_of(const gemm_tactic *self, const variant *own, nb_gemm_size size) {
    if (nb_gemm_rows(size) > own->most_rows)
        return INFINITY;
    return nb_gemm_cycles(nb_cuda_device_of(&self->base), &self->gemm, size, &own->tiling);
}

static const variant *variant_for(const gemm_tactic *self, nb_gemm_size size) {
    const variant *best = self->variants;
    if (self->count == 1 || (size.m == self->opt.m && size.batch == self->opt.batch))
        return best;
    double least = cycles_of(self, best, size) / clear_gain;
    for (const variant *own = best + 1; own < self->variants + self->count; own++) {
        double cycles = cycles_of(self, own, size);
        if (cycles < least) {
            best = own;
            least = cycles;
        }
    }
    return best;
}

static nb_status launch(const nb_tactic *tactic, const nb_launch *now) {
    const gemm_tactic *self = (const gemm_tactic *)tactic;
    const variant *own = variant_for(self, nb_gemm_size_at(&self->gemm, now->sizes));
    NB_TRY(nb_kernel_launch(nb_cuda_device_of(tactic), &own->call, now));
    return nb_kernel_launch(nb_cuda_device_of(tactic), &own->total, now);
}

static nb_status pack(const nb_tactic *tactic, const nb_launch *now) {
    return nb_kernel_launch(nb_cuda_device_of(tactic), &((const gemm_tactic *)tactic)->scales.call,
                            now);
}

/* The floats of the packed scales that an epilogue reads. */
static double scale_bytes(const gemm_tactic *self, const nb_sizes *sizes) {
    int vectors =
        (self->scales.factors.type != NB_TYPE_NONE) + (self->scales.offsets.type != NB_TYPE_NONE);
    return vectors ? (double)(vectors * nb_evaluate(sizes, self->scales.factors.shape.d[0])) *
                         sizeof(float)
                   : 0;
}

static nb_status count(const nb_tactic *tactic, const nb_sizes *sizes, nb_launch_counts *counts) {
    const gemm_tactic *self = (const gemm_tactic *)tactic;
    const variant *own = variant_for(self, nb_gemm_size_at(&self->gemm, sizes));
    nb_step step = *tactic->problem.step;
    step.x_quantization.scales = step.w_quantization.scales = (nb_view){0};
    double first, second;
    if (!own->tiling.stores_parts) {
        NB_TRY(nb_step_bytes(&step, sizes, &first));
        return nb_kernel_count(&own->call, sizes, first + scale_bytes(self, sizes), counts);
    }
    NB_TRY(nb_call_bytes(&step, 0, &own->parts, sizes, &first));
    NB_TRY(nb_region_bytes(&step, &step.epilogue, sizes, &second));
    second += (double)nb_evaluate(sizes, own->parts.shape.d[0]) * sizeof(float);
    NB_TRY(nb_kernel_count(&own->call, sizes, first, counts));
    return nb_kernel_count(&own->total, sizes, second + scale_bytes(self, sizes), counts);
}

static nb_status save(const nb_tactic *tactic, nb_cache *cache) {
    const gemm_tactic *self = (const gemm_tactic *)tactic;
    for (const variant *own = self->variants; own < self->variants + self->count; own++) {
        NB_TRY(nb_kernel_save(&own->call, cache));
        NB_TRY(nb_kernel_save(&own->total, cache));
    }
    return nb_kernel_save(&self->scales.call, cache);
}

static void destroy(nb_tactic *tactic) {
    gemm_tactic *self = (gemm_tactic *)tactic;
    for (variant *own = self->variants; own < self->variants + self->count; own++) {
        nb_kernel_call_release(&own->call);
        nb_kernel_call_release(&own->total);
    }
    nb_kernel_call_release(&self->scales.call);
    nb_free(self);
}

/* ---- Making ---- */

/* A split pays only near the size that it was chosen for, so it gets no room for far more. */
static void add_variant(gemm_tactic *self, nb_gemm_tiling tiling, nb_gemm_size size,
                        nb_gemm_size most) {
    variant *own = &self->variants[self->count++];
    *own = (variant){.tiling = tiling, .most_rows = INT64_MAX};
    if (!tiling.stores_parts)
        return;
    size_t row = nb_gemm_part_bytes(&self->gemm, (nb_gemm_size){1, 1}, &tiling);
    size_t wanted = (size_t)nb_smaller(nb_gemm_rows(most),
                                       PARTS_GROWTH * nb_larger(nb_gemm_rows(size), tiling.m));
    size_t allowed = self->base.problem.workspace_limit / row;
    own->most_rows = nb_larger(nb_gemm_rows(size), (int64_t)(wanted < allowed ? wanted : allowed));
    if ((size_t)own->most_rows * row > self->base.workspace)
        self->base.workspace = (size_t)own->most_rows * row;
}

static int64_t between(int64_t a, int64_t b) {
    return llround(sqrt((double)a * (double)b));
}

/* The tuner checks only the first, so the others are such as an untuned engine takes. Returns
 * whether they serve all sizes. */
static bool choose_variants(gemm_tactic *self, nb_gemm_tiling usual) {
    const nb_cuda_device *device = nb_cuda_device_of(&self->base);
    const nb_problem *problem = &self->base.problem;
    const nb_expr_pool *pool = problem->step->pool;
    const nb_gemm *gemm = &self->gemm;
    nb_gemm_size opt = self->opt = nb_gemm_usual_size(gemm, problem);
    nb_gemm_size most = {nb_larger(nb_expr_high(pool, gemm->batch), 1),
                         nb_larger(nb_expr_most(pool, gemm->m), 1)};
    const nb_gemm_size others[MOST_VARIANTS - 1] = {
        most,
        {nb_larger(nb_expr_low(pool, gemm->batch), 1), nb_larger(nb_expr_low(pool, gemm->m), 1)},
        {between(opt.batch, most.batch), between(opt.m, most.m)}};
    add_variant(self, usual, opt, most);
    for (const nb_gemm_size *size = others; size < others + NB_COUNT(others); size++) {
        nb_gemm_tiling tiling;
        if (nb_gemm_rows(*size) != nb_gemm_rows(opt) &&
            nb_gemm_rank(device, gemm, *size,
                         (nb_gemm_limits){problem->workspace_limit, .is_checked = false}, &tiling,
                         1) &&
            clear_gain * nb_gemm_cycles(device, gemm, *size, &tiling) <
                cycles_of(self, variant_for(self, *size), *size))
            add_variant(self, tiling, *size, most);
    }
    return nb_gemm_rows(most) <= variant_for(self, most)->most_rows;
}

static nb_status describe_variant(gemm_tactic *self, variant *own) {
    nb_cuda_device *device = nb_cuda_device_of(&self->base);
    const nb_step *step = self->base.problem.step;
    const nb_gemm *gemm = &self->gemm;
    NB_TRY(nb_gemm_call(device, step, gemm, &own->tiling, &own->call));
    if (!own->tiling.stores_parts)
        return NB_OK;
    nb_expr floats = nb_expr_times(step->pool, nb_expr_mul(step->pool, gemm->batch, gemm->m),
                                   8 * nb_divide_up(gemm->n, 8) * own->tiling.split);
    own->parts = (nb_view){NB_WORKSPACE_SLOT, NB_FLOAT32, {1, {floats}}, NB_ZERO, {NB_ONE}};
    return nb_gemm_total_call(device, step, gemm, own->tiling.split, &own->total);
}

static nb_status describe(gemm_tactic *self) {
    const nb_problem *problem = &self->base.problem;
    for (int i = 0; i < self->count; i++)
        NB_TRY(describe_variant(self, &self->variants[i]));
    if (nb_step_is_quantized(problem->step))
        NB_TRY(nb_packed_scales_make(nb_cuda_device_of(&self->base), problem, NULL, &self->scales));
    self->base.packed = self->scales.size;
    return NB_OK;
}

static nb_status make(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                      nb_tactic **tactic) {
    static const nb_tactic_methods methods = {
        .launch = launch, .save = save, .destroy = destroy, .count = count, .pack = pack};
    if (problem->step->kind == NB_STEP_CHAIN)
        return problem->step->part_count == 2
                   ? nb_gemm_make_with_shortcut(device, problem, spec, tactic)
                   : nb_gemm_make_with_norm(device, problem, spec, tactic);
    nb_gemm gemm;
    nb_gemm_tiling tiling;
    if (!nb_step_as_gemm(device, problem->step, &gemm) ||
        !nb_gemm_parse(device, &gemm, spec, &tiling))
        return NB_DECLINE(spec);
    gemm_tactic *self = nb_tactic_create(sizeof *self, &methods, &device->base, problem, spec);
    if (!self)
        return NB_ERROR_OUT_OF_MEMORY;
    self->base.pdl_triggers_late = true;
    self->gemm = gemm;
    nb_status status = choose_variants(self, tiling) ? describe(self) : NB_DECLINE(spec);
    if (status == NB_OK)
        *tactic = &self->base;
    else
        destroy(&self->base);
    return status;
}

static nb_status propose(nb_cuda_device *device, const nb_problem *problem, nb_specs *specs) {
    if (problem->step->kind == NB_STEP_CHAIN)
        return problem->step->part_count == 2
                   ? nb_gemm_propose_with_shortcut(device, problem, specs)
                   : nb_gemm_propose_with_norm(device, problem, specs);
    nb_gemm gemm;
    return nb_step_as_gemm(device, problem->step, &gemm)
               ? nb_gemm_propose(device, problem, &gemm, specs)
               : NB_OK;
}

const nb_cuda_family nb_gemm_family = {"gemm", propose, make, NULL};
