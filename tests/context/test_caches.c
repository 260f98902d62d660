/* The sizes of a context's caches, and their counts. */
#include "support/networks.h"

#ifdef NB_WITH_CUDA
#include "emulator/emulator.h"
#endif

static void one_map(const void *unused) {
    (void)unused;
    expect(relu(input(NB_FLOAT32, NB_DIMS(N0))));
}

static const subject mapping = {one_map, .min = {{1}}, .opt = {{4}}, .max = {{64}}};

static nb_cache_counts counts_of(const nb_context *context) {
    nb_cache_counts counts;
    assert_ok(nb_context_get_cache_counts(context, &counts));
    return counts;
}

/* Goes twice through `count` shapes. */
static nb_cache_counts cycle_shapes(nb_engine *engine, int32_t size, int count) {
    nb_context *context = make_context_with(engine, (nb_context_options){.cached_shapes = size});
    for (int i = 0; i < 2 * count; i++)
        run_once(&mapping, context, (extents){{1 + i % count}});
    return counts_of(context);
}

static void shapes_miss_again_only_if_the_cache_is_too_small(void **state) {
    (void)state;
    static const struct {
        int size, count, misses, evictions;
    } cases[] = {{0, 32, 32, 0}, {0, 33, 66, 34}, {33, 33, 33, 0}, {1, 1, 1, 0}, {1, 2, 4, 3}};
    test_target = NB_TARGET_CPU;
    nb_engine *engine = build(&mapping);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        nb_cache_counts counts = cycle_shapes(engine, cases[i].size, cases[i].count);
        assert_int_equal(counts.shape_misses, cases[i].misses);
        assert_int_equal(counts.shape_evictions, cases[i].evictions);
        assert_int_equal(counts.address_misses, 0);
    }
}

#ifdef NB_WITH_CUDA
static void addresses_miss_again_only_if_the_cache_is_too_small(void **state) {
    (void)state;
    enum { SETS = 9 };
    static const struct {
        int size, misses, evictions;
    } cases[] = {{0, 2 * SETS, 2 * SETS - 8}, {SETS, SETS, 0}, {1, 2 * SETS, 2 * SETS - 1}};
    test_target = NB_TARGET_CUDA;
    nb_engine *engine = build(&mapping);
    nb_stream stream = make_stream();
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        nb_context *context =
            make_context_with(engine, (nb_context_options){.cached_addresses = cases[i].size});
        const run *runs[SETS];
        emulator_counts before = emulator_get_counts();
        for (int k = 0; k < 2 * SETS; k++) {
            if (k < SETS)
                runs[k] = run_create(&mapping, mapping.opt, false);
            run_bind(runs[k % SETS], context);
            assert_ok(nb_context_execute_async(context, stream));
        }
        wait_for(stream);
        for (int k = 0; k < SETS; k++)
            run_check(runs[k]);
        assert_int_equal(counts_of(context).address_misses, cases[i].misses);
        assert_int_equal(counts_of(context).address_evictions, cases[i].evictions);
        assert_int_equal(emulator_get_counts().captures - before.captures, cases[i].misses);
    }
}

static void a_shape_may_be_evicted_while_its_run_is_in_flight(void **state) {
    (void)state;
    test_target = NB_TARGET_CUDA;
    nb_context *context =
        make_context_with(build(&mapping), (nb_context_options){.cached_shapes = 1});
    nb_stream stream = make_stream();
    const run *runs[] = {run_create(&mapping, mapping.opt, false),
                         run_create(&mapping, mapping.max, false)};
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        run_bind(runs[i], context);
        assert_ok(nb_context_execute_async(context, stream));
    }
    wait_for(stream);
    run_check(runs[0]);
    run_check(runs[1]);
    assert_int_equal(counts_of(context).shape_evictions, 1);
}
#endif

/* Positions of positions of positions: the first list starts with 0, which the second skips. */
static void the_smallest_cache_serves_extents_that_data_decides(void **state) {
    (void)state;
    test_target = NB_TARGET_CPU;
    nb_network *network;
    nb_engine *engine;
    assert_ok(nb_network_create(&network));
    nb_tensor *x = nb_network_add_input(network, "x", NB_INT64, NB_DIMS(5));
    for (int i = 0; i < 3; i++)
        x = nb_network_add_shuffle(network, nb_network_add_non_zero(network, x),
                                   &(nb_shuffle_options){.reshape = NB_DIMS(-1)});
    assert_ok(nb_network_mark_output(network, x, "y"));
    assert_ok(nb_builder_build(make_builder(&(subject){0}), network, &engine));
    nb_network_destroy(network);
    nb_context *context =
        make_context_with(keep_engine(engine), (nb_context_options){.cached_shapes = 1});
    for (int64_t last = 0; last < 4; last++) {
        int64_t given[] = {7, 7, 7, 7, last % 2}, found[5] = {0};
        nb_dims shape;
        assert_ok(nb_context_set_tensor_address(context, "x", given));
        assert_ok(nb_context_set_tensor_address(context, "y", found));
        assert_ok(nb_context_execute_host(context));
        assert_ok(nb_context_get_tensor_shape(context, "y", &shape));
        assert_int_equal(shape.d[0], 3 + last % 2);
        for (int64_t i = 0; i < shape.d[0]; i++)
            assert_int_equal(found[i], i);
    }
}

static void bad_sizes_are_refused(void **state) {
    (void)state;
    static const nb_context_options bad[] = {{.cached_shapes = -1},
                                             {.cached_shapes = 4097},
                                             {.cached_addresses = -1},
                                             {.cached_addresses = 4097}};
    test_target = NB_TARGET_CPU;
    nb_engine *engine = build(&mapping);
    nb_context *context;
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_fails(nb_context_create(engine, &bad[i], &context), NB_ERROR_INVALID_ARGUMENT,
                     "from 1 to 4096");
    assert_fails(nb_context_get_cache_counts(NULL, &(nb_cache_counts){0}),
                 NB_ERROR_INVALID_ARGUMENT, "context");
    assert_fails(nb_context_get_cache_counts(make_context(engine), NULL), NB_ERROR_INVALID_ARGUMENT,
                 "counts");
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(shapes_miss_again_only_if_the_cache_is_too_small),
#ifdef NB_WITH_CUDA
                                       TEST(addresses_miss_again_only_if_the_cache_is_too_small),
                                       TEST(a_shape_may_be_evicted_while_its_run_is_in_flight),
#endif
                                       TEST(the_smallest_cache_serves_extents_that_data_decides),
                                       TEST(bad_sizes_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
