/* Pads odd numbers of channels, so that products move them 16 bytes at a time.
 *
 * A product gets further output channels, and its result becomes a slice of that twin. What works
 * on each channel alone follows on the twin, so the next product finds its input padded already.
 *
 * Further channels repeat the last real one, and so hold no NaN or infinity that it lacks. A
 * product that sums over them has them replaced by zeros, in the epilogue that stores them, since
 * weights of zero would turn an infinity into NaNs. */
#include "compiler/passes.h"
#include <math.h>

enum { FEW_CHANNELS = 8 };

/* Fewer elements than this take no longer than a launch, however they are moved. */
static const double few_elements = 1 << 16;
/* A copy of its input pays if a product multiplies each element this often, and has this many
 * multiplications in all. Fetching a weight takes as long as some rows of those. */
static const double many_uses = 256, many_products = 1 << 26, least_rows = 16;
/* A copy of its result pays if it would store this many single 16-bit elements. */
static const double many_stores = 1 << 22;

typedef struct {
    bool is_wanted;  /* by a product that reads it, or what is computed from it */
    bool is_barred;  /* as a slice, it would cost a step of its own */
    bool is_reduced; /* so what reads it has such a step anyway */
    int axis;        /* of its channels, if it is wanted or has a twin */
    nb_value twin;
} facts;

typedef struct {
    const nb_plan *plan;
    nb_graph *graph;
    facts *facts; /* for each node of the graph as it was */
    size_t next;  /* of those, the one that is being rewritten */
} padder;

/* ---- Products ---- */

typedef struct {
    int axis;           /* of the channels of x and the result */
    int k_axis, n_axis; /* of w */
    int64_t k, n;       /* the input and output channels */
    int64_t multiple;   /* that they should be of; 1 if they have to stay */
    bool is_depthwise;
    double rows, weights; /* at `opt` */
    bool is_narrow;
} product;

static product product_of(const padder *p, nb_value node) {
    nb_expr_pool *pool = &p->graph->pool;
    product own = {.multiple = 1};
    if (!nb_node_is_product(node) || node->input_count > 2 || !node->inputs[1]->constant ||
        node->inputs[0]->constant || nb_compute_type(node->type) != NB_FLOAT32 ||
        nb_shape_fixed_volume(pool, &node->inputs[1]->shape) <= 0)
        return own;
    bool is_conv = node->primitive == NB_CONV;
    nb_dims w = nb_shape_to_dims(pool, &node->inputs[1]->shape);
    own = (product){is_conv ? 1 : 2, 1, is_conv ? 0 : 2, .multiple = 1};
    own.n = w.d[own.n_axis];
    own.is_depthwise = is_conv && own.n > 1 && node->attributes.groups == own.n && w.d[1] == 1;
    own.k = own.is_depthwise ? own.n : w.d[own.k_axis];
    own.weights = (double)nb_dims_volume(w);
    own.rows = 1;
    for (int axis = 0; axis < node->shape.rank; axis++)
        own.rows *= axis == own.axis ? 1 : (double)nb_evaluate(&p->plan->opt, node->shape.d[axis]);
    nb_type type = node->inputs[0]->type;
    type = nb_type_is_half(type) ? type : nb_narrow_type(p->graph, node);
    own.is_narrow = nb_type_is_half(type);
    if ((!is_conv || node->attributes.groups == 1 || own.is_depthwise) &&
        nb_expr_is_number(pool, node->inputs[0]->shape.d[own.axis]) &&
        own.rows * (double)(own.k + own.n) + own.weights >= few_elements)
        own.multiple = nb_abilities_of(p->plan)->channel_multiple(pool, node, type);
    return own;
}

static bool is_odd(const product *own, int64_t channels) {
    return channels > FEW_CHANNELS && channels % own->multiple != 0;
}

/* ---- Where padding is of use ---- */

/* The axis of its input that a reindexing's `axis` is, if it leaves that as it is; else -1. */
static int axis_below(nb_expr_pool *pool, nb_value reindex, int axis) {
    nb_value input = reindex->inputs[0];
    int found = -1;
    for (int k = 0; k < input->shape.rank; k++) {
        nb_expr at = reindex->attributes.coordinates[k];
        if (!(nb_expr_variables(pool, at) >> axis & 1))
            continue;
        if (found >= 0 || nb_expr_at(pool, at)->kind != NB_EXPR_VARIABLE ||
            input->shape.d[k] != reindex->shape.d[axis])
            return -1;
        found = k;
    }
    return nb_expr_variables(pool, reindex->attributes.mask) >> axis & 1 ? -1 : found;
}

static bool is_float_or_flag(nb_value node) {
    return nb_type_is_float(node->type) || node->type == NB_BOOL;
}

/* As a norm does its mean. That is one kernel only while the two have the same channels. */
static bool spreads_along(nb_value map, int axis) {
    for (int i = 0; i < map->input_count; i++)
        if (!map->inputs[i]->constant && !(map->inputs[i]->varying >> axis & 1))
            return true;
    return false;
}

/* The axis of its inputs, if a node works on each of its channels alone; else -1. */
static int input_axis(nb_expr_pool *pool, nb_value node, int axis) {
    switch (node->primitive) {
    case NB_REINDEX: return axis_below(pool, node, axis);
    case NB_REDUCE: return node->attributes.axes >> axis & 1 ? -1 : axis;
    case NB_MAP: return is_float_or_flag(node) && !spreads_along(node, axis) ? axis : -1;
    default: return -1;
    }
}

/* Whether a step of its own would have to compute the node, if its inputs were slices. */
static bool bars_inputs(nb_value node, const facts *own) {
    if (node->primitive == NB_MAP || node->primitive == NB_REINDEX)
        return (own->is_barred && !own->is_reduced) || !is_float_or_flag(node);
    return node->primitive == NB_CONCAT || nb_node_is_routine(node) || nb_node_is_control(node);
}

static void find_wishes(const padder *p) {
    nb_graph *graph = p->graph;
    for (size_t i = 0; i < graph->outputs.count; i++)
        p->facts[graph->outputs.items[i].value->id].is_barred = true;
    for (size_t id = graph->nodes.count; id-- > 0;) {
        nb_value node = graph->nodes.items[id];
        const facts *own = &p->facts[id];
        product as = product_of(p, node);
        int wanted = own->is_wanted ? input_axis(&graph->pool, node, own->axis) : -1;
        if (is_odd(&as, as.k) && !(as.is_depthwise && own->is_barred))
            wanted = as.axis;
        for (int i = 0; i < node->input_count; i++) {
            facts *input = &p->facts[node->inputs[i]->id];
            input->is_barred |= bars_inputs(node, own);
            input->is_reduced |= node->primitive == NB_REDUCE;
            if (wanted >= 0 && !node->inputs[i]->constant) {
                input->is_wanted = true;
                input->axis = wanted;
            }
        }
    }
}

/* ---- Padded values ---- */

/* With zeros after its last elements along an axis, or else with copies of those. */
static nb_value extended(nb_graph *graph, nb_value x, int axis, nb_expr extent, bool has_zeros) {
    if (!x)
        return NULL;
    nb_expr_pool *pool = &graph->pool;
    nb_shape shape = x->shape;
    nb_expr at[NB_MAX_RANK] = {0}, own = shape.d[axis];
    shape.d[axis] = extent;
    nb_shape_variables(pool, &shape, at);
    if (has_zeros)
        return nb_reindex_masked(graph, x, shape, at, nb_expr_less(pool, at[axis], own),
                                 (nb_scalar){0});
    at[axis] =
        x->varying >> axis & 1 ? nb_expr_min(pool, at[axis], nb_expr_plus(pool, own, -1)) : NB_ZERO;
    return nb_reindex(graph, x, shape, at);
}

/* An operand that has no twin. A constant becomes a dense one, as an epilogue wants it. */
static nb_value extended_operand(nb_graph *graph, nb_value x, int axis, nb_expr extent) {
    nb_value wide = extended(graph, x, axis, extent, false);
    if (!wide || !x->constant || !(x->varying >> axis & 1))
        return wide;
    nb_value distinct = nb_shrink(graph, wide, UINT8_MAX);
    return nb_broadcast(graph, distinct ? nb_computed_constant(graph, distinct, x->type) : NULL,
                        wide->shape);
}

static nb_value cleared(nb_graph *graph, nb_value twin, int axis, nb_expr real) {
    nb_expr channel = nb_expr_variable(&graph->pool, axis, twin->shape.d[axis]);
    nb_value is_real =
        nb_iota(graph, NB_BOOL, twin->shape, nb_expr_less(&graph->pool, channel, real));
    return nb_select(graph, is_real, twin, nb_full_like(graph, twin, 0));
}

/* That of an input of the node as it was, if it is padded along this axis. */
static nb_value twin_of(const padder *p, nb_value old, int input, int axis) {
    const facts *own = &p->facts[old->inputs[input]->id];
    return own->axis == axis ? own->twin : NULL;
}

static nb_expr padded_count(nb_graph *graph, const product *as, int64_t channels) {
    return nb_expr_number(&graph->pool, nb_divide_up(channels, as->multiple) * as->multiple);
}

/* The next pass pads the input of a plain window over two axes, and may fold it first. In a loop, a
 * copy would be a further launch in each iteration. */
static bool repays_copying_input(nb_value node, const product *as) {
    bool is_left = node->shape.rank == 4 && !node->attributes.transposed &&
                   as->weights > (double)(as->k * as->n);
    return as->k % as->multiple != 0 && !is_left && !node->scope &&
           as->weights / (double)as->k >= many_uses &&
           as->weights * fmax(as->rows, least_rows) >= many_products &&
           (as->k > FEW_CHANNELS || node->shape.rank == 5);
}

static bool repays_copying_result(const product *as) {
    return as->is_narrow && as->n % 2 && as->rows * (double)as->n >= many_stores;
}

static nb_value pad_product(const padder *p, nb_value old, nb_value node, facts *own) {
    nb_graph *graph = p->graph;
    product as = product_of(p, old);
    nb_value inputs[] = {node->inputs[0], node->inputs[1]}, twin = twin_of(p, old, 0, as.axis);
    nb_node draft = *node;
    if (as.multiple == 1 || (as.is_depthwise && (!twin || own->is_barred)))
        return node;
    if (as.is_depthwise) {
        inputs[0] = twin;
        draft.attributes.groups = nb_expr_low(&graph->pool, twin->shape.d[as.axis]);
    } else if (twin || repays_copying_input(node, &as)) {
        nb_expr depth = twin ? twin->shape.d[as.axis] : padded_count(graph, &as, as.k);
        inputs[0] = twin ? cleared(graph, twin, as.axis, inputs[0]->shape.d[as.axis])
                         : extended(graph, inputs[0], as.axis, depth, true);
        inputs[1] = extended(graph, inputs[1], as.k_axis, depth, true);
    }
    bool is_wanted = own->is_wanted && own->axis == as.axis && !own->is_barred;
    if (!as.is_depthwise && !(is_odd(&as, as.n) && (is_wanted || repays_copying_result(&as))))
        return nb_with_inputs(graph, &draft, inputs);
    draft.shape.d[as.axis] =
        as.is_depthwise ? twin->shape.d[as.axis] : padded_count(graph, &as, as.n);
    inputs[1] = extended(graph, inputs[1], as.n_axis, draft.shape.d[as.axis], false);
    own->axis = as.axis;
    own->twin = nb_with_inputs(graph, &draft, inputs);
    return nb_slice_axis(graph, own->twin, as.axis, NB_ZERO, node->shape.d[as.axis]);
}

/* A node's twin, if it works on each channel along `axis` alone, and an input has a twin. */
static nb_value follow(const padder *p, nb_value old, nb_value node, int axis) {
    nb_graph *graph = p->graph;
    int below = input_axis(&graph->pool, old, axis);
    nb_value leader = NULL, inputs[3] = {0};
    for (int i = 0; below >= 0 && !leader && i < old->input_count; i++)
        leader = twin_of(p, old, i, below);
    if (!leader || (old->primitive == NB_MAP && !nb_node_is_like(old, node)))
        return NULL;
    nb_node draft = *old;
    draft.shape.d[axis] = leader->shape.d[below];
    for (int i = 0; i < old->input_count; i++) {
        inputs[i] = twin_of(p, old, i, below);
        if (!inputs[i] || inputs[i]->shape.d[below] != draft.shape.d[axis])
            inputs[i] = extended_operand(graph, node->inputs[i], below, draft.shape.d[axis]);
    }
    if (old->primitive == NB_REINDEX)
        draft.attributes.coordinates[below] =
            nb_expr_variable(&graph->pool, axis, draft.shape.d[axis]);
    return nb_with_inputs(graph, &draft, inputs);
}

static nb_value pad(nb_graph *graph, nb_value node, void *state) {
    padder *p = state;
    nb_value old = graph->nodes.items[p->next];
    facts *own = &p->facts[p->next++];
    if (nb_node_is_product(old))
        return nb_node_is_product(node) ? pad_product(p, old, node, own) : node;
    for (int axis = 0; axis < old->shape.rank; axis++)
        if ((own->twin = follow(p, old, node, axis))) {
            own->axis = axis;
            return nb_slice_axis(graph, own->twin, axis, NB_ZERO, old->shape.d[axis]);
        }
    return node;
}

nb_status nb_pad_channels(nb_plan *plan) {
    padder p = {plan, plan->graph, .facts = NB_NEW(facts, plan->graph->nodes.count)};
    if (!p.facts)
        return NB_ERROR_OUT_OF_MEMORY;
    find_wishes(&p);
    nb_status status = nb_graph_rewrite(plan->graph, pad, &p);
    nb_free(p.facts);
    return status;
}
