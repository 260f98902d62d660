/* The layouts of a folder of samples, and what is refused. */
#include "builder/accuracy/samples.h"
#include "fixtures.h"
#include "support/scratch.h"
#include <math.h>
#include <sys/stat.h>

static int leave(void **state) {
    return test_clean_up(NULL) | leave_scratch(state);
}

#define FOLDER_TEST(function) cmocka_unit_test_setup_teardown(function, enter_scratch, leave)

/* Makes the folders on the way. */
static void save_array(const char *path, const nb_array *array) {
    char folder[64];
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        mkdir(folder, 0700);
    }
    assert_ok(nb_array_save(array, path, strstr(path, ".pb") ? NB_ARRAY_ONNX : NB_ARRAY_NPY));
}

static void save_rows(const char *path, int64_t rows, float last) {
    float values[16] = {0};
    values[2 * rows - 1] = last;
    save_array(path, &(nb_array){.type = NB_FLOAT32, .shape = NB_DIMS(rows, 2), .data = values});
}

/* The sum of inputs of one or two rows. */
static fixture *summing(const char *first, const char *second) {
    static const char *const axes[] = {"rows", NULL};
    fixture *f = begin_empty();
    nb_tensor *x =
        nb_network_add_input_with_names(f->network, first, NB_FLOAT32, NB_DIMS(-1, 2), axes);
    nb_tensor *y = second ? nb_network_add_input_with_names(f->network, second, NB_FLOAT32,
                                                            NB_DIMS(-1, 2), axes)
                          : x;
    end_with(f, combined(f, x, y, NB_ELEMENTWISE_ADD));
    nb_profile *profile = NULL;
    assert_ok(nb_builder_add_profile(f->builder, &profile));
    assert_ok(nb_profile_set_shape(profile, first, NB_DIMS(1, 2), NB_DIMS(2, 2), NB_DIMS(2, 2)));
    return f;
}

static nb_status build_from(fixture *f, const char *folder) {
    assert_ok(nb_builder_set_sample_folder(f->builder, folder, NULL));
    return try_to_build(f);
}

static int samples_in(fixture *f, const char *folder) {
    assert_ok(build_from(f, folder));
    return (int)number_in(latest_report(f), "samples");
}

static void each_file_is_a_sample_of_a_lone_input(void **state) {
    (void)state;
    save_rows("s/cat.npy", 1, 1);
    save_rows("s/input_1.npy", 2, 1);
    save_rows("s/test_data_set_0/input_0.pb", 1, -INFINITY);
    save_rows("s/test_data_set_0/output_0.pb", 5, NAN);
    save_rows("s/.hidden.npy", 5, NAN);
    write_file("s/model.onnx", "", 0);
    assert_int_equal(samples_in(summing("x", NULL), "s/"), 3);
}

/* The second sample has other rows than the first, so files that are paired wrongly disagree. */
static void the_files_of_several_inputs_are_paired_by_name(void **state) {
    (void)state;
    static const char *const layouts[][5] = {
        {"a", "a/test_data_set_0/input_0.pb", "a/test_data_set_0/input_1.pb",
         "a/test_data_set_1/input_0.npy", "a/test_data_set_1/input_1.pb"},
        {"b", "b/one/ids.npy", "b/one/ids_mask.npy", "b/two/ids.npy", "b/two/input_1.npy"},
        {"c", "c/ids_0.npy", "c/ids_mask_0.npy", "c/ids_10.npy", "c/ids_mask_10.npy"},
        {"d", "d/0.ids.npy", "d/0.ids_mask.npy", "d/1-ids.npy", "d/1-ids_mask.npy"},
        {"e", "e/ids/0.npy", "e/ids_mask/0.npy", "e/ids/1.npy", "e/ids_mask/1.npy"},
    };
    fixture *f = summing("ids", "ids_mask");
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        for (int k = 0; k < 4; k++)
            save_rows(layouts[i][1 + k], 1 + k / 2, 1);
        assert_int_equal(samples_in(f, layouts[i][0]), 2);
    }
}

static void the_file_of_a_frozen_input_is_passed_over(void **state) {
    (void)state;
    save_rows("s/0/input_0.npy", 7, NAN);
    save_rows("s/0/input_1.npy", 1, 1);
    fixture *f = summing("x", NULL);
    nb_sample_folder_options order = {.input_names = (const char *[]){"frozen", "x"},
                                      .input_count = 2};
    assert_ok(nb_builder_set_sample_folder(f->builder, "s", &order));
    assert_ok(try_to_build(f));
}

static void missing_samples_are_refused_by_name(void **state) {
    (void)state;
    fixture *one = summing("x", NULL), *two = summing("a", "b");
    assert_fails(nb_builder_set_sample_folder(one->builder, "absent", NULL), NB_ERROR_IO, "absent");
    mkdir("empty", 0700);
    assert_fails(build_from(one, "empty"), NB_ERROR_IO, "empty holds no samples");
    save_rows("s/test_data_set_0/input_0.pb", 1, 1);
    assert_fails(build_from(two, "s"), NB_ERROR_IO,
                 "s/test_data_set_0/input_0.pb has no file for input \"b\": input_1.pb");
    save_rows("s/test_data_set_1/output_0.pb", 1, 1);
    assert_fails(build_from(one, "s"), NB_ERROR_IO, "s/test_data_set_1/input_0.pb is missing");
    assert_fails(nb_builder_set_sample_folder(one->builder, "s/test_data_set_0/input_0.pb", NULL),
                 NB_ERROR_INVALID_ARGUMENT, "give the folder");
}

static void unclear_files_are_refused_by_name(void **state) {
    (void)state;
    fixture *f = summing("a", "b");
    save_rows("s/cat.npy", 1, 1);
    assert_fails(build_from(f, "s"), NB_ERROR_INVALID_ARGUMENT, "s/cat.npy: the name does not say");
    save_rows("t/a.npy", 1, 1);
    save_rows("t/input_0.npy", 1, 1);
    assert_fails(build_from(f, "t"), NB_ERROR_INVALID_ARGUMENT, "t/a.npy and t/input_0.npy");
}

static void bad_values_and_shapes_are_refused_by_name(void **state) {
    (void)state;
    fixture *f = summing("a", "b");
    save_rows("s/a.npy", 2, 1);
    save_rows("s/b.npy", 2, NAN);
    assert_fails(build_from(f, "s"), NB_ERROR_INVALID_ARGUMENT,
                 "s/b.npy: input \"b\": element 3 is NaN");
    save_rows("s/b.npy", 3, 1);
    assert_fails(build_from(f, "s"), NB_ERROR_INVALID_ARGUMENT,
                 "s/b.npy: input \"b\": axis 0 is 3");
    save_rows("s/b.npy", 1, 1);
    assert_fails(build_from(f, "s"), NB_ERROR_INVALID_ARGUMENT, "s/a.npy: axis 0 of input \"a\"");
    save_array("s/b.npy",
               &(nb_array){.type = NB_FLOAT64, .shape = NB_DIMS(2), .data = (double[2]){0}});
    assert_fails(build_from(f, "s"), NB_ERROR_INVALID_ARGUMENT,
                 "s/b.npy: input \"b\" has the shape");
    write_file("s/b.npy", "\x93NUMPY", 6);
    assert_fails(build_from(f, "s"), NB_ERROR_INVALID_FILE, "s/b.npy");
}

static void a_sample_takes_any_profile_and_the_format_of_its_buffer(void **state) {
    (void)state;
    fixture *f = summing("x", NULL);
    nb_profile *second = NULL;
    assert_ok(nb_builder_add_profile(f->builder, &second));
    assert_ok(nb_profile_set_shape(second, "x", NB_DIMS(8, 2), NB_DIMS(8, 2), NB_DIMS(8, 2)));
    assert_ok(nb_network_set_io_format(f->network, "x", NB_FLOAT16, NB_LAYOUT_LINEAR));
    save_rows("s/0.npy", 8, 1);
    save_rows("s/1.npy", 1, 1);
    assert_int_equal(samples_in(f, "s"), 2);
    save_rows("s/2.npy", 1, 1e6F);
    assert_fails(try_to_build(f), NB_ERROR_INVALID_ARGUMENT, "s/2.npy");
}

/* The first value of each row of each sample that runs, as digits. */
static const char *rows_that_run(fixture *f) {
    char *text = test_memory(64), *end = text;
    nb_samples samples;
    assert_ok(nb_samples_open(&samples, f->builder, built(f)));
    for (size_t i = 0; i < samples.count; i++, *end++ = ' ') {
        nb_array array;
        assert_ok(nb_samples_read(&samples, i, 0, &array));
        for (int64_t row = 0; row < array.shape.d[0]; row++)
            *end++ = (char)('0' + nb_array_get(&array, 2 * row));
        nb_array_release(&array);
    }
    nb_samples_release(&samples);
    return text;
}

static void rows_are_joined_and_cut_into_batches(void **state) {
    (void)state;
    float rows[][2] = {{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}, {8}, {9}};
    static const int starts[] = {0, 1, 6, 7, 10};
    for (int i = 0; i < 4; i++)
        save_array((const char *[]){"s/a.npy", "s/b.npy", "s/c.npy", "s/d.npy"}[i],
                   &(nb_array){.type = NB_FLOAT32,
                               .shape = NB_DIMS(starts[i + 1] - starts[i], 2),
                               .data = rows[starts[i]]});
    fixture *f = begin(NB_DIMS(3, 2));
    end_with(f, rectified(f, f->x));
    assert_fails(build_from(f, "s"), NB_ERROR_INVALID_ARGUMENT, "s/a.npy");
    assert_ok(nb_builder_set_sample_folder(f->builder, "s",
                                           &(nb_sample_folder_options){.makes_batches = true}));
    assert_string_equal(rows_that_run(f), "012 345 601 789 ");
    save_array("s/c.npy", &(nb_array){.type = NB_FLOAT32, .shape = NB_DIMS(1, 4), .data = rows});
    assert_fails(try_to_build(f), NB_ERROR_INVALID_ARGUMENT, "s/c.npy: input \"x\" has the shape");
}

static nb_status load_absent(void *user, int64_t sample, const char *input, nb_array *array) {
    (void)user, (void)sample, (void)input;
    return nb_array_load("absent.npy", array);
}

static void a_callback_is_checked_as_files_are(void **state) {
    (void)state;
    fixture *f = begin(NB_DIMS(2, 2));
    end_with(f, rectified(f, f->x));
    ((float *)f->samples[1].data)[2] = NAN;
    assert_fails(try_to_build(f), NB_ERROR_INVALID_ARGUMENT, "sample 1: input \"x\": element 2");
    f->samples[0].data = NULL;
    assert_fails(try_to_build(f), NB_ERROR_INVALID_ARGUMENT, "sample 0: input \"x\"");
    assert_fails(nb_builder_set_sample_callback(f->builder, load_absent, NULL, 0),
                 NB_ERROR_INVALID_ARGUMENT, "number of samples");
    assert_ok(nb_builder_set_sample_callback(f->builder, load_absent, NULL, 1));
    assert_fails(try_to_build(f), NB_ERROR_IO, "the callback failed for input \"x\": absent.npy");

    char *report = NULL;
    assert_ok(nb_builder_set_sample_callback(f->builder, NULL, NULL, 0));
    assert_ok(try_to_build(f));
    assert_fails(nb_builder_describe_accuracy(f->builder, &report), NB_ERROR_INVALID_ARGUMENT,
                 "samples");
}

/* Only a branch reads x, of which one profile takes two columns and the other three. */
static void a_branch_finds_its_profile_and_its_rows_of_conditions(void **state) {
    (void)state;
    fixture *f = begin_empty();
    nb_network *n = f->network;
    nb_tensor *x = nb_network_add_input(n, "x", NB_FLOAT32, NB_DIMS(1, -1)), *y = NULL;
    assert_ok(nb_network_begin_if(n, nb_network_add_input(n, "reads", NB_BOOL, NB_DIMS(1))));
    assert_ok(nb_network_begin_else(n, (nb_tensor *[]){rectified(f, x)}, 1));
    assert_ok(nb_network_end_if(n, (nb_tensor *[]){random_weights(f, NB_DIMS(1, 2), 1)}, 1, &y));
    end_with(f, y);
    for (int64_t columns = 3; columns > 1; columns--) {
        nb_profile *profile = NULL;
        nb_dims shape = NB_DIMS(1, columns);
        assert_ok(nb_builder_add_profile(f->builder, &profile));
        assert_ok(nb_profile_set_shape(profile, "x", shape, shape, shape));
    }
    save_rows("s/0/x.npy", 3, 1);
    save_array("s/0/reads.npy",
               &(nb_array){.type = NB_BOOL, .shape = NB_DIMS(3), .data = (bool[]){1, 0, 1}});
    assert_ok(nb_builder_set_sample_folder(f->builder, "s",
                                           &(nb_sample_folder_options){.makes_batches = true}));
    assert_ok(try_to_build(f));
    assert_int_equal(number_in(latest_report(f), "samples"), 3);
}

int test_samples(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(each_file_is_a_sample_of_a_lone_input),
        FOLDER_TEST(the_files_of_several_inputs_are_paired_by_name),
        FOLDER_TEST(the_file_of_a_frozen_input_is_passed_over),
        FOLDER_TEST(missing_samples_are_refused_by_name),
        FOLDER_TEST(unclear_files_are_refused_by_name),
        FOLDER_TEST(bad_values_and_shapes_are_refused_by_name),
        FOLDER_TEST(a_sample_takes_any_profile_and_the_format_of_its_buffer),
        FOLDER_TEST(rows_are_joined_and_cut_into_batches),
        FOLDER_TEST(a_branch_finds_its_profile_and_its_rows_of_conditions),
        FOLDER_TEST(a_callback_is_checked_as_files_are),
    };
    return cmocka_run_group_tests_name("samples", tests, NULL, NULL);
}
