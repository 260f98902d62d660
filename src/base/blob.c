#include "base/blob.h"
#include "base/table.h"
#include <string.h>

nb_blob *nb_blob_borrow(const void *data, size_t size, void (*release)(void *user), void *user) {
    nb_blob *blob = NB_NEW(nb_blob, 1);
    if (blob)
        *blob = (nb_blob){(void *)data, size, 1, 0, release, user};
    else if (release)
        release(user);
    return blob;
}

nb_blob *nb_blob_create(size_t size) {
    void *data = nb_allocate_aligned(size);
    return data ? nb_blob_borrow(data, size, nb_free, data) : NULL;
}

nb_blob *nb_blob_copy(const void *data, size_t size) {
    nb_blob *blob = nb_blob_create(size);
    if (blob && size)
        memcpy(blob->data, data, size);
    return blob;
}

static void release_whole(void *whole) {
    nb_blob_release(whole);
}

nb_blob *nb_blob_slice(nb_blob *whole, size_t offset, size_t size) {
    return nb_blob_borrow((char *)whole->data + offset, size, release_whole, nb_blob_retain(whole));
}

nb_blob *nb_blob_retain(nb_blob *blob) {
    if (blob)
        atomic_fetch_add(&blob->references, 1);
    return blob;
}

void nb_blob_release(nb_blob *blob) {
    if (!blob || atomic_fetch_sub(&blob->references, 1) != 1)
        return;
    if (blob->release)
        blob->release(blob->user);
    nb_free(blob);
}

uint64_t nb_blob_hash(nb_blob *blob) {
    if (!blob->hash)
        blob->hash = nb_hash_bytes(blob->data, blob->size) | 1;
    return blob->hash;
}

bool nb_blob_equal(const nb_blob *a, const nb_blob *b) {
    if (a == b || !a || !b || a->size != b->size)
        return a == b;
    return a->data == b->data || !a->size || memcmp(a->data, b->data, a->size) == 0;
}
