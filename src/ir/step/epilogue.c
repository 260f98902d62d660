#include "ir/step/epilogue.h"
#include "ir/step/generate.h"
#include <math.h>

void nb_epilogue_begin(const nb_step *step, nb_region *epilogue) {
    *epilogue = (nb_region){.pool = step->pool};
    for (int axis = 0; axis < step->shape.rank; axis++)
        nb_region_add_axis(epilogue, step->shape.d[axis], false);
    nb_region_accumulator(epilogue, nb_step_accumulator_type(step));
}

nb_status nb_step_store_sums(nb_step *step, const nb_view *result) {
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape_variables(step->pool, &step->shape, at);
    nb_region_release(&step->epilogue);
    nb_epilogue_begin(step, &step->epilogue);
    nb_store_view(&step->epilogue, 0, result, at);
    NB_TRY(nb_region_find_axes(&step->epilogue));
    return nb_step_generate(step);
}

static bool find_view(const nb_step *step, int slot, nb_type type, nb_expr index, nb_view *view) {
    bool is_float8 = step->operands[slot].view.type == NB_FLOAT8_E4M3FN;
    *view = nb_dense_view(step->pool, slot, is_float8 ? NB_FLOAT8_E4M3FN : type, step->shape,
                          nb_step_library_order(step));
    bool ok = nb_view_from_address(step->pool, index, view);
    for (int axis = 0; axis < step->shape.rank; axis++)
        ok = ok && nb_expr_never_negative(step->pool, view->strides[axis]);
    return ok;
}

bool nb_epilogue_load_view(const nb_step *step, int instruction, nb_view *view) {
    const nb_instruction *load = &step->epilogue.instructions.items[instruction];
    return load->kind == NB_LOAD && load->guard == NB_ONE &&
           find_view(step, load->slot, load->type, load->index, view);
}

bool nb_epilogue_store_view(const nb_step *step, int store, nb_view *view) {
    const nb_store *own = &step->epilogue.stores[store];
    return find_view(step, own->slot, own->type, own->index, view) && own->guard == NB_ONE;
}

/* ---- Links ---- */

static bool is_stored(const nb_region *region, int value) {
    for (int i = 0; i < region->store_count; i++)
        if (region->stores[i].value == value)
            return true;
    return false;
}

/* The instruction that alone uses `value`, once, and at which position; else -1. */
static int sole_user(const nb_region *region, int value, int *position) {
    int user = -1, uses = is_stored(region, value) ? 2 : 0;
    for (int i = value + 1; i < (int)region->instructions.count; i++)
        for (int k = 0; k < nb_instruction_arity(&region->instructions.items[i]); k++)
            if (region->instructions.items[i].operands[k] == value) {
                user = i;
                *position = k;
                uses++;
            }
    return uses == 1 ? user : -1;
}

static bool commutes(nb_opcode code) {
    return code == NB_ADD || code == NB_MUL || code == NB_MIN || code == NB_MAX;
}

static bool find_operand(const nb_step *step, int other, nb_link *link) {
    const nb_instruction *at = &step->epilogue.instructions.items[other];
    link->is_number = at->kind == NB_LITERAL;
    if (link->is_number)
        link->number = nb_scalar_to_double(at->type, at->literal);
    link->is_dequantized = at->kind == NB_APPLY && nb_opcode_dequantizes(at->code);
    return link->is_number ||
           nb_epilogue_load_view(step, link->is_dequantized ? at->operands[0] : other, &link->view);
}

static bool find_link(const nb_step *step, int value, nb_link *link) {
    int position = 0, user = sole_user(&step->epilogue, value, &position);
    if (user < 0)
        return false;
    const nb_instruction *at = &step->epilogue.instructions.items[user];
    *link = (nb_link){user, at->code, .is_reversed = position == 1 && !commutes(at->code)};
    if (nb_opcode_quantizes(at->code) || nb_opcode_dequantizes(at->code))
        return position == 0 && find_operand(step, at->operands[1], link);
    int arity = nb_instruction_arity(at);
    return arity == 1 || (arity == 2 && find_operand(step, at->operands[1 - position], link));
}

nb_links nb_epilogue_links(const nb_step *step) {
    const nb_region *epilogue = &step->epilogue;
    nb_links links = {0};
    while (links.count < NB_MAX_LINKS &&
           find_link(step, nb_links_value(&links, links.count), &links.items[links.count]))
        links.count++;
    int last = nb_links_value(&links, links.count);
    const nb_instruction *at = &epilogue->instructions.items[last];
    links.are_whole = epilogue->store_count == 1 && epilogue->stores[0].value == last;
    links.count -= links.are_whole && at->code == NB_CAST && nb_type_is_half(at->type) &&
                   at->type == epilogue->stores[0].type;
    return links;
}

/* The axes along which a link's view has other elements. */
static uint32_t varying_axes(const nb_link *link) {
    uint32_t axes = 0;
    for (int axis = 0; axis < link->view.shape.rank; axis++)
        axes |= (uint32_t)(link->view.strides[axis] != NB_ZERO) << axis;
    return axes & nb_shape_long_axes(&link->view.shape);
}

bool nb_link_is_bias(const nb_step *step, const nb_link *link) {
    int axis = nb_step_channel_axis(step);
    return link->code == NB_ADD && link->view.type && !link->is_dequantized &&
           step->operands[link->view.slot].constant && !(varying_axes(link) & ~(1U << axis)) &&
           link->view.strides[axis] == NB_ONE;
}

bool nb_link_is_residual(const nb_step *step, const nb_link *link) {
    return link->code == NB_ADD && link->view.type && !nb_link_is_bias(step, link) &&
           varying_axes(link) == nb_shape_long_axes(&step->shape);
}

bool nb_epilogue_is_smooth(const nb_step *step) {
    nb_links links = nb_epilogue_links(step);
    bool is_smooth = links.are_whole;
    for (const nb_link *link = links.items; link < links.items + links.count; link++)
        is_smooth &= nb_opcode_is_activation(link->code) || link->code == NB_MIN ||
                     link->code == NB_MAX || (link->code == NB_ADD && !link->is_number) ||
                     (nb_opcode_quantizes(link->code) && !link->is_number) ||
                     (nb_opcode_dequantizes(link->code) && !link->is_number);
    return is_smooth;
}

/* ---- Labels ---- */

static bool is_bound(const nb_link *link, const nb_link *end) {
    return link < end && link->is_number && (link->code == NB_MIN || link->code == NB_MAX);
}

/* Names the bounds from `link` on, and gives the last. */
static const nb_link *label_bounds(const nb_link *link, const nb_link *end, nb_label *label) {
    double low = -INFINITY, high = INFINITY;
    for (; is_bound(link, end); link++) {
        low = link->code == NB_MAX ? fmax(low, link->number) : low;
        high = link->code == NB_MIN ? fmin(high, link->number) : high;
    }
    if (low == 0 && high == INFINITY)
        nb_label_append(label, ", relu");
    else
        nb_label_append(label, ", clip %g to %g", low, high);
    return link - 1;
}

void nb_epilogue_label(const nb_step *step, nb_label *label) {
    nb_links links = nb_epilogue_links(step);
    for (const nb_link *link = links.items, *end = link + links.count; link < end; link++) {
        const char *type = nb_type_name(link->code == NB_QUANTIZE ? NB_INT8 : NB_FLOAT8_E4M3FN);
        if (nb_link_is_bias(step, link) || nb_link_is_residual(step, link))
            nb_label_append(label, " + %s", nb_link_is_bias(step, link) ? "bias" : "residual");
        else if (is_bound(link, end))
            link = label_bounds(link, end, label);
        else if (!nb_opcode_quantizes(link->code))
            nb_label_append(label, ", %s", nb_opcode_name(link->code));
        else if (link + 1 == end || !nb_opcode_dequantizes(link[1].code))
            nb_label_append(label, ", to %s", type);
        else
            nb_label_append(label, ", rounded to %s", type), link++;
    }
    if (links.are_whole)
        return;
    nb_label rest = nb_region_label(&step->epilogue, nb_links_value(&links, links.count));
    nb_label_append(label, "%s%s", rest.text[0] ? ", " : "", rest.text);
    if (step->epilogue.store_count > 1)
        nb_label_append(label, ", %d results", step->epilogue.store_count);
}
