/* Array files. The bytes are spelled out here, so that a reader is not checked by its writer. */
#include "support/scratch.h"

#define BYTES(literal) literal, sizeof(literal) - 1

static void write_npy(int version, const char *dictionary, const void *data, size_t size) {
    char file[512] = "\x93NUMPY";
    size_t start = version == 1 ? 10 : 12, length = strlen(dictionary);
    file[6] = (char)version;
    file[8] = (char)length;
    snprintf(file + start, sizeof file - start, "%s", dictionary);
    memcpy(file + start + length, data, size);
    write_file("a.npy", file, start + length + size);
}

static void assert_holds(const char *path, nb_type type, nb_dims shape, const void *values) {
    nb_array array;
    assert_ok(nb_array_load(path, &array));
    assert_int_equal(array.type, type);
    assert_int_equal(array.shape.rank, shape.rank);
    assert_memory_equal(array.shape.d, shape.d, (size_t)shape.rank * sizeof *shape.d);
    assert_memory_equal(array.data, values, nb_array_size(&array));
    nb_array_release(&array);
}

static void assert_refused(const char *path, nb_status status, const char *words) {
    nb_array array;
    assert_fails(nb_array_load(path, &array), status, words);
    assert_non_null(strstr(nb_last_error(), path));
    assert_null(array.data);
}

static void every_npy_version_is_read(void **state) {
    (void)state;
    for (int version = 1; version <= 3; version++) {
        write_npy(version, "{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }   \n",
                  BYTES("\1\0\0\1"));
        assert_holds("a.npy", NB_INT16, NB_DIMS(2), (int16_t[]){1, 256});
    }
    write_npy(1, "{\"shape\":(1L,2L),\"fortran_order\":False,\"descr\":\"|b1\"}", BYTES("\0\7"));
    assert_holds("a.npy", NB_BOOL, NB_DIMS(1, 2), "\0\1");
    write_npy(1, "{'descr': '<f4', 'fortran_order': False, 'shape': ()}", BYTES("\0\0\xC0\x3F"));
    assert_holds("a.npy", NB_FLOAT32, NB_SCALAR, (float[]){1.5F});
    write_npy(1, "{'descr': '<f8', 'fortran_order': True, 'shape': (0, 3)}", BYTES(""));
    assert_holds("a.npy", NB_FLOAT64, NB_DIMS(0, 3), "");
}

static void fortran_order_and_big_endian_are_undone(void **state) {
    (void)state;
    write_npy(1, "{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3, 2)}",
              (uint8_t[]){0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11}, 12);
    assert_holds("a.npy", NB_UINT8, NB_DIMS(2, 3, 2),
                 (uint8_t[]){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
    write_npy(1, "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 2)}",
              BYTES("\0\1\0\3\0\2\1\0"));
    assert_holds("a.npy", NB_INT16, NB_DIMS(2, 2), (int16_t[]){1, 2, 3, 256});
}

static void a_bad_npy_file_is_explained(void **state) {
    (void)state;
    static const struct {
        const char *type, *shape;
        nb_status status;
        const char *words;
    } cases[] = {
        {"'<f4'", "(2,)", NB_ERROR_INVALID_FILE, "truncated"},
        {"'|u1'", "(2,)", NB_ERROR_INVALID_FILE, "too long"},
        {"'<f4'", "(-1,)", NB_ERROR_INVALID_FILE, "header is damaged"},
        {"'<f4'", "(1 1)", NB_ERROR_INVALID_FILE, "header is damaged"},
        {"'<f4'", "(99999999999999999999,)", NB_ERROR_INVALID_FILE, "header is damaged"},
        {"'<f4'", "(4294967296, 4294967296)", NB_ERROR_INVALID_FILE, "too large"},
        {"'<f4'", "(1,1,1,1,1,1,1,1,1)", NB_ERROR_UNSUPPORTED, "rank"},
        {"'|O'", "(1,)", NB_ERROR_UNSUPPORTED, "'|O'"},
        {"[('a', '<f4')]", "(1,)", NB_ERROR_UNSUPPORTED, "records"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char dictionary[128];
        snprintf(dictionary, sizeof dictionary,
                 "{'descr': %s, 'fortran_order': False, 'shape': %s}", cases[i].type,
                 cases[i].shape);
        write_npy(1, dictionary, BYTES("\0\0\0\0"));
        assert_refused("a.npy", cases[i].status, cases[i].words);
    }
    write_file("a.npy", BYTES("1,2,3\n"));
    assert_refused("a.npy", NB_ERROR_INVALID_FILE, "not an .npy file");
    write_file("a.npz", BYTES(""));
    assert_refused("a.npz", NB_ERROR_UNSUPPORTED, "a .npz file is not an array");
    assert_refused("absent.npy", NB_ERROR_IO, "cannot open");
}

static void every_field_of_an_onnx_tensor_is_read(void **state) {
    (void)state;
    const struct {
        const char *bytes;
        size_t size;
        nb_type type;
        const void *value;
    } cases[] = {
        {BYTES("\x10\x01\x4A\x04\0\0\xC0\x3F"), NB_FLOAT32, (float[]){1.5F}},
        {BYTES("\x10\x01\x22\x04\0\0\xC0\x3F"), NB_FLOAT32, (float[]){1.5F}},
        {BYTES("\x10\x01\x25\0\0\xC0\x3F\x4A\0"), NB_FLOAT32, (float[]){1.5F}}, /* not packed */
        {BYTES("\x10\x0B\x52\x08\0\0\0\0\0\0\xF8\x3F"), NB_FLOAT64, (double[]){1.5}},
        {BYTES("\x10\x0A\x2A\x03\x80\xF8\x02"), NB_FLOAT16, (uint16_t[]){0xBC00}},
        {BYTES("\x10\x03\x28\xFE\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\x01"), NB_INT8, (int8_t[]){-2}},
        {BYTES("\x10\x09\x2A\x01\x05"), NB_BOOL, "\1"},
        {BYTES("\x10\x07\x3A\x06\x80\x80\x80\x80\x80\x01"), NB_INT64, (int64_t[]){1LL << 35}},
        {BYTES("\x10\x0C\x5A\x05\xFF\xFF\xFF\xFF\x0F"), NB_UINT32, (uint32_t[]){UINT32_MAX}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_file("a.pb", cases[i].bytes, cases[i].size);
        assert_holds("a.pb", cases[i].type, NB_SCALAR, cases[i].value);
    }
}

static void a_bad_onnx_tensor_is_explained(void **state) {
    (void)state;
    static const struct {
        const char *bytes;
        size_t size;
        nb_status status;
        const char *words;
    } cases[] = {
        {BYTES(""), NB_ERROR_INVALID_FILE, "empty"},
        {BYTES("\x08\x02"), NB_ERROR_INVALID_FILE, "no element type"},
        {BYTES("\x10\x08"), NB_ERROR_UNSUPPORTED, "string"},
        {BYTES("\x10\x63"), NB_ERROR_UNSUPPORTED, "99"},
        {BYTES("\x10\x01\x70\x01"), NB_ERROR_UNSUPPORTED, "another file"},
        {BYTES("\x08\x02\x10\x02\x4A\x01\x07"), NB_ERROR_INVALID_FILE, "1 bytes"},
        {BYTES("\x08\x02\x10\x02\x28\x07"), NB_ERROR_INVALID_FILE, "1 values"},
        {BYTES("\x10\x02\x28\x80\x02"), NB_ERROR_INVALID_FILE, "256 does not fit"},
        {BYTES("\x08\x80\x80\x80\x80\x80\x80\x80\x80\x40\x10\x01"), NB_ERROR_INVALID_FILE,
         "too large"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_file("a.pb", cases[i].bytes, cases[i].size);
        assert_refused("a.pb", cases[i].status, cases[i].words);
    }
}

static void files_are_written_as_their_formats_say(void **state) {
    (void)state;
    char bytes[256];
    nb_array array = {.type = NB_UINT8,
                      .layout = NB_LAYOUT_CHANNELS_LAST,
                      .shape = NB_DIMS(1, 2, 2),
                      .data = "acbd"};
    assert_ok(nb_array_save(&array, "a", NB_ARRAY_RAW));
    assert_int_equal(read_file("a", bytes, sizeof bytes), 4);
    assert_string_equal(bytes, "acbd");
    assert_ok(nb_array_save(&array, "a", NB_ARRAY_ONNX));
    read_file("a", bytes, sizeof bytes);
    assert_string_equal(bytes, "\x08\x01\x08\x02\x08\x02\x10\x02\x4A\x04"
                               "abcd");

    array = (nb_array){.type = NB_BFLOAT16, .shape = NB_DIMS(1), .data = (uint16_t[]){0x3FC0}};
    assert_ok(nb_array_save(&array, "a", NB_ARRAY_NPY));
    assert_int_equal(read_file("a", bytes, sizeof bytes), 132);
    assert_memory_equal(
        bytes, "\x93NUMPY\1\0\x76\0{'descr': '<f4', 'fortran_order': False, 'shape': (1,), } ", 68);
    assert_memory_equal(bytes + 126, " \n\0\0\xC0\x3F", 6);
    assert_fails(nb_array_save(&array, "absent/a", NB_ARRAY_NPY), NB_ERROR_IO, "absent/a");
}

static void every_truncation_is_refused(void **state) {
    (void)state;
    static const char *const paths[] = {"a.npy", "a.pb"};
    nb_array array = {.type = NB_INT32, .shape = NB_DIMS(2, 1), .data = (int32_t[]){5, -6}};
    for (nb_array_format format = NB_ARRAY_NPY; format <= NB_ARRAY_ONNX; format++) {
        char bytes[256];
        assert_ok(nb_array_save(&array, paths[format], format));
        assert_holds(paths[format], array.type, array.shape, array.data);
        for (size_t size = read_file(paths[format], bytes, sizeof bytes); size-- > 0;) {
            write_file(paths[format], bytes, size);
            assert_refused(paths[format], NB_ERROR_INVALID_FILE, NULL);
        }
    }
}

static void a_raw_file_settles_one_extent(void **state) {
    (void)state;
    nb_array array;
    nb_array_format format;
    write_file("a.bin", (int16_t[]){1, 2, 3, 4, 5, 6}, 12);
    assert_ok(nb_array_file_format("a.bin", &format));
    assert_int_equal(format, NB_ARRAY_RAW);
    write_file("a.CSV", BYTES("1,2\n"));
    assert_fails(nb_array_file_format("a.CSV", &format), NB_ERROR_UNSUPPORTED,
                 "a .CSV file is not");
    assert_ok(nb_array_load_raw("a.bin", NB_INT16, NB_DIMS(-1, 2), NB_LAYOUT_LINEAR, &array));
    assert_true(array.shape.d[0] == 3 && nb_array_get(&array, 5) == 6);
    nb_array_release(&array);
    assert_fails(nb_array_load_raw("a.bin", NB_INT16, NB_DIMS(5), 0, &array), NB_ERROR_INVALID_FILE,
                 "12 bytes, but int16 [5] needs 10");
    assert_fails(nb_array_load_raw("a.bin", NB_INT16, NB_DIMS(-1, 4), 0, &array),
                 NB_ERROR_INVALID_FILE, "a multiple of 8");
    assert_fails(nb_array_load_raw("a.bin", NB_INT16, NB_DIMS(-1, -1), 0, &array),
                 NB_ERROR_INVALID_ARGUMENT, "more than one");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_npy_version_is_read),
        cmocka_unit_test(fortran_order_and_big_endian_are_undone),
        cmocka_unit_test(a_bad_npy_file_is_explained),
        cmocka_unit_test(every_field_of_an_onnx_tensor_is_read),
        cmocka_unit_test(a_bad_onnx_tensor_is_explained),
        cmocka_unit_test(files_are_written_as_their_formats_say),
        cmocka_unit_test(every_truncation_is_refused),
        cmocka_unit_test(a_raw_file_settles_one_extent),
    };
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
