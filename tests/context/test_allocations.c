/* The library's allocations on the host during a run, which the linker sends through here. */
#include "base/memory.h"
#include "support/stateful.h"
#include <math.h>

#ifdef NB_WITH_CUDA
#include "emulator/emulator.h"
#endif

static int allocations, failing = -1;

static bool may_allocate(void) {
    if (allocations++ != failing)
        return true;
    nb_set_error("out of host memory");
    return false;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void *__real_nb_allocate(size_t count, size_t size);
void *__real_nb_allocate_aligned(size_t size);
bool __real_nb_reserve(void *items, size_t *capacity, size_t count, size_t size);

void *__wrap_nb_allocate(size_t count, size_t size) {
    return may_allocate() ? __real_nb_allocate(count, size) : NULL;
}

void *__wrap_nb_allocate_aligned(size_t size) {
    return may_allocate() ? __real_nb_allocate_aligned(size) : NULL;
}

bool __wrap_nb_reserve(void *items, size_t *capacity, size_t count, size_t size) {
    return (count <= *capacity || may_allocate()) &&
           __real_nb_reserve(items, capacity, count, size);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static int allocations_of_enqueue(const run *r, nb_context *context, nb_stream stream) {
    allocations = 0;
    assert_ok(nb_context_set_input_shape(context, "x0", r->expected->ports[0].value->dims));
    assert_ok(nb_context_set_tensor_address(context, "x0", r->buffers[0].address));
    assert_ok(nb_context_set_tensor_address(context, "y1", r->buffers[1].address));
    assert_ok(nb_context_execute_async(context, stream));
    return allocations;
}

static void check_second_enqueue(nb_target target) {
    const subject *s = &small_network;
    test_target = target;
    nb_context *context = make_context(build(s));
    nb_stream stream = make_stream();
    const run *runs[] = {run_create(s, s->opt, false), run_create(s, s->max, false)};
    for (int i = 0; i < 4; i++)
        assert_int_equal(allocations_of_enqueue(runs[i % 2], context, stream) == 0, i >= 2);
#ifdef NB_WITH_CUDA
    if (target == NB_TARGET_CUDA) {
        cudaGraph_t graph = NULL;
        assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
        assert_int_equal(allocations_of_enqueue(runs[0], context, stream), 0);
        assert_cuda(cudaStreamEndCapture(stream, &graph));
        assert_cuda(cudaGraphDestroy(graph));
    }
#endif
    wait_for(stream);
    run_check(runs[0]);
}

static void the_second_enqueue_allocates_nothing(void **state) {
    (void)state;
    check_second_enqueue(NB_TARGET_CPU);
#ifdef NB_WITH_CUDA
    check_second_enqueue(NB_TARGET_CUDA);
#endif
}

/* Enqueues a token with the addresses of the latest run. Gives its allocations on the host. */
static int allocations_of_token(const sequence *q) {
    allocations = 0;
    assert_ok(nb_context_execute_async(q->context, q->stream));
    return allocations;
}

static sequence *start_decoding(nb_target target, int tokens) {
    test_target = target;
    sequence *q =
        start_sequence((subject){reduced_decoder, .precision = NB_PRECISION_FP16,
                                 .min = {{1, 0, 1}}, .opt = {{1, 100, 1}}, .max = {{1, tokens, 8}}},
                       4);
    bind_next(q, (extents){{1, 0, 1}});
    return q;
}

static void a_length_that_grows_allocates_nothing_on_the_cpu(void **state) {
    (void)state;
    sequence *q = start_decoding(NB_TARGET_CPU, 128);
    for (int i = 0; i < 128; i++)
        assert_int_equal(allocations_of_token(q) == 0, i > 0);
}

#ifdef NB_WITH_CUDA
static void a_length_that_grows_keeps_its_graph(void **state) {
    (void)state;
    enum { TOKENS = 640 }; /* past the length at which attention splits its keys */
    sequence *q = start_decoding(NB_TARGET_CUDA, TOKENS);
    emulator_counts first = emulator_get_counts();
    for (int i = 0; i < TOKENS; i++) {
        emulator_counts before = emulator_get_counts();
        int own = allocations_of_token(q);
        emulator_counts after = emulator_get_counts();
        assert_int_equal(after.graph_launches, before.graph_launches + 1);
        assert_true(after.allocations == before.allocations && after.waits == before.waits);
        assert_true(after.captures > before.captures ||
                    (own == 0 && after.node_updates - before.node_updates <= 6));
    }
    assert_in_range(emulator_get_counts().captures - first.captures, 1, 3);
    nb_dims shape;
    assert_ok(nb_context_get_tensor_shape(q->context, "x0", &shape));
    assert_int_equal(shape.d[2], TOKENS);
}

static void self_attention(const void *unused) {
    (void)unused;
    tensor *x = unsqueeze(dense(input(NB_FLOAT32, NB_DIMS(N0, N1, 16)), 16, false), 1);
    expect(dense(attention(x, x, x, (attention_form){0}), 16, false));
}

static const subject attending = {self_attention, .precision = NB_PRECISION_FP16, .min = {{1, 1}},
                                  .opt = {{2, 4}}, .max = {{2, 4}}};

static void batches_with_as_many_tokens_each_keep_their_graph(void **state) {
    (void)state;
    test_target = NB_TARGET_CUDA;
    nb_context *context = make_context(build(&attending));
    nb_stream stream = make_stream();
    run_bind(run_create(&attending, attending.max, false), context);
    for (int i = 0; i < 4; i++) {
        emulator_counts before = emulator_get_counts();
        assert_ok(nb_context_set_input_shape(context, "x0", NB_DIMS(1 + i % 2, 4 >> i % 2, 16)));
        assert_ok(nb_context_execute_async(context, stream));
        emulator_counts after = emulator_get_counts();
        assert_int_equal(after.captures - before.captures, i < 2);
        assert_int_equal(after.node_updates, before.node_updates);
    }
    wait_for(stream);
}

/* A vendor's call writes the output, so its nodes cannot be given another address one by one. */
static void further_addresses_instantiate_no_further_graph(void **state) {
    (void)state;
    test_target = NB_TARGET_CUDA;
    nb_context *context = make_context(build(&attending));
    emulator_counts before = emulator_get_counts();
    for (int i = 0; i < 26; i++)
        run_once(&attending, context, attending.max);
    assert_int_equal(emulator_get_counts().instantiations - before.instantiations, 8);
}
#endif

static void masked_overflow(const void *unused) {
    (void)unused;
    tensor *x = input_of(NB_FLOAT32, NB_DIMS(3), (const double[]){-INFINITY, 1, 1e30});
    expect(multiply(x, x));
}

static void a_check_that_runs_out_of_memory_says_so(void **state) {
    (void)state;
    const subject s = {.model = masked_overflow};
    test_target = NB_TARGET_CPU;
    nb_context *context = make_context_with(build(&s), (nb_context_options){.check_finite = true});
    run_bind(run_create(&s, s.opt, true), context);
    assert_ok(nb_context_prepare(context));
    for (failing = 0;; failing++) {
        allocations = 0;
        nb_status status = nb_context_execute_host(context);
        if (allocations <= failing) {
            assert_fails(status, NB_ERROR_WRONG_RESULT, "first at [2]");
            break;
        }
        assert_fails(status, NB_ERROR_OUT_OF_MEMORY, "memory");
    }
    assert_true(failing > 10);
    failing = -1;
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(the_second_enqueue_allocates_nothing),
                                       TEST(a_length_that_grows_allocates_nothing_on_the_cpu),
#ifdef NB_WITH_CUDA
                                       TEST(a_length_that_grows_keeps_its_graph),
                                       TEST(batches_with_as_many_tokens_each_keep_their_graph),
                                       TEST(further_addresses_instantiate_no_further_graph),
#endif
                                       TEST(a_check_that_runs_out_of_memory_says_so)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
