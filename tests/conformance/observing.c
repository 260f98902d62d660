/* What an observer is shown, against the models' own reference loops. */
#include "conformance/suite.h"
#include "support/description.h"
#include <math.h>

enum { SIGHT_LIMIT = 64 };

typedef struct sight {
    int32_t step, result;
    const char *name, *operation, *tactic, *last_layer;
    nb_array values;
} sight;

typedef struct sights {
    sight items[SIGHT_LIMIT];
    int count, stop_at;
} sights;

static void *kept(const void *bytes, size_t size) {
    return memcpy(test_memory(size), bytes, size);
}

static const char *kept_text(const char *text) {
    return text ? kept(text, strlen(text) + 1) : "";
}

static bool remember(void *user, const nb_observation *seen) {
    sights *all = user;
    require(all->count < SIGHT_LIMIT);
    sight *own = &all->items[all->count++];
    *own = (sight){seen->step,
                   seen->result,
                   kept_text(seen->name),
                   kept_text(seen->operation),
                   kept_text(seen->tactic),
                   kept_text(seen->layer_count ? seen->layers[seen->layer_count - 1] : NULL),
                   seen->values};
    own->values.data = kept(seen->values.data, nb_array_size(&seen->values));
    return all->count != all->stop_at;
}

/* The tensors that the latest call of a model has named. */
static struct {
    const char *name;
    const tensor *value;
} wanted[4];

static tensor *named(int number, const char *name, tensor *x) {
    assert_ok(nb_tensor_add_name(x->handle, name));
    assert_ok(nb_layer_set_name(nb_tensor_layer(x->handle), name));
    wanted[number].name = name;
    wanted[number].value = x;
    return x;
}

static void assert_holds(const sight *seen, const tensor *x, double tolerance) {
    assert_int_equal(seen->values.shape.rank, x->dims.rank);
    assert_memory_equal(seen->values.shape.d, x->dims.d, (size_t)x->dims.rank * sizeof(int64_t));
    for (int64_t i = 0; i < x->count; i++)
        assert_true(fabs(nb_array_get(&seen->values, i) - x->values[i]) <= tolerance);
}

static const sight *find_wanted(const sights *all, int number, double tolerance) {
    const sight *seen = all->items;
    while (seen < all->items + all->count && strcmp(seen->name, wanted[number].name) != 0)
        seen++;
    if (seen == all->items + all->count)
        fail_msg("\"%s\" was not shown", wanted[number].name);
    assert_holds(seen, wanted[number].value, tolerance);
    return seen;
}

static sights *watch(const subject *s, nb_engine *engine, extents sizes) {
    sights *all = test_memory(sizeof *all);
    nb_context *context = make_context(engine);
    assert_ok(nb_context_set_observer(context, remember, all));
    run_once(s, context, sizes);
    return all;
}

/* The first is stored channels-last, and the second as a matrix. */
static void image_then_rows(const void *unused) {
    (void)unused;
    nb_convolution_options plain = {0};
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 4, 5, 6));
    x = named(0, "features", relu(convolve(x, 8, NB_DIMS(3, 3), true, plain)));
    x = named(1, "rows", relu(dense(convolve(x, 8, NB_DIMS(1, 1), true, plain), 8, true)));
    expect(dense(x, 3, false));
}

static const subject two_kinds = {image_then_rows, .precision = NB_PRECISION_FP16, RANGE(0, 2, 3)};

static void tensors_are_shown_as_the_network_has_them(void **state) {
    (void)state;
    nb_engine *engine = reload(build(&two_kinds));
    const sights *all = watch(&two_kinds, engine, two_kinds.max);
    assert_int_equal(find_wanted(all, 0, 1e-2)->values.type, NB_FLOAT16);
    assert_string_equal(find_wanted(all, 1, 1e-2)->last_layer, "rows");
    assert_string_equal(all->items[all->count - 1].name, "y1");
    assert_int_equal(all->items[all->count - 1].values.shape.rank, 4);

    const cJSON *steps = member(describe_plan(engine), "steps");
    assert_int_equal(all->count, cJSON_GetArraySize(steps));
    for (int i = 0; i < all->count; i++) {
        assert_int_equal(all->items[i].step, i);
        assert_string_equal(all->items[i].operation,
                            member(cJSON_GetArrayItem(steps, i), "operation")->valuestring);
    }
    assert_int_equal(watch(&two_kinds, engine, two_kinds.min)->count, 0);
}

static void looking_changes_no_bit_and_can_stop_a_run(void **state) {
    (void)state;
    nb_context *context = make_context(build(&two_kinds));
    sights *all = test_memory(sizeof *all);
    run *r = run_create(&two_kinds, two_kinds.opt, true);
    run_bind(r, context);
    all->stop_at = 2;
    assert_ok(nb_context_set_observer(context, remember, all));
    assert_fails(nb_context_execute_host(context), NB_ERROR_CANCELLED, "step 1");
    assert_ok(nb_context_execute_host(context));
    int count = all->count;

    assert_ok(nb_context_set_observer(context, NULL, NULL));
    memset(r->buffers[1].address, 0, r->buffers[1].size);
    assert_ok(nb_context_execute_host(context));
    assert_int_equal(all->count, count);
    assert_memory_equal(r->buffers[1].address, all->items[count - 1].values.data,
                        r->buffers[1].size);
}

static tensor *after[4];

static void doubling(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(2, 3));
    nb_tensor *results[2];
    nb_network_begin_loop(network(), &(nb_loop_options){.length = scalar(NB_INT64, 3)->handle});
    tensor *now = result_of(nb_network_add_carried(network(), x->handle), x->type, x->dims);
    nb_tensor *next = named(0, "next", add(named(1, "now", now), now))->handle;
    nb_loop_output outputs[] = {{.value = next, .carried = now->handle}, {.value = now->handle}};
    assert_ok(nb_network_end_loop(network(), NULL, outputs, 2, results));
    after[0] = x;
    for (int i = 1; i < 4; i++)
        after[i] = add(after[i - 1], after[i - 1]);
    tensor *last = result_of(results[0], x->type, x->dims);
    tensor *rows = result_of(results[1], x->type, NB_DIMS(3, 2, 3));
    last->values = after[3]->values;
    for (int64_t i = 0; i < rows->count; i++)
        rows->values[i] = after[i / 6]->values[i % 6];
    expect(last);
    expect(rows);
}

static void each_iteration_is_shown(void **state) {
    (void)state;
    const subject s = {.model = doubling};
    const sights *all = watch(&s, build(&s), s.opt);
    int nexts = 0, rows = 0;
    for (const sight *seen = all->items; seen < all->items + all->count; seen++) {
        if (strcmp(seen->name, "next") == 0)
            assert_holds(seen, after[++nexts], 0);
        else if (strcmp(seen->name, "now") == 0 && seen->step > 0)
            assert_holds(seen, after[rows++], 0);
    }
    assert_true(nexts == 3 && rows == 3);
}

static void selecting(const void *unused) {
    (void)unused;
    tensor *x = input_of(NB_FLOAT32, NB_DIMS(6), (const double[]){0, 2, 0, 3, 5, 0});
    tensor *found =
        result_of(nb_network_add_non_zero(network(), x->handle), NB_INT64, NB_DIMS(1, 3));
    memcpy(found->values, (const double[]){1, 3, 4}, 3 * sizeof(double));
    tensor *picked = expand(transpose(gather(x, found, 0), NB_DIMS(1, 0)), list(NB_DIMS(1, 4)));
    tensor *y = dense(named(0, "picked", relu(dense(picked, 8, true))), 2, false);
    y->is_measured = true;
    expect(y);
}

static void a_tensor_has_the_shape_that_data_gave_it(void **state) {
    (void)state;
    const subject s = {.model = selecting};
    assert_int_equal(find_wanted(watch(&s, build(&s), s.opt), 0, 1e-5)->values.shape.d[0], 3);
}

GROUP(observing, TEST(tensors_are_shown_as_the_network_has_them),
      TEST(looking_changes_no_bit_and_can_stop_a_run), TEST(each_iteration_is_shown),
      TEST(a_tensor_has_the_shape_that_data_gave_it));
