/* --plugin, and ONNX operators of a custom domain. plugins.c is the library. */
#include "command.h"

static void link_library(void) {
    assert_int_equal(symlink(PLUGIN_LIBRARY, "affine.so"), 0);
    save("x.npy", FLOATS(NB_DIMS(2, 2), 1, 2, 3, 4));
}

static void a_plugin_serves_an_operator_with_its_attributes(void **state) {
    (void)state;
    link_library();
    assert_runs("build models/custom.onnx --plugin affine.so --shapes x:2x2 -o e", NULL);
    assert_runs("run e --plugin affine.so --plugin ./affine.so --input x.npy --output-dir .", NULL);
    assert_file_is("output_0.npy", FLOATS(NB_DIMS(2, 2), 10.5F, 21, 11.5F, 22));
    assert_file_is("output_1.npy", FLOATS(NB_DIMS(4), 2, 7, 9, 0.25F));
}

static void what_is_missing_is_named(void **state) {
    (void)state;
    link_library();
    assert_refuses("run models/custom.onnx --input x.npy", "unsupported operators: test.Affine");
    assert_runs("build models/custom.onnx --plugin affine.so --shapes x:2x2 -o e", NULL);
    assert_refuses("run e", "version 2 of plugin \"test.Affine\", which is not registered");
    assert_null(strstr(errors, "--target cpu"));
    assert_refuses("verify e", "1 case failed");
    assert_holds(output, "FAIL e: the engine needs");
    assert_holds(output, "\n  Give its library with --plugin.\n");
    assert_runs("inspect e", "plugin");
    assert_refuses("run e --plugin absent.so", "absent.so");
    assert_refuses("run e --plugin x.npy", "cannot load plugins");
    use_emulated_gpu();
    assert_refuses("run e --plugin affine.so --target cuda", "no form for the cuda target");
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        COMMAND_TEST(a_plugin_serves_an_operator_with_its_attributes),
        COMMAND_TEST(what_is_missing_is_named),
    };
    use_command(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
