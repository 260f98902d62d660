/* A plan's life. */
#include "compiler/plan/plan.h"

void nb_choice_clear(nb_choice *choice) {
    for (; choice->count; choice->count--)
        nb_tactic_destroy(choice->tactics[choice->count - 1]);
}

void nb_plan_destroy(nb_plan *plan) {
    if (!plan)
        return;
    for (size_t i = 0; i < plan->choices.count; i++)
        nb_choice_clear(&plan->choices.items[i]);
    for (size_t i = 0; i < plan->steps.count; i++)
        nb_step_release(&plan->steps.items[i]);
    for (size_t i = 0; plan->packed && i < plan->steps.count; i++)
        nb_device_release((nb_device *)plan->device, plan->packed[i]);
    nb_free((void *)plan->packed);
    nb_free(plan->updates);
    nb_free((void *)plan->unbounded.items);
    nb_free(plan->choices.items);
    nb_free(plan->choice_of_step);
    nb_free(plan->separate.items);
    nb_free(plan->steps.items);
    nb_free(plan->buffers.items);
    nb_free(plan->spans.items);
    nb_sizes_release(&plan->opt);
    nb_sizes_release(&plan->largest);
    nb_graph_destroy(plan->graph);
    nb_free(plan);
}

void *nb_plan_packed(const nb_plan *plan, size_t step, const nb_tactic *tactic) {
    if (!tactic || !tactic->packed)
        return NULL;
    char *address = plan->packed[step];
    for (nb_tactic *const *other = plan->choices.items[plan->choice_of_step[step]].tactics;
         *other != tactic; other++)
        address += nb_round_up((*other)->packed, NB_MEMORY_ALIGNMENT);
    return address;
}

bool nb_plan_runs_at_opt(const nb_plan *plan) {
    const nb_graph *graph = plan->graph;
    for (size_t i = 0; graph->measures.count && i < graph->guards.count; i++) {
        const nb_guard *guard = &graph->guards.items[i];
        if (!guard->scope && nb_expr_at(&graph->pool, guard->condition)->stage &&
            !nb_evaluate(&plan->opt, guard->condition))
            return false;
    }
    return true;
}

bool nb_step_suits_opt(const nb_plan *plan, const nb_step *step) {
    for (int slot = 0; slot < step->operand_count; slot++)
        if (nb_expr_at(step->pool, step->operands[slot].elements)->stage)
            return nb_plan_runs_at_opt(plan);
    return true;
}

/* ---- Removing steps ---- */

static nb_status drop_steps(nb_plan *plan) {
    size_t *before = NB_NEW(size_t, plan->steps.count + 1), kept = 0; /* each, those that stay */
    if (!before)
        return NB_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < plan->steps.count; i++) {
        if (plan->steps.items[i].operands)
            plan->steps.items[kept++] = plan->steps.items[i];
        before[i + 1] = kept;
    }
    plan->steps.count = kept;
    for (size_t i = 0; i < plan->spans.count; i++) {
        plan->spans.items[i].first = before[plan->spans.items[i].first];
        plan->spans.items[i].end = before[plan->spans.items[i].end];
    }
    nb_free(before);
    return NB_OK;
}

static void visit_operands(nb_plan *plan, void (*visit)(nb_operand *, int *), int *numbers) {
    for (size_t i = 0; i < plan->steps.count; i++)
        for (int slot = 0; slot < plan->steps.items[i].operand_count; slot++)
            if (plan->steps.items[i].operands[slot].buffer != NB_NO_BUFFER)
                visit(&plan->steps.items[i].operands[slot], numbers);
    for (size_t i = 0; i < plan->spans.count; i++)
        if (nb_span_waits(&plan->spans.items[i]))
            visit(&plan->spans.items[i].condition, numbers);
}

static void mark_buffer(nb_operand *operand, int *numbers) {
    numbers[operand->buffer] = 1;
}

static void renumber_buffer(nb_operand *operand,
                            int *numbers) { // NOLINT(readability-non-const-parameter)
    operand->buffer = numbers[operand->buffer] - 1;
}

nb_status nb_plan_compact(nb_plan *plan) {
    NB_TRY(drop_steps(plan));
    int *numbers = NB_NEW(int, plan->buffers.count), count = 0; /* 1 + the new one, or 0 */
    if (!numbers)
        return NB_ERROR_OUT_OF_MEMORY;
    visit_operands(plan, mark_buffer, numbers);
    for (size_t i = 0; i < plan->buffers.count; i++)
        if (numbers[i]) {
            plan->buffers.items[count] = plan->buffers.items[i];
            numbers[i] = ++count;
        }
    plan->buffers.count = (size_t)count;
    visit_operands(plan, renumber_buffer, numbers);
    nb_free(numbers);
    return NB_OK;
}
