#include "targets/cache.h"
#include <string.h>

static bool has_key(const void *entry, const void *key) {
    return strcmp(((const nb_cache_entry *)entry)->key, key) == 0;
}

nb_blob *nb_cache_find(const nb_cache *cache, const char *key) {
    nb_cache_entry *entry =
        cache ? nb_table_find(&cache->index, nb_hash_string(key), has_key, key) : NULL;
    return entry ? entry->value : NULL;
}

nb_status nb_cache_put(nb_cache *cache, const char *key, nb_blob *value) {
    uint64_t hash = nb_hash_string(key);
    nb_cache_entry *entry = nb_table_find(&cache->index, hash, has_key, key);
    if (!entry) {
        size_t size = strlen(key) + 1;
        entry = nb_allocate(1, sizeof *entry + size);
        if (!entry || !NB_RESERVE(&cache->entries, cache->entries.count + 1) ||
            !nb_table_insert(&cache->index, hash, entry)) {
            nb_free(entry);
            return NB_ERROR_OUT_OF_MEMORY;
        }
        entry->key = memcpy(entry + 1, key, size);
        cache->entries.items[cache->entries.count++] = entry;
    }
    nb_blob *earlier = entry->value;
    entry->value = nb_blob_retain(value);
    nb_blob_release(earlier);
    return NB_OK;
}

nb_status nb_cache_put_copy(nb_cache *cache, const char *key, const void *data, size_t size) {
    nb_blob *value = nb_blob_copy(data, size);
    nb_status status = value ? nb_cache_put(cache, key, value) : NB_ERROR_OUT_OF_MEMORY;
    nb_blob_release(value);
    return status;
}

void nb_cache_release(nb_cache *cache) {
    for (size_t i = 0; i < cache->entries.count; i++) {
        nb_blob_release(cache->entries.items[i]->value);
        nb_free(cache->entries.items[i]);
    }
    nb_free(cache->entries.items);
    nb_table_release(&cache->index);
    *cache = (nb_cache){0};
}
