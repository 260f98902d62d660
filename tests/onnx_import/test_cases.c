/* Runs folders of cases in ONNX's backend-test layout. One engine serves all of a case's data sets.
 * A case has to pass, or else to be refused as refusals.tsv says. Where it has a tolerance.txt,
 * that bounds the relative L2 error of each output of floats. */
#include "base/text.h"
#include "base/types.h"
#include "support/test.h"
#include <fnmatch.h>
#include <glob.h>
#include <limits.h>
#include <math.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_SETS = 4, MOST_TENSORS = 40 };

#define TRY(call)                                                                                  \
    do {                                                                                           \
        nb_status tried = (call);                                                                  \
        if (tried != NB_OK)                                                                        \
            return tried;                                                                          \
    } while (0)

static nb_target target;

typedef struct {
    const char *folder;
    char model[PATH_MAX];
    nb_onnx_input *ports;
    size_t input_count, set_count;
    nb_array inputs[MOST_SETS][MOST_TENSORS], got[MOST_TENSORS], expected;
    nb_network *network;
    nb_builder *builder;
    nb_engine *engine;
    nb_context *context;
} onnx_case;

static int release_case(void **state) {
    onnx_case *c = *state;
    for (size_t i = 0; i < MOST_TENSORS; i++) {
        for (size_t set = 0; set < MOST_SETS; set++)
            nb_array_release(&c->inputs[set][i]);
        nb_array_release(&c->got[i]);
    }
    nb_array_release(&c->expected);
    nb_context_destroy(c->context);
    nb_engine_destroy(c->engine);
    nb_builder_destroy(c->builder);
    nb_network_destroy(c->network);
    nb_free(c->ports);
    free(c);
    return 0;
}

static int make_case(void **state) {
    onnx_case *c = calloc(1, sizeof *c);
    if (!c)
        return -1;
    c->folder = *state;
    snprintf(c->model, sizeof c->model, "%s/model.onnx", c->folder);
    *state = c;
    return 0;
}

static size_t count_files(const char *folder, const char *names) {
    char pattern[PATH_MAX];
    glob_t found = {0};
    snprintf(pattern, sizeof pattern, "%s/%s", folder, names);
    glob(pattern, 0, NULL, &found);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void load(const onnx_case *c, size_t set, const char *kind, size_t index, nb_array *array) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/test_data_set_%zu/%s_%zu.pb", c->folder, set, kind, index);
    nb_array_release(array);
    assert_ok(nb_array_load(path, array));
}

static nb_shape_range range_of(const onnx_case *c, size_t position) {
    nb_dims usual = c->inputs[0][position].shape, least = usual, most = usual;
    for (size_t set = 1; set < c->set_count; set++)
        for (int axis = 0; axis < usual.rank; axis++) {
            int64_t extent = c->inputs[set][position].shape.d[axis];
            least.d[axis] = extent < least.d[axis] ? extent : least.d[axis];
            most.d[axis] = extent > most.d[axis] ? extent : most.d[axis];
        }
    return (nb_shape_range){c->ports[position].name, least, usual, .max = most};
}

/* A lone data set may freeze the inputs that decide shapes. The cases of the folder `ranged` are
 * imported with the profile's ranges. */
static nb_status import(onnx_case *c) {
    TRY(nb_onnx_list_inputs(c->model, &c->ports, &c->input_count));
    c->set_count = count_files(c->folder, "test_data_set_*");
    assert_in_range(c->set_count, 1, MOST_SETS);
    assert_in_range(c->input_count, 0, MOST_TENSORS);
    nb_onnx_sample samples[MOST_TENSORS] = {0};
    nb_shape_range ranges[MOST_TENSORS];
    for (size_t i = 0; i < c->input_count; i++) {
        for (size_t set = 0; set < c->set_count; set++)
            load(c, set, "input", i, &c->inputs[set][i]);
        samples[i] = (nb_onnx_sample){.position = (int32_t)i,
                                      .type = c->inputs[0][i].type,
                                      .shape = c->inputs[0][i].shape,
                                      .values = c->inputs[0][i].data,
                                      .freezing = NB_FREEZE_IF_NEEDED};
        ranges[i] = range_of(c, i);
    }
    nb_onnx_options options = {
        .samples = samples, .sample_count = c->input_count, .use_sample_shapes = true};
    bool is_ranged = strstr(c->folder, "/onnx_import/ranged/");
    if (is_ranged)
        options = (nb_onnx_options){.ranges = ranges, .range_count = c->input_count};
    assert_ok(nb_network_create(&c->network));
    return nb_network_import_onnx(c->network, c->model,
                                  c->set_count == 1 || is_ranged ? &options : NULL);
}

static size_t position_of(const onnx_case *c, const char *name) {
    size_t position = 0;
    while (strcmp(c->ports[position].name, name) != 0)
        position++;
    return position;
}

static nb_status build(onnx_case *c) {
    nb_profile *profile = NULL;
    assert_ok(nb_builder_create(&c->builder));
    assert_ok(nb_builder_set_target(c->builder, target));
    assert_ok(nb_builder_set_precision(c->builder, NB_PRECISION_FP32));
    assert_ok(nb_builder_set_optimization_level(c->builder, 0));
    assert_ok(nb_builder_add_profile(c->builder, &profile));
    for (int32_t i = 0; i < nb_network_input_count(c->network); i++) {
        const char *name = nb_network_input_name(c->network, i);
        nb_shape_range range = range_of(c, position_of(c, name));
        assert_ok(nb_profile_set_shape(profile, name, range.min, range.opt, range.max));
    }
    return nb_builder_build(c->builder, c->network, &c->engine);
}

static void reload(onnx_case *c) {
    void *bytes = NULL;
    size_t size = 0;
    assert_ok(nb_engine_serialize(c->engine, &bytes, &size));
    nb_engine_destroy(c->engine);
    c->engine = NULL;
    nb_status status = nb_engine_deserialize(bytes, size, NULL, &c->engine);
    nb_free(bytes);
    assert_ok(status);
    assert_ok(nb_context_create(c->engine, NULL, &c->context));
}

/* The case's own bound, or 0. */
static double tolerance_of(const onnx_case *c) {
    char path[PATH_MAX], text[64] = "";
    snprintf(path, sizeof path, "%s/tolerance.txt", c->folder);
    FILE *file = fopen(path, "r");
    if (!file)
        return 0;
    double bound = fgets(text, sizeof text, file) ? strtod(text, NULL) : 0;
    fclose(file);
    assert_true(bound > 0);
    return bound;
}

static void compare_forms(const nb_array *got, const nb_array *expected) {
    assert_int_equal(got->type, expected->type);
    assert_string_equal(nb_dims_label(got->shape).text, nb_dims_label(expected->shape).text);
}

static void compare_whole(const char *name, const nb_array *got, const nb_array *expected,
                          double bound) {
    double error = 0, size = 0;
    compare_forms(got, expected);
    for (int64_t i = 0; i < nb_dims_volume(got->shape); i++) {
        error = hypot(error, nb_array_get(got, i) - nb_array_get(expected, i));
        size = hypot(size, nb_array_get(expected, i));
    }
    if (!(error <= bound * size))
        fail_msg("\"%s\" has a relative error of %g, over %g", name, error / size, bound);
}

static void compare(const char *name, const nb_array *got, const nb_array *expected) {
    double share = got->type == NB_BFLOAT16 ? 2e-2 : got->type == NB_FLOAT16 ? 4e-3 : 1e-3;
    nb_comparison result;
    assert_int_equal(got->type, expected->type);
    assert_ok(nb_array_compare(
        got, expected, &(nb_tolerance){.absolute = 1e-7, .relative = share, .scaled = share},
        &result));
    if (result.mismatches)
        fail_msg("element %ld of \"%s\" is %g, not %g", (long)result.first_mismatch, name,
                 nb_array_get(got, result.first_mismatch),
                 nb_array_get(expected, result.first_mismatch));
}

/* ONNX's expected values for these come from NumPy's generator. test_random.py checks ours. */
static bool is_random(const onnx_case *c) {
    const char *name = strrchr(c->folder, '/') + 1;
    return strstr(name, "test_bernoulli") == name ||
           (strstr(name, "test_training_dropout") == name && !strstr(name, "zero_ratio"));
}

static void run(onnx_case *c, size_t set) {
    for (int32_t i = 0; i < nb_network_input_count(c->network); i++) {
        const char *name = nb_network_input_name(c->network, i);
        const nb_array *input = &c->inputs[set][position_of(c, name)];
        assert_ok(nb_context_set_input_shape(c->context, name, input->shape));
        assert_ok(nb_context_set_tensor_address(c->context, name, input->data));
    }
    int32_t count = nb_network_output_count(c->network);
    assert_in_range(count, 1, MOST_TENSORS);
    assert_int_equal(count, count_files(c->folder, "test_data_set_0/output_*"));
    for (int32_t i = 0; i < count; i++) {
        const char *name = nb_network_output_name(c->network, i);
        nb_dims shape;
        assert_ok(nb_context_get_max_shape(c->context, name, &shape));
        bool is_unbounded = nb_dims_volume(shape) < 0;
        for (int axis = 0; is_unbounded && axis < shape.rank; axis++)
            shape.d[axis] = 0;
        nb_array_release(&c->got[i]);
        assert_ok(nb_array_create(nb_tensor_type(nb_network_output(c->network, i)), shape,
                                  NB_LAYOUT_LINEAR, &c->got[i]));
        assert_ok(is_unbounded ? nb_context_set_output_allocator(c->context, name,
                                                                 nb_allocate_in_array, &c->got[i])
                               : nb_context_set_tensor_address(c->context, name, c->got[i].data));
    }
    assert_ok(nb_context_execute_host(c->context));
    double bound = tolerance_of(c);
    for (int32_t i = 0; i < count; i++) {
        const char *name = nb_network_output_name(c->network, i);
        assert_ok(nb_context_get_tensor_shape(c->context, name, &c->got[i].shape));
        load(c, set, "output", (size_t)i, &c->expected);
        if (is_random(c))
            compare_forms(&c->got[i], &c->expected);
        else if (bound > 0 && nb_type_is_float(c->expected.type))
            compare_whole(name, &c->got[i], &c->expected, bound);
        else
            compare(name, &c->got[i], &c->expected);
    }
}

/* Copies the regular expression that the refusal of this case has to match, if it is listed. */
static bool is_listed(const char *name, char *words) {
    FILE *list = fopen(HERE "/refusals.tsv", "r");
    assert_non_null(list);
    char line[512], pattern[256];
    bool found = false;
    while (!found && fgets(line, sizeof line, list))
        found = sscanf(line, "%255[^#\t]\t%255[^\t]", pattern, words) == 2 &&
                fnmatch(pattern, name, 0) == 0;
    fclose(list);
    return found;
}

/* The message starts with the model's path, which would match as well. */
static void assert_message_matches(const onnx_case *c, const char *expression) {
    const char *message = nb_last_error();
    message += strncmp(message, c->model, strlen(c->model)) == 0 ? strlen(c->model) : 0;
    regex_t compiled;
    assert_int_equal(regcomp(&compiled, expression, REG_EXTENDED), 0);
    int differs = regexec(&compiled, message, 0, NULL, 0);
    regfree(&compiled);
    if (differs)
        fail_msg("\"%s\" does not match %s", nb_last_error(), expression);
}

static void passes_or_is_refused_as_listed(void **state) {
    onnx_case *c = *state;
    char words[256];
    bool listed = is_listed(strrchr(c->folder, '/') + 1, words);
    nb_status status = import(c);
    status = status == NB_OK ? build(c) : status;
    if (listed) {
        assert_fails(status, status == NB_ERROR_INVALID_ARGUMENT ? status : NB_ERROR_UNSUPPORTED,
                     "");
        assert_message_matches(c, words);
        return;
    }
    assert_ok(status);
    reload(c);
    for (size_t set = 0; set < c->set_count; set++)
        run(c, set);
}

static int run_cases(const glob_t *models, size_t stride) {
    struct CMUnitTest *tests = calloc(models->gl_pathc, sizeof *tests);
    size_t count = 0;
    for (size_t i = 0; tests && i < models->gl_pathc; i += stride) {
        char *folder = models->gl_pathv[i];
        *strrchr(folder, '/') = '\0';
        tests[count++] =
            (struct CMUnitTest){strrchr(folder, '/') + 1, passes_or_is_refused_as_listed, make_case,
                                release_case, folder};
    }
    int failures = tests ? _cmocka_run_group_tests("cases", tests, count, NULL, NULL) : 1;
    free(tests);
    return failures != 0;
}

int main(int argc, char **argv) {
    size_t stride = argc > 3 ? strtoul(argv[2], NULL, 10) : 0;
    int32_t devices = 0;
    if (stride == 0) {
        print_error("usage: %s cpu|cuda STRIDE FOLDER...\n", argv[0]);
        return 2;
    }
    target = strcmp(argv[1], "cuda") == 0 ? NB_TARGET_CUDA : NB_TARGET_CPU;
    if (nb_target_get_device_count(target, &devices) != NB_OK) {
        print_message("skipped: %s\n", nb_last_error());
        return EXIT_SKIPPED;
    }
    glob_t models = {0};
    int result = 0;
    for (int i = 3; i < argc && result == 0; i++) {
        char pattern[PATH_MAX];
        snprintf(pattern, sizeof pattern, "%s/*/model.onnx", argv[i]);
        if (glob(pattern, i > 3 ? GLOB_APPEND : 0, NULL, &models) != 0) {
            print_message("skipped: %s holds no cases; onnx_suite_files writes ONNX's\n", argv[i]);
            result = EXIT_SKIPPED;
        }
    }
    result = result ? result : run_cases(&models, stride);
    globfree(&models);
    return result;
}
