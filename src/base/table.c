#include "base/table.h"
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t nb_hash_bytes(const void *data, size_t size) {
    return XXH3_64bits(data, size);
}

uint64_t nb_hash_string(const char *text) {
    return nb_hash_bytes(text, strlen(text));
}

void *nb_table_find(const nb_table *table, uint64_t hash, nb_table_match match, const void *key) {
    for (size_t at = hash; table->capacity; at++) {
        const struct nb_table_slot *slot = &table->slots[at & (table->capacity - 1)];
        if (!slot->item || (slot->hash == hash && match(slot->item, key)))
            return slot->item;
    }
    return NULL;
}

static void place(nb_table *table, struct nb_table_slot slot) {
    size_t at = slot.hash;
    while (table->slots[at & (table->capacity - 1)].item)
        at++;
    table->slots[at & (table->capacity - 1)] = slot;
    table->count++;
}

bool nb_table_insert(nb_table *table, uint64_t hash, void *item) {
    if (2 * table->count >= table->capacity) {
        nb_table grown = {.capacity = table->capacity ? 2 * table->capacity : 64};
        grown.slots = NB_NEW(struct nb_table_slot, grown.capacity);
        if (!grown.slots)
            return false;
        for (size_t i = 0; i < table->capacity; i++)
            if (table->slots[i].item)
                place(&grown, table->slots[i]);
        nb_free(table->slots);
        *table = grown;
    }
    place(table, (struct nb_table_slot){hash, item});
    return true;
}

void nb_table_release(nb_table *table) {
    nb_free(table->slots);
    *table = (nb_table){0};
}
