/* Stands in for the CUDA target's loader: NVRTC is the host's compiler, and the rest is missing. */
#include "targets/cuda/loader.h"
#include "base/memory.h"
#include "compiler.h"
#include "runtime.h"
#include <nvrtc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

typedef struct program {
    char *cubin, *log;
    bool compiled;
} program;

static atomic_bool nvrtc_hidden;

void emulator_hide_nvrtc(bool hidden) {
    nvrtc_hidden = hidden;
}

static nvrtcResult get_version(int *major, int *minor) {
    *major = CUDART_VERSION / 1000;
    *minor = CUDART_VERSION % 1000 / 10;
    return NVRTC_SUCCESS;
}

static const char *get_error_string(nvrtcResult result) {
    if (result == NVRTC_SUCCESS)
        return "NVRTC_SUCCESS";
    return result == NVRTC_ERROR_COMPILATION ? "NVRTC_ERROR_COMPILATION"
                                             : "NVRTC_ERROR_INVALID_INPUT";
}

static nvrtcResult create_program(program **made, const char *text, const char *name,
                                  int header_count, const char *const *headers,
                                  const char *const *header_names) {
    (void)name, (void)headers, (void)header_names;
    if (!text || header_count)
        return NVRTC_ERROR_INVALID_INPUT;
    *made = runtime_allocate(sizeof **made);
    (*made)->cubin = runtime_allocate(sizeof CUBIN_HEADER + strlen(text));
    stpcpy(stpcpy((*made)->cubin, CUBIN_HEADER), text);
    return NVRTC_SUCCESS;
}

static nvrtcResult compile_program(program *self, int count, const char *const *options) {
    for (int i = 0; i < count; i++)
        if (!strncmp(options[i], "-D", 2))
            runtime_fault("%s: a kernel's text has to stand alone", options[i]);
    free(self->log);
    self->compiled = compiler_compile(self->cubin + strlen(CUBIN_HEADER), &self->log);
    LOCKED();
    runtime_counts.compilations++;
    return self->compiled ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

static nvrtcResult get_log_size(const program *self, size_t *size) {
    *size = self->log ? strlen(self->log) + 1 : 1;
    return NVRTC_SUCCESS;
}

static nvrtcResult get_log(const program *self, char *log) {
    stpcpy(log, self->log ? self->log : "");
    return NVRTC_SUCCESS;
}

static nvrtcResult get_cubin_size(const program *self, size_t *size) {
    *size = self->compiled ? strlen(self->cubin) + 1 : 0;
    return NVRTC_SUCCESS;
}

static nvrtcResult get_cubin(const program *self, char *cubin) {
    if (!self->compiled)
        return NVRTC_ERROR_INVALID_INPUT;
    stpcpy(cubin, self->cubin);
    return NVRTC_SUCCESS;
}

static nvrtcResult destroy_program(program **self) {
    if (!*self)
        return NVRTC_ERROR_INVALID_PROGRAM;
    free((*self)->cubin);
    free((*self)->log);
    free(*self);
    *self = NULL;
    return NVRTC_SUCCESS;
}

typedef void (*function)(void);

static struct {
    const char *name;
    function address;
} symbols[] = {{"nvrtcVersion", (function)get_version},
               {"nvrtcGetErrorString", (function)get_error_string},
               {"nvrtcCreateProgram", (function)create_program},
               {"nvrtcCompileProgram", (function)compile_program},
               {"nvrtcGetProgramLogSize", (function)get_log_size},
               {"nvrtcGetProgramLog", (function)get_log},
               {"nvrtcGetCUBINSize", (function)get_cubin_size},
               {"nvrtcGetCUBIN", (function)get_cubin},
               {"nvrtcDestroyProgram", (function)destroy_program}};

void *nb_cuda_open_library(const char *file) {
    if (!nvrtc_hidden && strstr(file, "libnvrtc.so"))
        return symbols;
    nb_set_error("cannot open %s: the emulator lacks it", file);
    return NULL;
}

void *nb_cuda_find_symbol(void *library, const char *name) {
    void *address = NULL;
    for (size_t i = 0; i < NB_COUNT(symbols) && library == symbols; i++)
        if (!strcmp(symbols[i].name, name))
            memcpy((void *)&address, (const void *)&symbols[i].address, sizeof address);
    return address;
}
