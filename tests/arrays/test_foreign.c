/* Files of another kind, given to each of the library's readers. */
#include "support/scratch.h"

#define BYTES(literal) literal, sizeof(literal) - 1
#define ZIP "PK\3\4\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"

static const struct {
    const char *bytes;
    size_t size;
    const char *words;
    bool may_be_raw;
} files[] = {
    {BYTES("ftrt\0\0\0\0"), "a TensorRT engine", false},
    {BYTES("ptrt\0\0\0\0"), "a TensorRT engine", false},
    {BYTES("\x08\0\0\0{\"a\": 1}ftrt"), "a TensorRT engine", false}, /* starts as ONNX does */
    {BYTES("version https://git-lfs.github.com/spec/v1\r\n"), "git lfs pull", false},
    {BYTES("\xEF\xBB\xBF\n<!DOCTYPE html>"), "an HTML page", false},
    {BYTES(ZIP "\x0A\0\0\0m/data.pkl"), "a PyTorch checkpoint", false},
    {BYTES("\x80\x02\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20"), "a PyTorch checkpoint", false},
    {BYTES("\x08\0\0\0\0\0\0\0{\"w\":{}}"), "safetensors", false},
    {BYTES(ZIP "\x05\0\0\0a.npy"), "an .npz archive", false},
    {BYTES("\x1C\0\0\0TFL3"), "TensorFlow Lite", false},
    {BYTES("\x14\0\0\0ORTM"), "ONNX Runtime", false},
    {BYTES("PK\3\4"), "a zip archive", true},
    {BYTES("\x80\x04\x95\0"), "a Python pickle", true},
    {BYTES("\x1F\x8B\x08\0"), "gzip", true},
};

static void assert_no_model(const char *path, const char *words) {
    nb_network *network;
    assert_ok(nb_network_create(&network));
    assert_fails(nb_network_import_onnx(network, path, NULL), NB_ERROR_INVALID_FILE, words);
    nb_network_destroy(network);
}

static void every_reader_names_the_file(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        nb_engine *engine;
        nb_array array;
        nb_array_format format;
        write_file("file", files[i].bytes, files[i].size);
        write_file("file.npy", files[i].bytes, files[i].size);
        assert_no_model("file", files[i].words);
        assert_fails(nb_engine_load("file", NULL, &engine), NB_ERROR_INVALID_FILE, files[i].words);
        assert_fails(nb_array_load("file.npy", &array), NB_ERROR_UNSUPPORTED, files[i].words);
        assert_int_equal(nb_array_file_format("file", &format) == NB_OK, files[i].may_be_raw);
    }
}

static void our_own_kinds_are_told_apart(void **state) {
    (void)state;
    nb_engine *engine;
    nb_array_format format;
    write_file("e", BYTES("\x89NBENG\r\n"));
    assert_no_model("e", "a netbuild engine, not an ONNX model");
    write_file("a", BYTES("\x93NUMPY\1\0"));
    assert_no_model("a", "a NumPy array");
    write_file("m.onnx", BYTES("\x08\x08\x12\x04TFL3"));
    assert_no_model("m.onnx", "holds no graph");
    assert_fails(nb_engine_load("m.onnx", NULL, &engine), NB_ERROR_INVALID_FILE, "ONNX model");
    assert_fails(nb_array_file_format("m.onnx", &format), NB_ERROR_UNSUPPORTED, "not an array");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(every_reader_names_the_file, enter_scratch, leave_scratch),
        cmocka_unit_test_setup_teardown(our_own_kinds_are_told_apart, enter_scratch, leave_scratch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
