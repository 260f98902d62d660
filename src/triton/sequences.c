/* Sequences on an engine's own state: each has a context for as long as it lasts. */
#include "triton/instance.h"
#include <stdlib.h>
#include <string.h>

/* How many sequences the server gives an instance at a time. */
static double count_places(const triton_model *model, const cJSON *batching) {
    double places = triton_number(triton_member(batching, "oldest"), "max_candidate_sequences");
    return places > 0 ? places : model->max_rows > 0 ? (double)model->max_rows : 1;
}

/* The server does not say when it drops a sequence that was idle or cancelled. That a new one comes
 * while all places are taken shows that it has dropped some. If none has been idle for long enough,
 * it may be any, so they all stay until there are twice as many. */
static server_error *take_slot(triton_instance *instance, triton_slot **slot) {
    triton_slot *oldest = instance->slots;
    double count = 0;
    for (*slot = instance->slots; *slot; *slot = (*slot)->next, count++) {
        if (!(*slot)->sequence)
            return NULL;
        oldest = (*slot)->last_use < oldest->last_use ? *slot : oldest;
    }
    const cJSON *batching = triton_member(instance->model->config, "sequence_batching");
    double places = count_places(instance->model, batching);
    bool has_expired =
        oldest && (double)(triton_now() - oldest->last_use) >
                      1e3 * triton_number(batching, "max_sequence_idle_microseconds");
    if (count >= (has_expired ? places : 2 * places)) {
        *slot = oldest;
        return NULL;
    }
    TRITON_TRY(triton_instance_add_slot(instance));
    *slot = instance->slots;
    return NULL;
}

static server_error *start(triton_slot *slot, const char *sequence) {
    free(slot->sequence);
    slot->sequence = strdup(sequence);
    slot->is_spoiled = true;
    if (!slot->sequence)
        return TRITON_OUT_OF_MEMORY;
    TRITON_TRY_NB(nb_context_reset_state(slot->context.handle, NULL));
    slot->is_spoiled = slot->context.has_run = false;
    return NULL;
}

server_error *triton_sequence_enter(triton_instance *instance, const char *sequence, bool starts,
                                    triton_slot **slot) {
    *slot = instance->slots;
    while (*slot && !((*slot)->sequence && !strcmp((*slot)->sequence, sequence)))
        *slot = (*slot)->next;
    if (starts && !*slot)
        TRITON_TRY(take_slot(instance, slot));
    if (!*slot)
        return TRITON_INVALID("sequence %s has no state here; start it again", sequence);
    if (starts)
        return start(*slot, sequence);
    return (*slot)->is_spoiled ? TRITON_INVALID("an earlier request of sequence %s failed, and may "
                                                "have changed its state; start it again",
                                                sequence)
                               : NULL;
}

void triton_sequence_leave(triton_slot *slot, bool ends) {
    slot->last_use = triton_now();
    if (ends) {
        free(slot->sequence);
        slot->sequence = NULL;
    }
}
