/* What a build quantized, measured and widened. docs/precision.md lists the fields. */
#include "builder/accuracy/budget.h"
#include <math.h>

static double max_error(const nb_budget *budget) {
    return budget->samples->builder->accuracy.max_error;
}

static const nb_graph *graph_of(const nb_budget *budget) {
    return budget->samples->engine->graph;
}

static double worst_error(const nb_budget *budget) {
    return nb_worst_error(budget->search.errors, budget->search.error_count);
}

static bool is_met(const nb_budget *budget) {
    return worst_error(budget) <= budget->search.budget;
}

static bool is_in_wide_group(const nb_budget *budget, nb_value node) {
    bool is_wide = false;
    for (int i = 0; node->origin && i < node->origin->count; i++) {
        size_t group = budget->group_of_layer[node->origin->layers[i]];
        is_wide |= group && budget->search.wide[group - 1];
    }
    return is_wide;
}

/* JSON has no infinity, so such an error is null. */
static void add_error(nb_json *json, cJSON *object, const char *key, double error) {
    nb_json_number(json, object, key, isfinite(error) ? error : NAN);
}

static void describe_quantization(nb_json *json, const nb_budget *budget) {
    size_t quantized = 0;
    for (size_t i = budget->group_count; i < budget->search.count; i++)
        quantized += !budget->search.wide[i] &&
                     !is_in_wide_group(budget, nb_budget_candidate(budget, i)->call) &&
                     !is_in_wide_group(budget, nb_budget_candidate(budget, i)->biased);
    cJSON *item = nb_json_object(json, json->root, "calibration");
    nb_scales_describe(budget->scales, json, item);
    nb_json_number(json, item, "eligible_layers", (double)budget->scales->candidates.count);
    nb_json_number(json, item, "quantized_layers", (double)quantized);
}

static void describe_errors(nb_json *json, const nb_budget *budget) {
    const nb_graph *graph = graph_of(budget);
    const nb_search *search = &budget->search;
    nb_json_number(json, json->root, "samples", (double)budget->samples->count);
    nb_json_string(json, json->root, "measured_on", nb_samples_backend(budget->samples)->name);
    add_error(json, json->root, "error", worst_error(budget));
    cJSON *outputs = nb_json_array(json, json->root, "outputs");
    for (size_t i = 0; i < graph->outputs.count; i++) {
        double error = 0;
        for (size_t k = i; k < search->error_count; k += graph->outputs.count)
            error = fmax(error, search->errors[k]);
        cJSON *output = nb_json_object(json, outputs, NULL);
        nb_json_string(json, output, "name", graph->outputs.items[i].name);
        add_error(json, output, "error", error);
    }
}

static void describe_group(nb_json *json, cJSON *item, const nb_budget *budget, size_t group) {
    const nb_graph *graph = graph_of(budget);
    cJSON *layers = nb_json_array(json, item, "layers");
    const char *last = "";
    for (size_t i = 0; i < graph->layers.count; i++)
        if (budget->group_of_layer[i] == group + 1 &&
            strcmp(graph->layers.items[i].name, last) != 0) {
            last = graph->layers.items[i].name;
            nb_json_string(json, layers, NULL, last);
        }
}

static void describe_widening(nb_json *json, cJSON *item, const nb_budget *budget,
                              size_t candidate) {
    const char *usual = nb_precision_name(graph_of(budget)->precision);
    bool is_group = candidate < budget->group_count;
    if (is_group)
        describe_group(json, item, budget, candidate);
    else
        nb_describe_layers(json, item, graph_of(budget),
                           nb_budget_candidate(budget, candidate)->call->origin);
    nb_json_string(json, item, "from",
                   is_group ? usual : nb_quantized_type_name(budget->scales->type));
    nb_json_string(json, item, "to", is_group ? nb_precision_name(NB_PRECISION_FP32) : usual);
    double error = budget->search.errors_if_narrow[candidate];
    if (error < 0)
        return;
    nb_json_string(json, item, "reason",
                   isinf(error) ? "overflow"
                   : is_group   ? "rounding"
                                : "quantization");
    add_error(json, item, "error_if_narrow", error);
}

static void describe_search(nb_json *json, const nb_budget *budget) {
    const nb_search *search = &budget->search;
    nb_json_number(json, json->root, "max_error", max_error(budget));
    nb_json_bool(json, json->root, "met", is_met(budget));
    add_error(json, json->root, "error_before", search->first_error);
    nb_json_number(json, json->root, "candidates", (double)search->count);
    nb_json_number(json, json->root, "trials", (double)budget->trials);
    cJSON *widened = nb_json_array(json, json->root, "widened");
    for (size_t i = 0; i < search->count; i++)
        if (search->wide[i])
            describe_widening(json, nb_json_object(json, widened, NULL), budget, i);
}

static size_t wide_count(const nb_search *search) {
    size_t count = 0;
    for (size_t i = 0; i < search->count; i++)
        count += search->wide[i];
    return count;
}

/* The output with the worst error, and that error, in words. */
static nb_label outcome(const nb_budget *budget) {
    const nb_graph *graph = graph_of(budget);
    size_t worst = 0;
    while (budget->search.errors[worst] < worst_error(budget))
        worst++;
    nb_label label = {""};
    nb_label_append(&label, "output \"%.150s\" ",
                    graph->outputs.items[worst % graph->outputs.count].name);
    if (isinf(worst_error(budget)))
        nb_label_append(&label, "has NaNs or infinities");
    else
        nb_label_append(&label, "has an error of %.3g", worst_error(budget));
    return label;
}

static nb_status refuse(const nb_budget *budget) {
    const nb_search *search = &budget->search;
    return NB_FAIL_WITH(
        NB_ERROR_UNSUPPORTED, NB_DETAIL_BUDGET_MISSED,
        "the error budget of %g cannot be met: the closest is with %zu of %zu layers "
        "widened, where %s; %s",
        max_error(budget), wide_count(search), search->count, outcome(budget).text,
        search->budget < 0
            ? "but FP32 itself rounds by 6e-08, so no smaller budget can be vouched for"
            : "raise the budget, or widen pinned layers and input and output formats");
}

nb_status nb_budget_report(const nb_budget *budget) {
    const nb_search *search = &budget->search;
    bool has_budget = isfinite(search->budget);
    nb_json json = nb_json_begin();
    if (budget->scales->type)
        describe_quantization(&json, budget);
    if (budget->samples->count > 0)
        describe_errors(&json, budget);
    if (has_budget)
        describe_search(&json, budget);
    NB_TRY(nb_json_end(&json, &budget->samples->builder->accuracy.latest_report));
    if (has_budget && !is_met(budget))
        return refuse(budget);
    if (isinf(worst_error(budget)))
        nb_log(NB_LOG_WARNING,
               "on the samples, %s; an error budget widens the layers that overflow",
               outcome(budget).text);
    else if (!has_budget && worst_error(budget) > 0.5)
        nb_log(NB_LOG_WARNING,
               "on the samples, %s; an error budget widens the layers that cause it",
               outcome(budget).text);
    if (search->count > 0 && wide_count(search) == search->count)
        nb_log(NB_LOG_WARNING, "the error budget leaves no layer narrow");
    return NB_OK;
}
