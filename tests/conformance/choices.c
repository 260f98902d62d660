/* Branches that a bool input chooses, as in a merged decoder. */
#include "context/context.h"

#include "conformance/suite.h"
#include "support/description.h"

static void release_network(void *network) {
    nb_network_destroy(network);
}

static nb_tensor *frames(nb_network *n, const char *name) {
    return nb_network_add_input_with_names(n, name, NB_FLOAT32, NB_DIMS(-1),
                                           (const char *[]){"frames"});
}

static nb_tensor *joined(nb_network *n, nb_tensor *a, nb_tensor *b) {
    return nb_network_add_concatenation(n, (nb_tensor *[]){a, b}, 2, 0);
}

/* The extent of "cached" is that of "source", and may be read outside the branches too; or it has
 * one of its own. */
typedef enum extent_kind { SHARED, SHOWN, OWN } extent_kind;

/* y is [cached, x] if "reuse" holds, and else -source. */
static nb_network *merged(extent_kind kind) {
    nb_network *n = NULL;
    assert_ok(nb_network_create(&n));
    test_defer(release_network, n);
    nb_tensor *source = frames(n, "source"), *y = NULL;
    nb_tensor *cached = kind == OWN ? nb_network_add_input(n, "cached", NB_FLOAT32, NB_DIMS(-1))
                                    : frames(n, "cached");
    nb_tensor *x = nb_network_add_input(n, "x", NB_FLOAT32, NB_DIMS(1));
    nb_tensor *reuse = nb_network_add_input(n, "reuse", NB_BOOL, NB_DIMS(1));
    assert_ok(nb_network_begin_if(n, nb_network_add_unary(n, reuse, NB_UNARY_NOT)));
    assert_ok(nb_network_begin_else(
        n, (nb_tensor *[]){nb_network_add_unary(n, source, NB_UNARY_NEG)}, 1));
    assert_ok(nb_network_end_if(n, (nb_tensor *[]){joined(n, cached, x)}, 1, &y));
    if (kind == SHOWN)
        y = joined(n, y, nb_network_add_cast(n, nb_network_add_shape(n, cached), NB_FLOAT32));
    assert_ok(nb_network_mark_output(n, y, "y"));
    return n;
}

static nb_profile *add_ranges(nb_builder *builder, int64_t least_cached) {
    nb_profile *profile = NULL;
    assert_ok(nb_builder_add_profile(builder, &profile));
    assert_ok(nb_profile_set_shape(profile, "source", NB_DIMS(2), NB_DIMS(3), NB_DIMS(4)));
    assert_ok(
        nb_profile_set_shape(profile, "cached", NB_DIMS(least_cached), NB_DIMS(3), NB_DIMS(4)));
    return profile;
}

static nb_engine *finish(nb_builder *builder, nb_network *network) {
    nb_engine *engine = NULL;
    assert_ok(nb_builder_build(builder, network, &engine));
    return reload(keep_engine(engine));
}

static nb_engine *with_both_branches(void) {
    nb_builder *builder = make_builder(&(subject){0});
    add_ranges(builder, 0);
    return finish(builder, merged(SHARED));
}

static buffer give(nb_context *context, const char *name, const void *values, size_t size) {
    buffer given = buffer_create(test_target == NB_TARGET_CUDA, values, size);
    assert_ok(nb_context_set_tensor_address(context, name, given.address));
    return given;
}

static void give_frames(nb_context *context, const char *name, int64_t count) {
    assert_ok(nb_context_set_input_shape(context, name, NB_DIMS(count)));
    give(context, name, (float[]){1, 2, 3, 4, 5}, (size_t)count * sizeof(float));
}

static buffer give_room(nb_context *context) {
    size_t size = 0;
    give(context, "x", &(float){9}, sizeof(float));
    assert_ok(nb_context_get_tensor_size(context, "y", &size));
    return give(context, "y", NULL, size);
}

static void choose(nb_context *context, int64_t value) {
    assert_ok(nb_context_set_input_values(context, "reuse", &value, 1));
}

static int64_t extent_of_y(nb_context *context) {
    nb_dims shape;
    assert_ok(nb_context_get_tensor_shape(context, "y", &shape));
    return shape.d[0];
}

static void assert_gives(nb_context *context, buffer y, const float *expected, int64_t count) {
    assert_ok(nb_context_execute_async(context, make_stream()));
    assert_ok(nb_context_synchronize(context));
    assert_int_equal(extent_of_y(context), count);
    assert_memory_equal(buffer_read(y), expected, (size_t)count * sizeof *expected);
}

static void assert_can_be_captured(nb_context *context, bool can) {
#ifdef NB_WITH_CUDA
    if (test_target != NB_TARGET_CUDA)
        return;
    nb_stream stream = make_stream();
    cudaGraph_t graph = NULL;
    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    nb_status status = nb_context_execute_async(context, stream);
    assert_cuda(cudaStreamEndCapture(stream, &graph));
    assert_cuda(cudaGraphDestroy(graph));
    assert_fails(status, can ? NB_OK : NB_ERROR_UNSUPPORTED, can ? NULL : "being captured");
#else
    (void)context, (void)can;
#endif
}

static void a_value_chooses_a_branch_with_no_wait(void **state) {
    (void)state;
    nb_engine *engine = with_both_branches();
    assert_int_equal(number_in(member(describe_plan(engine), "totals"), "waits"), 0);
    nb_context *context = make_context(engine);
    give_frames(context, "source", 3);
    choose(context, 0);
    assert_int_equal(extent_of_y(context), 3);
    assert_gives(context, give_room(context), (float[]){-1, -2, -3}, 3);
    assert_can_be_captured(context, true);

    choose(context, 1);
    assert_fails(nb_context_prepare(context), NB_ERROR_INVALID_ARGUMENT, "\"cached\" has no shape");
    give_frames(context, "cached", 2);
    assert_gives(context, give_room(context), (float[]){1, 2, 9}, 3);
    assert_can_be_captured(context, true);
    assert_fails(nb_context_set_input_values(context, "reuse", &(int64_t){2}, 1),
                 NB_ERROR_INVALID_ARGUMENT, "allows 0 to 1");
}

static void an_address_chooses_a_branch_in_each_run(void **state) {
    (void)state;
    nb_engine *engine = with_both_branches();
    nb_io_info reuse, y;
    assert_ok(nb_engine_get_io_info(engine, 3, &reuse));
    assert_ok(nb_engine_get_io_info(engine, 4, &y));
    assert_true(reuse.chooses_branch && !reuse.decides_shape && y.depends_on_data);
    nb_context *context = make_context(engine);
    give_frames(context, "source", 3);
    give_frames(context, "cached", 3);
    size_t size = 0;
    assert_ok(nb_context_get_tensor_size(context, "reuse", &size));
    assert_int_equal(size, 1);
    assert_int_equal(extent_of_y(context), -1);
    buffer room = give_room(context);
    assert_int_equal(room.size, 4 * sizeof(float));
    assert_fails(nb_context_execute_async(context, NULL), NB_ERROR_INVALID_ARGUMENT,
                 "\"reuse\" has no address or value");

    for (int round = 0; round < 4; round++) {
        give(context, "reuse", &(bool){round % 2}, 1);
        assert_gives(context, room, round % 2 ? (float[]){1, 2, 3, 9} : (float[]){-1, -2, -3},
                     3 + round % 2);
        assert_ok(nb_context_get_tensor_size(context, "y", &size));
        assert_int_equal(size, room.size);
    }
    assert_can_be_captured(context, false);
    choose(context, 0);
    assert_can_be_captured(context, true);
    assert_gives(context, room, (float[]){-1, -2, -3}, 3);
}

static void only_the_inputs_that_are_read_keep_to_the_profile(void **state) {
    (void)state;
    nb_builder *builder = make_builder(&(subject){0});
    add_ranges(builder, 2);
    nb_context *context = make_context(finish(builder, merged(SHARED)));
    give_frames(context, "source", 2);
    give_frames(context, "cached", 5);
    choose(context, 0);
    assert_gives(context, give_room(context), (float[]){-1, -2}, 2);
    choose(context, 1);
    assert_fails(nb_context_execute_async(context, NULL), NB_ERROR_INVALID_ARGUMENT,
                 "\"cached\": axis 0 is 5, but profile 0 allows 2 to 4");
}

static void an_extent_that_is_read_outside_has_to_agree(void **state) {
    (void)state;
    nb_builder *builder = make_builder(&(subject){0});
    add_ranges(builder, 0);
    nb_context *context = make_context(finish(builder, merged(SHOWN)));
    give_frames(context, "source", 2);
    give_frames(context, "cached", 0);
    choose(context, 0);
    assert_fails(nb_context_prepare(context), NB_ERROR_INVALID_ARGUMENT, "have to agree");
    give_frames(context, "cached", 2);
    assert_gives(context, give_room(context), (float[]){-1, -2, 2}, 3);
}

static void a_profile_of_one_branch_has_no_body(void **state) {
    (void)state;
    nb_builder *builder = make_builder(&(subject){0});
    for (int64_t value = 0; value < 2; value++)
        assert_ok(
            nb_profile_set_values(add_ranges(builder, 0), "reuse", &value, &value, &value, 1));
    nb_engine *engine = finish(builder, merged(SHARED));
    const cJSON *profile = NULL;
    cJSON_ArrayForEach(profile, member(describe(engine), "profiles")) {
        assert_int_equal(cJSON_GetArraySize(member(profile, "bodies")), 0);
        assert_int_equal(cJSON_GetArraySize(member(profile, "steps")), 1);
    }
    nb_context *context = make_context(engine);
    give_frames(context, "source", 4);
    assert_gives(context, give_room(context), (float[]){-1, -2, -3, -4}, 4);
    assert_ok(nb_context_set_profile(context, 1));
    give_frames(context, "cached", 1);
    assert_gives(context, give_room(context), (float[]){1, 9}, 2);
    give(context, "reuse", &(bool){false}, 1);
    assert_fails(nb_context_execute_async(context, NULL), NB_ERROR_INVALID_ARGUMENT,
                 "profile 1 allows only 1");

    assert_ok(nb_profile_set_values(add_ranges(builder, 0), "reuse", &(int64_t){0}, &(int64_t){1},
                                    &(int64_t){2}, 1));
    assert_fails(nb_builder_build(builder, merged(SHARED), &engine), NB_ERROR_INVALID_ARGUMENT,
                 "is a bool");
}

/* A first run keeps -source as "keys", and starts "past" with x. Later ones append x to that, and
 * have no keys to give. y is the keys and then the past. */
static nb_network *with_caches(void) {
    nb_network *n = NULL;
    assert_ok(nb_network_create(&n));
    test_defer(release_network, n);
    nb_tensor *source = frames(n, "source"), *cached = frames(n, "cached"), *results[3];
    nb_tensor *past = nb_network_add_input(n, "past", NB_FLOAT32, NB_DIMS(-1));
    nb_tensor *x = nb_network_add_input(n, "x", NB_FLOAT32, NB_DIMS(1));
    assert_ok(nb_network_begin_if(n, nb_network_add_input(n, "reuse", NB_BOOL, NB_DIMS(1))));
    nb_tensor *none = nb_network_add_constant(n, NB_FLOAT32, NB_DIMS(0), NULL);
    nb_tensor *longer = joined(n, past, x);
    assert_ok(
        nb_network_begin_else(n, (nb_tensor *[]){joined(n, cached, longer), none, longer}, 3));
    nb_tensor *keys = nb_network_add_unary(n, source, NB_UNARY_NEG);
    assert_ok(nb_network_end_if(n, (nb_tensor *[]){joined(n, keys, x), keys, x}, 3, results));
    assert_ok(nb_network_mark_output(n, results[0], "y"));
    assert_ok(nb_network_mark_output(n, results[1], "keys"));
    assert_ok(nb_network_mark_output(n, results[2], "present"));
    assert_ok(nb_network_declare_state(n, "keys", "cached"));
    assert_ok(nb_network_declare_state(n, "present", "past"));
    return n;
}

static void check_caches(bool has_two_profiles) {
    nb_builder *builder = make_builder(&(subject){0});
    for (int64_t value = 0; value <= has_two_profiles; value++) {
        nb_profile *profile = add_ranges(builder, 0);
        assert_ok(nb_profile_set_shape(profile, "past", NB_DIMS(0), NB_DIMS(2), NB_DIMS(4)));
        if (has_two_profiles)
            assert_ok(nb_profile_set_values(profile, "reuse", &value, &value, &value, 1));
    }
    nb_context *context = make_context(finish(builder, with_caches()));
    for (int64_t length = 3; length >= 2; length--) { /* the second sequence needs no reset */
        const float *expected =
            length == 3 ? (float[]){-1, -2, -3, 9, 9, 9} : (float[]){-1, -2, 9, 9, 9};
        assert_ok(nb_context_set_profile(context, 0));
        give_frames(context, "source", length);
        give(context, "x", &(float){9}, sizeof(float));
        buffer y = give(context, "y", NULL, 6 * sizeof(float));
        for (int64_t count = 1; count <= 3; count++) {
            if (count == 2)
                assert_ok(nb_context_set_profile(context, has_two_profiles));
            choose(context, count > 1);
            assert_gives(context, y, expected, length + count);
        }
    }
}

static void a_first_run_fills_the_states_of_later_ones(void **state) {
    (void)state;
    check_caches(false);
    check_caches(true);
}

static void what_is_not_read_has_no_extent_of_an_earlier_run(void **state) {
    (void)state;
    nb_builder *builder = make_builder(&(subject){0});
    nb_network *network = merged(OWN);
    add_ranges(builder, 0);
    assert_ok(nb_network_declare_state(network, "y", "cached"));
    nb_context *context = make_context(finish(builder, network));
    give(context, "x", &(float){9}, sizeof(float));
    give_frames(context, "source", 2);
    assert_fails(nb_context_read_state(context, "y", NULL, 0), NB_ERROR_INVALID_ARGUMENT,
                 "no shape before a branch is chosen");
    for (int i = 0; i < 3; i++) {
        choose(context, i > 0);
        assert_ok(nb_context_execute_async(context, NULL));
    }
    float values[4];
    assert_ok(nb_context_read_state(context, "y", values, sizeof values));
    assert_memory_equal(values, ((float[]){-1, -2, 9, 9}), sizeof values);
    /* Only there can a run take the tactics that serve no other sizes. */
    assert_true(nb_sizes_equal(&context->current->sizes, &nb_context_plan(context)->opt));

    nb_dims shape;
    assert_ok(nb_context_reset_state(context, NULL));
    choose(context, 0);
    assert_ok(nb_context_get_tensor_shape(context, "cached", &shape));
    assert_int_equal(shape.d[0], 0);
}

GROUP(choices, TEST(a_first_run_fills_the_states_of_later_ones),
      TEST(a_value_chooses_a_branch_with_no_wait),
      TEST(what_is_not_read_has_no_extent_of_an_earlier_run),
      TEST(an_address_chooses_a_branch_in_each_run),
      TEST(only_the_inputs_that_are_read_keep_to_the_profile),
      TEST(an_extent_that_is_read_outside_has_to_agree), TEST(a_profile_of_one_branch_has_no_body));
