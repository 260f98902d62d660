/* test_threads cpu|cuda MODEL.onnx [race]
 *
 * Builds, loads, runs, destroys and logs on eight threads at once. With `race` it makes a data race
 * of its own between such calls, which ThreadSanitizer has to report. */
#include "base/status.h"
#include "context/crew.h"
#include <math.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

static const char *model_path;

typedef struct shared {
    run **requests;
    nb_engine *engine;
    const char *path;
    nb_builder *builders[CREW_SIZE];
    const evaluation *definitions[CREW_SIZE];
    server servers[CREW_SIZE];
} shared;

static bool serve_some(const shared *all, int member, nb_engine *engine,
                       nb_context_options options) {
    server own;
    bool ok = server_open(&own, engine, options);
    for (int i = 0; ok && i < 3; i++)
        ok = serve(&own, all->requests[(member * 5 + i * 23) % SHAPE_COUNT]);
    server_close(&own);
    return ok;
}

/* The members take turns at the GPUs that there are. */
static bool choose_device(int member) {
#ifdef NB_WITH_CUDA
    int32_t count = 0;
    if (test_target == NB_TARGET_CUDA)
        return OK(nb_target_get_device_count(NB_TARGET_CUDA, &count)) &&
               HOLDS(!cudaSetDevice(member % count));
#endif
    (void)member;
    return true;
}

/* ---- Callbacks ---- */

enum { MESSAGES = 100 };

static struct {
    atomic_int inside, overlaps;
    int messages; /* guarded by nothing but the library's promise */
} logged;

static void count_message(void *user, nb_severity severity, const char *message) {
    (void)user, (void)severity, (void)message;
    int others = atomic_fetch_add_explicit(&logged.inside, 1, memory_order_relaxed);
    atomic_fetch_add_explicit(&logged.overlaps, others, memory_order_relaxed);
    logged.messages++;
    atomic_fetch_sub_explicit(&logged.inside, 1, memory_order_relaxed);
}

/* Relaxed, so that the test adds no order of its own between the threads. */
static atomic_int allocations, releases;

#ifdef NB_WITH_CUDA
static void *allocate(void *user, int32_t device, size_t size) {
    (void)user, (void)device;
    void *memory = NULL;
    atomic_fetch_add_explicit(&allocations, 1, memory_order_relaxed);
    return cudaMalloc(&memory, size) == cudaSuccess ? memory : NULL;
}

static void release(void *user, int32_t device, void *memory) {
    (void)user, (void)device;
    atomic_fetch_add_explicit(&releases, 1, memory_order_relaxed);
    cudaFree(memory);
}
#endif

static bool set_callbacks(void) {
    nb_set_logger(count_message, NULL, NB_LOG_VERBOSE);
#ifdef NB_WITH_CUDA
    return OK(
        nb_set_device_allocator(&(nb_device_allocator){.allocate = allocate, .release = release}));
#else
    return true;
#endif
}

/* ---- Building and loading ---- */

static bool build_save_and_load(int member, void *state) {
    const shared *all = state;
    nb_engine *built = NULL, *loaded = NULL;
    bool ok =
        choose_device(member) && set_callbacks() &&
        OK(nb_builder_build(all->builders[member], all->definitions[member]->network, &built)) &&
        OK(nb_engine_save(built, all->path)) && OK(nb_engine_load(all->path, NULL, &loaded));
    nb_engine_destroy(built);
    for (int i = 0; i < MESSAGES; i++) /* a build for the CPU has little to say */
        nb_log(NB_LOG_INFO, "message %d", i);
    ok = ok && serve_some(all, member, loaded, (nb_context_options){0});
    nb_engine_destroy(loaded);
    return ok;
}

static void threads_build_and_share_one_file(void **state) {
    (void)state;
    shared all = {.requests = make_requests(), .path = temporary_path()};
    for (int i = 0; i < CREW_SIZE; i++) {
        all.definitions[i] = evaluate(wide_range.model, NULL, wide_range.opt);
        all.builders[i] = make_builder(&wide_range);
        add_profile(all.builders[i], all.definitions[i], wide_range.min, wide_range.opt,
                    wide_range.max);
    }
    run_crew(build_save_and_load, &all);
    assert_ok(nb_set_device_allocator(NULL));
    assert_true(logged.messages >= CREW_SIZE * MESSAGES && logged.overlaps == 0);
    assert_int_equal(allocations, releases);
    assert_true(test_target != NB_TARGET_CUDA || allocations > CREW_SIZE);
}

static bool import_or_fail(int member, void *state) {
    (void)state;
    nb_network *network = NULL;
    const char *path = member % 2 ? model_path : "absent.onnx";
    bool ok = OK(nb_network_create(&network));
    for (int i = 0; ok && i < (member % 2 ? 1 : 50); i++) {
        nb_status status = nb_network_import_onnx(network, path, NULL);
        ok = member % 2 ? OK(status) && HOLDS(!strstr(nb_last_error(), "absent"))
                        : HOLDS(status != NB_OK && strstr(nb_last_error(), "absent"));
    }
    nb_network_destroy(network);
    return ok;
}

static void each_thread_has_its_own_error(void **state) {
    (void)state;
    run_crew(import_or_fail, NULL);
}

/* ---- One engine ---- */

static bool use_in_every_way(int member, void *state) {
    const shared *all = state;
    char *text = NULL;
    void *bytes = NULL;
    size_t size = 0;
    nb_dims most;
    nb_context_options options = {.check_finite = member % 4 == 1, .no_graphs = member % 4 == 2};
    bool ok = serve_some(all, member, all->engine, options) &&
              OK(nb_engine_describe(all->engine, &text)) &&
              OK(nb_engine_serialize(all->engine, &bytes, &size)) &&
              OK(nb_engine_get_profile_shape(all->engine, 0, "y1", NULL, NULL, &most));
    nb_free(text);
    nb_free(bytes);
    return ok;
}

static void threads_run_describe_and_serialize_one_engine(void **state) {
    (void)state;
    run_crew(use_in_every_way,
             &(shared){.requests = make_requests(), .engine = reload(build(&wide_range))});
}

static bool serve_and_close(int member, void *state) {
    shared *all = state;
    if (member == 0)
        nb_engine_destroy(all->engine);
    bool ok = serve(&all->servers[member], all->requests[member]);
    server_close(&all->servers[member]);
    return ok;
}

static void the_last_thread_to_leave_frees_the_engine(void **state) {
    (void)state;
    shared all = {.requests = make_requests(), .path = temporary_path()};
    assert_ok(nb_engine_save(build(&wide_range), all.path));
    assert_ok(nb_engine_load(all.path, NULL, &all.engine));
    for (int i = 0; i < CREW_SIZE; i++)
        assert_true(server_open(&all.servers[i], all.engine, (nb_context_options){0}));
    run_crew(serve_and_close, &all);
}

/* Large enough for the CPU's own threads, and with a mask that a check has to trace. */
static void masked_rows(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 256));
    for (int64_t i = 0; i < x->count; i += 256)
        x->values[i] = -INFINITY;
    tensor *doubled = add(x, x);
    expect(doubled);
    expect(softmax(doubled, 1));
}

static bool run_on_host(int member, void *contexts) {
    return OK(nb_context_execute_host(((nb_context **)contexts)[member]));
}

static void contexts_spread_their_steps_over_threads(void **state) {
    (void)state;
    const subject s = {masked_rows, .min = {{1}}, .opt = {{64}}, .max = {{64}}};
    const evaluation *definition = evaluate(s.model, NULL, s.opt);
    nb_builder *builder = make_builder(&s);
    add_profile(builder, definition, s.min, s.opt, s.max);
    assert_ok(nb_builder_set_threads(builder, 3));
    nb_engine *engine = build_with(builder, definition);
    nb_context *contexts[CREW_SIZE];
    run *runs[CREW_SIZE];
    for (int i = 0; i < CREW_SIZE; i++) {
        contexts[i] = make_context_with(engine, (nb_context_options){.check_finite = i % 2});
        run_bind(runs[i] = run_create(&s, (extents){{64 - i}}, true), contexts[i]);
    }
    run_crew(run_on_host, contexts);
    for (int i = 0; i < CREW_SIZE; i++)
        run_check(runs[i]);
}

/* ---- The race that has to be seen ---- */

/* It fills its 8 bytes. The sanitizer keeps only a few accesses for each 8, and the spinning on a
 * neighbour would push out this one's. */
static volatile int64_t unguarded;
static atomic_int turn;

/* Each member's calls end before the next one's begin, so any lock that they all take, in the
 * emulator or in a library, would hide the race if the sanitizer counted it. */
static bool race_between_runs(int member, void *state) {
    const shared *all = state;
    while (atomic_load_explicit(&turn, memory_order_relaxed) != member)
        sched_yield();
    bool ok = serve(&all->servers[member], all->requests[0]);
    unguarded++;
    ok = ok && serve(&all->servers[member], all->requests[0]);
    atomic_store_explicit(&turn, member + 1, memory_order_relaxed);
    return ok;
}

static void a_race_is_made(void **state) {
    (void)state;
    shared all = {.requests = make_requests(), .engine = build(&wide_range)};
    for (int i = 0; i < CREW_SIZE; i++)
        assert_true(server_open(&all.servers[i], all.engine, (nb_context_options){0}) &&
                    serve(&all.servers[i], all.requests[0]));
    run_crew(race_between_runs, &all);
    for (int i = 0; i < CREW_SIZE; i++)
        server_close(&all.servers[i]);
}

int main(int argc, char **argv) {
    const struct CMUnitTest race[] = {TEST(a_race_is_made)};
    const struct CMUnitTest tests[] = {TEST(threads_build_and_share_one_file),
                                       TEST(each_thread_has_its_own_error),
                                       TEST(threads_run_describe_and_serialize_one_engine),
                                       TEST(the_last_thread_to_leave_frees_the_engine),
                                       TEST(contexts_spread_their_steps_over_threads)};
    int status = choose_target(argc >= 3 ? argv[1] : "");
    if (status)
        return status;
    model_path = argv[2];
    return argc > 3 ? cmocka_run_group_tests(race, NULL, NULL)
                    : cmocka_run_group_tests(tests, NULL, NULL);
}
