#include "base/file.h"
#include "base/text.h"
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MUCH_MAPPED = 512 << 20 };

static nb_status failure(const char *path, const char *action) {
    return NB_FAIL(NB_ERROR_IO, "%s: cannot %s: %s", path, action, strerror(errno));
}

typedef struct mapping {
    void *data;
    size_t size;
    struct mapping *next;
} mapping;

/* Those of all files that are mapped now. */
static mapping *mappings;
static atomic_size_t mapped_bytes;
static pthread_mutex_t mappings_lock = PTHREAD_MUTEX_INITIALIZER;

static void unmap(void *user) {
    mapping *ended = user, **link = &mappings;
    pthread_mutex_lock(&mappings_lock);
    while (*link != ended)
        link = &(*link)->next;
    *link = ended->next;
    mapped_bytes -= ended->size;
    pthread_mutex_unlock(&mappings_lock);
    munmap(ended->data, ended->size);
    nb_free(ended);
}

static nb_blob *adopt_mapping(void *data, size_t size) {
    mapping *added = NB_NEW(mapping, 1);
    if (!added) {
        munmap(data, size);
        return NULL;
    }
    pthread_mutex_lock(&mappings_lock);
    *added = (mapping){data, size, mappings};
    mappings = added;
    mapped_bytes += size;
    pthread_mutex_unlock(&mappings_lock);
    return nb_blob_borrow(data, size, unmap, added);
}

static void evict(const void *data, size_t size, size_t least_mapped) {
    size_t page = (size_t)getpagesize();
    if (size < page || mapped_bytes < least_mapped)
        return;
    pthread_mutex_lock(&mappings_lock);
    for (const mapping *m = mappings; m; m = m->next) {
        size_t offset = (uintptr_t)data - (uintptr_t)m->data;
        if (offset >= m->size || size > m->size - offset)
            continue;
        size_t first = nb_round_up(offset, page), end = (offset + size) / page * page;
        if (first < end)
            madvise((char *)m->data + first, end - first, MADV_DONTNEED);
    }
    pthread_mutex_unlock(&mappings_lock);
}

void nb_file_evict(const void *data, size_t size) {
    evict(data, size, 0);
}

void nb_file_passed(const void *data, size_t size) {
    evict(data, size, MUCH_MAPPED);
}

static nb_status map_open_file(const char *path, int file, nb_blob **blob) {
    struct stat facts;
    if (fstat(file, &facts) != 0)
        return failure(path, "read");
    if (!S_ISREG(facts.st_mode))
        return NB_FAIL(NB_ERROR_IO, "%s: is %s, not a file", path,
                       S_ISDIR(facts.st_mode) ? "a folder" : "a device or a pipe");
    size_t size = (size_t)facts.st_size;
    void *data = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0) : "";
    if (data == MAP_FAILED)
        return failure(path, "map");
    *blob = size ? adopt_mapping(data, size) : nb_blob_borrow(data, 0, NULL, NULL);
    return *blob ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
}

nb_status nb_file_map(const char *path, nb_blob **blob) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return failure(path, "open");
    nb_status status = map_open_file(path, file, blob);
    close(file);
    return status;
}
