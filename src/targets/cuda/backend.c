/* The CUDA target's entry points, and its families of tactics. */
#include "ir/step/chain.h"
#include "targets/cuda/codegen/kernel.h"
#include "targets/cuda/kernels/routines/routines.h"

enum {
    MATMULS = 1 << NB_STEP_MATMUL,
    CONVS = 1 << NB_STEP_CONV,
    ATTENTIONS = 1 << NB_STEP_ATTENTION,
    CHAINS = 1 << NB_STEP_CHAIN,
    DECONVS = CHAINS << 1,       /* transposed convolutions, which are not among CONVS */
    CODED_MATMULS = CHAINS << 2, /* whose weights are codes, and likewise not among MATMULS */
    CODED_CHAINS = CHAINS << 3,  /* that have such a part */
    CONDITIONAL = CHAINS << 4,   /* chains, with codes or without */
    PRODUCTS = MATMULS | CONVS | DECONVS
};

typedef struct {
    const nb_cuda_family *family;
    int kinds; /* of the steps that it is asked about, with a bit for each */
    nb_cuda_last_resort *last_resort;
} entry;

/* With nothing timed, a step takes the first that proposes something. Last resorts are asked
 * from the last to the first. */
static const entry families[] = {
    {&nb_direct_family, CONVS | DECONVS, nb_direct_last_resort},
    {&nb_depthwise_family, CONVS, NULL},
    {&nb_planar_family, CONVS, NULL},
    {&nb_stem_family, CONVS, NULL},
    {&nb_gemv_family, MATMULS | CODED_MATMULS | CHAINS | CODED_CHAINS | CONDITIONAL,
     nb_gemv_last_resort},
    {&nb_cublaslt_family, PRODUCTS, nb_cublaslt_last_resort},
    {&nb_cudnn_conv_family, CONVS | DECONVS, nb_cudnn_conv_last_resort},
    {&nb_gemm_family, MATMULS | CODED_MATMULS | CONVS | CHAINS, NULL},
    {&nb_phases_family, DECONVS, NULL},
    {&nb_attention_family, ATTENTIONS, NULL},
    {&nb_cudnn_attention_family, ATTENTIONS, NULL},
    {&nb_widened_family, PRODUCTS, NULL},
    {&nb_generated_family, ~(CHAINS | CODED_CHAINS | CONDITIONAL), NULL},
    {&nb_bottleneck_family, CHAINS, NULL},
    {&nb_squeeze_family, CHAINS, NULL},
    {&nb_excitation_family, CHAINS, NULL},
    {&nb_fused_gemm_family, CHAINS, NULL}};

static int kind_of(const nb_step *step) {
    if (nb_chain_is_conditional(step))
        return CONDITIONAL;
    if (nb_step_reads_codes(step))
        return step->kind == NB_STEP_CHAIN ? CODED_CHAINS : CODED_MATMULS;
    return step->kind == NB_STEP_CONV && step->attributes.transposed ? DECONVS : 1 << step->kind;
}

static const entry *entry_of(const char *spec, const nb_step *step) {
    for (const entry *own = families; own < families + NB_COUNT(families); own++)
        if (own->kinds & kind_of(step) && nb_spec_is(spec, own->family->name))
            return own;
    return NULL;
}

static bool serves(const nb_cuda_device *device, const entry *own, const nb_problem *problem) {
    return own->kinds & kind_of(problem->step) &&
           !nb_spec_uses(own->family->name, device->excluded);
}

static nb_status propose(nb_device *base, const nb_problem *problem, nb_specs *specs) {
    nb_cuda_device *device = (nb_cuda_device *)base;
    const entry *end = families + NB_COUNT(families);
    for (const entry *own = families; own < end; own++)
        if (own->family->propose && serves(device, own, problem))
            NB_TRY(own->family->propose(device, problem, specs));
    for (size_t i = 0; i < specs->count; i++)
        if (!nb_spec_calls_vendor(specs->items[i].text))
            return NB_OK;
    for (size_t i = NB_COUNT(families); i-- > 0;)
        if (families[i].last_resort && serves(device, &families[i], problem))
            NB_TRY(families[i].last_resort(device, problem, specs));
    return NB_OK;
}

static nb_status make_of_family(nb_device *base, const nb_problem *problem, const char *spec,
                                nb_tactic **tactic) {
    nb_cuda_device *device = (nb_cuda_device *)base;
    const entry *own = entry_of(spec, problem->step);
    if (!own || !serves(device, own, problem))
        return NB_DECLINE(spec);
    return problem->step->kind == NB_STEP_ROUTINE && nb_node_is_builtin_routine(problem->step->node)
               ? nb_cuda_make_routine(device, problem, tactic)
               : own->family->make(device, problem, spec, tactic);
}

static nb_status make_tactic(nb_device *device, const nb_problem *problem, const char *spec,
                             nb_tactic **tactic) {
    const size_t *requests = &((nb_cuda_device *)device)->requests.count, first = *requests;
    NB_TRY(make_of_family(device, problem, spec, tactic));
    (*tactic)->first_kernel = first;
    (*tactic)->end_kernel = *requests;
    return NB_OK;
}

static void give_up(nb_tactic *tactic, nb_severity severity, const char *reason) {
    nb_log(severity, "tactic \"%s\" is not used for %s: %s", tactic->spec.text,
           nb_step_label(tactic->problem.step).text, reason);
    tactic->usable = false;
}

nb_status nb_cuda_ready_tactic(nb_tactic *tactic, const nb_cache *cache) {
    const entry *own = entry_of(tactic->spec.text, tactic->problem.step);
    nb_status status = own && own->family->ready ? own->family->ready(tactic, cache) : NB_OK;
    if (status != NB_ERROR_UNSUPPORTED && status != NB_ERROR_DEVICE)
        return status;
    give_up(tactic, status == NB_ERROR_DEVICE ? NB_LOG_WARNING : NB_LOG_VERBOSE, nb_last_error());
    return NB_OK;
}

static nb_status check_kernels(const nb_cuda_device *device, nb_tactic *tactic) {
    for (size_t i = tactic->first_kernel; tactic->usable && i < tactic->end_kernel; i++) {
        const char *failure = device->requests.items[i]->failure;
        if (failure && !nb_step_has_choices(tactic->problem.step))
            return NB_FAIL(NB_ERROR_DEVICE, "%s", failure);
        if (failure)
            give_up(tactic, NB_LOG_WARNING, failure);
    }
    return NB_OK;
}

/* Job i is tactic i's own work; after those come the device's kernels. */
static nb_status do_job(nb_cuda_device *device, nb_tactic *const *tactics, size_t count, size_t job,
                        const nb_cache *cache) {
    nb_kernel *kernel = job < count ? NULL : device->kernels.items[job - count];
    if (kernel && (!kernel->text || !kernel->users))
        return NB_OK;
    int previous;
    NB_TRY(nb_cuda_enter(&device->base, &previous));
    nb_status status =
        kernel ? nb_kernel_ready(device, kernel, cache) : nb_cuda_ready_tactic(tactics[job], cache);
    nb_cuda_leave(&device->base, previous);
    return status;
}

static nb_status ready_tactics(nb_device *base, nb_tactic *const *tactics, size_t count,
                               const nb_cache *cache) {
    nb_cuda_device *device = (nb_cuda_device *)base;
    size_t jobs = count + device->kernels.count;
    nb_sticky failure = {0};
    atomic_bool failed = false;
#pragma omp parallel for schedule(dynamic)
    for (size_t job = 0; job < jobs; job++) {
        nb_status status = failed ? NB_OK : do_job(device, tactics, count, job, cache);
        if (status != NB_OK && !atomic_exchange(&failed, true))
            nb_sticky_keep(&failure, status);
    }
    NB_TRY(nb_sticky_status(&failure));
    for (size_t i = 0; i < count; i++)
        NB_TRY(check_kernels(device, tactics[i]));
    return NB_OK;
}

const nb_backend nb_cuda_backend = {
    .target = NB_TARGET_CUDA,
    .name = "cuda",
    .abilities = &nb_cuda_abilities,
    .count_devices = nb_cuda_count_devices,
    .open = nb_cuda_open,
    .close = nb_cuda_close,
    .propose = propose,
    .make_tactic = make_tactic,
    .ready_tactics = ready_tactics,
    .allocate = nb_cuda_allocate,
    .release = nb_cuda_release,
    .copy = nb_cuda_copy,
    .copy_rows = nb_cuda_copy_rows,
    .fill = nb_cuda_fill,
    .check_address = nb_cuda_check_address,
    .enter = nb_cuda_enter,
    .leave = nb_cuda_leave,
    .take_fault = nb_cuda_take_fault,
    .return_fault = nb_cuda_return_fault,
    .create_queue = nb_cuda_create_queue,
    .destroy_queue = nb_cuda_destroy_queue,
    .keep_launches = nb_cuda_keep_launches,
    .launch = nb_cuda_launch_step,
    .record = nb_cuda_record,
    .submit = nb_cuda_submit,
    .submit_stepwise = nb_cuda_submit_stepwise,
    .is_captured = nb_cuda_is_captured,
    .read = nb_cuda_read,
    .record_event = nb_cuda_record_event,
    .destroy_recording = nb_cuda_destroy_recording,
    .own_stream = nb_cuda_own_stream,
    .wait = nb_cuda_wait,
    .time = nb_cuda_time,
};
