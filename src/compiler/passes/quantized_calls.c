/* Has a convolution or matmul of two dequantized tensors multiply their codes.
 *
 * With a zero point z, the sum of (x - z) w is that of x w, less z times the sum of w, provided
 * that the padding is z too. The second term is a constant of each channel: its offset. */
#include "compiler/passes/quantized_calls.h"

/* Matrix units read codes in runs along the summed axis. */
enum { LEAST_RUN = 8 };

nb_call_draft nb_call_draft_of(nb_value call) {
    const nb_epilogue *epilogue = &call->attributes.epilogue;
    nb_value *inputs = call->inputs;
    return (nb_call_draft){*call,
                           inputs[0],
                           inputs[1],
                           epilogue->has_bias ? inputs[2] : NULL,
                           epilogue->has_residual ? inputs[2 + epilogue->has_bias] : NULL,
                           nb_epilogue_has_scales(epilogue) ? inputs[call->input_count - 1] : NULL};
}

nb_value nb_call_draft_add(nb_graph *graph, const nb_call_draft *draft) {
    nb_value inputs[NB_MAX_CALL_INPUTS] = {draft->x, draft->w};
    nb_value further[] = {draft->bias, draft->residual, draft->scales};
    nb_node node = draft->node;
    node.attributes.epilogue.has_bias = draft->bias != NULL;
    node.attributes.epilogue.has_residual = draft->residual != NULL;
    node.input_count = 2;
    for (size_t i = 0; i < NB_COUNT(further); i++)
        if (further[i])
            inputs[node.input_count++] = further[i];
    return nb_with_inputs(graph, &node, inputs);
}

/* ---- Recognising ---- */

nb_value nb_operand_as_dequantized(nb_graph *graph, nb_value value) {
    nb_value source = nb_is_plain_reindex(value) ? value->inputs[0] : value;
    if (source && nb_node_is_map(source, NB_CAST) && nb_type_is_half(source->type))
        value = source == value ? source->inputs[0]
                                : nb_reindex(graph, source->inputs[0], value->shape,
                                             value->attributes.coordinates);
    return nb_as_dequantized(graph, value);
}

static bool is_zero(nb_value value) {
    nb_value source = value->constant ? nb_underlying_constant(value) : NULL;
    bool finite;
    return source && (value == source || nb_is_plain_reindex(value)) &&
           nb_constant_magnitude(source, &finite) == 0 && finite;
}

/* Whether it is a constant that varies along no more than `axes`. */
static bool is_parameter(nb_graph *graph, nb_value value, uint32_t axes) {
    nb_value distinct = value->constant ? nb_shrink(graph, value, UINT8_MAX) : NULL;
    return distinct && !(value->varying & ~axes) &&
           nb_shape_fixed_volume(&graph->pool, &distinct->shape) > 0;
}

static nb_type quantized_type_of(nb_value node) {
    return nb_quantizes_to(node) ? nb_quantizes_to(node) : nb_dequantizes_from(node);
}

static bool is_plain(nb_graph *graph, nb_value node) {
    return is_parameter(graph, node->inputs[1], 0) && is_parameter(graph, node->inputs[2], 0) &&
           (quantized_type_of(node) == NB_INT8 || is_zero(node->inputs[2]));
}

static bool takes(const nb_preferences *preferences, nb_type quantized) {
    return quantized == NB_INT8 ? preferences->takes_int8 : quantized && preferences->takes_float8;
}

bool nb_has_plain_quantization(nb_graph *graph, nb_value node, const nb_preferences *preferences) {
    return node && takes(preferences, quantized_type_of(node)) && is_plain(graph, node);
}

/* ---- Scales ---- */

static nb_shape vector_shape(nb_graph *graph, int64_t count) {
    return (nb_shape){1, {nb_expr_number(&graph->pool, count)}};
}

/* The distinct values of a parameter, repeated to `count` if there is one. */
static nb_value as_vector(nb_graph *graph, nb_value value, int64_t count) {
    value = nb_shrink(graph, value, UINT8_MAX);
    int64_t distinct = value ? nb_shape_fixed_volume(&graph->pool, &value->shape) : 0;
    return nb_broadcast(graph, nb_reshape(graph, value, vector_shape(graph, distinct)),
                        vector_shape(graph, count));
}

static nb_value part_of(nb_graph *graph, nb_value scales, int64_t start, int64_t end) {
    return nb_slice_axis(graph, scales, 0, nb_expr_number(&graph->pool, start),
                         nb_expr_number(&graph->pool, end - start));
}

static void set_group(nb_graph *graph, nb_call_draft *draft, int position, nb_value group) {
    nb_value old = draft->scales;
    if (!old)
        old = as_vector(graph, nb_scalar_constant(graph, NB_FLOAT32, (nb_scalar){.real = 1}),
                        NB_FACTORS);
    int64_t count = old ? nb_shape_fixed_volume(&graph->pool, &old->shape) : 0;
    nb_value parts[] = {part_of(graph, old, 0, position), group,
                        part_of(graph, old, position + NB_SCALE_GROUP, count)};
    draft->scales = nb_concat(graph, parts, NB_COUNT(parts), 0);
}

void nb_call_draft_set_scale(nb_graph *graph, nb_call_draft *draft, int position, nb_value node) {
    nb_value scale = as_vector(graph, node->inputs[1], 1);
    nb_value parts[] = {[NB_INVERSE_OF_SCALE] = nb_div(graph, nb_full_like(graph, scale, 1), scale),
                        [NB_SCALE] = scale,
                        [NB_ZERO_POINT] = as_vector(graph, node->inputs[2], 2)};
    set_group(graph, draft, position, nb_concat(graph, parts, NB_COUNT(parts), 0));
}

void nb_call_draft_round_sums(nb_graph *graph, nb_call_draft *draft, nb_value dequantized) {
    nb_quantization *quantized = &draft->node.attributes.epilogue.quantized;
    quantized->sums = quantized->result;
    quantized->result = NB_TYPE_NONE;
    draft->node.type = dequantized->type;
    set_group(graph, draft, NB_SUM_SCALE,
              part_of(graph, draft->scales, NB_RESULT_SCALE, NB_RESULT_SCALE + NB_SCALE_GROUP));
    nb_call_draft_set_scale(graph, draft, NB_ROUNDED_SUM_SCALE, dequantized);
}

/* ---- The pass ---- */

static int channel_axis(nb_value call) {
    return call->primitive == NB_CONV ? 0 : 2;
}

static bool suits_matrix_units(const nb_expr_pool *pool, nb_value call) {
    nb_dims w = nb_shape_to_dims(pool, &call->inputs[1]->shape);
    if (call->primitive == NB_MATMUL)
        return w.d[1] > 0 && w.d[1] % LEAST_RUN == 0 && w.d[2] > 0;
    bool is_depthwise = w.d[1] == 1 && w.d[0] == call->attributes.groups && w.d[0] > 1;
    return w.rank == 4 && nb_dims_volume(w) > 0 &&
           (w.d[1] % LEAST_RUN == 0 || (is_depthwise && !call->attributes.transposed));
}

static bool can_multiply_quantized(nb_graph *graph, nb_value call, nb_value x, nb_value w) {
    if (!x || !w || x->constant || quantized_type_of(x) != quantized_type_of(w) ||
        !is_plain(graph, x) || !is_parameter(graph, w->inputs[1], 1U << channel_axis(call)) ||
        !is_zero(w->inputs[2]))
        return false;
    bool has_offsets = w->constant && (call->primitive == NB_CONV || !(w->varying & 1));
    return (has_offsets || is_zero(x->inputs[2])) && suits_matrix_units(&graph->pool, call);
}

static nb_value sums_of_weights(nb_graph *graph, nb_value call, nb_value quantized,
                                int64_t channels) {
    uint32_t others = ((1U << quantized->shape.rank) - 1) & ~(1U << channel_axis(call));
    if (call->primitive == NB_MATMUL)
        quantized = nb_shrink(graph, quantized, 1);
    return as_vector(graph, nb_reduce(graph, NB_ADD, nb_cast(graph, quantized, NB_FLOAT32), others),
                     channels);
}

static nb_value multiply_quantized(nb_graph *graph, nb_value call, nb_value x, nb_value w) {
    nb_call_draft draft = {*call, .x = x->inputs[0], .w = w->inputs[0]};
    nb_quantization *quantized = &draft.node.attributes.epilogue.quantized;
    *quantized = (nb_quantization){.operands = quantized_type_of(x),
                                   .has_zero_point = !is_zero(x->inputs[2]),
                                   .has_one_factor = !w->inputs[1]->varying};
    int64_t channels = nb_expr_low(&graph->pool, w->shape.d[channel_axis(call)]);
    nb_call_draft_set_scale(graph, &draft, NB_X_SCALE, x);
    nb_value parts[3] = {draft.scales, nb_mul(graph, as_vector(graph, x->inputs[1], channels),
                                              as_vector(graph, w->inputs[1], channels))};
    if (quantized->has_zero_point)
        parts[2] = nb_mul(graph, sums_of_weights(graph, call, draft.w, channels),
                          nb_unary(graph, NB_NEG, as_vector(graph, x->inputs[2], channels)));
    draft.scales = nb_concat(graph, parts, 2 + (int)quantized->has_zero_point, 0);
    graph->origin = call->origin;
    return nb_call_draft_add(graph, &draft);
}

/* Weights that stay floats are computed now, so that later passes can see their range. */
static nb_value folded(nb_graph *graph, nb_value operand, nb_value dequantized) {
    if (!operand || !dequantized || !operand->constant)
        return operand;
    nb_value distinct = nb_shrink(graph, operand, UINT8_MAX);
    return nb_broadcast(graph,
                        distinct ? nb_computed_constant(graph, distinct, operand->type) : NULL,
                        operand->shape);
}

static nb_value code_call(nb_graph *graph, nb_value node, void *preferences) {
    if ((node->primitive != NB_CONV && node->primitive != NB_MATMUL) ||
        nb_compute_type(node->type) != NB_FLOAT32)
        return node;
    graph->origin = NULL; /* other calls may share what is made of the operands */
    nb_value x = nb_operand_as_dequantized(graph, node->inputs[0]);
    nb_value w = nb_operand_as_dequantized(graph, node->inputs[1]);
    if (!x && !w)
        return node;
    bool can = can_multiply_quantized(graph, node, x, w);
    if (can && takes(preferences, quantized_type_of(x)))
        return multiply_quantized(graph, node, x, w);
    nb_call_draft draft = nb_call_draft_of(node);
    draft.node.attributes.epilogue.quantized.in_float32 =
        can && ((const nb_preferences *)preferences)->emulates_quantization;
    if (!draft.node.attributes.epilogue.quantized.in_float32) {
        draft.x = folded(graph, draft.x, x);
        draft.w = folded(graph, draft.w, w);
    }
    graph->origin = node->origin;
    return nb_call_draft_add(graph, &draft);
}

nb_status nb_quantize_calls(nb_graph *graph, const nb_preferences *preferences) {
    return nb_graph_is_quantized(graph) ? nb_graph_rewrite(graph, code_call, (void *)preferences)
                                        : NB_OK;
}
