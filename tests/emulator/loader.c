/* Stands in for the CUDA target's loader, and opens the doubles of NVIDIA's libraries. */
#include "targets/cuda/runtime/loader.h"
#include "base/status.h"
#include "libraries.h"
#include <stdlib.h>
#include <string.h>

static struct {
    const char *file, *word;
    const library_symbol *symbols;
    int version;
    bool is_hidden;
} libraries[EMULATOR_LIBRARY_COUNT] = {
    [EMULATOR_NVRTC] = {"libnvrtc.so", "nvrtc", nvrtc_symbols, CUDART_VERSION * 10, false},
    [EMULATOR_CUBLASLT] = {"libcublasLt.so", "cublaslt", cublaslt_symbols,
                           CUDART_VERSION >= 13000 ? 130100 : 120901, false},
    [EMULATOR_CUDNN] = {"libcudnn", "cudnn", cudnn_symbols, 91900, false}};

void emulator_hide_library(emulator_library library, bool hidden) {
    LOCKED();
    libraries[library].is_hidden = hidden;
}

void emulator_set_version(emulator_library library, int version) {
    LOCKED();
    libraries[library].version = version;
}

int library_version(emulator_library library) {
    LOCKED();
    return libraries[library].version;
}

bool library_is_missing(emulator_library library) {
    LOCKED();
    const char *missing = getenv("NETBUILD_EMULATED_MISSING");
    return libraries[library].is_hidden || !libraries[library].symbols->name ||
           (missing && strcasestr(missing, libraries[library].word));
}

void *nb_cuda_open_library(const char *file) {
    for (int i = 0; i < EMULATOR_LIBRARY_COUNT; i++)
        if (strstr(file, libraries[i].file) && !library_is_missing((emulator_library)i))
            return (void *)libraries[i].symbols;
    nb_set_error("cannot open %s: the emulator lacks it", file);
    return NULL;
}

void *library_find(const library_symbol *library, const char *name) {
    void *address = NULL;
    for (const library_symbol *symbol = library; symbol->name; symbol++)
        if (!strcmp(symbol->name, name))
            memcpy((void *)&address, (const void *)&symbol->address, sizeof address);
    return address;
}

void *nb_cuda_find_symbol(void *library, const char *name) {
    return library_find(library, name);
}
