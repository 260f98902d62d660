/* Past each limit of docs/deployment.md a model is refused, under a cap on memory and time. At a
 * limit that is cheap to reach, it builds. */
#include "base/ceilings.h"
#include "child.h"
#include "onnx_writer.h"
#include <stdio.h>

/* The address space also holds the libraries. */
static const caps tight = {.stack = 256 << 10, .address_space = (size_t)1 << 30, .seconds = 4};

static nb_status import_and_build(const void *argument) {
    const message *model = argument;
    nb_network *network = NULL;
    nb_builder *builder = NULL;
    nb_engine *engine = NULL;
    NB_TRY(nb_network_create(&network));
    NB_TRY(nb_network_import_onnx_memory(network, model->items, model->count, NULL));
    NB_TRY(nb_builder_create(&builder));
    NB_TRY(nb_builder_set_target(builder, NB_TARGET_CPU));
    return nb_builder_build(builder, network, &engine);
}

static void check_outcome(outcome result, nb_status status, const char *words) {
    if (result.status != status || !strstr(result.message, words))
        fail_msg("%s: %s", nb_status_name(result.status), result.message);
}

/* The graph takes x, a float32 of this shape, to y. */
static void check(message model, message graph, const char *shape, nb_status status,
                  const char *words) {
    add_input(&graph, NB_FLOAT32, shape, "x");
    add_output(&graph, "y");
    put_graph(&model, graph);
    outcome result = run_child(import_and_build, &model, tight);
    nb_free(model.items);
    check_outcome(result, status, words);
}

static void refused(message model, message graph, const char *words) {
    check(model, graph, "4", NB_ERROR_UNSUPPORTED, words);
}

static void builds(message model, message graph) {
    check(model, graph, "4", NB_OK, "");
}

static message one_node(const char *node) {
    message graph = {0};
    ADD_NODE(&graph, "%s", node);
    return graph;
}

static void add_list(message *graph, const char *name, nb_dims list) {
    add_constant(graph, NB_INT64, NB_DIMS(list.rank), list.d, "%s", name);
}

#define NONE ((message){0})

static void rank(void **state) {
    (void)state;
    check(NONE, one_node("Relu x > y"), "1,2,1,2,1,2,1,2", NB_OK, "");
    check(NONE, one_node("Relu x > y"), "1,2,1,2,1,2,1,2,1", NB_ERROR_UNSUPPORTED, "rank 9");
    message graph = one_node("Unsqueeze x axes > y");
    add_list(&graph, "axes", NB_DIMS(0, 1, 2, 3, 4, 5, 6, 7));
    refused(NONE, graph, "8");
}

static void nodes_in_the_file(void **state) {
    (void)state;
    message graph = {0};
    for (int i = 0; i < 10 * NB_MAX_ONNX_NODES; i++)
        put_bytes(&graph, GRAPH_NODE, "", 0);
    refused(NONE, graph, "limit of 1048576 nodes");
}

static void other_parts_of_the_file(void **state) {
    (void)state;
    message graph = {0};
    for (int i = 0; i < 17 * NB_MAX_ONNX_NODES; i++)
        put_bytes(&graph, GRAPH_INITIALIZER, "", 0);
    refused(NONE, graph, "limit of 16777216");
}

/* F0 calls F1 this many times, and so on down to the last, which is a Tanh. */
static message nested_functions(int depth, int calls) {
    message model = {0};
    for (int level = 0; level < depth; level++) {
        message body = level + 1 < depth ? NONE : one_node("Tanh x > y");
        char name[16];
        for (int i = 0; level + 1 < depth && i < calls; i++)
            ADD_NODE(&body, "local.F%d %s > %s", level + 1, i ? "between" : "x",
                     i + 1 < calls ? "between" : "y");
        snprintf(name, sizeof name, "F%d", level);
        add_function(&model, name, body);
    }
    return model;
}

static void calls(void **state) {
    (void)state;
    builds(nested_functions(NB_MAX_ONNX_DEPTH, 1), one_node("local.F0 x > y"));
    refused(nested_functions(NB_MAX_ONNX_DEPTH + 1, 1), one_node("local.F0 x > y"), "limit is 48");
    refused(nested_functions(50000, 1), one_node("local.F0 x > y"), "limit is 48");
    refused(nested_functions(40, 2), one_node("local.F0 x > y"), "limit of 1048576 nodes");
    message model = {0};
    add_function(&model, "F", one_node("local.G x > y"));
    add_function(&model, "G", one_node("local.F x > y"));
    check(model, one_node("local.F x > y"), "4", NB_ERROR_INVALID_FILE, "calls itself");
}

/* `condition` is "always", a constant, or "data". */
static message nested_branches(int depth, const char *condition) {
    message graph = one_node("Tanh x > y");
    for (int level = 0; level < depth; level++) {
        message node = make_node("If %s > y", condition), other = one_node("Neg x > y");
        add_output(&graph, "y");
        add_output(&other, "y");
        put_subgraph(&node, "then_branch", graph);
        put_subgraph(&node, "else_branch", other);
        graph = NONE;
        put_message(&graph, GRAPH_NODE, node);
    }
    add_constant(&graph, NB_BOOL, NB_SCALAR, &(bool){true}, "always");
    add_input(&graph, NB_BOOL, "", "data");
    return graph;
}

static void subgraphs(void **state) {
    (void)state;
    builds(NONE, nested_branches(NB_MAX_ONNX_DEPTH, "always"));
    refused(NONE, nested_branches(NB_MAX_ONNX_DEPTH + 1, "always"), "limit is 48");
    refused(NONE, nested_branches(2000, "always"), "limit is 48");
    builds(NONE, nested_branches(32, "data"));
    refused(NONE, nested_branches(33, "data"), "32");
}

/* Unrolled, these would be 32 to the power of 8 nodes. */
static void nested_short_loops(void **state) {
    (void)state;
    message graph = one_node("Tanh x > y");
    for (int level = 0; level < 8; level++) {
        message node = make_node("Loop trips _ x > y");
        add_input(&graph, NB_INT64, "", "iteration");
        add_input(&graph, NB_BOOL, "", "goes_on");
        add_input(&graph, NB_FLOAT32, "4", "x");
        add_output(&graph, "goes_on");
        add_output(&graph, "y");
        put_subgraph(&node, "body", graph);
        graph = NONE;
        put_message(&graph, GRAPH_NODE, node);
    }
    add_constant(&graph, NB_INT64, NB_SCALAR, &(int64_t){32}, "trips");
    builds(NONE, graph);
}

/* `big` is sin(0), sin(1) and so on, as a matrix of 4 rows. */
static message with_big_constant(int64_t count, const char *use) {
    message graph = one_node("Range zero count one > numbers");
    add_constant(&graph, NB_INT64, NB_SCALAR, &(int64_t){0}, "zero");
    add_constant(&graph, NB_INT64, NB_SCALAR, &(int64_t){1}, "one");
    add_constant(&graph, NB_INT64, NB_SCALAR, &count, "count");
    add_list(&graph, "shape", NB_DIMS(4, -1));
    ADD_NODE(&graph, "Cast numbers > reals to=1");
    ADD_NODE(&graph, "Sin reals > row");
    ADD_NODE(&graph, "Reshape row shape > big");
    ADD_NODE(&graph, "%s", use);
    return graph;
}

static void computed_constants(void **state) {
    (void)state;
    builds(NONE, with_big_constant(1 << 20, "MatMul x big > y"));
    refused(NONE, with_big_constant(1 << 30, "MatMul x big > y"), "bytes, and the limit is");
    refused(NONE, with_big_constant(1 << 30, "ReduceSum big > y"), "operations, and the limit is");
    refused(NONE, with_big_constant(1 << 30, "CumSum big one > y"), "bytes, and the limit is");
    builds(NONE, with_big_constant(1 << 30, "Neg big > y")); /* it is computed in each run */
    message graph = one_node("ConstantOfShape shape > y");
    add_list(&graph, "shape", NB_DIMS(1 << 30, 1 << 20));
    refused(NONE, graph, "too large");
}

/* Only the last of these has to exist. */
static void a_chain_of_large_constants(void **state) {
    (void)state;
    enum { LINKS = 1200 };
    static float values[1 << 18];
    message graph = {0};
    add_constant(&graph, NB_FLOAT32, NB_DIMS(COUNT_OF(values) / 4, 4), values, "c0");
    add_constant(&graph, NB_FLOAT32, NB_SCALAR, &(float){1}, "one");
    for (int i = 0; i < LINKS; i++)
        ADD_NODE(&graph, "Add c%d one > c%d", i, i + 1);
    ADD_NODE(&graph, "Mul x c%d > y", LINKS);
    builds(NONE, graph);
}

static void sparse_tensors(void **state) {
    (void)state;
    message graph = one_node("Add x sparse > y"), sparse = {0};
    put_message(&sparse, 1, make_tensor(NB_FLOAT32, NB_DIMS(1), &(float){1}, "sparse"));
    put_message(&sparse, 2, make_tensor(NB_INT64, NB_DIMS(1), &(int64_t){0}, ""));
    put_number(&sparse, 3, 500000000);
    put_number(&sparse, 3, 4);
    put_message(&graph, GRAPH_SPARSE_INITIALIZER, sparse);
    refused(NONE, graph, "once it is dense");
}

static nb_status add_layers_without_end(const void *unused) {
    (void)unused;
    nb_network *network = NULL;
    NB_TRY(nb_network_create(&network));
    NB_TRY(nb_network_name_next_layers(network, "copy"));
    nb_tensor *x = nb_network_add_input(network, "x", NB_FLOAT32, NB_SCALAR);
    while (x)
        x = nb_network_add_cast(network, x, NB_FLOAT32);
    return nb_network_status(network);
}

static void layers(void **state) {
    (void)state;
    caps roomy = {.address_space = (size_t)2 << 30, .seconds = 10};
    check_outcome(run_child(add_layers_without_end, NULL, roomy), NB_ERROR_UNSUPPORTED,
                  "at most 2097152 layers");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(rank),
                                       cmocka_unit_test(nodes_in_the_file),
                                       cmocka_unit_test(other_parts_of_the_file),
                                       cmocka_unit_test(calls),
                                       cmocka_unit_test(subgraphs),
                                       cmocka_unit_test(nested_short_loops),
                                       cmocka_unit_test(computed_constants),
                                       cmocka_unit_test(a_chain_of_large_constants),
                                       cmocka_unit_test(sparse_tensors),
                                       cmocka_unit_test(layers)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
