/* What a test can ask of the emulated CUDA runtime, beyond CUDA's own calls. */
#ifndef NB_TESTS_EMULATOR_EMULATOR_H
#define NB_TESTS_EMULATOR_EMULATOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum emulator_library {
    EMULATOR_NVRTC,
    EMULATOR_CUBLASLT,
    EMULATOR_CUDNN,
    EMULATOR_LIBRARY_COUNT
} emulator_library;

typedef struct emulator_counts {
    /* Since the process began. A launch counts when it runs. */
    int64_t compilations, launches, allocations, waits, instantiations, graph_launches;
    int64_t captures, node_updates;
    int64_t library_calls[EMULATOR_LIBRARY_COUNT]; /* those of the launches that are a vendor's */
    /* Made and not yet destroyed: allocations, streams, events, graphs and libraries. */
    int64_t live_objects, live_graphs, live_bytes;
    /* The host memory that streams have ever taken to remember when their work ended. */
    int64_t history_bytes;
} emulator_counts;

emulator_counts emulator_get_counts(void);

typedef struct emulator_launch {
    const char *name;        /* of the kernel, or "cublaslt" or "cudnn" */
    int64_t blocks, threads; /* 0 for a library's call */
    /* The distinct bytes of device memory, without a library's workspace. A kernel's are 0 unless
     * the program has the compiler `traced_kernels`. */
    int64_t bytes_read, bytes_written;
} emulator_launch;

/* From now on, kernels do not overlap, and `report` gets each launch once it has run. NULL takes
 * that back. */
void emulator_trace(void (*report)(const emulator_launch *launch));

/* Counts a load or a store towards the launch that is running. */
void emulator_touch(const void *address, size_t size, bool writes);

/* There are 2 at first, or none if CUDA_VISIBLE_DEVICES is set and empty. */
void emulator_set_device_count(int count);

/* The newest CUDA that the driver supports: 12020 is 12.2, of driver 535. It starts as
 * NETBUILD_EMULATED_DRIVER says, such as "12.2", or else as the runtime's. */
void emulator_set_driver_version(int version);

/* Whether anything has made the primary context of this GPU, which takes its memory. */
bool emulator_has_started(int device);

/* Whether any stream has a capture that is still valid. */
bool emulator_is_capturing(void);

/* As cuCtxGetCurrent, cuCtxCreate and cuCtxPopCurrent. */
const void *emulator_current_context(void);
void emulator_push_own_context(int device);
void emulator_pop_context(void);

/* Makes the devices a card of this compute capability, such as 75, with the limits of the nearest
 * of the three. 0 is what NETBUILD_EMULATED_CAPABILITY says, and NULL the card's own name. */
void emulator_pose_as(const char *name, int capability);

/* Makes a library impossible to open, as naming it in NETBUILD_EMULATED_MISSING does. netbuild
 * keeps one that it has opened. */
void emulator_hide_library(emulator_library library, bool hidden);

/* 130100 is 13.1.0. */
void emulator_set_version(emulator_library library, int version);

/* Makes one cudaMalloc fail, after `successes` more have worked. -1 takes that back. */
void emulator_fail_allocation(int successes);

/* Kernels that are loaded from now on have `wrong` for the first `right` in their text. NULL takes
 * that back. */
void emulator_replace_in_kernels(const char *right, const char *wrong);

typedef enum emulator_conduct {
    EMULATOR_WORKS,
    EMULATOR_DOES_NOT_COMPILE, /* of a library: its check of the algorithm, or its plan, fails */
    EMULATOR_DECLINES,         /* a launch is refused: as invalid, or as not supported */
    EMULATOR_FAILS,            /* a launch gives another error, which is not sticky */
    EMULATOR_WRITES_NOTHING,
    EMULATOR_HIDES_NANS /* of a library: its ReLU, minimum and maximum give the other operand */
} emulator_conduct;

typedef struct emulator_alteration {
    emulator_conduct conduct;
    double milliseconds; /* that each launch takes longer */
} emulator_alteration;

/* From now on, `rule` decides how the kernel with this text behaves. NULL takes that back. */
void emulator_alter_kernels(emulator_alteration (*rule)(const char *text));

/* Likewise for the algorithms of cuBLASLt and the engines of cuDNN, by their numbers. */
void emulator_alter_library(emulator_library library, emulator_alteration (*rule)(int64_t));

#endif
