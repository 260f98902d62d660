/* Hashing, and a hash table of items that the caller owns. */
#ifndef NB_BASE_TABLE_H
#define NB_BASE_TABLE_H

#include "base/memory.h"

/* XXH3, 64 bits: the same on every machine and in every release. */
uint64_t nb_hash_bytes(const void *data, size_t size);
uint64_t nb_hash_string(const char *text);

static inline uint64_t nb_hash_mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9E3779B97F4A7C15U + 0x632BE59BD9B4E019U;
    return hash ^ (hash >> 29);
}

/* Empty when zeroed. */
typedef struct nb_table {
    struct nb_table_slot {
        uint64_t hash;
        void *item;
    } * slots;
    size_t count, capacity;
} nb_table;

typedef bool (*nb_table_match)(const void *item, const void *key);

/* The item with this hash that matches `key`, or NULL. */
void *nb_table_find(const nb_table *table, uint64_t hash, nb_table_match match, const void *key);
bool nb_table_insert(nb_table *table, uint64_t hash, void *item);
void nb_table_release(nb_table *table);

#endif
