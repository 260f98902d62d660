/* The recordings that a context keeps: for each set of shapes and addresses, of each part of a run.
 */
#include "context/context.h"

enum { MOST_RECORDED_PARTS = 256, MOST_RECORDED_ITERATIONS = 64, MOST_DIGITS = 10 };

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
    for (nb_replay *replay = replays; replay < replays + context->cached_addresses; replay++)
        if (replay->addresses && replay->memory == context->memory &&
            !memcmp((const void *)replay->addresses, (const void *)addresses, size))
            return replay;
    return NULL;
}

void nb_replay_outdate(nb_replay *replay) {
    replay->is_checked = false;
    for (size_t i = 0; i < replay->parts.count; i++)
        replay->parts.items[i].is_current = replay->parts.items[i].has_run = false;
}

void nb_context_outdate_replays(nb_context *context) {
    for (size_t i = 0; i < context->cached_shapes; i++)
        for (size_t k = 0; context->cache[i] && k < context->cache[i]->replay_count; k++)
            nb_replay_outdate(&context->cache[i]->replays[k]);
}

/* The oldest makes way. */
static nb_replay *take_replay(nb_context *context, void *const *addresses) {
    size_t count = nb_port_count(context->engine->graph);
    nb_replay *replays = context->latest->replays, *oldest = replays;
    for (nb_replay *replay = replays; replay < replays + context->cached_addresses; replay++)
        oldest = replay->last_use < oldest->last_use ? replay : oldest;
    context->counts.address_misses++;
    context->counts.address_evictions += oldest->addresses != NULL;
    if (!oldest->addresses && !(oldest->addresses = NB_NEW(void *, count)))
        return NULL;
    memcpy((void *)oldest->addresses, (const void *)addresses, count * sizeof *addresses);
    oldest->memory = context->memory;
    nb_replay_outdate(oldest);
    return oldest;
}

nb_status nb_find_recorded_part(const nb_run *run, int64_t phase, nb_recorded_part **found) {
    nb_context *context = run->context;
    for (size_t i = run->part.first_span; i < run->part.end_span; i++)
        context->iterations[i] = nb_larger(
            nb_evaluate(&context->latest->sizes, nb_context_plan(context)->spans.items[i].trips),
            0);
    nb_replay *replay = nb_find_replay(context, run->addresses);
    if (!replay && !(replay = take_replay(context, run->addresses)))
        return NB_ERROR_OUT_OF_MEMORY;
    replay->last_use = ++context->clock;
    replay->is_checked = true;
    for (size_t i = 0; i < replay->parts.count; i++) {
        *found = &replay->parts.items[i];
        if ((*found)->first == run->part.first && (*found)->end == run->part.end &&
            (*found)->phase == phase)
            return NB_OK;
    }
    *found = NULL;
    nb_recorded_part added = {run->part.first, run->part.end, .phase = phase};
    if (replay->parts.count == MOST_RECORDED_PARTS)
        return NB_OK;
    if (!NB_APPEND(&replay->parts, added))
        return NB_ERROR_OUT_OF_MEMORY;
    *found = &replay->parts.items[replay->parts.count - 1];
    return NB_OK;
}

static bool is_listed(const nb_motion *const *motions, size_t count, const nb_motion *motion) {
    for (size_t i = 0; i < count; i++)
        if (motions[i]->span == motion->span && motions[i]->period == motion->period)
            return true;
    return false;
}

/* Has a digit for each way in which a loop, around the part or before it, moves its operands.
 * Negative if those are too many, or have gone too far. */
static int64_t phase_of(const nb_run *run) {
    const nb_plan *plan = nb_context_plan(run->context);
    const nb_motion *motions[MOST_DIGITS];
    size_t count = 0;
    int64_t phase = 0;
    for (size_t i = run->part.first; i < run->part.end; i++)
        for (int slot = 0; slot < plan->steps.items[i].operand_count; slot++) {
            const nb_motion *motion = &plan->steps.items[i].operands[slot].motion;
            if ((motion->bytes == NB_ZERO && !motion->period) ||
                is_listed(motions, count, motion) ||
                (motion->span >= run->part.first_span && motion->span < run->part.end_span))
                continue;
            int64_t done = run->context->iterations[motion->span];
            int64_t digit = motion->period ? done % motion->period : done;
            if (count == MOST_DIGITS || digit >= MOST_RECORDED_ITERATIONS)
                return -1;
            motions[count++] = motion;
            phase = phase * MOST_RECORDED_ITERATIONS + digit;
        }
    return phase;
}

/* What data has decided may never come again, so a part is recorded only when it does. */
nb_status nb_submit_between_waits(const nb_run *run, nb_stream stream) {
    nb_context *context = run->context;
    nb_recorded_part *own = NULL;
    bool is_one_step =
        run->part.end - run->part.first == 1 && run->part.first_span == run->part.end_span;
    if (run->part.first == run->part.end)
        return NB_OK;
    NB_TRY(nb_provide_for_part(run, stream));
    int64_t phase = is_one_step ? -1 : phase_of(run);
    if (phase >= 0)
        NB_TRY(nb_find_recorded_part(run, phase, &own));
    if (own && own->has_run)
        return context->engine->device->backend->submit(context->queue, nb_enqueue_run, (void *)run,
                                                        &own->recording, &own->is_current, stream);
    if (own)
        own->has_run = true;
    return nb_enqueue_run((void *)run, stream);
}
