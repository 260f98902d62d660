/* Layers before an imported model, and one model after another. */
#include "onnx_import/model.h"
#include "support/test.h"

static nb_network *network;
static nb_engine *engine;
static nb_context *context;

static int start(void **state) {
    (void)state;
    return nb_network_create(&network) != NB_OK;
}

static int finish(void **state) {
    (void)state;
    nb_context_destroy(context);
    nb_engine_destroy(engine);
    nb_network_destroy(network);
    context = NULL;
    engine = NULL;
    return 0;
}

/* y = x - z, for float32 x and z of [rows, 2]. */
static nb_status import(nb_onnx_options options) {
    Nbonnx__Dimension rows = NBONNX__DIMENSION__INIT, two = NBONNX__DIMENSION__INIT;
    rows.name = "rows";
    two.has_extent = true;
    two.extent = 2;
    Nbonnx__Shape shape = NBONNX__SHAPE__INIT;
    shape.dimensions = (Nbonnx__Dimension *[]){&rows, &two};
    shape.n_dimensions = 2;
    Nbonnx__TensorType floats = NBONNX__TENSOR_TYPE__INIT;
    floats.has_element = true;
    floats.element = 1;
    floats.shape = &shape;
    Nbonnx__Type type = NBONNX__TYPE__INIT;
    type.tensor = &floats;
    char *names[] = {"x", "z", "y"};
    Nbonnx__Port ports[3], *list[3];
    for (int i = 0; i < 3; i++) {
        nbonnx__port__init(list[i] = &ports[i]);
        ports[i].name = names[i];
        ports[i].type = &type;
    }
    Nbonnx__Node node = NBONNX__NODE__INIT, *nodes = &node;
    node.op_type = "Sub";
    node.inputs = names;
    node.n_inputs = 2;
    node.outputs = names + 2;
    node.n_outputs = 1;
    Nbonnx__Graph graph = NBONNX__GRAPH__INIT;
    graph.nodes = &nodes;
    graph.inputs = list;
    graph.n_inputs = 2;
    graph.outputs = list + 2;
    graph.n_nodes = graph.n_outputs = 1;
    Nbonnx__Opset opset = NBONNX__OPSET__INIT, *opsets = &opset;
    opset.has_version = true;
    opset.version = 17;
    Nbonnx__Model model = NBONNX__MODEL__INIT;
    model.graph = &graph;
    model.opsets = &opsets;
    model.n_opsets = 1;
    uint8_t bytes[512];
    assert_in_range(nbonnx__model__get_packed_size(&model), 1, sizeof bytes);
    return nb_network_import_onnx_memory(network, bytes, nbonnx__model__pack(&model, bytes),
                                         &options);
}

#define BINDING(input, value) ((nb_onnx_binding){input, .tensor = (value)})
#define BOUND(...)                                                                                 \
    .bindings = (nb_onnx_binding[]){__VA_ARGS__},                                                  \
    .binding_count = sizeof((nb_onnx_binding[]){__VA_ARGS__}) / sizeof(nb_onnx_binding)

static nb_tensor *floats_named(const char *name, nb_dims shape) {
    return nb_network_add_input(network, name, NB_FLOAT32, shape);
}

static void build(const char *input, nb_dims least, nb_dims most) {
    nb_builder *builder;
    nb_profile *profile;
    assert_ok(nb_builder_create(&builder));
    assert_ok(nb_builder_set_target(builder, NB_TARGET_CPU));
    assert_ok(nb_builder_add_profile(builder, &profile));
    assert_ok(nb_profile_set_shape(profile, input, least, NB_DIMS(2, 2), most));
    assert_ok(nb_profile_set_shape(profile, "z", NB_DIMS(2, 2), NB_DIMS(2, 2), NB_DIMS(2, 2)));
    nb_status status = nb_builder_build(builder, network, &engine);
    nb_builder_destroy(builder);
    assert_ok(status);
    assert_ok(nb_context_create(engine, NULL, &context));
}

static void assert_gives(const char *input, const void *values, const float *expected) {
    static const float z[] = {1, 2, 3, 4};
    float y[4] = {0};
    assert_ok(nb_context_set_input_shape(context, input, NB_DIMS(2, 2)));
    assert_ok(nb_context_set_tensor_address(context, input, values));
    assert_ok(nb_context_set_tensor_address(context, "z", z));
    assert_ok(nb_context_set_tensor_address(context, "y", y));
    assert_ok(nb_context_execute_host(context));
    assert_memory_equal(y, expected, sizeof y);
}

static void layers_and_a_model_come_before_a_model(void **state) {
    (void)state;
    nb_tensor *bytes = nb_network_add_input(network, "x", NB_UINT8, NB_DIMS(-1, 2)), *first = NULL;
    nb_tensor *x = nb_network_add_cast(network, bytes, NB_FLOAT32);
    assert_ok(
        import((nb_onnx_options){BOUND(BINDING("x", x)), .outputs = &first, .output_count = 1}));
    assert_int_equal(nb_network_output_count(network), 0);
    assert_ptr_equal(first, nb_network_find_tensor(network, "y"));
    nb_tensor *z = nb_network_input(network, 1);
    assert_ok(import((nb_onnx_options){BOUND(BINDING("z", z), BINDING("x", first))}));
    build("x", NB_DIMS(1, 2), NB_DIMS(4, 2));
    assert_int_equal(nb_engine_io_count(engine), 3);
    assert_gives("x", (uint8_t[]){10, 20, 30, 200}, (float[]){8, 16, 24, 192});
}

static void a_stated_extent_is_demanded_of_a_dynamic_one(void **state) {
    (void)state;
    nb_tensor *open = floats_named("open", NB_DIMS(-1, -1));
    assert_ok(import((nb_onnx_options){BOUND(BINDING("x", open))}));
    assert_int_equal(nb_tensor_shape(nb_network_find_tensor(network, "x")).d[1], 2);
    build("open", NB_DIMS(1, 1), NB_DIMS(4, 4));
    assert_gives("open", (float[]){5, 5, 5, 5}, (float[]){4, 3, 2, 1});
    assert_ok(nb_context_set_input_shape(context, "open", NB_DIMS(2, 1)));
    assert_fails(nb_context_execute_host(context), NB_ERROR_INVALID_ARGUMENT,
                 "has to be that of the model's input: 1 and 2");
}

static void assert_refused(nb_onnx_options options, const char *words) {
    int32_t inputs = nb_network_input_count(network);
    assert_fails(import(options), NB_ERROR_INVALID_ARGUMENT, words);
    nb_network_clear_error(network);
    assert_int_equal(nb_network_input_count(network), inputs);
}

static void a_name_that_is_taken_is_refused_with_the_way_out(void **state) {
    (void)state;
    nb_tensor *own = floats_named("own", NB_DIMS(2, 2));
    assert_ok(nb_tensor_add_name(own, "z"));
    assert_refused((nb_onnx_options){0}, "input \"z\": the network has a tensor of that name "
                                         "already; bind the model's input to it");
    assert_ok(nb_network_mark_output(network, own, "z"));
    assert_refused((nb_onnx_options){0}, "\"z\": the network has an output of that name");
    floats_named("x", NB_DIMS(2, 2));
    assert_refused((nb_onnx_options){0}, "\"x\": the network has an input of that name");
    nb_onnx_sample frozen = {"x", .type = NB_FLOAT32, NB_DIMS(2, 2), (float[4]){0}};
    assert_ok(import((nb_onnx_options){&frozen, 1, BOUND(BINDING("z", own))}));
}

static void bindings_that_do_not_fit_are_refused(void **state) {
    (void)state;
    nb_tensor *good = floats_named("good", NB_DIMS(5, 2)), *results[2];
    nb_tensor *wide = floats_named("wide", NB_DIMS(5, 3)), *flat = floats_named("flat", NB_DIMS(2));
    nb_tensor *half = nb_network_add_cast(network, good, NB_FLOAT16);
    assert_refused((nb_onnx_options){BOUND(BINDING("x", wide))}, "its tensor has [5,3]");
    assert_refused((nb_onnx_options){BOUND(BINDING("x", flat))}, "its tensor has [2]");
    assert_refused((nb_onnx_options){BOUND(BINDING("x", half))}, "its tensor is float16");
    assert_refused((nb_onnx_options){BOUND(BINDING("w", good))}, "its inputs are \"x\", \"z\"");
    assert_refused((nb_onnx_options){BOUND(BINDING("x", NULL))}, "the tensor of binding 0 is NULL");
    assert_refused((nb_onnx_options){BOUND(BINDING(NULL, good))}, "the name of binding 0 is NULL");
    assert_refused((nb_onnx_options){BOUND(BINDING("x", good), BINDING("x", good))}, "twice");
    assert_refused((nb_onnx_options){.binding_count = 1}, "their list is NULL");
    assert_refused((nb_onnx_options){.output_count = 1}, "their list is NULL");
    assert_refused((nb_onnx_options){.outputs = results, .output_count = 2},
                   "the options have room for 2 outputs, but the model has 1");
    assert_refused((nb_onnx_options){.dimensions = &(nb_onnx_dimension){"rows", 4},
                                     .dimension_count = 1,
                                     BOUND(BINDING("x", good))},
                   "has the shape [4,2]");
    nb_onnx_sample sample = {"x", .type = NB_FLOAT32, NB_DIMS(1, 2), (float[2]){0}};
    assert_refused((nb_onnx_options){&sample, 1, BOUND(BINDING("x", good))},
                   "both a sample and a binding");

    nb_network *other;
    assert_ok(nb_network_create(&other));
    nb_tensor *foreign = nb_network_add_input(other, "x", NB_FLOAT32, NB_DIMS(5, 2));
    assert_refused((nb_onnx_options){BOUND(BINDING("x", foreign))}, "another network");
    nb_network_destroy(other);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(layers_and_a_model_come_before_a_model, start, finish),
        cmocka_unit_test_setup_teardown(a_stated_extent_is_demanded_of_a_dynamic_one, start,
                                        finish),
        cmocka_unit_test_setup_teardown(a_name_that_is_taken_is_refused_with_the_way_out, start,
                                        finish),
        cmocka_unit_test_setup_teardown(bindings_that_do_not_fit_are_refused, start, finish)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
