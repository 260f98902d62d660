#include "targets/cuda/loader.h"
#include "base/status.h"
#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *open_in(const char *folder, const char *file) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", folder, file) >= PATH_MAX)
        return NULL;
    return dlopen(path, RTLD_LAZY | RTLD_LOCAL);
}

/* NVRTC opens libnvrtc-builtins by name, and some releases do not look for it beside themselves.
 * A library that is open already is found wherever it lies. */
static void open_builtins(const char *folder) {
    static const char prefix[] = "libnvrtc-builtins.so.";
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing))
        if (strncmp(entry->d_name, prefix, sizeof prefix - 1) == 0)
            open_in(folder, entry->d_name);
    closedir(listing);
}

void *nb_cuda_open_library(const char *file) {
    void *library = dlopen(file, RTLD_LAZY | RTLD_LOCAL);
    if (library)
        return library;
    nb_set_error("%s; install it, or add its folder to LD_LIBRARY_PATH", dlerror());
    const char *const places[][2] = {{secure_getenv("CUDNN_HOME"), "/lib"},
                                     {secure_getenv("CUDA_HOME"), "/lib64"},
                                     {NB_CUDA_LIBRARY_DIR, ""},
                                     {"/usr/local/cuda", "/lib64"}};
    for (size_t i = 0; !library && i < sizeof places / sizeof *places; i++) {
        char folder[PATH_MAX];
        if (places[i][0] &&
            snprintf(folder, sizeof folder, "%s%s", places[i][0], places[i][1]) < PATH_MAX)
            library = open_in(folder, file);
        if (library && strstr(file, "nvrtc"))
            open_builtins(folder);
    }
    return library;
}

void *nb_cuda_find_symbol(void *library, const char *name) {
    return dlsym(library, name);
}
