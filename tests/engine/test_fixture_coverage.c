/* test_engine_fixture_coverage FOLDER
 * Whatever this release can write into an engine file has to be in one of the fixtures. */
#include "base/file.h"
#include "engine.pb-c.h"
#include "engine/file/format.h"
#include "support/test.h"
#include <glob.h>
#include <unistd.h>

enum { MOST_NUMBERS = 256, MOST_FIELDS = 512 };

static struct {
    bool sections[MOST_NUMBERS], primitives[MOST_NUMBERS], opcodes[MOST_NUMBERS],
        expressions[MOST_NUMBERS], types[MOST_NUMBERS];
    const ProtobufCFieldDescriptor *fields[MOST_FIELDS];
} seen;

static const ProtobufCMessageDescriptor *const messages[NB_SECTION_END] = {
    [NB_SECTION_GRAPH] = &nbfile__engine__descriptor,
    [NB_SECTION_CACHE] = &nbfile__cache__descriptor,
    [NB_SECTION_ORIGINALS] = &nbfile__originals__descriptor,
    [NB_SECTION_SELF_TEST] = &nbfile__self_test__descriptor};

/* Where it is in the list, or else the end of that. */
static const ProtobufCFieldDescriptor **place_of(const ProtobufCFieldDescriptor *field) {
    const ProtobufCFieldDescriptor **place = seen.fields;
    while (*place && *place != field)
        place++;
    require(place + 1 < seen.fields + MOST_FIELDS);
    return place;
}

/* Whether a message that had only this field would be written as more than nothing. */
static bool has_field(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field) {
    ProtobufCMessageDescriptor only = *message->descriptor;
    only.fields = field;
    only.n_fields = 1;
    ProtobufCMessage *copy = memcpy(test_malloc(only.sizeof_message), message, only.sizeof_message);
    copy->descriptor = &only;
    bool has = protobuf_c_message_get_packed_size(copy) > 0;
    test_free(copy);
    return has;
}

static void note_fields(const ProtobufCMessage *message) {
    const ProtobufCMessageDescriptor *kind = message->descriptor;
    for (const ProtobufCFieldDescriptor *field = kind->fields;
         field < kind->fields + kind->n_fields; field++) {
        if (has_field(message, field))
            *place_of(field) = field;
        const ProtobufCMessage *const *parts;
        for (size_t i = nb_field_messages(message, field, &parts); i-- > 0;)
            note_fields(parts[i]);
    }
}

static void note_graph(const Nbfile__Engine *graph) {
    for (size_t i = 0; i < graph->n_nodes; i++) {
        seen.primitives[graph->nodes[i]->primitive] = true;
        if (graph->nodes[i]->primitive == NB_MAP)
            seen.opcodes[graph->nodes[i]->code] = true;
    }
    for (size_t i = 0; i < graph->n_expressions; i++)
        seen.expressions[graph->expressions[i]->kind] = true;
    for (size_t i = 0; i < graph->n_inputs; i++)
        seen.types[graph->inputs[i]->type] = true;
}

static void note_section(const nb_blob *file, const nb_section *section, nb_bump *heap) {
    nb_blob bytes = {.data = (char *)file->data + section->offset, .size = section->size};
    void *message, *original;
    seen.sections[section->kind] = true;
    if (!messages[section->kind])
        return;
    assert_ok(nb_section_unpack(&bytes, messages[section->kind], heap, &message));
    note_fields(message);
    if (section->kind == NB_SECTION_GRAPH)
        note_graph(message);
    if (section->kind != NB_SECTION_ORIGINALS)
        return;
    ProtobufCBinaryData graph = ((Nbfile__Originals *)message)->graph;
    assert_ok(nb_message_unpack(&nbfile__engine__descriptor, (nb_bytes){graph.data, graph.len},
                                "the graph", heap, &original));
    note_fields(original);
}

static void note_file(const char *path) {
    nb_blob *file;
    nb_bump heap = {0};
    assert_ok(nb_file_read(path, NB_KEEP_IN_MEMORY, &file));
    const nb_file_header *header = file->data;
    for (size_t i = 0; i < header->section_count; i++)
        note_section(file, (const nb_section *)(header + 1) + i, &heap);
    nb_bump_release(&heap);
    nb_blob_release(file);
}

static int missing(bool is_there, const char *kind, const char *name, int number) {
    if (!is_there)
        print_error("no fixture has the %s %s (%d)\n", kind, name, number);
    return !is_there;
}

static int missing_fields(const ProtobufCMessageDescriptor *kind) {
    int count = 0;
    for (const ProtobufCFieldDescriptor *field = kind->fields;
         field < kind->fields + kind->n_fields; field++) {
        count += missing(*place_of(field), "field", field->name, (int)field->id);
        count += field->type == PROTOBUF_C_TYPE_MESSAGE ? missing_fields(field->descriptor) : 0;
    }
    return count;
}

static void the_fixtures_have_every_part_of_the_format(void **state) {
    glob_t found;
    assert_int_equal(chdir(*state), 0);
    assert_int_equal(glob("*/*/model.engine", 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++)
        note_file(found.gl_pathv[i]);
    globfree(&found);

    int count = 0;
    for (int i = NB_SECTION_GRAPH; i < NB_SECTION_END; i++)
        count += missing(seen.sections[i], "section", "of kind", i) +
                 (messages[i] ? missing_fields(messages[i]) : 0);
    for (int i = 0; i < NB_COPY; i++) {
        const char *name = nb_node_name(&(nb_node){.primitive = (nb_primitive)i});
        count += missing(seen.primitives[i] || strstr(name, "unknown kind"), "primitive", name, i);
    }
    for (int i = 1; i < NB_OPCODE_END; i++)
        count += missing(seen.opcodes[i], "opcode", nb_opcode_name((nb_opcode)i), i);
    for (int i = 0; i < NB_EXPR_KIND_COUNT; i++)
        count += missing(seen.expressions[i], "expression", "of kind", i);
    for (int i = 0; i < MOST_NUMBERS; i++)
        count += missing(seen.types[i] || !nb_type_size((nb_type)i), "type",
                         nb_type_name((nb_type)i), i);
    assert_int_equal(count, 0);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(the_fixtures_have_every_part_of_the_format, argv[argc - 1])};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
