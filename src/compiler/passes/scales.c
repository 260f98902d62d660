/* Folds constant scales and shifts of each channel, a batch normalization above all, into the
 * convolution or matmul before them. What remains is the call and one addition.
 *
 * A run of such operations is worked out in float64, and then folded whole or not at all: a part
 * that stays apart takes a kernel, in which the rest costs nothing. */
#include "compiler/passes.h"
#include "ir/graph/quantize.h"
#include <float.h>
#include <math.h>

/* Beyond this, a factor's products are better left in float32. */
static const double most_factor = 1e4;

/* A shift that is this many times what is left of it is there to round, as in x + 2^23 - 2^23. */
static const double most_cancellation = 1024;

/* A float16 weight below this has under 9 bits. */
static const double least_precise_half = 0x1p-16;

/* What becomes of a value. Each may happen after moves, additions and activations. */
typedef struct {
    nb_value reader;  /* any one */
    bool is_narrowed; /* a library call reads it */
    bool is_output;   /* it needs no moving to be an output */
    bool is_cut;      /* it is compared, or rounded to a whole number */
    bool ends_run;
} fate;

typedef struct {
    fate *fates;
    size_t visited; /* the id that the node in hand had before the rewriting */
} folder;

/* call * factor + shift, for one channel. */
typedef struct {
    double factor, shift;
    double largest_shift; /* on the way, and scaled likewise */
} affine;

typedef struct {
    nb_value call;
    nb_values links; /* from the last back to the first */
    affine *channels;
    size_t count; /* of those: 1 if all are alike */
    int scales, shifts;
    bool
        normalizes; /* it has a batch normalization, whose results are as large as its scales say */
} run;

static int channel_axis(nb_value call) {
    return call->primitive == NB_CONV ? 1 : call->shape.rank - 1;
}

static bool is_scaling(nb_value link) {
    return link->attributes.code == NB_MUL || link->attributes.code == NB_DIV;
}

/* ---- Finding runs ---- */

/* The input that a link works on; the other, if it has one, is a constant. */
static nb_value subject_of(nb_value link) {
    return link->inputs[link->input_count == 2 && link->inputs[0]->constant];
}

static nb_value constant_of(nb_value link) {
    return link->inputs[!link->inputs[0]->constant];
}

static bool continues(nb_value call, nb_value value, nb_value link) {
    if (value->uses != 1 || !link || link->primitive != NB_MAP)
        return false;
    int64_t code = link->attributes.code;
    if (code == NB_CAST)
        return nb_type_is_half(call->type) &&
               (link->type == call->type || link->type == NB_FLOAT32);
    return (code == NB_ADD || code == NB_MUL ||
            ((code == NB_SUB || code == NB_DIV) && link->inputs[0] == value)) &&
           constant_of(link)->constant &&
           !(constant_of(link)->varying & ~(1U << channel_axis(call)));
}

static bool cuts(nb_value node) {
    nb_opcode code = node->primitive == NB_MAP ? (nb_opcode)node->attributes.code : NB_NO_OPCODE;
    return code == NB_FLOOR || code == NB_CEIL || code == NB_ROUND || code == NB_REM ||
           nb_opcode_compares(code) || (code == NB_CAST && !nb_type_is_float(node->type));
}

static bool passes_on(nb_value node) {
    int64_t code = node->attributes.code;
    if (node->primitive != NB_MAP && node->primitive != NB_REDUCE)
        return node->primitive == NB_REINDEX || node->primitive == NB_CONCAT;
    return code == NB_MIN || code == NB_MAX ||
           (node->primitive == NB_MAP &&
            (code == NB_ADD || code == NB_SUB || code == NB_CAST || code == NB_SIGMOID ||
             code == NB_TANH || code == NB_SILU || code == NB_GELU || code == NB_GELU_TANH ||
             code == NB_HARD_SWISH));
}

static void find_runs(const nb_graph *graph, fate *fates) {
    for (size_t i = 0; i < graph->outputs.count; i++)
        fates[graph->outputs.items[i].value->id].is_output = true;
    for (size_t i = graph->nodes.count; i-- > 0;) {
        nb_value node = graph->nodes.items[i];
        fate later = passes_on(node) ? fates[i] : (fate){0};
        for (int k = 0; k < node->input_count; k++) {
            fate *input = &fates[node->inputs[k]->id];
            input->reader = node;
            input->is_narrowed |= later.is_narrowed || nb_node_is_library(node);
            input->is_output |= later.is_output && node->primitive == NB_MAP;
            input->is_cut |= later.is_cut || cuts(node);
        }
        if (!nb_node_is_library(node) || !nb_type_is_float(node->type) || node->constant)
            continue;
        nb_value end = node;
        for (nb_value value = node; continues(node, value, fates[value->id].reader);) {
            value = fates[value->id].reader;
            end = value->type == node->type ? value : end;
        }
        fates[end->id].ends_run = end != node;
    }
}

/* ---- Working one out ---- */

/* The distinct values of a constant as doubles, or NULL if it is empty or on a failure. */
static nb_blob *values_of(nb_graph *graph, nb_value constant) {
    nb_value distinct = nb_shrink(graph, constant, UINT8_MAX);
    nb_blob *blob = NULL;
    if (distinct && nb_shape_fixed_volume(&graph->pool, &distinct->shape) > 0)
        nb_sticky_keep(&graph->error,
                       nb_compute_constant(graph, distinct, NB_FLOAT64,
                                           nb_layout_order(NB_LAYOUT_LINEAR, distinct->shape.rank),
                                           &blob));
    return blob;
}

static double value_for(const nb_blob *values, size_t channel) {
    return ((const double *)values->data)[values->size > sizeof(double) ? channel : 0];
}

static affine followed_by(affine a, int64_t code, double x) {
    if (code == NB_MUL)
        return (affine){a.factor * x, a.shift * x, a.largest_shift * fabs(x)};
    if (code == NB_DIV)
        return (affine){a.factor / x, a.shift / x, a.largest_shift / fabs(x)};
    a.shift += code == NB_ADD ? x : -x;
    a.largest_shift = fmax(a.largest_shift, fabs(a.shift));
    return a;
}

static bool is_of_batch_normalization(const nb_graph *graph, nb_value link) {
    for (int i = 0; link->origin && i < link->origin->count; i++)
        if (strcmp(graph->layers.items[link->origin->layers[i]].kind, "batch_normalization") == 0)
            return true;
    return false;
}

static bool list_links(nb_graph *graph, nb_value end, run *r) {
    bool varies = false;
    for (r->call = end; r->call->primitive == NB_MAP; r->call = subject_of(r->call)) {
        nb_value link = r->call;
        if (link->attributes.code == NB_CAST)
            continue;
        if (!nb_graph_allocated(graph, NB_APPEND(&r->links, link)))
            return false;
        r->scales += is_scaling(link);
        r->shifts += !is_scaling(link);
        r->normalizes |= is_scaling(link) && is_of_batch_normalization(graph, link);
        varies |= constant_of(link)->varying != 0;
    }
    int64_t channels = nb_expr_low(&graph->pool, end->shape.d[channel_axis(r->call)]);
    r->count = varies ? (size_t)channels : 1;
    return r->count > 0 && r->links.count > 0 &&
           (r->links.count > 1 || r->links.items[0]->attributes.code != NB_ADD);
}

static bool work_out(nb_graph *graph, run *r) {
    r->channels = NB_NEW(affine, r->count);
    if (!r->channels)
        return nb_graph_allocated(graph, false);
    for (size_t c = 0; c < r->count; c++)
        r->channels[c].factor = 1;
    for (size_t i = r->links.count; i-- > 0;) {
        nb_value link = r->links.items[i];
        nb_blob *values = values_of(graph, constant_of(link));
        if (!values)
            return false;
        for (size_t c = 0; c < r->count; c++)
            r->channels[c] =
                followed_by(r->channels[c], link->attributes.code, value_for(values, c));
        nb_blob_release(values);
    }
    return true;
}

/* ---- Whether folding keeps the function ---- */

static bool shifts_to_round(const run *r) {
    for (size_t c = 0; c < r->count; c++) {
        const affine *a = &r->channels[c];
        if (a->largest_shift > most_cancellation * fmax(fabs(a->shift), fabs(a->factor)))
            return true;
    }
    return false;
}

static bool is_float16(const nb_graph *graph, nb_value node) {
    return node->type == NB_FLOAT16 ||
           (node->type == NB_FLOAT32 && nb_narrow_type(graph, node) == NB_FLOAT16);
}

static bool shifts_fit(const run *r) {
    for (size_t c = 0; c < r->count; c++)
        if (isfinite(r->channels[c].shift) &&
            fabs(r->channels[c].shift) > nb_type_limit(r->call->type))
            return false;
    return true;
}

/* Under FP16, a product stays float32 and a call's result does not. So it may grow only if it is
 * narrowed anyway, or never stored but as an output. */
static bool factors_fit(const nb_graph *graph, const run *r, const fate *result) {
    bool may_grow =
        !is_float16(graph, r->call) || r->normalizes || result->is_narrowed || result->is_output;
    for (size_t c = 0; c < r->count; c++)
        if (!(fabs(r->channels[c].factor) <= (may_grow ? most_factor : 1)))
            return false;
    return true;
}

/* The scales of codes may have 16 bits, and are not rounded again: an epilogue takes the factor. */
static bool has_own_weights(nb_value call) {
    nb_value weights = call->inputs[1];
    while (weights->uses <= 1 && weights->primitive == NB_REINDEX)
        weights = weights->inputs[0];
    return weights->constant && weights->uses <= 1 && weights->primitive != NB_DECODE;
}

/* The magnitude of each channel's largest weight. */
static nb_blob *peaks_of(nb_graph *graph, const run *r) {
    nb_value weights = nb_shrink(graph, r->call->inputs[1], UINT8_MAX);
    int rank = r->call->shape.rank, axis = r->call->primitive == NB_CONV ? 0 : rank - 1;
    uint32_t axes = ((1U << rank) - 1) & ~(r->count > 1 ? 1U << axis : 0);
    return values_of(graph, nb_reduce(graph, NB_MAX, nb_unary(graph, NB_ABS, weights), axes));
}

/* Weights that FP16 would narrow stay float32 by themselves if the largest does not fit. Single
 * channels may fade in a batch normalization, as those of trained networks do. */
static bool weights_fit(nb_graph *graph, const run *r) {
    nb_blob *peaks = peaks_of(graph, r);
    if (!peaks)
        return false;
    nb_type type = r->call->type;
    double before = 0, after = 0;
    bool fades = false;
    for (size_t c = 0; c < r->count; c++) {
        double peak = value_for(peaks, c), scaled = peak * fabs(r->channels[c].factor);
        before = fmax(before, peak);
        after = fmax(after, scaled);
        fades |= scaled > 0 && scaled < peak && scaled < least_precise_half;
    }
    nb_blob_release(peaks);
    double least = type == NB_FLOAT16 ? 0x1p-14 : type == NB_FLOAT64 ? DBL_MIN : FLT_MIN;
    bool is_stored_in_half = is_float16(graph, r->call) && after >= 0x1p-14;
    return after <= nb_type_limit(type) && (after >= least || after >= before || after == 0) &&
           !(fades && is_stored_in_half && !r->normalizes);
}

/* Scaled weights are rounded, so 9 / 9 may come out below 1, which a cut would make 0. */
static bool can_fold(nb_graph *graph, const run *r, const fate *result) {
    return shifts_fit(r) &&
           (!r->scales || ((r->normalizes || !result->is_cut) && has_own_weights(r->call) &&
                           factors_fit(graph, r, result) && weights_fit(graph, r)));
}

/* ---- Folding ---- */

/* The factors or the shifts, along one axis of a tensor of the call's rank. */
static nb_value as_constant(nb_graph *graph, const run *r, bool of_factors, nb_type type,
                            int axis) {
    nb_shape shape = {.rank = r->call->shape.rank};
    for (int k = 0; k < shape.rank; k++)
        shape.d[k] = k == axis ? nb_expr_number(&graph->pool, (int64_t)r->count) : NB_ONE;
    nb_blob *blob = nb_blob_create(r->count * nb_type_size(type));
    for (size_t c = 0; blob && c < r->count; c++)
        nb_scalar_store(
            type, blob->data, c,
            (nb_scalar){.real = of_factors ? r->channels[c].factor : r->channels[c].shift});
    nb_value constant = nb_constant(graph, type, shape, blob);
    nb_blob_release(blob);
    return constant;
}

static nb_value scaled_call(nb_graph *graph, const run *r) {
    nb_value call = r->call, weights = call->inputs[1];
    nb_type wide = nb_compute_type(call->type);
    nb_value factors =
        as_constant(graph, r, true, wide, call->primitive == NB_CONV ? 0 : call->shape.rank - 1);
    nb_value quantized = nb_as_dequantized(graph, weights);
    if (quantized) /* the quantized values stay, and their scales change */
        weights = nb_ternary(graph, (nb_opcode)quantized->attributes.code, quantized->inputs[0],
                             nb_mul(graph, quantized->inputs[1], factors), quantized->inputs[2]);
    else
        weights = nb_cast(graph, nb_mul(graph, nb_cast(graph, weights, wide), factors), call->type);
    return nb_with_inputs(graph, call, (nb_value[]){call->inputs[0], weights});
}

static nb_value folded(nb_graph *graph, const run *r) {
    for (size_t i = 0; i < r->links.count; i++)
        nb_graph_absorb(graph, r->links.items[i]);
    nb_graph_absorb(graph, r->call);
    nb_value call = r->scales ? scaled_call(graph, r) : r->call;
    if (!r->shifts)
        return call;
    return nb_add(graph, call, as_constant(graph, r, false, r->call->type, channel_axis(r->call)));
}

/* An addition could become the call's bias, which a library may add in any order and then narrows.
 * A subtraction stays in the kernel after it. */
static nb_value kept_apart(nb_graph *graph, const run *r) {
    nb_value value = r->call;
    for (size_t i = r->links.count; value && i-- > 0;) {
        nb_value link = r->links.items[i], operand = constant_of(link);
        bool adds = link->attributes.code == NB_ADD;
        graph->origin = link->origin;
        value = nb_binary(graph, adds ? NB_SUB : (nb_opcode)link->attributes.code,
                          nb_cast(graph, value, link->type),
                          adds ? nb_unary(graph, NB_NEG, operand) : operand);
    }
    return nb_cast(graph, value, r->call->type);
}

static nb_value fold(nb_graph *graph, nb_value node, void *state) {
    folder *f = state;
    const fate *own = &f->fates[f->visited++];
    run r = {0};
    if (own->ends_run && list_links(graph, node, &r) && work_out(graph, &r))
        node = shifts_to_round(&r)        ? kept_apart(graph, &r)
               : can_fold(graph, &r, own) ? folded(graph, &r)
                                          : node;
    nb_free(r.links.items);
    nb_free(r.channels);
    return node;
}

nb_status nb_fold_scales(nb_graph *graph) {
    folder f = {NB_NEW(fate, graph->nodes.count), 0};
    if (!f.fates)
        return NB_ERROR_OUT_OF_MEMORY;
    find_runs(graph, f.fates);
    nb_status status = nb_graph_rewrite(graph, fold, &f);
    nb_free(f.fates);
    return status;
}
