/* What a server relies on under CUDA: the inputs' event, its allocator, and several GPUs. */
#include "conformance/suite.h"
#include "support/variants.h"
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#ifdef NB_WITH_CUDA

static const subject *const s = &small_network;

/* ---- The inputs' event ---- */

static void release_event(void *event) {
    cudaEventDestroy(event);
}

static cudaEvent_t give_event(nb_context *context) {
    cudaEvent_t event = NULL;
    assert_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    test_defer(release_event, event);
    assert_ok(nb_context_set_input_consumed_event(context, event));
    return event;
}

static void spoil_inputs_after(cudaEvent_t event, const run *r) {
    nb_stream other = make_stream();
    assert_cuda(cudaStreamWaitEvent(other, event, 0));
    for (int i = 0; i < r->expected->port_count; i++)
        if (r->expected->ports[i].is_input)
            assert_cuda(cudaMemsetAsync(r->buffers[i].address, 0xFF, r->buffers[i].size, other));
    wait_for(other);
}

/* One input is read in each iteration of a loop, and a matmul follows that. */
static void looping(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(2, 8)), *step = input(NB_FLOAT32, NB_DIMS(2, 8));
    nb_tensor *last = NULL;
    nb_network_begin_loop(network(), &(nb_loop_options){.length = scalar(NB_INT64, 3)->handle});
    tensor *now = result_of(nb_network_add_carried(network(), x->handle), x->type, x->dims);
    nb_loop_output next = {.value = add(now, step)->handle, .carried = now->handle};
    assert_ok(nb_network_end_loop(network(), NULL, &next, 1, &last));
    tensor *sum = result_of(last, x->type, x->dims);
    sum->values = add(add(add(x, step), step), step)->values;
    expect(dense(sum, 4, true));
}

static void one_map(const void *unused) {
    (void)unused;
    expect(relu(input(NB_FLOAT32, NB_DIMS(5))));
}

static void inputs_may_change_once_the_event_fires(void **state) {
    (void)state;
    if (test_target != NB_TARGET_CUDA) {
        assert_fails(nb_context_set_input_consumed_event(make_context(build(s)), (nb_event)state),
                     NB_ERROR_INVALID_ARGUMENT, "CPU");
        return;
    }
    const subject subjects[] = {*s, {.model = looping}, {.model = one_map}};
    for (const subject *at = subjects; at < subjects + COUNT_OF(subjects); at++) {
        nb_context *context = make_context(build(at));
        run_once(at, context, at->max);
        cudaEvent_t event = give_event(context);
        nb_stream stream = make_stream();
        run *r = run_create(at, at->max, false);
        run_bind(r, context);
        assert_ok(nb_context_execute_async(context, stream));
        spoil_inputs_after(event, r);
        wait_for(stream);
        run_check_outputs(r);
        assert_ok(nb_context_set_input_consumed_event(context, NULL));
        run_once(at, context, at->max);
    }
}

static void the_callers_graph_records_the_event(void **state) {
    (void)state;
    skip_unless_cuda();
    nb_context *context = make_context(build(s));
    cudaEvent_t event = give_event(context);
    nb_stream stream = make_stream();
    run *r = run_create(s, s->max, false);
    cudaGraph_t graph = NULL;
    cudaGraphExec_t executable = NULL;
    run_bind(r, context);
    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    nb_status status = nb_context_execute_async(context, stream);
    assert_cuda(cudaStreamEndCapture(stream, &graph));
    assert_ok(status);
    assert_cuda(cudaGraphInstantiate(&executable, graph, 0));
    assert_cuda(cudaGraphLaunch(executable, stream));
    spoil_inputs_after(event, r);
    wait_for(stream);
    assert_cuda(cudaGraphExecDestroy(executable));
    assert_cuda(cudaGraphDestroy(graph));
    run_check_outputs(r);
}

/* ---- The allocator ---- */

typedef struct ledger {
    atomic_int allocations, live, strays;
    int device, limit;
    size_t offset; /* by which it spoils each address */
} ledger;

static int current_device(void) {
    int device = -1;
    cudaGetDevice(&device);
    return device;
}

static void *allocate(void *user, int32_t device, size_t size) {
    ledger *own = user;
    char *memory = NULL;
    own->strays += device != own->device || device != current_device();
    if ((own->limit && own->live == own->limit) ||
        cudaMalloc((void **)&memory, size + own->offset) != cudaSuccess)
        return NULL;
    own->allocations++;
    own->live++;
    return memory + own->offset;
}

static void release(void *user, int32_t device, void *memory) {
    ledger *own = user;
    own->strays += device != own->device || device != current_device();
    own->live--;
    cudaFree((char *)memory - own->offset);
}

static void forget_allocator(void *unused) {
    (void)unused;
    nb_set_device_allocator(NULL);
}

static void allocate_from(ledger *own) {
    test_defer(forget_allocator, NULL);
    assert_ok(nb_set_device_allocator(&(nb_device_allocator){allocate, release, .user = own}));
}

static void an_engine_keeps_the_allocator_that_it_began_with(void **state) {
    skip_unless_cuda();
    static ledger own;
    subject tuned = *s;
    tuned.level = 1;
    allocate_from(&own);
    nb_engine *engine = reload(build(&tuned));
    assert_ok(nb_set_device_allocator(NULL));
    int before = own.allocations;
    make_context_with(engine, (nb_context_options){.user_memory = true});
    make_context(build(s));
    assert_true(before > 0 && own.allocations == before);

    nb_context *context = make_context(engine);
    run *r = run_create(s, s->opt, true);
    run_bind(r, context);
    assert_ok(nb_context_execute_host(context));
    run_check(r);
    assert_int_equal(own.allocations, before + 3); /* scratch memory, the input and the output */
    test_clean_up(state);
    assert_true(own.live == 0 && own.strays == 0);
}

/* Whether the ledger gives a context's memory, and so the engine's. */
static bool serves(const ledger *own, nb_engine *engine) {
    int before = own->allocations;
    make_context(engine);
    return own->allocations > before;
}

static void a_load_or_a_build_may_have_an_allocator_of_its_own(void **state) {
    skip_unless_cuda();
    static ledger global, building, loading;
    const evaluation *definition;
    const char *path = temporary_path();
    subject named = variant_of(*s, 0);
    allocate_from(&global);
    nb_builder *builder = builder_for_subject(&named, &definition);
    assert_ok(nb_builder_set_refittable(builder, true));
    assert_ok(nb_builder_set_device_allocator(
        builder, &(nb_device_allocator){allocate, release, .user = &building}));
    assert_fails(
        nb_builder_set_device_allocator(builder, &(nb_device_allocator){.release = release}),
        NB_ERROR_INVALID_ARGUMENT, "allocate");
    nb_engine *built = build_with(builder, definition), *loaded = NULL, *tuned = NULL;
    assert_true(building.live > 0 && serves(&building, built));

    nb_device_allocator own = {.allocate = allocate, .user = &loading};
    assert_ok(nb_engine_save(built, path));
    assert_fails(nb_engine_load(path, &(nb_load_options){.allocator = &own}, &loaded),
                 NB_ERROR_INVALID_ARGUMENT, "release");
    own.release = release;
    assert_ok(nb_engine_load(path, &(nb_load_options){.allocator = &own}, &loaded));
    own = (nb_device_allocator){0};
    assert_true(loading.live > 0 && serves(&loading, keep_engine(loaded)));
    assert_true(serves(&loading, finish_refit(make_refitter(loaded))));
    run_once(&named, make_context(loaded), named.opt);
    assert_int_equal(global.allocations, 0);

    assert_ok(nb_builder_set_device_allocator(builder, NULL));
    assert_ok(nb_builder_retune(builder, loaded, &tuned));
    assert_true(serves(&global, keep_engine(tuned)));
    test_clean_up(state);
    assert_true(global.live == 0 && building.live == 0 && loading.live == 0);
}

static void a_failing_allocator_fails_the_call(void **state) {
    (void)state;
    skip_unless_cuda();
    static ledger full = {.limit = 1}, crooked = {.offset = 16};
    const char *path = temporary_path();
    nb_engine *engine = NULL;
    assert_ok(nb_engine_save(build(s), path));
    assert_fails(nb_set_device_allocator(&(nb_device_allocator){.allocate = allocate}),
                 NB_ERROR_INVALID_ARGUMENT, "release");
    allocate_from(&full);
    assert_fails(nb_engine_load(path, NULL, &engine), NB_ERROR_OUT_OF_MEMORY, "allocator");
    allocate_from(&crooked);
    assert_fails(nb_engine_load(path, NULL, &engine), NB_ERROR_INVALID_ARGUMENT, "multiple of 256");
    assert_true(full.live == 0 && crooked.live == 0);
}

/* ---- The second enqueue ---- */

typedef struct gate {
    atomic_bool is_open, was_waited_for;
} gate;

/* Holds up its stream until the gate opens, or for five seconds. */
static void wait_at(void *state) {
    gate *own = state;
    for (int i = 0; i < 5000 && !own->is_open; i++)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    own->was_waited_for = !own->is_open;
}

static void the_second_enqueue_neither_allocates_nor_waits(void **state) {
    (void)state;
    skip_unless_cuda();
    static ledger own;
    static gate closed;
    allocate_from(&own);
    nb_context *context = make_context(build(s));
    nb_stream stream = make_stream();
    run *runs[] = {run_create(s, s->opt, false), run_create(s, s->max, false)};
    give_event(context);
    int warm = 0;
    for (int i = 0; i < 4; i++) {
        if (i == 2) {
            wait_for(stream);
            warm = own.allocations;
            assert_cuda(cudaLaunchHostFunc(stream, wait_at, &closed));
        }
        run_bind(runs[i % 2], context);
        assert_ok(nb_context_execute_async(context, stream));
    }
    closed.is_open = true;
    wait_for(stream);
    assert_false(closed.was_waited_for);
    assert_int_equal(own.allocations, warm);
    run_check(runs[0]);
    run_check(runs[1]);
}

/* ---- Several GPUs ---- */

static void return_to_first_device(void *unused) {
    (void)unused;
    cudaSetDevice(0);
}

static void skip_unless_two_gpus(void) {
    int32_t count = 0;
    skip_unless_cuda();
    assert_ok(nb_target_get_device_count(NB_TARGET_CUDA, &count));
    test_defer(return_to_first_device, NULL);
    if (count >= 2)
        return;
    print_message("there is only one GPU\n");
    skip();
}

static void engines_run_on_two_gpus_at_once(void **state) {
    (void)state;
    skip_unless_two_gpus();
    const char *path = temporary_path();
    nb_context *contexts[2];
    nb_stream streams[2];
    run *runs[2];
    assert_ok(nb_engine_save(build(s), path));
    for (int i = 0; i < 2; i++) {
        nb_engine *engine = NULL;
        assert_cuda(cudaSetDevice(i));
        assert_ok(nb_engine_load(path, NULL, &engine));
        assert_int_equal(nb_engine_device(keep_engine(engine)), i);
        streams[i] = make_stream();
        runs[i] = run_create(s, s->max, false);
        assert_cuda(cudaSetDevice(1 - i));
        contexts[i] = make_context(engine);
        run_bind(runs[i], contexts[i]);
    }
    assert_fails(nb_context_execute_async(contexts[0], streams[1]), NB_ERROR_INVALID_ARGUMENT,
                 "the stream belongs to GPU 1");
    for (int i = 0; i < 2; i++)
        assert_ok(nb_context_execute_async(contexts[i], streams[i]));
    for (int i = 0; i < 2; i++) {
        wait_for(streams[i]);
        run_check(runs[i]);
    }
}

/* The call leaves GPU 0 current, and the capture that is under way on it whole. */
#define LEAVES_ALONE(call) ((call), assert_left_alone(capturing))

static void assert_left_alone(nb_stream capturing) {
    enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
    assert_int_equal(current_device(), 0);
    assert_cuda(cudaStreamIsCapturing(capturing, &capture));
    assert_int_equal(capture, cudaStreamCaptureStatusActive);
    assert_cuda(cudaThreadExchangeStreamCaptureMode(&mode));
    assert_int_equal(mode, cudaStreamCaptureModeGlobal);
}

static void every_call_leaves_the_current_gpu_and_its_streams(void **state) {
    (void)state;
    skip_unless_two_gpus();
    static ledger own = {.device = 1};
    const evaluation *definition = evaluate(s->model, NULL, s->opt);
    nb_builder *builder = make_builder(s);
    nb_stream capturing = make_stream();
    run *r = run_create(s, s->opt, true);
    const char *path = temporary_path();
    nb_engine *engine = NULL;
    nb_context *context = NULL;
    nb_device_info info;
    cudaGraph_t graph = NULL;
    add_profile(builder, definition, s->min, s->opt, s->max);
    allocate_from(&own);
    assert_ok(nb_builder_set_device(builder, 1));
    assert_cuda(cudaStreamBeginCapture(capturing, cudaStreamCaptureModeGlobal));

    LEAVES_ALONE(assert_ok(nb_target_get_device_info(NB_TARGET_CUDA, 1, &info)));
    LEAVES_ALONE(assert_ok(nb_builder_build(builder, definition->network, &engine)));
    LEAVES_ALONE(assert_ok(nb_engine_save(engine, path)));
    LEAVES_ALONE(nb_engine_destroy(engine));
    LEAVES_ALONE(assert_fails(
        nb_engine_load(path, &(nb_load_options){.use_device = true, .device = 99}, &engine),
        NB_ERROR_INVALID_ARGUMENT, "no GPU 99"));
    LEAVES_ALONE(assert_ok(
        nb_engine_load(path, &(nb_load_options){.use_device = true, .device = 1}, &engine)));
    LEAVES_ALONE(assert_ok(nb_context_create(engine, NULL, &context)));
    LEAVES_ALONE(nb_engine_destroy(engine));
    LEAVES_ALONE(run_bind(r, context));
    LEAVES_ALONE(assert_ok(nb_context_prepare(context)));
    LEAVES_ALONE(assert_fails(nb_context_execute_async(context, NULL), NB_ERROR_INVALID_ARGUMENT,
                              "host memory"));
    LEAVES_ALONE(assert_ok(nb_context_execute_host(context)));
    LEAVES_ALONE(nb_context_destroy(context));

    assert_cuda(cudaStreamEndCapture(capturing, &graph));
    assert_cuda(cudaGraphDestroy(graph));
    assert_true(own.allocations > 0 && own.live == 0 && own.strays == 0);
    run_check(r);
}

GROUP(serving, TEST(inputs_may_change_once_the_event_fires),
      TEST(the_callers_graph_records_the_event),
      TEST(an_engine_keeps_the_allocator_that_it_began_with),
      TEST(a_load_or_a_build_may_have_an_allocator_of_its_own),
      TEST(a_failing_allocator_fails_the_call),
      TEST(the_second_enqueue_neither_allocates_nor_waits), TEST(engines_run_on_two_gpus_at_once),
      TEST(every_call_leaves_the_current_gpu_and_its_streams));
#else
static void serving_needs_cuda(void **state) {
    (void)state;
    skip_unless_cuda();
}

GROUP(serving, TEST(serving_needs_cuda));
#endif
