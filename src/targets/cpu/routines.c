/* The tactic of a built-in routine. routines/ has the code for each. */
#include "targets/cpu/routines.h"
#include "targets/cpu/bounds.h"
#include "targets/cpu/roi_align.h"
#include "targets/cpu/routines/job.h"
#include <stdatomic.h>

/* Less work than this many elements is not worth waking threads for. */
enum { PARALLEL_WORK = 1 << 14, CACHE_LINE = 64 };

typedef struct {
    nb_tactic base;
    int threads;
    size_t scratch_size;
    double roots[];
} routine;

void nb_cpu_for_each(const nb_cpu_job *job, int64_t items,
                     void (*work)(const nb_cpu_job *job, int64_t item, void *scratch)) {
    enum { TURNS = 16 };
    int threads = (int)nb_larger(nb_smaller(job->threads, items), 1);
    int64_t at_once = nb_divide_up(items, (int64_t)threads * TURNS);
    _Atomic int64_t next = 0;
#pragma omp parallel for num_threads(threads) if (threads > 1)
    for (int thread = 0; thread < threads; thread++) {
        void *scratch =
            job->scratch_size ? job->scratch + (size_t)thread * job->scratch_size : NULL;
        for (int64_t first; (first = atomic_fetch_add(&next, at_once)) < items;)
            for (int64_t item = first; item < nb_smaller(first + at_once, items); item++)
                work(job, item, scratch);
    }
}

static double scratch_of(const nb_expr_pool *pool, const nb_sizes *sizes, nb_value node) {
    switch (node->primitive) {
    case NB_SORT: return nb_cpu_sort_scratch(pool, sizes, node);
    case NB_NMS:
    case NB_SUPPRESS: return nb_cpu_suppress_scratch(pool, sizes, node);
    case NB_DFT: return nb_cpu_fft_scratch(pool, sizes, node);
    default: return 0;
    }
}

/* Of one thread. */
static size_t scratch_at(const routine *r, const nb_sizes *sizes) {
    const nb_step *step = r->base.problem.step;
    return nb_step_is_unbounded(step)
               ? nb_round_up((size_t)scratch_of(step->pool, sizes, step->node), CACHE_LINE)
               : r->scratch_size;
}

static size_t workspace_at(const nb_tactic *tactic, const nb_sizes *sizes, const void *binding) {
    (void)binding;
    return (size_t)((const routine *)tactic)->threads * scratch_at((const routine *)tactic, sizes);
}

static nb_status launch(const nb_tactic *tactic, const nb_launch *launch) {
    const routine *r = (const routine *)tactic;
    nb_value node = tactic->problem.step->node;
    int first = nb_step_input_slot(tactic->problem.step, 0);
    nb_cpu_job j = {.node = node,
                    .shape = nb_shape_evaluate(launch->sizes, &node->shape),
                    .first = nb_shape_evaluate(launch->sizes, &node->inputs[0]->shape),
                    .result = launch->slots[0],
                    .inputs = launch->slots + first,
                    .sizes = launch->sizes,
                    .scratch = launch->workspace,
                    .scratch_size = scratch_at(r, launch->sizes),
                    .roots = r->roots};
    int64_t elements = nb_dims_volume(j.shape);
    if (elements <= 0)
        return NB_OK;
    size_t room[NB_MAX_SLOTS];
    nb_step_bounds(tactic->problem.step, launch->sizes, room);
    NB_TRY(nb_check_dense(node, launch->sizes, room[0]));
    for (int i = 0; i < node->input_count; i++) {
        NB_TRY(nb_check_dense(node->inputs[i], launch->sizes, room[first + i]));
        elements =
            nb_larger(elements, (int64_t)(room[first + i] / nb_type_size(node->inputs[i]->type)));
    }
    j.threads = elements >= PARALLEL_WORK ? r->threads : 1;
    switch (node->primitive) {
    case NB_SCAN: nb_cpu_scan(&j); break;
    case NB_SORT: nb_cpu_sort(&j); break;
    case NB_SCATTER: nb_cpu_scatter(&j); break;
    case NB_COMPACT: nb_cpu_compact(&j); break;
    case NB_NMS: nb_cpu_nms(&j); break;
    case NB_SUPPRESS: nb_cpu_suppress(&j); break;
    case NB_DFT: nb_cpu_fft(&j); break;
    case NB_ROI_ALIGN:
        nb_cpu_roi_align(node, j.shape, j.first, j.result, j.inputs,
                         nb_evaluate(j.sizes, node->attributes.value), j.threads);
        break;
    default: break; /* the context reads a measure's input */
    }
    return NB_OK;
}

static void destroy(nb_tactic *tactic) {
    nb_free(tactic);
}

/* A routine with scratch memory has no use for more threads than it has rows or lists. */
static int threads_of(const nb_device *device, const nb_expr_pool *pool, nb_value node) {
    const nb_expr *d = node->primitive == NB_SUPPRESS ? node->inputs[1]->shape.d : node->shape.d;
    double rows = (double)nb_expr_high(pool, d[0]);
    if (node->primitive == NB_SUPPRESS || node->primitive == NB_NMS)
        rows *= (double)nb_expr_high(pool, d[1]);
    return (int)fmax(fmin(rows, device->info.processors), 1);
}

nb_status nb_cpu_make_routine(nb_device *device, const nb_problem *problem, nb_tactic **tactic) {
    static const nb_tactic_methods methods = {
        .launch = launch, .destroy = destroy, .workspace_at = workspace_at};
    nb_expr_pool *pool = problem->step->pool;
    nb_value node = problem->step->node;
    NB_TRY(nb_check_ordered_length(pool, node));
    double scratch = scratch_of(pool, NULL, node);
    int64_t roots = node->primitive == NB_DFT ? nb_expr_high(pool, node->inputs[0]->shape.d[1]) : 0;
    routine *made = nb_tactic_create(sizeof *made + 2 * (size_t)roots * sizeof(double), &methods,
                                     device, problem, NB_GENERATED);
    if (!made)
        return NB_ERROR_OUT_OF_MEMORY;
    made->threads = scratch > 0 ? threads_of(device, pool, node) : device->info.processors;
    made->scratch_size =
        nb_step_is_unbounded(problem->step) ? 0 : nb_round_up((size_t)scratch, CACHE_LINE);
    made->base.workspace = (size_t)made->threads * made->scratch_size;
    nb_cpu_fft_roots(roots, made->roots);
    *tactic = &made->base;
    return NB_OK;
}
