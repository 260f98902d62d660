#include "builder/accuracy/budget.h"
#include "compiler/passes.h"
#include <math.h>

/* The reference is rounded to float32 itself, so it cannot vouch for a smaller error. */
#define LEAST_BUDGET 0x1p-24

/* ---- Candidates ---- */

/* A tensor is narrow only next to a library call, or if it is picked from constants, as an
 * embedding is; see placement.c. So pinning all of these leaves nothing narrow. */
static bool starts_narrowing(nb_value node) {
    bool picks = node->primitive == NB_GATHER || nb_node_is_map(node, NB_SELECT);
    for (int i = 0; picks && i < node->input_count; i++)
        picks = node->inputs[i]->constant || !nb_type_is_float(node->inputs[i]->type);
    return node->type == NB_FLOAT32 && !node->constant && (picks || nb_node_is_library(node));
}

static bool has_no_weights(nb_value node) {
    return node->primitive == NB_MATMUL && !node->inputs[0]->constant &&
           !node->inputs[1]->constant && !node->scope;
}

static size_t group_of(const nb_budget *budget, nb_value node) {
    size_t group = 0;
    for (int i = 0; !group && i < node->origin->count; i++)
        group = budget->group_of_layer[node->origin->layers[i]];
    return group;
}

/* Nodes that share a layer share a group, and so do an attention's two products, which may fuse. */
static void find_groups(nb_budget *budget, const nb_graph *graph) {
    size_t awaits_partner = 0;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        nb_value node = graph->nodes.items[i];
        if (!node->origin || !starts_narrowing(node) || node->pin)
            continue;
        size_t group = group_of(budget, node);
        if (!group)
            group = has_no_weights(node) && awaits_partner ? awaits_partner : ++budget->group_count;
        if (has_no_weights(node))
            awaits_partner = awaits_partner ? 0 : group;
        for (int k = 0; k < node->origin->count; k++)
            if (!budget->group_of_layer[node->origin->layers[k]])
                budget->group_of_layer[node->origin->layers[k]] = group;
    }
}

static nb_status find_candidates(nb_budget *budget) {
    const nb_graph *graph = budget->samples->engine->graph;
    const nb_scales *scales = budget->scales;
    budget->group_of_layer = NB_NEW(size_t, graph->layers.count);
    budget->candidates = NB_NEW(size_t, scales->candidates.count);
    if (!budget->group_of_layer || !budget->candidates)
        return NB_ERROR_OUT_OF_MEMORY;
    bool is_exact = graph->precision == NB_PRECISION_FP32 ||
                    (graph->precision == NB_PRECISION_TF32 &&
                     nb_samples_backend(budget->samples)->target == NB_TARGET_CPU);
    if (!is_exact)
        find_groups(budget, graph);
    size_t count = 0;
    for (size_t i = 0; i < scales->candidates.count; i++)
        if (nb_candidate_is_quantized(&scales->candidates.items[i], &scales->of_candidate[i]))
            budget->candidates[count++] = i;
    if (scales->type && count == 0)
        nb_log(NB_LOG_WARNING, "nothing is quantized to %s: %s",
               nb_quantized_type_name(scales->type),
               scales->candidates.count
                   ? "each eligible layer is pinned, or has no scale"
                   : "no convolution or matmul has constant weights and enough channels");
    budget->search.count = budget->group_count + count;
    return NB_OK;
}

/* ---- Trials ---- */

static nb_status quantize(const nb_budget *budget, const bool *wide, nb_graph *graph) {
    bool *left_wide = NB_NEW(bool, budget->scales->candidates.count);
    if (!left_wide)
        return NB_ERROR_OUT_OF_MEMORY;
    for (size_t i = budget->group_count; i < budget->search.count; i++)
        left_wide[budget->candidates[i - budget->group_count]] = wide[i];
    nb_status status = nb_insert_qdq(graph, budget->scales, left_wide);
    nb_free(left_wide);
    return status;
}

/* Trials and the engine itself all get their graphs from here. */
static nb_status make_graph(const nb_budget *budget, const bool *wide, nb_graph **made) {
    nb_graph *graph;
    NB_TRY(nb_graph_clone(budget->samples->engine->graph, NULL, NULL, &graph));
    for (size_t i = 0; i < graph->layers.count; i++)
        if (budget->group_of_layer[i] && wide[budget->group_of_layer[i] - 1])
            graph->layers.items[i].pin = NB_PRECISION_FP32;
    nb_graph_pin_layers(graph);
    nb_status status = budget->scales->type ? quantize(budget, wide, graph) : NB_OK;
    if (status == NB_OK)
        status = nb_apply_precisions(graph, NULL);
    if (status == NB_OK)
        *made = graph;
    else
        nb_graph_destroy(graph);
    return status;
}

static nb_status run_trial(void *state, const bool *wide, double *errors) {
    nb_budget *budget = state;
    nb_graph *graph;
    NB_TRY(make_graph(budget, wide, &graph));
    NB_TRY(nb_reference_measure(&budget->reference, graph, budget->tunes, errors));
    size_t count = 0;
    for (size_t i = 0; i < budget->search.count; i++)
        count += wide[i];
    nb_log(NB_LOG_VERBOSE, "trial %zu: with %zu of %zu candidates wide, the error is %.4g",
           ++budget->trials, count, budget->search.count,
           nb_worst_error(errors, budget->search.error_count));
    return NB_OK;
}

/* Tuning takes long, and seldom changes an error by much. So the search runs untuned, and is
 * repeated with the engine's own tactics only if those miss the budget. */
static nb_status search_and_confirm(nb_budget *budget) {
    nb_search *search = &budget->search;
    bool is_tuned =
        nb_samples_backend(budget->samples)->time && budget->samples->builder->level > 0;
    budget->tunes = is_tuned && isinf(search->budget);
    NB_TRY(nb_search_run(search));
    if (budget->tunes == is_tuned ||
        nb_worst_error(search->errors, search->error_count) > search->budget)
        return NB_OK;
    budget->tunes = true;
    NB_TRY(run_trial(budget, search->wide, search->errors));
    return nb_worst_error(search->errors, search->error_count) > search->budget
               ? nb_search_run(search)
               : NB_OK;
}

static nb_status apply(nb_budget *budget, const nb_network *network, nb_graph **graph) {
    nb_samples *samples = budget->samples;
    nb_search *search = &budget->search;
    NB_TRY(find_candidates(budget));
    search->error_count = samples->count * samples->engine->graph->outputs.count;
    search->wide = NB_NEW(bool, search->count);
    search->errors = NB_NEW(double, search->error_count);
    search->errors_if_narrow = NB_NEW(double, search->count);
    if (!search->wide || !search->errors || !search->errors_if_narrow)
        return NB_ERROR_OUT_OF_MEMORY;
    if (samples->count > 0) {
        NB_TRY(nb_reference_compute(&budget->reference, samples, network));
        NB_TRY(search_and_confirm(budget));
    }
    NB_TRY(nb_budget_report(budget));
    return make_graph(budget, search->wide, graph);
}

nb_status nb_apply_budget(nb_samples *samples, const nb_network *network, const nb_scales *scales,
                          nb_graph **graph) {
    double max_error = samples->builder->accuracy.max_error;
    nb_budget budget = {samples, scales,
                        .search = {.budget = max_error == 0             ? INFINITY
                                             : max_error < LEAST_BUDGET ? -1
                                                                        : max_error,
                                   .run_trial = run_trial,
                                   .state = &budget}};
    nb_status status = apply(&budget, network, graph);
    nb_reference_release(&budget.reference);
    nb_free(budget.group_of_layer);
    nb_free(budget.candidates);
    nb_free(budget.search.wide);
    nb_free(budget.search.errors);
    nb_free(budget.search.errors_if_narrow);
    return status;
}
