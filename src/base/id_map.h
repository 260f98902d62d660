/* A pointer for each of the numbers below a count, such as the ids of a graph's nodes. */
#ifndef NB_BASE_ID_MAP_H
#define NB_BASE_ID_MAP_H

#include "base/table.h"

/* When zeroed it is sparse: its cost follows the numbers that are set, however large they are. */
typedef struct nb_id_map {
    void **dense;
    nb_table sparse;
} nb_id_map;

/* For where most of the numbers will be set. Returns false if memory has run out. */
static inline bool nb_id_map_make_dense(nb_id_map *images, size_t count) {
    images->dense = NB_NEW(void *, count);
    return images->dense != NULL;
}

/* No two numbers have one hash. */
static inline bool nb_id_map_match(const void *item, const void *key) {
    (void)item, (void)key;
    return true;
}

/* NULL if it was never set. */
static inline void *nb_id_map_get(const nb_id_map *images, size_t number) {
    return images->dense
               ? images->dense[number]
               : nb_table_find(&images->sparse, nb_hash_mix(0, number), nb_id_map_match, NULL);
}

/* A number is set once, and not to NULL. Returns false if memory has run out. */
static inline bool nb_id_map_set(nb_id_map *images, size_t number, const void *image) {
    if (!images->dense)
        return nb_table_insert(&images->sparse, nb_hash_mix(0, number), (void *)image);
    images->dense[number] = (void *)image;
    return true;
}

static inline void nb_id_map_release(nb_id_map *images) {
    nb_free((void *)images->dense);
    nb_table_release(&images->sparse);
}

#endif
