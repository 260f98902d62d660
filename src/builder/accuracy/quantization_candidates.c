/* The convolutions and matmuls that gain from 8 bits. Depthwise convolutions, stems and tiny
 * matmuls are bound by memory or by their launch, and attention's products have no weights. */
#include "builder/accuracy/calibration.h"
#include "compiler/passes.h"

enum { CHANNEL_MULTIPLE = 8, LEAST_MAPS = 8, LEAST_DEPTH = 16 };

int nb_channel_axis(nb_value call) {
    return call->primitive == NB_CONV ? 1 : call->shape.rank - 1;
}

size_t nb_channel_count(const nb_graph *graph, nb_value call) {
    return (size_t)nb_expr_low(&graph->pool, call->shape.d[nb_channel_axis(call)]);
}

const char *nb_first_layer_name(const nb_graph *graph, nb_value node) {
    return nb_origin_name(graph, node->origin);
}

bool nb_candidate_is_quantized(const nb_quantization_candidate *candidate,
                               const nb_candidate_scales *scales) {
    return scales->input.scale > 0 && !candidate->call->pin && !candidate->biased->pin;
}

static bool gains_from_8_bits(const nb_graph *graph, nb_value call) {
    nb_value weights = call->inputs[1];
    nb_dims dims = nb_shape_to_dims(&graph->pool, &weights->shape);
    if (call->primitive == NB_CONV)
        return nb_dims_volume(dims) > 0 && dims.d[0] >= LEAST_MAPS &&
               dims.d[1] % CHANNEL_MULTIPLE == 0;
    int64_t depth = dims.d[dims.rank - 2], columns = dims.d[dims.rank - 1];
    return weights->varying == 3U << (dims.rank - 2) && columns >= LEAST_MAPS &&
           depth >= LEAST_DEPTH && depth % CHANNEL_MULTIPLE == 0;
}

/* A tensor inside a loop or a branch cannot be an output, so the samples never show its range. */
static bool is_candidate(const nb_graph *graph, nb_value node) {
    if ((node->primitive != NB_CONV && node->primitive != NB_MATMUL) || node->scope ||
        nb_compute_type(node->type) != NB_FLOAT32 || node->inputs[0]->constant ||
        !node->inputs[1]->constant || !gains_from_8_bits(graph, node))
        return false;
    nb_value weights = nb_underlying_constant(node->inputs[1]);
    bool finite = false;
    return weights && nb_constant_magnitude(weights, &finite) > 0 && finite;
}

/* The other input of the addition that is a value's only reader, or NULL. */
static nb_value addend_of(nb_value value, const nb_value *readers) {
    nb_value sum = readers[value->id];
    return value->uses == 1 && sum && nb_node_is_map(sum, NB_ADD)
               ? sum->inputs[sum->inputs[0] == value]
               : NULL;
}

static nb_quantization_candidate candidate_of(nb_value call, const nb_value *readers) {
    nb_quantization_candidate candidate = {.call = call, .biased = call};
    nb_value addend = addend_of(call, readers);
    if (addend && addend->constant && !(addend->varying & ~(1U << nb_channel_axis(call)))) {
        candidate.biased = readers[call->id];
        addend = addend_of(candidate.biased, readers);
    }
    if (addend && call->primitive == NB_CONV && !addend->constant &&
        addend->varying == nb_shape_long_axes(&addend->shape)) {
        candidate.sum = readers[candidate.biased->id];
        candidate.residual = addend;
    }
    return candidate;
}

nb_status nb_find_quantization_candidates(const nb_graph *graph,
                                          nb_quantization_candidates *candidates) {
    nb_value *readers = NB_NEW(nb_value, graph->nodes.count);
    bool ok = readers;
    for (size_t i = 0; ok && i < graph->nodes.count; i++)
        for (int k = 0; k < graph->nodes.items[i]->input_count; k++)
            readers[graph->nodes.items[i]->inputs[k]->id] = graph->nodes.items[i];
    for (size_t i = 0; ok && i < graph->nodes.count; i++)
        if (is_candidate(graph, graph->nodes.items[i]))
            ok = NB_APPEND(candidates, candidate_of(graph->nodes.items[i], readers));
    nb_free((void *)readers);
    return ok ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
}
