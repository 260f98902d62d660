/* test_load cpu|cuda RUNS
 *
 * Eight threads, each with a context and a stream on one engine, run RUNS inferences of random
 * shapes in all. Every result is checked, and memory has to stay as it was after the warm-up. */
#include "context/crew.h"
#include "support/random.h"
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>
#ifdef NB_TESTS_EMULATED
#include "emulator/emulator.h"
#endif

static long run_count;

/* In bytes, but for `objects`. What cannot be measured in this program stays 0. */
typedef struct usage {
    int64_t heap, resident, device, objects;
} usage;

typedef struct load {
    nb_engine *engine;
    run **requests;
    pthread_barrier_t pause;
    usage warm, last;
} load;

static int64_t resident_bytes(void) {
    char line[128] = "", *rest = line;
    FILE *file = fopen("/proc/self/statm", "r");
    if (file && fgets(line, sizeof line, file))
        (void)strtoll(line, &rest, 10);
    if (file)
        (void)fclose(file);
    return strtoll(rest, NULL, 10) * getpagesize();
}

static usage measure(void) {
#ifdef NB_TESTS_EMULATED
    /* The emulator keeps every handle that it has made, so the host's memory says nothing. */
    if (test_target == NB_TARGET_CUDA)
        return (usage){.device = emulator_get_counts().live_bytes,
                       .objects = emulator_get_counts().live_objects};
#endif
    struct mallinfo2 heap = mallinfo2();
    usage now = {.heap = (int64_t)(heap.uordblks + heap.hblkhd), .resident = resident_bytes()};
#if defined(NB_WITH_CUDA) && !defined(NB_TESTS_EMULATED)
    size_t available = 0, total = 0;
    if (test_target == NB_TARGET_CUDA && cudaMemGetInfo(&available, &total) == cudaSuccess)
        now.device = (int64_t)(total - available);
#endif
    return now;
}

/* Going through the shapes in order leaves the same ones in every context's cache each time. */
static bool settle_and_measure(load *l, const server *own, bool ok, usage *found) {
    for (int i = 0; ok && i < SHAPE_COUNT; i++)
        ok = serve(own, l->requests[i]);
    if (pthread_barrier_wait(&l->pause) != 0)
        *found = measure();
    pthread_barrier_wait(&l->pause);
    return ok;
}

static bool work(int member, void *state) {
    load *l = state;
    server own;
    uint64_t random = (uint64_t)member;
    bool ok = server_open(&own, l->engine, (nb_context_options){0});
    ok = settle_and_measure(l, &own, ok, &l->warm);
    for (long i = member; ok && i < run_count; i += CREW_SIZE)
        ok = serve(&own, l->requests[random_int(&random, 0, SHAPE_COUNT - 1)]);
    ok = settle_and_measure(l, &own, ok, &l->last);
    server_close(&own);
    return ok;
}

static void results_stay_right_and_memory_flat(void **state) {
    (void)state;
    const evaluation *definition = evaluate(wide_range.model, NULL, wide_range.opt);
    nb_builder *builder = make_builder(&wide_range);
    add_profile(builder, definition, wide_range.min, wide_range.opt, wide_range.max);
    assert_ok(nb_builder_set_threads(builder, 1));
    load l = {.engine = build_with(builder, definition), .requests = make_requests()};
    nb_set_logger(NULL, NULL, NB_LOG_WARNING);
    pthread_barrier_init(&l.pause, NULL, CREW_SIZE);
    run_crew(work, &l);
    pthread_barrier_destroy(&l.pause);

    print_message("%ld runs; before and after, in KiB: heap %ld and %ld, resident %ld and %ld, "
                  "device %ld and %ld\n",
                  run_count, (long)l.warm.heap >> 10, (long)l.last.heap >> 10,
                  (long)l.warm.resident >> 10, (long)l.last.resident >> 10,
                  (long)l.warm.device >> 10, (long)l.last.device >> 10);
    /* A real driver keeps pools of its own, on the host and on the device. */
    int64_t driver = l.warm.heap && test_target == NB_TARGET_CUDA ? 8 << 20 : 0;
    assert_true(l.warm.resident > 0 || l.warm.objects > 0);
    assert_true(l.last.heap - l.warm.heap <= (256 << 10) + driver);
    assert_true(!l.warm.heap || l.last.resident - l.warm.resident <= (8 << 20) + driver);
    assert_true(l.last.device - l.warm.device <= driver);
    assert_int_equal(l.last.objects, l.warm.objects);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {TEST(results_stay_right_and_memory_flat)};
    int status = choose_target(argc == 3 ? argv[1] : "");
    if (status)
        return status;
    run_count = strtol(argv[2], NULL, 10);
#ifndef NB_TESTS_EMULATED
    test_level = 3;
#endif
    return cmocka_run_group_tests(tests, NULL, NULL);
}
