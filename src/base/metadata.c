#include "base/metadata.h"
#include <string.h>

static bool has_key(const void *entry, const void *key) {
    return strcmp(((const nb_metadata_entry *)entry)->key, key) == 0;
}

const nb_metadata_entry *nb_metadata_find(const nb_metadata *metadata, const char *key) {
    return nb_table_find(&metadata->index, nb_hash_string(key), has_key, key);
}

/* NULL if memory has run out. */
static nb_metadata_entry *add_entry(nb_metadata *metadata, const char *key) {
    size_t size = strlen(key) + 1;
    nb_metadata_entry *entry = nb_allocate(1, sizeof *entry + size);
    if (!entry || !NB_RESERVE(&metadata->entries, metadata->entries.count + 1) ||
        !nb_table_insert(&metadata->index, nb_hash_string(key), entry)) {
        nb_free(entry);
        return NULL;
    }
    entry->key = memcpy(entry + 1, key, size);
    return metadata->entries.items[metadata->entries.count++] = entry;
}

nb_status nb_metadata_set(nb_metadata *metadata, const char *key, const char *value,
                          bool is_from_network) {
    NB_REQUIRE(key);
    if (!key[0])
        return NB_INVALID("a key of the metadata cannot be empty");
    char *copy = value ? nb_copy_string(value) : NULL;
    if (value && !copy)
        return NB_ERROR_OUT_OF_MEMORY;
    nb_metadata_entry *entry = (nb_metadata_entry *)nb_metadata_find(metadata, key);
    if (!entry && !(entry = add_entry(metadata, key))) {
        nb_free(copy);
        return NB_ERROR_OUT_OF_MEMORY;
    }
    nb_free(entry->value);
    entry->value = copy;
    entry->is_from_network = is_from_network;
    return NB_OK;
}

static nb_status keep(nb_metadata *metadata, const nb_metadata_entry *entry) {
    return entry->value
               ? nb_metadata_set(metadata, entry->key, entry->value, entry->is_from_network)
               : NB_OK;
}

nb_status nb_metadata_merge(const nb_metadata *base, const nb_metadata *changes,
                            nb_metadata *result) {
    for (size_t i = 0; i < base->entries.count; i++) {
        const nb_metadata_entry *own = base->entries.items[i],
                                *changed = nb_metadata_find(changes, own->key);
        NB_TRY(keep(result, changed ? changed : own));
    }
    for (size_t i = 0; i < changes->entries.count; i++)
        if (!nb_metadata_find(base, changes->entries.items[i]->key))
            NB_TRY(keep(result, changes->entries.items[i]));
    return NB_OK;
}

void nb_metadata_describe(nb_json *json, const nb_metadata *metadata) {
    cJSON *object = nb_json_object(json, json->root, "metadata");
    for (size_t i = 0; i < metadata->entries.count; i++) {
        const nb_metadata_entry *entry = metadata->entries.items[i];
        if (entry->value)
            nb_json_string(json, object, entry->key, entry->value);
    }
}

void nb_metadata_release(nb_metadata *metadata) {
    for (size_t i = 0; i < metadata->entries.count; i++) {
        nb_free(metadata->entries.items[i]->value);
        nb_free(metadata->entries.items[i]);
    }
    nb_free((void *)metadata->entries.items);
    nb_table_release(&metadata->index);
    *metadata = (nb_metadata){0};
}
