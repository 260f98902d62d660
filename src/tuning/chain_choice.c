/* Choosing among chains that share steps. */
#include "tuning/chains.h"

static void remove_released(nb_chains *chains) {
    size_t kept = 0;
    for (size_t i = 0; i < chains->count; i++)
        if (chains->items[i].step.operands)
            chains->items[kept++] = chains->items[i];
    chains->count = kept;
}

static bool is_separate(const nb_chain *chain) {
    return nb_spec_is(chain->spec.text, NB_SEPARATE);
}

/* An undecided one goes wherever its problem is posed. A win elsewhere would be saved, and a load
 * would then take it here too, in place of the chain that the build took. */
static void drop(nb_chains *chains, nb_chain *chain) {
    for (size_t i = 0; chain->step.operands && !chain->spec.text[0] && i < chains->count; i++)
        if (chains->items[i].key == chain->key && &chains->items[i] != chain)
            nb_step_release(&chains->items[i].step);
    nb_step_release(&chain->step);
}

void nb_chains_drop_overlaps(nb_chains *chains) {
    for (size_t i = 0; i < chains->count; i++) {
        const nb_chain *taken = &chains->items[i];
        if (!taken->step.operands || !nb_chain_is_taken(taken))
            continue;
        size_t first = i;
        while (first > 0 && chains->items[first - 1].first + NB_MAX_PARTS > taken->first)
            first--;
        for (nb_chain *other = &chains->items[first];
             other < chains->items + chains->count && other->first < nb_chain_end(taken); other++)
            if (other != taken && nb_chain_end(other) > taken->first && !is_separate(other))
                drop(chains, other);
    }
    remove_released(chains);
}

/* gains[i] becomes the most that chains from step i on can save. */
static void add_up_gains(const nb_chains *chains, size_t steps, double *gains) {
    for (size_t step = steps, next = chains->count; step-- > 0;) {
        gains[step] = gains[step + 1];
        for (; next > 0 && chains->items[next - 1].first == step; next--) {
            const nb_chain *chain = &chains->items[next - 1];
            double gain = chain->gain + gains[nb_chain_end(chain)];
            gains[step] = nb_chain_is_taken(chain) && gain > gains[step] ? gain : gains[step];
        }
    }
}

static bool has_key(const void *item, const void *key) {
    return ((const nb_chain *)item)->key == *(const uint64_t *)key;
}

/* A verdict holds for all chains that pose its problem, so one that wins anywhere stays taken. */
nb_status nb_chains_choose(const nb_plan *plan, nb_chains *chains) {
    double *gains = NB_NEW(double, plan->steps.count + 1);
    nb_table winners = {0};
    bool ok = gains;
    if (ok)
        add_up_gains(chains, plan->steps.count, gains);
    for (size_t i = 0, free_from = 0; ok && i < chains->count; i++) {
        nb_chain *chain = &chains->items[i];
        if (chain->first < free_from || !nb_chain_is_taken(chain) ||
            chain->gain + gains[nb_chain_end(chain)] < gains[chain->first])
            continue;
        free_from = nb_chain_end(chain);
        ok = nb_table_find(&winners, chain->key, has_key, &chain->key) ||
             nb_table_insert(&winners, chain->key, chain);
    }
    for (nb_chain *chain = chains->items; ok && chain < chains->items + chains->count; chain++)
        if (!nb_table_find(&winners, chain->key, has_key, &chain->key))
            chain->spec = (nb_label){NB_SEPARATE};
    nb_table_release(&winners);
    nb_free(gains);
    nb_chains_drop_overlaps(chains);
    return ok ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
}
