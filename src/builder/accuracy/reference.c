#include "builder/accuracy/reference.h"
#include "netbuild/network.h"
#include <math.h>

typedef struct {
    const nb_reference *reference;
    double *errors;
} comparison;

static double element(const nb_array *array, int64_t index) {
    return array->type == NB_FLOAT32 && array->layout == NB_LAYOUT_LINEAR
               ? ((const float *)array->data)[index]
               : nb_array_get(array, index);
}

/* A mask's fill would hide every other error, so it counts as the infinity that it stands for. */
static double unmasked(double value) {
    return value < NB_ABSORBING ? -INFINITY : value;
}

static double relative_error(const nb_array *actual, const nb_array *expected) {
    if (memcmp(actual->shape.d, expected->shape.d, (size_t)actual->shape.rank * sizeof(int64_t)) !=
        0)
        return 1;
    double error = 0, size = 0;
    for (int64_t i = 0, count = nb_dims_volume(expected->shape); i < count; i++) {
        double found = unmasked(element(actual, i)), wanted = unmasked(element(expected, i));
        if (isfinite(found) && isfinite(wanted)) {
            error += (found - wanted) * (found - wanted);
            size += wanted * wanted;
        } else if (found != wanted && !(isnan(found) && isnan(wanted))) {
            return INFINITY;
        }
    }
    return !isfinite(error) ? INFINITY : size > 0 ? sqrt(error / size) : error > 0;
}

static nb_status keep_outputs(void *state, size_t sample, nb_array *outputs) {
    const nb_reference *reference = state;
    for (size_t i = 0; i < reference->output_count; i++) {
        int64_t count = nb_dims_volume(outputs[i].shape), first_number = 0;
        while (first_number < count && isnan(element(&outputs[i], first_number)))
            first_number++;
        if (count > 0 && first_number == count)
            return NB_INVALID("output \"%s\" is all NaN for this sample, even in FP32",
                              reference->samples->engine->graph->outputs.items[i].name);
        reference->outputs[sample * reference->output_count + i] = outputs[i];
        outputs[i] = (nb_array){0};
    }
    return NB_OK;
}

/* What a 16-bit buffer loses of a float32 output is part of the error. */
static nb_status widen_outputs(nb_graph *graph, const nb_network *network) {
    for (size_t i = 0; i < graph->outputs.count; i++) {
        nb_port *port = &graph->outputs.items[i];
        if (nb_type_is_half(port->type) && nb_node_is_map(port->value, NB_CAST) &&
            port->value->inputs[0]->type == NB_FLOAT32 &&
            nb_tensor_type(nb_network_output(network, (int32_t)i)) == NB_FLOAT32) {
            port->value = port->value->inputs[0];
            port->type = NB_FLOAT32;
        }
    }
    return nb_graph_sweep(graph);
}

nb_status nb_reference_compute(nb_reference *reference, nb_samples *samples,
                               const nb_network *network) {
    size_t count = samples->engine->graph->outputs.count;
    *reference = (nb_reference){samples, count, NB_NEW(nb_array, samples->count * count)};
    if (!reference->outputs)
        return NB_ERROR_OUT_OF_MEMORY;
    nb_graph *graph;
    NB_TRY(nb_samples_exact_graph(samples, &graph));
    nb_status status = widen_outputs(graph, network);
    if (status == NB_OK)
        return nb_samples_run(samples, graph,
                              &(nb_sample_run){"running in FP32", false, keep_outputs, reference});
    nb_graph_destroy(graph);
    return status;
}

void nb_reference_release(nb_reference *reference) {
    for (size_t i = 0;
         reference->outputs && i < reference->samples->count * reference->output_count; i++)
        nb_array_release(&reference->outputs[i]);
    nb_free(reference->outputs);
}

static nb_status compare_outputs(void *state, size_t sample, nb_array *outputs) {
    const comparison *c = state;
    size_t count = c->reference->output_count, first = sample * count;
    for (size_t i = 0; i < count; i++)
        c->errors[first + i] = relative_error(&outputs[i], &c->reference->outputs[first + i]);
    return NB_OK;
}

nb_status nb_reference_measure(const nb_reference *reference, nb_graph *graph, bool tunes,
                               double *errors) {
    comparison c = {.reference = reference};
    c.errors = errors;
    return nb_samples_run(reference->samples, graph,
                          &(nb_sample_run){"measuring", tunes, compare_outputs, &c});
}
