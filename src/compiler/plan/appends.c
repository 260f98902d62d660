/* Makes one step of two that write the same part of different states, as those do that append a
 * decoder's keys and its values. Each is so small that its launch is all that it costs. */
#include "compiler/plan/joining.h"

static bool only_inserts(const nb_step *step) {
    bool ok = step->operands && step->kind == NB_STEP_REGION &&
              step->region.axis_count == step->region.outer_count &&
              nb_region_can_be_spliced(&step->region);
    for (int slot = 0; ok && slot < step->operand_count; slot++)
        ok = !nb_step_writes(step, slot) || step->operands[slot].value->primitive == NB_INSERT;
    return ok;
}

static bool fit_together(const nb_step *first, const nb_step *second) {
    if (!only_inserts(first))
        return false;
    const nb_region *a = &first->region, *b = &second->region;
    const nb_operand *own = &first->operands[a->stores[0].slot];
    const nb_operand *other = &second->operands[b->stores[0].slot];
    return own->start == other->start && own->view.offset == other->view.offset &&
           nb_shape_identical(&own->view.shape, &other->view.shape) &&
           memcmp(own->view.strides, other->view.strides, sizeof own->view.strides) == 0 &&
           first->operand_count + second->operand_count <= NB_MAX_SLOTS &&
           a->store_count + b->store_count <= NB_MAX_STORES &&
           a->instructions.count + b->instructions.count <= NB_MOST_JOINED_INSTRUCTIONS;
}

/* Finds the guest's axes in the host's terms, through the places that they write. */
static bool match_axes(const nb_region *host, const nb_region *guest, nb_expr *axes) {
    nb_view written, ignored;
    memset(axes, 0, NB_MAX_AXES * sizeof *axes);
    bool ok = nb_index_as_view(guest, guest->stores[0].index, &written) &&
              nb_find_point(host->pool, &written, host->stores[0].index, axes);
    for (int axis = 0; ok && axis < guest->axis_count; axis++)
        ok = nb_index_as_view(host, axes[axis], &ignored);
    return ok;
}

static nb_status join(nb_graph *graph, const nb_step *host, const nb_step *guest,
                      const nb_expr *axes, nb_step *both) {
    int numbers[2][NB_MAX_SLOTS] = {{0}};
    NB_TRY(nb_join_operands(graph, host, guest, -1, both, numbers));
    const nb_region *a = &host->region, *b = &guest->region;
    nb_region *region = &both->region;
    *region = (nb_region){a->pool, a->outer_count, .axis_count = a->axis_count};
    memcpy(region->extents, a->extents, sizeof region->extents);
    nb_splice own = nb_splice_begin(a, NULL, numbers[0]);
    nb_splice other = nb_splice_begin(b, axes, numbers[1]);
    for (int i = 0; i < a->store_count; i++)
        nb_splice_store(&own, region, i);
    for (int i = 0; i < b->store_count; i++)
        nb_splice_store(&other, region, i);
    return nb_region_find_axes(region);
}

static nb_status try_step(nb_plan *plan, nb_step *second, size_t earliest) {
    for (size_t i = (size_t)(second - plan->steps.items); i-- > earliest;) {
        nb_step *first = &plan->steps.items[i], *place, both = {0};
        nb_expr axes[NB_MAX_AXES];
        if (second - first > NB_MOST_JOINED_DISTANCE)
            break;
        if (!fit_together(first, second) || !(place = nb_meeting_place(first, second)))
            continue;
        bool first_hosts = match_axes(&first->region, &second->region, axes);
        if (!first_hosts && !match_axes(&second->region, &first->region, axes))
            continue;
        nb_status status = join(plan->graph, first_hosts ? first : second,
                                first_hosts ? second : first, axes, &both);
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

nb_status nb_join_appends(nb_plan *plan) {
    if (plan->states.count == 0)
        return NB_OK;
    size_t *earliest = nb_earliest_partners(plan);
    nb_status status = earliest ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; status == NB_OK && i < plan->steps.count; i++)
        if (only_inserts(&plan->steps.items[i]))
            status = try_step(plan, &plan->steps.items[i], earliest[i]);
    nb_free(earliest);
    return status == NB_OK ? nb_plan_compact(plan) : status;
}
