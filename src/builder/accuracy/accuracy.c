#include "builder/accuracy/budget.h"
#include "compiler/passes.h"
#include "ir/graph/quantize.h"
#include "layers/network.h"
#include <math.h>

void nb_accuracy_forget_build(nb_accuracy *accuracy) {
    nb_free(accuracy->latest_cache);
    nb_free(accuracy->latest_report);
    accuracy->latest_cache = accuracy->latest_report = NULL;
}

void nb_accuracy_release(nb_accuracy *accuracy) {
    nb_accuracy_forget_build(accuracy);
    nb_bump_release(&accuracy->samples.bump);
    nb_free(accuracy->given_cache);
    nb_free(accuracy->given_cache_path);
}

nb_status nb_builder_set_quantization(nb_builder *builder, nb_type type,
                                      const nb_calibration_options *options) {
    static const nb_calibration_options usual;
    NB_REQUIRE(builder);
    options = options ? options : &usual;
    NB_TRY(NB_CHECK_RESERVED(options));
    if (type != NB_TYPE_NONE && type != NB_INT8 && type != NB_FLOAT8_E4M3FN)
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "calibration quantizes to %s or %s, not to %s",
                       nb_type_name(NB_INT8), nb_type_name(NB_FLOAT8_E4M3FN), nb_type_name(type));
    if (!nb_calibration_name(options->method))
        return NB_INVALID("%d is not a method of calibration", (int)options->method);
    if (!(options->percentile >= 0 && options->percentile <= 100))
        return NB_INVALID("the percentile is %g, and has to be above 0 and at most 100",
                          options->percentile);
    builder->accuracy.quantization = type;
    builder->accuracy.calibration = *options;
    return NB_OK;
}

nb_status nb_builder_set_max_error(nb_builder *builder, double max_error) {
    NB_REQUIRE(builder);
    if (!isfinite(max_error) || max_error < 0)
        return NB_INVALID("the error budget is %g, and has to be a number of 0 or more", max_error);
    builder->accuracy.max_error = max_error;
    return NB_OK;
}

nb_status nb_builder_describe_accuracy(const nb_builder *builder, char **json) {
    NB_REQUIRE(builder);
    NB_REQUIRE(json);
    if (!builder->accuracy.latest_report)
        return NB_INVALID("no build has measured or quantized anything; give the builder samples");
    *json = nb_copy_string(builder->accuracy.latest_report);
    return *json ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
}

/* ---- Building ---- */

static void note_own_scales(const nb_graph *graph, nb_type type) {
    bool has_type = false;
    for (size_t i = 0; i < graph->nodes.count; i++)
        has_type |= nb_dequantizes_from(graph->nodes.items[i]) == type ||
                    nb_quantizes_to(graph->nodes.items[i]) == type;
    if (has_type)
        nb_log(NB_LOG_INFO, "the network has Q/DQ nodes, so it is not calibrated");
    else
        nb_log(NB_LOG_WARNING, "the network has Q/DQ nodes of another type than %s, and keeps them",
               nb_quantized_type_name(type));
}

/* Leaves `scales` with no type if nothing is to be quantized. */
static nb_status find_scales(nb_samples *samples, const nb_network *network, nb_scales *scales) {
    nb_accuracy *accuracy = &samples->builder->accuracy;
    const nb_graph *graph = samples->engine->graph;
    nb_type type = accuracy->quantization;
    if (type == NB_TYPE_NONE)
        return NB_OK;
    if (nb_graph_is_quantized(network->graph)) {
        note_own_scales(network->graph, type);
        return NB_OK;
    }
    if (samples->builder->is_refittable)
        return NB_FAIL(NB_ERROR_UNSUPPORTED,
                       "a calibrated engine cannot be refittable, since its scales hold for these "
                       "weights only; quantize the model with Q/DQ nodes, or build it again");
    if (!accuracy->given_cache && samples->count == 0)
        return NB_FAIL_WITH(
            NB_ERROR_INVALID_ARGUMENT, NB_DETAIL_NEEDS_SAMPLES,
            "%s needs scales, but the model has no Q/DQ nodes and there are no samples to "
            "calibrate on; give samples (nb_builder_set_sample_folder) or a saved "
            "calibration cache, or export the model with QuantizeLinear and DequantizeLinear",
            nb_quantized_type_name(type));
    NB_TRY(nb_scales_init(scales, graph, type, &accuracy->calibration));
    NB_TRY(nb_weights_fingerprint(network->graph, &scales->model));
    NB_TRY(accuracy->given_cache ? nb_scales_read(scales, accuracy)
                                 : nb_calibrate(samples, scales));
    return nb_scales_write(scales, &accuracy->latest_cache);
}

static nb_status settle(nb_samples *samples, const nb_network *network, nb_scales *scales,
                        nb_engine *engine) {
    const nb_accuracy *accuracy = &samples->builder->accuracy;
    if (accuracy->max_error > 0 && samples->count == 0)
        return NB_FAIL_WITH(NB_ERROR_INVALID_ARGUMENT, NB_DETAIL_NEEDS_SAMPLES,
                            "an error budget is measured on samples, and there are none; give some "
                            "(nb_builder_set_sample_folder)");
    if (accuracy->max_error > 0 && samples->builder->is_refittable)
        return NB_FAIL(NB_ERROR_UNSUPPORTED,
                       "an engine with an error budget cannot be refittable, since that holds for "
                       "these weights only; pin the layers that the budget widens instead");
    if (samples->count > 0 && engine->device->offline)
        nb_log(NB_LOG_WARNING, "the samples run on the CPU, since there is no GPU; on one, the "
                               "error may differ a little");
    NB_TRY(find_scales(samples, network, scales));
    if (samples->count == 0 && !scales->type)
        return nb_apply_precisions(engine->graph, &samples->builder->tracing);
    nb_graph *graph;
    NB_TRY(nb_apply_budget(samples, network, scales, &graph));
    nb_graph_destroy(engine->graph);
    engine->graph = graph;
    engine->accuracy = nb_copy_string(accuracy->latest_report);
    if (samples->builder->tracing.passes) /* only to show the graph that was chosen */
        NB_TRY(nb_apply_precisions(graph, &samples->builder->tracing));
    return engine->accuracy ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
}

nb_status nb_settle_precisions(nb_builder *builder, const nb_network *network, nb_engine *engine) {
    nb_samples samples;
    nb_scales scales = {0};
    nb_status status = nb_samples_open(&samples, builder, engine);
    if (status == NB_OK)
        status = settle(&samples, network, &scales, engine);
    nb_scales_release(&scales);
    nb_samples_release(&samples);
    return status;
}
