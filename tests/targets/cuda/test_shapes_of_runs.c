/* What a run launches where its shapes or its data differ from the usual. */
#include "emulator/emulator.h"
#include "support/networks.h"

static void softmax_of_rows(const void *unused) {
    (void)unused;
    expect(softmax(input(NB_FLOAT32, NB_DIMS(N0, N1)), 1));
}

static emulator_launch latest;

static void note_launch(const emulator_launch *launch) {
    latest = *launch;
}

static void the_threads_of_a_row_follow_its_length(void **state) {
    (void)state;
    const subject s = {softmax_of_rows, .min = {{1, 1}}, .opt = {{4096, 64}},
                       .max = {{4096, 9000}}};
    nb_context *context = make_context(build(&s));
    emulator_trace(note_launch);
    run_once(&s, context, (extents){{2, 9000}});
    assert_int_equal(latest.blocks * latest.threads, 2 * 1024);
    run_once(&s, context, (extents){{512, 64}});
    assert_int_equal(latest.blocks * latest.threads, 512 * 32);
    emulator_trace(NULL);
}

static tensor *two_layers(tensor *x) {
    return dense(relu(dense(x, 8, true)), 8, true);
}

/* The count of positions is that of the rows, whatever the data. */
static void around_a_measure(const void *unused) {
    (void)unused;
    tensor *y = two_layers(input(NB_FLOAT32, NB_DIMS(N0, 8)));
    tensor *mask = input_between(NB_INT8, NB_DIMS(N0), 1, 9);
    nb_tensor *positions = nb_network_add_squeeze(
        network(), nb_network_add_non_zero(network(), mask->handle), NB_DIMS(0));
    nb_tensor *rows = nb_network_add_gather(network(), y->handle, positions, 0);
    tensor *w = weights(NB_FLOAT32, NB_DIMS(8, 8), -1, 1);
    tensor *product = matrix_multiply(y, w, (nb_matrix_multiply_options){0});
    tensor *z = copy_as(nb_network_add_matrix_multiply(network(), rows, w->handle, NULL), product);
    z->is_measured = true;
    expect(z);
}

/* Three iterations, since the counter is compared with data. */
static void until_data_says(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 8)), *w = weights(NB_FLOAT32, NB_DIMS(8, 8), -1, 1);
    tensor *limit = input_of(NB_INT64, NB_SCALAR, (double[]){3}), *one = scalar(NB_INT64, 1);
    nb_network *net = network();
    nb_network_begin_loop(net, &(nb_loop_options){.condition = scalar(NB_BOOL, 1)->handle});
    nb_tensor *now = nb_network_add_carried(net, x->handle);
    nb_tensor *count = nb_network_add_carried(net, one->handle);
    nb_tensor *goes_on = nb_network_add_elementwise(net, count, limit->handle, NB_ELEMENTWISE_LESS);
    nb_loop_output outputs[] = {
        {nb_network_add_matrix_multiply(net, now, w->handle, NULL), .carried = now},
        {nb_network_add_elementwise(net, count, one->handle, NB_ELEMENTWISE_ADD),
         .carried = count}};
    nb_tensor *results[2];
    assert_ok(nb_network_end_loop(net, goes_on, outputs, 2, results));
    for (int i = 0; i < 3; i++)
        x = matrix_multiply(x, w, (nb_matrix_multiply_options){0});
    expect(copy_as(results[0], x));
}

static void check_graphs(model function, int64_t graphs) {
    const subject s = {function, .min = {{1}}, .opt = {{4}}, .max = {{9}}};
    nb_context *context = make_context(build(&s));
    nb_stream stream = make_stream();
    run *r = run_create(&s, s.opt, false);
    run_bind(r, context);
    for (int i = 0; i < 4; i++) {
        emulator_counts before = emulator_get_counts();
        assert_ok(nb_context_execute_async(context, stream));
        wait_for(stream);
        run_check(r);
        if (i < 2)
            continue;
        assert_int_equal(emulator_get_counts().graph_launches - before.graph_launches, graphs);
        assert_int_equal(emulator_get_counts().instantiations, before.instantiations);
    }
    run_once(&s, context, s.opt);
}

static void the_steps_around_a_measure_are_two_graphs(void **state) {
    (void)state;
    check_graphs(around_a_measure, 2);
}

static void each_iteration_between_waits_is_a_graph(void **state) {
    (void)state;
    check_graphs(until_data_says, 1 + 3);
}

int main(void) {
    test_target = NB_TARGET_CUDA;
    const struct CMUnitTest tests[] = {TEST(the_threads_of_a_row_follow_its_length),
                                       TEST(the_steps_around_a_measure_are_two_graphs),
                                       TEST(each_iteration_between_waits_is_a_graph)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
