/* Making one step of several. */
#include "ir/step/chain.h"

static bool is_same(const nb_operand *a, const nb_operand *b) {
    return a->value == b->value && a->source == b->source;
}

int nb_chain_slot(const nb_step *chain, const nb_operand *operand) {
    for (int slot = 0; slot < chain->operand_count; slot++)
        if (is_same(&chain->operands[slot], operand))
            return slot;
    return -1;
}

static void add_operand(nb_step *chain, const nb_operand *operand) {
    chain->operands[chain->operand_count] = *operand;
    chain->operands[chain->operand_count].view.slot = chain->operand_count;
    chain->operand_count++;
}

static bool is_written(const nb_step *steps, int count, const nb_operand *operand) {
    for (const nb_step *step = steps; step < steps + count; step++)
        for (int i = 0; i < step->region.store_count; i++)
            if (is_same(&step->operands[step->region.stores[i].slot], operand))
                return true;
    return false;
}

static void add_results(nb_step *chain, const nb_step *step, uint64_t slots, bool are_private) {
    for (int i = 0; i < step->region.store_count; i++) {
        int slot = step->region.stores[i].slot;
        if (!(slots >> slot & 1))
            continue;
        add_operand(chain, &step->operands[slot]);
        if (are_private)
            chain->operands[chain->operand_count - 1].buffer = NB_NO_BUFFER;
    }
}

static void gather_operands(nb_step *chain, const nb_step *steps, int count, const uint64_t *kept) {
    add_results(chain, &steps[count - 1], UINT64_MAX, false);
    for (int part = 0; part < count; part++) {
        for (int slot = 0; slot < steps[part].operand_count; slot++) {
            const nb_operand *read = &steps[part].operands[slot];
            if (read->access == NB_READ && nb_chain_slot(chain, read) < 0 &&
                !is_written(steps, part, read))
                add_operand(chain, read);
        }
        if (part + 1 < count)
            add_results(chain, &steps[part], kept[part], false);
    }
    for (int part = 0; part + 1 < count; part++)
        add_results(chain, &steps[part], ~kept[part], true);
}

static nb_status copy_part(const nb_step *chain, const nb_step *step, nb_step *part) {
    *part = *step;
    part->operands = chain->operands;
    part->operand_count = chain->operand_count;
    part->epilogue = (nb_region){0};
    NB_TRY(nb_region_copy(&step->region, &part->region));
    NB_TRY(nb_region_copy(&step->epilogue, &part->epilogue));
    int numbers[NB_MAX_SLOTS];
    for (int slot = 0; slot < step->operand_count; slot++)
        numbers[slot] = nb_chain_slot(chain, &step->operands[slot]);
    nb_step_renumber(part, numbers);
    return NB_OK;
}

/* One that reads a whole of which the result is a part needs that to be in memory. */
static bool passes_on(const nb_step *from, const nb_step *to, bool has_to) {
    bool is_read = false;
    for (const nb_operand *own = to->operands; own < to->operands + to->operand_count; own++) {
        bool is_result = is_written(from, 1, own);
        for (int slot = 0; !is_result && own->access == NB_READ && slot < from->operand_count;
             slot++)
            if (nb_step_writes(from, slot) && from->operands[slot].buffer == own->buffer)
                return false;
        is_read |= is_result;
    }
    return is_read || !has_to;
}

bool nb_steps_form_chain(const nb_step *steps, int count) {
    int operands = 0, products = 0;
    for (int i = 0; i < count; i++) {
        if (!nb_step_is_product(&steps[i]) && steps[i].kind != NB_STEP_REGION)
            return false;
        for (int earlier = 0; earlier < i; earlier++)
            if (!passes_on(&steps[earlier], &steps[i], earlier == i - 1))
                return false;
        operands += steps[i].operand_count;
        products += nb_step_is_product(&steps[i]);
    }
    return products > 0 && operands < NB_MAX_SLOTS;
}

bool nb_chain_is_straight(const nb_step *chain) {
    for (int i = 0; i < chain->part_count; i++)
        if (chain->parts[i].region.store_count != 1 || (i && !nb_step_is_product(&chain->parts[i])))
            return false;
    return true;
}

nb_status nb_chain_create(const nb_step *steps, int count, const uint64_t *kept, nb_step *chain) {
    const nb_step *last = &steps[count - 1];
    size_t most = 0;
    for (int i = 0; i < count; i++)
        most += (size_t)steps[i].operand_count;
    *chain = (nb_step){.kind = NB_STEP_CHAIN,
                       .pool = last->pool,
                       .node = last->node,
                       .operands = NB_NEW(nb_operand, most),
                       .parts = NB_NEW(nb_step, (size_t)count)};
    if (!chain->operands || !chain->parts)
        return NB_ERROR_OUT_OF_MEMORY;
    gather_operands(chain, steps, count, kept);
    for (int i = 0; i < count; i++)
        NB_TRY(copy_part(chain, &steps[i], &chain->parts[chain->part_count++]));
    return NB_OK;
}
