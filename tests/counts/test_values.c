/* Counts that are worked out by hand: on the CPU, and at sizes that the emulator cannot run. */
#include "engine/fixtures.h"
#include "support/description.h"
#include "support/networks.h"

/* The models are defined at a small N0, and planned at `size`. */
static nb_engine *plan_at(model function, int64_t size) {
    subject s = {.model = function, .min = {{size}}, .opt = {{size}}, .max = {{size}}};
    const evaluation *definition = evaluate(function, NULL, (extents){{4}});
    nb_builder *builder = make_builder(&s);
    add_profile(builder, definition, s.min, s.opt, s.max);
    return build_with(builder, definition);
}

static double total(const nb_engine *engine, const char *key) {
    return number_in(member(describe_plan(engine), "totals"), key);
}

static void a_slice(const void *unused) {
    (void)unused;
    expect(relu(slice(input(NB_FLOAT32, NB_DIMS(N0, 64)), 1, 8, 24, 1)));
}

static void a_gate(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 64));
    expect(multiply(slice(x, 1, 0, 8, 1), slice(x, 1, 32, 40, 1)));
}

static void a_long_join(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0));
    expect(relu(join(slice(x, 0, 0, INT32_MAX, 2), input(NB_FLOAT32, NB_DIMS(N0)), 0)));
}

static void a_lookup(const void *unused) {
    (void)unused;
    expect(gather(weights(NB_FLOAT32, NB_DIMS(1000, 16), -1, 1),
                  input_between(NB_INT32, NB_DIMS(N0), 0, 9), 0));
}

static void large_tensors_count_only_the_parts_that_are_used(void **state) {
    (void)state;
    enum { ROWS = 1 << 22 };
    assert_int_equal(total(plan_at(a_slice, ROWS), "bytes"), 4LL * ROWS * (16 + 16));
    assert_int_equal(total(plan_at(a_gate, ROWS), "bytes"), 4LL * ROWS * (16 + 8));
    assert_int_equal(total(plan_at(a_long_join, ROWS), "bytes"), 4LL * ROWS * 3);
    assert_int_equal(total(plan_at(a_lookup, 10), "bytes"), 4 * (10 + 160 + 160));
    assert_int_equal(total(plan_at(a_lookup, ROWS), "bytes"), 4LL * (ROWS + 16000 + 16LL * ROWS));
}

static void a_matmul(const void *unused) {
    (void)unused;
    expect(dense(input(NB_FLOAT32, NB_DIMS(N0, 32)), 48, true));
}

static void a_deconvolution(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 8, 5, 5));
    nb_tensor *y = nb_network_add_deconvolution_nd(
        network(), x->handle, weights(NB_FLOAT32, NB_DIMS(8, 6, 2, 2), -1, 1)->handle, NULL,
        &(nb_deconvolution_options){.stride = NB_DIMS(2, 2)});
    expect(result_of(y, NB_FLOAT32, NB_DIMS(x->dims.d[0], 6, 10, 10)));
}

static void a_product_is_two_operations(void **state) {
    (void)state;
    nb_engine *engine = plan_at(a_matmul, 20);
    assert_int_equal(total(engine, "operations"), 2 * 20 * 32 * 48);
    assert_int_equal(total(engine, "bytes"), 4 * (20 * 32 + 32 * 48 + 48 + 20 * 48));
    assert_int_equal(total(engine, "launches"), 1);
    assert_int_equal(total(plan_at(a_deconvolution, 3), "operations"),
                     2 * (3 * 8 * 5 * 5) * (6 * 2 * 2));
}

static void a_plugin(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0));
    nb_parameter count = {"count", NB_INT64, NB_SCALAR, &(int64_t){2}};
    nb_tensor *parts[2];
    nb_network_add_plugin(
        network(), split_plugin.name, &x->handle, 1,
        &(nb_plugin_options){.parameters = {&count, 1}, .output_count = 2, .outputs = parts});
    expect(result_of(parts[0], NB_FLOAT32, NB_DIMS(2)));
    expect(result_of(parts[1], NB_FLOAT32, NB_DIMS(x->count - 2)));
}

static void a_plugin_is_one_launch_with_no_blocks(void **state) {
    (void)state;
    assert_ok(nb_register_plugin(&split_plugin));
    const cJSON *step = member(describe_plan(plan_at(a_plugin, 9)), "steps")->child;
    const cJSON *launch = member(step, "launches")->child;
    assert_null(launch->next);
    assert_string_equal(member(launch, "kernel")->valuestring, "plugin");
    assert_true(cJSON_IsNull(member(launch, "blocks")));
    assert_int_equal(number_in(step, "bytes"), 4 * (9 + 9));
}

static void release_profile(void *profile) {
    cJSON_Delete(profile);
}

static void the_profiler_has_the_same_counts(void **state) {
    (void)state;
    nb_engine *engine = build(&small_network);
    nb_context *context = make_context(engine);
    run_bind(run_create(&small_network, small_network.opt, false), context);
    char *text;
    assert_ok(nb_context_time_steps(context, &text));
    cJSON *profile = cJSON_Parse(text);
    nb_free(text);
    test_defer(release_profile, profile);
    double bytes = 0, operations = 0;
    for (const cJSON *step = member(profile, "steps")->child; step; step = step->next) {
        bytes += 1e3 * number_in(step, "gigabytes_per_second") * number_in(step, "microseconds");
        operations += 1e3 * number_in(step, "gigaflops") * number_in(step, "microseconds");
    }
    assert_true(bytes > 0 && operations > 0);
    assert_int_equal(bytes + 0.5, total(engine, "bytes"));
    assert_int_equal(operations + 0.5, total(engine, "operations"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(large_tensors_count_only_the_parts_that_are_used), TEST(a_product_is_two_operations),
        TEST(a_plugin_is_one_launch_with_no_blocks), TEST(the_profiler_has_the_same_counts)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
