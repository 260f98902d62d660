/* Unpacking. protobuf-c follows any depth of nesting and gives no reason for a failure, so the
 * bytes are scanned first. */
#include "onnx_import/model.h"
#include "base/ceilings.h"
#include "base/file_kind.h"
#include "base/mapping.h"
#include <limits.h>
#include <string.h>

/* A subgraph lies three messages deeper than its node. An empty message takes two bytes of a file,
 * and a hundred times that once it is unpacked. */
enum { MAX_NESTING = 3 * NB_MAX_ONNX_DEPTH + 8, MAX_MESSAGES = 16 * NB_MAX_ONNX_NODES };
enum { LARGE_FIELD = 4096 };

/* ---- Scanning ---- */

typedef struct {
    const uint8_t *at, *end;
} reader;

static bool read_varint(reader *from, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && from->at < from->end; shift += 7) {
        uint8_t byte = *from->at++;
        *value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

static nb_status malformed(void) {
    return NB_DAMAGED("the file is not an ONNX model, or is damaged; a model in another format has "
                      "to be exported to ONNX, and an archive unpacked");
}

static nb_status cut_short(int depth) {
    return depth ? malformed()
                 : NB_DAMAGED("the file is truncated: a field runs past the end; download or copy "
                              "it again");
}

typedef struct {
    size_t messages, nodes;
} census;

static nb_status count_message(census *seen, const ProtobufCMessageDescriptor *message, int depth) {
    if (depth > MAX_NESTING)
        return nb_onnx_nested_too_deeply();
    if (message == &nbonnx__node__descriptor && ++seen->nodes > NB_MAX_ONNX_NODES)
        return nb_onnx_too_many_nodes();
    if (++seen->messages > MAX_MESSAGES)
        return NB_FAIL(
            NB_ERROR_UNSUPPORTED,
            "the model has more than the limit of %d attributes, tensors and other parts",
            MAX_MESSAGES);
    return NB_OK;
}

static nb_status scan(reader from, const ProtobufCMessageDescriptor *message, int depth,
                      census *seen) {
    NB_TRY(count_message(seen, message, depth));
    while (from.at < from.end) {
        uint64_t key = 0, length = 0;
        if (!read_varint(&from, &key))
            return cut_short(depth);
        if (key >> 3 == 0 || key > UINT32_MAX)
            return malformed();
        uint64_t wire_type = key & 7;
        if (wire_type == PROTOBUF_C_WIRE_TYPE_32BIT || wire_type == PROTOBUF_C_WIRE_TYPE_64BIT)
            length = wire_type == PROTOBUF_C_WIRE_TYPE_32BIT ? 4 : 8;
        else if (wire_type > PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
            return malformed();
        else if (!read_varint(&from, &length))
            return cut_short(depth);
        if (wire_type == PROTOBUF_C_WIRE_TYPE_VARINT)
            continue;
        if (length > (uint64_t)(from.end - from.at))
            return cut_short(depth);
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field(message, (unsigned)(key >> 3));
        if (field && field->type == PROTOBUF_C_TYPE_MESSAGE)
            NB_TRY(scan((reader){from.at, from.at + length}, field->descriptor, depth + 1, seen));
        from.at += length;
    }
    return NB_OK;
}

/* ---- Memory ---- */

static uint64_t hash_address(const void *data) {
    return nb_hash_mix(0, (uintptr_t)data);
}

static bool starts_at(const void *blob, const void *data) {
    return ((const nb_blob *)blob)->data == data;
}

nb_blob *nb_onnx_model_blob(const nb_onnx_model *model, const void *data) {
    return nb_table_find(&model->blob_index, hash_address(data), starts_at, data);
}

static void *allocate_large(nb_onnx_model *model, size_t size) {
    if (model->spills) /* or the file would be in memory beside the copies of its fields */
        nb_evict(model->packed.data, model->packed.size);
    nb_blob *blob = nb_blob_create(size);
    if (!blob || !NB_APPEND(&model->blobs, blob)) {
        nb_blob_release(blob);
        return NULL;
    }
    return nb_table_insert(&model->blob_index, hash_address(blob->data), blob) ? blob->data : NULL;
}

static void *allocate(void *user, size_t size) {
    nb_onnx_model *model = user;
    void *memory = size < LARGE_FIELD ? nb_bump_allocate(&model->heap, size ? size : 1)
                                      : allocate_large(model, size);
    model->ran_out_of_memory |= !memory;
    return memory;
}

static void keep_until_release(void *user, void *memory) {
    (void)user;
    (void)memory;
}

nb_status nb_onnx_model_unpack(nb_onnx_model *model, const void *data, size_t size) {
    if (size == 0)
        return NB_DAMAGED("the file is empty");
    const nb_signature *other = nb_recognise_file(data, size);
    if (other)
        return NB_DAMAGED("it is %s, not an ONNX model; %s", other->what, other->as_model);
    if (size > INT_MAX)
        return NB_DAMAGED("the file passes ONNX's limit of 2 GiB; save the model with its weights "
                          "as external data");
    nb_status status = scan((reader){data, (const uint8_t *)data + size},
                            &nbonnx__model__descriptor, 0, &(census){0});
    if (status != NB_OK) /* a file of another format may seem to be truncated */
        return status == NB_ERROR_INVALID_FILE && !nb_starts_as_model(data, size) ? malformed()
                                                                                  : status;
    model->packed = (nb_bytes){data, size};
    model->spills = nb_is_mapped(data);
    ProtobufCAllocator allocator = {allocate, keep_until_release, model};
    model->proto = nbonnx__model__unpack(&allocator, size, data);
    if (model->ran_out_of_memory)
        return NB_NO_MEMORY;
    if (!model->proto)
        return malformed();
    if (!model->proto->graph)
        return NB_DAMAGED("the file holds no graph: it is not an ONNX model, or is truncated");
    return nb_onnx_index_functions(model);
}

void nb_onnx_model_release(nb_onnx_model *model) {
    for (size_t i = 0; i < model->blobs.count; i++)
        nb_blob_release(model->blobs.items[i]);
    for (size_t i = 0; i < model->files.count; i++)
        nb_blob_release(model->files.items[i].blob);
    nb_free((void *)model->blobs.items);
    nb_free(model->files.items);
    nb_table_release(&model->blob_index);
    nb_table_release(&model->functions);
    nb_bump_release(&model->heap);
    *model = (nb_onnx_model){0};
}
