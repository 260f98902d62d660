/* Passes over bytes that may be large and mapped. Each gives what its plain counterpart does, and
 * lets go of the pages that it has read; see nb_evict. */
#ifndef NB_BASE_STREAMING_H
#define NB_BASE_STREAMING_H

#include "base/blob.h"

/* nb_hash_bytes of the pieces, as if they were joined. */
uint64_t nb_stream_checksum(const nb_bytes *pieces, size_t count);

/* nb_blob_hash, which from then on reads nothing. */
uint64_t nb_stream_hash(nb_blob *blob);

bool nb_stream_equal(const nb_blob *a, const nb_blob *b);

#endif
