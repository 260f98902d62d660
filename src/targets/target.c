#include "targets/target.h"
#include "base/fork.h"
#include "ir/step/cost.h"
#include <stdio.h>
#include <stdlib.h>

nb_status nb_backend_find(nb_target target, const nb_backend **backend) {
    *backend = &nb_cpu_backend;
    if (target == NB_TARGET_CPU)
        return NB_OK;
    if (target != NB_TARGET_CUDA)
        return NB_INVALID("%d is neither NB_TARGET_CPU nor NB_TARGET_CUDA", (int)target);
#ifdef NB_WITH_CUDA
    *backend = &nb_cuda_backend;
    return NB_OK;
#else
    return NB_FAIL(NB_ERROR_UNAVAILABLE,
                   "this netbuild was compiled without CUDA; install the CUDA "
                   "toolkit and cuDNN, and compile it again");
#endif
}

nb_status nb_target_get_device_count(nb_target target, int32_t *count) {
    NB_REQUIRE(count);
    const nb_backend *backend;
    *count = 0;
    NB_TRY(nb_backend_find(target, &backend));
    return backend->count_devices(count);
}

nb_status nb_target_get_device_info(nb_target target, int32_t device, nb_device_info *info) {
    NB_REQUIRE(info);
    const nb_backend *backend;
    nb_device *opened;
    NB_TRY(nb_backend_find(target, &backend));
    NB_TRY(backend->open(&(nb_device_options){.device = device}, &opened));
    *info = opened->info;
    backend->close(opened);
    return NB_OK;
}

void *nb_tactic_create(size_t size, const nb_tactic_methods *methods, nb_device *device,
                       const nb_problem *problem, const char *spec) {
    nb_tactic *tactic = nb_allocate(1, size);
    if (!tactic)
        return NULL;
    *tactic = (nb_tactic){
        methods,        device,
        *problem,       .reach = NB_REACH_ALL,
        .usable = true, .calls_others = nb_spec_calls_vendor(spec) || nb_spec_is(spec, "plugin")};
    nb_label_append(&tactic->spec, "%s", spec);
    return tactic;
}

void nb_tactic_destroy(nb_tactic *tactic) {
    if (tactic)
        tactic->methods->destroy(tactic);
}

nb_status nb_tactic_bind(const nb_tactic *tactic, const nb_sizes *sizes, void **binding) {
    *binding = NULL;
    return tactic->methods->bind ? tactic->methods->bind(tactic, sizes, binding) : NB_OK;
}

void nb_tactic_unbind(const nb_tactic *tactic, void *binding) {
    if (binding)
        tactic->methods->unbind(tactic, binding);
}

nb_status nb_tactic_count(const nb_tactic *tactic, const nb_sizes *sizes,
                          nb_launch_counts *counts) {
    const nb_step *step = tactic->problem.step;
    if (nb_step_measures(step) || nb_step_is_idle(step, sizes))
        return NB_OK;
    if (tactic->methods->count)
        return tactic->methods->count(tactic, sizes, counts);
    nb_launch_count count = {.kernel = step->kind == NB_STEP_ROUTINE ? nb_node_name(step->node)
                                                                     : "region"};
    NB_TRY(nb_step_bytes(step, sizes, &count.bytes));
    return nb_launch_counts_add(counts, count);
}

nb_status nb_launch_counts_add(nb_launch_counts *counts, nb_launch_count count) {
    return NB_APPEND(counts, count) ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
}

double nb_launch_counts_bytes(const nb_launch_counts *counts) {
    double bytes = 0;
    for (size_t i = 0; i < counts->count; i++)
        bytes += counts->items[i].bytes;
    return bytes;
}

nb_status nb_enqueue_trial(void *trial, nb_stream stream) {
    nb_trial *now = trial;
    now->launch.stream = stream;
    return now->tactic->methods->launch(now->tactic, &now->launch);
}

nb_status nb_run_on_host(const nb_step *step, const nb_sizes *sizes, void *const *slots,
                         nb_fault *fault) {
    nb_device *host;
    NB_TRY(nb_cpu_backend.open(&(nb_device_options){0}, &host));
    nb_tactic *tactic = NULL;
    nb_launch launch = {.sizes = sizes, .slots = slots, .fault = fault};
    nb_status status = nb_cpu_backend.make_tactic(host, &(nb_problem){.step = step, .opt = sizes},
                                                  NB_GENERATED " once=1", &tactic);
    if (status == NB_OK)
        status = nb_device_allocate(host, tactic->workspace, &launch.workspace);
    if (status == NB_OK)
        status = tactic->methods->launch(tactic, &launch);
    nb_device_release(host, launch.workspace);
    nb_tactic_destroy(tactic);
    nb_cpu_backend.close(host);
    return status;
}

nb_status nb_specs_add(nb_specs *specs, const char *format, ...) {
    nb_label spec;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(spec.text, sizeof spec.text, format, arguments);
    va_end(arguments);
    for (size_t i = 0; i < specs->count; i++)
        if (strcmp(specs->items[i].text, spec.text) == 0)
            return NB_OK;
    return NB_APPEND(specs, spec) ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
}

int64_t nb_spec_number(const char *spec, const char *key, int64_t otherwise) {
    nb_label wanted = {""};
    nb_label_append(&wanted, " %s=", key);
    const char *found = strstr(spec, wanted.text);
    return found ? strtoll(found + strlen(wanted.text), NULL, 10) : otherwise;
}

bool nb_spec_is(const char *spec, const char *family) {
    size_t length = strlen(family);
    return strncmp(spec, family, length) == 0 && (spec[length] == ' ' || spec[length] == '\0');
}

nb_status nb_device_allocate(nb_device *device, size_t size, void **memory) {
    if (!device->backend->uses_host_memory)
        return device->backend->allocate(device, size + !size, memory);
    *memory = nb_allocate_aligned(size);
    return *memory ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
}

void nb_device_release(nb_device *device, void *memory) {
    if (memory && device->backend->uses_host_memory)
        nb_free(memory);
    else if (memory)
        device->backend->release(device, memory);
}

nb_status nb_device_read(nb_device *device, void *to, const void *from, size_t size,
                         nb_stream stream) {
    if (!device->backend->uses_host_memory)
        return device->backend->read(to, from, size, stream);
    memcpy(to, from, size);
    return NB_OK;
}

nb_status nb_device_enter(nb_device *device, int *previous) {
    *previous = 0;
    return device->backend->enter && !device->offline ? device->backend->enter(device, previous)
                                                      : NB_OK;
}

bool nb_device_is_inherited(const nb_device *device) {
    return device->generation && device->generation != nb_fork_generation();
}

void nb_device_leave(nb_device *device, int previous) {
    if (device->backend->leave && !device->offline)
        device->backend->leave(device, previous);
}
