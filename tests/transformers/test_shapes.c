/* One engine of a reduced BERT answers 200 shapes, compiling nothing and with flat memory. */
#include "context/context.h"
#include "support/networks.h"
#include "support/random.h"
#include <malloc.h>

#ifdef NB_TESTS_EMULATED
#include "emulator/emulator.h"
#endif

enum { SHAPES = 200, MOST_BATCH = 6, MOST_LENGTH = 40 };

/* Less than the smallest allocation for each shape. */
static const int64_t most_growth = (int64_t)8 * SHAPES;

#ifdef __SANITIZE_ADDRESS__
size_t __sanitizer_get_current_allocated_bytes(void); // NOLINT: the sanitizer's name for it

static int64_t host_bytes(void) {
    return (int64_t)__sanitizer_get_current_allocated_bytes();
}
#else
static int64_t host_bytes(void) {
    struct mallinfo2 heap = mallinfo2();
    return (int64_t)(heap.uordblks + heap.hblkhd);
}
#endif

static int64_t own_bytes(void) {
#ifdef NB_TESTS_EMULATED
    return host_bytes() - emulator_get_counts().history_bytes;
#else
    return host_bytes();
#endif
}

/* An engine that outlives test_clean_up, which releases each run's own memory. */
static nb_engine *lasting_engine(const subject *s) {
    nb_engine *engine = NULL;
    const char *path = temporary_path();
    assert_ok(nb_engine_save(build(s), path));
    assert_ok(nb_engine_load(path, NULL, &engine));
    return engine;
}

static void choose_shapes(extents *shapes) {
    bool seen[MOST_BATCH + 1][MOST_LENGTH + 1] = {{false}};
    uint64_t state = 1;
    for (int count = 0; count < SHAPES;) {
        int batch = random_int(&state, 1, MOST_BATCH), length = random_int(&state, 1, MOST_LENGTH);
        if (!seen[batch][length])
            shapes[count++] = (extents){{batch, length}};
        seen[batch][length] = true;
    }
}

/* Returns how much the host's memory grows from the first shapes until they have come round again,
 * when the caches hold the same as before. */
static int64_t run_shapes(const subject *s, nb_context *context) {
    extents shapes[SHAPES];
    int64_t warm = 0;
    choose_shapes(shapes);
    for (int i = 0; i < SHAPES + NB_CACHED_SHAPES; i++) {
        const run *r = run_create(s, shapes[i % SHAPES], false);
        run_bind(r, context);
        assert_ok(nb_context_execute_async(context, NULL));
        run_check(r);
        test_clean_up(NULL);
        if (i + 1 == NB_CACHED_SHAPES)
            warm = own_bytes();
    }
    return own_bytes() - warm;
}

static const subject bert = {.model = reduced_bert,
                             .precision = NB_PRECISION_FP16,
                             .min = {{1, 1}},
                             .opt = {{2, 16}},
                             .max = {{MOST_BATCH, MOST_LENGTH}}};

static void shapes_on_the_cpu(void **state) {
    (void)state;
    test_target = NB_TARGET_CPU;
    nb_engine *engine = lasting_engine(&bert);
    nb_context *context = NULL;
    assert_ok(nb_context_create(engine, NULL, &context));
    int64_t growth = run_shapes(&bert, context);
    nb_context_destroy(context);
    nb_engine_destroy(engine);
    print_message("the host's memory grew by %lld bytes\n", (long long)growth);
    assert_true(growth < most_growth);
}

static void shapes_on_cuda(void **state) {
    (void)state;
#ifdef NB_TESTS_EMULATED
    test_target = NB_TARGET_CUDA;
    nb_engine *engine = lasting_engine(&bert);
    nb_context *context = NULL;
    assert_ok(nb_context_create(engine, NULL, &context));
    test_clean_up(NULL);
    emulator_counts before = emulator_get_counts();
    int64_t growth = run_shapes(&bert, context);
    emulator_counts after = emulator_get_counts();
    nb_context_destroy(context);
    nb_engine_destroy(engine);
    print_message("the host's memory grew by %lld bytes\n", (long long)growth);
    /* The emulator itself keeps 72 bytes of each graph, to notice a use after it is destroyed. */
    assert_true(growth - (int64_t)72 * SHAPES < most_growth);
    assert_int_equal(after.compilations, before.compilations);
    assert_int_equal(after.live_bytes, before.live_bytes);
    assert_in_range(after.live_graphs - before.live_graphs, 0, 2 * NB_CACHED_SHAPES);
#else
    print_message("this netbuild was compiled without CUDA\n");
    skip();
#endif
}

int main(void) {
    /* oneDNN keeps the process's last 1024 kernels, which 200 shapes would still be filling. */
    setenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "0", 1);
    const struct CMUnitTest tests[] = {TEST(shapes_on_the_cpu), TEST(shapes_on_cuda)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
