/* probe LOADER FILE...
 *
 * Opens each file with the loader in the shared library LOADER, or with its own if that is "-".
 * Then prints the last one's path and what its function `finds_its_parts` says, or else the
 * message. */
#include "targets/cuda/runtime/loader.h"
#include <dlfcn.h>
#include <netbuild.h>
#include <stdio.h>
#include <string.h>

#define LOOK_UP(pointer, library, name)                                                            \
    memcpy((void *)&(pointer), (const void *)&(void *){dlsym(library, name)}, sizeof(pointer))

int main(int argc, char **argv) {
    void *(*open_library)(const char *) = nb_cuda_open_library, *library = NULL;
    const char *(*last_error)(void) = nb_last_error;
    int (*finds_its_parts)(void);
    Dl_info info;
    if (argc < 3)
        return 2;
    if (strcmp(argv[1], "-") != 0) {
        void *loader = dlopen(argv[1], RTLD_NOW);
        if (!loader)
            return 2;
        LOOK_UP(open_library, loader, "nb_cuda_open_library");
        LOOK_UP(last_error, loader, "nb_last_error");
    }
    for (int i = 2; i < argc; i++)
        library = open_library(argv[i]);
    if (!library) {
        puts(last_error());
        return 1;
    }
    LOOK_UP(finds_its_parts, library, "finds_its_parts");
    if (!dladdr(nb_cuda_find_symbol(library, "finds_its_parts"), &info))
        return 2;
    printf("%s %s\n", info.dli_fname, finds_its_parts() ? "complete" : "incomplete");
    return 0;
}
