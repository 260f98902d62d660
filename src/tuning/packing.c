/* Weights in a form of their tactics' own. Steps share tactics, so the plan holds them. */
#include "tuning/tactics.h"

static size_t packed_size(const nb_plan *plan, size_t step) {
    const nb_choice *choice = &plan->choices.items[plan->choice_of_step[step]];
    size_t size = 0;
    for (int i = 0; i < choice->count; i++)
        size += nb_round_up(choice->tactics[i]->packed, NB_MEMORY_ALIGNMENT);
    return size;
}

static nb_status pack_step(nb_plan *plan, nb_device *device, size_t index, nb_stream stream) {
    const nb_step *step = &plan->steps.items[index];
    const nb_choice *choice = &plan->choices.items[plan->choice_of_step[index]];
    NB_TRY(nb_device_allocate(device, packed_size(plan, index), &plan->packed[index]));
    void *slots[NB_MAX_SLOTS] = {0};
    for (int slot = 0; slot < step->operand_count; slot++)
        if (step->operands[slot].constant)
            slots[slot] = plan->buffers.items[step->operands[slot].buffer].address;
    for (int i = 0; i < choice->count; i++) {
        const nb_tactic *tactic = choice->tactics[i];
        nb_launch launch = {&plan->opt, .slots = slots, .stream = stream,
                            .packed = nb_plan_packed(plan, index, tactic)};
        NB_TRY(tactic->packed ? tactic->methods->pack(tactic, &launch) : NB_OK);
    }
    return NB_OK;
}

nb_status nb_plan_pack_weights(nb_plan *plan, nb_device *device) {
    for (size_t i = 0; i < plan->steps.count; i++)
        plan->packed_size += packed_size(plan, i);
    if (plan->packed_size == 0 || device->offline)
        return NB_OK;
    if (!(plan->packed = NB_NEW(void *, plan->steps.count)))
        return NB_ERROR_OUT_OF_MEMORY;
    const nb_backend *backend = device->backend;
    nb_queue *queue = NULL;
    NB_TRY(backend->uses_host_memory ? NB_OK : backend->create_queue(device, &queue));
    nb_status status = NB_OK;
    for (size_t i = 0; status == NB_OK && i < plan->steps.count; i++)
        if (packed_size(plan, i))
            status = pack_step(plan, device, i, queue ? backend->own_stream(queue) : NULL);
    if (queue && status == NB_OK)
        status = backend->wait(queue);
    if (queue)
        backend->destroy_queue(queue);
    return status;
}
