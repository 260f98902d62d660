/* Runs that are enqueued while others are in flight. On the CPU each ends before the next. */
#include "conformance/suite.h"

static const subject *const s = &small_network;

enum { RUN_COUNT = 40 };

/* Enqueues all the runs, on the streams in turn, and waits only for the last one's stream. */
static void run_in_flight(bool changes_shapes, const nb_stream *streams, int stream_count) {
    nb_context *context = make_context(reload(build(s)));
    run *runs[RUN_COUNT];
    for (int i = 0; i < RUN_COUNT; i++)
        runs[i] =
            run_create(s, changes_shapes ? (extents){{1 + i % 4, 2 + i / 4 % 8}} : s->opt, false);
    for (int i = 0; i < RUN_COUNT; i++) {
        run_bind(runs[i], context);
        assert_ok(nb_context_execute_async(context, streams[i % stream_count]));
    }
    wait_for(streams[(RUN_COUNT - 1) % stream_count]);
    for (int i = 0; i < RUN_COUNT; i++)
        run_check(runs[i]);
}

static void addresses_change_with_work_in_flight(void **state) {
    (void)state;
    run_in_flight(false, (nb_stream[]){make_stream()}, 1);
}

static void shapes_change_with_work_in_flight(void **state) {
    (void)state;
    run_in_flight(true, (nb_stream[]){make_stream()}, 1);
}

static void a_new_stream_waits_for_the_last_run(void **state) {
    (void)state;
    nb_stream first = make_stream(), second = make_stream();
    run_in_flight(true, (nb_stream[]){first, NULL, second, second}, 4);
}

static void a_host_run_waits_for_the_last_run(void **state) {
    (void)state;
    nb_context *context = make_context(reload(build(s)));
    run *first = run_create(s, s->max, false), *second = run_create(s, s->opt, true);
    run_bind(first, context);
    assert_ok(nb_context_execute_async(context, make_stream()));
    run_bind(second, context);
    assert_ok(nb_context_execute_host(context));
    run_check(first);
    run_check(second);
}

static void destroying_a_context_waits_for_its_runs(void **state) {
    (void)state;
    nb_context *context = NULL;
    assert_ok(nb_context_create(reload(build(s)), NULL, &context));
    run *r = run_create(s, s->max, false);
    run_bind(r, context);
    assert_ok(nb_context_execute_async(context, make_stream()));
    nb_context_destroy(context);
    run_check(r);
}

static void a_stream_may_end_before_the_next_run(void **state) {
    (void)state;
    skip_unless_cuda();
#ifdef NB_WITH_CUDA
    nb_context *context = make_context(reload(build(s)));
    run *first = run_create(s, s->max, false);
    cudaStream_t stream = NULL;
    assert_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    run_bind(first, context);
    assert_ok(nb_context_execute_async(context, stream));
    assert_cuda(cudaStreamDestroy(stream));
    run_once(s, context, s->opt);
    run_check(first);
#endif
}

#ifdef NB_WITH_CUDA
static void copy_on(cudaStream_t stream, buffer to, buffer from) {
    assert_cuda(
        cudaMemcpyAsync(to.address, from.address, to.size, cudaMemcpyDeviceToDevice, stream));
}
#endif

static void a_run_keeps_its_place_among_the_callers_work(void **state) {
    (void)state;
    skip_unless_cuda();
#ifdef NB_WITH_CUDA
    nb_context *context = make_context(reload(build(s)));
    run *bound = run_create(s, s->opt, false), *runs[3];
    nb_stream stream = make_stream();
    run_bind(bound, context);
    for (int i = 0; i < 3; i++)
        runs[i] = run_create(s, s->opt, false);
    for (int i = 0; i < 3; i++) {
        copy_on(stream, bound->buffers[0], runs[i]->buffers[0]);
        assert_ok(nb_context_execute_async(context, stream));
        copy_on(stream, runs[i]->buffers[1], bound->buffers[1]);
    }
    wait_for(stream);
    for (int i = 0; i < 3; i++)
        run_check(runs[i]);
#endif
}

static void the_caller_can_capture_a_run(void **state) {
    (void)state;
    skip_unless_cuda();
#ifdef NB_WITH_CUDA
    nb_context *context = make_context(reload(build(s)));
    nb_stream stream = make_stream();
    /* First a context's very first run, then a new shape after a run on another stream. */
    for (int round = 0; round < 2; round++) {
        run *r = run_create(s, round ? s->max : s->opt, false);
        cudaGraph_t graph = NULL;
        cudaGraphExec_t executable = NULL;
        assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
        run_bind(r, context);
        nb_status status = nb_context_execute_async(context, stream);
        cudaError_t ended = cudaStreamEndCapture(stream, &graph);
        assert_ok(status);
        assert_cuda(ended);
        assert_cuda(cudaDeviceSynchronize());
        assert_int_equal(*(const uint32_t *)buffer_read(r->buffers[1]), UINT32_MAX);
        assert_cuda(cudaGraphInstantiate(&executable, graph, 0));
        assert_cuda(cudaGraphLaunch(executable, stream));
        wait_for(stream);
        assert_cuda(cudaGraphExecDestroy(executable));
        assert_cuda(cudaGraphDestroy(graph));
        run_check(r);
        run_once(s, context, s->min);
    }
#endif
}

GROUP(streams, TEST(addresses_change_with_work_in_flight), TEST(shapes_change_with_work_in_flight),
      TEST(a_new_stream_waits_for_the_last_run), TEST(a_host_run_waits_for_the_last_run),
      TEST(destroying_a_context_waits_for_its_runs), TEST(a_stream_may_end_before_the_next_run),
      TEST(a_run_keeps_its_place_among_the_callers_work), TEST(the_caller_can_capture_a_run));
