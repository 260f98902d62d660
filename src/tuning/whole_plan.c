/* Timing a whole plan, with vendors' calls as they were chosen and with netbuild's own kernels.
 *
 * A step that is timed alone has its weights in the cache, and follows itself. In a plan, a
 * vendor's call also keeps netbuild's kernels on both sides of it from starting early. */
#include "tuning/whole_plan.h"
#include "tuning/chores.h"
#include <math.h>

/* Each variant takes the own kernels that were at most this many microseconds slower alone. The
 * middle one keeps a vendor's clear wins; its limit is about what two late starts cost. */
static const double lags[] = {-INFINITY, 3, INFINITY};
enum { VARIANT_COUNT = NB_COUNT(lags), ROUNDS = 3 };

/* For one of the plan's choices: as chosen, and netbuild's own if that is another. */
typedef struct {
    nb_tactic *tactics[2];
    void *bindings[2];
    double lag, microseconds;
    bool runs;
} pairing;

typedef struct variant {
    const struct contest *contest;
    double lag;
    size_t replaced; /* choices */
    nb_recording *recording;
    bool is_current;
    double microseconds;
} variant;

typedef struct contest {
    nb_plan *plan;
    nb_chores chores;
    pairing *pairings;
    nb_scratch arena, workspace, packed, *ports; /* a port for each buffer */
    variant variants[VARIANT_COUNT];
} contest;

static bool takes_own(const variant *v, const pairing *p) {
    return p->tactics[1] && p->tactics[1]->usable && p->lag <= v->lag;
}

/* ---- Preparing ---- */

static nb_status make_rival(contest *c, size_t index, const nb_cache *rivals) {
    const nb_plan *plan = c->plan;
    const nb_choice *choice = &plan->choices.items[index];
    const nb_step *step = &plan->steps.items[choice->step];
    pairing *p = &c->pairings[index];
    p->tactics[0] = choice->tactics[0];
    /* Routines are the same in each variant, and may wait or be the caller's code. */
    p->runs = step->kind != NB_STEP_ROUTINE && !nb_step_is_idle(step, &plan->opt) &&
              nb_choice_may_run(plan, index, &plan->opt);
    const nb_blob *found = p->runs && nb_spec_calls_vendor(p->tactics[0]->spec.text)
                               ? nb_cache_find(rivals, nb_plan_key(plan, step).text)
                               : NULL;
    if (!found)
        return NB_OK;
    const nb_rival *rival = found->data;
    nb_device *device = p->tactics[0]->device;
    p->lag = rival->lag;
    p->microseconds = rival->microseconds;
    nb_status status = device->backend->make_tactic(device, &p->tactics[0]->problem,
                                                    rival->spec.text, &p->tactics[1]);
    if (status == NB_OK)
        status = device->backend->ready_tactics(device, &p->tactics[1], 1, NULL);
    return status == NB_ERROR_UNSUPPORTED ? NB_OK : status;
}

/* Zeros are valid wherever a value is an index. */
static nb_status reserve_zeros(contest *c, nb_scratch *memory, size_t size) {
    NB_TRY(nb_chores_reserve(&c->chores, memory, size));
    return c->chores.device->backend->fill(memory->address, 0, size, nb_chores_stream(&c->chores));
}

static nb_status prepare(contest *c) {
    const nb_plan *plan = c->plan;
    size_t workspace = 0, packed = 0;
    for (pairing *p = c->pairings; p < c->pairings + plan->choices.count; p++)
        for (int i = 0; i < 2 && p->runs && p->tactics[i] && p->tactics[i]->usable; i++) {
            NB_TRY(nb_tactic_bind(p->tactics[i], &plan->opt, &p->bindings[i]));
            workspace = p->tactics[i]->workspace > workspace ? p->tactics[i]->workspace : workspace;
            packed = p->tactics[i]->packed > packed ? p->tactics[i]->packed : packed;
        }
    for (size_t i = 0; i < plan->buffers.count; i++) {
        const nb_buffer *buffer = &plan->buffers.items[i];
        int64_t elements = nb_dims_volume(nb_shape_evaluate(&plan->opt, &buffer->node->shape));
        if (buffer->kind != NB_BUFFER_ARENA && buffer->kind != NB_BUFFER_WEIGHTS)
            NB_TRY(reserve_zeros(c, &c->ports[i],
                                 (size_t)nb_larger(elements, 0) *
                                     nb_type_size(buffer->node->place.type)));
    }
    if (packed)
        NB_TRY(reserve_zeros(c, &c->packed, packed));
    NB_TRY(reserve_zeros(c, &c->arena, plan->arena_size));
    return nb_chores_reserve(&c->chores, &c->workspace, workspace);
}

/* ---- Timing ---- */

static void *address_of(const contest *c, const nb_operand *operand) {
    if (operand->buffer == NB_NO_BUFFER)
        return NULL;
    const nb_buffer *buffer = &c->plan->buffers.items[operand->buffer];
    char *start = buffer->kind == NB_BUFFER_ARENA     ? (char *)c->arena.address + buffer->offset
                  : buffer->kind == NB_BUFFER_WEIGHTS ? buffer->address
                                                      : c->ports[operand->buffer].address;
    return start + nb_operand_offset(operand, &c->plan->opt, NULL);
}

/* Each step once, in a loop or a branch too. */
static nb_status enqueue_steps(void *state, nb_stream stream) {
    const variant *v = state;
    const nb_plan *plan = v->contest->plan;
    const nb_tactic *previous = NULL;
    for (size_t i = 0; i < plan->steps.count; i++) {
        const nb_step *step = &plan->steps.items[i];
        const pairing *p = &v->contest->pairings[plan->choice_of_step[i]];
        bool overlaps = step->pdl_independent && previous && previous->pdl_triggers_late;
        previous = p->runs ? p->tactics[takes_own(v, p)] : NULL;
        void *slots[NB_MAX_SLOTS];
        for (int slot = 0; slot < step->operand_count; slot++)
            slots[slot] = address_of(v->contest, &step->operands[slot]);
        nb_launch launch = {&plan->opt,
                            p->bindings[takes_own(v, p)],
                            slots,
                            v->contest->workspace.address,
                            stream,
                            .pdl_independent = overlaps,
                            .packed = v->contest->packed.address};
        NB_TRY(previous ? previous->methods->launch(previous, &launch) : NB_OK);
    }
    return NB_OK;
}

/* As a graph, since the host cannot launch a long plan as fast as it runs. */
static nb_status enqueue_plan(void *state, nb_stream stream) {
    variant *v = state;
    const nb_chores *chores = &v->contest->chores;
    return chores->device->backend->submit(chores->queue, enqueue_steps, v, &v->recording,
                                           &v->is_current, stream);
}

static nb_status time_variant(contest *c, variant *v, bool is_first) {
    double microseconds;
    if (is_first)
        NB_TRY(enqueue_plan(v, nb_chores_stream(&c->chores)));
    NB_TRY(c->chores.device->backend->time(c->chores.queue, enqueue_plan, v,
                                           c->variants[0].microseconds, &microseconds));
    v->microseconds = fmin(v->microseconds, microseconds);
    return NB_OK;
}

/* The variants take turns, so that a change of the GPU's clock favours none. */
static nb_status time_variants(contest *c, const nb_progress *progress) {
    static const char phase[] = "timing the whole plan";
    NB_TRY(nb_progress_report(progress, phase, 0, ROUNDS));
    for (size_t round = 0; round < ROUNDS; round++) {
        for (variant *v = c->variants; v < c->variants + VARIANT_COUNT; v++) {
            bool is_new = v == c->variants || v->replaced > v[-1].replaced;
            if (is_new && (round == 0 || v->microseconds < 2 * c->variants[0].microseconds))
                NB_TRY(time_variant(c, v, round == 0));
        }
        NB_TRY(nb_progress_report(progress, phase, round + 1, ROUNDS));
    }
    return NB_OK;
}

/* ---- Deciding ---- */

static const variant *fastest(const contest *c) {
    const variant *best = c->variants;
    for (const variant *v = c->variants; v < c->variants + VARIANT_COUNT; v++) {
        if (isfinite(v->microseconds))
            nb_log(NB_LOG_VERBOSE,
                   "the whole plan takes %.2f us with own kernels for %zu problems of vendors'",
                   v->microseconds, v->replaced);
        best = v->microseconds < best->microseconds ? v : best;
    }
    return best;
}

static void adopt(contest *c, const variant *winner) {
    for (size_t i = 0; i < c->plan->choices.count; i++) {
        pairing *p = &c->pairings[i];
        nb_choice *choice = &c->plan->choices.items[i];
        if (!takes_own(winner, p))
            continue;
        nb_choice_clear(choice);
        choice->tactics[choice->count++] = p->tactics[1];
        choice->microseconds = p->microseconds;
        p->tactics[1] = NULL;
    }
}

static nb_status hold(contest *c, nb_device *device, const nb_cache *rivals,
                      const nb_progress *progress) {
    for (size_t i = 0; i < c->plan->choices.count; i++) {
        NB_TRY(make_rival(c, i, rivals));
        for (variant *v = c->variants; v < c->variants + VARIANT_COUNT; v++)
            v->replaced += takes_own(v, &c->pairings[i]);
    }
    if (c->variants[VARIANT_COUNT - 1].replaced == 0)
        return NB_OK;
    NB_TRY(nb_chores_init(&c->chores, device));
    nb_status status = prepare(c);
    if (status == NB_OK)
        status = time_variants(c, progress);
    if (status == NB_OK || status == NB_ERROR_CANCELLED)
        return status;
    /* As when there is no room for the profile's arena beside the weights. */
    NB_TRY(device->backend->wait(c->chores.queue));
    nb_log(NB_LOG_WARNING, "the whole plan was not timed: %s", nb_last_error());
    for (variant *v = c->variants; v < c->variants + VARIANT_COUNT; v++)
        v->microseconds = INFINITY;
    return NB_OK;
}

static void release_trials(contest *c, nb_device *device) {
    nb_chores_release(&c->chores);
    for (const variant *v = c->variants; v < c->variants + VARIANT_COUNT; v++)
        if (v->recording)
            device->backend->destroy_recording(v->recording);
    for (size_t i = 0; c->pairings && i < 2 * c->plan->choices.count; i++)
        nb_tactic_unbind(c->pairings[i / 2].tactics[i % 2], c->pairings[i / 2].bindings[i % 2]);
    for (size_t i = 0; c->ports && i < c->plan->buffers.count; i++)
        nb_device_release(device, c->ports[i].address);
    nb_device_release(device, c->arena.address);
    nb_device_release(device, c->workspace.address);
    nb_device_release(device, c->packed.address);
    nb_free(c->ports);
}

nb_status nb_time_whole_plan(nb_plan *plan, nb_device *device, const nb_cache *rivals,
                             const nb_progress *progress) {
    if (rivals->entries.count == 0 || plan->steps.count < 2 || plan->allocation_count ||
        plan->unbounded.count || !nb_plan_runs_at_opt(plan))
        return NB_OK;
    contest c = {.plan = plan,
                 .pairings = NB_NEW(pairing, plan->choices.count),
                 .ports = NB_NEW(nb_scratch, plan->buffers.count)};
    for (size_t i = 0; i < VARIANT_COUNT; i++)
        c.variants[i] = (variant){&c, lags[i], .microseconds = INFINITY};
    nb_status status =
        c.pairings && c.ports ? hold(&c, device, rivals, progress) : NB_ERROR_OUT_OF_MEMORY;
    release_trials(&c, device);
    if (status == NB_OK)
        adopt(&c, fastest(&c));
    for (size_t i = 0; c.pairings && i < plan->choices.count; i++)
        nb_tactic_destroy(c.pairings[i].tactics[1]);
    nb_free(c.pairings);
    return status;
}
