/* The passes, in order. */
#include "compiler/passes.h"

typedef nb_status (*pass)(nb_graph *graph);

static const pass portable_passes[] = {
    nb_drop_unused_measures, nb_widen_constant_norms, nb_fold_constants,
    nb_match_activations,    nb_fold_scales,          nb_widen_norms,
    nb_fold_constants,       nb_merge_projections,    nb_fold_constants,
};

static nb_status run_passes(nb_graph *graph, const pass *passes, size_t count) {
    for (size_t i = 0; i < count; i++)
        NB_TRY(passes[i] ? passes[i](graph) : NB_OK);
    return NB_OK;
}

nb_status nb_simplify(nb_graph *graph) {
    return run_passes(graph, portable_passes, NB_COUNT(portable_passes));
}

/* A profile can make more things constant, and patterns easier to see. */
static nb_status run_plan_passes(nb_graph *graph, const nb_preferences *preferences) {
    const pass passes[] = {
        nb_drop_unused_measures,
        nb_fold_constants,
        preferences->fuses_attention ? nb_match_attention : NULL,
        nb_shape_library_calls,
        nb_multiply_integers_as_floats,
    };
    NB_TRY(run_passes(graph, passes, NB_COUNT(passes)));
    NB_TRY(nb_quantize_calls(graph, preferences));
    NB_TRY(nb_fuse_epilogues(graph, preferences));
    return preferences->folds_channels ? nb_fold_channels(graph) : NB_OK;
}

/* A guard of values refuses only a profile in which it can never hold: a decoder's `opt` often has
 * the greatest of each length, which no run combines. */
static nb_status check_guards(const nb_graph *graph, const nb_profile_bounds *range,
                              bool of_values) {
    nb_sizes sizes;
    NB_TRY(nb_sizes_init(&sizes, &graph->pool, range->opt));
    nb_status status = NB_OK;
    for (size_t i = 0; status == NB_OK && i < graph->guards.count; i++) {
        const nb_guard *guard = &graph->guards.items[i];
        if (guard->is_of_values != of_values || guard->scope ||
            nb_expr_at(&graph->pool, guard->condition)->stage)
            continue;
        if (of_values ? guard->condition == NB_ZERO : !nb_evaluate(&sizes, guard->condition))
            status = nb_guard_failure(graph, guard, &sizes);
    }
    nb_sizes_release(&sizes);
    return status;
}

static nb_status compile(nb_plan *plan, const nb_graph *graph, const nb_profile_bounds *range,
                         const nb_preferences *preferences) {
    /* A broken guard explains itself better than the node that it would break. */
    NB_TRY(check_guards(graph, range, false));
    NB_TRY(nb_graph_clone(graph, range->min, range->max, &plan->graph));
    NB_TRY(check_guards(plan->graph, range, true));
    NB_TRY(run_plan_passes(plan->graph, preferences));
    NB_TRY(nb_place_values(plan->graph, preferences));
    NB_TRY(nb_schedule(plan, true));
    NB_TRY(nb_arrange_loops(plan));
    plan->uses_pdl = preferences->uses_pdl && plan->spans.count == 0;
    NB_TRY(nb_plan_memory(plan));
    plan->is_static = true;
    for (size_t i = 0; i < graph->pool.symbols.count; i++)
        plan->is_static &= range->min[i] == range->max[i];
    return nb_sizes_init(&plan->opt, &plan->graph->pool, range->opt);
}

nb_status nb_plan_create(const nb_graph *graph, const nb_profile_bounds *range,
                         const nb_preferences *preferences, nb_plan **plan) {
    *plan = NB_NEW(nb_plan, 1);
    nb_status status = *plan ? compile(*plan, graph, range, preferences) : NB_ERROR_OUT_OF_MEMORY;
    /* A pool that has run out gives zeros, which a pass may have taken for some other fault. */
    if (*plan && (*plan)->graph && (*plan)->graph->pool.failed)
        status = NB_NO_MEMORY;
    if (status != NB_OK) {
        nb_plan_destroy(*plan);
        *plan = NULL;
    }
    return status;
}

void nb_choice_clear(nb_choice *choice) {
    for (; choice->count; choice->count--)
        nb_tactic_destroy(choice->tactics[choice->count - 1]);
}

void nb_plan_destroy(nb_plan *plan) {
    if (!plan)
        return;
    for (size_t i = 0; i < plan->choices.count; i++)
        nb_choice_clear(&plan->choices.items[i]);
    for (size_t i = 0; i < plan->steps.count; i++)
        nb_step_release(&plan->steps.items[i]);
    nb_free(plan->choices.items);
    nb_free(plan->choice_of_step);
    nb_free(plan->separate.items);
    nb_free(plan->steps.items);
    nb_free(plan->buffers.items);
    nb_free(plan->spans.items);
    nb_sizes_release(&plan->opt);
    nb_graph_destroy(plan->graph);
    nb_free(plan);
}
