/* Making one step of several. */
#include "ir/step/chain.h"

static int slot_of(const nb_step *chain, int buffer) {
    int slot = 0;
    while (slot < chain->slot_count && chain->slots[slot].buffer != buffer)
        slot++;
    return slot;
}

static void gather_slots(nb_step *chain, const nb_step *steps, int count, const bool *kept) {
    chain->slots[chain->slot_count++] = steps[count - 1].slots[0];
    for (int part = 0; part < count; part++) {
        for (int slot = 1; slot < steps[part].slot_count; slot++) {
            const nb_slot *read = &steps[part].slots[slot];
            bool is_new = slot_of(chain, read->buffer) == chain->slot_count;
            for (int earlier = 0; earlier < part; earlier++)
                is_new &= steps[earlier].slots[0].buffer != read->buffer;
            if (is_new)
                chain->slots[chain->slot_count++] = *read;
        }
        if (part + 1 < count && kept[part]) {
            chain->slots[chain->slot_count] = steps[part].slots[0];
            chain->slots[chain->slot_count++].result = part + 1;
        }
    }
}

static bool copy_part(const nb_step *chain, const nb_step *step, nb_step *part) {
    *part = *step;
    part->slots = chain->slots;
    part->slot_count = chain->slot_count;
    nb_view *views[] = {&part->result, &part->x,        &part->w,
                        &part->bias,   &part->residual, &part->scales};
    for (size_t i = 0; i < NB_COUNT(views); i++)
        views[i]->slot = slot_of(chain, step->slots[views[i]->slot].buffer);
    nb_region *region = &part->region;
    region->store.slot = slot_of(chain, step->slots[0].buffer);
    memset(&region->instructions, 0, sizeof region->instructions);
    for (size_t i = 0; i < step->region.instructions.count; i++) {
        nb_instruction at = step->region.instructions.items[i];
        at.slot = at.kind == NB_LOAD ? slot_of(chain, step->slots[at.slot].buffer) : at.slot;
        if (!NB_APPEND(&region->instructions, at))
            return false;
    }
    return true;
}

static bool reads(const nb_step *step, int buffer) {
    for (int slot = 1; slot < step->slot_count; slot++)
        if (step->slots[slot].buffer == buffer)
            return true;
    return false;
}

bool nb_steps_form_chain(const nb_step *steps, int count) {
    int slots = 0;
    for (int i = 0; i < count; i++) {
        bool is_call = steps[i].kind == NB_STEP_MATMUL || steps[i].kind == NB_STEP_CONV;
        if (!is_call && (steps[i].kind != NB_STEP_REGION || i > 0))
            return false;
        if (i > 0 && !reads(&steps[i], steps[i - 1].slots[0].buffer))
            return false;
        slots += steps[i].slot_count;
    }
    return slots < NB_MAX_SLOTS;
}

nb_status nb_chain_create(const nb_step *steps, int count, const bool *kept, nb_step *chain) {
    const nb_step *last = &steps[count - 1];
    size_t most_slots = 1; /* the one past the last is empty, for the parts' private results */
    for (int i = 0; i < count; i++)
        most_slots += (size_t)steps[i].slot_count;
    *chain = (nb_step){.kind = NB_STEP_CHAIN,
                       .pool = last->pool,
                       .node = last->node,
                       .slots = NB_NEW(nb_slot, most_slots),
                       .parts = NB_NEW(nb_step, (size_t)count)};
    bool ok = chain->slots && chain->parts;
    if (ok)
        gather_slots(chain, steps, count, kept);
    for (int i = 0; ok && i < count; i++)
        ok = copy_part(chain, &steps[i], &chain->parts[chain->part_count++]);
    return ok ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
}
