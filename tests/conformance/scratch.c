/* Scratch memory that the caller supplies. */
#include "conformance/suite.h"

static const subject *const s = &small_network;

static buffer room_for_scratch(size_t size) {
    return buffer_create(test_target == NB_TARGET_CUDA, NULL, size + NB_MEMORY_ALIGNMENT);
}

static char *aligned_in(buffer room) {
    return room.address + (NB_MEMORY_ALIGNMENT - (uintptr_t)room.address % NB_MEMORY_ALIGNMENT);
}

static char *make_scratch(size_t size) {
    return aligned_in(room_for_scratch(size));
}

static nb_context *context_without_memory(nb_engine *engine) {
    return make_context_with(engine, (nb_context_options){.user_memory = true});
}

static void contexts_share_the_callers_scratch_memory(void **state) {
    (void)state;
    enum { RUNS = 6 };
    nb_engine *engines[] = {build(s), reload(build(s))};
    size_t size = nb_engine_context_memory_size(engines[0]);
    char *scratch = make_scratch(size);
    nb_context *contexts[] = {context_without_memory(engines[0]),
                              context_without_memory(engines[1])};
    nb_stream stream = make_stream();
    run *runs[RUNS];
    for (int i = 0; i < RUNS; i++)
        runs[i] = run_create(s, i % 3 ? s->max : s->opt, false);
    for (int i = 0; i < RUNS; i++) {
        assert_ok(nb_context_set_device_memory(contexts[i % 2], scratch, size));
        run_bind(runs[i], contexts[i % 2]);
        assert_ok(nb_context_execute_async(contexts[i % 2], stream));
    }
    wait_for(stream);
    for (int i = 0; i < RUNS; i++)
        run_check(runs[i]);
}

static bool is_untouched(buffer memory) {
    const unsigned char *bytes = buffer_read(memory);
    size_t same = 0;
    while (same < memory.size && bytes[same] == 0xFF)
        same++;
    return same == memory.size;
}

static void the_same_run_moves_to_other_scratch_memory(void **state) {
    (void)state;
    nb_engine *engine = build(s);
    nb_context *context = context_without_memory(engine);
    size_t size = nb_engine_context_memory_size(engine);
    run *r = run_create(s, s->max, false);
    run_bind(r, context);
    for (int round = 0; round < 2; round++) {
        buffer memory = room_for_scratch(size);
        assert_ok(nb_context_set_device_memory(context, aligned_in(memory), size));
        assert_true(is_untouched(memory));
        assert_ok(nb_context_execute_async(context, NULL));
        wait_for(NULL);
        assert_false(is_untouched(memory));
        run_check(r);
    }
}

static void each_profile_says_what_it_needs(void **state) {
    (void)state;
    const evaluation *definition = evaluate(s->model, NULL, s->opt);
    nb_builder *builder = make_builder(s);
    add_profile(builder, definition, s->min, s->min, s->min);
    add_profile(builder, definition, s->min, s->opt, s->max);
    nb_engine *engine = build_with(builder, definition);
    size_t least = nb_engine_profile_memory_size(engine, 0);
    assert_in_range(least, 1, nb_engine_profile_memory_size(engine, 1) - 1);
    assert_int_equal(nb_engine_profile_memory_size(engine, 1),
                     nb_engine_context_memory_size(engine));
    assert_int_equal(nb_engine_profile_memory_size(engine, 2), 0);

    nb_context *context = context_without_memory(engine);
    assert_ok(nb_context_set_device_memory(context, make_scratch(least), least));
    run_once(s, context, s->min);
    assert_ok(nb_context_set_profile(context, 1));
    run_bind(run_create(s, s->min, false), context);
    assert_fails(nb_context_execute_async(context, NULL), NB_ERROR_INVALID_ARGUMENT,
                 "profile 1 needs");
}

static void unfit_scratch_memory_is_refused(void **state) {
    (void)state;
    const nb_status invalid = NB_ERROR_INVALID_ARGUMENT;
    nb_engine *engine = build(s);
    nb_context *context = context_without_memory(engine);
    size_t size = nb_engine_context_memory_size(engine);
    char *scratch = make_scratch(size);
    run_bind(run_create(s, s->opt, false), context);
    assert_fails(nb_context_execute_async(context, NULL), invalid, "nb_context_set_device_memory");
    assert_fails(nb_context_set_device_memory(make_context(engine), scratch, size), invalid,
                 "user_memory");
    assert_fails(nb_context_set_device_memory(context, scratch + 16, size), invalid,
                 "multiple of 256");
    if (test_target == NB_TARGET_CUDA)
        assert_fails(nb_context_set_device_memory(
                         context, aligned_in(buffer_create(false, NULL, size)), size),
                     invalid, "host memory");
    assert_ok(nb_context_set_device_memory(context, scratch, size));
    assert_ok(nb_context_set_tensor_address(context, "y1", scratch));
    assert_fails(nb_context_execute_async(context, NULL), invalid, "overlaps the scratch memory");
    run_once(s, context, s->opt);
    assert_ok(nb_context_set_device_memory(context, NULL, size));
    assert_fails(nb_context_execute_async(context, NULL), invalid, "the context has 0");
}

GROUP(scratch, TEST(contexts_share_the_callers_scratch_memory),
      TEST(the_same_run_moves_to_other_scratch_memory), TEST(each_profile_says_what_it_needs),
      TEST(unfit_scratch_memory_is_refused));
