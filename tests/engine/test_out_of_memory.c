/* Fails the library's allocations in turn. The sanitizers report whatever then leaks or breaks. */
#include "base/memory.h"
#include "support/networks.h"
#include "support/random.h"
#include <stdatomic.h>

static atomic_long successes_left = -1;

static bool fails(void) {
    if (atomic_fetch_sub(&successes_left, 1) != 0)
        return false;
    nb_set_error("out of host memory");
    return true;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap fixes these names. */
void *__real_nb_allocate(size_t count, size_t size);
void *__real_nb_allocate_aligned(size_t size);
void *__real_nb_heap_allocate(nb_heap *heap, size_t size);
bool __real_nb_reserve(void *items, size_t *capacity, size_t count, size_t size);

void *__wrap_nb_allocate(size_t count, size_t size) {
    return fails() ? NULL : __real_nb_allocate(count, size);
}

void *__wrap_nb_allocate_aligned(size_t size) {
    return fails() ? NULL : __real_nb_allocate_aligned(size);
}

void *__wrap_nb_heap_allocate(nb_heap *heap, size_t size) {
    return fails() ? NULL : __real_nb_heap_allocate(heap, size);
}

bool __wrap_nb_reserve(void *items, size_t *capacity, size_t count, size_t size) {
    return (count <= *capacity || !fails()) && __real_nb_reserve(items, capacity, count, size);
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* Trying them all takes minutes, so this spreads `attempts` over them. NETBUILD_SEEDS can raise
 * that number. */
static void fail_in_turn(nb_status (*action)(void *state), void *state, uint64_t attempts) {
    successes_left = -1;
    assert_ok(action(state));
    long total = -1 - successes_left, stride = total / (long)random_seeds(attempts).end + 1;
    require(total > 0);
    for (long successes = 0; successes < total; successes += stride) {
        successes_left = successes;
        nb_status status = action(state);
        bool failed = atomic_exchange(&successes_left, -1) < 0;
        if (status != (failed ? NB_ERROR_OUT_OF_MEMORY : NB_OK) && status != NB_OK)
            fail_msg("allocation %ld: %s: %s", successes, nb_status_name(status), nb_last_error());
    }
}

static nb_status define(void *unused) {
    (void)unused;
    static const float values[4][4][3][3] = {{{{1}}}};
    nb_network *n = NULL;
    NB_TRY(nb_network_create(&n));
    nb_tensor *x = nb_network_add_input(n, "x", NB_FLOAT32, NB_DIMS(-1, 4, 5, 5));
    nb_tensor *w = nb_network_add_constant(n, NB_FLOAT32, NB_DIMS(4, 4, 3, 3), values);
    x = nb_network_add_convolution_nd(n, x, w, NULL, NULL);
    x = nb_network_add_pooling_nd(n, x, NB_POOLING_AVERAGE, NB_DIMS(2, 2), NULL);
    x = nb_network_add_shuffle(n, x, &(nb_shuffle_options){.reshape = NB_DIMS(0, -1)});
    nb_status status = nb_network_mark_output(n, nb_network_add_softmax(n, x, 1), "y");
    nb_network_destroy(n);
    return status;
}

static void defining_fails_cleanly(void **state) {
    (void)state;
    fail_in_turn(define, NULL, 1000);
}

static nb_status import(void *path) {
    nb_network *n = NULL;
    NB_TRY(nb_network_create(&n));
    nb_status status = nb_network_import_onnx(n, path, NULL);
    nb_network_destroy(n);
    return status;
}

static void importing_fails_cleanly(void **state) {
    (void)state;
    fail_in_turn(import, ONNX_CASES "/ordinary/external_data/model.onnx", 200);
    fail_in_turn(import, ONNX_CASES "/ordinary/if_from_squeeze/model.onnx", 200);
    fail_in_turn(import, ONNX_CASES "/variants/functions/model.onnx", 200);
    fail_in_turn(import, ONNX_CASES "/variants/fused/model.onnx", 100);
}

typedef struct job {
    nb_builder *builder;
    const evaluation *definition;
    nb_engine *engine;
    const run *run;
} job;

static nb_status build_once(void *state) {
    const job *j = state;
    nb_engine *engine = NULL;
    nb_status status = nb_builder_build(j->builder, j->definition->network, &engine);
    nb_engine_destroy(engine);
    return status;
}

static nb_status save_and_load(void *state) {
    const job *j = state;
    void *bytes = NULL;
    size_t size = 0;
    nb_engine *engine = NULL;
    NB_TRY(nb_engine_serialize(j->engine, &bytes, &size));
    nb_status status = nb_engine_deserialize(bytes, size, NULL, &engine);
    nb_free(bytes);
    nb_engine_destroy(engine);
    return status;
}

/* The context has to work after the failure. */
static nb_status execute(void *state) {
    const job *j = state;
    nb_context *context = NULL;
    NB_TRY(nb_context_create(j->engine, NULL, &context));
    assert_ok(nb_context_set_input_shape(context, "x0", j->run->expected->ports[0].value->dims));
    assert_ok(nb_context_set_tensor_address(context, "x0", j->run->buffers[0].address));
    assert_ok(nb_context_set_tensor_address(context, "y1", j->run->buffers[1].address));
    memset(j->run->buffers[1].address, 0, j->run->buffers[1].size);
    nb_status status = nb_context_execute_host(context);
    if (status != NB_OK)
        assert_ok(nb_context_execute_host(context));
    run_check(j->run);
    nb_context_destroy(context);
    return status;
}

static void check_target(nb_target target) {
    test_target = target;
    const subject *s = &small_network;
    job j = {make_builder(s), evaluate(s->model, NULL, s->opt), NULL, run_create(s, s->max, true)};
    add_profile(j.builder, j.definition, s->min, s->opt, s->max);
    fail_in_turn(build_once, &j, 150);
    j.engine = build_with(j.builder, j.definition);
    fail_in_turn(save_and_load, &j, 100);
    fail_in_turn(execute, &j, 100);
}

static void the_cpu_target_fails_cleanly(void **state) {
    (void)state;
    check_target(NB_TARGET_CPU);
}

static void the_cuda_target_fails_cleanly(void **state) {
    (void)state;
#ifdef NB_WITH_CUDA
    check_target(NB_TARGET_CUDA);
#else
    print_message("netbuild was built without CUDA\n");
    skip();
#endif
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(defining_fails_cleanly), TEST(importing_fails_cleanly),
                                       TEST(the_cpu_target_fails_cleanly),
                                       TEST(the_cuda_target_fails_cleanly)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
