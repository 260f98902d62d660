/* Parsing a section, and refusing the fields of a later release that may not be skipped. */
#include "engine/file/format.h"
#include <inttypes.h>

size_t nb_field_messages(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field,
                         const ProtobufCMessage *const **parts) {
    const char *members = (const char *)message;
    *parts = (const void *)(members + field->offset);
    if (field->type != PROTOBUF_C_TYPE_MESSAGE)
        return 0;
    if (field->label != PROTOBUF_C_LABEL_REPEATED)
        return **parts != NULL;
    *parts = (const void *)**parts;
    return *(const size_t *)(members + field->quantifier_offset);
}

static nb_status check_fields(const ProtobufCMessage *message) {
    const ProtobufCMessageDescriptor *kind = message->descriptor;
    for (unsigned i = 0; i < message->n_unknown_fields; i++)
        if (message->unknown_fields[i].tag >= NB_FIRST_REQUIRED_FIELD)
            return NB_FAIL(NB_ERROR_UNSUPPORTED,
                           "the engine needs field %" PRIu32 " of its %s; upgrade netbuild",
                           message->unknown_fields[i].tag, kind->short_name);
    for (unsigned k = 0; k < kind->n_fields; k++) {
        const ProtobufCMessage *const *parts;
        for (size_t i = nb_field_messages(message, &kind->fields[k], &parts); i-- > 0;)
            NB_TRY(check_fields(parts[i]));
    }
    return NB_OK;
}

nb_status nb_section_unpack(const nb_blob *section, const ProtobufCMessageDescriptor *kind,
                            nb_bump *bump, void **message) {
    NB_TRY(nb_message_unpack(kind, (nb_bytes){section->data, section->size}, "a section", bump,
                             message));
    return check_fields(*message);
}
