/* The flags that the command suggests after a failure of the library. */
#include "command.h"
#include "limits/onnx_writer.h"

static void assert_said_once(const char *words) {
    const char *first = strstr(errors, words);
    require(first);
    assert_null(strstr(first + 1, words));
}

static void a_flag_is_named_once(void **state) {
    (void)state;
    assert_runs("build models/image.onnx --target cpu -o e", NULL);
    assert_refuses("run e --target cuda", "For the CPU, give --target cpu.");
    assert_said_once("--target");
    assert_refuses("refit e", "with --refittable.");
    assert_said_once("--refittable");
    assert_refuses("verify e", "1 case failed");
    assert_holds(output, "Build it with --self-test.");
    assert_refuses("build models/image.onnx --target cpu --max-error 0.1 -o f", "--samples DIR");
    assert_said_once("--samples");
}

static void a_reference_has_a_flag_of_its_own(void **state) {
    (void)state;
    require_cuda();
    assert_runs("build models/image.onnx --target cuda -o e", NULL);
    assert_refuses("run e", "--target cpu");
    assert_said_once("--target");
    assert_refuses("compare models/image.onnx e", "give --reference-target cpu");
    assert_runs("compare models/image.onnx e --reference-target cpu", NULL);
}

static void the_words_of_a_message_decide_nothing(void **state) {
    (void)state;
    assert_int_equal(symlink("models/custom.onnx", "freeze"), 0);
    assert_refuses("run freeze", "unsupported operators");
    assert_null(strstr(errors, "--values"));
    assert_refuses("--onnx=./--min-shapes", "./--min-shapes: cannot open");
}

static void axes_from_data_are_frozen_only_by_run(void **state) {
    (void)state;
    message graph = {0}, model = {0};
    add_input(&graph, NB_FLOAT32, "2", "x");
    ADD_NODE(&graph, "Exp x > powers");
    ADD_NODE(&graph, "Cast powers > axes to=7");
    ADD_NODE(&graph, "Unsqueeze powers axes > y");
    add_output(&graph, "y");
    put_graph(&model, graph);
    write_file("m.onnx", model.items, model.count);
    nb_free(model.items);
    save("x.npy", FLOATS(NB_DIMS(2), -1, 0.5));
    assert_runs("run m.onnx --target cpu --input x.npy", "[1,1,2]");
    assert_refuses("bench m.onnx --target cpu --input x.npy", "Only `netbuild run` freezes");
}

static void trtexec_has_its_own_names(void **state) {
    (void)state;
    assert_misused("--onnx=models/pair.onnx --minShapes=a:-1x2", "--minShapes: ");
    assert_holds(errors, "give --minShapes and --maxShapes");
    assert_misused("--onnx=models/pair.onnx --calib=c", "--calib needs --int8");
    assert_misused("--onnx=models/pair.onnx --max-error=0", "--noTF32 alone");
    assert_refuses("--onnx=models/pair.onnx --optShapes=a:1x3", "--optShapes gives");
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        COMMAND_TEST(a_flag_is_named_once),
        COMMAND_TEST(a_reference_has_a_flag_of_its_own),
        COMMAND_TEST(the_words_of_a_message_decide_nothing),
        COMMAND_TEST(axes_from_data_are_frozen_only_by_run),
        COMMAND_TEST(trtexec_has_its_own_names),
    };
    use_command(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
