#include "context/debug/nvtx.h"

#if defined(NB_WITH_CUDA) && __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>

static void start_nvtx(void) {
    nvtxInitialize(NULL);
}

void nb_nvtx_begin(const char *name) {
    /* Left to itself, NVTX fills in its table on the first call while other threads read it. */
    static pthread_once_t started = PTHREAD_ONCE_INIT;
    pthread_once(&started, start_nvtx);
    nvtxRangePushA(name);
}

void nb_nvtx_end(void) {
    nvtxRangePop();
}
#else
void nb_nvtx_begin(const char *name) {
    (void)name;
}

void nb_nvtx_end(void) {}
#endif
