#include "onnx_writer.h"
#include "support/test.h"
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { OPSET = 18, LENGTH_PREFIXED = 2, LONGEST_TEXT = 1024 };

#define FORMATTED(text, format)                                                                    \
    char text[LONGEST_TEXT];                                                                       \
    va_list arguments;                                                                             \
    va_start(arguments, format);                                                                   \
    require(vsnprintf(text, sizeof text, format, arguments) < LONGEST_TEXT);                       \
    va_end(arguments)

static void put_varint(message *to, uint64_t value) {
    for (; value >= 0x80; value >>= 7)
        require(NB_APPEND(to, (char)(value | 0x80)));
    require(NB_APPEND(to, (char)value));
}

void put_number(message *to, int field, int64_t value) {
    put_varint(to, (uint64_t)field << 3);
    put_varint(to, (uint64_t)value);
}

void put_bytes(message *to, int field, const void *data, size_t size) {
    put_varint(to, (uint64_t)field << 3 | LENGTH_PREFIXED);
    put_varint(to, size);
    require(NB_RESERVE(to, to->count + size));
    if (size)
        memcpy(to->items + to->count, data, size);
    to->count += size;
}

void put_text(message *to, int field, const char *format, ...) {
    FORMATTED(text, format);
    put_bytes(to, field, text, strlen(text));
}

void put_message(message *to, int field, message child) {
    put_bytes(to, field, child.items, child.count);
    nb_free(child.items);
}

/* ---- Nodes ---- */

static void put_attribute(message *node, const char *word) {
    enum { INTEGER = 2, TEXT = 3, INTEGERS = 7 };
    size_t length = strcspn(word, "=:");
    const char *value = word + length + 1;
    int kind = word[length] == ':' ? TEXT : strchr(value, ',') ? INTEGERS : INTEGER;
    message attribute = {0};
    put_bytes(&attribute, 1, word, length);
    put_number(&attribute, 20, kind);
    if (kind == TEXT)
        put_text(&attribute, 4, "%s", value);
    for (char *end; kind != TEXT && *value; value = end + (*end == ','))
        put_number(&attribute, kind == INTEGER ? 3 : 8, strtoll(value, &end, 10));
    put_message(node, 5, attribute);
}

message make_node(const char *format, ...) {
    FORMATTED(text, format);
    message node = {0};
    char *rest = text, *kind = strsep(&rest, " "), *dot = strchr(kind, '.');
    put_text(&node, NODE_OPERATOR, "%s", dot ? dot + 1 : kind);
    if (dot)
        put_bytes(&node, NODE_DOMAIN, kind, (size_t)(dot - kind));
    for (int field = NODE_INPUT; rest;) {
        const char *word = strsep(&rest, " ");
        if (strcmp(word, ">") == 0)
            field = NODE_OUTPUT;
        else if (strpbrk(word, "=:"))
            put_attribute(&node, word);
        else
            put_text(&node, field, "%s", strcmp(word, "_") == 0 ? "" : word);
    }
    return node;
}

void put_subgraph(message *node, const char *attribute, message graph) {
    enum { GRAPH = 5 };
    message made = {0};
    put_text(&made, 1, "%s", attribute);
    put_number(&made, 20, GRAPH);
    put_message(&made, 6, graph);
    put_message(node, 5, made);
}

/* ---- Ports and tensors ---- */

void add_input(message *graph, nb_type type, const char *shape, const char *name, ...) {
    FORMATTED(text, name);
    message port = {0}, kind = {0}, tensor = {0}, extents = {0};
    for (size_t length; *shape; shape += length + (shape[length] == ',')) {
        message extent = {0};
        length = strcspn(shape, ",");
        if (isdigit((unsigned char)*shape))
            put_number(&extent, 1, strtoll(shape, NULL, 10));
        else
            put_bytes(&extent, 2, shape, length);
        put_message(&extents, 1, extent);
    }
    put_number(&tensor, 1, type);
    put_message(&tensor, 2, extents);
    put_message(&kind, 1, tensor);
    put_text(&port, 1, "%s", text);
    put_message(&port, 2, kind);
    put_message(graph, GRAPH_INPUT, port);
}

void add_output(message *graph, const char *name, ...) {
    FORMATTED(text, name);
    message port = {0};
    put_text(&port, 1, "%s", text);
    put_message(graph, 12, port);
}

message make_tensor(nb_type type, nb_dims shape, const void *values, const char *name) {
    message tensor = {0};
    for (int axis = 0; axis < shape.rank; axis++)
        put_number(&tensor, 1, shape.d[axis]);
    put_number(&tensor, 2, type);
    put_text(&tensor, 8, "%s", name);
    if (values)
        put_bytes(&tensor, 9, values, nb_type_bytes(type, (size_t)nb_dims_volume(shape)));
    return tensor;
}

void put_external(message *tensor, const char *location, uint64_t offset) {
    message place = {0}, start = {0};
    put_text(&place, 1, "location");
    put_text(&place, 2, "%s", location);
    put_text(&start, 1, "offset");
    put_text(&start, 2, "%" PRIu64, offset);
    put_message(tensor, 13, place);
    put_message(tensor, 13, start);
    put_number(tensor, 14, 1);
}

void add_constant(message *graph, nb_type type, nb_dims shape, const void *values, const char *name,
                  ...) {
    FORMATTED(text, name);
    put_message(graph, GRAPH_INITIALIZER, make_tensor(type, shape, values, text));
}

/* ---- Models ---- */

static void put_opset(message *to, int field, const char *domain, int version) {
    message opset = {0};
    put_text(&opset, 1, "%s", domain);
    put_number(&opset, 2, version);
    put_message(to, field, opset);
}

void add_function(message *model, const char *name, message graph) {
    message function = {0};
    put_text(&function, 1, "%s", name);
    put_text(&function, 4, "x");
    put_text(&function, 5, "y");
    put_text(&function, 10, "local");
    for (size_t at = 0; at < graph.count;) {
        size_t length = 0;
        require(graph.items[at++] == (GRAPH_NODE << 3 | LENGTH_PREFIXED));
        for (int shift = 0; shift == 0 || graph.items[at - 1] & 0x80; shift += 7)
            length |= (size_t)(graph.items[at++] & 0x7F) << shift;
        put_bytes(&function, 7, graph.items + at, length);
        at += length;
    }
    nb_free(graph.items);
    put_message(model, 25, function);
}

void put_metadata(message *model, const char *key, const char *value) {
    message entry = {0};
    put_bytes(&entry, 1, key, strlen(key));
    put_bytes(&entry, 2, value, strlen(value));
    put_message(model, MODEL_METADATA, entry);
}

void put_graph(message *model, message graph) {
    put_number(model, 1, 8);
    put_opset(model, 8, "", OPSET);
    put_opset(model, 8, "local", 1);
    put_message(model, 7, graph);
}
