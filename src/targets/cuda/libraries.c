#include "targets/cuda/libraries.h"
#include "base/text.h"
#include "targets/cuda/loader.h"
#include <pthread.h>
#include <string.h>

struct nb_nvrtc_table nb_nvrtc;
struct nb_cublaslt_table nb_cublaslt;
struct nb_cudnn_table nb_cudnn;

#define NAME(prefix, name) #prefix #name,

typedef struct {
    const char *title, *file;
    int version;
    void *table;              /* one pointer for each name */
    const char *const *names; /* up to a NULL */
    bool is_open;
} library;

static nb_status fill_table(const library *wanted) {
    nb_label file = {""};
    nb_label_append(&file, "%s.so.%d", wanted->file, wanted->version);
    void *handle = nb_cuda_open_library(file.text);
    if (!handle)
        return NB_FAIL(NB_ERROR_UNAVAILABLE, "%s is missing: %s", wanted->title, nb_last_error());
    for (size_t i = 0; wanted->names[i]; i++) {
        void *function = nb_cuda_find_symbol(handle, wanted->names[i]);
        if (!function)
            return NB_FAIL(NB_ERROR_UNAVAILABLE, "%s is too old: %s lacks %s", wanted->title,
                           file.text, wanted->names[i]);
        memcpy((char *)wanted->table + i * sizeof function, (const void *)&function,
               sizeof function);
    }
    return NB_OK;
}

static nb_status open_once(library *wanted) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    nb_status status = wanted->is_open ? NB_OK : fill_table(wanted);
    wanted->is_open = status == NB_OK;
    pthread_mutex_unlock(&lock);
    return status;
}

nb_status nb_open_nvrtc(void) {
    static const char *const names[] = {NB_NVRTC_FUNCTIONS(NAME) NULL};
    static library nvrtc = {"NVRTC", "libnvrtc", CUDART_VERSION / 1000, &nb_nvrtc, names, false};
    return open_once(&nvrtc);
}

nb_status nb_open_cublaslt(void) {
    static const char *const names[] = {NB_CUBLASLT_FUNCTIONS(NAME) NULL};
    static library cublaslt = {"cuBLASLt",   "libcublasLt", CUDART_VERSION / 1000,
                               &nb_cublaslt, names,         false};
    return open_once(&cublaslt);
}

nb_status nb_open_cudnn(void) {
    static const char *const names[] = {NB_CUDNN_FUNCTIONS(NAME) NULL};
    static library cudnn = {"cuDNN", "libcudnn", CUDNN_MAJOR, &nb_cudnn, names, false};
    return open_once(&cudnn);
}
