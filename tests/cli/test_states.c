/* --state, and engines that have states. */
#include "command.h"
#include "limits/onnx_writer.h"

#define RANGE " --min-shapes 'past*:0' --opt-shapes 'past*:2' --max-shapes 'past*:4'"
#define BUILD "build m.onnx -o e --optimization-level 0" RANGE

/* "present:0" is "past:0" and then x, and y is its sum. "count" is 1 more than "counted". */
static void write_model(void) {
    message graph = {0}, model = {0};
    add_input(&graph, NB_FLOAT32, "length", "past:0");
    add_input(&graph, NB_FLOAT32, "1", "x");
    add_input(&graph, NB_FLOAT32, "1", "counted");
    add_constant(&graph, NB_FLOAT32, NB_DIMS(1), (float[]){1}, "one");
    message read = make_node("Identity > past"), written = make_node("Identity present >");
    put_text(&read, NODE_INPUT, "past:0");
    put_text(&written, NODE_OUTPUT, "present:0");
    put_message(&graph, GRAPH_NODE, read);
    ADD_NODE(&graph, "Concat past x > present axis=0");
    put_message(&graph, GRAPH_NODE, written);
    ADD_NODE(&graph, "ReduceSum present > y");
    ADD_NODE(&graph, "Add counted one > count");
    add_output(&graph, "present:0");
    add_output(&graph, "y");
    add_output(&graph, "count");
    put_graph(&model, graph);
    write_file("m.onnx", model.items, model.count);
    nb_free(model.items);
    save("x.npy", FLOATS(NB_DIMS(1), 5));
    save("past.npy", FLOATS(NB_DIMS(2), 1, 2));
}

static void a_run_starts_fresh_or_from_a_file_and_writes_what_it_leaves(void **state) {
    (void)state;
    write_model();
    assert_runs(BUILD " --target cpu --state 'present*:past*' --state count:counted", NULL);
    assert_runs("run e --input x.npy --output-dir a", "y: float32 [1]");
    assert_string_equal(errors, "");
    assert_file_is("a/output_0.npy", FLOATS(NB_DIMS(1), 5));
    assert_runs("run e --input x.npy past.npy counted=a/state_1.npy --output-dir b", NULL);
    assert_file_is("b/output_0.npy", FLOATS(NB_DIMS(1), 8));
    assert_file_is("b/state_0.npy", FLOATS(NB_DIMS(3), 1, 2, 5));
    assert_file_is("b/state_1.npy", FLOATS(NB_DIMS(1), 2));
    assert_refuses("run e --shapes past:0:4", "past its capacity of 4");

    assert_runs("run m.onnx --target cpu --state present:0:past:0 --input x.npy past.npy "
                "--output-dir c",
                NULL);
    assert_file_is("c/state_0.npy", FLOATS(NB_DIMS(3), 1, 2, 5));
    assert_runs("compare e m.onnx --target cpu --input x.npy --tolerance 0", NULL);
}

static void check_bench(void) {
    write_model();
    assert_runs(BUILD " --state 'present*:past*' --self-test", NULL);
    assert_runs("bench e --duration 0 --warm-up 0 --profile", "State       past:0: float32 [2]");
    assert_runs("bench e --duration 0 --warm-up 0 --shapes past:0:3", "past:0: float32 [3]");
    assert_runs("--loadEngine=e --warmUp=0 --duration=0 --iterations=9 --streams=2 --dumpOutput",
                "y: (1)");
    assert_runs("verify e", "PASS");
}

static void bench_cuts_a_state_back_for_each_run(void **state) {
    (void)state;
    check_bench();
}

static void bench_does_so_on_a_gpu(void **state) {
    (void)state;
    use_emulated_gpu();
    check_bench();
}

static void inspect_shows_the_states(void **state) {
    (void)state;
    write_model();
    assert_runs("inspect m.onnx --plan --target cpu --state 'present*:past*'" RANGE,
                "past:0, from present:0: kept as float32, up to [4], 16 B, grows along axis 0, "
                "updated in place");
}

static void pairs_are_read_as_they_are_typed(void **state) {
    (void)state;
    write_model();
    assert_runs("inspect m.onnx --state \"'present:0':'past:0', count : counted\"", NULL);
    assert_string_equal(errors, "");
    assert_runs("inspect m.onnx --state \"count:counted,'present:0':past:0\"", NULL);
    assert_runs("inspect m.onnx --state \"present:0:'past:0'\"", NULL);
    assert_misused("inspect m.onnx --state count", "not an output and an input");
    assert_misused("inspect m.onnx --state present:0:counted", "not an output and an input");
    assert_misused("inspect m.onnx --state count:counted,", "not an output and an input");
    assert_refuses("inspect m.onnx --state 'new*:past*'", "no output matches \"new*\"");
    assert_refuses("inspect m.onnx --state count:past", "no input \"past\"");
}

int main(int argc, char **argv) {
    use_command(argc, argv);
    const struct CMUnitTest tests[] = {
        COMMAND_TEST(a_run_starts_fresh_or_from_a_file_and_writes_what_it_leaves),
        COMMAND_TEST(bench_cuts_a_state_back_for_each_run), COMMAND_TEST(bench_does_so_on_a_gpu),
        COMMAND_TEST(inspect_shows_the_states), COMMAND_TEST(pairs_are_read_as_they_are_typed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
