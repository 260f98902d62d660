/* Moves the bias, residual, activation and clamp that follow a library call into the call. */
#include "compiler/passes.h"
#include <math.h>

/* The call whose only use is `value`, directly or through a reshape; else NULL. */
static nb_value sole_call(nb_graph *graph, nb_value value) {
    if (value->uses > 1 || nb_compute_type(value->type) != NB_FLOAT32)
        return NULL;
    nb_value call = value->primitive == NB_REINDEX ? value->inputs[0] : value;
    if (!nb_node_is_library(call) || call->primitive == NB_ATTENTION || call->uses > 1 ||
        call->type != call->inputs[0]->type)
        return NULL;
    return call == value || nb_is_reshape(graph, value) ? call : NULL;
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
    if (nb_constant_magnitude(source, &finite) > nb_type_limit(nb_narrow_type(graph, call)))
        return NULL;
    nb_expr at[NB_MAX_RANK] = {0};
    at[axis] = nb_expr_variable(&graph->pool, 0, shape.d[0]);
    return nb_reindex(graph, addend, shape, at);
}

static bool take_addend(nb_graph *graph, nb_node *draft, nb_value call, nb_value addend) {
    nb_epilogue *epilogue = &draft->is.epilogue;
    addend = nb_reshape(graph, addend, call->shape);
    if (!addend || epilogue->activation || epilogue->clamps || epilogue->has_residual)
        return false;
    nb_value bias = epilogue->has_bias ? NULL : as_bias(graph, call, addend);
    if (!bias && addend->varying != nb_shape_long_axes(&addend->shape))
        return false;
    *(bias ? &epilogue->has_bias : &epilogue->has_residual) = 1;
    draft->inputs[draft->input_count++] = bias ? bias : addend;
    return true;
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

/* Makes `node`, whose input `position` is the call's result, part of the draft. */
static bool take(nb_graph *graph, nb_node *draft, nb_value call, nb_value node, int position) {
    nb_opcode code = (nb_opcode)node->is.code;
    nb_epilogue *epilogue = &draft->is.epilogue;
    double bound;
    if (code == NB_ADD)
        return take_addend(graph, draft, call, node->inputs[1 - position]);
    if (code == NB_MIN || code == NB_MAX)
        return nb_uniform(graph, node->inputs[1 - position], &bound) &&
               take_bound(epilogue, code, bound);
    if (code == NB_CAST) {
        draft->type = node->type;
        return call->type == NB_FLOAT32 && nb_type_is_half(node->type);
    }
    if (!is_activation(code) || epilogue->activation || epilogue->clamps)
        return false;
    epilogue->activation = code;
    return true;
}

static nb_value fuse(nb_graph *graph, nb_value node, void *state) {
    (void)state;
    for (int i = 0; node->primitive == NB_MAP && i < node->input_count; i++) {
        nb_value call = sole_call(graph, node->inputs[i]), inputs[4];
        if (!call)
            continue;
        nb_node draft = *call;
        draft.inputs = memcpy(inputs, call->inputs, (size_t)call->input_count * sizeof(nb_value));
        graph->origin = NULL; /* other calls may share the reshapes that are made here */
        if (!take(graph, &draft, call, node, i))
            continue;
        nb_graph_absorb(graph, node);
        nb_graph_absorb(graph, call);
        nb_graph_absorb(graph, node->inputs[i]);
        nb_value fused = nb_graph_add(graph, &draft);
        graph->origin = NULL;
        nb_value result = nb_reshape(graph, fused, node->shape);
        /* Later reindexings will read the call itself, past this reshape. */
        if (result && result != fused)
            fused->uses += node->uses;
        return result;
    }
    return node;
}

nb_status nb_fuse_epilogues(nb_graph *graph) {
    return nb_graph_rewrite(graph, fuse, NULL);
}
