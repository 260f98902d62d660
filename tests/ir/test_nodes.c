/* What a node keeps for itself: whether its weights were read, and its pin. */
#include "ir/graph/ops.h"
#include "support/model.h"

static void destroy_graph(void *graph) {
    nb_graph_destroy(graph);
}

static nb_graph *make_graph(nb_weights_policy policy) {
    nb_graph *graph = NULL;
    assert_ok(nb_graph_create(&graph));
    test_defer(destroy_graph, graph);
    graph->weights_policy = policy;
    return graph;
}

static nb_value add_weights(nb_graph *graph, nb_type type, int64_t value, int32_t number) {
    nb_blob *blob = nb_blob_copy(&value, nb_type_size(type));
    nb_value node = nb_graph_add(graph, &(nb_node){.primitive = NB_CONSTANT,
                                                   .type = type,
                                                   .contents = nb_as_contents(blob),
                                                   .weights = number});
    nb_blob_release(blob);
    assert_non_null(node);
    return node;
}

static void weights_count_as_read_only_once_they_are_looked_at(void **state) {
    (void)state;
    nb_graph *graph = make_graph(NB_WEIGHTS_WATCHED);
    nb_value size = add_weights(graph, NB_INT64, 7, 1), gain = add_weights(graph, NB_FLOAT32, 0, 2);
    double value;
    assert_int_equal(nb_node_size(size), sizeof(int64_t));
    assert_non_null(nb_node_carry(size));
    assert_false(nb_uniform(graph, gain, &value));
    assert_false(size->was_read || gain->was_read);
    assert_true(nb_uniform(graph, size, &value) && value == 7);
    assert_true(size->was_read);

    nb_graph *part = NULL;
    assert_ok(nb_graph_extract(graph, nb_unary(graph, NB_EXP, gain), &part));
    nb_graph_destroy(part);
    assert_true(gain->was_read);
}

static void weights_that_are_found_equal_count_as_read(void **state) {
    (void)state;
    nb_graph *graph = make_graph(NB_WEIGHTS_WATCHED);
    nb_value a = add_weights(graph, NB_FLOAT32, 1, 1), b = add_weights(graph, NB_FLOAT32, 1, 2),
             other = add_weights(graph, NB_FLOAT32, 2, 3);
    assert_false(nb_node_is_like(a, other));
    assert_false(a->was_read || other->was_read);
    assert_true(nb_node_is_like(a, b));
    assert_true(a->was_read && b->was_read);
}

static nb_value forget_the_origin(nb_graph *graph, nb_value node, void *state) {
    (void)state;
    graph->origin = NULL;
    return nb_node_is_map(node, NB_EXP) ? nb_unary(graph, NB_EXPM1, node->inputs[0]) : node;
}

static void a_pin_outlasts_a_pass_that_loses_its_layer(void **state) {
    (void)state;
    nb_graph *network = make_graph(NB_WEIGHTS_WATCHED), *graph = NULL;
    assert_true(nb_graph_add_port(network, (nb_port){"x", .type = NB_FLOAT32}));
    nb_value x = nb_graph_add(network, &(nb_node){.primitive = NB_INPUT, .type = NB_FLOAT32});
    assert_true(
        NB_APPEND(&network->layers, ((nb_layer_info){"power", "unary", NB_PRECISION_FP32})));
    network->origin = nb_origin_of_layers(network, &(int32_t){0}, 1);
    nb_value power = nb_unary(network, NB_EXP, x);
    network->origin = NULL;
    assert_true(nb_graph_add_port(
        network, (nb_port){"y", nb_unary(network, NB_NEG, power), .type = NB_FLOAT32}));
    network->precision = NB_PRECISION_FP16;

    assert_ok(nb_graph_clone(network, NULL, NULL, &graph));
    test_defer(destroy_graph, graph);
    assert_ok(nb_graph_rewrite(graph, forget_the_origin, NULL));
    nb_value last = graph->outputs.items[0].value, replaced = last->inputs[0];
    assert_true(nb_node_is_map(replaced, NB_EXPM1));
    assert_null(replaced->origin);
    assert_int_equal(nb_node_precision(graph, replaced), NB_PRECISION_FP32);
    assert_int_equal(nb_node_precision(graph, last), NB_PRECISION_FP16);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(weights_count_as_read_only_once_they_are_looked_at),
                                       TEST(weights_that_are_found_equal_count_as_read),
                                       TEST(a_pin_outlasts_a_pass_that_loses_its_layer)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
