/* Indices out of range in imported models, as the command meets them. */
#include "command.h"
#include "limits/onnx_writer.h"

#define IDS(dims, ...)                                                                             \
    (&(nb_array){.type = NB_INT64, .shape = dims, .data = (int64_t[]){__VA_ARGS__}})

/* With the constant "table" [rows, 2], which counts from 1. */
static void write_model(message graph, int64_t rows) {
    message model = {0};
    add_constant(&graph, NB_FLOAT32, NB_DIMS(rows, 2), (float[]){1, 2, 3, 4, 5, 6, 7, 8}, "table");
    add_output(&graph, "y");
    put_graph(&model, graph);
    write_file("m.onnx", model.items, model.count);
    nb_free(model.items);
}

static void an_id_past_the_table_fails_unless_zeros_are_asked_for(void **state) {
    (void)state;
    message graph = {0};
    add_input(&graph, NB_INT64, "2", "ids");
    ADD_NODE(&graph, "Gather table ids > y");
    write_model(graph, 4);
    save("ids.npy", IDS(NB_DIMS(2), 1, 4));
    const char *words = "an index is 4, but has to be from -4 to 3";
    assert_refuses("run m.onnx --target cpu --input ids.npy", words);
    assert_refuses("bench m.onnx --target cpu --input ids.npy", words);
    assert_runs("run m.onnx --target cpu --input ids.npy --allow-out-of-range", "3 4 0 0");
    use_emulated_gpu();
    assert_refuses("run m.onnx --optimization-level 0 --input ids.npy", words);
    assert_refuses("bench m.onnx --optimization-level 0 --input ids.npy", words);
    assert_refuses("--onnx=m.onnx --builderOptimizationLevel=0 --loadInputs=ids:ids.npy --warmUp=0 "
                   "--duration=0 --iterations=1",
                   words);
}

static void generated_ids_suit_a_table_of_one_row(void **state) {
    (void)state;
    message graph = {0};
    add_input(&graph, NB_INT64, "1", "types");
    add_input(&graph, NB_INT64, "1", "mask");
    ADD_NODE(&graph, "Gather table types > row");
    ADD_NODE(&graph, "Cast mask > factor to=1");
    ADD_NODE(&graph, "Mul row factor > y");
    write_model(graph, 1);
    assert_runs("run m.onnx --target cpu", "1 2\n");
    assert_runs("bench m.onnx --target cpu --duration 0 --warm-up 0", NULL);
    assert_runs("build m.onnx --target cpu --self-test -o e", NULL);
    assert_runs("verify e", NULL);
}

static void a_label_is_a_class_or_is_ignored(void **state) {
    (void)state;
    message graph = {0};
    add_input(&graph, NB_INT64, "2", "labels");
    ADD_NODE(&graph, "NegativeLogLikelihoodLoss table labels > y ignore_index=-100");
    write_model(graph, 2);
    save("good.npy", IDS(NB_DIMS(2), -100, 1));
    save("bad.npy", IDS(NB_DIMS(2), -1, 1));
    assert_runs("run m.onnx --target cpu --input good.npy", "-4\n");
    assert_refuses("run m.onnx --target cpu --input bad.npy", "is -1, but has to be from 0 to 1");
}

static void unpooling_takes_no_negative_index(void **state) {
    (void)state;
    message graph = {0};
    add_input(&graph, NB_INT64, "1,1,2", "at");
    add_constant(&graph, NB_FLOAT32, NB_DIMS(1, 1, 2), (float[]){1, 2}, "x");
    ADD_NODE(&graph, "MaxUnpool x at > y kernel_shape=2, strides=2,");
    write_model(graph, 1);
    save("at.npy", IDS(NB_DIMS(1, 1, 2), 0, -1));
    assert_refuses("run m.onnx --target cpu --input at.npy", "is -1, but has to be from 0 to 3");
}

/* The NonZero has both branches run. With two ids or more, the one that reads them is taken. */
static void a_branch_that_runs_untaken_raises_no_error(void **state) {
    (void)state;
    message graph = {0}, reading = {0}, other = {0}, choice = make_node("If many > y");
    add_input(&graph, NB_INT64, "count", "ids");
    add_constant(&graph, NB_INT64, NB_SCALAR, &(int64_t){1}, "one");
    ADD_NODE(&graph, "Size ids > size");
    ADD_NODE(&graph, "Greater size one > many");
    ADD_NODE(&reading, "NonZero ids > set");
    ADD_NODE(&reading, "Gather ids one > second");
    ADD_NODE(&reading, "Gather table second > row");
    ADD_NODE(&reading, "Gather table ids > rows");
    ADD_NODE(&reading, "Add rows row > sum");
    add_output(&reading, "sum");
    ADD_NODE(&other, "Neg table > negated");
    add_output(&other, "negated");
    put_subgraph(&choice, "then_branch", reading);
    put_subgraph(&choice, "else_branch", other);
    put_message(&graph, GRAPH_NODE, choice);
    write_model(graph, 2);
    save("lone.npy", IDS(NB_DIMS(1), 7));
    save("good.npy", IDS(NB_DIMS(2), 0, 1));
    save("bad.npy", IDS(NB_DIMS(2), 7, 1));
    assert_runs("build m.onnx --target cpu --min-shapes ids:1 --max-shapes ids:2 -o e", NULL);
    assert_runs("run e --input lone.npy", "-1 -2 -3 -4");
    assert_runs("run e --input good.npy", "4 6 6 8");
    assert_refuses("run e --input bad.npy", "an index is 7");
}

static void a_refit_adds_no_check_to_an_engine_that_has_none(void **state) {
    (void)state;
    message graph = {0};
    add_input(&graph, NB_INT64, "2", "a");
    add_input(&graph, NB_INT64, "2", "b");
    ADD_NODE(&graph, "Div a b > ids");
    ADD_NODE(&graph, "Gather table ids > y");
    write_model(graph, 2);
    save("a.npy", IDS(NB_DIMS(2), 9, 9));
    save("b.npy", IDS(NB_DIMS(2), 0, 1));
    assert_runs("build m.onnx --target cpu --refittable --allow-out-of-range -o e", NULL);
    assert_runs("refit e m.onnx -o e", NULL);
    assert_runs("run e --input a.npy b.npy", "1 2 0 0");
    assert_runs("compare m.onnx --target cpu --allow-out-of-range --input a.npy b.npy", NULL);
}

int main(int argc, char **argv) {
    use_command(argc, argv);
    const struct CMUnitTest tests[] = {
        COMMAND_TEST(an_id_past_the_table_fails_unless_zeros_are_asked_for),
        COMMAND_TEST(generated_ids_suit_a_table_of_one_row),
        COMMAND_TEST(a_label_is_a_class_or_is_ignored),
        COMMAND_TEST(a_branch_that_runs_untaken_raises_no_error),
        COMMAND_TEST(a_refit_adds_no_check_to_an_engine_that_has_none),
        COMMAND_TEST(unpooling_takes_no_negative_index)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
