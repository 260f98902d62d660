#include "base/file.h"
#include "base/mapping.h"
#include "base/spill.h"
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

static nb_status failure(const char *path, const char *action) {
    return NB_FAIL(errno == ENOMEM ? NB_ERROR_OUT_OF_MEMORY : NB_ERROR_IO, "%s: cannot %s: %s",
                   path, action, strerror(errno));
}

static nb_status has_changed(const char *path) {
    return NB_FAIL(NB_ERROR_IO,
                   "%s: it changed while it was being read; try again once it is complete", path);
}

static nb_status read_into_memory(const char *path, int file, size_t size, nb_blob **blob) {
    if (!(*blob = nb_blob_create(size)))
        return NB_ERROR_OUT_OF_MEMORY;
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(file, (char *)(*blob)->data + done, size - done, (off_t)done);
        if (got == 0)
            return has_changed(path);
        if (got < 0 && errno != EINTR)
            return failure(path, "read");
        done += got > 0 ? (size_t)got : 0;
    }
    return NB_OK;
}

/* Such a file may have been decrypted, and is kept off the disk on purpose. */
static bool is_in_memory(int file) {
    struct statfs system;
    return fstatfs(file, &system) != 0 || system.f_type == TMPFS_MAGIC ||
           system.f_type == RAMFS_MAGIC;
}

/* NULL for whatever reason: reading into memory then succeeds, or names it. */
static nb_blob *read_into_spill(int file, size_t size) {
    int copy = is_in_memory(file) ? -1 : nb_spill_open(size);
    if (copy < 0)
        return NULL;
    off_t done = 0;
    while ((size_t)done < size && sendfile(copy, file, &done, size - (size_t)done) > 0) {
    }
    nb_blob *blob = (size_t)done == size ? nb_map(copy, size) : NULL;
    close(copy);
    return blob;
}

static nb_status read_open_file(const char *path, int file, nb_keeping keeping, size_t most,
                                nb_blob **blob) {
    struct stat before, after;
    if (fstat(file, &before) != 0)
        return failure(path, "read");
    if (!S_ISREG(before.st_mode))
        return NB_FAIL(NB_ERROR_IO, "%s: is %s, not a file", path,
                       S_ISDIR(before.st_mode) ? "a folder" : "a device or a pipe");
    size_t size = (size_t)before.st_size < most ? (size_t)before.st_size : most;
    if (keeping == NB_KEEP_MAPPED && size > 0)
        return (*blob = nb_map(file, size)) ? NB_OK : failure(path, "map");
    if (keeping != NB_KEEP_SPILLED || !(*blob = read_into_spill(file, size)))
        NB_TRY(read_into_memory(path, file, size, blob));
    if (fstat(file, &after) != 0)
        return failure(path, "read");
    bool is_same = after.st_size == before.st_size &&
                   after.st_mtim.tv_sec == before.st_mtim.tv_sec &&
                   after.st_mtim.tv_nsec == before.st_mtim.tv_nsec;
    return is_same ? NB_OK : has_changed(path);
}

static nb_status read_file(const char *path, nb_keeping keeping, size_t most, nb_blob **blob) {
    *blob = NULL;
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return failure(path, "open");
    nb_status status = read_open_file(path, file, keeping, most, blob);
    close(file);
    if (status != NB_OK) {
        nb_blob_release(*blob);
        *blob = NULL;
    }
    return status;
}

nb_status nb_file_read(const char *path, nb_keeping keeping, nb_blob **blob) {
    return read_file(path, keeping, SIZE_MAX, blob);
}

nb_status nb_file_read_start(const char *path, size_t most, nb_blob **blob) {
    return read_file(path, NB_KEEP_IN_MEMORY, most, blob);
}
