/* What the ranges of a profile settle about a model, and ranks that vary. */
#include "command.h"
#include "limits/onnx_writer.h"

#define LIST(graph, name, ...)                                                                     \
    add_constant(graph, NB_INT64, NB_DIMS(NB_DIMS(__VA_ARGS__).rank), (int64_t[]){__VA_ARGS__},    \
                 name)

#define BUILD "build m.onnx --target cpu -o e "

/* Writes m.onnx, with the output y. */
static void write_model(message graph) {
    message model = {0};
    add_output(&graph, "y");
    put_graph(&model, graph);
    write_file("m.onnx", model.items, model.count);
    nb_free(model.items);
}

static void assert_gives(const nb_array *x, const nb_array *y) {
    save("x.npy", x);
    assert_runs("run e --input x.npy --output-dir out", NULL);
    assert_file_is("out/output_0.npy", y);
}

/* r is x, or if c holds -x without its last axis. */
static void add_if(message *graph) {
    message then = {0}, otherwise = {0}, node = make_node("If c > r");
    LIST(&then, "last", -1);
    ADD_NODE(&then, "ReduceSum x last > sums keepdims=0");
    ADD_NODE(&then, "Neg sums > t");
    add_output(&then, "t");
    ADD_NODE(&otherwise, "Identity x > u");
    add_output(&otherwise, "u");
    put_subgraph(&node, "then_branch", then);
    put_subgraph(&node, "else_branch", otherwise);
    put_message(graph, GRAPH_NODE, node);
}

static message with_if_on_width(void) {
    message graph = {0};
    add_input(&graph, NB_FLOAT32, "n,w", "x");
    LIST(&graph, "one", 1);
    ADD_NODE(&graph, "Shape x > shape");
    ADD_NODE(&graph, "Gather shape one > width");
    ADD_NODE(&graph, "Equal width one > c");
    add_if(&graph);
    return graph;
}

static void the_ranges_choose_between_ranks(void **state) {
    (void)state;
    message graph = with_if_on_width();
    add_constant(&graph, NB_FLOAT32, (nb_dims){0}, (float[]){2}, "gain");
    ADD_NODE(&graph, "Mul r gain > y");
    write_model(graph);
    assert_runs(BUILD "--min-shapes x:1x1 --max-shapes x:4x1 --refittable", NULL);
    assert_gives(FLOATS(NB_DIMS(2, 1), 1, 2), FLOATS(NB_DIMS(2), -2, -4));
    assert_runs("refit e m.onnx -o f", NULL);
    assert_runs(BUILD "--min-shapes x:1x2 --max-shapes x:4x5", NULL);
    assert_gives(FLOATS(NB_DIMS(1, 2), 1, 2), FLOATS(NB_DIMS(1, 2), 2, 4));
    assert_refuses(BUILD "--min-shapes x:1x1 --max-shapes x:4x5", "narrow their ranges");
    assert_refuses(BUILD "--shapes x:1x1 --for-profile 1 --shapes x:1x2", "narrow their ranges");
}

static void the_advice_suits_the_model(void **state) {
    (void)state;
    message graph = with_if_on_width();
    add_input(&graph, NB_FLOAT32, "k", "gain");
    ADD_NODE(&graph, "Mul r gain > y");
    write_model(graph);
    assert_refuses("inspect m.onnx", "--shapes NAME:SHAPE");
    assert_refuses(BUILD "--shapes gain:1", "--shapes NAME:SHAPE");

    graph = (message){0};
    add_input(&graph, NB_FLOAT32, "n,h,w,3", "x");
    add_input(&graph, NB_INT64, "3", "size");
    ADD_NODE(&graph, "ConstantOfShape size > y");
    write_model(graph);
    assert_refuses(BUILD, "--shapes x:1x224x224x3\n");
    assert_refuses(BUILD "--shapes x:1x224x224x3", "--values size:2x3x2\n");
    assert_runs(BUILD "--shapes x:1x224x224x3 --values size:2x3x2", NULL);

    graph = (message){0};
    add_input(&graph, NB_FLOAT32, "1", "x");
    LIST(&graph, "size", 3000000000);
    LIST(&graph, "k", 2);
    ADD_NODE(&graph, "Expand x size > long");
    ADD_NODE(&graph, "TopK long k > y places");
    write_model(graph);
    assert_refuses(BUILD, "make the tensor smaller");

    message model = {0};
    graph = (message){0};
    add_input(&graph, NB_FLOAT32, "3", "x");
    ADD_NODE(&graph, "Neg x > y");
    put_graph(&model, graph);
    write_file("m.onnx", model.items, model.count);
    nb_free(model.items);
    assert_refuses(BUILD, "m.onnx: the model has no output\n");
}

static void a_reshape_takes_either_rank(void **state) {
    (void)state;
    message graph = with_if_on_width();
    LIST(&graph, "flat", -1);
    add_constant(&graph, NB_FLOAT32, NB_DIMS(2), (float[]){10, 20}, "bias");
    ADD_NODE(&graph, "Add r bias > sum");
    ADD_NODE(&graph, "Reshape sum flat > y");
    write_model(graph);
    assert_runs(BUILD "--min-shapes x:1x1 --max-shapes x:2x2", NULL);
    assert_gives(FLOATS(NB_DIMS(2, 1), 1, 2), FLOATS(NB_DIMS(2), 9, 18));
    assert_gives(FLOATS(NB_DIMS(2, 2), 1, 2, 3, 4), FLOATS(NB_DIMS(4), 11, 22, 13, 24));
}

static void data_may_choose_a_rank_that_nothing_needs(void **state) {
    (void)state;
    for (int is_flattened = 0; is_flattened < 2; is_flattened++) {
        message graph = {0};
        add_input(&graph, NB_FLOAT32, "n,2", "x");
        LIST(&graph, "flat", -1);
        add_constant(&graph, NB_FLOAT32, (nb_dims){0}, (float[]){0}, "zero");
        ADD_NODE(&graph, "ReduceSum x > total keepdims=0");
        ADD_NODE(&graph, "Less total zero > c");
        add_if(&graph);
        ADD_NODE(&graph, "%s > y", is_flattened ? "Reshape r flat" : "Relu r");
        write_model(graph);
        if (!is_flattened)
            assert_refuses(BUILD "--min-shapes x:1x2 --max-shapes x:3x2", "data decides which");
    }
    assert_runs(BUILD "--min-shapes x:1x2 --max-shapes x:3x2", NULL);
    assert_gives(FLOATS(NB_DIMS(2, 2), 1, 2, 3, 4), FLOATS(NB_DIMS(4), 1, 2, 3, 4));
    assert_gives(FLOATS(NB_DIMS(2, 2), 1, 2, -3, -4), FLOATS(NB_DIMS(2), -3, 7));
}

static void write_squeeze(const char *reader) {
    message graph = {0};
    add_input(&graph, NB_FLOAT32, "n,w", "x");
    LIST(&graph, "flat", -1);
    LIST(&graph, "rows", 0, -1);
    ADD_NODE(&graph, "Squeeze x > r");
    ADD_NODE(&graph, "%s > y", reader);
    write_model(graph);
}

static void a_squeeze_needs_no_axes(void **state) {
    (void)state;
    write_squeeze("Neg r");
    assert_runs(BUILD "--min-shapes x:2x1 --max-shapes x:4x1", NULL);
    assert_gives(FLOATS(NB_DIMS(2, 1), 1, 2), FLOATS(NB_DIMS(2), -1, -2));

    write_squeeze("Reshape r flat");
    assert_runs(BUILD "--min-shapes x:1x1 --max-shapes x:4x4", NULL);
    assert_gives(FLOATS(NB_DIMS(2, 1), 1, 2), FLOATS(NB_DIMS(2), 1, 2));
    assert_gives(FLOATS(NB_DIMS(1, 1), 3), FLOATS(NB_DIMS(1), 3));

    write_squeeze("Reshape r rows");
    assert_runs(BUILD "--min-shapes x:1x2 --max-shapes x:4x2", NULL);
    assert_gives(FLOATS(NB_DIMS(2, 2), 1, 2, 3, 4), FLOATS(NB_DIMS(2, 2), 1, 2, 3, 4));
    save("x.npy", FLOATS(NB_DIMS(1, 2), 1, 2));
    assert_refuses("run e --input x.npy", "whose rank varies");
}

static void an_extent_with_one_value_is_a_number(void **state) {
    (void)state;
    message graph = {0};
    add_input(&graph, NB_FLOAT32, "n,w", "x");
    LIST(&graph, "one", 1);
    ADD_NODE(&graph, "Shape x > shape");
    ADD_NODE(&graph, "Gather shape one > axes");
    ADD_NODE(&graph, "Unsqueeze x axes > y");
    write_model(graph);
    assert_runs(BUILD "--min-shapes x:1x2 --max-shapes x:4x2 --refittable", NULL);
    assert_gives(FLOATS(NB_DIMS(1, 2), 1, 2), FLOATS(NB_DIMS(1, 2, 1), 1, 2));
    assert_runs("refit e m.onnx -o f", NULL);
}

static void axes_with_different_ranges_are_not_tied(void **state) {
    (void)state;
    message graph = {0};
    add_input(&graph, NB_FLOAT32, "n", "a");
    add_input(&graph, NB_FLOAT32, "n", "b");
    ADD_NODE(&graph, "Concat a b > y axis=0");
    write_model(graph);
    assert_runs("run m.onnx --target cpu --shapes a:2,b:3", "[5]");
    assert_runs(BUILD "--min-shapes a:1,b:1 --max-shapes a:4,b:3", NULL);
    assert_runs("run e --shapes a:4,b:1", "[5]");
    assert_runs(BUILD "--min-shapes a:1,b:1 --max-shapes a:4,b:4", NULL);
    assert_refuses("run e --shapes a:4,b:1", "have to agree");
}

static void values_may_be_floats(void **state) {
    (void)state;
    message graph = {0};
    add_input(&graph, NB_FLOAT32, "3", "x");
    ADD_NODE(&graph, "Neg x > y");
    write_model(graph);
    assert_runs("run m.onnx --target cpu --values x:0x2.5x-1e1 --output-dir out", NULL);
    assert_file_is("out/output_0.npy", FLOATS(NB_DIMS(3), -0.F, -2.5F, 10));
    assert_runs("run m.onnx --target cpu --values x:5e-1,+2,-.25E0 --output-dir out", NULL);
    assert_file_is("out/output_0.npy", FLOATS(NB_DIMS(3), -.5F, -2, .25F));
    assert_misused("run m.onnx --values x:1.5.2x3", "no list of numbers");
    assert_misused("run m.onnx --values x:1e999x1x1", "no list of numbers");
    assert_misused("run m.onnx --shapes x:1.5", "not a shape");
    assert_refuses("run models/reshape.onnx --values size:1.5x4", "does not suit");
    assert_refuses("build models/reshape.onnx -o e --max-values size:1.5x4", "only integers");
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        COMMAND_TEST(the_ranges_choose_between_ranks),
        COMMAND_TEST(the_advice_suits_the_model),
        COMMAND_TEST(a_reshape_takes_either_rank),
        COMMAND_TEST(data_may_choose_a_rank_that_nothing_needs),
        COMMAND_TEST(a_squeeze_needs_no_axes),
        COMMAND_TEST(an_extent_with_one_value_is_a_number),
        COMMAND_TEST(axes_with_different_ranges_are_not_tied),
        COMMAND_TEST(values_may_be_floats),
    };
    use_command(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
