/* The user's keys and values, as a network, a builder, a refitter or an engine holds them. */
#ifndef NB_BASE_METADATA_H
#define NB_BASE_METADATA_H

#include "base/json.h"
#include "base/table.h"

typedef struct nb_metadata_entry {
    char *key;
    char *value; /* NULL if the key is to be left out; never so in an engine */
    bool is_from_network;
} nb_metadata_entry;

/* Empty when zeroed. Entries keep the order in which they came. */
typedef struct nb_metadata {
    NB_VECTOR(nb_metadata_entry *) entries;
    nb_table index;
} nb_metadata;

const nb_metadata_entry *nb_metadata_find(const nb_metadata *metadata, const char *key);

/* Refuses a key that is NULL or empty. A failure changes nothing. */
nb_status nb_metadata_set(nb_metadata *metadata, const char *key, const char *value,
                          bool is_from_network);

/* Fills the empty `result` with `base` as `changes` has it changed, without the keys that are left
 * out. Release it after a failure too. */
nb_status nb_metadata_merge(const nb_metadata *base, const nb_metadata *changes,
                            nb_metadata *result);

/* Adds the object "metadata" to a description. */
void nb_metadata_describe(nb_json *json, const nb_metadata *metadata);

void nb_metadata_release(nb_metadata *metadata);

#endif
