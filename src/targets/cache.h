/* Bytes by name: the tactics and machine code that an engine carries. Not thread-safe. */
#ifndef NB_TARGETS_CACHE_H
#define NB_TARGETS_CACHE_H

#include "base/blob.h"
#include "base/table.h"

typedef struct nb_cache_entry {
    char *key;
    nb_blob *value;
} nb_cache_entry;

/* Empty when zeroed. Entries keep the order in which they came. */
typedef struct nb_cache {
    NB_VECTOR(nb_cache_entry *) entries;
    nb_table index;
} nb_cache;

/* The value, which the cache keeps, or NULL. `cache` may be NULL. */
nb_blob *nb_cache_find(const nb_cache *cache, const char *key);

/* Copies the key and retains the value, in place of an earlier one. */
nb_status nb_cache_put(nb_cache *cache, const char *key, nb_blob *value);
nb_status nb_cache_put_copy(nb_cache *cache, const char *key, const void *data, size_t size);
void nb_cache_release(nb_cache *cache);

#endif
