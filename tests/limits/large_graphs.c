#include "large_graphs.h"
#include <stdio.h>

#define INTEGERS(graph, name, ...)                                                                 \
    add_constant(graph, NB_INT64, NB_DIMS(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)),     \
                 (int64_t[]){__VA_ARGS__}, name)

#define LINK(name) static void name(message *model, message *g, int i, int count)
#define UNUSED (void)model, (void)count

/* Values that differ for each `i`, so that equal constants do not merge. */
static void add_weights(message *g, nb_dims shape, const char *prefix, int i) {
    float values[64];
    for (int k = 0; k < nb_dims_volume(shape); k++)
        values[k] = 0.1F + (float)(k % 5) / 16 + (float)i / 0x1p20F;
    add_constant(g, NB_FLOAT32, shape, values, "%s%d", prefix, i);
}

LINK(elementwise) {
    UNUSED;
    add_weights(g, NB_DIMS(6), "c", i);
    ADD_NODE(g, "Add t%d c%d > a%d", i, i, i);
    ADD_NODE(g, "Tanh a%d > t%d", i, i + 1);
}

LINK(cheap_unary) {
    UNUSED;
    ADD_NODE(g, "%s t%d > t%d", i % 2 ? "Abs" : "Neg", i, i + 1);
}

/* No two of these cancel, so the coordinates would grow without end. */
LINK(moves) {
    UNUSED;
    if (i == 0)
        INTEGERS(g, "shape", 0, 4, 6);
    ADD_NODE(g, "Transpose t%d > a%d perm=0,2,1", i, i);
    ADD_NODE(g, "Reshape a%d shape > t%d", i, i + 1);
}

LINK(pads_and_slices) {
    UNUSED;
    if (i == 0) {
        INTEGERS(g, "pads", 0, 0, 0, 1, 0, 0);
        INTEGERS(g, "zero", 0);
        INTEGERS(g, "one", 1);
        INTEGERS(g, "end", INT64_MAX);
    }
    ADD_NODE(g, "Pad t%d pads > a%d mode:%s", i, i, i % 2 ? "edge" : "constant");
    ADD_NODE(g, "Slice a%d one end zero > t%d", i, i + 1);
}

/* An extent that is an expression as deep as the graph, with shared parts. */
LINK(shape_arithmetic) {
    (void)model;
    if (i == 0) {
        INTEGERS(g, "seven", 7);
        INTEGERS(g, "zero", 0);
        ADD_NODE(g, "Shape t0 > n0 end=1");
    }
    ADD_NODE(g, "Mul n%d n%d > a%d", i, i, i);
    ADD_NODE(g, "Add a%d n0 > b%d", i, i);
    ADD_NODE(g, "Mod b%d seven > c%d", i, i);
    ADD_NODE(g, "Max c%d n0 > n%d", i, i + 1);
    if (i == count - 1)
        ADD_NODE(g, "Slice t0 zero n%d zero > t%d", count, count);
}

/* The same with sums and products only, which a proof multiplies out. */
LINK(polynomial) {
    (void)model;
    if (i == 0) {
        INTEGERS(g, "one", 1);
        INTEGERS(g, "zero", 0);
        ADD_NODE(g, "Shape t0 > batch end=1");
        ADD_NODE(g, "Div one batch > n0");
    }
    ADD_NODE(g, "Sub one n%d > a%d", i, i);
    ADD_NODE(g, "Mul a%d n%d > b%d", i, i, i);
    ADD_NODE(g, "Add b%d n0 > n%d", i, i + 1);
    if (i == count - 1)
        ADD_NODE(g, "Slice t0 zero n%d zero > t%d", count, count);
}

LINK(constant_chain) {
    (void)model;
    if (i == 0)
        add_weights(g, NB_DIMS(6), "k", 0);
    add_weights(g, NB_DIMS(6), "c", i);
    ADD_NODE(g, "Add k%d c%d > a%d", i, i, i);
    ADD_NODE(g, "Tanh a%d > k%d", i, i + 1);
    if (i == count - 1)
        ADD_NODE(g, "Add t0 k%d > t%d", count, count);
}

static void join_all(message *g, const char *node, int count) {
    message all = make_node("%s", node);
    for (int i = 0; i < count; i++)
        put_text(&all, NODE_INPUT, "a%d", i);
    put_message(g, GRAPH_NODE, all);
}

LINK(wide_concat) {
    (void)model;
    add_weights(g, NB_DIMS(6), "c", i);
    ADD_NODE(g, "Mul t0 c%d > a%d", i, i);
    if (i == count - 1) {
        join_all(g, "Concat > all axis=1", count);
        ADD_NODE(g, "Tanh all > t%d", count);
    }
}

LINK(wide_sum) {
    (void)model;
    add_weights(g, NB_DIMS(6, 6), "w", i);
    ADD_NODE(g, "MatMul t0 w%d > a%d", i, i);
    if (i == count - 1) {
        join_all(g, "Sum > all", count);
        ADD_NODE(g, "Tanh all > t%d", count);
    }
}

/* Each input has an extent of its own, under a name. */
LINK(ports) {
    (void)model;
    char shape[32];
    snprintf(shape, sizeof shape, "n%d,4,6", i);
    add_input(g, NB_FLOAT32, shape, "x%d", i);
    ADD_NODE(g, "Relu x%d > y%d", i, i);
    add_output(g, "y%d", i);
    if (i == count - 1)
        ADD_NODE(g, "Relu t0 > t%d", count);
}

/* Half of the tensors are alive at once, as in a U-Net. */
LINK(skips) {
    (void)model;
    ADD_NODE(g, "Softmax %s%d > d%d axis=%d", i ? "d" : "t", i ? i - 1 : 0, i, 1 + i % 2);
    ADD_NODE(g, "Add %s%d d%d > u%d", i ? "u" : "d", i ? i - 1 : count - 1, count - 1 - i, i);
    if (i == count - 1)
        ADD_NODE(g, "Tanh u%d > t%d", i, count);
}

LINK(transformer) {
    UNUSED;
    for (const char *part = "qkv"; *part; part++) {
        add_weights(g, NB_DIMS(6, 6), (char[]){'w', *part, 0}, i + *part * count);
        ADD_NODE(g, "MatMul t%d w%c%d > %c%d", i, *part, i + *part * count, *part, i);
    }
    add_weights(g, NB_DIMS(6), "g", i);
    ADD_NODE(g, "Transpose k%d > kt%d perm=0,2,1", i, i);
    ADD_NODE(g, "MatMul q%d kt%d > s%d", i, i, i);
    ADD_NODE(g, "Softmax s%d > p%d", i, i);
    ADD_NODE(g, "MatMul p%d v%d > o%d", i, i, i);
    ADD_NODE(g, "Add o%d t%d > r%d", i, i, i);
    ADD_NODE(g, "LayerNormalization r%d g%d > t%d", i, i, i + 1);
}

LINK(convolutions) {
    UNUSED;
    add_weights(g, NB_DIMS(4, 4, 3), "w", i);
    add_weights(g, NB_DIMS(4), "n", i);
    ADD_NODE(g, "Conv t%d w%d > a%d pads=1,1", i, i, i);
    ADD_NODE(g, "BatchNormalization a%d n%d n%d n%d n%d > b%d", i, i, i, i, i, i);
    ADD_NODE(g, "Add b%d t%d > c%d", i, i, i);
    ADD_NODE(g, "Sigmoid c%d > t%d", i, i + 1);
}

LINK(routines) {
    UNUSED;
    if (i == 0) {
        INTEGERS(g, "six", 6);
        add_constant(g, NB_INT64, NB_SCALAR, &(int64_t){1}, "axis");
    }
    ADD_NODE(g, "CumSum t%d axis > a%d", i, i);
    ADD_NODE(g, "TopK a%d six > b%d i%d", i, i, i);
    ADD_NODE(g, "Tanh b%d > t%d", i, i + 1);
}

/* Each could take over the memory of the one before it. */
LINK(updates) {
    UNUSED;
    if (i == 0) {
        add_constant(g, NB_INT64, NB_DIMS(1, 2), (int64_t[]){0, 1}, "at");
        add_weights(g, NB_DIMS(1, 6), "row", 0);
    }
    ADD_NODE(g, "ScatterND t%d at row0 > t%d reduction:add", i, i + 1);
}

/* Each could be written where the concatenation of all needs it. */
LINK(parts) {
    (void)model;
    add_weights(g, NB_DIMS(6, 6), "w", i);
    ADD_NODE(g, "MatMul %s%d w%d > a%d", i ? "a" : "t", i ? i - 1 : 0, i, i);
    if (i == count - 1) {
        char node[64];
        snprintf(node, sizeof node, "Concat > t%d axis=2", count);
        join_all(g, node, count);
    }
}

/* Each concatenation is a part of the next. A reduction to one value would get a second stage only
 * in a long graph, which could then not be compared with a short one. */
LINK(nested_parts) {
    UNUSED;
    if (i == 0)
        add_constant(g, NB_INT64, NB_DIMS(1), &(int64_t){2}, "last");
    add_weights(g, NB_DIMS(6, 6), "w", i);
    ADD_NODE(g, "ReduceMax t%d last > m%d", i, i);
    ADD_NODE(g, "Mul t0 m%d > b%d", i, i);
    ADD_NODE(g, "MatMul b%d w%d > a%d", i, i, i);
    ADD_NODE(g, "Concat t%d a%d > t%d axis=2", i, i, i + 1);
}

LINK(loops) {
    UNUSED;
    if (i == 0)
        add_constant(g, NB_INT64, NB_SCALAR, &(int64_t){33}, "trips");
    message body = {0}, loop = make_node("Loop trips _ t%d > t%d", i, i + 1);
    add_input(&body, NB_INT64, "", "iteration");
    add_input(&body, NB_BOOL, "", "goes_on");
    add_input(&body, NB_FLOAT32, "batch,4,6", "x");
    ADD_NODE(&body, "Add x t0 > a");
    ADD_NODE(&body, "Tanh a > y");
    add_output(&body, "goes_on");
    add_output(&body, "y");
    put_subgraph(&loop, "body", body);
    put_message(g, GRAPH_NODE, loop);
}

LINK(functions) {
    (void)count;
    char name[32];
    message body = {0};
    snprintf(name, sizeof name, "F%d", i);
    ADD_NODE(&body, "Tanh x > y");
    add_function(model, name, body);
    ADD_NODE(g, "local.F%d t%d > t%d", i, i, i + 1);
}

LINK(backwards) {
    (void)model;
    ADD_NODE(g, "Tanh t%d > t%d", count - 1 - i, count - i);
}

#define GRAPH(name, nodes)                                                                         \
    { #name, name, nodes }
const large_graph large_graphs[] = {GRAPH(elementwise, 2),
                                    GRAPH(cheap_unary, 1),
                                    GRAPH(moves, 2),
                                    GRAPH(pads_and_slices, 2),
                                    GRAPH(shape_arithmetic, 4),
                                    GRAPH(polynomial, 3),
                                    GRAPH(constant_chain, 2),
                                    GRAPH(wide_concat, 1),
                                    GRAPH(wide_sum, 1),
                                    GRAPH(ports, 1),
                                    GRAPH(skips, 2),
                                    GRAPH(transformer, 9),
                                    GRAPH(convolutions, 4),
                                    GRAPH(routines, 3),
                                    GRAPH(updates, 1),
                                    GRAPH(parts, 1),
                                    GRAPH(nested_parts, 4),
                                    GRAPH(loops, 3),
                                    GRAPH(functions, 2),
                                    GRAPH(backwards, 1)};
const size_t large_graph_count = NB_COUNT(large_graphs);

message make_large_model(const large_graph *kind, int nodes) {
    message model = {0}, graph = {0};
    int count = nodes / kind->nodes_per_link;
    add_input(&graph, NB_FLOAT32, "batch,4,6", "t0");
    for (int i = 0; i < count; i++)
        kind->add_link(&model, &graph, i, count);
    add_output(&graph, "t%d", count);
    put_graph(&model, graph);
    return model;
}
