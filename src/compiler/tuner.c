/* Inputs are made and outputs compared on the device, by regions of the tuner's own. */
#include "compiler/tuner.h"
#include "ir/chain.h"
#include <math.h>

enum { CHUNKS = 512 };
typedef enum { RANDOMIZE, POISON, COMPARE, CHORE_COUNT } chore;
enum { COUNT_SYMBOL, SEED_SYMBOL };

/* Among steps that have tactics to choose from, a uint8 is a float8 code. */
static const nb_type element_types[] = {NB_FLOAT32, NB_FLOAT16, NB_BFLOAT16,
                                        NB_FLOAT64, NB_INT8,    NB_UINT8};

typedef struct {
    nb_step step;
    nb_tactic *tactic;
} helper;

/* Device memory that grows as problems need it. */
typedef struct {
    void *address;
    size_t size;
} scratch;

struct nb_tuner {
    nb_device *device;
    nb_queue *queue;
    nb_pool pool;
    nb_sizes typical;
    helper helpers[CHORE_COUNT][NB_COUNT(element_types)];
    scratch slots[NB_MAX_SLOTS], workspace, summary;
    scratch expected[NB_MAX_PARTS]; /* by a slot's `result` */
};

/* ---- The tuner's own regions ---- */

static int with_bits(nb_region *region, nb_opcode code, int value, int64_t bits) {
    int literal = nb_region_literal(region, NB_UINT32, (nb_scalar){.integer = bits});
    return nb_region_apply(region, code, NB_UINT32, value, literal, 0);
}

static nb_type real_type(nb_type type) {
    return nb_type_is_float(type) ? nb_compute_type(type) : NB_FLOAT32;
}

/* Codes stand for values up to about 1. */
static double scale_of(nb_type codes) {
    return codes == NB_INT8 ? 0x1p-7 : 0x1p-5;
}

/* From a real value to an element of `type`, or back. */
static int convert(nb_region *region, nb_type type, bool to_element, int value) {
    if (nb_type_is_float(type))
        return value;
    nb_opcode code = type == NB_INT8 ? (to_element ? NB_QUANTIZE : NB_DEQUANTIZE)
                                     : (to_element ? NB_QUANTIZE_E4M3 : NB_DEQUANTIZE_E4M3);
    int scale = nb_region_literal(region, NB_FLOAT32, (nb_scalar){.real = scale_of(type)});
    return nb_region_apply(region, code, nb_opcode_result(code, NB_FLOAT32), value, scale,
                           nb_region_literal(region, NB_FLOAT32, (nb_scalar){.real = 0}));
}

/* Between -1 and 1, from a hash of the position. */
static int random_value(nb_region *region, nb_expr position, nb_type type) {
    int hash = nb_region_position(region, NB_UINT32, position);
    for (int round = 0; round < 2; round++) {
        hash = with_bits(region, NB_MUL, hash, 0x9E3779B1);
        hash = nb_region_apply(region, NB_XOR, NB_UINT32, hash,
                               with_bits(region, NB_SHIFT_RIGHT, hash, 15), 0);
    }
    int value = nb_region_apply(region, NB_CAST, type,
                                nb_region_apply(region, NB_CAST, NB_INT32, hash, 0, 0), 0, 0);
    return nb_region_apply(region, NB_MUL, type, value,
                           nb_region_literal(region, type, (nb_scalar){.real = 0x1p-31}), 0);
}

/* For each chunk of slots 1 and 2: their largest difference, then slot 2's largest magnitude. */
static void describe_comparison(nb_region *region, nb_type type, nb_expr count) {
    nb_pool *pool = region->pool;
    nb_type real = real_type(type);
    nb_expr chunks = nb_expr_number(pool, CHUNKS), length = nb_expr_div_up(pool, count, chunks);
    nb_expr which = nb_region_add_axis(region, nb_expr_number(pool, 2), false);
    nb_expr chunk = nb_region_add_axis(region, chunks, false);
    nb_expr at = nb_expr_add(pool, nb_expr_mul(pool, chunk, length),
                             nb_region_add_axis(region, length, true));
    nb_expr inside = nb_expr_less(pool, at, count);
    int got =
        nb_region_load(region, type, 1, at, nb_expr_min(pool, inside, nb_expr_not(pool, which)));
    int wanted = nb_region_load(region, type, 2, at, inside);
    got = convert(region, type, false, got);
    wanted = convert(region, type, false, wanted);
    int distance = nb_region_apply(region, NB_ABS, real,
                                   nb_region_apply(region, NB_SUB, real, got, wanted, 0), 0, 0);
    region->store.value = nb_region_apply(
        region, NB_CAST, NB_FLOAT32, nb_region_accumulate(region, NB_MAX, real, distance), 0, 0);
    region->store.type = NB_FLOAT32;
    region->store.index = nb_expr_add(pool, nb_expr_mul(pool, which, chunks), chunk);
}

static nb_status make_helper(nb_tuner *tuner, chore task, nb_type type, helper *made) {
    nb_pool *pool = &tuner->pool;
    nb_region *region = &made->step.region;
    nb_expr count = nb_expr_symbol(pool, COUNT_SYMBOL);
    made->step =
        (nb_step){.pool = pool, .slot_count = task == COMPARE ? 3 : 1, .region.pool = pool};
    if (task == COMPARE) {
        describe_comparison(region, type, count);
    } else {
        nb_expr at = region->store.index = nb_region_add_axis(region, count, false);
        nb_expr position = nb_expr_add(pool, at, nb_expr_symbol(pool, SEED_SYMBOL));
        region->store.type = type;
        /* An int8 has no NaN, so it gets a code that few results have. */
        nb_scalar poison = {.real = type == NB_INT8 ? 0.6 : NAN};
        int value = task == POISON ? nb_region_literal(region, real_type(type), poison)
                                   : random_value(region, position, real_type(type));
        region->store.value = convert(region, type, true, value);
    }
    NB_TRY(nb_region_finish(region));
    const nb_backend *backend = tuner->device->backend;
    NB_TRY(backend->make_tactic(tuner->device,
                                &(nb_problem){.step = &made->step, .opt = &tuner->typical},
                                NB_GENERATED, &made->tactic));
    return backend->ready_tactics(tuner->device, &made->tactic, 1, NULL);
}

static nb_status do_chore(nb_tuner *tuner, chore task, nb_type type, int64_t count, int64_t seed,
                          void *const *slots) {
    size_t index = 0;
    while (index + 1 < NB_COUNT(element_types) && element_types[index] != type)
        index++;
    helper *doer = &tuner->helpers[task][index];
    if (!doer->tactic)
        NB_TRY(make_helper(tuner, task, type, doer));
    nb_sizes sizes;
    NB_TRY(nb_sizes_init(&sizes, &tuner->pool, (int64_t[]){count, seed}));
    nb_launch launch = {.sizes = &sizes,
                        .slots = slots,
                        .stream = tuner->device->backend->own_stream(tuner->queue)};
    nb_status status = doer->tactic->methods->launch(doer->tactic, &launch);
    nb_sizes_release(&sizes);
    return status;
}

/* ---- Life ---- */

nb_status nb_tuner_create(nb_device *device, nb_tuner **tuner) {
    nb_tuner *made = *tuner = NB_NEW(nb_tuner, 1);
    if (!made)
        return NB_ERROR_OUT_OF_MEMORY;
    made->device = device;
    NB_TRY(nb_pool_init(&made->pool));
    nb_pool_add_symbol(&made->pool, "count", 0, (int64_t)1 << 40);
    nb_pool_add_symbol(&made->pool, "seed", 0, INT32_MAX);
    NB_TRY(made->pool.failed ? NB_NO_MEMORY
                             : nb_sizes_init(&made->typical, &made->pool, (int64_t[]){1 << 22, 0}));
    return device->backend->create_queue(device, &made->queue);
}

void nb_tuner_destroy(nb_tuner *tuner) {
    if (!tuner)
        return;
    if (tuner->queue)
        tuner->device->backend->destroy_queue(tuner->queue);
    for (int task = 0; task < CHORE_COUNT; task++)
        for (size_t type = 0; type < NB_COUNT(element_types); type++) {
            nb_tactic_destroy(tuner->helpers[task][type].tactic);
            nb_step_release(&tuner->helpers[task][type].step);
        }
    for (int slot = 0; slot < NB_MAX_SLOTS; slot++)
        nb_device_release(tuner->device, tuner->slots[slot].address);
    for (int result = 0; result < NB_MAX_PARTS; result++)
        nb_device_release(tuner->device, tuner->expected[result].address);
    nb_device_release(tuner->device, tuner->workspace.address);
    nb_device_release(tuner->device, tuner->summary.address);
    nb_sizes_release(&tuner->typical);
    nb_pool_release(&tuner->pool);
    nb_free(tuner);
}

static nb_status reserve(nb_tuner *tuner, scratch *memory, size_t size) {
    if (memory->address && size <= memory->size)
        return NB_OK;
    NB_TRY(tuner->device->backend->wait(tuner->queue));
    nb_device_release(tuner->device, memory->address);
    *memory = (scratch){NULL, size};
    return nb_device_allocate(tuner->device, size, &memory->address);
}

/* ---- Measuring ---- */

static nb_status prepare_operands(nb_tuner *tuner, const nb_plan *plan, const nb_step *step,
                                  void **slots) {
    for (int i = 0; i < step->slot_count; i++) {
        const nb_slot *slot = &step->slots[i];
        int64_t count = nb_evaluate(&plan->opt, slot->elements);
        size_t size = (size_t)count * nb_type_size(slot->type);
        slots[i] = plan->buffers.items[slot->buffer].address;
        if (slot->constant)
            continue;
        NB_TRY(reserve(tuner, &tuner->slots[i], size));
        slots[i] = tuner->slots[i].address;
        NB_TRY(nb_step_writes(step, i)
                   ? reserve(tuner, &tuner->expected[slot->result], size)
                   : do_chore(tuner, RANDOMIZE, slot->type, count, (int64_t)i << 24, &slots[i]));
    }
    return reserve(tuner, &tuner->summary, sizeof(float[2][CHUNKS]));
}

/* A value between two int8 codes may take either. This is how far that can move a result, which is
 * no fixed share of its range: the sums' codes may be far coarser than its own. */
static nb_status find_slack(nb_tuner *tuner, const nb_step *step, void *const *slots,
                            double *slack) {
    const double steepest = 1.5; /* of the activations: hard swish */
    const nb_codings *codes = &step->is.epilogue.codes;
    *slack = codes->result == NB_INT8 ? scale_of(NB_INT8) : 0;
    if (codes->sums != NB_INT8)
        return NB_OK;
    float scales[NB_FACTORS];
    NB_TRY(tuner->device->backend->copy(tuner->device, scales, slots[step->scales.slot],
                                        sizeof scales));
    double moved = scales[NB_ROUNDED_SUM_SCALE + NB_SCALE];
    if (step->is.epilogue.activation)
        moved *= steepest;
    if (codes->result)
        moved *= scale_of((nb_type)codes->result) / scales[NB_RESULT_SCALE + NB_SCALE];
    *slack += fabs(moved);
    return NB_OK;
}

/* The largest difference from the expected result beyond `slack`, over that result's largest
 * magnitude. It is 0 if the expected result is not finite, and so can prove nothing. */
static nb_status find_error(nb_tuner *tuner, const nb_slot *slot, int64_t count, void *result,
                            double slack, double *error) {
    const nb_backend *backend = tuner->device->backend;
    float summary[2][CHUNKS];
    NB_TRY(do_chore(
        tuner, COMPARE, slot->type, count, 0,
        (void *[]){tuner->summary.address, result, tuner->expected[slot->result].address}));
    NB_TRY(backend->wait(tuner->queue));
    NB_TRY(backend->copy(tuner->device, summary, tuner->summary.address, sizeof summary));
    double most[2] = {0, 1e-30};
    for (int which = 0; which < 2; which++)
        for (int i = 0; i < CHUNKS; i++)
            most[which] =
                fmax(most[which], isnan(summary[which][i]) ? INFINITY : summary[which][i]);
    *error = isfinite(most[1]) ? (most[0] - slack) / most[1] : 0;
    return NB_OK;
}

static double tolerance(const nb_step *step) {
    double loosest = 0;
    for (int i = 0; i < step->part_count; i++)
        loosest = fmax(loosest, tolerance(&step->parts[i]));
    if (step->kind == NB_STEP_CHAIN)
        return loosest;
    /* A sum that lies between two codes may go to either. */
    const nb_codings *codes = &step->is.epilogue.codes;
    if (codes->result == NB_FLOAT8_E4M3FN || codes->sums == NB_FLOAT8_E4M3FN)
        return 0.15;
    if (codes->result || codes->sums)
        return 5e-2;
    if (step->x.type == NB_BFLOAT16 || step->result.type == NB_BFLOAT16)
        return 4e-2;
    return step->x.type == NB_FLOAT16 || step->result.type == NB_FLOAT16 || step->allows_tf32 ||
                   codes->operands == NB_FLOAT8_E4M3FN
               ? 1e-2
               : 1e-4;
}

static nb_status check_and_time(nb_tuner *tuner, nb_trial *now, double to_beat,
                                double *microseconds) {
    const nb_backend *backend = tuner->device->backend;
    const nb_step *step = now->tactic->problem.step;
    for (int i = 0; i < step->slot_count; i++)
        if (nb_step_writes(step, i))
            NB_TRY(do_chore(tuner, POISON, step->slots[i].type,
                            nb_evaluate(now->launch.sizes, step->slots[i].elements), 0,
                            &now->launch.slots[i]));
    nb_status status = nb_enqueue_trial(now, backend->own_stream(tuner->queue));
    if (status == NB_ERROR_UNSUPPORTED)
        return NB_OK;
    NB_TRY(status);
    double error = 0, slack;
    NB_TRY(find_slack(tuner, step, now->launch.slots, &slack));
    for (int i = 0; i < step->slot_count && error <= tolerance(step); i++)
        if (nb_step_writes(step, i))
            NB_TRY(find_error(tuner, &step->slots[i],
                              nb_evaluate(now->launch.sizes, step->slots[i].elements),
                              now->launch.slots[i], slack, &error));
    if (error <= tolerance(step))
        return backend->time(tuner->queue, nb_enqueue_trial, now, to_beat, microseconds);
    nb_log(NB_LOG_WARNING,
           "tactic \"%s\" gave a wrong result for %s (relative error %.2g) and is not used",
           now->tactic->spec.text, nb_step_label(step).text, error);
    return NB_OK;
}

static nb_status measure(nb_tuner *tuner, nb_candidate *candidate, nb_launch launch,
                         double to_beat) {
    nb_trial now = {candidate->tactic, launch};
    void *binding;
    candidate->microseconds = INFINITY;
    nb_status status = now.tactic->usable ? nb_tactic_bind(now.tactic, launch.sizes, &binding)
                                          : NB_ERROR_UNSUPPORTED;
    if (status != NB_OK)
        return status == NB_ERROR_UNSUPPORTED ? NB_OK : status;
    now.launch.binding = binding;
    status = check_and_time(tuner, &now, to_beat, &candidate->microseconds);
    nb_tactic_unbind(now.tactic, binding);
    if (status != NB_OK)
        nb_prefix_error("timing tactic \"%s\" for %s", now.tactic->spec.text,
                        nb_step_label(now.tactic->problem.step).text);
    return status;
}

static nb_status measure_all(nb_tuner *tuner, nb_candidates *candidates, nb_launch launch,
                             double best) {
    for (size_t i = 0; i < candidates->count; i++) {
        nb_candidate *candidate = &candidates->items[i];
        NB_TRY(measure(tuner, candidate, launch, best));
        best = fmin(best, candidate->microseconds);
        nb_log(NB_LOG_VERBOSE, "%9.2f us  %s: %s", candidate->microseconds,
               nb_step_label(candidate->tactic->problem.step).text, candidate->tactic->spec.text);
    }
    return NB_OK;
}

static nb_status reserve_workspace(nb_tuner *tuner, const nb_candidates *candidates) {
    for (size_t i = 0; i < candidates->count; i++)
        if (candidates->items[i].tactic->usable)
            NB_TRY(reserve(tuner, &tuner->workspace, candidates->items[i].tactic->workspace));
    return NB_OK;
}

nb_status nb_tuner_measure(nb_tuner *tuner, const nb_plan *plan, nb_candidates *candidates) {
    const nb_tactic *generated = candidates->items[candidates->count - 1].tactic;
    void *slots[NB_MAX_SLOTS] = {0};
    NB_TRY(prepare_operands(tuner, plan, generated->problem.step, slots));
    NB_TRY(reserve_workspace(tuner, candidates));

    nb_launch launch = {.sizes = &plan->opt, .slots = slots, .workspace = tuner->workspace.address};
    void *result = slots[0];
    slots[0] = tuner->expected[0].address;
    NB_TRY(nb_enqueue_trial(&(nb_trial){generated, launch},
                            tuner->device->backend->own_stream(tuner->queue)));
    slots[0] = result;
    return measure_all(tuner, candidates, launch, INFINITY);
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
    NB_TRY(reserve(tuner, &tuner->workspace, plan->workspace_size));
    for (int part = 0; part < chain->part_count; part++) {
        const nb_slot *slots = steps[part].slots;
        scratch *result = &tuner->expected[(part + 1) % chain->part_count];
        NB_TRY(
            reserve(tuner, result,
                    (size_t)nb_evaluate(&plan->opt, slots->elements) * nb_type_size(slots->type)));
        made->slots[part][0] = result->address;
        for (int slot = 1; slot < steps[part].slot_count; slot++) {
            for (int i = 0; i < chain->slot_count; i++)
                if (chain->slots[i].buffer == slots[slot].buffer)
                    made->slots[part][slot] = operands[i];
            for (int i = 0; i < part; i++)
                if (steps[i].slots[0].buffer == slots[slot].buffer)
                    made->slots[part][slot] = made->slots[i][0];
        }
        const nb_tactic *tactic =
            plan->choices.items[plan->choice_of_step[first + (size_t)part]].tactics[0];
        NB_TRY(nb_tactic_bind(tactic, &plan->opt, &made->bindings[part]));
        made->trials[made->count++] = (nb_trial){tactic,
                                                 {.sizes = &plan->opt,
                                                  .binding = made->bindings[part],
                                                  .slots = made->slots[part],
                                                  .workspace = tuner->workspace.address}};
    }
    return NB_OK;
}

nb_status nb_tuner_measure_chain(nb_tuner *tuner, const nb_plan *plan, const nb_step *chain,
                                 size_t first, nb_candidates *candidates, double *separate) {
    const nb_backend *backend = tuner->device->backend;
    void *slots[NB_MAX_SLOTS] = {0};
    NB_TRY(prepare_operands(tuner, plan, chain, slots));
    NB_TRY(reserve_workspace(tuner, candidates));
    separate_steps steps = {0};
    nb_status status = prepare_separate(tuner, plan, chain, first, slots, &steps);
    if (status == NB_OK) /* a first launch may load code, which must not count against it */
        status = enqueue_separate(&steps, backend->own_stream(tuner->queue));
    if (status == NB_OK)
        status = backend->time(tuner->queue, enqueue_separate, &steps, INFINITY, separate);
    for (int i = 0; i < steps.count; i++)
        nb_tactic_unbind(steps.trials[i].tactic, steps.bindings[i]);
    NB_TRY(status);
    nb_log(NB_LOG_VERBOSE, "%9.2f us  %s: as separate steps", *separate, nb_step_label(chain).text);
    nb_launch launch = {.sizes = &plan->opt, .slots = slots, .workspace = tuner->workspace.address};
    return measure_all(tuner, candidates, launch, *separate);
}
