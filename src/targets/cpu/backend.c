/* The CPU target's entry points. */
#include "targets/cpu/cpu.h"
#include <omp.h>
#include <unistd.h>

static nb_status count_devices(int *count) {
    *count = 1;
    return NB_OK;
}

static nb_status open_device(const nb_device_options *options, nb_device **device) {
    if (options->device != 0 && options->device != NB_CURRENT_DEVICE)
        return NB_INVALID("there is no device %d: the CPU target has only device 0",
                          options->device);
    *device = NB_NEW(nb_device, 1);
    if (!*device)
        return NB_ERROR_OUT_OF_MEMORY;
    **device = (nb_device){
        .backend = &nb_cpu_backend,
        .info = {.name = "CPU",
                 .memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)getpagesize(),
                 .processors = options->threads ? options->threads : omp_get_max_threads()},
        .offline = options->offline};
    return NB_OK;
}

static void close_device(nb_device *device) {
    nb_free(device);
}

typedef struct {
    nb_tactic base;
    nb_interpreter *interpreter;
} generated_tactic;

static nb_status launch_generated(const nb_tactic *tactic, const nb_launch *launch) {
    nb_interpreter_run(((const generated_tactic *)tactic)->interpreter, launch->sizes,
                       launch->slots, launch->workspace);
    return NB_OK;
}

static void destroy_generated(nb_tactic *tactic) {
    nb_interpreter_destroy(((generated_tactic *)tactic)->interpreter);
    nb_free(tactic);
}

static nb_status propose(nb_device *device, const nb_problem *problem, nb_specs *specs) {
    (void)device, (void)problem, (void)specs;
    return NB_OK;
}

static nb_status make_tactic(nb_device *device, const nb_problem *problem, const char *spec,
                             nb_tactic **tactic) {
    static const nb_tactic_methods methods = {.launch = launch_generated,
                                              .destroy = destroy_generated};
    if (!nb_spec_is(spec, NB_GENERATED))
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "the CPU target has no tactic \"%s\"", spec);
    generated_tactic *made = nb_tactic_create(sizeof *made, &methods, device, problem, spec);
    if (!made)
        return NB_ERROR_OUT_OF_MEMORY;
    nb_status status =
        nb_interpreter_create(&problem->step->region, device->info.processors, &made->interpreter);
    if (status != NB_OK) {
        nb_free(made);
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
    .uses_host_memory = true,
    .count_devices = count_devices,
    .open = open_device,
    .close = close_device,
    .propose = propose,
    .make_tactic = make_tactic,
    .ready_tactics = ready_tactics,
};
