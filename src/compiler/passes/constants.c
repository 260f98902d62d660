/* Folds constants, and answers what the other passes ask of them. */
#include "base/mapping.h"
#include "base/spill.h"
#include "compiler/passes.h"
#include "ir/graph/quantize.h"
#include <float.h>
#include <math.h>

/* A folded constant may be this much larger than what it is computed from. */
enum { MAX_GROWTH = 4, FREE_BYTES = 1 << 20 };

/* The constants on the way to another go only when a rewriting ends, so it ends after this much. */
enum { ROUND_BYTES = 128 << 20 };

nb_value nb_computed_constant(nb_graph *graph, nb_value value, nb_type type) {
    nb_blob *blob = NULL;
    nb_order order = nb_layout_order(NB_LAYOUT_LINEAR, value->shape.rank);
    nb_sticky_keep(&graph->error, nb_compute_constant(graph, value, type, order, &blob));
    blob = nb_spill_like(value, blob);
    nb_value constant = blob ? nb_constant(graph, type, value->shape, blob) : NULL;
    nb_blob_release(blob);
    return constant;
}

/* ---- Looking at constants ---- */

static bool widens(nb_value node) {
    return nb_node_is_map(node, NB_CAST) && nb_type_is_half(node->inputs[0]->type) &&
           node->type == NB_FLOAT32;
}

nb_value nb_underlying_constant(nb_value value) {
    while (value->primitive == NB_REINDEX || widens(value))
        value = value->inputs[0];
    return value->primitive == NB_CONSTANT ? value : NULL;
}

static double find_magnitude(nb_value constant, bool *finite) {
    size_t count = nb_node_size(constant) / nb_type_size(constant->type);
    double largest = 0;
    *finite = true;
    if (constant->type == NB_FLOAT32) { /* on the bits, so that it vectorizes */
        int32_t most = 0, most_finite = 0;
        for (size_t i = 0; i < count; i++) {
            int32_t bits =
                (int32_t)(nb_float_bits(((const float *)nb_node_read(constant)->data)[i]) &
                          0x7FFFFFFF);
            int32_t finite_bits = bits < 0x7F800000 ? bits : 0;
            most = bits > most ? bits : most;
            most_finite = finite_bits > most_finite ? finite_bits : most_finite;
        }
        *finite = most == most_finite;
        return nb_float_from_bits((uint32_t)most_finite);
    }
    for (size_t i = 0; i < count; i++) {
        double value = fabs(nb_scalar_load(constant->type, nb_node_read(constant)->data, i).real);
        *finite &= isfinite(value) != 0;
        largest = isfinite(value) && value > largest ? value : largest;
    }
    return largest;
}

double nb_constant_magnitude(nb_value constant, bool *finite) {
    double largest = find_magnitude(constant, finite);
    nb_evict(nb_node_read(constant)->data, nb_node_size(constant));
    return largest;
}

/* ---- The pass ---- */

static double bytes_of(const nb_graph *graph, nb_value value) {
    return (double)nb_shape_fixed_volume(&graph->pool, &value->shape) *
           (double)nb_type_size(value->type);
}

static bool is_worth_folding(const nb_graph *graph, nb_value node, nb_value distinct) {
    double inputs = 0;
    for (int i = 0; i < node->input_count; i++) {
        nb_value source = nb_underlying_constant(node->inputs[i]);
        inputs += source ? bytes_of(graph, source) : 0;
    }
    double bytes = bytes_of(graph, distinct);
    return bytes >= 0 && bytes <= FREE_BYTES + MAX_GROWTH * inputs;
}

/* Reindexings stay, since they cost nothing, and so does what widens narrow or quantized weights.
 */
static bool stays(const nb_graph *graph, nb_value node) {
    if (node->primitive == NB_REINDEX || node->primitive == NB_DECODE)
        return true;
    if (nb_node_is_map(node, NB_CAST) && nb_type_is_half(node->type) &&
        nb_dequantizes_from(node->inputs[0]))
        node = node->inputs[0];
    if (nb_dequantizes_from(node))
        return __builtin_popcount(node->inputs[0]->varying) > 1;
    return widens(node) && node->inputs[0]->primitive == NB_CONSTANT && bytes_of(graph, node) > 4;
}

/* A map of numbers and of one tensor's repetition, such as a zero point for each block less 128, as
 * the map of that tensor. Gives the repetition too. NULL for any other node. */
static nb_value before_repeating(nb_graph *graph, nb_value node, nb_value *repetition) {
    nb_value inputs[3] = {0}, found = NULL;
    nb_scalar numbers[3] = {0};
    for (int i = 0; node->primitive == NB_MAP && i < node->input_count; i++) {
        if (nb_uniform_scalar(graph, node->inputs[i], &numbers[i]))
            continue;
        if (found)
            return NULL;
        found = node->inputs[i];
    }
    nb_value distinct = nb_is_plain_reindex(found) ? nb_shrink(graph, found, UINT8_MAX) : NULL;
    if (!distinct)
        return NULL;
    double bytes = bytes_of(graph, found->inputs[0]);
    if (bytes < 0 || bytes >= bytes_of(graph, distinct))
        return NULL;
    nb_node draft = *node;
    draft.shape = found->inputs[0]->shape;
    for (int i = 0; i < node->input_count; i++)
        inputs[i] =
            node->inputs[i] == found
                ? found->inputs[0]
                : nb_broadcast(graph, nb_scalar_constant(graph, node->inputs[i]->type, numbers[i]),
                               draft.shape);
    *repetition = found;
    return nb_with_inputs(graph, &draft, inputs);
}

/* `made` counts the bytes of this round. */
static nb_value fold(nb_graph *graph, nb_value node, void *made) {
    if (!node->constant || node->input_count == 0 || stays(graph, node) ||
        *(double *)made > ROUND_BYTES)
        return node;
    nb_value repetition = NULL, distinct = before_repeating(graph, node, &repetition);
    distinct = repetition ? distinct : nb_shrink(graph, node, UINT8_MAX);
    if (!distinct || !is_worth_folding(graph, node, distinct))
        return node;
    *(double *)made += bytes_of(graph, distinct);
    for (int i = 0; i < node->input_count; i++)
        nb_graph_absorb(graph, node->inputs[i]);
    nb_value computed = nb_computed_constant(graph, distinct, node->type);
    return repetition ? nb_reindex(graph, computed, node->shape, repetition->attributes.coordinates)
                      : nb_broadcast(graph, computed, node->shape);
}

nb_status nb_fold_constants(nb_graph *graph) {
    for (double made = INFINITY; made > ROUND_BYTES;) {
        made = 0;
        NB_TRY(nb_graph_rewrite(graph, fold, &made));
    }
    return NB_OK;
}
