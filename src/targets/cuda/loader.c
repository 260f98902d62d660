#include "targets/cuda/loader.h"
#include "base/status.h"
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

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
        char path[PATH_MAX];
        if (places[i][0] &&
            snprintf(path, sizeof path, "%s%s/%s", places[i][0], places[i][1], file) < PATH_MAX)
            library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    }
    return library;
}

void *nb_cuda_find_symbol(void *library, const char *name) {
    return dlsym(library, name);
}
