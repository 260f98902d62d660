/* The CPU target's entry points. */
#include "base/fork.h"
#include "targets/cpu/attention/attention.h"
#include "targets/cpu/bounds.h"
#include "targets/cpu/cpu.h"
#include "targets/cpu/gemv.h"
#include "targets/cpu/quantized/quantized.h"
#include "targets/cpu/routines.h"
#include <omp.h>
#include <stdio.h>
#include <sys/utsname.h>
#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

/* ---- The device ---- */

/* Found once: the device is opened for every constant that is folded. */
static nb_device host;

static nb_label processor_name(void) {
    nb_label name = {""};
#ifdef __x86_64__
    unsigned brand[13] = {0};
    for (unsigned i = 0, *part = brand; i < 3; i++, part += 4)
        __get_cpuid(0x80000002 + i, part, part + 1, part + 2, part + 3);
    char *rest;
    for (char *word = strtok_r((char *)brand, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        nb_label_append(&name, "%s%s", name.text[0] ? " " : "", word);
#endif
    struct utsname system;
    if (!name.text[0])
        nb_label_append(&name, "%s CPU", uname(&system) == 0 ? system.machine : "unknown");
    return name;
}

static void describe_host(void) {
    host.backend = &nb_cpu_backend;
    host.info.memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)getpagesize();
    host.identity = processor_name();
    snprintf(host.info.name, sizeof host.info.name, "%s", host.identity.text);
#ifdef NB_WITH_ONEDNN
    snprintf(host.info.libraries, sizeof host.info.libraries, "%s", nb_onednn_version().text);
    nb_label_append(&host.identity, ", %s", host.info.libraries);
#endif
}

static nb_status count_devices(int *count) {
    *count = 1;
    return NB_OK;
}

static nb_status open_device(const nb_device_options *options, nb_device **device) {
    /* OpenMP ends the process if it cannot start its threads. */
    int most_threads = (int)nb_larger(1024, omp_get_num_procs());
    if (options->threads > most_threads)
        return NB_INVALID("the number of threads is %d, and can be %d at most", options->threads,
                          most_threads);
    static pthread_once_t described = PTHREAD_ONCE_INIT;
    if (options->device != 0 && options->device != NB_CURRENT_DEVICE)
        return NB_INVALID("there is no device %d: the CPU target has only device 0",
                          options->device);
    nb_cpu_device *opened = NB_NEW(nb_cpu_device, 1);
    if (!opened)
        return NB_ERROR_OUT_OF_MEMORY;
    pthread_once(&described, describe_host);
    opened->base = host;
    opened->base.info.processors = options->threads ? options->threads : omp_get_max_threads();
    opened->base.offline = options->offline;
    opened->excluded = options->excluded;
    *device = &opened->base;
    return NB_OK;
}

static void close_device(nb_device *device) {
#ifdef NB_WITH_ONEDNN
    nb_fork_hold();
    nb_onednn_close(((nb_cpu_device *)device)->onednn);
    nb_fork_allow();
#endif
    nb_free(device);
}

/* ---- Tactics ---- */

typedef struct {
    nb_tactic base;
    nb_interpreter *interpreter;
} generated_tactic;

static nb_status launch_generated(const nb_tactic *tactic, const nb_launch *launch) {
    size_t room[NB_MAX_SLOTS];
    nb_step_bounds(tactic->problem.step, launch->sizes, room);
    nb_interpreter_run(((const generated_tactic *)tactic)->interpreter, launch, room);
    return NB_OK;
}

static void destroy_generated(nb_tactic *tactic) {
    nb_interpreter_destroy(((generated_tactic *)tactic)->interpreter);
    nb_free(tactic);
}

static nb_status propose(nb_device *device, const nb_problem *problem, nb_specs *specs) {
    if (nb_step_has_codes(problem->step) || nb_step_is_quantized(problem->step))
        return nb_specs_add(specs, NB_CPU_QUANTIZED);
    if (nb_cpu_gemv_applies(problem->step) &&
        !nb_spec_uses(NB_CPU_GEMV, ((nb_cpu_device *)device)->excluded))
        NB_TRY(nb_specs_add(specs, NB_CPU_GEMV));
#ifdef NB_WITH_ONEDNN
    if (problem->step->kind != NB_STEP_ATTENTION)
        NB_TRY(nb_specs_add(specs, NB_ONEDNN));
#endif
    return NB_OK;
}

static nb_status make_tactic(nb_device *device, const nb_problem *problem, const char *spec,
                             nb_tactic **tactic) {
    static const nb_tactic_methods methods = {.launch = launch_generated,
                                              .destroy = destroy_generated};
#ifdef NB_WITH_ONEDNN
    if (nb_spec_is(spec, NB_ONEDNN)) {
        nb_fork_hold();
        nb_status made = nb_onednn_make_tactic((nb_cpu_device *)device, problem, tactic);
        nb_fork_allow();
        return made;
    }
#endif
    if (nb_spec_is(spec, NB_CPU_GEMV))
        return nb_cpu_make_gemv(device, problem, tactic);
    if (nb_spec_is(spec, NB_CPU_QUANTIZED))
        return nb_cpu_make_quantized(device, problem, tactic);
    if (!nb_spec_is(spec, NB_GENERATED))
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "the CPU target has no tactic \"%s\"", spec);
    if (problem->step->kind == NB_STEP_ROUTINE && nb_node_is_builtin_routine(problem->step->node))
        return nb_cpu_make_routine(device, problem, tactic);
    if (problem->step->kind == NB_STEP_ATTENTION)
        return nb_cpu_make_attention(device, problem, tactic);
    generated_tactic *made = nb_tactic_create(sizeof *made, &methods, device, problem, spec);
    if (!made)
        return NB_ERROR_OUT_OF_MEMORY;
    nb_status status =
        nb_interpreter_create(&problem->step->region, device->info.processors, &made->interpreter);
    /* nb_run_on_host asks for `once`: other threads may be reading its pool. */
    bool runs_often = !nb_spec_number(spec, "once", 0);
    if (status == NB_OK && runs_often)
        status = nb_interpreter_split_axes(&made->interpreter);
    if (status == NB_OK && runs_often)
        status = nb_interpreter_add_variants(made->interpreter, &problem->step->region);
    if (status != NB_OK) {
        destroy_generated(&made->base);
        return status;
    }
    made->base.workspace = nb_interpreter_workspace(made->interpreter);
    *tactic = &made->base;
    return NB_OK;
}

static nb_status ready_tactics(nb_device *device, nb_tactic *const *tactics, size_t count,
                               const nb_cache *cache) {
    (void)device, (void)tactics, (void)count, (void)cache;
    return NB_OK;
}

const nb_backend nb_cpu_backend = {
    .target = NB_TARGET_CPU,
    .name = "cpu",
    .abilities = &nb_cpu_abilities,
    .uses_host_memory = true,
    .count_devices = count_devices,
    .open = open_device,
    .close = close_device,
    .propose = propose,
    .make_tactic = make_tactic,
    .ready_tactics = ready_tactics,
};
