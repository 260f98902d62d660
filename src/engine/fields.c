/* Parsing a section, and refusing the fields of a later release that may not be skipped. */
#include "engine/format.h"
#include <inttypes.h>

static nb_status check_fields(const ProtobufCMessage *message) {
    const ProtobufCMessageDescriptor *kind = message->descriptor;
    for (unsigned i = 0; i < message->n_unknown_fields; i++)
        if (message->unknown_fields[i].tag >= NB_FIRST_REQUIRED_FIELD)
            return NB_FAIL(NB_ERROR_UNSUPPORTED,
                           "the engine needs field %" PRIu32 " of its %s; upgrade netbuild",
                           message->unknown_fields[i].tag, kind->short_name);
    const char *members = (const char *)message;
    for (const ProtobufCFieldDescriptor *field = kind->fields;
         field < kind->fields + kind->n_fields; field++) {
        if (field->type != PROTOBUF_C_TYPE_MESSAGE)
            continue;
        const ProtobufCMessage *const *parts = (const void *)(members + field->offset);
        size_t count = *parts != NULL;
        if (field->label == PROTOBUF_C_LABEL_REPEATED) {
            memcpy(&count, members + field->quantifier_offset, sizeof count);
            parts = (const void *)*parts;
        }
        for (size_t i = 0; i < count; i++)
            NB_TRY(check_fields(parts[i]));
    }
    return NB_OK;
}

nb_status nb_section_unpack(const nb_blob *section, const ProtobufCMessageDescriptor *kind,
                            nb_heap *heap, void **message) {
    NB_TRY(nb_message_unpack(kind, (nb_bytes){section->data, section->size}, "a section", heap,
                             message));
    return check_fields(*message);
}
