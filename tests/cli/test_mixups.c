/* Files that could be taken for what they are not: another input's, another graph's, or settings.
 */
#include "command.h"
#include "limits/onnx_writer.h"
#include <sys/stat.h>

static void write_model(const char *path, message graph) {
    message model = {0};
    add_output(&graph, "y");
    put_graph(&model, graph);
    write_file(path, model.items, model.count);
    nb_free(model.items);
}

/* ---- Inputs ---- */

#define NAMES(...) ((const char *[]){__VA_ARGS__, NULL})

/* y lists the inputs in the model's order, and file i holds i + 1. */
static void write_case(const char *const *inputs, const char *const *files) {
    message graph = {0}, node = make_node("Concat > y axis=0");
    for (const char *const *name = inputs; *name; name++) {
        add_input(&graph, NB_FLOAT32, "1", "%s", *name);
        put_text(&node, NODE_INPUT, "%s", *name);
    }
    put_message(&graph, GRAPH_NODE, node);
    write_model("m.onnx", graph);
    for (int i = 0; files[i]; i++)
        save(files[i], FLOATS(NB_DIMS(1), (float)i + 1));
}

static void write_named_tensor(const char *path, const char *name, float value) {
    message tensor = make_tensor(NB_FLOAT32, NB_DIMS(1), &value, name);
    write_file(path, tensor.items, tensor.count);
    nb_free(tensor.items);
}

#define RUN "run m.onnx --target cpu --input "

static void a_file_goes_to_the_input_that_it_is_named_for(void **state) {
    (void)state;
    write_case(NAMES("input_ids", "attention_mask"),
               NAMES("input_ids.npy", "attention_mask.npy", "ids.pb", "mask.pb"));
    assert_runs(RUN "*.npy", "  1 2\n");
    assert_runs(RUN "attention_mask.npy ids.pb", "  3 2\n");
    assert_runs(RUN "input_ids=attention_mask.npy attention_mask=input_ids.npy", "  2 1\n");
    assert_runs(RUN "ids.pb mask.pb", "  3 4\n");
    assert_refuses(RUN "mask.pb ids.pb", "its name is like that of \"attention_mask\"");
    assert_refuses(RUN "input_ids.npy ./input_ids.npy", "are both for input \"input_ids\"");
}

static void marks_in_names_may_be_spelled_otherwise(void **state) {
    (void)state;
    assert_int_equal(mkdir("b", 0700), 0);
    write_case(NAMES("z:0", "y/x:1", "b/c", "c", "Past.0"),
               NAMES("z.npy", "y_x_1.npy", "b/c.npy", "c.npy", "past-0.npy"));
    assert_runs(RUN "*.npy b/*.npy", "  1 2 3 4 5\n");
    write_case(NAMES("input_ids", "attention_mask"), NAMES("inputIds.pb", "attentionmask.pb"));
    assert_runs(RUN "*.pb", "  1 2\n");
    write_case(NAMES("images", "boxes"), NAMES("image.npy", "box.npy"));
    assert_refuses(RUN "box.npy image.npy", "is like that of \"boxes\"");
    write_case(NAMES("a.b", "a/b"), NAMES("a_b.npy"));
    assert_refuses(RUN "a_b.npy", "may be for input \"a.b\" or \"a/b\"");
}

static void numbered_files_go_by_their_numbers(void **state) {
    (void)state;
    write_case(NAMES("a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k"),
               NAMES("input_0.pb", "input_1.pb", "input_2.pb", "input_3.pb", "input_4.pb",
                     "input_5.pb", "input_6.pb", "input_7.pb", "input_8.pb", "input_9.pb",
                     "input_10.pb", "x2.npy", "x10.npy"));
    assert_runs(RUN "input_*.pb", "  1 2 3 4 5 6 7 8 9 10 ...");
    assert_refuses(RUN "x*.npy", "x10.npy comes before x2.npy");
    assert_refuses(RUN "input_5.pb x2.npy", "x2.npy names no input");
    write_case(NAMES("input_2", "input_1"), NAMES(NULL));
    assert_runs(RUN "input_1.pb input_2.pb", "  3 2\n");
    assert_runs(RUN "input_0.pb input_1.pb", "  1 2\n");
    write_case(NAMES("input.1", "input.3", "input.5"), NAMES(NULL));
    assert_refuses(RUN "input_1.pb input_2.pb input_3.pb", "is like that of \"input.3\"");
}

static void a_tensor_goes_by_its_own_name(void **state) {
    (void)state;
    write_case(NAMES("a", "b"), NAMES(NULL));
    write_named_tensor("input_0.pb", "b", 2);
    write_named_tensor("input_1.pb", "a", 1);
    write_named_tensor("a.pb", "b", 1);
    assert_runs(RUN "input_*.pb", "  1 2\n");
    assert_refuses(RUN "a.pb", "is named for input \"a\", but its tensor is named \"b\"");
}

static void an_engine_takes_files_by_name_too(void **state) {
    (void)state;
    write_case(NAMES("a", "b"), NAMES("a.npy", "b.npy"));
    assert_runs("build m.onnx -o m.engine --map-files", NULL);
    assert_runs("run m.engine --map-files --input b.npy a.npy", "  1 2\n");
}

/* ---- Freezing ---- */

static void write_range(const char *limit, message graph) {
    add_constant(&graph, NB_FLOAT32, NB_SCALAR, &(float){0}, "zero");
    add_constant(&graph, NB_FLOAT32, NB_SCALAR, &(float){1}, "one");
    ADD_NODE(&graph, "Range zero %s one > y", limit);
    write_model("model.onnx", graph);
}

static void data_is_not_frozen_to_be_timed_or_verified(void **state) {
    (void)state;
    message graph = {0};
    add_input(&graph, NB_FLOAT32, "2,2", "x");
    ADD_NODE(&graph, "MatMul x x > square");
    ADD_NODE(&graph, "ReduceMax square > most keepdims=0");
    write_range("most", graph);
    assert_int_equal(mkdir("test_data_set_0", 0700), 0);
    save("test_data_set_0/input_0.pb", FLOATS(NB_DIMS(2, 2), 1, 1, 1, 1));
    save("test_data_set_0/output_0.pb", FLOATS(NB_DIMS(2), 0, 1));
    assert_runs("run model.onnx --input test_data_set_0/input_0.pb", "  0 1\n");
    assert_runs("bench model.onnx --input test_data_set_0/input_0.pb --duration 0 --warm-up 0",
                "x: float32");
    assert_runs("compare model.onnx --input test_data_set_0/input_0.pb", "y");
    assert_runs("verify .", "passed");
}

static void settings_are_frozen_but_a_constant_is_not_timed(void **state) {
    (void)state;
    message graph = {0};
    add_input(&graph, NB_FLOAT32, "2", "x");
    add_input(&graph, NB_FLOAT32, "1", "half");
    ADD_NODE(&graph, "Add half half > scales");
    ADD_NODE(&graph, "Resize x _ scales > y");
    write_model("resize.onnx", graph);
    save("half.npy", FLOATS(NB_DIMS(1), 1));
    assert_runs("bench resize.onnx --input half.npy --duration 0 --warm-up 0", "x: float32");
    graph = (message){0};
    add_input(&graph, NB_FLOAT32, "", "limit");
    write_range("limit", graph);
    save("limit.npy", FLOATS(NB_SCALAR, 3));
    assert_refuses("bench model.onnx --input limit.npy", "nothing to time");
    assert_refuses("compare model.onnx --input limit.npy", "nothing to compare");
    assert_int_equal(mkdir("test_data_set_0", 0700), 0);
    save("test_data_set_0/input_0.npy", FLOATS(NB_SCALAR, 3));
    save("test_data_set_0/output_0.npy", FLOATS(NB_DIMS(3), 0, 1, 2));
    assert_refuses("verify .", NULL);
    assert_holds(output, "nothing to verify");
}

/* ---- Refitting ---- */

/* Of two products, each with weights of its own unless they are `merged`, and then `last`. */
static void write_layers(const char *path, float gain, bool merged, const char *last) {
    const float weights[] = {gain, 0, 0, gain};
    message graph = {0};
    add_input(&graph, NB_FLOAT32, "batch,2", "x");
    add_constant(&graph, NB_FLOAT32, NB_DIMS(2, 2), weights, "v");
    if (merged)
        ADD_NODE(&graph, "Identity v > w");
    else
        add_constant(&graph, NB_FLOAT32, NB_DIMS(2, 2), weights, "w");
    const char *a = merged ? "renamed" : "a";
    ADD_NODE(&graph, "MatMul x v > %s", a);
    ADD_NODE(&graph, "MatMul %s w > b", a);
    message node = make_node("%s", last);
    put_text(&node, NODE_NAME, merged ? "head" : "last");
    put_message(&graph, GRAPH_NODE, node);
    write_model(path, graph);
}

static void check_refits(const char *built_with, const char *const *others) {
    char command[256];
    write_layers("old.onnx", 1, false, "Softmax b > y axis=1");
    snprintf(command, sizeof command, "build old.onnx -o m.engine --refittable %s", built_with);
    assert_runs(command, NULL);
    for (; *others; others++) {
        write_layers("new.onnx", 2, true, *others);
        assert_refuses("refit m.engine new.onnx -o new.engine", "differs from the engine's");
        assert_holds(errors, "\"last\"");
        assert_int_not_equal(access("new.engine", F_OK), 0);
    }
    write_layers("new.onnx", 0, true, "Softmax b > y axis=-1");
    assert_runs("refit m.engine new.onnx -o m.engine", NULL);
    assert_runs("run m.engine", "  0.5 0.5 0.5 0.5\n");
}

static void a_refit_takes_other_weights_but_no_other_graph(void **state) {
    (void)state;
    check_refits("--shapes x:2x2",
                 NAMES("Softmax b > y axis=0", "LogSoftmax b > y axis=1", "Identity b > y"));
    check_refits(
        "--min-shapes x:1x2 --opt-shapes x:2x2 --max-shapes x:4x2 --fp16 --input-formats x:fp16",
        NAMES("Softmax b > y axis=0"));
    check_refits("--shapes x:2x2 --for-profile 1 --shapes x:2x2", NAMES("Relu b > y"));
}

/* The engine is that of the first release, whose log-softmax had other nodes. */
static void an_engine_of_format_1_takes_weights_from_its_model(void **state) {
    (void)state;
    write_layers("same.onnx", 0, false, "LogSoftmax b > y axis=1");
    write_layers("other.onnx", 0, false, "Softmax b > y axis=1");
    assert_runs("refit format_1/log_softmax.engine same.onnx -o e", NULL);
    assert_holds(errors, "earlier release");
    assert_runs("run e", "-0.69315 -0.69315");
    assert_runs("refit e same.onnx -o e", NULL);
    assert_refuses("refit e other.onnx -o f", "differs from the engine's");
}

static void a_refit_finds_how_the_build_imported_the_model(void **state) {
    (void)state;
    message graph = {0};
    add_input(&graph, NB_FLOAT32, "1,1,length", "x");
    ADD_NODE(&graph, "AveragePool x > y kernel_shape=3, pads=1,1");
    write_model("m.onnx", graph);
    assert_runs("build m.onnx -o fixed --refittable --shapes x:1x1x4", NULL);
    assert_runs(
        "build m.onnx -o open --refittable --shapes x:1x1x4 --for-profile 1 --shapes x:1x1x4",
        NULL);
    assert_runs("refit fixed m.onnx -o fixed", NULL);
    assert_runs("refit open m.onnx -o open", NULL);
}

static void write_branches(const char *path, bool has_spare_node, const char *otherwise) {
    message graph = {0}, branches[2] = {{0}}, node = make_node("If c > y");
    add_input(&graph, NB_BOOL, "", "c");
    add_input(&graph, NB_FLOAT32, "2", "x");
    if (has_spare_node)
        ADD_NODE(&graph, "Tanh x > unused");
    for (int i = 0; i < 2; i++) {
        ADD_NODE(&branches[i], "%s x > result", i ? otherwise : "Exp");
        add_output(&branches[i], "result");
        put_subgraph(&node, i ? "else_branch" : "then_branch", branches[i]);
    }
    put_message(&graph, GRAPH_NODE, node);
    write_model(path, graph);
}

static void a_refit_looks_into_branches_and_past_unused_nodes(void **state) {
    (void)state;
    write_branches("old.onnx", false, "Sin");
    write_branches("same.onnx", true, "Sin");
    write_branches("other.onnx", false, "Cos");
    assert_runs("build old.onnx -o e --refittable", NULL);
    assert_runs("refit e same.onnx -o e", NULL);
    assert_refuses("refit e other.onnx -o e", "differs from the engine's");
}

/* The engine is that of the first release, for which c was data. Its w is 1, 1. */
static void an_engine_of_format_1_with_a_branch_takes_weights_from_its_model(void **state) {
    (void)state;
    message graph = {0}, branches[2] = {{0}}, node = make_node("If c > chosen");
    add_input(&graph, NB_BOOL, "", "c");
    add_constant(&graph, NB_FLOAT32, NB_DIMS(2), (float[]){3, 5}, "w");
    for (int i = 0; i < 2; i++) {
        ADD_NODE(&branches[i], "%s w > result", i ? "Abs" : "Relu");
        add_output(&branches[i], "result");
        put_subgraph(&node, i ? "else_branch" : "then_branch", branches[i]);
    }
    put_message(&graph, GRAPH_NODE, node);
    ADD_NODE(&graph, "Add chosen w > y");
    write_model("m.onnx", graph);
    assert_runs("refit format_1/branch.engine m.onnx -o e", NULL);
    assert_holds(errors, "earlier release");
    assert_runs("run e", "6 10");
}

int main(int argc, char **argv) {
    use_command(argc, argv);
    const struct CMUnitTest tests[] = {
        COMMAND_TEST(a_file_goes_to_the_input_that_it_is_named_for),
        COMMAND_TEST(marks_in_names_may_be_spelled_otherwise),
        COMMAND_TEST(numbered_files_go_by_their_numbers),
        COMMAND_TEST(a_tensor_goes_by_its_own_name),
        COMMAND_TEST(an_engine_takes_files_by_name_too),
        COMMAND_TEST(data_is_not_frozen_to_be_timed_or_verified),
        COMMAND_TEST(settings_are_frozen_but_a_constant_is_not_timed),
        COMMAND_TEST(an_engine_of_format_1_takes_weights_from_its_model),
        COMMAND_TEST(an_engine_of_format_1_with_a_branch_takes_weights_from_its_model),
        COMMAND_TEST(a_refit_finds_how_the_build_imported_the_model),
        COMMAND_TEST(a_refit_looks_into_branches_and_past_unused_nodes),
        COMMAND_TEST(a_refit_takes_other_weights_but_no_other_graph)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
