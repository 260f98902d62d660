#include "compiler/plan/precision.h"
#include "ir/graph/codes.h"
#include <math.h>

struct nb_value_range {
    double magnitude; /* of the constants that may show in it */
    bool stays_wide;  /* a term of a softmax's scores, or such a sum or peak */
    bool is_rounded;  /* it only moves values that are stored narrow */
};

static bool is_narrow(nb_precision precision) {
    return precision == NB_PRECISION_FP16 || precision == NB_PRECISION_BF16;
}

/* If not, magnitudes decide nothing, and the weights need not be read to find them. */
static bool narrows_anything(const nb_graph *graph) {
    bool narrows = is_narrow(graph->precision);
    for (size_t i = 0; i < graph->nodes.count; i++)
        narrows |= is_narrow(graph->nodes.items[i]->pin);
    return narrows;
}

static double magnitude_of(const nb_narrowing *p, nb_value node) {
    bool finite;
    if (node->primitive == NB_CONSTANT)
        return node->type == NB_FLOAT32 ? nb_constant_magnitude(node, &finite) : 0;
    if (node->primitive == NB_DECODE)
        return nb_codes_magnitude(node);
    if (nb_node_has_codes(node))
        return fmax(p->values[node->inputs[0]->id].magnitude, nb_codes_magnitude(node));
    nb_opcode code = node->primitive == NB_MAP ? (nb_opcode)node->attributes.code : NB_NO_OPCODE;
    if (!nb_type_is_float(node->type) || code == NB_EXP || code == NB_SIGMOID || code == NB_TANH)
        return 0;
    double largest = node->primitive == NB_REINDEX ? __builtin_fabs(node->attributes.fill.real) : 0,
           bound;
    largest = __builtin_isfinite(largest) ? largest : 0;
    if (node->primitive == NB_ATTENTION)
        return p->values[node->inputs[2]->id].magnitude;
    for (int i = 0; i < node->input_count; i++) {
        bool only_limits = (code == NB_MIN || code == NB_MAX) &&
                           nb_uniform(p->graph, node->inputs[i], &bound) &&
                           (bound > 0) == (code == NB_MIN);
        double magnitude = only_limits || (code == NB_DIV && i == 1)
                               ? 0
                               : p->values[node->inputs[i]->id].magnitude;
        largest = magnitude > largest ? magnitude : largest;
    }
    return largest;
}

static bool is_below_peak(nb_value value) {
    if (!nb_node_is_map(value, NB_SUB))
        return false;
    nb_value peak = value->inputs[1];
    peak = peak->primitive == NB_REINDEX ? peak->inputs[0] : peak;
    peak = nb_node_is_map(peak, NB_MAX) ? peak->inputs[0] : peak; /* a part's is kept finite */
    return peak->primitive == NB_REDUCE && peak->attributes.code == NB_MAX;
}

static void find_scores(nb_narrowing *p) {
    for (size_t i = p->graph->nodes.count; i-- > 0;) {
        nb_value node = p->graph->nodes.items[i];
        bool passes_on =
            (node->primitive == NB_MAP || node->primitive == NB_REINDEX) && !node->place.product;
        passes_on |= node->primitive == NB_REDUCE && node->inputs[0]->primitive == NB_REDUCE;
        bool reads_scores = nb_node_is_map(node, NB_EXP) ? is_below_peak(node->inputs[0])
                                                         : passes_on && p->values[i].stays_wide;
        for (int k = 0; reads_scores && k < node->input_count; k++)
            p->values[node->inputs[k]->id].stays_wide = true;
    }
}

static void find_integer_sums(nb_narrowing *p) {
    for (size_t i = 0; i < p->graph->nodes.count; i++) {
        nb_value node = p->graph->nodes.items[i];
        if (!nb_node_is_map(node, NB_CAST) || !nb_type_is_integer(node->type))
            continue;
        nb_value sums = node->inputs[0];
        sums = nb_is_plain_reindex(sums) ? sums->inputs[0] : sums;
        p->values[sums->id].stays_wide |= nb_node_is_library(sums) || sums->place.product;
    }
}

/* A kernel may compute again, unrounded, the values that it compares with their peak. */
static void find_compared_peaks(nb_narrowing *p) {
    for (size_t i = 0; i < p->graph->nodes.count; i++) {
        nb_value node = p->graph->nodes.items[i];
        bool compares =
            node->primitive == NB_MAP && nb_opcode_compares((nb_opcode)node->attributes.code);
        for (int k = 0; compares && k < 2; k++) {
            nb_value peak = node->inputs[k];
            peak = peak->primitive == NB_REINDEX ? peak->inputs[0] : peak;
            for (; peak->primitive == NB_REDUCE; peak = peak->inputs[0])
                p->values[peak->id].stays_wide = true;
        }
    }
}

bool nb_may_narrow(const nb_narrowing *p, nb_value node, nb_type type) {
    return node->type == NB_FLOAT32 && !p->values[node->id].stays_wide &&
           nb_narrow_type(p->graph, node) == type &&
           p->values[node->id].magnitude <= nb_type_limit(type);
}

static bool keeps_range(nb_value node) {
    int64_t code = node->attributes.code;
    if (node->primitive == NB_REDUCE)
        return code == NB_MIN || code == NB_MAX;
    return node->primitive != NB_MAP || code == NB_MIN || code == NB_MAX || code == NB_ADD ||
           code == NB_SUB || code == NB_SELECT;
}

/* Then it loses nothing by being narrow, whatever reads it. */
static bool moves_rounded(const nb_narrowing *p, nb_value node, nb_type narrow) {
    bool moves =
        node->type == NB_FLOAT32 && (node->primitive == NB_CONCAT || nb_is_plain_reindex(node));
    for (int i = 0; moves && i < node->input_count; i++) {
        nb_value input = node->inputs[i];
        moves =
            input->place.type == narrow && (input->place.stored || p->values[input->id].is_rounded);
    }
    return moves;
}

nb_type nb_natural_type(nb_narrowing *p, nb_value node) {
    nb_type narrow = nb_narrow_type(p->graph, node);
    if ((p->values[node->id].is_rounded = moves_rounded(p, node, narrow)))
        return narrow;
    bool narrows =
        node->input_count && !node->constant && keeps_range(node) && nb_may_narrow(p, node, narrow);
    for (int i = 0; i < node->input_count; i++) {
        nb_value input = node->inputs[i];
        narrows &= input->constant || !nb_type_is_float(input->type) || input->place.type == narrow;
    }
    return narrows ? narrow : node->type;
}

nb_type nb_factor_type(const nb_narrowing *p, nb_value call) {
    nb_type type = call->inputs[0]->type, narrow = nb_narrow_type(p->graph, call);
    if (nb_node_has_codes(call) && type == NB_FLOAT32)
        return p->values[call->id].magnitude <= nb_type_limit(narrow) && nb_codes_fit(call, narrow)
                   ? narrow
                   : type;
    if (call->primitive != NB_ATTENTION && call->input_count > 2)
        return nb_type_is_half(call->type) ? call->type : narrow;
    int count = call->primitive == NB_ATTENTION ? 3 : 2;
    for (int i = 0; type == NB_FLOAT32 && narrow != NB_FLOAT32 && i < count; i++) {
        nb_value weights = nb_underlying_constant(call->inputs[i]);
        if (p->values[call->inputs[i]->id].magnitude > nb_type_limit(narrow) ||
            (weights && !nb_weights_fit(weights, narrow)))
            return NB_FLOAT32;
    }
    return type == NB_FLOAT32 ? narrow : type;
}

nb_status nb_narrowing_init(nb_narrowing *p, nb_graph *graph) {
    *p = (nb_narrowing){graph, NB_NEW(struct nb_value_range, graph->nodes.count)};
    if (!p->values)
        return NB_ERROR_OUT_OF_MEMORY;
    find_scores(p);
    find_integer_sums(p);
    find_compared_peaks(p);
    bool narrows = narrows_anything(graph);
    for (size_t i = 0; narrows && i < graph->nodes.count; i++)
        p->values[i].magnitude = magnitude_of(p, graph->nodes.items[i]);
    return NB_OK;
}

void nb_narrowing_release(nb_narrowing *p) {
    nb_free(p->values);
}
