/* Counted, immutable bytes: weights that networks, graphs and engines share, and mapped files. */
#ifndef NB_BASE_BLOB_H
#define NB_BASE_BLOB_H

#include "base/memory.h"
#include <stdatomic.h>

typedef struct nb_blob {
    void *data; /* written only by its creator, before the blob is shared */
    size_t size;
    atomic_size_t references;
    _Atomic uint64_t hash; /* 0 until asked for */
    void (*release)(void *user);
    void *user;
} nb_blob;

/* Each of these returns one reference, or NULL when out of memory. */
nb_blob *nb_blob_create(size_t size); /* uninitialized */
nb_blob *nb_blob_copy(const void *data, size_t size);
nb_blob *nb_blob_slice(nb_blob *whole, size_t offset, size_t size);

/* Calls `release`, if there is one, when the blob ends or cannot be made. */
nb_blob *nb_blob_borrow(const void *data, size_t size, void (*release)(void *user), void *user);

nb_blob *nb_blob_retain(nb_blob *blob);
void nb_blob_release(nb_blob *blob);

uint64_t nb_blob_hash(nb_blob *blob);
bool nb_blob_equal(const nb_blob *a, const nb_blob *b);

#endif
