/* What a context keeps from run to run, and outputs that have their input's address. */
#include "base/text.h"
#include "conformance/suite.h"
#include "support/stateful.h"

static nb_state_info info_of(const sequence *q, int index) {
    nb_state_info info;
    assert_ok(nb_engine_get_state_info(q->engine, index, &info));
    return info;
}

static subject decoder(nb_precision precision) {
    return (subject){reduced_decoder, .precision = precision, .min = {{1, 0, 1}},
                     .opt = {{1, 4, 1}}, .max = {{3, 9, 4}}};
}

/* ---- Appending ---- */

static void check_decoder(nb_precision precision, nb_type stored) {
    sequence *q = start_sequence(decoder(precision), 4);
    nb_state_info info = info_of(q, 3);
    assert_int_equal(nb_engine_state_count(q->engine), 4);
    assert_int_equal(nb_engine_io_count(q->engine), 2);
    assert_true(info.type == NB_FLOAT32 && info.storage_type == stored);
    assert_true(info.is_updated_in_place && info.growing_axis == 2);
    assert_string_equal(nb_dims_label(info.capacity).text, "[3,2,9,8]");
    advance(q, (extents){{2, 0, 3}});
    for (int past = 3; past < 9; past++)
        advance(q, (extents){{2, past, 1}});
}

static void a_cache_grows_in_place(void **state) {
    (void)state;
    check_decoder(NB_PRECISION_FP32, NB_FLOAT32);
}

static void a_cache_has_the_engines_precision(void **state) {
    (void)state;
    check_decoder(NB_PRECISION_FP16, NB_FLOAT16);
}

static void a_cache_is_cut_back_reordered_written_and_reset(void **state) {
    (void)state;
    sequence *q = start_sequence(decoder(NB_PRECISION_FP16), 4);
    static const int64_t spread[] = {0, 0, 0}, turned[] = {2, 0, 0}, fewer[] = {2, 1};
    advance(q, (extents){{1, 0, 4}});
    assert_ok(nb_context_reorder_state(q->context, NULL, 0, q->order = spread, 3, q->stream));
    advance(q, (extents){{3, 4, 2}});
    assert_ok(nb_context_truncate_state(q->context, NULL, 5));
    assert_ok(nb_context_reorder_state(q->context, NULL, 0, q->order = turned, 3, make_stream()));
    advance(q, (extents){{3, 5, 1}});
    assert_ok(nb_context_reorder_state(q->context, NULL, 0, q->order = fewer, 2, NULL));
    advance(q, (extents){{2, 6, 1}});

    nb_context *first = q->context;
    q->context = make_context(q->engine);
    for (int i = 0; i < 4; i++) {
        float values[2 * 2 * 7 * 8];
        assert_ok(nb_context_read_state(first, info_of(q, i).input, values, sizeof values));
        assert_ok(
            nb_context_write_state(q->context, info_of(q, i).input, NB_DIMS(2, 2, 7, 8), values));
    }
    advance(q, (extents){{2, 7, 1}});

    /* The others take their length from the one that is written, and hold zeros. */
    assert_ok(nb_context_reset_state(q->context, NULL));
    assert_ok(nb_context_write_state(q->context, "x1", NB_DIMS(2, 2, 3, 8), NULL));
    forget(q);
    advance(q, (extents){{2, 3, 1}});
    assert_ok(nb_context_reset_state(q->context, NULL));
    forget(q);
    advance(q, (extents){{3, 0, 2}});
}

static void profiles_share_a_state(void **state) {
    (void)state;
    sequence q = {decoder(NB_PRECISION_FP32), 4, .stream = make_stream()};
    const evaluation *definition = define_with_states(&q.subject, 4);
    nb_builder *builder = make_builder(&q.subject);
    add_profile(builder, definition, (extents){{1, 0, 1}}, (extents){{1, 0, 2}},
                (extents){{1, 0, 4}});
    add_profile(builder, definition, (extents){{1, 1, 1}}, (extents){{1, 2, 1}},
                (extents){{1, 7, 1}});
    q.context = make_context(q.engine = build_with(builder, definition));
    advance(&q, (extents){{1, 0, 3}});
    assert_fails(nb_context_execute_async(q.context, q.stream), NB_ERROR_INVALID_ARGUMENT,
                 "input \"x0\": axis 2 is 3, but profile 0 allows only 0");
    assert_ok(nb_context_set_profile(q.context, 1));
    advance(&q, (extents){{1, 3, 1}});
    advance(&q, (extents){{1, 4, 1}});
}

static void refusals_leave_a_state_as_it_was(void **state) {
    (void)state;
    sequence *q = start_sequence(decoder(NB_PRECISION_FP32), 4);
    nb_context *context = q->context;
    const nb_status invalid = NB_ERROR_INVALID_ARGUMENT;
    float values[4];
    assert_fails(nb_context_reorder_state(context, NULL, 0, (int64_t[]){0}, 1, NULL), invalid,
                 "\"x0\" has no items before");
    advance(q, (extents){{2, 0, 4}});
    advance(q, (extents){{2, 4, 4}});
    run *last = q->latest;
    bind_next(q, (extents){{2, 8, 2}});
    assert_fails(nb_context_execute_async(context, q->stream), invalid,
                 "state \"x0\": this run would make axis 2 10, past its capacity of 9");
    bind_next(q, (extents){{1, 8, 1}});
    assert_fails(nb_context_execute_async(context, q->stream), invalid,
                 "have to agree; reset, write or reorder the state");
    assert_fails(nb_context_truncate_state(context, NULL, 9), invalid, "cannot be cut back to 9");
    assert_fails(nb_context_truncate_state(context, "x4", 1), invalid, "\"x4\" is not a state");
    assert_fails(nb_context_write_state(context, "x0", NB_DIMS(2, 2, 10, 8), NULL), invalid,
                 "past its capacity of 9");
    assert_fails(nb_context_write_state(context, "x0", NB_DIMS(2, 1, 2, 8), NULL), invalid,
                 "does not match");
    assert_fails(nb_context_read_state(context, "x0", values, sizeof values), invalid,
                 "takes 1024 bytes, and there is room for 16");
    assert_fails(nb_context_reorder_state(context, NULL, 0, (int64_t[]){1, 2}, 2, NULL), invalid,
                 "none is number 2");
    assert_fails(nb_context_reorder_state(context, NULL, 0, (int64_t[]){1, 0, 0, 0}, 4, NULL),
                 invalid, "past its capacity of 3");
    assert_fails(nb_context_reorder_state(context, NULL, 1, (int64_t[]){1}, 1, NULL), invalid,
                 "does not match");
    assert_fails(nb_context_set_tensor_address(context, "x0", values), invalid, "is a state");
    assert_fails(nb_context_set_input_shape(context, "x0", NB_DIMS(2, 2, 1, 8)), invalid,
                 "is a state");
    q->latest = last;
    check_latest(q);
    advance(q, (extents){{2, 8, 1}});
    size_t size; /* which it has although no further run would fit */
    assert_ok(nb_context_get_tensor_size(context, "x0", &size));
    assert_int_equal(size, sizeof(float[2][2][9][8]));
}

static void doubling(const void *unused) {
    (void)unused;
    tensor *past = kept(NB_FLOAT32, NB_DIMS(N1, 3)), *x = input(NB_FLOAT32, NB_DIMS(1, 3));
    tensor *all = join(past, x, 0);
    expect(add(past, past));
    expect(relu(x));
    expect(all);
}

static void a_shape_is_the_latest_runs_and_room_is_the_next_ones(void **state) {
    (void)state;
    sequence *q = start_sequence((subject){doubling, RANGES(0, 0, 0, 0, 1, 5)}, 1);
    advance(q, (extents){{0, 0}});
    advance(q, (extents){{0, 1}});
    nb_dims shape;
    size_t size;
    assert_ok(nb_context_get_tensor_size(q->context, "y3", &size));
    assert_ok(nb_context_get_tensor_shape(q->context, "y2", &shape));
    assert_int_equal(shape.d[0], 1);
    assert_ok(nb_context_get_tensor_size(q->context, "y2", &size));
    assert_int_equal(size, sizeof(float[2][3]));
}

/* ---- Replacing ---- */

/* Each state is read after another has its next value, and the last is a window of its past. */
static void streaming(const void *unused) {
    (void)unused;
    tensor *hidden = kept(NB_FLOAT32, NB_DIMS(N0, 16)),
           *delayed = kept(NB_FLOAT32, NB_DIMS(N0, 16));
    tensor *sum = kept(NB_FLOAT32, NB_DIMS(N0, 16)), *count = kept(NB_INT64, NB_SCALAR);
    tensor *window = kept(NB_FLOAT32, NB_DIMS(N0, 3, 16)), *x = input(NB_FLOAT32, NB_DIMS(N0, 16));
    tensor *next = activation(add(dense(hidden, 16, true), x), NB_ACTIVATION_TANH, NULL);
    expect(add(dense(delayed, 16, false), reduce(window, NB_REDUCTION_SUM, NB_DIMS(1), false)));
    expect(next);
    expect(hidden);
    expect(add(sum, x));
    expect(add(count, scalar(NB_INT64, 1)));
    expect(slice(join(window, unsqueeze(sum, 1), 1), 1, 1, 4, 1));
}

static void check_streaming(nb_precision precision, nb_type stored) {
    sequence *q = start_sequence((subject){streaming, .precision = precision, RANGE(1, 2, 4)}, 5);
    assert_true(info_of(q, 0).storage_type == stored && info_of(q, 2).storage_type == NB_FLOAT32);
    assert_true(!info_of(q, 0).is_updated_in_place && info_of(q, 4).growing_axis == -1);
    for (int i = 0; i < 5; i++)
        advance(q, (extents){{3}});
    assert_fails(nb_context_truncate_state(q->context, NULL, 0), NB_ERROR_INVALID_ARGUMENT,
                 "no growing axis");
    assert_ok(nb_context_reset_state(q->context, NULL));
    forget(q);
    advance(q, (extents){{4}});
    advance(q, (extents){{4}});
}

static void a_recurrent_state_is_replaced_once_all_have_read_it(void **state) {
    (void)state;
    check_streaming(NB_PRECISION_FP32, NB_FLOAT32);
    check_streaming(NB_PRECISION_FP16, NB_FLOAT16);
}

static void the_profiler_leaves_a_state_as_it_was(void **state) {
    (void)state;
    sequence *all[] = {start_sequence((subject){streaming, RANGE(1, 2, 4)}, 5),
                       start_sequence(decoder(NB_PRECISION_FP32), 4)};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        for (int past = 0; past < 3; past++) {
            char *json;
            bind_next(all[i], (extents){{2, past, 1}});
            assert_ok(nb_context_time_steps(all[i]->context, &json));
            nb_free(json);
            advance(all[i], (extents){{2, past, 1}});
        }
}

static void the_self_test_runs_on_a_state_of_its_own(void **state) {
    (void)state;
    sequence q = {decoder(NB_PRECISION_FP16), 4, .stream = make_stream()};
    const evaluation *definition = define_with_states(&q.subject, 4);
    nb_builder *builder = make_builder(&q.subject);
    float values[32] = {1, -1, 0.5F};
    add_profile(builder, definition, q.subject.min, q.subject.opt, q.subject.max);
    assert_ok(nb_builder_set_self_test_input(
        builder, "x4",
        &(nb_array){.type = NB_FLOAT32, .shape = NB_DIMS(1, 1, 32), .data = values}));
    q.context = make_context(q.engine = reload(build_with(builder, definition)));
    advance(&q, (extents){{1, 0, 2}});
    assert_ok(nb_engine_run_self_test(q.engine, NULL, NULL));
    advance(&q, (extents){{1, 2, 1}});
}

/* Only a run with no frames gives an empty output, as the later runs of a merged decoder do. */
static void remembering(const void *unused) {
    (void)unused;
    tensor *keys = kept(NB_FLOAT32, NB_DIMS(2, N1, 8)),
           *frames = input(NB_FLOAT32, NB_DIMS(2, N0, 8));
    expect(reduce(keys, NB_REDUCTION_SUM, NB_DIMS(1), false));
    expect(dense(frames, 8, true));
}

static void an_empty_output_keeps_what_a_first_run_computed(void **state) {
    (void)state;
    sequence *q = start_sequence((subject){remembering, RANGES(0, 3, 6, 0, 3, 6)}, 1);
    advance(q, (extents){{5, 0}});
    for (int i = 0; i < 2; i++) {
        bind_next(q, (extents){{0, 5}});
        assert_ok(nb_context_execute_async(q->context, q->stream));
        wait_for(q->stream);
        run_check(q->latest);
    }
    advance(q, (extents){{2, 5}});
    advance(q, (extents){{1, 2}});
}

/* ---- Scattering ---- */

static tensor *cache_update(tensor *cache, tensor *fresh, tensor *starts) {
    tensor *y = copy_as(nb_network_add_kv_cache_update(network(), cache->handle, fresh->handle,
                                                       starts->handle, 2, false),
                        cache);
    for (int64_t i = 0; i < fresh->count; i++) {
        nb_dims at = position_of(fresh->dims, i);
        at.d[2] += (int64_t)starts->values[at.d[0]];
        y->values[index_of(cache->dims, at)] = fresh->values[i];
    }
    return y;
}

typedef enum cache_kind { FIXED, GROWING, READ_AGAIN } cache_kind;

static void scattering(const void *parameter) {
    cache_kind kind = *(const cache_kind *)parameter;
    tensor *past = kept(NB_FLOAT32, NB_DIMS(N0, 2, kind == GROWING ? N1 : 6, 8));
    tensor *fresh = input(NB_FLOAT32, NB_DIMS(N0, 2, 2, 8));
    tensor *starts =
        input_between(NB_INT64, NB_DIMS(N0), 0, kind == GROWING ? (double)past->dims.d[2] : 4);
    tensor *cache =
        cache_update(kind == GROWING ? join(past, relu(fresh), 2) : past, fresh, starts);
    tensor *y = attention(fresh, cache, cache, (attention_form){0});
    expect(kind == READ_AGAIN ? attention(y, past, past, (attention_form){0}) : y);
    expect(cache);
}

static subject scatters(cache_kind kind, nb_precision precision) {
    static const cache_kind kinds[] = {FIXED, GROWING, READ_AGAIN};
    return (subject){scattering, &kinds[kind], precision, RANGES(1, 2, 3, 0, 2, 8)};
}

static void a_scatter_goes_into_the_state_unless_its_past_is_needed(void **state) {
    (void)state;
    for (cache_kind kind = FIXED; kind <= READ_AGAIN; kind++) {
        sequence *q =
            start_sequence(scatters(kind, kind ? NB_PRECISION_FP16 : NB_PRECISION_FP32), 1);
        assert_int_equal(info_of(q, 0).is_updated_in_place, kind != READ_AGAIN);
        for (int past = 0; past <= 6; past += 2)
            advance(q, (extents){{2, past}});
    }
}

static void an_update_that_does_not_fit_writes_none_of_its_rows(void **state) {
    (void)state;
    sequence *q = start_sequence(scatters(FIXED, NB_PRECISION_FP32), 1);
    advance(q, (extents){{2}});
    run *last = q->latest;
    bind_next(q, (extents){{2}});
    buffer starts = buffer_create(test_target == NB_TARGET_CUDA, (int64_t[]){5, -1}, 16);
    assert_ok(nb_context_set_tensor_address(q->context, "x2", starts.address));
    nb_status status = nb_context_execute_async(q->context, q->stream);
    assert_fails(status == NB_OK ? nb_context_synchronize(q->context) : status,
                 NB_ERROR_INVALID_ARGUMENT, "start");
    q->latest = last;
    check_latest(q);
}

static void an_output_may_have_the_address_of_the_input_that_it_updates(void **state) {
    (void)state;
    const subject s = scatters(FIXED, NB_PRECISION_FP32),
                  other = scatters(READ_AGAIN, NB_PRECISION_FP32);
    nb_engine *engine = reload(build(&s)), *refusing = build(&other);
    nb_io_info info;
    for (int i = 0; i < 5; i++) {
        assert_ok(nb_engine_get_io_info(engine, i, &info));
        assert_string_equal(info.updates ? info.updates : "", i == 4 ? "x0" : "");
    }
    nb_context *context = make_context(engine);
    nb_stream stream = make_stream();
    for (int i = 0; i < 3; i++) {
        run *r = run_create(&s, s.max, false);
        r->buffers[4] = i == 1 ? r->buffers[4] : r->buffers[0];
        run_bind(r, context);
        assert_ok(nb_context_execute_async(context, stream));
        wait_for(stream);
        run_check_outputs(r);
        assert_ok(nb_context_set_tensor_address(context, "y4", r->buffers[0].address + 16));
        assert_fails(nb_context_execute_async(context, stream), NB_ERROR_INVALID_ARGUMENT,
                     "\"y4\" overlaps \"x0\"; give it the very same address, or");
    }
    run *r = run_create(&other, other.opt, false);
    r->buffers[4] = r->buffers[0];
    run_bind(r, context = make_context(refusing));
    assert_fails(nb_context_execute_async(context, stream), NB_ERROR_INVALID_ARGUMENT,
                 "\"y4\" overlaps \"x0\"; give it memory of its own");
}

/* ---- Declaring ---- */

static void pairs_that_do_not_fit_are_refused(void **state) {
    (void)state;
    nb_network *n = evaluate(streaming, NULL, (extents){{1}})->network;
    const nb_status invalid = NB_ERROR_INVALID_ARGUMENT;
    assert_fails(nb_network_declare_state(n, "z*", "x*"), invalid, "no output matches \"z*\"");
    assert_fails(nb_network_declare_state(n, "y*", "x*"), invalid,
                 "there is no input \"x6\" for output \"y6\"");
    assert_fails(nb_network_declare_state(n, "y*", "x0"), invalid, "only one of");
    assert_fails(nb_network_declare_state(n, "y**", "x*"), invalid, "more than one *");
    assert_fails(nb_network_declare_state(n, "y10", "x0"), invalid,
                 "\"y10\" cannot feed input \"x0\": one is int64, and the other float32");
    assert_fails(nb_network_declare_state(n, "y11", "x0"), invalid, "does not fit [n0,16]");
    assert_ok(nb_network_declare_state(n, "y7*", "x0*"));
    assert_fails(nb_network_declare_state(n, "y8", "x0"), invalid,
                 "is fed by output \"y7\" already");
    assert_fails(nb_network_declare_state(n, "y7", "x1"), invalid, "feeds input \"x0\" already");
}

/* ---- Graphs ---- */

static void only_a_state_of_one_shape_can_be_captured(void **state) {
    (void)state;
    skip_unless_cuda();
#ifdef NB_WITH_CUDA
    sequence *growing = start_sequence(decoder(NB_PRECISION_FP32), 4);
    sequence *q = start_sequence((subject){streaming, RANGE(1, 2, 4)}, 5);
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    bind_next(growing, (extents){{1, 0, 1}});
    bind_next(q, (extents){{2}});
    assert_cuda(cudaStreamBeginCapture(q->stream, cudaStreamCaptureModeRelaxed));
    assert_fails(nb_context_execute_async(growing->context, q->stream), NB_ERROR_UNSUPPORTED,
                 "changes the shape of a state");
    assert_ok(nb_context_execute_async(q->context, q->stream));
    assert_fails(nb_context_reorder_state(q->context, "x0", 0, (int64_t[]){1}, 1, q->stream),
                 NB_ERROR_UNSUPPORTED, "being captured");
    assert_cuda(cudaStreamEndCapture(q->stream, &graph));
    assert_cuda(cudaGraphInstantiate(&executable, graph, 0));
    assert_cuda(cudaGraphLaunch(executable, q->stream));
    wait_for(q->stream);
    check_latest(q);
    for (int round = 0; round < 3; round++) { /* the context sees none of these runs */
        int64_t count;
        assert_cuda(cudaGraphLaunch(executable, q->stream));
        wait_for(q->stream);
        assert_ok(nb_context_read_state(q->context, "x3", &count, sizeof count));
        assert_int_equal(count, round ? 1 : 2);
        assert_ok(nb_context_reset_state(q->context, NULL));
    }
    assert_cuda(cudaGraphExecDestroy(executable));
    assert_cuda(cudaGraphDestroy(graph));
    advance(growing, (extents){{1, 0, 1}});
#endif
}

static void tokens_in_flight_each_keep_their_own_length(void **state) {
    (void)state;
    enum { TOKENS = 24 };
    subject s = decoder(NB_PRECISION_FP16);
    s.max.n[1] = TOKENS;
    sequence *q = start_sequence(s, 4);
    run *runs[TOKENS];
    for (int past = 0; past < TOKENS; past++) {
        bind_next(q, (extents){{1, past, 1}});
        assert_ok(nb_context_execute_async(q->context, q->stream));
        runs[past] = q->latest;
        remember(q);
    }
    check_latest(q);
    for (int past = 0; past < TOKENS - 1; past++) {
        evaluation without_states = *runs[past]->expected;
        without_states.port_count -= 4;
        runs[past]->expected = &without_states;
        run_check(runs[past]);
    }
}

GROUP(states, TEST(a_cache_grows_in_place), TEST(a_cache_has_the_engines_precision),
      TEST(a_cache_is_cut_back_reordered_written_and_reset), TEST(profiles_share_a_state),
      TEST(refusals_leave_a_state_as_it_was),
      TEST(a_shape_is_the_latest_runs_and_room_is_the_next_ones),
      TEST(a_recurrent_state_is_replaced_once_all_have_read_it),
      TEST(the_profiler_leaves_a_state_as_it_was), TEST(the_self_test_runs_on_a_state_of_its_own),
      TEST(an_empty_output_keeps_what_a_first_run_computed),
      TEST(a_scatter_goes_into_the_state_unless_its_past_is_needed),
      TEST(an_update_that_does_not_fit_writes_none_of_its_rows),
      TEST(an_output_may_have_the_address_of_the_input_that_it_updates),
      TEST(pairs_that_do_not_fit_are_refused), TEST(only_a_state_of_one_shape_can_be_captured),
      TEST(tokens_in_flight_each_keep_their_own_length));
