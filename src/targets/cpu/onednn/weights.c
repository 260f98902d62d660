/* A device's packed weights: each once, however many steps, shapes and contexts read it. */
#include "targets/cpu/onednn/onednn.h"

typedef struct packed_weights {
    const void *address;
    void *packed;
    struct packed_weights *next;
} packed_weights;

struct nb_packing {
    nb_onednn *onednn;
    nb_packing *next;
    int references;
    nb_type type;
    nb_onednn_tensor source;
    nb_onednn_method *reader;
    packed_weights *all;
    nb_table index;
};

nb_status nb_onednn_open(nb_cpu_device *device) {
    if (device->onednn)
        return NB_OK;
    nb_onednn *onednn = NB_NEW(nb_onednn, 1);
    if (!onednn)
        return NB_ERROR_OUT_OF_MEMORY;
    pthread_rwlock_init(&onednn->lock, NULL);
    nb_status status = nb_onednn_engine_init(&onednn->engine, device->base.info.processors);
    if (status == NB_OK)
        device->onednn = onednn;
    else
        nb_onednn_close(onednn);
    return status;
}

void nb_onednn_close(nb_onednn *onednn) {
    if (!onednn)
        return;
    nb_onednn_engine_release(&onednn->engine);
    pthread_rwlock_destroy(&onednn->lock);
    nb_free(onednn);
}

nb_status nb_packing_acquire(nb_onednn *onednn, nb_type type, const nb_onednn_tensor *source,
                             const nb_onednn_method *reader, nb_packing **packing) {
    nb_packing *found = onednn->packings;
    while (found && (found->type != type || memcmp(&found->source, source, sizeof *source) != 0 ||
                     !nb_onednn_same_weights(found->reader, reader)))
        found = found->next;
    if (!found) {
        found = NB_NEW(nb_packing, 1);
        if (!found)
            return NB_ERROR_OUT_OF_MEMORY;
        *found = (nb_packing){onednn, onednn->packings, .type = type, .source = *source};
        nb_status status = nb_onednn_method_copy(reader, &found->reader);
        if (status != NB_OK) {
            nb_free(found);
            return status;
        }
        onednn->packings = found;
    }
    found->references++;
    *packing = found;
    return NB_OK;
}

void nb_packing_release(nb_packing *packing) {
    if (!packing || --packing->references > 0)
        return;
    nb_packing **link = &packing->onednn->packings;
    while (*link != packing)
        link = &(*link)->next;
    *link = packing->next;
    while (packing->all) {
        packed_weights *weights = packing->all;
        packing->all = weights->next;
        nb_free(weights->packed);
        nb_free(weights);
    }
    nb_table_release(&packing->index);
    nb_onednn_method_destroy(packing->reader);
    nb_free(packing);
}

static bool has_address(const void *weights, const void *address) {
    return ((const packed_weights *)weights)->address == address;
}

static bool find(const nb_packing *packing, const void *address, void **packed) {
    const packed_weights *weights =
        nb_table_find(&packing->index, nb_hash_mix(0, (uintptr_t)address), has_address, address);
    *packed = weights ? weights->packed : NULL;
    return weights != NULL;
}

static nb_status find_or_pack(nb_packing *packing, const void *address, nb_packer pack,
                              const void *state, void **packed) {
    if (find(packing, address, packed))
        return NB_OK;
    packed_weights *weights = NB_NEW(packed_weights, 1);
    *packed = nb_allocate_aligned(nb_onednn_weights_size(packing->reader));
    nb_status status = weights && *packed ? pack(state, *packed) : NB_ERROR_OUT_OF_MEMORY;
    if (status == NB_OK &&
        !nb_table_insert(&packing->index, nb_hash_mix(0, (uintptr_t)address), weights))
        status = NB_ERROR_OUT_OF_MEMORY;
    if (status != NB_OK) {
        nb_free(*packed);
        nb_free(weights);
        return status;
    }
    *weights = (packed_weights){address, *packed, packing->all};
    packing->all = weights;
    return NB_OK;
}

nb_status nb_packing_find(nb_packing *packing, const void *address, nb_packer pack,
                          const void *state, void **packed) {
    /* Every launch comes here, so those that find their weights must not take turns. */
    pthread_rwlock_rdlock(&packing->onednn->lock);
    bool is_packed = find(packing, address, packed);
    pthread_rwlock_unlock(&packing->onednn->lock);
    if (is_packed)
        return NB_OK;
    pthread_rwlock_wrlock(&packing->onednn->lock);
    nb_status status = find_or_pack(packing, address, pack, state, packed);
    pthread_rwlock_unlock(&packing->onednn->lock);
    return status;
}
