#include "base/message.h"

/* protobuf-c gives no reason for a failure, so its allocator notes whether it was the cause. */
typedef struct {
    nb_bump *bump;
    bool exhausted;
} unpacking;

static void *unpacking_allocate(void *state, size_t size) {
    unpacking *u = state;
    void *memory = nb_bump_allocate(u->bump, size);
    u->exhausted |= !memory;
    return memory;
}

static void unpacking_free(void *state, void *memory) {
    (void)state, (void)memory;
}

nb_status nb_message_unpack(const ProtobufCMessageDescriptor *kind, nb_bytes bytes,
                            const char *what, nb_bump *bump, void **message) {
    unpacking u = {bump, false};
    ProtobufCAllocator allocator = {unpacking_allocate, unpacking_free, &u};
    *message = protobuf_c_message_unpack(kind, &allocator, bytes.size, bytes.data);
    if (*message)
        return NB_OK;
    return u.exhausted ? NB_NO_MEMORY : NB_FAIL(NB_ERROR_INVALID_FILE, "%s cannot be parsed", what);
}
