/* Decides how each value would lie in memory, and stores those that libraries read or write. */
#include "compiler/plan/precision.h"
#include "ir/graph/quantize.h"
#include "ir/graph/routines.h"

typedef struct {
    nb_graph *graph;
    const nb_abilities *abilities;
    nb_narrowing narrowing;
} placer;

/* ---- Operands ---- */

static void store_as(nb_value node, nb_type type, nb_order order) {
    node->place.stored = true;
    node->place.type = type;
    node->place.order = order;
}

/* Equal copies are one node, unless their `owner` differs. */
static nb_value copy_of(nb_graph *graph, nb_value value, nb_type type, nb_order order,
                        size_t owner) {
    int64_t variant = (int64_t)nb_hash_mix(nb_hash_bytes(&order, sizeof order), owner << 8 | type);
    nb_value copy = nb_graph_add(graph, &(nb_node){.primitive = NB_COPY,
                                                   .type = value ? value->type : NB_TYPE_NONE,
                                                   .shape = value ? value->shape : (nb_shape){0},
                                                   .attributes.variant = variant,
                                                   .input_count = 1,
                                                   .inputs = &value});
    if (copy)
        store_as(copy, type, order);
    return copy;
}

/* `value`, from a copy that lacks those of `axes` along which it only repeats. */
static nb_value through_copy(nb_graph *graph, nb_value value, uint32_t axes, nb_type type,
                             nb_order order, size_t owner) {
    graph->origin = value->origin;
    nb_value copy = copy_of(graph, nb_shrink(graph, value, axes), type, order, owner);
    copy = nb_broadcast(graph, copy, value->shape);
    return copy ? copy : value;
}

/* Or an attention's bounds or sinks, which are read alike. */
static bool is_mask(nb_value call, int index) {
    return call->primitive == NB_ATTENTION && index >= 3;
}

/* The axes along which a library can read an operand with a stride of 0. */
static uint32_t repeatable_axes(nb_value call, int index) {
    if (call->primitive == NB_ATTENTION)
        return is_mask(call, index) ? UINT8_MAX : 3;
    return call->primitive == NB_MATMUL && index < 2;
}

/* A value that others read too is stored once, rather than computed again for this call. */
static bool is_worth_storing(nb_value operand, nb_value base) {
    bool shared = base->uses > 1;
    for (nb_value value = operand; value != base; value = value->inputs[0])
        shared |= value->uses > 1;
    return shared && base->primitive != NB_REINDEX;
}

/* Where the model itself narrows a value on its way to a call, the narrow one is what to store. */
static nb_value base_as(nb_value operand, nb_type type) {
    nb_value base = nb_view_base(operand, type), narrowed = base;
    if (base->constant || (base->place.stored && base->place.type == type))
        return base;
    for (nb_value value = operand; value != base; value = value->inputs[0])
        narrowed =
            nb_node_is_map(value, NB_CAST) && nb_type_is_half(value->type) ? value : narrowed;
    return narrowed;
}

/* The value beneath `operand`, which is stored now if that is worth it. */
static nb_value shared_base(placer *p, nb_value operand, nb_type type, nb_order order) {
    nb_value base = base_as(operand, type);
    if (!base->place.stored && !base->constant && is_worth_storing(operand, base))
        store_as(base, nb_may_narrow(&p->narrowing, base, type) ? type : base->type,
                 base == operand ? order : base->place.order);
    return base;
}

static nb_value readable(placer *p, nb_value call, int index, nb_type type) {
    nb_value operand = call->inputs[index];
    nb_order order = nb_operand_order(call, index);
    nb_value base =
        is_mask(call, index) ? base_as(operand, type) : shared_base(p, operand, type, order);
    if (base->place.stored && base->place.type == type &&
        nb_call_reads_in_place(p->graph, p->abilities, call, index, base))
        return operand;
    return through_copy(p->graph, operand, repeatable_axes(call, index), type, order, 0);
}

/* What a call's floating-point factors are read as. */
static nb_type read_type(const placer *p, nb_value call) {
    nb_type type = nb_factor_type(&p->narrowing, call);
    nb_value image = nb_view_base(call->inputs[0], type);
    bool is_wide_image = call->primitive == NB_CONV && image->primitive == NB_INPUT &&
                         image->type == NB_FLOAT32 &&
                         p->abilities->reads_wide_image(&p->graph->pool, call);
    return is_wide_image || call->attributes.in_float32 ? call->inputs[0]->type : type;
}

/* ---- Epilogues ---- */

/* A scale or zero point of a node is read from a buffer of its own, and not written into a kernel.
 * So layers can share that kernel, and the tuner can make up the value. */
static void read_parameters(nb_graph *graph, nb_value node, nb_value *inputs) {
    nb_order order = nb_layout_order(NB_LAYOUT_LINEAR, node->shape.rank);
    for (int i = 1; i < 3; i++)
        inputs[i] = i == 2 && nb_is_zero(inputs[i])
                        ? nb_full_like(graph, inputs[i], 0)
                        : through_copy(graph, inputs[i], UINT8_MAX, NB_FLOAT32, order,
                                       3 * node->id + (size_t)i);
}

static nb_value readable_addend(placer *p, nb_value addend, nb_type type, nb_order order) {
    nb_expr_pool *pool = &p->graph->pool;
    nb_type own = nb_may_narrow(&p->narrowing, addend, type) ? type : addend->type;
    nb_value base = shared_base(p, addend, own, order);
    nb_view view;
    if (base->place.stored &&
        (!base->constant || (nb_find_view(p->graph, addend, base, order, &view) &&
                             nb_view_is_dense(pool, &view, order))))
        return addend;
    return through_copy(p->graph, addend, 0, own, order, 0);
}

/* Libraries take a bias only with a value for each channel, even if all are alike. */
static uint32_t axes_beside_channels(nb_value product, nb_value bias) {
    int own = product->primitive == NB_CONV ? 1 : 2;
    int axis = product->primitive == NB_CONV ? 1 : bias->shape.rank - 1;
    bool has_channels = axis >= 0 && bias->shape.d[axis] == product->shape.d[own];
    return has_channels ? UINT8_MAX & ~(1U << axis) : UINT8_MAX;
}

static nb_value place_addend(placer *p, nb_value sum, nb_value addend, nb_order order) {
    nb_graph *graph = p->graph;
    nb_value product = sum->place.product;
    nb_type type = product->place.type;
    graph->origin = NULL;
    /* The bias of int8 sums is float32, since it may be thousands of their steps. */
    if (nb_is_bias(graph, product, addend))
        return through_copy(graph, addend, axes_beside_channels(product, addend),
                            product->attributes.quantized[0].type == NB_INT8 ? NB_FLOAT32 : type,
                            nb_layout_order(NB_LAYOUT_LINEAR, addend->shape.rank), 0);
    nb_value dequantized = nb_operand_as_dequantized(graph, addend);
    if (!dequantized || dequantized->constant || !nb_has_plain_quantization(dequantized))
        return readable_addend(p, addend, type, order);
    nb_value inputs[] = {
        readable_addend(p, dequantized->inputs[0], dequantized->inputs[0]->type, order),
        dequantized->inputs[1], dequantized->inputs[2]};
    read_parameters(graph, sum, inputs);
    graph->origin = dequantized->origin;
    return nb_with_inputs(graph, dequantized, inputs);
}

/* Until the epilogue's end is placed, the product's own place has the type of its factors. */
static void place_in_epilogue(placer *p, nb_value node) {
    nb_value product = node->place.product, inputs[3] = {0};
    memcpy((void *)inputs, (void *)node->inputs, (size_t)node->input_count * sizeof(nb_value));
    int own = nb_epilogue_input(node);
    if (nb_node_is_map(node, NB_ADD))
        inputs[1 - own] = place_addend(p, node, inputs[1 - own], inputs[own]->place.order);
    else if (node->input_count == 3)
        read_parameters(p->graph, node, inputs);
    for (int i = 0; i < node->input_count; i++)
        node->inputs[i] = inputs[i] ? inputs[i] : node->inputs[i];
    if (product->place.epilogue_end == node)
        product->place.type = NB_FLOAT32;
}

/* ---- Calls and routines ---- */

static void place_call(placer *p, nb_value call) {
    nb_value result = call->place.epilogue_end ? call->place.epilogue_end : call;
    nb_type narrow = nb_factor_type(&p->narrowing, call), type = read_type(p, call);
    if (!result->place.output)
        result->place.type = nb_may_narrow(&p->narrowing, result, narrow) ? narrow : result->type;
    if (result != call)
        call->place.type = type;
    call->place.stored = true;
    for (int i = 0; i < call->input_count; i++) {
        nb_type own = call->inputs[i]->type;
        bool is_factor = i < (call->primitive == NB_ATTENTION ? 3 : 2);
        call->inputs[i] = readable(p, call, i, is_factor && nb_type_is_float(own) ? type : own);
    }
}

/* Whether it is stored whatever reads it, and can be an output only if that is row-major. */
static bool is_from_routine(nb_value node) {
    return nb_node_is_routine(node) || node->primitive == NB_RESULT;
}

/* An operand as it is, if it lies so or only reshapes what does; else a copy. */
static nb_value dense(nb_graph *graph, nb_value operand, nb_type type, nb_layout layout,
                      bool may_move) {
    bool only_reshapes =
        layout == NB_LAYOUT_LINEAR && !operand->place.stored && nb_is_reshape(graph, operand);
    nb_value base = only_reshapes ? operand->inputs[0] : operand;
    nb_view view = nb_dense_view(&graph->pool, 0, type, base->shape, base->place.order);
    bool moves = nb_node_is_loop_state(base) || base->primitive == NB_ROW;
    return base->place.stored && base->place.type == type && (may_move || !moves) &&
                   nb_view_is_dense(&graph->pool, &view, nb_layout_order(layout, view.shape.rank))
               ? operand
               : through_copy(graph, operand, 0, type, nb_layout_order(layout, operand->shape.rank),
                              0);
}

static nb_layout routine_layout(const placer *p, nb_value node, int input) {
    return p->abilities->routine_layout && nb_node_is_builtin_routine(node)
               ? p->abilities->routine_layout(node, input)
               : NB_LAYOUT_LINEAR;
}

static bool routine_takes(const placer *p, nb_value node, int input, nb_type type) {
    return p->abilities->routine_takes && nb_node_is_builtin_routine(node) &&
           p->abilities->routine_takes(node, input, type);
}

/* Whether it is not stored, and only moves or widens the elements of its input. */
static bool passes_on(nb_value value) {
    if (value->place.stored || !nb_node_is_map(value, NB_CAST))
        return !value->place.stored && nb_is_plain_reindex(value);
    nb_type from = value->inputs[0]->type;
    return value->type == NB_FLOAT32 ? nb_type_is_half(from)
                                     : value->type == NB_INT64 && !nb_type_is_float(from) &&
                                           nb_type_size(from) < sizeof(int64_t);
}

static nb_value without_widening(nb_graph *graph, nb_value value) {
    if (!passes_on(value))
        return value;
    nb_value below = without_widening(graph, value->inputs[0]);
    graph->origin = value->origin;
    return value->primitive == NB_MAP
               ? below
               : nb_reindex(graph, below, value->shape, value->attributes.coordinates);
}

/* What was narrow before it was widened stays so, if the target can read that. */
static nb_value routine_input(placer *p, nb_value node, int input) {
    enum { MOST_DEPTH = 4 };
    nb_value operand = node->inputs[input], base = operand, narrow = NULL;
    for (int depth = 0; depth < MOST_DEPTH && passes_on(base); depth++)
        base = base->inputs[0];
    nb_type type = base->place.stored ? base->place.type : base->type;
    if (type != operand->type && !passes_on(base) && routine_takes(p, node, input, type))
        narrow = without_widening(p->graph, operand);
    return dense(p->graph, narrow ? narrow : operand, narrow ? type : operand->type,
                 routine_layout(p, node, input), true);
}

/* The scheduler gives a routine what it updates. A result is narrow only if the first input is. */
static void place_routine(placer *p, nb_value node) {
    store_as(node, node->type, node->place.order);
    if (node->primitive == NB_RESULT)
        return;
    for (int i = nb_routine_updates(node); i < node->input_count; i++)
        if (node->inputs[i]->primitive != NB_SCOPE && node->inputs[i]->primitive != NB_LOOP)
            node->inputs[i] = routine_input(p, node, i);
    if (node->place.output || !nb_node_is_builtin_routine(node))
        return;
    nb_type narrow = nb_narrow_type(p->graph, node);
    bool narrows = routine_takes(p, node, NB_ROUTINE_RESULT, narrow) &&
                   nb_may_narrow(&p->narrowing, node, narrow) &&
                   nb_stored_base(node->inputs[0])->place.type == narrow;
    store_as(node, narrows ? narrow : node->type,
             nb_layout_order(routine_layout(p, node, NB_ROUTINE_RESULT), node->shape.rank));
}

/* An operand can move with only one loop. */
static void place_row(nb_graph *graph, nb_value node) {
    store_as(node, node->inputs[0]->place.type, node->place.order);
    node->inputs[0] = dense(graph, node->inputs[0], node->place.type, NB_LAYOUT_LINEAR, false);
}

/* ---- Outputs ---- */

/* What is written at the end is computed before, while all states are still as they were. */
static void place_insertion(nb_graph *graph, nb_value node) {
    store_as(node, node->type, node->place.order);
    if (node->attributes.variant == NB_AT_THE_END)
        node->inputs[1] = through_copy(graph, node->inputs[1], 0, node->type, node->place.order, 0);
}

static void bind_output(nb_graph *graph, size_t index) {
    nb_port *port = &graph->outputs.items[index];
    nb_value value = port->value, source = value->input_count ? value->inputs[0] : value;
    bool is_linear = port->layout == NB_LAYOUT_LINEAR;
    bool is_computed =
        nb_node_is_library(source) || is_from_routine(source) ||
        (source->place.product && source->place.product->place.epilogue_end == source);
    if (is_linear && value->primitive == NB_REINDEX && is_computed && !source->place.stored &&
        !nb_node_holds_state(source) && nb_is_reshape(graph, value))
        value = source;
    nb_order order = nb_layout_order(port->layout, value->shape.rank);
    bool is_fixed = value->primitive == NB_INPUT || nb_node_holds_state(value) ||
                    value->primitive == NB_CONSTANT || value->primitive == NB_REMAINS ||
                    ((value->primitive == NB_ATTENTION || is_from_routine(value)) && !is_linear);
    if (is_fixed || value->place.stored) {
        graph->origin = value->origin;
        if (!(value = copy_of(graph, value, value->type, order, index + 1)))
            return;
        port->value = value;
    }
    store_as(value, value->type, order);
    value->place.output = (int)index + 1;
}

static void place(placer *p, nb_value node) {
    bool is_end = node->place.product && node->place.product->place.epilogue_end == node;
    if (!node->place.stored) {
        node->place.order = nb_natural_order(p->graph, node);
        if (!is_end)
            node->place.type = nb_natural_type(&p->narrowing, node);
        node->place.stored =
            is_end || node->primitive == NB_INPUT || node->primitive == NB_CONSTANT;
    }
    if ((nb_node_is_control(node) && !nb_node_is_passage(node)) || node->primitive == NB_STATE)
        store_as(node, node->type, node->place.order);
    else if (node->primitive == NB_INSERT)
        place_insertion(p->graph, node);
    else if (nb_node_is_library(node))
        place_call(p, node);
    else if (node->place.product)
        place_in_epilogue(p, node);
    else if (node->primitive == NB_ROW)
        place_row(p->graph, node);
    else if (is_from_routine(node))
        place_routine(p, node);
}

nb_status nb_place_values(nb_plan *plan) {
    nb_graph *graph = plan->graph;
    size_t count = graph->nodes.count;
    placer p = {.graph = graph, .abilities = nb_abilities_of(plan)};
    NB_TRY(nb_narrowing_init(&p.narrowing, graph));
    for (size_t i = 0; i < graph->outputs.count; i++)
        if (!graph->outputs.items[i].partner)
            bind_output(graph, i);
    for (size_t i = 0; i < count && nb_graph_status(graph) == NB_OK; i++)
        place(&p, graph->nodes.items[i]);
    for (size_t i = count; i < graph->nodes.count; i++) {
        nb_value added = graph->nodes.items[i];
        if (!added->place.stored)
            added->place = (nb_place){.type = added->type, .order = nb_natural_order(graph, added)};
    }
    nb_narrowing_release(&p.narrowing);
    return nb_graph_sweep(graph);
}
