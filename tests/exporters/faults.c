/* Faulty ONNX files that exporters write and ONNX Runtime runs. */
#include "support/test.h"

/* A protobuf message, whose fields are all shorter than 16 KiB and numbered below 16. */
typedef struct {
    uint8_t bytes[512];
    size_t size;
} message;

static void add_number(message *m, int field, uint8_t value) {
    m->bytes[m->size++] = (uint8_t)(field << 3);
    m->bytes[m->size++] = value;
}

static void add_bytes(message *m, int field, const void *data, size_t size) {
    m->bytes[m->size++] = (uint8_t)(field << 3 | 2);
    m->bytes[m->size++] = (uint8_t)(size | 0x80);
    m->bytes[m->size++] = (uint8_t)(size >> 7);
    memcpy(m->bytes + m->size, data, size);
    m->size += size;
}

static void add_initializer(message *graph, const char *name, nb_dims shape, const float *values) {
    message tensor = {0};
    for (int axis = 0; axis < shape.rank; axis++)
        add_number(&tensor, 1, (uint8_t)shape.d[axis]);
    add_number(&tensor, 2, 1);
    add_bytes(&tensor, 8, name, strlen(name));
    add_bytes(&tensor, 9, values, (size_t)nb_dims_volume(shape) * sizeof *values);
    add_bytes(graph, 5, tensor.bytes, tensor.size);
}

/* y = Conv(2, {1, 2, 3}, the first `biases` of {10, 20, 30, 40}). */
static nb_status import_convolution(nb_network *network, int64_t biases) {
    message node = {0}, output = {0}, opset = {0}, graph = {0}, model = {0};
    for (const char *input = "xwb"; *input; input++)
        add_bytes(&node, 1, input, 1);
    add_bytes(&node, 2, "y", 1);
    add_bytes(&node, 4, "Conv", 4);
    add_bytes(&graph, 1, node.bytes, node.size);
    add_initializer(&graph, "x", NB_DIMS(1, 1, 1), (float[]){2});
    add_initializer(&graph, "w", NB_DIMS(3, 1, 1), (float[]){1, 2, 3});
    add_initializer(&graph, "b", NB_DIMS(biases), (float[]){10, 20, 30, 40});
    add_bytes(&output, 1, "y", 1);
    add_bytes(&graph, 12, output.bytes, output.size);
    add_number(&opset, 2, 14);
    add_number(&model, 1, 8);
    add_bytes(&model, 7, graph.bytes, graph.size);
    add_bytes(&model, 8, opset.bytes, opset.size);
    return nb_network_import_onnx_memory(network, model.bytes, model.size, NULL);
}

static void count_warning(void *count, nb_severity severity, const char *text) {
    *(int *)count += severity == NB_LOG_WARNING && strstr(text, "4 values for 3 maps");
}

static void an_overlong_bias_is_cut_with_a_warning(void **state) {
    (void)state;
    nb_network *network;
    int warnings = 0;
    float got[3], wanted[3] = {12, 24, 36};
    assert_ok(nb_network_create(&network));
    nb_set_logger(count_warning, &warnings, NB_LOG_WARNING);
    nb_status status = import_convolution(network, 4);
    nb_set_logger(NULL, NULL, NB_LOG_WARNING);
    assert_ok(status);
    assert_int_equal(warnings, 1);
    assert_ok(nb_tensor_get_values(nb_network_output(network, 0), got, sizeof got));
    assert_memory_equal(got, wanted, sizeof got);
    nb_network_destroy(network);
}

static void a_short_bias_is_refused(void **state) {
    (void)state;
    nb_network *network;
    assert_ok(nb_network_create(&network));
    assert_int_not_equal(import_convolution(network, 2), NB_OK);
    assert_non_null(strstr(nb_last_error(), "number of maps"));
    nb_network_destroy(network);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_overlong_bias_is_cut_with_a_warning),
        cmocka_unit_test(a_short_bias_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
