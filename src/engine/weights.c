/* Putting weights on a device, in the type and order that the plan reads them in. */
#include "engine/weights.h"
#include "base/mapping.h"
#include "base/streaming.h"

typedef struct nb_resident {
    size_t size;
    void *address;
    nb_blob *blob; /* on a target that reads host memory, what the address points into */
} nb_resident;

typedef struct {
    nb_device *device;
    const nb_blob *blob;
    nb_status *status;
} wanted;

/* A GPU's copy is read back, since keeping one on the host would double what an engine takes. */
static bool holds(const void *item, const void *key) {
    enum { STRETCH = 1 << 20 };
    const nb_resident *resident = item;
    const wanted *own = key;
    const nb_blob *blob = own->blob;
    if (resident->blob || resident->size != blob->size)
        return nb_stream_equal(resident->blob, blob);
    char *copy = resident->address ? nb_allocate(1, STRETCH) : NULL;
    if (resident->address && !copy)
        *own->status = NB_ERROR_OUT_OF_MEMORY;
    bool equal = true; /* with no device, only the sum of the sizes depends on it */
    for (size_t done = 0, size; copy && equal && *own->status == NB_OK && done < blob->size;
         done += size) {
        size = (size_t)nb_smaller((int64_t)(blob->size - done), STRETCH);
        *own->status = own->device->backend->copy(own->device, copy,
                                                  (const char *)resident->address + done, size);
        equal = memcmp(copy, (const char *)blob->data + done, size) == 0;
    }
    nb_free(copy);
    nb_evict(blob->data, blob->size);
    return equal;
}

static nb_status admit(nb_weights *weights, nb_device *device, nb_blob *blob, void **address) {
    nb_status status = NB_OK;
    nb_resident *resident = nb_table_find(&weights->index, nb_stream_hash(blob), holds,
                                          &(wanted){device, blob, &status});
    NB_TRY(status);
    if (!resident) {
        resident = NB_NEW(nb_resident, 1);
        if (!resident || !NB_APPEND(&weights->residents, resident)) {
            nb_free(resident);
            return NB_ERROR_OUT_OF_MEMORY;
        }
        resident->size = blob->size;
        if (device->backend->uses_host_memory) {
            resident->blob = nb_blob_retain(blob);
            resident->address = blob->data;
        } else if (!device->offline) {
            NB_TRY(nb_device_allocate(device, blob->size, &resident->address));
            NB_TRY(device->backend->copy(device, resident->address, blob->data, blob->size));
            nb_evict(blob->data, blob->size);
        }
        if (!nb_table_insert(&weights->index, nb_blob_hash(blob), resident))
            return NB_ERROR_OUT_OF_MEMORY;
        weights->size += blob->size;
    }
    *address = resident->address;
    return NB_OK;
}

nb_status nb_weights_load(nb_weights *weights, nb_device *device, nb_plan *plan) {
    for (size_t i = 0; i < plan->buffers.count; i++) {
        nb_buffer *buffer = &plan->buffers.items[i];
        nb_value node = buffer->node;
        if (buffer->kind != NB_BUFFER_WEIGHTS)
            continue;
        nb_blob *blob = nb_blob_retain(nb_node_read(node));
        if (!blob)
            NB_TRY(nb_compute_constant(plan->graph, node->inputs[0], node->place.type,
                                       node->place.order, &blob));
        if (!node->contents && device->backend->uses_host_memory)
            blob = nb_spill_like(node->inputs[0], blob);
        nb_status status = admit(weights, device, blob, &buffer->address);
        nb_blob_release(blob);
        NB_TRY(status);
    }
    return NB_OK;
}

void nb_weights_release(nb_weights *weights, nb_device *device) {
    for (size_t i = 0; i < weights->residents.count; i++) {
        nb_resident *resident = weights->residents.items[i];
        if (!resident->blob)
            nb_device_release(device, resident->address);
        nb_blob_release(resident->blob);
        nb_free(resident);
    }
    nb_free(weights->residents.items);
    nb_table_release(&weights->index);
    *weights = (nb_weights){0};
}
