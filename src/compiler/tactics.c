/* Choosing tactics: from a cache, by measuring, or by taking the target's likeliest. */
#include "base/printable.h"
#include "compiler/chains.h"
#include "compiler/tuner.h"
#include <inttypes.h>
#include <math.h>

/* Problems are readied this many candidates at a time, so that progress shows and can be cancelled.
 */
enum { BATCH = 256 };

typedef struct {
    nb_plan *plan;
    nb_device *device;
    const nb_tuning *tuning;
    nb_candidates *candidates; /* for each choice */
    bool *measures;            /* likewise */
    nb_tuner *tuner;
} chooser;

static bool same_problem(const void *choice, const void *hash) {
    return ((const nb_choice *)choice)->hash == *(const uint64_t *)hash;
}

/* On the host, a tactic keeps inside the slots of the step that it was made for. */
static uint64_t hash_of(const nb_step *step, const nb_device *device) {
    uint64_t hash = nb_step_hash(step);
    for (int slot = 0; device->backend->uses_host_memory && slot < step->slot_count; slot++)
        hash = nb_hash_mix(hash, (uint64_t)step->slots[slot].elements);
    return hash;
}

static nb_status group_steps(nb_plan *plan, const nb_device *device) {
    nb_table index = {0};
    plan->choice_of_step = NB_NEW(size_t, plan->steps.count);
    bool ok = plan->choice_of_step && NB_RESERVE(&plan->choices, plan->steps.count);
    for (size_t i = 0; ok && i < plan->steps.count; i++) {
        uint64_t hash = hash_of(&plan->steps.items[i], device);
        nb_choice *choice = nb_table_find(&index, hash, same_problem, &hash);
        if (!choice) {
            choice = &plan->choices.items[plan->choices.count++];
            *choice = (nb_choice){.step = i, .hash = hash};
            ok = nb_table_insert(&index, hash, choice);
        }
        plan->choice_of_step[i] = (size_t)(choice - plan->choices.items);
    }
    nb_table_release(&index);
    return ok ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
}

nb_label nb_plan_key(const nb_plan *plan, const nb_step *step) {
    uint64_t hash = nb_hash_mix(nb_step_hash_at(step, &plan->opt), plan->is_static);
    nb_label spelled = {""}, key; /* a key has to survive in JSON, and the label names axes */
    nb_label_append(&spelled, "tactics %016" PRIx64 " %s", hash, nb_step_label(step).text);
    nb_spell(key.text, sizeof key.text, spelled.text, NB_SPELL_MESSAGE);
    return key;
}

static nb_label key_of(const nb_plan *plan, const nb_choice *choice) {
    return nb_plan_key(plan, &plan->steps.items[choice->step]);
}

static void clear(nb_candidates *candidates) {
    for (; candidates->count; candidates->count--)
        nb_tactic_destroy(candidates->items[candidates->count - 1].tactic);
}

static nb_problem problem_of(const chooser *c, size_t index, int level) {
    return (nb_problem){&c->plan->steps.items[c->plan->choices.items[index].step], &c->plan->opt,
                        c->tuning->workspace_limit, level};
}

/* Makes a candidate of each spec that applies; with `until_complete`, only until one serves all
 * sizes. */
static nb_status make_candidates(chooser *c, size_t index, const nb_specs *specs,
                                 bool until_complete) {
    nb_problem problem = problem_of(c, index, 0);
    for (size_t i = 0; i < specs->count; i++) {
        nb_tactic *tactic;
        nb_status status = problem.step->node && problem.step->node->primitive == NB_PLUGIN
                               ? nb_plugin_make_tactic(c->device, &problem, &tactic)
                               : c->device->backend->make_tactic(c->device, &problem,
                                                                 specs->items[i].text, &tactic);
        if (status == NB_ERROR_UNSUPPORTED && !nb_spec_is(specs->items[i].text, NB_GENERATED))
            continue;
        NB_TRY(status);
        if (!NB_APPEND(&c->candidates[index], (nb_candidate){tactic, 0})) {
            nb_tactic_destroy(tactic);
            return NB_ERROR_OUT_OF_MEMORY;
        }
        if (until_complete && tactic->reach == NB_REACH_ALL &&
            tactic->workspace <= problem.workspace_limit)
            break;
    }
    return NB_OK;
}

static nb_status propose(chooser *c, size_t index, int level) {
    nb_problem problem = problem_of(c, index, level);
    nb_specs specs = {0};
    nb_status status = NB_OK;
    if (problem.step->kind != NB_STEP_REGION && problem.step->kind != NB_STEP_ROUTINE)
        status = c->device->backend->propose(c->device, &problem, &specs);
    c->measures[index] = level > 0 && specs.count > 0 &&
                         nb_choice_may_run(c->plan, index, problem.opt) &&
                         nb_evaluate(problem.opt, problem.step->slots[0].elements) > 0;
    if (status == NB_OK)
        status = nb_specs_add(&specs, NB_GENERATED);
    if (status == NB_OK)
        status = make_candidates(c, index, &specs, !c->measures[index]);
    nb_free(specs.items);
    return status;
}

const nb_blob *nb_find_alike(const nb_cache *known, const char *key) {
    size_t prefix = strlen("tactics "), description = prefix + 2 * sizeof(uint64_t);
    for (size_t i = 0; known && i < known->entries.count; i++) {
        const char *other = known->entries.items[i]->key;
        if (strncmp(other, key, prefix) == 0 && strlen(other) > description &&
            strcmp(other + description, key + description) == 0)
            return known->entries.items[i]->value;
    }
    return NULL;
}

static nb_status recall(chooser *c, size_t index) {
    nb_label key = key_of(c->plan, &c->plan->choices.items[index]);
    nb_step_kind kind = problem_of(c, index, 0).step->kind;
    bool is_library = kind != NB_STEP_REGION && kind != NB_STEP_ROUTINE;
    const nb_blob *lines = nb_cache_find(c->tuning->known, key.text);
    if (!lines && is_library && c->tuning->borrows)
        lines = nb_find_alike(c->tuning->known, key.text);
    c->plan->unknown_problems += !lines && is_library;
    nb_specs specs = {0};
    nb_status status = NB_OK;
    for (size_t at = 0; status == NB_OK && lines && at < lines->size;) {
        const char *line = (const char *)lines->data + at,
                   *end = memchr(line, '\n', lines->size - at);
        size_t length = end ? (size_t)(end - line) : lines->size - at;
        status =
            nb_specs_add(&specs, "%.*s", (int)nb_smaller((int64_t)length, sizeof(nb_label)), line);
        at += length + 1;
    }
    if (status == NB_OK)
        status = make_candidates(c, index, &specs, true);
    nb_free(specs.items);
    return status;
}

static nb_status ready(chooser *c, size_t first, size_t end) {
    NB_VECTOR(nb_tactic *) tactics = {0};
    bool ok = true;
    for (size_t index = first; index < end; index++)
        for (size_t i = 0; i < c->candidates[index].count; i++)
            ok = ok && NB_APPEND(&tactics, c->candidates[index].items[i].tactic);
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

/* Takes the fastest (or first) candidate, then the fastest of those that reach further, and so on.
 * Returns whether they serve all of the profile. */
static bool take_best(chooser *c, size_t index) {
    nb_choice *choice = &c->plan->choices.items[index];
    nb_candidates *candidates = &c->candidates[index];
    for (nb_reach least = NB_REACH_OPT;;) {
        nb_candidate *best = NULL;
        for (size_t i = 0; i < candidates->count; i++) {
            nb_candidate *next = &candidates->items[i];
            if (next->tactic && next->tactic->usable && next->tactic->reach >= least &&
                isfinite(next->microseconds) && (!best || next->microseconds < best->microseconds))
                best = next;
        }
        if (!best)
            return false;
        nb_tactic *tactic = choice->tactics[choice->count++] = best->tactic;
        best->tactic = NULL;
        if (choice->count == 1)
            choice->microseconds = best->microseconds;
        if (tactic->reach == NB_REACH_ALL || c->plan->is_static)
            return true;
        least = tactic->reach + 1;
    }
}

static nb_status settle(chooser *c, size_t index) {
    nb_choice *choice = &c->plan->choices.items[index];
    if (c->measures[index]) {
        if (!c->tuner)
            NB_TRY(nb_tuner_create(c->device, &c->tuner));
        NB_TRY(nb_tuner_measure(c->tuner, c->plan, &c->candidates[index]));
    }
    if (!take_best(c, index)) { /* what the cache named does not work here */
        nb_label label = nb_step_label(&c->plan->steps.items[choice->step]);
        if (c->tuning->strict)
            return NB_FAIL(NB_ERROR_UNSUPPORTED,
                           "the saved tactics for %s do not work here, and loading is strict",
                           label.text);
        for (; choice->count; choice->count--)
            nb_tactic_destroy(choice->tactics[choice->count - 1]);
        clear(&c->candidates[index]);
        NB_TRY(propose(c, index, 0));
        NB_TRY(ready(c, index, index + 1));
        if (!take_best(c, index))
            return NB_FAIL(NB_ERROR_INTERNAL, "no tactic works for %s", label.text);
    }
    clear(&c->candidates[index]);
    for (int i = 0; i < choice->count; i++)
        if (choice->tactics[i]->workspace > c->plan->workspace_size)
            c->plan->workspace_size = choice->tactics[i]->workspace;
    return NB_OK;
}

static nb_status choose_all(chooser *c) {
    size_t count = c->plan->choices.count;
    bool can_time = c->device->backend->time && !c->device->offline;
    for (size_t first = 0, end = 0; first < count; first = end) {
        NB_TRY(nb_progress_report(&c->tuning->progress, "choosing tactics", first, count));
        for (size_t waiting = 0; end < count && waiting < BATCH; end++) {
            NB_TRY(recall(c, end));
            if (c->candidates[end].count == 0 && !c->tuning->strict)
                NB_TRY(propose(c, end, can_time ? c->tuning->level : 0));
            waiting += c->candidates[end].count;
        }
        NB_TRY(ready(c, first, end));
        for (size_t index = first; index < end; index++) {
            NB_TRY(settle(c, index));
            NB_TRY(nb_progress_report(&c->tuning->progress, "choosing tactics", index + 1, count));
        }
    }
    return nb_graph_status(c->plan->graph);
}

static nb_status choose_for_steps(nb_plan *plan, nb_device *device, const nb_tuning *tuning) {
    NB_TRY(group_steps(plan, device));
    size_t count = plan->choices.count;
    chooser c = {plan, device, tuning, NB_NEW(nb_candidates, count), NB_NEW(bool, count), NULL};
    nb_status status = c.candidates && c.measures ? choose_all(&c) : NB_ERROR_OUT_OF_MEMORY;
    nb_tuner_destroy(c.tuner);
    for (size_t i = 0; c.candidates && i < count; i++) {
        clear(&c.candidates[i]);
        nb_free(c.candidates[i].items);
    }
    nb_free(c.candidates);
    nb_free(c.measures);
    return status;
}

static nb_status save_spec(nb_cache *cache, const char *key, const char *spec) {
    nb_label line = {""};
    nb_label_append(&line, "%s\n", spec);
    return nb_cache_put_copy(cache, key, line.text, strlen(line.text));
}

/* Tactics point at their steps, which fusing moves. So the choices pass through a cache, and are
 * then made as a later build or load would make them. Only their times are carried over. */
static nb_status choose_again(nb_plan *plan, nb_device *device, const nb_tuning *tuning,
                              nb_chains *chains, nb_cache *chosen) {
    NB_TRY(nb_plan_save_tactics(plan, chosen));
    for (size_t number = 0; number < chains->count; number++) {
        const nb_chain *chain = &chains->items[number];
        NB_TRY(save_spec(chosen, nb_plan_key(plan, &chain->step).text, chain->spec.text));
        nb_choice timed = {.hash = nb_step_hash(&chain->step), .microseconds = chain->microseconds};
        if (!NB_APPEND(&plan->choices, timed))
            return NB_ERROR_OUT_OF_MEMORY;
    }
    nb_choice *before = plan->choices.items, *end = before + plan->choices.count;
    for (nb_choice *choice = before; choice < end; choice++)
        for (; choice->count; choice->count--)
            nb_tactic_destroy(choice->tactics[choice->count - 1]);
    memset(&plan->choices, 0, sizeof plan->choices);
    nb_free(plan->choice_of_step);
    plan->choice_of_step = NULL;
    plan->workspace_size = 0;

    nb_tuning again = {.workspace_limit = tuning->workspace_limit, .known = chosen};
    nb_status status = nb_chains_apply(plan, chains);
    if (status == NB_OK)
        status = choose_for_steps(plan, device, &again);
    for (const nb_choice *choice = before; choice < end; choice++)
        for (size_t i = 0; choice->microseconds > 0 && i < plan->choices.count; i++)
            if (plan->choices.items[i].hash == choice->hash)
                plan->choices.items[i].microseconds = choice->microseconds;
    nb_free(before);
    return status;
}

static nb_status choose_with_chains(nb_plan *plan, nb_device *device, const nb_tuning *tuning,
                                    nb_chains *chains, nb_cache *chosen) {
    NB_TRY(nb_chains_find(plan, device, tuning, chains));
    bool all_decided = true, takes_any = false;
    for (size_t i = 0; i < chains->count; i++)
        all_decided &= chains->items[i].spec.text[0] != '\0';
    if (all_decided) {
        NB_TRY(nb_chains_apply(plan, chains));
        return choose_for_steps(plan, device, tuning);
    }
    NB_TRY(choose_for_steps(plan, device, tuning));
    NB_TRY(nb_chains_time(plan, device, tuning, chains));
    for (size_t i = 0; i < chains->count; i++)
        takes_any |= nb_chain_is_taken(&chains->items[i]);
    return takes_any ? choose_again(plan, device, tuning, chains, chosen)
                     : nb_chains_apply(plan, chains);
}

nb_status nb_plan_choose_tactics(nb_plan *plan, nb_device *device, const nb_tuning *tuning) {
    nb_chains chains = {0};
    nb_cache chosen = {0};
    nb_status status = choose_with_chains(plan, device, tuning, &chains, &chosen);
    nb_cache_release(&chosen);
    nb_chains_release(&chains);
    return status;
}

nb_status nb_plan_save_tactics(const nb_plan *plan, nb_cache *cache) {
    for (size_t i = 0; i < plan->separate.count; i++)
        NB_TRY(save_spec(cache, plan->separate.items[i].text, NB_SEPARATE));
    for (size_t i = 0; i < plan->choices.count; i++) {
        const nb_choice *choice = &plan->choices.items[i];
        nb_text lines = {0};
        nb_status status = NB_OK;
        for (int k = 0; status == NB_OK && k < choice->count; k++) {
            const nb_tactic *tactic = choice->tactics[k];
            nb_text_append(&lines, "%s\n", tactic->spec.text);
            status = tactic->methods->save ? tactic->methods->save(tactic, cache) : NB_OK;
        }
        if (status == NB_OK)
            status = lines.failed ? NB_ERROR_OUT_OF_MEMORY
                                  : nb_cache_put_copy(cache, key_of(plan, choice).text, lines.chars,
                                                      lines.length);
        nb_text_release(&lines);
        NB_TRY(status);
    }
    return NB_OK;
}
