/* Builders, engines and contexts: profiles, lifetimes, threads and cancelling. */
#include "conformance/suite.h"
#include "support/description.h"
#include <pthread.h>

static const subject *const s = &small_network;

static void a_context_switches_between_profiles(void **state) {
    (void)state;
    const extents one = {{1, 3}}, large = {{6, 12}};
    const evaluation *definition = evaluate(s->model, NULL, s->opt);
    nb_builder *builder = make_builder(s);
    add_profile(builder, definition, one, one, one);
    add_profile(builder, definition, s->opt, s->max, large);
    nb_engine *engine = reload(build_with(builder, definition));
    assert_int_equal(nb_engine_profile_count(engine), 2);
    nb_dims min, opt, max;
    assert_ok(nb_engine_get_profile_shape(engine, 1, "x0", &min, &opt, &max));
    assert_true(min.d[2] == 5 && opt.d[2] == 9 && max.d[2] == 12 && max.d[3] == 6);

    nb_context *context = make_context(engine);
    for (int round = 0; round < 2; round++) {
        run_once(s, context, one);
        assert_fails(nb_context_set_input_shape(context, "x0", NB_DIMS(6, 4, 12, 6)),
                     NB_ERROR_INVALID_ARGUMENT, "profile 0");
        assert_ok(nb_context_set_profile(context, 1));
        assert_fails(nb_context_prepare(context), NB_ERROR_INVALID_ARGUMENT, "no shape");
        run_once(s, context, large);
        run_once(s, context, s->max);
        assert_ok(nb_context_set_profile(context, 0));
    }
}

static void an_engine_lists_its_tensors(void **state) {
    (void)state;
    nb_engine *engine = reload(build(s));
    nb_io_info x, y;
    int32_t index = 0;
    assert_int_equal(nb_engine_target(engine), test_target);
    assert_int_equal(nb_engine_io_count(engine), 2);
    assert_ok(nb_engine_find_io(engine, "y1", &index));
    assert_ok(nb_engine_get_io_info(engine, 0, &x));
    assert_ok(nb_engine_get_io_info(engine, index, &y));
    assert_string_equal(x.name, "x0");
    assert_string_equal(x.axis_names[2], "n1");
    assert_true(x.is_input && !y.is_input && y.type == NB_FLOAT32);
    assert_true(y.shape.rank == 2 && y.shape.d[0] == -1 && y.shape.d[1] == 10);
}

static void every_shape_runs_and_runs_again(void **state) {
    (void)state;
    nb_context *context = make_context(reload(build(s)));
    for (int i = 0; i < 40; i++)
        run_once(s, context, (extents){{1 + i % 4, 2 + i / 4 % 8}});
}

static void a_context_outlives_its_engine_and_the_bytes(void **state) {
    (void)state;
    void *bytes = NULL;
    size_t size = 0;
    nb_engine *engine = NULL;
    assert_ok(nb_engine_serialize(build(s), &bytes, &size));
    test_clean_up(state);
    assert_ok(nb_engine_deserialize(bytes, size, NULL, &engine));
    memset(bytes, 0, size);
    nb_free(bytes);
    nb_context *context = make_context(engine);
    nb_engine_destroy(engine);
    run_once(s, context, s->max);
}

static void loading_can_ignore_code_or_change_the_target(void **state) {
    (void)state;
    const char *path = temporary_path();
    assert_ok(nb_engine_save(build(s), path));
    const nb_load_options options[] = {{.ignore_code = true}, {.target = NB_TARGET_CPU}};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        nb_engine *engine = NULL;
        assert_ok(nb_engine_load(path, &options[i], &engine));
        nb_context *context = make_context(keep_engine(engine));
        assert_int_equal(nb_engine_target(engine), i ? NB_TARGET_CPU : test_target);
        run *r = run_create(s, s->max, true);
        run_bind(r, context);
        assert_ok(nb_context_execute_host(context));
        run_check(r);
    }
}

typedef struct worker {
    pthread_t thread;
    nb_context *context;
    run *run;
    nb_status status;
} worker;

static void *work(void *state) {
    worker *self = state;
    for (int i = 0; i < 5 && self->status == NB_OK; i++)
        self->status = nb_context_execute_host(self->context);
    return NULL;
}

static void threads_share_an_engine(void **state) {
    (void)state;
    nb_engine *engine = reload(build(s));
    worker workers[4] = {0};
    for (int i = 0; i < 4; i++) {
        workers[i].context = make_context(engine);
        workers[i].run = run_create(s, (extents){{1 + i, 8 - i}}, true);
        run_bind(workers[i].run, workers[i].context);
    }
    for (int i = 0; i < 4; i++)
        assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    for (int i = 0; i < 4; i++)
        pthread_join(workers[i].thread, NULL);
    for (int i = 0; i < 4; i++) {
        assert_int_equal(workers[i].status, NB_OK);
        run_check(workers[i].run);
    }
}

static bool count_down(void *user, const char *phase, int64_t done, int64_t total) {
    int *calls_left = user;
    assert_true(phase[0] && done >= 0 && done <= total && *calls_left > 0);
    return --*calls_left > 0;
}

static void a_build_can_be_cancelled_at_every_report(void **state) {
    (void)state;
    const evaluation *definition = evaluate(s->model, NULL, s->opt);
    nb_builder *builder = make_builder(s);
    add_profile(builder, definition, s->min, s->opt, s->max);
    nb_engine *engine = NULL;
    int calls = 0, calls_left = 0;
    assert_ok(nb_builder_set_progress_callback(builder, count_down, &calls_left));
    while (!engine) {
        calls_left = ++calls;
        nb_status status = nb_builder_build(builder, definition->network, &engine);
        assert_int_equal(status, calls_left ? NB_OK : NB_ERROR_CANCELLED);
    }
    assert_true(calls > 4);
    run_once(s, make_context(reload(keep_engine(engine))), s->opt);
}

static void no_workspace_is_enough(void **state) {
    (void)state;
    const evaluation *definition = evaluate(s->model, NULL, s->opt);
    nb_builder *builder = make_builder(s);
    add_profile(builder, definition, s->min, s->opt, s->max);
    assert_ok(nb_builder_set_workspace_limit(builder, 0));
    nb_engine *engine = reload(build_with(builder, definition));
    if (test_target == NB_TARGET_CUDA) /* the CPU's interpreter always has its tiles */
        assert_int_equal(number_in(describe_plan(engine), "workspace_bytes"), 0);
    run_once(s, make_context(engine), s->max);
}

GROUP(contexts, TEST(a_context_switches_between_profiles), TEST(an_engine_lists_its_tensors),
      TEST(every_shape_runs_and_runs_again), TEST(a_context_outlives_its_engine_and_the_bytes),
      TEST(loading_can_ignore_code_or_change_the_target), TEST(threads_share_an_engine),
      TEST(a_build_can_be_cancelled_at_every_report), TEST(no_workspace_is_enough));
