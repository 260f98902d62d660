/* Puts Q/DQ pairs into a float graph, where the compiler can keep tensors narrow between layers.
 * Readers of one tensor have one scale, so the graph holds their pair once. */
#include "builder/accuracy/calibration.h"
#include "compiler/passes.h"
#include "ir/graph/quantize.h"

/* How many reshapes, pools and concatenations a pair moves up through. */
enum { MOST_MOVES = 6 };

/* About a node of the graph as it was. */
typedef struct {
    nb_value image;
    const nb_quantization_candidate
        *candidate;      /* the quantized one whose call, bias or residual sum it is */
    int quantized_reads; /* those of its uses that take it quantized */
    bool ends_candidate; /* it is a quantized site's `biased` */
} note;

typedef struct {
    const nb_scales *scales;
    nb_quantization_candidates candidates;
    note *notes;
    size_t visited;
} inserter;

static nb_value number(nb_graph *graph, double value) {
    return nb_scalar_constant(graph, NB_FLOAT32, (nb_scalar){.real = value});
}

/* The pair comes from no layer, since its readers and its writer may have different pins. */
static nb_value pair(nb_graph *graph, nb_value x, nb_value scale, double zero_point, nb_type type) {
    const nb_origin *origin = graph->origin;
    graph->origin = NULL;
    nb_value zero = zero_point != 0 ? number(graph, zero_point) : NULL;
    nb_value quantized = nb_quantize(graph, nb_cast(graph, x, NB_FLOAT32), scale, zero, type);
    nb_value y =
        x ? nb_cast(graph, nb_dequantize(graph, quantized, scale, zero, type), x->type) : NULL;
    graph->origin = origin;
    return y;
}

nb_value nb_rounded_tensor(nb_graph *graph, nb_value x, nb_scale scale, nb_type type) {
    const nb_origin *origin = graph->origin;
    graph->origin = NULL;
    nb_value y = pair(graph, x, number(graph, scale.scale), scale.zero_point, type);
    graph->origin = origin;
    return y;
}

static nb_value computed(nb_graph *graph, nb_value value) {
    nb_blob *blob = NULL;
    if (value)
        nb_sticky_keep(&graph->error,
                       nb_compute_constant(graph, value, value->type,
                                           nb_layout_order(NB_LAYOUT_LINEAR, value->shape.rank),
                                           &blob));
    nb_value constant = blob ? nb_constant(graph, value->type, value->shape, blob) : NULL;
    nb_blob_release(blob);
    return constant;
}

/* FP8 has one scale for all channels: its exponent spans them, and cuBLASLt takes no more. */
nb_value nb_rounded_weights(nb_graph *graph, nb_value call, nb_type type) {
    int rank = call->inputs[1]->shape.rank;
    bool is_conv = call->primitive == NB_CONV;
    uint32_t all = (1U << rank) - 1, channels = is_conv ? 1 : 1U << (rank - 1);
    nb_value weights = nb_shrink(graph, call->inputs[1], is_conv ? 0 : all >> 2);
    nb_value sizes = nb_unary(graph, NB_ABS, nb_cast(graph, weights, NB_FLOAT32));
    nb_value peaks = nb_reduce(graph, NB_MAX, sizes, type == NB_INT8 ? all & ~channels : all);
    nb_value scales = nb_with_number(graph, NB_DIV, peaks, type == NB_INT8 ? 127 : 448);
    scales = computed(graph, nb_with_number(graph, NB_MAX, scales, 0x1p-60));
    return nb_broadcast(graph, pair(graph, weights, scales, 0, type), call->inputs[1]->shape);
}

/* ---- Moving a pair up, so that the step which computes a tensor quantizes it ---- */

static bool only_rearranges(nb_graph *graph, nb_value node) {
    return nb_is_plain_reindex(node) && nb_shape_volume(&graph->pool, &node->shape) ==
                                            nb_shape_volume(&graph->pool, &node->inputs[0]->shape);
}

static bool is_max_pool(nb_value node) {
    nb_value windows = node->primitive == NB_REDUCE ? node->inputs[0] : NULL;
    return windows && node->attributes.code == NB_MAX && windows->primitive == NB_REINDEX &&
           windows->uses == 1 && windows->inputs[0]->uses == 1;
}

static nb_value like(nb_graph *graph, nb_value old, const nb_value *inputs) {
    graph->origin = old->origin;
    nb_node draft = *old;
    draft.inputs = (nb_value *)inputs;
    return nb_graph_add_pinned(graph, &draft);
}

/* Rounding commutes with all that it moves through, and rounding twice changes nothing. */
static nb_value rounded(nb_graph *graph, const inserter *in, nb_value old, nb_scale scale,
                        int moves) {
    nb_value x = in->notes[old->id].image, inputs[NB_MAX_CONCAT];
    bool may_move =
        moves < MOST_MOVES && (moves > 0 || in->notes[old->id].quantized_reads == old->uses);
    if (moves < MOST_MOVES && only_rearranges(graph, old)) {
        nb_value source = old->inputs[0];
        bool is_private = may_move && source->uses == 1;
        inputs[0] = rounded(graph, in, source, scale, is_private ? moves + 1 : MOST_MOVES);
        return like(graph, old, inputs);
    }
    if (may_move && is_max_pool(old)) {
        inputs[0] = rounded(graph, in, old->inputs[0]->inputs[0], scale, moves + 1);
        inputs[0] = like(graph, old->inputs[0], inputs);
        x = like(graph, old, inputs);
    } else if (may_move && old->primitive == NB_CONCAT) {
        for (int i = 0; i < old->input_count; i++) {
            nb_value part = old->inputs[i];
            inputs[i] = part->uses == 1 && !part->constant
                            ? rounded(graph, in, part, scale, moves + 1)
                            : in->notes[part->id].image;
        }
        x = like(graph, old, inputs);
    }
    return nb_rounded_tensor(graph, x, scale, in->scales->type);
}

/* ---- Sites ---- */

static const nb_candidate_scales *scales_of(const inserter *in,
                                            const nb_quantization_candidate *candidate) {
    return &in->scales->of_candidate[candidate - in->candidates.items];
}

static nb_value corrected(nb_graph *graph, const inserter *in,
                          const nb_quantization_candidate *candidate, nb_value x) {
    const float *correction = scales_of(in, candidate)->correction;
    if (!correction || !x)
        return x;
    nb_shape shape = candidate->call->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.d[axis] = axis == nb_channel_axis(candidate->call) ? shape.d[axis] : NB_ONE;
    nb_blob *blob =
        nb_blob_copy(correction, nb_channel_count(graph, candidate->call) * sizeof(float));
    nb_value shift =
        nb_graph_allocated(graph, blob) ? nb_constant(graph, NB_FLOAT32, shape, blob) : NULL;
    nb_blob_release(blob);
    return nb_add(graph, x, nb_cast(graph, shift, x->type));
}

static nb_value quantized(nb_graph *graph, const inserter *in, nb_value old, nb_value node) {
    const nb_quantization_candidate *candidate = in->notes[old->id].candidate;
    nb_value inputs[2] = {in->notes[old->inputs[0]->id].image, in->notes[old->inputs[1]->id].image};
    if (old == candidate->call) {
        inputs[0] = rounded(graph, in, old->inputs[0], scales_of(in, candidate)->input, 0);
        graph->origin = NULL;
        inputs[1] = nb_rounded_weights(graph, node, in->scales->type);
        nb_value call = like(graph, old, inputs);
        return candidate->biased == old ? corrected(graph, in, candidate, call) : call;
    }
    if (old == candidate->biased) {
        int bias = old->inputs[0] == candidate->call;
        inputs[bias] = corrected(graph, in, candidate, inputs[bias]);
    } else {
        inputs[old->inputs[0] == candidate->biased] =
            rounded(graph, in, candidate->residual, scales_of(in, candidate)->residual, 0);
    }
    return like(graph, old, inputs);
}

static nb_value insert(nb_graph *graph, nb_value node, void *state) {
    inserter *in = state;
    nb_value old = graph->nodes.items[in->visited];
    note *own = &in->notes[in->visited++];
    own->image = own->candidate ? quantized(graph, in, old, node) : node;
    return own->image;
}

/* A residual is quantized if another reader needs that anyway, or if it is a shortcut that a
 * quantized convolution writes for this sum alone. A residual stream that only norms read stays in
 * floats. */
static void mark_residual(const inserter *in, const nb_quantization_candidate *candidate) {
    note *sum = &in->notes[candidate->sum->id], *residual = &in->notes[candidate->residual->id];
    bool is_shortcut = residual->ends_candidate && candidate->residual->uses == 1;
    if (sum->candidate || (!is_shortcut && residual->quantized_reads == 0) || candidate->sum->pin ||
        scales_of(in, candidate)->residual.scale <= 0)
        return;
    sum->candidate = candidate;
    residual->quantized_reads++;
}

static nb_status mark_and_insert(nb_graph *graph, inserter *in, const bool *left_wide) {
    NB_TRY(nb_find_quantization_candidates(graph, &in->candidates));
    if (in->candidates.count != in->scales->candidates.count)
        return NB_FAIL(NB_ERROR_INTERNAL, "a copy of the graph has other layers to quantize");
    const nb_quantization_candidate *end =
        in->candidates.count ? in->candidates.items + in->candidates.count : in->candidates.items;
    for (const nb_quantization_candidate *candidate = in->candidates.items; candidate < end;
         candidate++) {
        if (left_wide[candidate - in->candidates.items] ||
            !nb_candidate_is_quantized(candidate, scales_of(in, candidate)))
            continue;
        in->notes[candidate->call->id].candidate = in->notes[candidate->biased->id].candidate =
            candidate;
        in->notes[candidate->biased->id].ends_candidate = true;
        in->notes[candidate->call->inputs[0]->id].quantized_reads++;
    }
    for (const nb_quantization_candidate *candidate = in->candidates.items; candidate < end;
         candidate++)
        if (candidate->sum && in->notes[candidate->call->id].candidate)
            mark_residual(in, candidate);
    NB_TRY(nb_graph_rewrite(graph, insert, in));
    return nb_fold_constants(graph);
}

nb_status nb_insert_qdq(nb_graph *graph, const nb_scales *scales, const bool *left_wide) {
    inserter in = {.scales = scales, .notes = NB_NEW(note, graph->nodes.count)};
    nb_status status = in.notes ? mark_and_insert(graph, &in, left_wide) : NB_ERROR_OUT_OF_MEMORY;
    nb_free(in.candidates.items);
    nb_free(in.notes);
    return status;
}
