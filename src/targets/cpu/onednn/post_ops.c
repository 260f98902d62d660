/* Reads the start of an epilogue as oneDNN's bias and post-ops. */
#include "ir/step/epilogue.h"
#include "targets/cpu/onednn/onednn.h"
#include <math.h>

/* ---- Links ---- */

static bool is_channel_vector(const nb_step *step, const nb_view *view) {
    for (int axis = 0; axis < view->shape.rank; axis++)
        if (view->shape.d[axis] != NB_ONE &&
            view->strides[axis] != (axis == nb_step_channel_axis(step) ? NB_ONE : NB_ZERO))
            return false;
    return true;
}

/* Each is exact, down to the sign of a zero. */
static bool as_linear(const nb_link *link, nb_onednn_post_op *op) {
    float number = (float)link->number;
    *op = (nb_onednn_post_op){NB_POST_LINEAR, .alpha = 1, .beta = -0.0F};
    switch (link->code) {
    case NB_NEG: op->alpha = -1; break;
    case NB_MUL: op->alpha = number; break;
    case NB_ADD: op->beta = number; break;
    case NB_SUB:
        op->alpha = link->is_reversed ? -1 : 1;
        op->beta = link->is_reversed ? number : -number;
        break;
    default: return false;
    }
    return isfinite(number);
}

/* Kernels take a sum only before any other post-op. */
static bool as_post_op(const nb_step *step, const nb_link *link, bool is_first, bool is_dense,
                       nb_onednn_post_op *op) {
    const nb_view *view = &link->view;
    if (step->epilogue.instructions.items[link->instruction].type != NB_FLOAT32 ||
        link->is_dequantized)
        return false;
    if (link->is_number || link->code == NB_NEG)
        return as_linear(link, op);
    *op = (nb_onednn_post_op){NB_POST_FUNCTION, link->code, 0, 0};
    if (!view->type)
        return nb_onednn_has_post_op(op->kind, op->code);
    op->kind = is_channel_vector(step, view) ? NB_POST_BY_CHANNEL : NB_POST_BY_ELEMENT;
    if (view->type == NB_FLOAT32 && !link->is_reversed &&
        nb_onednn_has_post_op(op->kind, op->code) &&
        (op->kind == NB_POST_BY_CHANNEL ||
         (is_dense && nb_view_is_dense(step->pool, view, nb_step_library_order(step)))))
        return true;
    op->kind = NB_POST_SUM;
    return is_first && nb_link_is_residual(step, link);
}

bool nb_epilogue_only_bounds(const nb_step *step, int instruction, float *low, float *high) {
    nb_links links = nb_epilogue_links(step);
    *low = -INFINITY;
    *high = INFINITY;
    for (const nb_link *link = links.items; link < links.items + links.count; link++) {
        float bound = (float)link->number;
        if (link->instruction <= instruction)
            continue;
        if ((link->code != NB_MAX && link->code != NB_MIN) || !link->is_number || isnan(bound))
            return false;
        *low = link->code == NB_MAX ? fmaxf(*low, bound) : fminf(*low, bound);
        *high = link->code == NB_MAX ? fmaxf(*high, bound) : fminf(*high, bound);
    }
    return links.are_whole && step->epilogue.stores[0].value == nb_links_value(&links, links.count);
}

/* ---- The leaky ReLU, which uses its operand three times and so is no link ---- */

static int uses_of(const nb_region *region, int value) {
    int uses = 0;
    for (int i = 0; i < region->store_count; i++)
        uses += region->stores[i].value == value;
    for (size_t i = 0; i < region->instructions.count; i++)
        for (int k = 0; k < nb_instruction_arity(&region->instructions.items[i]); k++)
            uses += region->instructions.items[i].operands[k] == value;
    return uses;
}

/* The number n if `instruction` is code(value, n), and is used once; else a NaN. */
static double number_with(const nb_region *region, int instruction, nb_opcode code, int value) {
    const nb_instruction *all = region->instructions.items, *at = &all[instruction];
    if (at->kind != NB_APPLY || at->code != code || uses_of(region, instruction) != 1)
        return NAN;
    int own = code == NB_MUL && at->operands[1] == value;
    const nb_instruction *other = &all[at->operands[!own]];
    return at->operands[own] == value && other->kind == NB_LITERAL
               ? nb_scalar_to_double(other->type, other->literal)
               : NAN;
}

/* The instruction `value < 0 ? value * slope : value` if nothing else uses `value`, or 0. */
static int find_leaky_relu(const nb_region *region, int value, nb_onednn_post_op *op) {
    for (int i = value + 1; i < (int)region->instructions.count; i++) {
        const nb_instruction *at = &region->instructions.items[i];
        if (at->kind != NB_APPLY || at->code != NB_SELECT || at->operands[2] != value)
            continue;
        float slope = (float)number_with(region, at->operands[1], NB_MUL, value);
        *op = (nb_onednn_post_op){NB_POST_LEAKY_RELU, .alpha = slope};
        if (number_with(region, at->operands[0], NB_LESS, value) == 0 && slope > 0 &&
            isfinite(slope) && uses_of(region, value) == 3)
            return i;
    }
    return 0;
}

/* ---- The whole ---- */

static nb_status append(nb_onednn *onednn, nb_post_ops *ops, nb_onednn_post_op op, nb_view operand,
                        int value, bool *is_taken) {
    *is_taken = ops->count < NB_MAX_POST_OPS;
    /* oneDNN 2 gives all uses of one algorithm the parameters of the first. */
    for (int i = 0; i < ops->count; i++)
        *is_taken &= op.kind != NB_POST_LINEAR || ops->items[i].kind != NB_POST_LINEAR;
    if (*is_taken && (op.kind == NB_POST_FUNCTION || op.kind == NB_POST_LEAKY_RELU))
        NB_TRY(nb_onednn_is_faithful(onednn, &op, is_taken));
    if (*is_taken) {
        ops->items[ops->count] = op;
        ops->operands[ops->count] = operand;
        ops->values[++ops->count] = value;
    }
    return NB_OK;
}

nb_status nb_find_post_ops(nb_onednn *onednn, const nb_step *step, bool is_dense,
                           nb_post_ops *found) {
    nb_links links = nb_epilogue_links(step);
    const nb_link *link = links.items, *end = link + links.count;
    nb_onednn_post_op op;
    *found = (nb_post_ops){0};
    if (link < end && nb_link_is_bias(step, link)) {
        nb_shape channels = {1, {step->shape.d[nb_step_channel_axis(step)]}};
        found->bias =
            (nb_view){link->view.slot, link->view.type, channels, link->view.offset, {NB_ONE}};
        found->values[0] = link++->instruction;
    }
    bool is_taken = true;
    for (; is_taken && link < end && as_post_op(step, link, !found->count, is_dense, &op); link++)
        NB_TRY(append(onednn, found, op, link->view, link->instruction, &is_taken));
    int leaky = find_leaky_relu(&step->epilogue, found->values[found->count], &op);
    return leaky ? append(onednn, found, op, (nb_view){0}, leaky, &is_taken) : NB_OK;
}
