/* Indices and lengths out of range: when each is found, how it is reported, and what is written. */
#include "base/text.h"
#include "conformance/suite.h"
#include "support/description.h"
#include <math.h>

/* A network whose input "at" holds int64s, and whose output is "y". Its other inputs are floats. */
typedef struct rig {
    nb_network *network;
    nb_tensor *at;
    nb_context *context;
    buffer given, result;
} rig;

static void release_network(void *network) {
    nb_network_destroy(network);
}

static rig begin(nb_dims shape) {
    rig r = {0};
    assert_ok(nb_network_create(&r.network));
    test_defer(release_network, r.network);
    r.at = nb_network_add_input(r.network, "at", NB_INT64, shape);
    return r;
}

/* 1, 2, 3 and so on. */
static nb_tensor *counting(const rig *r, nb_dims shape) {
    int64_t count = nb_dims_volume(shape);
    float *values = test_memory((size_t)count * sizeof *values + 1);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)i + 1;
    return nb_network_add_constant(r->network, NB_FLOAT32, shape, values);
}

static nb_tensor *named(nb_tensor *y) {
    assert_non_null(y);
    assert_ok(nb_layer_set_name(nb_tensor_layer(y), "culprit"));
    return y;
}

/* With a dynamic "at" from 0 to 8 long. */
static nb_status try_to_build(const rig *r, nb_tensor *y, nb_engine **engine) {
    nb_builder *builder = make_builder(&(subject){0});
    nb_profile *profile = NULL;
    assert_ok(nb_network_mark_output(r->network, y, "y"));
    if (nb_dims_volume(nb_tensor_shape(r->at)) < 0) {
        assert_ok(nb_builder_add_profile(builder, &profile));
        assert_ok(nb_profile_set_shape(profile, "at", NB_DIMS(0), NB_DIMS(2), NB_DIMS(8)));
    }
    return nb_builder_build(builder, r->network, engine);
}

static void finish(rig *r, nb_tensor *y) {
    nb_engine *engine = NULL;
    assert_ok(try_to_build(r, y, &engine));
    r->context = make_context(reload(keep_engine(engine)));
}

static void give(rig *r, nb_dims values, bool on_host) {
    bool on_device = !on_host && test_target == NB_TARGET_CUDA;
    size_t size = 0;
    if (nb_dims_volume(nb_tensor_shape(r->at)) < 0)
        assert_ok(nb_context_set_input_shape(r->context, "at", NB_DIMS(values.rank)));
    assert_ok(nb_context_get_tensor_size(r->context, "y", &size));
    r->given = buffer_create(on_device, values.d, (size_t)values.rank * sizeof *values.d);
    r->result = buffer_create(on_device, NULL, size);
    assert_ok(nb_context_set_tensor_address(r->context, "at", r->given.address));
    assert_ok(nb_context_set_tensor_address(r->context, "y", r->result.address));
}

static nb_status run_on_host(rig *r, nb_dims values) {
    give(r, values, true);
    return nb_context_execute_host(r->context);
}

#define assert_reported(call, words)                                                               \
    (assert_fails(call, NB_ERROR_INVALID_ARGUMENT, words),                                         \
     assert_int_equal(nb_last_detail(), NB_DETAIL_OUT_OF_RANGE))

static rig embedding(bool allows) {
    rig r = begin(NB_DIMS(-1));
    assert_ok(nb_network_allow_out_of_range(r.network, allows));
    finish(&r, named(nb_network_add_gather(r.network, counting(&r, NB_DIMS(4, 2)), r.at, 0)));
    return r;
}

/* ---- Reporting ---- */

static void a_run_that_waits_names_the_layer_the_index_and_the_range(void **state) {
    (void)state;
    rig r = embedding(false);
    assert_ok(run_on_host(&r, NB_DIMS(3, -4)));
    assert_memory_equal(buffer_read(r.result), ((float[]){7, 8, 1, 2}), r.result.size);
    assert_reported(run_on_host(&r, NB_DIMS(1, 4)),
                    "layer \"culprit\": an index is 4, but has to be from -4 to 3");
    assert_reported(run_on_host(&r, NB_DIMS(-5)), "an index is -5,");
    assert_reported(run_on_host(&r, NB_DIMS(0, INT64_MIN, 1)), "is -9223372036854775808,");
    assert_reported(run_on_host(&r, NB_DIMS(1LL << 32)), "an index is 4294967296,");
    assert_ok(nb_context_synchronize(r.context));
    assert_ok(run_on_host(&r, NB_SCALAR));
    assert_ok(run_on_host(&r, NB_DIMS(0, 1, 2, 3, -1, -2, -3, -4)));
}

static void an_asynchronous_run_gives_nan_and_is_reported_once(void **state) {
    (void)state;
    skip_unless_cuda();
    rig r = embedding(false);
    nb_stream stream = make_stream();
    give(&r, NB_DIMS(1, 9), false);
    assert_ok(nb_context_execute_async(r.context, stream));
    assert_reported(nb_context_synchronize(r.context), "layer \"culprit\": an index is 9,");
    assert_ok(nb_context_synchronize(r.context));
    const float *y = buffer_read(r.result);
    assert_true(y[0] == 3 && y[1] == 4 && isnan(y[2]) && isnan(y[3]));

    assert_ok(nb_context_execute_async(r.context, stream));
    wait_for(stream);
    give(&r, NB_DIMS(2), false);
    assert_reported(nb_context_execute_async(r.context, stream),
                    "not started: layer \"culprit\": an index is 9,");
    assert_ok(nb_context_execute_async(r.context, stream));
    assert_ok(nb_context_synchronize(r.context));
    assert_memory_equal(buffer_read(r.result), ((float[]){5, 6}), r.result.size);
}

static void a_report_belongs_to_its_own_context_and_profile(void **state) {
    (void)state;
    rig r = begin(NB_DIMS(-1));
    nb_tensor *first = nb_network_add_gather(r.network, counting(&r, NB_DIMS(9)), r.at, 0);
    nb_tensor *second = named(nb_network_add_gather(r.network, counting(&r, NB_DIMS(4)), r.at, 0));
    nb_tensor *y = nb_network_add_elementwise(r.network, first, second, NB_ELEMENTWISE_ADD);
    assert_ok(nb_network_mark_output(r.network, y, "y"));
    nb_builder *builder = make_builder(&(subject){0});
    for (int64_t most = 2; most <= 3; most++) {
        nb_profile *profile = NULL;
        assert_ok(nb_builder_add_profile(builder, &profile));
        assert_ok(nb_profile_set_shape(profile, "at", NB_DIMS(1), NB_DIMS(1), NB_DIMS(most)));
    }
    nb_engine *engine = build_with(builder, &(evaluation){.network = r.network});
    rig other = r;
    other.context = make_context(engine);
    r.context = make_context_with(engine, (nb_context_options){.profile = 1});
    give(&r, NB_DIMS(0, 0, 6), false);
    nb_stream stream = make_stream();
    nb_status status = nb_context_execute_async(r.context, stream);
    if (status == NB_OK) {
        wait_for(stream);
        assert_ok(run_on_host(&other, NB_DIMS(3)));
        status = nb_context_synchronize(r.context);
    }
    assert_reported(status, "layer \"culprit\": an index is 6, but has to be from -4 to 3");
}

static void zeros_can_be_asked_for(void **state) {
    (void)state;
    rig r = embedding(true);
    assert_ok(run_on_host(&r, NB_DIMS(4, 1, -5)));
    assert_memory_equal(buffer_read(r.result), ((float[]){0, 0, 3, 4, 0, 0}), r.result.size);
}

/* ---- Every layer ---- */

static nb_tensor *as_column(const rig *r) {
    return nb_network_add_unsqueeze(r->network, r->at, NB_DIMS(1));
}

static nb_tensor *add_layer(const rig *r, int which) {
    nb_network *n = r->network;
    nb_tensor *table = counting(r, NB_DIMS(2, 3)), *column = as_column(r);
    nb_tensor *rows = counting(r, NB_DIMS(3, 2)), *pair = counting(r, NB_DIMS(2, 1));
    switch (which) {
    case 0: return nb_network_add_gather_elements(n, table, column, 1);
    case 1: return nb_network_add_gather_nd(n, table, column, 1);
    case 2: return nb_network_add_scatter_elements(n, table, column, pair, 1, NB_SCATTER_SUM);
    case 3:
        return nb_network_add_scatter_nd(n, rows, column, counting(r, NB_DIMS(2, 2)),
                                         NB_SCATTER_REPLACE);
    case 4: return nb_network_add_index_check(n, r->at, nb_network_add_list(n, NB_DIMS(3)));
    case 5: return nb_network_add_kv_cache_update(n, table, pair, r->at, 1, false);
    case 6: return nb_network_add_reverse_sequence(n, table, r->at, 0, 1);
    case 7: return nb_network_add_ragged_softmax(n, table, column);
    case 8:
        return nb_network_add_rotary_embedding(n, counting(r, NB_DIMS(2, 1, 1, 4)), rows, rows,
                                               &(nb_rotary_options){.positions = column});
    case 9: {
        nb_tensor *heads = counting(r, NB_DIMS(2, 1, 3, 2));
        return nb_network_add_attention(n, heads, heads, heads,
                                        &(nb_attention_options){.key_lengths = r->at});
    }
    case 10:
    case 11:
        return nb_network_add_roi_align(n, counting(r, NB_DIMS(3, 1, 2, 2)),
                                        counting(r, NB_DIMS(2, 4)), r->at, NB_DIMS(1, 1),
                                        &(nb_roi_align_options){.samples = which - 10});
    default:
        return nb_network_add_recurrent(
            n, counting(r, NB_DIMS(3, 2, 1)), NB_CELL_RNN, counting(r, NB_DIMS(1, 1, 1)),
            counting(r, NB_DIMS(1, 1, 1)), &(nb_recurrent_options){.lengths = r->at});
    }
}

static void every_layer_holds_its_indices_or_lengths_to_their_range(void **state) {
    static const int64_t ranges[][2] = {{-3, 2}, {-3, 2}, {-3, 2}, {-3, 2}, {0, 2},  {0, 2}, {0, 3},
                                        {0, 3},  {-3, 2}, {0, 3},  {-3, 2}, {-3, 2}, {0, 3}};
    for (int which = 0; which < (int)COUNT_OF(ranges); which++) {
        int64_t low = ranges[which][0], high = ranges[which][1];
        rig r = begin(NB_DIMS(2));
        finish(&r, named(add_layer(&r, which)));
        assert_ok(run_on_host(&r, NB_DIMS(low, high)));
        for (int is_high = 0; is_high < 2; is_high++) {
            int64_t bad = is_high ? high + 1 : low - 1;
            nb_label words = {""};
            nb_label_append(&words, "is %d, but has to be from %d to %d", (int)bad, (int)low,
                            (int)high);
            assert_reported(run_on_host(&r, NB_DIMS(high, bad)), words.text);
            assert_non_null(strstr(nb_last_error(), "layer \"culprit\""));
            buffer_read(r.result); /* checks its guards */
        }
        test_clean_up(state);
    }
}

static void an_integer_is_not_divided_by_zero(void **state) {
    static const nb_elementwise_operation operations[] = {
        NB_ELEMENTWISE_DIV, NB_ELEMENTWISE_FLOOR_DIV, NB_ELEMENTWISE_REM, NB_ELEMENTWISE_MOD};
    for (size_t i = 0; i < 2 * COUNT_OF(operations); i++) {
        rig r = begin(NB_DIMS(2));
        assert_ok(nb_network_allow_out_of_range(r.network, i % 2));
        nb_tensor *seven = nb_network_add_scalar(r.network, NB_INT64, 7);
        finish(&r, named(nb_network_add_elementwise(r.network, seven, r.at, operations[i / 2])));
        assert_ok(run_on_host(&r, NB_DIMS(4, 7)));
        assert_memory_equal(buffer_read(r.result), ((int64_t[]){i < 4 ? 1 : 3, i < 4}), 16);
        if (i % 2)
            assert_ok(run_on_host(&r, NB_DIMS(4, 0)));
        else
            assert_reported(run_on_host(&r, NB_DIMS(4, 0)),
                            "layer \"culprit\": an integer is divided by 0");
        test_clean_up(state);
    }
    rig r = begin(NB_DIMS(2));
    nb_engine *engine = NULL;
    nb_tensor *y = nb_network_add_elementwise(
        r.network, r.at, nb_network_add_list(r.network, NB_DIMS(3, 0)), NB_ELEMENTWISE_DIV);
    assert_reported(try_to_build(&r, y, &engine), "an integer is divided by 0");
}

/* ---- What can be proved ---- */

static nb_tensor *positions_up_to(const rig *r, nb_tensor *limit) {
    return nb_network_add_range(r->network, nb_network_add_scalar(r->network, NB_INT64, 0), limit,
                                nb_network_add_scalar(r->network, NB_INT64, 1));
}

static void constant_indices_are_refused_at_the_build(void **state) {
    enum { MANY = 300 };
    for (int form = 0; form < 4; form++) {
        rig r = begin(NB_DIMS(1));
        nb_network *n = r.network;
        int64_t many[MANY] = {[MANY - 1] = 5};
        nb_tensor *at = form == 0   ? nb_network_add_list(n, NB_DIMS(1, 5))
                        : form == 1 ? positions_up_to(&r, nb_network_add_scalar(n, NB_INT64, 6))
                        : form == 2 ? nb_network_add_constant(n, NB_INT64, NB_DIMS(MANY), many)
                                    : nb_network_add_cast(n, counting(&r, NB_DIMS(5)), NB_INT64);
        nb_engine *engine = NULL;
        nb_tensor *y = named(nb_network_add_gather(n, counting(&r, NB_DIMS(5)), at, 0));
        assert_reported(try_to_build(&r, y, &engine), "layer \"culprit\": an index is");
        test_clean_up(state);
    }
}

static nb_tensor *length_of_input(const rig *r) {
    return nb_network_add_squeeze(r->network, nb_network_add_shape(r->network, r->at), NB_DIMS(0));
}

static void indices_that_follow_from_shapes_are_refused_when_those_are_set(void **state) {
    (void)state;
    rig r = begin(NB_DIMS(-1));
    nb_dims shape;
    finish(&r, named(nb_network_add_gather(r.network, counting(&r, NB_DIMS(5)),
                                           positions_up_to(&r, length_of_input(&r)), 0)));
    assert_ok(run_on_host(&r, NB_SCALAR));
    assert_ok(run_on_host(&r, NB_DIMS(0, 0, 0, 0, 0)));
    assert_ok(nb_context_set_input_shape(r.context, "at", NB_DIMS(6)));
    assert_reported(nb_context_get_tensor_shape(r.context, "y", &shape),
                    "layer \"culprit\": an index is out of range; it and the highest that is "
                    "allowed are: 5 and 4");
}

/* The profile's `opt` is 2, which a table of one row cannot serve. */
static void a_profile_needs_only_some_shapes_that_are_in_range(void **state) {
    (void)state;
    rig r = begin(NB_DIMS(-1));
    finish(&r, named(nb_network_add_gather(r.network, counting(&r, NB_DIMS(1)),
                                           positions_up_to(&r, length_of_input(&r)), 0)));
    assert_ok(run_on_host(&r, NB_DIMS(0)));
    assert_ok(nb_context_set_input_shape(r.context, "at", NB_DIMS(2)));
    assert_reported(nb_context_prepare(r.context), "layer \"culprit\": an index is out of range");
}

/* In a branch, "at" picks the length of the result from a list. */
static void an_index_in_a_body_can_decide_a_shape(void **state) {
    (void)state;
    rig r = begin(NB_DIMS(1));
    nb_network *n = r.network;
    nb_tensor *one = nb_network_add_scalar(n, NB_FLOAT32, 1), *y = NULL;
    nb_tensor *flag = nb_network_add_input(n, "flag", NB_BOOL, NB_SCALAR);
    assert_ok(nb_network_begin_if(n, flag));
    nb_tensor *sizes = nb_network_add_list(n, NB_DIMS(2, 3));
    nb_tensor *first = nb_network_add_cast(
        n, nb_network_add_unary(n, counting(&r, NB_DIMS(1)), NB_UNARY_LOG), NB_INT64);
    nb_tensor *fixed = nb_network_add_gather(n, counting(&r, NB_DIMS(2)), first, 0);
    assert_true(nb_tensor_is_constant(fixed));
    nb_tensor *filled = nb_network_add_fill(n, nb_network_add_gather(n, sizes, r.at, 0), one);
    nb_tensor *total = nb_network_add_reduce(n, filled, NB_REDUCTION_SUM, NB_DIMS(0), false);
    assert_ok(nb_network_begin_else(n, &total, 1));
    assert_ok(nb_network_end_if(n, &one, 1, &y));
}

/* ---- What is not run ---- */

/* "at" is whether to take the branch or loop, and then an index. A fixed one is always wrong. */
static void check_body(bool is_loop, bool is_fixed) {
    rig r = begin(NB_DIMS(2));
    nb_network *n = r.network;
    nb_tensor *parts[2], *table = counting(&r, NB_DIMS(4)), *y = NULL;
    for (int i = 0; i < 2; i++)
        parts[i] = nb_network_add_gather(n, r.at, nb_network_add_scalar(n, NB_INT64, i), 0);
    nb_tensor *at = is_fixed ? nb_network_add_scalar(n, NB_INT64, 7) : parts[1];
    nb_tensor *otherwise = nb_network_add_scalar(n, NB_FLOAT32, -1);
    if (is_loop) {
        nb_network_begin_loop(n, &(nb_loop_options){.trip_count = parts[0]});
        nb_tensor *carried = nb_network_add_carried(n, otherwise);
        nb_loop_output output = {.value = named(nb_network_add_gather(n, table, at, 0)),
                                 .carried = carried};
        assert_ok(nb_network_end_loop(n, NULL, &output, 1, &y));
    } else {
        assert_ok(nb_network_begin_if(n, nb_network_add_cast(n, parts[0], NB_BOOL)));
        nb_tensor *picked = named(nb_network_add_gather(n, table, at, 0));
        assert_ok(nb_network_begin_else(n, &picked, 1));
        assert_ok(nb_network_end_if(n, &otherwise, 1, &y));
    }
    finish(&r, y);
    assert_ok(run_on_host(&r, NB_DIMS(0, 7)));
    assert_true(*(const float *)buffer_read(r.result) == -1);
    assert_reported(run_on_host(&r, NB_DIMS(1, 7)), "layer \"culprit\": an index is");
}

static void a_body_that_does_not_run_raises_nothing(void **state) {
    (void)state;
    for (int form = 0; form < 4; form++)
        check_body(form & 1, form & 2);
}

/* The padding's indices are never loaded, and what stands in for them is out of range. */
static void padding_round_a_gather_raises_nothing(void **state) {
    (void)state;
    rig r = begin(NB_DIMS(2));
    nb_network *n = r.network;
    nb_tensor *at = nb_network_add_elementwise(n, r.at, nb_network_add_scalar(n, NB_INT64, 100),
                                               NB_ELEMENTWISE_SUB);
    nb_tensor *parts[] = {counting(&r, NB_DIMS(3)),
                          nb_network_add_gather(n, counting(&r, NB_DIMS(4)), at, 0)};
    finish(&r, nb_network_add_concatenation(n, parts, 2, 0));
    assert_ok(run_on_host(&r, NB_DIMS(103, 100)));
    assert_memory_equal(buffer_read(r.result), ((float[]){1, 2, 3, 4, 1}), r.result.size);
}

/* ---- The cost ---- */

static void bert_allowing(const void *allows) {
    assert_ok(nb_network_allow_out_of_range(network(), *(const bool *)allows));
    reduced_bert(NULL);
}

static void checks_add_no_step_to_bert(void **state) {
    (void)state;
    int steps[2];
    for (int allows = 0; allows < 2; allows++) {
        subject s = {.model = bert_allowing,
                     .parameter = &(bool){allows},
                     .precision = NB_PRECISION_FP16,
                     RANGES(1, 2, 3, 1, 8, 40)};
        steps[allows] = count_steps(build(&s), "");
    }
    assert_int_equal(steps[0], steps[1]);
}

GROUP(ranges, TEST(a_run_that_waits_names_the_layer_the_index_and_the_range),
      TEST(an_asynchronous_run_gives_nan_and_is_reported_once),
      TEST(a_report_belongs_to_its_own_context_and_profile), TEST(zeros_can_be_asked_for),
      TEST(an_integer_is_not_divided_by_zero), TEST(an_index_in_a_body_can_decide_a_shape),
      TEST(a_profile_needs_only_some_shapes_that_are_in_range),
      TEST(every_layer_holds_its_indices_or_lengths_to_their_range),
      TEST(constant_indices_are_refused_at_the_build),
      TEST(indices_that_follow_from_shapes_are_refused_when_those_are_set),
      TEST(a_body_that_does_not_run_raises_nothing), TEST(padding_round_a_gather_raises_nothing),
      TEST(checks_add_no_step_to_bert));
