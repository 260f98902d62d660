#include "base/streaming.h"
#include "base/mapping.h"
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t nb_stream_checksum(const nb_bytes *pieces, size_t count) {
    XXH3_state_t state;
    XXH3_INITSTATE(&state);
    XXH3_64bits_reset(&state);
    for (size_t i = 0; i < count; i++)
        for (size_t done = 0, size; done < pieces[i].size; done += size) {
            const char *data = (const char *)pieces[i].data + done;
            size = (size_t)nb_smaller((int64_t)(pieces[i].size - done), NB_EVICTION_STRETCH);
            XXH3_64bits_update(&state, data, size);
            nb_evict(data, size);
        }
    return XXH3_64bits_digest(&state);
}

uint64_t nb_stream_hash(nb_blob *blob) {
    if (!blob->hash)
        blob->hash = nb_stream_checksum(&(nb_bytes){blob->data, blob->size}, 1) | 1;
    return blob->hash;
}

bool nb_stream_equal(const nb_blob *a, const nb_blob *b) {
    if (a == b || !a || !b || a->size != b->size)
        return a == b;
    bool equal = nb_blob_equal(a, b);
    nb_evict(a->data, a->size);
    nb_evict(b->data, b->size);
    return equal;
}
