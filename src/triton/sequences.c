/* Sequences. On an engine's own state, each has a context for as long as it lasts. */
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
    server_error *error = triton_instance_add_slot(instance);
    if (error && !has_expired)
        return error;
    /* Or else dropped sequences that fill the memory would keep out all new ones for good. */
    *slot = error ? oldest : instance->slots;
    triton_drop(error);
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

/* ---- Sequences whose first request has failed ---- */

server_error *triton_sequence_check(const triton_instance *instance, const char *sequence) {
    for (const triton_false_start *entry = instance->false_starts; entry; entry = entry->next)
        if (!strcmp(entry->sequence, sequence))
            return TRITON_INVALID("the first request of sequence %s failed; start it again",
                                  sequence);
    return NULL;
}

/* Says whether it was listed. Those past the first `most` go too, as dropped by the server. */
static bool unlist(triton_instance *instance, const char *sequence, double most) {
    bool was_listed = false;
    for (triton_false_start **link = &instance->false_starts; *link; most--) {
        triton_false_start *entry = *link;
        bool is_it = !strcmp(entry->sequence, sequence);
        was_listed |= is_it;
        if (is_it || most <= 0) {
            *link = entry->next;
            free(entry);
        } else {
            link = &entry->next;
        }
    }
    return was_listed;
}

void triton_sequence_note(triton_instance *instance, const char *sequence, bool starts, bool ends,
                          bool has_failed) {
    enum { KEPT_FOR_EACH_PLACE = 16 };
    const triton_model *model = instance->model;
    const cJSON *batching = triton_member(model->config, "sequence_batching");
    if (!model->has_state && !cJSON_GetArraySize(triton_member(batching, "state")))
        return;
    bool was_listed =
        unlist(instance, sequence, KEPT_FOR_EACH_PLACE * count_places(model, batching));
    if (ends || !(starts ? has_failed : was_listed))
        return;
    size_t size = strlen(sequence) + 1;
    triton_false_start *entry = malloc(sizeof *entry + size);
    if (!entry) {
        triton_drop(TRITON_OUT_OF_MEMORY);
        return;
    }
    memcpy(entry->sequence, sequence, size);
    entry->next = instance->false_starts;
    instance->false_starts = entry;
}
