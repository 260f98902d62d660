/* docs/installing.md lists the folders that are searched, in their order. */
#include "targets/cuda/runtime/loader.h"
#include "base/status.h"
#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>

/* CUDA 13's packages share nvidia/cu13; cuDNN and each of CUDA 12's have a folder of their own. */
#define PIP_FOLDERS "/nvidia/*/lib"
#define PIP_FOLDERS_OF_PREFIX "/lib*/python3*/*-packages" PIP_FOLDERS

static void *open_path(const char *path) {
    return dlopen(path, RTLD_LAZY | RTLD_LOCAL);
}

/* ---- NVRTC ---- */

/* NVRTC opens libnvrtc-builtins by name, and some releases do not look for it beside themselves.
 * A library that is open already is found wherever it lies. */
static bool open_builtins(const char *nvrtc_path, int major, int minor) {
    char path[PATH_MAX];
    const char *slash = strrchr(nvrtc_path, '/');
    return slash &&
           snprintf(path, sizeof path, "%.*s/libnvrtc-builtins.so.%d.%d", (int)(slash - nvrtc_path),
                    nvrtc_path, major, minor) < PATH_MAX &&
           open_path(path);
}

static bool ready_nvrtc(void *library) {
    int (*get_version)(int *, int *), major = 0, minor = 0;
    struct link_map *loaded;
    char real[PATH_MAX];
    void *symbol = dlsym(library, "nvrtcVersion");
    memcpy((void *)&get_version, (const void *)&symbol, sizeof symbol);
    if (get_version)
        get_version(&major, &minor);
    const char *path = dlinfo(library, RTLD_DI_LINKMAP, &loaded) == 0 ? loaded->l_name : "it";
    if (major < NB_LEAST_NVRTC_MAJOR ||
        (major == NB_LEAST_NVRTC_MAJOR && minor < NB_LEAST_NVRTC_MINOR)) {
        nb_set_error("%s is version %d.%d, and netbuild needs %d.%d or later; install that, or add "
                     "its folder to LD_LIBRARY_PATH",
                     path, major, minor, NB_LEAST_NVRTC_MAJOR, NB_LEAST_NVRTC_MINOR);
        return false;
    }
    if (!open_builtins(path, major, minor) && realpath(path, real))
        open_builtins(real, major, minor);
    return true;
}

/* ---- The search ---- */

typedef struct {
    const char *file;
    void *library;
    bool has_seen_old; /* the message then stays about that one */
} search;

static void try_path(search *s, const char *path) {
    s->library = open_path(path);
    if (!s->library && !s->has_seen_old)
        nb_set_error("%s; install it, or add its folder to LD_LIBRARY_PATH", dlerror());
    if (s->library && strstr(s->file, "libnvrtc.") && !ready_nvrtc(s->library)) {
        dlclose(s->library); /* cuDNN asks for NVRTC by name, and would get this one */
        s->library = NULL;
        s->has_seen_old = true;
    }
}

/* Tries the folders under `root` that match the pattern `folders`. */
static void try_under(search *s, const char *root, const char *folders) {
    char pattern[3 * PATH_MAX], *end = pattern;
    if (s->library || !root || !root[0] || strlen(root) >= PATH_MAX)
        return;
    for (; *root; *end++ = *root++)
        if (strchr("\\*?[", *root))
            *end++ = '\\';
    (void)snprintf(end, PATH_MAX, "%s/%s", folders, s->file);
    glob_t found = {0};
    if (glob(pattern, 0, NULL, &found) == 0)
        for (size_t i = 0; !s->library && i < found.gl_pathc; i++)
            try_path(s, found.gl_pathv[i]);
    globfree(&found);
}

/* Activating an environment sets a full path. Any other would depend on the working directory. */
static const char *active_environment(const char *variable) {
    const char *root = secure_getenv(variable);
    return root && root[0] == '/' ? root : NULL;
}

/* The real folder of the library or program that holds this code. Whoever starts a privileged
 * program can choose that, by a hard link. */
static bool find_own_folder(char folder[PATH_MAX]) {
    static const char inside = 0;
    Dl_info info;
    struct link_map *self;
    char origin[PATH_MAX];
    if (getauxval(AT_SECURE) || !dladdr1(&inside, &info, (void **)&self, RTLD_DL_LINKMAP))
        return false;
    if (self->l_name[0])
        return dlinfo(self, RTLD_DI_ORIGIN, origin) == 0 && realpath(origin, folder);
    char *slash = realpath("/proc/self/exe", folder) ? strrchr(folder, '/') : NULL;
    if (slash)
        *slash = '\0';
    return slash != NULL;
}

/* Anyone can plant a library under a folder such as /tmp. */
static bool is_guarded(const char *folder) {
    struct stat status;
    return stat(folder, &status) == 0 && !(status.st_mode & S_IWOTH);
}

/* netbuild may lie among Python's packages, or in the lib or bin of a prefix that has some. */
static void try_own_installation(search *s) {
    char folder[PATH_MAX];
    if (s->library || !find_own_folder(folder))
        return;
    const char *last = strrchr(folder, '/');
    bool in_prefix =
        last && (!strcmp(last, "/lib") || !strcmp(last, "/lib64") || !strcmp(last, "/bin"));
    for (char *slash; (slash = strrchr(folder, '/')); in_prefix = false) {
        if ((!strcmp(slash, "/site-packages") || !strcmp(slash, "/dist-packages")) &&
            is_guarded(folder))
            try_under(s, folder, PIP_FOLDERS);
        *slash = '\0';
        if (in_prefix && is_guarded(folder))
            try_under(s, folder, PIP_FOLDERS_OF_PREFIX);
    }
}

void *nb_cuda_open_library(const char *file) {
    search s = {.file = file};
    try_path(&s, file);
    try_under(&s, secure_getenv("CUDNN_HOME"), "/lib");
    try_under(&s, secure_getenv("CUDA_HOME"), "/lib64");
    try_under(&s, secure_getenv("CUDA_HOME"), "/lib");
    try_under(&s, NB_CUDA_LIBRARY_DIR, "");
    try_under(&s, "/usr/local/cuda", "/lib64");
    try_under(&s, active_environment("VIRTUAL_ENV"), PIP_FOLDERS_OF_PREFIX);
    try_under(&s, active_environment("CONDA_PREFIX"), PIP_FOLDERS_OF_PREFIX);
    try_under(&s, active_environment("CONDA_PREFIX"), "/lib");
    try_own_installation(&s);
    return s.library;
}

void *nb_cuda_find_symbol(void *library, const char *name) {
    return dlsym(library, name);
}
