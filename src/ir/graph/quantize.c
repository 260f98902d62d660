#include "ir/graph/quantize.h"

static bool is_flipped(const nb_graph *graph, nb_value quantized) {
    double bit;
    return nb_node_is_map(quantized, NB_XOR) && nb_uniform(graph, quantized->inputs[1], &bit) &&
           bit == 128 && nb_node_is_map(quantized->inputs[0], NB_CAST) &&
           quantized->inputs[0]->inputs[0]->type == NB_INT8;
}

static nb_value to_unsigned(nb_graph *graph, nb_value quantized) {
    return nb_with_number(graph, NB_XOR, nb_cast(graph, quantized, NB_UINT8), 128);
}

/* Undoes to_unsigned, at no cost if that made the values, even if they were moved since. */
static nb_value to_signed(nb_graph *graph, nb_value quantized) {
    nb_value source = nb_is_plain_reindex(quantized) ? quantized->inputs[0] : quantized;
    if (!source || !is_flipped(graph, source))
        return nb_cast(graph, nb_with_number(graph, NB_XOR, quantized, 128), NB_INT8);
    nb_value original = source->inputs[0]->inputs[0];
    return source == quantized
               ? original
               : nb_reindex(graph, original, quantized->shape, quantized->attributes.coordinates);
}

static nb_value convert(nb_graph *graph, nb_opcode code, nb_value x, nb_value scale,
                        nb_value zero_point, nb_type quantized) {
    if (!zero_point)
        zero_point = nb_scalar_constant(graph, NB_FLOAT32, (nb_scalar){.real = 0});
    if (quantized == NB_UINT8)
        zero_point = nb_with_number(graph, NB_SUB, zero_point, 128);
    return nb_ternary(graph, code, x, scale, zero_point);
}

nb_value nb_quantize(nb_graph *graph, nb_value x, nb_value scale, nb_value zero_point,
                     nb_type type) {
    nb_opcode code = type == NB_FLOAT8_E4M3FN ? NB_QUANTIZE_E4M3 : NB_QUANTIZE;
    nb_value quantized = convert(graph, code, x, scale, zero_point, type);
    return type == NB_UINT8 ? to_unsigned(graph, quantized) : quantized;
}

nb_value nb_dequantize(nb_graph *graph, nb_value quantized, nb_value scale, nb_value zero_point,
                       nb_type type) {
    nb_opcode code = type == NB_FLOAT8_E4M3FN ? NB_DEQUANTIZE_E4M3 : NB_DEQUANTIZE;
    return convert(graph, code, type == NB_UINT8 ? to_signed(graph, quantized) : quantized, scale,
                   zero_point, type);
}

nb_type nb_quantizes_to(const nb_node *node) {
    return nb_node_is_map(node, NB_QUANTIZE)        ? NB_INT8
           : nb_node_is_map(node, NB_QUANTIZE_E4M3) ? NB_FLOAT8_E4M3FN
                                                    : NB_TYPE_NONE;
}

nb_type nb_dequantizes_from(const nb_node *node) {
    return nb_node_is_map(node, NB_DEQUANTIZE)        ? NB_INT8
           : nb_node_is_map(node, NB_DEQUANTIZE_E4M3) ? NB_FLOAT8_E4M3FN
                                                      : NB_TYPE_NONE;
}

nb_value nb_as_dequantized(nb_graph *graph, nb_value value) {
    nb_value source = nb_is_plain_reindex(value) ? value->inputs[0] : value;
    if (!source || !nb_dequantizes_from(source))
        return NULL;
    if (source == value)
        return value;
    nb_value inputs[3];
    for (int i = 0; i < 3; i++)
        inputs[i] =
            nb_reindex(graph, source->inputs[i], value->shape, value->attributes.coordinates);
    nb_node draft = *source;
    draft.shape = value->shape;
    return nb_with_inputs(graph, &draft, inputs);
}

bool nb_graph_is_quantized(const nb_graph *graph) {
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (nb_quantizes_to(graph->nodes.items[i]) || nb_dequantizes_from(graph->nodes.items[i]))
            return true;
    return false;
}
