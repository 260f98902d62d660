/* Reading and writing whole files. Messages start with the path. */
#ifndef NB_BASE_FILE_H
#define NB_BASE_FILE_H

#include "base/blob.h"

/* Maps a regular file for reading. An empty file gives an empty blob. */
nb_status nb_file_map(const char *path, nb_blob **blob);

/* Says that these bytes will not be read soon. If they lie in a mapped file they stop taking the
 * process's memory, but stay readable; any others are left alone. */
void nb_file_evict(const void *data, size_t size);

/* The same after a pass over weights, if so much is mapped that memory matters more than the time
 * to fault them in again. */
void nb_file_passed(const void *data, size_t size);

/* A pass that can says so after this many bytes at a time. */
enum { NB_FILE_STRETCH = 64 << 20 };

/* Writes the pieces, in order, beside `path` and renames the result over it, so that a failure
 * leaves an earlier file whole. A link is followed; a device or a pipe is written to directly. */
nb_status nb_file_write(const char *path, const nb_bytes *pieces, size_t count);

#endif
