/* Marks the fixed part of each product's epilogue: a bias, a rounding to 8 bits and back, a
 * residual, an activation, bounds and a quantization, or some of those in that order.
 *
 * These always run on the sums, and what they give is stored as a product's result would be. Any
 * other operation joins an epilogue later, and only if its value is stored anyway; see merging.c.
 */
#include "compiler/passes.h"
#include "ir/graph/quantize.h"
#include <math.h>

/* A library may start its sums from the bias, and past this each of their terms would be rounded to
 * a half or coarser. */
static const double most_bias = 0x1p22;

/* How far an epilogue has come. */
typedef enum { SUMS, BIASED, ROUNDED, ADDED, ACTIVATED, BOUNDED, CLOSED } stage;

/* Of the value that an epilogue has reached, or a reshape or a widening of it. */
typedef struct {
    nb_value product;
    stage reached;
    bool can_round; /* it is quantized, and a dequantization may open it again */
} progress;

bool nb_is_bias(nb_graph *graph, nb_value product, nb_value addend) {
    int axis = product->primitive == NB_CONV ? 1 : 2;
    nb_value source = addend->constant ? nb_underlying_constant(addend) : NULL;
    nb_value aligned = source ? nb_reshape(graph, addend, product->shape) : NULL;
    bool finite;
    return aligned && !(aligned->varying & ~(1U << axis)) &&
           nb_expr_is_number(&graph->pool, product->shape.d[axis]) &&
           nb_constant_magnitude(source, &finite) <=
               fmin(nb_type_limit(nb_narrow_type(graph, product)), most_bias);
}

bool nb_has_plain_quantization(nb_value node) {
    bool is_int8 = nb_quantizes_to(node) == NB_INT8 || nb_dequantizes_from(node) == NB_INT8;
    for (int i = 1; i < 3; i++)
        if (!node->inputs[i]->constant || node->inputs[i]->varying)
            return false;
    return is_int8 || nb_is_zero(node->inputs[2]);
}

/* A convolution's result is channels-last, and stays so only while its channels stay an axis. */
static bool only_passes_on(nb_graph *graph, nb_value node, nb_value product) {
    nb_value input = node->inputs[0];
    if (node->primitive == NB_MAP)
        return nb_node_is_map(node, NB_CAST) && nb_type_is_half(input->type) &&
               node->type == NB_FLOAT32;
    return nb_is_plain_reindex(node) && nb_is_reshape(graph, node) &&
           (product->primitive == NB_MATMUL ||
            (node->shape.rank > 2 && node->shape.d[0] == input->shape.d[0] &&
             node->shape.d[1] == input->shape.d[1]));
}

static bool advance_to(progress *p, stage next) {
    bool is_due = p->reached < next;
    p->reached = next;
    return is_due;
}

static bool take_addend(nb_graph *graph, progress *p, nb_value addend) {
    if (p->reached == SUMS && nb_is_bias(graph, p->product, addend))
        return advance_to(p, BIASED);
    return addend->varying == nb_shape_long_axes(&addend->shape) && advance_to(p, ADDED);
}

/* Whether `node` goes on with the epilogue that its input `position` has reached. */
static bool take(nb_graph *graph, progress *p, nb_value node, int position) {
    nb_opcode code = (nb_opcode)node->attributes.code;
    nb_value value = node->inputs[position];
    double bound;
    if (nb_opcode_dequantizes(code) || p->reached == CLOSED) {
        bool rounds = p->can_round && position == 0 && nb_opcode_dequantizes(code) &&
                      nb_has_plain_quantization(node);
        *p = (progress){p->product, ROUNDED, false};
        return rounds;
    }
    if (nb_opcode_quantizes(code)) {
        p->can_round = p->reached <= BIASED;
        return position == 0 && !nb_dequantizes_from(value) && nb_has_plain_quantization(node) &&
               advance_to(p, CLOSED);
    }
    if (p->product->input_count == 2 && value->type != p->product->inputs[0]->type)
        return false;
    if (code == NB_ADD)
        return take_addend(graph, p, node->inputs[1 - position]);
    if (code == NB_MIN || code == NB_MAX) {
        p->reached = BOUNDED;
        return nb_uniform(graph, node->inputs[1 - position], &bound) && !isnan(bound);
    }
    if (code == NB_CAST)
        return nb_type_is_half(node->type) && !nb_dequantizes_from(value) && advance_to(p, CLOSED);
    return nb_opcode_is_activation(code) && advance_to(p, ACTIVATED);
}

/* The values from the epilogue's end so far up to `node` join it. They share their layers and
 * the widest of their pins. */
static void extend(nb_graph *graph, nb_value node, int position, nb_value product) {
    node->place.product = product;
    product->origin = nb_origin_union(graph, product->origin, node->origin);
    product->pin = nb_wider_pin(product->pin, node->pin);
    for (nb_value value = node->inputs[position]; value != product && !value->place.product;
         value = value->inputs[0]) {
        value->place.product = product;
        product->origin = nb_origin_union(graph, product->origin, value->origin);
        product->pin = nb_wider_pin(product->pin, value->pin);
    }
    node->origin = product->origin;
    node->pin = product->pin;
    product->place.epilogue_end = node;
}

static progress follow(nb_graph *graph, nb_value node, const progress *all) {
    if (nb_node_is_product(node) && nb_compute_type(node->type) == NB_FLOAT32)
        return (progress){node, SUMS, false};
    bool may_follow = node->primitive == NB_MAP || node->primitive == NB_REINDEX;
    for (int i = 0; may_follow && i < node->input_count; i++) {
        progress p = all[node->inputs[i]->id];
        if (!p.product || node->inputs[i]->uses > 1 || node->scope != p.product->scope)
            continue;
        if (only_passes_on(graph, node, p.product))
            return p;
        if (node->primitive != NB_MAP || !take(graph, &p, node, i))
            continue;
        /* Rounded sums are stored in 8 bits, unless more follows. */
        if (!nb_dequantizes_from(node))
            extend(graph, node, i, p.product);
        return p;
    }
    return (progress){0};
}

nb_status nb_find_epilogues(nb_plan *plan) {
    nb_graph *graph = plan->graph;
    size_t count = graph->nodes.count;
    progress *all = NB_NEW(progress, count);
    if (!all)
        return NB_ERROR_OUT_OF_MEMORY;
    graph->origin = NULL;
    for (size_t i = 0; i < count; i++)
        all[i] = follow(graph, graph->nodes.items[i], all);
    nb_free(all);
    return nb_graph_sweep(graph);
}
