/* --state, and engines that have states. */
#include "command.h"
#include "limits/onnx_writer.h"

#define RANGE " --min-shapes 'past*:0' --opt-shapes 'past*:2' --max-shapes 'past*:4'"
#define BUILD "build m.onnx -o e --optimization-level 0" RANGE

static void write_graph(const char *path, message graph) {
    message model = {0};
    put_graph(&model, graph);
    write_file(path, model.items, model.count);
    nb_free(model.items);
}

/* "present:0" is "past:0" and then x, and y is its sum. "count" is 1 more than "counted". */
static void write_model(void) {
    message graph = {0};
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
    write_graph("m.onnx", graph);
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

/* y is `of_x` of x, and "next" is `of_h` of h. */
static void write_pair(const char *path, const char *of_x, const char *of_h) {
    message graph = {0};
    add_input(&graph, NB_FLOAT32, "batch,1,length", "h");
    add_input(&graph, NB_FLOAT32, "batch,1,length", "x");
    ADD_NODE(&graph, "%s", of_x);
    ADD_NODE(&graph, "%s", of_h);
    add_output(&graph, "y");
    add_output(&graph, "next");
    write_graph(path, graph);
}

#define PAIR "m.onnx --target cpu --state next:h"

static void the_states_that_a_run_wrote_go_back_to_their_inputs(void **state) {
    (void)state;
    write_pair("m.onnx", "Sub x h > y", "Add x h > next");
    save("three.npy", FLOATS(NB_DIMS(1, 1, 1), 3));
    save("ten.npy", FLOATS(NB_DIMS(1, 1, 1), 10));
    assert_runs("build " PAIR " -o e --shapes x:1x1x1", NULL);
    assert_runs("run e --input three.npy --output-dir a", NULL);
    assert_runs("run e --input a/state_0.npy ten.npy", "\n  7\n");
    assert_runs("run " PAIR " --input ten.npy a/state_0.npy", "\n  7\n");
    save("state_1.npy", FLOATS(NB_DIMS(1, 1, 1), 3));
    assert_refuses("run e --input state_1.npy", "1 state, which the files state_K do not match");

    write_model();
    assert_runs(BUILD " --target cpu --state 'present*:past*,count:counted'", NULL);
    assert_runs("run e --input x.npy past.npy", NULL);
    assert_holds(errors, "\"counted\" has no file, so its values are a fresh state's zeros");
}

static void a_run_with_no_other_output_shows_the_states(void **state) {
    (void)state;
    write_pair("m.onnx", "Sub x h > y", "Add x h > next");
    assert_runs("run " PAIR " --state y:x --shapes x:1x1x1", "h: float32 [1,1,1]");
}

static void a_state_shares_its_named_axes_with_the_inputs(void **state) {
    (void)state;
    write_pair("m.onnx", "Sub x h > y", "Add x h > next");
    assert_runs("build " PAIR " -o e --min-shapes x:1x1x2 --max-shapes x:4x1x2", NULL);
    assert_runs("bench e --duration 0 --warm-up 0 --shapes x:3x1x2", "h: float32 [3,1,2]");
    assert_runs("run e --shapes h:2x1x2", "y: float32 [2,1,2]");
}

static void compare_finds_a_wrong_state(void **state) {
    (void)state;
    write_pair("m.onnx", "Relu x > y", "Add x h > next");
    write_pair("other.onnx", "Relu x > y", "Sub x h > next");
    assert_runs("build " PAIR " -o e --shapes x:1x1x2", NULL);
    assert_runs("compare e m.onnx --tolerance 0", "Output next: 0.00e+00");
    assert_refuses("compare e other.onnx --tolerance 0.01", "output \"next\" is outside");
    assert_refuses("compare other.onnx e --target cpu --shapes x:1x1x2 --tolerance 0.01",
                   "output \"next\" is outside");
}

static void a_refit_keeps_the_states(void **state) {
    (void)state;
    write_pair("m.onnx", "Sub x h > y", "Add x h > next");
    assert_runs("build " PAIR " -o e --refittable --shapes x:1x1x4", NULL);
    assert_runs("refit e m.onnx -o f", NULL);
    assert_runs("inspect f", "h, from next");
}

static void check_bench(void) {
    write_model();
    assert_runs(BUILD " --state 'present*:past*' --self-test", NULL);
    assert_runs("bench e --duration 0 --warm-up 0 --profile", "State       past:0: float32 [2]");
    assert_runs("bench e --duration 0 --warm-up 0 --shapes '*a*:*:3'", "past:0: float32 [3]");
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
        COMMAND_TEST(the_states_that_a_run_wrote_go_back_to_their_inputs),
        COMMAND_TEST(a_run_with_no_other_output_shows_the_states),
        COMMAND_TEST(a_state_shares_its_named_axes_with_the_inputs),
        COMMAND_TEST(compare_finds_a_wrong_state),
        COMMAND_TEST(a_refit_keeps_the_states),
        COMMAND_TEST(bench_cuts_a_state_back_for_each_run),
        COMMAND_TEST(bench_does_so_on_a_gpu),
        COMMAND_TEST(inspect_shows_the_states),
        COMMAND_TEST(pairs_are_read_as_they_are_typed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
