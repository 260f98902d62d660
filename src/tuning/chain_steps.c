/* The chains that a plan's steps form, and putting those that are taken into the plan. */
#include "compiler/passes.h"
#include "tuning/chains.h"

/* ---- Visiting ---- */

typedef struct {
    const nb_plan *plan;
    size_t *last_uses; /* the last step that has each buffer */
    bool *is_border;   /* for each step, and the end: a body starts or ends there */
    size_t sure_end;   /* of the latest chain that is sure to pay */
    nb_chain_visitor visit;
    void *state;
} survey;

static nb_status create_chain(const survey *s, nb_chain *chain, int count) {
    const nb_step *steps = &s->plan->steps.items[chain->first];
    uint64_t kept[NB_MAX_PARTS] = {0};
    for (int i = 0; i < count; i++)
        for (int slot = 0; slot < steps[i].operand_count; slot++) {
            const nb_operand *own = &steps[i].operands[slot];
            bool is_kept = s->last_uses[own->buffer] >= chain->first + (size_t)count ||
                           own->value->place.whole || own->source ||
                           nb_node_is_loop_state(own->value) ||
                           s->plan->buffers.items[own->buffer].kind != NB_BUFFER_ARENA;
            kept[i] |= (uint64_t)is_kept << slot;
        }
    return nb_chain_create(steps, count, kept, &chain->step);
}

static nb_status show(const survey *s, nb_chain *chain) {
    chain->key = nb_step_key(&chain->step, &s->plan->opt);
    return s->visit(s->state, chain);
}

/* One that pays only at some sizes is shown twice: for all sizes, and as a conditional chain. */
static nb_status show_forms(survey *s, nb_chain *chain, size_t first, int count) {
    const nb_plan *plan = s->plan;
    const nb_abilities *abilities = nb_abilities_of(plan);
    NB_TRY(create_chain(s, chain, count));
    nb_expr pays = abilities->chain_pays && first >= s->sure_end
                       ? abilities->chain_pays(plan->device, &chain->step, &plan->opt)
                       : NB_ZERO;
    s->sure_end = pays == NB_ZERO ? s->sure_end : first + (size_t)count;
    chain->is_sure = pays == NB_ONE;
    if (count > 1)
        NB_TRY(show(s, chain));
    if (pays == NB_ZERO || pays == NB_ONE)
        return NB_OK;
    nb_step_release(&chain->step);
    *chain = (nb_chain){.first = first, .is_sure = true};
    NB_TRY(create_chain(s, chain, count));
    chain->step.idle_if = nb_expr_not(chain->step.pool, pays);
    return show(s, chain);
}

static nb_status visit_chain(survey *s, size_t first, int count) {
    const nb_step *steps = &s->plan->steps.items[first];
    if (first + (size_t)count > s->plan->steps.count || !nb_steps_form_chain(steps, count))
        return NB_OK;
    for (int i = 1; i < count; i++)
        for (int k = 0; k < i; k++)
            if (s->is_border[first + (size_t)i] || nb_steps_contend_for_state(&steps[k], &steps[i]))
                return NB_OK;
    nb_chain chain = {.first = first};
    nb_status status = show_forms(s, &chain, first, count);
    nb_step_release(&chain.step);
    return status;
}

static nb_status visit_all(survey *s) {
    const nb_plan *plan = s->plan;
    for (size_t i = 0; i < plan->steps.count; i++)
        for (int slot = 0; slot < plan->steps.items[i].operand_count; slot++)
            s->last_uses[plan->steps.items[i].operands[slot].buffer] = i;
    for (size_t i = 0; i < plan->spans.count; i++)
        s->is_border[plan->spans.items[i].first] = s->is_border[plan->spans.items[i].end] = true;
    for (size_t first = 0; first < plan->steps.count; first++)
        for (int count = NB_MAX_PARTS; count > 0; count--)
            NB_TRY(visit_chain(s, first, count));
    return NB_OK;
}

nb_status nb_chains_visit(const nb_plan *plan, nb_chain_visitor visit, void *state) {
    survey s = {plan, NB_NEW(size_t, plan->buffers.count), NB_NEW(bool, plan->steps.count + 1),
                .visit = visit, .state = state};
    nb_status status = s.last_uses && s.is_border ? visit_all(&s) : NB_ERROR_OUT_OF_MEMORY;
    nb_free(s.last_uses);
    nb_free(s.is_border);
    return status;
}

/* ---- Applying ---- */

static void replace_steps(nb_plan *plan, nb_chain *chain) {
    for (size_t i = chain->first; i < nb_chain_end(chain); i++) {
        chain->step.origin =
            nb_origin_union(plan->graph, chain->step.origin, plan->steps.items[i].origin);
        if (nb_chain_is_conditional(&chain->step))
            plan->steps.items[i].idle_if = nb_expr_not(chain->step.pool, chain->step.idle_if);
        else
            nb_step_release(&plan->steps.items[i]);
    }
    if (nb_chain_is_conditional(&chain->step))
        return;
    plan->steps.items[chain->first] = chain->step;
    chain->step = (nb_step){0};
}

static bool is_inserted(const nb_chain *chain) {
    return nb_chain_is_taken(chain) && nb_chain_is_conditional(&chain->step);
}

static nb_status insert_conditional(nb_plan *plan, nb_chains *chains) {
    size_t count = plan->steps.count;
    size_t *before = NB_NEW(size_t, count + 1); /* each step: those that go ahead of earlier ones */
    for (size_t i = 0; before && i < chains->count; i++)
        before[chains->items[i].first + 1] += is_inserted(&chains->items[i]);
    for (size_t i = 0; before && i < count; i++)
        before[i + 1] += before[i];
    if (!before || !NB_RESERVE(&plan->steps, count + before[count])) {
        nb_free(before);
        return NB_ERROR_OUT_OF_MEMORY;
    }
    for (size_t i = count; i-- > 0 && before[i + 1];)
        plan->steps.items[i + before[i + 1]] = plan->steps.items[i];
    for (nb_chain *chain = chains->items; chain < chains->items + chains->count; chain++)
        if (is_inserted(chain)) {
            plan->steps.items[chain->first + before[chain->first]] = chain->step;
            chain->step = (nb_step){0};
        }
    for (size_t i = 0; i < plan->spans.count; i++) {
        plan->spans.items[i].first += before[plan->spans.items[i].first];
        plan->spans.items[i].end += before[plan->spans.items[i].end];
    }
    plan->steps.count += before[count];
    nb_free(before);
    return NB_OK;
}

nb_status nb_chains_apply(nb_plan *plan, nb_chains *chains) {
    bool takes_any = false;
    for (size_t number = 0; number < chains->count; number++) {
        const nb_chain *chain = &chains->items[number];
        takes_any |= nb_chain_is_taken(chain);
        if (!nb_chain_is_taken(chain) &&
            !NB_APPEND(&plan->separate, nb_plan_key(plan, &chain->step)))
            return NB_ERROR_OUT_OF_MEMORY;
    }
    if (!takes_any)
        return NB_OK;
    for (size_t number = 0; number < chains->count; number++)
        if (nb_chain_is_taken(&chains->items[number]))
            replace_steps(plan, &chains->items[number]);
    NB_TRY(insert_conditional(plan, chains));
    NB_TRY(nb_plan_compact(plan));
    NB_TRY(nb_plan_memory(plan));
    return nb_plan_verify(plan);
}
