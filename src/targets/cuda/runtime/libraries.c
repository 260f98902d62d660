#include "targets/cuda/runtime/libraries.h"
#include "base/fork.h"
#include "base/text.h"
#include "targets/cuda/runtime/loader.h"
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

struct nb_nvrtc_table nb_nvrtc;
struct nb_cublaslt_table nb_cublaslt;
struct nb_cudnn_table nb_cudnn;

#define NAME(prefix, name) #prefix #name,

/* Versions are numbers such as 120800, for 12.8.0. */
enum { CUDA_MAJOR = CUDART_VERSION / 1000 };
enum { LEAST_NVRTC = NB_LEAST_NVRTC_MAJOR * 10000 + NB_LEAST_NVRTC_MINOR * 100 };

typedef struct {
    const char *title, *file;
    int major;                /* in the file's name */
    const char *part;         /* a second file that has to lie beside it, or NULL */
    size_t least;             /* the oldest version that will do, if `major` does not say it all */
    void *table;              /* one pointer for each name; the first tells the version */
    const char *const *names; /* up to a NULL */
    size_t (*version)(void);
    bool is_open;
} library;

static nb_label version_label(size_t version) {
    nb_label label = {""};
    nb_label_append(&label, "%zu.%zu", version / 10000, version / 100 % 100);
    return label;
}

static nb_label needed_version(const library *wanted) {
    size_t first = (size_t)wanted->major * 10000;
    nb_label label = version_label(wanted->least > first ? wanted->least : first);
    nb_label_append(&label, " or a later %d.x", wanted->major);
    return label;
}

/* libcudnn only hands each call on to a part, and ends the process if it cannot open that. */
static nb_status open_part(const library *wanted, const void *function) {
    Dl_info whole;
    char path[PATH_MAX];
    const char *slash = dladdr(function, &whole) ? strrchr(whole.dli_fname, '/') : NULL;
    snprintf(path, sizeof path, "%.*s%s.so.%d", slash ? (int)(slash + 1 - whole.dli_fname) : 0,
             slash ? whole.dli_fname : "", wanted->part, wanted->major);
    return nb_cuda_open_library(path) ? NB_OK
                                      : NB_FAIL(NB_ERROR_UNAVAILABLE, "%s is incomplete: %s",
                                                wanted->title, nb_last_error());
}

static nb_status fill_table(const library *wanted) {
    nb_label file = {""};
    nb_label_append(&file, "%s.so.%d", wanted->file, wanted->major);
    void *handle = nb_cuda_open_library(file.text);
    if (!handle)
        return NB_FAIL(NB_ERROR_UNAVAILABLE, "%s is missing (netbuild needs %s): %s", wanted->title,
                       needed_version(wanted).text, nb_last_error());
    size_t filled = 0;
    for (void *function;
         wanted->names[filled] && (function = nb_cuda_find_symbol(handle, wanted->names[filled]));
         filled++) {
        if (filled == 0 && wanted->part)
            NB_TRY(open_part(wanted, function));
        memcpy((char *)wanted->table + filled * sizeof function, (const void *)&function,
               sizeof function);
    }
    size_t version = filled ? wanted->version() : 0;
    if (filled && version < wanted->least)
        return NB_FAIL(NB_ERROR_UNAVAILABLE, "%s %s is too old: netbuild needs %s", wanted->title,
                       version_label(version).text, needed_version(wanted).text);
    if (wanted->names[filled])
        return NB_FAIL(NB_ERROR_UNAVAILABLE, "%s, of %s %s, lacks %s: netbuild needs %s", file.text,
                       wanted->title, filled ? version_label(version).text : "(version unknown)",
                       wanted->names[filled], needed_version(wanted).text);
    return NB_OK;
}

static nb_status open_once(library *wanted) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    nb_lock(&lock);
    nb_status status = wanted->is_open ? NB_OK : fill_table(wanted);
    wanted->is_open = status == NB_OK;
    nb_unlock(&lock);
    return status;
}

static size_t nvrtc_version(void) {
    int major = 0, minor = 0;
    nb_nvrtc.Version(&major, &minor);
    return (size_t)major * 10000 + (size_t)minor * 100;
}

nb_status nb_open_nvrtc(void) {
    static const char *const names[] = {NB_NVRTC_FUNCTIONS(NAME) NULL};
    static library nvrtc = {"NVRTC",
                            "libnvrtc",
                            CUDA_MAJOR,
                            .least = LEAST_NVRTC,
                            .table = &nb_nvrtc,
                            .names = names,
                            .version = nvrtc_version};
    return open_once(&nvrtc);
}

static size_t cublaslt_version(void) {
    return nb_cublaslt.GetVersion();
}

nb_status nb_open_cublaslt(void) {
    static const char *const names[] = {NB_CUBLASLT_FUNCTIONS(NAME) NULL};
    static library cublaslt = {"cuBLASLt",     "libcublasLt",
                               CUDA_MAJOR,     .table = &nb_cublaslt,
                               .names = names, .version = cublaslt_version};
    return open_once(&cublaslt);
}

static size_t cudnn_version(void) {
    return nb_cudnn.GetVersion();
}

/* Its files have the same names for each CUDA, and it ends the process if it cannot open the
 * cuBLASLt of its own. */
nb_status nb_open_cudnn(void) {
    static const char *const names[] = {NB_CUDNN_FUNCTIONS(NAME) NULL};
    static library cudnn = {"cuDNN",
                            "libcudnn",
                            CUDNN_MAJOR,
                            .part = "libcudnn_graph",
                            .table = &nb_cudnn,
                            .names = names,
                            .version = cudnn_version};
    NB_TRY(open_once(&cudnn));
    size_t cuda = nb_cudnn.GetCudartVersion() / 1000;
    if (cuda != CUDA_MAJOR)
        return NB_FAIL(NB_ERROR_UNAVAILABLE,
                       "cuDNN %s is built for CUDA %zu: netbuild needs a cuDNN %d for CUDA %d",
                       version_label(cudnn_version()).text, cuda, CUDNN_MAJOR, CUDA_MAJOR);
    return NB_OK;
}
