/* Moves the bias, residual, activation, clamp and quantization that follow a library call into the
 * call. */
#include "compiler/passes/quantized_calls.h"
#include <math.h>

/* A library may start its sums from the bias, and past this each of their terms would be rounded to
 * a half or coarser. */
static const double most_bias = 0x1p22;

typedef struct {
    nb_graph *graph;
    const nb_preferences *preferences;
    nb_call_draft call;
    nb_value passed[4]; /* from what a node reads back to the call: each has that one use */
    int passed_count;
} fuser;

static bool pass(fuser *f, nb_value value) {
    f->passed[f->passed_count++] = value;
    return value->uses <= 1;
}

/* Drafts the call whose only use is `value`, directly or through a reshape. */
static bool draft_sole_call(fuser *f, nb_value value) {
    nb_value call = value->primitive == NB_REINDEX ? value->inputs[0] : value;
    if (!nb_node_is_library(call) || call->primitive == NB_ATTENTION || !pass(f, call) ||
        (call != value && (!pass(f, value) || !nb_is_reshape(f->graph, value))))
        return false;
    f->call = nb_call_draft_of(call);
    return true;
}

/* Likewise, if more can follow the call's epilogue. Between a call and its residual or activation,
 * a model may quantize and dequantize. */
static bool draft_open_call(fuser *f, nb_value value) {
    const nb_epilogue *epilogue = &f->call.node.attributes.epilogue;
    if (nb_compute_type(value->type) != NB_FLOAT32)
        return false;
    if (!nb_dequantizes_from(value))
        return draft_sole_call(f, value) &&
               (epilogue->quantized.operands || value->type == f->call.x->type);
    if (!pass(f, value) || !draft_sole_call(f, value->inputs[0]) ||
        epilogue->quantized.result != nb_dequantizes_from(value) || epilogue->quantized.sums ||
        f->call.residual || epilogue->activation || epilogue->clamps ||
        !nb_has_plain_quantization(f->graph, value, f->preferences))
        return false;
    nb_call_draft_round_sums(f->graph, &f->call, value);
    return true;
}

static bool is_activation(nb_opcode code) {
    return code == NB_SIGMOID || code == NB_TANH || code == NB_SILU || code == NB_GELU ||
           code == NB_GELU_TANH || code == NB_HARD_SWISH;
}

/* `addend` has the call's shape. Gives it as a vector over the channels, if it is a bias. */
static nb_value as_bias(nb_graph *graph, nb_value call, nb_value addend) {
    int axis = call->primitive == NB_CONV ? 1 : 2;
    nb_value source = nb_underlying_constant(addend);
    nb_shape shape = {1, {call->shape.d[axis]}};
    if (!source || !addend->constant || addend->varying & ~(1U << axis) ||
        !nb_expr_is_number(&graph->pool, shape.d[0]))
        return NULL;
    bool finite;
    if (nb_constant_magnitude(source, &finite) >
        fmin(nb_type_limit(nb_narrow_type(graph, call)), most_bias))
        return NULL;
    nb_expr at[NB_MAX_RANK] = {0};
    at[axis] = nb_expr_variable(&graph->pool, 0, shape.d[0]);
    return nb_reindex(graph, addend, shape, at);
}

static bool take_addend(fuser *f, nb_value addend) {
    nb_graph *graph = f->graph;
    nb_call_draft *call = &f->call;
    nb_epilogue *epilogue = &call->node.attributes.epilogue;
    addend = nb_reshape(graph, addend, call->node.shape);
    if (!addend || epilogue->activation || epilogue->clamps || call->residual)
        return false;
    if (!call->bias && !epilogue->quantized.sums &&
        (call->bias = as_bias(graph, &call->node, addend)))
        return true;
    nb_value quantized = nb_operand_as_dequantized(graph, addend);
    call->residual = addend;
    if (nb_has_plain_quantization(graph, quantized, f->preferences)) {
        epilogue->quantized.residual = nb_dequantizes_from(quantized);
        call->residual = quantized->inputs[0];
        nb_call_draft_set_scale(graph, call, NB_RESIDUAL_SCALE, quantized);
    }
    return addend->varying == nb_shape_long_axes(&addend->shape);
}

static bool take_bound(nb_epilogue *epilogue, nb_opcode code, double bound) {
    if (!epilogue->clamps) {
        epilogue->low = -INFINITY;
        epilogue->high = INFINITY;
    }
    if (isnan(bound) || (code == NB_MAX && bound > epilogue->high))
        return false;
    epilogue->clamps = 1;
    if (code == NB_MAX)
        epilogue->low = fmax(epilogue->low, bound);
    else
        epilogue->high = fmin(epilogue->high, bound);
    return true;
}

static bool take_quantization(fuser *f, nb_value node) {
    nb_value value = node->inputs[0];
    if (nb_node_is_map(value, NB_CAST) && nb_type_is_half(value->inputs[0]->type) && pass(f, value))
        value = value->inputs[0];
    if (nb_dequantizes_from(value) || !draft_open_call(f, value) ||
        !nb_has_plain_quantization(f->graph, node, f->preferences))
        return false;
    f->call.node.type = node->type;
    f->call.node.attributes.epilogue.quantized.result = nb_quantizes_to(node);
    nb_call_draft_set_scale(f->graph, &f->call, NB_RESULT_SCALE, node);
    return true;
}

/* Drafts a call that does what `node` does to its input `position` too. */
static bool take(fuser *f, nb_value node, int position) {
    nb_opcode code = (nb_opcode)node->attributes.code;
    nb_value value = node->inputs[position];
    nb_epilogue *epilogue = &f->call.node.attributes.epilogue;
    double bound;
    if (nb_quantizes_to(node))
        return position == 0 && take_quantization(f, node);
    bool is_bound = (code == NB_MIN || code == NB_MAX) &&
                    nb_uniform(f->graph, node->inputs[1 - position], &bound);
    bool narrows = code == NB_CAST && value->type == NB_FLOAT32 && nb_type_is_half(node->type) &&
                   !nb_dequantizes_from(value);
    if (!(code == NB_ADD || is_bound || narrows || is_activation(code)) ||
        !draft_open_call(f, value))
        return false;
    f->call.node.type = node->type;
    if (code == NB_ADD)
        return take_addend(f, node->inputs[1 - position]);
    if (is_bound)
        return take_bound(epilogue, code, bound);
    if (narrows)
        return true;
    if (epilogue->activation || epilogue->clamps)
        return false;
    epilogue->activation = code;
    return true;
}

static nb_value fuse(nb_graph *graph, nb_value node, void *preferences) {
    for (int i = 0; node->primitive == NB_MAP && i < node->input_count; i++) {
        fuser f = {.graph = graph, .preferences = preferences};
        graph->origin = NULL; /* other calls may share the reshapes that are made here */
        if (!take(&f, node, i))
            continue;
        nb_graph_absorb(graph, node);
        for (int k = 0; k < f.passed_count; k++)
            nb_graph_absorb(graph, f.passed[k]);
        nb_value fused = nb_call_draft_add(graph, &f.call);
        graph->origin = NULL;
        nb_value result = nb_reshape(graph, fused, node->shape);
        /* Later reindexings will read the call itself, past this reshape. */
        if (result && result != fused)
            fused->uses += node->uses;
        return result;
    }
    return node;
}

nb_status nb_fuse_epilogues(nb_graph *graph, const nb_preferences *preferences) {
    return nb_graph_rewrite(graph, fuse, (void *)preferences);
}
