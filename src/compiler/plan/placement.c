/* Decides how each value would lie in memory, and stores those that libraries read or write.
 *
 * Order: convolutions are channels-last, and what is computed from a value keeps its order.
 *
 * Type: under FP16 or BF16, what a library call reads or writes is narrow, and so is what only
 * moves, picks or adds narrow values. The rest, such as a norm's squares and sums, stays float32 if
 * it is stored at all. So does a value that may be as large as a constant which the narrow type
 * cannot hold, such as a mask of -3.4e38, and any library call that reads one. So do a softmax's
 * scores, whose rounding error would become the relative error of its weights, sums that are
 * cast to integers, and peaks that are compared.
 *
 * A target that has no use for codes stores in float32 what another would never store: the values
 * of quantized operands, and sums that are about to be quantized. */
#include "compiler/passes/quantized_calls.h"

typedef struct {
    nb_graph *graph;
    const nb_preferences *preferences;
    double *magnitudes; /* of the constants that may show in each of the graph's original values */
    bool *stay_wide;    /* likewise: a term of a softmax's scores, or such a sum or peak */
} placer;

/* ---- Order ---- */

static nb_order order_through(const nb_expr_pool *pool, nb_value node) {
    nb_value source = node->inputs[0];
    nb_order order = {{0}};
    int count = node->shape.rank;
    uint32_t placed = 0;
    for (int place = source->shape.rank; place >= 0; place--) {
        /* Outermost come the axes that index no axis of the source. */
        uint32_t axes = UINT32_MAX;
        if (place > 0)
            axes = nb_expr_variables(
                pool, node->attributes.coordinates[source->place.order.axis[place - 1]]);
        for (int axis = node->shape.rank - 1; axis >= 0; axis--)
            if ((axes & ~placed) >> axis & 1)
                order.axis[--count] = (int8_t)axis;
        placed |= axes;
    }
    return order;
}

static nb_order natural_order(const nb_graph *graph, nb_value node) {
    nb_order linear = nb_layout_order(NB_LAYOUT_LINEAR, node->shape.rank);
    switch (node->primitive) {
    case NB_INPUT:
        return nb_layout_order(graph->inputs.items[node->attributes.port].layout, node->shape.rank);
    case NB_CONV: return nb_layout_order(NB_LAYOUT_CHANNELS_LAST, node->shape.rank);
    case NB_REINDEX: return node->constant ? linear : order_through(&graph->pool, node);
    case NB_CHECK:
    case NB_ENTER:
    case NB_EXIT: return node->inputs[0]->place.order;
    case NB_MAP:
    case NB_CONCAT:
    case NB_REDUCE:
        for (int i = 0; i < node->input_count; i++) {
            nb_value input = node->inputs[i];
            if (!input->constant && input->varying == nb_shape_long_axes(&input->shape))
                return input->place.order;
        }
        return linear;
    default: return linear;
    }
}

/* ---- Type ---- */

static bool is_narrow(nb_precision precision) {
    return precision == NB_PRECISION_FP16 || precision == NB_PRECISION_BF16;
}

/* If not, magnitudes decide nothing, and the weights need not be read to find them. */
static bool narrows_anything(const nb_graph *graph) {
    bool narrows = is_narrow(graph->precision);
    for (size_t i = 0; i < graph->layers.count; i++)
        narrows |= is_narrow(graph->layers.items[i].pin);
    return narrows;
}

static double magnitude_of(const placer *p, nb_value node) {
    bool finite;
    if (node->primitive == NB_CONSTANT)
        return node->type == NB_FLOAT32 ? nb_constant_magnitude(node, &finite) : 0;
    nb_opcode code = node->primitive == NB_MAP ? (nb_opcode)node->attributes.code : NB_NO_OPCODE;
    if (!nb_type_is_float(node->type) || code == NB_EXP || code == NB_SIGMOID || code == NB_TANH)
        return 0;
    double largest = node->primitive == NB_REINDEX ? __builtin_fabs(node->attributes.fill.real) : 0,
           bound;
    largest = __builtin_isfinite(largest) ? largest : 0;
    if (node->primitive == NB_ATTENTION)
        return p->magnitudes[node->inputs[2]->id];
    for (int i = 0; i < node->input_count; i++) {
        bool only_limits = (code == NB_MIN || code == NB_MAX) &&
                           nb_uniform(p->graph, node->inputs[i], &bound) &&
                           (bound > 0) == (code == NB_MIN);
        double magnitude =
            only_limits || (code == NB_DIV && i == 1) ? 0 : p->magnitudes[node->inputs[i]->id];
        largest = magnitude > largest ? magnitude : largest;
    }
    return largest;
}

static bool is_below_peak(nb_value value) {
    if (!nb_node_is_map(value, NB_SUB))
        return false;
    nb_value peak = value->inputs[1];
    peak = peak->primitive == NB_REINDEX ? peak->inputs[0] : peak;
    return peak->primitive == NB_REDUCE && peak->attributes.code == NB_MAX;
}

static void find_scores(placer *p) {
    for (size_t i = p->graph->nodes.count; i-- > 0;) {
        nb_value node = p->graph->nodes.items[i];
        bool passes_on = node->primitive == NB_MAP || node->primitive == NB_REINDEX;
        bool reads_scores = nb_node_is_map(node, NB_EXP) ? is_below_peak(node->inputs[0])
                                                         : passes_on && p->stay_wide[i];
        for (int k = 0; reads_scores && k < node->input_count; k++)
            p->stay_wide[node->inputs[k]->id] = true;
    }
}

static void find_rounded_sums(placer *p) {
    for (size_t i = 0; i < p->graph->nodes.count; i++) {
        nb_value node = p->graph->nodes.items[i];
        bool is_integer = nb_node_is_map(node, NB_CAST) && nb_type_is_integer(node->type);
        if (!is_integer && !(nb_quantizes_to(node) && p->preferences->emulates_quantization))
            continue;
        nb_value sums = node->inputs[0];
        sums = nb_is_plain_reindex(sums) ? sums->inputs[0] : sums;
        p->stay_wide[sums->id] |= nb_node_is_library(sums) && (is_integer || sums->uses == 1);
    }
}

/* A kernel may compute again, unrounded, the values that it compares with their peak. */
static void find_compared_peaks(placer *p) {
    for (size_t i = 0; i < p->graph->nodes.count; i++) {
        nb_value node = p->graph->nodes.items[i];
        bool compares =
            node->primitive == NB_MAP && nb_opcode_compares((nb_opcode)node->attributes.code);
        for (int k = 0; compares && k < 2; k++) {
            nb_value peak = node->inputs[k];
            peak = peak->primitive == NB_REINDEX ? peak->inputs[0] : peak;
            for (; peak->primitive == NB_REDUCE; peak = peak->inputs[0])
                p->stay_wide[peak->id] = true;
        }
    }
}

static bool may_narrow(const placer *p, nb_value node, nb_type type) {
    return node->type == NB_FLOAT32 && !p->stay_wide[node->id] &&
           nb_narrow_type(p->graph, node) == type && p->magnitudes[node->id] <= nb_type_limit(type);
}

static bool keeps_range(nb_value node) {
    int64_t code = node->attributes.code;
    if (node->primitive == NB_REDUCE)
        return code == NB_MIN || code == NB_MAX;
    return node->primitive != NB_MAP || code == NB_MIN || code == NB_MAX || code == NB_ADD ||
           code == NB_SUB || code == NB_SELECT;
}

static nb_type natural_type(const placer *p, nb_value node) {
    nb_type narrow = nb_narrow_type(p->graph, node);
    bool narrows =
        node->input_count && !node->constant && keeps_range(node) && may_narrow(p, node, narrow);
    for (int i = 0; i < node->input_count; i++) {
        nb_value input = node->inputs[i];
        narrows &= input->constant || !nb_type_is_float(input->type) || input->place.type == narrow;
    }
    return narrows ? narrow : node->type;
}

/* The type of a call's operands, or if they are codes the type that they would have had. */
static nb_type operand_type(const placer *p, nb_value call) {
    nb_type type = call->inputs[0]->type, narrow = nb_narrow_type(p->graph, call);
    if (call->attributes.epilogue.quantized.operands)
        return nb_type_is_half(call->type) ? call->type : narrow;
    int count = call->primitive == NB_ATTENTION ? 3 : 2;
    for (int i = 0; type == NB_FLOAT32 && narrow != NB_FLOAT32 && i < count; i++) {
        nb_value weights = nb_underlying_constant(call->inputs[i]);
        if (p->magnitudes[call->inputs[i]->id] > nb_type_limit(narrow) ||
            (weights && !nb_weights_fit(weights, narrow)))
            return NB_FLOAT32;
    }
    return type == NB_FLOAT32 ? narrow : type;
}

/* ---- Operands ---- */

static nb_value copy_of(nb_graph *graph, nb_value value, nb_place place) {
    int64_t variant = (int64_t)nb_hash_mix(nb_hash_bytes(&place.order, sizeof place.order),
                                           (uint64_t)place.output << 8 | place.type);
    nb_value copy = nb_graph_add(graph, &(nb_node){.primitive = NB_COPY,
                                                   .type = value ? value->type : NB_TYPE_NONE,
                                                   .shape = value ? value->shape : (nb_shape){0},
                                                   .attributes.variant = variant,
                                                   .input_count = 1,
                                                   .inputs = &value});
    if (copy)
        copy->place = place;
    return copy;
}

static bool is_matrix(nb_expr_pool *pool, const nb_view *view, int unit, int other) {
    return view->strides[unit] == NB_ONE &&
           nb_expr_never_negative(pool,
                                  nb_expr_sub(pool, view->strides[other], view->shape.d[unit]));
}

static bool is_mask(nb_value call, int index) {
    return call->primitive == NB_ATTENTION && index == 3;
}

/* The axes along which a library can read an operand with a stride of 0. */
static uint32_t repeatable_axes(nb_value call, int index) {
    if (call->primitive == NB_ATTENTION)
        return is_mask(call, index) ? UINT8_MAX : 3;
    return call->primitive == NB_MATMUL && index < 2;
}

static bool library_reads(const placer *p, nb_value call, int index, const nb_view *view) {
    nb_expr_pool *pool = &p->graph->pool;
    if (call->primitive == NB_ATTENTION)
        return is_mask(call, index) || view->strides[3] == NB_ONE;
    bool is_dense =
        view->offset == NB_ZERO && nb_view_is_dense(pool, view, nb_operand_order(call, index));
    if (index > 1 || is_dense)
        return is_dense;
    if (call->primitive == NB_CONV)
        return (index == 0 ? p->preferences->reads_planar && nb_convolution_is_light(pool, call)
                           : !p->preferences->packs_weights) &&
               view->offset == NB_ZERO &&
               nb_view_is_dense(pool, view, nb_layout_order(NB_LAYOUT_LINEAR, view->shape.rank));
    if (call->inputs[index]->constant && p->preferences->packs_weights && index == 1)
        return false;
    if (call->attributes.epilogue.quantized.operands)
        return is_matrix(pool, view, 2 - index, 1 + index);
    return is_matrix(pool, view, 2, 1) || is_matrix(pool, view, 1, 2);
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

/* `type` is NB_TYPE_NONE for a residual, which can be read as it is stored. */
static nb_value readable(placer *p, nb_value call, int index, nb_type type, nb_type preferred) {
    nb_graph *graph = p->graph;
    nb_value operand = call->inputs[index], base = base_as(operand, preferred);
    nb_order order = nb_operand_order(call, index);
    if (!type)
        preferred = may_narrow(p, operand, preferred) ? preferred : operand->type;
    if (!base->place.stored && !base->constant && !is_mask(call, index) &&
        is_worth_storing(operand, base)) {
        base->place.stored = true;
        base->place.type = may_narrow(p, base, preferred) ? preferred : base->type;
        if (base == operand)
            base->place.order = order;
    }
    nb_view view;
    if (base->place.stored &&
        (base->place.type == preferred ||
         (!type && base->place.type == NB_FLOAT32 && base->type == operand->type)) &&
        nb_find_view(graph, operand, base, order, &view) && library_reads(p, call, index, &view))
        return operand;
    graph->origin = operand->origin;
    nb_value distinct = nb_shrink(graph, operand, repeatable_axes(call, index));
    nb_value copy = copy_of(graph, distinct, (nb_place){true, preferred, order, 0});
    return nb_broadcast(graph, copy, operand->shape);
}

static bool is_residual(nb_value call, int index) {
    return call->attributes.epilogue.has_residual &&
           index == 2 + call->attributes.epilogue.has_bias;
}

/* The bias of int8 sums is float32, since it may be thousands of their steps. */
static nb_type input_type(nb_value call, int index, nb_type floats) {
    const nb_epilogue *epilogue = &call->attributes.epilogue;
    if (is_mask(call, index) ||
        (nb_epilogue_has_scales(epilogue) && index == call->input_count - 1))
        return NB_FLOAT32;
    if (!nb_type_is_float(call->inputs[index]->type))
        return call->inputs[index]->type;
    return epilogue->quantized.operands == NB_INT8 && !is_residual(call, index) ? NB_FLOAT32
                                                                                : floats;
}

static void place_call(placer *p, nb_value call) {
    nb_type type = operand_type(p, call);
    if (!call->place.stored && may_narrow(p, call, type))
        call->place.type = type;
    call->place.stored = true;

    /* A light convolution reads a float32 image as it is, though its result is narrow. */
    if (p->preferences->reads_planar && nb_convolution_is_light(&p->graph->pool, call)) {
        nb_value image = nb_view_base(call->inputs[0], type);
        type = image->primitive == NB_INPUT && image->type == NB_FLOAT32 ? call->inputs[0]->type
                                                                         : type;
    }
    type = call->attributes.epilogue.quantized.in_float32 ? call->inputs[0]->type : type;
    for (int i = 0; i < call->input_count; i++) {
        nb_type wanted = input_type(call, i, type);
        nb_value operand =
            readable(p, call, i, is_residual(call, i) ? NB_TYPE_NONE : wanted, wanted);
        call->inputs[i] = operand ? operand : call->inputs[i];
    }
}

/* Whether it is stored whatever reads it, in an order that cannot be chosen. */
static bool is_from_routine(nb_value node) {
    return nb_node_is_routine(node) || node->primitive == NB_RESULT;
}

static bool is_row_major(nb_graph *graph, nb_value value) {
    nb_view view = nb_dense_view(&graph->pool, 0, value->type, value->shape, value->place.order);
    return value->place.stored && value->place.type == value->type &&
           nb_view_is_dense(&graph->pool, &view,
                            nb_layout_order(NB_LAYOUT_LINEAR, view.shape.rank));
}

static void place_routine(nb_graph *graph, nb_value node) {
    node->place.stored = true;
    node->place.type = node->type;
    for (int i = 0; node->primitive != NB_RESULT && i < node->input_count; i++) {
        nb_value operand = node->inputs[i];
        bool only_reshapes = !operand->place.stored && nb_is_reshape(graph, operand);
        if (is_row_major(graph, only_reshapes ? operand->inputs[0] : operand))
            continue;
        nb_order order = nb_layout_order(NB_LAYOUT_LINEAR, operand->shape.rank);
        graph->origin = operand->origin;
        nb_value copy = copy_of(graph, operand, (nb_place){true, operand->type, order, 0});
        node->inputs[i] = copy ? copy : operand;
    }
}

/* ---- Outputs ---- */

static void bind_output(nb_graph *graph, size_t index) {
    nb_port *port = &graph->outputs.items[index];
    nb_value value = port->value;
    bool is_linear = port->layout == NB_LAYOUT_LINEAR;
    if (is_linear && value->primitive == NB_REINDEX &&
        (nb_node_is_library(value->inputs[0]) || is_from_routine(value->inputs[0])) &&
        !value->inputs[0]->place.stored && nb_is_reshape(graph, value))
        value = value->inputs[0];
    nb_place place = {true, value->type, nb_layout_order(port->layout, value->shape.rank),
                      (int)index + 1};
    bool is_fixed = value->primitive == NB_INPUT || value->primitive == NB_CONSTANT ||
                    ((nb_node_is_library(value) || is_from_routine(value)) &&
                     value->primitive != NB_CONV && !is_linear);
    if (!is_fixed && !value->place.stored) {
        value->place = place;
        return;
    }
    graph->origin = value->origin;
    value = copy_of(graph, value, place);
    port->value = value ? value : port->value;
}

nb_status nb_place_values(nb_graph *graph, const nb_preferences *preferences) {
    size_t count = graph->nodes.count;
    placer p = {graph, preferences, NB_NEW(double, count), NB_NEW(bool, count)};
    if (!p.magnitudes || !p.stay_wide) {
        nb_free(p.magnitudes);
        nb_free(p.stay_wide);
        return NB_ERROR_OUT_OF_MEMORY;
    }
    find_scores(&p);
    find_rounded_sums(&p);
    find_compared_peaks(&p);
    for (size_t i = 0; i < graph->outputs.count; i++)
        bind_output(graph, i);
    bool narrows = narrows_anything(graph);
    for (size_t i = 0; i < count && nb_graph_status(graph) == NB_OK; i++) {
        nb_value node = graph->nodes.items[i];
        bool is_given = node->primitive == NB_INPUT || node->primitive == NB_CONSTANT;
        p.magnitudes[i] = narrows ? magnitude_of(&p, node) : 0;
        if (!node->place.stored)
            node->place =
                (nb_place){is_given, nb_node_is_library(node) ? node->type : natural_type(&p, node),
                           natural_order(graph, node), 0};
        if (nb_node_is_control(node) && !nb_node_is_passage(node))
            node->place = (nb_place){true, node->type, node->place.order, 0};
        else if (nb_node_is_library(node))
            place_call(&p, node);
        else if (is_from_routine(node))
            place_routine(graph, node);
    }
    for (size_t i = count; i < graph->nodes.count; i++) {
        nb_value added = graph->nodes.items[i];
        if (!added->place.stored)
            added->place = (nb_place){false, added->type, natural_order(graph, added), 0};
    }
    nb_free(p.magnitudes);
    nb_free(p.stay_wide);
    return nb_graph_sweep(graph);
}
