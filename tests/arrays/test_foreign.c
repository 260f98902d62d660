/* Files of another kind, given to each of the library's readers. */
#include "support/scratch.h"
#include <unistd.h>

#define BYTES(literal) literal, sizeof(literal) - 1

typedef struct {
    const char *bytes;
    size_t size;
    const char *words;
} sample;

static const sample files[] = {
    {BYTES("ftrt\0\0\0\0"), "a TensorRT engine"},
    {BYTES("ptrt\0\0\0\0"), "a TensorRT engine"},
    {BYTES("TRT-8601-EntropyCalibration2\n"), "a TensorRT calibration cache"},
    {BYTES("version https://git-lfs.github.com/spec/v1\r\n"), "git lfs pull"},
    {BYTES("\xEF\xBB\xBF\n<!DOCTYPE html>"), "an HTML page"},
    {BYTES("PK\3\4"), "a zip archive, such as a PyTorch checkpoint"},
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
        assert_fails(nb_array_file_format("file", &format), NB_ERROR_UNSUPPORTED, files[i].words);
    }
}

static void other_formats_get_one_sentence(void **state) {
    static const sample others[] = {
        {BYTES("\x80\x02\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20"), "m.pt"},
        {BYTES("\x08\0\0\0\0\0\0\0{\"w\":{}}"), "m.safetensors"},
        {BYTES("\x0A\x70\0\0\0\0\0\0{\"w\":{}}"), "m.safetensors"}, /* as if a field were cut off */
        {BYTES("\x1C\0\0\0TFL3"), "m.tflite"},
        {BYTES("GGUF\3\0\0\0"), "m.gguf"},
        {BYTES("\x1F\x8B\x08\0"), "m.onnx.gz"}};
    (void)state;
    for (const sample *file = others; file < others + COUNT_OF(others); file++) {
        nb_engine *engine;
        nb_array_format format;
        write_file(file->words, file->bytes, file->size);
        assert_no_model(file->words, "another format has to be exported to ONNX");
        assert_fails(nb_engine_load(file->words, NULL, &engine), NB_ERROR_INVALID_FILE,
                     "ONNX model");
        assert_fails(nb_array_file_format(file->words, &format), NB_ERROR_UNSUPPORTED,
                     "numpy.save");
    }
}

static void a_kind_follows_from_the_bytes_and_then_the_name(void **state) {
    static const struct {
        const char *name, *bytes;
        nb_file_kind kind;
    } rows[] = {
        {"a.onnx", "\x89NBENG\r\n", NB_FILE_ENGINE}, {"a.engine", "\x93NUMPY", NB_FILE_ARRAY},
        {"a.engine", "\x08\x09", NB_FILE_MODEL},     {"a", "\x08\x09", NB_FILE_MODEL},
        {"a.pb", "\x08\x02", NB_FILE_ARRAY},         {"a.onnx_data", "\x08\x02", NB_FILE_WEIGHTS},
        {"a.safetensors", "x", NB_FILE_WEIGHTS},     {"A.ONNX", "<html>", NB_FILE_MODEL},
        {"a.plan", "ftrt", NB_FILE_ENGINE},          {"a.trt", "", NB_FILE_ENGINE},
        {"a.onnx.json", "{}", NB_FILE_OTHER},        {"onnx", "", NB_FILE_OTHER}};
    (void)state;
    nb_file_kind kind;
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        write_file(rows[i].name, rows[i].bytes, strlen(rows[i].bytes));
        assert_ok(nb_identify_file(rows[i].name, &kind));
        assert_int_equal(kind, rows[i].kind);
    }
    assert_fails(nb_identify_file(".", &kind), NB_ERROR_IO, "a folder");
    assert_fails(nb_identify_file("absent", &kind), NB_ERROR_IO, "cannot open");
}

/* The file is sparse, and far larger than any memory. */
static void only_the_start_of_a_file_is_read(void **state) {
    (void)state;
    nb_file_kind kind;
    nb_array_format format;
    write_file("huge", BYTES("\x93NUMPY\1\0"));
    if (truncate("huge", (off_t)1 << 40) != 0) {
        print_message("this file system has no room for a sparse file of 1 TiB\n");
        skip();
    }
    assert_ok(nb_identify_file("huge", &kind));
    assert_ok(nb_array_file_format("huge", &format));
    assert_true(kind == NB_FILE_ARRAY && format == NB_ARRAY_NPY);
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
        cmocka_unit_test_setup_teardown(other_formats_get_one_sentence, enter_scratch,
                                        leave_scratch),
        cmocka_unit_test_setup_teardown(a_kind_follows_from_the_bytes_and_then_the_name,
                                        enter_scratch, leave_scratch),
        cmocka_unit_test_setup_teardown(only_the_start_of_a_file_is_read, enter_scratch,
                                        leave_scratch),
        cmocka_unit_test_setup_teardown(our_own_kinds_are_told_apart, enter_scratch, leave_scratch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
