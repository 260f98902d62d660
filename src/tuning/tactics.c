/* Choosing tactics: from a cache, by measuring, or by taking the target's likeliest. */
#include "tuning/chains.h"
#include "tuning/tuner.h"
#include "tuning/whole_plan.h"
#include <math.h>

/* Problems are readied this many candidates at a time, so that progress shows and can be cancelled.
 */
enum { BATCH = 256 };

/* A choice that is under way. */
typedef struct {
    nb_candidates candidates;
    bool measures;
    uint64_t key;
    /* An earlier one with its key, whose tactics it takes: a cache has one entry for both. */
    const nb_choice *leader;
} draft;

typedef struct {
    nb_plan *plan;
    nb_device *device;
    const nb_tuning *tuning;
    nb_cache *rivals;
    draft *drafts; /* for each choice */
    nb_table leaders;
    nb_tuner *tuner;
} chooser;

/* The steps that pose one problem. */
typedef struct {
    nb_step_signature signature;
    size_t choice;
} group;

static bool has_signature(const void *item, const void *signature) {
    const nb_step_signature *a = &((const group *)item)->signature, *b = signature;
    return a->count == b->count && memcmp(a->items, b->items, a->count * sizeof *a->items) == 0;
}

static bool sign(const nb_step *step, nb_step_signature *signature, uint64_t *hash) {
    signature->count = 0;
    bool ok = nb_step_sign(step, signature);
    *hash = ok ? nb_hash_bytes(signature->items, signature->count * sizeof *signature->items) : 0;
    return ok;
}

static nb_status group_steps(nb_plan *plan) {
    nb_table index = {0};
    group *groups = NB_NEW(group, plan->steps.count + 1);
    plan->choice_of_step = NB_NEW(size_t, plan->steps.count);
    bool ok = groups && plan->choice_of_step && NB_RESERVE(&plan->choices, plan->steps.count);
    for (size_t i = 0; ok && i < plan->steps.count; i++) {
        group *next = &groups[plan->choices.count];
        uint64_t hash;
        ok = sign(&plan->steps.items[i], &next->signature, &hash);
        const group *own = ok ? nb_table_find(&index, hash, has_signature, &next->signature) : next;
        if (!own) {
            next->choice = plan->choices.count++;
            plan->choices.items[next->choice] = (nb_choice){.step = i, .hash = hash};
            ok = nb_table_insert(&index, hash, next);
        }
        plan->choice_of_step[i] = (own ? own : next)->choice;
    }
    for (size_t i = 0; groups && i <= plan->choices.count; i++)
        nb_free(groups[i].signature.items);
    nb_free(groups);
    nb_table_release(&index);
    return ok ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
}

static void clear(nb_candidates *candidates) {
    for (; candidates->count; candidates->count--)
        nb_tactic_destroy(candidates->items[candidates->count - 1].tactic);
}

static nb_problem problem_of(const chooser *c, size_t index, int level) {
    return (nb_problem){&c->plan->steps.items[c->plan->choices.items[index].step], &c->plan->opt,
                        c->tuning->workspace_limit, level, &c->plan->largest};
}

/* Makes a candidate of each spec that applies; with `until_complete`, only until one serves all
 * sizes. */
static nb_status make_candidates(chooser *c, size_t index, const nb_specs *specs,
                                 bool until_complete) {
    nb_problem problem = problem_of(c, index, 0);
    for (size_t i = 0; i < specs->count; i++) {
        nb_tactic *tactic;
        nb_status status =
            problem.step->kind == NB_STEP_ROUTINE && problem.step->node->primitive == NB_PLUGIN
                ? nb_plugin_make_tactic(c->device, &problem, &tactic)
                : c->device->backend->make_tactic(c->device, &problem, specs->items[i].text,
                                                  &tactic);
        if (status == NB_ERROR_UNSUPPORTED && !nb_spec_is(specs->items[i].text, NB_GENERATED))
            continue;
        NB_TRY(status);
        if (!NB_APPEND(&c->drafts[index].candidates, (nb_candidate){tactic, 0})) {
            nb_tactic_destroy(tactic);
            return NB_ERROR_OUT_OF_MEMORY;
        }
        if (until_complete && tactic->reach == NB_REACH_ALL &&
            tactic->workspace <= problem.workspace_limit)
            break;
    }
    return NB_OK;
}

/* If nothing is to be timed and it `is_thrifty`, it stops at the first that serves all sizes. */
static nb_status propose(chooser *c, size_t index, int level, bool is_thrifty) {
    nb_problem problem = problem_of(c, index, level);
    nb_specs specs = {0};
    nb_status status = NB_OK;
    if (problem.step->kind == NB_STEP_CHAIN && c->device->offline)
        problem.level = (int)nb_larger(c->tuning->level, 1); /* as when it was assumed to win */
    if (nb_step_has_choices(problem.step))
        status = c->device->backend->propose(c->device, &problem, &specs);
    c->drafts[index].measures =
        level > 0 && specs.count > 0 && nb_choice_may_run(c->plan, index, problem.opt) &&
        nb_step_suits_opt(c->plan, problem.step) && !nb_step_is_idle(problem.step, problem.opt);
    if (status == NB_OK && problem.step->kind != NB_STEP_CHAIN)
        status = nb_specs_add(&specs, NB_GENERATED);
    if (status == NB_OK)
        status = make_candidates(c, index, &specs, is_thrifty && !c->drafts[index].measures);
    nb_free(specs.items);
    return status;
}

static nb_status recall(chooser *c, size_t index) {
    nb_specs specs = {0};
    nb_status status =
        nb_recall_specs(c->tuning->known, c->plan, problem_of(c, index, 0).step, &specs);
    if (status == NB_OK)
        status = make_candidates(c, index, &specs, false);
    c->plan->unknown_problems += c->drafts[index].candidates.count == 0;
    nb_free(specs.items);
    return status;
}

static bool has_key(const void *item, const void *key) {
    return ((const draft *)item)->key == *(const uint64_t *)key;
}

static nb_status find_leader(chooser *c, size_t index) {
    draft *own = &c->drafts[index];
    own->key = nb_step_key(problem_of(c, index, 0).step, &c->plan->opt);
    const draft *first = nb_table_find(&c->leaders, own->key, has_key, &own->key);
    if (first)
        own->leader = &c->plan->choices.items[first - c->drafts];
    return first || nb_table_insert(&c->leaders, own->key, own) ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
}

static nb_status gather_candidates(chooser *c, size_t index) {
    draft *own = &c->drafts[index];
    bool can_time = c->device->backend->time && !c->device->offline;
    if (!nb_step_has_choices(problem_of(c, index, 0).step))
        return propose(c, index, 0, true);
    NB_TRY(recall(c, index));
    if (own->candidates.count || c->tuning->strict)
        return NB_OK;
    if (!can_time || c->tuning->level == 0)
        return propose(c, index, 0, true);
    NB_TRY(find_leader(c, index));
    return own->leader ? NB_OK : propose(c, index, c->tuning->level, true);
}

static nb_status ready(chooser *c, size_t first, size_t end) {
    NB_VECTOR(nb_tactic *) tactics = {0};
    bool ok = true;
    for (size_t index = first; index < end; index++)
        for (size_t i = 0; i < c->drafts[index].candidates.count; i++)
            ok = ok && NB_APPEND(&tactics, c->drafts[index].candidates.items[i].tactic);
    nb_status status = ok ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
    if (ok && !c->device->offline)
        status =
            c->device->backend->ready_tactics(c->device, tactics.items, tactics.count,
                                              c->tuning->ignore_code ? NULL : c->tuning->known);
    for (size_t i = 0; i < tactics.count; i++)
        if (tactics.items[i]->workspace > c->tuning->workspace_limit &&
            !nb_spec_is(tactics.items[i]->spec.text, NB_GENERATED))
            tactics.items[i]->usable = false;
    nb_free(tactics.items);
    return status;
}

/* The fastest candidate that reaches this far, or the first if none was timed. */
static nb_candidate *best_of(nb_candidates *candidates, nb_reach least, bool allows_vendors) {
    nb_candidate *best = NULL;
    for (size_t i = 0; i < candidates->count; i++) {
        nb_candidate *next = &candidates->items[i];
        if (next->tactic && next->tactic->usable && next->tactic->reach >= least &&
            (allows_vendors || !nb_spec_calls_vendor(next->tactic->spec.text)) &&
            isfinite(next->microseconds) && (!best || next->microseconds < best->microseconds))
            best = next;
    }
    return best;
}

/* Takes the best candidate, then the best of those that reach further, and so on. Returns whether
 * they serve all of the profile. With one shape, a second is there only in case a vendor's library
 * refuses its call. */
static bool take_best(chooser *c, size_t index) {
    nb_choice *choice = &c->plan->choices.items[index];
    for (nb_reach least = NB_REACH_OPT;;) {
        nb_candidate *best = best_of(&c->drafts[index].candidates, least, true);
        if (!best)
            return c->plan->is_static && choice->count;
        nb_tactic *tactic = choice->tactics[choice->count++] = best->tactic;
        best->tactic = NULL;
        if (choice->count == 1)
            choice->microseconds = best->microseconds;
        if (tactic->reach == NB_REACH_ALL)
            return true;
        least = c->plan->is_static ? NB_REACH_ALL : tactic->reach + 1;
    }
}

static nb_status measure(chooser *c, size_t index) {
    nb_candidates *candidates = &c->drafts[index].candidates;
    if (!c->tuner)
        NB_TRY(nb_tuner_create(c->device, &c->tuner));
    bool is_checked;
    NB_TRY(nb_tuner_measure(c->tuner, c->plan, candidates, &is_checked));
    if (!is_checked && nb_step_is_product(problem_of(c, index, 0).step)) {
        /* Its generated form is far slower than what an untuned engine takes on trust. */
        c->drafts[index].measures = false;
        clear(candidates);
    }
    const nb_candidate *best = best_of(candidates, NB_REACH_OPT, true),
                       *own = best_of(candidates, NB_REACH_ALL, false);
    if (!best || !own || own == best)
        return NB_OK;
    nb_rival rival = {own->tactic->spec, own->microseconds, own->microseconds - best->microseconds};
    return nb_cache_put_copy(c->rivals, nb_plan_key(c->plan, own->tactic->problem.step).text,
                             &rival, sizeof rival);
}

static nb_status follow_leader(chooser *c, size_t index) {
    const nb_choice *leader = c->drafts[index].leader;
    nb_specs specs = {0};
    nb_status status = NB_OK;
    for (int i = 0; status == NB_OK && i < leader->count; i++)
        status = nb_specs_add(&specs, "%s", leader->tactics[i]->spec.text);
    if (status == NB_OK)
        status = make_candidates(c, index, &specs, false);
    nb_free(specs.items);
    return status == NB_OK ? ready(c, index, index + 1) : status;
}

/* For when what the cache named, or what was likeliest, does not work here, or nothing could be
 * checked. */
static nb_status try_the_others(chooser *c, size_t index) {
    nb_label label = nb_step_label(problem_of(c, index, 0).step);
    if (c->tuning->strict)
        return NB_FAIL_WITH(NB_ERROR_UNSUPPORTED, NB_DETAIL_STRICT_REFUSAL,
                            "the saved tactics for %s do not work here, and loading is strict",
                            label.text);
    if (!c->drafts[index].measures) {
        nb_choice_clear(&c->plan->choices.items[index]);
        clear(&c->drafts[index].candidates);
        NB_TRY(propose(c, index, 0, false));
        NB_TRY(ready(c, index, index + 1));
        if (take_best(c, index))
            return NB_OK;
    }
    return NB_FAIL(NB_ERROR_DEVICE, "no tactic works for %s; the log says why", label.text);
}

static nb_status settle(chooser *c, size_t index) {
    if (c->drafts[index].leader)
        NB_TRY(follow_leader(c, index));
    if (c->drafts[index].measures)
        NB_TRY(measure(c, index));
    if (!take_best(c, index))
        NB_TRY(try_the_others(c, index));
    clear(&c->drafts[index].candidates);
    return NB_OK;
}

static nb_status choose_all(chooser *c) {
    size_t count = c->plan->choices.count;
    for (size_t first = 0, end = 0; first < count; first = end) {
        NB_TRY(nb_progress_report(&c->tuning->progress, "choosing tactics", first, count));
        for (size_t waiting = 0; end < count && waiting < BATCH; end++) {
            NB_TRY(gather_candidates(c, end));
            waiting += c->drafts[end].candidates.count;
        }
        NB_TRY(ready(c, first, end));
        for (size_t index = first; index < end; index++) {
            NB_TRY(settle(c, index));
            NB_TRY(nb_progress_report(&c->tuning->progress, "choosing tactics", index + 1, count));
        }
    }
    return nb_graph_status(c->plan->graph);
}

static nb_status choose_for_steps(nb_plan *plan, nb_device *device, const nb_tuning *tuning,
                                  nb_cache *rivals) {
    NB_TRY(group_steps(plan));
    chooser c = {plan, device, tuning, rivals, .drafts = NB_NEW(draft, plan->choices.count)};
    nb_status status = c.drafts ? choose_all(&c) : NB_ERROR_OUT_OF_MEMORY;
    nb_tuner_destroy(c.tuner);
    for (size_t i = 0; c.drafts && i < plan->choices.count; i++) {
        clear(&c.drafts[i].candidates);
        nb_free(c.drafts[i].candidates.items);
    }
    nb_table_release(&c.leaders);
    nb_free(c.drafts);
    return status;
}

/* Tactics point at their steps, which fusing moves. So the choices pass through a cache, and are
 * then made as a later build or load would make them. Only their times are carried over. */
static nb_status choose_again(nb_plan *plan, nb_device *device, const nb_tuning *tuning,
                              nb_chains *chains, nb_cache *chosen) {
    NB_TRY(nb_plan_save_tactics(plan, chosen));
    for (size_t number = 0; number < chains->count; number++) {
        const nb_chain *chain = &chains->items[number];
        NB_TRY(nb_save_spec(chosen, nb_plan_key(plan, &chain->step).text, chain->spec.text));
        nb_choice timed = {.microseconds = chain->microseconds};
        nb_step_signature signature = {0};
        bool ok = sign(&chain->step, &signature, &timed.hash);
        nb_free(signature.items);
        if (!ok || !NB_APPEND(&plan->choices, timed))
            return NB_ERROR_OUT_OF_MEMORY;
    }
    nb_choice *before = plan->choices.items, *end = before + plan->choices.count;
    for (nb_choice *choice = before; choice < end; choice++)
        nb_choice_clear(choice);
    memset(&plan->choices, 0, sizeof plan->choices);
    nb_free(plan->choice_of_step);
    plan->choice_of_step = NULL;

    nb_tuning again = {.workspace_limit = tuning->workspace_limit, .known = chosen};
    nb_status status = nb_chains_apply(plan, chains);
    if (status == NB_OK)
        status = choose_for_steps(plan, device, &again, NULL);
    for (const nb_choice *choice = before; choice < end; choice++)
        for (size_t i = 0; choice->microseconds > 0 && i < plan->choices.count; i++)
            if (plan->choices.items[i].hash == choice->hash)
                plan->choices.items[i].microseconds = choice->microseconds;
    nb_free(before);
    return status;
}

static nb_status choose_with_chains(nb_plan *plan, nb_device *device, const nb_tuning *tuning,
                                    nb_chains *chains, nb_cache *chosen, nb_cache *rivals) {
    NB_TRY(nb_chains_find(plan, device, tuning, chains));
    bool all_decided = true, takes_any = false;
    for (size_t i = 0; i < chains->count; i++)
        all_decided &= chains->items[i].spec.text[0] != '\0';
    if (all_decided) {
        NB_TRY(nb_chains_apply(plan, chains));
        return choose_for_steps(plan, device, tuning, rivals);
    }
    NB_TRY(choose_for_steps(plan, device, tuning, rivals));
    NB_TRY(nb_chains_time(plan, device, tuning, chains));
    for (size_t i = 0; i < chains->count; i++)
        takes_any |= nb_chain_is_taken(&chains->items[i]);
    return takes_any ? choose_again(plan, device, tuning, chains, chosen)
                     : nb_chains_apply(plan, chains);
}

static size_t most_workspace(const nb_plan *plan) {
    size_t most = 0;
    for (size_t i = 0; i < plan->choices.count; i++)
        for (int k = 0; k < plan->choices.items[i].count; k++)
            if (plan->choices.items[i].tactics[k]->workspace > most)
                most = plan->choices.items[i].tactics[k]->workspace;
    return most;
}

nb_status nb_plan_choose_tactics(nb_plan *plan, nb_device *device, const nb_tuning *tuning) {
    nb_chains chains = {0};
    nb_cache chosen = {0}, rivals = {0};
    nb_status status = choose_with_chains(plan, device, tuning, &chains, &chosen, &rivals);
    if (status == NB_OK)
        status = nb_time_whole_plan(plan, device, &rivals, &tuning->progress);
    if (status == NB_OK)
        status = nb_plan_pack_weights(plan, device);
    plan->workspace_size = most_workspace(plan);
    nb_cache_release(&rivals);
    nb_cache_release(&chosen);
    nb_chains_release(&chains);
    return status;
}

nb_status nb_progress_report(const nb_progress *progress, const char *phase, size_t done,
                             size_t total) {
    if (!progress->callback ||
        progress->callback(progress->user, phase, (int64_t)done, (int64_t)total))
        return NB_OK;
    return NB_FAIL(NB_ERROR_CANCELLED, "the progress callback cancelled the build while %s", phase);
}
