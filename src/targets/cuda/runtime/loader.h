/* Opening a vendor library at run time. The tests' emulator replaces loader.c. */
#ifndef NB_TARGETS_CUDA_RUNTIME_LOADER_H
#define NB_TARGETS_CUDA_RUNTIME_LOADER_H

/* Older ones cannot compile the FP8 kernels. */
enum { NB_LEAST_NVRTC_MAJOR = 12, NB_LEAST_NVRTC_MINOR = 8 };

/* The library with this file name ("libnvrtc.so.13"), which stays open; or NULL, with a message. */
void *nb_cuda_open_library(const char *file);

/* NULL if the library lacks it. */
void *nb_cuda_find_symbol(void *library, const char *name);

#endif
