/* A temporary folder as the working directory, and files in it. */
#ifndef NB_TESTS_SUPPORT_SCRATCH_H
#define NB_TESTS_SUPPORT_SCRATCH_H

#include "support/test.h"
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A cmocka setup function; `state` holds the folder's path. */
static inline int enter_scratch(void **state) {
    const char *parent = getenv("TMPDIR");
    char *path;
    if (asprintf(&path, "%s/netbuild-test-XXXXXX", parent ? parent : "/tmp") < 0)
        return -1;
    *state = path;
    return mkdtemp(path) ? chdir(path) : -1;
}

static inline int remove_entry(const char *path, const struct stat *facts, int kind,
                               struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

/* The teardown function that goes with it. */
static inline int leave_scratch(void **state) {
    int result = chdir("/") | nftw(*state, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return result;
}

static inline void write_file(const char *path, const void *data, size_t size) {
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(data, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

/* Returns the file's size, which has to be below `room`, and terminates the data with a zero. */
static inline size_t read_file(const char *path, void *data, size_t room) {
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    size_t size = fread(data, 1, room - 1, file);
    assert_true(feof(file));
    fclose(file);
    ((char *)data)[size] = '\0';
    return size;
}

#endif
