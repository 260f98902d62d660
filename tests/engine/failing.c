#include "failing.h"
#include "base/table.h"
#include <cjson/cJSON.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#ifdef NB_WITH_CUDA
#include "emulator/emulator.h"
#include <cuda_runtime_api.h>
#endif

enum { MOST_ALLOCATIONS = 1 << 17, MOST_SITES = 1 << 12 };

static bool tries_all;
static atomic_bool is_counting;
static atomic_long made, first_failure, last_failure; /* of this attempt */
static const void *sites[MOST_ALLOCATIONS];

static bool fails(const void *site) {
    long number = is_counting ? made++ : -1;
    if (number >= 0 && number < MOST_ALLOCATIONS && first_failure < 0)
        sites[number] = site;
    if (first_failure < 0 || number < first_failure || number > last_failure)
        return false;
    errno = ENOMEM;
    return true;
}

static bool fails_on_host(const void *site) {
    if (!fails(site))
        return false;
    nb_set_error("out of host memory");
    return true;
}

#define SITE __builtin_return_address(0)

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap fixes these names. */
#define WRAP(type, name, parameters, arguments, fails_if, failure)                                 \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters {                                                                \
        return fails_if ? failure : __real_##name arguments;                                       \
    }
#define ON_HOST(type, name, parameters, arguments)                                                 \
    WRAP(type, name, parameters, arguments, fails_on_host(SITE), NULL)
#define ON_DEVICE(name, parameters, arguments)                                                     \
    WRAP(cudaError_t, name, parameters, arguments, fails(SITE), cudaErrorMemoryAllocation)

ON_HOST(void *, nb_allocate, (size_t count, size_t size), (count, size))
ON_HOST(void *, nb_allocate_aligned, (size_t size), (size))
ON_HOST(char *, nb_copy_string, (const char *text), (text))
ON_HOST(void *, nb_bump_allocate, (nb_bump * heap, size_t size), (heap, size))
ON_HOST(char *, nb_bump_copy_string, (nb_bump * heap, const char *text), (heap, text))
WRAP(bool, nb_reserve, (void *items, size_t *capacity, size_t count, size_t size),
     (items, capacity, count, size), count > *capacity && fails_on_host(SITE), false)
#ifdef NB_WITH_CUDA
ON_DEVICE(cudaMalloc, (void **memory, size_t size), (memory, size))
ON_DEVICE(cudaStreamCreateWithFlags, (cudaStream_t * stream, unsigned flags), (stream, flags))
ON_DEVICE(cudaEventCreateWithFlags, (cudaEvent_t * event, unsigned flags), (event, flags))
ON_DEVICE(cudaGraphInstantiate,
          (cudaGraphExec_t * exec, cudaGraph_t graph, unsigned long long flags),
          (exec, graph, flags))
#endif
/* NOLINTEND(bugprone-reserved-identifier) */

static void *allocate_for_json(size_t size) {
    return fails(SITE) ? NULL : malloc(size);
}

void start_failing(bool all) {
    tries_all = all;
    cJSON_InitHooks(&(cJSON_Hooks){allocate_for_json, free});
}

void stop_failing(void) {
    is_counting = false;
}

void resume_failing(void) {
    is_counting = true;
}

static int64_t live_device_objects(void) {
#ifdef NB_WITH_CUDA
    return emulator_get_counts().live_objects;
#else
    return 0;
#endif
}

static nb_status try_with(long first, long last, attempt action, void *state, uint64_t *digest) {
    made = 0;
    first_failure = first;
    last_failure = last;
    *digest = 0;
    resume_failing();
    nb_status status = action(state, digest);
    stop_failing();
    return status;
}

static bool is_new(const void *site) {
    static const void *seen[MOST_SITES];
    size_t at = (size_t)nb_hash_mix(0, (uintptr_t)site) % MOST_SITES;
    while (seen[at] && seen[at] != site)
        at = (at + 1) % MOST_SITES;
    bool was_seen = seen[at] != NULL;
    seen[at] = site;
    return !was_seen;
}

static void check(const char *name, long first, long last, attempt action, void *state,
                  uint64_t usual) {
    int64_t objects = live_device_objects();
    uint64_t digest;
    nb_set_error("%s", "");
    nb_status status = try_with(first, last, action, state, &digest);
    if (status == NB_OK ? digest != usual : status != NB_ERROR_OUT_OF_MEMORY || !nb_last_error()[0])
        fail_msg("%s, allocation %ld%s: %s: %s", name, first, last > first ? " and all later" : "",
                 status == NB_OK ? "another result" : nb_status_name(status), nb_last_error());
    if (live_device_objects() != objects)
        fail_msg("%s, allocation %ld: an object stays on the device", name, first);
}

void fail_in_turn(const char *name, attempt action, void *state) {
    uint64_t usual;
    assert_ok(try_with(-1, -1, action, state, &usual)); /* what is done once for good */
    assert_ok(try_with(-1, -1, action, state, &usual));
    long total = made, tried = 0;
    require(total > 0 && total <= MOST_ALLOCATIONS);
    for (long number = 0; number < total; number++) {
        bool starts_a_site = is_new(sites[number]);
        if (tries_all || starts_a_site)
            check(name, number, number, action, state, usual);
        if (tries_all && starts_a_site) /* as when memory stays short */
            check(name, number, MOST_ALLOCATIONS, action, state, usual);
        tried += tries_all || starts_a_site;
    }
    print_message("%s: %ld of %ld allocations\n", name, tried, total);
}
