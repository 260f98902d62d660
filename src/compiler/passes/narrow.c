/* Stores weights in 16 bits where everything that reads them computes in 16 bits. */
#include "compiler/passes.h"
#include "ir/graph/codes.h"
#include <float.h>
#include <math.h>

nb_type nb_narrow_type(const nb_graph *graph, nb_value node) {
    nb_precision precision = nb_node_precision(graph, node);
    return precision == NB_PRECISION_FP16   ? NB_FLOAT16
           : precision == NB_PRECISION_BF16 ? NB_BFLOAT16
                                            : NB_FLOAT32;
}

double nb_type_limit(nb_type type) {
    return type == NB_FLOAT16    ? 65504
           : type == NB_BFLOAT16 ? 0x1.FEp127
           : type == NB_FLOAT32  ? FLT_MAX
                                 : DBL_MAX;
}

bool nb_weights_fit(nb_value constant, nb_type type) {
    if (constant->type == type)
        return true;
    bool finite;
    double largest = nb_constant_magnitude(constant, &finite);
    bool underflows = type == NB_FLOAT16 && largest > 0 && largest < 0x1p-14;
    return largest <= nb_type_limit(type) && !underflows;
}

static double magnitude_of(nb_value parameters) {
    nb_value source = nb_underlying_constant(parameters);
    bool finite;
    return source ? nb_constant_magnitude(source, &finite) : INFINITY;
}

double nb_codes_magnitude(nb_value node) {
    int first = node->primitive == NB_MATMUL;
    double steps = 1 << (first ? node->attributes.quantized[1].bits : nb_code_bits(node));
    nb_value extra = node->inputs[node->input_count - 1];
    if (extra->shape.rank == 1) /* a table */
        steps = magnitude_of(extra);
    else if (node->input_count > first + NB_CODE_EXTRA && extra->type != NB_UINT8)
        steps += magnitude_of(extra);
    return steps * magnitude_of(node->inputs[first + NB_CODE_SCALES]);
}

bool nb_codes_fit(nb_value node, nb_type type) {
    if (type == NB_FLOAT32)
        return true;
    double largest = nb_codes_magnitude(node);
    bool underflows = type == NB_FLOAT16 && largest > 0 && largest < 0x1p-13;
    return largest <= nb_type_limit(type) && !underflows;
}

/* The type that `node` would like its input in, given what its own readers would like. */
static nb_type wanted_by(const nb_graph *graph, nb_value node, int input, nb_type own) {
    if (node->primitive == NB_REINDEX || node->primitive == NB_ENTER)
        return own;
    bool reads_weights = nb_node_is_library(node) || (node->primitive == NB_GATHER && input == 0);
    return reads_weights ? nb_narrow_type(graph, node) : NB_FLOAT32;
}

static nb_value narrow(nb_graph *graph, nb_value node, void *wanted) {
    if (node->primitive != NB_CONSTANT || node->type != NB_FLOAT32)
        return node;
    nb_type type = ((const nb_type *)wanted)[node->id];
    if (type == NB_FLOAT32 || !nb_weights_fit(node, type))
        return node;
    return nb_cast(graph, nb_computed_constant(graph, node, type), NB_FLOAT32);
}

nb_status nb_narrow_weights(nb_graph *graph) {
    nb_type *wanted = NB_NEW(nb_type, graph->nodes.count);
    if (!wanted)
        return NB_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < graph->outputs.count; i++)
        wanted[graph->outputs.items[i].value->id] = NB_FLOAT32;
    for (size_t i = graph->nodes.count; i-- > 0;) {
        nb_value node = graph->nodes.items[i];
        for (int k = 0; k < node->input_count; k++) {
            nb_type type = wanted_by(graph, node, k, wanted[i]),
                    *so_far = &wanted[node->inputs[k]->id];
            *so_far = !*so_far || *so_far == type ? type : NB_FLOAT32;
        }
    }
    nb_status status = nb_graph_rewrite(graph, narrow, wanted);
    nb_free(wanted);
    return status;
}
