/* Folds constant scales and shifts of each channel, a batch normalization above all, into the
 * convolution or matmul before them. What remains is the call and one addition. */
#include "compiler/passes.h"
#include "ir/quantize.h"

/* call + shift */
typedef struct {
    nb_value call, shift; /* the shift may be NULL */
} affine;

static int channel_axis(nb_value call) {
    return call->primitive == NB_CONV ? 1 : call->shape.rank - 1;
}

static bool is_per_channel(nb_value value, nb_value call) {
    return value->constant && !(value->varying & ~(1U << channel_axis(call)));
}

static bool as_affine(nb_value value, affine *form) {
    *form = (affine){value, NULL};
    for (int i = 0; value->uses <= 1 && nb_node_is_map(value, NB_ADD) && i < 2; i++)
        if (nb_node_is_library(value->inputs[i]) &&
            is_per_channel(value->inputs[1 - i], value->inputs[i]))
            *form = (affine){value->inputs[i], value->inputs[1 - i]};
    return nb_node_is_library(form->call) && form->call->uses <= 1;
}

/* A scale that is infinite, or weights that others use too, stay apart. */
static bool can_scale(nb_value call, nb_value scale, nb_opcode code) {
    nb_value weights = call->inputs[1], source = nb_underlying_constant(scale);
    bool finite = false;
    if (!source || !weights->constant || nb_constant_magnitude(source, &finite) > 1e4 || !finite)
        return false;
    for (size_t i = 0; code == NB_DIV && i < source->blob->size / nb_type_size(source->type); i++)
        if (__builtin_fabs(nb_scalar_load(source->type, source->blob->data, i).real) < 1e-4)
            return false;
    while (weights->uses <= 1 && weights->primitive == NB_REINDEX)
        weights = weights->inputs[0];
    return weights->uses <= 1 && (scale->primitive != NB_REINDEX || nb_is_plain_reindex(scale));
}

static nb_value scaled_call(nb_graph *graph, nb_value call, nb_opcode code, nb_value scale) {
    nb_value weights = call->inputs[1], factors = nb_shrink(graph, scale, UINT8_MAX);
    if (factors && call->primitive == NB_CONV) {
        int swap[NB_MAX_RANK] = {1, 0, 2, 3, 4};
        factors = nb_transpose(graph, factors, swap);
    }
    factors = nb_broadcast(graph, factors, weights->shape);
    nb_value coded = nb_as_dequantized(graph, weights);
    if (coded) { /* the codes stay, and their scales change */
        nb_value scales = nb_binary(graph, code, coded->inputs[1], factors);
        weights = nb_ternary(graph, (nb_opcode)coded->is.code, coded->inputs[0], scales,
                             coded->inputs[2]);
    } else {
        weights = nb_binary(graph, code, weights, factors);
    }
    return nb_with_inputs(graph, call, (nb_value[]){call->inputs[0], weights});
}

static nb_value fold(nb_graph *graph, nb_value node, void *state) {
    (void)state;
    nb_opcode code = node->primitive == NB_MAP ? (nb_opcode)node->is.code : NB_NO_OPCODE;
    bool scales = code == NB_MUL || code == NB_DIV, commutes = code == NB_MUL || code == NB_ADD;
    if ((!scales && code != NB_ADD && code != NB_SUB) || !nb_type_is_float(node->type))
        return node;
    for (int i = 0; i < 1 + commutes; i++) {
        affine form;
        nb_value operand = node->inputs[1 - i];
        if (!as_affine(node->inputs[i], &form) || !is_per_channel(operand, form.call) ||
            (scales && !can_scale(form.call, operand, code)) || (code == NB_ADD && !form.shift))
            continue;
        nb_graph_absorb(graph, node->inputs[i]);
        nb_graph_absorb(graph, form.call);
        nb_value call = scales ? scaled_call(graph, form.call, code, operand) : form.call;
        if (form.shift)
            return nb_add(graph, call, nb_binary(graph, code, form.shift, operand));
        return scales ? call : nb_add(graph, call, nb_unary(graph, NB_NEG, operand));
    }
    return node;
}

nb_status nb_fold_scales(nb_graph *graph) {
    return nb_graph_rewrite(graph, fold, NULL);
}
