/* Makes one step of two that reduce the same rows, so that those are fetched once. The second may
 * read the first's results for its own row, as a variance does its mean. */
#include "compiler/plan/joining.h"

static bool only_reduces(const nb_step *step) {
    const nb_region *region = &step->region;
    return step->operands && step->kind == NB_STEP_REGION &&
           region->axis_count > region->outer_count && !nb_region_stores_inner(region) &&
           nb_region_can_be_spliced(region);
}

static bool fit_together(const nb_step *first, const nb_step *second) {
    const nb_region *a = &first->region, *b = &second->region;
    return only_reduces(first) && a->outer_count == b->outer_count &&
           a->axis_count == b->axis_count &&
           memcmp(a->extents, b->extents, (size_t)a->axis_count * sizeof *a->extents) == 0 &&
           first->operand_count + second->operand_count <= NB_MAX_SLOTS &&
           a->store_count + b->store_count <= NB_MAX_STORES &&
           a->instructions.count + b->instructions.count <= NB_MOST_JOINED_INSTRUCTIONS;
}

static bool share_a_row(const nb_step *first, const nb_step *second) {
    const nb_region *a = &first->region, *b = &second->region;
    for (size_t i = 0; i < a->instructions.count; i++)
        for (size_t k = 0; k < b->instructions.count; k++) {
            const nb_instruction *x = &a->instructions.items[i], *y = &b->instructions.items[k];
            if (x->kind == NB_LOAD && y->kind == NB_LOAD && x->index == y->index &&
                x->axes & nb_region_inner_axes(a) && !first->operands[x->slot].constant &&
                first->operands[x->slot].value == second->operands[y->slot].value)
                return true;
        }
    return false;
}

/* The first's store of the very element that one of the second's instructions loads, or NULL. */
static const nb_store *store_for(const nb_step *first, const nb_step *second,
                                 const nb_instruction *load) {
    const nb_region *region = &first->region;
    int slot = nb_slot_written(first, second->operands[load->slot].value);
    for (const nb_store *store = region->stores; store < region->stores + region->store_count;
         store++)
        if (store->slot == slot && store->index == load->index && load->guard == NB_ONE)
            return store;
    return NULL;
}

static bool keeps_to_its_row(const nb_step *first, const nb_step *second) {
    for (size_t i = 0; i < second->region.instructions.count; i++) {
        const nb_instruction *at = &second->region.instructions.items[i];
        for (int slot = 0; at->kind == NB_LOAD && slot < first->operand_count; slot++)
            if (nb_step_writes(first, slot) &&
                first->operands[slot].buffer == second->operands[at->slot].buffer &&
                !store_for(first, second, at))
                return false;
    }
    return true;
}

static nb_status join(nb_graph *graph, const nb_step *first, const nb_step *second, nb_step *both) {
    int numbers[2][NB_MAX_SLOTS] = {{0}};
    NB_TRY(nb_join_operands(graph, first, second, -1, both, numbers));
    const nb_region *a = &first->region, *b = &second->region;
    nb_region *region = &both->region;
    *region = (nb_region){a->pool, a->outer_count, .axis_count = a->axis_count};
    memcpy(region->extents, a->extents, sizeof region->extents);
    nb_splice earlier = nb_splice_begin(a, NULL, numbers[0]);
    nb_splice later = nb_splice_begin(b, NULL, numbers[1]);
    for (int i = 0; i < a->store_count; i++)
        nb_splice_store(&earlier, region, i);
    for (size_t i = 0; i < b->instructions.count; i++) {
        const nb_instruction *at = &b->instructions.items[i];
        const nb_store *store = at->kind == NB_LOAD ? store_for(first, second, at) : NULL;
        if (store)
            later.values[i] =
                nb_region_apply(region, NB_CAST, store->type,
                                nb_splice_value(&earlier, region, store->value), 0, 0);
    }
    for (int i = 0; i < b->store_count; i++)
        nb_splice_store(&later, region, i);
    return nb_region_find_axes(region);
}

static nb_status try_step(nb_plan *plan, nb_step *second, size_t earliest) {
    for (size_t i = (size_t)(second - plan->steps.items); i-- > earliest;) {
        nb_step *first = &plan->steps.items[i], *place, both = {0};
        if (second - first > NB_MOST_JOINED_DISTANCE)
            break;
        if (!fit_together(first, second) || !share_a_row(first, second) ||
            !keeps_to_its_row(first, second) || !(place = nb_meeting_place(first, second)))
            continue;
        nb_status status = join(plan->graph, first, second, &both);
        if (status != NB_OK) {
            nb_step_release(&both);
            return status;
        }
        nb_step_release(first);
        nb_step_release(second);
        *place = both;
        break;
    }
    return NB_OK;
}

nb_status nb_join_siblings(nb_plan *plan) {
    size_t *earliest = nb_earliest_partners(plan);
    nb_status status = earliest ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; status == NB_OK && i < plan->steps.count; i++)
        if (only_reduces(&plan->steps.items[i]))
            status = try_step(plan, &plan->steps.items[i], earliest[i]);
    nb_free(earliest);
    return status == NB_OK ? nb_plan_compact(plan) : status;
}
