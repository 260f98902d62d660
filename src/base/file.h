/* Reading and writing whole files. Messages start with the path. */
#ifndef NB_BASE_FILE_H
#define NB_BASE_FILE_H

#include "base/blob.h"

/* Where the bytes of a file are kept. */
typedef enum nb_keeping {
    NB_KEEP_IN_MEMORY,
    NB_KEEP_SPILLED, /* for weights: in a spill file if there can be one, and else in memory */
    NB_KEEP_MAPPED   /* in the file itself, so they change with it; only if the user asks */
} nb_keeping;

/* Reads a regular file, and refuses one that changes meanwhile. An empty file gives an empty blob.
 */
nb_status nb_file_read(const char *path, nb_keeping keeping, nb_blob **blob);

/* Likewise into memory, but no more than `most` bytes. */
nb_status nb_file_read_start(const char *path, size_t most, nb_blob **blob);

/* Writes the pieces, in order, beside `path` and renames the result over it, so that a failure
 * leaves an earlier file whole. A link is followed; a device or a pipe is written to directly. */
nb_status nb_file_write(const char *path, const nb_bytes *pieces, size_t count);

#endif
