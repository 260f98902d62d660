/* What format version 1 made of a step. That follows from the plan's graph, which merging steps and
 * assembling concatenations leave as it is: a call ended with the fixed part of its epilogue, and
 * each value had a buffer to itself. */
#include "compiler/passes.h"
#include "compiler/plan/steps.h"
#include "ir/graph/quantize.h"
#include "tuning/first_format.h"
#include <math.h>

int nb_first_slot_find(const nb_first_slots *slots, const void *identity) {
    int number = 0;
    while (number < slots->count && slots->items[number].identity != identity)
        number++;
    return number;
}

int nb_first_slot_add(nb_first_slots *slots, nb_first_slot slot) {
    int number = nb_first_slot_find(slots, slot.identity);
    if (number == slots->count)
        slots->items[slots->count++] = slot;
    return number;
}

typedef struct {
    const nb_plan *plan;
    nb_expr_pool *pool;
    nb_first_step *step;
    nb_value call;
} builder;

/* ---- Operands ---- */

static nb_first_slot slot_of(const builder *b, nb_value stored) {
    return (nb_first_slot){stored, stored->place.type, nb_shape_volume(b->pool, &stored->shape),
                           nb_is_weights(b->plan, stored)};
}

/* Of an operand in the stored value beneath it, if that were dense. */
static bool find_view(const builder *b, nb_value operand, nb_order order, nb_view *view) {
    nb_value base = nb_stored_base(operand);
    nb_expr at[NB_MAX_RANK] = {0};
    *view = nb_dense_view(b->pool, 0, base->place.type, operand->shape, order);
    nb_shape_variables(b->pool, &operand->shape, at);
    for (; operand != base; operand = operand->inputs[0]) {
        nb_expr below[NB_MAX_RANK] = {0};
        for (int axis = 0; operand->primitive == NB_REINDEX && axis < NB_MAX_RANK; axis++)
            below[axis] =
                nb_expr_substitute(b->pool, operand->attributes.coordinates[axis], UINT8_MAX, at);
        if (operand->primitive == NB_REINDEX)
            memcpy(at, below, sizeof at);
    }
    return nb_view_from_address(
        b->pool, nb_dense_address(b->pool, &base->shape, base->place.order, at), view);
}

static bool is_whole(const builder *b, const nb_view *view, nb_order order) {
    return view->offset == NB_ZERO && nb_view_is_dense(b->pool, view, order);
}

/* A dense view, in a slot that held only that. */
static nb_view add_dense(const builder *b, const void *identity, nb_type type, nb_shape shape,
                         nb_order order, bool constant) {
    nb_first_slot slot = {identity, type, nb_shape_volume(b->pool, &shape), constant};
    return nb_dense_view(b->pool, nb_first_slot_add(&b->step->slots, slot), type, shape, order);
}

static nb_view add_vector(const builder *b, const void *identity, nb_type type, nb_expr count) {
    return add_dense(b, identity, type, (nb_shape){1, {count}}, (nb_order){{0}}, true);
}

/* A convolution read a copy of any input with a pitch. */
static nb_view add_input(const builder *b, int input) {
    nb_value operand = b->call->inputs[input];
    nb_order order = nb_operand_order(b->call, input);
    nb_view view;
    if (!find_view(b, operand, order, &view) ||
        (b->call->primitive == NB_CONV && !is_whole(b, &view, order) &&
         !is_whole(b, &view, nb_layout_order(NB_LAYOUT_LINEAR, view.shape.rank))))
        return add_dense(b, operand, view.type, operand->shape, order, false);
    view.slot = nb_first_slot_add(&b->step->slots, slot_of(b, nb_stored_base(operand)));
    return view;
}

static nb_view add_result(const builder *b) {
    const nb_step *today = b->step->today;
    const nb_place *place = &today->node->place;
    bool is_linear = place->output &&
                     b->plan->graph->outputs.items[place->output - 1].layout == NB_LAYOUT_LINEAR;
    nb_order order = is_linear ? nb_layout_order(NB_LAYOUT_LINEAR, today->shape.rank)
                               : nb_step_library_order(today);
    nb_value stored = today->operands[today->region.stores[0].slot].value;
    return add_dense(b, stored, place->type, today->shape, order, false);
}

/* ---- Epilogues ---- */

/* It was read in place if it lay as the sums do, and was float32 or as narrow as the factors. */
static nb_view add_residual(const builder *b, nb_value addend, nb_order order) {
    const nb_step *today = b->step->today;
    nb_order library = nb_step_library_order(today);
    nb_value base = nb_stored_base(addend);
    nb_type type = base->place.type, factors = b->step->x.type;
    bool has_floats = nb_type_is_float(type) && !b->step->epilogue.factors;
    nb_view view;
    if (!find_view(b, addend, order, &view) || !is_whole(b, &view, order) ||
        (has_floats && type != NB_FLOAT32 && type != factors))
        return add_dense(b, addend, has_floats ? factors : type, today->shape, library, false);
    return nb_dense_view(b->pool, nb_first_slot_add(&b->step->slots, slot_of(b, base)), type,
                         today->shape, library);
}

static void take_addend(const builder *b, nb_value sums, nb_value addend) {
    nb_first_step *step = b->step;
    nb_expr channels = step->today->shape.d[nb_step_channel_axis(step->today)];
    if (!addend->place.stored && nb_dequantizes_from(addend)) {
        step->epilogue.residual = nb_dequantizes_from(addend);
        addend = addend->inputs[0];
    }
    nb_value base = nb_stored_base(addend);
    nb_expr volume = nb_shape_volume(b->pool, &base->shape);
    if (addend->constant && !step->bias.type && !step->epilogue.rounded_sums &&
        (volume == channels || volume == NB_ONE))
        step->bias = add_vector(b, base, base->place.type, channels);
    else
        step->residual = add_residual(b, addend, sums->place.order);
}

/* Follows the fixed part of the epilogue from the sums to `node`. */
static void follow(const builder *b, nb_value node) {
    if (node == b->call)
        return;
    int own = node->inputs[0] != b->call && node->inputs[0]->place.product != b->call;
    follow(b, node->inputs[own]);
    nb_first_epilogue *epilogue = &b->step->epilogue;
    nb_opcode code = node->primitive == NB_MAP ? (nb_opcode)node->attributes.code : NB_NO_OPCODE;
    double bound;
    if (code == NB_ADD) {
        take_addend(b, node->inputs[own], node->inputs[1 - own]);
    } else if (code == NB_MAX && nb_uniform(b->plan->graph, node->inputs[1 - own], &bound)) {
        epilogue->low = fmax(epilogue->low, bound);
    } else if (code == NB_MIN && nb_uniform(b->plan->graph, node->inputs[1 - own], &bound)) {
        epilogue->high = fmin(epilogue->high, bound);
    } else if (nb_opcode_quantizes(code)) {
        epilogue->result = nb_quantizes_to(node);
    } else if (nb_opcode_dequantizes(code)) {
        epilogue->rounded_sums = epilogue->result;
        epilogue->result = NB_TYPE_NONE;
    } else if (nb_opcode_is_activation(code)) {
        epilogue->activation = code;
    }
}

static nb_status describe_product(const builder *b) {
    nb_first_step *step = b->step;
    const nb_step *today = step->today;
    nb_first_epilogue *epilogue = &step->epilogue;
    *epilogue = (nb_first_epilogue){nb_step_is_quantized(today) ? today->x.type : NB_TYPE_NONE,
                                    today->x_quantization.zero_points.type != NB_TYPE_NONE,
                                    !nb_shape_long_axes(&today->w_quantization.scales.shape),
                                    .low = -INFINITY, .high = INFINITY};
    follow(b, today->node);
    nb_expr per_channel = nb_expr_times(b->pool, today->shape.d[nb_step_channel_axis(today)],
                                        epilogue->factors ? 1 + epilogue->has_zero_point : 0);
    if (epilogue->factors || epilogue->rounded_sums || epilogue->residual || epilogue->result)
        step->scales =
            add_vector(b, step, NB_FLOAT32, nb_expr_plus(b->pool, per_channel, NB_FIRST_FACTORS));
    return nb_first_step_generate(step);
}

/* ---- Steps ---- */

/* A chain lists the operands that its first part reads in that part's own order. */
static nb_status describe_region(const builder *b) {
    const nb_step *today = b->step->today;
    const nb_region *region = &today->region;
    int numbers[NB_MAX_SLOTS] = {0};
    nb_first_slot_add(&b->step->slots, slot_of(b, today->operands[region->stores[0].slot].value));
    for (int slot = 0; slot < today->operand_count; slot++)
        for (size_t i = 0; i < region->instructions.count; i++)
            if (region->instructions.items[i].kind == NB_LOAD &&
                region->instructions.items[i].slot == slot)
                numbers[slot] =
                    nb_first_slot_add(&b->step->slots, slot_of(b, today->operands[slot].value));
    NB_TRY(nb_region_copy(region, &b->step->region));
    nb_region_renumber(&b->step->region, numbers);
    return NB_OK;
}

nb_status nb_first_step_create(const nb_plan *plan, const nb_step *today, nb_first_step *step) {
    nb_value node = today->node;
    builder b = {plan, today->pool, step, node->place.product ? node->place.product : node};
    *step = (nb_first_step){.today = today};
    if (today->kind == NB_STEP_REGION)
        return describe_region(&b);
    step->result = add_result(&b);
    step->x = add_input(&b, 0);
    step->w = add_input(&b, 1);
    if (nb_step_is_product(today))
        return describe_product(&b);
    step->v = add_input(&b, 2);
    if (today->mask.type)
        step->mask = add_input(&b, 3);
    return NB_OK;
}
