#include "tuning/tuner.h"
#include "ir/step/chain.h"
#include "tuning/operands.h"
#include "tuning/tolerance.h"
#include <math.h>

struct nb_tuner {
    nb_chores chores;
    nb_scratch slots[NB_MAX_SLOTS], workspace, nans;
    nb_scratch expected[NB_MAX_SLOTS]; /* for each slot that is written */
    nb_scratch packed[NB_MAX_PARTS];
};

nb_status nb_tuner_create(nb_device *device, nb_tuner **tuner) {
    *tuner = NB_NEW(nb_tuner, 1);
    return *tuner ? nb_chores_init(&(*tuner)->chores, device) : NB_ERROR_OUT_OF_MEMORY;
}

void nb_tuner_destroy(nb_tuner *tuner) {
    if (!tuner)
        return;
    nb_device *device = tuner->chores.device;
    nb_chores_release(&tuner->chores);
    for (int slot = 0; slot < NB_MAX_SLOTS; slot++) {
        nb_device_release(device, tuner->slots[slot].address);
        nb_device_release(device, tuner->expected[slot].address);
    }
    for (int part = 0; part < NB_MAX_PARTS; part++)
        nb_device_release(device, tuner->packed[part].address);
    nb_device_release(device, tuner->workspace.address);
    nb_device_release(device, tuner->nans.address);
    nb_free(tuner);
}

/* ---- One candidate ---- */

/* Bytes of it are a NaN in every floating-point type. An int8 has none, and gets a rare value. */
static int poison_for(nb_type type) {
    return type == NB_INT8 ? 0x6D : 0xFF;
}

static nb_status poison(nb_tuner *tuner, const nb_operand *operand, void *address,
                        const nb_sizes *sizes) {
    return tuner->chores.device->backend->fill(address, poison_for(operand->view.type),
                                               nb_operand_bytes(operand, sizes),
                                               nb_chores_stream(&tuner->chores));
}

static nb_status pack(nb_tuner *tuner, nb_scratch *memory, nb_trial *now) {
    if (!now->tactic->packed)
        return NB_OK;
    NB_TRY(nb_chores_reserve(&tuner->chores, memory, now->tactic->packed));
    now->launch.packed = memory->address;
    now->launch.stream = nb_chores_stream(&tuner->chores);
    NB_TRY(now->tactic->methods->pack(now->tactic, &now->launch));
    return tuner->chores.device->backend->wait(
        tuner->chores.queue); /* kernels fetch weights early */
}

/* Neither the results nor the workspace may hold what an earlier candidate has computed. The gaps
 * of a result stay poisoned, so a write to one shows. */
static nb_status run_afresh(nb_tuner *tuner, nb_trial *now) {
    const nb_backend *backend = tuner->chores.device->backend;
    const nb_step *step = now->tactic->problem.step;
    nb_stream stream = nb_chores_stream(&tuner->chores);
    for (int i = 0; i < step->operand_count; i++)
        if (nb_step_writes(step, i))
            NB_TRY(poison(tuner, &step->operands[i], now->launch.slots[i], now->launch.sizes));
    if (now->tactic->workspace)
        NB_TRY(backend->fill(now->launch.workspace, poison_for(NB_FLOAT32), now->tactic->workspace,
                             stream));
    return nb_enqueue_trial(now, stream);
}

static nb_status check_results(nb_tuner *tuner, const nb_trial *now) {
    const nb_step *step = now->tactic->problem.step;
    for (int i = 0; i < step->operand_count; i++) {
        const nb_operand *slot = &step->operands[i];
        nb_comparison found;
        if (!nb_step_writes(step, i))
            continue;
        NB_TRY(nb_chores_compare(&tuner->chores, now->launch.slots[i], tuner->expected[i].address,
                                 slot->view.type, nb_evaluate(now->launch.sizes, slot->elements),
                                 &found));
        if (found.magnitude < 0)
            return NB_FAIL(NB_ERROR_UNSUPPORTED,
                           "no expected value is finite, so none can check it");
        double error = nb_relative_error(step, i, found);
        if (!(error <= nb_tolerance(step)))
            return NB_FAIL(NB_ERROR_WRONG_RESULT, "it gave a wrong result (relative error %.2g)",
                           error);
    }
    return NB_OK;
}

static nb_status check_written(nb_tuner *tuner, const nb_trial *now) {
    const nb_operand *slot = now->tactic->problem.step->operands;
    unsigned char start[1024];
    int64_t gap =
        nb_evaluate(now->launch.sizes, slot->view.offset) * (int64_t)nb_type_size(slot->view.type);
    size_t size = (size_t)nb_smaller(
        nb_larger((int64_t)nb_operand_bytes(slot, now->launch.sizes) - gap, 0), sizeof start);
    NB_TRY(nb_device_read(tuner->chores.device, start, (char *)now->launch.slots[0] + gap, size,
                          nb_chores_stream(&tuner->chores)));
    for (size_t i = 0; i < size; i++)
        if (start[i] != poison_for(slot->view.type))
            return NB_OK;
    return NB_FAIL(NB_ERROR_WRONG_RESULT, "it gave a wrong result (it wrote nothing)");
}

/* A maximum of 0 and a NaN is often 0, which would make an overflow look like a result. */
static nb_status check_nan_stays(nb_tuner *tuner, nb_trial now) {
    const nb_step *step = now.tactic->problem.step;
    size_t size = nb_operand_bytes(&step->operands[step->x.slot], now.launch.sizes);
    void *slots[NB_MAX_SLOTS];
    memcpy(slots, now.launch.slots, (size_t)step->operand_count * sizeof *slots);
    NB_TRY(nb_chores_reserve(&tuner->chores, &tuner->nans, size));
    slots[step->x.slot] = tuner->nans.address;
    now.launch.slots = slots;
    NB_TRY(tuner->chores.device->backend->fill(tuner->nans.address, poison_for(step->x.type), size,
                                               nb_chores_stream(&tuner->chores)));
    NB_TRY(run_afresh(tuner, &now));
    nb_comparison found;
    NB_TRY(nb_chores_compare(&tuner->chores, slots[0], slots[0], step->operands->view.type,
                             nb_evaluate(now.launch.sizes, step->operands->elements), &found));
    return found.magnitude < 0 ? NB_OK
                               : NB_FAIL(NB_ERROR_UNSUPPORTED, "its activation hides a NaN");
}

/* What goes wrong with one candidate costs only that one, unless it has killed the device. */
static nb_status drop(nb_tuner *tuner, nb_tactic *tactic, nb_status failure) {
    nb_label label = nb_step_label(tactic->problem.step);
    tactic->usable = false;
    nb_log(failure == NB_ERROR_UNSUPPORTED ? NB_LOG_VERBOSE : NB_LOG_WARNING,
           "tactic \"%s\" is not used for %s: %s", tactic->spec.text, label.text, nb_last_error());
    nb_status status = tuner->chores.device->backend->wait(tuner->chores.queue);
    if (status != NB_OK)
        nb_prefix_error("tactic \"%s\" for %s has left the GPU unusable to this process; build "
                        "again with its family of tactics excluded",
                        tactic->spec.text, label.text);
    return status;
}

/* A candidate that `is_reference` is taken at its word, if it writes something. */
static nb_status measure(nb_tuner *tuner, nb_candidate *candidate, nb_launch launch,
                         bool is_reference, double to_beat) {
    nb_trial now = {candidate->tactic, launch};
    void *binding = NULL;
    candidate->microseconds = INFINITY;
    if (!now.tactic->usable)
        return NB_OK;
    nb_status status = now.tactic->workspace ? nb_chores_reserve(&tuner->chores, &tuner->workspace,
                                                                 now.tactic->workspace)
                                             : NB_OK;
    if (status != NB_OK)
        return drop(tuner, candidate->tactic, status);
    status = nb_tactic_bind(now.tactic, launch.sizes, &binding);
    now.launch.binding = binding;
    now.launch.workspace = tuner->workspace.address;
    if (status == NB_OK)
        status = pack(tuner, tuner->packed, &now);
    if (status == NB_OK && now.tactic->may_hide_nan)
        status = check_nan_stays(tuner, now);
    if (status == NB_OK)
        status = run_afresh(tuner, &now);
    if (status == NB_OK)
        status = is_reference ? check_written(tuner, &now) : check_results(tuner, &now);
    double microseconds = INFINITY;
    if (status == NB_OK && !is_reference)
        status = tuner->chores.device->backend->time(tuner->chores.queue, nb_enqueue_trial, &now,
                                                     to_beat, &microseconds);
    nb_tactic_unbind(now.tactic, binding);
    if (status == NB_OK)
        candidate->microseconds = microseconds;
    return status == NB_OK || status == NB_ERROR_OUT_OF_MEMORY
               ? status
               : drop(tuner, candidate->tactic, status);
}

/* ---- All candidates ---- */

static nb_status prepare_operands(nb_tuner *tuner, const nb_plan *plan, const nb_step *step,
                                  void **slots) {
    for (int i = 0; i < step->operand_count; i++)
        if (step->operands[i].access != NB_READ)
            NB_TRY(nb_chores_reserve(&tuner->chores, &tuner->expected[i],
                                     nb_operand_bytes(&step->operands[i], &plan->opt)));
    return nb_make_operands(&tuner->chores, plan, step, tuner->slots, slots);
}

/* The addresses for a run that writes what is expected. */
static void *expecting(const nb_tuner *tuner, const nb_step *step, void *const *slots, int slot) {
    return step->operands[slot].access == NB_READ ? slots[slot] : tuner->expected[slot].address;
}

static nb_status measure_all(nb_tuner *tuner, nb_candidates *candidates, nb_launch launch,
                             double best) {
    for (size_t i = 0; i < candidates->count; i++) {
        nb_candidate *candidate = &candidates->items[i];
        NB_TRY(measure(tuner, candidate, launch, false, best));
        best = fmin(best, candidate->microseconds);
        nb_log(NB_LOG_VERBOSE, "%9.2f us  %s: %s", candidate->microseconds,
               nb_step_label(candidate->tactic->problem.step).text, candidate->tactic->spec.text);
    }
    return NB_OK;
}

nb_status nb_tuner_measure(nb_tuner *tuner, const nb_plan *plan, nb_candidates *candidates,
                           bool *is_checked) {
    const nb_step *step = candidates->items->tactic->problem.step;
    *is_checked = true;
    void *slots[NB_MAX_SLOTS] = {0}, *expected[NB_MAX_SLOTS];
    NB_TRY(prepare_operands(tuner, plan, step, slots));
    for (int slot = 0; slot < step->operand_count; slot++)
        expected[slot] = expecting(tuner, step, slots, slot);
    nb_launch launch = {.sizes = &plan->opt, .slots = expected};
    /* Should the generated form fail, the likeliest candidate stands in, as in an untuned engine.
     */
    nb_candidate *reference = NULL;
    for (size_t i = 0; i < candidates->count && !(reference && reference->tactic->usable); i++) {
        reference = &candidates->items[(i + candidates->count - 1) % candidates->count];
        NB_TRY(measure(tuner, reference, launch, true, INFINITY));
    }
    launch.slots = slots;
    bool has_reference = reference && reference->tactic->usable;
    NB_TRY(measure_all(tuner, candidates, launch, INFINITY));
    for (size_t i = 0; i < candidates->count; i++)
        if (candidates->items[i].tactic->usable)
            return NB_OK;
    if (has_reference) { /* nothing that it computes is finite, as under a mask that hides all */
        reference->tactic->usable = true;
        reference->microseconds = 0;
        *is_checked = false;
    }
    return NB_OK;
}

/* ---- Chains ---- */

/* The steps that a chain stands for. They read its operands, and write what is expected of it. */
typedef struct {
    int count;
    nb_trial trials[NB_MAX_PARTS];
    void *slots[NB_MAX_PARTS][NB_MAX_SLOTS], *bindings[NB_MAX_PARTS];
} separate_steps;

static nb_status enqueue_separate(void *state, nb_stream stream) {
    separate_steps *steps = state;
    for (int i = 0; i < steps->count; i++)
        NB_TRY(nb_enqueue_trial(&steps->trials[i], stream));
    return NB_OK;
}

static nb_status prepare_separate(nb_tuner *tuner, const nb_plan *plan, const nb_step *chain,
                                  size_t first, void *const *operands, separate_steps *made) {
    const nb_step *steps = &plan->steps.items[first];
    for (int part = 0; part < chain->part_count; part++) {
        for (int slot = 0; slot < steps[part].operand_count; slot++) {
            const nb_operand *own = &steps[part].operands[slot];
            made->slots[part][slot] = expecting(tuner, chain, operands, nb_chain_slot(chain, own));
            if (own->access != NB_READ)
                NB_TRY(poison(tuner, own, made->slots[part][slot], &plan->opt));
        }
        const nb_tactic *tactic =
            plan->choices.items[plan->choice_of_step[first + (size_t)part]].tactics[0];
        NB_TRY(nb_chores_reserve(&tuner->chores, &tuner->workspace, tactic->workspace));
        NB_TRY(nb_tactic_bind(tactic, &plan->opt, &made->bindings[part]));
        made->trials[made->count++] = (nb_trial){
            tactic,
            {.sizes = &plan->opt, .binding = made->bindings[part], .slots = made->slots[part]}};
    }
    for (int part = 0; part < made->count; part++) {
        made->trials[part].launch.workspace = tuner->workspace.address;
        NB_TRY(pack(tuner, &tuner->packed[part], &made->trials[part]));
    }
    return NB_OK;
}

nb_status nb_tuner_measure_chain(nb_tuner *tuner, const nb_plan *plan, const nb_step *chain,
                                 size_t first, nb_candidates *candidates, double *separate) {
    nb_chores *chores = &tuner->chores;
    void *slots[NB_MAX_SLOTS] = {0};
    NB_TRY(prepare_operands(tuner, plan, chain, slots));
    separate_steps steps = {0};
    nb_status status = prepare_separate(tuner, plan, chain, first, slots, &steps);
    if (status == NB_OK) /* a first launch may load code, which must not count against it */
        status = enqueue_separate(&steps, nb_chores_stream(chores));
    if (status == NB_OK)
        status = chores->device->backend->time(chores->queue, enqueue_separate, &steps, INFINITY,
                                               separate);
    for (int i = 0; i < steps.count; i++)
        nb_tactic_unbind(steps.trials[i].tactic, steps.bindings[i]);
    NB_TRY(status);
    nb_log(NB_LOG_VERBOSE, "%9.2f us  %s: as separate steps", *separate, nb_step_label(chain).text);
    return measure_all(tuner, candidates, (nb_launch){.sizes = &plan->opt, .slots = slots},
                       *separate);
}
