#include "compiler/plan/joining.h"

size_t *nb_earliest_partners(const nb_plan *plan) {
    size_t *earliest = NB_NEW(size_t, plan->steps.count + 1);
    for (size_t i = 0; earliest && i < plan->spans.count; i++) {
        const nb_span *span = &plan->spans.items[i];
        earliest[span->first] = span->first;
        earliest[span->end] = span->end;
    }
    for (size_t i = 1; earliest && i < plan->steps.count; i++)
        earliest[i] = earliest[i] || plan->steps.items[i - 1].synchronizes ? i : earliest[i - 1];
    return earliest;
}

/* Each element is written once and then only read, but where it is updated, or belongs to a loop or
 * a state. */
static bool has_to_follow(const nb_step *later, const nb_step *earlier) {
    for (int i = 0; later->operands && i < later->operand_count; i++)
        for (int k = 0; earlier->operands && k < earlier->operand_count; k++) {
            const nb_operand *own = &later->operands[i], *other = &earlier->operands[k];
            if (own->buffer != other->buffer || !((own->access | other->access) & NB_WRITE))
                continue;
            if (own->access == NB_UPDATE || other->access == NB_UPDATE ||
                nb_node_is_loop_state(own->value) || nb_node_holds_state(own->value) ||
                (own->access == NB_READ && nb_lies_in(other->value, own->value)))
                return true;
        }
    return false;
}

nb_step *nb_meeting_place(nb_step *first, nb_step *second) {
    bool first_can_wait = true, second_can_hurry = true;
    for (const nb_step *between = first + 1; between < second; between++) {
        first_can_wait = first_can_wait && !has_to_follow(between, first);
        second_can_hurry = second_can_hurry && !has_to_follow(second, between);
    }
    if (nb_steps_contend_for_state(first, second))
        return NULL;
    return second_can_hurry ? first : first_can_wait ? second : NULL;
}

int nb_slot_written(const nb_step *step, nb_value value) {
    for (int slot = 0; slot < step->operand_count; slot++)
        if (nb_step_writes(step, slot) && step->operands[slot].value == value &&
            !step->operands[slot].source)
            return slot;
    return -1;
}

static bool read_alike(const nb_operand *a, const nb_operand *b) {
    return a->access == NB_READ && a->value == b->value && a->source == b->source;
}

nb_status nb_join_operands(nb_graph *graph, const nb_step *first, const nb_step *second,
                           int dropped, nb_step *both, int numbers[2][NB_MAX_SLOTS]) {
    *both = *first;
    both->region = both->epilogue = (nb_region){0};
    both->origin = nb_origin_union(graph, first->origin, second->origin);
    both->operand_count = 0;
    both->operands = NB_NEW(nb_operand, (size_t)(first->operand_count + second->operand_count));
    if (!both->operands)
        return NB_ERROR_OUT_OF_MEMORY;
    for (int turn = 0, so_far = 0; turn < 4; turn++, so_far = both->operand_count) {
        const nb_step *step = turn % 2 ? second : first;
        for (int slot = 0; slot < step->operand_count; slot++) {
            const nb_operand *own = &step->operands[slot];
            bool is_left_out =
                turn == 3 ? nb_slot_written(first, own->value) >= 0 : turn == 0 && slot == dropped;
            if (is_left_out || nb_step_writes(step, slot) != (turn < 2))
                continue;
            int found = turn == 3 ? 0 : so_far;
            while (found < so_far && !read_alike(&both->operands[found], own))
                found++;
            if (found == so_far)
                both->operands[found = both->operand_count++] = *own;
            both->operands[found].view.slot = numbers[turn % 2][slot] = found;
        }
    }
    return NB_OK;
}

bool nb_index_as_view(const nb_region *region, nb_expr index, nb_view *view) {
    *view = (nb_view){.shape.rank = region->axis_count};
    if (region->axis_count > NB_MAX_RANK)
        return false;
    memcpy(view->shape.d, region->extents, (size_t)region->axis_count * sizeof(nb_expr));
    return nb_view_from_address(region->pool, index, view);
}

bool nb_find_point(nb_expr_pool *pool, const nb_view *view, nb_expr address, nb_expr *axes) {
    enum { MOST_INDEX_SIZE = 64 };
    nb_order order = nb_view_order(pool, view);
    nb_expr rest = nb_expr_sub(pool, address, view->offset);
    bool is_modest = true;
    for (int place = 0; place < view->shape.rank; place++) {
        int axis = (int)order.axis[place];
        if (view->shape.d[axis] == NB_ONE)
            continue;
        axes[axis] = nb_expr_div(pool, rest, view->strides[axis]);
        rest = nb_expr_mod(pool, rest, view->strides[axis]);
        is_modest &= nb_expr_at(pool, axes[axis])->size <= MOST_INDEX_SIZE;
    }
    return is_modest;
}
