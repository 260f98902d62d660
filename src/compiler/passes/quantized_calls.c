/* Has a convolution or matmul of dequantized tensors take them as they are stored, each with its
 * own scales and zero points, where the target can. Likewise a matmul whose weights are codes. */
#include "compiler/passes/codes.h"
#include "ir/graph/quantize.h"

nb_value nb_operand_as_dequantized(nb_graph *graph, nb_value value) {
    nb_value source = nb_is_plain_reindex(value) ? value->inputs[0] : value;
    if (source && nb_node_is_map(source, NB_CAST) && nb_type_is_half(source->type))
        value = source == value ? source->inputs[0]
                                : nb_reindex(graph, source->inputs[0], value->shape,
                                             value->attributes.coordinates);
    return nb_as_dequantized(graph, value);
}

/* Whether it repeats the first element of a vector, which is 0. A float8's 0 is decoded so. */
static bool is_leading_zero(nb_value value) {
    nb_value table = nb_is_plain_reindex(value) ? value->inputs[0] : NULL;
    return table && table->primitive == NB_CONSTANT && table->type == NB_FLOAT32 &&
           table->shape.rank == 1 && nb_node_size(table) &&
           value->attributes.coordinates[0] == NB_ZERO &&
           nb_scalar_load(table->type, nb_node_read(table)->data, 0).real == 0;
}

bool nb_is_zero(nb_value value) {
    if (is_leading_zero(value))
        return true;
    nb_value source = value->constant ? nb_underlying_constant(value) : NULL;
    bool finite;
    return source && (value == source || nb_is_plain_reindex(value)) &&
           nb_constant_magnitude(source, &finite) == 0 && finite;
}

/* ---- Scales and zero points ---- */

/* The number by which `e` divides the variable of `axis`, or 0. */
static int64_t divisor_of(const nb_expr_pool *pool, nb_expr e, int axis) {
    const nb_expr_node *node = nb_expr_at(pool, e);
    if (node->variables != 1U << axis && node->kind != NB_EXPR_SUM)
        return 0;
    if (node->kind == NB_EXPR_DIVIDE && nb_expr_is_number(pool, node->terms[1].expr) &&
        nb_expr_at(pool, node->terms[0].expr)->kind == NB_EXPR_VARIABLE)
        return nb_expr_low(pool, node->terms[1].expr);
    int64_t divisor = 0;
    for (int i = 0; !divisor && i < node->count; i++)
        divisor = divisor_of(pool, node->terms[i].expr, axis);
    return divisor;
}

/* Whether `parameters` are the same within each block of neighbours along an axis. */
static bool is_blocked(nb_expr_pool *pool, nb_value parameters, int axis, int64_t block) {
    if (!(parameters->varying >> axis & 1))
        return true;
    nb_expr at[NB_MAX_AXES] = {0};
    nb_expr position = nb_expr_variable(pool, axis, parameters->shape.d[axis]);
    at[axis] = nb_expr_times(pool, nb_expr_div(pool, position, nb_expr_number(pool, block)), block);
    bool ok = nb_is_plain_reindex(parameters);
    for (int k = 0; ok && k < NB_MAX_RANK; k++) {
        nb_expr coordinate = parameters->attributes.coordinates[k];
        ok = nb_expr_substitute(pool, coordinate, 1U << axis, at) == coordinate;
    }
    return ok;
}

static void find_blocks(nb_expr_pool *pool, nb_value dequantized, nb_quantized_factor *factor) {
    nb_value scales = dequantized->inputs[1];
    for (int axis = 0; nb_is_plain_reindex(scales) && axis < scales->shape.rank; axis++)
        for (int k = 0; scales->varying >> axis & 1 && k < NB_MAX_RANK; k++) {
            int64_t block = divisor_of(pool, scales->attributes.coordinates[k], axis);
            if (block > 1 && is_blocked(pool, scales, axis, block) &&
                is_blocked(pool, dequantized->inputs[2], axis, block)) {
                factor->block_axis = axis;
                factor->block = block;
            }
        }
}

/* One value for each block, and for each axis along which they are all alike. */
static nb_value distinct(nb_graph *graph, nb_value parameters, const nb_quantized_factor *factor) {
    nb_expr_pool *pool = &graph->pool;
    parameters = nb_shrink(graph, parameters, UINT8_MAX);
    if (!parameters || !factor->block)
        return parameters;
    nb_shape shape = parameters->shape;
    nb_expr at[NB_MAX_RANK] = {0}, *extent = &shape.d[factor->block_axis];
    *extent = nb_expr_div_up(pool, *extent, nb_expr_number(pool, factor->block));
    nb_shape_variables(pool, &shape, at);
    at[factor->block_axis] = nb_expr_times(pool, at[factor->block_axis], factor->block);
    return nb_reindex(graph, parameters, shape, at);
}

/* ---- The pass ---- */

/* Appends the scales and zero points of one factor to the draft's inputs. */
static void take_factor(nb_graph *graph, nb_node *draft, int input, nb_value dequantized) {
    nb_quantized_factor *factor = &draft->attributes.quantized[input];
    *factor = (nb_quantized_factor){nb_dequantizes_from(dequantized),
                                    .has_zero_points = !nb_is_zero(dequantized->inputs[2])};
    find_blocks(&graph->pool, dequantized, factor);
    draft->inputs[input] = dequantized->inputs[0];
    for (int k = 1; k <= 1 + factor->has_zero_points; k++)
        draft->inputs[draft->input_count++] = distinct(graph, dequantized->inputs[k], factor);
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

/* An input of an NB_DECODE as a matmul's. */
static nb_value turned(nb_graph *graph, nb_value input) {
    return input->shape.rank == 2
               ? nb_unsqueeze(graph, nb_transpose(graph, input, (int[]){1, 0}), 1U)
               : input;
}

static nb_value take_codes(const nb_plan *plan, nb_value matmul, nb_value decode) {
    nb_graph *graph = plan->graph;
    nb_value inputs[NB_MAX_CALL_INPUTS] = {0};
    nb_node draft = *matmul;
    draft.inputs = inputs;
    draft.input_count = 1 + decode->input_count;
    draft.attributes.quantized[1] =
        (nb_quantized_factor){NB_UINT8,
                              .has_zero_points = decode->input_count > NB_CODE_EXTRA,
                              .block_axis = 1,
                              .block = nb_code_block(decode),
                              .bits = nb_code_bits(decode),
                              .zero_point = decode->attributes.fill.integer};
    graph->origin = NULL;
    /* Only x gives the step its depth, and may have one that a guard makes equal to the weights'.
     */
    inputs[0] = nb_slice_axis(graph, matmul->inputs[0], 2, NB_ZERO, decode->shape.d[1]);
    for (int i = 0; i < decode->input_count; i++)
        inputs[1 + i] = turned(graph, decode->inputs[i]);
    if (nb_graph_status(graph) != NB_OK)
        return matmul;
    if (nb_abilities_of(plan)->quantized_use(plan->device, &graph->pool, &draft) != NB_QUANTIZED) {
        draft = *matmul;
        inputs[1] = folded(graph, matmul->inputs[1], decode);
    }
    graph->origin = matmul->origin;
    return nb_with_inputs(graph, &draft, inputs);
}

/* Where x's scale is found at run time, weights that a target does not multiply as integers at
 * least stay narrow. */
static nb_value as_dynamic_decode(nb_graph *graph, nb_value call, const nb_value *dequantized) {
    bool is_dynamic = call->primitive == NB_MATMUL && call->shape.d[0] == NB_ONE &&
                      dequantized[0] && !dequantized[0]->inputs[1]->constant && dequantized[1] &&
                      dequantized[1]->constant;
    nb_value weights = is_dynamic ? nb_coded_weights(graph, call) : NULL;
    return weights ? nb_transposed_decode(graph, weights) : NULL;
}

static nb_value quantize_call(nb_graph *graph, nb_value node, void *state) {
    const nb_plan *plan = state;
    if (!nb_node_is_product(node) || nb_compute_type(node->type) != NB_FLOAT32)
        return node;
    nb_value decode = node->primitive == NB_MATMUL && node->shape.d[0] == NB_ONE
                          ? nb_transposed_decode(graph, node->inputs[1])
                          : NULL;
    if (decode)
        return take_codes(plan, node, decode);
    nb_value inputs[NB_MAX_CALL_INPUTS] = {node->inputs[0], node->inputs[1]}, dequantized[2];
    nb_node draft = *node;
    draft.inputs = inputs;
    graph->origin = NULL; /* other calls may share what is made of the operands */
    for (int i = 0; i < 2; i++)
        if ((dequantized[i] = nb_operand_as_dequantized(graph, node->inputs[i])))
            take_factor(graph, &draft, i, dequantized[i]);
    if (draft.input_count == 2 || nb_graph_status(graph) != NB_OK)
        return node;
    nb_quantized_use use = nb_abilities_of(plan)->quantized_use(plan->device, &graph->pool, &draft);
    if (use == NB_DEQUANTIZED && (decode = as_dynamic_decode(graph, node, dequantized)))
        return take_codes(plan, node, decode);
    if (use != NB_QUANTIZED) {
        draft = *node;
        draft.attributes.in_float32 = use == NB_EMULATED;
        for (int i = 0; i < 2; i++)
            inputs[i] = use == NB_EMULATED ? node->inputs[i]
                                           : folded(graph, node->inputs[i], dequantized[i]);
    }
    graph->origin = node->origin;
    return nb_with_inputs(graph, &draft, inputs);
}

nb_status nb_quantize_calls(nb_plan *plan) {
    return nb_graph_is_quantized(plan->graph) || nb_graph_has(plan->graph, NB_DECODE)
               ? nb_graph_rewrite(plan->graph, quantize_call, plan)
               : NB_OK;
}
