/* test_engine_fixtures cpu|cuda FOLDER [NAME ...]
 * Runs the engines that earlier releases saved, through the public API alone. */
#include "engine/fixtures.h"
#include "support/test.h"
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_TENSORS = 32, MOST_FIXTURES = 256 };

static nb_target target;

/* All that a test has made. */
static struct {
    nb_engine *engines[4];
    size_t engine_count;
    nb_context *context;
    nb_refitter *refitter;
    nb_builder *builder;
    nb_array buffers[MOST_TENSORS], file;
    void *bytes;
} held;

static int release_all(void **state) {
    (void)state;
    nb_context_destroy(held.context);
    nb_refitter_destroy(held.refitter);
    nb_builder_destroy(held.builder);
    for (size_t i = 0; i < held.engine_count; i++)
        nb_engine_destroy(held.engines[i]);
    for (size_t i = 0; i < MOST_TENSORS; i++)
        nb_array_release(&held.buffers[i]);
    nb_array_release(&held.file);
    nb_free(held.bytes);
    memset(&held, 0, sizeof held);
    return 0;
}

static const char *path_in(const char *folder, const char *name) {
    static char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

/* It lasts until the next one is read. */
static const nb_array *read_array(const char *folder, const char *stem, int number) {
    char name[256];
    (void)snprintf(name, sizeof name, number < 0 ? "%s.pb" : "%s_%d.pb", stem, number);
    nb_array_release(&held.file);
    assert_ok(nb_array_load(path_in(folder, name), &held.file));
    return &held.file;
}

static void bind_port(const char *folder, const nb_io_info *io, int32_t index) {
    nb_array *buffer = &held.buffers[index];
    nb_array_release(buffer);
    bool is_unbounded = false;
    if (io->is_input) {
        assert_ok(
            nb_array_convert(read_array(folder, "input", index), io->type, io->layout, buffer));
        assert_ok(io->decides_shape
                      ? nb_context_set_input_values(held.context, io->name, buffer->data,
                                                    (size_t)nb_dims_volume(buffer->shape))
                      : nb_context_set_input_shape(held.context, io->name, buffer->shape));
    } else {
        nb_dims shape;
        assert_ok(nb_context_get_max_shape(held.context, io->name, &shape));
        for (int axis = 0; axis < shape.rank; axis++) {
            is_unbounded |= shape.d[axis] < 0;
            shape.d[axis] = shape.d[axis] < 0 ? 0 : shape.d[axis];
        }
        assert_ok(nb_array_create(io->type, shape, io->layout, buffer));
    }
    if (is_unbounded)
        assert_ok(
            nb_context_set_output_allocator(held.context, io->name, nb_allocate_in_array, buffer));
    else if (!io->decides_shape)
        assert_ok(nb_context_set_tensor_address(held.context, io->name, buffer->data));
}

/* The tolerances of the conformance suite. */
static nb_tolerance tolerance_of(const nb_engine *engine) {
    char *description;
    assert_ok(nb_engine_describe(engine, &description));
    double share = strstr(description, "\"fp16\"") ? 6e-3 : 2e-5;
    nb_free(description);
    return (nb_tolerance){.relative = share, .scaled = share};
}

static void check_output(const nb_array *got, const nb_array *expected, const char *name,
                         nb_tolerance tolerance) {
    nb_comparison found;
    assert_int_equal(got->type, expected->type);
    assert_ok(nb_array_compare(got, expected, &tolerance, &found));
    if (found.mismatches)
        fail_msg("element %ld of \"%s\" is %.9g, not %.9g", (long)found.first_mismatch, name,
                 nb_array_get(got, found.first_mismatch),
                 nb_array_get(expected, found.first_mismatch));
}

/* Their files come after those of the inputs, and of the outputs. */
static void write_states(const nb_engine *engine, const char *folder, int32_t inputs) {
    for (int32_t i = 0; i < nb_engine_state_count(engine); i++) {
        nb_state_info info;
        const nb_array *values = read_array(folder, "input", inputs + i);
        assert_ok(nb_engine_get_state_info(engine, i, &info));
        assert_ok(nb_context_write_state(held.context, info.input, values->shape, values->data));
    }
}

static void check_states(const nb_engine *engine, const char *folder, int32_t outputs) {
    for (int32_t i = 0; i < nb_engine_state_count(engine); i++) {
        nb_state_info info;
        nb_dims shape;
        nb_array *got = &held.buffers[0];
        assert_ok(nb_engine_get_state_info(engine, i, &info));
        assert_ok(nb_context_get_tensor_shape(held.context, info.input, &shape));
        nb_array_release(got);
        assert_ok(nb_array_create(info.type, shape, NB_LAYOUT_LINEAR, got));
        assert_ok(nb_context_read_state(held.context, info.input, got->data, nb_array_size(got)));
        check_output(got, read_array(folder, "output", outputs + i), info.output,
                     tolerance_of(engine));
    }
}

/* In the last profile. */
static void check_outputs(nb_engine *engine, const char *folder) {
    nb_io_info io[MOST_TENSORS];
    int32_t count = nb_engine_io_count(engine), inputs = 0;
    require(count <= MOST_TENSORS);
    nb_context_destroy(held.context);
    assert_ok(nb_context_create(
        engine, &(nb_context_options){.profile = nb_engine_profile_count(engine) - 1},
        &held.context));
    for (int32_t i = 0; i < count; i++) {
        assert_ok(nb_engine_get_io_info(engine, i, &io[i]));
        inputs += io[i].is_input;
    }
    write_states(engine, folder, inputs);
    for (int32_t i = 0; i < count; i++)
        bind_port(folder, &io[i], i);
    assert_ok(nb_context_execute_host(held.context));
    nb_tolerance tolerance = tolerance_of(engine);
    for (int32_t i = inputs; i < count; i++) {
        assert_ok(nb_context_get_tensor_shape(held.context, io[i].name, &held.buffers[i].shape));
        check_output(&held.buffers[i], read_array(folder, "output", i - inputs), io[i].name,
                     tolerance);
    }
    check_states(engine, folder, count - inputs);
    if (nb_engine_has_self_test(engine))
        assert_ok(nb_engine_run_self_test(engine, NULL, NULL));
}

static nb_engine **new_engine(void) {
    return &held.engines[held.engine_count++];
}

static void check_refit(nb_engine *engine, const char *folder) {
    assert_ok(nb_refitter_create(engine, &held.refitter));
    for (int32_t i = 0; i < nb_engine_weights_count(engine); i++) {
        nb_weights_info info;
        assert_ok(nb_engine_get_weights_info(engine, i, &info));
        const nb_array *values = info.why_fixed ? NULL : read_array(folder, info.name, -1);
        if (values)
            assert_ok(nb_refitter_set_named_weights(held.refitter, info.name, values->type,
                                                    values->shape, values->data));
    }
    nb_engine **refitted = new_engine();
    assert_ok(nb_refitter_refit(held.refitter, refitted));
    assert_true(nb_engine_has_self_test(*refitted));
    check_outputs(*refitted, folder);
    if (strstr(folder, "/2/refittable/refit")) {
        assert_string_equal(nb_engine_get_metadata(*refitted, "names"), "cat,dog");
        assert_string_equal(nb_engine_get_metadata(*refitted, "version"), "3");
    }
}

/* The cache keeps its sections for other devices, and building with it gives a right engine. */
static void check_timing_cache(nb_engine *engine, const char *folder) {
    assert_ok(nb_builder_create(&held.builder));
    assert_ok(nb_builder_load_timing_cache(held.builder, path_in(folder, "timings.json")));
    assert_ok(nb_builder_serialize_timing_cache(held.builder, (char **)&held.bytes));
    assert_true(strstr(held.bytes, "Emulated GPU") && strstr(held.bytes, "matmul"));
    assert_ok(nb_builder_set_target(held.builder, target));
    assert_ok(nb_builder_set_optimization_level(held.builder, 1));
    nb_engine **tuned = new_engine();
    assert_ok(nb_builder_retune(held.builder, engine, tuned));
    assert_true(nb_engine_has_self_test(*tuned));
    check_outputs(*tuned, folder);
}

static void runs_as_it_did(void **state) {
    const char *folder = *state;
    nb_load_options options = {.target = target};
    nb_engine **loaded = new_engine(), **again = new_engine();
    size_t size;
    assert_ok(nb_engine_load(path_in(folder, "model.engine"), &options, loaded));
    check_outputs(*loaded, folder);
    assert_ok(nb_engine_serialize(*loaded, &held.bytes, &size));
    assert_ok(nb_engine_deserialize(held.bytes, size, &options, again));
    nb_free(held.bytes);
    held.bytes = NULL;
    check_outputs(*again, folder);

    char refit[PATH_MAX];
    (void)snprintf(refit, sizeof refit, "%s/refit", folder);
    if (access(refit, F_OK) == 0)
        check_refit(*loaded, refit);
    if (access(path_in(folder, "timings.json"), F_OK) == 0)
        check_timing_cache(*loaded, folder);
}

int main(int argc, char **argv) {
    static struct CMUnitTest tests[MOST_FIXTURES];
    glob_t found = {0};
    int32_t devices;
    if (argc < 3 || glob(path_in(argv[2], "*/*"), GLOB_ONLYDIR, NULL, &found) != 0) {
        print_error("usage: %s cpu|cuda FOLDER [NAME ...]\n", argv[0]);
        return 2;
    }
    target = strcmp(argv[1], "cuda") == 0 ? NB_TARGET_CUDA : NB_TARGET_CPU;
    size_t count = 0;
    for (size_t i = 0; i < found.gl_pathc && count < MOST_FIXTURES; i++) {
        char *folder = found.gl_pathv[i];
        bool is_named = argc == 3;
        for (int k = 3; k < argc; k++)
            is_named |= strcmp(argv[k], strrchr(folder, '/') + 1) == 0;
        if (is_named)
            tests[count++] = (struct CMUnitTest){folder + strlen(argv[2]) + 1, runs_as_it_did, NULL,
                                                 release_all, folder};
    }
    int result = EXIT_SKIPPED;
    if (nb_target_get_device_count(target, &devices) != NB_OK)
        print_message("skipped: %s\n", nb_last_error());
    else
        result = count == 0 || nb_register_plugin(&split_plugin) != NB_OK ||
                 _cmocka_run_group_tests(argv[1], tests, count, NULL, NULL) != 0;
    globfree(&found);
    return result;
}
