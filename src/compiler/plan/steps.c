#include "compiler/plan/steps.h"
#include "compiler/plan/fusion.h"
#include "ir/graph/codes.h"
#include "ir/graph/measures.h"
#include "ir/step/epilogue.h"

typedef struct {
    bool is_read;
    int buffer;      /* 1 + its number, or 0 */
    nb_value result; /* of a routine, its first further result; of one of those, the next */
} facts;

typedef struct {
    nb_plan *plan;
    nb_graph *graph;
    nb_expr_pool *pool;
    const nb_parts *parts;
    bool *stored, changed;
    facts *facts;
} maker;

bool nb_is_weights(const nb_plan *plan, nb_value node) {
    return node->primitive == NB_CONSTANT ||
           (!plan->is_of_constant && node->primitive == NB_COPY && node->constant &&
            !node->place.output && nb_shape_fixed_volume(&plan->graph->pool, &node->shape) >= 0);
}

/* ---- Operands ---- */

static int buffer_of(maker *m, nb_value value) {
    nb_value node = nb_outermost_whole(nb_holder_of(value));
    while (nb_node_holds_state(node) && node->input_count)
        node = nb_stored_base(node->inputs[0]);
    int *number = &m->facts[node->id].buffer;
    nb_buffer buffer = {.kind = nb_is_weights(m->plan, node) ? NB_BUFFER_WEIGHTS : NB_BUFFER_ARENA,
                        .node = node};
    if (node->primitive == NB_STATE) {
        buffer.kind = NB_BUFFER_STATE;
        buffer.port = (size_t)node->attributes.port;
    } else if (node->primitive == NB_INPUT || node->place.output) {
        buffer.kind = node->place.output ? NB_BUFFER_OUTPUT : NB_BUFFER_INPUT;
        buffer.port = (size_t)(node->place.output ? node->place.output - 1 : node->attributes.port);
    }
    if (!*number && nb_graph_allocated(m->graph, NB_APPEND(&m->plan->buffers, buffer)))
        *number = (int)m->plan->buffers.count;
    return *number - 1;
}

/* `view` counts from the start of the value's buffer. */
static nb_operand operand_of(maker *m, nb_value value, nb_view view, nb_access access) {
    nb_operand operand = {buffer_of(m, value), access, nb_is_weights(m->plan, value), value,
                          .view = view};
    operand.start = nb_take_start(m->pool, &operand.view);
    operand.elements = nb_view_reach(m->pool, &operand.view);
    m->facts[value->id].is_read |= access == NB_READ;
    return operand;
}

static nb_operand whole_operand(maker *m, nb_value value, nb_access access) {
    nb_view view = nb_view_in_buffer(m->pool, value);
    if (value->primitive != NB_ROW)
        return operand_of(m, value, view, access);
    nb_value rows = nb_stored_base(value->inputs[0]);
    view.offset = nb_view_in_buffer(m->pool, rows).offset;
    nb_operand first_row = operand_of(m, rows, view, access);
    first_row.source = value;
    return first_row;
}

/* Slot 0 is `result`. Of the others, the first `reads` are read and the rest written. */
static nb_status set_operands(maker *m, nb_step *step, nb_operand result,
                              const nb_slot_values *slots, int reads) {
    if (!(step->operands = NB_NEW(nb_operand, (size_t)slots->count)))
        return NB_ERROR_OUT_OF_MEMORY;
    step->operand_count = slots->count;
    step->operands[0] = result;
    for (int slot = 1; slot < slots->count; slot++) {
        step->operands[slot] =
            whole_operand(m, slots->values[slot], slot <= reads ? NB_READ : NB_WRITE);
        step->operands[slot].view.slot = slot;
    }
    return nb_graph_status(m->graph);
}

/* ---- Each kind of step ---- */

/* The view of each input of a call. */
static void list_views(nb_step *step, nb_value call, nb_view **views) {
    int count = 0;
    views[count++] = &step->x;
    views[count++] = &step->w;
    if (call->primitive == NB_ATTENTION) {
        views[count++] = &step->v;
        if (call->input_count - call->attributes.has_bounds - call->attributes.has_sinks > 3)
            views[count++] = &step->mask;
        if (call->attributes.has_bounds)
            views[count++] = &step->bounds;
        if (call->attributes.has_sinks)
            views[count++] = &step->sinks;
    }
    if (nb_node_has_codes(call)) {
        const nb_quantized_factor *w = &call->attributes.quantized[1];
        step->codes = (nb_weight_codes){(int)w->bits, (int)w->zero_point, .block = w->block};
        views[count++] = &step->codes.scales;
        views[count] = call->inputs[call->input_count - 1]->shape.rank == 1
                           ? &step->codes.table
                           : &step->codes.zero_points;
        return;
    }
    for (int i = 0; i < 2; i++) {
        const nb_quantized_factor *factor = &call->attributes.quantized[i];
        nb_quantization *own = i ? &step->w_quantization : &step->x_quantization;
        own->block_axis = (int)factor->block_axis;
        own->block = factor->block;
        if (factor->type)
            views[count++] = &own->scales;
        if (factor->has_zero_points)
            views[count++] = &own->zero_points;
    }
}

static nb_status describe_call(maker *m, nb_value call, nb_step *step) {
    nb_view *views[NB_STEP_VIEWS];
    nb_slot_values slots = {.count = 1};
    step->kind = call->primitive == NB_CONV     ? NB_STEP_CONV
                 : call->primitive == NB_MATMUL ? NB_STEP_MATMUL
                                                : NB_STEP_ATTENTION;
    step->shape = call->shape;
    step->attributes = call->attributes;
    step->allows_tf32 = nb_node_precision(m->graph, call) == NB_PRECISION_TF32;
    list_views(step, call, views);
    for (int i = 0; i < call->input_count; i++) {
        nb_value operand = call->inputs[i], base = nb_stored_base(operand);
        if (!nb_find_view(m->graph, operand, base, nb_operand_order(call, i), views[i]))
            return NB_FAIL(NB_ERROR_INTERNAL, "operand %d of a %s, %s%s from %s%s, has no strides",
                           i, nb_node_name(call), nb_node_name(operand),
                           nb_shape_label(step->pool, &operand->shape).text, nb_node_name(base),
                           nb_shape_label(step->pool, &base->shape).text);
        /* Equal scales are one constant, but whether they are equal must not change the step. */
        if (i >= 2 && nb_step_is_product(step))
            slots.values[views[i]->slot = slots.count++] = base;
        else
            views[i]->slot = nb_slot_of(&slots, base);
        for (; operand != base && !operand->constant; operand = operand->inputs[0])
            step->origin = nb_origin_union(m->graph, step->origin, operand->origin);
    }
    NB_TRY(set_operands(m, step, whole_operand(m, call, NB_WRITE), &slots, slots.count));
    for (int i = 0; i < 2; i++)
        if (call->attributes.quantized[i].type)
            step->operands[views[i]->slot].view.type = views[i]->type =
                (nb_type)call->attributes.quantized[i].type;
    return nb_step_is_product(step) ? nb_step_store_sums(step, &step->operands[0].view) : NB_OK;
}

static nb_status describe_routine(maker *m, nb_value routine, nb_step *step) {
    bool updates = nb_routine_updates(routine), fits = routine->input_count < NB_MAX_SLOTS;
    nb_slot_values slots = {.count = 1};
    step->kind = NB_STEP_ROUTINE;
    step->synchronizes = nb_routine_synchronizes(routine);
    m->plan->synchronizes |= step->synchronizes;
    int inputs = routine->primitive == NB_MEASURE ? nb_node_measures(routine, NB_MEASURE_DATA)
                                                  : routine->input_count;
    for (int i = updates; fits && i < inputs; i++)
        slots.values[slots.count++] = nb_stored_base(routine->inputs[i]);
    int reads = slots.count - 1;
    for (nb_value node = routine; fits && (node = m->facts[node->id].result);)
        fits = nb_slot_of(&slots, node) >= 0;
    if (!fits)
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "a %s has more than %d inputs and results",
                       nb_node_name(routine), NB_MAX_SLOTS);
    return set_operands(m, step, whole_operand(m, routine, updates ? NB_UPDATE : NB_WRITE), &slots,
                        reads);
}

static nb_status describe_region(maker *m, nb_root root, nb_operand result, nb_step *step) {
    nb_slot_values slots = {.count = 1};
    root.view = result.view;
    NB_TRY(nb_fuse_region(m->graph, &root, m->stored, &m->changed, step, &slots));
    return set_operands(m, step, result, &slots, slots.count);
}

/* ---- All steps, from the last to the first, so that only what a later one reads gets one ---- */

static nb_step *add_step(maker *m, nb_value node, nb_value from) {
    nb_step step = {.pool = m->pool, .origin = from->origin, .node = node};
    return NB_APPEND(&m->plan->steps, step) ? &m->plan->steps.items[m->plan->steps.count - 1]
                                            : NULL;
}

static nb_status add_piece(maker *m, nb_value whole, const nb_piece *piece) {
    if (piece->is_in_place) {
        m->facts[piece->value->id].is_read = true;
        return NB_OK;
    }
    nb_step *step = add_step(m, whole, whole);
    nb_root root = {piece->value, .order = nb_view_order(m->pool, &piece->view)};
    nb_operand result = operand_of(m, whole, piece->view, NB_WRITE);
    result.source = piece->value;
    return step ? describe_region(m, root, result, step) : NB_ERROR_OUT_OF_MEMORY;
}

/* The step of `node`, which takes its turn with that of `turn`. */
static nb_status add_own_step(maker *m, nb_value node, nb_value turn) {
    nb_step *step = add_step(m, turn, node);
    if (!step)
        return NB_ERROR_OUT_OF_MEMORY;
    if (nb_node_is_routine(node))
        return describe_routine(m, node, step);
    if (nb_node_is_library(node))
        return describe_call(m, node, step);
    nb_root root = {node, true, .order = node->place.order};
    return describe_region(m, root, whole_operand(m, node, NB_WRITE), step);
}

static nb_status add_insertion(maker *m, nb_value node) {
    nb_piece piece = {node->inputs[1], .view = nb_view_in_buffer(m->pool, node)};
    piece.view.offset = nb_view_address(m->pool, &piece.view, node->attributes.coordinates);
    piece.view.shape = piece.value->shape;
    return add_piece(m, node, &piece);
}

/* Each iteration writes one row of a stack. A vector that varies gets as many elements as its first
 * or next value has, at its start or its end. */
static nb_status add_to_holder(maker *m, nb_value node) {
    nb_value x = node->inputs[0];
    nb_order order = nb_layout_order(NB_LAYOUT_LINEAR, x->shape.rank);
    nb_piece piece = {x, .view = nb_dense_view(m->pool, 0, node->type, x->shape, order)};
    if (node->primitive == NB_NEXT && node->attributes.code == NB_GROWS)
        piece.view.offset = node->inputs[1]->shape.d[0];
    return add_piece(m, node, &piece);
}

static nb_status add_steps(maker *m, nb_value node) {
    if (node->primitive == NB_INSERT)
        return add_insertion(m, node);
    if (node->primitive == NB_STACK || (nb_node_is_loop_state(node) && node->attributes.code))
        return add_to_holder(m, node);
    struct nb_piece_range pieces = m->parts->ranges[node->id];
    if (pieces.first == pieces.end || nb_routine_updates(node))
        NB_TRY(add_own_step(m, node, node));
    while (pieces.end-- > pieces.first)
        NB_TRY(add_piece(m, node, &m->parts->pieces.items[pieces.end]));
    nb_value product = node->place.product;
    return product && product->place.epilogue_end == node ? add_own_step(m, product, node) : NB_OK;
}

static bool needs_steps(const maker *m, nb_value node) {
    const facts *own = &m->facts[node->id];
    if (node->primitive == NB_INPUT || node->primitive == NB_STATE ||
        node->primitive == NB_RESULT || node->primitive == NB_SCOPE || node->primitive == NB_LOOP ||
        node->primitive == NB_ROW || node->primitive == NB_REMAINS || node->place.epilogue_end ||
        nb_is_weights(m->plan, node))
        return false;
    return node->place.output || own->is_read || node->primitive == NB_MEASURE ||
           nb_node_holds_state(node) || nb_node_is_loop_state(node) ||
           (m->changed && m->stored[node->id]);
}

static nb_status add_all(maker *m) {
    for (size_t i = m->graph->nodes.count; i-- > 0;) {
        nb_value node = m->graph->nodes.items[i];
        if (node->primitive == NB_RESULT) {
            facts *routine = &m->facts[node->inputs[0]->id];
            m->facts[i].result = routine->result;
            routine->result = node;
            routine->is_read = true;
        }
        if (needs_steps(m, node))
            NB_TRY(add_steps(m, node));
    }
    return NB_OK;
}

nb_status nb_make_steps(nb_plan *plan, const nb_parts *parts, bool *stored, bool *changed) {
    for (; plan->steps.count; plan->steps.count--)
        nb_step_release(&plan->steps.items[plan->steps.count - 1]);
    plan->buffers.count = 0;
    nb_graph *graph = plan->graph;
    maker m = {plan, graph, &graph->pool, parts, .facts = NB_NEW(facts, graph->nodes.count)};
    m.stored = stored;
    nb_status status = m.facts ? add_all(&m) : NB_ERROR_OUT_OF_MEMORY;
    nb_free(m.facts);
    for (size_t first = 0, end = plan->steps.count; first + 1 < end; first++, end--) {
        nb_step step = plan->steps.items[first];
        plan->steps.items[first] = plan->steps.items[end - 1];
        plan->steps.items[end - 1] = step;
    }
    *changed = m.changed;
    return status;
}
