/* The recordings that a context keeps: for each set of shapes and addresses, of each part of a run.
 */
#include "context/context.h"

enum { MOST_RECORDED_PARTS = 256 };

void nb_replay_release(const nb_backend *backend, nb_replay *replay) {
    for (size_t i = 0; i < replay->parts.count; i++)
        if (replay->parts.items[i].recording)
            backend->destroy_recording(replay->parts.items[i].recording);
    nb_free(replay->parts.items);
    nb_free((void *)replay->addresses);
}

nb_replay *nb_find_replay(nb_context *context, void *const *addresses) {
    size_t size = nb_port_count(context->engine->graph) * sizeof *addresses;
    nb_replay *replays = context->latest->replays;
    for (nb_replay *replay = replays; replay < replays + NB_CACHED_RECORDINGS; replay++)
        if (replay->addresses && replay->memory == context->memory &&
            !memcmp((const void *)replay->addresses, (const void *)addresses, size))
            return replay;
    return NULL;
}

/* The oldest makes way. Its recordings are updated in place when they are next needed. */
static nb_replay *take_replay(nb_context *context, void *const *addresses) {
    size_t count = nb_port_count(context->engine->graph);
    nb_replay *replays = context->latest->replays, *oldest = replays;
    for (nb_replay *replay = replays; replay < replays + NB_CACHED_RECORDINGS; replay++)
        oldest = replay->last_use < oldest->last_use ? replay : oldest;
    if (!oldest->addresses && !(oldest->addresses = NB_NEW(void *, count)))
        return NULL;
    memcpy((void *)oldest->addresses, (const void *)addresses, count * sizeof *addresses);
    oldest->memory = context->memory;
    for (size_t i = 0; i < oldest->parts.count; i++)
        oldest->parts.items[i].is_current = oldest->parts.items[i].has_run = false;
    return oldest;
}

nb_status nb_find_recorded_part(const nb_run *run, int64_t iteration, nb_recorded_part **found) {
    nb_context *context = run->context;
    nb_replay *replay = nb_find_replay(context, run->addresses);
    if (!replay && !(replay = take_replay(context, run->addresses)))
        return NB_ERROR_OUT_OF_MEMORY;
    replay->last_use = ++context->clock;
    for (size_t i = 0; i < replay->parts.count; i++) {
        *found = &replay->parts.items[i];
        if ((*found)->first == run->part.first && (*found)->end == run->part.end &&
            (*found)->iteration == iteration)
            return NB_OK;
    }
    *found = NULL;
    nb_recorded_part added = {run->part.first, run->part.end, .iteration = iteration};
    if (replay->parts.count == MOST_RECORDED_PARTS)
        return NB_OK;
    if (!NB_APPEND(&replay->parts, added))
        return NB_ERROR_OUT_OF_MEMORY;
    *found = &replay->parts.items[replay->parts.count - 1];
    return NB_OK;
}

/* What data has decided may never come again, so a part is recorded only when it does. */
nb_status nb_submit_between_waits(const nb_run *run, int64_t iteration, nb_stream stream) {
    nb_context *context = run->context;
    nb_recorded_part *own = NULL;
    bool is_one_step =
        run->part.end - run->part.first == 1 && run->part.first_span == run->part.end_span;
    if (run->part.first == run->part.end)
        return NB_OK;
    NB_TRY(nb_provide_outputs(run));
    if (iteration >= 0 && !is_one_step)
        NB_TRY(nb_find_recorded_part(run, iteration, &own));
    if (own && own->has_run)
        return context->engine->device->backend->submit(context->queue, nb_enqueue_run, (void *)run,
                                                        &own->recording, &own->is_current, stream);
    if (own)
        own->has_run = true;
    return nb_enqueue_run((void *)run, stream);
}
