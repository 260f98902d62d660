#include "mutate.h"
#include "fuzz.h"
#include "support/random.h"
#include <stdlib.h>
#include <string.h>

enum { MOST_DEPTH = 12, SLACK = 64 };

typedef struct {
    const uint8_t *start, *payload, *end;
    uint64_t key, value;
} field;

typedef struct {
    uint8_t *data;
    size_t size, room;
} output;

typedef struct {
    uint64_t random;
    word_source words;
    nb_bytes whole;
    const ProtobufCMessageDescriptor *kind;
} mutator;

static size_t below(mutator *m, size_t limit) {
    return (size_t)(random_bits(&m->random) % limit);
}

static bool read_varint(const uint8_t **at, const uint8_t *end, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && *at < end; shift += 7) {
        *value |= (uint64_t)(**at & 0x7F) << shift;
        if (*(*at)++ < 0x80)
            return true;
    }
    return false;
}

static bool read_field(const uint8_t *at, const uint8_t *end, field *f) {
    *f = (field){.start = at};
    if (!read_varint(&at, end, &f->key))
        return false;
    uint64_t wire = f->key & 7, length = wire == PROTOBUF_C_WIRE_TYPE_32BIT ? 4 : 8;
    if (wire <= PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED && wire != PROTOBUF_C_WIRE_TYPE_64BIT) {
        if (!read_varint(&at, end, &f->value))
            return false;
        length = wire == PROTOBUF_C_WIRE_TYPE_VARINT ? 0 : f->value;
    }
    if (length > (uint64_t)(end - at))
        return false;
    f->payload = at;
    f->end = at + length;
    return true;
}

static nb_bytes payload_of(const field *f) {
    return (nb_bytes){f->payload, (size_t)(f->end - f->payload)};
}

static const ProtobufCFieldDescriptor *declared(const ProtobufCMessageDescriptor *kind,
                                                const field *f) {
    return protobuf_c_message_descriptor_get_field(kind, (unsigned)(f->key >> 3));
}

/* Most of what matters is a number inside a large part; another name mostly breaks a link. */
static size_t weight_of(const ProtobufCFieldDescriptor *is, const field *f) {
    if (!is || is->type == PROTOBUF_C_TYPE_STRING)
        return is ? 2 : 0;
    return 8 +
           (is->type == PROTOBUF_C_TYPE_MESSAGE ? (size_t)nb_smaller(f->end - f->payload, 128) : 0);
}

/* Picks a field that `kind` declares, and returns its declaration; NULL if there is none. */
static const ProtobufCFieldDescriptor *
pick_field(mutator *m, const ProtobufCMessageDescriptor *kind, nb_bytes message, field *picked) {
    const uint8_t *at = message.data, *end = at + message.size;
    size_t total = 0;
    for (field f; read_field(at, end, &f); at = f.end) {
        size_t weight = weight_of(declared(kind, &f), &f);
        if (weight && below(m, total += weight) < weight)
            *picked = f;
    }
    return total ? declared(kind, picked) : NULL;
}

static void put(output *out, const void *data, size_t size) {
    if (size && size <= out->room - out->size) {
        memcpy(out->data + out->size, data, size);
        out->size += size;
    }
}

static void put_varint(output *out, uint64_t value) {
    for (; value >= 0x80; value >>= 7)
        put(out, &(uint8_t){(uint8_t)(value | 0x80)}, 1);
    put(out, &(uint8_t){(uint8_t)value}, 1);
}

/* The bytes of a field of this type from anywhere in the file, such as a tensor's name. */
static bool borrow(mutator *m, const ProtobufCFieldDescriptor *like, output *out) {
    for (int attempt = 0; attempt < 16; attempt++) {
        const ProtobufCMessageDescriptor *kind = m->kind;
        field f = {0};
        for (nb_bytes in = m->whole;; in = payload_of(&f)) {
            const ProtobufCFieldDescriptor *found = pick_field(m, kind, in, &f);
            if (found && found->type == like->type && found->descriptor == like->descriptor) {
                put(out, f.payload, payload_of(&f).size);
                return true;
            }
            if (!found || found->type != PROTOBUF_C_TYPE_MESSAGE)
                break;
            kind = found->descriptor;
        }
    }
    return false;
}

static void change_packed(mutator *m, nb_bytes old, output *out) {
    const uint8_t *at = old.data, *end = at + old.size;
    size_t chosen = below(m, old.size + 1), action = below(m, 6);
    bool done = false;
    for (uint64_t value; read_varint(&at, end, &value);) {
        bool changes = !done && (size_t)(end - at) <= chosen;
        if (!changes || action == 0)
            put_varint(out, value);
        if (changes && action != 1)
            put_varint(out, other_number(&m->random, value));
        done |= changes;
    }
    if (!done)
        put_varint(out, other_number(&m->random, 0));
}

/* Raw bytes are often a tensor of int64, such as a shape. */
static void change_bytes(mutator *m, nb_bytes old, output *out) {
    put(out, old.data, old.size);
    if (out->size >= 8 && below(m, 4)) {
        uint64_t value;
        uint8_t *at = out->data + 8 * below(m, out->size / 8);
        memcpy(&value, at, 8);
        memcpy(at, &(uint64_t){other_number(&m->random, value)}, 8);
    } else {
        out->size = LLVMFuzzerMutate(out->data, out->size, out->room);
    }
}

static void change_message(mutator *m, const ProtobufCMessageDescriptor *kind, nb_bytes message,
                           int depth, output *out);

static void change_payload(mutator *m, const ProtobufCFieldDescriptor *is, nb_bytes old, int depth,
                           output *out) {
    const char *word = m->words ? m->words(is->name, random_bits(&m->random)) : NULL;
    if (is->type == PROTOBUF_C_TYPE_MESSAGE) {
        if ((old.size && below(m, 16)) || !borrow(m, is, out))
            change_message(m, is->descriptor, old, depth + 1, out);
    } else if (word) {
        put(out, word, strlen(word));
    } else if (is->type != PROTOBUF_C_TYPE_STRING && is->type != PROTOBUF_C_TYPE_BYTES) {
        change_packed(m, old, out);
    } else if (is->type == PROTOBUF_C_TYPE_BYTES || !below(m, 4) || !borrow(m, is, out)) {
        change_bytes(m, old, out);
    }
}

static void put_changed(mutator *m, const ProtobufCFieldDescriptor *is, const field *f, int depth,
                        output *out) {
    static const float reals[] = {0, -1, 0.5F, 3, 1e-30F, 1e9F, 1e30F, 1.0F / 0.0F, 0.0F / 0.0F};
    put_varint(out, f->key);
    if ((f->key & 7) == PROTOBUF_C_WIRE_TYPE_VARINT) {
        put_varint(out, other_number(&m->random, f->value));
    } else if ((f->key & 7) == PROTOBUF_C_WIRE_TYPE_32BIT) {
        put(out, &reals[below(m, NB_COUNT(reals))], sizeof *reals);
    } else if ((f->key & 7) == PROTOBUF_C_WIRE_TYPE_64BIT) {
        put(out, &(uint64_t){other_number(&m->random, 0)}, 8);
    } else {
        size_t room = 2 * payload_of(f).size + m->whole.size + SLACK;
        output inner = {malloc(room), 0, room};
        HOLDS(inner.data);
        change_payload(m, is, payload_of(f), depth, &inner);
        put_varint(out, inner.size);
        put(out, inner.data, inner.size);
        free(inner.data);
    }
}

static void add_field(mutator *m, const ProtobufCMessageDescriptor *kind, int depth, output *out) {
    const ProtobufCFieldDescriptor *is = &kind->fields[below(m, kind->n_fields)];
    uint64_t wire = is->type == PROTOBUF_C_TYPE_FLOAT    ? PROTOBUF_C_WIRE_TYPE_32BIT
                    : is->type == PROTOBUF_C_TYPE_DOUBLE ? PROTOBUF_C_WIRE_TYPE_64BIT
                    : is->type >= PROTOBUF_C_TYPE_STRING ? PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED
                                                         : PROTOBUF_C_WIRE_TYPE_VARINT;
    const uint8_t *none = m->whole.data;
    put_changed(m, is, &(field){none, none, none, (uint64_t)is->id << 3 | wire, 0}, depth, out);
}

static void change_message(mutator *m, const ProtobufCMessageDescriptor *kind, nb_bytes message,
                           int depth, output *out) {
    const uint8_t *start = message.data;
    field f = {0};
    const ProtobufCFieldDescriptor *is = pick_field(m, kind, message, &f);
    size_t action = below(m, depth ? 32 : 128);
    if (!is || action < 2 || depth > MOST_DEPTH) {
        put(out, start, message.size);
        if (depth <= MOST_DEPTH)
            add_field(m, kind, depth, out);
        return;
    }
    put(out, start, (size_t)((action == 2 ? f.end : f.start) - start)); /* 2 repeats it */
    if (action != 3)                                                    /* 3 drops it */
        put_changed(m, is, &f, depth, out);
    put(out, f.end, (size_t)(start + message.size - f.end));
}

size_t mutate_message(const ProtobufCMessageDescriptor *kind, uint8_t *data, size_t size,
                      size_t room, unsigned seed, word_source words) {
    mutator m = {seed, words, {data, size}, kind};
    if (below(&m, 16) == 0)
        return LLVMFuzzerMutate(data, size, room);
    output out = {malloc(room), 0, room};
    HOLDS(out.data);
    change_message(&m, kind, m.whole, 0, &out);
    memcpy(data, out.data, out.size);
    free(out.data);
    return out.size;
}
