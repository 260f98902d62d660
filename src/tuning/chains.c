#include "tuning/chains.h"
#include "tuning/tuner.h"
#include <math.h>

/* A chain has to beat its steps by more than timings vary. */
static const double margin = 0.97;

/* A chain's one tactic serves all of a profile, and would be slow far above the size it won at. */
enum { MOST_GROWTH = 4 };

typedef struct {
    const nb_plan *plan;
    nb_device *device;
    const nb_tuning *tuning;
    nb_chains *chains;
} setting;

static nb_problem problem_of(const setting *s, const nb_chain *chain) {
    return (nb_problem){&chain->step, &s->plan->opt, s->tuning->workspace_limit, s->tuning->level,
                        &s->plan->largest};
}

/* ---- Finding ---- */

/* Takes what the cache says, unless that is a tactic which does not apply here. */
static nb_status recall(const setting *s, nb_chain *chain) {
    nb_specs specs = {0};
    nb_status status = nb_recall_specs(s->tuning->known, s->plan, &chain->step, &specs);
    if (specs.count)
        chain->spec = specs.items[0];
    nb_free(specs.items);
    if (status != NB_OK || !nb_chain_is_taken(chain))
        return status;
    nb_problem problem = problem_of(s, chain);
    nb_tactic *tactic = NULL;
    status = s->device->backend->make_tactic(s->device, &problem, chain->spec.text, &tactic);
    nb_tactic_destroy(tactic);
    if (status != NB_ERROR_UNSUPPORTED)
        return status;
    chain->spec = (nb_label){""};
    return NB_OK;
}

/* With nothing to time, a launch counts as a microsecond, and so do 3 MB. */
static void assume_it_wins(const setting *s, nb_chain *chain, nb_label spec) {
    chain->spec = spec;
    chain->gain = chain->step.part_count - 1;
    for (int slot = 0; slot < chain->step.operand_count; slot++)
        if (chain->step.operands[slot].buffer == NB_NO_BUFFER)
            chain->gain +=
                2 * (double)nb_operand_bytes(&chain->step.operands[slot], &s->plan->opt) / 3e6;
}

static bool tunes(const setting *s) {
    return !s->device->offline && s->tuning->level > 0;
}

/* The sizes at `opt` may be meaningless in a body, so a plan that has one judges no chain. */
static bool judges(const setting *s) {
    return s->plan->spans.count == 0 &&
           (tunes(s) || (s->device->offline && s->tuning->assumes_fusions));
}

static nb_status can_be_judged(const setting *s, nb_chain *chain, bool *can) {
    *can = judges(s);
    for (int part = 0; *can && part < chain->step.part_count; part++) {
        nb_expr elements = s->plan->steps.items[chain->first + (size_t)part].operands[0].elements;
        int64_t usual = nb_evaluate(&s->plan->opt, elements);
        *can = usual > 0 && nb_step_suits_opt(s->plan, &chain->step) &&
               nb_expr_high(chain->step.pool, elements) <= MOST_GROWTH * usual;
    }
    nb_problem problem = problem_of(s, chain);
    nb_specs specs = {0};
    problem.level = (int)nb_larger(problem.level, 1);
    nb_status status = *can ? s->device->backend->propose(s->device, &problem, &specs) : NB_OK;
    *can = specs.count > 0;
    if (*can && s->device->offline)
        assume_it_wins(s, chain, specs.items[0]);
    nb_free(specs.items);
    return status;
}

/* More than any that is timed, since `opt` says nothing of what it gains at other sizes. But a
 * single step that `opt` leaves out is in most networks, and gives way to all others. */
static double sure_gain(const setting *s, const nb_chain *chain) {
    return chain->step.part_count == 1 && nb_step_is_idle(&chain->step, &s->plan->opt) ? 1e-3 : 1e4;
}

/* Gives the likeliest tactic to each that is sure to pay and still undecided. */
static nb_status take_on_trust(const setting *s) {
    for (size_t i = 0; i < s->chains->count; i++) {
        nb_chain *chain = &s->chains->items[i];
        if (!chain->is_sure || chain->spec.text[0])
            continue;
        nb_problem problem = problem_of(s, chain);
        nb_specs specs = {0};
        problem.level = 0;
        nb_status status = s->device->backend->propose(s->device, &problem, &specs);
        chain->spec = specs.count ? specs.items[0] : (nb_label){NB_SEPARATE};
        chain->gain = sure_gain(s, chain);
        nb_free(specs.items);
        NB_TRY(status);
    }
    return NB_OK;
}

/* The first release knew no chain to be sure, and so saved no verdict on it. What it saved for the
 * steps stands. */
static nb_status yield_to_first_format(const setting *s, nb_chain *chain) {
    nb_specs specs = {0};
    nb_status status = NB_OK;
    for (size_t i = chain->first; status == NB_OK && i < nb_chain_end(chain); i++)
        if (s->tuning->known && nb_step_is_product(&s->plan->steps.items[i]))
            status =
                nb_recall_first_format(s->tuning->known, s->plan, &s->plan->steps.items[i], &specs);
    if (specs.count)
        chain->spec = (nb_label){NB_SEPARATE};
    nb_free(specs.items);
    return status;
}

/* Keeps a chain that is decided or can be. A strict load compiles nothing, so it takes no new one.
 */
static nb_status consider(void *state, nb_chain *chain) {
    const setting *s = state;
    bool is_wanted = true;
    NB_TRY(recall(s, chain));
    if (!chain->spec.text[0] && chain->is_sure)
        NB_TRY(yield_to_first_format(s, chain));
    if (!chain->spec.text[0] && chain->is_sure)
        is_wanted = !s->tuning->strict;
    else if (!chain->spec.text[0])
        NB_TRY(can_be_judged(s, chain, &is_wanted));
    if (!is_wanted)
        return NB_OK;
    if (!NB_APPEND(s->chains, *chain))
        return NB_ERROR_OUT_OF_MEMORY;
    *chain = (nb_chain){0};
    return NB_OK;
}

typedef NB_VECTOR(nb_tactic *) tactics;

static void release_tactics(tactics *all) {
    for (size_t i = 0; i < all->count; i++)
        nb_tactic_destroy(all->items[i]);
    nb_free((void *)all->items);
}

/* A chain has no generated form to fall back on, so the kernel that a cache or the target names has
 * to compile before it takes the place of its steps. */
static nb_status ready_taken(const setting *s, nb_chains *chains, tactics *all) {
    if (!NB_RESERVE(all, chains->count))
        return NB_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < chains->count; i++) {
        nb_problem problem = problem_of(s, &chains->items[i]);
        if (!nb_chain_is_taken(&chains->items[i]))
            continue;
        NB_TRY(s->device->backend->make_tactic(s->device, &problem, chains->items[i].spec.text,
                                               &all->items[all->count]));
        all->count++;
    }
    NB_TRY(s->device->backend->ready_tactics(s->device, all->items, all->count,
                                             s->tuning->ignore_code ? NULL : s->tuning->known));
    for (size_t i = 0, taken = 0; i < chains->count; i++)
        if (nb_chain_is_taken(&chains->items[i]) && !all->items[taken++]->usable)
            chains->items[i].spec = (nb_label){NB_SEPARATE};
    return NB_OK;
}

static nb_status settle_taken(const setting *s) {
    tactics taken = {0};
    nb_status status = s->device->offline ? NB_OK : ready_taken(s, s->chains, &taken);
    release_tactics(&taken);
    nb_chains_drop_overlaps(s->chains);
    return status;
}

nb_status nb_chains_find(const nb_plan *plan, nb_device *device, const nb_tuning *tuning,
                         nb_chains *chains) {
    setting s = {plan, device, tuning, chains};
    if (!device->backend->time)
        return NB_OK;
    NB_TRY(nb_chains_visit(plan, consider, &s));
    if (device->offline && judges(&s)) {
        NB_TRY(take_on_trust(&s));
        return nb_chains_choose(plan, chains);
    }
    NB_TRY(settle_taken(&s));
    if (tunes(&s))
        return NB_OK;
    NB_TRY(take_on_trust(&s));
    return settle_taken(&s);
}

void nb_chains_release(nb_chains *chains) {
    for (size_t i = 0; i < chains->count; i++)
        nb_step_release(&chains->items[i].step);
    nb_free(chains->items);
}

/* ---- Timing ---- */

/* The timing of one chain, and of all that pose its problem. */
typedef struct {
    size_t judged_by; /* the first of those */
    nb_candidates candidates;
} contest;

static bool can_time(const setting *s, const nb_chain *chain) {
    bool can = !nb_step_is_idle(&chain->step, &s->plan->opt);
    for (size_t i = chain->first; can && i < nb_chain_end(chain); i++)
        can = nb_choice_may_run(s->plan, s->plan->choice_of_step[i], &s->plan->opt);
    return can;
}

static nb_status add_candidates(const setting *s, const nb_chain *chain, nb_candidates *candidates,
                                tactics *all) {
    nb_problem problem = problem_of(s, chain);
    nb_specs specs = {0};
    problem.level = can_time(s, chain) ? problem.level : 0;
    nb_status status = s->device->backend->propose(s->device, &problem, &specs);
    for (size_t i = 0; status == NB_OK && i < specs.count; i++) {
        nb_tactic *tactic = NULL;
        status = s->device->backend->make_tactic(s->device, &problem, specs.items[i].text, &tactic);
        if (status == NB_ERROR_UNSUPPORTED) {
            status = NB_OK;
        } else if (status == NB_OK && !NB_APPEND(all, tactic)) {
            nb_tactic_destroy(tactic);
            status = NB_ERROR_OUT_OF_MEMORY;
        } else if (status == NB_OK && !NB_APPEND(candidates, (nb_candidate){tactic, 0})) {
            status = NB_ERROR_OUT_OF_MEMORY;
        }
    }
    nb_free(specs.items);
    return status;
}

static nb_status decide(const setting *s, nb_tuner *tuner, nb_chain *chain,
                        nb_candidates *candidates) {
    double separate = 0;
    if (can_time(s, chain))
        NB_TRY(nb_tuner_measure_chain(tuner, s->plan, &chain->step, chain->first, candidates,
                                      &separate));
    chain->spec = (nb_label){NB_SEPARATE};
    chain->microseconds = chain->is_sure ? INFINITY : margin * separate;
    for (size_t i = 0; i < candidates->count; i++)
        if (candidates->items[i].tactic->usable &&
            candidates->items[i].microseconds < chain->microseconds) {
            chain->spec = candidates->items[i].tactic->spec;
            chain->microseconds = candidates->items[i].microseconds;
        }
    chain->gain = chain->is_sure ? sure_gain(s, chain) : separate - chain->microseconds;
    return NB_OK;
}

static nb_status time_all(const setting *s, nb_chains *chains, contest *contests, tactics *all,
                          nb_tuner **tuner) {
    static const char phase[] = "timing fused steps";
    NB_TRY(nb_progress_report(&s->tuning->progress, phase, 0, chains->count));
    for (size_t i = 0; i < chains->count; i++) {
        contest *own = &contests[i];
        while (chains->items[own->judged_by].key != chains->items[i].key)
            own->judged_by++;
        if (own->judged_by == i && !chains->items[i].spec.text[0])
            NB_TRY(add_candidates(s, &chains->items[i], &own->candidates, all));
    }
    NB_TRY(s->device->backend->ready_tactics(s->device, all->items, all->count, NULL));
    NB_TRY(nb_tuner_create(s->device, tuner));
    for (size_t i = 0; i < chains->count; i++) {
        nb_chain *chain = &chains->items[i], *judge = &chains->items[contests[i].judged_by];
        if (!judge->spec.text[0])
            NB_TRY(decide(s, *tuner, chain, &contests[i].candidates));
        chain->spec = judge->spec;
        chain->microseconds = judge->microseconds;
        chain->gain = judge->gain;
        NB_TRY(nb_progress_report(&s->tuning->progress, phase, i + 1, chains->count));
    }
    return NB_OK;
}

nb_status nb_chains_time(const nb_plan *plan, nb_device *device, const nb_tuning *tuning,
                         nb_chains *chains) {
    contest *contests = NB_NEW(contest, chains->count);
    tactics all = {0};
    nb_tuner *tuner = NULL;
    nb_status status = contests ? time_all(&(setting){plan, device, tuning, chains}, chains,
                                           contests, &all, &tuner)
                                : NB_ERROR_OUT_OF_MEMORY;
    nb_tuner_destroy(tuner);
    release_tactics(&all);
    for (size_t i = 0; contests && i < chains->count; i++)
        nb_free(contests[i].candidates.items);
    nb_free(contests);
    return status == NB_OK ? nb_chains_choose(plan, chains) : status;
}
