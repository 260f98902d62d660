/* Tactics for squeeze.cu: "squeeze lanes=4 patch_rows=4 patch_columns=2 team=8 ways=16 passes=1".
 * A second kernel adds up the parts' sums: a region, or with "threads=256" excitation.cu. */
#include "targets/cuda/kernels/fused/squeeze.h"
#include "ir/step/cost.h"
#include "ir/step/epilogue.h"

extern const char nb_source_squeeze[];

typedef struct {
    nb_tactic base;
    nb_kernel_call convolving, finishing;
    nb_expr sum_bytes; /* of the workspace, in a run */
} squeeze_tactic;

/* Whether the convolution's one result is the mean's input, pixel for pixel. */
static bool feeds_mean(const nb_step *step, const nb_mean *mean) {
    nb_expr_pool *pool = step->pool;
    nb_view result;
    return step->epilogue.store_count == 1 && nb_epilogue_store_view(step, 0, &result) &&
           result.slot == mean->input_slot && result.type == mean->input_type &&
           nb_view_is_whole(pool, &result, NB_LAYOUT_CHANNELS_LAST) &&
           nb_fixed_extent(step, step->shape.d[1]) == mean->channels &&
           nb_expr_same(pool, step->shape.d[0], mean->images) &&
           nb_expr_same(pool, nb_expr_mul(pool, step->shape.d[2], step->shape.d[3]), mean->rows);
}

static bool as_squeeze(const nb_step *chain, nb_squeeze *s) {
    const nb_step *first = chain->parts;
    int rest = chain->part_count - 1;
    *s = (nb_squeeze){.depthwise = first, .excites = nb_step_is_product(first + rest)};
    return nb_depthwise_applies(first, (nb_patch){1, 1, 1}) && nb_part_is_plain(first) &&
           (s->excites ? nb_parts_as_excitation(first + 1, rest, &s->tail) && s->tail.pools
                       : nb_parts_as_mean(first + 1, rest, &s->tail.mean)) &&
           feeds_mean(first, &s->tail.mean);
}

static nb_status propose(nb_cuda_device *device, const nb_problem *problem, nb_specs *specs) {
    nb_squeeze s;
    return as_squeeze(problem->step, &s) ? nb_squeeze_propose(device, problem, &s, specs) : NB_OK;
}

/* ---- The two kernels ---- */

static nb_status convolving_call(nb_cuda_device *device, const nb_problem *problem,
                                 const nb_squeeze *s, const nb_squeeze_tiling *t,
                                 nb_kernel_call *call) {
    const nb_mean *mean = &s->tail.mean;
    nb_expr parts = nb_squeeze_tail(s, t).mean.rows;
    int64_t slice = t->team * t->patch.lanes;
    nb_kernel_source source = nb_flat_source_begin(problem->step, call);
    nb_depthwise_define(&source, s->depthwise, t->patch, true);
    nb_source_define_view(&source, "Y",
                          &(nb_view){.slot = mean->input_slot, .type = mean->input_type});
    nb_source_constant(&source, "KEEPS_Y", nb_part_is_kept(s->depthwise));
    nb_source_define_size(&source, "PATCHES", nb_squeeze_patches(s, t->patch));
    nb_source_define_size(&source, "PARTS", parts);
    nb_source_constant(&source, "THREADS", nb_squeeze_threads(t));
    nb_source_constant(&source, "TEAM", t->team);
    nb_source_constant(&source, "WAYS", t->ways);
    nb_source_constant(&source, "PASSES", t->passes);
    nb_text_append(&source.text, "%s", nb_source_squeeze);
    call->threads = (unsigned)nb_squeeze_threads(t);
    call->grid[0] = nb_expr_times(source.pool, nb_expr_mul(source.pool, mean->images, parts),
                                  mean->channels / slice);
    return nb_source_end(&source, device, "squeeze", (size_t)(t->ways * slice) * sizeof(float));
}

static nb_status mean_call(nb_cuda_device *device, const nb_problem *problem, const nb_mean *mean,
                           nb_kernel_call *call) {
    nb_expr_pool *pool = problem->step->pool;
    nb_region region = {.pool = pool};
    nb_expr image = nb_region_add_axis(&region, mean->images, false);
    nb_expr channel = nb_region_add_axis(&region, nb_expr_number(pool, mean->channels), false);
    nb_expr row = nb_expr_add(pool, nb_expr_mul(pool, image, mean->rows),
                              nb_region_add_axis(&region, mean->rows, true));
    int term = nb_region_load(&region, mean->input_type, mean->input_slot,
                              nb_expr_add(pool, nb_expr_times(pool, row, mean->channels), channel),
                              NB_ONE);
    int sum = nb_region_accumulate(&region, NB_ADD, NB_FLOAT32, term);
    int pixels = nb_region_position(&region, NB_FLOAT32, mean->pixels);
    nb_region_store(&region, nb_region_apply(&region, NB_DIV, NB_FLOAT32, sum, pixels, 0),
                    mean->result_type, mean->result_slot,
                    nb_expr_add(pool, nb_expr_times(pool, image, mean->channels), channel));
    nb_status status = nb_region_finish(&region);
    if (status == NB_OK)
        status = nb_region_call(device, problem, &region, call);
    nb_region_release(&region);
    return status;
}

/* ---- The tactic ---- */

static nb_status launch(const nb_tactic *base, const nb_launch *now) {
    const squeeze_tactic *tactic = (const squeeze_tactic *)base;
    NB_TRY(nb_kernel_launch(nb_cuda_device_of(base), &tactic->convolving, now));
    return nb_kernel_launch(nb_cuda_device_of(base), &tactic->finishing, now);
}

static nb_status bytes_of_parts(const nb_step *chain, int first, int count, const nb_sizes *sizes,
                                double *bytes) {
    nb_step some = *chain;
    some.parts += first;
    some.part_count = count;
    return nb_step_bytes(&some, sizes, bytes);
}

static nb_status count(const nb_tactic *base, const nb_sizes *sizes, nb_launch_counts *counts) {
    const squeeze_tactic *tactic = (const squeeze_tactic *)base;
    const nb_step *chain = base->problem.step;
    double sums = (double)nb_evaluate(sizes, tactic->sum_bytes), first, rest;
    NB_TRY(bytes_of_parts(chain, 0, 1, sizes, &first));
    NB_TRY(bytes_of_parts(chain, 1, chain->part_count - 1, sizes, &rest));
    NB_TRY(nb_kernel_count(&tactic->convolving, sizes, first + sums, counts));
    return nb_kernel_count(&tactic->finishing, sizes, rest + sums, counts);
}

static nb_status save(const nb_tactic *base, nb_cache *cache) {
    NB_TRY(nb_kernel_save(&((const squeeze_tactic *)base)->convolving, cache));
    return nb_kernel_save(&((const squeeze_tactic *)base)->finishing, cache);
}

static void destroy(nb_tactic *base) {
    nb_kernel_call_release(&((squeeze_tactic *)base)->convolving);
    nb_kernel_call_release(&((squeeze_tactic *)base)->finishing);
    nb_free(base);
}

static nb_status make(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                      nb_tactic **tactic) {
    static const nb_tactic_methods methods = {
        .launch = launch, .save = save, .destroy = destroy, .count = count};
    nb_squeeze s;
    nb_squeeze_tiling t;
    if (!as_squeeze(problem->step, &s) || !nb_squeeze_parse(device, problem, &s, spec, &t))
        return NB_DECLINE(spec);
    squeeze_tactic *made = nb_tactic_create(sizeof *made, &methods, &device->base, problem, spec);
    if (!made)
        return NB_ERROR_OUT_OF_MEMORY;
    made->sum_bytes = nb_squeeze_workspace(&s, &t);
    made->base.workspace = (size_t)nb_larger(nb_expr_high(problem->step->pool, made->sum_bytes), 0);
    made->base.pdl_triggers_late = true;
    nb_excitation tail = nb_squeeze_tail(&s, &t);
    nb_status status = convolving_call(device, problem, &s, &t, &made->convolving);
    if (status == NB_OK)
        status = s.excites
                     ? nb_excitation_call(device, problem, &tail, t.tail_threads, &made->finishing)
                     : mean_call(device, problem, &tail.mean, &made->finishing);
    if (status == NB_OK)
        *tactic = &made->base;
    else
        destroy(&made->base);
    return status;
}

const nb_cuda_family nb_squeeze_family = {"squeeze", propose, make, NULL};
