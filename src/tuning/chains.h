/* Chains: neighbouring steps that one kernel can run. A plan starts with the separate steps, and a
 * chain takes their place only where it was timed, now or for a cache, and found faster; or where
 * the target is sure that it pays. */
#ifndef NB_TUNING_CHAINS_H
#define NB_TUNING_CHAINS_H

#include "ir/step/chain.h"
#include "tuning/tactics.h"

typedef struct nb_chain {
    size_t first; /* of the plan's steps that it stands for */
    nb_step step;
    nb_label spec;       /* its tactic, or NB_SEPARATE; empty until that is decided */
    double microseconds; /* if this process timed it */
    double gain;         /* likewise: the microseconds that it saves */
    uint64_t key;
    bool is_sure; /* by the target's `chain_pays`; timing then only chooses among its tactics */
} nb_chain;

/* By their first step, and then the longest first. */
typedef NB_VECTOR(nb_chain) nb_chains;

/* Shows each chain that a plan's steps form, in that order. A visitor that keeps one zeroes it. */
typedef nb_status (*nb_chain_visitor)(void *state, nb_chain *chain);
nb_status nb_chains_visit(const nb_plan *plan, nb_chain_visitor visit, void *state);

/* Finds those that the cache has decided, those that are sure to pay and, at a level above 0, those
 * that can be timed. Where one is taken, no other is left to share a step with it. */
nb_status nb_chains_find(const nb_plan *plan, nb_device *device, const nb_tuning *tuning,
                         nb_chains *chains);

/* Decides the rest. The plan's steps have to have their tactics. */
nb_status nb_chains_time(const nb_plan *plan, nb_device *device, const nb_tuning *tuning,
                         nb_chains *chains);

/* Of those that are taken, keeps the ones that together gain the most, and share no step. */
nb_status nb_chains_choose(const nb_plan *plan, nb_chains *chains);

/* Has each that is taken, in turn, remove those that share a step with it and are not separate. */
void nb_chains_drop_overlaps(nb_chains *chains);

static inline size_t nb_chain_end(const nb_chain *chain) {
    return chain->first + (size_t)chain->step.part_count;
}

static inline bool nb_chain_is_taken(const nb_chain *chain) {
    return chain->spec.text[0] && !nb_spec_is(chain->spec.text, NB_SEPARATE);
}

/* Puts those that are taken in their steps' place, or ahead of them, and plans the memory anew. If
 * there are any, the plan must have no choices. */
nb_status nb_chains_apply(nb_plan *plan, nb_chains *chains);

void nb_chains_release(nb_chains *chains);

#endif
