/* The importer's options, its handling of files, and its refusals. */
#include "onnx_import/operators.h"
#include "support/scratch.h"
#include <regex.h>
#include <sys/stat.h>

#define ORDINARY(name) HERE "/ordinary/" name "/model.onnx"

static nb_network *network;
static char bytes[1 << 16];

static nb_network *fresh_network(void) {
    nb_network_destroy(network);
    assert_ok(nb_network_create(&network));
    return network;
}

static nb_status import(const char *path, const nb_onnx_options *options) {
    return nb_network_import_onnx(fresh_network(), path, options);
}

static void assert_dims(nb_dims got, nb_dims expected) {
    assert_int_equal(got.rank, expected.rank);
    assert_memory_equal(got.d, expected.d, (size_t)got.rank * sizeof *got.d);
}

/* ---- Files ---- */

static void mistaken_files_are_refused_with_their_cause(void **state) {
    (void)state;
    read_file(HERE "/refuse/expected.tsv", bytes, sizeof bytes);
    int count = 0;
    char *rest = bytes, path[512];
    for (char *name; (name = strtok_r(rest, "\t", &rest)); count++) {
        regex_t cause;
        assert_int_equal(regcomp(&cause, strtok_r(rest, "\n", &rest), REG_EXTENDED | REG_ICASE), 0);
        snprintf(path, sizeof path, HERE "/refuse/%s", name);
        nb_status status = import(path, NULL);
        assert_int_not_equal(status, NB_OK);
        assert_fails(nb_network_status(network), status, path);
        int differs = regexec(&cause, nb_last_error() + strlen(path), 0, NULL, 0);
        regfree(&cause);
        if (differs)
            fail_msg("%s", nb_last_error());
    }
    assert_int_equal(count, 14);
}

static void a_damaged_model_is_imported_or_refused(void **state) {
    (void)state;
    static const char *const paths[] = {ORDINARY("if_from_squeeze"), ORDINARY("qdq_conv"),
                                        ORDINARY("resize_linear_empty_roi")};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        size_t size = read_file(paths[i], bytes, sizeof bytes);
        for (size_t at = 0; at < size; at++) {
            char sound = bytes[at];
            bytes[at] = (char)(sound ^ 1 << at % 8);
            if (nb_network_import_onnx_memory(fresh_network(), bytes, size, NULL) ==
                NB_ERROR_INTERNAL)
                fail_msg("byte %zu of %s: %s", at, paths[i], nb_last_error());
            bytes[at] = sound;
            assert_int_not_equal(nb_network_import_onnx_memory(fresh_network(), bytes, at, NULL),
                                 NB_OK);
        }
    }
}

static void copy_external_case(const char *model, const char *data) {
    write_file(model, bytes, read_file(ORDINARY("external_data"), bytes, sizeof bytes));
    write_file(data, bytes, read_file(ORDINARY("external_data") ".data", bytes, sizeof bytes));
}

static void a_model_in_a_hugging_face_cache_loads(void **state) {
    (void)state;
    assert_int_equal(mkdir("blobs", 0700) | mkdir("snapshot", 0700), 0);
    copy_external_case("blobs/a1", "blobs/b2");
    assert_int_equal(symlink("../blobs/a1", "snapshot/model.onnx"), 0);
    assert_int_equal(symlink("../blobs/b2", "snapshot/model.onnx.data"), 0);
    assert_ok(import("snapshot/model.onnx", NULL));
}

static void a_link_out_of_the_folder_is_refused(void **state) {
    (void)state;
    assert_int_equal(mkdir("model", 0700) | mkdir("model2", 0700), 0);
    copy_external_case("model/model.onnx", "model2/weights");
    assert_int_equal(symlink("../model2/weights", "model/model.onnx.data"), 0);
    assert_fails(import("model/model.onnx", NULL), NB_ERROR_INVALID_FILE, "link to outside");
}

static void a_model_in_memory_needs_a_folder_for_external_data(void **state) {
    (void)state;
    size_t size = read_file(ORDINARY("external_data"), bytes, sizeof bytes);
    assert_fails(nb_network_import_onnx_memory(fresh_network(), bytes, size, NULL),
                 NB_ERROR_INVALID_ARGUMENT, "data_folder");
    nb_onnx_options options = {.data_folder = HERE "/ordinary/external_data"};
    assert_ok(nb_network_import_onnx_memory(fresh_network(), bytes, size, &options));

    float got[16], stored[257];
    read_file(ORDINARY("external_data") ".data", stored, sizeof stored);
    assert_ok(nb_tensor_get_values(nb_network_find_tensor(network, "const_1"), got, sizeof got));
    assert_memory_equal(got, stored + 96, sizeof got);
}

/* ---- Options ---- */

static void inputs_are_listed_without_the_weights(void **state) {
    (void)state;
    nb_onnx_input *inputs = NULL;
    size_t count = 0;
    assert_ok(nb_onnx_list_inputs(ORDINARY("initializers_as_inputs"), &inputs, &count));
    assert_int_equal(count, 1);
    nb_free(inputs);
    assert_ok(nb_onnx_list_inputs(ORDINARY("shared_dim_names"), &inputs, &count));
    assert_int_equal(count, 3);
    assert_string_equal(inputs[2].name, "bias");
    assert_string_equal(inputs[2].axis_names[0], "bias_batch");
    assert_dims(inputs[2].shape, NB_DIMS(-1, 1, 4));
    nb_free(inputs);
}

static void a_named_dimension_is_fixed_in_every_input(void **state) {
    (void)state;
    nb_onnx_dimension nodes = {"nodes", 7};
    nb_onnx_options options = {.dimensions = &nodes, .dimension_count = 1};
    assert_ok(import(ORDINARY("shared_dim_names"), &options));
    assert_dims(nb_tensor_shape(nb_network_input(network, 0)), NB_DIMS(-1, 7, 4));
    assert_dims(nb_tensor_shape(nb_network_input(network, 1)), NB_DIMS(-1, 7, 7));
    nodes.name = "edges";
    assert_fails(import(ORDINARY("shared_dim_names"), &options), NB_ERROR_INVALID_ARGUMENT,
                 "edges");
}

static void ranges_fix_extents_and_bound_values(void **state) {
    (void)state;
    const char *model = HERE "/ranged/pinned_by_profile/model.onnx";
    nb_shape_range range = {"x", NB_DIMS(1, 3, 4), NB_DIMS(2, 3, 4), .max = NB_DIMS(5, 3, 4)};
    nb_onnx_options options = {.ranges = &range, .range_count = 1};
    assert_fails(import(model, NULL), NB_ERROR_UNSUPPORTED, "their shapes or their ranges");
    assert_ok(import(model, &options));
    assert_dims(nb_tensor_shape(nb_network_input(network, 0)), NB_DIMS(-1, 3, 4));
    options.keep_extents_dynamic = true;
    assert_ok(import(model, &options));
    nb_tensor *x = nb_network_input(network, 0), *shape = nb_network_add_shape(network, x);
    assert_dims(nb_tensor_shape(x), NB_DIMS(-1, 3, -1));

    int64_t low = 0, high = 0;
    nb_tensor *first = nb_network_add_list(network, NB_DIMS(0));
    nb_tensor *batch = nb_network_add_gather(network, shape, first, 0);
    assert_ok(nb_tensor_get_bounds(batch, &range, 1, &low, &high));
    assert_int_equal(low, 1);
    assert_int_equal(high, 5);
    assert_fails(nb_tensor_get_bounds(shape, &range, 1, &low, &high), NB_ERROR_INVALID_ARGUMENT,
                 "one integer");

    range.min.d[0] = 3;
    assert_fails(import(model, &options), NB_ERROR_INVALID_ARGUMENT, "in that order");
    range.max = NB_DIMS(5);
    assert_fails(import(model, &options), NB_ERROR_INVALID_ARGUMENT, "rank");
    range.name = "z";
    assert_fails(import(model, &options), NB_ERROR_INVALID_ARGUMENT, "no input named");
}

static void an_input_is_frozen_only_as_asked(void **state) {
    (void)state;
    float values[] = {1, 2, 3, 4}, got[4];
    nb_onnx_sample bias = {
        .name = "bias", .type = NB_FLOAT32, .shape = NB_DIMS(1, 1, 4), .values = values};
    nb_onnx_options options = {.samples = &bias, .sample_count = 1};
    assert_ok(import(ORDINARY("shared_dim_names"), &options));
    assert_int_equal(nb_network_input_count(network), 2);
    assert_ok(nb_tensor_get_values(nb_network_find_tensor(network, "bias"), got, sizeof got));
    assert_memory_equal(got, values, sizeof got);

    bias.freezing = NB_FREEZE_IF_NEEDED;
    assert_ok(import(ORDINARY("shared_dim_names"), &options));
    assert_dims(nb_tensor_shape(nb_network_input(network, 2)), NB_DIMS(-1, 1, 4));
    bias.shape = NB_DIMS(1, 2, 2);
    assert_fails(import(ORDINARY("shared_dim_names"), &options), NB_ERROR_INVALID_ARGUMENT,
                 "[1,2,2]");
}

static void an_imported_network_can_be_extended(void **state) {
    (void)state;
    assert_ok(import(ORDINARY("external_data"), NULL));
    nb_tensor *hidden = nb_network_find_tensor(network, "t1");
    assert_string_equal(nb_layer_name(nb_tensor_layer(hidden)), "Tanh_1");
    assert_null(nb_network_find_tensor(network, "absent"));
    assert_ok(nb_network_mark_output(network, nb_network_add_softmax(network, hidden, 1), "more"));
    assert_dims(nb_tensor_shape(nb_network_output(network, 1)), NB_DIMS(-1, 16));
}

/* ---- Models that are made here ---- */

static Nbonnx__Node make_node(char *kind, char **input, char **output) {
    Nbonnx__Node node = NBONNX__NODE__INIT;
    node.op_type = kind;
    node.inputs = input;
    node.outputs = output;
    node.n_inputs = input != NULL;
    node.n_outputs = 1;
    return node;
}

static nb_status import_nodes(Nbonnx__Node **nodes, size_t count, int64_t version,
                              Nbonnx__Function *function) {
    Nbonnx__Graph graph = NBONNX__GRAPH__INIT;
    graph.nodes = nodes;
    graph.n_nodes = count;
    Nbonnx__Opset opset = NBONNX__OPSET__INIT, *opsets = &opset;
    opset.has_version = true;
    opset.version = version;
    Nbonnx__Model model = NBONNX__MODEL__INIT;
    model.graph = &graph;
    model.opsets = &opsets;
    model.n_opsets = 1;
    model.functions = &function;
    model.n_functions = function != NULL;
    assert_in_range(nbonnx__model__get_packed_size(&model), 1, sizeof bytes);
    size_t size = nbonnx__model__pack(&model, (uint8_t *)bytes);
    return nb_network_import_onnx_memory(fresh_network(), bytes, size, NULL);
}

static char *names[] = {"a", "b", "c"};

static void one_message_lists_every_unsupported_operator(void **state) {
    (void)state;
    Nbonnx__Node a = make_node("Foo", NULL, &names[0]), b = make_node("Foo", NULL, &names[1]);
    Nbonnx__Node c = make_node("Bar", NULL, &names[2]);
    c.domain = "example";
    assert_fails(import_nodes((Nbonnx__Node *[]){&a, &b, &c}, 3, 17, NULL), NB_ERROR_UNSUPPORTED,
                 "Foo (node \"a\"), example.Bar (node \"c\")");
}

static size_t parameter_count;

/* The output is as long as the plugin's mark. */
static const char *infer_marker(nb_inference *in) {
    parameter_count = (size_t)in->parameters.count;
    in->outputs[0].type = NB_FLOAT32;
    in->outputs[0].rank = 1;
    in->outputs[0].d[0] = in->number(in, *(const int32_t *)in->user);
    return NULL;
}

static const char *compute_marker(const nb_plugin_call *call) {
    memset(call->outputs[0].data, 0, call->outputs[0].size);
    return NULL;
}

/* The mark of the plugin that serves a node with this one attribute, or 0 if it is refused. */
static int64_t serving(char *op_type, char *domain, char *name, char *value) {
    Nbonnx__Node node = make_node(op_type, NULL, names), *nodes = &node;
    Nbonnx__Attribute attribute = NBONNX__ATTRIBUTE__INIT, *attributes = &attribute;
    attribute.name = name;
    attribute.has_kind = attribute.has_text = true;
    attribute.kind = 3;
    attribute.text = (ProtobufCBinaryData){strlen(value), (uint8_t *)value};
    node.domain = domain;
    node.attributes = &attributes;
    node.n_attributes = 1;
    return import_nodes(&nodes, 1, 17, NULL) == NB_OK
               ? nb_tensor_shape(nb_network_find_tensor(network, names[0])).d[0]
               : 0;
}

static void a_node_with_no_domain_names_its_plugin_as_for_tensorrt(void **state) {
    (void)state;
    static const char *const registered[] = {"Mark", "Mark", "ours.Mark", "Relu",
                                             "EfficientNMS_TRT"};
    static int32_t marks[] = {1, 2, 3, 4, 5};
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        assert_ok(
            nb_register_plugin(&(nb_plugin){registered[i], i == 1 ? 2 : 1, .user = &marks[i],
                                            .infer = infer_marker, .compute = compute_marker}));
    assert_int_equal(serving("Mark", NULL, "color", "red"), 1);
    assert_int_equal(parameter_count, 1);
    assert_int_equal(serving("Mark", "", "plugin_version", "2"), 2);
    assert_int_equal(parameter_count, 0);
    assert_int_equal(serving("Mark", "trt.plugins", "plugin_namespace", ""), 1);
    assert_int_equal(serving("Mark", NULL, "plugin_namespace", "ours"), 3);
    assert_int_equal(serving("Mark", "ours", "plugin_version", "2"), 3);
    assert_int_equal(parameter_count, 1);
    assert_int_equal(serving("EfficientNMS_TRT", NULL, "color", "red"), 5);
    assert_int_equal(serving("Relu", NULL, "color", "red"), 0);
    assert_int_equal(serving("Mark", NULL, "plugin_namespace", "theirs"), 0);
    assert_int_equal(serving("Mark", NULL, "plugin_version", "3"), 0);
    assert_fails(nb_network_status(network), NB_ERROR_UNSUPPORTED, "plugin_version is \"3\"");
}

static void a_later_opset_is_refused(void **state) {
    (void)state;
    Nbonnx__Node node = make_node("Constant", NULL, names), *nodes = &node;
    assert_fails(import_nodes(&nodes, 1, NB_ONNX_LATEST_OPSET + 1, NULL), NB_ERROR_UNSUPPORTED,
                 "opset");
}

static void a_function_that_calls_itself_is_refused(void **state) {
    (void)state;
    Nbonnx__Node call = make_node("Again", NULL, names), *nodes = &call;
    Nbonnx__Function function = NBONNX__FUNCTION__INIT;
    function.name = "Again";
    function.nodes = &nodes;
    function.outputs = names;
    function.n_nodes = function.n_outputs = 1;
    assert_fails(import_nodes(&nodes, 1, 17, &function), NB_ERROR_INVALID_FILE, "calls itself");
}

static void deep_nesting_is_refused_before_unpacking(void **state) {
    (void)state;
    static struct {
        Nbonnx__Node node, *nodes;
        Nbonnx__Attribute attribute, *attributes;
        Nbonnx__Graph graph;
    } levels[60];
    for (size_t i = 0; i < COUNT_OF(levels); i++) {
        levels[i].node = make_node("If", names, names + 1);
        levels[i].nodes = &levels[i].node;
        levels[i].attributes = &levels[i].attribute;
        nbonnx__attribute__init(&levels[i].attribute);
        nbonnx__graph__init(&levels[i].graph);
        levels[i].node.attributes = &levels[i].attributes;
        levels[i].node.n_attributes = 1;
        levels[i].attribute.graph = &levels[i].graph;
        levels[i].graph.nodes = i ? &levels[i - 1].nodes : NULL;
        levels[i].graph.n_nodes = i > 0;
    }
    assert_fails(import_nodes(&levels[COUNT_OF(levels) - 1].nodes, 1, 17, NULL),
                 NB_ERROR_UNSUPPORTED, "nested too deeply");
}

/* ---- The manual ---- */

static void the_manual_lists_the_operators_of_the_table(void **state) {
    (void)state;
    read_file(HERE "/../../docs/operators.md", bytes, sizeof bytes);
    char *list = strstr(bytes, "\n## Operators\n"), *end = list ? strstr(list + 1, "\n## ") : NULL;
    require(list && end);
    size_t quotes = 0, count = 0;
    for (const char *at = list; at < end; at++)
        quotes += *at == '`';
    for (const nb_onnx_operator *row; (row = nb_onnx_operator_at(count)); count++) {
        char quoted[128];
        int length = snprintf(quoted, sizeof quoted, "`%s`", row->name);
        if (!memmem(list, (size_t)(end - list), quoted, (size_t)length))
            fail_msg("docs/operators.md does not list %s", row->name);
    }
    assert_int_equal(quotes, 2 * count);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mistaken_files_are_refused_with_their_cause),
        cmocka_unit_test(a_damaged_model_is_imported_or_refused),
        cmocka_unit_test(a_model_in_a_hugging_face_cache_loads),
        cmocka_unit_test(a_link_out_of_the_folder_is_refused),
        cmocka_unit_test(a_model_in_memory_needs_a_folder_for_external_data),
        cmocka_unit_test(inputs_are_listed_without_the_weights),
        cmocka_unit_test(a_named_dimension_is_fixed_in_every_input),
        cmocka_unit_test(ranges_fix_extents_and_bound_values),
        cmocka_unit_test(an_input_is_frozen_only_as_asked),
        cmocka_unit_test(an_imported_network_can_be_extended),
        cmocka_unit_test(one_message_lists_every_unsupported_operator),
        cmocka_unit_test(a_node_with_no_domain_names_its_plugin_as_for_tensorrt),
        cmocka_unit_test(a_later_opset_is_refused),
        cmocka_unit_test(a_function_that_calls_itself_is_refused),
        cmocka_unit_test(deep_nesting_is_refused_before_unpacking),
        cmocka_unit_test(the_manual_lists_the_operators_of_the_table),
    };
    int failures = cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
    nb_network_destroy(network);
    return failures;
}
